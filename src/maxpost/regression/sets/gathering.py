"""All the rows in one block, as a likelihood that couples them needs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from maxpost.arrays import IntArray
from maxpost.designs.groups import stacked
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Blocks, InMemory, Source, ThreadedBlocks, spread_out
from maxpost.errors import InputError
from maxpost.families import RowFamily
from maxpost.regression.sets.bound import sets_of

MOST_BYTES = 8e9
"""Of columns that are gathered from a file or a cluster. A fit needs about three times as much."""
# What a sample must keep. A set of k rows has (k − 1)/k of the information in as many rows of a large one.
_EVENTS_A_COEFFICIENT, _FEWEST_EVENTS, _RIVALS = 10, 100, 50
_FEWEST_STRATA = 50


@dataclass(frozen=True)
class Gathered(InMemory):
    @classmethod
    def of(cls, source: Source) -> Self:
        if isinstance(source, cls):
            return source
        return cls(source.rows if isinstance(source, InMemory) else _collected(source))

    @cached_property
    def _blocks(self) -> ThreadedBlocks[Rows]:
        return ThreadedBlocks([self.rows])

    def coarse_blocks(self, least_rows: int) -> Blocks[Rows]:
        return self._blocks

    def can_sample(self, n_rows: int, family: RowFamily, size: int) -> bool:
        """Whether so many rows would keep enough events, and rivals for them, to measure `size` coefficients."""
        sets, share = sets_of(self.rows, family), n_rows / self.n_rows
        sizes = np.bincount(sets.components)[1:]
        events = np.bincount(sets.components, sets.events)[1:] @ (sizes > 1)
        has_rivals = share * sizes.mean() > _RIVALS or self._samples_strata(n_rows)
        return bool(has_rivals and share * events > _EVENTS_A_COEFFICIENT * size + _FEWEST_EVENTS)

    def sampled(self, n_rows: int) -> Source:
        """Whole strata, where they are many."""
        if n_rows >= self.n_rows or not self._samples_strata(n_rows):
            return self.of(super().sampled(n_rows))
        if n_rows not in self._samples:
            is_chosen = np.zeros(len(self._stratum_sizes), bool)
            is_chosen[spread_out(len(is_chosen) * n_rows // self.n_rows, len(is_chosen))] = True
            rows = self.rows.take(np.flatnonzero(is_chosen[self.rows.strata]))
            self._samples[n_rows] = type(self)(replace(rows, strata=(is_chosen.cumsum() - 1)[rows.strata]))
        return self._samples[n_rows]

    @cached_property
    def _stratum_sizes(self) -> IntArray:
        return np.array([self.n_rows]) if self.rows.strata is None else np.bincount(self.rows.strata)

    def _samples_strata(self, n_rows: int) -> bool:
        return bool(self._stratum_sizes.max() * _FEWEST_STRATA <= n_rows)


def halves_of(rows: Rows) -> list[Rows]:
    """Every other stratum if they are many, and else every other row."""
    if rows.strata is None or np.bincount(rows.strata).max() * _FEWEST_STRATA > 2 * len(rows.strata):
        return [rows.take(slice(first, None, 2)) for first in (0, 1)]
    return [rows.take(np.flatnonzero(rows.strata % 2 == first)) for first in (0, 1)]


def _collected(source: Source) -> Rows:
    [size] = source.blocks().total(lambda rows: (rows.design.n_rows * rows.design.row_bytes,))
    if size > MOST_BYTES:
        raise InputError(
            "This likelihood compares rows with each other, so it needs them all in memory, and their "
            f"{size / 1e9:,.0f} GB are past the limit of {MOST_BYTES / 1e9:.0f}. Read them into a table yourself, or "
            "fit some of the strata and update() with the others."
        )
    return stacked(source.blocks().total(lambda rows: ([rows],))[0])
