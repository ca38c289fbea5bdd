"""The information of a design with many levels, summed block by block."""

from collections.abc import Callable
from functools import lru_cache
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.block import Block
from maxpost.designs.cells import Cells
from maxpost.designs.parts import Coded, Dense, Ones, Part, mapped
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.coefficients import Coefficients
from maxpost.solvers.factors import BlockedCurvature

# Among more dense columns, leaving one out would copy the others for longer than its sums take.
_FEW_COLUMNS = 4
# Most columns that differ do so within these.
_FIRST_ROWS = 16


class Partition(NamedTuple):
    """Which columns are levels. All the others are treated as dense.

    Attributes:
        grouping: The category that is eliminated first; empty if there is none.
        further: The other parts that are held sparse.
        replaced: Columns among those that have become dense.
        order: How many effects each of the grouping's levels has. All the levels of one come before the next.
    """

    grouping: slice
    further: tuple[slice, ...] = ()
    replaced: tuple[int, ...] = ()
    order: int = 1

    def columns(self, width: int) -> tuple[list[IntArray], IntArray]:
        """Those of each sparse part, the grouping first; and the others."""
        is_level, parts = np.zeros(width, bool), []
        for span in (self.grouping, *self.further):
            is_level[span] = True
            is_level[list(self.replaced)] = False
            parts.append(span.start + np.flatnonzero(is_level[span]))
        return [parts[0], *filter(len, parts[1:])], np.flatnonzero(~is_level)


class Gram(NamedTuple):
    """Xᵀ · diag(weights) · X in a partition's blocks. A constant predictor adds a last dense column of ones.

    Attributes:
        shaft: Within each level of the grouping, shape (effects, effects, levels).
        cells: For each pair of sparse parts, in the order of `_crossings`. Each of the grouping's effects is one.
        borders: For each sparse part, shape (dense columns, levels).
    """

    shaft: Array
    cells: tuple[Cells, ...]
    borders: tuple[Array, ...]
    corner: Array


def block_grams(partition: Partition, batch: Batch, pair: Callable[[int, int], Array]) -> tuple[Gram, ...]:
    """For each pair of predictors, from each row's curvature in them."""
    block, layout = batch.block, batch.coordinates
    levels, others = partition.columns(block.n_columns)
    order, dense = partition.order, block.select(others)
    parts = [block.part(columns) for columns in (*levels[0].reshape(order, -1), *levels[1:])]
    if layout.constants:
        ones = slice(len(others), len(others) + 1), Ones(block.n_rows)
        dense = Block(block.n_rows, len(others) + 1, (*dense.pieces, ones))
    grams, products = [], {cell: _entrywise(*(parts[own] for own in cell)) for cell in _pairs(order)}
    twins = _twins(dense, parts[:order])
    single = np.array([column for column in range(dense.n_columns) if column not in twins], np.intp)
    beside = dense.select(single) if twins else dense
    for first, second in _pairs(layout.n_predictors):
        weights = batch.responses.weighted(pair(first, second))
        cells = tuple(
            Cells.crossed(parts[left], parts[right], weights) for left, right in _crossings(len(parts), order)
        )
        shaft = np.empty((order, order, parts[0].n_columns))
        for (left, right), part in products.items():
            shaft[left, right] = shaft[right, left] = part.rmatvec(weights)
        own = np.empty((order, dense.n_columns, parts[0].n_columns))
        for border, part, within in zip(own, parts, shaft, strict=False):
            border[single] = beside.cross(part, weights)
            for column, effect in twins.items():
                border[column] = within[effect]
        borders = (*own, *(dense.cross(part, weights) for part in parts[order:]))
        grams.append(Gram(shaft, cells, borders, dense.gram(weights)))
    return tuple(grams)


def _twins(dense: Block, effects: list[Part]) -> dict[int, int]:
    """The dense columns that equal an effect, as both do in `y ~ x + (1 + x | g)`. Their sums are taken only once."""
    twins, columns = {}, np.arange(dense.n_columns)
    for (places, part), (number, effect) in product(dense.pieces, enumerate(effects)):
        if not isinstance(effect, Coded):
            continue
        if effect.values is None and isinstance(part, Ones):
            twins[int(columns[places][0])] = number
        elif effect.values is not None and isinstance(part, Dense) and part.n_columns <= _FEW_COLUMNS:
            is_alike = (part.values[:_FIRST_ROWS] == effect.values[:_FIRST_ROWS, None]).all(axis=0)
            for own in np.flatnonzero(is_alike if part.centre is None else is_alike & (part.centre == 0)):
                if np.array_equal(part.values[:, own], effect.values):
                    twins[int(columns[places][own])] = number
    return twins


