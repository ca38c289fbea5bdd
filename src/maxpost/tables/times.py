"""Dates and durations, as one type whatever held them.

As a number, a date is the year with its fraction, and a duration is days. A date with a time zone is an instant,
which decides its number, and also a reading of the local clock, which decides its month, weekday and hour.
"""

import datetime
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, IntArray
from maxpost.errors import InputError

OWN_OFFSETS = "offsets"
"""The zone of dates that each came with an offset from UTC, as in text, and with no zone's name."""
YEARS = 1000, 3000
"""A number from the first up to the second may stand for a date. Excel's serial days and Unix times lie beyond."""

_TICKS = "datetime64[us]"
_MINUTE = np.timedelta64(1, "m")
_HOUR = 3_600_000_000
_DAY = 24 * _HOUR
_MOST_DAYS = 36_525_000  # the sum of two such times still fits in the microseconds of an int64
_THURSDAY = 3  # the weekday of 1970-01-01, from which NumPy counts

_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d.*)?|[12]\d{3}-W\d\d(?:-[1-7])?")
_PERIOD = re.compile(r"[12]\d{3}(?:-\d\d|-?Q[1-4]|-\d\d-\d\d/\d{4}-\d\d-\d\d)")
_CLOCK = re.compile(r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?")
_ISO_SPAN = r"-?P(?:\d+D|(?:\d+D)?T(?=\d)(?:\d+H)?(?:\d+M)?(?:[\d.]+S)?)"  # pandas misreads PT1.5H
_DURATION = re.compile(rf"-?\d+ days?(?:,? \+?[\d:.]+)?|\d+:\d\d:[\d.]+|-?\d+\.\d+ s|{_ISO_SPAN}")


class TimeType(NamedTuple):
    """A "clock" is a time of day: a duration since midnight, which as a level is written 09:30:00."""

    kind: Literal["date", "duration", "clock"]
    zone: str | None = None
    period: str | None = None
    """pandas' frequency, where each date is the start of a month, a quarter or the like."""
    offsets: tuple[int, ...] = ()
    """Where the zone is `OWN_OFFSETS`, those that a fit saw: in minutes, from the least."""

    @property
    def noun(self) -> str:
        return {"date": "dates", "duration": "durations", "clock": "times of day"}[self.kind]


DATE, DURATION, CLOCK = TimeType("date"), TimeType("duration"), TimeType("clock")


@dataclass(frozen=True, eq=False)
class Times:
    """`values` are datetime64 for dates, in UTC if they have a zone, and otherwise days in float64."""

    values: NDArray[Any]
    type: TimeType
    offsets: NDArray[np.timedelta64] | None = None
    """How far each row's clock is ahead of UTC, where the zone is `OWN_OFFSETS`."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Times":
        return Times(self.values[rows], self.type, None if self.offsets is None else self.offsets[rows])

    @property
    def is_date(self) -> bool:
        return self.type.kind == "date"

    def surveyed_type(self) -> TimeType:
        if self.offsets is None:
            return self.type
        return self.type._replace(offsets=tuple((np.unique(self.offsets) // _MINUTE).tolist()))

    def numbers(self) -> Array:
        if not self.is_date:
            return self.values
        ticks = _ticks(self.values)
        first, last = np.array([ticks.min(), ticks.max()]).view(_TICKS).astype("datetime64[Y]").astype(int) + 1970
        years = np.arange(first, last + 2)
        numbers: Array = np.interp(ticks, _new_years(years), years)
        return numbers

    def local(self) -> Any:
        """What the clock of each date showed."""
        if self.offsets is not None:
            return self.values + self.offsets
        if self.type.zone in (None, "UTC"):
            return self.values
        import pandas as pd

        instants = pd.DatetimeIndex(self.values, tz="UTC")
        return instants.tz_convert(zone_named(str(self.type.zone))).tz_localize(None).to_numpy()

    def levels(self) -> list[Any]:
        """Each value as a level, which is the same whatever unit the container counted in."""
        if self.type.kind == "duration":
            return [int(days) if days.is_integer() else days for days in self.values.tolist()]
        if self.type.kind == "clock":
            moments = _rounded_ticks(self.values).view(_TICKS).tolist()
            return [moment.time().isoformat() for moment in moments]
        if self.type.period is not None:
            import pandas as pd

            return list(map(str, pd.DatetimeIndex(self.values).to_period(self.type.period)))
        return list(np.datetime_as_string(self.values, unit="auto").tolist())

    def as_type(self, wanted: TimeType) -> "Times":
        """Dates on the clock that a fit's dates were on. One without a zone is taken as a reading of that clock."""
        if not self.is_date or wanted.zone == self.type.zone:
            return Times(self.values, wanted, self.offsets)
        if wanted.zone is None:
            return Times(self.local(), wanted)
        if wanted.zone == OWN_OFFSETS and self.type.zone is None:
            offsets = np.full(len(self), min(wanted.offsets, default=0) * _MINUTE)  # of several, the winter's
            return Times(self.values - offsets, wanted, offsets)
        if wanted.zone == OWN_OFFSETS:
            return Times(self.values, wanted, self.local() - self.values)
        if self.type.zone is not None:
            return Times(self.values, wanted)
        import pandas as pd

        # Where the clocks change, a reading that came twice is the first, and one that never came is the next.
        instants = pd.DatetimeIndex(self.values).tz_localize(
            zone_named(wanted.zone), ambiguous=np.ones(len(self), bool), nonexistent="shift_forward"
        )
        return Times(instants.tz_convert(None).to_numpy(), wanted)

    def days_after(self, other: "Times") -> Array:
        """Between the instants of two dates if both have a zone, and otherwise between their clocks' readings."""
        both_zoned = self.type.zone is not None and other.type.zone is not None
        own, others = (_ticks(each.values if both_zoned else each.local()) for each in (self, other))
        return (own - others) / _DAY

    def later_by(self, days: Array) -> "Times":
        values = (_ticks(self.values) + _rounded_ticks(days)).view(_TICKS)
        offsets = None if self.offsets is None else np.broadcast_to(self.offsets, values.shape)
        return Times(values, TimeType("date", self.type.zone), offsets)


def from_array(values: NDArray[Any], zone: str | None = None) -> Times:
    """Of datetime64 or timedelta64."""
    if values.dtype.kind == "M":
        return Times(values, TimeType("date", zone))
    unit, _ = np.datetime_data(values.dtype)
    if unit == "generic" and not np.isnat(values).all():
        raise InputError("A timedelta64 without a unit has no length. Give it one, as in timedelta64[D].")
    if unit in ("Y", "M"):
        values = values.astype("timedelta64[s]")  # of their mean lengths
    return Times(values / np.timedelta64(1, "D"), DURATION)


def from_periods(periods: Any) -> Times:
    """Of a pandas PeriodIndex or its array."""
    return Times(periods.to_timestamp().to_numpy(), TimeType("date", period=periods.freqstr))


def from_numbers(numbers: Array, wanted: TimeType) -> Times:
    """The inverse of `Times.numbers`, for years within `YEARS`."""
    if wanted.kind != "date":
        return Times(numbers, wanted)
    years = np.arange(YEARS[0], YEARS[1] + 1)
    # A year in float64 is only good to some microseconds, which could put a midnight in the day before.
    milliseconds = np.rint(np.interp(numbers, years, _new_years(years) // 1000)).astype(np.int64)
    return Times(milliseconds.view("datetime64[ms]"), TimeType("date", wanted.zone and "UTC")).as_type(wanted)


def kind_of(value: object) -> str | None:
    """A `TimeType.kind`, if this object is a time."""
    if isinstance(value, datetime.date | np.datetime64) or type(value).__name__ == "Period":
        return "date"
    if isinstance(value, datetime.time):
        return "clock"
    return "duration" if isinstance(value, datetime.timedelta | np.timedelta64) else None


def from_objects(values: Sequence[Any]) -> Times:
    """Of dates, or else of durations and times of day."""
    if kind_of(values[0]) != "date":
        are_clocks = all(isinstance(value, datetime.time) for value in values)
        return Times(np.array([_days(value) for value in values]), CLOCK if are_clocks else DURATION)
    if len(frequencies := {getattr(value, "freqstr", None) for value in values}) == 1 and None not in frequencies:
        import pandas as pd

        return from_periods(pd.PeriodIndex(values))
    values = [getattr(value, "start_time", value) for value in values]
    zones = [getattr(value, "tzinfo", None) for value in values]
    if not any(zones):
        return Times(np.array(values, _TICKS), DATE)
    if not all(zones):
        raise InputError(
            f"The date {values[zones.index(None)]} has no offset from UTC, but others in its column have one, as "
            f"{next(compress(values, zones))} has. Give all of them an offset, or none."
        )
    local = np.array([value.replace(tzinfo=None) for value in values], _TICKS)
    offsets = np.array([value.utcoffset() for value in values], "m8[us]")
    # An offset such as +02:00 is no zone: the same place may have another next month.
    names = {getattr(zone, "key", getattr(zone, "zone", None)) for zone in zones}
    if len(names) == 1 and None not in names:
        return Times(local - offsets, TimeType("date", names.pop()))
    if not offsets.any():
        return Times(local, TimeType("date", "UTC"))
    return Times(local - offsets, TimeType("date", OWN_OFFSETS), offsets)


def read_time(text: str, period: str | None = None) -> Any:
    """The date, time of day or duration that ISO 8601 or pandas writes so, or None. No such text is ambiguous."""
    text = text.strip()
    try:
        if _DATE.fullmatch(text):
            return datetime.datetime.fromisoformat(text)
        if _CLOCK.fullmatch(text) and text < "24":
            return datetime.time.fromisoformat(text)
        if _PERIOD.fullmatch(text) or _DURATION.fullmatch(text):
            import pandas as pd

            if not _PERIOD.fullmatch(text):
                return pd.Timedelta(text)
            # Only a quarter's name depends on the calendar: a financial year's need not start in January.
            return pd.Period(text, period if "Q" in text else None).start_time
    except (ValueError, OverflowError):
        pass
    return None


def zone_name(zone: datetime.tzinfo) -> str | None:
    import pyarrow as pa

    try:
        return str(pa.timestamp("us", zone).tz)
    except (ValueError, TypeError):
        return None


def zone_named(name: str) -> Any:
    """Raises ValueError for a name that is no zone's."""
    import pyarrow as pa

    return pa.timestamp("us", name).to_pandas_dtype().tz


def _days(value: Any) -> float:
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
    if isinstance(value, np.timedelta64):
        return float(from_array(np.array([value])).values[0])
    return float(value / datetime.timedelta(days=1))


def _ticks(dates: NDArray[Any]) -> IntArray:
    """Microseconds since 1970."""
    if np.can_cast(dates.dtype, _TICKS):  # a finer unit cannot reach so far
        _check_reach(np.array([dates.min(), dates.max()]).astype("datetime64[D]").view(np.int64))
    return dates.astype(_TICKS, copy=False).view(np.int64)


def _rounded_ticks(days: Array) -> IntArray:
    _check_reach(days)
    return np.rint(days * _DAY).astype(np.int64)


def _check_reach(days: NDArray[Any]) -> None:
    if np.abs(days).max() > _MOST_DAYS:
        raise InputError("A date or a duration reaches beyond 100,000 years. Check the unit in which it is counted.")


def _new_years(years: IntArray) -> IntArray:
    return _ticks((years - 1970).astype("datetime64[Y]"))


def _since_1970(times: Times, unit: str) -> IntArray:
    counts: IntArray = times.local().astype(f"datetime64[{unit}]").view(np.int64)
    return counts


def _hour(times: Times) -> IntArray:
    return (_since_1970(times, "h") if times.is_date else _rounded_ticks(times.values) // _HOUR) % 24


def _day_of_year(times: Times) -> IntArray:
    days = times.local().astype("datetime64[D]")
    passed: IntArray = (days - days.astype("datetime64[Y]")).view(np.int64)
    return passed + 1


CALENDAR: dict[str, Callable[[Times], IntArray]] = {
    "year": lambda times: _since_1970(times, "Y") + 1970,
    "month": lambda times: _since_1970(times, "M") % 12 + 1,
    "weekday": lambda times: (_since_1970(times, "D") + _THURSDAY) % 7,
    "hour": _hour,
    "day_of_year": _day_of_year,
}
"""Counted as Python and pandas do: Monday is 0, and January and its first day are 1."""
