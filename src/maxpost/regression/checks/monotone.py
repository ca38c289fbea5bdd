"""Does a partial likelihood rise for ever along some direction?

It does if no row gains on an event that was chosen over it, and some row falls behind. That is the separation of a
logistic regression on the differences of such pairs. They are too many to list, so each round adds those that the
last direction broke.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.block import Block
from maxpost.designs.design import Design
from maxpost.designs.parts import Dense, Sparse
from maxpost.designs.rows import Rows
from maxpost.designs.sources import InMemory, spread_out
from maxpost.errors import listed
from maxpost.families import Binomial, link_for
from maxpost.families.partial import Cox
from maxpost.regression.checks.separation import FEW_DIRECTIONS, EvenRows, separating_direction, undecided
from maxpost.regression.model.names import finite_priors, terms_of
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.model.problem import Problem
from maxpost.solvers.addition import dense
from maxpost.solvers.factors import DenseCurvature

_MAX_ROUNDS = 100
# So many rows give the pairs by which a column is suspected of ordering the events. Fewer pairs could agree by chance.
_GLIMPSED_ROWS, _GLIMPSED_PAIRS, _FEWEST_PAIRS = 200, 400, 40
# Where a descent ends on its way to infinity, some column's variance times its squares is over a million.
_HELD = 1e3
# Among many columns, only those are tried that are open by this share of the most.
_LEAST_MOVE = 1e-3
# A column with a smaller share of a direction is not named.
_LEAST_NAMED = 1e-7


def monotone_columns(iterate: Iterate, columns: IntArray) -> IntArray:
    """Those among the flat `columns` that a direction without a limit moves; none if there is none."""
    from scipy.sparse import csr_array, vstack

    problem, batch = iterate.posterior.problem, iterate.posterior.problem.whole_batch
    values, step = (problem.basis.to_user(each) for each in (iterate.beta, iterate.step().direction))
    columns = np.setdiff1d(columns, problem.basis.aliased)
    if not len(columns):
        return columns
    # How far the data leave each column's part of the predictors open, or else how far Newton's step moves it.
    sizes = np.sqrt(replace(problem, basis=problem.basis.plain()).column_squares / problem.totals.weight)
    if iterate.form is not None and iterate.factor.is_direct:
        moves = (np.linalg.norm(problem.basis.to_user(iterate.factor.inverse_root().T), axis=0) * sizes)[columns]
        if (moves**2 * problem.totals.weight < _HELD).all():
            return columns[:0]
    else:
        moves = np.abs(step * sizes)[columns]
    if len(columns) > FEW_DIRECTIONS:
        columns = columns[~(moves < _LEAST_MOVE * moves.max())]
    prior = DenseCurvature(iterate.posterior.penalty.typical_curvature.only(columns).to_dense())
    own, vectors = prior.weak_directions(np.ones(len(columns), bool))
    if not len(own):
        return own
    table = Block.gather(batch.responses.rows.design.select(columns)).to_sparse()

    def apart(events: IntArray, rows: IntArray) -> Any:
        differences = table[events] - table[rows]
        return differences[np.diff(differences.indptr) > 0]

    def pairs(direction: Array) -> Any:
        return apart(batch.sets.weakest_rivals(table @ direction), np.arange(table.shape[0]))

    # The score at 0 is a sum over all the pairs, so a direction that any pair gains from raises it.
    slopes = batch.responses.weighted(batch.sets.at(np.zeros(batch.block.n_rows)).slope)
    score, size = -slopes @ table, np.abs(slopes) @ abs(table)
    first = csr_array([score * (np.abs(score) > 1e-12 * size)])
    known = vstack([first, apart(*batch.sets.neighbours()), pairs(values[columns])], format="csr")
    for _ in range(_MAX_ROUNDS):
        even = _evened(problem, known)
        direction = separating_direction(even, dense(vectors).T, values[columns][own], np.zeros(len(own), bool))
        if direction is None:
            return own[:0]
        latest = pairs(direction)
        known = vstack([known, latest[latest @ direction < 0]], format="csr")
        if _evened(problem, known).signs(direction[None])[0] > 0:
            sizes = even.sizes(direction)
            return np.asarray(columns[sizes > _LEAST_NAMED * sizes.max()])
    raise undecided()


def ordering_columns(problem: Problem, is_flat: BoolArray) -> IntArray:
    """The flat columns that each rank all the rows as their events do, as a copy of the time would.

    A descent would follow one until its risks differ by a factor for every row. A few pairs rule out the others.
    """
    sets, design = problem.whole_batch.sets, problem.whole_batch.responses.rows.design
    few = spread_out(min(_GLIMPSED_ROWS, design.n_rows), design.n_rows)
    begin, end = sets.line.begin[few], sets.line.end[few]
    is_chosen = (sets.events[few] > 0)[:, None] & (begin < end[:, None]) & (end[:, None] < end)
    events, rivals = (each[:: is_chosen.sum() // _GLIMPSED_PAIRS + 1] for each in is_chosen.nonzero())
    found = []
    for span, part in zip(design.spans, design.parts, strict=True):
        if isinstance(part, Dense):
            glimpsed = part.values[few].astype(float)
            signs = np.sign(glimpsed[events] - glimpsed[rivals])
            total = signs.sum(axis=0)
            is_unanimous = np.abs(total) >= np.maximum(np.abs(signs).sum(axis=0), _FEWEST_PAIRS)
            for own in np.flatnonzero(is_unanimous & is_flat[span]):
                values = np.sign(total[own]) * part.values[:, own]
                if (values[sets.weakest_rivals(values)] >= values).all():
                    found.append(span.start + own)
    return np.array(found, np.intp)


def _evened(problem: Problem, differences: Any) -> EvenRows:
    count, width = differences.shape
    rows = Rows(Design(count, (Sparse(differences),), False), np.ones(count))
    encoder = replace(problem.encoder, layout=width)
    logistic = Problem.of(InMemory(rows), encoder, Binomial(link_for(Binomial, None)))
    return next(EvenRows.scalings(logistic, np.arange(width)))


def monotone_message(problem: Problem, columns: IntArray) -> tuple[str, list[str]]:
    """And the terms that it names."""
    encoder = problem.encoder
    terms, names = terms_of(encoder, columns), [encoder.names[column] for column in columns]
    detail = f" (through {listed(names, 4)})" * (names != terms)
    deed = "every case of a set at least as high as its controls"
    if isinstance(problem.family, Cox):
        deed = "every event at least as high as the rows then at risk, as where a level has no events"
    return (
        f"No finite estimate exists (monotone likelihood): {listed(terms)}{detail} can rank {deed}. So the "
        f"coefficients grow without limit. Pass {finite_priors(encoder)}; or drop the "
        "term, or merge its rare levels.",
        terms,
    )
