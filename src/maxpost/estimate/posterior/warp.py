"""A change of one coordinate under which a skewed or long-tailed law is nearly standard normal."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import exprel, ndtri

from maxpost.arrays import Array

_SCORES = np.linspace(-4, 4, 33)
# Of the median slope. A slice may end sooner than the whole posterior does, so its tails are squeezed no further.
_LEAST_SLOPE = 0.6


class Warp(NamedTuple):
    """The coordinate at `place` runs straight from each of `knots` to the next, and on beyond the last."""

    place: int
    knots: Array

    @classmethod
    def of(cls, place: int, values: Array, heights: Array) -> Self:
        """From the log-density at ascending values."""
        heights = np.maximum(heights - heights.max(), -50)
        masses = np.diff(values) * np.exp(heights[:-1]) * exprel(np.diff(heights))
        below = np.clip(np.append(0, masses.cumsum()) / masses.sum(), 1e-12, 1 - 1e-12)
        knots = np.interp(_SCORES, ndtri(below), values)
        steps, middle = np.diff(knots), len(_SCORES) // 2
        rising = np.append(0, np.maximum(steps, _LEAST_SLOPE * np.median(steps)).cumsum())
        return cls(place, rising - rising[middle] + knots[middle])

    def applied(self, points: Array) -> tuple[Array, Array]:
        """The places that these stand for, which have a normal score at `place`, and the logarithm of the slope."""
        scores, moved = points[:, self.place], points.copy()
        cells = np.searchsorted(_SCORES[1:-1], scores)
        slopes = (np.diff(self.knots) / np.diff(_SCORES))[cells]
        moved[:, self.place] = self.knots[cells] + slopes * (scores - _SCORES[cells])
        return moved, np.log(slopes)
