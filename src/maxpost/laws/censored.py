"""The log-probability of a row that is known only to lie in an interval, under a standard shape.

For z = (y − location) / scale, derivatives are in m, the location in units of the scale, and in s = log(scale).
Exact and one-sided rows have `Shape.density`, `above` and `below`, with `in_location_and_scale`.
"""

from operator import iadd

import numpy as np

from maxpost.arrays import Array
from maxpost.laws.shapes import LAPLACE, Expansion, Shape
from maxpost.laws.tails import log_between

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
