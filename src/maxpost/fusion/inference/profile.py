"""The profile of a model's or a likelihood's parameter, held exactly and measured by the modified root."""

from functools import cached_property, partial
from math import copysign, inf, nan

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.estimate.profile import Outwards, ProfilePoint
from maxpost.fusion.inference.retained import Kept
from maxpost.fusion.model.readings import Readings
from maxpost.parametric.modified_root import Expansion, modified_root
from maxpost.parametric.solution import Likelihood, Local, Posterior
from maxpost.solvers.descent import StalledError

FEW = 6  # parameters
_MOST_STEPS = 25
# Shares of the way from an end of the range, between which a likelihood that has a limit there is level.
_NEAR_END, _NEARER_END = 1e-6, 1e-9


class Surface:
    """The objective around a fit's mode. `tolerance` is in standard errors."""

    def __init__(self, kept: Kept, tolerance: float) -> None:
        self.kept, self.tolerance, self.mode = kept, tolerance, kept.mode
        likelihood, penalty, covariance = kept.likelihood, kept.penalty, kept.covariance()
        assert covariance.root is not None
        self.se, self.root, self.ends = covariance.se, covariance.root.core, kept.ends
        # Under normal noise the plain profile is nearly exact, whatever the parameters are (Bates and Watts 1988).
        self.is_plain = isinstance(likelihood, Readings) and likelihood.noise.is_normal and penalty.is_flat
        # Nothing shows how the data behind a likelihood would vary, so a reference prior is only allowed to widen.
        self.trust = float(penalty.covered.all() and self.mode.free.all())

    def path(self, place: int) -> Array:
        """How all the parameters follow a change of 1 in this one, near the mode."""
        path: Array = np.nan_to_num(self.root @ (self.root[place] / self.se[place]) / self.se[place])
        return path

    def objective(self, place: int | None = None, value: float = nan) -> Posterior:
        return Posterior(_Held(self._near, place, value, self.tolerance**2 / 2), self.kept.penalty)

    @cached_property
    def whole(self) -> Posterior:
        return self.objective()

    @cached_property
    def peak(self) -> Expansion:
        return self.expansion(self.whole, self.mode.x, self.mode.free)

    @cached_property
    def _near(self) -> Likelihood:
        assert self.mode.information is not None
        return self.kept.likelihood.near(self.mode.x, self.mode.information)

    @cached_property
    def _poles(self) -> list[tuple[float, ...]]:
        """A model of readings has no spread among its parameters, and a stated prior needs no reference."""
        settled = self.kept.penalty.covered | isinstance(self.kept.likelihood, Readings)
        return [() if is_settled else self._pole(place) for place, is_settled in enumerate(settled)]

    def expansion(self, objective: Posterior, x: Array, free: BoolArray) -> Expansion:
        local, penalty = objective.at(x), self.kept.penalty
        gradient, curvature = local.slopes()
        log_prior = [-sum(np.log(abs(at - pole)) for pole in poles) for at, poles in zip(x, self._poles, strict=True)]
        kinks = penalty.rate * np.sign(x - penalty.centre)
        return Expansion(local.value, gradient + kinks, curvature.dense(), free, np.array(log_prior, float))

    def _pole(self, place: int) -> tuple[float, ...]:
        """The ends of a parameter's range, or 0, at which the likelihood vanishes, as that of a spread does.

        Its reference prior is then flat in the logarithm of the distance.
        """
        x, whole = self.mode.x, self.whole
        ends = [end for end in (self.ends[0][place], self.ends[1][place]) if abs(end) < inf] or [0.0]

        def height(end: float, share: float) -> float:
            return whole.at(np.where(np.arange(len(x)) == place, end + share * (x[place] - end), x)).value

        return tuple(end for end in ends if not height(end, _NEARER_END) - height(end, _NEAR_END) < 1)


class Pinned(Outwards):
    def __init__(self, surface: Surface, place: int, unit: float) -> None:
        mode = surface.mode
        super().__init__(surface.kept, ProfilePoint(mode.x, surface.whole.at(mode.x).value), place, unit)
        self.surface, self.tolerance = surface, surface.tolerance
        self.ends = float(surface.ends[0][place]), float(surface.ends[1][place])
        self._paths = dict.fromkeys((-1.0, 1.0), surface.path(place))
        self._probes: dict[float, Expansion | None] = {}

    def moved(self, value: float, step: float) -> float:
        return min(max(super().moved(value, step), self.ends[0]), self.ends[1])

    def at(self, start: Array, value: float) -> ProfilePoint:
        surface, place = self.surface, self.place
        point, objective = self._ridge(start, value)
        if point.height == inf or (surface.is_plain and surface.mode.free[place]):
            return point
        distance = value - float(self.optimum.x[place])
        side = copysign(1, distance)
        reach = side * self._unit if surface.mode.free[place] else distance
        opposite = partial(self._probe, -side) if len(start) > FEW and not surface.kept.penalty.has_kinks else None
        here = self._expansion(objective, point.x)
        return point._replace(root=modified_root(surface.peak, here, place, reach, surface.trust, opposite))

    def _probe(self, side: float) -> Expansion | None:
        """The profile about one standard error out."""
        if side not in self._probes:
            point, objective = self._ridge(self.optimum.x, self.moved(self._centre, side / 4))
            is_inside = point.state == "found" and point.height < inf
            self._probes[side] = self._expansion(objective, point.x) if is_inside else None
        return self._probes[side]

    def _expansion(self, objective: Posterior, x: Array) -> Expansion:
        free = ~(objective.on_bound(x) | objective.on_kink(x)) & (not self.surface.is_plain)
        return self.surface.expansion(objective, x, free)

    def _ridge(self, start: Array, value: float) -> tuple[ProfilePoint, Posterior]:
        surface, place, origin = self.surface, self.place, self.optimum.x
        distance = value - float(origin[place])
        objective, side = surface.objective(place, value), copysign(1, distance)
        starts = [objective.settled(x) for x in (start, origin + distance * self._paths[side])]
        x = min(starts, key=lambda x: objective.at(x).value)
        if not objective.at(x).value < inf:
            return ProfilePoint(x, inf), objective
        try:
            x = objective.descend(x, max_steps=_MOST_STEPS)
        except StalledError as stall:  # as on a corner. It is as low as can be had
            x = objective.settled(x if stall.x is None else stall.x)
        if distance:
            self._paths[side] = (x - origin) / distance
        return ProfilePoint(x, objective.at(x).value, "blocked" if value in self.ends else "found"), objective


class _Held(Likelihood):
    """A likelihood with one parameter's bounds closed on a value. It is infinite wherever it has no value."""

    def __init__(self, likelihood: Likelihood, place: int | None, value: float, tolerance: float) -> None:
        self._likelihood, self.names, self.tolerance = likelihood, likelihood.names, tolerance
        self.lower, self.upper = likelihood.lower.copy(), likelihood.upper.copy()
        if place is not None:
            self.lower[place] = self.upper[place] = value

    def at(self, x: Array) -> Local:
        local = self._likelihood.at(x)
        return local if local.value < inf else local._replace(value=inf)
