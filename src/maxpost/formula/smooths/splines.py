"""Cubic splines of one variable, in the basis that makes their roughness diagonal (Demmler and Reinsch 1975)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from maxpost.arrays import EPSILON, Array, IntArray

# The share of the weight that is spread evenly over the knots, so that one without rows has some.
_EVEN_SHARE = 0.01


class Axis(NamedTuple):
    """A position is 0 at `low` and 1 at `high`: the least and the greatest value, or the ends of the period."""

    low: float
    high: float
    is_cyclic: bool = False

    def positions(self, x: Array) -> Array:
        positions = (x - self.low) / (self.high - self.low)
        return positions % 1 if self.is_cyclic else positions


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

    def locate(self, positions: Array) -> tuple[IntArray, Array]:
        """Each row's cell, and the share of the way through it."""
        if self.axis.is_cyclic:
            positions = positions + (positions < self.knots[0])
        cells, (starts, widths) = self.knots.searchsorted(positions, "right"), self._starts_and_widths
        return cells, (positions - starts.take(cells)) / widths.take(cells)

    def positions(self, cells: IntArray, offsets: Array) -> Array:
        """The inverse of `locate`."""
        starts, widths = self._starts_and_widths
        positions: Array = starts.take(cells) + offsets * widths.take(cells)
        return positions % 1 if self.axis.is_cyclic else positions

    @cached_property
    def continuity(self) -> tuple[Array, Array]:
        """B and D, where B · (second derivatives) = D · (values) at the knots. Open ends have no row."""
        widths, count = np.diff(self.knots), len(self.knots)
        left, right = np.eye(count - 1, count), np.eye(count - 1, count, 1)
        if self.axis.is_cyclic:
            right[-1, 0] = 1
            left, right = left[:, :-1], right[:, :-1]
        steps, sums, rows = right - left, right + left, slice(None) if self.axis.is_cyclic else slice(1, -1)
        integrals = (sums.T * widths) @ sums / 4 + (steps.T * widths) @ steps / 12
        return integrals[rows, rows], -((steps.T / widths) @ steps)[rows]


@dataclass(frozen=True, eq=False)
class Spline:
    """`values` has a column for each function, at the knots: a constant, a line unless it is a cycle, and then ever
    quicker waves. `roughness` is the integral of each one's squared second derivative.
    """

    grid: Grid
    values: Array
    roughness: Array

    @classmethod
    def on(cls, grid: Grid, moments: Array) -> Self:
        """Orthonormal over the rows, were each shared between its two knots. `moments` is by cell and power."""
        masses = moments[:-1, 1] + moments[1:, 0] - moments[1:, 1]
        masses = np.bincount(np.arange(len(masses)) % grid.size, masses / masses.sum())
        roots = np.sqrt((1 - _EVEN_SHARE) * masses + _EVEN_SHARE / grid.size)[:, None]
        n_flat, (integrals, jumps) = 2 - grid.axis.is_cyclic, grid.continuity
        lines = roots * grid.knots[: grid.size, None] ** np.arange(n_flat)
        axes = np.linalg.qr(lines, "complete")[0]
        flat, others = axes[:, :n_flat] * np.sign(axes[-1, :n_flat]), axes[:, n_flat:]
        root = np.linalg.solve(np.linalg.cholesky(integrals), jumps @ (others / roots))
        sizes, turn = np.linalg.svd(root, full_matrices=False)[1:]
        waves = others @ turn[::-1].T
        values = np.hstack([flat, waves * np.copysign(1, waves[0])]) / roots
        sizes = np.maximum(sizes[::-1], EPSILON * sizes.max(initial=0))
        return cls(grid, values, np.concatenate([np.zeros(n_flat), sizes**2]))

    @cached_property
    def table(self) -> Array:
        """The functions as `Polynomials` hold them, straight in the open cells."""
        grid, (integrals, jumps) = self.grid, self.grid.continuity
        values, second = self.values, np.linalg.solve(integrals, jumps @ self.values)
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
