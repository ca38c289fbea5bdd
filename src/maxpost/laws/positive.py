"""Laws of positive quantities, such as lifetimes."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammainc, gammaincc, gammaincinv, gammaln, zeta

from maxpost.arrays import Array
from maxpost.laws.base import POSITIVE, REAL, FromTails, Law
from maxpost.laws.densities import gamma_log_peak, gamma_log_peak_derivatives, gamma_logpdf
from maxpost.laws.real import FromShape
from maxpost.laws.shapes import GUMBEL_MIN, LOGISTIC, NORMAL, Shape
from maxpost.laws.special import log_one_minus_exp, log_ratio, power_derivatives
from maxpost.laws.tails import (
    checked_quantile,
    gamma_trust,
    log_tail,
    lower_gamma_fraction,
    upper_gamma_fraction,
)


class LogLocationScale(FromShape):
    """The law of exp(location + scale·Z)."""

    support = (0.0, math.inf)

    @abstractmethod
    def _log_moment(self, power: float) -> float:
        """log E[exp(power·Z)], infinite where it diverges."""

    @abstractmethod
    def _cumulants(self, orders: Array) -> Array:
        """The cumulants of Z from the second on, each over its order's factorial."""

    def _to_standard(self, x: Array) -> Array:
        _, location, scale = self.standard_form()
        return np.asarray((np.log(x) - location) / scale)

    def _from_standard(self, z: Array) -> Array:
        _, location, scale = self.standard_form()
        return np.asarray(np.exp(location + scale * z))

    def _logpdf_at_zero(self) -> float:
        return -math.inf

    @property
    @np.errstate(all="ignore")
    def expectation(self) -> float:
        _, location, scale = self.standard_form()
        return float(np.exp(location + self._log_moment(scale)))

    @property
    @np.errstate(all="ignore")
    def variance(self) -> float:
        scale = self.standard_form()[2]
        if scale < 0.05:  # the two moments would cancel
            orders = np.arange(2.0, 20)
            excess = float(self._cumulants(orders) @ ((2**orders - 2) * scale**orders))
        elif (second := self._log_moment(2 * scale)) == math.inf:
            return math.inf
        else:
            excess = second - 2 * self._log_moment(scale)
        return float(np.expm1(excess) * np.square(self.expectation))

    def entropy(self) -> float:
        shape, location, scale = self.standard_form()
        return shape.entropy + math.log(scale) + location + scale * shape.mean

    def _logpdf(self, x: Array) -> Array:
        shape, _, scale = self.standard_form()
        logpdf = shape.density(self._to_standard(x))[0] - np.log(x) - math.log(scale)
        return np.where(x > 0, logpdf, self._logpdf_at_zero())

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        shape, _, scale = self.standard_form()
        _, first, second = shape.density(self._to_standard(x))
        slope = first / scale - 1
        return slope / x, (second / scale / scale - slope) / x / x


@dataclass(frozen=True, repr=False)
class LogNormal(LogLocationScale):
    """log X is normal with mean `meanlog` and standard deviation `sdlog`."""

    meanlog: float
    sdlog: float

    name = "lognormal"
    domains: ClassVar = {"meanlog": REAL, "sdlog": POSITIVE}

    def standard_form(self) -> tuple[Shape, float, float]:
        return NORMAL, self.meanlog, self.sdlog

    def _log_moment(self, power: float) -> float:
        return power * power / 2

    def _cumulants(self, orders: Array) -> Array:
        return np.where(orders == 2, 0.5, 0)

    def _in_scipy(self, stats: Any) -> Any:
        return stats.lognorm(self.sdlog, scale=math.exp(self.meanlog))


@dataclass(frozen=True, repr=False)
class _PowerOfScaled(LogLocationScale):
    """A law in which (X / scale)**shape has no parameter left."""

    shape: float
    scale: float

    domains: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    _standard: ClassVar[Shape]

    def standard_form(self) -> tuple[Shape, float, float]:
        return self._standard, math.log(self.scale), 1 / self.shape

    def _to_standard(self, x: Array) -> Array:
        return self.shape * log_ratio(x, self.scale)

    def _logpdf_at_zero(self) -> float:
        return -math.log(self.scale) if self.shape == 1 else math.copysign(math.inf, 1 - self.shape)


