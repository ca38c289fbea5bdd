"""The log-probability of a row that is known only to lie in an interval, under a standard shape.

For z = (y − location) / scale, derivatives are in m, the location in units of the scale, and in s = log(scale).
Exact and one-sided rows have `Shape.density`, `above` and `below`, with `in_location_and_scale`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import iadd
from typing import Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.laws.shapes import LAPLACE, Expansion, Shape
from maxpost.laws.tails import log_between

KINDS = ("exact", "above", "below", "between")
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


@dataclass(frozen=True, eq=False)
class CensoredRows:
    """Rows of all kinds, each with a location and a scale of its own. Values are on the scale of the shape.

    Attributes:
        values: The exact value, the only finite end, or the lower one.
        exact: 1 for such a row, and else 0.
        kinds: The places of the rows that are `"exact"`, `"above"` their value, `"below"` it, or `"between"` two.
        widths: Of the last.
        log_stretch: What an exact row's log-density loses in the units of the response.
        late: The places of the rows that were seen only above their `entries`.
    """

    values: Array
    exact: Array
    kinds: Mapping[str, IntArray]
    widths: Array
    log_stretch: Array | float
    late: IntArray
    entries: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, y: Array, other_end: Array | None, entry: Array | None, *, is_logged: bool) -> Self:
        """`other_end` is `y` for an exact value, and infinite where it is open."""
        other_end = y if other_end is None else other_end
        exact, is_open = other_end == y, np.isinf(other_end)
        masks = exact, other_end == np.inf, other_end == -np.inf, ~(exact | is_open)
        kinds = {kind: np.flatnonzero(mask) for kind, mask in zip(KINDS, masks, strict=True)}
        lower = y[kinds["between"]]
        widths = other_end[kinds["between"]] - lower
        entry = np.empty(0) if entry is None else entry
        late = np.flatnonzero(entry > (0 if is_logged else -np.inf))
        if not is_logged:
            return cls(y, 1.0 * exact, kinds, widths, 0.0, late, entry[late])
        logs = np.log(y)
        return cls(logs, 1.0 * exact, kinds, np.log1p(widths / lower), logs * exact, late, np.log(entry[late]))

    def terms(self, shape: Shape, location: Array, log_scale: Array) -> list[Array]:
        """Each row's log-probability or log-density, as the six arrays. `log_scale` may be one number for all."""
        unit = np.broadcast_to(np.exp(-log_scale), location.shape)
        z = (self.values - location) * unit
        terms = in_location_and_scale(self._expansion(shape, z), z)
        terms[0] = terms[0] - (self.exact * log_scale + self.log_stretch)
        terms[2] -= self.exact
        if len(rows := self.kinds["between"]):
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
        for kind, formula in (("exact", shape.density), ("above", shape.above), ("below", shape.below)):
            if len(rows := self.kinds[kind]):
                value[rows], first[rows], second[rows] = formula(z[rows])
        return value, first, second
