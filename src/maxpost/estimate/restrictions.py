"""The text of a linear restriction, such as "b = 2*c", as numbers. Nothing in it is ever run."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from math import isfinite
from typing import NoReturn

from maxpost.errors import InputError, unknown

MOST_CHARACTERS = 100_000
MOST_NESTING = 50

CONSTANT = -1
Form = dict[int, float]
"""A sum of multiples of parameters, by their places, and of 1 under `CONSTANT`."""

_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_QUOTED = re.compile(r"`([^`]*)`")
_SPACE = re.compile(r"\s*")
_WORD = re.compile(r"(?:\[[^\[\]]*\]|[^-+*/=\s])+")
# After a name, any of these shows that a longer one was meant.
_CONTINUATION = re.compile(r"[\w.\[(:]")


class Reader:
    """Names need no backticks: the longest that fits is taken."""

    def __init__(self, places: Mapping[str, int]) -> None:
        self._places, self._lengths = places, sorted(set(map(len, places)) - {0}, reverse=True)
        self._text, self._at = "", 0

    def restrictions(self, text: str) -> list[Form]:
        """Forms that the text says are 0: one for each "=", or the text itself if it has none."""
        if len(text) > MOST_CHARACTERS:
            raise InputError(
                f"A restriction may have up to {MOST_CHARACTERS:,} characters, and this has {len(text):,}. "
                "Pass several shorter ones."
            )
        self._text, self._at = text, 0
        sides = [self._sum(0)]
        while self._takes("==") or self._takes("="):
            sides.append(self._sum(0))
        if self._at < len(text):
            self._refuse_symbol()
        forms = [_added(left, right, -1) for left, right in pairwise(sides)] or sides
        if not all(isfinite(value) for form in forms for value in form.values()):
            self._refuse("a number in it is too large")
        if not all(map(_has_parameters, forms)):
            self._refuse("it says nothing of any parameter. Put a name that looks like a number in backticks")
        return forms

    def _sum(self, depth: int) -> Form:
        total: Form = defaultdict(float, self._product(depth))
        while sign := 1 if self._takes("+") else -self._takes("-"):
            for place, value in self._product(depth).items():
                total[place] += sign * value
        return dict(total)

    def _product(self, depth: int) -> Form:
        form, factor = self._signed(depth), 1.0
        while (is_divided := self._takes("/")) or self._takes("*"):
            other = self._signed(depth)
            if _has_parameters(other):
                if is_divided or _has_parameters(form):
                    self._refuse("it is not linear. Write a/b = 2 as a = 2*b, or use derive() for limits")
                form, other = other, form
            if is_divided and not other.get(CONSTANT):
                self._refuse("it divides by 0")
            factor *= 1 / other[CONSTANT] if is_divided else other.get(CONSTANT, 0.0)
        return _added({}, form, factor)

    def _signed(self, depth: int) -> Form:
        if depth > MOST_NESTING:
            self._refuse(f"it is nested more than {MOST_NESTING} deep")
        self._skip_spaces()
        text, start = self._text, self._at
        if quoted := _QUOTED.match(text, start):
            if quoted[1] not in self._places:
                raise unknown("parameter", quoted[1], self._places)
            self._at = quoted.end()
            return {self._places[quoted[1]]: 1.0}
        number, name = _NUMBER.match(text, start), self._longest_name()
        if number and len(number[0]) >= len(name):
            self._at = number.end()
            return {CONSTANT: float(number[0])}
        if name:
            self._at += len(name)
            return {self._places[name]: 1.0}
        if (is_negative := self._takes("-")) or self._takes("+"):
            return _added({}, self._signed(depth + 1), -1 if is_negative else 1)
        if self._takes("("):
            inner = self._sum(depth + 1)
            return inner if self._takes(")") else self._refuse_symbol()
        if text[start : start + 1].isalnum() and (word := _WORD.match(text, start, start + 200)):
            raise unknown("parameter", word[0].rstrip(")") if "(" not in word[0] else word[0], self._places)
        return self._refuse_symbol()

    def _longest_name(self) -> str:
        for length in self._lengths:
            name = self._text[self._at : self._at + length]
            if name in self._places and not _CONTINUATION.match(self._text, self._at + len(name)):
                return name
        return ""

    def _skip_spaces(self) -> None:
        self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]

    def _takes(self, symbol: str) -> bool:
        self._skip_spaces()
        found = self._text.startswith(symbol, self._at)
        self._at += found * len(symbol)
        return found

    def _refuse_symbol(self) -> NoReturn:
        rest = self._text[self._at : self._at + 20]
        if rest[:1] in ("<", ">"):
            self._refuse("a test is of an equality. For one side, halve its p")
        if rest[:1] in (",", ";"):
            self._refuse("pass each restriction as a text of its own")
        found = f"{rest!r} cannot stand there" if rest else "it ends too soon"
        self._refuse(f"{found}. Write names, numbers, + - * / and =, as in 'a + b = 2*c'")

    def _refuse(self, reason: str) -> NoReturn:
        shown = self._text if len(self._text) <= 80 else f"{self._text[:77]}..."
        raise InputError(f"Cannot test {shown!r}: {reason}.")


def _has_parameters(form: Form) -> bool:
    return any(value for place, value in form.items() if place != CONSTANT)


def _added(form: Form, other: Form, factor: float) -> Form:
    return form | {place: form.get(place, 0.0) + factor * value for place, value in other.items()}