@dataclass(frozen=True, repr=False)
class Weibull(_PowerOfScaled):
    """P(X > x) = exp(−(x / scale)**shape). The hazard rises with age if shape > 1, and falls if shape < 1."""

    name = "weibull"
    _standard = GUMBEL_MIN

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        if self.shape == 1:  # the mode is at 0, where the chain rule through log x fails
            return Exponential(1 / self.scale)._derivatives(x)
        return super()._derivatives(x)

    def _log_moment(self, power: float) -> float:
        return float(gammaln(1 + power))

    def _cumulants(self, orders: Array) -> Array:
        return np.asarray((-1) ** orders * zeta(orders) / orders)

    def _in_scipy(self, stats: Any) -> Any:
        return stats.weibull_min(self.shape, scale=self.scale)


@dataclass(frozen=True, repr=False)
class LogLogistic(_PowerOfScaled):
    """P(X > x) = 1 / (1 + (x / scale)**shape). The median is `scale`."""

    name = "loglogistic"
    _standard = LOGISTIC

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        return power_derivatives(-2, self.scale + x) if self.shape == 1 else super()._derivatives(x)

    def _log_moment(self, power: float) -> float:
        return -math.log(np.sinc(power)) if power < 1 else math.inf

    def _cumulants(self, orders: Array) -> Array:
        return np.where(orders % 2 == 0, 2 * zeta(orders) / orders, 0)

    def _in_scipy(self, stats: Any) -> Any:
        return stats.fisk(self.shape, scale=self.scale)


@dataclass(frozen=True, repr=False)
class Exponential(Law):
    """P(X > x) = exp(−rate·x). The mean is 1/rate."""

    rate: float

    name = "exponential"
    support = (0.0, math.inf)
    domains: ClassVar = {"rate": POSITIVE}

    @property
    def expectation(self) -> float:
        return 1 / self.rate

    @property
    def variance(self) -> float:
        return 1 / self.rate / self.rate

    def entropy(self) -> float:
        return 1 - math.log(self.rate)

    def _logpdf(self, x: Array) -> Array:
        return math.log(self.rate) + self._logsf(x)

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        return np.full_like(x, -self.rate), np.zeros_like(x)

    def _logcdf(self, x: Array) -> Array:
        logsf = self._logsf(x)
        return np.where(logsf > -1e-20, np.log(x) + math.log(self.rate), log_one_minus_exp(logsf))

    def _logsf(self, x: Array) -> Array:
        return -self.rate * x

    def _quantile(self, q: Array) -> Array:
        return np.asarray(-np.log1p(-q) / self.rate)

    def _draw(self, generator: np.random.Generator, n: int) -> Array:
        return generator.standard_exponential(n) / self.rate

    def _in_scipy(self, stats: Any) -> Any:
        return stats.expon(scale=1 / self.rate)


@dataclass(frozen=True, repr=False)
class Gamma(FromTails):
    """Density rate**shape · x**(shape − 1) · exp(−rate·x) / Γ(shape). The mean is shape/rate."""

    shape: float
    rate: float

    name = "gamma"
    support = (0.0, math.inf)
    domains: ClassVar = {"shape": POSITIVE, "rate": POSITIVE}

    @property
    def expectation(self) -> float:
        return self.shape / self.rate

    @property
    def variance(self) -> float:
        return self.expectation / self.rate

    @np.errstate(all="ignore")
    def entropy(self) -> float:
        log_gap = gamma_log_peak_derivatives(self.shape)[0]
        return float((self.shape - 1) * log_gap - gamma_log_peak(self.shape) + log_ratio(self.shape, self.rate))

    def _logpdf(self, x: Array) -> Array:
        return gamma_logpdf(x, self.shape, self.rate)

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        first, second = power_derivatives(self.shape - 1, x)
        return first - self.rate, second

    def _below(self, x: Array) -> Array:
        def far(x: Array) -> Array:
            return np.asarray(self._logpdf(x) + np.log(x) - lower_gamma_fraction(self.shape, self.rate * x))

        return log_tail(x, gammainc(self.shape, self.rate * x), far, gamma_trust(self.shape))

    def _above(self, x: Array) -> Array:
        def far(x: Array) -> Array:
            return np.asarray(self._logpdf(x) + np.log(x) - upper_gamma_fraction(self.shape, self.rate * x))

        return log_tail(x, gammaincc(self.shape, self.rate * x), far, gamma_trust(self.shape))

    def _quantile(self, q: Array) -> Array:
        return checked_quantile(gammaincinv(self.shape, q) / self.rate, q, self.logcdf, self.logsf)

    def _draw(self, generator: np.random.Generator, n: int) -> Array:
        return generator.standard_gamma(self.shape, n) / self.rate

    def _in_scipy(self, stats: Any) -> Any:
        return stats.gamma(self.shape, scale=1 / self.rate)
