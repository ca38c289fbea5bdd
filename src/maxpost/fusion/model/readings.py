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
from maxpost.solvers.local import Curvature, Local, Slopes

_SHARPEST_CORNER = 1e-9


class Readings(ParametricLikelihood):
    """Subclasses give the predictions and their Jacobian.

    Attributes:
        z: The readings, less the noise's offset.
        rounding: The typical rounding error of a prediction, in the units of z.
        accuracy: The relative error of the Jacobian.
    """

    z: Array
    noise: ReadingNoise
    rounding: Array | float = 0.0
    accuracy: float = 64 * EPSILON
    _blur: float = 0.0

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
        self.rounding, self._blur = rounding, sqrt(np.mean(np.square(rounding / conditional)))

    def standardised(self, x: Array) -> Array:
        return self.noise.whiten(self.z - self.predict(x))

    def at(self, x: Array) -> Local:
        predicted = self.predict(x)
        u = self.noise.whiten(self.z - predicted)
        value, noise = self.loss(u)
        return Local(value, lambda: self.slopes(x, predicted, u, self.jacobian(x, predicted)), noise)

    def loss(self, u: Array) -> tuple[float, float]:
        """The negative log-likelihood and its rounding error."""
        return self.noise.loss(u, self._blur)

    def slopes(self, x: Array, predicted: Array, u: Array, jacobian: Array) -> Slopes:
        rows = self.noise.whiten(jacobian)
        pull, bend = self.noise.slopes(u)
        weights = working_weights(u, pull, bend)
        shortfall = None
        if not isinstance(bend, float):
            floored = np.where(bend < 0, bend, np.maximum(bend, 1e-8 * weights))
            weights, shortfall = (weights, floored - weights) if bend.min() < 0 else (floored, None)
        root = triangle((rows * np.sqrt(weights)).T)
        plain = Curvature(np.zeros((len(x), len(x))), root, self.accuracy)
        if shortfall is None and self.is_straight():
            return -(rows @ pull), plain
        # The rest of the curvature is added in the frame where the root's own is 1, so no digits are lost.
        exact = plain.upper()
        frame = plain.convex_upper() if exact is None else exact
        rest = 0 * frame if self.is_straight() else self.bending(x, predicted, pull, frame)
        if shortfall is not None:
            framed = solve_triangular(frame, rows, trans="T", check_finite=False)
            rest = rest + framed * shortfall @ framed.T
        factor = Cholesky(np.eye(len(x)) + rest)
        if exact is not None and factor.least_pivot > 1e-12:
            return -(rows @ pull), plain._replace(root=factor.upper @ frame)
        return -(rows @ pull), plain._replace(hessian=frame.T @ rest @ frame)

    def is_straight(self) -> bool:
        """Whether `bending` can be left out."""
        return True

    def bending(self, x: Array, predicted: Array, pull: Array, frame: Array) -> Array:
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
                found = smooth.minimum(posterior, x if stall.x is None else posterior.settled(stall.x))
            trend = 0 * x if before is None else found - before
            if rounded < max(2 * _SHARPEST_CORNER, 1e3 * self._blur):
                break
            before, x, rounded = found, objective.settled(found + trend / 10), rounded / 10
        best = min(found, objective.settled(found + trend / 9), key=lambda end: objective.at(end).value)
        # A median of an even number of readings is one of many optima, and the one that users expect.
        least = objective.at(best)
        return start if objective.at(start).value <= least.value + 64 * EPSILON * abs(least.value) else best


def working_weights(u: Array, pull: Array, bend: Array | float) -> Array | float:
    """Positive stand-ins for the loss's curvature, by which far readings keep a say in the step."""
    return bend if isinstance(bend, float) else np.maximum(bend, np.abs(pull) / (np.abs(u) + 1))