def _entrywise(left: Part, right: Part) -> Part:
    """The product of two effects' columns."""
    if left is right:
        return mapped(left, np.square)
    if isinstance(left, Coded) and isinstance(right, Coded):
        return left if right.values is None else Coded(left.codes, left.n_columns, left.scaled(right.values))
    return Dense(left.to_dense() * right.to_dense())


def blocked_information(partition: Partition, layout: Coefficients, grams: tuple[Gram, ...]) -> BlockedCurvature:
    """A predictor has all of the grouping's columns or none."""
    levels, others = partition.columns(layout.width)
    effects = partition.order
    count, further = len(levels[0]) // effects, np.concatenate([levels[0][:0], *levels[1:]])
    places = np.full((layout.n_predictors, layout.width + 1), -1)
    places[: len(layout.columns), :-1] = layout.table(np.arange(layout.size), fill=-1)
    places[len(layout.columns) :, -1] = layout.constants_in(np.arange(layout.size))
    own, linked, dense = (
        places[:, each] for each in (levels[0], further, np.r_[others, [-1] * bool(layout.constants)].astype(np.intp))
    )
    grouped, everyone = np.flatnonzero((own >= 0).all(axis=1)), range(layout.n_predictors)
    order = np.concatenate(
        [own[grouped].reshape(len(grouped) * effects, count).T.ravel(), linked[linked >= 0], dense[dense >= 0]]
    )
    sums: dict[tuple[Any, Any], Any] = {}
    for (first, second), gram in zip(_pairs(layout.n_predictors), grams, strict=True):
        sums[first, second] = sums[second, first] = gram, *_sparse_blocks(gram, effects)
    k, few = len(grouped) * effects, int((dense >= 0).sum())
    shafts = np.array([[sums[first, second][0].shaft for second in grouped] for first in grouped])
    blocks = shafts.transpose(4, 0, 2, 1, 3).reshape(count, k, k)
    links, among = (
        _joined([[sums[first, second][part] for second in everyone] for first in rows])
        for part, rows in ((1, grouped), (2, everyone))
    )
    if k > 1 and len(further):  # level by level, and not effect by effect
        links = links[np.arange(k * count).reshape(k, count).T.ravel()]
    if (linked < 0).any():
        kept = np.flatnonzero(linked >= 0)
        links, among = links[:, kept], among[kept][:, kept]
    border, corner = np.empty((k * count + among.shape[0], few)), np.empty((few, few))
    ends, starts = (np.r_[0, np.cumsum((each >= 0).sum(axis=1))] for each in (dense, linked))
    for (first, second), (gram, *_) in sums.items():
        rows, columns, used = slice(*ends[first : first + 2]), slice(*ends[second : second + 2]), dense[second] >= 0
        corner[rows, columns] = gram.corner[dense[first] >= 0][:, used]
        if first in grouped:
            for slot, sums_by_level in enumerate(gram.borders[:effects], effects * grouped.searchsorted(first)):
                border[slot : k * count : k, columns] = sums_by_level[used].T
        if len(further):
            crossed = np.hstack(gram.borders[effects:])[used][:, linked[first] >= 0]
            border[k * count + starts[first] : k * count + starts[first + 1], columns] = crossed.T
    return BlockedCurvature(order, np.ascontiguousarray(blocks), links, among, border, corner)


def _sparse_blocks(gram: Gram, effects: int) -> tuple[Any, Any]:
    """From the grouping to the further levels, and among those."""
    if (count := len(gram.borders)) == effects:
        return _no_links(gram.shaft[0].size)
    upper = dict(zip(_crossings(count, effects), (cells.to_sparse() for cells in gram.cells), strict=True))
    rows = [
        [upper[row, column] if row <= column else upper[column, row].T.tocsr() for column in range(effects, count)]
        for row in range(count)
    ]
    return _joined(rows[:effects]), _joined(rows[effects:])


@lru_cache(maxsize=1)
def _no_links(size: int) -> tuple[Any, Any]:
    from scipy.sparse import csr_array

    return csr_array((size, 0)), csr_array((0, 0))


def _crossings(count: int, effects: int) -> list[tuple[int, int]]:
    """The pairs of so many sparse parts, but for those within the grouping."""
    return [pair for pair in _pairs(count) if pair[1] >= effects]


def _joined(rows: list[list[Any]]) -> Any:
    from scipy.sparse import block_array

    return rows[0][0] if len(rows) == len(rows[0]) == 1 else block_array(rows, format="csr")


def _pairs(count: int) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(count), 2))
