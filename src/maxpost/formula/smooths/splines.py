"""Cubic splines of one variable, in the basis that makes their roughness diagonal (Demmler and Reinsch 1975)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from maxpost.arrays import EPSILON, Array, IntArray
from maxpost.blocks import row_blocks

CACHED_ROWS = 2**15
"""The temporaries of so many rows stay in the cache."""

# The share of the weight that is spread evenly over the knots, so that one without rows has some.
_EVEN_SHARE = 0.01
_BINS = 4096


class Axis(NamedTuple):
    """A position is 0 at `low` and 1 at `high`: the least and the greatest value, or the ends of the period.

    If gaps are shortened, `breaks` has the values at which the scale changes, with both ends, and their positions.
    """

    low: float
    high: float
    is_cyclic: bool = False
    breaks: tuple[Array, Array] | None = None
    ordinary_skew: float = 50.0
    """For `stiffness`. Incomes and the like stay under this."""

    def values(self, positions: Array) -> Array:
        if self.breaks is not None:
            return _through(positions, *self.breaks[::-1])
        return self.low + positions * (self.high - self.low)

    def positions(self, x: Array) -> Array:
        if self.breaks is not None:
            return _through(x, *self.breaks)
        positions = (x - self.low) / (self.high - self.low)
        return positions % 1 if self.is_cyclic else positions

    def stretches(self, x: Array) -> Array:
        """The derivative of `positions`."""
        points, heights = self.breaks or (np.array([self.low, self.high]), np.arange(2.0))
        return np.asarray((np.diff(heights) / np.diff(points))[points[1:-1].searchsorted(x, "right")])


@dataclass(frozen=True, eq=False)
class Grid:
    """Cell j ends at knot j, and the first and the last cell are open. A cycle's last knot is its first again."""

    axis: Axis
    knots: Array

    @property
    def size(self) -> int:
        """How many functions a spline on these knots has."""
        return len(self.knots) - self.axis.is_cyclic

    @cached_property
    def _starts_and_widths(self) -> tuple[Array, Array]:
        return np.concatenate([self.knots[:1], self.knots]), np.concatenate([[1], np.diff(self.knots), [1]])

    @property
    def widths(self) -> Array:
        """Of the cells. An open one counts as 1."""
        return self._starts_and_widths[1]

    def locate(self, positions: Array) -> tuple[IntArray, Array]:
        """Each row's cell, and the share of the way through it."""
        cells, offsets = np.empty(len(positions), np.int16), np.empty(len(positions))
        starts, widths = self._starts_and_widths
        for rows in row_blocks(len(positions), CACHED_ROWS):
            own = positions[rows] + (positions[rows] < self.knots[0]) if self.axis.is_cyclic else positions[rows]
            cells[rows] = found = self._cells(own)
            np.divide(own - starts.take(found), widths.take(found), out=offsets[rows])
        return cells, offsets

    def _cells(self, positions: Array) -> IntArray:
        """Of many rows, only those in a bin that holds a knot are searched for."""
        if len(positions) < _BINS:
            return self.knots.searchsorted(positions, "right")
        cells: IntArray = self._cell_by_bin.take((positions.clip(0, 1) * _BINS).astype(np.intp), mode="clip")
        open_rows = np.flatnonzero(cells < 0)
        cells[open_rows] = self.knots.searchsorted(positions[open_rows], "right")
        return cells

    @cached_property
    def _cell_by_bin(self) -> IntArray:
        at_edges = self.knots.searchsorted(np.arange(_BINS + 1) / _BINS, "right")
        by_bin = np.where(at_edges[:-1] == at_edges[1:], at_edges[:-1], -1)
        by_bin[[0, -1]] = -1  # these also take the rows beyond the ends
        return by_bin

    def positions(self, cells: IntArray, offsets: Array) -> Array:
        """The inverse of `locate`."""
        starts, widths = self._starts_and_widths
        positions: Array = starts.take(cells) + offsets * widths.take(cells)
        return positions % 1 if self.axis.is_cyclic else positions

    @cached_property
    def second_derivatives(self) -> Array:
        """The matrix from the values at the knots to those. Open ends, where they are 0, have no row."""
        steps, widths = self._steps_and_sums[0], self._starts_and_widths[1][1:-1]
        return np.linalg.solve(self.integrals(np.ones(len(widths))), -((steps.T / widths) @ steps)[self._inner])

    def integrals(self, weights: Array) -> Array:
        """The form in those second derivatives that integrates their square, with a weight for each cell."""
        (steps, sums), widths = self._steps_and_sums, weights * self._starts_and_widths[1][1:-1]
        integrals: Array = (sums.T * widths) @ sums / 4 + (steps.T * widths) @ steps / 12
        return integrals[self._inner, self._inner]

    @property
    def _inner(self) -> slice:
        return slice(None) if self.axis.is_cyclic else slice(1, -1)

    @cached_property
    def _steps_and_sums(self) -> tuple[Array, Array]:
        """The matrices from values at the knots to the difference and the sum of each cell's two."""
        count = len(self.knots)
        left, right = np.eye(count - 1, count), np.eye(count - 1, count, 1)
        if self.axis.is_cyclic:
            right[-1, 0] = 1
            left, right = left[:, :-1], right[:, :-1]
        return right - left, right + left


