"""The distribution that the data show without any law: empirical, Kaplan and Meier's, or Turnbull's."""

from math import inf
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.distribution.data.observations import Group
from maxpost.distribution.data.sample import Sample
from maxpost.distribution.kernels.summed import log_probabilities
from maxpost.laws import Law

_MOST_ROUNDS, _CONVERGED = 1000, 1e-7
_COARSE = 64


class Empirical(NamedTuple):
    """All the probability lies in the intervals (left, right], of which an exact value's is one digit wide.

    `cumulative` is the probability up to each right end, given that a value lies in `window`.
    """

    left: Array
    right: Array
    cumulative: Array
    window: tuple[float, float]

    @property
    def before(self) -> Array:
        """The probability up to each left end."""
        return np.concatenate([[0], self.cumulative[:-1]])

    def log_window(self, law: Law) -> float:
        return float(log_probabilities(law, Group("between", np.array(self.window)[:, None], None))[0])

    def cdf_of(self, law: Law, x: Array) -> Array:
        """The law's cdf, given that a value lies in the window."""
        lower, upper = self.window
        if self.window == (-inf, inf):
            return law.cdf(x)
        ends = np.array([np.full(len(x), lower), np.clip(x, lower, upper)])
        shares = np.exp(log_probabilities(law, Group("between", ends, None)) - self.log_window(law))
        return np.where(x > lower, shares, 0)

    def distance(self, law: Law) -> float:
        """The Kolmogorov-Smirnov distance, at the places where the data determine the cdf."""
        x = np.column_stack([self.left, self.right]).ravel()
        seen = np.column_stack([self.before, self.cumulative]).ravel()
        # Both curves rise, so a coarse grid shows which stretches could hold the greatest gap.
        grid = np.append(np.arange(0, len(x) - 1, _COARSE), len(x) - 1)
        fitted, coarse = self.cdf_of(law, x[grid]), seen[grid]
        distance = np.abs(fitted - coarse).max()
        open_ = np.maximum(fitted[1:] - coarse[:-1], coarse[1:] - fitted[:-1]) > distance
        places = np.flatnonzero(np.repeat(open_, np.diff(grid)))
        return float(np.abs(self.cdf_of(law, x[places]) - seen[places]).max(initial=distance))


def empirical(sample: Sample) -> Empirical:
    """Callers silence NumPy's warnings."""
    floor, ceiling = _just_below(sample.floor), sample.ceiling
    window = float(floor.min()), float(ceiling.max())
    if not (sample.censored or floor.ndim or ceiling.ndim):
        values = Group("exact", sample.lower, sample.weights).merged()
        assert values.weights is not None
        return Empirical(_just_below(values.values), values.values, np.cumsum(values.weights) / sample.n, window)
    exact = sample.lower == sample.upper
    lower = np.maximum(np.where(exact, _just_below(sample.lower), sample.lower), floor)
    upper = np.minimum(sample.upper, ceiling)
    weights = np.ones(len(exact)) if sample.weights is None else sample.weights
    floor, ceiling = np.broadcast_to(floor, len(exact)), np.broadcast_to(ceiling, len(exact))
    # Turnbull's intervals: from a lower end to the next end, where that is an upper one.
    starts, stops = np.unique(lower), np.unique(upper)
    if sample.truncated:
        starts, stops = np.union1d(starts, ceiling), np.union1d(stops, floor)
    ahead = stops.searchsorted(starts, "right")
    kept = (ahead < len(stops)) & np.append(ahead[1:] > ahead[:-1], True)
    left, right = starts[kept], stops[ahead[kept]]
    first, beyond = left.searchsorted(lower), right.searchsorted(upper, "right")
    entry, exit_ = left.searchsorted(floor), right.searchsorted(ceiling, "right")

    def spanned(start: IntArray, stop: IntArray, amounts: Array) -> Array:
        """For each interval, the total amount of the rows that reach from `start` to before `stop`."""
        changes = np.bincount(start, amounts, len(left) + 1) - np.bincount(stop, amounts, len(left) + 1)
        return np.cumsum(changes)[:-1]

    ended = beyond - first == 1
    if (exit_ == len(left)).all() and (ended | (beyond == len(left))).all():
        at_risk = spanned(entry, first + ended, weights)
        hazard = np.bincount(first[ended], weights[ended], len(left)) / np.maximum(at_risk, 1e-300)
        return Empirical(left, right, np.append(1 - np.cumprod(1 - np.minimum(hazard[:-1], 1)), 1), window)
    cumulative = np.linspace(0, 1, len(left) + 1)
    for _ in range(_MOST_ROUNDS):
        claimed = spanned(first, beyond, weights / (cumulative[beyond] - cumulative[first]))
        exposed = (
            spanned(entry, exit_, weights / (cumulative[exit_] - cumulative[entry])) if sample.truncated else sample.n
        )
        mass = np.nan_to_num(np.diff(cumulative) * claimed / exposed, posinf=0)
        last, cumulative = cumulative, np.append(0, np.cumsum(np.maximum(mass, 1e-14)))
        cumulative /= cumulative[-1]
        if np.abs(cumulative - last).max() < _CONVERGED:
            break
    return Empirical(left, right, cumulative[1:], window)


def _just_below(values: Array) -> Array:
    below: Array = np.nextafter(values, -inf)
    return below
