"""An interval for the entropy behind some counts.

A few outcomes get the NSB posterior, which keeps to the entropy's bounds. Among more, its prior is too sure that
no long tail goes unseen, and the tail is fitted. Neither posterior can reach the uniform distribution, so a test does.
"""

from functools import partial

import numpy as np
from scipy.special import betaincinv, chdtrc, entr, ndtr, stdtrit

from maxpost.arrays import Array
from maxpost.information.discrete.estimators import each_row
from maxpost.information.discrete.posterior import nsb_moments
from maxpost.information.discrete.unseen import ends_with_unseen

_FEW_OUTCOMES = 5
# A full list of outcomes would hardly lack zeros, where the counts of 1 and 2 foretell this many.
_FORETOLD_ZEROS = 10


def interval_ends(counts: Array, bins: Array, level: float, *, is_open: bool | None) -> Array:
    """The lower and upper end for each row of counts, shape `(rows, 2)`.

    If the list of outcomes `is_open`, any number more may be possible. None leaves that to the counts.
    """
    return each_row(partial(_ends, outside=(1 - level) / 2, is_open=is_open), counts, bins)


def _ends(counts: Array, bins: Array, outside: float, is_open: bool | None) -> tuple[float, float]:
    """`outside` is the probability left beyond each end."""
    never, once, twice = (bins[counts == times].sum() for times in range(3))
    if is_open is None:
        is_open = bool(not never and once * (once - 1) / (2 * (twice + 1)) >= _FORETOLD_ZEROS)
    if is_open:
        counts, bins = counts[counts > 0], bins[counts > 0]
    seen, even = bins[counts > 0].sum(), float(np.log(bins.sum()))
    tail = ndtr(stdtrit(counts @ bins, outside))  # as in Student's test, since the spread is itself unsure
    candidates = []
    if seen <= _FEW_OUTCOMES:
        candidates.append(_credible_ends(np.r_[0, counts], np.r_[is_open, bins], tail))  # one more, if open
    if bins.sum() > _FEW_OUTCOMES or (is_open and once):
        candidates.append(ends_with_unseen(counts, bins, tail, is_open=is_open))
    lower, upper = float(np.min(candidates)), float(np.max(candidates))
    if seen == 1:  # the data are just what a certain outcome would give
        lower = 0.0
    if unseen := float(counts @ bins if is_open else never):
        upper = max(upper, _with_missed_share(counts, bins, unseen, outside))
    if _could_be_uniform(counts, bins, outside):
        upper = max(upper, even)
    if is_open:
        return max(lower, 0), np.inf if once == seen else upper
    return min(max(lower, 0), even), min(upper, even)


def _with_missed_share(counts: Array, bins: Array, unseen: float, outside: float) -> float:
    """The entropy if the largest share that could well go unseen lies evenly on `unseen` outcomes."""
    size = counts @ bins
    shown = float(bins @ entr(counts / size))
    missed = min(-np.expm1(np.log(2 * outside) / size), unseen / (unseen + np.exp(shown)))  # more would lower it
    return float(entr(missed) + entr(1 - missed) + (1 - missed) * shown + missed * np.log(unseen))


def _credible_ends(counts: Array, bins: Array, outside: float) -> tuple[float, float]:
    """From the beta law between the entropy's bounds that has the posterior's mean and variance."""
    most = float(np.log(bins.sum()))
    mean, variance = nsb_moments(counts, bins)
    if not (variance > 0 and 0 < mean < most):
        return min(mean, most), min(mean, most)
    size = mean * (most - mean) / variance - 1
    ends = most * betaincinv(size * mean / most, size * (1 - mean / most), [outside, 1 - outside])
    return ends[0], ends[1]


def _could_be_uniform(counts: Array, bins: Array, outside: float) -> bool:
    """Pearson's test."""
    outcomes = bins.sum()
    expected = counts @ bins / outcomes
    return bool(outcomes == 1 or chdtrc(outcomes - 1, (counts - expected) ** 2 @ bins / expected) > outside)
