"""Which of a sheet's first rows holds the column names."""

import re
import unicodedata
from collections.abc import Sequence

from maxpost.errors import InputError, listed
from maxpost.tables.files.numbers import proves_decimal
from maxpost.tables.files.options import option

Record = tuple[int, list[str]]  # a line number and its cells

HEAD_ROWS = 200

_NUMBER = re.compile(r"\s*[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?\s*")


def find_header(head: Sequence[Record], stated: int | None, file: str) -> Record:
    """The header's line and the names on it, given the file's first rows that are not empty."""
    if not head:
        raise InputError(f"{file} is empty.")
    if stated == 0:
        return 0, [f"column{position + 1}" for position in range(max(len(cells) for _, cells in head))]
    if stated is None:
        line, cells = _likely_header(head)
        _require_names(line, cells, file)
    elif (cells := dict(head).get(line := stated, [])) == []:
        raise InputError(f"Line {stated:,} of {file} is empty, so it cannot be the header row.")
    return line, [" ".join(unicodedata.normalize("NFC", cell).split("\xa0")).strip() for cell in cells]


def _likely_header(head: Sequence[Record]) -> Record:
    """Titles and group names leave cells empty, so the header is the fullest row above the numbers."""
    rows = [record for record in head if not record[1][0].startswith(("# ", "##"))] or head
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows]
    wide = sorted(filled)[len(filled) // 2] / 2
    numeric = [any(map(_NUMBER.fullmatch, cells)) for _, cells in rows] + [True]
    data = next(
        (at for at in range(len(rows)) if filled[at] > wide and numeric[at] and numeric[at + 1]), len(rows)
    )
    fullest = max(filled[:data], default=0)
    for at, (_, cells) in enumerate(rows[:data]):
        has_row_names = not cells[0].strip() and (filled[at] > 1 or at == data - 1)  # pandas and R name none
        if filled[at] + has_row_names >= fullest and filled[at] + has_row_names > wide:
            return rows[at]
    record = rows[min(data, len(rows) - 1)]
    above = head[max(head.index(record) - 1, 0)]
    if (
        above[1][0].startswith("# ")
        and len(above[1]) == len(record[1])
        and all(map(_NUMBER.fullmatch, record[1]))
    ):
        return above[0], [above[1][0][2:], *above[1][1:]]  # as numpy.savetxt writes a header
    return record


def _require_names(line: int, cells: Sequence[str], file: str) -> None:
    """Years may name columns, and so may 0, 1, 2, …; other numbers are a row of data."""
    names = [cell.strip() for cell in cells if cell.strip()]
    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    counted = len(numbers) > 1 and numbers == [str(at) for at in range(len(numbers))]
    if numbers and not counted and (numbers == names or not all(map(str.isdecimal, numbers))):
        raise InputError(
            f"{file} seems to have no row of column names: line {line:,} holds {listed(names, 4)}. Give the "
            f"line that has them, as in {option('header_row', line)}, or pass {option('header_row', 0)} to "
            "call the columns column1, column2, …."
        )


def decimal_hint(head: Sequence[Record], *, continental: bool) -> str | None:
    """The decimal mark that some cell proves. With no proof, a `continental` file's 1.234 stays in doubt."""
    for mark in ",.":
        if any(proves_decimal(cell.strip(), mark) for _, cells in head for cell in cells if mark in cell):
            return mark
    return "?" if continental else None
