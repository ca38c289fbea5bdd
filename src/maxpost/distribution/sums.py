"""Weighted sums over many values, taken in blocks that stay in the cache."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.laws.special import log1p_minus, log_ratio

BLOCK = 1 << 15
_FACTORS = 16


def weighted_sum(values: Array, weights: Array | None) -> float:
    # Not a BLAS product, which would wake its threads for a few microseconds of work.
    return float(np.einsum("i->", values) if weights is None else np.einsum("i,i->", values, weights))


def over_blocks(function: Callable[[Array, Array | None], Any], values: Array, weights: Array | None) -> Any:
    """The sum of `function(values, weights)` over blocks of the last axis."""
    size = values.shape[-1]
    if size <= BLOCK:
        return function(values, weights)
    blocks = (slice(start, start + BLOCK) for start in range(0, size, BLOCK))
    return sum(function(values[..., block], None if weights is None else weights[block]) for block in blocks)


def moments(values: Array, weights: Array | None, n: float, near_mean: float) -> tuple[float, float]:
    """The mean's distance from `near_mean`, and the standard deviation with divisor n."""

    def sums(block: Array, counts: Array | None) -> Array:
        distance = block - near_mean
        weighted = distance if counts is None else distance * counts
        return np.array([weighted_sum(weighted, None), weighted @ distance])

    first, second = (over_blocks(sums, values, weights) / n).tolist()
    if not 1e-280 < second < 1e280 and 0 < (unit := float(np.abs(values - near_mean).max())) != 1:
        first, spread = moments((values - near_mean) / unit, weights, n, 0.0)
        return first * unit, spread * unit
    return first, math.sqrt(max(second - first * first, 0))


def log_gap(values: Array, weights: Array | None, n: float, mean: float, from_one: bool = False) -> float:
    """log(mean) − the mean of log x, which is all that a gamma law sees of the spread. Or the same of 1 − x."""
    size = 1 - mean if from_one else mean
    gap = float(np.log(size)) - _log_sum(1 - values if from_one else values, weights) / n
    if gap > 1e-3 * (1 + abs(np.log(size))):
        return gap

    def without_cancellation(x: Array, counts: Array | None) -> float:
        excess, part = (mean - x, 1 - x) if from_one else (x - mean, x)
        return weighted_sum(log1p_minus(excess / size, log_ratio(part, size)), counts)

    return -float(over_blocks(without_cancellation, values, weights)) / n


def _log_sum(values: Array, weights: Array | None) -> float:
    if weights is None and len(values) > BLOCK:
        # One logarithm serves a product of many values, unless that leaves the range of a float.
        whole = len(values) // _FACTORS * _FACTORS
        with contextlib.suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
            values = np.concatenate([values[:whole].reshape(_FACTORS, -1).prod(axis=0), values[whole:]])
    return float(over_blocks(lambda x, counts: weighted_sum(np.log(x), counts), values, weights))
