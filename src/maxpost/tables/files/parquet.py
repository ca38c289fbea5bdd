"""Parquet, whose columns keep the types that they were written with."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from maxpost.errors import InputError, warn
from maxpost.tables.files.blocks import Block
from maxpost.tables.files.columns import LABELS, MISSING
from maxpost.tables.files.options import File, option
from maxpost.tables.files.storage import Stored

BATCH_CELLS = 1 << 20


class Parquet:
    decimal_hint: str | None = None

    def __init__(self, stored: Stored) -> None:
        import pyarrow.parquet

        self.stored = stored
        with stored.reading(pa.ArrowException), pa.OSFile(stored.path) as raw:
            reader = pyarrow.parquet.ParquetFile(raw)
            self.schema, self.rows_estimate = reader.schema_arrow, reader.metadata.num_rows
        self.names = ["" if name.startswith("__index_level_") else name for name in self.schema.names]

    def jobs(self, positions: Sequence[int], missing: Sequence[str]) -> Iterator[Callable[[], Block]]:
        import pyarrow.parquet

        names = [self.schema.names[at] for at in positions]
        texts = [name for at, name in zip(positions, names, strict=True) if _is_text(self.schema.types[at])]
        with self.stored.reading(pa.ArrowException), pa.OSFile(self.stored.path) as raw:
            # Without a buffer size Arrow holds a whole row group, which may be the whole file.
            reader = pyarrow.parquet.ParquetFile(raw, read_dictionary=texts, buffer_size=1 << 18, pre_buffer=False)
            for batch in reader.iter_batches(max(BATCH_CELLS // max(len(names), 8), 1), columns=names):
                columns = {at: batch[name] for at, name in zip(positions, names, strict=True)}
                yield partial(Block, columns, self.stored.name)


class TypedColumn:
    """One column through all files. Its text is a missing value only where the option `na` says so."""

    def __init__(self, name: str, file: File, places: Sequence[tuple[Any, int]]) -> None:
        self.name, self._na = name, file.na
        self.type = LABELS if name in file.categorical else common_type(name, places)
        if name in file.numeric:
            self.type = pa.float64()
        self._doubtful = set() if name in file.categorical else set(MISSING) - {*file.na, *file.not_na}

    def convert(self, values: pa.Array, block: Block) -> pa.Array:
        if self._na:
            texts = cast(values, pa.string(), self.name, block.file)
            values = pc.if_else(pc.is_in(texts, pa.array(self._na)), None, values)
        values = cast(values, self.type, self.name, block.file)
        if self.type == LABELS and self._doubtful:
            doubtful = pc.is_in(values.dictionary, pa.array(self._doubtful))
            if doubtful.true_count and (row := pc.index(doubtful.take(values.indices), True).as_py()) >= 0:
                self._doubtful.remove(text := values[row].as_py())
                warn(
                    f"Column {self.name!r} holds the text {text!r} in {block.where(row)}, which is read as a "
                    f"label. Pass {option('na', [*self._na, text])} if it means a missing value, or "
                    f"{option('not_na', [text])} if it does not."
                )
        return values


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def common_type(name: str, places: Sequence[tuple[Any, int]], *, keep_decimals: bool = False) -> pa.DataType:
    """The one type that holds a column, given each file and its position there."""
    common = pa.null()
    for file, at in places:
        kind = file.schema.types[at]
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if _is_text(kind):
            kind = LABELS
        elif pa.types.is_decimal(kind) and not keep_decimals:
            kind = pa.float64()
        try:
            schemas = [pa.schema([(name, common)]), pa.schema([(name, kind)])]
            common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException:
            before, here = ("text" if each == LABELS else each for each in (common, kind))
            raise InputError(
                f"Column {name!r} holds {here} in {file.stored.name}, but {before} in the files before it. "
                "Write it with one type."
            ) from None
    return pa.float64() if common == pa.null() else common


def cast(values: pa.Array, kind: pa.DataType, name: str, file: str) -> pa.Array:
    if values.type == kind:
        return values
    try:
        # Only the way through text finds a decimal's nearest float.
        if pa.types.is_decimal(values.type) or kind == LABELS:
            values = values.cast(pa.string())
        return values.dictionary_encode() if kind == LABELS else values.cast(kind)
    except pa.ArrowException as error:
        raise InputError(f"Column {name!r} of {file} cannot be read as {kind}: {error}.") from None
