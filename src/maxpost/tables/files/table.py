"""`FileTable`: one or many files as one table, read whole or in batches."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar, get_args

import pyarrow as pa

from maxpost.errors import InputError
from maxpost.tables.containers import places_in_any_case
from maxpost.tables.files.blocks import FileBlock, FileSource, ReadAgainError
from maxpost.tables.files.columns import ColumnReader, StoredTextError, Use
from maxpost.tables.files.options import File, PathLike, line_ranges, option
from maxpost.tables.files.storage import Stored
from maxpost.tables.files.totals import TotalsSearch

Result = TypeVar("Result")

# Zero bytes at the very start, unless a byte-order mark explains them; or bzip2.
_BINARY = re.compile(rb"(?!\xff\xfe|\xfe\xff).{0,15}\0\0|BZh91AY")

# Told the share of the rows read so far, for a progress bar.
watcher: ContextVar[Callable[[float], None]] = ContextVar("watcher", default=lambda share: None)


def open_table(file: PathLike | File) -> "FileTable":
    """Find the format and the column names of a file, a glob or standard input ("-")."""
    return FileTable(file if isinstance(file, File) else File(file))


class FileTable:
    """Only the columns that are asked for are typed and checked."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.sources = [_open_source(stored, file) for stored in file.stored]
        first = self.sources[0]
        self.columns = tuple(dict.fromkeys(name for name in first.names if name))
        self.rows_estimate = sum(source.rows_estimate for source in self.sources)
        self.is_typed = hasattr(first, "types")
        self.with_empty = False  # whether a row of empty cells is a row, as it is where each gets a prediction
        self._known: dict[tuple[str, Use | None], ColumnReader] = {}  # each keeps what earlier passes have shown
        for source in self.sources[1:]:
            if hasattr(source, "types") != self.is_typed:
                raise InputError(f"{first.stored.name} and {source.stored.name} are not of one format.")
            if any(lines[-1] > getattr(source, "header_line", 0) + 2 for lines in line_ranges(file.skip_rows)):
                raise InputError("skip_rows would leave that line out of every file. Delete the row instead.")
        _positions(first, [*file.categorical, *file.numeric, *file.dates])

    def read(self, columns: Sequence[str] | None = None, **uses: Collection[str]) -> pa.Table:
        """All rows. A text column has one dictionary. `uses` are those of `batches`."""
        return self.scan(pa.concat_tables, columns, **uses).unify_dictionaries()

    def scan(
        self, consume: Callable[[Iterator[pa.Table]], Result], columns: Sequence[str] | None = None, **uses: Any
    ) -> Result:
        """`consume(batches)`, begun again if a late cell changes how a column is read."""
        while True:
            with suppress(ReadAgainError):
                return consume(self.batches(columns, **uses))

    def batches(self, columns: Sequence[str] | None = None, **uses: Collection[str]) -> Iterator[pa.Table]:
        """The rows in at least one batch of a few megabytes, with the same types in each.

        A caller that knows what a column is for says so. `text` and `numbers` fix its type. A column in
        `labels` serves only as categories, so it is text wherever another type is in doubt or would alter a cell.
        One in `surveyed` may serve as either: identifiers make it text, but a dirty number is still an error.
        """
        use = {name: each for each in get_args(Use) for name in uses.get(each, ())}
        names = list(dict.fromkeys(self.columns if columns is None else columns))
        places = [_positions(source, names) for source in self.sources]
        found = [self._column(name, use.get(name), [each[at] for each in places]) for at, name in enumerate(names)]
        rows, report = 0, watcher.get()
        for source, positions in zip(self.sources, places, strict=True):
            totals = TotalsSearch()
            numeric = [at for at, column in zip(positions, found, strict=True) if column.kind in ("number", None)]
            for block in source.blocks(positions or [0], with_empty=self.with_empty, numeric=numeric):
                if not rows and not self.is_typed:
                    self._settle(found, places, block, positions)
                numeric[:] = [at for at, column in zip(positions, found, strict=True) if column.kind == "number"]
                values = [
                    each.convert(block.columns[at], block, block.numbers.get(at))
                    for each, at in zip(found, positions, strict=True)
                ]
                totals.add(names, values, block)
                report(min((rows := rows + len(block)) / max(self.rows_estimate, 1), 0.99))
                # A table without columns still has a number of rows.
                yield pa.table(values, names) if names else pa.table([pa.nulls(len(block))], [""]).select([])
            totals.refuse()
        if not rows and not self.is_typed:
            raise InputError(f"{self.sources[0].stored.name} has column names, but no rows.")
        if not rows:
            yield pa.schema([(column.name, column.type) for column in found]).empty_table()
        report(1)

    def _column(self, name: str, use: Use | None, places: Sequence[int]) -> Any:
        if self.is_typed:
            from maxpost.tables.files.parquet import TypedColumn

            sources: Any = self.sources
            return TypedColumn(name, self.file, list(zip(sources, places, strict=True)))
        cells = partial(walk, self.sources, places, self.with_empty)
        column = self._known.setdefault((name, use), ColumnReader(name, self.file, use, cells))
        column.has_given = False
        return column

    def _settle(
        self, columns: Sequence[ColumnReader], places: list[list[int]], block: FileBlock, positions: list[int]
    ) -> None:
        """Type each column by its first values, looking ahead for those that start empty."""
        refused = {}
        for column, at in zip(columns, positions, strict=True):
            try:
                column.settle(block.columns[at], block, block.numbers.get(at))
            except StoredTextError as error:
                refused[column.name] = str(error)
        if refused:  # one remedy for them all
            first = next(iter(refused))
            one, every = (option("numeric", [*self.file.numeric, *names]) for names in ([first], refused))
            raise InputError(refused[first].replace(one, every))
        for source, positions in zip(self.sources, places, strict=True):
            empty = {at: column for column, at in zip(columns, positions, strict=True) if column.kind is None}
            for block in source.blocks(list(empty), with_empty=False) if empty else ():
                if not (empty := {at: each for at, each in empty.items() if not each.settle(block.columns[at], block)}):
                    break
        for column in columns:
            column.kind = column.kind or "number"

    def describe_row(self, index: int) -> str:
        """Where the row with this index, counted from 0 through all files, is: "row 7 (line 8 of a.csv)"."""
        rest = index
        for _, block in walk(self.sources, [0] * len(self.sources), self.with_empty):
            if rest < len(block):
                return block.where(rest)
            rest -= len(block)
        return f"row {index + 1:,}"


