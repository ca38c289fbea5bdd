"""Text → the nearest float64, in the spelling that the file uses, or an error that says what is in doubt."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from maxpost.errors import InputError
from maxpost.tables.files.blocks import Block
from maxpost.tables.files.options import File, option

# Any spelling of a number, whichever marks it uses. Dates with points and lists with commas do not match.
NUMBER_LIKE = (
    r"^[-+−]?(?:(?:\d+|\d{1,3}(?:[,. '’\x{a0}\x{202f}]\d{3})+)(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?$"
    r"|^[-+]?(?i:inf|infinity)$"
)
_GROUP_MARKS = {",": ",", ".": r"\.", " ": r"[ \x{a0}\x{202f}]", "'": "['’]"}
_MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_ABSENT = ("na", "n/a", "n.a.", "nan", "null", "none")  # in any letter case, as no number is spelled so
_EXACT_INTEGERS = 2.0**53


def proves_decimal(cell: str, mark: str) -> bool:
    """Whether the cell is a number in which `mark` can only be the decimal mark."""
    is_number = re.fullmatch(rf"[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?", cell)
    return bool(is_number) and not re.match(_MAYBE_THOUSANDS, cell)


def without(cells: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """The cells of a numeric column without their padding, and null where they say that there is no value."""
    cells = pc.utf8_trim_whitespace(cells)
    absent = pc.or_(pc.is_in(cells, pa.array(missing, pa.string())), pc.is_in(pc.ascii_lower(cells), pa.array(_ABSENT)))
    return pc.if_else(absent, None, cells)


class NumberReader:
    """Reads one column of one file, and holds it to one decimal mark."""

    def __init__(self, name: str, file: File, hint: str | None, missing: tuple[str, ...]) -> None:
        self._name, self._file, self._hint, self._missing = name, file, hint, missing
        self._mark = file.decimal or {",": ".", ".": ","}.get(file.thousands or "")
        if self._mark is None and hint in (".", None):
            self._mark = "." if hint else None

    def read_plain(self, cells: pa.Array) -> pa.Array | None:
        """The numbers, if no cell needs a second look. Safe on any thread, as a mark once found is kept."""
        if self._mark is None or self._file.thousands:
            return None
        try:
            if self._mark == "." or not pc.match_substring(cells, ".").true_count:
                return self._floats(cells if self._mark == "." else pc.replace_substring(cells, ",", "."))
        except pa.ArrowInvalid:
            pass
        return None

    def read(self, cells: pa.Array, block: Block) -> pa.Array:
        if (numbers := self.read_plain(cells)) is not None:
            return numbers
        tidy = plain = pc.replace_substring(without(cells, self._missing), "−", "-")
        if thousands := self._file.thousands:
            group = _GROUP_MARKS[thousands]
            is_grouped = pc.match_substring_regex(plain, rf"^[-+]?\d{{1,3}}(?:{group}\d{{3}})+(?:[.,]\d*)?$")
            plain = pc.if_else(is_grouped, pc.replace_substring_regex(plain, group, ""), plain)
        self._mark = self._mark or self._find_mark(plain, block)
        if self._mark == ",":
            plain = pc.replace_substring(pc.replace_substring(plain, ".", "?"), ",", ".")
        try:
            return self._floats(plain)
        except pa.ArrowInvalid:
            is_number = pc.match_substring_regex(plain, r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$")
            row = pc.index(is_number, False).as_py()
            raise self._not_a_number(tidy[row].as_py(), block, row) from None

    def lossless_type(self, cells: pa.Array, block: Block, so_far: pa.DataType) -> pa.DataType:
        """The first of int64, float64 and string that holds these cells, and those of type `so_far`."""
        if so_far == pa.string():
            return so_far
        try:
            numbers = self.read(cells, block)
        except InputError:
            return pa.string()
        if first_identifier(cells, numbers) is not None:
            return pa.string()
        is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), _EXACT_INTEGERS))
        return so_far if pc.all(is_whole, min_count=0).as_py() else pa.float64()

    def _floats(self, cells: pa.Array) -> pa.Array:
        numbers = cells.cast(pa.float64())
        absent = pc.is_nan(numbers)
        for text in self._file.na:  # a code such as -99 is also written -99.0
            with suppress(ValueError):
                absent = pc.or_(absent, pc.equal(numbers, float(text)))
        return pc.if_else(absent, None, numbers) if absent.true_count else numbers

    def _find_mark(self, cells: pa.Array, block: Block) -> str | None:
        counts = {mark: pc.sum(pc.match_substring(cells, mark)).as_py() or 0 for mark in ".,"}
        mark = max(counts, key=counts.__getitem__)
        if not counts[mark]:
            return None
        if mark == self._hint or (mark == "." and self._hint is None):
            return mark
        marked = pc.match_substring(cells, mark)
        if pc.all(pc.match_substring_regex(cells.filter(marked), _MAYBE_THOUSANDS)).as_py():
            row = pc.index(marked, True).as_py()
            raise self._not_a_number(cells[row].as_py(), block, row)
        return mark

    def _not_a_number(self, cell: str, block: Block, row: int) -> InputError:
        found = f"Column {self._name!r} holds {cell[:80]!r} in {block.where(row)}"
        as_labels = f"if the column holds labels, pass {option('categorical', [self._name])}"
        stated = self._file.decimal or self._file.thousands
        if re.match(_MAYBE_THOUSANDS, cell) and not stated:
            mark = cell[-4]
            return InputError(
                f"{found}, which may be {cell.replace(mark, '')} or {cell.replace(',', '.')}. Pass "
                f"{option('thousands', mark)} for the first or {option('decimal', mark)} for the second."
            )
        grouped = re.fullmatch(r"[-+]?\d{1,3}(?:([,.'’\s])\d{3})+(?:[.,]\d*)?", cell)
        if grouped and not self._file.thousands and (mark := grouped[1]) != self._file.decimal:
            mark = " " if mark.isspace() else mark.replace("’", "'")
            return InputError(f"{found}. If that is one number, pass {option('thousands', mark)}; {as_labels}.")
        other = "." if self._mark == "," else ","
        if proves_decimal(cell, other) and not stated:
            return InputError(
                f"{found}. If {other!r} is the decimal mark of the whole file, pass "
                f"{option('decimal', other)}; {as_labels}; otherwise mend the cell."
            )
        remedies = [f"if it means a missing value, pass {option('na', [*self._file.na, cell[:80]])}", as_labels]
        if block.line_of and (block.first_row + row == 0 or row >= len(block) - 3):
            line = block.line_of(row)
            skip = option("skip_rows", [*self._file.skip_rows, line])
            remedies.append(f"if the row holds units, totals or a note, pass {skip}")
            if block.first_row + row == 0 and not any(map(str.isdigit, cell)):
                remedies.append(f"if it holds the column names, pass {option('header_row', line)}")
        return InputError(f"{found}, which is not a plain number. Mend it, or: {'; '.join(remedies)}.")


def first_identifier(cells: pa.Array, numbers: pa.Array) -> int | None:
    """In a column of whole numbers, the first row that a float would alter: 007, or 19 digits."""
    if (numbers[0].as_py() or 0) % 1 or not pc.all(pc.equal(pc.floor(numbers), numbers), min_count=0).as_py():
        return None
    if (pc.max(pc.binary_length(cells)).as_py() or 0) < 2:
        return None
    cells = pc.utf8_trim_whitespace(cells)
    padded = pc.and_(pc.starts_with(cells, "0"), numbers.cast(pa.bool_()))
    if pc.any(padded).as_py() and (row := pc.index(pc.and_(padded, pc.ascii_is_decimal(cells)), True).as_py()) >= 0:
        return int(row)
    if (pc.max(pc.abs(numbers)).as_py() or 0) >= _EXACT_INTEGERS:
        values = numbers.to_numpy(zero_copy_only=False)
        for row in np.flatnonzero(np.abs(values) >= _EXACT_INTEGERS):
            if (digits := cells[row].as_py().lstrip("+-")).isdecimal() and digits != f"{abs(values[row]):.0f}":
                return int(row)
    return None
