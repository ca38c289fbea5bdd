"""Products of SciPy CSR arrays whose results are dense or few, each by the method that costs least."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.blocks import even_runs, map_runs, row_blocks
from maxpost.solvers.factors.interface import CELLS_AT_ONCE
from maxpost.threads import map_threads, thread_count

# Nanoseconds for a multiplication and an addition, on one core: by BLAS, of a sparse array with a dense one or with a
# vector, in the compiled loop, and between two sparse arrays.
BLAS_NS, MIXED_NS, VECTOR_NS, COMPILED_NS, SPARSE_NS = 0.05, 0.4, 1.2, 0.7, 6.0
CALLS_NS = 1e5
"""What the calls around a product with a few sparse arrays take."""
# Fetching a scattered entry of a large matrix: in NumPy, with the indices that lead to it, and in a compiled loop.
_LOOKUP_NS, _FETCH_NS = 25.0, 4.0
# Loading numba takes some 0.4 s. A fit makes several curvatures, so this much saved on each repays it.
_WORTH_COMPILING_NS = 6e7


def cholesky_ns(size: int) -> float:
    """With the copies that go with it."""
    return size**2 * (BLAS_NS * size / 6 + 10 * VECTOR_NS)


def scaled(matrix: Any, rows: Array | BoolArray, columns: Array | BoolArray | None = None) -> Any:
    """diag(rows) · matrix · diag(columns)."""
    entries = matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    if columns is not None:
        entries *= columns[matrix.indices]
    # SciPy sorts indices in place, so they are not shared.
    return type(matrix)((entries, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)


def pairs_in(matrix: Any) -> float:
    """How many pairs of entries share a row."""
    counts = np.diff(matrix.indptr).astype(float)
    return float(counts @ counts)


def gram_costs(matrix: Any) -> dict[str, float]:
    """Of `dense_gram`, in nanoseconds, by method."""
    (n_rows, n_columns), pairs = matrix.shape, pairs_in(matrix)
    costs = {"blas": n_rows * n_columns * (BLAS_NS * n_columns / 2 + VECTOR_NS), "sparse": SPARSE_NS * pairs}
    return costs | {"compiled": COMPILED_NS * pairs} if min(costs.values()) > _WORTH_COMPILING_NS else costs


def dense_gram(matrix: Any) -> Array:
    """matrixᵀ · matrix."""
    costs, size = gram_costs(matrix), matrix.shape[1]
    method = min(costs, key=costs.__getitem__)
    if method == "sparse":
        return np.asarray((matrix.T @ matrix).toarray())
    if method == "compiled":
        from maxpost.solvers.factors.kernels import add_half_gram

        starts, columns, values = _stored(matrix)

        def half_of(rows: Sequence[int]) -> Array:
            half = np.zeros((size, size))
            add_half_gram(starts[rows[0] : rows[-1] + 2], columns, values, half)
            return half

        # Each thread has a result of its own, which must stay the smaller cost.
        count = min(thread_count(), matrix.nnz // size**2 + 1, matrix.shape[0])
        half: Array = reduce(np.add, map_threads(half_of, even_runs(range(matrix.shape[0]), count)))
        return half + half.T
    gram, at_once = np.zeros((size, size)), max(CELLS_AT_ONCE // size, size // 4)
    for block in row_blocks(matrix.shape[0], at_once):
        rows = matrix[block].toarray()
        gram += rows.T @ rows
    return gram


def stored_whole(values: Array, columns: IntArray, width: int) -> Any:
    """A CSR array that has a dense one in these columns. SciPy would first search it for zeros."""
    from scipy.sparse import csr_array

    kind: Any = np.int32 if values.size < 2**31 else np.intp
    starts = np.arange(len(values) + 1, dtype=kind) * len(columns)
    return csr_array((values.ravel(), np.tile(columns.astype(kind), len(values)), starts), (len(values), width))


def owners(matrix: Any) -> IntArray:
    """The row of each stored entry, or in a CSC array its column."""
    return np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))


def row_forms(left: Any, dense: Array, right: Any) -> Array:
    """The diagonal of left · dense · rightᵀ. Where `left` is `right`, `dense` must be symmetric."""
    forms, lengths = np.empty(left.shape[0]), [np.diff(each.indptr).astype(float) for each in (left, right)]
    along_rows = (MIXED_NS * left.nnz + VECTOR_NS * left.shape[0]) * right.shape[1]
    if along_rows > max(COMPILED_NS * (lengths[0] @ lengths[1]), _WORTH_COMPILING_NS):
        from maxpost.solvers.factors.kernels import fill_row_forms

        operands = _stored(left), np.ascontiguousarray(dense), _stored(right), left is right
        map_runs(lambda rows: fill_row_forms(*operands, rows[0], rows[-1] + 1, forms), range(len(forms)), 1)
        return forms
    at_once = CELLS_AT_ONCE // max(right.shape[1], 1) + 1
    for rows in row_blocks(len(forms), at_once):
        forms[rows] = np.vecdot(left[rows] @ dense, right[rows].toarray())
    return forms


def _stored(matrix: Any) -> tuple[IntArray, Any, Array]:
    """In one set of types, so that a loop is compiled once. An index without a sign needs no check for one."""
    columns = np.require(matrix.indices, np.int32, ["C", "W"]).view(np.uint32)
    return matrix.indptr.astype(np.intp), columns, np.require(matrix.data, float, ["C", "W"])


def expanded(matrix: Any, rows: IntArray) -> tuple[IntArray, IntArray, Array]:
    """The entries of these rows, which may repeat: each one's place in `rows`, its column and its value."""
    chosen = matrix[rows]
    return owners(chosen), chosen.indices, chosen.data


def entry_costs(matrix: Any, rows: IntArray) -> dict[str, float]:
    """Of `product_entries`, in nanoseconds, by method."""
    (n_rows, n_columns), lookups = matrix.shape, float(np.diff(matrix.indptr)[rows].sum())
    costs = {"blas": BLAS_NS * n_rows * n_columns**2, "mixed": VECTOR_NS * matrix.nnz * n_columns}
    costs["lookups"] = _LOOKUP_NS * lookups
    return costs | {"compiled": _FETCH_NS * lookups} if min(costs.values()) > _WORTH_COMPILING_NS else costs


def product_entries(matrix: Any, dense: Array, rows: IntArray, columns: IntArray) -> Array:
    """(matrix @ dense[: matrix.shape[1]])[rows, columns], for a symmetric `dense`."""
    costs, entries = entry_costs(matrix, rows), np.empty(len(rows))
    method = min(costs, key=costs.__getitem__)
    if method == "lookups" or not len(rows):
        which, inner, values = expanded(matrix, rows)
        return np.bincount(which, values * dense[columns[which], inner], len(rows)).astype(float, copy=False)
    if method == "compiled":
        from maxpost.solvers.factors.kernels import fill_product_entries

        fill_product_entries(
            _stored(matrix), np.ascontiguousarray(dense), rows.astype(np.intp), columns.astype(np.intp), entries
        )
        return entries
    order, dense, is_full = np.argsort(rows, kind="stable"), dense[: matrix.shape[1]], method == "blas"
    starts = np.arange(0, matrix.shape[0], at_once := CELLS_AT_ONCE // max(dense.shape) + 1)
    for start, chosen in zip(starts, np.split(order, np.searchsorted(rows[order], starts[1:])), strict=True):
        if len(chosen):
            part = matrix[start : start + at_once]
            entries[chosen] = ((part.toarray() if is_full else part) @ dense)[rows[chosen] - start, columns[chosen]]
    return entries
