"""The profile of a law's parameter, held exactly and walked along its working coordinate."""

from dataclasses import dataclass
from functools import cached_property
from math import copysign, log
from typing import Self

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.distribution.kernels.axes import Unbounded
from maxpost.distribution.kernels.robust import Kinked
from maxpost.distribution.solve.chart import Chart
from maxpost.distribution.solve.optimum import search
from maxpost.distribution.solve.search import Descent
from maxpost.distribution.solve.solution import FittedLaw
from maxpost.estimate.profile import LONGEST_STEP, ProfilePoint, Track
from maxpost.parametric.modified_root import Expansion, modified_root
from maxpost.solvers.dense import Cholesky

_BLIND_STEP = 0.1  # where there is no standard error to go by


@dataclass(frozen=True, eq=False)
class Peak:
    """The optimum of a fit, or its best with more parameters `held`. Those not `free` are held, or on a bound."""

    fit: FittedLaw
    x: Array
    height: float
    held: BoolArray
    free: BoolArray

    @classmethod
    def of(cls, fit: FittedLaw) -> Self:
        return cls(fit, fit.mode.x, fit.mode.value, fit.held, fit.mode.free)

    @cached_property
    def expansion(self) -> Expansion:
        """In the working coordinates."""
        kernel, penalty, places = self.fit.kernel, self.fit.penalty, self.free.nonzero()[0]
        size = len(self.x)
        gradient, curvature, log_prior = np.zeros(size), np.zeros((size, size)), np.zeros(size)
        if len(places):
            chart, from_axes = self._chart, self._chart.from_axes
            gradient[places] = chart.at(np.zeros(chart.size)).gradient @ from_axes
            curvature[places[:, None], places] = from_axes.T @ chart.curvature() @ from_axes
        for place in places.tolist():
            axis, value = kernel.axes[place], float(self.x[place])
            log_prior[place] = log(abs(axis.slopes(value)[0])) if penalty.covered[place] else axis.log_reference(value)
        return Expansion(self.height, gradient, curvature, self.free, log_prior)

    @cached_property
    def root(self) -> Array:
        """Of the covariance of the working coordinates; NaN where the curvature gives none."""
        if not self.free.any():
            return np.zeros((len(self.x), 0))
        factor = Cholesky(self._chart.curvature())
        return self._chart.to_axes @ factor.inverse_root() if factor.least_pivot else np.nan * self._chart.to_axes

    @cached_property
    def errors(self) -> Array:
        errors: Array = np.hypot.reduce(self.root, axis=1, initial=0)
        return errors

    @cached_property
    def _chart(self) -> Chart:
        return Chart(self.fit.kernel, self.fit.penalty, self.x, self.free)


class AlongAxis(Track):
    def __init__(self, peak: Peak, place: int) -> None:
        super().__init__(peak.fit, ProfilePoint(peak.x, peak.height), place)
        self.peak, self.axis = peak, peak.fit.kernel.axes[place]
        self._held = peak.held | (np.arange(len(peak.held)) == place)
        self.ends = float(peak.fit.ends[0][place]), float(peak.fit.ends[1][place])

    def first_step(self, side: int, critical: float) -> tuple[float, float]:
        value, error = float(self.optimum.x[self.place]), float(self.peak.errors[self.place])
        if not self.axis.slopes(value)[0]:  # at 0 or 1, which no step can leave
            value = self.axis.inside(value)
        slope, penalty = self.axis.slopes(value)[0], self.refittable.penalty
        length = min(critical * error, LONGEST_STEP) if error > 0 else _BLIND_STEP
        if penalty.covered[self.place] and not error > 0:  # on the edge of a prior, which may be far narrower
            steepness = penalty.rate[self.place] + abs(penalty.smooth(self.optimum.x)[1][self.place])
            length = float(np.fmin(length, critical / steepness / abs(slope))) or length
        return value, copysign(length, side * slope)

    def moved(self, value: float, step: float) -> float:
        if self.axis.side(value, step) < 0:
            return self.ends[1]
        try:
            return min(max(self.axis.moved(value, step), self.ends[0]), self.ends[1])
        except OverflowError:
            return self.ends[step > 0]

    def at(self, start: Array, value: float) -> ProfilePoint:
        return self._spot(self._search(start, value))

    def _search(self, start: Array, value: float) -> Descent:
        x = start.copy()
        x[self.place] = value
        return search(self.peak.fit.kernel, self.refittable.penalty, x, self._held)

    def _spot(self, found: Descent) -> ProfilePoint:
        if found.trouble in ("unbounded", "stalled"):
            return ProfilePoint(found.x, found.value, "stalled" if found.trouble == "stalled" else "lost")
        return ProfilePoint(found.x, found.value, "blocked" if found.x[self.place] in self.ends else "found")

    def reported(self, value: float) -> float:
        return self.axis.reported(value)


class Modified(AlongAxis):
    """The profile, measured by the modified likelihood root."""

    def __init__(self, peak: Peak, place: int, tolerance: float) -> None:
        super().__init__(peak, place)
        self.tolerance, self._trust = tolerance, _trust(peak)
        self.roots: dict[float, float] = {}  # by value, for the spots so far

    def at(self, start: Array, value: float) -> ProfilePoint:
        return self.ridge(start, value)[0]

    def ridge(self, start: Array, value: float) -> tuple[ProfilePoint, Peak]:
        """The spot, and the same place as a peak of the other parameters."""
        peak, place, found = self.peak, self.place, self._search(start, value)
        point, ridge = self._spot(found), Peak(peak.fit, found.x, found.value, self._held, ~found.held)
        if point.state != "found" or found.trouble:
            return point, ridge
        free = ridge.free.copy()
        free[place] = True
        reach = self.axis.distance(float(peak.x[place]), value)
        if peak.free[place]:
            reach = copysign(peak.errors[place], reach)
        around = Peak(peak.fit, found.x, found.value, peak.held, free).expansion
        self.roots[value] = modified_root(peak.expansion, around, place, reach, self._trust)
        return point._replace(root=self.roots[value]), ridge

    def reported(self, value: float) -> float:
        return value


def _trust(peak: Peak) -> float:
    """The reference prior matches repeated sampling for a smooth law of measurements that are all seen.

    Censoring at a set time, and still more truncation, tie the information to the parameters, and the prior then
    overcorrects. The shares are from simulation.
    """
    kernel, estimated = peak.fit.kernel, ~peak.held
    is_rough = isinstance(kernel, Kinked) or any(isinstance(axis, Unbounded) for axis in kernel.axes)
    if peak.fit.penalty.covered[estimated].all():
        return 1.0 if peak.free[estimated].all() else 0.0
    if kernel.data.truncated:
        return 0.25
    return 0.5 if kernel.data.intervals or kernel.law.discrete or is_rough else 1.0
