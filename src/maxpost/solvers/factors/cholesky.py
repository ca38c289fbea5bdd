"""The blocked Cholesky factor: the largest grouping is eliminated block by block, and then whatever is left."""

from copy import copy
from functools import cached_property
from itertools import islice
from math import log, sqrt
from typing import Any, Self

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.solvers.dense import SINGULAR_PIVOT
from maxpost.solvers.factors import sparse
from maxpost.solvers.factors.dense import DenseFactor
from maxpost.solvers.factors.elimination import Arrow, Elimination, block_diagonal, block_product
from maxpost.solvers.factors.interface import CELLS_AT_ONCE, Factor
from maxpost.solvers.factors.iterative import column_dots, lanczos_draws, strides, tridiagonal
from maxpost.solvers.factors.schur import Schur

MOST_DENSE = 6000
"""How many parameters may be left for a dense factor. It and its inverse then take 600 MB, and five seconds."""
MOST_PRODUCTS = 20_000
"""After so many products, conjugate gradients have failed."""

USUAL_PRODUCTS = 60
"""A fit solves with a factor about three times, and well-linked levels take some 20 products each time."""

# Rounds of elimination among thinly linked levels cost about this many products.
_THIN_PRODUCTS = 150
# The share of a residual at which iterations end, and the share that the true residual may then be.
_ACCURACY, _CHECKED_ACCURACY = 1e-11, 1e-7


