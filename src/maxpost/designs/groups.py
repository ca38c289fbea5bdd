"""Rows that are kept outside this process's memory, in groups of many blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, Protocol, Self

import numpy as np

from maxpost.arrays import IntArray
from maxpost.designs.design import Design
from maxpost.designs.parts import Coded, Dense, Sparse, StoredPart
from maxpost.designs.piecewise import Piecewise, Polynomials
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Blocks, Item, Mapped, Source, Sums, add_up, split, spread_out


class Store(Protocol):
    """A sequence of large values, on disk or on workers."""

    def total(self, function: Callable[[Any], Sums]) -> Sums:
        """The results for the values, added in order."""

    def map(self, function: Callable[[Any], Any], *, keep: bool = False) -> Self:
        """The results, which are stored in turn."""

    def sample(self, places: Sequence[IntArray]) -> Source:
        """These rows of each stored `Rows`, brought together where they are cheap to pass over."""


@dataclass(frozen=True)
class StoredBlocks(Blocks[Item]):
    """Each stored group is split into blocks that fit the cache, where it lies."""

    store: Store
    view: Callable[[Any], Item] = lambda rows: rows

    def total(self, function: Callable[[Item], Sums]) -> Sums:
        sums: Sums = self.store.total(partial(_group_total, function, self.view))[0].sums
        return sums

    def map(self, function: Callable[[Item], Mapped], *, keep: bool = False) -> Blocks[Mapped]:
        view = self.view
        return StoredBlocks(self.store, lambda rows: function(view(rows)))


@dataclass(frozen=True)
class MaybeSums:
    """The sums of some rows, or None where there were no rows."""

    sums: Any = None

    def __add__(self, other: "MaybeSums") -> "MaybeSums":
        if self.sums is None or other.sums is None:
            return other if self.sums is None else self
        return MaybeSums(add_up([self.sums, other.sums]))


def _group_total(function: Callable[[Any], Sums], view: Callable[[Rows], Any], rows: Rows) -> tuple[MaybeSums]:
    return (MaybeSums(add_up(function(view(block)) for block in split(rows)) if rows.design.n_rows else None),)


@dataclass(frozen=True, eq=False)
class StoredRows:
    """A source whose store holds `Rows` of these lengths."""

    store: Store
    lengths: Sequence[int]
    costly: bool = True
    _samples: dict[int, Source] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, store: Store) -> Self:
        return cls(store, store.total(lambda rows: ([rows.design.n_rows],))[0])

    @cached_property
    def n_rows(self) -> int:
        return sum(self.lengths)

    def blocks(self) -> Blocks[Rows]:
        return StoredBlocks(self.store)

    def sampled(self, n_rows: int) -> Source:
        """The same rows that data in memory would give."""
        n_rows = min(n_rows, self.n_rows)
        if n_rows == self.n_rows and not self.costly:
            return self
        if n_rows not in self._samples:
            places, starts = spread_out(n_rows, self.n_rows), np.cumsum([0, *self.lengths[:-1]])
            by_group = np.split(places, np.searchsorted(places, starts[1:]))
            self._samples[n_rows] = self.store.sample(list(map(np.subtract, by_group, starts)))
        return self._samples[n_rows]


def stacked(groups: Sequence[Rows]) -> Rows:
    """One below the other."""
    groups = [rows for rows in groups if rows.design.n_rows]
    designs = [rows.design for rows in groups]
    parts = tuple(map(_stacked_parts, zip(*(design.parts for design in designs), strict=True)))
    design = Design(sum(design.n_rows for design in designs), parts, designs[0].intercept)
    return Rows(design, *(_stacked(groups, item.name) for item in fields(Rows)[1:]))


def _stacked_parts(parts: Sequence[Any]) -> StoredPart:
    if isinstance(parts[0], Dense):
        return Dense(_stacked(parts, "values"))
    if isinstance(parts[0], Coded):
        return Coded(_stacked(parts, "codes"), parts[0].n_columns, _stacked(parts, "values"))
    if isinstance(parts[0], Piecewise):
        by_margin = zip(*(part.margins for part in parts), strict=True)
        margins = (Polynomials(_stacked(own, "cells"), _stacked(own, "offsets"), own[0].table) for own in by_margin)
        return replace(parts[0], margins=tuple(margins), scale=_stacked(parts, "scale"))
    from scipy.sparse import vstack

    return Sparse(vstack([part.matrix for part in parts], format="csr"))


def _stacked(owners: Sequence[Any], name: str) -> Any:
    arrays = [getattr(owner, name) for owner in owners]
    return None if arrays[0] is None else np.concatenate(arrays)
