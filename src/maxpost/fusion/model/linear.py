"""Readings of one quantity, or of linear combinations of several."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from maxpost.arrays import EPSILON, Array
from maxpost.fusion.model.noise import ReadingNoise, StudentNoise
from maxpost.fusion.model.readings import Readings
from maxpost.parametric.likelihood import Mode, ParametricPosterior, prior_centre
from maxpost.solvers.dense import Cholesky, triangle

_BLOCK_ENTRIES, _NARROW = 1 << 16, 8
_SUBSETS, _SCORED_READINGS, _MOST_SUBSET_PARAMETERS = 200, 1000, 12
# Another cluster lies this many noise scales away, and is a rival within this many nats a reading.
_APART, _CLOSE_NATS = 2.0, 0.5


class LinearReadings(Readings):
    """The prediction is `matrix @ (x − origin)`. The matrix may be sparse."""

    regular = True
    advice = "Add readings that tell them apart, give them a prior, or take one out of the model."

    def __init__(
        self, z: Array, noise: ReadingNoise, matrix: Any, names: tuple[str, ...], bounds: tuple[Array, Array]
    ) -> None:
        self.z, self.noise, self.matrix, self.names = z, noise, matrix, names
        self.lower, self.upper = bounds
        self.origin: Array = np.zeros(len(names))
        self.set_rounding(EPSILON * np.abs(z))

    def predict(self, x: Array) -> Array:
        predicted: Array = self.matrix @ (x - self.origin)
        return predicted

    def jacobian(self, x: Array, predicted: Array) -> Array:
        rows = _dense(self.matrix).T
        self.set_rounding(EPSILON * (np.abs(self.z) + np.abs(x) @ np.abs(rows)))
        return rows

    def reduced(self) -> "LinearReadings":
        """For normal noise, the same likelihood from one more reading than there are parameters.

        It is taken about a rough solution, so a large common offset costs the readings no digits.
        """
        size, noise = len(self.names), self.noise
        every = max(len(self.z) // max(2 * size, 256), 1)
        scale = np.broadcast_to(noise.scale, self.z.shape)[:, None]
        origin = least_squares(_dense(self.matrix[::every]) / scale[::every], (self.z / scale[:, 0])[::every])
        residuals = self.z - self.matrix @ origin
        length = len(self.z) if noise.upper is not None else max(_BLOCK_ENTRIES // (size + 1), 4 * size)

        def blocks() -> Iterator[Array]:
            for first in range(0, len(self.z), length):
                rows = slice(first, first + length)
                block = np.column_stack([_dense(self.matrix[rows]), residuals[rows]])
                yield block / scale[rows] if noise.upper is None else noise.whiten(block.T).T

        root = _root(blocks, size + 1)
        unit = replace(noise, scale=1.0, upper=None)
        small = LinearReadings(root[:, -1], unit, root[:, :-1], self.names, (self.lower, self.upper))
        small.origin = origin
        return small

    def retries(self, objective: ParametricPosterior, start: Array, best: Callable[[], Mode | None]) -> Iterator[Array]:
        """Under Student's t each cluster of readings is a mode. Exact fits to few readings find them."""
        size, count = len(self.names), len(self.z)
        if not isinstance(self.noise, StudentNoise) or size > min(count, _MOST_SUBSET_PARAMETERS):
            return
        if not (penalty := objective.penalty).is_flat:
            yield prior_centre(penalty, start)
        order = np.argsort(self.z, kind="stable")[:: -(-count // _SCORED_READINGS)]
        matrix, z = _dense(self.matrix[order]), self.z[order]
        subsets = np.random.default_rng(0).integers(len(z), size=(_SUBSETS, size))
        if size == 1:
            subsets = np.arange(len(z))[:: -(-len(z) // _SUBSETS), None]
        sizes = _column_sizes(matrix)
        fits = (np.linalg.pinv(matrix[subsets] / sizes) @ z[subsets, None])[:, :, 0] / sizes
        scale = np.broadcast_to(self.noise.scale, self.z.shape)[order]
        losses = -self.noise.law.logpdf(self.noise.median + self.noise.unit * (z - fits @ matrix.T) / scale).sum(axis=1)
        if not penalty.is_flat:
            losses = losses * count / len(z) + [penalty.value(fit) for fit in fits]
        order = np.argsort(losses, kind="stable")
        yield from fits[order[: 3 if count <= _SCORED_READINGS else 1]]
        if count > _SCORED_READINGS and (found := best()) is not None:
            # Only all the readings can choose between two clusters that are close on the few.
            apart = np.median(np.abs((fits - found.x) @ matrix.T) / scale, axis=1) > _APART
            close = losses < losses.min() + _CLOSE_NATS * (len(z) if penalty.is_flat else count)
            yield from fits[order[(apart & close)[order]][:2]]


def _root(blocks: Callable[[], Iterator[Array]], columns: int) -> Array:
    """R of the stacked blocks: from their Gram matrix, which is quicker, if that keeps ten digits."""
    if columns > _NARROW:
        gram = np.zeros((columns, columns))
        for block in blocks():
            gram += block.T @ block
        factor = Cholesky(gram)
        if factor.least_pivot and _inflation(factor, gram) < 1e5:
            return np.asarray(factor.upper)
    root: Array = np.zeros((columns, columns))
    for block in blocks():
        root = triangle(np.vstack([root, block]))
    return root


def _inflation(factor: Cholesky, gram: Array) -> float:
    """The largest factor by which a column's likeness to the others raises its variance."""
    return float((np.square(factor.inverse_root()).sum(axis=1) * gram.diagonal()).max())


def _dense(matrix: Any) -> Array:
    dense: Array = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return dense


def _column_sizes(matrix: Array) -> Array:
    sizes = np.abs(matrix).max(axis=0)
    return np.where(sizes > 0, sizes, 1)


def least_squares(matrix: Array, z: Array) -> Array:
    """A solution that leaves out the directions that these rows hardly determine."""
    sizes, size = _column_sizes(matrix), matrix.shape[1]
    padded = np.concatenate([z, np.zeros(max(size - len(z), 0))])[:, None]
    work = 64 * (size + 2)
    solution: Array = lapack.dgelsy(matrix / sizes, padded, np.zeros(size, np.int32), 1e-7, work)[1]
    return solution[:size, 0] / sizes
