"""Sums over standardised values z = (y − location) / scale, with derivatives in location and scale.

Each function gives six numbers: the log-likelihood, its two first derivatives, and its second derivatives
(mm, ms, ss), where m is the location in units of the scale, and s is log(scale).
"""

from collections.abc import Callable

import numpy as np

from maxpost.arrays import Array
from maxpost.distribution.data.observations import Group
from maxpost.distribution.data.sums import over_blocks, weighted_sum
from maxpost.laws.shapes import LAPLACE, Expansion, Shape
from maxpost.laws.tails import log_between

# An interval with less than this share of its tail counts as its width times the density at its middle.
_NARROW, _NARROW_AT_KINK = 1e-5, 1e-8


def group_sums(group: Group, shape: Shape, location: float, scale: float) -> Array:
    """The sums for one group. For exact values, those of the density of z."""
    formula: Callable[[Array], Expansion] | None
    formula = {"exact": shape.density, "above": shape.above, "below": shape.below}.get(group.kind)

    def sums(values: Array, weights: Array | None) -> Array:
        if formula is None:
            return _between(shape, standardise(values[:2], location, scale), values[2] / scale, weights)
        z = standardise(values, location, scale)
        return point_sums(formula(z), z, weights)

    rows = np.vstack([group.values, group.widths]) if formula is None else group.values
    total: Array = over_blocks(sums, rows, group.weights)
    return total if group.sign > 0 else -total


def standardise(values: Array, location: float, scale: float) -> Array:
    z = values - location
    z *= 1 / scale
    return z


def point_sums(expansion: Expansion, z: Array, weights: Array | None) -> Array:
    """The sums of a term that depends on the parameters only through z."""
    value, first, second = expansion
    if weights is not None:
        first, second = first * weights, second * weights
    slope, stretch, bent = weighted_sum(first, None), first @ z, second * z
    sums = weighted_sum(value, weights), -slope, -stretch, weighted_sum(second, None), second @ z + slope
    return np.array([*sums, bent @ z + stretch])


def _between(shape: Shape, z: Array, widths: Array, weights: Array | None) -> Array:
    log_mass, log_share = _log_mass(shape, z)
    counts = np.ones(len(widths)) if weights is None else weights
    total = np.zeros(6)
    narrow = ~(log_share < -_NARROW) & (widths < 1e-3)
    if shape is LAPLACE:
        narrow &= (z[0] * z[1] > 0) | (widths < _NARROW_AT_KINK)
    if narrow.any():
        middle = z[:, narrow].mean(axis=0)
        logpdf, first, second = shape.density(middle)
        total += point_sums((logpdf + np.log(widths[narrow]), first, second), middle, counts[narrow])
        total[2] -= counts[narrow].sum()
        z, log_mass, counts = z[:, ~narrow], log_mass[~narrow], counts[~narrow]
    rates = _end_rates(shape, z, log_mass)
    for end, (rate, bend) in zip(z, rates, strict=True):
        total += point_sums((log_mass / 2, rate, bend), end, counts)
    shift, stretch = rates[0][0] + rates[1][0], rates[0][0] * z[0] + rates[1][0] * z[1]
    weighted = counts * shift
    total[3:] -= weighted @ shift, weighted @ stretch, (counts * stretch) @ stretch
    return total


def cancellation(group: Group, shape: Shape, scale: float) -> float:
    """The rounding error, in units of the last digit, of intervals' probabilities as differences of tails."""
    return min(scale * group.narrowness, group.n / (_NARROW_AT_KINK if shape is LAPLACE else _NARROW))


def squared_location_scores(group: Group, shape: Shape, location: float, scale: float) -> float:
    """The signed sum of each censored row's squared derivative in m."""
    z = standardise(group.values, location, scale)
    if group.kind == "between":
        scores = np.nan_to_num(sum(rate for rate, _ in _end_rates(shape, z, _log_mass(shape, z)[0])), nan=1)
    else:
        scores = (shape.above if group.kind == "above" else shape.below)(z)[1]
    return group.sign * weighted_sum(np.minimum(scores * scores, 1), group.weights)


def _log_mass(shape: Shape, z: Array) -> tuple[Array, Array]:
    return log_between(z, z[0] + z[1] > 0, shape.logcdf, shape.logsf)


def _end_rates(shape: Shape, z: Array, log_mass: Array) -> list[tuple[Array, Array]]:
    """The first two derivatives of an interval's probability in each end, over that probability."""
    rates = []
    for end, sign in zip(z, (-1, 1), strict=True):
        logpdf, slope, _ = shape.density(end)
        rate = sign * np.exp(logpdf - log_mass)
        rates.append((rate, np.where(rate == 0, 0, rate * slope)))
    return rates
