"""Numbers and names in sentences, for a reader who is no statistician."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from maxpost.report.records import KeyFigure
from maxpost.report.text import printable

# Unicode's isolates. The page sets what they enclose as a name, and its direction of writing cannot leak out.
_OPEN, _CLOSE = "\u2068", "\u2069"
_NAME = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_LONGEST_NAME = 80
# Outside this range a number has an exponent.
_SMALLEST, _LARGEST = 1e-5, 1e13
_MOST_DIGITS = 13


class Interval(NamedTuple):
    """An estimate with its 95% limits, which are NaN where there are none."""

    estimate: float
    lower: float = math.nan
    upper: float = math.nan

    @property
    def has_limits(self) -> bool:
        return not (math.isnan(self.lower) or math.isnan(self.upper))

    def excludes(self, null: float) -> bool:
        return self.lower > null or self.upper < null

    def map(self, monotone: Callable[[float], float]) -> "Interval":
        estimate, first, second = (float(monotone(each)) for each in self)
        return Interval(estimate, *((second, first) if second < first else (first, second)))

    def texts(self, *, percent: bool = False, signed: bool = False, null: float = 0.0) -> list[str]:
        """All three, with the digits that the limits resolve. None of them is rounded onto `null`."""
        values, null = [float(each) * (100 if percent else 1) for each in self], 100 * null if percent else null
        sizes = [abs(each) for each in values if math.isfinite(each)]
        reaches = [abs(each - values[0]) for each in values[1:] if 0 < abs(each - values[0]) < math.inf]
        size = max([*sizes[:1], min(reaches, default=0)]) or max(sizes, default=0) or 1
        place = min([_place(size) - 2, *(_place(2 * each) - 1 for each in reaches)])
        texts = [_rounded(each, place, null, signed=signed) for each in values]
        return [text + "%" * (percent and math.isfinite(each)) for text, each in zip(texts, values, strict=True)]

    def text(self, unit: str = "", *, percent: bool = False, signed: bool = False, null: float = 0.0) -> str:
        """As in `2.02 (1.08 to 3.78)`. A `unit` follows the estimate."""
        estimate, lower, upper = self.texts(percent=percent, signed=signed, null=null)
        return f"{estimate} {unit}".strip() + f" ({lower} to {upper})" * self.has_limits

    def figure(self, label: str, *, percent: bool = False, signed: bool = False, null: float = 0.0) -> KeyFigure:
        estimate, lower, upper = self.texts(percent=percent, signed=signed, null=null)
        return KeyFigure(label, estimate, f"95%: {lower} to {upper}" * self.has_limits)


def spelt_out(text: str) -> str:
    """`Interval.text`, saying what its limits are."""
    return text.replace(" (", " (95% interval ", 1)


def plain(value: float) -> str:
    """Three significant digits, or all those before the point."""
    return Interval(value).texts()[0]


def percent(share: float) -> str:
    return Interval(share).texts(percent=True, null=round(share) if 0 < share < 1 else 0)[0]


def exact(value: float) -> str:
    """A value that was chosen, and so has no doubt: without trailing zeros. A year gets no comma."""
    return (f"{value:z.12g}" if abs(value) < 1e4 else f"{value:,.12g}").replace("-", "−")


def name(text: object) -> str:
    """A user's column or level, for a sentence or a table of the page."""
    return f"{_OPEN}{shortened(str(text), _LONGEST_NAME)}{_CLOSE}"


def around_names(text: str) -> list[str]:
    """The other text and the names, in turns."""
    return list(map(printable, _NAME.split(text)))


def unmarked(text: str) -> str:
    return "".join(around_names(text))


def shortened(text: str, longest: int) -> str:
    """In the middle, since names such as `region[T.north]` differ at their ends."""
    text = printable(text)
    return text if len(text) <= longest else f"{text[: longest // 2 - 1]}…{text[-longest // 2 :]}"


def joined(items: Sequence[str], word: str = "and", most: int = 8) -> str:
    """As in `a, b and c`. Those past the first few are counted."""
    shown = list(items) if len(items) <= most else [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return f"{', '.join(shown[:-1])} {word} {shown[-1]}" if len(shown) > 1 else "".join(shown)


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (count != 1)}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _place(value: float) -> int:
    """Of the first digit, where 9.9999999 counts as 10."""
    return math.floor(math.log10(abs(value)) + 1e-7)


def _rounded(value: float, place: int, null: float, *, signed: bool) -> str:
    sign = "+" * (signed and value > 0) + "−" * (value < 0)
    if not math.isfinite(value) or value == 0:
        return "unknown" if math.isnan(value) else sign + ("∞" if value else "0")
    for point in {0.0, null} - {value}:
        place = min(place, _place(value - point)) if round(value, -place) == point else place
    digits = min(max(_place(value) - place, 0), _MOST_DIGITS)
    if not _SMALLEST <= abs(value) < _LARGEST:
        return sign + f"{abs(value):.{digits}e}"
    return sign + f"{abs(value):,.{max(digits - _place(value), 0)}f}"
