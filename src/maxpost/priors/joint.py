"""An earlier posterior as a term of a prior: from the root of its covariance to a precision as sparse as its own."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.errors import InputError
from maxpost.priors.terms import PenaltyTerm, Quadratic
from maxpost.solvers.addition import Matrix, MatrixTie, Tie, dense
from maxpost.solvers.factors.cholesky import MOST_DENSE
from maxpost.solvers.factors.sparse import dense_gram, owners
from maxpost.solvers.roots import Root, triangular_inverse

# A row with more entries than this goes into a Gram matrix by a dense product.
_LONG_ROW = 64
# As a correlation. Rounding leaves a hundredth of this.
_CANCELLED = 1e-13


def joint_term(mean: Array, root: Root) -> PenaltyTerm:
    """The negative log-density of the normal law whose covariance has this root."""
    if not root.is_dense and (found := _sparse_whitener(root)) is not None:
        return _WideQuadratic(_SparseRootTie(np.arange(len(mean)), found[0]), mean, 2 * found[1], root=root)
    if len(mean) > MOST_DENSE and not root.is_dense:
        raise InputError(
            f"The earlier estimate has coefficients that this model lacks, and without them its {len(mean):,} "
            "others all depend on each other. Use earlier.update(table), which keeps every term and level."
        )
    return Quadratic.whitened(_inverse(_square(root.to_dense())), mean)


def marginal_root(root: Root, places: IntArray) -> Root:
    """Of some of the parameters. It is dense, and no wider than it is long, unless some of them are levels."""
    root = root.take(places)
    if root.own is not None and root.own.nnz:
        return root
    return Root(_square(root.core if root.loadings is None else root.loadings @ root.core))


@dataclass(frozen=True, eq=False)
class _WideQuadratic(Quadratic):
    root: Root = field(kw_only=True)

    def drawn(self, generator: np.random.Generator, x: Array) -> Array:
        return self.mean + self.root.apply(generator.standard_normal(self.root.n_sources))

    def log_marginal(self, size: int, own: int, values: Array) -> Array:
        distance: Array = (values - self.middle(size)[own]) / self.root.take(np.array([own])).sd()
        return -(distance**2) / 2


@dataclass(frozen=True, eq=False)
class _SparseRootTie(Tie):
    """rowsᵀ · rows, for a CSR array. It is squared only in a fit's own coordinates, where no digits cancel."""

    rows: Matrix
    _carried: list[tuple[Matrix, "_SparseRootTie"]] = field(default_factory=list, init=False)

    @cached_property
    def matrix(self) -> Matrix:
        """What the elimination filled in cancels here, and the rounding that it leaves is dropped."""
        from scipy.sparse import csr_array, eye_array

        is_long = np.diff(self.rows.indptr) > _LONG_ROW
        short, long = self.rows[~is_long], self.rows[is_long]
        total, used = short.T.tocsr() @ short, np.flatnonzero(np.bincount(long.indices))
        if 0 < len(used) <= MOST_DENSE:
            chosen = eye_array(self.rows.shape[1], format="csr")[used]
            total = total + chosen.T.tocsr() @ csr_array(dense_gram(long[:, used])) @ chosen
        elif len(used):
            total = total + long.T.tocsr() @ long
        sizes = np.sqrt(self.diagonal)
        total.data[np.abs(total.data) < _CANCELLED * sizes[owners(total)] * sizes[total.indices]] = 0
        total.eliminate_zeros()
        return total

    @property
    def is_sparse(self) -> bool:
        return True

    @cached_property
    def diagonal(self) -> Array:
        return np.bincount(self.rows.indices, np.square(self.rows.data), self.rows.shape[1]).astype(float)

    @property
    def is_indefinite(self) -> bool:
        return False

    def product(self, vector: Array) -> Array:
        return self.square_and_product(vector)[1]

    def square_and_product(self, vector: Array) -> tuple[float, Array]:
        whitened = self.rows @ vector
        return float(whitened @ whitened), whitened @ self.rows

    def root(self) -> Array:
        return dense(self.rows)

    def scaled(self, factor: float) -> Self:
        return replace(self, rows=np.sqrt(factor) * self.rows)

    def positive(self) -> Self:
        return self

    def only(self, own: IntArray, places: IntArray) -> Tie:
        return MatrixTie(places, self.matrix[own][:, own])

    def through(self, mapping: Matrix, places: IntArray) -> Tie:
        """Each step of a descent asks for the same, and squaring costs more than the step."""
        from scipy.sparse import csr_array

        mapping = csr_array(mapping)
        for known, tie in self._carried:
            if np.array_equal(tie.places, places) and not (known != mapping).nnz:
                return tie
        self._carried[:] = [(mapping, _SparseRootTie(places, self.rows @ mapping))]
        return self._carried[0][1]


def _sparse_whitener(root: Root) -> tuple[Matrix, float] | None:
    """The inverse of a root and its log-determinant, if the other parameters fix all that the levels load on."""
    from scipy.sparse import csr_array, eye_array, vstack

    if root.own is None or root.loadings is None:
        return None
    own = root.own.copy()
    own.eliminate_zeros()
    own.sort_indices()
    is_level = np.diff(own.indptr) > 0
    pivots = own.indices[own.indptr[:-1][is_level]]
    levels, others = np.flatnonzero(is_level)[np.argsort(pivots)], np.flatnonzero(~is_level)
    loads = root.loadings[:, (moving := np.flatnonzero(root.core.any(axis=1)))]
    used = np.flatnonzero(abs(loads).sum(axis=0))
    if not np.array_equal(np.sort(pivots), np.unique(own.indices)) or len(used) != len(others):
        return None
    own, shared, identity = own[levels][:, np.sort(pivots)], loads[others][:, used], eye_array(root.size, format="csr")
    carry = loads[levels][:, used] @ csr_array(_inverse(shared.toarray()))
    lower = _inverse(_square(shared @ root.core[moving[used]]))
    upper = triangular_inverse(own) @ (identity[levels] - carry @ identity[others])
    log_determinant = np.linalg.slogdet(lower)[1] - np.log(np.abs(own.diagonal())).sum()
    return vstack([upper, csr_array(lower) @ identity[others]], format="csr"), float(log_determinant)


def _square(root: Array) -> Array:
    return np.asarray(np.linalg.qr(root.T, mode="r")).T if root.shape[1] > len(root) else root


def _inverse(root: Array) -> Array:
    sizes = np.linalg.norm(root, axis=1)
    if root.shape[1] == len(sizes) and sizes.all():
        with suppress(np.linalg.LinAlgError):
            return np.asarray(np.linalg.inv(root / sizes[:, None]) / sizes)
    raise InputError(
        "The earlier estimate has no uncertainty in some direction, so it cannot be a prior. "
        "If it was an exact fit, state its noise and fit it again."
    )
