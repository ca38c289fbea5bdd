"""A covariance as a linear operator: its square root, held in room that grows with the data and not with size²."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from scipy.linalg import block_diag, lapack

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.solvers.addition import Matrix, dense
from maxpost.solvers.factors.sparse import dense_gram, row_forms, scaled

# Up to this many cells, the product of `links` and `bridge` is held.
_MOST_LINKED_CELLS = 10_000_000
# A dense root takes in this many independent parameters, and stays dense.
_FEW_ADDED = 200
_MANY_SHARED = 1000
# The shares of a diagonal entry, and of their mean, that make a semidefinite matrix definite in spite of rounding.
_OWN_RIDGE, _COMMON_RIDGE = 1e-13, 1e-14


@dataclass(frozen=True, eq=False)
class Root:
    """L, where the covariance is L·Lᵀ. A root keeps the digits that the matrix itself would lose to cancellation.

    A few parameters need only L = `core`. With many, most are levels that are independent given a few shared
    directions, as a blocked Cholesky factor has them. Then

        L = [loadings · core,  own + loadings · bridge · bridgeᵀ · linksᵀ].

    Attributes:
        core: Dense; the root of the shared directions' covariance.
        loadings: CSR, (parameters, shared): how each parameter moves with those. None for the identity.
        own: CSR, (parameters, sources): the levels' own noise.
        links: CSR, with a row for each source. In a sandwich the sources move the shared directions too.
        bridge: Beside `links`, the `core` of the model.
    """

    core: Array
    loadings: Matrix = None
    own: Matrix = None
    links: Matrix = None
    bridge: Array | None = None

    @property
    def size(self) -> int:
        return int((self.core if self.loadings is None else self.loadings).shape[0])

    @property
    def n_sources(self) -> int:
        """How many columns L has."""
        return int(self.core.shape[1] + (0 if self.own is None else self.own.shape[1]))

    @property
    def is_dense(self) -> bool:
        return self.loadings is None

    @property
    def is_costly(self) -> bool:
        """Whether the time of a sandwich goes into a few products of dense matrices."""
        return len(self.core) > _MANY_SHARED

    @property
    def is_level(self) -> BoolArray:
        """Which parameters have noise of their own."""
        return np.zeros(self.size, bool) if self.own is None else np.diff(self.own.indptr) > 0

    def apply(self, noise: Array) -> Array:
        """L times a vector, or times the columns of a matrix."""
        shared, sources = self.core @ noise[: self.core.shape[1]], noise[self.core.shape[1] :]
        if self.links is not None:
            shared += self._bridged @ (self.links.T @ sources)
        moved: Array = shared if self.loadings is None else self.loadings @ shared
        return moved if self.own is None else moved + self.own @ sources

    def whitened(self, vectors: Array) -> Array:
        """Lᵀ times a vector, or times the columns of a matrix."""
        shared = vectors if self.loadings is None else self.loadings.T @ vectors
        if self.own is None:
            return self.core.T @ shared
        sources = self.own.T @ vectors
        if self.links is not None:
            sources += self.links @ (self._bridged @ shared)
        return np.concatenate([self.core.T @ shared, sources])

    def times(self, vectors: Array) -> Array:
        """The covariance times a vector, or times the columns of a matrix."""
        return self.apply(self.whitened(vectors))

    def columns(self, places: IntArray) -> Array:
        """Of the covariance, shape (parameters, places)."""
        if self.is_dense:
            return self.core @ self.core[places].T
        return self.times(np.asarray(np.arange(self.size)[:, None] == places, float))

    def to_dense(self) -> Array:
        """L itself, or a square root of the same covariance if L would be wider."""
        if self.is_dense:
            return self.core
        if self.own is not None and self.own.shape[1] > self.size:
            matrix = self.times(np.eye(self.size))
            sizes = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))[:, None]
            return sizes * semidefinite_root(matrix / sizes / sizes.T)
        return self.apply(np.eye(self.n_sources))

    def sd(self) -> Array:
        return np.array(self._sd)

    @cached_property
    def _sd(self) -> Array:
        if self.is_dense:
            return np.asarray(np.hypot.reduce(self.core, axis=1, initial=0))  # squares could underflow
        return np.asarray(np.sqrt(np.maximum(self.covariances([self])[0, 0], 0)))

    def sd_bound(self) -> Array:
        """No less than `sd`, at the cost of one product. This root has no links."""
        if self.loadings is None or "_sd" in vars(self):
            return self.sd()
        loadings = self.loadings  # whose own `abs` would sort it first
        sizes = type(loadings)((np.abs(loadings.data), loadings.indices, loadings.indptr), loadings.shape)
        shared = sizes @ np.linalg.norm(self.core, axis=1)
        return np.asarray(shared if self.own is None else shared + abs(self.own).sum(axis=1))

    def mapped(self, matrix: Matrix) -> Self:
        """The root of `matrix` times the parameters. The matrix is CSR, unless this root is dense."""
        if self.loadings is None:
            return replace(self, core=matrix @ self.core)
        return self._with(matrix @ self.loadings, None if self.own is None else matrix @ self.own)

    def take(self, places: IntArray) -> Self:
        """Of some of the parameters."""
        if self.loadings is None:
            return replace(self, core=self.core[places])
        return self._with(self.loadings[places], None if self.own is None else self.own[places])

    def scaled(self, factors: Array | float) -> Self:
        """Of the parameters times a factor, or each times its own."""
        if self.loadings is None:
            return replace(self, core=self.core * np.reshape(factors, (-1, 1)))
        factors = np.broadcast_to(factors, self.size)
        return self._with(scaled(self.loadings, factors), None if self.own is None else scaled(self.own, factors))

    def shifted(self, change: Array, places: IntArray) -> Self:
        """Of the parameters plus `change` times those at `places`."""
        if self.loadings is None:
            return replace(self, core=self.core + change @ self.core[places])
        from scipy.sparse import csr_array, eye_array

        identity = eye_array(self.size, format="csr")
        return self.mapped(identity + csr_array(change) @ identity[places])

    def plus(self, noise: Matrix) -> "Root":
        """With further sources, whose effects on the parameters are the columns of a CSR array. It has no links."""
        if self.loadings is None:
            return Root(np.hstack([self.core, noise.toarray()]))
        from scipy.sparse import hstack

        is_own = abs(noise).T @ self.is_level > 0
        core, own = block_diag(self.core, np.eye(int((~is_own).sum()))), noise[:, is_own]
        loadings = hstack([self.loadings, noise[:, ~is_own]], format="csr")
        return Root(core, loadings, own if self.own is None else hstack([self.own, own], format="csr"))

    def plus_shared(self, noise: Array) -> "Root":
        """With a few further sources that may move every parameter, as the columns of `noise` say."""
        if self.loadings is None:
            return Root(np.hstack([self.core, noise]))
        from scipy.sparse import csr_array, hstack

        count, links, bridge = noise.shape[1], self.links, self.bridge
        if bridge is not None:
            links = hstack([links, csr_array((links.shape[0], count))], format="csr")
            bridge = np.pad(bridge, ((0, count), (0, 0)))
        loadings = hstack([self.loadings, csr_array(noise)], format="csr")
        return Root(block_diag(self.core, np.eye(count)), loadings, self.own, links, bridge)

    def extended(self, sd: Array) -> "Root":
        """With further parameters, independent of all. It has no links."""
        if self.loadings is None and len(sd) <= max(self.size, _FEW_ADDED):
            return Root(block_diag(self.core, np.diag(sd)))
        from scipy import sparse

        loadings = sparse.eye_array(self.size) if self.loadings is None else self.loadings
        own = sparse.csr_array((self.size, 0)) if self.own is None else self.own
        loadings = sparse.vstack([loadings, sparse.csr_array((len(sd), len(self.core)))], format="csr")
        return Root(self.core, loadings, sparse.block_diag([own, sparse.diags_array(sd)], format="csr"))

    def prepared(self) -> Self:
        """With all that `covariances` needs made now, so that threads do not wait for each other to make it."""
        if not self.is_dense:
            _ = self._shared, None if self.links is None else self._reach
        return self

    def covariances(self, stacks: Sequence["Root"]) -> Array:
        """Between the matching rows of several results of `mapped`, shape (stacks, stacks, rows). Not if dense."""
        found = np.empty((len(stacks), len(stacks), stacks[0].size))
        for first, second in combinations_with_replacement(range(len(stacks)), 2):
            left, right = stacks[first], stacks[second]
            total = row_forms(left.loadings, self._shared, right.loadings)
            if self.own is not None:
                total += (left.own * right.own).sum(axis=1)
            if self.links is not None:
                one_way = self._linked(left, right)
                total += one_way + (one_way if left is right else self._linked(right, left))
            found[first, second] = found[second, first] = total
        return found

    def sandwiched(self, scores: Matrix) -> "Root":
        """The root of covariance · scoresᵀ·scores · covariance. This root is that of a model, without links."""
        if self.loadings is None:
            return Root(self.core @ semidefinite_root(_turned_gram(scores, self.core)))
        from scipy.sparse import csr_array

        scores = csr_array(scores)
        links, own, is_linked = scores @ self.loadings, None, np.zeros(scores.shape[0], bool)
        if self.own is not None:
            own = (scores @ self.own) @ self.own.T
            is_linked = (np.diff(own.indptr) > 0) | (own.nnz > 0 and self.is_costly)
        # A source that moves no level of its own, as a cluster does whose levels are flat, joins the shared ones.
        core = np.zeros((len(self.core), 0))
        if not is_linked.all():
            core = self.core @ semidefinite_root(
                _turned_gram(links[~is_linked] if is_linked.any() else links, self.core)
            )
        if own is None or not is_linked.any():
            return Root(core, self.loadings)
        return Root(core, self.loadings, own[is_linked].T.tocsr(), links[is_linked], self.core)

    def reweighted(self, weights: Array) -> "Root":
        """The same where the scores are diag(weights)."""
        if self.loadings is None:
            return Root(self.core @ semidefinite_root(_gram(weights[:, None] * self.core)))
        from scipy.sparse import diags_array

        return self.sandwiched(diags_array(weights, format="csr"))

    def around(self, meat: Matrix) -> "Root":
        """The same for a symmetric `meat`, which ties no more levels together than the model does."""
        if self.loadings is None:
            return Root(self.core @ semidefinite_root(self.core.T @ (meat @ self.core)))
        carried = meat @ self.loadings
        shared = dense(self.loadings.T @ carried)
        if self.own is None or not self.own.nnz:
            return Root(self.core @ semidefinite_root(self.core.T @ shared @ self.core), self.loadings)
        root, inverse = _sparse_cholesky(self.own.T @ meat @ self.own)
        links = inverse @ (self.own.T @ carried).tocsr()
        core = self.core @ semidefinite_root(self.core.T @ (shared - dense_gram(links)) @ self.core)
        return Root(core, self.loadings, self.own @ root, links, self.core)

    @cached_property
    def _shared(self) -> Array:
        """The covariance of the shared directions."""
        shared = self.core @ self.core.T
        return shared if self.links is None else shared + self._bridged @ dense_gram(self.links) @ self._bridged

    @cached_property
    def _bridged(self) -> Array:
        assert self.bridge is not None
        return self.bridge @ self.bridge.T

    @cached_property
    def _reach(self) -> Array | None:
        """How each source moves the shared directions, if there is room for it."""
        assert self.links is not None
        return self.links @ self._bridged if self.links.shape[0] * len(self.core) <= _MOST_LINKED_CELLS else None

    def _linked(self, left: "Root", right: "Root") -> Array:
        if self._reach is not None:
            return row_forms(left.own, self._reach, right.loadings)
        return row_forms(left.own @ self.links, self._bridged, right.loadings)

    def _with(self, loadings: Matrix, own: Matrix | None) -> Self:
        """What does not depend on the parameters is not computed again."""
        moved = replace(self, loadings=loadings, own=own)
        vars(moved).update(
            {name: value for name, value in vars(self).items() if name in ("_shared", "_bridged", "_reach")}
        )
        return moved


def semidefinite_root(matrix: Array) -> Array:
    """R, where RRᵀ is the matrix but for the rounding of its largest entry, by Cholesky's method with pivoting."""
    if not np.isfinite(matrix).all():
        return np.full((len(matrix), 1), np.nan)
    if not (matrix.diagonal() > 0).any():
        return np.zeros((len(matrix), 0))
    upper, order, rank, _ = lapack.dpstrf(matrix)
    root: Array = np.triu(upper[:rank]).T[np.argsort(order)]
    return root


