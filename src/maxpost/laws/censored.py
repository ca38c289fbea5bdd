"""The log-probability of a row that is known only to lie in an interval, under a standard shape.

For z = (y − location) / scale, derivatives are in m, the location in units of the scale, and in s = log(scale).
Exact and one-sided rows have `Shape.density`, `above` and `below`, with `in_location_and_scale`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import iadd
from typing import Self

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.laws.shapes import LAPLACE, Expansion, Shape
from maxpost.laws.tails import log_between

OBSERVATIONS = ("exact", "right-censored", "left-censored", "interval-censored", "with both ends open")
# An interval with less than this share of its tail counts as its width times the density at its middle.
_NARROW, _NARROW_AT_KINK = 1e-5, 1e-8
_WIDEST_NARROW = 1e-3


def in_location_and_scale(expansion: Expansion, z: Array) -> list[Array]:
    """The chain rule, for a term that depends only on z. Six arrays: the value, then m, s, mm, ms and ss."""
    value, first, second = expansion
    m = -first
    mixed = second * z - m
    return [value, m, m * z, second, mixed, mixed * z]


def between(shape: Shape, z: Array, widths: Array) -> list[Array]:
    """log P(z[0] < Z ≤ z[1]) and its derivatives, as the same six arrays. `widths` keep the digits of z[1] − z[0]."""
    log_mass, log_share = log_between(z, z[0] + z[1] > 0, shape.logcdf, shape.logsf)

    def through(end: Array, sign: int) -> list[Array]:
        """The derivatives of the probability through one end, over that probability."""
        logpdf, slope, _ = shape.density(end)
        first = sign * np.exp(logpdf - log_mass)
        return in_location_and_scale((log_mass, first, np.where(first == 0, 0, first * slope)), end)[1:]

    m, s, mm, ms, ss = map(iadd, through(z[0], -1), through(z[1], 1))
    terms = [log_mass, m, s, mm - m * m, ms - m * s, ss - s * s]
    narrow = ~(log_share < -_NARROW) & (widths < _WIDEST_NARROW)
    if shape is LAPLACE:
        narrow &= (z[0] * z[1] > 0) | (widths < _NARROW_AT_KINK)
    if narrow.any():
        middle = z[:, narrow].mean(axis=0)
        for term, own in zip(terms, in_location_and_scale(shape.density(middle), middle), strict=True):
            term[narrow] = own
        log_mass[narrow] += np.log(widths[narrow])
        s[narrow] -= 1
    return terms


def worst_cancellation(shape: Shape) -> float:
    """The most that `between` loses in a difference of tails, in units of the last digit."""
    return 1 / (_NARROW_AT_KINK if shape is LAPLACE else _NARROW)


def kinds_of(lower: Array, upper: Array) -> list[BoolArray]:
    """Which rows are of each of the `OBSERVATIONS`. An open end is infinite."""
    exact, has_lower, has_upper = lower == upper, lower > -np.inf, upper < np.inf
    return [
        exact,
        has_lower & ~has_upper,
        has_upper & ~has_lower,
        has_lower & has_upper & ~exact,
        ~(has_lower | has_upper),
    ]


def count_kinds(lower: Array, upper: Array, weights: Array | None) -> Array:
    return np.array(
        [np.count_nonzero(rows) if weights is None else weights[rows].sum() for rows in kinds_of(lower, upper)], float
    )


def named_counts(counts: Array) -> dict[str, float]:
    return {kind: count for kind, count in zip(OBSERVATIONS, counts.tolist(), strict=True) if count}


@dataclass(frozen=True, eq=False)
class CensoredRows:
    """Rows of all kinds, each with a location and a scale of its own. Values are on the scale of the shape.

    Attributes:
        values: The exact value, the only finite end, or the lower one.
        exact: 1 for an exact row, and else 0.
        one_valued: The places of the exact rows, of those above their value, and of those below it.
        intervals: The places of the rows that lie between two values, which are `widths` apart.
        log_stretch: What an exact row's log-density loses in the units of the response.
        late: The places of the rows that were seen only above their `entries`.
    """

    values: Array
    exact: Array
    one_valued: Sequence[IntArray]
    intervals: IntArray
    widths: Array
    log_stretch: Array | float
    late: IntArray
    entries: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, y: Array, other_end: Array | None, entry: Array | None, *, is_logged: bool) -> Self:
        """`other_end` is `y` for an exact value, and infinite where it is open."""
        other_end = y if other_end is None else other_end
        kinds = kinds_of(np.minimum(y, other_end), np.maximum(y, other_end))
        *one_valued, intervals = (kind.nonzero()[0] for kind in kinds[:-1])
        exact, widths = kinds[0].astype(float), other_end[intervals] - y[intervals]
        entry = y[:0] if entry is None else entry
        late = (entry > (0 if is_logged else -np.inf)).nonzero()[0]
        if not is_logged:
            return cls(y, exact, one_valued, intervals, widths, 0.0, late, entry[late])
        logs, widths = np.log(y), np.log1p(widths / y[intervals])
        return cls(logs, exact, one_valued, intervals, widths, logs * exact, late, np.log(entry[late]))

    @property
    def since_entry(self) -> IntArray:
        """The intervals that begin at their rows' entries. Given that, they only bound the value from above."""
        starting = self.late[self.entries == self.values[self.late]]
        return np.intersect1d(self.intervals, starting, assume_unique=True) if len(starting) else starting

    def terms(self, shape: Shape, location: Array, log_scale: Array) -> list[Array]:
        """Each row's log-probability or log-density, as the six arrays. `log_scale` may be one number for all."""
        unit = np.exp(-log_scale)
        z = (self.values - location) * unit
        terms = in_location_and_scale(self._expansion(shape, z), z)
        terms[0] = terms[0] - (self.exact * log_scale + self.log_stretch)
        terms[2] -= self.exact
        if len(self.intervals) or len(self.late):
            unit = np.broadcast_to(unit, location.shape)
        if len(rows := self.intervals):
            widths = self.widths * unit[rows]
            for term, own in zip(terms, between(shape, np.array([z[rows], z[rows] + widths]), widths), strict=True):
                term[rows] = own
        if len(rows := self.late):
            z = (self.entries - location[rows]) * unit[rows]
            for term, own in zip(terms, in_location_and_scale(shape.above(z), z), strict=True):
                term[rows] -= own
        return terms

    def _expansion(self, shape: Shape, z: Array) -> Expansion:
        """Of the rows with one value."""
        value, first, second = np.zeros((3, len(z)))
        for rows, formula in zip(self.one_valued, (shape.density, shape.above, shape.below), strict=True):
            if len(rows) == len(z):
                return formula(z)
            if len(rows):
                value[rows], first[rows], second[rows] = formula(z[rows])
        return value, first, second
