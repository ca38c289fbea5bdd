"""The input's rows as `predict` passes them through: every column, and nothing refused."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from maxpost.errors import InputError, listed
from maxpost.tables.files import FileTable
from maxpost.tables.files.blocks import LABELS, FileBlock, FileSource, spelled
from maxpost.tables.files.columns import ColumnReader
from maxpost.tables.files.numbers import EXACT_INTEGERS
from maxpost.tables.files.table import walk

Places = list[Sequence[int]]  # for each file, where it has the columns of the first


def input_rows(table: FileTable, *, typed: bool) -> Iterator[pa.Table]:
    """Cells are text as written; with `typed`, a column of nothing but plain numbers or dates has that type."""
    names, places = table.sources[0].names, [_aligned(table.sources[0], source) for source in table.sources]
    by_column = list(zip(*places, strict=True))
    if table.is_typed:
        readers: list[Any] = [_Stored(name, table, at) for name, at in zip(names, by_column, strict=True)]
    else:
        readers = [_Lossless(name, table, at, typed) for name, at in zip(names, by_column, strict=True)]
        for cells, block in _rows(table, places) if typed else ():
            for reader, each in zip(readers, cells, strict=True):
                reader.learn(each, block)
    for cells, block in _rows(table, places):
        yield pa.table([reader.convert(each, block) for reader, each in zip(readers, cells, strict=True)], names)


def _rows(table: FileTable, places: Places) -> Iterator[tuple[list[pa.Array], FileBlock]]:
    for source, positions in zip(map(copy.copy, table.sources), places, strict=True):
        source.nulls = ()
        for block in source.blocks(positions, with_empty=True):
            yield [block.columns[at] for at in positions], block


def _aligned(first: FileSource, source: FileSource) -> Sequence[int]:
    if source.names == first.names:
        return range(len(first.names))
    if sorted(source.names) == sorted(set(first.names)):
        return [source.names.index(name) for name in first.names]
    raise InputError(
        f"{first.stored.name} and {source.stored.name} differ in the columns "
        f"{listed(sorted(set(source.names) ^ set(first.names)))}, "
        "so their rows cannot go into one table. Take them one at a time."
    )


class _Stored:
    """A column of Parquet files."""

    def __init__(self, name: str, table: FileTable, places: Sequence[int]) -> None:
        from maxpost.tables.files.parquet import cast, common_type

        sources: Any = table.sources
        kind = common_type(name, list(zip(sources, places, strict=True)))
        self._cast = partial(cast, kind=pa.string() if kind == LABELS else kind, name=name)

    def convert(self, values: pa.Array, block: FileBlock) -> pa.Array:
        return self._cast(values, file=block.source.stored.name)


class _Lossless:
    """A column of text, Excel or JSON, in the narrowest type that alters none of its cells."""

    def __init__(self, name: str, table: FileTable, places: Sequence[int], typed: bool) -> None:
        self._column = ColumnReader(
            name, table.file, "kept" if typed else "text", partial(walk, table.sources, places, True)
        )
        self._is_whole = True  # whole numbers, or whole days

    def learn(self, cells: pa.Array, block: FileBlock) -> None:
        column = self._column
        if not column.settle(cells, block) or column.kind == "text":
            return
        try:
            with warnings.catch_warnings(action="ignore"):
                values = column.convert(cells, block)
        except InputError:
            column.kind = "text"
            return
        if values.type == pa.float64():
            is_whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), EXACT_INTEGERS))
            self._is_whole &= not is_whole.false_count
        elif pa.types.is_timestamp(values.type):
            self._is_whole &= values.equals(pc.floor_temporal(values, unit="day"))
        elif pa.types.is_struct(values.type):  # no format holds an offset for each row
            column.kind = "text"

    def convert(self, cells: pa.Array, block: FileBlock) -> pa.Array:
        if (kind := self._column.kind) in ("text", None):
            return spelled(cells)
        values = self._column.convert(cells, block)
        narrow = {"number": pa.int64(), "date": pa.date32()}
        return values.cast(narrow[kind]) if self._is_whole and kind in narrow else values
