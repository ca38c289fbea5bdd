"""The data beside a curve: the rows themselves, or the means of groups of them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from maxpost.arrays import Array, IntArray
from maxpost.report.records import Points

CRITICAL = float(ndtri(0.975))


class Grouped(NamedTuple):
    """For each group that has rows: its number, its weight, and the mean `x` and response."""

    groups: IntArray
    weight: Array
    x: Array
    y: Array
    lower: Array
    upper: Array

    def raised(self, heights: Array) -> "Grouped":
        return self._replace(y=self.y + heights, lower=self.lower + heights, upper=self.upper + heights)

    def points(self, x: Array | None = None) -> Points:
        return Points(self.x if x is None else x, self.y, "", self.lower, self.upper)


def like_groups(values: Array, edges: Array) -> IntArray:
    """Equal values are never parted."""
    return np.unique(edges).searchsorted(values)


def grouped(groups: IntArray, x: Array, y: Array, copies: Array, sizes: Array, *, are_shares: bool) -> Grouped:
    """Each of a row's `copies` has the mean `y` over so many trials, or so much exposure. Group −1 is left out.

    A share gets Wilson's interval.
    """
    groups, weights = groups + 1, copies * sizes
    total = np.bincount(groups, weights)
    used = np.flatnonzero(total[1:]) + 1

    def mean(values: Array) -> Array:
        return np.asarray(np.bincount(groups, weights * values) / np.where(total > 0, total, 1))

    middle, observed = mean(x), mean(y)
    if are_shares:
        widening = 1 + CRITICAL**2 / total
        centre = (observed + (widening - 1) / 2) / widening
        reach = CRITICAL * np.sqrt((observed * (1 - observed) + (widening - 1) / 4) / total) / widening
    else:
        count = np.bincount(groups, copies)
        variance = mean(sizes * np.square(y - observed[groups])) / total * count / (count - 1)
        centre, reach = observed.astype(float), np.where(count > 1, CRITICAL * np.sqrt(variance), np.nan)
    lower = np.maximum(centre - reach, 0) if y.min() >= 0 else centre - reach
    return Grouped(used - 1, *np.array([total, middle, observed, lower, centre + reach], float)[:, used])


def censored_points(x: Array, lower: Array, upper: Array) -> list[Points]:
    """An open end is infinite, and such a row is drawn at its other end."""
    kinds = (("exact", lower, lower == upper, 0), ("at least", lower, upper == np.inf, 1))
    kinds += (("at most", upper, lower == -np.inf, -1),)  # type: ignore[assignment]
    layers = [Points(x[own], values[own], label, bound=bound) for label, values, own, bound in kinds if own.any()]
    if (is_between := (lower < upper) & np.isfinite(lower + upper)).any():
        ends = lower[is_between], upper[is_between]
        layers.append(Points(x[is_between], (ends[0] + ends[1]) / 2, "between", *ends))
    return layers if len(layers) > 1 or layers[0].label != "exact" else [replace(layers[0], label="")]
