"""A block of all the rows, for work that cannot be summed block by block."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from maxpost.arrays import Array
from maxpost.blocks import map_runs, row_blocks
from maxpost.designs.block import Block
from maxpost.designs.parts import Ones, Part
from maxpost.designs.sources import BLOCK_BYTES

# A stretch holds at least so many numbers for each one in its result, which must be added to the others'.
_CELLS_A_RESULT = 8


class LongBlock(Block):
    """Its products go over stretches of rows that stay in the cache, on the thread pool."""

    @staticmethod
    def of(block: Block) -> Block:
        whole = LongBlock(block.n_rows, block.n_columns, block.pieces)
        return whole if whole.n_rows * whole._row_bytes > 2 * BLOCK_BYTES else block

    def matvec(self, coefficients: Array) -> Array:
        product = np.empty((*coefficients.shape[:-1], self.n_rows))

        def fill(rows: slice, block: Block) -> float:
            product[..., rows] = block.matvec(coefficients)
            return 0.0

        self._total(fill, coefficients.size)
        return product

    def rmatvec(self, values: Array) -> Array:
        return self._total(lambda rows, block: block.rmatvec(values[..., rows]), values[..., 0].size * self.n_columns)

    def gram(self, weights: Array, dtype: type = float) -> Array:
        return self._total(lambda rows, block: block.gram(weights[rows], dtype), self.n_columns**2)

    def cross(self, other: Part, weights: Array) -> Array:
        cells = self.n_columns * other.n_columns
        return self._total(lambda rows, block: block.cross(other.take(rows), weights[rows]), cells)

    @cached_property
    def _row_bytes(self) -> float:
        return 8 + sum(part.row_bytes for _, part in self.pieces if not isinstance(part, Ones))

    def _total(self, function: Callable[[slice, Block], Array | float], cells: int) -> Array:
        def of_stretch(rows: slice) -> Array | float:
            pieces = tuple((places, part.take(rows)) for places, part in self.pieces)
            return function(rows, Block(rows.stop - rows.start, self.n_columns, pieces))

        length = max(BLOCK_BYTES, 8 * _CELLS_A_RESULT * cells) / self._row_bytes
        count = max(int(self.n_rows / length), 1)
        stretches = row_blocks(self.n_rows, -(-self.n_rows // count))
        return np.asarray(sum(map_runs(lambda run: sum(map(of_stretch, run)), stretches, 1)))
