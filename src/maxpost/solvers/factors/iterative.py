"""Preconditioned conjugate gradients, for curvatures too large to factor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy.linalg import eigh_tridiagonal

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.errors import ConvergenceError
from maxpost.solvers.addition import Addition
from maxpost.solvers.factors.interface import Curvature, Factor

Operator: TypeAlias = Callable[[Array], Array]

# Without rounding, one product for each parameter would be exact.
_MAX_PRODUCTS, _PRODUCTS_A_PARAMETER = 2000, 3
_DRAW_ACCURACY = 1e-8


class Stride(NamedTuple):
    """One iteration. For several columns at once each number is a vector, and `length` is 0 in those that have ended.

    Attributes:
        residual: What was left before the move.
        size: Its square, in the preconditioner's metric.
    """

    direction: Array
    length: Array
    residual: Array
    size: Array


def strides(product: Operator, precondition: Operator, vectors: Array, accuracy: float | None) -> Iterator[Stride]:
    """The moves that add up to a solution which leaves `accuracy` of the residual: None for a Newton step's due."""
    residual, direction = vectors, precondition(vectors)
    size = column_dots(residual, direction)
    enough = (accuracy or np.clip(0.1 * np.abs(size) ** 0.125, 0.02, 0.3)) ** 2 * size
    going, is_first = size > enough, True
    while going.any():
        image = product(direction)
        curvatures = column_dots(direction, image)
        # Along a downward bend there is at least as much to gain as along its mirror image.
        is_curved = np.abs(curvatures) > 0
        length = np.where(is_curved, size / np.where(is_curved, np.abs(curvatures), 1), float(is_first)) * going
        yield Stride(direction, length, residual, size)
        residual = residual - length * image
        preconditioned = precondition(residual)
        size, previous, is_first = column_dots(residual, preconditioned), size, False
        going &= (curvatures > 0) & (size > enough)
        direction = preconditioned + going * size / np.where(going, previous, 1) * direction


def column_dots(left: Array, right: Array) -> Array:
    dots: Array = left @ right if left.ndim == 1 else np.einsum("ij,ij->j", left, right)
    return dots


def tridiagonal(lengths: Array, sizes: Array) -> tuple[Array, Array]:
    """Lanczos's matrix, from one column's strides: its diagonal, and the entries beside that."""
    ratios = sizes[1:] / sizes[:-1]
    return 1 / lengths + np.r_[0, ratios / lengths[:-1]], -np.sqrt(ratios) / lengths[:-1]


def lanczos_draws(product: Operator, scale: Array, normals: Array, limit: int) -> Array:
    """S·(S·H·S)^(−1/2) times the columns, for S = diag(scale). Two runs spare holding the Lanczos vectors."""

    def run() -> Iterator[Stride]:
        start = normals * (scale > 0)[:, None]
        return strides(lambda x: scale[:, None] * product(scale[:, None] * x), lambda x: x, start, _DRAW_ACCURACY)

    numbers = np.array([(stride.length, stride.size) for stride in islice(run(), limit + 1)])
    if len(numbers) > limit:
        raise ConvergenceError("The columns are too nearly dependent for draws. Drop some, or use a stronger prior.")
    shares = np.zeros((len(numbers), normals.shape[1]))
    for column, (lengths, sizes) in enumerate(numbers.T):
        if count := np.count_nonzero(lengths):
            values, vectors = eigh_tridiagonal(*tridiagonal(lengths[:count], sizes[:count]))
            shares[:count, column] = vectors @ (vectors[0] / np.sqrt(values)) * np.sqrt(sizes[0] / sizes[:count])
    moves = (share * stride.residual for share, stride in zip(shares, run(), strict=False))
    return scale[:, None] * sum(moves, np.zeros_like(normals))


class Outline(NamedTuple):
    """What a preconditioner knows of a curvature over equal sets of parameters.

    Attributes:
        leading: For each set, the row of its first parameter. Eliminating an intercept's is the same as centring.
        shift: The curvature along a shift of one parameter in all the sets, where that is far below the diagonal.
    """

    diagonal: Array
    leading: Array | None = None
    shift: Array | None = None


@dataclass(frozen=True, eq=False)
class ProductCurvature(Curvature):
    """Known by its product with a vector.

    Attributes:
        corner: Some of the parameters, and the curvature among them, which the preconditioner then inverts exactly.
        accuracy: The share of a residual that a solve may leave; None for what a Newton step of its size deserves.
    """

    multiply: Operator
    outline: Outline
    corner: tuple[IntArray, Curvature] | None = None
    accuracy: float | None = None

    is_explicit = False

    @property
    def diagonal(self) -> Array:
        return self.outline.diagonal

    def product(self, vector: Array) -> Array:
        return self.multiply(vector)

    def plus(self, scale: float, addition: Addition | None) -> Self:
        added, product = addition or Addition(np.zeros_like(self.diagonal)), self.multiply
        diagonal, leading, shift = self.outline
        if shift is not None:
            shift = scale * shift + added.diagonal.reshape(-1, len(shift)).sum(axis=0)
        diagonal = scale * diagonal + added.whole_diagonal()
        outline = Outline(diagonal, None if leading is None else scale * leading, shift)
        return type(self)(lambda vector: scale * product(vector) + added.product(vector), outline)

    def sharpened(self, corner: tuple[IntArray, Curvature] | None, accuracy: float) -> Self:
        return type(self)(self.multiply, self.outline, corner, accuracy)

    def factor(self, free: BoolArray | None = None) -> Factor:
        return _ProductFactor(self, free)


