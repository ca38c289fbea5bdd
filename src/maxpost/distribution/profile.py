"""The profile of a law's parameter, held exactly and walked along its working coordinate."""

from math import copysign

import numpy as np

from maxpost.arrays import Array
from maxpost.distribution.optimum import search
from maxpost.distribution.solution import FittedLaw
from maxpost.estimate.likelihood import Posterior
from maxpost.estimate.profile import LONGEST_STEP, Spot, Track


class AlongAxis(Track):
    def __init__(self, fit: FittedLaw, place: int) -> None:
        super().__init__(fit, Spot(fit.mode.x, fit.mode.value), place)
        self._kernel, self._axis, self._se = fit.kernel, fit.kernel.axes[place], fit.covariance().se[place]
        self._held = fit.held | (np.arange(len(fit.held)) == place)
        lower, upper, *_ = Posterior(fit.likelihood, fit.penalty).terrain
        self.ends = float(lower[place]), float(upper[place])

    def first_step(self, side: int, critical: float) -> tuple[float, float]:
        value = float(self.optimum.x[self.place])
        if not self._axis.slopes(value)[0]:  # at 0 or 1, which no step can leave
            value = self._axis.inside(value)
        slope = self._axis.slopes(value)[0]
        length = min(critical * self._se / abs(slope), LONGEST_STEP) if self._se > 0 else 0.1
        return value, copysign(length, side * slope)

    def moved(self, value: float, step: float) -> float:
        if self._axis.side(value, step) < 0:
            return self.ends[1]
        try:
            return min(max(self._axis.moved(value, step), self.ends[0]), self.ends[1])
        except OverflowError:
            return self.ends[step > 0]

    def at(self, start: Array, value: float) -> Spot:
        x = np.where(np.arange(len(start)) == self.place, value, start)
        found = search(self._kernel, self.live.penalty, x, self._held)
        if found.trouble in ("unbounded", "stalled"):
            return Spot(found.x, found.value, "stalled" if found.trouble == "stalled" else "lost")
        return Spot(found.x, found.value, "blocked" if value in self.ends else "found")

    def reported(self, value: float) -> float:
        return self._axis.reported(value)
