"""The law of a proportion."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import betaincinv, expit, ndtri

from maxpost.arrays import Array
from maxpost.laws.base import POSITIVE, FromTails
from maxpost.laws.densities import beta_logpdf, gamma_log_peak, gamma_log_peak_derivatives
from maxpost.laws.special import power_derivatives
from maxpost.laws.tails import beta_fraction, checked_quantile, incomplete_beta, log_tail

_NEARLY_NORMAL = 1e12
# Under this, 1 + u has lost two digits.
_NEARLY_MINUS_ONE = -0.99


@dataclass(frozen=True, repr=False)
class Beta(FromTails):
    """Density x**(a − 1) · (1 − x)**(b − 1) / B(a, b), from 0 to 1. The mean is a / (a + b)."""

    a: float
    b: float

    name = "beta"
    support = (0.0, 1.0)
    domains: ClassVar = {"a": POSITIVE, "b": POSITIVE}

    @property
    def expectation(self) -> float:
        return self.a / (self.a + self.b)

    @property
    def variance(self) -> float:
        total = self.a + self.b
        return self.expectation * (self.b / total) / (total + 1)

    @np.errstate(all="ignore")
    def entropy(self) -> float:
        a, b = self.a, self.b
        shapes = np.array([a, b, a + b])
        log_gaps = gamma_log_peak_derivatives(shapes)[0] @ [a - 1, b - 1, 2 - a - b]
        return float(log_gaps - gamma_log_peak(shapes) @ [1, 1, -1] - np.log1p(b / a) - np.log1p(a / b))

    def _logpdf(self, x: Array) -> Array:
        return beta_logpdf(x, self.a, self.b)

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        left, right = power_derivatives(self.a - 1, x), power_derivatives(self.b - 1, 1 - x)
        return left[0] - right[0], left[1] + right[1]

    def _below(self, x: Array) -> Array:
        direct = incomplete_beta(self.a, self.b, x, 1 - x)
        return log_tail(x, direct, lambda x: self._kernel(x) - beta_fraction(self.a, self.b, x, 1 - x))

    def _above(self, x: Array) -> Array:
        direct = incomplete_beta(self.b, self.a, 1 - x, x)
        return log_tail(x, direct, lambda x: self._kernel(x) - beta_fraction(self.b, self.a, 1 - x, x))

    def _kernel(self, x: Array) -> Array:
        return np.asarray(self._logpdf(x) + np.log(x) + np.log1p(-x))

    def _quantile(self, q: Array) -> Array:
        if min(self.a, self.b) < _NEARLY_NORMAL:
            return checked_quantile(betaincinv(self.a, self.b, q), q, self.logcdf, self.logsf)
        # SciPy's search goes astray here, where a correction for skewness leaves less than rounding.
        z, skew = ndtri(q), (self.b - self.a) / (self.a + self.b) / (self.a + self.b + 2) / 3
        return np.asarray(self.expectation + z * self.variance**0.5 + skew * (z * z - 1))

    def _draw(self, generator: np.random.Generator, n: int) -> Array:
        return generator.beta(self.a, self.b, n)


def beta_expansion(x: Array, logit: Array, log_phi: Array) -> tuple[Array, Array, Array]:
    """The log-density with shapes mean·phi and (1 − mean)·phi, and its gradient and Hessian in the mean's logit and
    log phi. No term is large where phi is.
    """
    means, phi, values = expit([logit, -logit]), np.exp(log_phi), np.array([x, 1 - x])
    shapes, excess = phi * means, x * means[1] - values[1] * means[0]
    ratios = np.array([excess, -excess]) / means
    logs = np.log1p(ratios)
    if (far := ratios < _NEARLY_MINUS_ONE).any():
        logs[far] = np.log(values[far] / means[far])
    peaks = gamma_log_peak(shapes).sum(axis=0) - gamma_log_peak(phi)
    logpdf = (shapes * logs).sum(axis=0) + peaks - np.log(x * values[1])
    (first, second), (first_of_phi, second_of_phi) = map(gamma_log_peak_derivatives, (shapes, phi))
    in_shapes = logs + first - first_of_phi
    slope = np.array([shapes[0] * means[1] * (in_shapes[0] - in_shapes[1]), (shapes * in_shapes).sum(axis=0)])
    by_slopes = np.array([[(means[1] - means[0]) * slope[0], slope[0]], slope])
    return logpdf, slope, by_slopes - _information(means, phi, second, second_of_phi)


def beta_information(logit: Array, log_phi: Array) -> Array:
    """The expected information in the same two."""
    means, phi = expit([logit, -logit]), np.exp(log_phi)
    return _information(means, phi, gamma_log_peak_derivatives(phi * means)[1], gamma_log_peak_derivatives(phi)[1])


def _information(means: Array, phi: Array, second: Array, second_of_phi: Array) -> Array:
    """From the second derivatives of `gamma_log_peak` at both shapes and at their sum."""
    shapes = phi * means
    stretch, scaled = shapes[0] * means[1], shapes * second
    crossed = stretch * (scaled[1] - scaled[0])
    in_logit = stretch * (1 - stretch * second.sum(axis=0))
    return np.array([[in_logit, crossed], [crossed, phi * phi * second_of_phi - (shapes * scaled).sum(axis=0)]])
