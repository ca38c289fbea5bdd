"""Which of a sheet's first rows holds the column names."""

import re
import unicodedata
from collections.abc import Sequence

from maxpost.errors import InputError, listed
from maxpost.tables.files.numbers import proves_decimal
from maxpost.tables.files.options import option

Record = tuple[int, list[str]]  # a line number and its cells

HEAD_ROWS = 200

_YEAR = re.compile(r"(1[89]|2[01])\d\d")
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
    data = next((at for at in range(len(rows)) if filled[at] > wide and numeric[at] and numeric[at + 1]), len(rows))
    fullest = max(filled[:data], default=0)
    for at, (_, cells) in enumerate(rows[:data]):
        has_row_names = not cells[0].strip() and (filled[at] > 1 or at == data - 1)  # pandas and R name none
        # With no numbers to show where the data begin, a row that spans the table may leave a column unnamed.
        spans = data == len(rows) and len(cells) >= fullest and bool(cells[0].strip() and cells[-1].strip())
        if filled[at] + has_row_names > wide and (spans or filled[at] + has_row_names >= fullest):
            return rows[at]
    line, cells = record = rows[min(data, len(rows) - 1)]
    above_line, above = head[max(head.index(record) - 1, 0)]
    if not above[0].startswith("# ") or len(above) != len(cells) or _are_names(cells):
        return line, cells
    is_from_numpy = all(map(_NUMBER.fullmatch, cells))  # savetxt puts "# " before the header
    return above_line, [above[0][2 * is_from_numpy :], *above[1:]]


def _are_names(cells: Sequence[str]) -> bool:
    """Years may name columns beside words, and so may a count such as 0, 1, 2; other numbers are data."""
    names = [cell.strip() for cell in cells if cell.strip()]
    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    if numbers != names and all(map(_YEAR.fullmatch, numbers)):
        return True
    first = int(numbers != names and numbers[0] == "1")
    return len(numbers) > 1 and numbers == [str(first + at) for at in range(len(numbers))]


def _require_names(line: int, cells: Sequence[str], file: str) -> None:
    if not _are_names(cells):
        raise InputError(
            f"{file} seems to have no row of column names: line {line:,} holds {listed(cells, 4)}. Give the "
            f"line that has them, as in {option('header_row', line)}, or pass {option('header_row', 0)} to "
            "call the columns column1, column2, …."
        )


def decimal_hint(head: Sequence[Record], *, continental: bool) -> str | None:
    """The decimal mark that some cell proves. With no proof, a `continental` file's 1.234 stays in doubt."""
    for mark in ",.":
        if any(proves_decimal(cell.strip(), mark) for _, cells in head for cell in cells if mark in cell):
            return mark
    return "?" if continental else None
