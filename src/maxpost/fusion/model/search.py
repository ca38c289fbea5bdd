"""From a poor start to near the optimum of a user's model, with cheap slopes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.fusion.model.linear import least_squares
from maxpost.fusion.model.readings import Readings, working_weights
from maxpost.parametric.likelihood import ParametricLikelihood, ParametricPosterior
from maxpost.solvers.damped import DampedProblem, levenberg_marquardt
from maxpost.solvers.local import Derivatives, LocalCurvature, LocalModel

_PATIENCE, _MOST_STEPS = 40, 600


class GaussNewton(ParametricLikelihood):
    """The readings' likelihood with a rough Jacobian, and Gauss and Newton's curvature."""

    def __init__(self, readings: Readings, jacobian: Callable[[Array, Array], Array], precision: float) -> None:
        self._readings, self._jacobian, self._precision = readings, jacobian, precision
        self.names, self.lower, self.upper = readings.names, readings.lower, readings.upper

    def at(self, x: Array) -> LocalModel:
        readings, noise = self._readings, self._readings.noise
        predicted = readings.predict(x)
        u = self._last_tried = noise.standardised(readings.z, predicted)

        def derivatives() -> Derivatives:
            rows = noise.whiten(self._jacobian(x, predicted))
            psi, psi_slope = noise.derivatives(u)
            weights = working_weights(u, psi, psi_slope)
            self._linearised = u, rows, weights
            gram = weights * (rows @ rows.T) if isinstance(weights, float) else rows * weights @ rows.T
            return -(rows @ psi), LocalCurvature(gram)

        value, rounding = readings.loss(u)
        return LocalModel(value, derivatives, rounding)

    def run(self, exact: ParametricPosterior, start: Array) -> Array:
        """A long valley is most often an amplitude that must follow a rate. Solving for the amplitudes at
        every step (variable projection: Golub and Pereyra 1973) costs more a step, but straightens it.
        """
        objective, penalty = exact.of(self), exact.penalty
        problem = DampedProblem(
            self.at if penalty.is_flat else objective.at, objective.constraints, objective.projected, self._acceleration
        )
        x, ended = levenberg_marquardt(problem, start, _PATIENCE)
        if not ended and self._readings.noise.is_normal:
            linear = self.linear_parameters(x) & ~penalty.covered & ~objective.held
            if linear.any():
                best = partial(self.with_best, linear)
                reduced = problem._replace(
                    projected=lambda x: best(problem.projected(x)), acceleration=None, undamped=linear
                )
                x = levenberg_marquardt(reduced, x, _MOST_STEPS)[0]
        return x if ended else levenberg_marquardt(problem, x, _MOST_STEPS)[0]

    def linear_parameters(self, x: Array) -> BoolArray:
        """Parameters in which, all together, the predictions are linear."""
        predict = self._readings.predict
        linear, move, here = np.zeros(len(x), bool), np.zeros(len(x)), predict(x)
        for place, stride in enumerate(self._strides(x)):
            move[place] = stride
            near, far = predict(x + move / 2) - here, predict(x + move) - here
            allowed = 1e2 * self._precision * np.linalg.norm(np.abs(here) + np.abs(far))
            linear[place] = np.linalg.norm(far - 2 * near) <= allowed < np.linalg.norm(far)
            move[place] *= linear[place]
        return linear

    def with_best(self, linear: BoolArray, x: Array) -> Array:
        """`x` with its `linear` parameters at their least-squares values."""
        readings, moves = self._readings, np.diag(self._strides(x))[linear]
        if not len(moves):
            return x
        here = readings.predict(x)
        columns = readings.noise.whiten(np.array([readings.predict(x + move) - here for move in moves])).T
        if not np.isfinite(columns).all():
            return x
        best = x + least_squares(columns, readings.noise.whiten(readings.z - here)) @ moves
        return np.clip(best, self.lower, self.upper)

    def _strides(self, x: Array) -> Array:
        """Long steps that stay within the bounds."""
        size, above, below = np.where(x == 0, 1, np.abs(x)), self.upper - x, x - self.lower
        return np.where(above >= below, np.minimum(size, above / 2), -np.minimum(size, below) / 2)

    def _acceleration(self, move: Array) -> Array:
        u, rows, weights = self._linearised
        return rows @ (weights * (u - self._last_tried - move @ rows))
