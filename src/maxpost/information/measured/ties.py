"""Why measurements tie: by rounding, as copies of whole rows, or on a value where they pile up."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.information.measured.variables import Part, joint_codes, totals_by

# A value with this many times the usual rows is one that the variable rests on, such as 0 for no sale.
_PILE = 20
# Values with more rows than this are well counted, even if the rows are copies.
_MOST_COPIES = 30
# A value half way between two goes to the lower, whatever the rounding error.
_PAST_HALF = 0.5001
# Chance would hardly keep so many ties from differing, or lift a correlation by so many standard errors.
_TELLING_TIES, _TELLING_SCORE = 10, 4.0


def without_copies(variable: Sequence[Part], partner: Sequence[Part], counts: IntArray) -> IntArray:
    """The cells' counts, with each row once if the ties of a measurement are copies of whole rows.

    Rows that rounding has tied differ in their partner as often as neighbours do. Copies never differ, and
    would pass for a dependence.
    """
    for part in variable:
        if not part.is_measured or counts.max() == 1:
            continue
        rows, cells = totals_by(part.codes, counts), np.bincount(part.codes)
        tied = rows > 1
        if np.median(rows) >= _MOST_COPIES or np.count_nonzero(cells > 1) > np.count_nonzero(tied) / 100:
            continue
        others = joint_codes(partner, len(counts))
        alone = np.flatnonzero(cells[part.codes] == 1)
        alone = alone[part.codes[alone].argsort()]
        changes = np.count_nonzero(np.diff(others[alone])) / max(len(alone), 1)
        by_chance = 1 - np.sum((np.bincount(others) / len(others)) ** 2)
        if changes <= by_chance / 4 or changes * np.count_nonzero(tied) <= _TELLING_TIES:
            continue
        is_labelled = not any(each.is_measured for each in partner)
        if not _follow_density(counts[alone], others[alone] * is_labelled):
            is_pile = counts > _PILE * np.median(counts)
            return np.where(is_pile, np.rint(counts / counts[~is_pile].mean()), 1).astype(np.int64)
    return counts


def _follow_density(ties: IntArray, groups: IntArray) -> bool:
    """Whether the ties of neighbouring values in a group are alike, as those of rounding are."""
    order = groups.argsort(kind="stable")
    means = np.bincount(groups, np.log(ties)) / np.bincount(groups).clip(1)
    excess = (np.log(ties) - means[groups])[order].round(9)  # equal ties leave only rounding error
    products = excess[1:] * excess[:-1]
    return bool(products.sum() > _TELLING_SCORE * np.sqrt(products @ products))


def rounding_widths(values: Array, ties: IntArray) -> Array:
    """Of the interval that each tied value stands for, which the nearest other value reveals. 0 for the others."""
    gaps = np.pad(np.diff(values), 1, constant_values=np.inf)
    return np.where(ties > 1, np.minimum(gaps[:-1], gaps[1:]), 0)


@np.errstate(all="ignore")
def rounded_alike(part: Part, side: IntArray, counts: IntArray) -> Part:
    """A part of two samples, with the finer one rounded as the coarser is. Else the rounding would tell them apart."""
    if not part.is_measured or part.values.dtype.kind not in "iuf":
        return part
    ties = [np.bincount(part.codes, counts * (side == each), part.size) for each in (0, 1)]
    rates = [each @ (each - 1) / each.sum() ** 2 for each in ties]
    fine, coarse = ties if rates[0] < rates[1] else ties[::-1]
    is_alike = max(rates) < 2 * min(*rates, fine @ coarse / fine.sum() / coarse.sum())
    if is_alike or np.count_nonzero(coarse > 1) < _TELLING_TIES:
        return part
    marks, values = np.flatnonzero(coarse), part.values.astype(float)
    nearest = np.searchsorted(values[marks][:-1] + np.diff(values[marks]) * _PAST_HALF, values)
    widths = rounding_widths(values[marks], coarse[marks].astype(np.int64))[nearest]
    is_covered = np.abs(values - values[marks][nearest]) < widths * _PAST_HALF
    if 3 * fine[is_covered & (coarse == 0)].sum() <= fine[is_covered].sum():
        return part
    return part._replace(codes=np.where(is_covered, marks[nearest], np.arange(part.size))[part.codes])


def piled_value(values: Any, counts: IntArray) -> Any:
    """A value with far more rows than rounding can explain, or None."""
    padded = np.pad(counts, 1, constant_values=1)
    is_pile = (counts > _PILE * np.maximum(padded[:-2], padded[2:])) | (len(counts) == 1)
    return values[is_pile.argmax()] if is_pile.any() else None
