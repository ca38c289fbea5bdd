"""The inverse gaussian law, with variance dispersion · mean³. Callers silence NumPy's warnings."""

import numpy as np
from scipy.special import erfcx, ndtr, ndtri

from maxpost.arrays import Array
from maxpost.laws.densities import standard_normal_logpdf

_BISECTIONS = 48


def inverse_gaussian_logpdf(y: Array, mean: Array, dispersion: Array | float) -> Array:
    spread = np.sqrt(dispersion * y)
    logpdf: Array = standard_normal_logpdf((y / mean - 1) / spread) - np.log(spread) - np.log(y)
    return logpdf


def inverse_gaussian_cdf(y: Array, mean: Array, dispersion: Array | float) -> Array:
    """Shuster's (1968) two normal tails. The second's large factor is cancelled on paper."""
    spread = np.sqrt(dispersion * y)
    z = (y / mean - 1) / spread
    second = np.exp(-z * z / 2) * erfcx((y / mean + 1) / (spread * np.sqrt(2))) / 2
    return np.where(y > 0, np.where(y < np.inf, ndtr(z) + second, 1), 0)


def inverse_gaussian_quantile(probability: Array, mean: Array, dispersion: Array | float) -> Array:
    """By bisection in log y. The first tail is between half of the cdf and all of it, which brackets the answer."""
    lower, upper = (
        np.log(mean) + 2 * np.arcsinh(ndtri(share) * np.sqrt(dispersion * mean) / 2)
        for share in (probability / 2, probability)
    )
    for _ in range(_BISECTIONS):
        middle = (lower + upper) / 2
        is_short = inverse_gaussian_cdf(np.exp(middle), mean, dispersion) < probability
        lower, upper = np.where(is_short, (middle, upper), (lower, middle))
    return np.asarray(np.exp(upper))
