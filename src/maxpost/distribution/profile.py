"""Profile intervals of a law's parameters, each held exactly while the others adapt.

With few or truncated rows a profile is far from a parabola: it may level off, or begin at a limit such as
p = 0. So it is walked in working coordinates, and owes no more than its first step to the standard error.
"""

from functools import cache
from math import copysign, nan, sqrt

import numpy as np

from maxpost.arrays import Array
from maxpost.distribution.axes import INFINITE
from maxpost.distribution.optimum import search
from maxpost.distribution.search import Descent, Named
from maxpost.distribution.solution import FittedLaw
from maxpost.estimate.parametric import Posterior

_LONGEST_STEP, _MOST_STEPS = 1.0, 60
_SURELY_PAST = 100.0  # a search that cannot even begin has met a wall
_LEVEL_NATS, _LEVEL_TRAVEL = 1e-3, 4.0


@np.errstate(all="ignore")
def profile_limits(fit: FittedLaw, critical: float) -> Array:
    """Shape (parameters, 2): where the objective has risen by critical²/2, or else the end of the range.

    A limit is NaN if the likelihood becomes infinite, or is lost in rounding, on the way there.
    """
    limits = np.column_stack([fit.fixed, fit.fixed])
    for place in np.flatnonzero(np.isnan(fit.fixed)).tolist():
        limits[place] = [_Walk(fit, place, critical).limit(side) for side in (-1, 1)]
    return np.column_stack([fit.kernel.reported(side) for side in limits.T])


class _Walk:
    def __init__(self, fit: FittedLaw, place: int, critical: float) -> None:
        self.fit, self.place, self.critical, self.axis = fit, place, critical, fit.kernel.axes[place]
        self.held = fit.fixed == fit.fixed
        lower, upper, *_ = Posterior(Named(fit.kernel, fit.fixed, self.held), fit.penalty).terrain
        self.ends = float(lower[place]), float(upper[place])
        self.held[place] = True

    def limit(self, side: int) -> float:
        axis, x, end = self.axis, self.fit.mode.x, self.ends[side > 0]
        value, height, travel = float(x[self.place]), self.fit.mode.value, 0.0
        if value == end:
            return end
        if not axis.slopes(value)[0]:  # at 0 or 1, which no step in t can leave
            value = axis.inside(value)
        slope, se = axis.slopes(value)[0], self.fit.covariance().se[self.place]
        step = copysign(min(self.critical * se / abs(slope), _LONGEST_STEP) if se > 0 else 0.1, side * slope)
        for _ in range(_MOST_STEPS):
            found = self._at(x, ahead := self._moved(value, step, end))
            excess = self._excess(found.value)
            if found.trouble == "unbounded" or (found.trouble == "stalled" and 0 < excess < _SURELY_PAST):
                if abs(step) < _LONGEST_STEP / 20:
                    return nan
                step /= 4
                continue
            if excess > 0:
                return self._crossing(x, value, step, end)
            travel += abs(step)
            level = abs(found.value - height) < _LEVEL_NATS * min(-excess, 1) ** 2 * abs(step)
            if ahead == end or (travel > _LEVEL_TRAVEL and (level or found.trouble == "stalled")):
                break
            x, value, height = found.x, ahead, found.value
            step = copysign(min(2 * abs(step), _LONGEST_STEP), step)
        return end

    def _crossing(self, start: Array, value: float, step: float, end: float) -> float:
        from scipy.optimize import brentq

        @cache
        def excess(share: float) -> float:
            return self._excess(self._at(start, self._moved(value, step * share, end)).value)

        return self._moved(value, step * brentq(excess, 0, 1, xtol=1e-10), end) if excess(0) < 0 else value

    def _moved(self, value: float, step: float, end: float) -> float:
        if self.axis.side(value, step) < 0:
            return min(INFINITE, self.ends[1])
        try:
            return min(max(self.axis.moved(value, step), self.ends[0]), self.ends[1])
        except OverflowError:
            return end

    def _at(self, start: Array, value: float) -> Descent:
        x = start.copy()
        x[self.place] = value
        return search(self.fit.kernel, self.fit.penalty, x, self.held)

    def _excess(self, objective: float) -> float:
        """On the scale of standard errors, on which the profile is nearly straight."""
        return sqrt(2 * min(max(objective - self.fit.mode.value, 0), 1e6)) - self.critical
