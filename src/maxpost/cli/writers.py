"""Rows to a file or to standard output, completely or not at all. Text stays text in a spreadsheet."""

import codecs
import datetime
import json
import math
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from maxpost.atomic import replacing
from maxpost.errors import InputError, warn
from maxpost.report.text import printable
from maxpost.tables.files import FileTable

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384
# What a spreadsheet would run. A sign before nothing but a number or more dashes is harmless.
_FORMULA = r"^\s*[-+=@]"
_HARMLESS = r"^\s*(?:-+|\+|[-+](?:\p{Sc}?[\d.,'\s\x{a0}]+(?:[eE][-+]?\d+)?%?|(?i:inf|infinity)))\s*$"


class Writer(NamedTuple):
    write: Callable[[Iterator[pa.Table], IO[bytes]], None]
    is_typed: bool  # the format tells numbers from text


def choose_writer(path: str | None, source: FileTable, *, as_json: bool, verbatim: bool) -> Writer:
    """The format that the file's ending names. CSV keeps the input's separator and decimal mark."""
    ending = Path((path or "").lower().removesuffix(".gz")).suffix
    if as_json or ending in (".jsonl", ".ndjson"):
        return Writer(_write_json_lines, True)
    if ending in (".parquet", ".xlsx"):
        return Writer(_write_parquet if ending == ".parquet" else _write_workbook, True)
    if ending not in ("", ".csv", ".tsv", ".txt"):
        raise InputError(f"Cannot write a {ending} file. End its name in .csv, .tsv, .xlsx, .parquet or .jsonl.")
    sep = source.sep or ","
    if ending == ".tsv":
        sep = "\t"
    elif ending == ".csv" and sep != ";":
        sep = ","
    # Excel reads UTF-8 only after this mark, and a file that had it, or another encoding, came from there.
    is_marked = path and (source.file.encoding or source.file.stored[0].start(3) == codecs.BOM_UTF8)
    return Writer(_Delimited(sep, source.decimal, verbatim, codecs.BOM_UTF8 if is_marked else b"").write, False)


def write_rows(rows: Iterator[pa.Table], writer: Writer, path: str | None) -> Callable[[], None]:
    """Write every row, and return what then prints them, so that a late error leaves no partial output."""
    if path is None:
        spool = tempfile.TemporaryFile()  # noqa: SIM115  `_print` closes it
        writer.write(rows, spool)
        return partial(_print, spool)
    with replacing(path) as temporary, ExitStack() as files:
        stream = files.enter_context(temporary.open("wb"))
        if path.lower().endswith(".gz"):
            stream = files.enter_context(pa.CompressedOutputStream(stream, "gzip"))
        writer.write(rows, stream)
    return lambda: None


def _print(spool: IO[bytes]) -> None:
    with spool:
        spool.seek(0)
        if not sys.stdout.isatty():
            shutil.copyfileobj(spool, sys.stdout.buffer)
            return
        for line in spool:
            shown = "\t".join(map(printable, line.decode().removesuffix("\n").split("\t")))
            sys.stdout.buffer.write(f"{shown}\n".encode())


class _Delimited:
    def __init__(self, sep: str, decimal: str, verbatim: bool, start: bytes) -> None:
        self._sep, self._decimal, self._verbatim, self._start = sep, decimal, verbatim, start
        self._formulas = 0

    def write(self, batches: Iterator[pa.Table], stream: IO[bytes]) -> None:
        first = next(batches)
        header = self._cells(pa.array(first.column_names, pa.string()))
        stream.write(self._start + self._sep.join(header.to_pylist()).encode() + b"\n")
        for batch in chain([first], batches):
            *columns, last = (self._cells(column.combine_chunks()) for column in batch.columns)
            lines = pc.binary_join_element_wise(*columns, pc.binary_join_element_wise(last, "", "\n"), self._sep)
            stream.write(_characters(lines))
        if self._formulas:
            warn(
                f"An apostrophe now stands before the cells that a spreadsheet would run as formulas "
                f"({self._formulas:,}). Pass --verbatim to leave them as they are."
            )

    def _cells(self, values: pa.Array) -> pa.Array:
        is_number = pa.types.is_floating(values.type) or pa.types.is_integer(values.type)
        try:
            cells = values.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            cells = pa.array(["" if value is None else str(value) for value in values.to_pylist()], pa.string())
        if is_number and self._decimal != ".":
            cells = pc.replace_substring(cells, ".", self._decimal)
        present = bytes(_characters(cells))
        if not (is_number or self._verbatim) and _may_hold_formulas(present):
            runs = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _HARMLESS))
            self._formulas += runs.true_count
            cells = pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)
        if any(mark.encode() in present for mark in (self._sep, '"', "\r", "\n")):
            quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
            cells = pc.if_else(pc.match_substring_regex(cells, rf'["\r\n\x{ord(self._sep):02x}]'), quoted, cells)
        return cells


def _may_hold_formulas(characters: bytes) -> bool:
    """A quick no for most columns: those without a sign, and those with nothing but numbers."""
    has_sign = any(sign in characters for sign in (b"-", b"+", b"=", b"@"))
    return has_sign and bool(characters.translate(None, b"0123456789.,+-eE"))


def _characters(texts: pa.Array) -> Any:
    """The UTF-8 of all the texts, end to end."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return memoryview(data or b"")[ends[0] : ends[-1]]


def _with_distinct_names(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
    for batch in batches:
        names = [name or f"column{at + 1}" for at, name in enumerate(batch.column_names)]
        if len(set(names)) < len(names):
            raise InputError("Two columns of the data have one name. Rename one, or write a .csv or .xlsx file.")
        yield batch.rename_columns(names)


def _write_parquet(batches: Iterator[pa.Table], stream: IO[bytes]) -> None:
    import pyarrow.parquet

    first = next(batches := _with_distinct_names(batches))
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_table(batch)


def _write_json_lines(batches: Iterator[pa.Table], stream: IO[bytes]) -> None:
    from maxpost.estimate.saved import plain

    encode = json.JSONEncoder(allow_nan=False, default=str).encode
    for batch in _with_distinct_names(batches):
        for row in batch.to_pylist():
            try:
                line = encode(row)
            except ValueError:
                line = encode(plain(row))
            stream.write(f"{line}\n".encode())


def _write_workbook(batches: Iterator[pa.Table], stream: IO[bytes]) -> None:
    import xlsxwriter

    with (
        tempfile.TemporaryDirectory() as folder,
        xlsxwriter.Workbook(stream, {"constant_memory": True, "tmpdir": folder}) as book,
    ):
        sheet, first = book.add_worksheet("predictions"), next(batches)
        dates = book.add_format({"num_format": "yyyy-mm-dd"})
        sheet.freeze_panes(1, 0)
        body = (
            zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in chain([first], batches)
        )
        for row, cells in enumerate(chain([first.column_names], chain.from_iterable(body))):
            if row >= _SHEET_ROWS or len(cells) > _SHEET_COLUMNS:
                raise InputError("The table is larger than a sheet of Excel. Write a .csv or .parquet file.")
            for column, value in enumerate(cells):
                if isinstance(value, bool):
                    sheet.write_boolean(row, column, value)
                elif isinstance(value, int | float) and abs(value) < (1e15 if isinstance(value, int) else math.inf):
                    sheet.write_number(row, column, value)
                elif type(value) is datetime.date:
                    sheet.write_datetime(row, column, value, dates)
                elif value not in (None, "") and sheet.write_string(row, column, str(value)):
                    raise InputError(f"Row {row:,} has a text too long for Excel. Write a .csv or .parquet file.")
