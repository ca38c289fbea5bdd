"""Log-densities whose parameters may be arrays. They keep their digits for very large shapes and counts.

The values must lie in the support, edges included; the laws check that before they come here.
"""

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import Array
from maxpost.laws.special import (
    LOG_ROOT_TWO_PI,
    as_floats,
    log1p_minus,
    log_ratio,
    stirling_error,
    stirling_error_derivatives,
)


def standard_normal_logpdf(z: Array) -> Array:
    return -0.5 * z * z - LOG_ROOT_TWO_PI


@np.errstate(all="ignore")
def normal_logpdf(x: ArrayLike, mean: ArrayLike, sd: ArrayLike) -> Array:
    logpdf: Array = standard_normal_logpdf((as_floats(x) - as_floats(mean)) / as_floats(sd)) - np.log(sd)
    return logpdf


def gamma_log_peak(shape: ArrayLike) -> Array:
    """a·log a − a − log Γ(a): the greatest log-density of the logarithm of a gamma variable."""
    peak: Array = np.log(shape) / 2 - LOG_ROOT_TWO_PI - stirling_error(shape)
    return peak


def gamma_log_peak_derivatives(shape: ArrayLike) -> tuple[Array, Array]:
    """log a − ψ(a), and its derivative."""
    shape = as_floats(shape)
    first, second = stirling_error_derivatives(shape)
    return 0.5 / shape - first, -0.5 / shape / shape - second


def _gamma_kernel(shape: Array, y: Array, log_y_over_shape: Array) -> Array:
    """log(yᵃ·exp(−y) / Γ(a))."""
    u = (y - shape) / shape
    fall = np.where(u < np.inf, shape * log1p_minus(u, log_y_over_shape), -y)
    return fall + gamma_log_peak(shape)


def _at_edge(shape: Array, if_one: Array) -> Array:
    """The limit at 0 of the logarithm of a density that goes like x**(shape − 1)."""
    return np.where(shape == 1, if_one, np.where(shape < 1, np.inf, -np.inf))


@np.errstate(all="ignore")
def gamma_logpdf(x: ArrayLike, shape: ArrayLike, rate: ArrayLike) -> Array:
    x, shape, rate = as_floats(x), as_floats(shape), as_floats(rate)
    logpdf = _gamma_kernel(shape, rate * x, log_ratio(x, shape / rate)) - np.log(x)
    return logpdf if x.all() else np.where(x == 0, _at_edge(shape, np.log(rate)), logpdf)


@np.errstate(all="ignore")
def beta_logpdf(x: ArrayLike, a: ArrayLike, b: ArrayLike) -> Array:
    x, a, b = as_floats(x), as_floats(a), as_floats(b)
    excess = b * x - a * (1 - x)
    log_x, log_rest = np.log(x), np.log1p(-x)
    logpdf = (
        a * log1p_minus(excess / a, log_x + np.log1p(b / a))
        + b * log1p_minus(-excess / b, log_rest + np.log1p(a / b))
        + (gamma_log_peak(a) + gamma_log_peak(b) - gamma_log_peak(a + b))
        - (log_x + log_rest)
    )
    return np.where(x == 0, _at_edge(a, np.log(b)), np.where(x == 1, _at_edge(b, np.log(a)), logpdf))


@np.errstate(all="ignore")
def poisson_logpdf(k: ArrayLike, mean: ArrayLike) -> Array:
    """k·log(mean) − mean − log Γ(k + 1). `k` need not be whole."""
    k, mean = as_floats(k), as_floats(mean)
    return np.where(k == 0, 0 - mean, _gamma_kernel(k, mean, log_ratio(mean, k)) - np.log(k))


@np.errstate(all="ignore")
def negative_binomial_logpdf(k: ArrayLike, theta: ArrayLike, mean: ArrayLike) -> Array:
    """Counts with variance mean + mean²/theta. At an infinite theta, the Poisson law."""
    k, theta, mean = as_floats(k), as_floats(theta), as_floats(mean)
    ratio = (theta + k) / (theta + mean)
    correction = theta * _spread_term(k, theta, mean) + negative_binomial_peak(k, theta)
    finite = theta < np.inf
    logpdf = poisson_logpdf(k, mean * np.where(finite, ratio, 1)) + np.where(finite, correction, 0)
    return np.where(k == 0, np.where(finite, -theta * np.log1p(mean / theta), 0 - mean), logpdf)


@np.errstate(all="ignore")
def negative_binomial_theta_derivatives(k: ArrayLike, theta: ArrayLike, mean: ArrayLike) -> tuple[Array, Array]:
    """The first two derivatives of the log-probability in theta. They fall like theta⁻² and theta⁻³."""
    k, theta, mean = as_floats(k), as_floats(theta), as_floats(mean)
    first, second = negative_binomial_peak_derivatives(k, theta)
    return first + _spread_term(k, theta, mean), second + ((k - mean) / (theta + mean)) ** 2 / (theta + k)


def negative_binomial_peak(k: Array, theta: Array) -> Array:
    """The log-probability of k where the mean is k, less the Poisson law's."""
    peak: Array = (stirling_error(theta + k) - stirling_error(theta)) - np.log1p(k / theta) / 2
    return peak


def negative_binomial_peak_derivatives(k: Array, theta: Array) -> tuple[Array, Array]:
    """The first two, in theta."""
    total = theta + k
    at_total, at_theta = stirling_error_derivatives(total), stirling_error_derivatives(theta)
    half_gap = k / total / theta / 2
    return at_total[0] - at_theta[0] + half_gap, at_total[1] - at_theta[1] - half_gap * (1 / theta + 1 / total)


def _spread_term(k: Array, theta: Array, mean: Array) -> Array:
    return log1p_minus((k - mean) / (theta + mean), log_ratio(theta + k, theta + mean))
