"""Importance weights: their smoothing (Vehtari, Simpson, Gelman, Yao and Gabry 2024), and draws by them."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import exprel, softmax

from maxpost.arrays import Array, IntArray

TRUSTED_K = 0.7
"""Past this shape of their tail, no affordable number of weights gives a sound average."""

# Logarithms of weights that differ by less than this are equal but for rounding.
_ROUNDING = 1e-6
# The shape is drawn towards 0.5 as by so many further weights.
_PRIOR_WEIGHTS = 10


class Weights(NamedTuple):
    """`shares` add up to 1. `log_mean` is the logarithm of the mean weight, and `k` the shape of their tail."""

    shares: Array
    log_mean: float
    k: float

    @classmethod
    def smoothed(cls, logs: Array) -> Self:
        """The largest are replaced by the quantiles of the generalised Pareto law that fits them."""
        if (top := logs.max()) == -np.inf:
            return cls(np.zeros(len(logs)), -np.inf, np.inf)
        weights, count, k = np.exp(logs - top), int(min(len(logs) / 5, 3 * np.sqrt(len(logs)))), 0.0
        order = np.argsort(weights)[-count - 1 :]
        floor, tail = weights[order[0]], order[1:]
        if weights[tail[count // 4]] < 1e-200:  # a few hold everything
            k = np.inf
        elif weights[tail[count // 4]] > floor * (1 + _ROUNDING / count) and floor < 1 - _ROUNDING:
            k, scale = _pareto(weights[tail] - floor)
            surprise = -np.log1p(-(np.arange(count) + 0.5) / count)
            weights[tail] = np.minimum(floor + scale * surprise * exprel(k * surprise), 1)
        return cls(weights / weights.sum(), float(top + np.log(weights.mean())), k)

    @property
    def effective(self) -> float:
        return effective_number(self.shares)

    def resampled(self, n: int, generator: np.random.Generator) -> IntArray:
        """In random order. Each is taken as often as its share says, to within one."""
        ends = np.cumsum(self.shares)
        chosen = np.searchsorted(ends, (np.arange(n) + generator.random()) * (ends[-1] / n))
        return generator.permutation(chosen)


def effective_number(weights: Array) -> float:
    """Kish's: how many equal weights would give a mean as precise."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def tempered(logs: Array, effective: float) -> Array:
    """Shares in proportion to the highest power of the weights, up to 1, that leaves this effective number."""
    possible, power = np.isfinite(logs), 1.0
    shares, effective = np.zeros(len(logs)), min(effective, possible.sum() / 2)
    while effective_number(own := softmax(power * logs[possible])) < effective:
        power *= 0.7
    shares[possible] = own
    return shares


def _pareto(excess: Array) -> tuple[float, float]:
    """The shape and the scale, from ascending values, by Zhang and Stephens' (2009) posterior mean."""
    count = len(excess)
    points = 30 + int(np.sqrt(count))
    rates = (np.sqrt(points / (np.arange(points) + 0.5)) - 1) / (3 * excess[count // 4]) - 1 / excess[-1]
    shapes = np.log1p(np.outer(rates, excess)).mean(axis=1)
    rate = softmax(count * (np.log(rates / shapes) - shapes)) @ rates
    shape = np.log1p(rate * excess).mean()
    return float((count * shape + _PRIOR_WEIGHTS / 2) / (count + _PRIOR_WEIGHTS)), float(shape / rate)
