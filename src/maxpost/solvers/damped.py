"""Levenberg and Marquardt's search, for a start so far off that Newton's direction is useless."""

from collections.abc import Callable
from math import inf, isfinite
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.solvers.bounded import Constraints, bounded_step
from maxpost.solvers.dense import Cholesky
from maxpost.solvers.descent import newton_step
from maxpost.solvers.local import LocalCurvature, LocalModel

_CLOSE_NATS, _NEAR_NATS = 1e-9, 1e-3
_FIRST_DAMPING, _LEAST_DAMPING = 1e-3, 1e-15
_SHARPEST_TURN = 0.5


class DampedProblem(NamedTuple):
    """What a damped search needs to know.

    Attributes:
        projected: Where a trial really goes: within the bounds, with the `undamped` parameters at their best.
        acceleration: The change of gradient due to the model's second derivatives over the last move tried. It turns
            the step along a curved valley, and refuses one that leaps onto a plateau (Transtrum and Sethna 2012).
    """

    at: Callable[[Array], LocalModel]
    constraints: Constraints
    projected: Callable[[Array], Array]
    acceleration: Callable[[Array], Array] | None = None
    undamped: BoolArray | bool = False


def levenberg_marquardt(problem: DampedProblem, start: Array, max_steps: int) -> tuple[Array, bool]:
    """Where damped steps lead, and whether they ended by themselves. The caller finishes, and verifies."""
    x, here = start, problem.at(start)
    if not isfinite(here.value):
        return x, True
    damping, scale, last_gap = _FIRST_DAMPING, np.zeros(len(x)), inf
    shares = np.eye(len(x)) * np.where(problem.undamped, 1e-12, 1)
    is_open = not (problem.constraints.rate.any() or np.isfinite(problem.constraints[:2]).any())
    for _ in range(max_steps):
        gradient, curvature = here.derivatives()
        matrix = curvature.dense()
        # A parameter whose effect fades is held by the memory of it, or it would run off.
        scale = np.maximum(scale / 2, np.abs(matrix.diagonal()))
        scaling = shares * (scale + (scale == 0))
        floor, refusals = max(_CLOSE_NATS, here.noise), 0
        while True:
            damped = matrix + damping * scaling
            factor = Cholesky(damped)
            if is_open and factor.least_pivot:
                direction, gap = newton_step(gradient, factor.solve)
            else:
                direction, gap = bounded_step(x, gradient, LocalCurvature(damped), problem.constraints)
            if not floor < gap < inf:
                if refusals or not gap <= floor:
                    return x, True
                if damping <= _LEAST_DAMPING:
                    trial = problem.projected(x + direction)
                    return (trial if problem.at(trial).value <= here.value + floor else x), True
                damping = _LEAST_DAMPING
                continue
            trial = problem.projected(x + direction)
            there = problem.at(trial)
            as_expected = 0.9 * gap < here.value - there.value < 1.5 * gap
            if problem.acceleration and there.value < inf and factor.least_pivot and not as_expected:
                turn = -factor.solve(problem.acceleration(trial - x))
                if not scale @ turn**2 <= _SHARPEST_TURN**2 * (scale @ direction**2):
                    there = here
                elif here.value - there.value < 0.75 * gap:
                    turned = problem.projected(trial + turn)
                    if (beside := problem.at(turned)).value < there.value:
                        trial, there = turned, beside
            if (gain := (here.value - there.value) / gap) > 1e-3:
                break
            refusals += 1
            damping *= 2 + refusals
        # Where this curvature makes the last digits slow to come, the caller's exact one is quicker.
        slow = last_gap / 30 < gap < _NEAR_NATS
        if there.value == -inf or (slow and bounded_step(x, gradient, curvature, problem.constraints).gap < _NEAR_NATS):
            return trial, True
        x, here, last_gap = trial, there, gap
        if gain > 0.5:
            damping = max(damping / (3 if refusals else 10), _LEAST_DAMPING)
    return x, False
