"""`FileTable`: one or many files as one table, read whole or in batches."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from maxpost.errors import InputError, listed, unknown
from maxpost.tables.files.blocks import Block, Source
from maxpost.tables.files.columns import LABELS, Column, Kind, TextAfterAllError, missing_texts
from maxpost.tables.files.options import File, PathLike
from maxpost.tables.files.storage import Stored
from maxpost.tables.files.totals import TotalsCheck
from maxpost.threads import thread_count

_MOST_PARSERS = 4  # one thread types what they parse, so more would only hold more blocks in memory


def open_table(file: PathLike | File) -> "FileTable":
    """Find the format and the column names of a file, a glob or standard input ("-")."""
    return FileTable(file if isinstance(file, File) else File(file))


class FileTable:
    """Only the columns that are asked for are typed and checked.

    In text formats a column is float64, bool or dictionary-encoded text; Parquet keeps its own types.
    A caller that knows what a column is for says so: `text` and `numbers` fix its type, and a column in
    `labels` serves only as categories, so it is numbers where that alters no cell and text otherwise.
    """

    def __init__(self, file: File) -> None:
        self.file = file
        self._sources = [_open_source(stored, file) for stored in file.stored]
        first = self._sources[0]
        self.columns = tuple(dict.fromkeys(name for name in first.names if name))
        self.rows_estimate = sum(source.rows_estimate for source in self._sources)
        self.size_bytes = 8 * len(self.columns) * self.rows_estimate
        self.is_typed = hasattr(first, "schema")
        for source in self._sources:
            if hasattr(source, "schema") != self.is_typed:
                raise InputError(f"{first.stored.name} and {source.stored.name} are not of one format.")
            below_header = getattr(source, "header_line", 0) + 1
            if len(self._sources) > 1 and max(file.skip_rows, default=0) > below_header:
                raise InputError("skip_rows would leave that line out of every file. Delete the row instead.")
        self._positions(first, [*file.categorical, *file.numeric])

    def read(
        self,
        columns: Sequence[str] | None = None,
        *,
        text: Collection[str] = (),
        numbers: Collection[str] = (),
        labels: Collection[str] = (),
    ) -> pa.Table:
        """All rows. A text column has one dictionary."""
        try:
            table = pa.concat_tables(self.batches(columns, text=text, numbers=numbers, labels=labels))
        except TextAfterAllError as late:
            return self.read(columns, text=[*text, late.column], numbers=numbers, labels=labels)
        return table.unify_dictionaries()

    def batches(
        self,
        columns: Sequence[str] | None = None,
        *,
        text: Collection[str] = (),
        numbers: Collection[str] = (),
        labels: Collection[str] = (),
    ) -> Iterator[pa.Table]:
        """The rows in at least one batch of a few megabytes, with the same types in each."""
        names = list(dict.fromkeys(self.columns if columns is None else columns))
        kinds: dict[str, Kind] = dict.fromkeys(numbers, "number")
        kinds |= dict.fromkeys(text, "text")
        kinds |= dict.fromkeys(self.file.numeric, "number")
        kinds |= dict.fromkeys(self.file.categorical, "text")
        if self.is_typed:
            return self._typed_batches(names)
        return self._text_batches(
            [Column(name, self.file, kinds.get(name), only_labels=name in labels) for name in names]
        )

    def cells(self) -> Iterator[pa.Table]:
        """Every column as it is written, in batches, with the rows that `batches` gives."""
        first = self._sources[0]
        for source in self._sources:
            positions: Sequence[int] = range(len(first.names))
            if source.names != first.names:
                if sorted(source.names) != sorted(first.names) or len(set(first.names)) < len(first.names):
                    differing = sorted(set(source.names) ^ set(first.names))
                    raise InputError(
                        f"{first.stored.name} and {source.stored.name} differ in the columns "
                        f"{listed(differing)}, so their rows cannot go into one table. Take them one at a "
                        "time."
                    )
                positions = [source.names.index(name) for name in first.names]
            for block in _blocks(source, positions, ()):
                yield pa.Table.from_arrays([block.columns[at] for at in positions], list(first.names))

    def describe_row(self, index: int) -> str:
        """Where the row with this index, counted from 0 through all files, is: "row 7 (line 8 of a.csv)"."""
        rest = index
        for source in self._sources:
            for block in _blocks(source, [0], ()):
                if rest < len(block):
                    return block.where(rest)
                rest -= len(block)
        return f"row {index + 1:,}"

    def _positions(self, source: Source, names: Sequence[str]) -> list[int]:
        where: dict[str, list[int]] = {}
        for at, name in enumerate(source.names):
            where.setdefault(name, []).append(at)
        for name in names:
            if not name or name not in where:
                raise unknown(f"column in {source.stored.name} called", name, filter(None, source.names))
            if len(where[name]) > 1:
                raise InputError(
                    f"{source.stored.name} has {len(where[name])} columns called {name!r}. Rename them."
                )
        return [where[name][0] for name in names]

    def _typed_batches(self, names: list[str]) -> Iterator[pa.Table]:
        from maxpost.tables.files.parquet import cast, common_type

        files: list[Any] = self._sources
        positions = [self._positions(source, names) for source in files]
        types = [LABELS if name in self.file.categorical else common_type(name, files) for name in names]
        types = [
            pa.float64() if name in self.file.numeric else kind
            for name, kind in zip(names, types, strict=True)
        ]
        if not self.rows_estimate:
            yield pa.schema(zip(names, types, strict=True)).empty_table()
        for source, places in zip(files, positions, strict=True):
            for block in _blocks(source, places or [0], ()):
                parts = zip(names, places, types, strict=True)
                yield _table(
                    {name: cast(block.columns[at], kind, name, block.file) for name, at, kind in parts}, block
                )

    def _text_batches(self, columns: list[Column]) -> Iterator[pa.Table]:
        names = [column.name for column in columns]
        positions = [self._positions(source, names) for source in self._sources]
        is_first = True
        for source, places in zip(self._sources, positions, strict=True):
            totals = TotalsCheck(self.file)
            for column in columns:
                column.start_file(source)
            for block in _blocks(source, sorted({0, *places}), missing_texts(self.file)):
                if is_first:
                    self._settle(columns, [block.columns[at] for at in places])
                    is_first = False
                typed = {
                    c.name: c.convert(block.columns[at], block) for c, at in zip(columns, places, strict=True)
                }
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
            for block in _blocks(source, places, missing_texts(self.file)):
                for column, at in zip(unsettled, places, strict=True):
                    if column.kind is None:
                        column.settle(block.columns[at])
                if all(column.kind for column in unsettled):
                    return


def _table(columns: dict[str, pa.Array], block: Block) -> pa.Table:
    if not columns:  # a table without columns still has a number of rows
        return pa.Table.from_arrays([pa.nulls(len(block))], [""]).select([])
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _open_source(stored: Stored, file: File) -> Source:
    """The content tells the format, as standard input has no name and names are often wrong."""
    start = stored.start(1024)
    if start.startswith(b"PAR1"):
        from maxpost.tables.files.parquet import Parquet

        return Parquet(stored)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from maxpost.tables.files.workbook import Workbook

        return Workbook(stored, file)
    text = start.decode(file.encoding or "utf-8", "ignore").lstrip("\ufeff")
    if (found := re.match(r'\s*(\[\s*)?\{\s*["}]', text)) or stored.name.lower().endswith(
        (".jsonl", ".ndjson")
    ):
        from maxpost.tables.files.records import Records

        return Records(stored, file, is_array=bool(found and found[1]))
    from maxpost.tables.files.delimited import Delimited

    return Delimited(stored, file)


def _blocks(source: Source, positions: Sequence[int], missing: Sequence[str]) -> Iterator[Block]:
    rows = 0
    for block in _run_ahead(source.jobs(positions, missing)):
        block.first_row = rows
        rows += len(block)
        if len(block):
            yield block


def _run_ahead(jobs: Iterator[Callable[[], Block]]) -> Iterator[Block]:
    """The jobs' results in order. Threads parse the next few blocks while the caller works on this one."""
    first = list(islice(jobs, 2))
    threads = min(thread_count(), _MOST_PARSERS)
    if len(first) < 2 or threads == 1:
        yield from (job() for job in chain(first, jobs))
        return
    with ThreadPoolExecutor(threads, "maxpost-parse") as pool:
        pending: deque[Future[Block]] = deque()
        for job in chain(first, jobs):
            pending.append(pool.submit(job))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
