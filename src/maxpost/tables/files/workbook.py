"""One sheet of an Excel or OpenDocument workbook, as the text that its cells would have in a CSV."""

import datetime
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from maxpost.errors import InputError, listed, unknown
from maxpost.tables.files.blocks import Block, is_blank, text_block
from maxpost.tables.files.header import HEAD_ROWS, decimal_hint, find_header
from maxpost.tables.files.options import File, option
from maxpost.tables.files.storage import Stored


class Workbook:
    def __init__(self, stored: Stored, file: File) -> None:
        self.stored = stored
        with stored.open() as stream, stored.reading(CalamineError):
            sheet = _choose_sheet(CalamineWorkbook.from_filelike(stream), file.sheet, stored.name)
            values = sheet.to_python()
        rows = enumerate(
            ([_text(value) for value in row] for row in values), sheet.start[0] + 1 if values else 1
        )
        records = [
            (line, cells) for line, cells in rows if not is_blank(cells) and line not in file.skip_rows
        ]
        self.header_line, self.names = find_header(
            records[: HEAD_ROWS + (file.header_row or 0)], file.header_row, stored.name
        )
        self._body = [record for record in records if record[0] > self.header_line]
        self.decimal_hint = decimal_hint(self._body[:HEAD_ROWS], continental=False)
        self.rows_estimate = len(self._body)

    def jobs(self, positions: Sequence[int], missing: Sequence[str]) -> Iterator[Callable[[], Block]]:
        lines, rows = [line for line, _ in self._body], [cells for _, cells in self._body]
        yield partial(text_block, rows, lines, positions, self.stored.name)


def _choose_sheet(book: CalamineWorkbook, stated: str | None, file: str) -> Any:
    """The stated sheet, or else the only one with a table on it; a sheet of notes has one column."""
    if stated is not None:
        if stated not in book.sheet_names:
            raise unknown(f"sheet in {file} called", stated, book.sheet_names)
        return book.get_sheet_by_name(stated)
    sheets = [
        book.get_sheet_by_name(sheet.name)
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


def _text(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)
