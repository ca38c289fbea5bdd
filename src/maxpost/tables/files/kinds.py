"""What a text spells, and what a column of texts holds."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from maxpost.tables.files.dates import duration, is_date
from maxpost.tables.files.numbers import SYMBOL, spelling

Kind = Literal["number", "date", "duration", "truth", "text"]

# Among numbers or dates, in any letter case. Statistics offices and weather services use the signs.
ABSENT = ("", "na", "n/a", "n.a.", "nan", "nat", "null", "none", ".", "..", "...", "…", ":", "--", "---")

_SHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_SEASON = re.compile(r"\d\d(\d\d)[-/](\d\d)")


@lru_cache(4096)
def kind_of(text: str) -> Kind:
    if text.lower() in ("true", "false"):
        return "truth"
    if _SHEET_ERROR.fullmatch(text):
        return "number"
    if (written := spelling(text)) and (not written.unit or SYMBOL.fullmatch(written.unit)):
        return "number"
    if not any(map(str.isdigit, text)):
        return "text"
    return "date" if is_date(text) else "text" if duration(text) is None else "duration"


def is_value(cell: str) -> bool:
    return kind_of(cell.strip()) not in ("text", "truth")


def kind_of_column(texts: Sequence[str]) -> Kind:
    """The kind of at least half of the cells, or of their distinct values; else numbers with a unit, or text."""
    kinds = {text: kind_of(text) for text in set(texts)}
    if set(kinds.values()) == {"truth"}:
        return "truth"
    if len(kinds) > 1 and all(
        years and (int(years[2]) - int(years[1])) % 100 == 1 for years in map(_SEASON.fullmatch, kinds)
    ):
        return "text"  # 2010-11, 2011-12
    for votes in (Counter(map(kinds.__getitem__, texts)), Counter(kinds.values())):
        for kind in ("number", "date", "duration"):
            if 2 * votes[kind] >= votes.total() > 0:
                return kind
    numbers = [written for written in map(spelling, kinds) if written]
    # 5 kg and 7 kg are measured, and so are 5.00 CR and 7.25 DR; 1st and 2nd are not.
    is_measured = len({each.unit for each in numbers} - {""}) == 1 or all(None not in each.marks for each in numbers)
    return "number" if len(numbers) >= max(4, 0.8 * len(kinds)) and is_measured else "text"


def tidied(text: str) -> str:
    """Without the differences that nobody can see: padding, no-break spaces and how accents are stored."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip("\0\ufeff").strip()
