"""The pictures of a fit that compares rows within sets."""

import numpy as np
from scipy.special import ndtri

from maxpost.arrays import Array, IntArray
from maxpost.designs.sources import spread_out
from maxpost.families.partial import Cox
from maxpost.regression.inference.proportionality import TOGETHER, places_among, pooled_timeline, tested_terms
from maxpost.regression.inference.refits import Refits
from maxpost.regression.model.batch import Batch
from maxpost.regression.result.record import RegressionRecord
from maxpost.regression.sets.information import changes_along
from maxpost.regression.sets.interface import Local
from maxpost.regression.sets.risk_sets import Hazards
from maxpost.report.records import Curve, Panel, Points

_CRITICAL = float(ndtri(0.975))
_MOST_STEPS, _MOST_EFFECTS = 400, 3
_MOST_GROUPS, _EVENTS_A_GROUP = 10, 15
_RISKS = {1: ["all rows"], 2: ["lower risk", "higher risk"], 3: ["low risk", "middle risk", "high risk"]}


def set_panels(fit: RegressionRecord, refits: Refits) -> list[Panel]:
    tests = fit._proportionality()
    with refits.watch.reading():
        batch = refits.solution.problem.whole_batch
        local = batch.sets.at(eta := batch.predictor(refits.solution.beta))
        if not isinstance(fit._predictor.family, Cox):
            return [_cases(batch, local)]
        assert isinstance(local, Hazards)
        worst = sorted((name for name in tests if name != TOGETHER and tests[name].p >= 0), key=lambda at: tests[at].p)
        terms, time = dict(tested_terms(refits.solution)) if worst else {}, fit._predictor.encoder.response
        effects = (_over_time(refits, local, name, terms[name], time) for name in worst[:_MOST_EFFECTS])
        return [_survival(batch, local, eta, time), *effects]


def _groups(values: Array, weights: Array, count: int) -> IntArray:
    """Numbers from 0 for up to so many groups of about equal weight."""
    edges = np.quantile(values, np.arange(1, count) / count, weights=weights, method="inverted_cdf")
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]


def _survival(batch: Batch, hazards: Hazards, eta: Array, time: str) -> Panel:
    sets, pooled, weights = hazards.sets, pooled_timeline(batch), batch.sets.weighted(np.ones(len(eta)))
    risks = np.round(sets.centred(eta, weights), 9)
    distinct, own = np.unique(risks, return_inverse=True)
    groups = own if len(distinct) in _RISKS else _groups(risks, weights, max(_RISKS))
    places, layers = places_among(pooled, sets.line), []
    for number, label in enumerate(_RISKS[int(groups.max()) + 1]):
        is_own = 1.0 * (groups == number)
        at_risk = pooled.at_risk(weights * is_own)
        is_followed = pooled.at_risk(is_own) > 0.5
        if not is_followed.any():
            continue
        expected = np.bincount(places, sets.by_time(hazards.means(is_own)), len(at_risk))
        shown = np.union1d(spread_out(min(_MOST_STEPS, is_followed.sum()), is_followed.sum()), is_followed.sum() - 1)
        times = pooled.times[is_followed][shown]
        times = np.append(0 if batch.responses.rows.entry is None else times[0], times)
        for events, is_model in ((pooled.of_last(weights * is_own * sets.events), False), (expected, True)):
            left = np.cumprod(np.maximum(1 - events[is_followed] / at_risk[is_followed], 0))
            layers.append(Curve(times, np.append(1, left[shown]), label * (not is_model), steps=True, guide=is_model))
    caption = (
        "The rows are grouped by their predicted hazard. Each group's Kaplan-Meier curve should follow the grey one, "
        "which the model expects of it."
    )
    return Panel("Survival by predicted risk", time, "share without the event", layers, caption)


def _over_time(refits: Refits, hazards: Hazards, name: str, directions: Array, time: str) -> Panel:
    """One Newton step in each period, along the column as far as the others do not explain it."""
    solution, sets = refits.solution, hazards.sets
    iterate, batch = refits.informed or solution.measured, solution.problem.whole_batch
    values = solution.problem.basis.to_user(directions)
    own, label = values[0], "log hazard ratio"
    if len(directions) > 1 or np.count_nonzero(np.abs(own) > 1e-9 * np.abs(own).max()) > 1:
        own, label = solution.values * values.any(axis=0), "multiple of the fitted effect"
        own = own / (own @ own)
    influence = iterate.factor.solve(solution.problem.basis.pull_back(own))
    influence /= solution.problem.basis.pull_back(own) @ influence
    [(_, [change])] = changes_along(influence[None], sets, hazards, batch.block)
    means = hazards.means(change)
    scores = sets.own_times.rmatvec(sets.weighted(change)) - sets.by_time(means)
    variances = sets.by_time(hazards.means(change**2) - means**2)
    periods = _groups(sets.line.times, sets.totals, int(np.clip(sets.totals.sum() / _EVENTS_A_GROUP, 2, _MOST_GROUPS)))
    score, variance, weight, middle = (
        np.bincount(periods, each) for each in (scores, variances, sets.totals, sets.totals * sets.line.times)
    )
    kept, whole = variance > 1e-9 * variance.sum(), float(own @ solution.values)
    estimate, reach = whole + score[kept] / variance[kept], _CRITICAL / np.sqrt(variance[kept])
    ends = np.array([sets.line.times.min(), sets.line.times.max()])
    points = Points((middle / weight)[kept], estimate, lower=estimate - reach, upper=estimate + reach)
    caption = "If the hazards are proportional, the 95% bars of the periods cross the line, and show no trend."
    return Panel(f"{name} over time", time, label, [Curve(ends, np.full(2, whole), guide=True), points], caption)


def _cases(batch: Batch, local: Local) -> Panel:
    sets, is_used = batch.sets, batch.sets.components > 0
    weights, cases = sets.weighted(np.ones(len(is_used)))[is_used], sets.events[is_used]
    chances = local.slope[is_used] + cases
    groups = _groups(chances, weights, int(np.clip(weights @ cases / _EVENTS_A_GROUP, 3, _MOST_GROUPS)))
    total = np.bincount(groups, weights)
    predicted, observed = (np.bincount(groups, weights * each) / total for each in (chances, cases))
    reach = _CRITICAL * np.sqrt(np.bincount(groups, weights * np.abs(chances * (1 - chances)))) / total
    points = Points(predicted, observed, lower=(observed - reach).clip(0), upper=(observed + reach).clip(max=1))
    caption = (
        "Rows with a like chance to be a case, given the number in their set, are grouped. "
        "If the model holds, the 95% bars cross the line."
    )
    return Panel("Calibration", "predicted chance", "observed share of cases", [points], caption, diagonal=True)
