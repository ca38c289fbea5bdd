"""The values of one column that are worth showing: its commonest levels, or the stretch that its numbers cover."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.formula.inputs import Input
from maxpost.formula.levels import Levels
from maxpost.regression.result.findings.model import Model
from maxpost.report.wording import exact
from maxpost.tables.columns import Column, Labels, as_labels
from maxpost.tables.times import Times, from_numbers

_EVEN_POINTS, _RANKED_POINTS = 101, 21
# A column whose largest value is so many times its median, and that as many times its least, gets a logarithmic axis.
_SKEWED = 8
# By the span of the dates in years, the unit in which they are named.
_DATE_UNITS = ((2, "M"), (0.02, "D"), (0, "m"))


@dataclass(frozen=True, eq=False)
class LevelAxis:
    """
    Attributes:
        column: The values to set.
        reference: The place of the one that the others are set against.
        n_levels: Those that are not shown too.
        codes: Each row's place, or −1. None without rows.
    """

    own: Input
    labels: list[str]
    column: Column
    reference: int
    n_levels: int
    codes: IntArray | None = None

    @classmethod
    def of(cls, model: Model, own: Input, most: int) -> Self:
        """The reference level, and the commonest of the others."""
        levels, codes = own.levels or (), None
        counts = np.zeros(len(levels))
        if model.cases is not None:
            column = as_labels(model.inputs.column(model.chunk, own.name))
            codes = Levels(levels, repr(own.name)).places(column, takes_new=True).take(column.codes)
            counts += np.bincount(codes + 1, model.chunk.weights, len(levels) + 1)[1:]
        counts[own.reference] = np.inf
        shown, places = np.sort(np.argsort(-counts, kind="stable")[:most]), np.full(len(levels) + 1, -1)
        places[shown] = np.arange(len(shown))
        labels, reference = [str(levels[at]) for at in shown], int(places[own.reference])
        return cls(own, labels, Labels(shown, levels), reference, len(levels), None if codes is None else places[codes])


@dataclass(frozen=True, eq=False)
class NumberAxis:
    """`numbers` are those of all the rows, and `sample` with its `weights` those of some. A date is its year."""

    own: Input
    numbers: Array
    sample: Array
    weights: Array

    @classmethod
    def of(cls, model: Model, own: Input) -> Self:
        assert model.cases is not None
        column = model.inputs.column(model.chunk, own.name)
        numbers = np.asarray(column if isinstance(column, np.ndarray) else column.numbers(), float)
        # The ends are there even where nearly all the rows have one value.
        places = np.union1d(model.cases.sampled, [numbers.argmin(), numbers.argmax()])
        return cls(own, numbers, numbers[places], model.cases.rows.outcomes[places])

    def quantiles(self, shares: Any) -> Array:
        return np.asarray(np.quantile(self.sample, shares, weights=self.weights, method="inverted_cdf"))

    @cached_property
    def distinct(self) -> Array:
        return np.unique(self.sample)

    @cached_property
    def is_logged(self) -> bool:
        middle, (least, most) = self.quantiles(0.5), self.distinct[[0, -1]]
        return bool(self.own.time is None and 0 < _SKEWED * least < middle < most / _SKEWED)

    @cached_property
    def ends(self) -> Array:
        """Without the few rows that lie so far out that they would crowd the others into a corner."""
        low, high = self.quantiles([0.01, 0.99])
        if self.is_logged or low == high:
            return self.distinct[[0, -1]]
        return np.asarray(self.distinct[np.abs(self.distinct - (low + high) / 2) <= 2.5 * (high - low)][[0, -1]])

    @cached_property
    def grid(self) -> Array:
        if len(self.distinct) <= _EVEN_POINTS and (self.own.time or np.array_equal(self.distinct, self.distinct // 1)):
            return np.asarray(self.distinct[(self.ends[0] <= self.distinct) & (self.distinct <= self.ends[1])])
        even = (np.geomspace if self.is_logged else np.linspace)(self.ends[0], self.ends[1], _EVEN_POINTS)
        return self._settable(np.union1d(even, self.quantiles(np.linspace(0, 1, _RANKED_POINTS)).clip(*self.ends)))

    @cached_property
    def low_and_high(self) -> Array:
        """Round values that about a tenth of the rows lie below, and above."""
        ends = self.quantiles([0.1, 0.9])
        return self.rounded(ends if ends[0] < ends[1] else self.ends, np.ptp(ends) or np.ptp(self.ends))

    def rounded(self, numbers: Array, span: Any) -> Array:
        """To a twentieth of the span or finer, and within the data."""
        if self.own.time is not None and self.own.time.kind != "duration":
            return np.asarray(self.distinct[np.abs(self.distinct[:, None] - numbers).argmin(axis=0)])
        found = []
        for number in numbers.tolist():
            place = math.floor(math.log10((min(span, number) if self.is_logged else span) / 5)) if span else 0
            while not self.ends[0] <= (own := round(number, -place)) <= self.ends[1] and own != number:
                place -= 1
            found.append(own)
        return np.array(found)

    def column(self, numbers: Array) -> Column:
        return numbers if self.own.time is None else from_numbers(numbers, self.own.time)

    def drawn(self, numbers: Array) -> Array:
        """As a picture takes them."""
        column = self.column(numbers)
        return np.asarray(column.local()) if isinstance(column, Times) and column.is_date else numbers

    def label(self, number: float) -> str:
        column = self.column(np.array([number]))
        if not isinstance(column, Times):
            return exact(number)
        if column.type.kind == "duration":
            return f"{exact(number)} days"
        if not column.is_date or column.type.period:
            return str(column.levels()[0])
        unit = next(unit for span, unit in _DATE_UNITS if np.ptp(self.ends) >= span)
        return str(column.local()[0].astype(f"datetime64[{unit}]")).replace("T", " ")

    def as_levels(self, values: Array) -> LevelAxis:
        """With the rows that have exactly these values, which ascend."""
        codes = values.searchsorted(self.numbers).clip(max=len(values) - 1)
        codes[values[codes] != self.numbers] = -1
        return LevelAxis(self.own, list(map(self.label, values)), self.column(values), 0, len(values), codes)

    def _settable(self, numbers: Array) -> Array:
        """A month or a quarter has no values between its own."""
        return np.unique(self.rounded(numbers, 0)) if self.own.time and self.own.time.period else numbers


Axis = LevelAxis | NumberAxis


def axis_of(model: Model, own: Input, most_levels: int) -> Axis:
    """A number with two values, such as a treatment coded 0 and 1, is read as a category."""
    if own.levels:
        return LevelAxis.of(model, own, most_levels)
    axis = NumberAxis.of(model, own)
    is_pair = len(axis.distinct) <= 2 and np.isin(axis.numbers, axis.distinct).all()
    return axis.as_levels(axis.distinct) if is_pair else axis
