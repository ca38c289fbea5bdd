"""Laws of extremes: of the greatest of many values, and of the values above a high threshold.

Their supports move with their parameters. The class has the widest, and each law its own.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import exprel, gammaln, zeta

from maxpost.arrays import Array
from maxpost.laws.base import POSITIVE, REAL, BoundKind, Law
from maxpost.laws.shapes import GUMBEL_MAX, Expansion
from maxpost.laws.special import log_one_minus_exp, log_ratio, power_derivatives

# Nearer to 0 than this, a formula that divides by the shape gives way to its series.
_SMALL_SHAPE = 0.01
_ORDERS = np.arange(2.0, 12)
_LARGEST = float(np.finfo(float).max)


def reduced(z: Array, shape: float) -> Array:
    """log(1 + shape·z) / shape: Gumbel's variable under a GEV law, and exponential under a generalised Pareto one."""
    if abs(shape) < 1e-200:
        return z
    stretch = np.log1p(np.maximum(shape * z, -1))
    if not stretch.max(initial=0) < np.inf:
        stretch = np.where(stretch < np.inf, stretch, np.log(np.abs(z)) + math.log(abs(shape)))
    return np.asarray(stretch / shape)


def reduced_in_shape(z: Array, shape: float, y: Array, in_z: Array) -> tuple[Array, Array]:
    """The first two derivatives in the shape of y = `reduced`, whose derivative in z is `in_z`."""
    held = z * in_z
    first = (held - y) / np.float64(shape)
    second = (held * held + 2 * first) / np.float64(-shape)
    if abs(shape) >= _SMALL_SHAPE:
        return first, second
    # y is the sum of z·(−shape·z)ᵏ / (k + 1).
    term, k = -shape * z, _ORDERS[::-1] - 1
    near, square = np.abs(term) < 2 * _SMALL_SHAPE, z * z
    series = -square * np.polyval(k / (k + 1), term), square * z * np.polyval((k + 1) * k / (k + 2), term)
    return np.where(near, series[0], first), np.where(near, series[1], second)


class ExtremeValue(Law):
    """The law of location + scale·(exp(shape·Y) − 1) / shape, where Y has no parameter."""

    scale: float
    shape: float

    @property
    @abstractmethod
    def _location(self) -> float: ...

    @staticmethod
    @abstractmethod
    def density_of_reduced(y: Array, shape: float) -> Expansion:
        """The log-density of (X − location) / scale, with its derivatives in y."""

    @property
    def _end(self) -> float:
        return self._location - self.scale / self.shape

    def _standard(self, x: Array) -> Array:
        return np.clip((x - self._location) / self.scale, -_LARGEST, _LARGEST)

    def _reduced(self, x: Array) -> Array:
        return reduced(self._standard(x), self.shape)

    def _from_reduced(self, y: Array) -> Array:
        x = self._location + self.scale * np.where(y < np.inf, y * exprel(self.shape * y), np.inf)
        return np.clip(x, *self.support)

    def _logpdf(self, x: Array) -> Array:
        y = self._reduced(x)
        at_end = np.where(y > 0, 0 if self.shape == -1 else math.copysign(math.inf, -1 - self.shape), -np.inf)
        return np.where(np.isfinite(y), self.density_of_reduced(y, self.shape)[0], at_end) - math.log(self.scale)

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        _, first, second = self.density_of_reduced(self._reduced(x), self.shape)
        slope = 1 / (self.scale + self.shape * (x - self._location))
        return first * slope, (second - self.shape * first) * slope * slope


@dataclass(frozen=True, repr=False)
class GEV(ExtremeValue):
    """The generalised law of maxima: P(X ≤ x) = exp(−(1 + shape·z)**(−1/shape)), where z = (x − loc) / scale.

    A shape above 0 is a heavy tail, one below 0 an upper end, and 0 is Gumbel's law. SciPy's `c` is −shape.
    """

    loc: float
    scale: float
    shape: float

    name = "gev"
    support = (-math.inf, math.inf)
    domains: ClassVar = {"loc": REAL, "scale": POSITIVE, "shape": REAL}

    def _own_support(self) -> tuple[float, float]:
        return self._end if self.shape > 0 else -math.inf, self._end if self.shape < 0 else math.inf

    @property
    def _location(self) -> float:
        return self.loc

    @staticmethod
    def density_of_reduced(y: Array, shape: float) -> Expansion:
        logcdf = GUMBEL_MAX.logcdf(y)
        return logcdf - (1 + shape) * y, -(1 + shape) - logcdf, logcdf

    @property
    @np.errstate(all="ignore")
    def expectation(self) -> float:
        if self.shape >= 1:
            return math.inf
        rate = self._log_moment_over_shape
        return self.loc + self.scale * rate * float(exprel(rate * self.shape))

    @property
    @np.errstate(all="ignore")
    def variance(self) -> float:
        if (shape := self.shape) >= 0.5:
            return math.inf
        if abs(shape) < _SMALL_SHAPE:
            excess = float(zeta(_ORDERS) / _ORDERS * (2**_ORDERS - 2) @ shape ** (_ORDERS - 2))
        else:
            excess = (gammaln(1 - 2 * shape) - 2 * gammaln(1 - shape)) / shape / shape
        size = self.scale * np.exp(self._log_moment_over_shape * shape)
        return float(size * size * excess * exprel(excess * shape * shape))

    @property
    def _log_moment_over_shape(self) -> float:
        """log Γ(1 − shape) / shape."""
        if abs(self.shape) < _SMALL_SHAPE:
            return np.euler_gamma + float(zeta(_ORDERS) / _ORDERS @ self.shape ** (_ORDERS - 1))
        return float(gammaln(1 - self.shape)) / self.shape

    def entropy(self) -> float:
        return math.log(self.scale) + GUMBEL_MAX.entropy + self.shape * GUMBEL_MAX.mean

    def _logcdf(self, x: Array) -> Array:
        return GUMBEL_MAX.logcdf(self._reduced(x))

    def _logsf(self, x: Array) -> Array:
        return GUMBEL_MAX.logsf(self._reduced(x))

    def _quantile(self, q: Array) -> Array:
        return self._from_reduced(GUMBEL_MAX.quantile(q))

    def _draw(self, generator: np.random.Generator, n: int) -> Array:
        return self._from_reduced(GUMBEL_MAX.draw(generator, n))

    def _in_scipy(self, stats: Any) -> Any:
        return stats.genextreme(-self.shape, self.loc, self.scale)


