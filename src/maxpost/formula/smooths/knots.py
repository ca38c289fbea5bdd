"""Knots among a column's distinct values, which no weights, units, order of rows or cut into chunks changes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from maxpost.arrays import Array, IntArray

# Positions from 0 to 1 are held in this many steps. Values that differ only by rounding fall into one or the next.
_STEPS = 2**44
_MOST_HELD = 2**15
# Of the way between two knots. Evenly spaced values tie as the nearest, and rounding must not decide.
_TIE_BREAK = 1e-5
# The share of the knots that is placed by rank alone.
_BY_RANK = 0.5
# Skew is judged on so many cells with equal numbers of values, and at least so many.
_JUDGING_CELLS, _VALUES_A_CELL = 20, 5
# A cell this many times as wide as the next is the gap to an outlier, and no part of a tail.
_STEEPEST_TAIL = 4.0


@dataclass(frozen=True, eq=False)
class Distinct:
    """The steps that hold a value, without their last `dropped` bits: as few as leave no more than `_MOST_HELD`."""

    steps: IntArray
    dropped: int = 0

    @classmethod
    def of(cls, positions: Array, is_cyclic: bool) -> Self:
        steps = (positions * _STEPS + 0.5).astype(np.int64)
        return cls._thinned(steps % _STEPS if is_cyclic else steps, 0)

    def __add__(self, other: "Distinct") -> "Distinct":
        dropped = max(self.dropped, other.dropped)
        return self._thinned(np.concatenate([each.steps >> dropped - each.dropped for each in (self, other)]), dropped)

    @classmethod
    def _thinned(cls, steps: IntArray, dropped: int) -> Self:
        steps.sort()
        changes, more = steps[1:] ^ steps[:-1], 0
        if np.count_nonzero(changes) > _MOST_HELD:
            more = int(np.partition(changes, -_MOST_HELD)[-_MOST_HELD]).bit_length()
        return cls(np.concatenate([steps[:1], steps[1:][changes >= 1 << more]]) >> more, dropped + more)

    def positions(self) -> Array:
        steps = self.steps if self.dropped else self.steps[np.diff(self.steps, prepend=-2) > 1]
        return np.asarray(steps * (2**self.dropped / _STEPS))


def knots_among(positions: Array, count: int) -> Array:
    """So many of these ascending positions, with the first and the last.

    Their density is in part that of the positions and in part its root, so a long tail is not left to one cubic.
    """
    if count >= len(positions):
        return positions
    lengths, spacing = np.sqrt(positions[1:] - positions[:-1]), np.inf
    for _ in range(count):  # a gap that is longer than the knots' spacing counts as one spacing
        is_long = lengths > spacing
        spacing, before = lengths[~is_long].sum() / max(count - 1 - np.count_nonzero(is_long), 1), spacing
        if spacing >= before:
            break
    ends = np.minimum(lengths / spacing, 1) * (1 - _BY_RANK) + _BY_RANK * (count - 1) / len(lengths)
    middles, targets = ends.cumsum() - ends / 2, np.arange(1, count - 1)
    inner = middles.searchsorted(targets + np.copysign(_TIE_BREAK, (count - 1) / 2 - targets))
    return positions.take(np.unique([0, *inner, len(positions) - 1]))


def stiffness(positions: Array, knots: Array, ordinary: float) -> Array:
    """For each cell, what its squared second derivative is multiplied by. It is 1 but in the tail of a skewed column.

    There it grows with the cube of the values' spacing, as a difference penalty on their quantiles would. Else a curve
    such as log(x), which bends where the rows are dense, would be free to chase each row of the tail. The tail
    begins where the spacing is `ordinary` times the least.
    """
    count = max(min(_JUDGING_CELLS, len(positions) // _VALUES_A_CELL), 1)
    judging = np.interp(np.arange(count + 1) * ((len(positions) - 1) / count), np.arange(len(positions)), positions)
    widths = judging[1:] - judging[:-1]
    if widths.max() <= ordinary * widths.min():
        return np.ones(len(knots) - 1)
    cells = np.arange(len(widths))
    skews = (widths * _STEEPEST_TAIL ** np.abs(cells - cells[:, None])).min(axis=1) / widths.min()
    logs = np.log(np.maximum(skews / ordinary, 1))
    return np.asarray(np.exp(3 * np.interp(knots[1:] + knots[:-1], judging[1:] + judging[:-1], logs)))
