"""The profile of a model's or a likelihood's parameter, measured by the modified root in the parameters as named."""

from collections.abc import Callable
from functools import cached_property, partial
from math import copysign, inf

import numpy as np

from maxpost.arrays import Array
from maxpost.fusion.inference.retained import RetainedFit
from maxpost.fusion.model.readings import Readings
from maxpost.parametric.likelihood import Chart, Descent, ParametricPosterior
from maxpost.parametric.modified_root import Expansion
from maxpost.parametric.profile import ExactProfile

FEW = 6  # parameters
# In standard errors.
_TOLERANCE_OF_FEW, _TOLERANCE_OF_MANY = 3e-3, 0.05
_MOST_STEPS = 25
# Shares of the way from an end of the range, between which a likelihood that has a limit there is level.
_NEAR_END, _NEARER_END = 1e-6, 1e-9


class Surface:
    """The objective around a fit's mode."""

    def __init__(self, fit: RetainedFit) -> None:
        self.fit, self.mode, self.se, self.root = fit, fit.mode, fit.covariance().se, fit.root()

    def path(self, place: int) -> Array:
        """How all the parameters follow a change of 1 in this one, near the mode."""
        path: Array = np.nan_to_num(self.root @ (self.root[place] / self.se[place]) / self.se[place])
        return path

    @cached_property
    def chart(self) -> Chart:
        assert self.mode.information is not None
        near = self.fit.likelihood.near(self.mode.x, self.mode.information)
        return Chart(self.fit.objective().of(near), self.mode.x, self.mode.free)

    def log_reference(self, x: Array) -> Array:
        """For each parameter, the reference prior: flat in the logarithm of the distance from each of its poles."""
        return np.array([-np.log(np.abs(at - poles)).sum() for at, poles in zip(x, self._poles, strict=True)])

    @cached_property
    def _poles(self) -> list[Array]:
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

        exempt = self.fit.penalty.covered | isinstance(self.fit.likelihood, Readings)
        return [np.array([] if is_exempt else poles(place)) for place, is_exempt in enumerate(exempt)]


class PathProfile(ExactProfile):
    """Each search starts on the line through the last point, since a user's function may be costly."""

    def __init__(self, surface: Surface, place: int, unit: float) -> None:
        likelihood, penalty, free = surface.fit.likelihood, surface.fit.penalty, surface.mode.free
        # Under normal noise the plain profile is nearly exact, whatever the parameters are (Bates and Watts 1988).
        self._is_plain = isinstance(likelihood, Readings) and likelihood.noise.is_normal and penalty.is_flat
        # Nothing shows how the data behind a likelihood would vary, so a reference prior is only allowed to widen.
        trust = None if self._is_plain and free[place] else float(penalty.covered.all() and free.all())
        tolerance = _TOLERANCE_OF_FEW if len(free) <= FEW else _TOLERANCE_OF_MANY
        super().__init__(surface.chart, place, unit, tolerance, trust)
        self._surface, self._paths = surface, dict.fromkeys((-1.0, 1.0), surface.path(place))
        self._probes: dict[float, Expansion | None] = {}

    def _search(self, objective: ParametricPosterior, start: Array, value: float) -> Descent:
        origin, distance = self.optimum.x, value - self.centre
        side = copysign(1, distance)
        starts = [objective.projected(x) for x in (start, origin + distance * self._paths[side])]
        start = min(starts, key=lambda x: np.fmin(objective.at(x).value, inf))
        minimum = partial(objective.descend, max_steps=_MOST_STEPS, tolerance=self.tolerance**2 / 2)
        found = objective.descent(minimum, start)
        if distance and found.value < inf:
            self._paths[side] = (found.x - origin) / distance
        return found._replace(trouble="")  # a stall, as on a corner, is as low as can be had

    def _expansion(self, chart: Chart) -> Expansion:
        free = chart.free & (chart is self.chart or not self._is_plain)
        return chart.expansion._replace(free=free, log_prior=self._surface.log_reference(chart.origin))

    def _opposite(self, distance: float) -> Callable[[], Expansion | None] | None:
        is_needed = len(self.optimum.x) > FEW and not self.penalty.has_kinks
        return partial(self._probe, -copysign(1, distance)) if is_needed else None

    def _probe(self, side: float) -> Expansion | None:
        """The profile about one standard error out."""
        if side not in self._probes:
            value = self.moved(self.centre, side / 4)
            objective = self.chart.objective.holding(self.place, value)
            found = self._search(objective, self.optimum.x, value)
            is_inside = value not in self.ends and found.value < inf
            self._probes[side] = self._expansion(Chart(objective, found.x, ~found.held)) if is_inside else None
        return self._probes[side]
