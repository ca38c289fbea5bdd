"""What each column of a table tells about a target."""

from functools import cached_property
from itertools import pairwise
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, IntArray
from maxpost.blocks import BLOCK, map_blocks, row_blocks
from maxpost.designs.parts import Sparse
from maxpost.errors import InputError
from maxpost.information.discrete.beyond_chance import Values, best_reading, classes_of
from maxpost.information.inputs.alignment import in_order_of
from maxpost.information.inputs.tally import count_cells
from maxpost.information.measured.estimators import measured_information
from maxpost.information.measured.variables import Part
from maxpost.information.units import nats_per_unit
from maxpost.tables.columns import Labels, as_array, read_cells
from maxpost.tables.containers import Table, as_matrix, as_table, computed

# Bins lose a share of the figure. From here on, in nats, that is more than the noise of nearest neighbours.
_STRONG = 0.2
# With so many rows to each value of the target, neighbours are found within it, which is far quicker.
_ROWS_TO_A_CLASS = 30
# Columns are taken together until they have so many entries.
_ENTRIES_AT_ONCE = 2 * BLOCK


def feature_information(X: Any, y: Any, *, base: float | None = None) -> Any:
    """The information about `y` in each column of `X`, beyond what it would score if it were shuffled.

    It is a score function for scikit-learn's `SelectKBest`. Nothing is random, and there is nothing to set.

    Args:
        X: An array, a sparse matrix, or a table of numbers, text and dates. A gap counts as a value of its own.
        y: Labels or numbers, one for each row.
        base: 2 gives bits.

    Returns:
        Nats, never below 0: a Series by column for a table, else an array.
    """
    unit = nats_per_unit(base)
    X, y = computed({"X": X, "y": y}).values()
    table = as_table(X)
    target = _Target(in_order_of(X, y, "X and y"))
    if table is None and not hasattr(X, "tocsc"):
        X = X if np.ma.isMaskedArray(X) else as_array(X, "X")
        if X.ndim not in (1, 2):
            raise InputError(
                f"X must be a table, or an array of shape (rows, columns); it has the shape {X.shape}. "
                "For a file, read it first, or run `maxpost info`."
            )
        X = X[:, None] if X.ndim == 1 else X
    if (rows := X.shape[0] if table is None else table.n_rows) != target.values.n:
        raise InputError(f"X has {rows:,} rows and y has {target.values.n:,}. Pass one value of y for each row.")
    if table is not None:
        import pandas as pd

        names = X.columns if hasattr(X, "axes") and X.ndim == 2 else table.names
        nats = pd.Series(_of_table(table, target) / unit, names, name="information")
        return nats.drop(list(table.index_names))
    return (_of_sparse(X, target) if hasattr(X, "tocsc") else _of_array(X, target)) / unit


class _Target:
    def __init__(self, y: Any) -> None:
        if isinstance(y, str):
            raise InputError(f"y must be the values themselves, such as X[{y!r}], and X the other columns.")
        keys, is_ordered = _keys(y, "y")
        if not len(keys):
            raise InputError("y is empty: there must be at least one row.")
        if (gaps := np.isnan(keys)).any():
            raise InputError(f"y has a missing value at position {gaps.argmax():,}. Leave such rows out of X and y.")
        self.values = _sorted(keys[None], [is_ordered])
        self.classes = classes_of(self.values)

    @cached_property
    def _codes(self) -> IntArray:
        return _codes(self.values, 0)

    def information(self, values: Values) -> Array:
        """By bins, whose noise is far less; and by neighbours too where bins would lose more than that."""
        nats, is_binned, is_target_binned = best_reading(values, self.classes)
        is_target_binned &= values.n < _ROWS_TO_A_CLASS * len(self.values.sizes)
        for column in np.flatnonzero((nats > _STRONG) & (is_binned | is_target_binned)).tolist():
            both = _codes(values, column), self._codes
            cells = count_cells([(codes, np.arange(codes.max() + 1)) for codes in both])
            sides = zip(cells.codes, cells.labels, (is_binned[column], is_target_binned[column]), strict=True)
            x, y = ([Part("", codes, len(ranks), ranks, "whole", bool(measured))] for codes, ranks, measured in sides)
            nats[column] = max(nats[column], measured_information(x, y, cells.counts))
        return nats


def _codes(values: Values, column: int) -> IntArray:
    """The rank of each row's value among those of its column."""
    first, last = values.columns.searchsorted([column, column + 1])
    entries = slice(*values.of_entry.searchsorted([first, last]))
    codes = np.full(values.n, 0 if values.unlisted is None else values.unlisted[column] - first)
    codes[values.rows[entries]] = values.of_entry[entries] - first
    return codes


def _keys(cells: Any, name: str) -> tuple[NDArray[Any], bool]:
    """A number for each row, NaN for a gap, and whether the order of those numbers means anything."""
    column, missing = read_cells(cells, name)
    if isinstance(column, Labels) and column.times is not None:
        column = column.times[column.codes]
    keys = column if isinstance(column, np.ndarray) else column.codes if isinstance(column, Labels) else column.values
    if keys.dtype.kind not in "bf":  # as floats, long identifiers and nanoseconds would tie
        keys = np.unique(keys, return_inverse=True)[1] if keys.dtype.itemsize == 8 and _is_long(keys) else keys
    keys = keys.astype(float)
    if missing is not None:
        keys[missing] = np.nan
    return keys, not isinstance(column, Labels)


