"""The kinds of column group that a design is made of, each with its own products.

Coefficients have shape (columns,) or (sets, columns), and row values (rows,) or (sets, rows).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, IntArray
from maxpost.designs.piecewise import Piecewise, Polynomials
from maxpost.threads import map_threads

RowChoice: TypeAlias = slice | IntArray
Entrywise: TypeAlias = Callable[[Array], Array]
"""A function of each entry that leaves 0 and 1 as they are, and so keeps a part's kind."""

# `matmul` keeps the GIL unless its result has more elements than this.
_MATMUL_GIL_THRESHOLD = 500
# With more sets than this, one sparse product beats a count for each, unless it must first transpose more cells
# than stay in the cache.
_FEW_SETS, _CACHED_CELLS = 3, 2**19
# How much of a dense part is scaled at a time.
_GRAM_ROWS, _GRAM_CELLS = 2048, 2**18
# How much one thread copies at a time.
_TAKEN_BYTES = 2**22


@dataclass(frozen=True, eq=False)
class Ones:
    """The intercept's column."""

    n_rows: int
    n_columns = 1

    def take(self, rows: slice) -> Self:
        return type(self)(len(range(self.n_rows)[rows]))

    def select(self, columns: IntArray) -> Self:
        return self

    def matvec(self, coefficients: Array) -> Array:
        return coefficients

    def rmatvec(self, values: Array) -> Array:
        total: Array = values.sum(axis=-1, keepdims=True)
        return total

    def mapped(self, function: Entrywise) -> Self:
        return self

    def to_dense(self) -> Array:
        return np.ones((self.n_rows, 1))


@dataclass(frozen=True, eq=False)
class Dense:
    """The columns `values − centre`. `values` is (rows, columns), of any real dtype and memory order."""

    values: Array
    centre: Array | None = None

    @property
    def n_columns(self) -> int:
        return int(self.values.shape[1])

    @property
    def row_bytes(self) -> float:
        return 8 * self.n_columns

    def take(self, rows: RowChoice) -> Self:
        return type(self)(taken_rows(self.values, rows), self.centre)

    def select(self, columns: IntArray) -> Self:
        if self.values.flags.c_contiguous:
            values = self.values.take(columns, 1)
        else:  # neighbouring columns of a column-major array need no copy
            is_run = len(columns) and columns[-1] - columns[0] == len(columns) - 1
            values = self.values[:, slice(columns[0], columns[-1] + 1) if is_run else columns]
        return type(self)(values, None if self.centre is None else self.centre[columns])

    def matvec(self, coefficients: Array) -> Array:
        product = coefficients @ self.values.T
        if self.centre is not None:
            product -= (coefficients @ self.centre)[..., None]
        return product

    def rmatvec(self, values: Array) -> Array:
        product = _left_product(values, self.values)
        if self.centre is not None:
            product -= values.sum(axis=-1, keepdims=True) * self.centre
        return product

    def mapped(self, function: Entrywise) -> Self:
        return type(self)(function(self.to_dense()))

    def to_dense(self) -> Array:
        return self.values if self.centre is None else self.values - self.centre