def _through(x: Array, points: Array, heights: Array) -> Array:
    """The broken line through those points, which goes on straight at both ends."""
    slopes = np.diff(heights) / np.diff(points)
    beyond = slopes[0] * np.minimum(x - points[0], 0) + slopes[-1] * np.maximum(x - points[-1], 0)
    return np.asarray(np.interp(x, points, heights) + beyond)


@dataclass(frozen=True, eq=False)
class Spline:
    """`values` has a column for each function, at the knots: a constant, a line unless it is a cycle, and then ever
    quicker waves. `roughness` is the integral of each one's squared second derivative, times the stiffness.
    """

    grid: Grid
    values: Array
    roughness: Array

    @classmethod
    def on(cls, grid: Grid, moments: Array, stiffness: Array) -> Self:
        """Orthonormal over the rows, were each shared between its two knots. `moments` is by cell and power."""
        shares = moments[:-1, 1] + moments[1:, 0] - moments[1:, 1]
        masses = np.bincount(np.arange(len(shares)) % grid.size, shares / shares.sum())
        roots = np.sqrt((1 - _EVEN_SHARE) * masses + _EVEN_SHARE / grid.size)[:, None]
        n_flat = 2 - grid.axis.is_cyclic
        lines = roots * grid.knots[: grid.size, None] ** np.arange(n_flat)
        axes = np.linalg.qr(lines, "complete")[0]
        flat, others = axes[:, :n_flat] * np.sign(axes[-1, :n_flat]), axes[:, n_flat:]
        root = np.linalg.cholesky(grid.integrals(stiffness)).T @ grid.second_derivatives @ (others / roots)
        sizes, turn = np.linalg.svd(root, full_matrices=False)[1:]
        waves = others @ turn[::-1].T
        values = np.hstack([flat, waves * np.copysign(1, waves[0])]) / roots
        sizes = np.maximum(sizes[::-1], EPSILON * sizes.max(initial=0))
        return cls(grid, values, np.concatenate([np.zeros(n_flat), sizes**2]))

    @cached_property
    def table(self) -> Array:
        """The functions as `Polynomials` hold them, straight in the open cells."""
        grid, values, second = self.grid, self.values, self.grid.second_derivatives @ self.values
        if grid.axis.is_cyclic:
            values, second = np.vstack([values, values[:1]]), np.vstack([second, second[:1]])
        else:
            second = np.vstack([0 * values[:1], second, 0 * values[:1]])
        widths, table = np.diff(grid.knots)[:, None], np.zeros((len(values) + 1, 4, grid.size))
        left, right = second[:-1] * widths**2 / 6, second[1:] * widths**2 / 6
        table[0, 0], table[1:, 0] = values[0], values
        table[1:-1, 1] = values[1:] - values[:-1] - 2 * left - right
        table[1:-1, 2], table[1:-1, 3] = 3 * left, right - left
        table[0, 1], table[-1, 1] = table[1, 1] / widths[0], np.arange(4) @ table[-2] / widths[-1]
        return table
