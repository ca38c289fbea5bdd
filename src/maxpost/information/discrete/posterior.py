"""The posterior of an entropy, under a Dirichlet prior or under the NSB mixture of them.

Counts come as `counts` and `bins`: `bins[j]` outcomes were each seen `counts[j]` times.
"""

import numpy as np
from scipy.special import betaln, digamma, zeta

from maxpost.arrays import Array

_NODES = 257
_NEGLIGIBLE_NATS = 32.0


def _trigamma(x: Array) -> Array:
    value: Array = zeta(2, x)
    return value


def dirichlet_mean(alpha: Array, bins: Array) -> Array:
    """E[H] for p ~ Dirichlet(alpha), along the last axis (Wolpert and Wolf 1995)."""
    mass = alpha * bins
    total = mass.sum(axis=-1)
    mean: Array = digamma(total + 1) - np.vecdot(mass, digamma(alpha + 1)) / total
    return mean


def dirichlet_variance(alpha: Array, bins: Array) -> Array:
    """Var[H] for p ~ Dirichlet(alpha), along the last axis, in a form that needs no E[H²] − E[H]²."""
    mass = alpha * bins
    total = mass.sum(axis=-1)
    shares, logs = mass / total[..., None], digamma(alpha + 1)
    spread = np.vecdot(shares, (logs - np.vecdot(shares, logs)[..., None]) ** 2)
    curvature = np.vecdot(shares, (alpha + 1) * _trigamma(alpha + 1)) - (total + 1) * _trigamma(total + 1)
    variance: Array = np.maximum(spread + curvature, 0) / (total + 1)
    return variance


def _log_weight(concentration: Array, counts: Array, bins: Array) -> Array:
    """The log posterior density of log(concentration), up to a constant."""
    outcomes, seen = bins.sum(), counts > 0
    evidence = betaln(counts @ bins, outcomes * concentration)
    evidence -= betaln(counts[seen], concentration[:, None]) @ bins[seen]
    # The prior is flat in the expected entropy. Its slope cancels for a large concentration: use the series.
    slope = np.where(
        concentration < 1e4,
        outcomes * _trigamma(outcomes * concentration + 1) - _trigamma(concentration + 1),
        ((1 - 1 / outcomes) / 2 - (1 - outcomes**-2) / (6 * concentration)) / concentration**2,
    )
    weight: Array = evidence + np.log(slope * concentration)
    return weight


def nsb_mixture(counts: Array, bins: Array) -> tuple[Array, Array]:
    """The posterior of Nemenman, Shafee and Bialek (2002), as weights and a Dirichlet's alpha for each.

    The density of log(concentration) is smooth and falls away on both sides, so the trapezoid rule on a
    grid that just covers it converges geometrically.
    """
    if bins.sum() == 1:
        return np.ones(1), counts[None] + 1.0
    low = -np.log(bins.sum()) - _NEGLIGIBLE_NATS - 4
    high = np.log(counts @ bins) + _NEGLIGIBLE_NATS + 4
    nodes = 33
    while True:
        grid = np.linspace(low, high, nodes)
        logs = _log_weight(np.exp(grid), counts, bins)
        first, last = np.flatnonzero(logs >= logs.max() - _NEGLIGIBLE_NATS)[[0, -1]]
        if last - first > nodes // 3 or high - low < 1e-6:
            if nodes == _NODES:
                break
            nodes = _NODES
        low, high = grid[max(first - 1, 0)], grid[min(last + 1, len(grid) - 1)]
    weights = np.exp(logs - logs.max())
    return weights / weights.sum(), counts + np.exp(grid)[:, None]


def nsb_mean(counts: Array, bins: Array) -> float:
    weights, alpha = nsb_mixture(counts, bins)
    return float(weights @ dirichlet_mean(alpha, bins))


def nsb_moments(counts: Array, bins: Array) -> tuple[float, float]:
    """The posterior mean and variance of the entropy."""
    weights, alpha = nsb_mixture(counts, bins)
    means = dirichlet_mean(alpha, bins)
    mean = weights @ means
    return float(mean), float(weights @ (dirichlet_variance(alpha, bins) + (means - mean) ** 2))
