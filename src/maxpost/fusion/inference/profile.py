"""The profile of a model's or a likelihood's parameter: the plain one, and one measured by the modified root."""

from collections.abc import Callable
from functools import cached_property, partial
from math import copysign, inf
from operator import attrgetter

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.fusion.model.loglik import FEW
from maxpost.fusion.model.noise import LaplaceNoise
from maxpost.fusion.model.readings import Readings
from maxpost.parametric.extremes import extreme
from maxpost.parametric.likelihood import Chart, Descent, Near, ParametricPosterior
from maxpost.parametric.modified_root import Expansion
from maxpost.parametric.profile import ExactProfile
from maxpost.parametric.solution import ParametricFit

# In standard errors: of a default limit, of a plain one that is walked, and of the last step of one that is not.
_TOLERANCE_OF_FEW, _TOLERANCE_OF_MANY = 3e-3, 0.05
_WALKED_TOLERANCE = 1e-6
_LAST_STEP_OF_FEW, _LAST_STEP_OF_MANY = 3e-4, 1e-2
_MOST_STEPS, _MOST_EXACT_STEPS, _EXACT_NATS = 25, 60, 1e-9
# Shares of the way from an end of the range, between which a likelihood that has a limit there is level.
_NEAR_END, _NEARER_END = 1e-6, 1e-9


class Surface:
    """The objective around a fit's mode."""

    def __init__(self, fit: ParametricFit) -> None:
        self.fit, self.mode, self.se, self.root = fit, fit.mode, fit.covariance().se, fit.root()
        self.has_few = np.count_nonzero(~fit.held) <= FEW
        readings = fit.likelihood
        # Only the likelihood's own search crosses corners.
        self.is_smooth = not (
            readings.cornered or (isinstance(readings, Readings) and isinstance(readings.noise, LaplaceNoise))
        )

    def path(self, place: int) -> Array:
        """How all the parameters follow a change of 1 in this one, near the mode."""
        path: Array = np.nan_to_num(self.root @ (self.root[place] / self.se[place]) / self.se[place])
        return path

    @cached_property
    def _near(self) -> Near:
        assert self.mode.information is not None
        return self.fit.likelihood.near(self.mode.x, self.mode.information, self.fit.penalty)

    def walker(self, held: BoolArray, *, measured: bool = False) -> ParametricPosterior:
        """The objective for one walk from the mode, along which it may carry its curvature."""
        return self.fit.objective().of(self._near(held, measured))

    @cached_property
    def chart(self) -> Chart:
        return Chart(self.walker(self.fit.held, measured=True), self.mode.x, self.mode.free)

    def search(self, objective: ParametricPosterior, start: Array) -> Descent:
        """To full accuracy, on a `walker` that holds some parameters."""
        if self.is_smooth:
            quick = partial(objective.descend, max_steps=_MOST_EXACT_STEPS, tolerance=_EXACT_NATS)
            found = objective.descent(quick, start)
            if not (found.trouble or objective.likelihood.is_doubtful):
                return found
            start = found.x
        exact = objective.of(self.fit.likelihood)
        found = self.fit.likelihood.search(exact, start)
        aside = _off_a_saddle(exact, found) if objective.likelihood.is_doubtful else None
        return found if aside is None else min(found, self.fit.likelihood.search(exact, aside), key=attrgetter("value"))

    def log_reference(self, x: Array) -> Array:
        """For each parameter, the reference prior: flat in the logarithm of the distance from each of its poles."""
        logs = np.zeros(len(x))
        for place, pole in self._poles:
            logs[place] -= np.log(abs(x[place] - pole))
        return logs

    @cached_property
    def _poles(self) -> list[tuple[int, float]]:
        """The ends of each range, or 0, at which the likelihood vanishes, as that of a spread does.

        A model of readings has no spread among its parameters, and a stated prior needs no reference.
        """
        x, (lower, upper) = self.mode.x, self.fit.ends

        def height(place: int, end: float, share: float) -> float:
            moved = np.where(np.arange(len(x)) == place, end + share * (x[place] - end), x)
            return self.chart.objective.at(moved).value

        def poles(place: int) -> list[float]:
            ends = [end for end in (lower[place], upper[place]) if abs(end) < inf] or [0.0]
            return [end for end in ends if not height(place, end, _NEARER_END) - height(place, end, _NEAR_END) < 1]

        exempt = self.fit.penalty.covered | self.fit.held | isinstance(self.fit.likelihood, Readings)
        return [(place, pole) for place in np.flatnonzero(~exempt).tolist() for pole in poles(place)]


