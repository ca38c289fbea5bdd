"""What is cheapest for a problem's shape: which curvature, how long a block, and whether to keep blocks."""

from dataclasses import dataclass

import numpy as np

from maxpost.designs.design import Design
from maxpost.designs.parts import Coded, Dense
from maxpost.designs.rows import Rows
from maxpost.designs.sources import BLOCK_BYTES, Blocks, InMemory, Source
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.families import Family
from maxpost.priors.penalty import Penalty
from maxpost.regression.basis import Basis
from maxpost.regression.likelihood import DENSE, Form

# A category with more levels than this is eliminated from the curvature, not factored with the rest.
_MANY_LEVELS = 400
_MAX_BORDER_CELLS = 10_000_000
_KEPT_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class Costs:
    source: Source
    family: Family
    basis: Basis
    rows: int
    skeleton: Design
    row_bytes: float

    @property
    def is_all_dense(self) -> bool:
        return all(isinstance(part, Dense) for part in self.skeleton.parts)

    def form(self, penalty: Penalty) -> Form:
        """The cheapest curvature with which to take exact Newton steps."""
        size, observed = self.basis.size, not self.family.is_canonical
        # Only a dense matrix tells which flat columns depend on which.
        flat_columns = (~penalty.covered).sum() / self.basis.sets
        needs_matrix = size <= MAX_DENSE_PARAMETERS and flat_columns > _MANY_LEVELS
        if size <= _MANY_LEVELS or needs_matrix:
            return Form("dense", observed)
        span = self._arrow_span(penalty)
        # Beside a second large category, the arrow's border is a large dense matrix.
        if span is not None and (size - (span.stop - span.start) <= _MANY_LEVELS or not penalty.covered[span].all()):
            return Form("arrow", observed, span)
        return Form("dense" if span is None and self._dense_pays(penalty) else "product", observed)

    def exact_form(self, penalty: Penalty) -> Form:
        """The expected information, in a form that gives exact traces and determinants if any can."""
        form = self.form(penalty)._replace(observed=False)
        if form.kind == "product" and (span := self._arrow_span(penalty)) is not None:
            return Form("arrow", span=span)
        return DENSE if form.kind == "product" and self.basis.size <= MAX_DENSE_PARAMETERS else form

    def _arrow_span(self, penalty: Penalty) -> slice | None:
        """The columns of a category that has most of the coefficients, if nothing ties its levels together."""
        placed = zip(self.skeleton.spans, self.skeleton.parts, strict=True)
        spans = [span for span, part in placed if isinstance(part, Coded)]
        if not spans or self.family.shape or self.basis.columns is not None or penalty.has_kinks:
            return None
        span = max(spans, key=lambda span: span.stop - span.start)
        levels = span.stop - span.start
        rest = self.basis.width - levels
        tied = [self.basis.mixed, self.basis.replaced, *(places for places, *_ in penalty.joints)]
        if any(((span.start <= places) & (places < span.stop)).any() for places in tied):
            return None
        return span if rest < levels and rest * levels <= _MAX_BORDER_CELLS else None

    def _dense_pays(self, penalty: Penalty) -> bool:
        size, sets = self.basis.size, self.basis.sets
        if size > MAX_DENSE_PARAMETERS:
            return False
        entries = min(self.row_bytes / 8, self.basis.n_columns)
        # In multiplications by BLAS. Sparse ones, and those that wait on memory, cost about 30 of these.
        gram = self.rows * (entries * sets) ** 2 / 2 * (1 if self.is_all_dense else 30) + size**3 / 6
        products = 50 * 30 * self.rows * entries * np.sqrt(sets)
        # A dispersion needs the effective number of parameters, which only a matrix gives exactly.
        needs_matrix = bool(penalty.joints) or (
            self.family.has_dispersion and not penalty.densities and (self.is_all_dense or not penalty.has_kinks)
        )
        return self.source.costly or needs_matrix or gram < products

    def blocks(self) -> Blocks[Rows]:
        """Each block makes a whole Gram matrix, which must not cost more to add up than to compute."""
        basis, least_rows = self.basis, 1
        if _MANY_LEVELS < basis.n_columns <= MAX_DENSE_PARAMETERS:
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
    def suits_sweeps(self) -> bool:
        """Whether the columns are many and mostly empty, so that a copy of them by column is small."""
        dense = sum(part.n_columns for part in self.skeleton.parts if isinstance(part, Dense))
        is_thin = dense <= 20 and self.row_bytes < self.basis.width and self.basis.corrections is None
        return is_thin and self.basis.width > _MANY_LEVELS and self.keeps_curvatures and not self.source.costly

    @property
    def keeps_curvatures(self) -> bool:
        """With very many classes they would take far more memory than the data."""
        return 8 * self.rows * self.family.sets <= max(8 * _KEPT_BYTES, self.row_bytes * self.rows)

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
        return 8 * self.rows * (columns + self.family.sets * len(self.family.shape))

    def _bytes_to_spare(self) -> float:
        stored = self.row_bytes * self.rows
        if self.basis.columns is not None:
            return max(2 * _KEPT_BYTES, stored / 5)
        return stored / 8 if self.is_all_dense else _KEPT_BYTES