@dataclass(frozen=True, eq=False)
class Sparse:
    """Columns in a SciPy CSR array without duplicate entries."""

    matrix: Any

    @property
    def n_columns(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def row_bytes(self) -> float:
        return float(12 * self.matrix.nnz / max(self.matrix.shape[0], 1))

    def take(self, rows: RowChoice) -> Self:
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            return type(self)(self.matrix[rows])
        first, last, _ = rows.indices(self.matrix.shape[0])
        starts = self.matrix.indptr[first : last + 1]
        entries = slice(starts[0], starts[-1])
        stored = self.matrix.data[entries], self.matrix.indices[entries], starts - starts[0]
        return type(self)(_compressed(type(self.matrix), (last - first, self.n_columns), *stored))

    def select(self, columns: IntArray) -> Self:
        return type(self)(self.matrix[:, columns])

    def matvec(self, coefficients: Array) -> Array:
        product: Array = (self.matrix @ coefficients.T).T
        return product

    def rmatvec(self, values: Array) -> Array:
        from scipy.sparse import csc_array

        matrix = self.matrix
        transposed = _compressed(csc_array, matrix.shape[::-1], matrix.data, matrix.indices, matrix.indptr)
        product: Array = (transposed @ values.T).T
        return product

    def mapped(self, function: Entrywise) -> Self:
        matrix = self.matrix
        return type(self)(_compressed(type(matrix), matrix.shape, function(matrix.data), matrix.indices, matrix.indptr))

    def to_dense(self) -> Array:
        return np.asarray(self.matrix.toarray(), float)

    def to_sparse(self) -> Any:
        return self.matrix


@dataclass(frozen=True, eq=False)
class Coded:
    """Indicator columns held as one code a row: code k marks column k − 1, and code 0 marks none.

    With `values`, the marked entry is that row's value and not 1: a category times a number.
    """

    codes: IntArray
    n_columns: int
    values: Array | None = None

    @property
    def row_bytes(self) -> float:
        return 8 if self.values is None else 16

    def take(self, rows: RowChoice) -> Self:
        return type(self)(self.codes[rows], self.n_columns, None if self.values is None else self.values[rows])

    def select(self, columns: IntArray) -> Self:
        new_codes = np.zeros(self.n_columns + 1, np.intp)
        new_codes[columns + 1] = np.arange(1, len(columns) + 1)
        return type(self)(new_codes[self.codes], len(columns), self.values)

    def scaled(self, values: Array) -> Array:
        """Row values times each row's entry."""
        return values if self.values is None else values * self.values

    def matvec(self, coefficients: Array) -> Array:
        by_code = np.zeros((*coefficients.shape[:-1], self.n_columns + 1))
        by_code[..., 1:] = coefficients
        return self.scaled(by_code.take(self.codes, axis=-1, mode="clip"))

    def rmatvec(self, values: Array) -> Array:
        if values.ndim == 1:
            sums = np.zeros(self.n_columns + 1)
            np.add.at(sums, self.codes, np.asarray(self.scaled(values), float))  # `bincount` would scan the codes first
            return sums[1:]
        if 0 < len(values) <= _FEW_SETS or (values.strides[0] > values.strides[1] and values.size > _CACHED_CELLS):
            return np.array([self.rmatvec(row) for row in values])
        product: Array = (values @ self._with_unmarked_column())[:, 1:]
        return product

    def mapped(self, function: Entrywise) -> Self:
        return self if self.values is None else type(self)(self.codes, self.n_columns, function(self.values))

    def to_dense(self) -> Array:
        return self.scaled(self.codes == np.arange(1, self.n_columns + 1)[:, None]).T.astype(float)

    def to_sparse(self) -> Any:
        return self._with_unmarked_column()[:, 1:]

    def _with_unmarked_column(self) -> Any:
        from scipy.sparse import csr_array

        n_rows = len(self.codes)
        entries = self.scaled(np.ones(n_rows)), self.codes, np.arange(n_rows + 1)
        return csr_array(entries, shape=(n_rows, self.n_columns + 1))


StoredPart: TypeAlias = Dense | Sparse | Coded | Piecewise
Part: TypeAlias = Ones | StoredPart


def _compressed(kind: type, shape: tuple[int, int], entries: Array, indices: IntArray, starts: IntArray) -> Any:
    """A sparse array over these arrays. SciPy's constructor would copy any that is a view of a larger one."""
    matrix = kind(shape, dtype=entries.dtype)
    matrix.data, matrix.indices, matrix.indptr = entries, indices, starts
    return matrix


def taken_rows(values: NDArray[Any], rows: RowChoice) -> NDArray[Any]:
    """`take` is quicker than indexing, but would first copy an array that is not row-major."""
    if isinstance(rows, slice) or not values.flags.c_contiguous:
        return values[rows]
    length = _TAKEN_BYTES // max(values[:1].nbytes, 1) + 1
    if len(rows) <= length:
        return values.take(rows, 0)
    taken = np.empty((len(rows), *values.shape[1:]), values.dtype)
    stretches = [slice(start, start + length) for start in range(0, len(rows), length)]
    map_threads(lambda stretch: values.take(rows[stretch], 0, taken[stretch], "wrap"), stretches)
    return taken


def own_gram(part: Part, weights: Array, dtype: type = float) -> Array:
    """partᵀ · diag(weights) · part. Dense columns are multiplied in `dtype`."""
    if isinstance(part, Sparse | Piecewise):
        return cross_gram(part, part, weights)
    if not isinstance(part, Dense):
        return np.diag(part.mapped(np.square).rmatvec(weights))
    least = np.minimum.reduce(weights, initial=1)
    if least < 0:
        return cross_gram(part, part, weights)
    length = max(_GRAM_ROWS, _GRAM_CELLS // max(part.n_columns, 1))
    if part.centre is None and dtype is float and least == 1 == weights.max(initial=1):
        scaled = part.values
    elif len(weights) > length:
        stretches = (slice(start, start + length) for start in range(0, len(weights), length))
        return reduce(np.add, (own_gram(part.take(rows), weights[rows], dtype) for rows in stretches))
    elif part.centre is None:
        scaled = np.multiply(part.values, np.sqrt(weights, dtype=dtype)[:, None], dtype=dtype)
    else:
        scaled = np.subtract(part.values, part.centre, out=np.empty_like(part.values, dtype))
        scaled *= np.sqrt(weights, dtype=dtype)[:, None]
    # With one array as both factors, BLAS computes half the product.
    return (scaled.T @ scaled).astype(float, copy=False)


def cross_gram(left: Part, right: Part, weights: Array) -> Array:
    """leftᵀ · diag(weights) · right."""
    if isinstance(left, Ones):
        return right.rmatvec(weights)[None]
    if isinstance(right, Ones):
        return cross_gram(right, left, weights).T
    if isinstance(left, Dense) and isinstance(right, Coded):
        return Coded(right.codes, right.n_columns, right.scaled(weights)).rmatvec(left.to_dense().T)
    if isinstance(left, Dense):
        return right.rmatvec(left.to_dense().T * weights)
    if isinstance(right, Dense):
        return cross_gram(right, left, weights).T
    if isinstance(left, Piecewise) and isinstance(right, Piecewise):
        return left.gram(right, weights)
    if isinstance(left, Piecewise):
        return _against_cells(left, right, weights)
    if isinstance(right, Piecewise):
        return _against_cells(right, left, weights).T
    if isinstance(left, Coded) and isinstance(right, Coded):
        shape = left.n_columns + 1, right.n_columns + 1
        cells = left.codes * shape[1] + right.codes
        counts = np.bincount(cells, left.scaled(right.scaled(weights)), shape[0] * shape[1])
        return counts.astype(float, copy=False).reshape(shape)[1:, 1:]
    product: Array = (left.to_sparse().T @ right.to_sparse().multiply(weights[:, None])).toarray()
    return product


def _against_cells(left: Piecewise, right: Any, weights: Array) -> Array:
    """Against a category or sparse columns: by the smooth's cells if those hold many rows of each column."""
    cells, offsets, table = left.margins[0]
    if left.mixing is not None or not isinstance(right, Coded) or len(table) * right.n_columns > len(cells):
        return cross_gram(Dense(left.to_dense()), right, weights)
    pairs = Polynomials(right.codes * len(table) + cells, offsets, table)
    moments = pairs.moments(left.scaled(right.scaled(weights))[None], (right.n_columns + 1) * len(table))
    product: Array = (moments.reshape(right.n_columns + 1, -1)[1:] @ table.reshape(-1, left.n_columns)).T
    return product


def is_dense(part: Part) -> bool:
    """Whether a block holds every entry."""
    return isinstance(part, Dense) or (isinstance(part, Piecewise) and not part.compiled)


def mapped(part: Part, function: Entrywise) -> Part:
    if not isinstance(part, Piecewise):
        return part.mapped(function)
    return part.squared() if function is np.square else Dense(function(part.to_dense()))


def _left_product(values: Array, matrix: Array) -> Array:
    """values @ matrix, with neither a copy of the matrix nor the GIL."""
    if matrix.flags.forc:
        product: Array = np.dot(values, matrix)
        return product
    # `dot` would copy these rows of a column-major array. As a batch, `matmul` lets go of the GIL.
    batches = _MATMUL_GIL_THRESHOLD // max(matrix.shape[1], 1) + 1
    length = len(matrix) // batches
    if values.ndim > 1 or batches == 1 or length == 0:
        return values @ matrix
    end = batches * length
    batched = values[:end].reshape(batches, 1, length) @ matrix[:end].reshape(batches, length, -1)
    return np.asarray(batched.sum(axis=(0, 1)) + values[end:] @ matrix[end:])
