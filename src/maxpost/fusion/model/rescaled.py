"""Slopes of a log-likelihood of many parameters, in two evaluations for each."""

from collections.abc import Callable

import numpy as np

from maxpost.arrays import Array
from maxpost.parametric.likelihood import ParametricLikelihood
from maxpost.solvers.local import Derivatives, LocalCurvature, LocalModel

# What a difference step costs, unless rounding asks for more.
_STEP_NATS, _STEP_ROUNDINGS = 1e-4, 1e5


class Rescaled(ParametricLikelihood):
    """Each parameter's own curvature is measured. Their correlations stay those of the optimum."""

    def __init__(
        self, of: ParametricLikelihood, value: Callable[[Array], float], curvature: LocalCurvature, noise: float
    ) -> None:
        self.names, self.lower, self.upper = of.names, of.lower, of.upper
        self._value, self._noise, self._root = value, noise, curvature.convex_upper()
        self._diagonal = np.square(self._root).sum(axis=0)
        steps = np.sqrt(2 * min(max(_STEP_NATS, _STEP_ROUNDINGS * noise), 0.5) / self._diagonal)
        self._steps = np.minimum(steps, (self.upper - self.lower) / 4)

    def at(self, x: Array) -> LocalModel:
        value = self._value(x)
        return LocalModel(value, lambda: self._derivatives(x, value), self._noise)

    def _derivatives(self, x: Array, value: float) -> Derivatives:
        steps = self._steps
        # Beside a bound, both points lie on the other side.
        first = np.where(x + steps <= self.upper, steps, -2 * steps)
        second = np.where(x - steps >= self.lower, -steps, 2 * steps)
        near, far = (self._rises(x, value, moves) / moves for moves in (first, second))
        diagonal = 2 * (near - far) / (first - second)
        gradient = np.nan_to_num(near - diagonal * first / 2, posinf=0, neginf=0)
        factors = np.sqrt(np.where((diagonal > 0) & (diagonal < np.inf), diagonal / self._diagonal, 1))
        return gradient, LocalCurvature(np.zeros_like(self._root), self._root * factors)

    def _rises(self, x: Array, value: float, moves: Array) -> Array:
        return np.array([self._value(x + move) - value for move in np.diag(moves)])
