"""The least and the greatest value of a function over the unit ball, in which it may have a pole or an edge."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, isnan, sqrt

import numpy as np

from maxpost.arrays import Array

_MOST_ROUNDS, _SCANNED = 40, 8
_GOLDEN = (sqrt(5) - 1) / 2
# A golden section has found a peak's height to rounding after the first count, while at a pole it still grows by the
# second, if only as a logarithm does.
_SETTLED, _SECTIONS = 44, 66
_STILL_GROWING = 0.01
# In the ball's radius.
_STEP, _BEYOND = 1e-5, 1e-9
# A round that gains a smaller share of the whole rise is the last.
_TOLERANCE = 1e-9
# A search that ends so far from where its tangent points is on a kink, or at a turning point.
_STALLED, _MOST_FOR_SIMPLEX = 1e-2, 12


@dataclass
class _Search:
    """It remembers the extremes of all the values that it has seen in the ball."""

    function: Callable[[Array], float]
    least: float = inf
    greatest: float = -inf

    def height(self, point: Array, sign: int) -> float:
        value = self.function(point)
        if isnan(value):
            return -inf
        self.least, self.greatest = min(self.least, value), max(self.greatest, value)
        return sign * value

    def climb(self, direction: Array, sign: int) -> None:
        """Frank and Wolfe's method: towards the point of the ball that is best for the tangent plane. For a ratio of
        linear functions it is Dinkelbach's, which converges faster than linearly.
        """
        point = np.zeros(len(direction))
        start = best = self.height(point, sign)
        for _ in range(_MOST_ROUNDS):
            if not 0 < (length := float(np.hypot.reduce(direction))) < inf:
                return
            way = sign * direction / length - point
            share, height = self._first_peak(point, way, sign, start)
            if height == inf:
                return
            if not height - best > _TOLERANCE * (height - start):
                break
            point, best = point + share * way, height
            direction = np.array(
                [self.function(point + step) - self.function(point - step) for step in _STEP * np.eye(len(point))]
            )
        if 1 < len(point) <= _MOST_FOR_SIMPLEX and np.hypot.reduce(way) > _STALLED:
            self._along_a_kink(point, sign, best - start or 1.0)

    def _along_a_kink(self, point: Array, sign: int, rise: float) -> None:
        """No tangent leads along a ridge such as max() has, and Nelder and Mead's method needs none."""
        from scipy.optimize import minimize

        def depth(place: Array) -> float:
            return -self.height(place / max(float(np.hypot.reduce(place)), 1), sign) / rise

        simplex = point + np.vstack([0 * point, np.eye(len(point)) / _SCANNED])
        minimize(depth, point, method="Nelder-Mead", options={"initial_simplex": simplex, "xatol": _STEP})

    def _first_peak(self, point: Array, way: Array, sign: int, start: float) -> tuple[float, float]:
        def at(share: float) -> float:
            return self.height(point + share * way, sign)

        heights = [at(step / _SCANNED) for step in range(_SCANNED + 1)]
        falls = [step for step in range(_SCANNED) if heights[step + 1] < heights[step]]
        if not falls or inf in heights:
            return 1.0, max(heights)
        # The left end stays on the side from which the peak was approached.
        low, high = max(falls[0] - 1, 0) / _SCANNED, (falls[0] + 1) / _SCANNED
        share, best, settled = falls[0] / _SCANNED, heights[falls[0]], inf
        for section in range(_SECTIONS):
            settled = best if section == _SETTLED else settled
            other = share + (1 - _GOLDEN) * (high - share if high - share > share - low else low - share)
            if (height := at(other)) > best:
                low, high, share, best = (share, high, other, height) if other > share else (low, share, other, height)
            else:
                low, high = (low, other) if other > share else (other, high)
        if best == inf or best - settled > _STILL_GROWING * (settled - start) > 0:
            self._note_pole(sign, at(share + _BEYOND) - start, at(share + 1000 * _BEYOND) - start)
            return share, inf
        return share, best

    def _note_pole(self, sign: int, near: float, far: float) -> None:
        """From the heights just beyond it, where an odd pole comes back from the other infinity."""
        is_odd = -inf < near < 2 * far < 0
        if sign > 0 or is_odd:
            self.greatest = inf
        if sign < 0 or is_odd:
            self.least = -inf


def extremes(function: Callable[[Array], float], gradient: Array) -> tuple[float, float]:
    """`gradient` is the function's at the centre. Where the function is not defined it gives NaN."""
    search = _Search(function)
    for sign in (-1, 1):
        for direction in [gradient] if gradient.any() else [np.ones(len(gradient)), *np.eye(len(gradient))[:2]]:
            search.climb(direction, sign)
    return search.least, search.greatest
