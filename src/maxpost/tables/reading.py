"""A table's columns and the values beside it, as a chunk without the incomplete rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.designs.parts import Dense, Sparse
from maxpost.errors import InputError
from maxpost.tables.chunks import GROUPINGS, NUMERIC, OF_RESPONSE, OPEN_ENDS, Chunk, ChunkRequest
from maxpost.tables.columns import Column, Labels, MaskedColumn, as_array, read_cells
from maxpost.tables.containers import Table, as_table, is_series, is_single, shared_index
from maxpost.tables.time_columns import settle_times
from maxpost.tables.times import Times
from maxpost.threads import map_threads

_CELLS_WORTH_THREADS, _NUMBERS_WORTH_THREADS = 200_000, 2_000_000
_RANGES: dict[str, tuple[Callable[[Array], BoolArray], str]] = {
    "weights": (lambda values: values < 0, "Weights count rows, so they must be 0 or more."),
    "precision": (lambda values: values <= 0, "A precision must be above 0. Leave out such rows."),
    "trials": (lambda values: (values < 0) | (values != np.rint(values)), "Trials must be whole numbers, 0 or more."),
}


def read_chunk(
    data: Table | Dense | Sparse,
    request: ChunkRequest,
    given: Mapping[str, Any],
    first: int = 0,
    partition: int | None = None,
) -> Chunk:
    """`given` has the values of the roles that were not given by name."""
    open_ends: dict[str, BoolArray] = {}
    if isinstance(data, Table):
        chunk = Chunk(data.n_rows, {}, {}, None, first, partition)
        shared_index(given.items(), data.index)
        gaps = _read_columns(chunk, data, request, open_ends)
    else:
        n_rows = len(data.values) if isinstance(data, Dense) else data.matrix.shape[0]
        chunk, gaps = Chunk(n_rows, {}, {}, data, first, partition), None
        if len(given) > 1:
            shared_index(given.items())
    array_gaps = {}
    for role, values in given.items():
        end = role if role in request.ends else None
        chunk.roles[role], missing = _checked(chunk, role, _read_role(role, values, chunk.n_rows), end)
        if missing is None:
            continue
        if end:
            open_ends[end] = missing
        elif chunk.matrix is None and (is_series(values) or as_table(values)):
            gaps = _either(gaps, missing)
        else:
            array_gaps[role] = missing
    if len(open_ends) == len(OPEN_ENDS) and (unknown := open_ends["y"] & open_ends["upper"]).any():
        if chunk.matrix is None:
            gaps = _either(gaps, unknown)
        else:
            array_gaps["y"] = unknown
    for role, missing in array_gaps.items():
        if (unexcused := missing if gaps is None else missing & ~gaps).any():
            remedy = ". Leave out such rows, or pass columns of a table, whose incomplete rows are dropped."
            raise chunk.fault(f"{role} is missing or NaN", unexcused.argmax(), remedy)
    chunk.roles |= {f"open {role}": is_open for role, is_open in open_ends.items()}
    if gaps is not None or len(chunk.roles) > ("y" in chunk.roles):
        for role in [role for role in chunk.roles if role in NUMERIC]:
            chunk.roles[role] = _as_numbers(chunk, request, role, chunk.roles[role], gaps)
        chunk = _complete(chunk, gaps)
    if chunk.n_rows and chunk.columns:
        settle_times(chunk, request)
    for role in request.ends:
        chunk.roles[role] = _end(chunk, request, role)
    for role, compute in request.computed.items():
        if role not in request.ends:
            column = compute(chunk) if chunk.n_rows else np.empty(0)
            chunk.roles[role] = _as_numbers(chunk, request, role, column) if role in NUMERIC else column
    return chunk


def _read_columns(
    chunk: Chunk, table: Table, request: ChunkRequest, open_ends: dict[str, BoolArray]
) -> BoolArray | None:
    """Gives the rows with a gap. One in a column that serves only an end of the response goes to `open_ends`."""
    ends = {name: role for role, names in request.ends.items() for name in names if name not in request.needed}

    def read(item: tuple[str, Any]) -> MaskedColumn:
        name = f"Column {item[0]!r}"
        return _checked(chunk, name, read_cells(item[1], name), ends.get(item[0]))

    names = request.names
    items = [(name, table.column(name)) for name in names]
    threaded = table.n_rows > 20_000 and _are_worth_threads([column for _, column in items], table.n_rows)
    cells = dict(zip(names, map_threads(read, items) if threaded else map(read, items), strict=True))
    chunk.columns = {name: cells[name].column for name in request.columns}
    chunk.roles = {role: cells[name].column for role, name in request.named.items()}
    gaps = None
    for name, (_, missing) in cells.items():
        if missing is not None and name in ends:
            open_ends[ends[name]] = _either(open_ends.get(ends[name]), missing)
        elif missing is not None:
            chunk.blank += (name,) * bool(missing.all())
            gaps = _either(gaps, missing)
    return gaps


def _are_worth_threads(columns: list[Any], n_rows: int) -> bool:
    """NumPy's numbers are only looked over, and a single column of another kind cannot be shared out."""
    others = sum(getattr(getattr(column, "dtype", None), "kind", "O") not in ("b", "i", "u", "f") for column in columns)
    return n_rows * len(columns) > (_CELLS_WORTH_THREADS if others > 1 else _NUMBERS_WORTH_THREADS)


