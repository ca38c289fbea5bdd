"""The likelihood of readings: z = prediction(x) + noise."""

from abc import abstractmethod
from copy import copy
from dataclasses import replace
from math import sqrt
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from maxpost.arrays import EPSILON, Array
from maxpost.fusion.model.noise import LaplaceNoise, ReadingNoise
from maxpost.parametric.likelihood import ParametricLikelihood, ParametricPosterior
from maxpost.solvers.dense import Cholesky, triangle
from maxpost.solvers.descent import StalledError
from maxpost.solvers.local import Derivatives, LocalCurvature, LocalModel

_SHARPEST_CORNER = 1e-9


class Readings(ParametricLikelihood):
    """Subclasses give the predictions and their Jacobian.

    Attributes:
        z: The readings, less the noise's offset.
        rounding: The typical rounding error of a prediction, in the units of z.
        accuracy: The relative error of the Jacobian.
        observed: Whether the errors come from the whole curvature, and not from the expected one.
    """

    z: Array
    noise: ReadingNoise
    rounding: Array | float = 0.0
    accuracy: float = 64 * EPSILON
    observed: bool = True
    _u_error: float = 0.0

    @abstractmethod
    def predict(self, x: Array) -> Array: ...

    @abstractmethod
    def jacobian(self, x: Array, predicted: Array) -> Array:
        """A row for each parameter."""

    def with_noise(self, noise: ReadingNoise) -> Self:
        changed = copy(self)
        changed.noise = noise
        changed.set_rounding(self.rounding)
        return changed

    def set_rounding(self, rounding: Array | float) -> None:
        conditional = self.noise.scale * (1 if self.noise.upper is None else self.noise.upper.diagonal())
        self.rounding, self._u_error = rounding, sqrt(np.mean(np.square(rounding / conditional)))

    def standardised(self, x: Array) -> Array:
        return self.noise.standardised(self.z, self.predict(x))

    def at(self, x: Array) -> LocalModel:
        predicted = self.predict(x)
        u = self.noise.standardised(self.z, predicted)
        value, noise = self.loss(u)
        return LocalModel(value, lambda: self.derivatives(x, predicted, u, self.jacobian(x, predicted)), noise)

    def loss(self, u: Array) -> tuple[float, float]:
        """The negative log-likelihood and its rounding error."""
        return self.noise.loss(u, self._u_error)

    def derivatives(self, x: Array, predicted: Array, u: Array, jacobian: Array) -> Derivatives:
        rows = self.noise.whiten(jacobian)
        psi, psi_slope = self.noise.derivatives(u)
        weights = working_weights(u, psi, psi_slope)
        shortfall = None
        if not isinstance(psi_slope, float):
            floored = np.where(psi_slope < 0, psi_slope, np.maximum(psi_slope, 1e-8 * weights))
            weights, shortfall = (weights, floored - weights) if psi_slope.min() < 0 else (floored, None)
        plain = self._weighted(rows, weights)
        coupling = self.noise.coupling(psi, rows)
        if shortfall is None and coupling is None and self.is_gauss_newton():
            return -(rows @ psi), plain
        # The rest of the curvature is added in the frame where the root's own is 1, so no digits are lost.
        held = self.lower == self.upper
        whole = plain.plus(held.astype(float), None) if held.any() else plain
        exact = whole.upper()
        frame = whole.convex_upper() if exact is None else exact
        rest = 0 * frame if self.is_gauss_newton() else self.residual_curvature(x, predicted, psi, frame)
        if shortfall is not None:
            framed = solve_triangular(frame, rows, trans="T", check_finite=False)
            rest = rest + framed * shortfall @ framed.T
        if coupling is not None:
            framed = solve_triangular(frame, coupling, trans="T", check_finite=False)
            rest = rest - framed @ framed.T
        factor = Cholesky(np.eye(len(x)) + rest)
        if exact is not None and factor.least_pivot > 1e-12:
            return -(rows @ psi), plain._replace(root=factor.upper @ frame)
        return -(rows @ psi), plain._replace(hessian=frame.T @ rest @ frame)

    def _weighted(self, rows: Array, weights: Array | float) -> LocalCurvature:
        return LocalCurvature(np.zeros((len(rows), len(rows))), triangle((rows * np.sqrt(weights)).T), self.accuracy)

    def information(self, x: Array, local: LocalModel) -> LocalCurvature:
        if self.observed:
            return super().information(x, local)
        return self.curvature(x, predicted := self.predict(x), self.jacobian(x, predicted))

    def curvature(self, x: Array, predicted: Array, jacobian: Array) -> LocalCurvature:
        """The one behind the errors."""
        u = self.noise.standardised(self.z, predicted)
        if self.observed or (weights := self.noise.expected_curvature(u)) is None:
            return self.derivatives(x, predicted, u, jacobian)[1]
        return self._weighted(self.noise.whiten(jacobian), weights)

    def is_gauss_newton(self) -> bool:
        """Whether `residual_curvature` can be left out."""
        return True

    def residual_curvature(self, x: Array, predicted: Array, psi: Array, frame: Array) -> Array:
        """The curvature that comes from the model's second derivatives, in the coordinates `frame @ x`."""
        return np.zeros((len(x), len(x)))

    def minimum(self, objective: ParametricPosterior, start: Array) -> Array:
        if isinstance(self.noise, LaplaceNoise) and not self.noise.rounded:
            return self._sharpened(self.noise, objective, start)
        return self.smooth_minimum(objective, start)

    def smooth_minimum(self, objective: ParametricPosterior, start: Array) -> Array:
        return objective.descend(start)

    def _sharpened(self, noise: LaplaceNoise, objective: ParametricPosterior, start: Array) -> Array:
        """Follow the minimum as the corner of |u| sharpens: in the end it moves in step with the rounding."""
        rounded, x = 1.0, start
        before = None
        while True:
            smooth = self.with_noise(replace(noise, rounded=rounded))
            posterior = objective.of(smooth)
            try:
                found = smooth.minimum(posterior, x) if before is None else posterior.descend(x)
            except StalledError as stall:  # the damped search is slower, but follows a curved crease
                found = smooth.minimum(posterior, x if stall.x is None else posterior.projected(stall.x))
            trend = 0 * x if before is None else found - before
            if rounded < max(2 * _SHARPEST_CORNER, 1e3 * self._u_error):
                break
            before, x, rounded = found, objective.projected(found + trend / 10), rounded / 10
        best = min(found, objective.projected(found + trend / 9), key=lambda end: objective.at(end).value)
        # A median of an even number of readings is one of many optima, and the one that users expect.
        least = objective.at(best)
        return start if objective.at(start).value <= least.value + 64 * EPSILON * abs(least.value) else best


def working_weights(u: Array, psi: Array, psi_slope: Array | float) -> Array | float:
    """Positive stand-ins for the loss's curvature, by which far readings keep a say in the step."""
    return psi_slope if isinstance(psi_slope, float) else np.maximum(psi_slope, np.abs(psi) / (np.abs(u) + 1))
