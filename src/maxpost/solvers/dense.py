"""Factorisations of a dense curvature matrix, indifferent to the units of its parameters."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.solvers.descent import Point, Step, newton_step
from maxpost.threads import threaded_blas

SINGULAR_PIVOT = 1e-14
"""A smaller share of a parameter's curvature is the rounding of the rest."""
LEAST_MENDED = 1e-12
"""The share of its diagonal that a mended curvature has in every direction."""
_PANEL = 128
# From this size a factorisation takes 50 ms, twice as long as BLAS's threads go on spinning after it.
_THREADED_SIZE = 1800


def triangle(matrix: Array) -> Array:
    """R of a QR factorisation: RᵀR = matrixᵀmatrix, in no more rows than columns."""
    if not matrix.size:
        return matrix[:0]
    columns = matrix.shape[1]
    if len(matrix) == columns and not matrix[_below_diagonal(columns, columns)].any():
        return matrix
    upper: Array = lapack.dgeqrf(matrix, lwork=32 * columns)[0][:columns].copy()
    upper[_below_diagonal(*upper.shape)] = 0
    return upper


@lru_cache(maxsize=4)
def _below_diagonal(rows: int, columns: int) -> BoolArray:
    return np.tri(rows, columns, -1, bool)


def inverse_root(upper: Array) -> Array:
    """The inverse of an upper triangle."""
    root: Array = _called(lapack.dtrtri, upper)[0] if upper.size else upper
    return root


def spectrum(matrix: Array, diagonal: Array | None = None) -> tuple[Array, Array, Array]:
    """Each parameter's scale, and the rising eigenvalues and the eigenvectors of the scaled matrix."""
    scale = np.sqrt(np.abs(matrix.diagonal() if diagonal is None else diagonal))
    scale[scale == 0] = 1
    return scale, *np.linalg.eigh(matrix / scale / scale[:, None])


class Cholesky:
    """H = UᵀU. `least_pivot` is the smallest share of a parameter's curvature that the earlier ones
    leave unexplained: 1 for a diagonal matrix, near 0 for a nearly singular one, 0 where there is no factor.
    The shares are of `diagonal`, if that is given.
    """

    def __init__(self, matrix: Array, diagonal: Array | None = None) -> None:
        self.upper, failed_at = _called(lapack.dpotrf, matrix.T)  # symmetric, and so in LAPACK's order as it is
        self.least_pivot = 0.0
        if not failed_at:
            pivots = np.square(self.upper.diagonal()) / (matrix.diagonal() if diagonal is None else diagonal)
            least = np.minimum.reduce(pivots, initial=1.0)
            self.least_pivot = float(least) if least > 0 else 0.0

    @classmethod
    def of_root(cls, root: Array) -> Self:
        """The factor of rootᵀ·root, which keeps the digits that forming that product would lose."""
        factor, upper = cls.__new__(cls), triangle(root)
        factor.upper = np.asfortranarray(np.copysign(1, upper.diagonal())[:, None] * upper)
        factor.least_pivot = float((upper.diagonal() ** 2 / np.square(upper).sum(axis=0)).min(initial=1.0))
        return factor

    @classmethod
    def mended(
        cls, matrix: Array, floor: float = LEAST_MENDED, diagonal: Array | None = None, empty: float = 1.0
    ) -> Self:
        """For a singular or indefinite matrix, the factor of a positive one of the same size, whose steps descend.

        Each direction gets the size of its curvature, and at least `floor` of the diagonal, or of `empty` for a 0.
        """
        sizes = np.abs(matrix.diagonal() if diagonal is None else diagonal)
        factor = cls(matrix + np.diag(floor * np.where(sizes > 0, sizes, empty)))
        if factor.least_pivot > floor / 2 or not np.isfinite(matrix).all():
            return factor
        scale, curvatures, axes = spectrum(matrix, sizes)
        curvatures = np.maximum(np.abs(curvatures), floor * max(np.abs(curvatures).max(), 1))
        return cls.of_root(np.sqrt(curvatures)[:, None] * axes.T * scale)

    def least_eigenvalue(self, diagonal: Array) -> float:
        """LAPACK's estimate, for H scaled by `diagonal` on both sides. Every pivot can be far larger."""
        return float(lapack.dpocon(self.upper / np.sqrt(diagonal), 1.0)[0]) if len(diagonal) else 1.0

    def solve(self, vectors: Array) -> Array:
        """H⁻¹ times a vector, or times the columns of a matrix."""
        solved: Array = lapack.dpotrs(self.upper, vectors)[0] if vectors.size else vectors
        return solved

    def solve_root(self, vectors: Array) -> Array:
        """`inverse_root` times the columns."""
        solved: Array = lapack.dtrtrs(self.upper, vectors)[0] if vectors.size else vectors
        return solved

    def inverse(self) -> Array:
        inverse: Array = _called(lapack.dpotri, self.upper)[0] if self.upper.size else self.upper
        for start in range(0, len(inverse), _PANEL):  # mirrored in place
            panel, end = slice(start, start + _PANEL), start + _PANEL
            inverse[panel, panel] += np.triu(inverse[panel, panel], 1).T
            inverse[end:, panel] = inverse[panel, end:].T
        return inverse.T

    def inverse_root(self) -> Array:
        """The upper triangular L with LLᵀ = H⁻¹."""
        return inverse_root(self.upper)

    def log_determinant(self) -> float:
        return 2 * float(np.log(self.upper.diagonal()).sum())


def _called(routine: Callable[[Array], Any], matrix: Array) -> Any:
    if len(matrix) < _THREADED_SIZE:
        return routine(matrix)
    with threaded_blas():
        return routine(matrix)


def downhill_step(gradient: Array, hessian: Array) -> Step:
    """Newton's step. Where the curvature is not positive, its size stands in for it, so the step descends."""
    factor = Cholesky(hessian)
    if factor.least_pivot <= 16 * EPSILON:
        if not np.isfinite(hessian).all():
            return Step(gradient, np.nan)
        factor = Cholesky.mended(hessian)
    return newton_step(gradient, factor.solve)


def dense_point(value: float, gradient: Array, hessian: Array, noise: float = 0.0) -> Point:
    """The point of an objective that gives its own Hessian."""
    return Point(value, lambda: downhill_step(gradient, hessian), noise)
