"""Tables and matrices in memory, whichever library holds them."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from maxpost.designs.parts import Dense, Sparse
from maxpost.errors import InputError, unknown
from maxpost.tables.columns import Labels, as_array, is_from, read_cells
from maxpost.tables.times import Times, from_objects, kind_of, read_time

# A sparse matrix this small, or this full, is quicker to use as a dense one.
_FEW_CELLS = 20_000
_MOSTLY_FULL = 0.5


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns, each fetched as its own library holds it."""

    names: Sequence[str]
    n_rows: int
    fetch: Callable[[int], Any]
    index: Any = None
    """The row labels of a pandas table."""
    index_names: Sequence[str] = ()
    """The columns in which an Arrow table stores such labels."""

    @cached_property
    def _places(self) -> dict[str, int]:
        places = {name: place for place, name in enumerate(self.names)}
        if len(places) < len(self.names):
            places.update((name, -1) for name, count in Counter(self.names).items() if count > 1)
        return places

    def column(self, name: str) -> Any:
        if name not in self._places:
            raise unknown("column", name, self.names)
        if self._places[name] < 0:
            raise InputError(f"More than one column is named {name!r}. Rename all but one.")
        return self.fetch(self._places[name])


def as_table(data: Any) -> Table | None:
    """None if the data have no named columns. A name that is not text is written as text."""
    if isinstance(data, np.ndarray):
        return _from_mapping({name: data[name] for name in data.dtype.names}) if data.dtype.names else None
    if isinstance(data, Table):
        return data
    if isinstance(data, Mapping) and not hasattr(data, "tocsr"):  # a sparse DOK matrix is a dict too
        return _from_mapping(data)
    if isinstance(data, list | tuple):
        return _from_records(data) if data and all(isinstance(row, Mapping) for row in data) else None
    if is_from("pandas", data) and hasattr(data, "columns"):
        labels = data.columns.tolist()
        return Table([str(label) for label in labels], len(data), lambda at: data[labels[at]], data.index)
    if is_from("polars", data) and hasattr(data, "collect_schema"):
        frame = data.collect() if hasattr(data, "collect") else data
        return Table(frame.columns, len(frame), frame.to_series)
    if is_series(data):
        name = getattr(data, "name", None)
        return None if name in (None, "") else _from_mapping({name: data})
    if hasattr(data, "__arrow_c_stream__"):
        import pyarrow as pa

        table = data if isinstance(data, pa.Table) else pa.table(data)
        return Table(table.column_names, table.num_rows, table.column, None, stored_index(table.schema))
    return None


def stored_index(schema: Any) -> list[str]:
    """The columns of an Arrow schema that pandas or Dask wrote to hold a table's index."""
    listed = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in schema.names if name in listed or is_unnamed_index(name)]


def declared_by_pandas(schema: Any, aspect: str, *types: str) -> set[str]:
    """The columns that had one of these types when pandas wrote them."""
    columns = (schema.pandas_metadata or {}).get("columns", ())
    return {column.get("field_name") for column in columns if column.get(aspect) in types}


def is_unnamed_index(name: str) -> bool:
    """These names outlive the metadata, as when Polars reads the file."""
    return name.startswith(("__index_level_", "__null_dask_index__"))


def places_in_any_case(headings: Sequence[str], names: Iterable[str]) -> dict[str, list[int]]:
    """Where each name stands. A heading in another letter case will do, if only one fits."""
    places: dict[str, list[int]] = {}
    for at, heading in enumerate(headings):
        places.setdefault(heading.casefold(), []).append(at)
    alike = {name: places.get(name.casefold(), []) for name in names if name}
    return {name: [at for at in near if headings[at] == name or len(near) == 1] for name, near in alike.items()}


def in_case_of(headings: Sequence[str], names: Iterable[str]) -> tuple[str, ...]:
    """The headings, each as written by the one name that means it."""
    meant: dict[int, str] = {}
    for name, places in places_in_any_case(headings, names).items():
        meant |= {at: headings[at] if at in meant else name for at in places}
    return tuple(meant.get(at, heading) for at, heading in enumerate(headings))


def is_series(values: object) -> bool:
    """Whether this is one column of a table library, where a gap means a missing value."""
    return type(values).__name__ in ("Series", "ChunkedArray") or (
        is_from("pyarrow", values) and hasattr(values, "null_count")
    )


def shared_index(named: Iterable[tuple[str, Any]], index: Any = None) -> Any:
    """The row labels of the pandas objects among these. They must agree, as rows are paired by position."""
    for name, values in named:
        if isinstance(values, dict):
            index = shared_index(((name, column) for column in values.values()), index)
        if isinstance(values, np.ndarray) or not (is_from("pandas", values) and hasattr(values, "index")):
            continue
        if index is None:
            index = values.index
        elif len(index) == len(values) and not index.equals(values.index):
            raise InputError(
                f"The index of {name} differs from that of the other data, so their rows may not belong "
                "together. Align it with .loc[table.index], or pass .to_numpy() to pair rows by position."
            )
    return index


