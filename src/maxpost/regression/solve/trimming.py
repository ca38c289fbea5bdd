"""Planes that fit half of the rows closely, as starts for a likelihood that lets outliers go.

Each is a few concentration steps of least trimmed squares (Rousseeuw and Van Driessen 2006). They begin at halves that
the data define, and not at random ones, so the order of the rows does not matter.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.problem import Problem

# With more coefficients than the first, no half is free of outliers if there are enough to matter.
_MOST_COLUMNS, _SAMPLED_ROWS = 100, 1500
_STEPS, _MOST_PLANES = 4, 3
# Of all the rows' weight, for those outside a half. It keeps a level that has no row inside where it was.
_OUTSIDE = 1e-9
# The middle half of normal residuals lies within this many sds.
_QUARTILE = 0.6745
# A plane whose half lies this many times further off than the best one's has no mode of its own.
_LOOSE = 2.0


class Cloud(NamedTuple):
    """The first predictor's columns, the linked responses less the offset, and the weights."""

    columns: Array
    y: Array
    weights: Array

    @classmethod
    def of(cls, problem: Problem) -> Self | None:
        """A sample of many. None where the columns are too many for it."""
        if len(problem.basis.coordinates.columns_of(0)) > min(_MOST_COLUMNS, problem.totals.n / 3):
            return None
        sample = (
            problem if problem.is_small and problem.totals.rows <= 4 * _SAMPLED_ROWS else problem.sampled(_SAMPLED_ROWS)
        )
        rows = cls(*map(np.concatenate, sample.batches.total(_gathered)))
        return rows if len(rows.y) else None

    def median(self, values: Array) -> float:
        order = np.argsort(values)
        below = np.cumsum(self.weights[order])
        return float(values[order[below.searchsorted(below[-1] / 2)]])

    def spread(self, plane: Array) -> float:
        """A robust sd of the residuals."""
        return self.median(np.abs(self.y - self.columns @ plane)) / _QUARTILE

    def distance(self, plane: Array, other: Array) -> float:
        return float(np.sqrt(np.average(np.square(self.columns @ (plane - other)), weights=self.weights)))

    def fitted(self, chosen: BoolArray, start: Array) -> Array:
        """Least squares on these rows."""
        weighted = self.columns.T * (self.weights * (chosen + _OUTSIDE))
        gram, moment = weighted @ self.columns, weighted @ ((self.y - self.columns @ start) * chosen)
        sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        steady = gram / sizes / sizes[:, None] + _OUTSIDE**1.5 * np.eye(len(sizes))
        return np.asarray(start + np.linalg.solve(steady, moment / sizes) / sizes)

    def planes(self, known: Array | None = None) -> list[Array]:
        """The closest few that differ from each other, and from a `known` one, by more than their spread. The default
        is least squares.
        """
        whole = self.fitted(np.ones(len(self.y), bool), np.zeros(self.columns.shape[1]))
        found = [whole if known is None else known]
        planes = [self._concentrated(half, whole) for half in self._halves(self.y - self.columns @ whole)]
        spreads = np.array([self.spread(plane) for plane in planes])
        for place in np.argsort(spreads):
            is_new = min(self.distance(planes[place], other) for other in found) > spreads[place]
            if is_new and spreads[place] <= _LOOSE * spreads.min():
                found.append(planes[place])
        return found[1 : 1 + _MOST_PLANES]

    def _concentrated(self, half: BoolArray, plane: Array) -> Array:
        for _ in range(_STEPS):
            plane = self.fitted(half, plane)
            half = self._least(np.abs(self.y - self.columns @ plane))
        return plane

    def _least(self, values: Array) -> BoolArray:
        return values <= self.median(values)

    def _halves(self, residuals: Array) -> Iterator[BoolArray]:
        """The rows in the middle of the columns; in the middle of the responses; on each side of least squares; and on
        each of two planes that would cross.
        """
        centred = self.columns - np.average(self.columns, axis=0, weights=self.weights)
        sizes = np.average(np.abs(centred), axis=0, weights=self.weights)
        scores = centred / np.where(sizes > _OUTSIDE * np.abs(self.columns).max(axis=0), sizes, np.inf)
        yield self._least(np.square(scores).sum(axis=1))
        yield self._least(np.abs(self.y - self.median(self.y)))
        yield from (self._least(residuals), self._least(-residuals))
        sizes = self.weights * (np.abs(residuals) - np.average(np.abs(residuals), weights=self.weights))
        tilted = residuals * scores[:, np.argmax(sizes @ np.abs(scores))]
        yield from (tilted <= 0, tilted >= 0)


@np.errstate(all="ignore")
def _gathered(batch: Batch) -> tuple[list[Array], list[Array], list[Array]]:
    responses, offset = batch.responses, batch.responses.rows.offset
    y = batch.family.link.of_mean(responses.y) - (0 if offset is None else offset)
    columns, usable = batch.block.select(batch.coordinates.columns_of(0)).to_dense(), np.isfinite(y)
    usable &= np.isfinite(columns).all(axis=1)
    return [columns[usable]], [y[usable]], [(np.ones(len(y)) if responses.copies is None else responses.copies)[usable]]
