"""The user's own log-likelihood, with derivatives by differences."""

from collections.abc import Callable, Iterator
from math import isnan

import numpy as np

from maxpost.arrays import EPSILON, Array
from maxpost.errors import ConvergenceError, listed
from maxpost.fusion.model.arguments import UserFunction
from maxpost.fusion.model.rescaled import Rescaled
from maxpost.fusion.model.restarts import lowest, scattered, with_signs
from maxpost.parametric.likelihood import Mode, ParametricLikelihood, ParametricPosterior
from maxpost.solvers.descent import PROMISED_NATS
from maxpost.solvers.local import LocalCurvature, LocalModel
from maxpost.solvers.stencil import Stencil

# A whole curvature costs the square of the parameters in evaluations, at every step of every profile.
_MOST_SURVEYED = 6


class UserLikelihood(ParametricLikelihood):
    tolerance = 1e-17
    _noise = 0.0  # the roughness that the fit measured
    advice = (
        "Check that loglik is the log-likelihood, not its negative, and is smooth; if it ends at some value, "
        "state that in bounds. Then try another start, or a prior."
    )

    def __init__(self, function: UserFunction, bounds: tuple[Array, Array]) -> None:
        self._function, self.names = function, function.names
        self.lower, self.upper = bounds
        self._stencil = Stencil(self._value, *bounds, function.precision)

    def _value(self, x: Array) -> float:
        value = -float(self._function(x).item())
        if isnan(value) and (edge := (x == self.lower) | (x == self.upper)).any():
            # Such as 0·log(0): on a bound the limit counts, if there is one.
            inward = np.where(x == self.lower, 1, -1) * edge * np.maximum(EPSILON * np.abs(x), 1e-100)
            near, further = (-float(self._function(x + times * inward).item()) for times in (1, 4))
            return near if abs(near - further) < PROMISED_NATS else value
        return value

    def at(self, x: Array) -> LocalModel:
        value = self._value(x)
        return LocalModel(value, lambda: self._stencil.derivatives(x, value), self._stencil.noise(value))

    def minimum(self, objective: ParametricPosterior, start: Array) -> Array:
        self._stencil.forget()
        objective.forget()
        return with_signs(objective, objective.descend(start), self._function.start)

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
        for function in self._function.versions():
            version = UserLikelihood(function, (self.lower, self.upper))
            version._noise = self._stencil.noise(0)
            yield version

    def near(self, x: Array, curvature: LocalCurvature) -> ParametricLikelihood:
        if len(x) <= _MOST_SURVEYED:
            return self
        return Rescaled(self, self._value, curvature, max(self._noise, self.at(x).noise))

    def retries(self, objective: ParametricPosterior, start: Array, best: Callable[[], Mode | None]) -> Iterator[Array]:
        """After a failure, the best of many starts. After a success, any that already beats it."""
        if (found := best()) is not None:
            starts = scattered(start, self.lower, self.upper, 24, 1)
            yield from lowest(starts, objective, 2, found.value - 1e-3)
            return
        for other in lowest(scattered(start, self.lower, self.upper, 24 * len(start), 3), objective, 4):
            if best() is None:
                yield other
