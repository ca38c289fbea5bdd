"""The step of a quadratic model whose parameters have bounds, and perhaps kinks."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from maxpost.arrays import Array, BoolArray
from maxpost.solvers.dense import triangle
from maxpost.solvers.descent import Step, newton_step
from maxpost.solvers.local import Curvature
from maxpost.solvers.proximal import proximal_step

# A bound is often singular or flat, as a scale of 0 is. So a step goes only most of the way to it,
# until so few nats are left to gain that the bound itself is worth a try.
_APPROACH = 0.9
_LANDING_NATS = 1e-4


class Terrain(NamedTuple):
    """Bounds, infinite where there is none, and the kinks `rate · |x − centre|`, 0 where there is none."""

    lower: Array
    upper: Array
    rate: Array
    centre: Array

    def kinks(self, x: Array) -> float:
        return float(self.rate @ np.abs(x - self.centre))

    def pressed(self, x: Array, gradient: Array, lower: Array, upper: Array) -> BoolArray:
        """Which parameters are at one of these limits, and would gain nothing by leaving it."""
        rising = gradient + np.where(x >= self.centre, self.rate, -self.rate)
        falling = gradient + np.where(x > self.centre, self.rate, -self.rate)
        pressed: BoolArray = (lower == upper) | ((x <= lower) & (rising >= 0)) | ((x >= upper) & (falling <= 0))
        return pressed


def bounded_step(
    x: Array, gradient: Array, curvature: Curvature, terrain: Terrain, approach: float = _APPROACH
) -> Step:
    """The way to the model's minimum within the bounds."""
    if not ((x > terrain.lower) & (x < terrain.upper)).all():
        free = ~terrain.pressed(x, gradient, terrain.lower, terrain.upper)
        if not free.all():
            direction = np.zeros_like(x)
            rest = Terrain(*(part[free] for part in terrain))
            direction[free], gap = bounded_step(x[free], gradient[free], curvature.among(free), rest, approach)
            return Step(direction, gap)
    if not (np.isfinite(gradient).all() and np.isfinite(curvature.hessian).all()):
        return Step(gradient, np.nan)
    if not len(x):
        return Step(x, 0.0)
    root = curvature.convex_upper()
    step = _open_step(x, gradient, root, terrain.rate, terrain.centre)
    reach = x + step.direction / approach
    if ((reach >= terrain.lower) & (reach <= terrain.upper)).all() or not np.isfinite(step.gap):
        return step
    return _active_set_step(x, gradient, root, terrain, approach)


def _open_step(x: Array, gradient: Array, root: Array, rate: Array, centre: Array) -> Step:
    if rate.any():
        return proximal_step(x, gradient, root.T @ root, rate, centre)
    return newton_step(gradient, lambda vector: lapack.dpotrs(root, vector)[0])


def _active_set_step(x: Array, gradient: Array, root: Array, terrain: Terrain, approach: float) -> Step:
    slope = np.abs(gradient) + terrain.rate
    lower, upper = (
        np.where(slope * np.abs(bound - x) < _LANDING_NATS, bound, x + approach * (bound - x))
        for bound in (terrain.lower, terrain.upper)
    )
    place, held = x.copy(), np.zeros(len(x), bool)
    for _ in range(4 * len(x) + 8):
        move, free = np.zeros_like(x), ~held
        if free.any():
            slope = gradient + root @ (place - x) @ root
            move[free] = _open_step(
                place[free], slope[free], triangle(root[:, free]), terrain.rate[free], terrain.centre[free]
            ).direction
        ahead = np.where(move < 0, lower, upper)
        shares = np.where(move == 0, np.inf, (ahead - place) / move)
        if shares[first := shares.argmin()] < 1:
            place += shares[first] * move
            place[first], held[first] = ahead[first], True
            continue
        place += move
        released = held & ~terrain.pressed(place, gradient + root @ (place - x) @ root, lower, upper)
        if not released.any():
            break
        held[released.argmax()] = False
    whitened = root @ (place - x)
    rise = gradient @ (place - x) + whitened @ whitened / 2 + terrain.kinks(place) - terrain.kinks(x)
    return Step(place - x, -float(rise))
