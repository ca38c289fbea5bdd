"""What is cheapest for a problem's shape: how long a block, and whether to keep blocks."""

from dataclasses import dataclass

import numpy as np

from maxpost.designs.design import Design
from maxpost.designs.parts import Coded, Dense
from maxpost.designs.rows import Rows
from maxpost.designs.sources import BLOCK_BYTES, Blocks, InMemory, Source
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.families import RowFamily
from maxpost.regression.model.basis import Basis

# A category with more levels than this is eliminated from the curvature, not factored with the rest.
MANY_LEVELS = 400
_KEPT_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class Costs:
    source: Source
    family: RowFamily
    basis: Basis
    rows: int
    skeleton: Design
    row_bytes: float

    @property
    def is_all_dense(self) -> bool:
        return all(isinstance(part, Dense) for part in self.skeleton.parts)

    def blocks(self) -> Blocks[Rows]:
        """Each block makes a whole Gram matrix, which must not cost more to add up than to compute."""
        basis, least_rows = self.basis, 1
        if MANY_LEVELS < basis.n_columns <= MAX_DENSE_PARAMETERS:
            least_rows = min(basis.n_columns, 1000)
        levels = sorted(part.n_columns for part in self.skeleton.parts if isinstance(part, Coded))
        if len(levels) > 1:
            # Each category is several short calls a block, between which the threads wait for the GIL.
            wanted = max(levels[-1] * levels[-2] // 4, 2 * BLOCK_BYTES // int(self.row_bytes + 64))
            least_rows = max(least_rows, min(wanted, max(self.rows // 2, 20_000), 200_000))
        if basis.columns is not None and basis.corrections is None and self.is_all_dense:
            least_rows = max(least_rows, min(BLOCK_BYTES // (8 * basis.n_columns + 64), self.rows // 2))
        if least_rows > 1 and isinstance(self.source, InMemory):
            return self.source.coarse_blocks(least_rows)
        return self.source.blocks()

    @property
    def keeps_blocks(self) -> bool:
        """Gathering columns costs as much as a product, so the result is kept where it is small."""
        return self._copied_bytes() <= self._bytes_to_spare()

    @property
    def keeps_curvatures(self) -> bool:
        """With very many classes they would take far more memory than the data."""
        return 8 * self.rows * len(self.family.predictors) <= max(8 * _KEPT_BYTES, self.row_bytes * self.rows)

    def _copied_bytes(self) -> float:
        """Roughly what the prepared blocks hold of dense columns and classes, beside views of the user's data."""
        basis = self.basis
        dense = [part for part in self.skeleton.parts if isinstance(part, Dense)]
        is_view = len(dense) == 1 and dense[0].values.dtype == np.float64 and basis.columns is None
        is_view &= basis.corrections is None and (basis.centre is None or basis.remoteness is not None)
        columns = (
            0
            if is_view and self.rows == self.source.n_rows
            else min(sum(part.n_columns for part in dense), basis.n_columns)
        )
        return 8 * self.rows * (columns + sum(self.family.shape))

    def _bytes_to_spare(self) -> float:
        stored = self.row_bytes * self.rows
        if self.basis.columns is not None:
            return max(2 * _KEPT_BYTES, stored / 5)
        return stored / 8 if self.is_all_dense else _KEPT_BYTES
