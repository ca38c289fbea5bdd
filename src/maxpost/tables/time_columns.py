"""Which of a chunk's columns count as dates or durations, though they came as text, labels or numbers."""

import numpy as np

from maxpost.errors import InputError
from maxpost.tables.chunks import Chunk, ChunkRequest
from maxpost.tables.columns import Column, Labels, as_labels
from maxpost.tables.times import YEARS, Times, TimeType, from_numbers, from_objects, kind_of, read_time


def settle_times(chunk: Chunk, request: ChunkRequest) -> None:
    """A fitted model gets its columns as it knew them. A fit reads labels as times where it computes with them."""
    for name, column in chunk.columns.items():
        if wanted := request.times.get(name):
            times = _as_times(chunk, name, column, wanted)
            # An hour's doubt hardly moves a trend, but makes another level.
            if len(wanted.offsets) > 1 and times.type.zone is None and name in request.categories:
                raise InputError(
                    f"Column {name!r} has dates without an offset from UTC, and the fit's had several, so their levels "
                    "are in doubt. Write each with its offset, as in '2024-03-31 09:30+02:00', or give them a time "
                    "zone."
                )
            chunk.columns[name] = times.as_type(wanted)
        elif name in request.times:
            if isinstance(column, Times):
                chunk.columns[name] = as_labels(column)
        elif isinstance(column, Labels) and name in request.computed_with and (first := _first_time(column)):
            chunk.columns[name] = _as_times(chunk, name, column, first.type)


def _first_time(column: Labels) -> Times | None:
    time = read_time(column.first) if isinstance(column.first, str) else None
    return column.times or (None if time is None else from_objects([time]))


def _as_times(chunk: Chunk, name: str, column: Column, wanted: TimeType) -> Times:
    is_date = wanted.kind == "date"
    example = "'2024-03-31' or '2024-03-31 09:30'" if is_date else "'1 days 09:30:00' or '09:30:00'"
    remedy = f", but must hold {wanted.noun}. Convert it, or write them as {example}."
    if isinstance(column, Labels) and column.times is not None:
        column = column.times[column.codes]
    elif isinstance(column, Labels) and isinstance(column.first, str):
        used = as_labels(column.codes)
        times = [read_time(column.levels[code], wanted.period) for code in used.levels]
        wrong = np.array([time is None or (kind_of(time) == "date") != is_date for time in times])
        if wrong.any():
            row = wrong.take(used.codes).argmax()
            raise chunk.fault(f"Column {name!r} is {column[row:].first!r}", row, remedy)
        column = from_objects(times)[used.codes]
    elif not isinstance(column, Times):
        values = column.numbers() if isinstance(column, Labels) else column.astype(float)
        if is_date and (outside := (values < YEARS[0]) | (values >= YEARS[1])).any():
            raise chunk.fault(f"Column {name!r} is {values[outside.argmax()]:.15g}", outside.argmax(), remedy)
        column = from_numbers(values, wanted)
    if column.is_date != is_date:
        raise InputError(f"Column {name!r} holds {column.type.noun}{remedy}")
    return column
