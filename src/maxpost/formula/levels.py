"""The levels of a category: their order, and which of them a label in new data is."""

import heapq
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from maxpost.arrays import IntArray
from maxpost.errors import InputError, listed, warn
from maxpost.formula.expressions import Variable
from maxpost.tables.columns import Labels
from maxpost.tables.times import from_objects, read_time

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?", re.IGNORECASE | re.ASCII)
# How a whole number is written by whatever took it for a float. Other spellings, as 007 and 1.10, may be codes.
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d{0,99}))(?:\.0+)?", re.ASCII)
_BAND = re.compile(r"([(\[])([^,]+),([^,]+)([)\]])")
_TRUTHS = {"false": False, "true": True}
_LONGEST_NUMBER = 100
_FLOAT32_FRACTIONS = 2**23  # a larger float32 is whole
_FLOAT64_WHOLES = 2**53  # from here on, float64 cannot hold every whole number


def ordered_levels(
    found: Collection[Any], name: str, variable: Variable | None = None, orders: Collection[Sequence[Any]] = ()
) -> tuple[Any, ...]:
    """The levels in use: as the formula orders them, else as the `orders` of their containers do, else sorted."""
    kinds = set(map(type, found))
    if str in kinds and len(kinds) > 1:
        raise InputError(f"{name} mixes numbers and text. Make it all one or the other.")
    if kinds == {int, float}:
        found = set(map(float, found))  # chunks may differ in type, and their order must not name a level
    if variable is not None and variable.order is not None:
        known = Levels(list(found), name)
        order = dict.fromkeys(level if level in found else known.written_as(level) for level in variable.order)
        if others := set(found).difference(order):
            raise InputError(f"{name} leaves out {listed(sorted(others, key=str))}, which the data hold.")
        levels = tuple(level for level in order if level in found)
    else:
        levels = tuple(_merged(set(found), orders, name) if orders else sorted(found))
    base = None if variable is None else variable.reference
    if base is not None and Levels(levels, name).written_as(base) not in found:
        raise InputError(f"In {name}, no row has the base {base!r}; choose from {listed(levels)}.")
    return levels


def _merged(found: set[Any], orders: Collection[Sequence[Any]], name: str) -> list[Any]:
    """Kahn's topological sort. Where no order decides between two levels, the lesser comes first."""
    own = {level: level for level in found}
    if len(orders) == 1 and found.issubset(order := next(iter(orders))):
        return [own[level] for level in order if level in own]
    following, waiting = defaultdict(list), Counter[Any]()
    for level, later in {pair for order in orders for pair in pairwise(order)}:
        following[level].append(later)
        waiting[later] += 1
    ready = sorted(level for level in found.union(following) if not waiting[level])
    merged = []
    while ready:
        merged.append(level := heapq.heappop(ready))
        for later in following[level]:
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(ready, later)
    if tangled := sorted(+waiting):
        raise InputError(
            f"The parts of the data declare different orders for {listed(tangled)} in {name}. "
            "Give every part the same categories, or state the order with C(…, levels=[…])."
        )
    return [own[level] for level in merged if level in own]


