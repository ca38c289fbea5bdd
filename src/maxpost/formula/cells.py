"""The levels of a grouping such as `a:b`: those combinations of its categories' levels that have rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from maxpost.arrays import IntArray
from maxpost.formula import limits
from maxpost.tables.codes import factorize, without_unused


@dataclass(frozen=True, eq=False)
class Cells:
    """`places` has a row for each category, with its level in each cell. The first category varies slowest."""

    sizes: tuple[int, ...]
    places: IntArray

    @classmethod
    def among(cls, sizes: Sequence[int], rows: Sequence[IntArray]) -> Self:
        """From each category's level in some rows."""
        remedy = "Make one column that tells the groups apart, and write it after the bar."
        limits.enforce(prod(sizes), limits.COMBINATIONS, "The number of a grouping's possible levels", remedy)
        keys = np.ravel_multi_index(tuple(rows), sizes)
        keys = np.sort(without_unused(*factorize(keys))[1]) if len(keys) else keys
        return cls(tuple(sizes), np.array(np.unravel_index(keys, sizes)))

    @cached_property
    def _keys(self) -> IntArray:
        return np.asarray(np.ravel_multi_index(tuple(self.places), self.sizes))

    def find(self, rows: Sequence[IntArray]) -> IntArray:
        """The cell of each row, or −1, which is also the place of a category's new level."""
        if not len(rows[0]):
            return rows[0]
        codes, keys = factorize(np.ravel_multi_index(tuple(rows), self.sizes, mode="clip"))
        found = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        cells: IntArray = np.where(self._keys[found] == keys, found, -1).take(codes)
        for own in (own for own in rows if own.min() < 0):
            cells[own < 0] = -1
        return cells
