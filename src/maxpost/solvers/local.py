"""An objective at one place: its value, and a small dense curvature that may be known partly as a root."""

from collections.abc import Callable
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.solvers.dense import Cholesky, spectrum, triangle


class LocalCurvature(NamedTuple):
    """The matrix `hessian + root.T @ root`. A root keeps the digits that squaring it would lose.

    `accuracy` is the relative error of the root's columns or, without a root, of the Hessian's entries.
    """

    hessian: Array
    root: Array | None = None
    accuracy: float = EPSILON

    def plus(self, diagonal: Array, root: Array | None) -> "LocalCurvature":
        hessian = self.hessian + np.diag(diagonal)
        if root is None:
            return LocalCurvature(hessian, self.root, self.accuracy)
        if self.root is None:
            return LocalCurvature(hessian + root.T @ root, None, self.accuracy)
        return LocalCurvature(hessian, np.vstack([self.root, root]), self.accuracy)

    def among(self, kept: BoolArray) -> "LocalCurvature":
        if kept.all():
            return self
        root = None if self.root is None else self.root[:, kept]
        return LocalCurvature(self.hessian[kept][:, kept], root, self.accuracy)

    def without_hessian(self) -> "LocalCurvature":
        return self._replace(hessian=np.zeros_like(self.hessian))

    def dense(self) -> Array:
        return self.hessian if self.root is None else self.hessian + self.root.T @ self.root

    def upper(self) -> Array | None:
        """The triangular U with UᵀU = this, or None unless it is positive by more than its error."""
        if self.root is None:
            factor = Cholesky(self.hessian)
            return factor.upper if factor.least_pivot > self._floor() else None
        base, rest = self._split(self.root)
        if not (base.diagonal() ** 2 > self._floor() ** 2 * (base * base).sum(axis=0)).all():
            return None
        if rest is None or not rest.any():
            return base
        inverse = lapack.dtrtri(base)[0]
        factor = Cholesky(np.eye(len(base)) + inverse.T @ rest @ inverse)
        return factor.upper @ base if factor.least_pivot > 16 * EPSILON else None

    def convex_upper(self) -> Array:
        """`upper`, or else that of a positive curvature of the same size, whose steps go downhill."""
        if (upper := self.upper()) is not None:
            return upper
        if self.root is not None:
            base = self._split(self.root)[0]
            return triangle(np.vstack([base, np.diag(self._floor() ** 0.5 * _sizes(base))]))
        return np.asarray(Cholesky.mended(self.hessian, self._floor()).upper)

    def spectrum(self) -> tuple[Array, Array, Array]:
        return spectrum(self.dense())

    def flat_axes(self) -> Array:
        """Unit columns, in scaled parameters, that span the directions without curvature."""
        if self.root is None:
            _, curvatures, axes = self.spectrum()
            return axes[:, np.abs(curvatures) <= self._floor()]
        base = self._split(self.root)[0]
        _, singular, rows = np.linalg.svd(base / _sizes(base))
        flat: Array = rows[singular <= self._floor()].T
        return flat

    def _floor(self) -> float:
        return 8 * sqrt(len(self.hessian) + 1) * self.accuracy

    def _split(self, root: Array) -> tuple[Array, Array | None]:
        """The triangle of the root and the Hessian's positive diagonal, and the rest of the Hessian."""
        if len(root) >= len(self.hessian) and not self.hessian.any():
            return triangle(root), None
        diagonal = np.maximum(self.hessian.diagonal(), 0)
        return triangle(np.vstack([root, np.diag(np.sqrt(diagonal))])), self.hessian - np.diag(diagonal)


Derivatives = tuple[Array, LocalCurvature]


class LocalModel(NamedTuple):
    """An objective at one place. Infinite or NaN outside its domain.

    `derivatives` gives the gradient and curvature, and is called only where they are needed. `noise` is the
    rounding error of `value`, where that is more than its size alone implies.
    """

    value: float
    derivatives: Callable[[], Derivatives]
    noise: float = 0.0


def _sizes(matrix: Array) -> Array:
    sizes = np.linalg.norm(matrix, axis=0)
    return np.where(sizes > 0, sizes, 1)
