"""Coordinate descent on a quadratic model with kinks, over sparse columns. NumPy cannot express this loop."""

from typing import Any

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.compiled import compiled
from maxpost.solvers.descent import Step

_MAX_SWEEPS = 100
# A sweep that adds less than this share to the gain ends the step.
_ENOUGH = 3e-3


def coordinate_step(
    columns: Any,
    diagonal: Array,
    outer: Array,
    ridge: Array,
    x: Array,
    gradient: Array,
    rate: Array,
    movable: IntArray,
    centred: bool,
) -> Step:
    """Roughly minimise `gradient·d + d·H·d/2 + Σ rate·|x + d|` over the `movable` entries of d.

    `x` has a set of entries for each row of `diagonal`, with one for each of `columns`, a CSC array. H is
    diag(ridge) plus, for each row of the columns, its outer product times diag(diagonal) − outer·outerᵀ.

    `centred` says that there is one set, whose first column is all ones and has no penalty. That entry then
    follows every move of the others, which is as good as centring them and leaves them sparse.
    """
    place, means, first_gain = x.copy(), np.zeros(len(x)), 0.0
    total = float(diagonal[0].sum())
    if centred and total > 0:
        means, movable = diagonal[0] @ columns / total, movable[1:]
        place[0] -= gradient[0] / total
        first_gain, gradient = gradient[0] ** 2 / total / 2, gradient - gradient[0] * means
    entries = columns.indptr.astype(np.uint64), columns.indices.astype(np.uint32), columns.data
    gain = _sweeps(*entries, diagonal, outer, means, total, ridge, place, gradient, rate, movable.copy())
    place[0] -= means[1:] @ (place - x)[1:]
    return Step(place - x, first_gain + gain)


@compiled
def _sweeps(
    starts: IntArray,
    rows: IntArray,
    values: Array,
    diagonal: Array,
    outer: Array,
    means: Array,
    weight: float,
    ridge: Array,
    place: Array,
    gradient: Array,
    rate: Array,
    movable: IntArray,
) -> float:
    width, is_coupled, origin = len(starts) - 1, len(diagonal) > 1, place.copy()
    moved, shared = np.zeros(diagonal.shape), np.zeros(diagonal.shape[1])
    curvatures = np.full(len(place), -1.0)
    total, count, state, mean_move = 0.0, len(movable), 1, 0.0
    for _ in range(_MAX_SWEEPS):
        gain, kept, is_whole = 0.0, 0, count == len(movable)
        for turn in range(count):
            # In a shuffled order, correlated columns converge many times faster.
            state = state * 48271 % 2147483647
            pick = turn + state % (count - turn)
            entry = movable[pick]
            movable[pick], movable[turn] = movable[turn], entry
            own, column = divmod(entry, width)
            slope = gradient[entry] + ridge[entry] * (place[entry] - origin[entry]) - weight * means[entry] * mean_move
            for at in range(starts[column], starts[column + 1]):
                slope += values[at] * moved[own, rows[at]]
                if is_coupled:
                    slope -= values[at] * outer[own, rows[at]] * shared[rows[at]]
            if place[entry] == 0 and abs(slope) <= rate[entry]:
                continue
            movable[turn], movable[kept] = movable[kept], entry
            kept += 1
            if curvatures[entry] < 0:
                curvatures[entry] = ridge[entry]
                for at in range(starts[column], starts[column + 1]):
                    curvatures[entry] += values[at] ** 2 * (diagonal[own, rows[at]] - outer[own, rows[at]] ** 2)
                curvatures[entry] = max(
                    curvatures[entry] - weight * means[entry] ** 2, 1e-9 * curvatures[entry], 1e-300
                )
            aim = place[entry] - slope / curvatures[entry]
            change = np.sign(aim) * max(abs(aim) - rate[entry] / curvatures[entry], 0.0) - place[entry]
            kink = abs(place[entry] + change) - abs(place[entry])
            gain -= change * (slope + curvatures[entry] * change / 2) + rate[entry] * kink
            place[entry] += change
            mean_move += change * means[entry]
            for at in range(starts[column], starts[column + 1]):
                moved[own, rows[at]] += change * values[at] * diagonal[own, rows[at]]
                if is_coupled:
                    shared[rows[at]] += change * values[at] * outer[own, rows[at]]
        total += gain
        has_converged = not gain > _ENOUGH * total
        if has_converged and is_whole:
            break
        # Until those off their kinks have settled, the others are left out.
        count = len(movable) if has_converged else kept
    return total
