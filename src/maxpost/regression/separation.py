"""Find a combination of given directions along which no row's loss rises, and some row's falls."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.designs.sources import Blocks, Least
from maxpost.errors import ConvergenceError
from maxpost.regression.cases import Cases

# A margin this small a share of the largest is rounding.
_SLACK = 1e-10
_CELLS_AT_ONCE = 2**21
# With more directions than this, a separating fit is taken as it is, and not thinned to the fewest terms.
_FEW_DIRECTIONS = 60
_ROWS_A_ROUND, _MAX_ROUNDS = 100, 200


def separating_direction(
    cases: Blocks[Cases], directions: Array, fitted: Array, is_intercept: BoolArray
) -> Array | None:
    """A separating direction that uses few of `directions`, or None. `fitted` is the descent's own combination."""
    trials = np.vstack([directions, fitted @ directions])
    lowest, highest, pinned, gains = cases.total(partial(_extremes, trials))
    sizes = np.maximum(np.maximum(-lowest.value, -highest.value), -pinned.value)
    harmless = (-pinned.value <= _SLACK * sizes) & (sizes > 0)
    signs = harmless * (1.0 * (-lowest.value <= _SLACK * sizes) - (-highest.value <= _SLACK * sizes))
    sizes[sizes == 0] = 1
    if signs[:-1].any():
        together: Array = (signs / sizes)[:-1] @ directions
        return together
    if signs[-1] and len(directions) > _FEW_DIRECTIONS:
        return np.asarray(trials[-1])
    program = _Program(cases, directions / sizes[:-1, None], (gains / sizes)[:-1], is_intercept)
    shares = program.solve(np.ones(len(directions), bool))
    if shares is None:
        return trials[-1] if signs[-1] > 0 else None
    used = np.flatnonzero(shares)
    for place in used[np.argsort(np.abs(shares[used]))] if len(used) <= 8 else ():
        if shares[place] and not is_intercept[place]:
            thinner = program.solve(((shares != 0) | is_intercept) & (np.arange(len(shares)) != place))
            shares = shares if thinner is None else thinner
    return shares @ program.directions


def rows_moved(cases: Blocks[Cases], direction: Array, share: float) -> int:
    """How many rows a direction moves by more than that share of its largest move."""
    lowest, highest, pinned, _ = cases.total(partial(_extremes, direction[None]))
    largest = -min(lowest.value[0], highest.value[0], pinned.value[0])
    return cases.total(partial(_count_moved, direction, share * largest))[0]


class _Program:
    """The linear programme of least total shares. It meets the rows' conditions as they turn out to matter."""

    def __init__(self, cases: Blocks[Cases], directions: Array, gains: Array, is_intercept: BoolArray) -> None:
        self.directions = directions
        self._cases, self._gains = cases, gains / (np.abs(gains).max() or 1)
        self._costs = np.tile(np.where(is_intercept, 1e-6, 1), 2)
        self._conditions = np.zeros((0, len(directions)))

    def solve(self, allowed: BoolArray) -> Array | None:
        from scipy.optimize import linprog

        bounds = np.column_stack([np.zeros(2 * len(allowed)), np.tile(np.where(allowed, np.inf, 0), 2)])
        for _ in range(_MAX_ROUNDS):
            rows = np.vstack([self._gains, self._conditions])
            least = np.r_[1, np.zeros(len(self._conditions))]
            options = {"primal_feasibility_tolerance": 1e-10}
            result = linprog(self._costs, np.hstack([-rows, rows]), -least, bounds=bounds, options=options)
            if result.status != 0:
                return None
            shares: Array = result.x[: len(allowed)] - result.x[len(allowed) :]
            broken, highest = self._cases.total(partial(_broken_conditions, self.directions, shares))
            shortfalls, conditions = (np.concatenate(part) for part in zip(*broken, strict=True))
            worst = np.argsort(-shortfalls)[: _ROWS_A_ROUND + 2 * len(allowed)]
            worst = worst[shortfalls[worst] > _SLACK * -highest.value]
            if not len(worst):
                return shares if highest.value < 0 else None
            added = conditions[worst] / np.abs(conditions[worst]).max(axis=1, keepdims=True)
            self._conditions = np.vstack([self._conditions, added])
        raise ConvergenceError("The data are at or very near separation. Pass a prior, such as 'auto'.")


def _margins(vectors: Array, cases: Cases) -> Iterator[tuple[Array, BoolArray]]:
    """For a few vectors at a time, margins of shape (vectors, conditions · rows), and which may grow."""
    y = cases.responses.y
    at_once = max(_CELLS_AT_ONCE // max(y.size, 1), 1)
    for start in range(0, len(vectors), at_once):
        margins, may_grow = cases.family.margins(y, cases.changes(vectors[start : start + at_once]))
        yield margins.reshape(len(margins), may_grow.size), may_grow.ravel()


def _extremes(vectors: Array, cases: Cases) -> tuple[Least, Least, Least, Array]:
    """The least, minus the greatest and the sum of the margins that may grow; minus the largest of the rest."""
    parts = []
    for margins, may_grow in _margins(vectors, cases):
        free, pinned = margins[:, may_grow], np.abs(margins[:, ~may_grow])
        parts.append([free.min(1, initial=0), -free.max(1, initial=0), -pinned.max(1, initial=0), free.sum(1)])
    lowest, highest, largest_pinned, sums = np.hstack(parts)
    return Least(lowest), Least(highest), Least(largest_pinned), sums


def _broken_conditions(directions: Array, shares: Array, cases: Cases) -> tuple[list[Any], Least]:
    [([margins], may_grow)] = _margins((shares @ directions)[None], cases)
    shortfalls = np.where(may_grow, -margins, np.abs(margins))
    worst = np.argsort(-shortfalls)[: _ROWS_A_ROUND + 2 * len(shares)]
    conditions = np.vstack([part[:, worst] for part, _ in _margins(directions, cases)]).T
    return [(shortfalls[worst], conditions * np.where(may_grow[worst], 1, -np.sign(margins[worst]))[:, None])], Least(
        -margins.max(initial=0)
    )


def _count_moved(direction: Array, least: float, cases: Cases) -> tuple[int]:
    margins = cases.family.margins(cases.responses.y, cases.changes(direction[None]))[0]
    return (int((np.abs(margins[0]) > least).any(axis=0).sum()),)
