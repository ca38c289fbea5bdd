"""Kernels of the laws that are a standard shape, moved and stretched, in x or in log x."""

import math
from dataclasses import replace
from functools import cached_property
from math import inf, isnan, log

import numpy as np

from maxpost.arrays import EPSILON, Array
from maxpost.distribution.data.observations import Group, Observations
from maxpost.distribution.data.sums import moments, weighted_sum
from maxpost.distribution.kernels.kernel import Kernel, filled
from maxpost.distribution.kernels.standardised import cancellation, group_sums
from maxpost.laws import LogNormal
from maxpost.laws.base import LawKind
from maxpost.laws.shapes import GUMBEL_MAX, GUMBEL_MIN, LOGISTIC, NORMAL, Shape
from maxpost.parametric.axes import LogAxis, LogSinhAxis, SinhAxis
from maxpost.parametric.chart import SecondOrder

_SHAPES: dict[str, Shape] = {
    **dict.fromkeys(("normal", "lognormal"), NORMAL),
    **dict.fromkeys(("logistic", "loglogistic"), LOGISTIC),
    **dict.fromkeys(("weibull", "exponential"), GUMBEL_MIN),
    "gumbel": GUMBEL_MAX,
}
_AXIS_SPREADS = 3


class LocationScaleKernel(Kernel):
    """A law with the parameters (location, scale).

    `work` holds y − `origin`, where y is x or log x, and `constant` is the Jacobian of the logarithm.
    """

    position = 0

    def __init__(self, law: LawKind, data: Observations) -> None:
        super().__init__(law, data)
        self.shape = _SHAPES.get(law.name, NORMAL)
        self.work, self.origin, self.constant = data, 0.0, 0.0
        self._prepare()
        self.rows = sum(map(len, self.work.groups))
        self.centre, spread = self._typical()
        self.spread = spread or self._any_spread()
        self.location = SinhAxis(self.origin + self.centre, _AXIS_SPREADS * self.spread)
        self.set_axes(self.location, LogAxis())

    def _prepare(self) -> None:
        if self.law is LogNormal:
            self._take_logarithms()
        if self.shape is NORMAL and (exact := self.work.exact) is not None:
            # To a normal law, two points are as good as any data with their mean and variance.
            mean = exact.mean
            excess, sd = moments(exact.values, exact.weights, exact.n, mean)
            pair = Group("exact", np.array([excess - sd, excess + sd]), np.array([exact.n / 2, exact.n / 2]))
            intervals = tuple(group.transformed(lambda y: y - mean, False) for group in self.work.intervals)
            self.work, self.origin = Observations(pair, intervals, self.data.n), self.origin + mean
            self._moments = excess, sd

    def _take_logarithms(self) -> None:
        """Values that differ little are divided by one of them, so that the differences keep their digits."""
        first = self.work.groups[0]
        self.reference = 1.0
        if first.greatest < 2 * first.least:
            self.reference, self.origin = first.least, log(first.least)
        self.work = self.work.changed(lambda group: group.transformed(self._logarithm, True))
        if (exact := self.work.exact) is not None:
            self.constant = -exact.n * (exact.mean + self.origin)

    def _logarithm(self, x: Array) -> Array:
        if self.origin == 0:
            return np.log(x)
        excess = (x - self.reference) / self.reference
        return np.where(abs(excess) < 0.5, np.log1p(excess), np.log(x) - self.origin)

    def _typical(self) -> tuple[float, float]:
        """The middle and the spread of `work`."""
        if self.shape is NORMAL and not self.work.intervals:
            return self._moments
        rough = self.work.rough()
        excess, sd = moments(rough.values, rough.weights, rough.n, rough.mean)
        return rough.mean + excess, sd

    def _any_spread(self) -> float:
        """A size for data whose typical values are all the same."""
        groups = self.work.groups
        span = max(group.greatest for group in groups) - min(group.least for group in groups)
        return span or (abs(self.origin + self.centre) if self.law.support[0] < 0 else 0) or 1.0

    def starts(self, known: Array) -> list[Array]:
        location, scale = self._start(known[0] - self.origin, known[1])
        return [filled(known, self.origin + location, scale)]

    def _start(self, known_location: float, known_scale: float) -> tuple[float, float]:
        """The location in `work`, and the scale, that match the first two moments."""
        location, scale, shape = known_location, known_scale, self.shape
        if isnan(scale):
            away = 0.0 if isnan(location) else location - self.centre
            scale = math.hypot(self.spread, away) / math.sqrt(shape.variance)
        if isnan(location):
            location = self.centre - shape.mean * scale
        if shape is GUMBEL_MIN or shape is GUMBEL_MAX:  # keep the last value out of the doubly exponential tail
            side, groups = (1 if shape is GUMBEL_MIN else -1), self.work.groups
            pressing = [group for group in groups if group.kind != ("below" if side > 0 else "above")]
            last = max((group.greatest if side > 0 else -group.least for group in pressing), default=-inf)
            reach = 1 + log(self.rows)
            if last - side * location > reach * scale:
                if isnan(known_scale):
                    scale = (last - side * location) / reach
                elif isnan(known_location):
                    location = side * (last - reach * scale)
        return location, scale

    def _terms(self, x: list[float]) -> SecondOrder:
        return self._standard_terms(self.shape, x[0] - self.origin, x[1], self.location.derivatives(x[0]))

    def _exact_sums(self, exact: Group, shape: Shape, location: float, scale: float) -> Array:
        return group_sums(exact, shape, location, scale)

    def _standard_terms(self, shape: Shape, location: float, scale: float, axis: tuple[float, float]) -> SecondOrder:
        """Derivatives in the location's axis, which has the slopes `axis`, and in log(scale)."""
        parts = [group_sums(group, shape, location, scale) for group in self.work.intervals]
        n = 0.0
        if (exact := self.work.exact) is not None:
            n = exact.n
            parts.append(self._exact_sums(exact, shape, location, scale))
        return self._assembled(parts, n, scale, axis)

    def _assembled(self, parts: list[Array], n: float, scale: float, axis: tuple[float, float]) -> SecondOrder:
        value, m, s, mm, ms, ss = sum(parts[1:], parts[0]).tolist()
        first, second, jacobian = axis[0] / scale, axis[1] / scale, self.constant - n * log(scale)
        lost = sum(cancellation(group, self.shape, scale) for group in self.work.intervals)
        return SecondOrder(
            value + jacobian,
            np.array([m * first, s - n]),
            np.array([[mm * first * first + m * second, ms * first], [ms * first, ss]]),
            16 * EPSILON * (abs(jacobian) + sum(abs(part[0]) for part in parts) + lost / 4),
        )


