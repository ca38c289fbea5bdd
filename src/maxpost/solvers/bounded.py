"""The step of a quadratic model with bounds, and perhaps kinks, by an active set (Stark and Parker 1995)."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from maxpost.arrays import Array, BoolArray
from maxpost.solvers.dense import triangle
from maxpost.solvers.descent import Step, newton_step
from maxpost.solvers.local import LocalCurvature
from maxpost.solvers.proximal import proximal_step

# A bound is often singular or flat, as a scale of 0 is. So a step goes only most of the way to it,
# until so few nats are left to gain that the bound itself is worth a try (the fraction-to-boundary rule).
_APPROACH = 0.9
_LANDING_NATS = 1e-4


class Constraints(NamedTuple):
    """Bounds, infinite where there is none, and the kinks `rate · |x − centre|`, 0 where there is none."""

    lower: Array
    upper: Array
    rate: Array
    centre: Array

    def kinks(self, x: Array) -> float:
        return float(self.rate @ np.abs(x - self.centre))

    def active(self, x: Array, gradient: Array, lower: Array, upper: Array) -> BoolArray:
        """Which parameters are at one of these limits, and would gain nothing by leaving it."""
        rising = gradient + np.where(x >= self.centre, self.rate, -self.rate)
        falling = gradient + np.where(x > self.centre, self.rate, -self.rate)
        active: BoolArray = (lower == upper) | ((x <= lower) & (rising >= 0)) | ((x >= upper) & (falling <= 0))
        return active


def bounded_step(
    x: Array, gradient: Array, curvature: LocalCurvature, constraints: Constraints, approach: float = _APPROACH
) -> Step:
    """The way to the model's minimum within the bounds."""
    if not ((x > constraints.lower) & (x < constraints.upper)).all():
        free = ~constraints.active(x, gradient, constraints.lower, constraints.upper)
        if not free.all():
            direction = np.zeros_like(x)
            rest = Constraints(*(part[free] for part in constraints))
            direction[free], gap = bounded_step(x[free], gradient[free], curvature.among(free), rest, approach)
            return Step(direction, gap)
    if not (np.isfinite(gradient).all() and np.isfinite(curvature.hessian).all()):
        return Step(gradient, np.nan)
    if not len(x):
        return Step(x, 0.0)
    root = curvature.convex_upper()
    step = _open_step(x, gradient, root, constraints.rate, constraints.centre)
    reach = x + step.direction / approach
    if ((reach >= constraints.lower) & (reach <= constraints.upper)).all() or not np.isfinite(step.gap):
        return step
    return _active_set_step(x, gradient, root, constraints, approach)


def _open_step(x: Array, gradient: Array, root: Array, rate: Array, centre: Array) -> Step:
    if rate.any():
        return proximal_step(x, gradient, root.T @ root, rate, centre)
    return newton_step(gradient, lambda vector: lapack.dpotrs(root, vector)[0])


def _active_set_step(x: Array, gradient: Array, root: Array, constraints: Constraints, approach: float) -> Step:
    slope = np.abs(gradient) + constraints.rate
    lower, upper = (
        np.where(slope * np.abs(bound - x) < _LANDING_NATS, bound, x + approach * (bound - x))
        for bound in (constraints.lower, constraints.upper)
    )
    place, held = x.copy(), np.zeros(len(x), bool)
    for _ in range(4 * len(x) + 8):
        move, free = np.zeros_like(x), ~held
        if free.any():
            slope = gradient + root @ (place - x) @ root
            move[free] = _open_step(
                place[free], slope[free], triangle(root[:, free]), constraints.rate[free], constraints.centre[free]
            ).direction
        ahead = np.where(move < 0, lower, upper)
        shares = np.where(move == 0, np.inf, (ahead - place) / move)
        if shares[first := shares.argmin()] < 1:
            place += shares[first] * move
            place[first], held[first] = ahead[first], True
            continue
        place += move
        released = held & ~constraints.active(place, gradient + root @ (place - x) @ root, lower, upper)
        if not released.any():
            break
        held[released.argmax()] = False
    whitened = root @ (place - x)
    rise = gradient @ (place - x) + whitened @ whitened / 2 + constraints.kinks(place) - constraints.kinks(x)
    return Step(place - x, -float(rise))
