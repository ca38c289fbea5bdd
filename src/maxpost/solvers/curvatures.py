"""Four ways to hold a curvature: a dense matrix, its root, an arrow, and a product with vectors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.solvers.addition import Addition
from maxpost.solvers.conjugate import ConjugateGradients, Outline
from maxpost.solvers.dense import Cholesky, triangle

# Shares of the diagonal that are added, in turn, to a matrix that has no usable factor.
_DAMPINGS = (1e-12, 1e-9, 1e-6, 1e-3, 1e-1, 1e1, 1e4)
_SINGULAR_PIVOT = 1e-14
# A root's columns are told apart down to this share of their length. Below it, the rounding of a gradient alone
# would look like a gap of 1e-8 nats.
_ROOT_RESOLUTION = 1e-12


class Factor(Protocol):
    """The inverse of a curvature on its free parameters. Vectors have full length, with 0 at the others."""

    @property
    def least_pivot(self) -> float:
        """As in `Cholesky`. At 0 the matrix was singular or indefinite, and has been damped."""

    def least_eigenvalue(self) -> float:
        """Of the curvature scaled to a unit diagonal; 0 where it was damped, or is not known."""

    def solve(self, vector: Array) -> Array: ...
    def inverse_diagonal(self) -> Array: ...
    def log_determinant(self) -> float: ...


class Curvature(Protocol):
    @property
    def diagonal(self) -> Array: ...
    def product(self, vector: Array) -> Array: ...
    def plus(self, scale: float, addition: Addition | None) -> "Curvature":
        """`scale` times this, plus an addition."""

    def factor(self, free: BoolArray | None = None) -> Factor: ...


class DenseFactor:
    def __init__(self, matrix: Array, free: BoolArray | None = None) -> None:
        self._size = len(matrix)
        self._places = None if free is None else np.flatnonzero(free)
        if self._places is not None:
            matrix = matrix.take(self._places, 0).take(self._places, 1)
        self._cholesky, self._diagonal = Cholesky(matrix), matrix.diagonal().copy()
        self.least_pivot = self._cholesky.least_pivot
        if self.least_pivot < _SINGULAR_PIVOT:
            self.least_pivot, sizes = 0.0, np.abs(matrix.diagonal())
            for damping in _DAMPINGS:
                self._cholesky = Cholesky(matrix + np.diag(np.where(sizes > 0, damping * sizes, 1e-100)))
                if self._cholesky.least_pivot > 0:
                    break

    def least_eigenvalue(self, diagonal: Array | None = None) -> float:
        """`diagonal` is another by which to scale the free parameters."""
        return self.least_pivot and self._cholesky.least_eigenvalue(self._diagonal if diagonal is None else diagonal)

    def solve(self, vector: Array) -> Array:
        if self._places is None:
            return self._cholesky.solve(vector)
        return self._spread(self._cholesky.solve(vector[self._places]))

    def inverse_root(self) -> Array:
        """L, of shape (parameters, free parameters), with LLᵀ the inverse."""
        root = self._cholesky.inverse_root()
        return root if self._places is None else self._spread(root)

    def inverse_diagonal(self) -> Array:
        diagonal: Array = np.square(self.inverse_root()).sum(axis=1)
        return diagonal

    def log_determinant(self) -> float:
        return self._cholesky.log_determinant()

    def _spread(self, values: Array) -> Array:
        full = np.zeros((self._size, *values.shape[1:]))
        full[self._places] = values
        return full


@dataclass(frozen=True, eq=False)
class DenseCurvature:
    matrix: Array

    @property
    def whole(self) -> Array:
        return self.matrix

    @property
    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    def product(self, vector: Array) -> Array:
        return self.matrix @ vector

    def plus(self, scale: float, addition: Addition | None) -> Self:
        if addition is None or addition.is_zero:
            return self if scale == 1 else type(self)(scale * self.matrix)
        return type(self)(addition.added_to(scale * self.matrix))

    def factor(self, free: BoolArray | None = None) -> DenseFactor:
        return DenseFactor(self.matrix, free)


@dataclass(frozen=True, eq=False)
class RootCurvature:
    """The curvature rootᵀ·root. It tells apart columns that agree to twice as many digits as a matrix does."""

    root: Array

    def __add__(self, other: "RootCurvature") -> "RootCurvature":
        return RootCurvature(triangle(np.vstack([self.root, other.root])))

    @cached_property
    def whole(self) -> Array:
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
        if addition.bends_down:
            return DenseCurvature(self.whole).plus(scale, addition)
        return RootCurvature(np.sqrt(scale) * self.root) + RootCurvature(addition.root(np.eye(len(self.diagonal))))

    def factor(self, free: BoolArray | None = None) -> "RootFactor":
        return RootFactor(self, free)


class RootFactor(DenseFactor):
    """`is_dependent` marks the free parameters whose columns the earlier ones explain."""

    def __init__(self, curvature: RootCurvature, free: BoolArray | None) -> None:
        self._size = len(curvature.diagonal)
        self._places = np.arange(self._size) if free is None else np.flatnonzero(free)
        self._diagonal = curvature.diagonal[self._places]
        damping = np.where(self._diagonal > 0, _ROOT_RESOLUTION * np.sqrt(self._diagonal), 1e-50)
        self._cholesky = Cholesky.of_root(np.vstack([curvature.root[:, self._places], np.diag(damping)]))
        self.is_dependent = self._spread(self._cholesky.upper.diagonal() < 10 * damping) > 0
        self.least_pivot = 0.0 if self.is_dependent.any() else self._cholesky.least_pivot


@dataclass(frozen=True, eq=False)
class ShiftInvariantCurvature:
    """A dense curvature over equal sets of parameters, blind to a shift of all the sets, plus an addition.

    Only the addition bends along such a shift, and rounding would lose it beside a much larger `matrix`.
    So the factor is taken over the first set and the others' differences from it.
    """

    matrix: Array
    sets: int
    addition: Array | None = None

    @cached_property
    def whole(self) -> Array:
        return self.matrix if self.addition is None else self.matrix + self.addition

    @property
    def diagonal(self) -> Array:
        return self.whole.diagonal()

    def product(self, vector: Array) -> Array:
        return self.whole @ vector

    def plus(self, scale: float, addition: Addition | None) -> Self:
        return type(self)(scale * self.matrix, self.sets, None if addition is None else addition.to_dense())

    def factor(self, free: BoolArray | None = None) -> DenseFactor:
        by_set = None if free is None else free.reshape(self.sets, -1)
        if self.addition is None or (by_set is not None and (by_set[0] & ~by_set[1:]).any()):
            return DenseFactor(self.whole, free)
        return _DifferenceFactor(self.matrix, self.addition, self.sets, free)


class _DifferenceFactor(DenseFactor):
    def __init__(self, matrix: Array, addition: Array, sets: int, free: BoolArray | None) -> None:
        self._sets, width = sets, len(matrix) // sets
        turned = self._gathered(self._gathered(addition).T)
        turned[width:, width:] += matrix[width:, width:]
        super().__init__(turned, free)

    def solve(self, vector: Array) -> Array:
        return self._shifted(super().solve(self._gathered(vector)))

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


@dataclass(frozen=True, eq=False)
class ArrowCurvature:
    """Diagonal on the many parameters in `span`, as the levels of one category are, and dense on the rest."""

    corner: Array
    border: Array
    shaft: Array
    span: slice

    @cached_property
    def rest(self) -> IntArray:
        return np.delete(np.arange(len(self.corner) + len(self.shaft)), self.span)

    def joined(self, on_rest: Array, on_span: Array) -> Array:
        return np.concatenate([on_rest[: self.span.start], on_span, on_rest[self.span.start :]])

    @property
    def diagonal(self) -> Array:
        return self.joined(self.corner.diagonal(), self.shaft)

    def product(self, vector: Array) -> Array:
        few, many = vector[self.rest], vector[self.span]
        return self.joined(self.corner @ few + self.border @ many, few @ self.border + self.shaft * many)

    def plus(self, scale: float, addition: Addition | None) -> Self:
        """The addition's ties must lie outside `span`."""
        corner, shaft = scale * self.corner, scale * self.shaft
        if addition is not None:
            addition.only(self.rest).added_to(corner)
            shaft += addition.diagonal[self.span]
        return type(self)(corner, scale * self.border, shaft, self.span)

    def factor(self, free: BoolArray | None = None) -> "ArrowFactor":
        return ArrowFactor(self, free)


