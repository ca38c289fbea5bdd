"""The limits of a law's parameters, and the outline of laws that gives those of anything else."""

from bisect import bisect_left
from math import copysign, isnan, sqrt

import numpy as np

from maxpost.arrays import Array
from maxpost.distribution.inference.pivots import exact_limits
from maxpost.distribution.kernels.kernel import Kernel, is_valid
from maxpost.parametric.axes import ReciprocalAxis
from maxpost.parametric.chart import WorkingChart
from maxpost.parametric.profile import AxisProfile
from maxpost.parametric.solution import ParametricFit

# With errors this small in the working coordinates, as from a thousand values, the likelihood is normal in them.
_SMALL_ERROR = 0.025
_FEW_VALUES = 200  # from these, errors are small only by a prior or a fixed value
# In standard errors. The last stretch is extrapolated, which leaves about the square of these.
_TOLERANCE, _OUTLINE_TOLERANCE = 1e-3, 0.03
# An outline of 2·16 points misses no direction by more than 0.5% of its reach.
_SLICES, _SLICES_OF_THREE = 16, 7
# How far along a working coordinate the outline follows a parameter on which the data set no limit.
_FARTHEST = 8.0
# A walk that gets this far was stopped by the range of a float, and not by the data.
_FLOAT_WALL = 1e304


