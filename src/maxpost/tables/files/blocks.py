"""What every format gives: blocks of rows that know where in the file they stand."""

import datetime
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from maxpost.errors import InputError, unknown
from maxpost.tables.files.dates import DATES, DURATIONS
from maxpost.tables.files.numbers import EXACT_INTEGERS, plain_numbers
from maxpost.tables.files.options import File
from maxpost.tables.files.storage import Stored
from maxpost.threads import map_ahead, thread_count

Job = Callable[[], "FileBlock"]

LABELS = pa.dictionary(pa.int32(), pa.string())
UNCALCULATED = "#UNCALCULATED!"  # in place of a formula whose value was never saved

_STORED = {float: pa.float64(), int: pa.float64(), bool: pa.bool_(), datetime.datetime: DATES, datetime.date: DATES}
_STORED |= {datetime.timedelta: DURATIONS, datetime.time: DURATIONS}
_MOST_PARSERS = 6  # one thread reads the file for them, so more would only hold more blocks in memory


class ReadAgainError(InputError):
    """A late row changed how the earlier ones are read. Whoever can forget them starts again."""


@dataclass
class FileBlock:
    """Consecutive rows of one file."""

    columns: dict[int, pa.Array]  # by position in the file
    source: "FileSource"
    lines: Any = None  # an array, where the format has lines
    cells_on: Any = None  # in a text file or a sheet, gives the whole row on a line
    ragged: Sequence[int] = ()  # the rows that are not as wide as the header
    first_row: int = 0  # how many rows of the file come before
    odd: dict[int, list[str]] = field(default_factory=dict)  # the rows that are empty or may be no data
    numbers: dict[int, pa.Array] = field(default_factory=dict)  # of the columns that needed no second look

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def where(self, row: int) -> str:
        number, file = f"row {self.first_row + row + 1:,}", self.source.stored.name
        return f"{number} of {file}" if self.lines is None else f"{number} (line {self.lines[row]:,} of {file})"


class FileSource(ABC):
    """One file in one format."""

    names: list[str]  # "" where a column has no name
    rows_estimate: int
    index: Sequence[str] = ()  # the columns that label the rows, and are variables only where they are named
    sep: str | None = None  # None where cells have types
    proofs: frozenset[str] = frozenset()  # what the first rows show of the marks in numbers

    def __init__(self, stored: Stored, file: File) -> None:
        self.stored, self.file = stored, file
        self.nulls = file.missing  # the texts that may come as null

    @property
    def mark(self) -> str:
        """The decimal mark that the file most likely uses."""
        return self.file.mark or ("," if self.sep not in (None, ",") and "decimal," in self.proofs else ".")

    @abstractmethod
    def jobs(self, positions: Sequence[int]) -> Iterator[Job]:
        """For each block, a function that parses it on any thread."""

    def blocks(self, positions: Sequence[int], *, with_empty: bool, numeric: Sequence[int] = ()) -> Iterator[FileBlock]:
        """The blocks that have rows of data."""
        rows = 0
        for parsed in self.parsed(positions, numeric):
            if len(block := self.data_of(parsed, with_empty)):
                block.first_row, rows = rows, rows + len(block)
                yield block

    def parsed(self, positions: Sequence[int], numeric: Sequence[int] = ()) -> Iterator[FileBlock]:
        """Plain numbers in the columns `numeric` are read on the parser's thread."""

        def parse(job: Job) -> FileBlock:
            block = job()
            block.numbers = {at: plain_numbers(block.columns[at], self.mark) for at in numeric if self.sep}
            block.odd = self.odd_rows(block)
            return block

        return map_ahead(parse, self.jobs(positions), min(thread_count(), _MOST_PARSERS))

    def odd_rows(self, block: FileBlock) -> dict[int, list[str]]:
        return {}

    def data_of(self, block: FileBlock, with_empty: bool) -> FileBlock:
        return block

    def lacking(self, name: str) -> InputError:
        return unknown(f"column in {self.stored.name} called", name, filter(None, self.names))


def typed_cells(values: Sequence[Any]) -> pa.Array:
    """Excel's or JSON's cells: the `value` of those of the commonest type but text, and the `text` of the others."""
    counts = Counter(map(type, values))
    if (kind := _STORED.get(max(counts, key=lambda each: counts[each] * (each in _STORED)))) is None:
        return pa.array(values if counts.keys() <= {str, type(None)} else map(as_text, values), pa.string())
    held, texts = values, pa.nulls(len(values), pa.string())
    if not counts.keys() <= {float, type(None)}:
        held = [_held(value) if _STORED.get(type(value)) == kind else None for value in values]
        texts = [
            None if value is None or kept is not None else as_text(value)
            for value, kept in zip(values, held, strict=True)
        ]
    return pa.StructArray.from_arrays([pa.array(held, kind), pa.array(texts, pa.string())], ["value", "text"])


def _held(value: Any) -> Any:
    if type(value) is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    if type(value) is datetime.time:
        return datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    return None if type(value) is int and abs(value) > EXACT_INTEGERS else value


def as_text(value: Any) -> str:
    if isinstance(value, float | datetime.datetime):
        return str(value).removesuffix(".0").removesuffix(" 00:00:00")
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(getattr(value, "value", value))  # a spreadsheet's error has a value


def spelled(cells: pa.Array) -> pa.Array:
    """Every cell as text."""
    if not pa.types.is_struct(cells.type):
        return cells.cast(pa.string())
    return pc.coalesce(cells.field("text"), pa.array(map(as_text, cells.field("value").to_pylist()), pa.string()))