def walk(
    sources: Sequence[FileSource], places: Sequence[int], with_empty: bool
) -> Iterator[tuple[pa.Array, FileBlock]]:
    for source, at in zip(sources, places, strict=True):
        yield from ((block.columns[at], block) for block in source.blocks([at], with_empty=with_empty))


def _positions(source: FileSource, names: Sequence[str]) -> list[int]:
    found = places_in_any_case(source.names, names)
    for name in names:
        if not found.get(name):
            raise source.lacking(name)
        if found[name][1:]:
            raise InputError(f"{source.stored.name} has {len(found[name])} columns called {name!r}. Rename them.")
    return [found[name][0] for name in names]


def _open_source(stored: Stored, file: File) -> FileSource:
    """The content tells the format, as standard input has no name and names are often wrong."""
    start = stored.start(1024)
    if start.startswith(b"PAR1"):
        from maxpost.tables.files.parquet import Parquet

        return Parquet(stored, file)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from maxpost.tables.files.workbook import Workbook

        return Workbook(stored, file)
    if not file.encoding and _BINARY.match(start):
        raise InputError(
            f"{stored.name} is not CSV, Excel, Parquet or JSON, plain or in gzip or Zstandard. "
            "Unpack it, or export it in one of these formats."
        )
    text = next((chunk.data for chunk in stored.chunks(file.encoding, size=len(start) + 1)), b"")
    found = re.match(rb'\s*(\[\s*)?\{\s*["}]', text)
    if found or stored.name.lower().endswith((".json", ".jsonl", ".ndjson")):
        from maxpost.tables.files.records import Records

        return Records(stored, file, is_array=bool(found and found[1]))
    from maxpost.tables.files.delimited import Delimited

    return Delimited(stored, file)
