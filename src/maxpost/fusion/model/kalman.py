"""Kalman's two steps, on the root of the covariance, which no rounding can make indefinite (Bierman 1977).

A step takes microseconds, so LAPACK is called directly, and a noise that was seen lately is not read again.
"""

from collections.abc import Callable
from functools import lru_cache
from math import isfinite, log, pi
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.linalg import lapack

from maxpost.arrays import Array, BoolArray, floats
from maxpost.fusion.model.noise import ReadingNoise, stated_noise
from maxpost.priors.multivariate import covariance_root, square_matrix
from maxpost.solvers.dense import inverse_root, triangle

Result = TypeVar("Result")

# The columns that LAPACK reflects at once. More are slower up to several hundred states.
_PANEL = 8
# A few sensors and lengths of step take turns. Larger matrices are not worth their memory.
_REMEMBERED, _MOST_REMEMBERED_CELLS = 8, 250_000


class Belief(NamedTuple):
    """A normal law with the covariance root·rootᵀ."""

    mean: Array
    root: Array


class Sensors(NamedTuple):
    """Normal noise, and the matrix that standardises it, or for independent readings that matrix's diagonal."""

    noise: ReadingNoise
    whitener: Array

    @classmethod
    def of(cls, noise: ReadingNoise) -> "Sensors":
        if noise.upper is None:
            return cls(noise, np.ones((noise.count, 1)) / np.reshape(noise.scale, (-1, 1)))
        return cls(noise, inverse_root(noise.upper).T / noise.scale)

    def whiten(self, rows: Array) -> Array:
        return self.whitener * rows if self.noise.upper is None else self.whitener.dot(rows)

    def among(self, seen: BoolArray) -> "Sensors":
        """Of some of the readings."""
        noise, scale = self.noise, np.broadcast_to(self.noise.scale, len(seen))[seen]
        upper, log_scales = None, float(np.log(scale).sum())
        if noise.upper is not None:
            upper = triangle(noise.upper[:, seen])
            log_scales += float(np.log(np.abs(upper.diagonal())).sum())
        return self.of(
            ReadingNoise(count=len(scale), scale=scale, upper=upper, offset=noise.offset, log_scales=log_scales)
        )


class Correction(NamedTuple):
    """What readings did to a belief, in coordinates in which that belief and their noise are standard normal.

    Attributes:
        rows: The model, with the innovations as a last column.
        factor: The triangle of a QR factorisation of those rows and the belief's own.
    """

    rows: Array
    factor: Array
    log_scales: float

    @property
    def surprise(self) -> float:
        """The normalised innovation squared: χ² with a degree of freedom for each reading."""
        length = float(self.factor[-1, -1])
        return length * length

    def chi2(self) -> float:
        """Of the residuals from the new mean."""
        move = inverse_root(self.factor[:-1, :-1]) @ self.factor[:-1, -1]
        return float(np.square(self.rows[:, -1] - self.rows[:, :-1] @ move).sum())

    def loglik(self) -> float:
        return -self.chi2() / 2 - self._constant

    def log_evidence(self) -> float:
        return -self.surprise / 2 - self._constant - float(np.log(np.abs(self.factor.diagonal()[:-1])).sum())

    def effective_parameters(self) -> float:
        return float(np.square(self.rows[:, :-1] @ inverse_root(self.factor[:-1, :-1])).sum())

    def own_misfit(self) -> tuple[int, float]:
        """How many directions the readings determine, and the χ² of their own best fit."""
        model, innovations = self.rows[:, :-1], self.rows[:, -1]
        sizes = np.linalg.norm(model, axis=0)
        model = model / np.where(sizes > 0, sizes, 1)
        best, _, rank, _ = np.linalg.lstsq(model, innovations)
        return int(rank), float(np.square(innovations - model @ best).sum())

    @property
    def _constant(self) -> float:
        return self.log_scales + len(self.rows) * log(2 * pi) / 2


def advanced(belief: Belief, motion: Array, disturbance: Array) -> Belief:
    """The law of F·x + w. `disturbance` is the upper triangle whose Gram matrix is the covariance of w."""
    upper = lapack.dtpqrt(0, min(_PANEL, len(motion)), disturbance, motion.dot(belief.root).T, overwrite_b=True)[0]
    return Belief(motion.dot(belief.mean), upper.T)


def corrected(belief: Belief, innovations: Array, model: Array, sensors: Sensors) -> tuple[Belief, Correction]:
    """The posterior after readings of model·x that are `innovations` above its mean. The cost is linear in them."""
    (mean, root), width = belief, belief.root.shape[1]
    rows = np.empty((len(innovations), width + 1))
    rows[:, :width], rows[:, width] = model.dot(root), innovations
    if sensors.noise.offset:
        rows[:, width] -= sensors.noise.offset
    rows = sensors.whiten(rows)
    factor = lapack.dtpqrt(0, min(_PANEL, width), _own_rows(width), rows)[0]
    root = lapack.dtrtrs(factor[:width, :width], root.T, 0, 1)[0].T
    correction = Correction(rows, factor, sensors.noise.log_scales)
    return Belief(mean + root.dot(factor[:width, width]), root), correction


def is_finite(belief: Belief) -> bool:
    """Also of the variances. It stands in for a check of every argument."""
    root = belief.root.ravel("K")
    return isfinite(belief.mean.dot(belief.mean) + root.dot(root))


def disturbance_root(given: Any, names: tuple[str, ...]) -> Array:
    """From the user's Q, which may be singular."""
    if not isinstance(given, np.ndarray):
        given = square_matrix(given, "Q", len(names), names)
    return _remembered(_disturbance_root, floats(given, "Q"), len(names))


def _disturbance_root(matrix: Array, size: int) -> Array:
    is_whole = matrix.shape == (size, size) and isfinite(matrix.sum())
    root = covariance_root(matrix if is_whole else square_matrix(matrix, "Q", size, None), "Q")
    upper = np.zeros((size, size), order="F")
    upper[: root.shape[1]] = triangle(root.T)
    return upper


def sensors_of(noise: Any, count: int) -> Sensors | None:
    """From the user's `noise=`. None if it is not normal."""
    return _remembered(_sensors, noise, count) if isinstance(noise, np.ndarray) else _alike(noise, count)


def _sensors(given: Any, count: int) -> Sensors | None:
    noise = stated_noise(given, (count,))
    return Sensors.of(noise) if noise.is_normal else None


_alike = lru_cache(maxsize=_REMEMBERED)(_sensors)


def _remembered(read: Callable[[Array, int], Result], values: Array, size: int) -> Result:
    if values.size > _MOST_REMEMBERED_CELLS:
        return read(values, size)
    found: Result = _from_bytes(read, values.tobytes(), values.shape, size)
    return found


@lru_cache(maxsize=2 * _REMEMBERED)
def _from_bytes(read: Callable[[Array, int], Any], content: bytes, shape: tuple[int, ...], size: int) -> Any:
    return read(np.frombuffer(content).reshape(shape), size)


@lru_cache(maxsize=2)
def _own_rows(width: int) -> Array:
    """Those of a standard normal belief, with a last column of zeros for the innovations."""
    return np.asfortranarray(np.diag(np.append(np.ones(width), 0)))