def _off_a_saddle(objective: ParametricPosterior, found: Descent) -> Array | None:
    """A start downhill. Where a valley forks evenly, as a bent one does, no slope leads into either branch."""
    free, hessian = ~found.held, objective.at(found.x).derivatives()[1].among(~found.held).dense()
    if not (found.value < inf and free.any() and np.isfinite(hessian).all() and hessian.diagonal().all()):
        return None
    sizes = np.sqrt(np.abs(hessian.diagonal()))
    values, vectors = np.linalg.eigh(hessian / sizes / sizes[:, None])
    aside = found.x.copy()
    aside[free] += vectors[:, 0] / sizes
    return aside if values[0] < 0 else None


class PlainProfile(ExactProfile):
    """Each search starts on the line through the last point, since a user's function may be costly."""

    def __init__(self, surface: Surface, place: int, unit: float) -> None:
        super().__init__(surface.chart, place, unit, _WALKED_TOLERANCE)
        self._surface, self._paths = surface, dict.fromkeys((-1.0, 1.0), surface.path(place))
        self._walkers: dict[bool, ParametricPosterior] = {}
        self._bend: Array | float = 0.0

    def limit(self, side: int, critical: float) -> float:
        surface = self._surface
        if self.trust is None and surface.is_smooth and surface.mode.free[self.place]:
            straight = self.optimum.x + side * critical * self.unit * surface.path(self.place)
            height = self.optimum.height + critical**2 / 2
            last_step = _LAST_STEP_OF_FEW if surface.has_few else _LAST_STEP_OF_MANY
            walker = surface.walker(np.arange(len(straight)) == self.place)
            found = extreme(walker, straight + self._bend, self.place, side, height, last_step)
            is_sound = not walker.likelihood.is_doubtful
            if found is not None and is_sound and side * (found[self.place] - self.centre) > 0:
                self._bend = found - straight  # to second order it is the same on the other side
                return float(found[self.place])
        return super().limit(side, critical)

    def _holding(self, value: float) -> ParametricPosterior:
        if (is_above := value > self.centre) not in self._walkers:
            held = np.arange(len(self.optimum.x)) == self.place
            self._walkers[is_above] = self._surface.walker(held, measured=self.trust is not None)
        return self._walkers[is_above].holding(self.place, value)

    def _search(self, objective: ParametricPosterior, start: Array, value: float) -> Descent:
        origin, distance = self.optimum.x, value - self.centre
        side = copysign(1, distance)
        starts = [objective.projected(x) for x in (start, origin + distance * self._paths[side])]
        found = self._descent(objective, min(starts, key=lambda x: np.fmin(objective.at(x).value, inf)))
        if distance and found.value < inf:
            self._paths[side] = (found.x - origin) / distance
        return found

    def _descent(self, objective: ParametricPosterior, start: Array) -> Descent:
        return self._surface.search(objective, start)


class DefaultProfile(PlainProfile):
    """That of the default limits."""

    def __init__(self, surface: Surface, place: int, unit: float) -> None:
        super().__init__(surface, place, unit)
        fit, free = surface.fit, surface.mode.free
        # Under normal noise the plain profile is nearly exact, whatever the parameters are (Bates and Watts 1988).
        self._is_plain = isinstance(fit.likelihood, Readings) and fit.likelihood.noise.is_normal and fit.penalty.is_flat
        # Nothing shows how the data behind a likelihood would vary, so a reference prior is only allowed to widen.
        is_posterior = (fit.penalty.covered & free)[~fit.held].all()
        self.trust = None if self._is_plain and free[place] else float(is_posterior)
        self.tolerance = _TOLERANCE_OF_FEW if surface.has_few else _TOLERANCE_OF_MANY
        self._probes: dict[float, Expansion | None] = {}

    def _descent(self, objective: ParametricPosterior, start: Array) -> Descent:
        minimum = partial(objective.descend, max_steps=_MOST_STEPS, tolerance=self.tolerance**2 / 2)
        return objective.descent(minimum, start)._replace(
            trouble=""
        )  # a stall, as on a corner, is as low as can be had

    def _expansion(self, chart: Chart) -> Expansion:
        free = chart.free & (chart is self.chart or not self._is_plain)
        return chart.expansion._replace(free=free, log_prior=self._surface.log_reference(chart.origin))

    def _opposite(self, distance: float) -> Callable[[], Expansion | None] | None:
        is_needed = not (self._surface.has_few or self.penalty.has_kinks)
        return partial(self._probe, -copysign(1, distance)) if is_needed else None

    def _probe(self, side: float) -> Expansion | None:
        """The profile about one standard error out."""
        if side not in self._probes:
            value = self.moved(self.centre, side / 4)
            objective = self._surface.walker(np.arange(len(self.optimum.x)) == self.place, measured=True)
            objective = objective.holding(self.place, value)
            found = self._search(objective, self.optimum.x, value)
            is_inside = value not in self.ends and found.value < inf
            self._probes[side] = self._expansion(Chart(objective, found.x, ~found.held)) if is_inside else None
        return self._probes[side]
