"""Parameters as functions of normal scores, bent so that a critical score gives each one's own limits.

With the estimates' correlations among the scores, this carries skewed limits over to functions and joint tests, as
the profile pair sketches of Bates and Watts (1988) do.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from maxpost.arrays import Array

# Limits that are more lopsided than this are no exponential's, but have a bound or nothing on one side.
_MOST_LOPSIDED = 1e3


@dataclass(frozen=True, eq=False)
class Warp:
    """Scores are in units of the critical one, so −1 and 1 give the limits. Parameters lie along the last axis.

    The curve through the limits and the estimate is an exponential, which is exact for a normal or a log-normal
    estimate. Otherwise each side is straight, or a hyperbola where it has no limit.
    """

    centre: Array
    below: Array
    above: Array

    @classmethod
    @np.errstate(all="ignore")
    def through(cls, centre: Array, limits: Array) -> Self:
        return cls(centre, centre - limits[:, 0], limits[:, 1] - centre)

    @np.errstate(all="ignore")
    def change(self, scores: Array) -> Array:
        rate, reach = self._rate, np.where(scores < 0, self.below, self.above)
        endless = self._unit * scores / np.maximum(1 - np.abs(scores), 0)
        plain = np.where(np.isinf(reach), endless, reach * scores)
        return np.where(rate != 0, self.above * np.expm1(rate * scores) / np.expm1(rate), plain)

    @np.errstate(all="ignore")
    def scores(self, change: Array) -> Array:
        """The inverse of `change`; infinite for a value that no score gives."""
        rate, reach = self._rate, np.where(change < 0, self.below, self.above)
        plain = change / np.where(np.isinf(reach), self._unit + np.abs(change), reach)
        bent = np.log1p(np.maximum(change / self.above * np.expm1(rate), -1)) / rate
        return np.where(change == 0, 0, np.where(rate != 0, bent, plain))

    @property
    def _rate(self) -> Array:
        rate = np.log(self.above / self.below)
        return np.where(np.abs(rate) < np.log(_MOST_LOPSIDED), rate, 0)

    @property
    def _unit(self) -> Array:
        """For a side without a limit."""
        nearer = np.minimum(self.below, self.above)
        return np.where((nearer > 0) & (nearer < np.inf), nearer, np.where(self.centre != 0, np.abs(self.centre), 1))
