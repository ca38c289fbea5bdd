"""Weighted sums over many values, taken in blocks that stay in the cache."""

import contextlib
import math

import numpy as np

from maxpost.arrays import Array
from maxpost.blocks import BLOCK, sum_blocks
from maxpost.laws.special import log1p_minus, log_ratio

_FACTORS = 16


def weighted_sum(values: Array, weights: Array | None) -> float:
    # Not a BLAS product, which would wake its threads for a few microseconds of work.
    return float(np.einsum("i->", values) if weights is None else np.einsum("i,i->", values, weights))


def moments(values: Array, weights: Array | None, n: float, mean: float) -> tuple[float, float]:
    """The rounding error of `mean`, where that matters, and the standard deviation with divisor n."""

    def squares(block: Array, counts: Array | None) -> float:
        distance = block - origin if origin else block
        return float(distance @ (distance if counts is None else distance * counts))

    # Subtracting the mean is most of the work, and values that are not far from 0 can do without it.
    near_zero = len(values) > BLOCK and abs(mean) < 10 * values[:: len(values) // 64].std()
    for origin in (0.0, mean)[not near_zero :]:
        variance = sum_blocks(squares, values, weights, light=True) / n - (mean - origin) * (mean - origin)
        if variance > mean * mean / 1000:
            break
    if not 1e-280 < variance < 1e280 and 0 < (unit := float(np.abs(values - mean).max())) != 1:
        scaled = (values - mean) / unit
        excess = weighted_sum(scaled, weights) / n
        return excess * unit, moments(scaled, weights, n, excess)[1] * unit
    if variance > mean * mean / 1e6:
        return 0.0, math.sqrt(variance)
    excess = sum_blocks(lambda x, counts: weighted_sum(x - mean, counts), values, weights, light=True) / n
    return excess, math.sqrt(max(variance - excess * excess, 0))


def log_gap(values: Array, weights: Array | None, n: float, mean: float, from_one: bool = False) -> float:
    """log(mean) − the mean of log x: all that a gamma law sees of the spread. Or the same of 1 − x."""
    size = 1 - mean if from_one else mean
    gap = float(np.log(size)) - _log_sum(1 - values if from_one else values, weights) / n
    if gap > 1e-3 * (1 + abs(np.log(size))):
        return gap

    def without_cancellation(x: Array, counts: Array | None) -> float:
        excess, part = (mean - x, 1 - x) if from_one else (x - mean, x)
        return weighted_sum(log1p_minus(excess / size, log_ratio(part, size)), counts)

    return -float(sum_blocks(without_cancellation, values, weights)) / n


def _log_sum(values: Array, weights: Array | None) -> float:
    if weights is None and len(values) > BLOCK:
        # One logarithm serves a product of many values, unless that leaves the range of a float.
        whole = len(values) // _FACTORS * _FACTORS
        with contextlib.suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
            values = np.concatenate([values[:whole].reshape(_FACTORS, -1).prod(axis=0), values[whole:]])
    return float(sum_blocks(lambda x, counts: weighted_sum(np.log(x), counts), values, weights, light=True))