class ArrowFactor:
    """Eliminates the diagonal part; `schur` is the curvature left on the rest."""

    def __init__(self, arrow: ArrowCurvature, free: BoolArray | None) -> None:
        self._arrow = arrow
        on_span = np.ones(len(arrow.shaft), bool) if free is None else free[arrow.span]
        on_rest = np.ones(len(arrow.corner), bool) if free is None else free[arrow.rest]
        usable = on_span & (arrow.shaft > 0)
        self._inverse = np.divide(1, arrow.shaft, out=np.zeros(len(usable)), where=usable)
        self._carry = arrow.border * self._inverse
        self.schur = arrow.corner - self._carry @ arrow.border.T
        self._factor = DenseFactor(self.schur, on_rest)
        self._diagonal = arrow.corner.diagonal()[on_rest]
        left = np.min(self.schur.diagonal()[on_rest] / self._diagonal, initial=1)
        self.least_pivot = float(left) * self._factor.least_pivot if (usable == on_span).all() else 0.0

    def least_eigenvalue(self) -> float:
        return self._factor.least_eigenvalue(self._diagonal) if self.least_pivot > 0 else 0.0

    def solve(self, vector: Array) -> Array:
        many = vector[self._arrow.span]
        few = self._factor.solve(vector[self._arrow.rest] - self._carry @ many)
        return self._arrow.joined(few, self._inverse * many - few @ self._carry)

    def inverse_diagonal(self) -> Array:
        root, diagonal = self.inverse_parts()
        diagonal += np.vecdot(root, root)
        return diagonal

    def inverse_parts(self) -> tuple[Array, Array]:
        """L with few columns, and d, such that the inverse is LLᵀ + diag(d)."""
        root = self._factor.inverse_root()
        return self._arrow.joined(root, self._carry.T @ -root), self._arrow.joined(np.zeros(len(root)), self._inverse)

    def log_determinant(self) -> float:
        return self._factor.log_determinant() - float(np.log(self._inverse[self._inverse > 0]).sum())


