"""Find a combination of given directions along which no row's loss rises, and some row's falls.

Scaling a row changes neither, so each is brought to one size, and a far row counts like any other.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray, IntArray
from maxpost.designs.sources import Blocks, Least
from maxpost.errors import ConvergenceError
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.model.problem import Problem

# A margin this small a share of the terms that make it is rounding. The linear programme's tolerance is a tenth of it.
_SLACK = 1e-9
# Where a column's root mean square, or a coefficient's effect, is this many times its typical entry's, real margins
# can be a far smaller share of their terms.
_UNEVEN, _UNEVEN_SLACK = 1e3, 1e-13
_CELLS_AT_ONCE = 2**21
# With more directions than this, a separating fit is taken as it is, and not thinned to the fewest terms.
FEW_DIRECTIONS = 60
# A message names a few terms, so it gains nothing from one term fewer among more than this.
_MOST_THINNED = 8
_ROWS_A_ROUND, _MAX_ROUNDS = 100, 200
_SOLVED, _INFEASIBLE = 0, 2  # of linprog's statuses, the only ones that settle anything


@dataclass(frozen=True, eq=False)
class EvenRows:
    """Some of a problem's columns, with each row weighted by the inverse square of its size.

    Attributes:
        layout: Of a direction in those columns.
        scales: The size of an entry that counts as typical of each column.
        noise: The rounding error of each column that was computed from others.
        slack: The share of the terms that make a margin, under which it counts as 0.
    """

    batches: Blocks[Batch]
    layout: Coefficients
    scales: Array
    noise: Array
    slack: float

    @classmethod
    def scalings(cls, problem: Problem, columns: IntArray, fitted: Array | None = None) -> Iterator[Self]:
        """By the geometric mean of each column's entries but 0, which no far row can rule. Then by the sizes of
        the `fitted` coefficients, if they are very uneven, as where one makes up for a far row's entry in another.
        """
        basis = problem.basis
        logs, counts = problem.batches.total(_log_sizes)
        scales, sizes, noise = np.exp(logs / np.maximum(counts, 1)), np.zeros(basis.width), np.zeros(basis.width)
        used = slice(None) if basis.columns is None else basis.columns
        sizes[used] = scales
        noise[basis.replaced] = (sizes if basis.centre is None else sizes + np.abs(basis.centre)) @ np.abs(
            basis.combinations()
        )
        scales, noise = scales[columns], 16 * EPSILON * noise[used][columns]
        has_far_rows = (problem.column_squares[columns] > problem.totals.weight * (_UNEVEN * scales) ** 2).any()
        slack = _UNEVEN_SLACK if has_far_rows else _SLACK
        layout = basis.coordinates.only(columns)
        yield cls(problem.batches.map(partial(evened, columns, scales)), layout, scales, noise, slack)
        if fitted is not None and (effects := fitted * scales).max() > _UNEVEN:
            scales = scales / np.maximum(effects, 1)
            yield cls(problem.batches.map(partial(evened, columns, scales)), layout, scales, noise, _UNEVEN_SLACK)

    def sizes(self, directions: Array) -> Array:
        """What each entry of a direction does to a typical row."""
        sizes: Array = np.abs(directions) * self.layout.spread(self.scales, 1)
        return sizes

    def cleaned(self, directions: Array) -> Array:
        """Without the entries that are only the rounding of larger ones."""
        sizes = self.sizes(directions)
        return np.where(sizes > self.slack * sizes.max(axis=-1, keepdims=True), directions, 0)

    def signs(self, directions: Array) -> Array:
        """1 for a direction that separates, −1 where its opposite does, and else 0."""
        rises, falls, moves_pinned = self.batches.total(
            partial(_count_margins, directions, self.scales, self.noise, self.slack)
        )
        signs: Array = (moves_pinned == 0) * (1.0 * (falls == 0) - (rises == 0))
        return signs


def separating_direction(rows: EvenRows, directions: Array, fitted: Array, is_intercept: BoolArray) -> Array | None:
    """A separating direction that uses few of `directions`, or None. `fitted` is the descent's own combination."""
    own, directions = fitted @ directions, directions / rows.sizes(directions).max(axis=1, keepdims=True)
    trials = np.vstack([rows.cleaned(directions), own])
    signs = rows.signs(trials)
    if signs[:-1].any():
        together: Array = signs[:-1] @ trials[:-1]
        return together
    if signs[-1] > 0 and len(directions) > FEW_DIRECTIONS:
        return own
    program = _Program(rows, directions, is_intercept)
    best: Array | None = own if signs[-1] > 0 else None
    try:
        for direction in program.ever_fewer():
            best = direction
    except ConvergenceError:
        if best is None:  # once a direction has been found, only the message's brevity is at stake
            raise
    return best


