"""Readings from several sensors, each with an unknown noise of its own."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import pi
from typing import Any, Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.errors import InputError, NoEstimateError, listed
from maxpost.fusion.model.linear import least_squares
from maxpost.fusion.model.noise import UnknownNoise, loss_rounding
from maxpost.fusion.model.readings import Readings
from maxpost.parametric.solution import ParametricFit

_MOST_FAVOURED = 6  # sensors, whose own best fits are starts
# What a sensor's linearised model leaves of its sum of squares, under which it could be fitted exactly.
_EXACT_SHARE = 1e-16


@dataclass(frozen=True, eq=False, kw_only=True)
class SensorNoise(UnknownNoise):
    """Each sensor's variance is, at every place, the one that fits best.

    The same objective comes of integrating each variance out under its reference prior, so limits that follow it
    allow for the doubt about the noises, as Student's do for one.
    """

    is_normal = False

    codes: IntArray
    labels: tuple[str, ...]

    @classmethod
    def of(cls, sensors: Any, shape: tuple[int, ...], common: UnknownNoise) -> Self:
        import pandas as pd

        given = np.asarray(sensors)
        if given.squeeze().shape != tuple(length for length in shape if length != 1):
            raise InputError(f"sensors has shape {given.shape}, and z has {shape}. Give a label for each reading.")
        codes, labels = pd.factorize(given.reshape(-1), sort=True)
        if codes.min() < 0:
            raise InputError(f"sensors[{codes.argmin()}] is missing. Label that reading, or leave it out.")
        if len(names := tuple(map(str, labels))) > len(set(names)):
            raise InputError(f"sensors has labels that read alike, among {listed(names)}. Give them all one type.")
        return cls(**vars(common), codes=codes, labels=names)

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes).astype(float)

    def sums(self, values: Array) -> Array:
        return np.bincount(self.codes, values).astype(float, copy=False)

    def _variances(self, u: Array) -> Array:
        return self.sums(u * u) / self.sizes + self.floor / self.count

    def loss(self, u: Array, u_error: float) -> tuple[float, float]:
        variances = self._variances(u)
        loss = float(self.sizes @ (np.log(2 * pi * variances) + 1)) / 2 + self.log_scales
        return loss, loss_rounding(self.count, self.count, u_error / np.sqrt(variances.min()))

    def derivatives(self, u: Array) -> tuple[Array, Array]:
        precisions = (1 / self._variances(u))[self.codes]
        return u * precisions, precisions

    def coupling(self, psi: Array, rows: Array) -> Array:
        return np.array([self.sums(row * psi) * np.sqrt(2 / self.sizes) for row in rows])

    def as_normal(self) -> UnknownNoise:
        return UnknownNoise(count=self.count, scale=self.scale, log_scales=self.log_scales, floor=self.floor)


def favoured_starts(readings: Readings, noise: SensorNoise, x: Array) -> list[Array]:
    """Sensors that disagree make a mode each. From least squares at `x`, the own fits of those that gain most."""
    predicted = readings.predict(x)
    u, rows = noise.standardised(readings.z, predicted), noise.whiten(readings.jacobian(x, predicted))
    if not np.isfinite(rows).all():
        return []
    rows = rows * (readings.lower < readings.upper)[:, None]
    moves, left = [], np.empty(len(noise.labels))
    for sensor, own in enumerate(np.split(np.argsort(noise.codes), np.cumsum(noise.sizes[:-1]).astype(int))):
        moves.append(least_squares(rows[:, own].T, u[own]))
        left[sensor] = np.square(u[own] - moves[-1] @ rows[:, own]).sum()
    squares = noise.sums(u * u)
    _refuse_exact(noise, left, _EXACT_SHARE * squares)
    gains = noise.sizes * np.log(squares / left)
    return [x + moves[sensor] for sensor in np.argsort(-gains, kind="stable")[:_MOST_FAVOURED]]


def with_sensor_noises(solution: ParametricFit, readings: Readings) -> tuple[ParametricFit, Array, Array]:
    """Each sensor's sd and its degrees of freedom, its readings less their leverage; and errors that allow for that."""
    noise, mode = readings.noise, solution.mode
    assert isinstance(noise, SensorNoise)
    predicted = readings.predict(mode.x)
    u = noise.standardised(readings.z, predicted)
    _refuse_exact(noise, squares := noise.sums(u * u), 0)
    rows = noise.whiten(readings.jacobian(mode.x, predicted))[mode.free] * np.sqrt(noise.derivatives(u)[1])
    # In the frame of the estimate's own root, the sum with the prior's curvature is well conditioned.
    framed, prior = mode.root.T @ rows, solution.penalty.hessian(mode.x)[mode.free][:, mode.free]
    inverse = np.linalg.pinv(framed @ framed.T + mode.root.T @ prior @ mode.root, hermitian=True)
    leverages = noise.sums((inverse @ framed * framed).sum(axis=0))
    df = np.maximum(noise.sizes - leverages, 1)
    inflation = 1 + leverages @ (noise.sizes / df - 1) / max(len(mode.root), 1)
    return replace(solution, mode=mode._replace(root=mode.root * np.sqrt(inflation))), np.sqrt(squares / df), df


def _refuse_exact(noise: SensorNoise, squares: Array, least: Array | float) -> None:
    if (exact := squares <= least + noise.floor * noise.sizes / noise.count).any():
        labels = np.array(noise.labels)[exact].tolist()
        raise NoEstimateError(
            f"The model can fit every reading of the sensor{'s' * (len(labels) > 1)} {listed(labels)} exactly, which "
            "would make that noise 0. Give such a sensor another's label, or state each reading's noise with noise=.",
            labels,
        )
