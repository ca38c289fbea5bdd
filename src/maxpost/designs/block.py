"""One row block of a design, gathered for arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, Self, TypeAlias

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.design import Design
from maxpost.designs.parts import Coded, Dense, Entrywise, Ones, Part, Sparse, cross_gram, is_dense, mapped, own_gram
from maxpost.designs.sources import ThreadedBlocks

Places: TypeAlias = slice | IntArray

# Up to this many cells, the cost of a product is all in the call, so one plain matrix is quickest.
TINY_CELLS = 2**16
_KERNEL_COLUMNS = 1024
# With more levels than this, a look at their coefficients costs nothing beside a product.
_MANY_LEVELS = 400


@dataclass(frozen=True, eq=False)
class Block:
    """Float64 parts, each with the places of its columns. Shapes are as in `parts`."""

    n_rows: int
    n_columns: int
    pieces: tuple[tuple[Places, Part], ...]

    @classmethod
    def gather(cls, design: Design, centre: Array | None = None, subtract: bool = False) -> Self:
        """The design's columns less `centre`, which is 0 but for dense columns.

        One float64 array is used where it lies, and centred inside the products. That loses as many
        digits as the centre has over the spread; `subtract` makes a copy instead.
        """
        n_rows, n_columns = design.n_rows, design.n_columns
        placed: list[tuple[slice, Part]] = [(slice(0, 1), Ones(n_rows))] if design.intercept else []
        placed += zip(design.spans, design.parts, strict=True)
        tiny = n_rows * n_columns <= TINY_CELLS
        dense = [(span, part) for span, part in placed if tiny or is_dense(part)]
        pieces: list[tuple[Places, Part]] = [
            (span, _for_arithmetic(part)) for span, part in placed if not (tiny or is_dense(part))
        ]
        if dense:
            places = _joined([span for span, _ in dense])
            shift = None if centre is None else centre[places]
            arrays = [part.to_dense() for _, part in dense]
            if len(arrays) == 1 and not (tiny or subtract) and _suits_blas(arrays[0]):
                pieces.append((places, Dense(arrays[0], shift)))
            else:
                pieces.append((places, Dense(_copied(arrays, shift))))
        return cls(n_rows, n_columns, tuple(pieces))

    def matvec(self, coefficients: Array) -> Array:
        total = None
        for places, part in reversed(self.pieces):
            if isinstance(part, Coded) and part.n_columns > _MANY_LEVELS and not coefficients[..., places].any():
                continue  # as at a start
            product = part.matvec(coefficients[..., places])
            if total is None and not isinstance(part, Ones):
                total = product
            elif total is None:
                total = np.repeat(product, self.n_rows, axis=-1)
            else:
                total += product
        return np.zeros((*coefficients.shape[:-1], self.n_rows)) if total is None else total

    def rmatvec(self, values: Array) -> Array:
        if len(self.pieces) == 1:
            return self.pieces[0][1].rmatvec(values)
        product = np.empty((*values.shape[:-1], self.n_columns))
        for places, part in self.pieces:
            product[..., places] = part.rmatvec(values)
        return product

    def squared(self) -> Self:
        """Each entry squared. Its `rmatvec` is the diagonal of the Gram matrix."""
        return self.mapped(np.square)

    def mapped(self, function: Entrywise) -> Self:
        pieces = tuple((places, mapped(part, function)) for places, part in self.pieces)
        return type(self)(self.n_rows, self.n_columns, pieces)

    def to_dense(self, rows: slice = slice(None)) -> Array:
        dense = np.empty((len(range(self.n_rows)[rows]), self.n_columns))
        for places, part in self.pieces:
            dense[:, places] = part.take(rows).to_dense()
        return dense

    def gram(self, weights: Array, dtype: type = float) -> Array:
        """Xᵀ · diag(weights) · X. With float32 as `dtype` it is quicker, and good for a preconditioner."""
        if len(self.pieces) == 1:
            return own_gram(self.pieces[0][1], weights, dtype)
        gram = np.empty((self.n_columns, self.n_columns))
        for places, part in self.pieces:
            gram[_cells(places, places)] = own_gram(part, weights, dtype)
        for (rows, left), (columns, right) in combinations(self.pieces, 2):
            gram[_cells(rows, columns)] = cross = cross_gram(left, right, weights)
            gram[_cells(columns, rows)] = cross.T
        return gram

    def cross(self, other: Part, weights: Array) -> Array:
        """Xᵀ · diag(weights) · other."""
        cross = np.empty((self.n_columns, other.n_columns))
        for places, part in self.pieces:
            cross[places] = cross_gram(part, other, weights)
        return cross

    def to_sparse(self) -> Any:
        from scipy.sparse import csr_array, hstack

        parts = [
            part.to_sparse() if isinstance(part, Sparse | Coded) else csr_array(part.to_dense())
            for _, part in self.pieces
        ]
        places = np.concatenate([np.arange(self.n_columns)[places] for places, _ in self.pieces])
        joined = hstack(parts, format="csr")
        joined.indices = places.astype(joined.indices.dtype)[joined.indices]
        return joined

    def kernel(self, weights: Array) -> Array:
        """X · diag(weights) · Xᵀ, for a few rows."""
        kernel = np.zeros((self.n_rows, self.n_rows))
        for places, part in self.pieces:
            if isinstance(part, Sparse | Coded):
                kernel += own_gram(Sparse(part.to_sparse().T.tocsr()), weights[places])
                continue
            chunks = [slice(start, start + _KERNEL_COLUMNS) for start in range(0, part.n_columns, _KERNEL_COLUMNS)]
            dense = part if isinstance(part, Dense) else Dense(part.to_dense())
            kernel += ThreadedBlocks[slice](chunks).total(partial(_dense_kernel, dense, weights[places]))[0]
        return kernel

    def select(self, columns: IntArray) -> Self:
        """Only these columns, which are in ascending order."""
        position = np.full(self.n_columns, -1)
        position[columns] = np.arange(len(columns))
        pieces = []
        for places, part in self.pieces:
            kept = np.flatnonzero(position[places] >= 0)
            if len(kept):
                chosen = part.select(kept) if len(kept) < part.n_columns else part
                pieces.append((_as_slice(position[places][kept]), chosen))
        return type(self)(self.n_rows, len(columns), tuple(pieces))

    def replace(self, columns: IntArray, values: Array) -> Self:
        """With `values`, shape (rows, len(columns)), in the place of these columns."""
        others = np.delete(np.arange(self.n_columns), columns)
        pieces = [(others[places], part) for places, part in self.select(others).pieces]
        return type(self)(self.n_rows, self.n_columns, (*pieces, (columns, Dense(values))))

    def part(self, columns: IntArray) -> Part:
        """These columns, which are among those of one of the design's parts."""
        if not len(columns):
            return Coded(np.zeros(self.n_rows, np.intp), 0)
        span = _as_slice(columns)
        for places, part in self.pieces:
            if isinstance(places, slice) and isinstance(span, slice) and places == span:
                return part
        [(_, part)] = self.select(columns).pieces
        return part


