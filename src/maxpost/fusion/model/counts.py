"""Readings that are counts, as in the bins of a histogram, and whose expectations the model gives."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy.special import kl_div

from maxpost.arrays import EPSILON, Array, BoolArray, IntArray, refuse_first
from maxpost.fusion.model.noise import ReadingNoise, loss_rounding
from maxpost.laws.densities import poisson_logpdf

# An empty bin's expectation can pass 0 by about this much, and gains half as many nats by it.
_WALL = 1e-5
# The deviance's moments are summed between these expectations. Well above, they are those of χ² with 1 df.
_LEAST_TABLED, _MOST_TABLED, _AS_NORMAL = 1e-12, 100.0, 1e4


@dataclass(frozen=True, eq=False, kw_only=True)
class PoissonNoise(ReadingNoise):
    """Here u is −expectation / scale, since a residual would lose the digits of an expectation near 0.

    Attributes:
        scale: Neyman's standard deviations, by which least squares gives a start.
        floor: Below this share of its count, an expectation's loss goes on as a parabola, which leads a search back.
    """

    is_normal = False

    counts: Array
    floor: float = 0.0

    @classmethod
    def of(cls, z: Array) -> Self:
        remedy = (
            "noise='poisson' needs raw counts: whole numbers from 0 up. For a weighted, scaled or subtracted "
            "histogram, pass each bin's standard deviation as noise."
        )
        refuse_first(z, (z < 0) | (z != np.rint(z)), "z", remedy)
        counts = z.reshape(-1)
        return cls(count=len(counts), scale=np.sqrt(np.maximum(counts, 1)), counts=counts, stated="poisson")

    @cached_property
    def _filled(self) -> IntArray:
        return np.flatnonzero(self.counts)

    @cached_property
    def _empty(self) -> IntArray:
        return np.flatnonzero(self.counts == 0)

    @cached_property
    def _saturated(self) -> float:
        values, times = np.unique(self.counts[self._filled], return_counts=True)
        return -float(times @ poisson_logpdf(values, values))

    def standardised(self, z: Array, predicted: Array) -> Array:
        return -predicted / self.scale

    def means(self, u: Array) -> Array:
        return -u * self.scale

    def loss(self, u: Array, u_error: float) -> tuple[float, float]:
        means, counts = self.means(u), self.counts[self._filled]
        ratios, of_empty = means[self._filled] / counts, means[self._empty]
        inside = np.maximum(ratios, self.floor)
        losses = inside - 1 - np.log(inside)
        if self.floor:
            beyond = (ratios - inside) / inside
            losses += beyond * (inside - 1 + beyond / 2)
        below = np.minimum(of_empty, 0)
        half_deviance = float(counts @ losses + of_empty.sum() + below @ below / (2 * (self.floor or _WALL)))
        return half_deviance + self._saturated, loss_rounding(len(u), len(u), u_error)

    def derivatives(self, u: Array) -> tuple[Array, Array]:
        means, counts, filled = self.means(u), self.counts[self._filled], self._filled
        second = (means < 0) / (self.floor or _WALL)
        first = 1 + second * means
        inside = np.maximum(means[filled], self.floor * counts)
        second[filled] = counts / inside / inside
        first[filled] = 1 - counts / inside + second[filled] * (means[filled] - inside)
        return -first * self.scale, second * self.scale * self.scale

    def expected_curvature(self, u: Array) -> Array:
        means = self.means(u)
        return np.where(means > 0, self.scale * self.scale / means, 0)

    def scores(self, u: Array) -> Array:
        """Deviance residuals."""
        means = np.maximum(self.means(u), 0)
        scores: Array = np.copysign(np.sqrt(2 * np.maximum(kl_div(self.counts, means), 0)), self.counts - means)
        return scores

    def impossible(self, u: Array) -> BoolArray:
        means = self.means(u)
        return np.where(self.counts > 0, means <= 0, means < -1e3 * EPSILON * means.max())


def deviance_test(deviance: float, means: Array, slopes: Array) -> tuple[float, float]:
    """The degrees of freedom and the value of a χ² statistic, from the deviance of fitted `means`.

    With few counts a bin the deviance is far from χ². So it is matched to one by three cumulants, given the
    estimates (McCullagh 1986). `slopes` are those of the means, a row for each estimated parameter.
    """
    kept = means > _LEAST_TABLED
    means, root = means[kept], np.sqrt(means[kept])
    logs, *columns = _deviance_table()
    mean, absorbed, tilt, second, third, with_square, with_line = (np.interp(np.log(means), logs, c) for c in columns)
    design = slopes[:, kept] / root
    design /= np.maximum(np.abs(design).max(axis=1, keepdims=True, initial=0), np.finfo(float).tiny)
    axes, sizes, _ = np.linalg.svd(design.T, full_matrices=False)
    axes = axes[:, sizes > np.sqrt(EPSILON) * sizes.max(initial=0)]
    # What the estimates take up of each bin's share, and of the part of it that is linear in the count.
    leverage, tilt = np.square(axes).sum(axis=1), tilt - axes @ (tilt * root @ axes) / root
    expected = float(mean.sum() - leverage @ absorbed)
    variance = float(second @ (1 - leverage) + means @ tilt**2)
    skew = float(third @ (1 - leverage) + 3 * tilt @ (with_square + tilt * with_line) + means @ tilt**3)
    if not (variance > 0 and skew > 0):
        return np.nan, np.nan
    scale = skew / (4 * variance)
    df = variance / (2 * scale**2)
    return df, max(df + (deviance - expected) / scale, 0)


@cache
def _deviance_table() -> Array:
    """By log expectation: a bin's mean deviance, what a leverage of 1 takes from that, and its slope on the count k;
    then for the rest e, about its mean, E[e²], E[e³], E[e²·(k − mean)] and E[e·(k − mean)²].
    """
    logs = np.linspace(np.log(_LEAST_TABLED), np.log(_MOST_TABLED), 500)
    means, counts = np.exp(logs), np.arange(2 * _MOST_TABLED)[:, None]
    chances, deviances, apart = np.exp(poisson_logpdf(counts, means)), 2 * kl_div(counts, means), counts - means

    def expected(values: Array) -> Array:
        return np.asarray((chances * values).sum(axis=0))

    mean, tilt = expected(deviances), expected(deviances * apart) / means
    rest = deviances - mean - tilt * apart
    with_line = expected(rest * apart**2)
    moments = [expected(rest**2), expected(rest**3), expected(rest**2 * apart), with_line]
    table = np.array([logs, mean, with_line / (2 * means), tilt, *moments])
    return np.column_stack([table, [np.log(_AS_NORMAL), 1, 1, 0, 2, 8, 0, 2 * _AS_NORMAL]])
