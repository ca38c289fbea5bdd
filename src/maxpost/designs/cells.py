"""leftᵀ · diag(weights) · right for parts with many columns, in memory that grows with the cells that rows fall in."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.parts import Coded, Part, Sparse

Entries: TypeAlias = tuple[IntArray, IntArray, Array]

# Fewer entries than this are not worth merging before the end.
_FEW_ENTRIES = 2**21
# SciPy takes 30 ns an entry and the compiled loop 10. A fit sums its cells several times, and numba loads once.
_COMPILED_ENTRIES = 2**19


@dataclass(frozen=True, eq=False)
class Cells:
    """A sparse matrix as a sum of entries. Rows and columns count from 1, as codes do, and those at 0 are dropped.

    Repeats are merged whenever the entries have doubled, so a sum over many blocks of rows takes linear time.
    """

    shape: tuple[int, int]
    entries: tuple[Entries, ...]

    @classmethod
    def crossed(cls, left: Part, right: Part, weights: Array) -> "Cells":
        from scipy.sparse import csr_array

        shape = left.n_columns + 1, right.n_columns + 1
        if not (isinstance(left, Coded) and isinstance(right, Coded)):
            first, second = (
                part.to_sparse() if isinstance(part, Coded | Sparse) else csr_array(part.to_dense())
                for part in (left, right)
            )
            product = (first.T @ second.multiply(weights[:, None])).tocoo()
            return cls(shape, ((product.row + 1, product.col + 1, product.data),))
        values = left.scaled(right.scaled(weights))
        if left.codes is right.codes:
            sums: Array = np.bincount(left.codes, values).astype(float, copy=False)
            return cls(shape, ((np.arange(len(sums)), np.arange(len(sums)), sums),))
        if shape[0] * shape[1] > len(values):
            return cls(shape, ((left.codes, right.codes, values),))
        sums = np.bincount(left.codes * shape[1] + right.codes, values).astype(float, copy=False)
        rows, columns = np.divmod(filled := np.flatnonzero(sums), shape[1])
        return cls(shape, ((rows, columns, sums[filled]),))

    def __add__(self, other: "Cells") -> "Cells":
        total = Cells(self.shape, self.entries + other.entries)
        if sum(len(values) for *_, values in total.entries) <= max(2 * len(self.entries[0][2]), _FEW_ENTRIES):
            return total
        merged = total.to_sparse().tocoo()
        return Cells(self.shape, ((merged.row + 1, merged.col + 1, merged.data),))

    def to_sparse(self) -> Any:
        *places, values = zip(*self.entries, strict=True)
        rows, columns = (np.concatenate(each, dtype=np.int32, casting="unsafe") for each in places)
        rows -= 1
        columns -= 1
        return summed(rows, columns, np.concatenate(values), (self.shape[0] - 1, self.shape[1] - 1))


def summed(rows: IntArray, columns: IntArray, values: Array, shape: tuple[int, int]) -> Any:
    """A CSR array of these entries, with repeats added up and without those that have a negative index."""
    from scipy.sparse import csr_array

    rows, columns = (np.require(each, np.int32, ["C", "W"]) for each in (rows, columns))
    if len(values) < _COMPILED_ENTRIES:
        kept = (rows >= 0) & (columns >= 0)
        return csr_array((values[kept], (rows[kept], columns[kept])), shape, float)
    from maxpost.designs.kernels import summed_by_row

    sums, own, starts = summed_by_row(rows, columns, np.require(values, float, ["C", "W"]), *map(int, shape))
    return csr_array((sums, own, starts.astype(np.int32 if len(sums) < 2**31 else np.int64)), shape)