class _ProductFactor(Factor):
    """Its solutions are truncated: a small residual can hide a large error along a weak direction."""

    is_truncated = True

    def __init__(self, curvature: ProductCurvature, free: BoolArray | None) -> None:
        diagonal = np.abs(curvature.diagonal)
        outline = curvature.outline._replace(diagonal=diagonal)
        self._curvature, self.size = curvature, len(diagonal)
        self._free = diagonal > 0 if free is None else free & (diagonal > 0)
        self._by_diagonal = (_within_sets if outline.shift is None else _across_sets)(outline, self._free)
        self._limit = min(_MAX_PRODUCTS, _PRODUCTS_A_PARAMETER * (int(self._free.sum()) + 10))
        self._corner = None
        if curvature.corner is not None:
            places, corner = curvature.corner
            self._corner = places, corner.factor(None if free is None else free[places])

    @property
    def is_direct(self) -> bool:
        return False

    @property
    def least_pivot(self) -> float:
        return 1.0

    def least_eigenvalue(self) -> float:
        return 0.0

    def solve(self, vectors: Array, accuracy: float | None = None) -> Array:
        solution = np.zeros_like(vectors)
        if vectors.ndim > 1:
            for column, vector in enumerate(vectors.T):
                solution[:, column] = self.solve(vector, accuracy)
            return solution
        moves = strides(self._curvature.multiply, self._preconditioned, vectors, accuracy or self._curvature.accuracy)
        for stride in islice(moves, self._limit):
            solution += stride.length * stride.direction
        return solution

    def log_determinant(self) -> float:
        return np.nan

    def draw(self, normals: Array) -> Array:
        scale = np.divide(1, self._sizes(), out=np.zeros(self.size), where=self._free)
        return lanczos_draws(lambda x: np.apply_along_axis(self._curvature.multiply, 0, x), scale, normals, self._limit)

    def _sizes(self) -> Array:
        sizes: Array = np.sqrt(np.abs(self._curvature.diagonal)) * self._free
        return sizes

    def _preconditioned(self, residual: Array) -> Array:
        result = self._by_diagonal(residual)
        if self._corner is not None:
            places, corner = self._corner
            result[places] += corner.solve(residual[places])
        return result


def _within_sets(outline: Outline, free: BoolArray) -> Callable[[Array], Array]:
    if outline.leading is not None:
        return _by_centring(outline.diagonal, outline.leading, free)
    inverse = np.divide(1, outline.diagonal, out=np.zeros(len(free)), where=free)
    return lambda residual: residual * inverse


def _across_sets(outline: Outline, free: BoolArray) -> Callable[[Array], Array]:
    """Solve for the differences between the sets, and for their common shift, apart."""
    assert outline.shift is not None
    usable = free.reshape(-1, len(outline.shift))
    # Holding the first set still is only a way to fix a shift that nothing bends.
    is_pinned = ~usable[0] & usable[1:].all(axis=0) & (outline.shift == 0) & (outline.diagonal[: usable.shape[1]] > 0)
    is_split = is_pinned | (usable.all(axis=0) & (outline.shift > 0))
    inverse = np.divide(len(usable), outline.shift, out=np.zeros(len(is_split)), where=is_split & ~is_pinned)
    within = _within_sets(outline, (usable | is_pinned).ravel())

    def precondition(residual: Array) -> Array:
        by_set = residual.reshape(usable.shape) * usable
        by_set[0] -= is_pinned * by_set.sum(axis=0)
        common = is_split * by_set.mean(axis=0)
        result: Array = within((by_set - common).ravel()).reshape(usable.shape)
        result += inverse * common - is_split * result.mean(axis=0)
        result -= is_pinned * result[0]
        return result.ravel()

    return precondition


def _by_centring(diagonal: Array, leading: Array, free: BoolArray) -> Callable[[Array], Array]:
    """Parameters past those in `leading` have their diagonal alone."""
    if (size := leading.size) < len(free):
        within = _by_centring(diagonal[:size], leading, free[:size])
        others = np.divide(1, diagonal, out=np.zeros(len(free)), where=free)[size:]
        return lambda residual: np.concatenate([within(residual[:size]), others * residual[size:]])
    usable, diagonal = free.reshape(leading.shape), diagonal.reshape(leading.shape)
    carry = np.divide(leading, diagonal[:, :1], out=np.zeros_like(leading), where=usable & usable[:, :1])
    carry[:, 0] = 0
    left = np.maximum(diagonal - carry * leading, 1e-12 * diagonal)
    inverse = np.divide(1, left, out=np.zeros_like(left), where=usable)

    def precondition(residual: Array) -> Array:
        by_set = residual.reshape(carry.shape)
        result: Array = (by_set - carry * by_set[:, :1]) * inverse
        result[:, 0] -= np.vecdot(carry, result)
        return result.ravel()

    return precondition
