"""The least of a convex quadratic among vectors whose parts are semidefinite matrices.

It is Newton's method on the forward-backward envelope (Patrinos and Bemporad 2013), which for numbers alone is an
active-set method. Each matrix is given by its coordinates along orthonormal symmetric `units`.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from maxpost.arrays import EPSILON, Array

Part = tuple[slice, Array]
"""Where a matrix lies in the vector, and its units. Every other entry is a number that may not be negative."""

_MAX_STEPS, _MAX_BACKTRACKS = 100, 40
_SUFFICIENT_DECREASE = 1e-4


def projected(x: Array, parts: Sequence[Part]) -> tuple[Array, Array]:
    """The nearest vector in the cone, and its derivative."""
    nearest, derivative = np.maximum(x, 0), np.diag((x > 0).astype(float))
    for span, units in parts:
        values, vectors, _ = lapack.dsyev(units.T @ x[span])
        turned, kept = (vectors.T @ units @ vectors).reshape(len(units), -1), np.maximum(values, 0)
        nearest[span] = turned[:, :: len(values) + 1] @ kept
        ratios = (kept + kept[:, None]) / np.maximum(np.abs(values) + np.abs(values)[:, None], 1e-300)
        derivative[span, span] = (turned * ratios.ravel()) @ turned.T
    return nearest, derivative


def is_inside(x: Array, parts: Sequence[Part]) -> bool:
    x = x.copy()
    for span, units in parts:
        x[span] = -lapack.dpotrf(units.T @ x[span])[1]
    return bool(x.min() >= 0)


def cone_step(x: Array, gradient: Array, curvature: Array, largest: float, parts: Sequence[Part], step: Array) -> Array:
    """From `x` to the minimum in the cone. `step` leads to the minimum without it, and `largest` is the curvature's
    largest eigenvalue.
    """
    if is_inside(x + step, parts):
        return step
    rate, identity = 0.9 / largest, np.eye(len(x))
    contraction = identity - rate * curvature

    def envelope(step: Array) -> tuple[float, Array, Array]:
        slope = gradient + curvature @ step
        nearest, derivative = projected(x + step - rate * slope, parts)
        residual = x + step - nearest
        value = (gradient + slope) @ step / 2 - slope @ residual + residual @ residual / (2 * rate)
        return float(value), residual, derivative

    step = projected(x + step, parts)[0] - x
    value, residual, derivative = envelope(step)
    for _ in range(_MAX_STEPS):
        move = -lapack.dgesv(identity - derivative @ contraction, residual)[2]
        fall = -(contraction @ residual) @ move / rate
        rounding = 16 * EPSILON * (np.abs(x) + np.abs(step)) @ np.abs(gradient + curvature @ step)
        if not fall > rounding + 1e-12 * abs(value):
            break
        for _ in range(_MAX_BACKTRACKS):
            found = envelope(step + move)
            if found[0] <= value - _SUFFICIENT_DECREASE * fall + rounding:
                break
            move, fall = move / 2, fall / 2
        else:
            break
        step, (value, residual, derivative) = step + move, found
    return np.asarray(step - residual)