def _dense_kernel(part: Dense, weights: Array, columns: slice) -> tuple[Array]:
    values = part.values[:, columns] if part.centre is None else part.values[:, columns] - part.centre[columns]
    return (own_gram(Dense(values.T), weights[columns]),)


def _suits_blas(values: Array) -> bool:
    return values.dtype == np.float64 and values.flags.aligned and 8 in values.strides and min(values.strides) > 0


def _copied(arrays: Sequence[Array], shift: Array | None) -> Array:
    if len(arrays) == 1:
        copy = np.array(arrays[0], float, order="K")
    else:
        shape = len(arrays[0]), sum(array.shape[1] for array in arrays)
        copy = np.concatenate(arrays, axis=1, out=np.empty(shape, order="F"))
    if shift is not None:
        copy -= shift
    return copy


def _for_arithmetic(part: Part) -> Part:
    if isinstance(part, Coded):
        return Coded(part.codes.astype(np.intp, copy=False), part.n_columns, part.values)
    if isinstance(part, Sparse):
        return Sparse(part.matrix.astype(float, copy=False))
    return part


def _joined(spans: Sequence[slice]) -> Places:
    if sum(span.stop - span.start for span in spans) == spans[-1].stop - spans[0].start:
        return slice(spans[0].start, spans[-1].stop)
    return np.concatenate([np.arange(span.start, span.stop) for span in spans])


def _as_slice(ascending: IntArray) -> Places:
    first, last = int(ascending[0]), int(ascending[-1])
    return slice(first, last + 1) if last - first + 1 == len(ascending) else ascending


def _cells(rows: Places, columns: Places) -> tuple[Places, Places]:
    return (rows, columns) if isinstance(rows, slice) or isinstance(columns, slice) else (rows[:, None], columns)
