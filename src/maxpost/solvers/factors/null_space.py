"""The directions along which a blocked curvature is singular or nearly so, as sparse vectors."""

from itertools import islice
from typing import Any

import numpy as np
from scipy.linalg import qr

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.solvers.dependence import RESOLUTION, residuals
from maxpost.solvers.factors import sparse
from maxpost.solvers.factors.cholesky import MOST_PRODUCTS, SchurFactor, is_dense_at_once
from maxpost.solvers.factors.elimination import Arrow, Elimination, block_diagonal, block_product
from maxpost.solvers.factors.iterative import strides
from maxpost.solvers.factors.schur import Schur

# Shares of a vector's length, at a unit diagonal: an entry under the first is rounding, and one over the second is
# certainly not.
_NOISE, _LEAST_PIVOT = 1e-9, 1e-6
# A solve to the first accuracy recovers a probe to the second, but for its part along directions under `RESOLUTION`.
_PROBE_ACCURACY, _LOST = 1e-10, 1e-3
# For so few, a dense search is quicker than a round of elimination.
_FEW_LEVELS = 100


def weak_directions(arrow: Arrow, free: BoolArray) -> tuple[IntArray, Any]:
    """Parameters whose columns the sound ones explain but for `RESOLUTION` of the diagonal, and a CSC array of what
    is left of each: 1 at itself, less its regression on the sound ones.
    """
    from scipy.sparse import csr_array, hstack

    # Further categories that are nested in each other show it plainly until the grouping's elimination ties them all.
    further, count, diagonal = arrow.order[arrow.runs[1]], arrow.among.shape[0], arrow.diagonal
    alone = Schur(arrow.among, csr_array((0, count)), np.zeros((count, 0)), np.zeros((0, 0)))
    if count <= _FEW_LEVELS or (inner := Arrow.of_schur(alone, free[further])) is None:
        return _by_elimination(arrow, free, diagonal)
    nested, own = _by_elimination(inner, free[further], diagonal[further])
    spread = csr_array((np.ones(count), (further, np.arange(count))), (len(free), count)) @ own
    places, vectors = _by_elimination(arrow, free & ~np.isin(np.arange(len(free)), further[nested]), diagonal)
    return np.r_[further[nested], places], hstack([spread.tocsc(), vectors], format="csc")


def _by_elimination(arrow: Arrow, free: BoolArray, diagonal: Array) -> tuple[IntArray, Any]:
    from scipy.sparse import csr_array, hstack, vstack

    count, free, diagonal = arrow.links.shape[0], free[arrow.order], diagonal[arrow.order]
    first = Elimination(arrow, free, diagonal, RESOLUTION)
    own = np.flatnonzero(first.weak)
    places, rest = _in_rest(first.schur, free[count:], diagonal[count:])
    vectors = block_diagonal(first.vectors)[:, own]
    vectors.resize(len(free), len(own))
    if len(places):
        rest = cleaned(rest, np.sqrt(np.abs(diagonal[count:]))).tocsr()
        carried = block_product(first.roots, hstack([first.links, csr_array(first.border)], format="csr") @ rest)
        vectors = hstack([vectors, vstack([-carried, rest], format="csr")], format="csr")
    places = arrow.order[np.r_[own, count + places]]
    return places, cleaned(vectors, np.sqrt(np.abs(diagonal)))[arrow.position]


def _in_rest(schur: Schur, free: BoolArray, diagonal: Array) -> tuple[IntArray, Any]:
    from scipy.sparse import csc_array

    if schur.n_levels > _FEW_LEVELS and (arrow := Arrow.of_schur(schur, free)) is not None:
        return _by_elimination(arrow, free, diagonal)
    if not is_dense_at_once(schur):
        return _by_probes(schur, free, diagonal)
    found = residuals(schur.to_dense(), ~free, diagonal=diagonal)
    places = np.flatnonzero(found.doubtful | found.vanishing)
    return places, csc_array(found.vectors[:, places])


