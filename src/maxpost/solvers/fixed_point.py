"""Solve x = update(x) for a few logarithms of scales."""

from collections.abc import Callable

import numpy as np

from maxpost.arrays import Array
from maxpost.solvers.descent import StalledError

_ACCELERATED_UPDATES, _MAX_SWEEPS = 40, 60
# The cosine between two sweeps' moves, above which they are on a ridge.
_STRAIGHT = 0.999
_LONGEST_LEAP = 2.0


def fixed_point(
    update: Callable[[Array], Array],
    start: Array,
    lower: Array,
    upper: Array,
    tolerance: float,
    enough: Array | float = 0.0,
) -> None:
    """Find it within bounds, or raise `StalledError`. The last call of `update` is at the answer.

    Anderson's acceleration is quick, and bracketing one entry at a time is sure. An update that jumps across
    its fixed point ends at the jump. Entries that trade against each other, along a ridge, make sweeps slow, so
    a move that repeats is followed as far as it is pulled. When they run out, each entry's last move, or else its
    pull, must be no more than `enough`.
    """

    def pull(x: Array) -> Array:
        updated = update(x)
        if np.isnan(updated).any():
            raise StalledError("A scale's update is not a number.")
        return np.clip(updated, lower, upper) - x

    x, is_found = _accelerated(pull, np.clip(start, lower, upper), lower, upper, tolerance)
    if is_found:
        return
    last_move = np.zeros(len(x))
    for sweep in range(1, _MAX_SWEEPS + 1):
        before = x
        for axis in np.eye(len(x))[::-1]:
            x = _bracketed(pull, x, axis, lower, upper, tolerance)
        moved = np.abs(x - before).max()
        if len(x) == 1 or moved <= max(tolerance, 1e-7):
            break
        if sweep == _MAX_SWEEPS and (np.minimum(np.abs(x - before), np.abs(pull(x))) > enough).any():
            raise StalledError(f"After {sweep} sweeps a scale still changes by {moved:.2g} of itself.")
        move = (x - before) / np.linalg.norm(x - before)
        if sweep < _MAX_SWEEPS and move @ last_move > _STRAIGHT:
            x, move = _bracketed(pull, x, move, lower, upper, tolerance), 0 * move
        last_move = move
    update(x)


def _accelerated(
    pull_at: Callable[[Array], Array], x: Array, lower: Array, upper: Array, tolerance: float
) -> tuple[Array, bool]:
    """The fixed point, or else the place that was pulled least."""
    places: list[Array] = []
    pulls: list[Array] = []
    best, least = x, np.inf
    for _ in range(_ACCELERATED_UPDATES if len(x) > 1 else _ACCELERATED_UPDATES // 3):
        step = pull = pull_at(x)
        if (size := np.abs(pull).max()) <= tolerance:
            return x, True
        if size < least:
            best, least = x, size
        if places:
            moves, changes, last_step = x - np.array(places), pull - np.array(pulls), x - places[-1]
            step = pull - np.linalg.lstsq(changes.T, pull, rcond=1e-10)[0] @ (moves + changes)
            # A scale on its way to a bound is pulled evenly, and gives the secant nothing to aim at.
            drifting = (pull * last_step > 0) & (np.abs(pull) > 0.9 * np.abs(pulls[-1]))
            step = np.where(drifting, pull + np.clip(2 * last_step, -_LONGEST_LEAP, _LONGEST_LEAP), step)
            if step @ pull <= 0:
                step = pull
        longest = max(_LONGEST_LEAP, size)
        places, pulls = [*places, x][-len(x) :], [*pulls, pull][-len(x) :]
        x = np.clip(x + np.clip(step, -longest, longest), lower, upper)
    return best.copy(), False


def _bracketed(
    pull_at: Callable[[Array], Array], x: Array, axis: Array, lower: Array, upper: Array, tolerance: float
) -> Array:
    """The nearest place along an axis, in the direction of its pull, where there is no longer any along it."""
    from scipy.optimize import brentq

    known: dict[float, float] = {}
    ends = np.sort(np.array([lower - x, upper - x])[:, axis != 0] / axis[axis != 0], axis=0)

    def pull(length: float) -> float:
        if length not in known:
            known[length] = float(pull_at(x + length * axis) @ axis)
        return known[length] if abs(known[length]) > tolerance else 0.0

    near, reach = 0.0, 2 * pull(0.0)
    while pull(near) and (far := float(np.clip(near + reach, ends[0].max(), ends[1].min()))) != near:
        if pull(far) * pull(near) < 0:
            near = float(brentq(pull, near, far, xtol=tolerance))
            break
        near, reach = far, float(np.clip(4 * reach, -_LONGEST_LEAP, _LONGEST_LEAP))
    return np.clip(x + near * axis, lower, upper)
