"""Information beyond chance for many columns at once, each at the resolution that shows the most.

A column is a list of bins: first its distinct values, and then, if these have an order, ever fewer bins of
about equal count. Each merger can only lose information, so every resolution gives a lower bound.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from maxpost.arrays import EPSILON, Array, BoolArray, IntArray
from maxpost.information.discrete.chance import chance_costs
from maxpost.information.inputs.tally import occupied

# Numbers with so few values, and so many rows to each, are labels. Bins would only hide what they say.
_MOST_PLAIN_VALUES, _ROWS_TO_A_VALUE = 20, 5
# A finer resolution must gain by so many of chance's standard deviations, or the best of many would be luck.
_CAUTION = 3.0


class Values(NamedTuple):
    """The distinct values of some columns of `n` rows, by column and then in their order.

    Attributes:
        columns, sizes: The column of each value, and its rows.
        of_entry, rows: The value and the row of each entry.
        unlisted: For each column, the value of the rows that have no entry; None if all have one.
        is_ordered, is_whole: For each column, whether its values have an order, and could be codes.
    """

    n: int
    columns: IntArray
    sizes: IntArray
    of_entry: IntArray
    rows: IntArray
    unlisted: IntArray | None
    is_ordered: BoolArray
    is_whole: BoolArray

    def readings(self) -> tuple[BoolArray, BoolArray]:
        """Which columns are counted value by value, and which in bins. Whole numbers can be both."""
        distinct = np.bincount(self.columns)
        is_plain = distinct <= max(min(_MOST_PLAIN_VALUES, self.n / _ROWS_TO_A_VALUE), 2)
        is_binned = self.is_ordered & ~is_plain
        return ~is_binned | (self.is_whole & (2 * distinct <= self.n)), is_binned

    def bins(self, count: int) -> IntArray:
        """Of each value, by the middle of its ranks. Tied rows stay together, and halving `count` merges pairs."""
        middles = 2 * (self.sizes.cumsum() - self.columns * self.n) - self.sizes
        places: IntArray = middles * count // (2 * self.n)
        return places


def _resolutions(finest: float) -> list[int]:
    return [1 << power for power in range(max(round(np.log2(finest)), 1), 0, -1)]


class Classes:
    """The target at one resolution, which remembers what chance gives to a bin of each size."""

    def __init__(self, codes: IntArray, is_binned: bool) -> None:
        self.codes, self.is_binned, self.totals = codes, is_binned, np.bincount(codes)
        self._costs = np.full(len(codes) + 1, np.nan)

    def chance(self, sizes: IntArray) -> Array:
        if len(new := np.unique(sizes[np.isnan(self._costs[sizes])])):
            self._costs[new] = chance_costs(new, self.totals)
        return self._costs[sizes]


def classes_of(target: Values) -> list[Classes]:
    """Bins of the target stop at the cube root of the rows, which leaves several rows to a pair of bins."""
    codes = np.empty(target.n, np.intp)
    codes[target.rows] = target.of_entry
    (is_counted,), (is_binned,) = target.readings()
    counts = _resolutions(np.cbrt(target.n)) if is_binned else []
    binned = [Classes(np.unique(target.bins(count), return_inverse=True)[1][codes], True) for count in counts]
    return [Classes(codes, False), *binned] if is_counted else binned


class Reading(NamedTuple):
    """Of each column: its information beyond chance, and whether it or the target was binned for that."""

    nats: Array
    is_binned: BoolArray
    is_target_binned: BoolArray


def best_reading(values: Values, target: list[Classes]) -> Reading:
    width = len(values.is_ordered)
    rounding = 8 * EPSILON * values.n * np.log(values.n)  # of the log-factorials in a cell's chances
    best, found = np.full(width, -np.inf), Reading(np.zeros(width), np.zeros(width, bool), np.zeros(width, bool))
    for classes in target:
        for applies, is_binned, table in _tables(values, classes):
            information, chance = table.information(classes, width) / values.n
            # Under independence 2n·I is about χ², whose variance is twice its mean.
            merit = information - chance - _CAUTION * np.sqrt(abs(chance) / values.n)
            is_better = applies & (merit > best)
            beyond = np.where(information > chance * (1 + rounding) + EPSILON, information - chance, 0)
            best[is_better], found.nats[is_better] = merit[is_better], beyond[is_better]
            found.is_binned[is_better], found.is_target_binned[is_better] = is_binned, classes.is_binned
    return found


class _Table(NamedTuple):
    """Counts of the occupied cells of bins by classes, and the column of each bin."""

    bins: IntArray
    classes: IntArray
    counts: IntArray
    columns: IntArray

    def information(self, classes: Classes, width: int) -> Array:
        """n times each column's plug-in information, and n times its mean over all shuffles."""
        sizes = np.bincount(self.bins, self.counts).astype(np.intp)
        expected = sizes[self.bins] * (classes.totals / len(classes.codes))[self.classes]
        by_bin = np.bincount(self.bins, xlogy(self.counts, self.counts / expected))
        return np.array([np.bincount(self.columns, each, width) for each in (by_bin, classes.chance(sizes))])


def _tables(values: Values, classes: Classes) -> Iterator[tuple[BoolArray, bool, _Table]]:
    """Each resolution's table, with the columns that it applies to and whether it is of bins."""
    is_counted, is_binned = values.readings()
    counts = _resolutions(np.sqrt(values.n)) if is_binned.any() else []
    places = values.bins(counts[0]) if counts else np.zeros_like(values.columns)
    starts = _changes(places, values.columns) | is_counted[values.columns]
    table, places = _counted(values, starts.cumsum() - 1, values.columns[starts], classes), places[starts]
    if is_counted.any():
        yield is_counted, False, table
    for _ in counts:
        starts = _changes(places, table.columns)
        if not starts.all():
            cells = _cells((starts.cumsum() - 1)[table.bins], table.classes, table.counts, classes)
            table, places = _Table(*cells, table.columns[starts]), places[starts]
        yield is_binned, True, table
        places = places >> 1


def _changes(places: IntArray, columns: IntArray) -> BoolArray:
    return np.concatenate([[True], (places[1:] != places[:-1]) | (columns[1:] != columns[:-1])])


def _counted(values: Values, bin_of: IntArray, columns: IntArray, classes: Classes) -> _Table:
    table = _Table(*_cells(bin_of[values.of_entry], classes.codes[values.rows], None, classes), columns)
    if values.unlisted is None:
        return table
    shape = len(values.unlisted), len(classes.totals)
    listed = np.bincount(columns[table.bins] * shape[1] + table.classes, table.counts, shape[0] * shape[1])
    rest = (classes.totals - listed.reshape(shape)).astype(np.int64)
    column, label = np.nonzero(rest)
    parts = zip(table[:3], (bin_of[values.unlisted[column]], label, rest[column, label]), strict=True)
    bins, labels, counts = map(np.concatenate, parts)
    return _Table(*_cells(bins, labels, counts, classes), columns)


def _cells(
    bins: IntArray, labels: IntArray, weights: IntArray | None, classes: Classes
) -> tuple[IntArray, IntArray, IntArray]:
    size = len(classes.totals)
    cells, counts = occupied(bins * size + labels, (int(bins.max(initial=0)) + 1) * size, weights)
    return *np.divmod(cells, size), counts
