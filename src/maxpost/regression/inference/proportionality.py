"""Is each effect the same at all times? Grambsch and Therneau's (1994) score test of a term times a function of time.

The function is the share of the rows that have had their event, by Kaplan and Meier's estimate over all the strata.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from maxpost.arrays import Array, IntArray
from maxpost.regression.inference.keyed import indicator
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.sets.information import changes_along, coupled_information
from maxpost.regression.sets.risk_sets import Hazards
from maxpost.regression.sets.times import Timeline, rounded_up, timeline
from maxpost.regression.solve.solution import Solution

TOGETHER = "(all terms)"
# A change over time with less than this share of the information about the constant effect cannot be seen.
_UNSEEN = 1e-9


class ScoreTest(NamedTuple):
    statistic: float
    df: float
    p: float


def proportionality(solution: Solution, iterate: Iterate) -> dict[str, ScoreTest]:
    """By term, and then of all together. `iterate` has the exact information. A smooth is tested as its fitted curve.

    Levels that a prior pools are not tested. With clusters the scores' variance is theirs, and the law Hotelling's.
    """
    batch, terms = iterate.posterior.problem.whole_batch, dict(tested_terms(solution))
    if not terms or not iterate.factor.is_direct:
        return {}
    sets, block, directions = batch.sets, batch.block, np.vstack(list(terms.values()))
    hazards = sets.at(batch.predictor(iterate.beta))
    assert isinstance(hazards, Hazards)
    shares, whole = _shares_gone(batch), iterate.information.to_dense()
    mean = np.average(shares, weights=hazards.sets.totals)
    first, second = (coupled_information(sets, hazards.emphasised(shares**power), block) for power in (1, 2))
    across, tilted = directions @ (first - mean * whole), hazards.emphasised(shares - mean)
    scores = directions @ batch.gradient(tilted.slope) + across @ (solution.beta - iterate.beta)
    absorbed, clusters = iterate.factor.solve(across.T).T, batch.responses.rows.cluster
    count = np.inf
    if clusters is None:
        variance = directions @ (second - 2 * mean * first + mean**2 * whole) @ directions.T - absorbed @ across.T
    else:
        marks = min((indicator(way)[1] for way in clusters.T), key=lambda each: each.n_columns)
        pairs = zip(*(changes_along(each, sets, hazards, block) for each in (directions, absorbed)), strict=True)
        sums = [
            marks.rmatvec(sets.weighted(tilted.scores(own) - hazards.scores(rest))) for (_, own), (_, rest) in pairs
        ]
        residuals, count = np.vstack(sums), marks.n_columns
        residuals -= residuals.mean(axis=1, keepdims=True)
        variance = residuals @ residuals.T
    sizes = np.sqrt(np.maximum(np.vecdot(directions @ whole, directions), np.finfo(float).tiny))
    scores, variance = scores / sizes, variance / sizes / sizes[:, None]
    ends = np.cumsum([len(each) for each in terms.values()])
    spans = {name: slice(end - len(terms[name]), end) for name, end in zip(terms, ends, strict=True)}
    spans[TOGETHER] = slice(None)
    return {name: _score_test(scores[own], variance[own, own], count) for name, own in spans.items()}


def tested_terms(solution: Solution) -> Iterator[tuple[str, Array]]:
    """Each term's name, and the coordinates along which it may change with time."""
    encoder, basis, penalty = solution.problem.encoder, solution.problem.basis, solution.posterior.penalty
    is_moving = ~((penalty.rate > 0) & (solution.values == penalty.centre))
    is_moving[basis.aliased] = False
    terms = [(term.name, term.columns, bool(term.smooth)) for term in encoder.terms if not term.every_level]
    if isinstance(encoder.layout, int):
        terms = [(encoder.names[place], range(place, place + 1), False) for place in np.flatnonzero(is_moving)]
    for name, span, is_smooth in terms:
        if len(columns := np.array(span)[is_moving[span]]):
            vectors = np.asarray(columns[:, None] == np.arange(basis.width), float)
            vectors = solution.values[None, columns] @ vectors if is_smooth else vectors
            yield name, np.array([basis.from_user(vector) for vector in vectors])


def pooled_timeline(batch: Batch) -> Timeline:
    """Of all the strata together."""
    rows, sets = batch.responses.rows, batch.sets
    return sets.line if rows.strata is None else timeline(np.asarray(rows.y), sets.events > 0, rows.entry, None)


def places_among(pooled: Timeline, line: Timeline) -> IntArray:
    """Of the strata's own times."""
    return np.searchsorted(pooled.times, rounded_up(line.times, pooled.times), side="right") - 1


def _shares_gone(batch: Batch) -> Array:
    """Just before each event time."""
    sets, pooled = batch.sets, pooled_timeline(batch)
    weights = sets.weighted(np.ones(len(sets.events)))
    staying = 1 - pooled.of_last(weights * sets.events) / pooled.at_risk(weights)
    # With late entry, all who are at risk may have the event long before the end. That must not stop the clock.
    left = np.cumprod(np.append(1, np.where(staying > _UNSEEN, staying, 0.5)[:-1]))
    return np.asarray(1 - left[places_among(pooled, sets.line)])


def _score_test(scores: Array, variance: Array, clusters: float) -> ScoreTest:
    sizes, axes = np.linalg.eigh(variance)
    is_seen = sizes > _UNSEEN
    statistic, df = float(np.sum((scores @ axes[:, is_seen]) ** 2 / sizes[is_seen])), int(is_seen.sum())
    if not df or clusters <= len(scores):
        return ScoreTest(np.nan, len(scores) if df else 0, np.nan)
    if clusters == np.inf:
        return ScoreTest(statistic, df, float(chdtrc(df, statistic)))
    return ScoreTest(statistic, df, float(fdtrc(df, clusters - df, statistic * (clusters - df) / (df * clusters))))