@dataclass(frozen=True, repr=False)
class GeneralisedPareto(ExtremeValue):
    """The law of values above a threshold: P(X > x) = (1 + shape·z)**(−1/shape), where z = (x − threshold) / scale.

    A shape above 0 is a heavy tail, one below 0 an upper end, and 0 is the exponential law.
    """

    scale: float
    shape: float
    threshold: float = 0.0

    name = "generalised_pareto"
    support = (0.0, math.inf)
    domains: ClassVar = {"scale": POSITIVE, "shape": REAL}
    _stated: ClassVar = {"threshold": REAL}

    def _own_support(self) -> tuple[float, float]:
        return self.threshold, self._end if self.shape < 0 else math.inf

    @property
    def _location(self) -> float:
        return self.threshold

    @staticmethod
    def density_of_reduced(y: Array, shape: float) -> Expansion:
        return -(1 + shape) * y, np.full(np.shape(y), -(1 + shape)), np.zeros(np.shape(y))

    @property
    def expectation(self) -> float:
        return self.threshold + self.scale / (1 - self.shape) if self.shape < 1 else math.inf

    @property
    def variance(self) -> float:
        mean = self.scale / (1 - self.shape) if self.shape < 0.5 else math.inf
        return mean * mean / max(1 - 2 * self.shape, 1e-300)

    def entropy(self) -> float:
        return math.log(self.scale) + self.shape + 1

    def _logcdf(self, x: Array) -> Array:
        return log_one_minus_exp(self._logsf(x))

    def _logsf(self, x: Array) -> Array:
        return -self._reduced(x)

    def _quantile(self, q: Array) -> Array:
        return self._from_reduced(-np.log1p(-q))

    def _draw(self, generator: np.random.Generator, n: int) -> Array:
        return self._from_reduced(generator.standard_exponential(n))

    def _in_scipy(self, stats: Any) -> Any:
        return stats.genpareto(self.shape, self.threshold, self.scale)


class Above(BoundKind):
    """The generalised Pareto laws of one threshold."""

    name, domains = GeneralisedPareto.name, GeneralisedPareto.domains

    def __init__(self, threshold: float) -> None:
        self.support = threshold, math.inf

    def __call__(self, *values: float) -> Law:
        return GeneralisedPareto(*values, threshold=self.support[0])  # type: ignore[misc]


@dataclass(frozen=True, repr=False)
class Pareto(Law):
    """A power law from `scale` up: P(X > x) = (x / scale)**(−shape). A smaller shape is a heavier tail."""

    scale: float
    shape: float

    name = "pareto"
    support = (0.0, math.inf)
    domains: ClassVar = {"scale": POSITIVE, "shape": POSITIVE}

    def _own_support(self) -> tuple[float, float]:
        return self.scale, math.inf

    @property
    def expectation(self) -> float:
        return self.scale * self.shape / (self.shape - 1) if self.shape > 1 else math.inf

    @property
    def variance(self) -> float:
        if self.shape <= 2:
            return math.inf
        excess = self.scale / (self.shape - 1)
        return excess * excess * self.shape / (self.shape - 2)

    def entropy(self) -> float:
        return math.log(self.scale) - math.log(self.shape) + 1 / self.shape + 1

    def _logpdf(self, x: Array) -> Array:
        return math.log(self.shape) - np.log(x) + self._logsf(x)

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        return power_derivatives(-1 - self.shape, x)

    def _logcdf(self, x: Array) -> Array:
        return log_one_minus_exp(self._logsf(x))

    def _logsf(self, x: Array) -> Array:
        excess = (x - self.scale) / self.scale
        return -self.shape * np.where(excess < 1, np.log1p(excess), log_ratio(x, self.scale))

    def _quantile(self, q: Array) -> Array:
        return np.asarray(self.scale * np.exp(-np.log1p(-q) / self.shape))

    def _draw(self, generator: np.random.Generator, n: int) -> Array:
        return self.scale * np.exp(generator.standard_exponential(n) / self.shape)

    def _in_scipy(self, stats: Any) -> Any:
        return stats.pareto(self.shape, scale=self.scale)
