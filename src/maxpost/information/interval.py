"""An interval for the entropy behind some counts.

The NSB posterior is right where the distribution could have come from its prior. It is too low, and too sure,
where a long tail goes unseen, and it can never reach the uniform distribution. The upper end allows for both.
"""

from functools import partial

import numpy as np
from scipy.special import betaincinv, chdtrc, digamma, exp1, ndtri

from maxpost.arrays import Array
from maxpost.information.estimators import each_row
from maxpost.information.posterior import nsb_moments


def interval_ends(counts: Array, bins: Array, level: float) -> Array:
    """The lower and upper end for each row of counts, shape `(rows, 2)`."""
    return each_row(partial(_ends, outside=(1 - level) / 2), counts, bins)


def _ends(counts: Array, bins: Array, outside: float) -> tuple[float, float]:
    """`outside` is the probability left beyond each end."""
    most = float(np.log(bins.sum()))
    lower, upper = _credible_ends(counts, bins, outside, most)
    seen = counts > 0
    if bins[seen].sum() == 1:  # the data are just what a certain outcome would give
        lower = 0.0
    if _could_be_uniform(counts, bins, outside):
        return lower, most
    return lower, min(max(upper, _long_tail_bound(counts[seen], bins[seen], outside)), most)


def _credible_ends(counts: Array, bins: Array, outside: float, most: float) -> tuple[float, float]:
    """From the beta law on [0, most] that has the posterior's mean and variance."""
    mean, variance = nsb_moments(counts, bins)
    if not (variance > 0 and 0 < mean < most):
        return min(mean, most), min(mean, most)
    size = mean * (most - mean) / variance - 1
    ends = most * betaincinv(size * mean / most, size * (1 - mean / most), [outside, 1 - outside])
    return ends[0], ends[1]


def _could_be_uniform(counts: Array, bins: Array, outside: float) -> bool:
    """Pearson's test."""
    outcomes = bins.sum()
    expected = counts @ bins / outcomes
    return bool(outcomes == 1 or chdtrc(outcomes - 1, (counts - expected) ** 2 @ bins / expected) > outside)


def _long_tail_bound(counts: Array, bins: Array, outside: float) -> float:
    """The estimate of Chao, Wang and Jost (2013), plus its sampling error.

    Its share for unseen outcomes takes them to be as likely as the rarest seen, and so is a lower bound.
    It is counted twice here, which in simulations covers Zipf's law.
    """
    size = counts @ bins
    once, twice = bins[counts == 1].sum(), bins[counts == 2].sum()
    costs = digamma(size) - digamma(counts)
    unseen = 0.0
    if once > 1 or (once and twice):
        odds = 2 * twice / ((size - 1) * once) if twice else 2 / ((size - 1) * (once - 1))
        reach = min(np.log1p(odds) * (size - 0.5), 600)
        tail = np.exp(reach) * exp1(reach) / np.sqrt(1 + odds)  # Σ (1 + odds)^−k / (size − 1 + k) from k = 1
        costs[counts == 1] += tail
        unseen = tail * once / size
    shares = counts * bins / size
    mean = shares @ costs
    return float(mean + unseen - ndtri(outside) * np.sqrt(shares @ (costs - mean) ** 2 / size))
