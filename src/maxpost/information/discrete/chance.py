"""What the plug-in mutual information comes to where there is nothing to find."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from maxpost.arrays import IntArray

# A bias below this, in nats, misleads nobody, even where it is the whole figure.
_SLIGHT_BIAS = 0.05


def tolerated_bias(figure: float) -> float:
    """More than this, in nats, and a plug-in figure is mostly chance."""
    return max(figure / 2, _SLIGHT_BIAS)


def is_mostly_chance(information: float, rows: IntArray, columns: IntArray) -> bool:
    """Whether chance alone would give half of this plug-in figure, in a table with these margins."""
    limit = tolerated_bias(information)
    most = np.log1p((len(rows) - 1) * (len(columns) - 1) / rows.sum())  # Paninski (2003)
    return bool(most > limit and chance_information(_evened(rows), _evened(columns)) > limit)


def _evened(counts: IntArray) -> IntArray:
    """Counts within a factor of two all take their mean, since the work grows with the distinct counts."""
    octaves = np.frexp(counts)[1]
    return np.asarray(np.rint(np.bincount(octaves, counts) / np.bincount(octaves).clip(1))[octaves], np.int64)


def chance_information(rows: IntArray, columns: IntArray) -> float:
    """The mean plug-in mutual information over all tables with these margins (Vinh, Epps and Bailey 2010).

    Each cell is hypergeometric. Where it expects more than 50, a series in its moments replaces the sum.
    """
    size, total = float(rows.sum()), 0.0
    others, other_repeats = np.unique(columns.astype(float), return_counts=True)
    k = np.arange(1.0, 130)[:, None]
    for own, repeats in zip(*np.unique(rows.astype(float), return_counts=True), strict=True):
        mean = own * others / size
        variance = mean * (size - own) * (size - others) / (size * max(size - 1, 1))
        skew = (size - 2 * own) * (size - 2 * others) / (size * max(size - 2, 1))
        costs = variance / (2 * mean) - variance * skew / (6 * mean**2) + variance**2 / (4 * mean**3)
        few, small = others[mean <= 50], mean[mean <= 50]
        if len(few):
            seen = k[: int(small.max() + 9 * np.sqrt(small.max()) + 12)]
            chances = _log_choose(few, seen) + _log_choose(size - few, own - seen) - _log_choose(size, own)
            costs[mean <= 50] = (np.exp(chances) * seen * np.log(seen / small)).sum(axis=0)
        total += repeats * float(costs @ other_repeats)
    return max(float(total) / size, 0.0)


def _log_choose(n: Any, k: Any) -> Any:
    """−inf where k is outside 0…n, since log Γ is infinite at the whole numbers up to 0."""
    return gammaln(n + 1) - gammaln(np.maximum(k + 1, 0)) - gammaln(np.maximum(n - k + 1, 0))
