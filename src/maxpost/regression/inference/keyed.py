"""Sums over the rows of each cluster, gathered block by block in time and room that grow with the sums."""

from dataclasses import dataclass

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.cells import summed
from maxpost.designs.parts import Coded, Part, Sparse
from maxpost.solvers.addition import Matrix

# So many entries are simply held, and added up once at the end.
_FEW_ENTRIES = 4_000_000

Entries = tuple[IntArray, IntArray, Array]


def indicator(keys: IntArray) -> tuple[IntArray, Coded]:
    """The distinct keys in order, and a column for each."""
    if len(keys) and keys.max() < 4 * len(keys):  # no sort is needed
        is_used = np.zeros(keys.max() + 1, bool)
        is_used[keys] = True
        return np.flatnonzero(is_used), Coded(np.cumsum(is_used)[keys], int(is_used.sum()))
    distinct, codes = np.unique(keys, return_inverse=True)
    return distinct, Coded(codes + 1, len(distinct))


def entries_of(keys: IntArray, part: Part, places: IntArray, weights: Array) -> Entries:
    """For the sums of a part's weighted columns, which go to these `places`; a column whose place is −1 is left out."""
    if isinstance(part, Coded):
        codes, values, by_level = part.codes, part.scaled(weights), np.full(part.n_columns + 1, -1)
        by_level[codes] = keys
        # Most of a panel's levels lie within a cluster, and then have one entry each. A few rows show if they do not.
        if all((by_level[codes[rows]] == keys[rows]).all() for rows in (slice(100), slice(None))):
            sums, codes = np.bincount(codes, values, len(by_level)).astype(float), np.flatnonzero(by_level >= 0)
            keys, values = by_level[codes], sums[codes]
        columns = np.insert(places, 0, -1)[codes]
    else:
        from scipy.sparse import coo_array

        stored = coo_array(part.matrix if isinstance(part, Sparse) else part.to_dense())
        keys, columns, values = keys[stored.row], places[stored.col], weights[stored.row] * stored.data
    return keys, columns, values


@dataclass(frozen=True)
class KeyedRows:
    """Pieces of (keys, a row of sums for each). Merging them only when they have doubled keeps the work linear."""

    pieces: list[tuple[IntArray, Array]]

    def __add__(self, other: "KeyedRows") -> "KeyedRows":
        both = KeyedRows(self.pieces + other.pieces)
        return KeyedRows([both.merged()]) if _have_doubled([sums.size for _, sums in both.pieces]) else both

    def merged(self) -> tuple[IntArray, Array]:
        if len(self.pieces) == 1:
            return self.pieces[0]
        distinct = indicator(np.concatenate([keys for keys, _ in self.pieces]))[0]
        total = np.zeros((len(distinct), self.pieces[0][1].shape[1]))
        for keys, sums in self.pieces:
            total[keys if distinct[-1] < len(distinct) else np.searchsorted(distinct, keys)] += sums
        return distinct, total


@dataclass(frozen=True)
class KeyedEntries:
    """The same for sums that are mostly 0: pieces of (keys, columns, values), in which a cell may come often."""

    width: int
    pieces: list[Entries]

    def __add__(self, other: "KeyedEntries") -> "KeyedEntries":
        both = KeyedEntries(self.width, self.pieces + other.pieces)
        if not _have_doubled([len(keys) for keys, *_ in both.pieces]):
            return both
        distinct = indicator(np.concatenate([keys for keys, *_ in both.pieces]))[0]
        sums = both.merged(distinct)
        return KeyedEntries(self.width, [(np.repeat(distinct, np.diff(sums.indptr)), sums.indices, sums.data)])

    def merged(self, distinct: IntArray) -> Matrix:
        """A CSR array with a row for each of these ascending keys, which are all that occur."""
        from scipy.sparse import csr_array

        if not self.pieces:
            return csr_array((len(distinct), self.width))
        keys, columns, values = zip(*self.pieces, strict=True)
        has_gaps = len(distinct) and distinct[-1] >= len(distinct)
        rows = [np.searchsorted(distinct, each) for each in keys] if has_gaps else keys
        first, second = (np.concatenate(each, dtype=np.int32, casting="unsafe") for each in (rows, columns))
        sums = summed(first, second, np.concatenate(values), (len(distinct), self.width))
        sums.eliminate_zeros()
        return sums


def _have_doubled(sizes: list[int]) -> bool:
    return bool(sizes) and sum(sizes) > max(2 * sizes[0], _FEW_ENTRIES)
