"""Tweedie's law for a power between 1 and 2: a Poisson number of gamma amounts, added up."""

import numpy as np
from scipy.special import gammainc, gammaln, logsumexp

from maxpost.arrays import Array

_NODES = 56
_ROWS_AT_ONCE = 2048
_BISECTIONS = 40


def tweedie_logpdf(y: Array, mean: Array, dispersion: Array | float, power: float) -> Array:
    """The log-probability at 0, and the log-density above it (Dunn and Smyth's series, 2005)."""
    count, shape, scale = _compound(mean, dispersion, power)
    logpdf = -count
    positive = np.flatnonzero(y)
    for start in range(0, len(positive), _ROWS_AT_ONCE):
        rows = positive[start : start + _ROWS_AT_ONCE]
        amount = y[rows] / scale[rows]
        growth = np.log(count[rows]) + shape * np.log(amount)
        peak = np.exp((growth - shape * np.log(shape)) / (1 + shape))
        counts, stride = _counts_around(peak, np.sqrt(peak / (1 + shape)))
        series = logsumexp(counts * growth[:, None] - _log_divisors(counts, shape), axis=1)
        logpdf[rows] += series + np.log(stride / y[rows]) - amount
    return logpdf


def tweedie_quantile(probability: Array, mean: Array, dispersion: Array | float, power: float) -> Array:
    count, shape, scale = _compound(mean, dispersion, power)
    quantiles = np.zeros(len(mean))
    fineness = min(int(np.sqrt(shape)) + 1, 10)  # a gamma law of large shape has a steep cdf
    positive = np.flatnonzero(np.exp(-count) < probability)
    for start in range(0, len(positive), _ROWS_AT_ONCE):
        rows = positive[start : start + _ROWS_AT_ONCE]
        rate = count[rows, None]
        counts, stride = _counts_around(count[rows], np.sqrt(count[rows]), fineness)
        shares = stride[:, None] * np.exp(counts * np.log(rate) - rate - gammaln(counts + 1))
        # Cantelli's inequality bounds the quantile, in units of the scale.
        spread = np.sqrt(count[rows] * shape * (1 + shape) * probability[rows] / (1 - probability[rows]))
        lower, upper = np.zeros(len(rows)), count[rows] * shape + spread
        for _ in range(_BISECTIONS):
            middle = (lower + upper) / 2
            below = np.exp(-count[rows]) + np.vecdot(shares, gammainc(counts * shape, middle[:, None]))
            lower, upper = np.where(below < probability[rows], (middle, upper), (lower, middle))
        quantiles[rows] = upper * scale[rows]
    return quantiles


def _compound(mean: Array, dispersion: Array | float, power: float) -> tuple[Array, float, Array]:
    """The mean number of amounts, and the shape and scale of each."""
    count = mean ** (2 - power) / (dispersion * (2 - power))
    shape = (2 - power) / (power - 1)
    return count, shape, mean / (count * shape)


def _counts_around(peak: Array, width: Array, fineness: int = 1) -> tuple[Array, Array]:
    """The terms that matter of a bell-shaped series. Of a wide bell, every few sum as well as all."""
    stride = np.maximum(np.floor(width / (1.3 * fineness)), 1)
    first = np.maximum(np.floor(peak - 9 * width), 1)
    return first[:, None] + stride[:, None] * np.arange(_NODES * fineness), stride


def _log_divisors(counts: Array, shape: float) -> Array:
    whole = counts.astype(np.intp)
    distinct, places = (np.arange(whole.max() + 1), whole) if whole.max() < whole.size else (counts, ...)
    divisors: Array = (gammaln(distinct + 1) + gammaln(distinct * shape))[places]
    return divisors
