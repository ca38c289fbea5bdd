"""Sums over the rows of each cluster, gathered block by block in time and room that grow with the sums."""

from dataclasses import dataclass

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.parts import Coded
from maxpost.solvers.addition import Matrix

# So many entries are simply held, and added up once at the end.
_FEW_ENTRIES = 4_000_000


def indicator(keys: IntArray) -> tuple[IntArray, Coded]:
    """The distinct keys in order, and a column for each."""
    if len(keys) and keys.max() < 4 * len(keys):  # no sort is needed
        is_used = np.zeros(keys.max() + 1, bool)
        is_used[keys] = True
        return np.flatnonzero(is_used), Coded(np.cumsum(is_used)[keys], int(is_used.sum()))
    distinct, codes = np.unique(keys, return_inverse=True)
    return distinct, Coded(codes + 1, len(distinct))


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
            total[np.searchsorted(distinct, keys)] += sums
        return distinct, total


@dataclass(frozen=True)
class KeyedEntries:
    """The same for sums that are mostly 0: pieces of (keys, columns, values), in which a cell may come often."""

    width: int
    pieces: list[tuple[IntArray, IntArray, Array]]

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
        keys, columns, values = (np.concatenate(part) for part in zip(*self.pieces, strict=True))
        rows = keys if not len(keys) or distinct[-1] == len(distinct) - 1 else np.searchsorted(distinct, keys)
        return csr_array((values, (rows.astype(np.int32), columns.astype(np.int32))), (len(distinct), self.width))


def _have_doubled(sizes: list[int]) -> bool:
    return bool(sizes) and sum(sizes) > max(2 * sizes[0], _FEW_ENTRIES)