class LawLimits:
    """Limits have the shape (parameters, 2), and are as users see them.

    The private methods take the chart of the fit's optimum, or of its best with more parameters held.
    """

    def __init__(self, kernel: Kernel, fit: ParametricFit) -> None:
        self.kernel, self.fit, self.places = kernel, fit, np.flatnonzero(~fit.held).tolist()
        self.optimum = kernel.chart(fit.objective(), fit.mode.x, fit.mode.free)

    @np.errstate(all="ignore")
    def of_profiles(self, critical: float) -> Array:
        limits = np.array([self.optimum.origin] * 2)
        for place in self.places:
            limits[:, place] = AxisProfile(self.optimum, place).limits(critical)
        return np.column_stack([self.kernel.reported(side) for side in limits])

    @np.errstate(all="ignore")
    def of_parameters(self, critical: float) -> Array:
        x, (lowest, highest) = self.optimum.origin, self.fit.ends
        limits = np.array([x, x])
        for place in self.places:
            limits[:, place] = self._limits(self.optimum, place, critical, _TOLERANCE)
        is_out = (np.abs(limits) > _FLOAT_WALL) | ((limits < 1 / _FLOAT_WALL) & (lowest == 0))
        limits = np.where(is_out & (limits != x), np.where(limits < x, lowest, highest), limits)
        return np.column_stack([self.kernel.reported(side) for side in limits])

    @np.errstate(all="ignore")
    def outline(self, critical: float) -> Array:
        """Parameters of laws, one a row, among which any smooth function of the law ranges between its own limits.

        One parameter's modified root is standard normal, and so, independently, is that of the next given the first.
        The outline is the circle of radius `critical` in these scores (Rosenblatt's transformation).
        """
        points = [self.optimum.origin, *self._slices(self.optimum, critical)]
        return np.array([self.kernel.reported(x) for x in points if self.kernel.allows(x.tolist())])

    def _slices(self, chart: WorkingChart, critical: float) -> list[Array]:
        x, places = chart.origin, np.flatnonzero(~chart.objective.held).tolist()
        count = _SLICES if len(self.places) < 3 else _SLICES_OF_THREE
        if not places or not critical > 0:
            return [x]
        if len(places) == 2 and all(self._is_normal(chart, place) for place in places):
            turns = np.linspace(0, 2 * np.pi, 4 * count, endpoint=False)
            circle = critical * np.column_stack([np.cos(turns), np.sin(turns)]) @ chart.root.T
            moved = [[axis.moved(*pair) for axis, *pair in zip(chart.axes, x, t, strict=True)] for t in circle]
            return list(np.where(chart.free, np.clip(moved, *self.fit.ends), x))
        # The position comes last: given the rest, its likelihood is the most nearly normal.
        position = self.kernel.position % len(x)
        place = min(places, key=lambda place: place == position)
        profile = AxisProfile(chart, place, _OUTLINE_TOLERANCE, self._trust(chart))
        ends = self._limits(chart, place, critical, _OUTLINE_TOLERANCE)
        # Nothing need lie between the ends of a position, but a survival probability can turn with a shape.
        values, points = self._between(profile, ends, 1 if place == position else count), []
        if len(places) == 1:
            return [np.where(chart.objective.held, x, value) for value in values]
        middle = bisect_left(values, x[place])
        for outwards in (values[:middle][::-1], values[middle:]):
            start = x
            for value in outwards:
                point, ridge = profile.conditional(start, value)
                if point.state in ("found", "blocked"):
                    squared = 2 * (point.height - chart.value) if point.root is None else point.root**2
                    is_tip = value in ends and value not in profile.ends
                    left = 0 if is_tip else sqrt(max(critical**2 - squared, 0))
                    points += self._slices(self.kernel.chart(ridge.objective, ridge.origin, ridge.free), left)
                    start = point.x
        return points

    def _between(self, profile: AxisProfile, ends: tuple[float, float], count: int) -> list[float]:
        """Rising values from end to end, spaced as the shadows of even steps around a circle."""
        axis, origin = profile.axis, profile.axis.inside(profile.centre)
        domain, rising = list(self.kernel.law.domains.values())[profile.place], copysign(1, axis.derivatives(origin)[0])

        def attainable(end: float, step: float) -> float:
            return end if is_valid(end, domain) else attainable(profile.moved(origin, step), step / 2)

        lower, upper = attainable(ends[0], -rising * _FARTHEST), attainable(ends[1], rising * _FARTHEST)
        first, last = (axis.place(axis.inside(end)) - axis.place(origin) for end in (lower, upper))
        shares = (1 - np.cos(np.linspace(0, np.pi, count + 1)[1:-1])) / 2
        return [lower, *(profile.moved(origin, first + share * (last - first)) for share in shares.tolist()), upper]

    def _limits(self, chart: WorkingChart, place: int, critical: float, tolerance: float) -> tuple[float, float]:
        if (exact := exact_limits(self.kernel, chart, place, critical)) is not None:
            return exact
        profile = AxisProfile(chart, place, tolerance, self._trust(chart))
        limits = [np.nan] * 2 if self._is_normal(chart, place) else profile.limits(critical)
        # Where the walk is lost, as where the likelihood is infinite nearby, the normal approximation is all there is,
        # and the places on the way that were within the limits.
        within = [value for value, root in profile.roots.items() if root < critical]
        lower, upper = (
            farthest([profile.normal_limit(side, critical), *within]) if isnan(limit) else limit
            for side, farthest, limit in zip((-1, 1), (min, max), limits, strict=True)
        )
        return lower, upper

    def _trust(self, chart: WorkingChart) -> float:
        """The reference prior matches repeated sampling for a smooth law of measurements that are all seen.

        Censoring at a set time, and still more truncation, tie the information to the parameters, and the prior then
        overcorrects. The shares are from simulation.
        """
        kernel, estimated = self.kernel, ~chart.objective.held
        is_rough = kernel.cornered or any(isinstance(axis, ReciprocalAxis) for axis in kernel.axes)
        if chart.penalty.covered[estimated].all():
            return 1.0 if chart.free[estimated].all() else 0.0
        if not kernel.has_reference:
            return 0.0
        if kernel.data.truncated:
            return 0.25
        return 0.5 if kernel.data.intervals or kernel.law.discrete or is_rough else 1.0

    def _is_normal(self, chart: WorkingChart, place: int) -> bool:
        """Whether the sample is so large that walking the profile would cost much and change nothing."""
        if self.kernel.n < _FEW_VALUES or not chart.free[place] or chart.penalty.has_kinks:
            return False
        if not self.kernel.is_nearly_normal(chart.origin):
            return False
        if chart.penalty.is_nonquadratic and self.fit.effective_parameters() < len(self.places) - _SMALL_ERROR:
            return False  # a prior that is not normal has a say
        # Heavy tails and overdispersion are judged against their distance from none, and disturb the rest little.
        if isinstance(axis := chart.axes[place], ReciprocalAxis):
            return bool(chart.errors[place] < _SMALL_ERROR * min(axis.place(chart.origin[place]), 1))
        return bool((chart.errors[[not isinstance(axis, ReciprocalAxis) for axis in chart.axes]] < _SMALL_ERROR).all())
