"""Curvatures that are held as a dense matrix, or as its root."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.solvers.addition import Addition
from maxpost.solvers.dense import SINGULAR_PIVOT, Cholesky, triangle
from maxpost.solvers.factors.interface import Curvature, Factor

# A root's columns are told apart down to this share of their length. Below it, the rounding of a gradient alone
# would look like a gap of 1e-8 nats.
_ROOT_RESOLUTION = 1e-12
# A parameter without any curvature gets this much, so that a slope along it shows as a vast gap.
_NO_CURVATURE = 1e-88


class DenseFactor(Factor):
    """Pivots count as shares of `diagonal`: the matrix's own, unless it is what an elimination left of another."""

    _columns_asked = 0

    def __init__(self, matrix: Array, free: BoolArray | None = None, diagonal: Array | None = None) -> None:
        self.size = len(matrix)
        self._places = None if free is None or free.all() else np.flatnonzero(free)
        self._diagonal = matrix.diagonal().copy() if diagonal is None else diagonal
        if self._places is not None:
            matrix, self._diagonal = matrix.take(self._places, 0).take(self._places, 1), self._diagonal[self._places]
        cholesky = Cholesky(matrix, self._diagonal)
        self._least_pivot = cholesky.least_pivot
        if self._least_pivot < SINGULAR_PIVOT:
            self._singular, self._least_pivot = matrix, 0.0
        else:
            self._cholesky = cholesky

    @cached_property
    def _cholesky(self) -> Cholesky:
        return Cholesky.mended(self._singular, diagonal=self._diagonal, empty=_NO_CURVATURE)

    @property
    def least_pivot(self) -> float:
        return self._least_pivot

    def least_eigenvalue(self) -> float:
        return self.least_pivot and self._cholesky.least_eigenvalue(self._diagonal)

    def solve(self, vectors: Array, accuracy: float | None = None) -> Array:
        if self._places is None:
            return self._cholesky.solve(vectors)
        return self._spread(self._cholesky.solve(vectors[self._places]))

    def log_determinant(self) -> float:
        return self._cholesky.log_determinant()

    def draw(self, normals: Array) -> Array:
        return self._spread(self._cholesky.solve_root(normals if self._places is None else normals[self._places]))

    def inverse_root(self) -> Array:
        """Of shape (parameters, free parameters)."""
        return self._spread(self._cholesky.inverse_root())

    def inverse_columns(self, places: IntArray) -> Array:
        self._columns_asked += len(places)
        is_few = 3 * self._columns_asked < self.size and "_inverse" not in vars(self)
        return super().inverse_columns(places) if is_few else self._inverse[places].T

    def inverse_entries(self, rows: IntArray, columns: IntArray) -> Array:
        return self._inverse[rows, columns]

    def dense_inverse(self) -> Array:
        return self._inverse

    @cached_property
    def _inverse_diagonal(self) -> Array:
        root = self.inverse_root()
        diagonal: Array = np.vecdot(root, root)
        return diagonal

    @cached_property
    def _inverse(self) -> Array:
        return self._spread(self._spread(self._cholesky.inverse()).T)

    def _spread(self, values: Array) -> Array:
        if self._places is None:
            return values
        full = np.zeros((self.size, *values.shape[1:]))
        full[self._places] = values
        return full


class _Matrix(Curvature):
    @property
    def diagonal(self) -> Array:
        return self.to_dense().diagonal()

    def product(self, vector: Array) -> Array:
        return self.to_dense() @ vector


@dataclass(frozen=True, eq=False)
class DenseCurvature(_Matrix):
    matrix: Array

    def to_dense(self) -> Array:
        return self.matrix

    def plus(self, scale: float, addition: Addition | None) -> Self:
        if addition is None or addition.is_zero:
            return self if scale == 1 else type(self)(scale * self.matrix)
        return type(self)(addition.added_to(scale * self.matrix))

    def factor(self, free: BoolArray | None = None) -> DenseFactor:
        return DenseFactor(self.matrix, free)


