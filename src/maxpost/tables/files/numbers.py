"""Numbers as a spreadsheet shows them → the nearest float64."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

EXACT_INTEGERS = 2.0**53
SYMBOL = re.compile(r"%|[A-Z]{0,2}[$¢-¥฿₠-₿]|USD|EUR|GBP|CHF|JPY|CNY|INR|BRL|CAD|AUD|SEK|DKK|NOK|PLN|CZK|kr\.?|zł|Kč")

_SPACES = " \xa0\u202f\u2009"
_SIGNS = f"-+−–(){_SPACES}"
_NOTES = "*#†"  # as weather services mark an estimate
# The powers of ten beside a currency. Elsewhere such a letter may be a unit: 5 K, 1.2 M.
_SCALES = {"k": 3, "m": 6, "mm": 6, "mn": 6, "mio": 6, "million": 6, "b": 9, "bn": 9, "mrd": 9, "billion": 9, "tn": 12}
_SCALES |= {"t": 12, "trillion": 12}
_SCALE = rf"(?i:{'|'.join(_SCALES)})(?![^\W\d])\.?(?(symbol)|(?=[{_SPACES}]?(?!%)(?:{SYMBOL.pattern})))"
_SPELLING = re.compile(
    rf"(?P<before>[{_SIGNS}]*+)(?P<symbol>{SYMBOL.pattern})?(?P<inner>[{_SIGNS}]*+)"
    rf"(?:(?P<figures>[.,]?[0-9](?:[0-9.,'’{_SPACES}]*[0-9])?\.?)"
    rf"(?:[eE][-+]?[0-9]+(?!.*%)|[{_SPACES}]?(?P<scale>{_SCALE}))?|(?P<infinity>(?i:inf(?:inity)?)$))?"
    rf"(?P<after>[-−){_SPACES}]*+)(?P<unit>{SYMBOL.pattern}|(?<!-)(?:[^\W\d]|°)(?:[^\W\d]|/)*)?(?P<last>[-)]?)[{_NOTES}]?"
)
_GROUPS = {".": f",'’{_SPACES}", ",": f".'’{_SPACES}"}  # between thousands, by decimal mark
_FIGURES = {  # in threes, or in India's twos
    ".": re.compile(rf"(?:\d*|[1-9]\d?\d?(?:[{_GROUPS['.']}]\d\d\d)+|[1-9]\d?(?:,\d\d)+,\d\d\d)(?:\.\d*)?"),
    ",": re.compile(rf"(?:\d*|[1-9]\d?\d?(?:[{_GROUPS[',']}]\d\d\d)+)(?:,\d*)?"),
}
_LISTS = [",".join(digits) for count in (0, 1, 2) for digits in combinations("123456789", count)]
_SHAPES = np.frombuffer(bytes.maketrans(b"023456789", b"111111111"), np.uint8)


class Spelling(NamedTuple):
    sign: str
    unit: str  # a currency, "%", another unit, or ""
    figures: str
    marks: tuple[str | None, ...]  # the decimal marks under which it is a number; None if it holds neither
    scale: str = ""


@lru_cache(4096)
def spelling(text: str) -> Spelling | None:
    """How the text is a number, if it is one."""
    if (
        len(text) > 1000
        or not (found := _SPELLING.fullmatch(text))
        or (found["symbol"] and (found["unit"] or found["infinity"]))
    ):
        return None
    signs = re.sub("[−–]", "-", "".join("".join(found.group("before", "inner", "after", "last")).split()))
    unit, figures = found["symbol"] or found["unit"] or "", found["figures"] or ""
    marks = tuple(mark for mark in ".," if _FIGURES[mark].fullmatch(figures)) if {*figures} & {*".,"} else None
    if not (figures or found["infinity"]):  # accountants write no money as "$ -"
        return Spelling("0", unit, "", (None, ".", ",")) if signs == "-" and SYMBOL.fullmatch(unit) else None
    if signs not in ("", "+", "-", "()") or not any(form.fullmatch(figures) for form in _FIGURES.values()):
        return None
    return Spelling("-" * (signs in ("-", "()")), unit, figures, marks or (None, ".", ","), found["scale"] or "")


def proofs(cells: Iterable[str]) -> frozenset[str]:
    """What these cells show: "decimal," for 2,5 and "thousands," for 1,234.5, and so for the point."""
    spellings = (spelling(cell.strip()) for cell in cells if "," in cell or "." in cell)
    uses = (
        (mark, each.marks) for each in spellings if each and len(each.marks) == 1 for mark in {*each.figures} & {*".,"}
    )
    return frozenset(("decimal" if mark in marks else "thousands") + mark for mark, marks in uses)


def plain_numbers(cells: pa.Array, mark: str | None = ".") -> pa.Array | None:
    """The numbers, if no cell needs a second look."""
    if cells.type == pa.string() and (mark == "." or not has_mark(cells, ".")):
        with suppress(pa.ArrowInvalid):
            return (pc.replace_substring(cells, ",", ".") if mark == "," else cells).cast(pa.float64())
    return None


def has_mark(cells: pa.Array, mark: str) -> bool:
    codes = characters(cells)[0]
    return mark.encode() in codes[:64].tobytes() or bool((codes == ord(mark)).any())


def read_numbers(cells: pa.Array, mark: str | None, *, any_unit: bool) -> tuple[pa.Array, pa.Array]:
    """The numbers under this decimal mark, with null for a cell that is none, and the unit of each."""

    def parts(shape: str) -> tuple[str, ...] | None:
        found = spelling(shape)
        if not (found and mark in found.marks and (any_unit or not found.unit or SYMBOL.fullmatch(found.unit))):
            return None
        power = -2 if found.unit == "%" else _SCALES.get(found.scale.lower().rstrip("."))
        return found.sign, found.unit, found.scale, f"e{power}" if power else ""

    # Cells that differ only in their digits are spelled alike, so few need to be looked at.
    codes, ends = characters(cells)
    shapes = pa.Array.from_buffers(pa.string(), len(cells), [None, pa.py_buffer(ends), pa.py_buffer(_SHAPES[codes])])
    found = by_distinct(shapes, parts, pa.struct(dict.fromkeys(("sign", "unit", "scale", "power"), pa.string())))
    signs, units, scales, powers = found.flatten()
    for words in (units, scales):
        for word in filter(None, words.unique().to_pylist()):
            cells = pc.if_else(pc.equal(words, word), pc.replace_substring(cells, word, ""), cells)
    grouped = cells = pc.utf8_trim(cells, _SIGNS + _NOTES)
    for group in (group for group in _GROUPS[mark or "."] if group.encode() in codes.tobytes()):
        cells = pc.replace_substring(cells, group, "")
    is_padded = pc.and_(pc.not_equal(cells, grouped), pc.starts_with(grouped, "0"))  # 0,125 has no thousands
    texts = pc.binary_join_element_wise(signs, pc.replace_substring(cells, ",", "."), powers, "")
    return pc.if_else(is_padded, None, texts).cast(pa.float64()), units


def first_identifier(cells: pa.Array, numbers: pa.Array) -> int | None:
    """In a column of whole numbers, the first row that a float would alter: 007, or 19 digits."""
    if (numbers[0].as_py() or 0) % 1 > 0:
        return None
    sizes = np.abs(numbers.to_numpy(zero_copy_only=False))
    if (np.floor(sizes) < sizes).any():
        return None
    codes, ends = characters(cells)
    is_padded = np.append(codes, np.uint8(0)).take(ends[:-1]) == ord("0")
    for row in np.flatnonzero((is_padded & (sizes > 0)) | (sizes >= EXACT_INTEGERS)):
        if (digits := (cells[row].as_py() or "").lstrip("+-")).isdecimal() and digits != f"{sizes[row]:.0f}":
            return int(row)
    return None


def are_lists(cells: pa.Array) -> bool:
    """Whether each cell is like 2 or 1,3: rising digits, as a survey writes the answers that were ticked."""
    return bool(pc.is_in(cells.drop_null(), pa.array(_LISTS)).false_count == 0)


def characters(texts: pa.Array) -> tuple[Any, Any]:
    """The UTF-8 of all the texts, end to end, and where in it each text starts and the last one ends."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]], ends - ends[0] if ends[0] else ends


def by_distinct(texts: pa.Array, function: Callable[[str], Any], kind: pa.DataType) -> pa.Array:
    """The function of each text, called once for each distinct one."""
    coded = texts.dictionary_encode()
    return pa.array(list(map(function, coded.dictionary.to_pylist())), kind).take(coded.indices)
