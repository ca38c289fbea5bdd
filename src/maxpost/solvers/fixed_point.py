"""Solve x = update(x) for a few logarithms of scales."""

from collections.abc import Callable

import numpy as np

from maxpost.arrays import Array

_ACCELERATED_UPDATES, _MAX_SWEEPS = 40, 25
_LONGEST_LEAP = 2.0


def fixed_point(update: Callable[[Array], Array], start: Array, lower: Array, upper: Array, tolerance: float) -> None:
    """Find it within bounds. The last call of `update` is at the answer.

    Anderson's acceleration is quick, and bracketing one entry at a time is sure. An update that jumps across
    its fixed point ends at the jump. Entries that only trade against each other, along a ridge, are left
    where the sweeps end, with the first entry solved last.
    """

    def pull(x: Array) -> Array:
        return np.clip(update(x), lower, upper) - x

    x, is_found = _accelerated(pull, np.clip(start, lower, upper), lower, upper, tolerance)
    if is_found:
        return
    for _ in range(_MAX_SWEEPS):
        before = x.copy()
        for entry in reversed(range(len(x))):
            x[entry] = _bracketed(pull, x, entry, lower[entry], upper[entry], tolerance)
        if len(x) == 1 or np.abs(x - before).max() <= max(tolerance, 1e-7):
            break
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
    pull_at: Callable[[Array], Array], x: Array, entry: int, lower: float, upper: float, tolerance: float
) -> float:
    """The nearest place, in the direction of its pull, where one entry is no longer pulled."""
    from scipy.optimize import brentq

    known: dict[float, float] = {}

    def pull(value: float) -> float:
        if value not in known:
            known[value] = float(pull_at(np.where(np.arange(len(x)) == entry, value, x))[entry])
        return known[value] if abs(known[value]) > tolerance else 0.0

    near = float(x[entry])
    reach = 2 * pull(near)
    while pull(near):
        far = float(np.clip(near + reach, lower, upper))
        if pull(far) * pull(near) < 0:
            return float(brentq(pull, near, far, xtol=tolerance))
        near, reach = far, float(np.clip(4 * reach, -_LONGEST_LEAP, _LONGEST_LEAP))
    return near
