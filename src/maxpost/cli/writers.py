"""Rows to a file or to standard output, completely or not at all. Text stays text in a spreadsheet."""

import codecs
import datetime
import decimal
import json
import math
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from maxpost.atomic import replacing
from maxpost.errors import InputError, warn
from maxpost.report.text import printable
from maxpost.tables.files import FileTable
from maxpost.tables.files.numbers import characters, plain_numbers

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384
_FIRST_YEAR = 1901  # Excel's calendar starts in 1900, and has a day too many in it
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
# What a spreadsheet would run. A sign before nothing but a number or more dashes is harmless.
_FORMULA = r"^\s*[-+=@]"
_HARMLESS = r"^\s*(?:-+|\+|[-+](?:\p{Sc}?[\d.,'\s\x{a0}]+(?:[eE][-+]?\d+)?%?|(?i:inf|infinity)))\s*$"


class Writer(NamedTuple):
    write: Callable[[Iterator[pa.Table], IO[bytes]], None]
    is_typed: bool  # the format tells numbers from text


def choose_writer(path: str | None, source: FileTable | None, *, as_json: bool, verbatim: bool) -> Writer:
    """The format that the file's ending names. CSV keeps the input's separator and decimal mark."""
    ending = Path((path or "").lower().removesuffix(".gz")).suffix
    if as_json or ending in (".jsonl", ".ndjson"):
        return Writer(_write_json_lines, True)
    if ending in (".parquet", ".xlsx"):
        return Writer(_write_parquet if ending == ".parquet" else _write_workbook, True)
    if ending not in ("", ".csv", ".tsv", ".txt"):
        raise InputError(f"Cannot write a {ending} file. End its name in .csv, .tsv, .xlsx, .parquet or .jsonl.")
    if source is None:
        return Writer(_Delimited("\t" if ending == ".tsv" else ",", ".", verbatim, b"").write, False)
    first, file = source.sources[0], source.file
    sep = first.sep if first.sep not in (None, " ") else ","
    if ending == ".tsv":
        sep = "\t"
    elif ending == ".csv" and sep != ";":
        sep = ","
    # Excel reads UTF-8 only after this mark, and a file that had it, or another encoding, came from there.
    is_marked = path and (file.encoding or first.stored.start(3) == codecs.BOM_UTF8)
    return Writer(_Delimited(sep, first.mark, verbatim, codecs.BOM_UTF8 if is_marked else b"").write, False)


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
            *columns, last = (self._cells(_as_shown(column)) for column in batch.columns)
            lines = pc.binary_join_element_wise(*columns, pc.binary_join_element_wise(last, "", "\n"), self._sep)
            stream.write(characters(lines)[0])
        if self._formulas:
            warn(
                f"An apostrophe now stands before the cells that a spreadsheet would run as formulas "
                f"({self._formulas:,}). Pass --verbatim to leave them as they are."
            )

    def _cells(self, values: pa.Array) -> pa.Array:
        is_number = pa.types.is_floating(values.type) or pa.types.is_integer(values.type)
        cells = _as_texts(values)
        if is_number and self._decimal != ".":
            cells = pc.replace_substring(cells, ".", self._decimal)
        present = characters(cells)[0].tobytes()
        if not (is_number or self._verbatim) and _may_hold_formulas(cells, present):
            runs = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _HARMLESS))
            self._formulas += runs.true_count
            cells = pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)
        if any(mark.encode() in present for mark in (self._sep, '"', "\r", "\n")):
            quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
            cells = pc.if_else(pc.match_substring_regex(cells, rf'["\r\n\x{ord(self._sep):02x}]'), quoted, cells)
        return cells


def _as_shown(column: pa.ChunkedArray) -> pa.Array:
    """For the formats that people read: times that are all at midnight are days, and so are pandas' periods."""
    values = column.combine_chunks()
    if getattr(values.type, "extension_name", None) == "pandas.period":
        values = pa.array(values.to_pandas().dt.to_timestamp())
    is_local = pa.types.is_timestamp(values.type) and not values.type.tz
    return values.cast(pa.date32()) if is_local and values.equals(pc.floor_temporal(values, unit="day")) else values


