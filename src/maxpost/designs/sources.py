"""Who maps over the row blocks. A fit asks only for sums over them, and for a sample of rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Protocol, TypeVar

import numpy as np

from maxpost.arrays import IntArray
from maxpost.blocks import map_runs, row_blocks
from maxpost.designs.parts import Dense
from maxpost.designs.rows import Rows
from maxpost.threads import map_threads

Item = TypeVar("Item")
Item_co = TypeVar("Item_co", covariant=True)
Mapped = TypeVar("Mapped")
Sums = TypeVar("Sums", bound=tuple[Any, ...])

BLOCK_BYTES = 2**22
"""A block stays in cache between its two products. Much smaller ones leave threads waiting on the GIL."""

# Up to here, light work takes less time than handing its blocks to the threads.
_LIGHT_ROWS = 2**18
# The predictor, loss and derivatives of a row.
_WORKING_BYTES_A_ROW, _WORKING_BYTES_A_CLASS = 64, 24
# Shorter stretches of a column are read at a fraction of the memory's speed.
_LEAST_COLUMN_MAJOR_ROWS = 500


class Blocks(Protocol[Item_co]):
    """Row blocks, wherever they are. A function given here may be sent to another process."""

    def total(self, function: Callable[[Item_co], Sums]) -> Sums:
        """One pass: the tuples that `function` gives for the blocks, added by `add_up`."""

    def map(self, function: Callable[[Item_co], Mapped], *, keep: bool = False) -> "Blocks[Mapped]":
        """The same blocks seen through `function`. `keep` allows holding results that are small."""


class Source(Protocol):
    """The rows of one fit."""

    @property
    def n_rows(self) -> int: ...

    @property
    def costly(self) -> bool:
        """Whether a pass is a read of a file or a round trip, and so worth arithmetic to save."""

    def blocks(self) -> Blocks[Rows]: ...

    def sampled(self, n_rows: int) -> "Source":
        """About that many rows from all over the data, cheap to pass over; all of them if there are no more."""


@dataclass(frozen=True)
class Least:
    """A number whose sum is the minimum."""

    value: Any

    def __add__(self, other: "Least") -> "Least":
        return Least(np.minimum(self.value, other.value))


def add_up(parts: Iterable[Sums]) -> Sums:
    """Add tuples by position, in order. None stays None, and lists are joined."""

    def add(left: Any, right: Any) -> Any:
        if left is None:
            return None
        if not isinstance(left, tuple):
            return left + right
        return getattr(type(left), "_make", tuple)(map(add, left, right))

    return reduce(add, parts)


@dataclass(frozen=True)
class ThreadedBlocks(Blocks[Item]):
    """Blocks in memory, mapped over the thread pool."""

    stored: Sequence[Any]
    view: Callable[[Any], Item] = lambda item: item

    def total(self, function: Callable[[Item], Sums]) -> Sums:
        if len(self.stored) == 1:
            return function(self.view(self.stored[0]))
        # Two runs a thread are enough to balance the load, and few partial sums are held at once.
        return add_up(map_runs(lambda run: add_up(function(self.view(item)) for item in run), self.stored, 2))

    def map(self, function: Callable[[Item], Mapped], *, keep: bool = False) -> Blocks[Mapped]:
        def composed(item: Any) -> Mapped:
            return function(self.view(item))

        if keep or len(self.stored) == 1:
            return ThreadedBlocks(map_threads(composed, self.stored))
        return ThreadedBlocks(self.stored, composed)


@dataclass(frozen=True)
class InMemory:
    """Rows that are all at hand."""

    rows: Rows
    _samples: dict[int, Source] = field(default_factory=dict, init=False, repr=False)

    @property
    def costly(self) -> bool:
        return False

    @property
    def n_rows(self) -> int:
        return self.rows.design.n_rows

    @cached_property
    def _blocks(self) -> ThreadedBlocks[Rows]:
        return ThreadedBlocks(split(self.rows))

    def blocks(self) -> Blocks[Rows]:
        return self._blocks

    def coarse_blocks(self, least_rows: int) -> Blocks[Rows]:
        return ThreadedBlocks(split(self.rows, least_rows))

    def sampled(self, n_rows: int) -> Source:
        if n_rows < self.n_rows and n_rows not in self._samples:
            self._samples[n_rows] = InMemory(self.rows.take(spread_out(n_rows, self.n_rows)))
        return self._samples.get(n_rows, self)


@dataclass(frozen=True)
class Viewed:
    """Another source's rows, seen through a function."""

    source: Source
    view: Callable[[Rows], Rows]

    @property
    def n_rows(self) -> int:
        return self.source.n_rows

    @property
    def costly(self) -> bool:
        return self.source.costly

    def blocks(self) -> Blocks[Rows]:
        return self.source.blocks().map(self.view)

    def sampled(self, n_rows: int) -> Source:
        return Viewed(self.source.sampled(n_rows), self.view)


def light_total(source: Source, function: Callable[[Rows], Sums]) -> Sums:
    """For work of a few operations a row."""
    if isinstance(source, InMemory) and source.n_rows <= _LIGHT_ROWS:
        return function(source.rows)
    return source.blocks().total(function)


def split(rows: Rows, least_rows: int = 1, classes: int | None = None) -> list[Rows]:
    """Views of the rows, each about the size of the cache. `classes` is taken from the response if not given."""
    design, classes = rows.design, classes or _classes_in(rows.y)
    # Each block also makes a result as wide as the design, which must stay the smaller cost.
    block_bytes = max(BLOCK_BYTES, design.n_columns * max(128, 16 * classes))
    working_bytes = max(_WORKING_BYTES_A_ROW, _WORKING_BYTES_A_CLASS * classes)
    if any(isinstance(part, Dense) and part.values.strides[0] < part.values.strides[1] for part in design.parts):
        least_rows = max(least_rows, _LEAST_COLUMN_MAJOR_ROWS)
    least_rows = max(min(least_rows, 8 * block_bytes // working_bytes), 1)
    count = min(int(design.n_rows * (design.row_bytes + working_bytes) / block_bytes) + 1, design.n_rows // least_rows)
    if count <= 1:
        return [rows]
    count += count % 2
    return [rows.take(block) for block in row_blocks(design.n_rows, -(-design.n_rows // count))]


def _classes_in(y: Any) -> int:
    if y is None or (y.ndim == 1 and y.dtype.kind == "f"):
        return 1
    return int(y.shape[1] if y.ndim == 2 else y.max(initial=0) + 1)


def spread_out(count: int, n_rows: int) -> IntArray:
    """One row from each of `count` equal stretches, at varying places: real data come sorted, or in cycles."""
    edges = np.arange(count + 1) * n_rows // count
    places: IntArray = edges[:-1] + (np.random.default_rng(0).random(count) * np.diff(edges)).astype(np.intp)
    return places
