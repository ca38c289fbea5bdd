"""From times and strata to the event times at which each row is at risk."""

from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray, IntArray
from maxpost.tables.codes import factorize, reordered

# Times that differ by less than this share of their size, and of the range of all, are one time. It is the rounding
# of a day that was found as the difference of two dates in years.
_SAME_TIME = 1e-10


class Timeline(NamedTuple):
    """The distinct times with events, stratum by stratum. A row is at risk at those from `begin` to before `end`.

    Attributes:
        merged: How many times were taken as equal to the one before.
    """

    times: Array
    strata: IntArray
    begin: IntArray
    end: IntArray
    merged: int = 0

    def at_risk(self, weights: Array) -> Array:
        """The sum over the rows at risk at each time, of weights that are about alike."""
        entering, leaving = (np.bincount(each, weights, len(self.times) + 1) for each in (self.begin, self.end))
        return np.asarray((leaving - entering)[:0:-1].cumsum()[::-1])

    def of_last(self, weights: Array) -> Array:
        """The sum over the rows that are last at risk at each time."""
        return np.asarray(np.bincount(self.end, weights, len(self.times) + 1)[1:], float)


def timeline(time: Array, is_event: BoolArray, entry: Array | None, strata: IntArray | None) -> Timeline:
    keys, times = _ranked(time if entry is None else np.concatenate([time, entry]))
    is_new = np.concatenate([[True], np.diff(times) > _tolerances(times)])
    if merged := len(times) - int(np.count_nonzero(is_new)):
        keys, times = (is_new.cumsum() - 1).take(keys), times[is_new]
    distinct: IntArray = np.arange(len(times))
    if strata is not None:
        keys, distinct = _ranked(keys + len(times) * np.tile(strata.astype(np.intp), len(keys) // len(time)))
    has_event = np.zeros(len(distinct), bool)
    has_event[keys[: len(time)][is_event]] = True
    own_strata, own_times = np.divmod(distinct[has_event], len(times))
    reached = has_event.cumsum().take(keys)
    begin, end = reached[len(time) :], reached[: len(time)]
    if entry is None and strata is not None:
        counts = np.bincount(own_strata, minlength=strata.max() + 1)
        begin = (counts.cumsum() - counts).take(strata)
    elif entry is None:
        begin = np.zeros(len(time), np.intp)
    return Timeline(times[own_times], own_strata, begin, end, merged)


def rounded_up(times: Array, known: Array) -> Array:
    """Past any of the sorted `known` times that they equal but for rounding."""
    return times + _tolerances(known, times)


def _tolerances(ordered: Array, times: Array | None = None) -> Array:
    sizes = np.abs(ordered[1:] if times is None else times)
    return np.asarray(np.maximum(_SAME_TIME * np.minimum(sizes, ordered[-1] - ordered[0]), 16 * EPSILON * sizes))


def _ranked(values: Array | IntArray) -> tuple[IntArray, Any]:
    """Each value's place among the sorted distinct ones, and those. Some of them may be unused."""
    codes, distinct = factorize(values)
    if (distinct[1:] > distinct[:-1]).all():
        return codes.astype(np.intp, copy=False), distinct
    return reordered(codes, distinct, np.argsort(distinct))
