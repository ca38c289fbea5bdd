"""The rows once more, cut into panels that each hold whole groups."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, IntArray
from maxpost.designs.groups import stacked
from maxpost.designs.parts import Coded, Dense, Ones
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Blocks, ThreadedBlocks
from maxpost.designs.streamed import Record, Spill
from maxpost.families import RowFamily
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch, Responses
from maxpost.regression.model.problem import Problem

# How much of a stream one pass brings together.
_GATHERED_BYTES = 2**27
# Among so few columns, zeros cost less than leaving them out.
_FEW_COLUMNS = 20


@dataclass(frozen=True, eq=False)
class Panel:
    """Rows of whole groups, one group after another.

    Attributes:
        batch: With the columns but the groups'.
        predictor: That which has the effects.
        levels: Each group's code. `starts` has its first row, and `sizes` the number of its rows.
        multipliers: Of each row's effect; None for 1.
    """

    batch: Batch
    predictor: int
    levels: IntArray
    starts: IntArray
    sizes: IntArray
    multipliers: Array | None

    @classmethod
    def of(cls, family: RowFamily, basis: Basis, columns: IntArray, predictor: int, rows: Rows) -> Self:
        part = levels_in(rows, columns)
        starts = np.flatnonzero(np.append(True, part.codes[1:] != part.codes[:-1]))
        multipliers = part.values if part.codes.all() else part.scaled(1.0 * (part.codes > 0))
        sizes = np.diff(starts, append=len(part.codes))
        return cls(Batch.of(rows, family, basis), predictor, part.codes[starts], starts, sizes, multipliers)

    def multiplied(self, values: Array) -> Array:
        return values if self.multipliers is None else values * self.multipliers

    def spread(self, by_group: NDArray[Any]) -> NDArray[Any]:
        return by_group.repeat(self.sizes, axis=-1)

    def changes(self, effects: Array) -> Array:
        return self.multiplied(self.spread(effects))

    def sums(self, values: Array) -> Array:
        """Of each group's rows, with their weights."""
        return np.add.reduceat(self.batch.responses.weighted(values), self.starts, axis=-1)

    def own(self, values: Array) -> Array:
        """Of those for all the predictors, the ones for that which has the effects."""
        return values[..., self.predictor, :] if self.batch.family.shape else values

    def scores(self, slopes: Array) -> Array:
        """From (sets, predictors, rows), each group's gradient, shape (coefficients, groups, sets)."""
        layout, weighted, parts = self.batch.coordinates, self.batch.responses.weighted, []
        for predictor, columns in enumerate(layout.columns):
            product = (self._by_group @ weighted(slopes[:, predictor]).T).reshape(-1, len(self.levels), len(slopes))
            parts.append(product if columns is None else product[columns])
        if layout.constants:
            parts.append(self.sums(slopes[:, len(layout.columns) :]).transpose(1, 2, 0))
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    @cached_property
    def _by_group(self) -> Any:
        """A CSC array that takes the rows' values to their products with each column within each group."""
        from scipy.sparse import csc_array

        block, count = self.batch.block, len(self.levels)
        shape, owners = (block.n_columns * count, block.n_rows), self.spread(np.arange(count, dtype=np.int32))
        if block.n_columns > _FEW_COLUMNS and not all(isinstance(part, Dense | Ones) for _, part in block.pieces):
            stored = block.to_sparse()
            places = stored.indices * count + np.repeat(owners, np.diff(stored.indptr))
            return csc_array((stored.data, places, stored.indptr), shape)
        places = np.add.outer(owners, count * np.arange(block.n_columns), dtype=np.int32)
        starts = block.n_columns * np.arange(block.n_rows + 1, dtype=np.int32)
        return csc_array((block.to_dense().ravel(), places.ravel(), starts), shape)


def levels_in(rows: Rows, columns: IntArray) -> Coded:
    """The part that has these columns, which are all of one category."""
    [part] = rows.design.select(columns).parts
    assert isinstance(part, Coded)
    return part


def panels_of(problem: Problem, columns: IntArray, length: int) -> Blocks[Rows]:
    """Runs of about `length` rows that count, group after group. A longer group is a panel of its own.

    Groups of like size share a panel, since they need about as many nodes. A stream's panels go to temporary files.
    """
    blocks = problem.source.blocks().map(partial(_counted, problem.family))
    [sizes] = blocks.total(partial(_sizes, columns))
    order = np.argsort(sizes, kind="stable")
    ranks = np.empty(len(order), np.min_scalar_type(len(order)))  # short integers are sorted by their digits
    ranks[order] = np.arange(len(order))
    starts = np.r_[0, np.cumsum(sizes[order])]
    gathered = int(_GATHERED_BYTES / (problem.glimpse.row_bytes + 32)) + 1

    def panels() -> Iterator[Rows]:
        for first, last in _runs(starts, gathered):
            rows = stacked(blocks.total(partial(_ranked_within, columns, ranks, first, last))[0])
            by_group = np.argsort(ranks[levels_in(rows, columns).codes], kind="stable")
            edges = starts[first : last + 1] - starts[first]
            yield from (rows.take(by_group[edges[low] : edges[high]]) for low, high in _runs(edges, length))

    if not problem.source.costly or starts[-1] <= gathered:
        return ThreadedBlocks(list(panels()))
    spill = Spill()
    records = spill.write_all(panels())
    for_reading = _Reader()
    weakref.finalize(for_reading, spill.close)
    return ThreadedBlocks(records, for_reading)


class _Reader:
    """The files stay open while it lives."""

    def __call__(self, record: Record) -> Rows:
        rows: Rows = record.read()
        return rows


def _runs(starts: IntArray, length: int) -> Iterator[tuple[int, int]]:
    """Of the groups whose rows lie between these `starts`, with about so many rows in each run and none empty."""
    count = -(-int(starts[-1]) // length)
    cuts = np.searchsorted(starts, np.arange(count + 1) * int(starts[-1]) // count)
    return pairwise(np.unique(cuts).tolist())


def _counted(family: RowFamily, rows: Rows) -> Rows:
    return Responses.of(rows, family).rows


def _sizes(columns: IntArray, rows: Rows) -> tuple[IntArray]:
    return (np.bincount(levels_in(rows, columns).codes, minlength=len(columns) + 1),)


def _ranked_within(columns: IntArray, ranks: IntArray, first: int, last: int, rows: Rows) -> tuple[list[Rows]]:
    own = ranks[levels_in(rows, columns).codes]
    is_within = (first <= own) & (own < last)
    return ([rows if is_within.all() else rows.take(np.flatnonzero(is_within))],)