def triangular_inverse(matrix: Matrix) -> Matrix:
    """Of a triangular CSR array from a few stages of elimination, by Neumann's series, with as many terms."""
    from scipy.sparse import diags_array

    inverse = term = diags_array(1 / matrix.diagonal(), format="csr")
    step = (inverse @ (diags_array(matrix.diagonal()) - matrix)).tocsr()
    while (term := step @ term).nnz:
        inverse = inverse + term
    return inverse


def _gram(rows: Matrix) -> Array:
    return rows.T @ rows if isinstance(rows, np.ndarray) else dense_gram(rows)


def _turned_gram(rows: Matrix, axes: Array) -> Array:
    """The Gram matrix of rows · axes."""
    is_cheap = isinstance(rows, np.ndarray) or rows.shape[0] <= len(axes) or 4 * axes.shape[1] < len(axes)
    return _gram(rows @ axes) if is_cheap else axes.T @ _gram(rows) @ axes


def _sparse_cholesky(matrix: Matrix) -> tuple[Matrix, Matrix]:
    """A root of a semidefinite matrix whose own order causes no fill, and that root's inverse."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import splu

    diagonal = np.abs(matrix.diagonal())
    ridge = _OWN_RIDGE * diagonal + max(_COMMON_RIDGE * diagonal.mean(), 1e-200)
    lu = splu((matrix + diags_array(ridge)).tocsc(), "NATURAL", 0, 1, 1, {"SymmetricMode": True})
    lower = (lu.L @ diags_array(np.sqrt(np.abs(lu.U.diagonal())))).tocsr()
    return lower[lu.perm_c], triangular_inverse(lower)[:, lu.perm_c]
