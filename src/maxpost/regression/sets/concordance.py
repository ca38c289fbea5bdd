"""Harrell's concordance: how often an event has a higher predictor than a row that it was chosen over."""

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.regression.sets.interface import Sets

# Predictors that differ by less than this share of the largest are equal: a product rounds equal rows differently.
_SAME = 1e-12


def concordance(sets: Sets, eta: Array) -> float:
    """Equal predictors count a half. Events at one time are not compared. NaN if no two rows are.

    A row's weight is added where it becomes a rival, and taken off where it stops being one. So the rivals below an
    event are the sum of the entries that come earlier both in time and in the order of the predictors.
    """
    line, order = sets.line, np.argsort(eta)
    gaps = np.diff(eta[order], prepend=-np.inf)
    ranks, weights = (gaps > _SAME * np.abs(eta).max()).cumsum(), sets.weighted(np.ones(len(eta)))[order]
    begin, end, has_equals = line.begin[order], line.end[order], ranks[-1] < len(eta)
    is_event = (sets.events[order] > 0) & (end > begin)
    is_rival = end - is_event > begin
    # Each row has up to three entries: its event, and the two ends of its time as a rival.
    kept = np.column_stack([is_event, is_rival, is_rival])
    times = np.column_stack([2 * end - 1, 2 * begin, 2 * (end - is_event)])[kept]
    signed = np.column_stack([weights, weights, -weights])[kept]
    ranks = np.broadcast_to(ranks[:, None], kept.shape)[kept]
    is_asked = (times & 1) == 1
    by_time = np.bincount(times >> 1, signed * ~is_asked, len(line.times) + 1).cumsum()
    compared = float(signed[is_asked] @ by_time[times[is_asked] >> 1])
    if not compared > 0:
        return np.nan
    equal = 0.0
    if has_equals:
        # Among equal predictors, the order of time makes each event count all its rivals.
        order = np.argsort(ranks * (2 * len(line.times) + 2) + times)
        times, signed, is_asked = times[order], signed[order], is_asked[order]
        equal = float(signed[is_asked] @ (signed * ~is_asked).cumsum()[is_asked])
    return (_pairs_in_order(times, signed) - equal / 2) / compared


def _pairs_in_order(times: IntArray, weights: Array) -> float:
    """The sum of the weights' products, over the pairs of an even time and a greater odd one that comes after it.

    Each pair is counted at the highest bit in which its times differ, while a stable partition by each bit keeps
    together the entries that agree so far. That takes n·log(times) steps.
    """
    times, total = times.astype(np.uint32 if times.max() < 2**32 else np.uint64), 0.0
    for bit in reversed(range(int(times.max()).bit_length())):
        prefixes = times >> (bit + 1)
        is_high, is_odd = (times & (1 << bit)) > 0, (times & 1) > 0
        lower, asked = weights * ~(is_high | is_odd), weights * (is_high & is_odd)
        running = lower.cumsum()
        firsts = np.flatnonzero(prefixes[1:] != prefixes[:-1]) + 1
        total += asked @ running - (np.add.reduceat(asked, firsts) @ running[firsts - 1] if len(firsts) else 0)
        order = np.concatenate([np.flatnonzero(~is_high), np.flatnonzero(is_high)])
        times, weights = times.take(order), weights.take(order)
    return float(total)
