"""The user's own log-likelihood, with derivatives by differences."""

from collections.abc import Callable, Iterator
from functools import partial
from math import isfinite

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.errors import ConvergenceError, listed
from maxpost.fusion.model.function import UserFunction
from maxpost.fusion.model.gradient import UserGradient
from maxpost.fusion.model.restarts import lowest, scattered, with_signs
from maxpost.parametric.likelihood import Mode, Near, ParametricLikelihood, ParametricPosterior
from maxpost.priors.penalty import Penalty
from maxpost.solvers.carried import CarriedCurvature
from maxpost.solvers.descent import PROMISED_NATS
from maxpost.solvers.local import LocalCurvature, LocalModel
from maxpost.solvers.stencil import Stencil

FEW = 6
"""A whole curvature costs the square of the parameters in evaluations. For more than these, it is carried along."""

_MOST_FOR_NEWTON = 30  # parameters, for which a failed search is repeated with a whole curvature at each step
_MOST_ROUNDS, _LEAST_STEPS = 12, 40
# A carried curvature leads this near the optimum. The measured one then takes it to the second.
_CARRIED_NATS, _MEASURED_NATS = 1e-8, 1e-12


class UserLikelihood(ParametricLikelihood):
    _noise = 0.0  # the roughness that the fit measured
    advice = (
        "Check that loglik is the log-likelihood, not its negative, and is smooth; if it ends at some value, "
        "state that in bounds. Then try another start, or a prior."
    )

    def __init__(self, function: UserFunction, gradient: UserGradient | None = None) -> None:
        self._function, self._user_gradient, self.names = function, gradient, function.parameters.names
        self.lower, self.upper = function.parameters.box
        self._size = int(np.count_nonzero(self.lower < self.upper))
        self.gradient = gradient and _Negated(gradient)
        self._measure(is_carried=self._size > FEW or gradient is not None)

    def _measure(self, *, is_carried: bool) -> None:
        self._is_carried, self.tolerance = is_carried, _MEASURED_NATS if is_carried else 1e-17
        box, precision = (self.lower, self.upper), self._function.precision
        self._stencil = Stencil(self.value, *box, precision, is_frugal=is_carried, gradient=self.gradient)

    def value(self, x: Array) -> float:
        value = -self._function.number(x)
        if value != value and (edge := (x == self.lower) != (x == self.upper)).any():
            # Such as 0·log(0): on a bound the limit counts, if there is one.
            inward = np.where(x == self.lower, 1, -1) * edge * np.maximum(EPSILON * np.abs(x), 1e-100)
            near, further = (-self._function.number(x + times * inward) for times in (1, 4))
            return near if abs(near - further) < PROMISED_NATS else value
        return value

    def at(self, x: Array) -> LocalModel:
        value = self.value(x)
        return LocalModel(value, lambda: self._stencil.derivatives(x, value), self._stencil.noise(value))

    def minimum(self, objective: ParametricPosterior, start: Array) -> Array:
        self._stencil.forget()
        objective.forget()
        if self._is_carried:
            start = with_signs(objective, self._approached(objective, objective.projected(start)), self._function.start)
        return with_signs(objective, objective.descend(start), self._function.start)

    def _approached(self, objective: ParametricPosterior, x: Array) -> Array:
        """By a carried curvature, which is measured afresh whenever its steps have cost as much as that does."""
        if not isfinite(first := objective.data_term(x).value):
            return x
        curvature = LocalCurvature(np.diag(self._stencil.diagonal(x, first)))
        steps = _LEAST_STEPS + (self._size // 2 if self.gradient is None else 2 * self._size)
        for _ in range(_MOST_ROUNDS):
            near = Carried.around(self, curvature, objective.penalty, self._stencil.noise(first), first)(
                objective.held, False
            )
            quick = objective.of(near)
            found = quick.descent(partial(quick.descend, max_steps=steps, tolerance=_CARRIED_NATS), x)
            is_stuck, x, self._stencil.guess = np.array_equal(found.x, x), found.x, near.curvature.root
            if is_stuck or not found.trouble or not isfinite(first := objective.data_term(x).value):
                break
            curvature = objective.data_term(x).derivatives()[1]
        objective.forget()
        return x

    def information(self, x: Array, local: LocalModel) -> LocalCurvature:
        curvature, corners = self._stencil.trusted(x, local.value)
        if corners.any():
            raise ConvergenceError(
                f"loglik has a corner or a jump in {listed(np.array(self.names)[corners].tolist())} near its "
                "maximum, so no optimum or standard error can be verified. Smooth it; for absolute errors, "
                "use mp.fuse with noise=mp.Laplace(0, scale), or mp.fit_distribution."
            )
        return curvature

    def versions(self) -> Iterator["UserLikelihood"]:
        gradient = self._user_gradient if self._user_gradient and self._user_gradient.is_unchanged() else None
        for function in self._function.versions():
            version = UserLikelihood(function, gradient)
            version._noise = self._stencil.noise(0)
            yield version

    def near(self, x: Array, curvature: LocalCurvature, penalty: Penalty) -> Near:
        carried = Carried.around(self, curvature, penalty, max(self._noise, self.at(x).noise), 0.0)
        return lambda held, measured: self if measured and self._size <= FEW else carried(held, measured)

    def retries(self, objective: ParametricPosterior, start: Array, best: Callable[[], Mode | None]) -> Iterator[Array]:
        """After a failure, the best of many starts. After a success, any that already beats it."""
        if (found := best()) is not None:
            starts = scattered(start, self.lower, self.upper, 24, 1)
            yield from lowest(starts, objective, 2, found.value - 1e-3)
            return
        if self._is_carried and self._size <= _MOST_FOR_NEWTON:
            self._measure(is_carried=False)
            yield start
        count = 4 if self._size <= _MOST_FOR_NEWTON else 1
        for other in lowest(scattered(start, self.lower, self.upper, 24 * self._size, 3), objective, count):
            if best() is None:
                yield other


class Carried(ParametricLikelihood):
    """The same values, for one walk. With `is_measured`, the curvature along each axis is measured at every place."""

    def __init__(
        self, of: UserLikelihood, curvature: CarriedCurvature, noise: float, height: float, is_measured: bool
    ) -> None:
        self.names, self.lower, self.upper, self.is_measured = of.names, of.lower, of.upper, is_measured
        self.curvature, self._value, self._noise, self._height = curvature, of.value, noise, abs(height)

    @classmethod
    def around(
        cls, of: UserLikelihood, curvature: LocalCurvature, penalty: Penalty, noise: float, height: float
    ) -> Callable[[BoolArray, bool], "Carried"]:
        """`noise` is the rounding of a value. It falls with the value from `height`, as from a poor start."""
        prior = penalty.typical_curvature.to_dense() + np.diag(np.square(penalty.rate) / 2)
        whole = curvature.plus((of.lower == of.upper).astype(float), None)
        root = whole._replace(hessian=whole.hessian + prior).convex_upper()
        box = of.lower, of.upper
        return lambda held, measured: cls(
            of, CarriedCurvature(of.value, box, root, prior, held, of.gradient), noise, height, measured
        )

    @property
    def is_doubtful(self) -> bool:
        return self.curvature.is_doubtful

    def at(self, x: Array) -> LocalModel:
        value = self._value(x)
        share = abs(value) / self._height if abs(value) < self._height else 1
        noise = max(self._noise * share, 4 * EPSILON * abs(value))
        return LocalModel(value, partial(self.curvature.derivatives, x, value, noise, measured=self.is_measured), noise)


class _Negated:
    """The gradient of the objective."""

    def __init__(self, gradient: UserGradient) -> None:
        self._gradient = gradient

    def __call__(self, x: Array) -> Array:
        return -self._gradient(x)[:, 0]

    def wrong(self, place: int, x: Array, stated: float, measured: float, of: str) -> Exception:
        return self._gradient.wrong(place, x, -stated, -measured, of)
