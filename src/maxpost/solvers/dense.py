"""Factorisations of a dense curvature matrix, indifferent to the units of its parameters."""

from typing import Self

import numpy as np
from scipy.linalg import lapack

from maxpost.arrays import EPSILON, Array
from maxpost.solvers.descent import Point, Step, newton_step


def triangle(root: Array) -> Array:
    """The upper triangular U with UᵀU = rootᵀ·root, by Householder's QR factorisation."""
    return np.asarray(np.linalg.qr(root, mode="r"))


class Cholesky:
    """H = UᵀU. `least_pivot` is the smallest share of a parameter's curvature that the earlier ones
    leave unexplained: 1 for a diagonal matrix, near 0 for a nearly singular one, 0 where there is no factor.
    """

    def __init__(self, matrix: Array) -> None:
        self.upper, failed_at = lapack.dpotrf(matrix.T)  # symmetric, and so in LAPACK's order without a shuffle
        self.least_pivot = 0.0
        if not failed_at:
            least = (self.upper.diagonal() ** 2 / matrix.diagonal()).min(initial=1.0)
            self.least_pivot = float(least) if least > 0 else 0.0

    @classmethod
    def of_root(cls, root: Array) -> Self:
        """The factor of rootᵀ·root, which keeps the digits that forming that product would lose."""
        factor, upper = cls.__new__(cls), triangle(root)
        factor.upper = np.asfortranarray(np.copysign(1, upper.diagonal())[:, None] * upper)
        factor.least_pivot = float((upper.diagonal() ** 2 / np.square(upper).sum(axis=0)).min(initial=1.0))
        return factor

    def least_eigenvalue(self, diagonal: Array) -> float:
        """LAPACK's estimate, for H scaled by `diagonal` on both sides. Every pivot can be far larger."""
        return float(lapack.dpocon(self.upper / np.sqrt(diagonal), 1.0)[0]) if len(diagonal) else 1.0

    def solve(self, vectors: Array) -> Array:
        """H⁻¹ times a vector, or times the columns of a matrix."""
        solved: Array = lapack.dpotrs(self.upper, vectors)[0] if vectors.size else vectors
        return solved

    def inverse_root(self) -> Array:
        """The upper triangular L with LLᵀ = H⁻¹."""
        root: Array = lapack.dtrtri(self.upper)[0] if self.upper.size else self.upper
        return root

    def log_determinant(self) -> float:
        return 2 * float(np.log(self.upper.diagonal()).sum())


def downhill_step(gradient: Array, hessian: Array) -> Step:
    """Newton's step. Where the curvature is not positive, its size stands in for it, so the step descends."""
    factor = Cholesky(hessian)
    if factor.least_pivot > 16 * EPSILON:
        return newton_step(gradient, factor.solve)
    if not np.isfinite(hessian).all():
        return Step(gradient, np.nan)
    scale = np.sqrt(np.abs(hessian.diagonal()))
    scale[scale == 0] = 1
    curvatures, axes = np.linalg.eigh(hessian / np.outer(scale, scale))
    sizes = np.maximum(np.abs(curvatures), 1e-13 * max(np.abs(curvatures).max(), 1))
    return newton_step(gradient, lambda vector: axes @ ((vector / scale) @ axes / sizes) / scale)


def dense_point(value: float, gradient: Array, hessian: Array, noise: float = 0.0) -> Point:
    """The point of an objective that gives its own Hessian."""
    return Point(value, lambda: downhill_step(gradient, hessian), noise)