def _by_probes(schur: Schur, free: BoolArray, diagonal: Array) -> tuple[IntArray, Any]:
    """What a solve cannot recover of a random vector lies in the null space. The levels go first, then the corner."""
    from scipy.sparse import csc_array

    is_level, generator, probes = np.arange(schur.size) < schur.n_levels, np.random.default_rng(0), 2
    sound = free & is_level & (schur.diagonal > RESOLUTION * diagonal)
    while True:
        scale = np.divide(1, np.sqrt(np.abs(schur.diagonal)), out=np.zeros(schur.size), where=sound)[:, None]

        def product(vectors: Array, scale: Array = scale) -> Array:
            return scale * schur.product(scale * vectors)

        lost = generator.standard_normal((schur.size, probes)) * sound[:, None]
        for stride in islice(strides(product, lambda x: x, product(lost), _PROBE_ACCURACY), MOST_PRODUCTS):
            lost -= stride.length * stride.direction
        upper, pivots = qr(lost.T, mode="r", pivoting=True)
        rank = np.count_nonzero(np.abs(upper.diagonal()) > _LOST)
        sound[pivots[:rank]] = False
        if rank < probes:
            break
        probes *= 2
    others = np.flatnonzero(free & ~sound)
    vectors = np.zeros((schur.size, len(others)))
    vectors[others, np.arange(len(others))] = 1
    vectors -= SchurFactor(schur, sound, diagonal).solve(schur.product(vectors))
    found = residuals(vectors.T @ schur.product(vectors), np.zeros(len(others), bool), diagonal=diagonal[others])
    weak = found.doubtful | found.vanishing
    return others[weak], csc_array(vectors @ found.vectors[:, weak])


def cleaned(vectors: Any, sizes: Array) -> Any:
    """As a CSC array, without the entries that are the rounding of larger ones. `sizes` are the columns' lengths."""
    vectors = vectors.tocsc()
    vectors.sum_duplicates()
    vectors.data[_shares(vectors, sizes) < _NOISE] = 0
    vectors.eliminate_zeros()
    return vectors


def echelon(vectors: Any, sizes: Array) -> tuple[IntArray, Any]:
    """The basis of their span that Gram-Schmidt in the columns' own order finds, and each vector's last place.

    It is 1 there, and the other vectors are 0.
    """
    from scipy.sparse import csr_array

    count = vectors.shape[1]
    pivots, vectors = np.full(count, -1), cleaned(vectors, sizes)
    while (is_open := pivots < 0).any():
        shares, owners = _shares(vectors, sizes), sparse.owners(vectors)
        last = np.maximum.reduceat(np.arange(vectors.nnz) * (shares > _LEAST_PIVOT), vectors.indptr[:-1])
        # Of the open vectors that end at one place, the one with most there leads.
        ranked = np.flatnonzero(is_open)[np.argsort(-shares[last[is_open]], kind="stable")]
        places, first = np.unique(vectors.indices[last[ranked]], return_index=True)
        leaders = ranked[first]
        pivots[leaders] = places
        is_new = np.isin(owners, leaders)
        vectors.data[is_new] *= (np.arange(vectors.nnz) <= last[owners])[is_new] / vectors.data[last[owners[is_new]]]
        while True:
            entries = vectors[places].tocoo()
            kept = (leaders[entries.row] != entries.col) & (entries.data != 0)
            if not kept.any():
                break
            multiples = csr_array((entries.data[kept], (entries.row[kept], entries.col[kept])), entries.shape)
            vectors = cleaned(vectors - vectors[:, leaders] @ multiples, sizes)
    order = np.argsort(pivots)
    return pivots[order], vectors[:, order]


def _shares(vectors: Any, sizes: Array) -> Array:
    """Each stored entry's of its vector's length. An empty column's entry counts in full."""
    entries, owners = np.abs(vectors.data) * sizes[vectors.indices], sparse.owners(vectors)
    lengths = np.sqrt(np.bincount(owners, entries**2, vectors.shape[1]))[owners]
    shares: Array = np.divide(entries, lengths, out=np.sign(np.abs(vectors.data)), where=entries > 0)
    return shares
