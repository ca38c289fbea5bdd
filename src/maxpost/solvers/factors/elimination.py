"""A curvature in blocks, and the elimination of its first grouping (as in MixedModels.jl's blocked Cholesky factor)."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.solvers.dense import LEAST_MENDED, SINGULAR_PIVOT
from maxpost.solvers.factors import sparse
from maxpost.solvers.factors.schur import Schur

_LEAST_INVERTIBLE = 1e-300
# NumPy takes 20 ns for each small product, so among many blocks a call for each entry is quicker.
_FEW_EFFECTS, _FEW_CELLS, _MANY_BLOCKS = 2, 6, 1000


@dataclass(frozen=True, eq=False)
class Arrow:
    """A symmetric matrix over three runs of parameters: one grouping's, those of further levels, and a few others.

    Attributes:
        order: The parameters, run by run.
        blocks: Within each group, shape (groups, k, k). Nothing ties two groups.
        links: From the groups' parameters to the further levels, as a SciPy CSR array.
        among: Among the further levels, likewise.
        border: From both of those runs to the others.
        corner: Among the others.
    """

    order: IntArray
    blocks: Array
    links: Any
    among: Any
    border: Array
    corner: Array

    @classmethod
    def of_sparse(cls, matrix: Any, groups: IntArray, further: IntArray, others: IntArray) -> Self:
        """From a CSR array. `groups` has shape (groups, k), and any entries between two of them are lost."""
        own, k = groups.ravel(), groups.shape[1]
        upper, lower, blocks = matrix[own], matrix[further], np.zeros((*groups.shape, k))
        within = upper[:, own].tocoo()
        np.add.at(blocks, (within.row // k, within.row % k, within.col % k), within.data)
        order = np.concatenate([own, further, others])
        dense = matrix[others].toarray()[:, order].T
        edge = len(order) - len(others)
        return cls(order, blocks, upper[:, further], lower[:, further], dense[:edge], dense[edge:])

    @classmethod
    def of_schur(cls, schur: Schur, free: BoolArray) -> Self | None:
        """With a next grouping to eliminate, if one is worth it."""
        if (thin := schur.thin_levels(free)) is None:
            return None
        chosen, matrix = thin
        further = np.delete(np.arange(schur.n_levels), chosen)
        order = np.concatenate([chosen, further, np.arange(schur.n_levels, schur.size)])
        parts = matrix.diagonal()[chosen, None, None], matrix[chosen][:, further], matrix[further][:, further]
        return cls(order, *parts, schur.border[order[: schur.n_levels]], schur.corner)

    @cached_property
    def runs(self) -> tuple[slice, slice, slice]:
        first, second = self.links.shape[0], len(self.border)
        return slice(0, first), slice(first, second), slice(second, None)

    @cached_property
    def position(self) -> IntArray:
        """Of each parameter in `order`."""
        position = np.empty_like(self.order)
        position[self.order] = np.arange(len(self.order))
        return position

    @cached_property
    def diagonal(self) -> Array:
        parts = self.blocks.diagonal(0, 1, 2).ravel(), self.among.diagonal(), self.corner.diagonal()
        return np.concatenate(parts)[self.position]


class Elimination:
    """With D the blocks and B what lies beside them, `roots` is W where WWᵀ = D⁻¹, and `links` and `border` are WᵀB.

    Pivots count as shares of `diagonal`. One that is too small is mended; or if it is under `resolution`, it is marked
    `weak` and its parameter is held. Vectors are in the arrow's order.
    """

    def __init__(self, arrow: Arrow, free: BoolArray, diagonal: Array, resolution: float | None = None) -> None:
        own, further, _ = arrow.runs
        shape = arrow.blocks.shape[:2]
        is_free, sizes = free[own].reshape(shape), np.abs(diagonal[own]).reshape(shape)
        self.vectors, pivots, inverses = _orthogonalised(arrow.blocks, is_free, sizes, resolution)
        shares = np.divide(pivots, sizes, out=np.zeros_like(sizes), where=sizes > 0)
        least = float(shares.min(initial=1, where=is_free))
        self.least_pivot = least if least >= SINGULAR_PIVOT else 0.0
        self.weak = (is_free & (inverses == 0)).ravel()
        self.log_determinant = -float(np.log(inverses[inverses > 0]).sum())
        self.roots = self.vectors * np.sqrt(inverses)[:, None, :]
        self.links = block_product(self.roots.mT, arrow.links)
        self.border = block_product(self.roots.mT, arrow.border[own])
        border, corner = arrow.border[further] - self.links.T @ self.border, arrow.corner - self.border.T @ self.border
        self.schur = Schur(arrow.among, self.links, border, corner)

    def forward(self, vectors: Array) -> tuple[Array, Array]:
        """Wᵀ times the groups' entries, and what is left of the rest."""
        own = block_product(self.roots.mT, vectors[: len(self.border)])
        return own, vectors[len(own) :] - np.concatenate([self.links.T @ own, self.border.T @ own])

    def backward(self, own: Array, rest: Array) -> Array:
        count = self.links.shape[1]
        left = own - self.links @ rest[:count] - self.border @ rest[count:]
        return np.concatenate([block_product(self.roots, left), rest])


def block_product(blocks: Array, values: Any) -> Any:
    """A block-diagonal matrix times a vector, or a dense or CSR array."""
    count, k, _ = blocks.shape
    if not isinstance(values, np.ndarray):
        if not values.shape[1]:
            return values
        return sparse.scaled(values, blocks.ravel()) if k == 1 else block_diagonal(blocks) @ values
    columns = values.reshape(count, k, values.shape[1] if values.ndim > 1 else 1)
    if k > _FEW_EFFECTS or k * columns.shape[2] > _FEW_CELLS or count < _MANY_BLOCKS:
        return (blocks * columns if k == 1 else blocks @ columns).reshape(values.shape)
    product = np.empty(columns.shape)
    for row, column in np.ndindex(*columns.shape[1:]):
        product[:, row, column] = reduce(np.add, (blocks[:, row, own] * columns[:, own, column] for own in range(k)))
    return product.reshape(values.shape)


def block_diagonal(blocks: Array) -> Any:
    from scipy.sparse import bsr_array

    count, k, _ = blocks.shape
    return bsr_array((blocks, np.arange(count), np.arange(count + 1)), shape=(count * k,) * 2).tocsr()


def _orthogonalised(blocks: Array, free: BoolArray, sizes: Array, resolution: float | None) -> tuple[Array, ...]:
    """Gram-Schmidt in all the blocks at once: the vectors, their squares, and the inverses of those that count."""
    left, k = blocks.copy(), blocks.shape[1]
    vectors, inverses = np.zeros_like(left) + np.eye(k), np.zeros(sizes.shape)
    for j in range(k):
        pivots, later = left[:, j, j], slice(j + 1, None)
        is_used = free[:, j] & (sizes[:, j] > 0 if resolution is None else pivots > resolution * sizes[:, j])
        mended = np.where(
            pivots >= SINGULAR_PIVOT * sizes[:, j], pivots, np.maximum(np.abs(pivots), LEAST_MENDED * sizes[:, j])
        )
        np.divide(1, mended, out=inverses[:, j], where=is_used & (mended > _LEAST_INVERTIBLE))
        shares = left[:, None, j, later] * inverses[:, j, None, None]
        vectors[:, : j + 1, later] -= vectors[:, : j + 1, j, None] * shares
        left[:, later, later] -= left[:, later, j, None] * shares
    return vectors, left.diagonal(0, 1, 2), inverses
