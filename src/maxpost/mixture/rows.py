"""The rows in a form that owes nothing to their order, their units, or whether they were repeated or weighted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from maxpost.arrays import EPSILON, Array, IntArray
from maxpost.solvers.dense import triangle

GOLDEN = 0.6180339887498949
# So many gaps may be less than a grid's step, as beside a value that was filled in.
_STRAY_GAPS = 4
# What a column has of its own, as a share of its size: surely something, and too little for a covariance matrix.
_SURELY_OWN, _ROUNDING = 1e-4, 1e-6
_RANK_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Rows:
    """Each distinct row once, in an order that its values settle.

    Attributes:
        values: As given, shape (columns, rows).
        counts: How many times each row counts.
        points: A row of ones, and then each column as (value − `centre`) / `unit`, shape (1 + columns, rows).
        step: For each column, the step to which it is rounded; 0 if few values are tied.
    """

    values: Array
    counts: Array
    points: Array
    centre: Array
    unit: Array
    step: Array

    @classmethod
    def of(cls, values: Array, weights: Array | None, scale: Callable[[Array], Array] | None = None) -> Self:
        """`scale` takes the values to that on which distances count, as a logarithm does."""
        if weights is not None and not weights.all():
            values, weights = values[:, weights > 0], weights[weights > 0]
        scaled = values = np.ascontiguousarray(values)
        centre, unit, step = np.array([_survey(each, weights) for each in values]).T
        if scale is not None:
            scaled = scale(values)
            centre, unit, _ = np.array([_survey(each, weights) for each in scaled]).T
        points = np.empty((len(values) + 1, values.shape[1]))
        np.subtract(scaled, centre[:, None], out=points[1:])
        points[1:] /= unit[:, None]
        points[0] = 1
        # No two rows tie on a sum with these irrational weights, unless they are equal or one value swamps it.
        key = values[0] if len(values) == 1 else np.exp(np.arange(len(values)) / -len(values)) @ points[1:]
        order: IntArray = np.argsort(key)
        key, counts = key[order], np.ones(len(key)) if weights is None else weights[order]
        if (key[1:] - key[:-1] <= 64 * EPSILON * (1 + np.abs(key[1:]))).any():
            order, counts = _merged(values, key, order, counts)
        values, points = values.take(order, axis=1), points.take(order, axis=1)
        return cls(values, counts, points, centre, unit, step)

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def n(self) -> float:
        return float(self.counts.sum())

    @property
    def width(self) -> int:
        return len(self.values)

    def thinned(self, size: int) -> Self:
        """About `size` rows that stand for all, and count as `size` together.

        A far row is the likelier to be kept, and then counts for less, so that no outlying cluster is missed.
        """
        if len(self) <= 1.5 * size:
            return self
        chance = np.minimum(size * self._importance, 1)
        chosen = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + GOLDEN), prepend=0) > 0)
        counts = self.counts[chosen] / chance[chosen]
        return replace(
            self,
            values=self.values.take(chosen, axis=1),
            counts=counts * (min(size, self.n) / counts.sum()),
            points=self.points.take(chosen, axis=1),
        )

    @cached_property
    def _importance(self) -> Array:
        squares = np.einsum("jn,jn->n", self.points, self.points)
        far = self.counts * np.clip(squares / len(self.points), 1, 1e6)
        importance: Array = (self.counts / self.n + far / far.sum()) / 2
        return importance

    def dependent(self) -> list[int]:
        """The columns that are constant, or follow from the earlier ones."""
        if _own_shares(self.points[:, :: max(len(self) // _RANK_ROWS, 1)]).min() > _SURELY_OWN:
            return []
        kept, rounding = [0], _ROUNDING + 64 * EPSILON * np.abs(self.centre / self.unit).max()
        square = _triangle(self.points)
        for place in range(1, len(self.points)):
            own = triangle(square[:, [*kept, place]])
            if len(own) > len(kept) and abs(own[-1, -1]) > rounding * np.linalg.norm(own[:, -1]):
                kept.append(place)
        return [column for column in range(self.width) if column + 1 not in kept]


def _survey(column: Array, weights: Array | None) -> tuple[float, float, float]:
    """The median, a spread that outliers do not move, and the step of the rounding."""
    if weights is None:
        ordered, n = np.sort(column), float(len(column))
        places = np.ceil(n * np.array([0.25, 0.5, 0.75])).astype(int) - 1
    else:
        order = np.argsort(column)
        ordered, reached = column[order], np.cumsum(weights[order])
        n = reached[-1]
        places = reached.searchsorted(n * (1 - 1e-12) * np.array([0.25, 0.5, 0.75]))
    lower, median, upper = ordered[places].tolist()
    is_gap = ordered[1:] > ordered[:-1]
    distinct = 1 + np.count_nonzero(is_gap)
    if distinct == 1:
        return median, abs(median) or 1.0, 0.0
    if lower == upper:  # most values are the same, so the others give the unit
        away = np.abs(np.unique(ordered) - median)
        upper = lower + float(np.median(away[away > 0]))
    if distinct > 0.9 * n:
        return median, upper - lower, 0.0
    gaps = np.diff(ordered)
    gaps = np.sort(gaps[gaps > 16 * EPSILON * np.abs(ordered[1:])])
    return median, upper - lower, float(gaps[min(len(gaps) // 3, _STRAY_GAPS)]) if len(gaps) else 0.0


def _merged(values: Array, key: Array, order: IntArray, counts: Array) -> tuple[IntArray, Array]:
    """One place for each distinct row, and its count."""
    if len(values) > 1:
        run = np.cumsum(np.diff(key, prepend=key[0]) > 64 * EPSILON * (1 + np.abs(key)))
        tied = np.flatnonzero(np.bincount(run)[run] > 1)
        within = tied[np.lexsort([*values[::-1, order[tied]], run[tied]])]
        order[tied], counts[tied] = order[within], counts[within]
    ordered = values.take(order, axis=1)
    firsts = np.flatnonzero(np.r_[True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)])
    return order[firsts], np.add.reduceat(counts, firsts)


def _triangle(points: Array) -> Array:
    """Each row is first scaled to one size, so that a far one counts like any other."""
    return triangle((points / np.abs(points).max(axis=0)).T)


def _own_shares(points: Array) -> Array:
    gram = points @ points.T
    try:
        shares: Array = np.linalg.cholesky(gram).diagonal() / np.sqrt(gram.diagonal())
    except np.linalg.LinAlgError:
        return np.zeros(1)
    return shares