@dataclass(frozen=True, eq=False)
class RootCurvature(Curvature):
    """The curvature rootᵀ·root. It tells apart columns that agree to twice as many digits as a matrix does."""

    root: Array

    is_root = True

    def __add__(self, other: "RootCurvature") -> "RootCurvature":
        return RootCurvature(triangle(np.vstack([self.root, other.root])))

    def to_dense(self) -> Array:
        return self.root.T @ self.root

    @cached_property
    def diagonal(self) -> Array:
        diagonal: Array = np.square(self.root).sum(axis=0)
        return diagonal

    def product(self, vector: Array) -> Array:
        return (self.root @ vector) @ self.root

    def plus(self, scale: float, addition: Addition | None) -> "RootCurvature | DenseCurvature":
        if addition is None or addition.is_zero:
            return RootCurvature(np.sqrt(scale) * self.root)
        if addition.is_indefinite:
            return DenseCurvature(self.to_dense()).plus(scale, addition)
        return RootCurvature(np.sqrt(scale) * self.root) + RootCurvature(addition.root(np.eye(len(self.diagonal))))

    def factor(self, free: BoolArray | None = None) -> "_RootFactor":
        return _RootFactor(self, free)

    def independent(self, free: BoolArray) -> BoolArray:
        return free & ~self.factor(free).is_dependent


class _RootFactor(DenseFactor):
    """`is_dependent` marks the free parameters whose columns the earlier ones explain."""

    def __init__(self, curvature: RootCurvature, free: BoolArray | None) -> None:
        self.size = len(curvature.diagonal)
        self._places = np.arange(self.size) if free is None else np.flatnonzero(free)
        self._diagonal = curvature.diagonal[self._places]
        damping = np.where(self._diagonal > 0, _ROOT_RESOLUTION * np.sqrt(self._diagonal), 1e-50)
        self._cholesky = Cholesky.of_root(np.vstack([curvature.root[:, self._places], np.diag(damping)]))
        self.is_dependent = self._spread(self._cholesky.upper.diagonal() < 10 * damping) > 0
        self._least_pivot = 0.0 if self.is_dependent.any() else self._cholesky.least_pivot

    def is_sound(self, least: float) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class ShiftInvariantCurvature(_Matrix):
    """A dense curvature over equal sets of parameters, blind to a shift of all the sets, plus an addition.

    Only the addition bends along such a shift, and rounding would lose it beside a much larger `matrix`.
    So the factor is taken over the first set and the others' differences from it.
    """

    matrix: Array
    sets: int
    addition: Array | None = None

    @cached_property
    def _whole(self) -> Array:
        return self.matrix if self.addition is None else self.matrix + self.addition

    def to_dense(self) -> Array:
        return self._whole

    def plus(self, scale: float, addition: Addition | None) -> Self:
        return type(self)(scale * self.matrix, self.sets, None if addition is None else addition.to_dense())

    def factor(self, free: BoolArray | None = None) -> DenseFactor:
        by_set = None if free is None else free.reshape(self.sets, -1)
        if self.addition is None or (by_set is not None and (by_set[0] & ~by_set[1:]).any()):
            return DenseFactor(self._whole, free)
        return _DifferenceFactor(self.matrix, self.addition, self.sets, free)


class _DifferenceFactor(DenseFactor):
    def __init__(self, matrix: Array, addition: Array, sets: int, free: BoolArray | None) -> None:
        self._sets, width = sets, len(matrix) // sets
        turned = self._gathered(addition)
        turned[:, :width] = turned.reshape(len(turned), sets, width).sum(axis=1)
        turned[width:, width:] += matrix[width:, width:]
        super().__init__(turned, free)

    def solve(self, vectors: Array, accuracy: float | None = None) -> Array:
        return self._shifted(super().solve(self._gathered(vectors)))

    def draw(self, normals: Array) -> Array:
        return self._shifted(super().draw(normals))

    @cached_property
    def _inverse(self) -> Array:
        root = self.inverse_root()
        return root @ root.T

    def inverse_root(self) -> Array:
        return self._shifted(super().inverse_root())

    def _gathered(self, values: Array) -> Array:
        by_set = values.reshape(self._sets, len(values) // self._sets, *values.shape[1:]).copy()
        by_set[0] = by_set.sum(axis=0)
        return by_set.reshape(values.shape)

    def _shifted(self, values: Array) -> Array:
        by_set = values.reshape(self._sets, len(values) // self._sets, *values.shape[1:]).copy()
        by_set[1:] += by_set[0]
        return by_set.reshape(values.shape)
