"""The objective in working coordinates, around one place."""

from functools import cached_property
from math import inf, log
from typing import NamedTuple, Protocol

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.parametric.axes import Axis
from maxpost.parametric.likelihood import Chart, Mode, ParametricPosterior
from maxpost.parametric.modified_root import Expansion
from maxpost.solvers.dense import Cholesky
from maxpost.solvers.local import LocalCurvature, LocalModel

PAIRING = np.array([[1.0, 0.0], [-1.0, 1.0]])
"""From t to the coordinates of a paired likelihood."""

_UNPAIRING = np.abs(PAIRING)
_ACCURACY = 4 * EPSILON  # of a Hessian that is a sum of a few formulas


class SecondOrder(NamedTuple):
    """A function's value, its derivatives in working coordinates, and its rounding error."""

    value: float
    gradient: Array
    hessian: Array
    noise: float


class OnAxes(Protocol):
    """What a chart asks of a `TransformedLikelihood`."""

    axes: tuple[Axis, ...]
    paired: bool

    def terms(self, x: Array) -> SecondOrder: ...
    def expected_information(self, x: Array) -> Array | None: ...


class WorkingChart(Chart):
    """Coordinates v of the `free` parameters, which are 0 at `origin`. `to_axes @ v` is the change in t."""

    def __init__(self, likelihood: OnAxes, objective: ParametricPosterior, origin: Array, free: BoolArray) -> None:
        super().__init__(objective, origin, free)
        self.likelihood, self.axes, self.penalty = likelihood, likelihood.axes, objective.penalty
        self.places = free.nonzero()[0].tolist()
        self.size, self.evaluations = len(self.places), 0
        self._to_own: Array | None = None
        self.to_axes = np.eye(len(origin))
        if self.size < len(origin):
            self.to_axes = self.to_axes[:, free]
            self._to_own = PAIRING[:, free] if likelihood.paired else self.to_axes
        elif likelihood.paired:
            self.to_axes = _UNPAIRING
        self._last: tuple[bytes, tuple[Array, SecondOrder, float]] | None = None

    def evaluated(self, v: Array) -> tuple[Array, SecondOrder, float]:
        """The parameters, the objective, and how much it changes with a parameter's last digit."""
        key = v.tobytes()
        if self._last is None or self._last[0] != key:
            self._last = key, self._evaluate(v)
            self.evaluations += 1
        return self._last[1]

    def moved(self, move: Array) -> Array:
        return self.evaluated(move)[0]

    def at(self, move: Array) -> LocalModel:
        _, (value, gradient, hessian, noise), resolution = self.evaluated(move)
        return LocalModel(value, lambda: (gradient, LocalCurvature(hessian)), noise + resolution)

    @property
    def sizes(self) -> Array:
        return np.ones(self.size)

    @cached_property
    def jacobian(self) -> Array:
        """The derivatives of the parameters in v, at the origin."""
        derivatives = [axis.derivatives(value)[0] for axis, value in zip(self.axes, self.origin.tolist(), strict=True)]
        jacobian: Array = np.array(derivatives)[:, None] * self.to_axes
        return jacobian

    def curvature(self) -> LocalCurvature:
        if (expected := self.likelihood.expected_information(self.origin)) is None:
            return LocalCurvature(self.evaluated(np.zeros(self.size))[1].hessian, None, _ACCURACY)
        total = self.to_axes.T @ expected @ self.to_axes
        if not self.penalty.is_flat:
            total += self.jacobian.T @ self.penalty.hessian(self.origin) @ self.jacobian
        return LocalCurvature(total, None, _ACCURACY)

    def unidentified(self) -> Array:
        return np.zeros((self.size, 0))

    def parameters(self, coordinates: BoolArray) -> BoolArray:
        moving: BoolArray = self.to_axes @ coordinates > 0
        return moving

    def mode(self, value: float, root: Array) -> Mode:
        return Mode(self.origin, value, self._loglik(value), self.free, self.jacobian[self.free] @ root)

    @cached_property
    def expansion(self) -> Expansion:
        """In t, under the stated prior, or else the reference prior of each axis."""
        size, places = len(self.origin), np.array(self.places, int)
        gradient, curvature, log_prior = np.zeros(size), np.zeros((size, size)), np.zeros(size)
        from_axes = PAIRING if self.to_axes is _UNPAIRING else self.to_axes[self.free]
        here = self.evaluated(np.zeros(self.size))[1]
        gradient[places] = here.gradient @ from_axes
        curvature[places[:, None], places] = from_axes.T @ self.curvature().hessian @ from_axes
        for place in self.places:
            axis, at = self.axes[place], float(self.origin[place])
            log_prior[place] = (
                log(abs(axis.derivatives(at)[0])) if self.penalty.covered[place] else axis.log_reference(at)
            )
        return Expansion(here.value, gradient, curvature, self.free, log_prior)

    @cached_property
    def root(self) -> Array:
        """Of the covariance of t; NaN where the curvature gives none."""
        factor = Cholesky(self.curvature().hessian)
        return self.to_axes @ factor.inverse_root() if factor.least_pivot else np.nan * self.to_axes

    @cached_property
    def errors(self) -> Array:
        """The standard errors of t."""
        errors: Array = np.hypot.reduce(self.root, axis=1, initial=0)
        return errors

    def _evaluate(self, v: Array) -> tuple[Array, SecondOrder, float]:
        axes, values, steps = self.axes, self.origin.tolist(), (self.to_axes @ v).tolist()
        sides = [1.0] * self.size
        for number, place in enumerate(self.places):
            if steps[place]:
                sides[number] = axes[place].side(values[place], steps[place])
                values[place] = axes[place].moved(values[place], steps[place])
        x = np.array(values)
        terms = self.likelihood.terms(x)
        value, gradient, hessian = -terms.value, -terms.gradient, -terms.hessian
        if (to_own := self._to_own) is not None:
            # A held parameter may be at a limit, where its own derivatives are not numbers.
            used = to_own.any(axis=1)
            gradient, hessian, to_own = gradient[used], hessian[used][:, used], to_own[used]
            gradient, hessian = gradient @ to_own, to_own.T @ hessian @ to_own
        if value == inf:
            return x, SecondOrder(inf, gradient, hessian, 0.0), 0.0
        if not self.penalty.is_flat:
            value, gradient, hessian = self._penalised(x, value, gradient, hessian)
        resolution = 0.0
        for number, place in enumerate(self.places):
            slope = axes[place].derivatives(values[place])[0]
            digit = EPSILON * abs(values[place] / slope) if slope else 0.0
            resolution += digit * (abs(gradient[number]) + digit * abs(hessian[number, number]))
        if -1 in sides:
            gradient, hessian = gradient * sides, hessian * np.outer(sides, sides)
        return x, SecondOrder(value, gradient, hessian, terms.noise), resolution

    def _penalised(self, x: Array, value: float, gradient: Array, hessian: Array) -> tuple[float, Array, Array]:
        penalty, to_axes = self.penalty, self.to_axes
        added, slope, addition = penalty.smooth(x)
        if penalty.has_kinks:
            added, slope = added + penalty.kinks(x), slope + penalty.rate * np.sign(x - penalty.centre)
        first, second = np.array([axis.derivatives(at) for axis, at in zip(self.axes, x.tolist(), strict=True)]).T
        slope, own = slope * first, addition.to_dense() * first * first[:, None] + np.diag(slope * second)
        if self.size < len(x):  # a held parameter may be where its prior has no derivatives
            slope, own = np.where(self.free, slope, 0), np.where(self.free & self.free[:, None], own, 0)
        total, gradient = value + added, gradient + slope @ to_axes
        return total if total == total else inf, gradient, hessian + to_axes.T @ own @ to_axes
