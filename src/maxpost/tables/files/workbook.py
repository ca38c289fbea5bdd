"""One sheet of an Excel workbook. A cell keeps its type."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from maxpost.errors import InputError, listed, unknown
from maxpost.tables.files.blocks import UNCALCULATED, FileBlock, Job, as_text, typed_cells
from maxpost.tables.files.header import HEAD_ROWS
from maxpost.tables.files.numbers import proofs
from maxpost.tables.files.options import File, option
from maxpost.tables.files.rows import Grid
from maxpost.tables.files.storage import CHUNK_BYTES, Stored

MAX_CELLS = 50_000_000
MAX_UNPACKED_BYTES = 2 << 30

_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>(?!</c>)')
_FORMULA = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"([^>]*)><f(?:[^>]*/>|[^<]*</f>)(?:<v>([^<]*)</v>)?')
_HIDDEN_ROW = re.compile(rb'<row r="(\d+)"[^>]* hidden="(?:1|true)"')
_ON_LOAD = re.compile(rb'fullCalcOnLoad="(?:1|true)"')


@dataclass
class _Scan:
    height: int = 0
    width: int = 0
    hidden: list[int] = field(default_factory=list)  # lines
    uncalculated: list[tuple[int, int]] = field(default_factory=list)  # the row and column of formulas, from 0


class Workbook(Grid):
    def __init__(self, stored: Stored, file: File) -> None:
        super().__init__(stored, file)
        failures = CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, LookupError, ElementTree.ParseError
        with stored.open() as stream, stored.reading(*failures):
            scans = _look_inside(content := io.BytesIO(stream.read()), stored.name)
            content.seek(0)
            sheet = _choose_sheet(book := CalamineWorkbook.from_filelike(content), file.sheet, stored.name)
            self._rows = rows = sheet.to_python(preserve_errors=True, empty_as_none=True)
            scan = scans[book.sheet_names.index(sheet.name)] if scans else _Scan()
        (top, left), self.hidden = sheet.start or (0, 0), scan.hidden
        for row, column in scan.uncalculated:
            if row >= top and 0 <= column - left < sheet.width:
                rows += ([None] * sheet.width for _ in range(len(rows), row - top + 1))
                rows[row - top][column - left] = UNCALCULATED
        # A label that is merged down its group's rows is stored in the first of them only.
        for (first, column), (last, _) in sheet.merged_cell_ranges or ():
            if first >= top and 0 <= column - left < sheet.width:
                for cells in rows[first - top + 1 : last - top + 1]:
                    cells[column - left] = rows[first - top][column - left]
        records = ((line, list(map(as_text, row))) for line, row in enumerate(rows, top + 1))
        filled = (record for record in records if "".join(record[1]).strip())
        self.start(list(islice(filled, HEAD_ROWS + (file.header_row or 0))))
        self._first_line = max(self.header_line, top) + 1
        del rows[: self._first_line - top - 1]
        self.proofs = proofs(cell for row in rows[:HEAD_ROWS] for cell in row if isinstance(cell, str))
        self.rows_estimate = len(rows)

    def jobs(self, positions: Sequence[int]) -> Iterator[Job]:
        if rows := self._rows:
            columns = {at: typed_cells([row[at] for row in rows]) for at in self.watched(positions)}
            lines = np.arange(len(rows)) + self._first_line
            yield partial(FileBlock, columns, self, lines, lambda line: list(map(as_text, rows[line - lines[0]])))


def _look_inside(content: io.BytesIO, file: str) -> list[_Scan]:
    """Refuse what is no Excel file, or too large; and find in each sheet what calamine does not tell."""
    if not zipfile.is_zipfile(content):
        if _ENCRYPTED in content.getvalue():
            raise InputError(f"{file} is protected by a password. Save a copy without one.")
        return []
    with zipfile.ZipFile(content) as archive:
        names = archive.namelist()
        if "content.xml" in names:
            raise InputError(f"{file} is an OpenDocument file. Save it as .xlsx or CSV.")
        if not (part := next((name for name in ("workbook.xml", "workbook.bin") if f"xl/{name}" in names), None)):
            raise InputError(f"{file} is a zip archive, and no workbook. Unpack it.")
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{file} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GB. Save it as CSV.")
        book, links = archive.read(f"xl/{part}"), ElementTree.fromstring(archive.read(f"xl/_rels/{part}.rels"))
        targets = {link.attrib["Id"]: link.attrib["Target"] for link in links if link.attrib["Type"].endswith("sheet")}
        is_binary, scans = part.endswith("bin"), []
        for key in sorted(
            targets, key=lambda key: book.find(key.encode("utf-16-le") if is_binary else f'"{key}"'.encode())
        ):
            with archive.open("xl/" + targets[key].removeprefix("/").removeprefix("xl/")) as sheet:
                scans.append(_scan_binary(sheet.read()) if is_binary else _scan_xml(sheet, bool(_ON_LOAD.search(book))))
    # A sheet is loaded as a full rectangle, so one stray cell far away would take all the memory.
    if vast := next((scan for scan in scans if scan.height * scan.width > MAX_CELLS), None):
        from xlsxwriter.utility import xl_rowcol_to_cell

        raise InputError(
            f"A sheet of {file} reaches to {xl_rowcol_to_cell(vast.height - 1, vast.width - 1)}, past the limit of "
            f"{MAX_CELLS:,} cells. Delete stray cells outside the table, or save it as CSV."
        )
    return scans


def _scan_xml(sheet: IO[bytes], awaits_calculation: bool) -> _Scan:
    """openpyxl saves a formula without a value, and XlsxWriter with 0 and a request to calculate on loading."""
    found, rest = _Scan(), b""
    formulas: list[tuple[bytes, ...]] = []
    while piece := sheet.read(CHUNK_BYTES):
        xml, _, rest = (rest[-CHUNK_BYTES:] + piece).rpartition(b"</row>")
        if cells := _FILLED_CELL.findall(xml):
            found.width = max(found.width, *map(_column, {letters for letters, _ in cells}))
            found.height = max(found.height, int(cells[-1][1]))
        found.hidden += map(int, _HIDDEN_ROW.findall(xml) if b"hidden=" in xml else ())
        formulas += _FORMULA.findall(xml) if b"<f" in xml else ()
    calculated = {letters for letters, _, _, value in formulas if value not in (b"", b"0")}
    for letters, line, attributes, value in formulas:
        if (not value and b't="str"' not in attributes) or (awaits_calculation and letters not in calculated):
            found.uncalculated.append((int(line) - 1, _column(letters) - 1))
    return found


def _scan_binary(data: bytes) -> _Scan:
    """An .xlsb sheet is records, each with its type and its size in 7 bits a byte."""
    found, at, line = _Scan(), 0, 0
    while at < len(data):
        kind, size, shift = data[at], 0, 0
        at += 1 + (kind > 127)
        while shift == 0 or data[at - 1] > 127:
            size, shift, at = size | (data[at] & 127) << shift, shift + 7, at + 1
        place = int.from_bytes(data[at : at + 4], "little") + 1
        if kind == 0:  # a row
            line = place
            found.hidden += [line] * bool(data[at + 11] & 16)
        elif 2 <= kind <= 11:  # a cell with a value
            found.height, found.width = max(found.height, line), max(found.width, place)
        at += size
    return found


def _column(letters: bytes) -> int:
    return int(sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters))))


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
