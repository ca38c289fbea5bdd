"""The posterior of an entropy where many outcomes are rare or unseen.

An outcome's count is Poisson's, at a rate drawn from a law. Only the law's low end matters, so it is fitted to the
numbers of outcomes seen a few times. It is a power law cut off below, as for words and most things with a long
tail, or a gamma law, as for a Dirichlet's shares. The evidence weighs the two.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, exp1, gammaln, hyp2f1, ndtr, ndtri, softmax, zeta

from maxpost.arrays import Array

# Outcomes seen more often than this, or in a larger share of the sample, say nothing of the unseen.
_MOST_RARE, _LARGEST_RARE_SHARE = 8, 0.2
# Neither law is exact, so more rare outcomes than this do not make its fit any surer.
_MOST_TRUSTED = 5000
_GRID, _MOST_ZOOMS, _NEGLIGIBLE_NATS = 20, 6, 9.0
_HIGHEST_RATE, _LOWEST_LOG_RATE, _LOWEST_OPEN_LOG_RATE = 40.0, -20.0, -14.0
_TIMES = np.arange(_MOST_RARE + 2.0)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


class Rates(NamedTuple):
    """Laws of the rate on a grid. The last axis of the first two is the count, from 0 to one past the rare ones.

    Attributes:
        log_shares: Of the outcomes with each count, up to a constant.
        mean_logs: Of the rates of those outcomes.
        hidden: What the counts fail to show of the entropy, times the sample's size, for each outcome seen once.
    """

    log_shares: Array
    mean_logs: Array
    hidden: Array


class RateFamily(NamedTuple):
    """Laws with a shape and a log-scale. `box` has the range of each, over which `log_prior` is of the shape."""

    laws: Callable[[Array, Array], Rates]
    box: Array
    log_prior: Callable[[Array], Array] = np.zeros_like


def _power_laws(unevenness: Array, log_least: Array) -> Rates:
    """Density ∝ rate^(−1/unevenness), above a least rate. Zipf's law has the unevenness 1/2, and a uniform one 0."""
    steps = (np.log(_HIGHEST_RATE) - log_least[:, None]) * ((_NODES + 1) / 2) ** 2
    logs = log_least[:, None] + steps
    rates = np.exp(logs)
    weights = np.exp((1 - 1 / unevenness[:, None]) * steps[:, None] - rates[:, None]) * _WEIGHTS * (_NODES + 1)
    powers = rates[..., None] ** _TIMES
    totals = weights @ powers
    hidden = weights @ (rates * np.exp(rates) * exp1(rates))[..., None] / totals[..., 1:2]
    by_least = np.log(totals) - gammaln(_TIMES + 1), weights @ (powers * logs[..., None]) / totals, hidden
    return Rates(*(np.swapaxes(each, 0, 1) for each in by_least))


def _gamma_laws(log_shape: Array, log_scale: Array, less: int) -> Rates:
    """With the shape `less` 1 it can fall below 0, where outcomes are endless, as in Pitman and Yor's process."""
    shapes = np.maximum(np.exp(log_shape)[:, None, None] + (_TIMES - less), np.exp(_LOWEST_LOG_RATE))
    log_chance, once = -np.logaddexp(0, -log_scale)[:, None], shapes[..., 1:2]
    hidden = hyp2f1(1, once, once + 1, -np.expm1(log_chance)) / once
    return Rates(gammaln(shapes) - gammaln(_TIMES + 1) + _TIMES * log_chance, digamma(shapes) + log_chance, hidden)


def _families(mean_rate: float | None) -> list[RateFamily]:
    """With a known number of outcomes, and so a `mean_rate`, the priors are nearly flat in the entropy."""
    if mean_rate is None:
        lowest = _LOWEST_OPEN_LOG_RATE
        return [
            RateFamily(_power_laws, np.array([[0.03, 1], [lowest, 2]])),
            RateFamily(partial(_gamma_laws, less=1), np.array([[-2, 4.6], [lowest, 8]])),
        ]
    lowest = min(np.log(mean_rate), 0) - 6
    return [
        RateFamily(_power_laws, np.array([[0.03, 1], [lowest, 2]]), lambda unevenness: np.log(2 * unevenness)),
        RateFamily(partial(_gamma_laws, less=0), np.array([[lowest + 2, 4.6], [lowest, 8]]), _log_entropy_slope),
    ]


def _log_entropy_slope(log_shape: Array) -> Array:
    shape = np.exp(log_shape)
    return np.asarray(np.log(2 * (1 - shape * zeta(2, shape + 1))))


