"""Laws of z = (x − location) / scale. Nine laws are one of these, in x or in log x.

An `Expansion` is a logarithm with its first two derivatives in z. They share their costly parts, so they are
computed together. Callers silence NumPy's warnings, and pass finite z.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy.special import erfcx, log_ndtr, logit, ndtri, stdtr, stdtrit

from maxpost.arrays import Array
from maxpost.laws.densities import gamma_log_peak_derivatives, standard_normal_logpdf
from maxpost.laws.special import (
    LOG_ROOT_TWO_PI,
    LOG_TWO,
    log1p_minus,
    log_one_minus_exp,
    stirling_error,
    stirling_error_derivatives,
)
from maxpost.laws.tails import beta_fraction, checked_quantile, log_tail

Expansion: TypeAlias = tuple[Array, Array, Array]


class Shape(ABC):
    """A standardised law. Unless a subclass says otherwise it is symmetric about 0."""

    mean = 0.0

    @property
    @abstractmethod
    def variance(self) -> float: ...

    @property
    @abstractmethod
    def entropy(self) -> float: ...

    @abstractmethod
    def density(self, z: Array) -> Expansion:
        """The log-density."""

    @abstractmethod
    def logsf(self, z: Array) -> Array: ...

    @abstractmethod
    def quantile(self, q: Array) -> Array: ...

    @abstractmethod
    def draw(self, generator: np.random.Generator, n: int) -> Array: ...

    def logcdf(self, z: Array) -> Array:
        return self.logsf(-z)

    def above(self, z: Array) -> Expansion:
        """log P(Z > z)."""
        logsf, (logpdf, slope, _) = self.logsf(z), self.density(z)
        hazard = np.exp(logpdf - logsf)
        return logsf, -hazard, -hazard * (hazard + slope)

    def below(self, z: Array) -> Expansion:
        """log P(Z ≤ z)."""
        return _mirrored(self.above(-z))


def _mirrored(expansion: Expansion) -> Expansion:
    return expansion[0], -expansion[1], expansion[2]


class NormalShape(Shape):
    """The standard normal law."""

    variance = 1.0
    entropy = LOG_ROOT_TWO_PI + 0.5

    def density(self, z: Array) -> Expansion:
        return standard_normal_logpdf(z), -z, np.full(z.shape, -1.0)

    def logsf(self, z: Array) -> Array:
        return np.asarray(log_ndtr(-z))

    def above(self, z: Array) -> Expansion:
        hazard = math.sqrt(2 / math.pi) / erfcx(z / math.sqrt(2))
        return self.logsf(z), -hazard, -hazard * np.where(z < 1e4, hazard - z, 1 / z)

    def quantile(self, q: Array) -> Array:
        return np.asarray(ndtri(q))

    def draw(self, generator: np.random.Generator, n: int) -> Array:
        return generator.standard_normal(n)


class LaplaceShape(Shape):
    """The Laplace law. At its kink the slope counts as 0."""

    variance = 2.0
    entropy = 1 + LOG_TWO

    def density(self, z: Array) -> Expansion:
        return -np.abs(z) - LOG_TWO, -np.sign(z), np.zeros_like(z)

    def logsf(self, z: Array) -> Array:
        return np.where(z > 0, -z - LOG_TWO, np.log1p(-np.exp(-np.abs(z)) / 2))

    def above(self, z: Array) -> Expansion:
        hazard = 1 / (2 * np.exp(np.clip(-z, 0, 700)) - 1)
        return self.logsf(z), -hazard, np.where(z > 0, 0, -hazard * (hazard + 1))

    def quantile(self, q: Array) -> Array:
        return np.where(q <= 0.5, np.log(2 * q), -np.log(2 * (1 - q)))

    def draw(self, generator: np.random.Generator, n: int) -> Array:
        return generator.laplace(size=n)


class LogisticShape(Shape):
    """The logistic law."""

    variance = math.pi**2 / 3
    entropy = 2.0

    def density(self, z: Array) -> Expansion:
        logsf, slope, curvature = self.above(z)
        return z + 2 * logsf, 1 + 2 * slope, 2 * curvature

    def logsf(self, z: Array) -> Array:
        return self.above(z)[0]

    def above(self, z: Array) -> Expansion:
        odds = np.exp(-np.abs(z))
        larger = 1 / (1 + odds)
        hazard = np.maximum(odds, z > 0) * larger
        return -np.maximum(z, 0) - np.log1p(odds), -hazard, -odds * larger * larger

    def quantile(self, q: Array) -> Array:
        return np.asarray(logit(q))

    def draw(self, generator: np.random.Generator, n: int) -> Array:
        return generator.logistic(size=n)


class GumbelMinShape(Shape):
    """The extreme-value law of minima, P(Z > z) = exp(−exp(z)): the logarithm of an exponential variable."""

    mean = -np.euler_gamma
    variance = math.pi**2 / 6
    entropy = 1 + np.euler_gamma

    def density(self, z: Array) -> Expansion:
        logsf = self.logsf(z)
        return z + logsf, 1 + logsf, logsf

    def logsf(self, z: Array) -> Array:
        logsf: Array = -np.exp(z)
        return logsf

    def logcdf(self, z: Array) -> Array:
        return np.where(z < -40, z, log_one_minus_exp(self.logsf(z)))

    def above(self, z: Array) -> Expansion:
        logsf = self.logsf(z)
        return logsf, logsf, logsf

    def below(self, z: Array) -> Expansion:
        logcdf, (logpdf, slope, _) = self.logcdf(z), self.density(np.minimum(z, 700))
        rate = np.exp(logpdf - logcdf)
        return logcdf, rate, rate * (slope - rate)

    def quantile(self, q: Array) -> Array:
        return np.asarray(np.log(-np.log1p(-q)))

    def draw(self, generator: np.random.Generator, n: int) -> Array:
        return -generator.gumbel(size=n)


class GumbelMaxShape(Shape):
    """The extreme-value law of maxima: the mirror image of `GumbelMinShape`."""

    mean = -GumbelMinShape.mean
    variance = GumbelMinShape.variance
    entropy = GumbelMinShape.entropy

    def density(self, z: Array) -> Expansion:
        return _mirrored(GUMBEL_MIN.density(-z))

    def logsf(self, z: Array) -> Array:
        return GUMBEL_MIN.logcdf(-z)

    def logcdf(self, z: Array) -> Array:
        return GUMBEL_MIN.logsf(-z)

    def above(self, z: Array) -> Expansion:
        return _mirrored(GUMBEL_MIN.below(-z))

    def below(self, z: Array) -> Expansion:
        return _mirrored(GUMBEL_MIN.above(-z))

    def quantile(self, q: Array) -> Array:
        return np.asarray(-np.log(-np.log(q)))

    def draw(self, generator: np.random.Generator, n: int) -> Array:
        return generator.gumbel(size=n)


@dataclass(frozen=True)
class StudentShape(Shape):
    """Student's t law with finite degrees of freedom. Its density also takes one for each z."""

    df: float

    @property
    def variance(self) -> float:
        return self.df / (self.df - 2) if self.df > 2 else math.inf if self.df > 1 else math.nan

    @property
    def entropy(self) -> float:
        half = self.df / 2
        gaps = gamma_log_peak_derivatives([half, half + 0.5])[0]
        return float((half + 0.5) * (math.log1p(1 / self.df) + gaps[0] - gaps[1]) - self.log_peak)

    @cached_property
    def log_peak(self) -> Any:
        """The log-density at 0."""
        half = self.df / 2
        remainder = half * log1p_minus(1 / self.df) + stirling_error(half + 0.5) - stirling_error(half)
        return remainder - LOG_ROOT_TWO_PI

    @cached_property
    def log_peak_derivatives(self) -> tuple[Array, Array]:
        """The first two derivatives of `log_peak` in df."""
        df, u = self.df, 1 / self.df
        upper, lower = stirling_error_derivatives(df / 2 + 0.5), stirling_error_derivatives(df / 2)
        first = (log1p_minus(u) + u / (df + 1) + (upper[0] - lower[0])) / 2
        return first, -u / (df + 1) / (df + 1) / 2 + (upper[1] - lower[1]) / 4

    def density(self, z: Array) -> Expansion:
        return self._density(z, *self._shared(z)[1:])

    def density_and_df_derivatives(self, z: Array) -> tuple[Expansion, Expansion]:
        """`density`; then its first two derivatives in df, and the mixed one in df and z."""
        spread, stretch, share = self._shared(z)
        rest, inverse, peak = spread * share, 1 / self.df, self.log_peak_derivatives
        gap = rest - stretch if np.max(self.df) < 1000 else log1p_minus(-rest, -stretch)
        first = peak[0] + (gap + inverse * rest) / 2
        second = peak[1] + inverse / 2 * rest * (rest - inverse * (1 + share))
        mixed = inverse * z * share * (inverse * share - rest)
        return self._density(z, stretch, share), (first, second, mixed)

    def _shared(self, z: Array) -> Expansion:
        """z²/df, the logarithm of 1 plus that, and 1 over 1 plus that."""
        spread = z * z / self.df
        stretch = np.log1p(spread)
        if not spread.max(initial=0) < np.inf:
            stretch = np.where(spread < np.inf, stretch, 2 * np.log(np.abs(z)) - np.log(self.df))
        return spread, stretch, 1 / (1 + spread)

    def _density(self, z: Array, stretch: Array, share: Array) -> Expansion:
        weight = -(1 + 1 / self.df) * share
        return self.log_peak - (self.df + 1) / 2 * stretch, weight * z, weight * (2 * share - 1)

    def logsf(self, z: Array) -> Array:
        distance = np.abs(z)
        outer = log_tail(distance, stdtr(self.df, -distance), self._far)
        return np.where(z > 0, outer, log_one_minus_exp(outer))

    def _far(self, z: Array) -> Array:
        spread = z * z / self.df
        fraction = beta_fraction(self.df / 2, 0.5, 1 / (1 + spread), 1 / (1 + 1 / spread))
        return np.asarray(self.density(z)[0] + np.log(z) - fraction - LOG_TWO)

    def quantile(self, q: Array) -> Array:
        # Before version 1.17 SciPy's search stops at about ten digits. Newton's step on the log-tail gives the rest.
        tail = np.minimum(q, 1 - q)
        distance = -stdtrit(self.df, tail)
        reached = self.logsf(distance)
        step = (reached - np.log(tail)) * np.exp(reached - self.density(distance)[0])
        distance += np.where(np.abs(step) < 1e-6 * distance, step, 0)
        return checked_quantile(np.sign(q - 0.5) * np.abs(distance), q, self.logcdf, self.logsf)

    def draw(self, generator: np.random.Generator, n: int) -> Array:
        return generator.standard_t(self.df, n)


NORMAL, LAPLACE, LOGISTIC = NormalShape(), LaplaceShape(), LogisticShape()
GUMBEL_MIN, GUMBEL_MAX = GumbelMinShape(), GumbelMaxShape()


def student(df: float) -> Shape:
    """Student's t law, which at infinite degrees of freedom is the normal."""
    return StudentShape(df) if df < math.inf else NORMAL