def _is_long(keys: NDArray[Any]) -> bool:
    return keys.dtype.kind in "mM" or max(-int(keys.min(initial=0)), int(keys.max(initial=0))) > 2**53


def _sorted(keys: NDArray[Any], is_ordered: Any) -> Values:
    """From a row of keys for each column."""
    rows = keys.argsort(axis=1)
    width, n = keys.shape
    ordered = keys.take(rows + n * np.arange(width)[:, None]).ravel()
    columns, starts, is_whole = _distinct(ordered, n * np.arange(width + 1))
    sizes = np.diff(starts, append=len(ordered))
    of_entry = np.repeat(np.arange(len(sizes)), sizes)
    return Values(n, columns, sizes, of_entry, rows.ravel(), None, np.broadcast_to(is_ordered, width), is_whole)


def _distinct(ordered: NDArray[Any], bounds: IntArray) -> tuple[IntArray, IntArray, Any]:
    """The column and the first entry of each distinct value, and which columns have only whole numbers."""
    is_new = np.r_[True, (ordered[1:] != ordered[:-1]) & (ordered[:-1] == ordered[:-1])]  # gaps sort last
    is_new[bounds[:-1]] = True
    starts = np.flatnonzero(is_new)
    firsts = starts.searchsorted(bounds)
    columns, distinct = np.repeat(np.arange(len(bounds) - 1), np.diff(firsts)), ordered[starts]
    has_fraction = np.floor(distinct) < distinct if distinct.dtype.kind == "f" else np.zeros(len(starts), bool)
    return columns, starts, ~np.logical_or.reduceat(has_fraction, firsts[:-1])


def _joined(parts: list[Array]) -> Array:
    return np.concatenate([np.zeros(0), *parts])


def _of_array(X: NDArray[Any], target: _Target) -> Array:
    if X.dtype.kind not in "biuf" or np.ma.isMaskedArray(X):
        return _of_table(Table([str(at) for at in range(X.shape[1])], len(X), lambda at: X[:, at]), target)

    def of_columns(columns: slice) -> Array:
        return target.information(_sorted(np.ascontiguousarray(X[:, columns].T), True))

    return _joined(map_blocks(of_columns, row_blocks(X.shape[1], max(_ENTRIES_AT_ONCE // len(X), 1))))


def _of_table(table: Table, target: _Target) -> Array:
    def of_columns(columns: slice) -> Array:
        read = [_keys(table.fetch(at), f"Column {table.names[at]!r}") for at in range(columns.start, columns.stop)]
        keys, is_ordered = zip(*read, strict=True)
        return target.information(_sorted(np.array(keys), is_ordered))

    return _joined(map_blocks(of_columns, row_blocks(len(table.names), max(_ENTRIES_AT_ONCE // table.n_rows, 1))))


def _of_sparse(X: Any, target: _Target) -> Array:
    """Only the stored entries are sorted and counted."""
    matrix = cast(Sparse, as_matrix(X, may_densify=False)).matrix.tocsc()
    matrix.eliminate_zeros()
    n, width = matrix.shape

    def of_columns(span: tuple[int, int]) -> Array:
        bounds = matrix.indptr[span[0] : span[1] + 1]
        entries, stored, each = slice(bounds[0], bounds[-1]), np.diff(bounds), np.arange(len(bounds) - 1)
        # One more entry in each column stands for all its zeros.
        keys, rows = (
            np.r_[part[entries], np.full(len(each), end)] for part, end in ((matrix.data, 0), (matrix.indices, -1))
        )
        order = keys.argsort()
        order = order[
            np.r_[np.repeat(each, stored), each].astype(np.min_scalar_type(len(each)))[order].argsort(kind="stable")
        ]
        order = order[(rows[order] >= 0) | (stored < n)[np.maximum(order - len(keys) + len(each), 0)]]
        rows = rows[order]
        columns, starts, is_whole = _distinct(keys[order], np.r_[0, (stored + (stored < n)).cumsum()])
        sizes = np.diff(starts, append=len(rows))
        of_entry = np.repeat(np.arange(len(sizes)), sizes)
        zeros, unlisted = of_entry[rows < 0], np.zeros(len(each), np.intp)
        sizes[zeros], unlisted[stored < n] = n - stored[stored < n], zeros
        listed = of_entry[rows >= 0], rows[rows >= 0]
        return target.information(Values(n, columns, sizes, *listed, unlisted, np.ones(len(each), bool), is_whole))

    work = matrix.indptr + np.arange(width + 1) * max(len(classes.totals) for classes in target.classes)
    edges = np.unique(np.r_[work.searchsorted(np.arange(0, work[-1], _ENTRIES_AT_ONCE)), width])
    return _joined(map_blocks(of_columns, list(pairwise(edges.tolist()))))