class LogLocationScaleKernel(LocationScaleKernel):
    """The Weibull and log-logistic laws: log x has location log(scale), and scale 1/shape."""

    position = 1
    _ORDER = np.array([[0.0, -1.0], [1.0, 0.0]])

    def __init__(self, law: LawKind, data: Observations) -> None:
        super().__init__(law, data)
        self.set_axes(LogAxis(), LogSinhAxis(self.location))

    def _prepare(self) -> None:
        self._take_logarithms()

    def starts(self, known: Array) -> list[Array]:
        location, scale = self._start(float(self._logarithm(known[1])), 1 / known[0])
        return [filled(known, 1 / scale, self.reference * float(np.exp(location)))]

    def _terms(self, x: list[float]) -> SecondOrder:
        location = float(self._logarithm(np.float64(x[1])))  # type: ignore[arg-type]
        terms = self._standard_terms(self.shape, location, 1 / x[0], self.location.derivatives(log(x[1])))
        order = self._ORDER
        return SecondOrder(terms.value, order @ terms.gradient, order @ terms.hessian @ order.T, terms.noise)


class ExponentialKernel(LocationScaleKernel):
    """The exponential law: a Weibull law of shape 1, which sees only the mean of the exact values."""

    def __init__(self, law: LawKind, data: Observations) -> None:
        super().__init__(law, data)
        self.set_axes(LogAxis())

    def _prepare(self) -> None:
        if (exact := self.data.exact) is not None:
            # A mean of 0 has no logarithm, but one far below every other value gives the same likelihood.
            mean = exact.mean or max(1e-100 * min((each.least for each in self.data.intervals), default=1.0), 1e-300)
            self.work = replace(self.data, exact=Group("exact", np.array([mean]), np.array([exact.n])))
        self._take_logarithms()

    def _typical(self) -> tuple[float, float]:
        return 0.0, 1.0

    @cached_property
    def _failures_per_time(self) -> float:
        failures = time = 0.0
        for group in self.data.groups:
            if group.kind in ("exact", "above"):
                time += group.sign * group.n * group.mean
            elif group.sign > 0:
                time += weighted_sum(np.atleast_2d(group.values).sum(axis=0), group.weights) / 2
            failures += group.n * (group.sign > 0 and group.kind != "above")
        return (failures or 0.5) / time if time > 0 else 1 / (self.data.rough().mean or 1)

    def starts(self, known: Array) -> list[Array]:
        return [filled(known, self._failures_per_time)]

    def _terms(self, x: list[float]) -> SecondOrder:
        terms = self._standard_terms(self.shape, -log(x[0]) - self.origin, 1.0, (-1.0, 0.0))
        return SecondOrder(terms.value, terms.gradient[:1], terms.hessian[:1, :1], terms.noise)
