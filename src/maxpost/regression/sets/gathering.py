"""All the rows in one block, as a likelihood that couples them needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from maxpost.designs.groups import stacked
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Blocks, InMemory, Source, ThreadedBlocks
from maxpost.errors import InputError
from maxpost.families import RowFamily
from maxpost.regression.sets.bound import sets_of

MOST_BYTES = 8e9
"""Of columns that are gathered from a file or a cluster. A fit needs about three times as much."""
# What a sample must keep. A set of k rows has (k − 1)/k of the information in as many rows of a large one.
_EVENTS_A_COEFFICIENT, _FEWEST_EVENTS, _RIVALS = 10, 100, 50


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
        rows_a_set = share * np.count_nonzero(sets.components) / sets.n_components
        return bool(share * sets.events.sum() > _EVENTS_A_COEFFICIENT * size + _FEWEST_EVENTS and rows_a_set > _RIVALS)

    def sampled(self, n_rows: int) -> Source:
        return self.of(super().sampled(n_rows))


def _collected(source: Source) -> Rows:
    [size] = source.blocks().total(lambda rows: (rows.design.n_rows * rows.design.row_bytes,))
    if size > MOST_BYTES:
        raise InputError(
            "This likelihood compares rows with each other, so it needs them all in memory, and their "
            f"{size / 1e9:,.0f} GB are past the limit of {MOST_BYTES / 1e9:.0f}. Read them into a table yourself, or "
            "fit some of the strata and update() with the others."
        )
    return stacked(source.blocks().total(lambda rows: ([rows],))[0])