def rows_moved(rows: EvenRows, direction: Array, share: float) -> int:
    """How many rows a direction moves by more than that share of its largest move."""
    [largest] = rows.batches.total(partial(_largest_margin, direction))
    return rows.batches.total(partial(_count_moved, direction, -share * largest.value))[0]


class _Program:
    """The linear programme of least total shares. It meets the rows' conditions as they turn out to matter."""

    def __init__(self, rows: EvenRows, directions: Array, is_intercept: BoolArray) -> None:
        self._rows, self._directions, self._is_intercept = rows, directions, is_intercept
        [gains] = rows.batches.total(partial(_gains, directions))
        self._conditions = gains[None] / (np.abs(gains).max() or 1)
        self._costs = np.tile(np.where(is_intercept, 1e-6, 1), 2)

    def ever_fewer(self) -> Iterator[Array]:
        """Separating directions, each made of fewer of the given ones than the last."""
        places = np.arange(len(self._directions))
        if (found := self._solve(places >= 0)) is None:
            return
        shares, direction = found
        yield direction
        used = np.flatnonzero(shares)
        for place in used[np.argsort(np.abs(shares[used]))] if len(used) <= _MOST_THINNED else ():
            allowed = ((shares != 0) | self._is_intercept) & (places != place)
            if shares[place] and not self._is_intercept[place] and (found := self._solve(allowed)):
                shares, direction = found
                yield direction

    def _solve(self, allowed: BoolArray) -> tuple[Array, Array] | None:
        """The shares of the allowed directions in a separating one, and that direction; None if there is none."""
        rows, directions = self._rows, self._directions
        for _ in range(_MAX_ROUNDS):
            if (shares := self._relaxed(allowed)) is None:
                return None
            direction = shares @ directions
            [broken] = rows.batches.total(partial(_broken_conditions, directions, direction))
            shortfalls, conditions = (np.concatenate(part) for part in zip(*broken, strict=True))
            worst = np.argsort(-shortfalls)[: _ROWS_A_ROUND + 2 * len(allowed)]
            worst = worst[shortfalls[worst] > _SLACK * max(np.abs(shares).max(), 1)]
            if not len(worst):
                # The programme cannot see a far row's small entries, which may be all that the direction moves.
                trials = np.array([rows.cleaned(direction), direction])
                return next(((shares, trial) for trial in trials[rows.signs(trials) > 0]), None)
            added = conditions[worst] / np.abs(conditions[worst]).max(axis=1, keepdims=True)
            self._conditions = np.vstack([self._conditions, added])
        raise undecided()

    def _relaxed(self, allowed: BoolArray) -> Array | None:
        """Under the conditions met so far, of which the first is a total gain of 1."""
        from scipy.optimize import linprog

        bounds = np.column_stack([np.zeros(2 * len(allowed)), np.tile(np.where(allowed, np.inf, 0), 2)])
        matrix, limits = np.hstack([-self._conditions, self._conditions]), -np.eye(1, len(self._conditions))[0]
        for method, presolve in (("highs", True), ("highs-ds", False), ("highs-ipm", False)):
            options = {"primal_feasibility_tolerance": _SLACK / 10, "presolve": presolve}
            result = linprog(self._costs, matrix, limits, bounds=bounds, method=method, options=options)
            if result.status == _INFEASIBLE:
                return None
            if result.status == _SOLVED:
                shares: Array = result.x[: len(allowed)] - result.x[len(allowed) :]
                return shares
        raise undecided()


