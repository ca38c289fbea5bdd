"""An interval for the entropy behind some counts."""

from functools import partial

import numpy as np
from scipy.special import betaincinv

from maxpost.arrays import Array
from maxpost.information.estimators import each_row
from maxpost.information.posterior import nsb_moments


def interval_ends(counts: Array, bins: Array, level: float) -> Array:
    """The lower and upper end for each row of counts, shape `(rows, 2)`."""
    return each_row(partial(_ends, level=level), counts, bins)


def _ends(counts: Array, bins: Array, level: float) -> tuple[float, float]:
    return credible_ends(counts, bins, level)


def credible_ends(counts: Array, bins: Array, level: float) -> tuple[float, float]:
    """From the beta law on [0, log outcomes] that has the NSB posterior's mean and variance."""
    most = float(np.log(bins.sum()))
    mean, variance = nsb_moments(counts, bins)
    if not (variance > 0 and 0 < mean < most):
        return mean, mean
    size = mean * (most - mean) / variance - 1
    a, b = size * mean / most, size * (1 - mean / most)
    lower, upper = most * betaincinv(a, b, [(1 - level) / 2, (1 + level) / 2])
    return lower, upper
