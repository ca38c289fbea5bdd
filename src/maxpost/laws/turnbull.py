"""The law that censored rows show without any model: Kaplan and Meier's, or with intervals Turnbull's (1976)."""

from math import inf
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray

_MOST_ROUNDS, _CONVERGED = 1000, 1e-7


class Steps(NamedTuple):
    """All the probability lies in the intervals (left, right], of which an exact value's is one digit wide.

    `cumulative` is the probability up to each right end.
    """

    left: Array
    right: Array
    cumulative: Array


def turnbull(lower: Array, upper: Array, weights: Array | None, floor: Array, ceiling: Array) -> Steps:
    """Each row could be seen only in (floor, ceiling]. Callers silence NumPy's warnings."""
    exact = lower == upper
    lower = np.maximum(np.where(exact, just_below(lower), lower), floor)
    upper = np.minimum(upper, ceiling)
    weights = np.ones(len(exact)) if weights is None else weights
    is_truncated = (floor > -inf).any() or (ceiling < inf).any()
    floor, ceiling = np.broadcast_to(floor, len(exact)), np.broadcast_to(ceiling, len(exact))
    # Turnbull's intervals: from a lower end to the next end, where that is an upper one.
    starts, stops = np.unique(lower), np.unique(upper)
    if is_truncated:
        starts, stops = np.union1d(starts, ceiling), np.union1d(stops, floor)
    ahead = stops.searchsorted(starts, "right")
    kept = (ahead < len(stops)) & np.append(ahead[1:] > ahead[:-1], True)
    left, right = starts[kept], stops[ahead[kept]]
    first, beyond = left.searchsorted(lower), right.searchsorted(upper, "right")
    entry, exit_ = left.searchsorted(floor), right.searchsorted(ceiling, "right")

    def spanned(start: IntArray, stop: IntArray, amounts: Array) -> Array:
        """For each interval, the total amount of the rows that reach from `start` to before `stop`."""
        changes = np.bincount(start, amounts, len(left) + 1) - np.bincount(stop, amounts, len(left) + 1)
        return np.cumsum(changes)[:-1]

    ended = beyond - first == 1
    if (exit_ == len(left)).all() and (ended | (beyond == len(left))).all():
        at_risk = spanned(entry, first + ended, weights)
        hazard = np.bincount(first[ended], weights[ended], len(left)) / np.maximum(at_risk, 1e-300)
        return Steps(left, right, np.append(1 - np.cumprod(1 - np.minimum(hazard[:-1], 1)), 1))
    cumulative = np.linspace(0, 1, len(left) + 1)
    for _ in range(_MOST_ROUNDS):
        claimed = spanned(first, beyond, weights / (cumulative[beyond] - cumulative[first]))
        exposed = (
            spanned(entry, exit_, weights / (cumulative[exit_] - cumulative[entry])) if is_truncated else weights.sum()
        )
        mass = np.nan_to_num(np.diff(cumulative) * claimed / exposed, posinf=0)
        last, cumulative = cumulative, np.append(0, np.cumsum(np.maximum(mass, 1e-14)))
        cumulative /= cumulative[-1]
        if np.abs(cumulative - last).max() < _CONVERGED:
            break
    return Steps(left, right, cumulative[1:])


def just_below(values: Array) -> Array:
    below: Array = np.nextafter(values, -inf)
    return below
