"""`FileTable`: one or many files as one table, read whole or in batches."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

import pyarrow as pa

from maxpost.errors import InputError, listed, unknown
from maxpost.tables.files.blocks import Block, Source, read_blocks
from maxpost.tables.files.columns import LABELS, Column, TextAfterAllError, Use, missing_texts
from maxpost.tables.files.numbers import NumberReader
from maxpost.tables.files.options import File, PathLike
from maxpost.tables.files.parquet import Parquet, TypedColumn, cast, common_type
from maxpost.tables.files.storage import Stored
from maxpost.tables.files.totals import TotalsCheck

Result = TypeVar("Result")

# Zero bytes at the very start, unless a byte-order mark explains them; or bzip2.
_BINARY = re.compile(rb"(?!\xff\xfe|\xfe\xff).{0,15}\0\0|BZh91AY")

# Told the share of the rows read so far, for a progress bar.
watcher: ContextVar[Callable[[float], None]] = ContextVar("watcher", default=lambda share: None)


def open_table(file: PathLike | File) -> "FileTable":
    """Find the format and the column names of a file, a glob or standard input ("-")."""
    return FileTable(file if isinstance(file, File) else File(file))


class FileTable:
    """Only the columns that are asked for are typed and checked.

    In text formats a column is float64, bool or dictionary-encoded text; Parquet keeps its own types.
    """

    def __init__(self, file: File) -> None:
        self.file = file
        self._sources = [_open_source(stored, file) for stored in file.stored]
        first = self._sources[0]
        self.columns = tuple(dict.fromkeys(name for name in first.names if name))
        self.rows_estimate = sum(source.rows_estimate for source in self._sources)
        self.is_typed = isinstance(first, Parquet)
        self.sep: str | None = getattr(first, "sep", None)
        self.decimal = file.decimal or ("," if first.decimal_hint == "," or file.thousands == "." else ".")
        for source in self._sources:
            if isinstance(source, Parquet) != self.is_typed:
                raise InputError(f"{first.stored.name} and {source.stored.name} are not of one format.")
            below_header = getattr(source, "header_line", 0) + 1
            if len(self._sources) > 1 and max(file.skip_rows, default=0) > below_header:
                raise InputError("skip_rows would leave that line out of every file. Delete the row instead.")
        self._positions(first, [*file.categorical, *file.numeric])

    def read(self, columns: Sequence[str] | None = None, **uses: Collection[str]) -> pa.Table:
        """All rows. A text column has one dictionary. `uses` are those of `batches`."""
        return self.scan(pa.concat_tables, columns, **uses).unify_dictionaries()

    def scan(
        self,
        consume: Callable[[Iterator[pa.Table]], Result],
        columns: Sequence[str] | None = None,
        **uses: Collection[str],
    ) -> Result:
        """`consume(batches)`, begun again if a late cell shows that a column is text."""
        while True:
            try:
                return consume(self.batches(columns, **uses))
            except TextAfterAllError as late:
                uses["text"] = [*uses.get("text", ()), late.column]

    def batches(
        self,
        columns: Sequence[str] | None = None,
        *,
        text: Collection[str] = (),
        numbers: Collection[str] = (),
        labels: Collection[str] = (),
        surveyed: Collection[str] = (),
    ) -> Iterator[pa.Table]:
        """The rows in at least one batch of a few megabytes, with the same types in each.

        A caller that knows what a column is for says so. `text` and `numbers` fix its type. A column in
        `labels` serves only as categories, so it is numbers where that alters no cell, and otherwise text.
        One in `surveyed` may serve as either: identifiers make it text, but a dirty cell is still an error.
        """
        names = list(dict.fromkeys(self.columns if columns is None else columns))
        if self.is_typed:
            return self._watched(self._typed_batches(names))
        uses: dict[str, Use] = dict.fromkeys(surveyed, "survey")
        uses.update(dict.fromkeys(labels, "labels"))
        uses.update(dict.fromkeys(numbers, "number"))
        uses.update(dict.fromkeys(text, "text"))
        return self._watched(self._text_batches([Column(name, self.file, uses.get(name)) for name in names]))

    def _watched(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        rows, report = 0, watcher.get()
        for batch in batches:
            rows += len(batch)
            report(min(rows / max(self.rows_estimate, 1), 0.99))
            yield batch
        report(1)

    def cells(self, *, typed: bool = False) -> Iterator[pa.Table]:
        """Every column as it is written, in batches, with the rows that `batches` gives. Nothing is refused.

        With `typed`, a column of nothing but plain numbers is int64 or float64, which costs one more parse.
        """
        names = list(self._sources[0].names)
        types = self._lossless_types() if typed or self.is_typed else [pa.string()] * len(names)
        for source, positions in self._aligned():
            readers = [self._number_reader(source, name) for name in names]
            for block in read_blocks(source, positions, ()):
                columns = [block.columns[at] for at in positions]
                for at, kind in enumerate(types):
                    if columns[at].type != kind and not self.is_typed:
                        columns[at] = readers[at].read(columns[at], block).cast(kind)
                    columns[at] = cast(columns[at], kind, names[at], block.file)
                yield pa.Table.from_arrays(columns, names)

    def _aligned(self) -> Iterator[tuple[Source, Sequence[int]]]:
        """Each file, and where it has the columns of the first."""
        first = self._sources[0]
        for source in self._sources:
            if source.names == first.names:
                yield source, range(len(first.names))
            elif sorted(source.names) == sorted(set(first.names)):
                yield source, [source.names.index(name) for name in first.names]
            else:
                raise InputError(
                    f"{first.stored.name} and {source.stored.name} differ in the columns "
                    f"{listed(sorted(set(source.names) ^ set(first.names)))}, "
                    "so their rows cannot go into one table. Take them one at a time."
                )

    def _number_reader(self, source: Source, name: str) -> NumberReader:
        return NumberReader(name, self.file, source.decimal_hint, missing_texts(self.file))

    def _lossless_types(self) -> list[pa.DataType]:
        names = self._sources[0].names
        if self.is_typed:
            files = list(self._aligned())
            types = [
                common_type(name, [(source, positions[at]) for source, positions in files], keep_decimals=True)
                for at, name in enumerate(names)
            ]
            return [pa.string() if kind == LABELS else kind for kind in types]
        types = [pa.string() if name in self.file.categorical else pa.int64() for name in names]
        for source, positions in self._aligned():
            readers = [self._number_reader(source, name) for name in names]
            for block in read_blocks(source, positions, ()):
                for at, reader in enumerate(readers):
                    types[at] = reader.lossless_type(block.columns[positions[at]], block, types[at])
        return types

    def describe_row(self, index: int) -> str:
        """Where the row with this index, counted from 0 through all files, is: "row 7 (line 8 of a.csv)"."""
        rest = index
        for source in self._sources:
            for block in read_blocks(source, [0], ()):
                if rest < len(block):
                    return block.where(rest)
                rest -= len(block)
        return f"row {index + 1:,}"

    def _positions(self, source: Source, names: Sequence[str]) -> list[int]:
        where: dict[str, list[int]] = {}
        for at, name in enumerate(source.names):
            where.setdefault(name, []).append(at)
        for name in names:
            # A spreadsheet's heading may be in another letter case than the name asked for.
            alike = [] if name in where else [known for known in where if known.casefold() == name.casefold()]
            if len(alike) == 1:
                where[name] = where[alike[0]]
            if not name or name not in where:
                raise unknown(f"column in {source.stored.name} called", name, filter(None, source.names))
            if len(where[name]) > 1:
                raise InputError(f"{source.stored.name} has {len(where[name])} columns called {name!r}. Rename them.")
        return [where[name][0] for name in names]

    def _typed_batches(self, names: list[str]) -> Iterator[pa.Table]:
        files = self._sources
        positions = [self._positions(source, names) for source in files]
        columns = [
            TypedColumn(
                name, self.file, [(source, places[at]) for source, places in zip(files, positions, strict=True)]
            )
            for at, name in enumerate(names)
        ]
        if not self.rows_estimate:
            yield pa.schema([(column.name, column.type) for column in columns]).empty_table()
        for source, places in zip(files, positions, strict=True):
            for block in read_blocks(source, places or [0], ()):
                typed = {c.name: c.convert(block.columns[at], block) for c, at in zip(columns, places, strict=True)}
                yield _table(typed, block)

    def _text_batches(self, columns: list[Column]) -> Iterator[pa.Table]:
        names = [column.name for column in columns]
        positions = [self._positions(source, names) for source in self._sources]
        is_first = True
        for source, places in zip(self._sources, positions, strict=True):
            totals = TotalsCheck(self.file)
            for column in columns:
                column.start_file(source)
            prepare = partial(_prepared, columns, places)
            for block in read_blocks(source, sorted({0, *places}), missing_texts(self.file), prepare):
                if is_first:
                    self._settle(columns, [block.columns[at] for at in places])
                    is_first = False
                typed = {c.name: c.convert(block.columns[at], block) for c, at in zip(columns, places, strict=True)}
                totals.add(block, typed)
                yield _table(typed, block)
            totals.finish()
        if is_first:
            raise InputError(f"{self._sources[0].stored.name} has column names, but no rows.")

    def _settle(self, columns: list[Column], first_cells: list[pa.Array]) -> None:
        """Type each column by its first values, looking ahead for a column that starts empty."""
        for column, cells in zip(columns, first_cells, strict=True):
            if column.kind is None:
                column.settle(cells)
        for source in self._sources:
            if not (unsettled := [column for column in columns if column.kind is None]):
                return
            places = self._positions(source, [column.name for column in unsettled])
            for block in read_blocks(source, places, missing_texts(self.file)):
                for column, at in zip(unsettled, places, strict=True):
                    if column.kind is None:
                        column.settle(block.columns[at])
                if all(column.kind for column in unsettled):
                    return


def _prepared(columns: list[Column], places: list[int], block: Block) -> Block:
    for column, at in zip(columns, places, strict=True):
        column.prepare(block.columns[at], block)
    return block


def _table(columns: dict[str, pa.Array], block: Block) -> pa.Table:
    if not columns:  # a table without columns still has a number of rows
        return pa.Table.from_arrays([pa.nulls(len(block))], [""]).select([])
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _open_source(stored: Stored, file: File) -> Source:
    """The content tells the format, as standard input has no name and names are often wrong."""
    start = stored.start(1024)
    if start.startswith(b"PAR1"):
        return Parquet(stored)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from maxpost.tables.files.workbook import Workbook

        return Workbook(stored, file)
    if not file.encoding and _BINARY.match(start):
        raise InputError(
            f"{stored.name} is not CSV, Excel, Parquet or JSON, plain or in gzip or Zstandard. "
            "Unpack it, or export it in one of these formats."
        )
    text = start.decode(file.encoding or "utf-8", "ignore").lstrip("\ufeff")
    if (found := re.match(r'\s*(\[\s*)?\{\s*["}]', text)) or stored.name.lower().endswith((".jsonl", ".ndjson")):
        from maxpost.tables.files.records import Records

        return Records(stored, file, is_array=bool(found and found[1]))
    from maxpost.tables.files.delimited import Delimited

    return Delimited(stored, file)