def _either(gaps: BoolArray | None, missing: BoolArray) -> BoolArray:
    return missing if gaps is None else gaps | missing


def _end(chunk: Chunk, request: ChunkRequest, role: str) -> Array:
    """One end of the response, infinite where it is open. Only the other rows are looked at."""
    is_open: Any = chunk.roles.pop(f"open {role}", np.zeros(chunk.n_rows, bool))
    values = np.full(chunk.n_rows, OPEN_ENDS[role])
    if not is_open.all():
        used = {name: chunk.columns[name] for name in request.ends[role] if name in chunk.columns}
        closed = replace(chunk, columns=used, matrix=None).only(~is_open)
        column = request.computed[role](closed) if role in request.computed else closed.roles[role]
        values[~is_open] = _as_numbers(closed, request, role, column)
    return values


def _read_role(role: str, values: Any, n_rows: int) -> MaskedColumn:
    if type(values) is np.ndarray and values.ndim == 1:
        cells = read_cells(values, role)
    elif is_single(values):
        if role in ("y", *GROUPINGS) or np.asarray(values).dtype.kind not in "biuf":
            raise InputError(f"{role} must have a value for each row; got {values!r:.80}.")
        cells = MaskedColumn(np.full(n_rows, values, float))
    else:
        cells = _read_response(values) if role == "y" else read_cells(values, role)
    if len(cells.column) != n_rows:
        raise InputError(f"{role} has {len(cells.column):,} rows, but the data have {n_rows:,}.")
    return cells


def _read_response(values: Any) -> MaskedColumn:
    """Unlike other roles, it may be a matrix with a column for each class."""
    if is_series(values):
        return read_cells(values, "y")
    table = None if isinstance(values, Mapping) and not values else as_table(values)
    if table is None:
        if hasattr(values, "toarray"):
            values = values.toarray()
        elif not hasattr(values, "ndim"):
            values = as_array(values, "y")
        if values.ndim != 2 or values.shape[1] < 2:
            return read_cells(values, "y")
        if type(values) is np.ndarray and values.dtype.kind in "biuf":
            return MaskedColumn(values)
        columns: list[Any] = [read_cells(column, "y") for column in np.ma.asarray(values).T]
    else:
        columns = [read_cells(table.fetch(place), "y") for place in range(len(table.names))]
    if len(columns) == 1:
        return MaskedColumn(*columns[0])
    if not columns or not all(isinstance(column, np.ndarray) for column, _ in columns):
        raise InputError("y must be one column, or a matrix of class probabilities or counts.")
    filled = [np.where(False if gaps is None else gaps, np.nan, column) for column, gaps in columns]
    return MaskedColumn(np.column_stack(filled))


