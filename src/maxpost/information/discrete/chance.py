"""What the plug-in mutual information comes to where there is nothing to find."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from maxpost.arrays import Array, IntArray
from maxpost.blocks import row_blocks

# A bias below this, in nats, misleads nobody, even where it is the whole figure.
_SLIGHT_BIAS = 0.05
# Where a cell expects more rows, a series in its moments replaces the sum over its counts.
_MOST_SUMMED = 50
# With up to 130 counts for each, so many cells stay in the cache.
_CELLS_AT_ONCE = 512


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
    """The mean plug-in mutual information over all tables with these margins (Vinh, Epps and Bailey 2010)."""
    sizes, repeats = np.unique(rows, return_counts=True)
    return max(float(chance_costs(sizes, columns) @ repeats / rows.sum()), 0.0)


def chance_costs(rows: IntArray, columns: IntArray) -> Array:
    """For a row of each of these totals, the mean of Σ count·log(count / expected) over its cells."""
    others, repeats = np.unique(columns.astype(float), return_counts=True)
    blocks = row_blocks(len(rows), max(_CELLS_AT_ONCE // len(others), 1))
    cells = (np.broadcast_arrays(rows[block, None].astype(float), others) for block in blocks)
    return np.concatenate([_cell_costs(own, other, float(columns.sum())) @ repeats for own, other in cells])


def _cell_costs(own: Array, other: Array, size: float) -> Array:
    """Each cell is hypergeometric."""
    mean = own * other / size
    variance = mean * (size - own) * (size - other) / (size * max(size - 1, 1))
    skew = (size - 2 * own) * (size - 2 * other) / (size * max(size - 2, 1))
    costs: Array = variance / (2 * mean) - variance * skew / (6 * mean**2) + variance**2 / (4 * mean**3)
    if (is_few := mean <= _MOST_SUMMED).any():
        own, other, mean = own[is_few], other[is_few], mean[is_few]
        most = min(mean.max() + 9 * np.sqrt(mean.max()) + 12, own.max())
        seen = np.arange(1.0, int(most) + 1)[:, None]
        chances = _log_choose(other, seen) + _log_choose(size - other, own - seen) - _log_choose(size, own)
        costs[is_few] = (np.exp(chances) * seen * np.log(seen / mean)).sum(axis=0)
    return costs


def _log_choose(n: Any, k: Any) -> Any:
    """−inf where k is outside 0…n, since log Γ is infinite at the whole numbers up to 0."""
    return gammaln(n + 1) - gammaln(np.maximum(k + 1, 0)) - gammaln(np.maximum(n - k + 1, 0))
