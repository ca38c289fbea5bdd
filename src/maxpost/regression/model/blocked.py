"""The information of a design with many levels, summed block by block."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.block import Block
from maxpost.designs.cells import Cells
from maxpost.designs.parts import Ones
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.coefficients import Coefficients
from maxpost.solvers.factors import BlockedCurvature


class Partition(NamedTuple):
    """Which columns are levels. All the others are treated as dense.

    Attributes:
        grouping: The category that is eliminated first; empty if there is none.
        further: The other parts that are held sparse.
        replaced: Columns among those that have become dense.
    """

    grouping: slice
    further: tuple[slice, ...] = ()
    replaced: tuple[int, ...] = ()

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
        shaft: The diagonal of the grouping.
        cells: For each pair of sparse parts, in the order of `_pairs`, but for the grouping with itself.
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
    parts, dense = [block.part(columns) for columns in levels], block.select(others)
    if layout.constants:
        ones = slice(len(others), len(others) + 1), Ones(block.n_rows)
        dense = Block(block.n_rows, len(others) + 1, (*dense.pieces, ones))
    grams, squares = [], parts[0].mapped(np.square)
    for first, second in _pairs(layout.n_predictors):
        weights = batch.responses.weighted(pair(first, second))
        cells = tuple(Cells.crossed(parts[left], parts[right], weights) for left, right in _pairs(len(parts))[1:])
        borders = tuple(dense.cross(part, weights) for part in parts)
        grams.append(Gram(squares.rmatvec(weights), cells, borders, dense.gram(weights)))
    return tuple(grams)


def blocked_information(partition: Partition, layout: Coefficients, grams: tuple[Gram, ...]) -> BlockedCurvature:
    """A predictor has all of the grouping's columns or none."""
    levels, others = partition.columns(layout.width)
    count, further = len(levels[0]), np.concatenate([levels[0][:0], *levels[1:]])
    places = np.full((layout.n_predictors, layout.width + 1), -1)
    places[: len(layout.columns), :-1] = layout.table(np.arange(layout.size), fill=-1)
    places[len(layout.columns) :, -1] = layout.constants_in(np.arange(layout.size))
    own, linked, dense = (
        places[:, each] for each in (levels[0], further, np.r_[others, [-1] * bool(layout.constants)].astype(np.intp))
    )
    grouped, everyone = np.flatnonzero((own >= 0).all(axis=1)), range(layout.n_predictors)
    order = np.concatenate([own[grouped].T.ravel(), linked[linked >= 0], dense[dense >= 0]])
    sums: dict[tuple[Any, Any], Any] = {}
    for (first, second), gram in zip(_pairs(layout.n_predictors), grams, strict=True):
        sums[first, second] = sums[second, first] = gram, *_sparse_blocks(gram, list(map(len, levels)))
    k, few = len(grouped), int((dense >= 0).sum())
    blocks = np.array([[sums[first, second][0].shaft for second in grouped] for first in grouped]).T
    links, among = (
        _joined([[sums[first, second][part] for second in everyone] for first in rows])
        for part, rows in ((1, grouped), (2, everyone))
    )
    if k > 1:  # level by level, and not predictor by predictor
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
            border[grouped.searchsorted(first) : k * count : k, columns] = gram.borders[0][used].T
        if len(further):
            crossed = np.hstack(gram.borders[1:])[used][:, linked[first] >= 0]
            border[k * count + starts[first] : k * count + starts[first + 1], columns] = crossed.T
    return BlockedCurvature(order, np.ascontiguousarray(blocks), links, among, border, corner)


def _sparse_blocks(gram: Gram, sizes: list[int]) -> tuple[Any, Any]:
    """From the grouping to the further levels, and among those."""
    from scipy.sparse import csr_array

    if len(sizes) == 1:
        return csr_array((sizes[0], 0)), csr_array((0, 0))
    upper = dict(zip(_pairs(len(sizes))[1:], (cells.to_sparse() for cells in gram.cells), strict=True))
    rows = [
        [upper[row, column] if row <= column else upper[column, row].T.tocsr() for column in range(1, len(sizes))]
        for row in range(len(sizes))
    ]
    return _joined(rows[:1]), _joined(rows[1:])


def _joined(rows: list[list[Any]]) -> Any:
    from scipy.sparse import block_array

    return rows[0][0] if len(rows) == len(rows[0]) == 1 else block_array(rows, format="csr")


def _pairs(count: int) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(count), 2))
