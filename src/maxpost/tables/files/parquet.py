"""Parquet, whose columns keep the types that they were written with."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from maxpost.errors import InputError, warn
from maxpost.tables.containers import declared_by_pandas, stored_index
from maxpost.tables.files.blocks import LABELS, FileBlock, FileSource, Job
from maxpost.tables.files.dates import DATES, numbered_date
from maxpost.tables.files.numbers import by_distinct
from maxpost.tables.files.options import File, option
from maxpost.tables.files.storage import Stored

BATCH_CELLS = 1 << 20

pa.array(pd.array([], "period[D]"))  # makes pandas tell Arrow of its types, or periods would be read as counts


class Parquet(FileSource):
    def __init__(self, stored: Stored, file: File) -> None:
        super().__init__(stored, file)
        with stored.reading(pa.ArrowException, ValueError), pa.OSFile(stored.path) as raw:
            reader = pq.ParquetFile(raw)
            schema, self.rows_estimate = reader.schema_arrow, reader.metadata.num_rows
            categories = declared_by_pandas(schema, "pandas_type", "categorical")
        self._keys = {name: value for name, value in stored.keys if name not in schema.names}
        self._fields = [*schema, *(pa.field(name, value.type) for name, value in self._keys.items())]
        self.names = ["" if field.name.startswith("__index_level_") else field.name for field in self._fields]
        self.index = stored_index(schema)
        self.types = [_as_read(field.type, field.name in categories) for field in self._fields]

    def jobs(self, positions: Sequence[int]) -> Iterator[Job]:
        names = {at: self._fields[at].name for at in positions}
        stored = [name for name in names.values() if name not in self._keys]
        texts = [name for at, name in names.items() if name in stored and self.types[at] == LABELS]
        with self.stored.reading(pa.ArrowException), pa.OSFile(self.stored.path) as raw:
            # Without a buffer size Arrow holds a whole row group, which may be the whole file.
            reader = pq.ParquetFile(raw, read_dictionary=texts, buffer_size=1 << 18, pre_buffer=False)
            for batch in reader.iter_batches(max(BATCH_CELLS // max(len(names), 8), 1), columns=stored):
                cells = {name: pa.repeat(key, len(batch)) for name, key in self._keys.items() if name in names.values()}
                columns = {at: cells[name] if name in cells else batch[name] for at, name in names.items()}
                yield partial(FileBlock, columns, self)


def _as_read(kind: pa.DataType, is_category: bool) -> pa.DataType:
    """Text is read as a dictionary, and so is a category of numbers, which Parquet stores as plain ones."""
    values = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_text = values in (pa.string(), pa.large_string(), pa.string_view())
    if is_text or (is_category and not pa.types.is_nested(values) and not isinstance(values, pa.BaseExtensionType)):
        return pa.dictionary(pa.int32(), pa.string() if is_text else values, getattr(kind, "ordered", False))
    return values


class TypedColumn:
    """One column through all files. Its text is a missing value only where the option `na` says so."""

    kind = "typed"

    def __init__(self, name: str, file: File, places: Sequence[tuple[Parquet, int]]) -> None:
        self.name, self._na, self._is_dated = name, file.na, name in file.dates
        stated = LABELS if name in file.categorical else pa.float64() if name in file.numeric else None
        self.type = DATES if self._is_dated else stated or common_type(name, places)
        self.type = pa.float64() if pa.types.is_decimal(self.type) else self.type
        self._doubtful = set() if stated else set(file.missing) - set(file.na)

    def convert(self, values: pa.Array, block: FileBlock, plain: None = None) -> pa.Array:
        kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
        for text in self._na:
            with suppress(pa.ArrowException):  # a text that is no value of this type marks no cell
                code = pa.array([text.removesuffix(".0") if pa.types.is_integer(kind) else text]).cast(kind)
                values = pc.if_else(pc.is_in(values, code), None, values)
        if self._is_dated and not pa.types.is_temporal(kind):
            values = by_distinct(values.cast(pa.string()), lambda text: str(numbered_date(text) or text), pa.string())
        values = cast(values, self.type, self.name, block.source.stored.name)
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


def common_type(name: str, places: Sequence[tuple[Parquet, int]]) -> pa.DataType:
    """The one type that holds a column, given each file and its position there."""
    common = pa.null()
    for file, at in places:
        try:
            schemas = [pa.schema([(name, common)]), pa.schema([(name, file.types[at])])]
            common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException:
            before, here = ("text" if each == LABELS else each for each in (common, file.types[at]))
            raise InputError(
                f"Column {name!r} holds {here} in {file.stored.name}, but {before} in the files before it. "
                "Write it with one type."
            ) from None
    return pa.float64() if common == pa.null() else common


def cast(values: pa.Array, kind: pa.DataType, name: str, file: str) -> pa.Array:
    try:
        if pa.types.is_dictionary(kind) and not pa.types.is_dictionary(values.type):
            values = values.cast(kind.value_type).dictionary_encode()
        # Only the way through text finds a decimal's nearest float.
        is_decimal = pa.types.is_decimal(values.type) and pa.types.is_floating(kind)
        return values if values.type == kind else (values.cast(pa.string()) if is_decimal else values).cast(kind)
    except pa.ArrowException as error:
        raise InputError(f"Column {name!r} of {file} cannot be read as {kind}: {error}.") from None
