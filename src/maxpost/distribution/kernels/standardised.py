"""Sums over standardised values z = (y − location) / scale, with derivatives in location and scale.

Each function gives six numbers: the log-likelihood, its two first derivatives, and its second derivatives
(mm, ms, ss), where m is the location in units of the scale, and s is log(scale).
"""

from collections.abc import Callable

import numpy as np

from maxpost.arrays import Array
from maxpost.blocks import sum_blocks
from maxpost.distribution.data.observations import Group
from maxpost.distribution.data.sums import weighted_sum
from maxpost.laws.censored import between, worst_cancellation
from maxpost.laws.shapes import Expansion, Shape


def group_sums(group: Group, shape: Shape, location: float, scale: float) -> Array:
    """The sums for one group. For exact values, those of the density of z."""
    formula: Callable[[Array], Expansion] | None
    formula = {"exact": shape.density, "above": shape.above, "below": shape.below}.get(group.kind)

    def sums(values: Array, weights: Array | None) -> Array:
        if formula is None:
            terms = between(shape, standardise(values[:2], location, scale), values[2] / scale)
            return np.array([weighted_sum(term, weights) for term in terms])
        z = standardise(values, location, scale)
        return point_sums(formula(z), z, weights)

    rows = np.vstack([group.values, group.widths]) if formula is None else group.values
    total: Array = sum_blocks(sums, rows, group.weights)
    return total if group.sign > 0 else -total


def standardise(values: Array, location: float, scale: float) -> Array:
    z = values - location
    z *= 1 / scale
    return z


def point_sums(expansion: Expansion, z: Array, weights: Array | None) -> Array:
    """The sums of `in_location_and_scale`, as products that form none of its rows."""
    value, first, second = expansion
    if weights is not None:
        first, second = first * weights, second * weights
    total, m, s = weighted_sum(value, weights), -weighted_sum(first, None), -(first @ z)
    return np.array([total, m, s, weighted_sum(second, None), second @ z - m, second * z @ z - s])


def cancellation(group: Group, shape: Shape, scale: float) -> float:
    """The rounding error, in units of the last digit, of intervals' probabilities as differences of tails."""
    return min(scale * group.narrowness, group.n * worst_cancellation(shape))


def squared_location_scores(group: Group, shape: Shape, location: float, scale: float) -> float:
    """The signed sum of each censored row's squared derivative in m."""
    z = standardise(group.values, location, scale)
    if group.kind == "between":
        scores = np.nan_to_num(between(shape, z, group.widths / scale)[1], nan=1)
    else:
        scores = (shape.above if group.kind == "above" else shape.below)(z)[1]
    return group.sign * weighted_sum(np.minimum(scores * scores, 1), group.weights)
