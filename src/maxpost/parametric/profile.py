"""The profile of a parameter that is held exactly, while the others adapt."""

from collections.abc import Callable
from contextlib import suppress
from math import copysign, inf

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError
from maxpost.estimate.profile import LONGEST_STEP, Profile, ProfilePoint
from maxpost.parametric.chart import WorkingChart
from maxpost.parametric.likelihood import Chart, Descent, ParametricPosterior
from maxpost.parametric.modified_root import Expansion, modified_root
from maxpost.priors.supplied import Supplied

_DEFAULT_STEP = 0.1  # where there is no standard error to go by
_DRAWN_WITHIN = 1e-3  # of a step


class ExactProfile(Profile):
    """From the origin of `optimum`, where the parameter's standard error is about `unit`, in that chart.

    Attributes:
        trust: As for `modified_root`. With None, the profile is measured by the plain likelihood root.
        roots: The modified roots so far, by value.
    """

    def __init__(
        self, optimum: Chart, place: int, unit: float, tolerance: float = 0.0, trust: float | None = None
    ) -> None:
        objective = optimum.objective
        super().__init__(ProfilePoint(optimum.origin, optimum.value), place, unit, objective.penalty)
        self.chart, self.tolerance, self.trust = optimum, tolerance, trust
        self.ends = float(objective.constraints.lower[place]), float(objective.constraints.upper[place])
        self.roots: dict[float, float] = {}

    def at(self, start: Array, value: float) -> ProfilePoint:
        return self.conditional(start, value)[0]

    def conditional(self, start: Array, value: float) -> tuple[ProfilePoint, Chart]:
        """The point, and the same place as an optimum of the other parameters."""
        objective, place = self._holding(value), self.place
        found = self._search(objective, start, value)
        if found.value == inf and any(isinstance(term, Supplied) for _, term in self.penalty.terms):
            # Its support may tie the parameters, so the others must make way as this one is drawn to the value.
            drawing = self.penalty.anchored(place, value, _DRAWN_WITHIN * abs(value - start[place]))
            drawn = ParametricPosterior(objective.likelihood, drawing, self.chart.objective.fixed)
            with suppress(ConvergenceError):
                found = self._search(objective, objective.likelihood.minimum(drawn, start), value)
        chart = objective.likelihood.chart(objective, found.x, ~found.held)
        if found.trouble in ("unbounded", "stalled"):
            return ProfilePoint(found.x, found.value, "stalled" if found.trouble == "stalled" else "lost"), chart
        point = ProfilePoint(found.x, found.value, "blocked" if value in self.ends else "found")
        if self.trust is None or found.trouble or found.value == inf or (distance := self._distance(value)) is None:
            return point, chart
        free = chart.free | (np.arange(len(start)) == place)
        here = self._expansion(objective.likelihood.chart(objective, found.x, free))
        reach = copysign(self.unit, distance) if self.chart.free[place] else distance
        root = modified_root(self._expansion(self.chart), here, place, reach, self.trust, self._opposite(distance))
        self.roots[value] = root
        return point._replace(root=root), chart

    def _holding(self, value: float) -> ParametricPosterior:
        return self.chart.objective.holding(self.place, value)

    def _search(self, objective: ParametricPosterior, start: Array, value: float) -> Descent:
        return objective.likelihood.search(objective, start)

    def _distance(self, value: float) -> float | None:
        """From the optimum, in the chart's coordinate. None where that has no derivative."""
        return value - self.centre

    def _expansion(self, chart: Chart) -> Expansion:
        return chart.expansion

    def _opposite(self, distance: float) -> Callable[[], Expansion | None] | None:
        return None


class AxisProfile(ExactProfile):
    """Walked along the parameter's working coordinate."""

    def __init__(self, optimum: WorkingChart, place: int, tolerance: float = 0.0, trust: float | None = None) -> None:
        super().__init__(optimum, place, float(optimum.errors[place]), tolerance, trust)
        self.axis = optimum.axes[place]

    def first_step(self, side: int, critical: float) -> tuple[float, float]:
        # At 0 or 1, no step can leave.
        value = self.centre if self.axis.derivatives(self.centre)[0] else self.axis.inside(self.centre)
        slope, penalty = self.axis.derivatives(value)[0], self.penalty
        length = min(critical * self.unit, LONGEST_STEP) if self.unit > 0 else _DEFAULT_STEP
        if penalty.covered[self.place] and not self.unit > 0:  # on the edge of a prior, which may be far narrower
            steepness = penalty.rate[self.place] + abs(penalty.smooth(self.optimum.x)[1][self.place])
            length = float(np.fmin(length, critical / steepness / abs(slope))) or length
        return value, copysign(length, side * slope)

    def moved(self, value: float, step: float) -> float:
        if self.axis.side(value, step) < 0:
            return self.ends[1]
        return min(max(self.axis.moved(value, step), self.ends[0]), self.ends[1])

    def normal_limit(self, side: int, critical: float) -> float:
        """Wald's, on the axis."""
        if not 0 < self.unit < inf:
            return self.ends[side > 0]
        return self.moved(self.centre, copysign(critical * self.unit, side * self.axis.derivatives(self.centre)[0]))

    def _distance(self, value: float) -> float | None:
        return None if value in self.ends else self.axis.distance(self.centre, value)
