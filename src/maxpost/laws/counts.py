"""Laws of whole numbers."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import entr, gammainc, gammaincc, xlog1py

from maxpost.arrays import EPSILON, Array
from maxpost.errors import InputError
from maxpost.laws.base import NON_NEGATIVE, POSITIVE_OR_INFINITE, PROBABILITY, FromTails, Law
from maxpost.laws.densities import negative_binomial_logpdf, poisson_logpdf
from maxpost.laws.tails import (
    beta_fraction,
    gamma_trust,
    incomplete_beta,
    log_tail,
    lower_gamma_fraction,
    upper_gamma_fraction,
)

_SUMMED_TERMS = 20_000
_LARGEST_DRAW = 1e18


def _forgiving(q: Array) -> Array:
    """A level that passes a step of the cdf only by rounding belongs to that step."""
    return np.asarray(q - np.minimum(64 * EPSILON * q, (1 - q) / 1024))


@dataclass(frozen=True, repr=False)
class Bernoulli(Law):
    """1 with probability `p`, else 0."""

    p: float

    name = "bernoulli"
    discrete = True
    support = (0.0, 1.0)
    domains: ClassVar = {"p": PROBABILITY}

    @property
    def expectation(self) -> float:
        return self.p

    @property
    def variance(self) -> float:
        return self.p * (1 - self.p)

    def entropy(self) -> float:
        return float(entr(self.p) - xlog1py(1 - self.p, -self.p))

    def _logpdf(self, x: Array) -> Array:
        return np.asarray(np.where(x == 1, np.log(self.p), np.log1p(-self.p)))

    def _logcdf(self, x: Array) -> Array:
        return self._logpdf(x)

    def _logsf(self, x: Array) -> Array:
        return self._logpdf(x + 1)

    def _quantile(self, q: Array) -> Array:
        return np.where(_forgiving(q) <= max(1 - self.p, float(self.cdf(0))), 0.0, 1.0)

    def _draw(self, generator: np.random.Generator, n: int) -> Any:
        return (generator.random(n) < self.p).astype(np.int64)


class _PoissonMixture(FromTails):
    """A law of 0, 1, 2, … whose log-probability extends smoothly between the whole numbers."""

    discrete = True
    support = (0.0, math.inf)

    @abstractmethod
    def _rates(self, generator: np.random.Generator, n: int) -> Array:
        """The Poisson mean behind each draw."""

    def _quantile(self, q: Array) -> Array:
        q = _forgiving(q)
        # The first k whose cdf reaches q lies in (low, high].
        low, high = np.full_like(q, -1), np.full_like(q, np.ceil(self.expectation))
        while (short := self.cdf(high) < q).any():
            low[short], high[short] = high[short], 2 * high[short] + 1
        while len(open_ := np.flatnonzero(((middle := np.floor((low + high) / 2)) > low) & (middle < high))):
            reached = self.cdf(middle[open_]) >= q[open_]
            high[open_[reached]] = middle[open_[reached]]
            low[open_[~reached]] = middle[open_[~reached]]
        return high

    def _draw(self, generator: np.random.Generator, n: int) -> Any:
        rates = self._rates(generator, n)
        if rates.max(initial=0) > _LARGEST_DRAW:
            raise InputError(f"Draws from {self!r} are too large for 64-bit integers. Use mp.Normal or mp.Gamma.")
        return generator.poisson(rates)

    @np.errstate(all="ignore")
    def entropy(self) -> float:
        if self.expectation == 0:
            return 0.0
        spread = math.sqrt(self.variance)
        first = max(math.floor(self.expectation - 12 * spread), 0)
        last = self.expectation + 12 * spread + 60 * self.variance / self.expectation
        k = first + np.arange(min(last - first, _SUMMED_TERMS))
        widths = np.ones_like(k)
        if last - first > _SUMMED_TERMS:  # the remaining terms vary so slowly that their sum is an integral
            nodes, weights = np.polynomial.legendre.leggauss(16)
            edges = np.geomspace(k[-1] + 0.5, last, 200)
            halves = np.diff(edges)[:, None] / 2
            k = np.append(k, edges[:-1, None] + halves * (1 + nodes))
            widths = np.append(widths, halves * weights)
        logpdf = self._logpdf(k)
        return -float(widths @ (np.exp(logpdf) * logpdf))


@dataclass(frozen=True, repr=False)
class Poisson(_PoissonMixture):
    """P(X = k) = mean**k · exp(−mean) / k!. The variance equals the mean."""

    mean: float

    name = "poisson"
    domains: ClassVar = {"mean": NON_NEGATIVE}

    @property
    def expectation(self) -> float:
        return self.mean

    @property
    def variance(self) -> float:
        return self.mean

    def _logpdf(self, x: Array) -> Array:
        return poisson_logpdf(x, self.mean)

    def _below(self, k: Array) -> Array:
        def far(k: Array) -> Array:
            return np.asarray(self._logpdf(k) + np.log(self.mean) - upper_gamma_fraction(k + 1, self.mean))

        return log_tail(k, gammaincc(k + 1, self.mean), far, gamma_trust(self.mean))

    def _above(self, k: Array) -> Array:
        def far(k: Array) -> Array:
            return np.asarray(self._logpdf(k) + np.log(self.mean) - lower_gamma_fraction(k + 1, self.mean))

        return log_tail(k, gammainc(k + 1, self.mean), far, gamma_trust(self.mean))

    def _rates(self, generator: np.random.Generator, n: int) -> Array:
        return np.full(n, self.mean)


@dataclass(frozen=True, repr=False)
class NegativeBinomial(_PoissonMixture):
    """Poisson counts with a gamma rate: variance mean + mean²/theta. At `theta=inf`, plain Poisson."""

    theta: float
    mean: float

    name = "negative_binomial"
    domains: ClassVar = {"theta": POSITIVE_OR_INFINITE, "mean": NON_NEGATIVE}

    @property
    def expectation(self) -> float:
        return self.mean

    @property
    def variance(self) -> float:
        return self.mean * (1 + self.mean / self.theta)

    @property
    def _is_poisson(self) -> bool:
        return self.theta == math.inf or self.mean == 0

    def _shares(self) -> tuple[float, float]:
        return self.theta / (self.theta + self.mean), self.mean / (self.theta + self.mean)

    def _logpdf(self, x: Array) -> Array:
        return negative_binomial_logpdf(x, self.theta, self.mean)

    def _kernel(self, k: Array) -> Array:
        return np.asarray(self._logpdf(k + 1) + np.log(k + 1))

    def _below(self, k: Array) -> Array:
        if self._is_poisson:
            return Poisson(self.mean)._below(k)
        p, rest = self._shares()
        direct = incomplete_beta(self.theta, k + 1, p, rest)
        return log_tail(k, direct, lambda k: self._kernel(k) - beta_fraction(self.theta, k + 1, p, rest))

    def _above(self, k: Array) -> Array:
        if self._is_poisson:
            return Poisson(self.mean)._above(k)
        p, rest = self._shares()
        direct = incomplete_beta(k + 1, self.theta, rest, p)
        return log_tail(k, direct, lambda k: self._kernel(k) - beta_fraction(k + 1, self.theta, rest, p))

    def _rates(self, generator: np.random.Generator, n: int) -> Array:
        if self._is_poisson:
            return np.full(n, self.mean)
        return generator.standard_gamma(self.theta, n) * (self.mean / self.theta)

    def _in_scipy(self, stats: Any) -> Any:
        # SciPy's p = theta / (theta + mean) rounds the mean away sooner than the law differs from Poisson's.
        if self.theta > 1e8 * self.mean * max(self.mean, 1):
            return stats.poisson(self.mean)
        return stats.nbinom(self.theta, self._shares()[0])