def _fitted(family: RateFamily, rare: Array, first: int) -> tuple[Rates, Array]:
    """The laws on a grid that just covers their posterior, and the log of each one's weight."""
    trusted, box, log_area = rare[first:] * min(1, _MOST_TRUSTED / max(rare[1:].sum(), 1)), family.box, 0.0
    for _ in range(_MOST_ZOOMS):
        steps = np.diff(box) / _GRID
        axes = box[:, :1] + steps * (np.arange(_GRID) + 0.5)
        rates = Rates(*(each[..., : len(rare) + 1] for each in family.laws(*axes)))
        logs = rates.log_shares[..., first:-1] - rates.log_shares[..., first, None]
        evidence = (logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)) @ trusted
        evidence += family.log_prior(axes[0])[:, None] + log_area
        is_likely = evidence > evidence.max() - _NEGLIGIBLE_NATS
        ends = np.array([np.flatnonzero(is_likely.any(axis=other))[[0, -1]] for other in (1, 0)])
        ends = np.clip(ends + np.array([-1, 2]), 0, _GRID)
        if (kept := np.prod(np.diff(ends) / _GRID)) > 0.5:
            break
        box, log_area = box[:, :1] + steps * ends, log_area + np.log(kept)
    # Neither family is exact, so the evidence for one against the other counts half.
    evidence = evidence.ravel() - np.logaddexp.reduce(evidence.ravel()) / 2
    return Rates(*(each.reshape(len(evidence), -1) for each in rates)), evidence


def _posterior(rare: Array, mean_rate: float | None) -> tuple[Rates, Array]:
    rates, logs = zip(*(_fitted(each, rare, int(mean_rate is None)) for each in _families(mean_rate)), strict=True)
    weights = softmax(np.concatenate(logs))
    is_likely = weights > 1e-9
    return Rates(*(np.concatenate(each)[is_likely] for each in zip(*rates, strict=True))), weights[is_likely]


def ends_with_unseen(counts: Array, bins: Array, outside: float, *, is_open: bool) -> tuple[float, float]:
    """The entropies that leave the probability `outside` below and above.

    `bins[j]` outcomes were each seen `counts[j]` times. If their list `is_open`, any number more may be unseen.
    """
    size = counts @ bins
    most = int(np.clip(_LARGEST_RARE_SHARE * size, 2, _MOST_RARE))
    is_rare, is_seen = counts <= most, counts > 0
    rare = np.bincount(counts[is_rare].astype(int), bins[is_rare], most + 1).astype(float)
    is_open = is_open or np.log(size / bins.sum()) < _LOWEST_LOG_RATE  # so many outcomes are no limit
    rates, weights = _posterior(rare, None if is_open else size / bins.sum())
    log_shares = rates.log_shares - np.logaddexp.reduce(rates.log_shares[:, 1:-1], axis=1, keepdims=True)
    once = rare[1:].sum() * np.exp(log_shares[:, 1])

    # Under each law, the outcomes with one count have the total rate that it expects of those with one more.
    masses = rare * np.arange(1, most + 2) * np.exp(np.diff(log_shares))
    if is_open:
        masses[:, 0] = once
    common, common_logs = (counts * bins)[~is_rare], digamma(counts[~is_rare])
    totals, logs = masses.sum(axis=1) + common.sum(), rates.mean_logs[:, 1:]
    centres = (np.vecdot(masses, logs) + common @ common_logs)[:, None] / totals[:, None]
    squares = np.vecdot(masses, (logs - centres) ** 2) + (common_logs - centres) ** 2 @ common
    means, spreads = np.log(totals) - centres[:, 0], np.sqrt(squares + bins[is_seen].sum() / 4) / totals

    # That is least sure where rare outcomes meet common ones. Each end also allows for a second centre:
    # Zhang's unbiased sum (2012), plus what the laws say that it leaves out.
    shown = (counts * bins)[is_seen] @ (digamma(size) - digamma(counts[is_seen]))
    shift = (shown + weights @ (once * rates.hidden[:, 0])) / size - weights @ means
    # Counts bound the number of outcomes only from below, so the lower end must not lean on its being large.
    modest = weights * np.exp(-np.logaddexp(0, log_shares[:, 0]) / 2) if is_open else weights
    lower, upper = _quantile(modest, means, spreads, outside), -_quantile(weights, -means, spreads, outside)
    return lower + min(shift, 0), upper + max(shift, 0)


def _quantile(weights: Array, means: Array, spreads: Array, level: float) -> float:
    """Of a mixture of normal laws, by bisection between the quantiles of its parts."""
    own = means + ndtri(level) * spreads
    low, high, wanted = own.min(), own.max(), level * weights.sum()
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if weights @ ndtr((middle - means) / spreads) < wanted else (low, middle)
    return float(low)
