"""Solve x = update(x) for a few logarithms of scales."""

from collections.abc import Callable

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError

_MAX_UPDATES = 300
_LONGEST_LEAP = 2.0


def fixed_point(
    update: Callable[[Array], Array], start: Array, lower: Array, upper: Array, tolerance: float
) -> None:
    """Iterate with Anderson's acceleration, within bounds. The last call of `update` is at the answer.

    An update with a jump across the fixed point is closed in on, and ends at the jump.
    """
    x, radius = np.clip(start, lower, upper), np.inf
    places: list[Array] = []
    pulls: list[Array] = []
    for _ in range(_MAX_UPDATES):
        pull = np.clip(update(x), lower, upper) - x
        if np.abs(pull).max() <= tolerance or radius <= tolerance:
            return
        step = pull
        if places:
            last_step = x - places[-1]
            if pull @ last_step < 0 and np.linalg.norm(pull) > 0.7 * np.linalg.norm(pulls[-1]):
                radius = np.abs(last_step).max() / 2
            moves, changes = x - np.array(places), pull - np.array(pulls)
            step = pull - np.linalg.lstsq(changes.T, pull, rcond=1e-10)[0] @ (moves + changes)
            # A scale on its way to a bound is pulled evenly, and gives the secant nothing to aim at.
            drifting = (pull * last_step > 0) & (np.abs(pull) > 0.9 * np.abs(pulls[-1]))
            step = np.where(drifting, pull + np.clip(2 * last_step, -_LONGEST_LEAP, _LONGEST_LEAP), step)
            if step @ pull <= 0:
                step = pull
        longest = min(radius, max(_LONGEST_LEAP, np.abs(pull).max()))
        places, pulls = [*places, x][-len(x) :], [*pulls, pull][-len(x) :]
        x = np.clip(x + np.clip(step, -longest, longest), lower, upper)
        radius *= 1.2
    raise ConvergenceError(f"The scales still moved by {np.abs(pull).max():.2g} after {_MAX_UPDATES} rounds.")
