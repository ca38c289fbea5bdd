"""Which of a sheet's first rows holds the column names."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from maxpost.errors import InputError, listed
from maxpost.tables.files.kinds import is_value, kind_of, tidied
from maxpost.tables.files.options import option

Record = tuple[int, list[str]]  # a line number and its cells

HEAD_ROWS = 200

_MOST_NAMES = 100  # that are looked at
_YEAR = re.compile(r"(1[89]|2[01])\d\d")


def find_header(head: Sequence[Record], stated: int | None, file: str) -> Record:
    """The header's line and the names on it, given the file's first rows that are not empty."""
    if not head:
        raise InputError(f"{file} is empty.")
    rows = [record for record in head if not record[1][0].startswith(("# ", "##"))] or head
    width = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    if stated == 0:
        return 0, [f"column{position + 1}" for position in range(width)]
    line, cells = _likely_header(head, rows, width) if stated is None else (stated, dict(head).get(stated, []))
    if not cells:
        raise InputError(f"Line {line:,} of {file} is empty, so it cannot be the header row.")
    if stated is None and not _are_names(cells):
        raise InputError(
            f"{file} seems to have no row of column names: line {line:,} holds {listed(cells, 4)}. Pass "
            f"{option('header_row', 0)} to call the columns column1, column2, …, or {option('header_row', line)} "
            "if those are the names."
        )
    return line, [tidied(cell) for cell in cells]


def _likely_header(head: Sequence[Record], rows: Sequence[Record], width: int) -> Record:
    """Titles and group names leave cells empty, so the header is the fullest row of names above the values."""
    filled = [len(cells) - [*map(str.strip, cells)].count("") for _, cells in rows]
    usual = sorted(filled)[len(filled) // 2]
    full = (at for at in range(len(rows)) if filled[at] >= usual and len(rows[at][1]) == width)
    data = next(
        (
            at
            for at in full
            if all(any(map(is_value, cells[:_MOST_NAMES] + cells[-1:])) for _, cells in rows[at : at + 2])
        ),
        len(rows),
    )
    first = rows[min(data, len(rows) - 1)][1]
    gaps = [below[0] - line - "".join(cells).count("\n") > 1 for (line, cells), below in pairwise(rows[: data + 1])]

    def merit(at: int) -> tuple[int, bool, bool]:
        """How many columns the row names; then, whether it adjoins the values, and is no comment."""
        cells = rows[at][1]
        is_spaced = "".join(cells[1:2])[:1] == " " != "".join(first[1:2])[:1] and at < data - 1
        if is_spaced or cells[0].endswith(":") or not _are_names(cells):  # a title or a detail
            return 0, False, False
        size = filled[at] + (not cells[0].strip() and (filled[at] > 1 or at == data - 1))  # row names have no name
        if data == len(rows) and len(cells) >= width and cells[0].strip() and cells[-1].strip():
            size = width  # with no values to go by, a row that spans the table may leave a column unnamed
        return width - abs(size - width), data < len(rows) and not any(gaps[at:]), not re.match("#.", cells[0])

    has_names = any(filled[at] >= usual and _are_names(rows[at][1]) for at in range(data))
    best = max(range(min(data + (not has_names), len(rows))), key=merit)
    if 2 * merit(best)[0] > usual:
        return rows[best]
    top = next((record for record in rows if len(record[1]) == width and any(map(is_value, record[1]))), rows[0])
    line, above = head[max(head.index(top) - 1, 0)]
    above = [above[0].removeprefix("# " * all(map(is_value, top[1]))), *above[1:]]
    return (line, above) if len(above) == width else top  # as NumPy writes one, behind "# "


def _are_names(cells: Sequence[str]) -> bool:
    """Years or several dates may name columns beside words, and so may a count such as 0, 1, 2."""
    names = [cell.strip() for cell in cells[:_MOST_NAMES] if cell.strip()]
    values = [name for name in names if is_value(name) and not name[-1].isalpha()]
    if not values or (values != names and all(map(_YEAR.fullmatch, values))):
        return True
    first = int(values != names and values[0] == "1")
    are_dates = (
        values[0] != names[0]
        and len(values) > (1 if values[0][0].isalpha() else 3)
        and {*map(kind_of, values)} == {"date"}
    )
    return are_dates or (len(values) > 1 and values == [str(first + at) for at in range(len(values))])