def undecided() -> ConvergenceError:
    return ConvergenceError("The data are at or very near separation. Pass a prior, such as 'auto'.")


@np.errstate(all="ignore")
def _log_sizes(batch: Batch) -> tuple[Array, Array]:
    ones = np.ones(batch.block.n_rows)
    counts = batch.block.mapped(lambda values: 1.0 * (values != 0)).rmatvec(ones)
    logs = batch.block.mapped(lambda values: np.where(values != 0, 1 + np.log(np.abs(values)), 0)).rmatvec(ones)
    return logs - counts, counts


def evened(columns: IntArray, scales: Array, batch: Batch) -> Batch:
    batch = batch.only(columns)
    sizes = batch.block.mapped(np.abs).matvec(1 / scales)
    return replace(batch, responses=replace(batch.responses, weight=np.where(sizes > 0, sizes, 1) ** -2))


def _stacks(vectors: Array, batch: Batch) -> Iterator[Array]:
    at_once = max(_CELLS_AT_ONCE // max(batch.responses.y.size, 1), 1)
    return (vectors[start : start + at_once] for start in range(0, len(vectors), at_once))


def _margins(vectors: Array, batch: Batch) -> tuple[Array, BoolArray]:
    """The evened margins, of shape (vectors, conditions, rows), and which of them may grow."""
    margins, may_grow = batch.family.margins(batch.responses.y, batch.changes(vectors))
    return margins * np.sqrt(batch.responses.weighted(np.ones(1))), may_grow


def _count_margins(vectors: Array, scales: Array, noise: Array, share: float, batch: Batch) -> tuple[Array, ...]:
    """For each vector, how many margins that may grow do rise, how many fall, and how many of the others move."""
    absolute, counts = replace(batch, block=batch.block.mapped(np.abs)), []
    for stack in _stacks(vectors, batch):
        margins, may_grow = batch.family.margins(batch.responses.y, batch.changes(stack))
        terms = absolute.changes(np.abs(stack)).max(axis=1, keepdims=True)
        # A direction's own entries are rounded to its largest, and a computed column's to those that made it.
        sizes = np.array([batch.coordinates.spread(scales, 1), batch.coordinates.spread(noise)])
        largest, floors = (sizes @ np.abs(stack).T)[..., None, None]
        slack = share * terms + floors + 2 * EPSILON * largest * batch.responses.weighted(np.ones(1)) ** -0.5
        rises, falls = margins > slack, margins < -slack
        counts.append(
            [kind.sum(axis=(1, 2)) for kind in (rises & may_grow, falls & may_grow, (rises | falls) & ~may_grow)]
        )
    return tuple(np.hstack(counts))


def _gains(vectors: Array, batch: Batch) -> tuple[Array]:
    parts = (_margins(stack, batch) for stack in _stacks(vectors, batch))
    return (np.concatenate([margins[:, may_grow].sum(axis=1) for margins, may_grow in parts]),)


def _broken_conditions(directions: Array, direction: Array, batch: Batch) -> tuple[list[Any]]:
    margins, may_grow = _margins(direction[None], batch)
    margins, may_grow = margins.ravel(), may_grow.ravel()
    shortfalls = np.where(may_grow, -margins, np.abs(margins))
    worst = np.argsort(-shortfalls)[: _ROWS_A_ROUND + 2 * len(directions)]
    parts = [_margins(stack, batch)[0].reshape(len(stack), -1)[:, worst] for stack in _stacks(directions, batch)]
    return (
        [(shortfalls[worst], np.vstack(parts).T * np.where(may_grow[worst], 1, -np.sign(margins[worst]))[:, None])],
    )


def _largest_margin(direction: Array, batch: Batch) -> tuple[Least]:
    return (Least(-np.abs(_margins(direction[None], batch)[0]).max(initial=0)),)


def _count_moved(direction: Array, least: float, batch: Batch) -> tuple[int]:
    return (int((np.abs(_margins(direction[None], batch)[0][0]) > least).any(axis=0).sum()),)