def _as_texts(values: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(values.type):
        return pc.replace_substring_regex(values.cast(pa.string()), r"\.0+([-+Z]|$)", r"\1").fill_null("")
    if not pa.types.is_duration(values.type):  # which Arrow would write as a bare count
        with suppress(pa.ArrowException):
            return values.cast(pa.string()).fill_null("")
    return pa.array(["" if value is None else str(value) for value in values.to_pylist()], pa.string())


def _may_hold_formulas(cells: pa.Array, present: bytes) -> bool:
    """A quick no for most columns: those without a sign, and those of nothing but numbers."""
    if not any(sign in present for sign in (b"-", b"+", b"=", b"@")):
        return False
    has_words = bool(present.translate(None, b"0123456789.,+-eE"))
    return has_words or plain_numbers(cells.filter(pc.not_equal(cells, "")), "," if b"," in present else ".") is None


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


def _for_json(value: object) -> object:
    if isinstance(value, datetime.datetime):
        return value.isoformat()
    return float(value) if isinstance(value, decimal.Decimal) and _is_exact(value) else str(value)


def _is_exact(value: int | decimal.Decimal) -> bool:
    """Whether a spreadsheet's 15 digits hold it."""
    return decimal.Decimal(f"{value:.15g}") == value


def _write_json_lines(batches: Iterator[pa.Table], stream: IO[bytes]) -> None:
    from maxpost.estimate.saved import plain

    encode = json.JSONEncoder(allow_nan=False, default=_for_json).encode
    for batch in _with_distinct_names(batches):
        for row in pa.table(list(map(_as_shown, batch.columns)), batch.column_names).to_pylist():
            try:
                line = encode(row)
            except ValueError:
                line = encode(plain(row))
            stream.write(f"{line}\n".encode())


def _write_workbook(batches: Iterator[pa.Table], stream: IO[bytes]) -> None:
    import xlsxwriter

    # XlsxWriter makes the archive in the folder, so that its failure leaves nothing open on the stream.
    with tempfile.TemporaryDirectory() as folder:
        book = xlsxwriter.Workbook(path := Path(folder, "book.xlsx"), {"constant_memory": True, "tmpdir": folder})
        sheet, first = book.add_worksheet("predictions"), next(batches)
        formats = {kind: book.add_format({"num_format": form}) for kind, form in _TIME_FORMATS.items()}
        sheet.freeze_panes(1, 0)
        for column, kind in enumerate(first.schema.types):
            if pa.types.is_temporal(kind):  # or Excel shows ####
                sheet.set_column(column, column, 19 if pa.types.is_timestamp(kind) else 11)
        body = (
            zip(*(_as_shown(column).to_pylist() for column in batch.columns), strict=True)
            for batch in chain([first], batches)
        )
        for row, cells in enumerate(chain([first.column_names], chain.from_iterable(body))):
            if row >= _SHEET_ROWS or len(cells) > _SHEET_COLUMNS:
                raise InputError("The table is larger than a sheet of Excel. Write a .csv or .parquet file.")
            for column, value in enumerate(cells):
                if _write_cell(sheet, row, column, value, formats):
                    raise InputError(f"Row {row:,} has a text too long for Excel. Write a .csv or .parquet file.")
        try:
            book.close()
        except xlsxwriter.exceptions.XlsxFileError as error:
            cause = error.args[0] if error.args else error
            raise cause if isinstance(cause, OSError) else OSError(str(cause)) from None
        with path.open("rb") as archive:
            shutil.copyfileobj(archive, stream)


def _write_cell(sheet: Any, row: int, column: int, value: Any, formats: dict[type, Any]) -> Any:
    """Gives XlsxWriter's status, which is 0 for success."""
    if value is None or value == "" or value != value:
        return 0
    if isinstance(value, bool):
        return sheet.write_boolean(row, column, value)
    if (
        math.isfinite(value)
        if isinstance(value, float)
        else isinstance(value, int | decimal.Decimal) and _is_exact(value)
    ):
        return sheet.write_number(row, column, float(value))
    kind = next((kind for kind in formats if isinstance(value, kind)), None)
    if kind is datetime.timedelta:
        return sheet.write_number(row, column, value / datetime.timedelta(1), formats[kind])
    if kind and getattr(value, "year", _FIRST_YEAR) >= _FIRST_YEAR:
        shown = value.replace(tzinfo=None) if kind is datetime.datetime else value  # Excel has no zones
        return sheet.write_datetime(row, column, shown, formats[kind])
    return sheet.write_string(row, column, str(value))