@dataclass(frozen=True, eq=False)
class ProductCurvature:
    """Known by its product with a vector, and solved by conjugate gradients.

    Attributes:
        corner: Some of the parameters, and the curvature among them, which the preconditioner then inverts exactly.
        accuracy: The share of a residual that a solve may leave; None for what a Newton step of its size deserves.
    """

    product: Callable[[Array], Array]
    outline: Outline
    corner: tuple[IntArray, Curvature] | None = None
    accuracy: float | None = None

    @property
    def diagonal(self) -> Array:
        return self.outline.diagonal

    def plus(self, scale: float, addition: Addition | None) -> Self:
        added, product = addition or Addition(np.zeros_like(self.diagonal)), self.product
        diagonal, leading, shift = self.outline
        diagonal = scale * diagonal + added.whole_diagonal()
        if shift is not None:
            shift = scale * shift + added.diagonal.reshape(-1, len(shift)).sum(axis=0)
        outline = Outline(diagonal, None if leading is None else scale * leading, shift)
        return type(self)(lambda vector: scale * product(vector) + added.product(vector), outline)

    def factor(self, free: BoolArray | None = None) -> Factor:
        corner = None
        if self.corner is not None:
            places, curvature = self.corner
            corner = places, curvature.factor(None if free is None else free[places]).solve
        return ConjugateGradients(self.product, self.outline, free, corner, self.accuracy)
