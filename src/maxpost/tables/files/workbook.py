"""One sheet of an Excel workbook, as the text that its cells would have in a CSV."""

import datetime
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from maxpost.errors import InputError, listed, unknown
from maxpost.tables.files.blocks import Block, is_blank, text_block
from maxpost.tables.files.header import HEAD_ROWS, decimal_hint, find_header
from maxpost.tables.files.options import File, option
from maxpost.tables.files.storage import CHUNK_BYTES, Stored

MAX_CELLS = 50_000_000
MAX_UNPACKED_BYTES = 2 << 30

_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>(?!</c>)')


class Workbook:
    def __init__(self, stored: Stored, file: File) -> None:
        self.stored = stored
        with stored.open() as stream, stored.reading(CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError):
            content = io.BytesIO(stream.read())
            _check_container(content, stored.name)
            content.seek(0)
            sheet = _choose_sheet(CalamineWorkbook.from_filelike(content), file.sheet, stored.name)
            values = sheet.to_python(preserve_errors=True)
        _fill_merged_rows(sheet, values)
        numbered = enumerate(values, sheet.start[0] + 1 if values else 1)
        rows = ((line, list(map(_text, row))) for line, row in numbered if row.count("") < len(row))
        records = [(line, cells) for line, cells in rows if not is_blank(cells) and line not in file.skip_rows]
        self.header_line, self.names = find_header(
            records[: HEAD_ROWS + (file.header_row or 0)], file.header_row, stored.name
        )
        self._body = [record for record in records if record[0] > self.header_line]
        self.decimal_hint = decimal_hint(self._body[:HEAD_ROWS], continental=False)
        self.rows_estimate = len(self._body)

    def jobs(self, positions: Sequence[int], missing: Sequence[str]) -> Iterator[Callable[[], Block]]:
        lines, rows = [line for line, _ in self._body], [cells for _, cells in self._body]
        yield partial(text_block, rows, lines, positions, self.stored.name)


def _check_container(content: io.BytesIO, file: str) -> None:
    """Refuse what is no Excel file, or too large.

    A sheet is loaded as a full rectangle, so one stray cell far away would take all the memory.
    """
    if not zipfile.is_zipfile(content):
        if _ENCRYPTED in content.getvalue():
            raise InputError(f"{file} is protected by a password. Save a copy without one.")
        return
    with zipfile.ZipFile(content) as archive:
        if "content.xml" in archive.namelist():
            raise InputError(f"{file} is an OpenDocument file. Save it as .xlsx or CSV.")
        if "[Content_Types].xml" not in archive.namelist():
            raise InputError(f"{file} is a zip archive, and no workbook. Unpack it.")
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{file} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GB. Save it as CSV.")
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            widest, height = b"", 0
            with archive.open(name) as xml:
                while piece := xml.read(CHUNK_BYTES):
                    if cells := _FILLED_CELL.findall(piece):
                        widest = max(widest, *{column for column, _ in cells}, key=lambda at: (len(at), at))
                        height = max(height, int(cells[-1][1]))
            width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(widest)))
            if width * height > MAX_CELLS:
                raise InputError(
                    f"A sheet of {file} reaches to {widest.decode()}{height}, past the limit of "
                    f"{MAX_CELLS:,} cells. Delete stray cells outside the table, or save it as CSV."
                )


def _choose_sheet(book: CalamineWorkbook, stated: str | None, file: str) -> Any:
    """The stated sheet, or else the only one with a table on it; a sheet of notes has one column."""
    if stated is not None:
        if stated not in book.sheet_names:
            raise unknown(f"sheet in {file} called", stated, book.sheet_names)
        return book.get_sheet_by_name(stated, load_merged_cells=True)
    sheets = [
        book.get_sheet_by_name(sheet.name, load_merged_cells=True)
        for sheet in book.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    ]
    filled = [sheet for sheet in sheets if sheet.height > 0]
    tables = [sheet for sheet in filled if sheet.width > 1] or filled
    if not tables:
        raise InputError(f"{file} is empty.")
    if len(tables) > 1:
        raise InputError(
            f"{file} has tables on the sheets {listed(sheet.name for sheet in tables)}. "
            f"Choose one, as in {option('sheet', tables[0].name)}."
        )
    return tables[0]


def _fill_merged_rows(sheet: Any, values: list[list[Any]]) -> None:
    """A label that is merged down its group's rows is stored in the first of them only."""
    for (top, left), (bottom, _) in (sheet.merged_cell_ranges or ()) if values else ():
        first, column = top - sheet.start[0], left - sheet.start[1]
        if first >= 0 and 0 <= column < sheet.width:
            for row in values[first + 1 : bottom - sheet.start[0] + 1]:
                row[column] = values[first][column]


def _text(value: object) -> str:
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)