class Levels:
    """A fit's levels. Containers and files write one level in many ways: 2, 2.0 and "2"; True and "TRUE"."""

    def __init__(self, levels: Sequence[Any], name: str) -> None:
        self._levels, self._name = tuple(levels), name
        self._are_text = isinstance(levels[0], str)

    @cached_property
    def index(self) -> dict[Any, int]:
        return {level: place for place, level in enumerate(self._levels)}

    def respelt(self, column: Labels, *, takes_new: bool = False) -> Labels:
        """With each label as the fit wrote it, and each new one in the fit's type if it has a spelling there.

        With `takes_new`, nothing will refuse a new level, so one that looks like a mistake gets a warning.
        """
        if self._are_simply_new(column):
            return column
        return self._respelt(column, np.flatnonzero(column.lookup(self.index) < 0), takes_new)

    def places(self, column: Labels, *, takes_new: bool = False) -> IntArray:
        """The place among the fit's levels of each of the column's, or −1."""
        if tuple(column.levels) == self._levels:
            return np.arange(len(self._levels))
        places = column.lookup(self.index)
        if places.min() >= 0 or self._are_simply_new(column):
            return places
        return self._respelt(column, np.flatnonzero(places < 0), takes_new).lookup(self.index)

    def written_as(self, label: Any) -> Any:
        """The level that a formula means by this label, or else the label."""
        (place,) = self.places(Labels(np.zeros(1, np.intp), [label]))
        return label if place < 0 else self._levels[place]

    def _are_simply_new(self, column: Labels) -> bool:
        """A quick look for the usual case, identifiers that have only one spelling. There may be millions."""
        if isinstance(column.levels[0], str) != self._are_text:
            return False
        if not self._are_text:
            return not self._are_long_floats and float not in set(map(type, column.levels))
        if self._are_words:
            return _are_tidy(column.levels)
        return self._padding is not None and self._padding == _padding(column.levels)

    def _respelt(self, column: Labels, strangers: IntArray, takes_new: bool) -> Labels:
        labels, are_text = list(column.levels), isinstance(column.levels[0], str)
        in_use = strangers[np.bincount(column.codes, minlength=len(labels))[strangers] > 0]
        meanings = {code: _meaning(labels[code]) for code in in_use.tolist()}
        is_zoned = column.times is not None and column.times.type.zone is not None  # then its labels are in UTC
        doubts = []
        for code, meaning in meanings.items():
            label = labels[code]
            if not (twins := self._twins(label, meaning, is_zoned)):
                if are_text != self._are_text:
                    labels[code] = self._retyped(label, meaning)
                continue
            if are_text and self._are_text and _NUMBER.fullmatch(label.strip()):
                alike = tuple(twin for twin in twins if _tidy_code(twin) == _tidy_code(label))
                if not alike:
                    doubts.append(f"has {label!r} where the fit had {twins[0]!r}")
                    continue
                twins = alike
            if len(twins) > 1:
                raise InputError(
                    f"{self._name} has {label!r}, which could be any of the fit's levels {listed(twins)}. "
                    "Write it as one of those."
                )
            labels[code] = twins[0]
        if takes_new and meanings and are_text != self._are_text and not self._share_a_kind(meanings.values()):
            doubts.append(f"has values like {column.first!r} where the fit had ones like {self._levels[0]!r}")
        if takes_new and doubts:
            warn(f"{self._name} {doubts[0]}, and such rows count as new levels. If they are not, write them alike.")
        return replace(column, levels=labels)

    def _twins(self, label: Any, meaning: Any, is_zoned: bool) -> tuple[Any, ...]:
        """The levels that say the same as this label, as far as the less exact of the two can tell."""
        if self._have_offsets and not (is_zoned or _has_offset(label)):
            return self._by_clock_reading.get(meaning, ())
        if (isinstance(label, float) or self._are_long_floats) and _is_long(meaning):
            return self._by_float.get(float(meaning), ())
        return self._by_meaning.get(meaning, ())

    @cached_property
    def _are_words(self) -> bool:
        """Whether each means only itself, and so no number, truth value or time."""
        return all(_meaning(level) == level for level in self._levels)

    @cached_property
    def _padding(self) -> int | None:
        return _padding(self._levels)

    @cached_property
    def _are_long_floats(self) -> bool:
        return isinstance(self._levels[0], float) and max(map(abs, self._levels)) >= _FLOAT64_WHOLES

    @cached_property
    def _have_offsets(self) -> bool:
        return _has_offset(self._levels[0])

    @cached_property
    def _by_meaning(self) -> dict[Hashable, tuple[Any, ...]]:
        return _grouped(self._levels, _meaning)

    @cached_property
    def _by_clock_reading(self) -> dict[Hashable, tuple[Any, ...]]:
        return _grouped(self._levels, _clock_reading)

    @cached_property
    def _by_float(self) -> dict[Hashable, tuple[Any, ...]]:
        """One gap makes pandas hold a column of long identifiers as floats, which lose their last digits."""
        return _grouped([level for level in self._levels if _is_long(_meaning(level))], float)

    def _retyped(self, label: Any, meaning: Hashable) -> Any:
        if self._are_text:
            return str(meaning)
        return meaning if isinstance(meaning, int | float) else label

    def _share_a_kind(self, meanings: Iterable[Hashable]) -> bool:
        """Whether the side that is text has any label that reads as a number."""
        return any(isinstance(meaning, int | float) for meaning in (self._by_meaning if self._are_text else meanings))


def _grouped(levels: Sequence[Any], key: Callable[[Any], Hashable]) -> dict[Hashable, tuple[Any, ...]]:
    groups: dict[Hashable, tuple[Any, ...]] = {}
    for level, own in zip(levels, map(key, levels), strict=True):
        groups[own] = (*groups.get(own, ()), level)
    return groups


def _is_long(meaning: Any) -> bool:
    return isinstance(meaning, int) and abs(meaning) >= _FLOAT64_WHOLES


def _has_offset(label: Any) -> bool:
    return isinstance(label, str) and getattr(read_time(label), "tzinfo", None) is not None


def _clock_reading(label: Any) -> Any:
    """What a date has in common with one that lacks its offset from UTC."""
    return read_time(label).replace(tzinfo=None) if _has_offset(label) else _meaning(label)


def _are_tidy(texts: Sequence[str]) -> bool:
    """Whether `_meaning` would leave every word among these as it is."""
    lines = "\n".join(texts)
    return "\n".join(map(str.strip, texts)) == lines == _composed(lines)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")  # as a file's cells are read


def _padding(texts: Sequence[str]) -> int | None:
    """The width to which zeros fill these whole numbers, or 0. None if they are not all written in one such way."""
    digits = "".join(texts)
    if not (digits.isascii() and digits.encode().isdigit()):
        return None
    if "\n0" not in "\n".join(["", *texts, ""]).replace("\n0\n", "\n"):
        return 0
    return len(texts[0]) if len(set(map(len, texts))) == 1 else None


def _tidy_code(text: str) -> str:
    whole = _WHOLE.fullmatch(text := text.strip())
    return whole[1] if whole else text


def _meaning(label: Any) -> Any:
    """What is the same for every way of writing a label."""
    if not isinstance(label, str):
        return _rounded(label)
    text = label.strip()
    if not text.isascii():
        return _composed(text)
    if text[:1].isalpha() and text[0] != "P":  # an ISO duration starts so
        return _TRUTHS.get(text.lower(), text)
    if len(text) > _LONGEST_NUMBER:
        return text
    if text.isdecimal():
        return int(text)
    if _NUMBER.fullmatch(text):
        return int(whole[1]) if (whole := _WHOLE.fullmatch(text)) else _rounded(float(text))
    if band := _BAND.fullmatch(text):
        return band[1], _meaning(band[2]), _meaning(band[3]), band[4]
    if (time := read_time(text)) is None:
        return text
    times = from_objects([time])
    return times.values.tolist()[0] if times.is_date else _rounded(float(times.values[0]))


def _rounded(number: Any) -> Any:
    """To the digits that survive being a float32, if it may have been one, or else being text in a file."""
    if not isinstance(number, float):
        return number
    if number.is_integer():
        return int(number)
    if abs(number) < _FLOAT32_FRACTIONS and float(np.float32(number)) == number:
        return float(str(np.float32(number)))
    return float(f"{number:.15g}")
