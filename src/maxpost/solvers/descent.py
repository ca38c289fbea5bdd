"""The one descent loop. An objective proposes each step; this decides how far to go and when to stop."""

from collections.abc import Callable
from math import inf, isfinite
from typing import NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array
from maxpost.errors import ConvergenceError

PROMISED_NATS = 1e-6
"""How far from the optimum a returned estimate may be."""

TO_ROUNDING = 1e-19
"""A tolerance that asks for every digit, for objectives that are cheap to evaluate."""

_SUFFICIENT_DECREASE = 1e-4
_MAX_BACKTRACKS = 60
# A step that gains this many times what it expected was too short, as on the way down an exponential.
_TIMID = 1.25
# A shortened step that gains this share of what it expected has not yet felt what stopped the full one.
_UNHINDERED = 0.9


class Step(NamedTuple):
    """The way to the minimum of a local model, and the nats that the model expects to gain."""

    direction: Array
    gap: float


class Point(NamedTuple):
    """An objective at one place. `step` is called only if the place is accepted.

    `value` is infinite or NaN outside the domain. `noise` is the rounding error of `value`, where that
    is more than its size alone implies.
    """

    value: float
    step: Callable[[], Step]
    noise: float = 0.0


class Optimum(NamedTuple):
    """The last place evaluated, and the step that was too small to be worth evaluating."""

    x: Array
    value: float
    step: Step
    shrinkage: float = 0.0
    """The share of the gap that the step before it left."""


class Accepted(NamedTuple):
    """The end of a line search, at `length` times the step."""

    x: Array
    point: Point
    length: float


Objective = Callable[[Array], Point]


class StalledError(ConvergenceError):
    """The descent ended early, at `x`. The caller, which knows the names, adds the diagnosis."""

    def __init__(self, message: str, x: Array | None = None) -> None:
        super().__init__(message)
        self.x = x


def newton_step(gradient: Array, solve: Callable[[Array], Array]) -> Step:
    """The step of a quadratic model; `solve` applies the inverse of its curvature."""
    direction = -solve(gradient)
    return Step(direction, -float(gradient @ direction) / 2)


def minimise(
    objective: Objective,
    start: Array,
    *,
    tolerance: float = TO_ROUNDING,
    max_steps: int = 200,
    slowest_rate: float = inf,
    negligible: float = PROMISED_NATS / 100,
    foresight: bool = False,
    is_convex: bool = False,
) -> Optimum:
    """Descend until the gap is under `tolerance` nats, or is `negligible` and no longer falls quickly.

    A gap in nats has no units, so the scale of a parameter cannot affect stopping. A small gap does not
    prove that a minimum exists: it also vanishes along a slope that flattens for ever.

    A caller with a better method in reserve sets `slowest_rate`: the descent stalls as soon as two
    steps together leave more than that share of the gap. A caller that takes the last step without
    looking, and knows that the gap shrinks steadily, sets `foresight`: the tolerance then applies to the
    gap expected after that step. `is_convex` allows a search for walls, as in `line_search`.
    """
    x, point = start, objective(start)
    if not isfinite(point.value):
        raise StalledError("The objective is not finite at the starting values.", x)
    last_gap = gap_before_last = inf
    timid_steps = cut_steps = 0
    for _ in range(max_steps):
        step = point.step()
        noise = point.noise + 16 * EPSILON * abs(point.value)
        if not isfinite(step.gap) or step.gap < -max(noise, PROMISED_NATS):
            raise StalledError("The curvature of the objective gives no way down.", x)
        shrinkage = 1.0
        if foresight and last_gap < inf:  # three times the worse of the last two, since one can be luck
            shrinkage = min(max(3 * step.gap / last_gap, 3 * last_gap / gap_before_last, 1e-4), 1)
        if step.gap * shrinkage <= tolerance or gap_before_last / 10 < step.gap <= max(negligible, noise):
            return Optimum(x, point.value, step, step.gap / last_gap)
        is_nearly_there = step.gap < min(100 * tolerance, gap_before_last / 2)
        if step.gap > slowest_rate * gap_before_last and not is_nearly_there:
            raise StalledError(f"Progress is slow, about {step.gap:.2g} nats from the optimum.", x)
        accepted = line_search(objective, x, point.value, noise, step, to_wall=is_convex and cut_steps > 1)
        if accepted is None:
            if step.gap <= max(PROMISED_NATS, noise):
                return Optimum(x, point.value, step, step.gap / last_gap)
            raise StalledError(f"No step gains anything, about {step.gap:.2g} nats from the optimum.", x)
        cut_steps = cut_steps + 1 if accepted.length < 1 else 0
        timid_steps = timid_steps + 1 if point.value - accepted.point.value > max(_TIMID * step.gap, 10 + noise) else 0
        x, point = _stretched(objective, x, *accepted[:2]) if timid_steps > 2 else accepted[:2]
        last_gap, gap_before_last = step.gap, last_gap
    raise StalledError(f"About {last_gap:.2g} nats remain after {max_steps} steps.", x)


def _stretched(objective: Objective, origin: Array, x: Array, point: Point) -> tuple[Array, Point]:
    """Double the step while doubling it twice still gains a nat, so that it stays short of the minimum."""
    ahead = objective(2 * x - origin)
    for _ in range(_MAX_BACKTRACKS):
        if not -inf < ahead.value < point.value:
            break
        further = objective(4 * x - 3 * origin)
        if not -inf < further.value < ahead.value - 1:
            break
        x, point, ahead = 2 * x - origin, ahead, further
    return x, point


def line_search(
    objective: Objective, x: Array, value: float, noise: float, step: Step, *, to_wall: bool = False
) -> Accepted | None:
    """Backtrack to a sufficient decrease from `value`, within `noise`. None if there is none.

    A far row is a wall, of which the curvature shows nothing until it is reached, so backtracking only creeps up
    to it. With `to_wall`, bisection goes on to where it is felt (Goldstein's condition).
    """
    length, too_long, accepted = 1.0, 1.0, None
    for _ in range(_MAX_BACKTRACKS * (1 + to_wall)):
        trial = x + length * step.direction
        if length < 1 and np.array_equal(trial, x if accepted is None else accepted.x):
            break
        point = objective(trial)
        rise, expected_fall = point.value - value - noise, 2 * length * step.gap
        if isfinite(rise) and rise <= -_SUFFICIENT_DECREASE * length * step.gap:
            accepted = Accepted(trial, point, length)
            is_felt = rise > -_UNHINDERED * expected_fall * (1 - length / 2) - noise / 2
            if not to_wall or is_felt or too_long - length < EPSILON * length:
                break
        else:
            too_long = length
        if accepted is not None:
            length = (accepted.length + too_long) / 2
        else:
            # The minimum of the parabola through both values and the first slope.
            shrink = expected_fall / (2 * (rise + expected_fall)) if isfinite(rise) else 0.25
            length *= min(max(shrink, 0.1), 0.5)
    return accepted
