"""Means over the law of a level that the fit never saw. It adds normal noise to a row's predictors.

`variances` has shape (predictors, rows), and the predictors' noises are independent.
"""

from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np
from scipy.special import dawsn, ndtri

from maxpost.arrays import Array
from maxpost.families import RowFamily

# The trapezoid rule on a normal density converges geometrically. At this step, in standard deviations and in the
# predictor's units alike, it errs by about 1e-8 under every link.
_STEP, _REACH = 0.5, 6.5
# In the predictor's units. Beside a wider law a link is a step, which no finer rule would resolve much better.
_WIDEST = 30.0
# In more dimensions, as of a softmax's classes, quasi-random points give about three digits.
_MOST_ON_A_GRID, _WIDEST_IN_A_PLANE, _QUASI_RANDOM_PAIRS = 2, 3.0, 512
_MOST_RECENTRINGS = 60


def mean_over_levels(family: RowFamily, eta: Array, variances: Array) -> Array:
    link = "" if family.shape else family.link.name
    if link == "identity" or not variances.any():
        return family.mean(eta)
    if link == "log":
        return family.mean(eta + variances[0] / 2)
    if link == "inverse":  # the law reaches the pole, so this is a principal value
        width = np.sqrt(2 * variances[0])
        return np.where(width > 0, 2 / width * dawsn(eta / width), family.mean(eta))
    return over_levels(family.mean, eta, variances)


def over_levels(function: Callable[[Array], Array], eta: Array, variances: Array, unit: Array | float = 1) -> Array:
    """The mean of a function of each row's predictors, which is smooth over a change of one `unit`."""
    sd = np.sqrt(variances)
    nodes, weights = rule_over_levels(sd, unit)
    values = (function(eta + (sd * node).reshape(eta.shape)) for node in nodes)
    return np.where(sd.any(axis=0), sum(map(np.multiply, weights, values)), function(eta))


def rule_over_levels(sd: Array, unit: Array | float = 1) -> tuple[Array, Array]:
    """Standard normal nodes, shape (nodes, predictors, 1), and their weights."""
    return _rule(sd, float(np.clip((sd / unit).max(), 1, _WIDEST)))


def log_mean_over_levels(log_density: Callable[[Array], Array], eta: Array, variances: Array) -> Array:
    """The logarithm of the mean of a density, which may be far narrower than the levels' law.

    So each row's rule moves to the mean and the spread of its integrand (Naylor and Smith 1982).
    """
    if not (sd := np.sqrt(variances)).any():
        return log_density(eta)
    nodes, weights = _rule(sd, 1.0)
    centre, spread = np.zeros(sd.shape), np.ones(sd.shape)
    for _ in range(_MOST_RECENTRINGS):
        logs = np.empty((len(nodes), sd.shape[1]))
        for own, node in enumerate(nodes):
            scores = centre + spread * node
            reweighted = (np.log(spread) + (node**2 - scores**2) / 2).sum(axis=0)
            logs[own] = np.log(weights[own]) + reweighted + log_density(eta + (sd * scores).reshape(eta.shape))
        logs[np.isnan(logs)] = -np.inf  # a mean outside the family's range
        shares = np.exp(logs - (peak := logs.max(axis=0)))
        total = shares.sum(axis=0)
        shift, square = (np.nan_to_num(nodes[..., 0].T ** power @ shares / total) for power in (1, 2))
        # An integrand that lies between two nodes seems to have no spread, and one beyond the last needs more.
        ratio = np.where(sd > 0, np.sqrt(np.maximum(square - shift**2, np.maximum(shift**2 / 4, 1 / 16))), 1)
        if not ((np.abs(shift) > 0.5) | (np.abs(np.log(ratio)) > 0.3))[:, np.isfinite(peak)].any():
            break
        centre, spread = centre + spread * shift, spread * ratio
    return np.asarray(np.where(np.isfinite(peak), peak + np.log(total), peak))


def _rule(sd: Array, width: float) -> tuple[Array, Array]:
    """Standard normal nodes, shape (nodes, predictors, 1), and their weights, for a law as wide as `width`."""
    moved = np.flatnonzero(sd.any(axis=1))
    if len(moved) > (_MOST_ON_A_GRID if width <= _WIDEST_IN_A_PLANE else 1):
        points = _quasi_random(len(moved))
        weights = np.ones(len(points))
    else:
        count = int((_REACH + width - 1) * width / _STEP)  # an exponential has its mass `width` further out
        points = np.array(list(product(np.arange(-count, count + 1) * _STEP / width, repeat=len(moved))))
        weights = np.exp(-np.square(points).sum(axis=1) / 2)
    nodes = np.zeros((len(points), len(sd), 1))
    nodes[:, moved, 0] = points
    return nodes, weights / weights.sum()


@cache
def _quasi_random(dimensions: int) -> Array:
    from scipy.stats.qmc import Sobol

    half = ndtri(Sobol(dimensions, seed=0).random(_QUASI_RANDOM_PAIRS))
    return np.asarray(np.vstack([half, -half]) / np.sqrt(np.mean(half**2, axis=0)))
