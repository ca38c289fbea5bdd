"""The distribution that the data show without any law: empirical, Kaplan and Meier's, or Turnbull's."""

from math import inf
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.distribution.data.observations import Group
from maxpost.distribution.data.sample import Sample
from maxpost.distribution.kernels.summed import log_probabilities
from maxpost.laws import Law
from maxpost.laws.turnbull import just_below, turnbull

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
    floor, ceiling = just_below(sample.floor), sample.ceiling
    window = float(floor.min()), float(ceiling.max())
    if not (sample.censored or floor.ndim or ceiling.ndim):
        values = Group("exact", sample.lower, sample.weights).merged()
        assert values.weights is not None
        return Empirical(just_below(values.values), values.values, np.cumsum(values.weights) / sample.n, window)
    return Empirical(*turnbull(sample.lower, sample.upper, sample.weights, floor, ceiling), window)
