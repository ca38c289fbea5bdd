"""Traces with the inverse of a blocked curvature whose further levels are too many to invert.

The first grouping and the dense columns are taken exactly. What is left on the further levels is I − E at a unit
diagonal, where E is small if they are well linked. Of its inverse I + E + E² + …, the first two terms have known
traces, so Hutchinson's probes need estimate only the others. Their spread gives the error.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from scipy.linalg import eigh_tridiagonal

from maxpost.arrays import Array, IntArray
from maxpost.solvers.addition import Addition
from maxpost.solvers.factors import sparse
from maxpost.solvers.factors.cholesky import MOST_PRODUCTS, BlockedFactor
from maxpost.solvers.factors.dense import DenseFactor
from maxpost.solvers.factors.elimination import block_diagonal
from maxpost.solvers.factors.iterative import strides, tridiagonal

# Of a residual that is itself of the second order.
_ACCURACY = 1e-4


class ProbedInverse:
    """`signs` has a column of ±1 for each probe. Each of `parts` holds the parameters of one further category.

    A shift of all of one category's levels is the one direction that another's can undo, so it is taken exactly too.
    """

    def __init__(self, factor: BlockedFactor, signs: Array, parts: Sequence[IntArray]) -> None:
        from scipy.sparse import eye_array, vstack

        self._factor, schur, start = factor, factor.first.schur, len(factor.first.border)
        count, self._edge = schur.n_levels, start + schur.n_levels
        is_used = factor.free[factor.order[start : self._edge]] & (schur.diagonal[:count] > 0)
        self._scale = is_used / np.sqrt(np.where(is_used, schur.diagonal[:count], 1))
        shifts = np.zeros((count, len(parts)))
        for shift, part in zip(shifts.T, parts, strict=True):
            own = factor.position[part] - start
            shift[own] = is_used[own] * np.sqrt(np.abs(schur.diagonal[own]))
            shift /= np.linalg.norm(shift) or 1
        probes = signs[factor.order[start : self._edge]] * is_used[:, None]
        self._vectors, self._exact = np.hstack([shifts, probes - shifts @ (shifts.T @ probes)]), len(parts)

        columns, is_free = factor.last_columns, factor.free[factor.order[self._edge :]]
        self._dense = columns @ DenseFactor(columns[self._edge :], is_free).inverse_root()
        self._once = self._linked(self._vectors)
        pulls = self._padded(self._linked(self._once) / np.where(is_used, self._scale, np.inf)[:, None])
        solved = factor.rest.solve(pulls, _ACCURACY) - self._dense[start:] @ (self._dense[start:].T @ pulls)
        self._moves = vstack([-factor.carried[0], eye_array(count)], format="csr")
        self._left = self._moves @ (self._scale[:, None] * self._vectors)
        self._right = self._moves @ (self._scale[:, None] * self._once + solved[:count])

    def traces(self, addition: Addition) -> Array:
        """An estimate from each probe. No tie may join a level with a dense column."""
        from scipy.sparse import coo_array

        factor, edge, roots = self._factor, self._edge, self._factor.first.roots
        diagonal, start = addition.diagonal[factor.order], roots[:, 0].size
        known = diagonal[:start] @ np.square(roots).sum(axis=2).ravel() + diagonal @ np.vecdot(self._dense, self._dense)
        own: Any = np.bincount(
            self._moves.indices, self._moves.data**2 * diagonal[sparse.owners(self._moves)], edge - start
        )
        pulled = diagonal[:edge, None] * self._right
        for tie in addition.ties:
            entries, places = coo_array(tie.matrix), factor.position[tie.places]
            matrix: Any = coo_array(
                (entries.data, (places[entries.row], places[entries.col])), (factor.size,) * 2
            ).tocsr()
            known += np.vdot(self._dense, matrix @ self._dense)
            known += matrix[:start, :start].multiply(block_diagonal(roots @ roots.mT)).sum()
            matrix = matrix[:edge, :edge]
            own, pulled = own + self._moves.multiply(matrix @ self._moves).sum(axis=0), pulled + matrix @ self._right
        own = own * self._scale**2
        forms = np.einsum("ij,ij->j", self._left, pulled) - own @ (self._vectors * self._once)
        return np.asarray((known + own.sum() + forms[: self._exact].sum() + forms[self._exact :]) / factor.scale)

    def diagonal(self) -> Array:
        factor, squares, scale = self._factor, self._moves.power(2), np.square(self._scale)
        remainder = self._left * self._right - squares @ (scale[:, None] * self._vectors * self._once)
        diagonal = np.vecdot(self._dense, self._dense)
        diagonal[: self._edge] += squares @ scale + self._averaged(remainder)
        diagonal[: len(factor.first.border)] += np.square(factor.first.roots).sum(axis=2).ravel()
        return np.asarray(diagonal[factor.position] / factor.scale)

    def log_determinant(self) -> float:
        """That of I − E is from Lanczos quadrature (Ubaru, Chen and Saad 2017)."""
        factor, forms = self._factor, np.einsum("ij,ij->j", self._vectors, self._once)
        moves = strides(lambda vectors: vectors - self._linked(vectors), np.asarray, self._vectors, _ACCURACY)
        numbers = np.array([(each.length, each.size) for each in islice(moves, MOST_PRODUCTS)])
        for column, (lengths, sizes) in enumerate(numbers.T):
            if count := np.count_nonzero(lengths):
                values, vectors = eigh_tridiagonal(*tridiagonal(lengths[:count], sizes[:count]))
                forms[column] += sizes[0] * np.square(vectors[0]) @ np.log(values)
        is_free = factor.free[factor.order[self._edge :]]
        others = np.linalg.slogdet(factor.last_columns[self._edge :][is_free][:, is_free])[1]
        known = factor.first.log_determinant - 2 * np.log(self._scale[self._scale > 0]).sum() - others
        return float(known + self._averaged(forms) + factor.free.sum() * np.log(factor.scale))

    def _averaged(self, terms: Array) -> Array:
        """The sum for the exact directions, and the mean for the probes."""
        return np.asarray(terms[..., : self._exact].sum(axis=-1) + terms[..., self._exact :].mean(axis=-1))

    def _linked(self, vectors: Array) -> Array:
        """E times them."""
        scale = self._scale[:, None]
        return np.asarray(
            vectors - scale * self._factor.first.schur.product(self._padded(scale * vectors))[: len(scale)]
        )

    def _padded(self, vectors: Array) -> Array:
        return np.pad(vectors, ((0, self._factor.size - self._edge), (0, 0)))