def as_matrix(data: Any, *, may_densify: bool = True) -> Dense | Sparse:
    """The columns of an array or a sparse matrix. A numeric array is neither copied nor scanned."""
    if type(data) is np.ndarray:
        values = data
    elif "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data):
        return _from_sparse(data, may_densify)
    elif np.ma.is_masked(data):
        row = np.argwhere(np.ma.getmaskarray(np.ma.atleast_1d(data)))[0, 0]
        raise InputError(f"X has a masked value in row {row}. Leave out such rows, or fill them in.")
    else:
        values = as_array(data, "X")
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2:
        found = f"the shape {values.shape}" if values.ndim else f"the type {type(data).__name__}"
        raise InputError(f"X must be a table, or an array of shape (rows, columns); it has {found}.")
    return Dense(values if values.dtype.kind in "biuf" else _as_numbers(values))


def _as_numbers(values: Any) -> Any:
    numbers = np.empty(values.shape, order="F")
    for place in range(values.shape[1]):
        column, missing = read_cells(values[:, place], f"Column {place} of X")
        if isinstance(column, Labels) and all(kind_of(read_time(text)) == "date" for text in column.levels):
            column = from_objects(list(map(read_time, column.levels)))[column.codes]
        if isinstance(column, Times):
            rows = np.arange(len(column)) if missing is None else np.flatnonzero(~missing)
            times, column = column[rows], np.full(len(column), np.nan)
            column[rows] = times.numbers() if len(rows) else []
        if not isinstance(column, np.ndarray):
            raise InputError(
                f"Column {place} of X holds {column.levels[0]!r}, which is not a number. "
                "Pass a table, such as a DataFrame or a dict of columns, to use text as categories."
            )
        numbers[:, place] = column if missing is None else np.where(missing, np.nan, column)
    return numbers


def _from_sparse(data: Any, may_densify: bool) -> Dense | Sparse:
    from scipy import sparse

    if data.dtype.kind not in "biuf" or data.ndim > 2:
        raise InputError(f"X must be a matrix of real numbers; it is {data.dtype}, of shape {data.shape}.")
    if data.ndim == 1:
        data = data.tocoo().reshape(-1, 1)
    # SciPy's own conversions may sort the user's matrix in place, and add duplicates in a narrow type.
    if data.format in ("csr", "csc"):
        build = sparse.csr_array if data.format == "csr" else sparse.csc_array
        entries = data.data.astype(float, copy=False), data.indices, data.indptr
        matrix = build(entries, shape=data.shape).tocsr()
    else:
        listed = data.tocoo()
        matrix = sparse.csr_array((listed.data.astype(float, copy=False), listed.coords), shape=data.shape)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    cells = matrix.shape[0] * matrix.shape[1]
    if may_densify and (cells <= _FEW_CELLS or matrix.nnz > _MOSTLY_FULL * cells):
        return Dense(matrix.toarray())
    return Sparse(matrix)


def _from_mapping(data: Mapping[Any, Any]) -> Table:
    """A single value stands for every row."""
    names, columns = [str(name) for name in data], list(computed(data).values())
    lengths = [None if is_single(column) else len(column) for column in columns]
    n_rows = next((length for length in lengths if length is not None), 1)
    for name, length in zip(names, lengths, strict=True):
        if length not in (None, n_rows):
            first = names[lengths.index(n_rows)]
            raise InputError(f"Column {name!r} has {length:,} rows, but column {first!r} has {n_rows:,}.")
    index = shared_index((f"column {name!r}", column) for name, column in zip(names, columns, strict=True))
    return Table(names, n_rows, lambda at: [columns[at]] * n_rows if lengths[at] is None else columns[at], index)


def _from_records(rows: Sequence[Mapping[Any, Any]]) -> Table:
    names = dict.fromkeys(name for row in rows for name in row)
    return _from_mapping({name: [row.get(name) for row in rows] for name in names})


def is_single(value: object) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def computed(named: Mapping[Any, Any], beside: str | None = None) -> dict[Any, Any]:
    """With the Dask collections among the values brought into memory, their rows still paired with the others'."""
    if not (lazy := {name: values for name, values in named.items() if is_lazy(values)}):
        return dict(named)
    from maxpost.tables.partitions import computed_together

    others = [name for name, values in named.items() if name not in lazy and not is_single(values)]
    return {**named, **computed_together(lazy, [beside] if beside else others)}


def is_lazy(value: object) -> bool:
    """Whether this is a Dask collection."""
    return hasattr(type(value), "__dask_graph__")