class BlockedFactor(Factor):
    """`patience` is how many products the rest may take before it is thinned by another round of elimination."""

    def __init__(self, arrow: Arrow, free: BoolArray, diagonal: Array, patience: int = _THIN_PRODUCTS) -> None:
        self.size, self.order, self.position = len(arrow.order), arrow.order, arrow.position
        self._count, self._edge = arrow.links.shape[0], len(arrow.border)
        self.free, self._diagonal, self.scale = free, diagonal, 1.0
        free, diagonal = free[arrow.order], diagonal[arrow.order]
        self.first = Elimination(arrow, free, diagonal)
        schur, rest = self.first.schur, slice(self._count, None)
        self.rest: Factor
        if is_dense_at_once(schur):
            self.rest = DenseFactor(schur.to_dense(), free[rest], diagonal[rest])
        else:
            self.rest = SchurFactor(schur, free[rest], diagonal[rest], patience)

    def scaled(self, scale: float) -> Self:
        """The factor of a positive multiple of the curvature."""
        other = copy(self)
        other.scale *= scale
        vars(other).pop("_inverse_diagonal", None)
        return other

    @property
    def is_direct(self) -> bool:
        return self.rest.is_direct

    @property
    def least_pivot(self) -> float:
        return self.first.least_pivot and min(self.first.least_pivot, self.rest.least_pivot)

    def least_eigenvalue(self) -> float:
        return self.first.least_pivot and min(self.first.least_pivot, self.rest.least_eigenvalue())

    def solve(self, vectors: Array, accuracy: float | None = None) -> Array:
        own, rest = self.first.forward(vectors.take(self.order, 0))
        return self.first.backward(own, self.rest.solve(rest, accuracy)).take(self.position, 0) / self.scale

    def log_determinant(self) -> float:
        return self.first.log_determinant + self.rest.log_determinant() + int(self.free.sum()) * log(self.scale)

    def draw(self, normals: Array) -> Array:
        own, rest = normals[: self._count], normals[self._count :]
        return self.first.backward(own, self.rest.draw(rest)).take(self.position, 0) / sqrt(self.scale)

    def inverse_parts(self) -> tuple[Array, Any, Any]:
        from scipy.sparse import csr_array, eye_array, hstack, vstack

        (core, inner, later), first, shape = self.rest.inverse_parts(), self.first, (self.size, self.rest.size)
        links, border = (block_product(-first.roots, each) for each in (first.links, first.border))
        # One sum in the whole shape is quicker than joining the parts side by side.
        starts = np.pad(links.indptr, (0, shape[1]), "edge")
        others = sparse.stored_whole(border, np.arange(links.shape[1], shape[1]), shape[1])
        others = vstack([others, eye_array(shape[1], format="csr")], format="csr")
        loadings = csr_array((links.data, links.indices, starts), shape) + others
        own = vstack([block_diagonal(self.first.roots), csr_array((self.rest.size, self._count))], format="csr")
        if inner is not None:
            loadings, own = loadings @ inner, hstack([own, loadings @ later], format="csr")
        own.eliminate_zeros()
        return core / sqrt(self.scale), loadings[self.position], own[self.position] / sqrt(self.scale)

    def inverse_columns(self, places: IntArray) -> Array:
        if (self.position[places] < self._edge).any():
            return super().inverse_columns(places)
        return self.last_columns[:, self.position[places] - self._edge].take(self.position, 0) / self.scale

    def inverse_entries(self, rows: IntArray, columns: IntArray) -> Array:
        """By Takahashi's recurrence, which asks the rest only for entries where its own curvature has them."""
        rows, columns = self.position[rows], self.position[columns]
        first, second, entries = np.minimum(rows, columns), np.maximum(rows, columns), np.empty(len(rows))
        is_last = second >= self._edge
        entries[is_last] = self.last_columns[first[is_last], second[is_last] - self._edge] / self.scale
        if is_last.all():
            return entries
        levels = np.flatnonzero(~is_last)
        if not self.is_direct:
            entries[levels] = super().inverse_entries(self.order[first[levels]], self.order[second[levels]])
            return entries
        keys, which = np.unique(first[levels] * self._edge + second[levels], return_inverse=True)
        entries[levels] = self._level_entries(*np.divmod(keys, self._edge))[which] / self.scale
        return entries

    @cached_property
    def last_columns(self) -> Array:
        """Of the inverse, for the dense corner, in the arrow's order."""
        rest = self.rest.inverse_columns(np.arange(self._edge, self.size) - self._count)
        return self.first.backward(np.zeros((self._count, rest.shape[1])), rest)

    @cached_property
    def carried(self) -> tuple[Any, Array]:
        """D⁻¹B: what the groups' parameters give way to the further levels, and to the others."""
        return block_product(self.first.roots, self.first.links), block_product(self.first.roots, self.first.border)

    def _level_entries(self, first: IntArray, second: IntArray) -> Array:
        """For ascending pairs of places in the arrow's order, neither of which is in the corner."""
        count, (links, _), roots = self._count, self.carried, self.first.roots
        k, entries = roots.shape[1], np.empty(len(first))
        is_own, is_further = second < count, first >= count
        is_mixed = ~(is_own | is_further)
        left, right = first[is_own], second[is_own]
        # Within the grouping, an entry is a sum over entries between it and the further levels.
        which, further, shares = sparse.expanded(links, right)
        rows, columns = np.r_[first[is_mixed], left[which]], np.r_[second[is_mixed] - count, further]
        mixed, entries[is_further] = self._mixed_entries(
            rows, columns, first[is_further] - count, second[is_further] - count
        )
        entries[is_mixed], carried = np.split(mixed, [len(mixed) - len(which)])
        within = (left // k == right // k) * _paired_dots(roots.reshape(-1, k), left, roots.reshape(-1, k), right)
        entries[is_own] = within - np.bincount(which, shares * carried, len(left)) - self._by_others(right, left)
        return entries

    def _mixed_entries(self, rows: IntArray, columns: IntArray, *among: IntArray) -> tuple[Array, Array]:
        """Between the grouping and the further levels; and those `among` the latter, which share one request."""
        links, by_others = self.carried[0], self._by_others(rows, columns + self._count)
        if (inverse := self.rest.dense_inverse()) is not None:
            return -sparse.product_entries(links, inverse, rows, columns) - by_others, inverse[among]
        which, further, shares = sparse.expanded(links, rows)
        found = self.rest.inverse_entries(np.r_[further, among[0]], np.r_[columns[which], among[1]])
        return -np.bincount(which, shares * found[: len(which)], len(rows)) - by_others, found[len(which) :]

    def _by_others(self, own: IntArray, places: IntArray) -> Array:
        return _paired_dots(self.carried[1], own, self.last_columns, places)

    def _sizes(self) -> Array:
        sizes: Array = np.sqrt(np.abs(self._diagonal)) * self.free
        return sizes


def _paired_dots(left: Array, rows: IntArray, right: Array, others: IntArray) -> Array:
    dots, at_once = np.empty(len(rows)), CELLS_AT_ONCE // (16 * left.shape[1] + 1) + 1
    for start in range(0, len(rows), at_once):
        part = slice(start, start + at_once)
        dots[part] = np.einsum("ij,ij->i", left.take(rows[part], 0), right.take(others[part], 0))
    return dots


def is_dense_at_once(schur: Schur) -> bool:
    return not schur.n_levels or (schur.size <= MOST_DENSE and schur.dense_ns <= USUAL_PRODUCTS * schur.product_ns)


class SchurFactor(Factor):
    """Solves by conjugate gradients until they have cost as much as a direct factor would, and then by that.

    So no size is a threshold in time. Every iterated solution's residual is checked, and a random probe shows that no
    weak direction can hide behind a small one.
    """

    def __init__(self, schur: Schur, free: BoolArray, diagonal: Array, patience: int = _THIN_PRODUCTS) -> None:
        self.size, self._schur, self._free, self._diagonal = schur.size, schur, free, diagonal
        levels, others = slice(0, schur.n_levels), slice(schur.n_levels, None)
        self._corner = DenseFactor(schur.corner, free[others], diagonal[others])
        left, sizes = schur.diagonal[levels], np.abs(diagonal[levels])
        is_usable = free[levels] & (left > SINGULAR_PIVOT * sizes)
        self._inverse = np.divide(1, left, out=np.zeros(len(left)), where=is_usable)
        self._least = float(np.min(left[is_usable] / sizes[is_usable], initial=1))
        self._is_checked = bool((is_usable == free[levels]).all())
        self._products, self._patience, self._is_replaced = 0.0, patience, False

    @cached_property
    def _thinned(self) -> Factor | None:
        arrow = Arrow.of_schur(self._schur, self._free)
        return None if arrow is None else BlockedFactor(arrow, self._free, self._diagonal, patience=0)

    @cached_property
    def _direct(self) -> Factor | None:
        self._is_replaced = self._thinned is not None or self.size <= MOST_DENSE
        if self._thinned is not None or not self._is_replaced:
            return self._thinned
        return DenseFactor(self._schur.to_dense(), self._free, self._diagonal)

    @property
    def is_direct(self) -> bool:
        return self.size <= MOST_DENSE or (self._thinned is not None and self._thinned.is_direct)

    @property
    def least_pivot(self) -> float:
        least = self._probed
        return self._direct.least_pivot if self._is_replaced and self._direct else least * self._is_checked

    def least_eigenvalue(self) -> float:
        least = self._probed
        return self._direct.least_eigenvalue() if self._is_replaced and self._direct else least * self._is_checked

    @cached_property
    def _probed(self) -> float:
        """Lanczos's least eigenvalue, from a vector that has a part along every direction."""
        probe = np.random.default_rng(0).standard_normal(self.size) * np.sqrt(np.abs(self._schur.diagonal))
        _, numbers = self.iterated(probe * self._free)
        if not numbers or self._is_replaced or not self._is_checked:
            return 0.0 if self._free.any() else 1.0
        least = eigvalsh_tridiagonal(*tridiagonal(*np.array(numbers).T), select="i", select_range=(0, 0))[0]
        return max(min(float(least), self._least, self._corner.least_eigenvalue()), 0.0)

    def solve(self, vectors: Array, accuracy: float | None = None) -> Array:
        solution, _ = self.iterated(vectors, accuracy or _ACCURACY)
        return self._direct.solve(vectors, accuracy) if self._is_replaced and self._direct else solution

    def iterated(self, vectors: Array, accuracy: float = _ACCURACY) -> tuple[Array, list[tuple[Array, Array]]]:
        """The solution, unless a direct factor has taken over, and each stride's length and size."""
        solution, product = np.zeros(vectors.shape), self._schur.product
        numbers: list[tuple[Array, Array]] = []
        cost = max(1, vectors[0].size * sparse.MIXED_NS / sparse.VECTOR_NS)
        if self._is_replaced or (self._has_spent(cost * USUAL_PRODUCTS / 3) and self._direct):
            return solution, numbers
        for stride in islice(strides(product, self._preconditioned, vectors, accuracy), MOST_PRODUCTS):
            solution += stride.length * stride.direction
            numbers.append((stride.length, stride.size))
            self._products += cost
            if self._has_spent(0) and self._direct:
                return solution, numbers
            if (stride.size * SINGULAR_PIVOT > numbers[0][1]).any():  # which only a singular matrix allows
                break
        residual = vectors - product(solution)
        left, whole = (column_dots(each, self._preconditioned(each)) for each in (residual, vectors))
        self._is_checked &= bool((left <= (_CHECKED_ACCURACY + accuracy) ** 2 * whole).all())
        if not self._is_checked:
            self._is_replaced = self._direct is not None
        return solution, numbers

    def _has_spent(self, more: float) -> bool:
        products = self._products + more
        if not self._is_checked or (products > self._patience and self._thinned is not None):
            return True
        return products > self._dense_products

    @cached_property
    def _dense_products(self) -> float:
        return self._schur.dense_ns / self._schur.product_ns

    def _preconditioned(self, residual: Array) -> Array:
        count = len(self._inverse)
        return np.concatenate([(self._inverse * residual[:count].T).T, self._corner.solve(residual[count:])])

    def log_determinant(self) -> float:
        return self._direct.log_determinant() if self._direct else np.nan

    def draw(self, normals: Array) -> Array:
        if self._direct:
            return self._direct.draw(normals)
        is_usable = self._free & (self._schur.diagonal > 0)
        scale = np.divide(1, np.sqrt(np.abs(self._schur.diagonal)), out=np.zeros(self.size), where=is_usable)
        return lanczos_draws(self._schur.product, scale, normals, MOST_PRODUCTS)

    def inverse_entries(self, rows: IntArray, columns: IntArray) -> Array:
        return self._direct.inverse_entries(rows, columns) if self._direct else super().inverse_entries(rows, columns)

    def inverse_parts(self) -> tuple[Array, Any, Any]:
        assert self._direct is not None
        return self._direct.inverse_parts()

    def dense_inverse(self) -> Array | None:
        return self._direct.dense_inverse() if self._direct else None