def _checked(chunk: Chunk, name: str, cells: MaskedColumn, end: str | None = None) -> MaskedColumn:
    """Refuse infinity, but at an open `end`, and count NaN as missing. A column without gaps gets no mask."""
    column, missing = cells
    if isinstance(column, np.ndarray) and column.dtype.kind == "f" and not np.isfinite(column).all():
        by_row = column.reshape(len(column), -1)
        by_row = np.where(by_row == OPEN_ENDS[end], np.nan, by_row) if end else by_row
        infinite = np.isinf(by_row).any(axis=1) & (True if missing is None else ~missing)
        if infinite.any():
            raise chunk.fault(f"{name} is infinite", infinite.argmax(), ". Correct or leave out such rows.")
        not_numbers: Any = np.isnan(by_row).any(axis=1)
        return MaskedColumn(column, _either(missing, not_numbers))
    return cells if missing is None or missing.any() else MaskedColumn(column)


def _as_numbers(chunk: Chunk, request: ChunkRequest, role: str, column: Column, gaps: BoolArray | None = None) -> Array:
    name = f"The {role} column {request.named[role]!r}" if role in request.named else role
    name = "The response" if role == "y" else name
    if isinstance(column, Times):
        if column.is_date:
            remedy = " Subtract the date on which time starts, as in I(end - start)." * (role in ("y", *OF_RESPONSE))
            raise InputError(f"{name} must hold numbers or durations, but holds dates.{remedy}")
        column = column.numbers()
    elif isinstance(column, Labels):
        if len(column) and (gaps is None or not gaps.all()):
            raise InputError(f"{name} must hold numbers, but holds labels such as {column.levels[0]!r}.")
        column = np.zeros(len(column))
    if column.ndim > 1:
        raise InputError(f"{name} has {column.shape[1]} columns, but a censored one must be a single column.")
    values = column.astype(float, copy=False)
    if role in _RANGES:
        out_of_range, requirement = _RANGES[role]
        wrong = out_of_range(values) if gaps is None else out_of_range(values) & ~gaps
        if wrong.any():
            raise chunk.fault(f"{name} is {values[wrong.argmax()]:g}", wrong.argmax(), f". {requirement}")
    return values


def _complete(chunk: Chunk, gaps: BoolArray | None) -> Chunk:
    """Drop the incomplete rows, and see that a row of weight 0 counts for nothing."""
    counted = None if chunk.weights is None or chunk.weights.all() else chunk.weights != 0
    if gaps is not None:
        chunk.dropped = int(np.count_nonzero(gaps if counted is None else gaps & counted))
        counted = ~gaps if counted is None else counted & ~gaps
    if counted is None:
        return chunk
    if chunk.matrix is None or not counted.any():
        return chunk.only(counted)
    # To spare a copy of X, such a row stays, and borrows all but its weight from a row that counts.
    donors = np.where(counted, np.arange(chunk.n_rows), counted.argmax())
    chunk.roles = {role: own if role == "weights" else own[donors] for role, own in chunk.roles.items()}
    return chunk


def rows_of(given: Mapping[str, Any], start: int, stop: int) -> dict[str, Any]:
    """The stretch of each role's values that goes with one chunk of a larger table."""
    return {
        role: values if is_single(values) else getattr(values, "iloc", values)[start:stop]
        for role, values in given.items()
    }


def check_lengths(given: Mapping[str, Any], n_rows: int, *, so_far: bool = False) -> None:
    for role, values in given.items():
        if not is_single(values) and (len(values) < n_rows if so_far else len(values) != n_rows):
            count = "more" if so_far else f"{n_rows:,}"
            raise InputError(f"{role} has {len(values):,} rows, but the data have {count}.")
