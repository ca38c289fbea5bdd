"""Dates, times and durations as people write them → Arrow's, in microseconds."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache, partial
from math import log

import pyarrow as pa
import pyarrow.compute as pc

from maxpost.tables.files.numbers import by_distinct

DATES, DURATIONS = pa.timestamp("us"), pa.duration("us")
ORDERS = "dmy", "mdy", "ymd"  # in which 01/02/03 may give day, month and year

_FIRST_YEAR = 1950  # of those that two digits stand for
# In English, German, French, Spanish, Dutch, Italian and Portuguese. The first three letters or more will do.
_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "januari februari maart april mei juni juli augustus september oktober november december",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
)
_MONTHS = {name[:end]: at for names in _NAMES for at, name in enumerate(names.split(), 1) for end in range(3, 11)}
_MONTHS |= {"mrz": 3, "mrt": 3, "jui": 0}  # juin or juillet
_FILLERS = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|(?<=\d)(?:st|nd|rd|th|er)\b|\b(?:of|de)\b")
_PARTS = {
    "Y": r"(?P<year>1[6-9]\d\d|2[0-2]\d\d)",
    "E": r"(?P<year>[1-9]\d{3}|\d\d)",
    "M": r"(?P<month>\d\d?)",
    "N": r"(?P<name>[^\W\d]{3,10})",
    "D": r"(?P<day>\d\d?)",
    "Q": r"q(?P<quarter>[1-4])",
    "W": r"w(?P<week>\d\d)(?:-?(?P<day>[1-7]))?",
    "_": r"[-/., ']+",
}
_IN_FIGURES = r"(?=\d{4})E([-/.])M\2D", r"Y(?:[-/]|[- ]?m)(?=\d\d)M", "M[-/]Y", "Y[- ]?Q", "Q_Y", "Y[- ]?W", "W_Y"
_IN_WORDS = "D_N_E", "DNE", "N_D_E", "N_Y", "N(?:-| ?')E", "Y_N(?:_D)?", "Y年M月(?:D日)?"
_ORDERED = {"dmy": r"D([-/.]) ?M\2 ?E", "mdy": r"M([-/.]) ?D\2 ?E", "ymd": r"(?=\d\d.\d\d.\d\d$)E([-/])M\2D"}
_FORMS = {
    order: [re.compile(form.translate(str.maketrans(_PARTS))) for form in (ordered, *_IN_FIGURES, *_IN_WORDS)]
    for order, ordered in _ORDERED.items()
}
_VERSION = re.compile(r"\d\.\d+\.\d\d|\d+\.\d\.\d\d")  # 1.2.10
_ODDS, _HALF_A_MONTH = 500, 15
_USUAL_DAYS = {1, 15, 28, 29, 30, 31}  # on which monthly figures are dated
_CLOCK = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?\s?(?i:([ap])\.?m\.?)?")
_ZONE = r"Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d?:?(?:\d\d)?"
_DATE = rf"^(?P<day>.*?)(?:(?:T|,? +(?:at +)?)(?P<clock>\d\d?:\d\d.*?) ?(?P<zone>{_ZONE})?(?: [A-Z]{{1,3}}T)?)?$"
_DURATION = re.compile(r"(?:(-?\d+) days?,? ?\+?)?(-?)(\d+:.*)?")
_ISO_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?")


def read_dates(cells: pa.Array, order: str | None) -> tuple[pa.Array, pa.Array]:
    """What the calendar and the clock show, with null for a cell that is no date; and the minutes ahead of UTC.

    Without an order, a date that needs one is null too.
    """
    with suppress(pa.ArrowInvalid):
        return cells.cast(DATES), pa.nulls(len(cells), pa.int16())
    days, clocks, zones = pc.extract_regex(cells, _DATE).flatten()
    shown = pc.add(by_distinct(days, partial(_day, order=order), DATES), by_distinct(clocks, _clock, DURATIONS))
    return shown, by_distinct(zones, _offset, pa.int16())


def is_date(text: str) -> bool:
    day, clock, _ = found.groups("") if (found := re.match(_DATE, text[:80])) else ("", "", "")
    return any(_day(day, order) for order in ORDERS) and _clock(clock) is not None


def ends_in_years(days: Collection[str]) -> bool:
    """Whether dates like 31/01/24 spread over the month and keep to a few years, and not the other way round."""
    ends = [(int(day[:2]), int(day[6:])) for day in days if re.fullmatch(r"\d\d\D\d\d\D\d\d", day)]
    first, last = zip(*ends, strict=True)
    wide, narrow = (max(each) - min(each) + 1 for each in (first, last))
    # With the year first, each further day would have fallen into the narrow range by chance.
    is_proved = (len(ends) - 1) * log(wide / narrow) > log(_ODDS)
    return is_proved and wide > _HALF_A_MONTH and not _USUAL_DAYS.issuperset(last)


@lru_cache(1 << 15)
def _day(text: str, order: str | None) -> datetime | None:
    if order is None:
        return _day(text, "dmy") if _day(text, "dmy") == _day(text, "mdy") else None
    text = _FILLERS.sub("", text.lower()).strip(" ,.")
    found = next(filter(None, (form.fullmatch(text) for form in _FORMS[order])), None)
    if not found or _VERSION.fullmatch(text):
        return None
    parts = found.groupdict()
    year, day = int(parts["year"]), int(parts.get("day") or 1)
    if "quarter" in parts:
        month = 3 * int(parts["quarter"]) - 2
    else:
        month = int(parts.get("month") or _MONTHS.get(parts.get("name", ""), 0))
    with suppress(ValueError):
        if "week" in parts:
            return datetime.fromisocalendar(year, int(parts["week"]), day)
        return datetime(year if year > 99 else _FIRST_YEAR + (year - _FIRST_YEAR) % 100, month, day)
    return None


@lru_cache(1 << 17)
def _clock(text: str, most_hours: int = 24) -> timedelta | None:
    if not (found := _CLOCK.fullmatch(text or "0:00")) or int(found[1]) > (12 if found[4] else most_hours):
        return None
    hours = int(found[1]) % 12 + 12 * (found[4] in "pP") if found[4] else int(found[1])
    return timedelta(hours=hours, minutes=int(found[2]), seconds=float((found[3] or "0").replace(",", ".")))


def _offset(zone: str) -> int | None:
    found = re.search(r"([-+])(\d\d??):?(\d\d)?$", zone)
    return int(f"{found[1]}1") * (60 * int(found[2]) + int(found[3] or 0)) if found else 0 if zone else None


def duration(text: str) -> timedelta | None:
    """As pandas, Python, ISO 8601 or a spreadsheet writes one. A time of day is the time since midnight."""
    with suppress(OverflowError):  # pandas would refuse PT100M, and read PT1.5H as five hours
        if iso := _ISO_DURATION.fullmatch(text):
            days, hours, minutes, seconds = (float(part or 0) for part in iso.groups()[1:])
            return timedelta(days, seconds, hours=hours, minutes=minutes) * (-1 if iso[1] else 1)
        if (found := _DURATION.fullmatch(text)) and (found[1] or found[3]):
            clock = _clock(found[3] or "", 10**6)
            return None if clock is None else timedelta(int(found[1] or 0)) + (-clock if found[2] else clock)
    return None


def numbered_date(text: str) -> datetime | None:
    """20240131, 202401, or a spreadsheet's count of days, 45322."""
    if found := re.fullmatch(r"(\d{4})(\d\d)(\d\d)?", text):
        return _day(f"{found[1]}-{found[2]}-{found[3] or 1}", None)
    is_count = re.fullmatch(r"[1-6]\d{4}(\.\d*)?", text)
    return datetime(1899, 12, 30) + timedelta(seconds=round(float(text) * 86400)) if is_count else None
