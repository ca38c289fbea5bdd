"""The curvature that is left on the other parameters once a grouping is eliminated."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.solvers.factors import sparse

# Eliminating a parameter ties its neighbours to each other, so only those with few are taken.
_MOST_NEIGHBOURS = 64
# A round of elimination rewrites the whole matrix, and so must remove this share of its parameters.
_LEAST_SHARE = 0.04
# How many times larger than its root a Gram matrix may grow as it is written out.
_MOST_FILL = 40
_SAMPLED, _ROUNDS = 100, 4


@dataclass(frozen=True, eq=False)
class Schur:
    """What an elimination leaves: `among − linksᵀ·links` on the levels, with a dense border and corner after them.

    The difference is left unformed, since it has far more entries than its terms where categories cross.
    """

    among: Any
    links: Any
    border: Array
    corner: Array

    @property
    def n_levels(self) -> int:
        return len(self.border)

    @property
    def size(self) -> int:
        return len(self.border) + len(self.corner)

    @cached_property
    def diagonal(self) -> Array:
        squares = np.bincount(self.links.indices, np.square(self.links.data), self.n_levels)
        return np.concatenate([self.among.diagonal() - squares, self.corner.diagonal()])

    @property
    def product_ns(self) -> float:
        entries = 2 * self.links.nnz + self.among.nnz + self.border.size + sum(self.links.shape) + 5 * self.size
        return float(sparse.VECTOR_NS * entries + sparse.CALLS_NS)

    @property
    def dense_ns(self) -> float:
        """To form and factor the dense matrix."""
        return min(sparse.gram_costs(self.links).values()) + sparse.cholesky_ns(self.size)

    def product(self, vectors: Array) -> Array:
        levels, others = vectors[: self.n_levels], vectors[self.n_levels :]
        on_levels = self.among @ levels - self.links.T @ (self.links @ levels) + self.border @ others
        return np.concatenate([on_levels, self.border.T @ levels + self.corner @ others])

    def to_dense(self) -> Array:
        if not self.n_levels:
            return self.corner
        matrix, count, among = np.empty((self.size, self.size)), self.n_levels, self.among.tocoo()
        np.negative(sparse.dense_gram(self.links), out=matrix[:count, :count])
        np.add.at(matrix, (among.row, among.col), among.data)
        matrix[:count, count:], matrix[count:, :count], matrix[count:, count:] = self.border, self.border.T, self.corner
        return matrix

    def thin_levels(self, free: BoolArray) -> tuple[IntArray, Any] | None:
        """Levels with few neighbours, none among each other, and the levels' sparse matrix; None if they are too few.

        These are a nested category's levels, or the twigs of a sparse crossing (multiple minimum degree; Liu, 1985).
        """
        count, links = self.n_levels, self.links
        if sparse.pairs_in(links) > _MOST_FILL * (links.nnz + count):
            return None
        sampled = np.linspace(0, count - 1, min(_SAMPLED, count)).astype(np.intp)
        neighbours = np.diff((self.among[sampled] - links[:, sampled].T.tocsr() @ links).indptr)
        if np.mean(neighbours <= _MOST_NEIGHBOURS) < _LEAST_SHARE:
            return None
        matrix = self.among - links.T.tocsr() @ links
        if not free[:count].all():  # a parameter that is held ties no others
            matrix = sparse.scaled(matrix, free[:count], free[:count])
            matrix.eliminate_zeros()
        chosen = _independent(matrix)
        return (chosen, matrix) if len(chosen) >= _LEAST_SHARE * count else None


def _independent(matrix: Any) -> IntArray:
    """By Luby's rounds, in which those with fewer neighbours go first."""
    count, degrees, entries = matrix.shape[0], np.diff(matrix.indptr), matrix.tocoo()
    rank, is_open = degrees + np.random.default_rng(0).permutation(count) / count, degrees <= _MOST_NEIGHBOURS
    chosen, is_edge = np.zeros(count, bool), entries.row != entries.col
    rows, columns = entries.row[is_edge], entries.col[is_edge]
    for _ in range(_ROUNDS):
        is_edge = is_open[rows] & is_open[columns]
        rows, columns, winners = rows[is_edge], columns[is_edge], is_open.copy()
        winners[np.where(rank[rows] > rank[columns], rows, columns)] = False
        chosen |= winners
        is_open &= ~winners
        is_open[rows[winners[columns]]] = is_open[columns[winners[rows]]] = False
    return np.flatnonzero(chosen)
