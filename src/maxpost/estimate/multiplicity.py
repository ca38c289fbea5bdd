"""Tests and limits that hold for a whole family of comparisons at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from maxpost.arrays import Array, IntArray
from maxpost.errors import unknown
from maxpost.estimate.delta import Derived
from maxpost.laws.studentised_range import range_quantile, range_tail

if TYPE_CHECKING:
    import pandas as pd

_ADJUSTMENTS = ("tukey", "holm", "none")


def checked_adjustment(adjust: object) -> str:
    if (name := "none" if adjust is None else str(adjust).lower()) not in _ADJUSTMENTS:
        raise unknown("adjustment", adjust, _ADJUSTMENTS)
    return name


def adjusted(found: Derived, families: IntArray, adjust: str | None, level: float, index: Any) -> pd.DataFrame:
    """Each row of `families` has the places of all the pairs of some means. A pair without a test does not count.

    Holm's steps have no limits of their own, so Bonferroni's go with them.
    """
    table, method = found.table(index, level), checked_adjustment(adjust)
    if method == "none" or families.shape[1] == 1:
        return table
    plain, counts = table["p"].to_numpy(), np.empty(len(table))
    counts[families] = np.isfinite(plain[families]).sum(axis=1, keepdims=True).clip(1)
    if method == "holm":
        pvalues, criticals = _holm(plain, families, counts), -stdtrit(found.df, (1 - level) / (2 * counts))
    else:
        pvalues, criticals = np.full((2, len(plain)), np.nan)
        # From the plain p-value, which may know more than the statistic does.
        statistics = np.abs(found.statistics())
        if found.known_pvalues is not None:
            statistics = np.where(np.isnan(found.known_pvalues), statistics, -stdtrit(found.df, plain / 2))
        for count in np.unique(counts):
            own, n_means = (counts == count) & (found.df > 0), int(np.ceil((1 + np.sqrt(1 + 8 * count)) / 2))
            pvalues[own] = range_tail(np.sqrt(2) * statistics[own], n_means, found.df[own])
            criticals[own] = range_quantile(1 - level, n_means, found.df[own]) / np.sqrt(2)
    lower, upper = found.limits(level, criticals).T
    return table.assign(lower=np.minimum(lower, table["lower"]), upper=np.maximum(upper, table["upper"]), p=pvalues)


def _holm(plain: Array, families: IntArray, counts: Array) -> Array:
    ranked, found = np.take_along_axis(families, np.argsort(plain[families]), axis=1), np.empty(len(plain))
    found[ranked] = np.maximum.accumulate(plain[ranked] * (counts[ranked] - np.arange(families.shape[1])), axis=1)
    return np.minimum(found, 1)
