"""Planes that fit half of the rows closely, as starts for a likelihood that lets outliers go.

Each is a few concentration steps of least trimmed squares (Rousseeuw and Van Driessen 2006). They begin at halves that
the data define, and not at random ones, so the order of the rows does not matter.
"""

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
        rows.columns[:, np.isin(problem.basis.coordinates.columns_of(0), problem.basis.aliased)] = 0  # they stay at 0
        return rows if len(rows.y) else None

    def median(self, values: Array) -> Array:
        """Along the last axis, which it keeps."""
        order = np.argsort(values)
        below = np.cumsum(self.weights[order], axis=-1)
        middle = (below < below[..., -1:] / 2).sum(axis=-1, keepdims=True)
        return np.take_along_axis(values, np.take_along_axis(order, middle, -1), -1)

    def residuals(self, planes: Array) -> Array:
        return np.asarray(self.y - planes @ self.columns.T)

    def planes(self, known: Array | None = None) -> list[Array]:
        """A `known` one, or else least squares; then the closest few that differ from those before them by more than
        their spread.
        """
        [whole] = self._fitted(np.ones((1, len(self.y)), bool), np.zeros((1, self.columns.shape[1])))
        halves, planes = self._halves(self.residuals(whole)), whole[None]
        for _ in range(_STEPS):
            planes = self._fitted(halves, planes)
            middles = self.median(distances := np.abs(self.residuals(planes)))
            halves = distances <= middles
        found, spreads = [whole if known is None else known], middles[:, 0] / _QUARTILE
        for place in np.argsort(spreads):
            gaps = np.square((planes[place] - found) @ self.columns.T) @ self.weights / self.weights.sum()
            if spreads[place] < np.sqrt(gaps.min()) and spreads[place] <= _LOOSE * spreads.min():
                found.append(planes[place])
        return found[: 1 + _MOST_PLANES]

    def _fitted(self, halves: BoolArray, starts: Array) -> Array:
        """Least squares on each of these sets of rows."""
        grams = (self.columns.T * (self.weights * (halves + _OUTSIDE))[:, None]) @ self.columns
        moments = (self.residuals(starts) * self.weights * halves) @ self.columns
        squares = np.diagonal(grams, 0, 1, 2)
        grams += np.where(squares > 0, _OUTSIDE**1.5 * squares, 1)[..., None] * np.eye(self.columns.shape[1])
        return np.asarray(starts + np.linalg.solve(grams, moments[..., None])[..., 0])

    def _halves(self, residuals: Array) -> BoolArray:
        """The rows in the middle of the columns; in the middle of the responses; on each side of least squares; and on
        each of two planes that would cross.
        """
        shares = self.weights / self.weights.sum()
        centred = self.columns - shares @ self.columns
        sizes = shares @ np.abs(centred)
        scores = centred / np.where(sizes > _OUTSIDE * np.abs(self.columns).max(axis=0), sizes, np.inf)
        ranked = np.array([np.square(scores).sum(axis=1), np.abs(self.y - self.median(self.y)), residuals, -residuals])
        excess = shares * (np.abs(residuals) - shares @ np.abs(residuals))
        tilted = residuals * scores[:, np.argmax(excess @ np.abs(scores))]
        return np.vstack([ranked <= self.median(ranked), tilted <= 0, tilted >= 0])


@np.errstate(all="ignore")
def _gathered(batch: Batch) -> tuple[list[Array], list[Array], list[Array]]:
    responses, offset = batch.responses, batch.responses.rows.offset
    y = batch.family.link.of_mean(responses.y) - (0 if offset is None else offset)
    columns, usable = batch.block.select(batch.coordinates.columns_of(0)).to_dense(), np.isfinite(y)
    usable &= np.isfinite(columns).all(axis=1)
    return [columns[usable]], [y[usable]], [(np.ones(len(y)) if responses.copies is None else responses.copies)[usable]]
