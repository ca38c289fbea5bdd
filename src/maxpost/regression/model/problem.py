"""A regression's rows, family and coordinates."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Blocks, Source
from maxpost.errors import InputError
from maxpost.families import RowFamily
from maxpost.formula.encoder import Encoder
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.model.costs import Costs
from maxpost.regression.model.information import Kind
from maxpost.regression.model.likelihood import Likelihood
from maxpost.regression.model.ranking import signed_ranks
from maxpost.regression.model.strategy import SMALL_CELLS, Strategy
from maxpost.regression.model.totals import Glimpse, Totals, glimpse_of, totals_of
from maxpost.threads import single_threaded_blas


@contextmanager
def arithmetic(n_rows: int, n_coefficients: int) -> Iterator[None]:
    """Overflow is found from results, not from warnings. And BLAS's own threads, which spin after each call,
    must not starve the pool's; a tiny fit never wakes them.
    """
    is_tiny = n_coefficients <= 30 and n_rows * n_coefficients <= 8000
    with np.errstate(all="ignore"), nullcontext() if is_tiny else single_threaded_blas():
        yield


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything about a fit but its prior and its dispersion.

    Attributes:
        null_vectors: For each aliased column, the combination of the user's columns that vanishes.
        null_tolerances: How far from 0 each of those may be in a new row.
        softening: The share by which each response is moved towards the mean response.
        by_root: Whether dense curvatures are held as roots, since a Gram matrix proved too coarse.
        kind: The curvature to use, where the cheapest could not be solved with a bounded error.
    """

    source: Source
    encoder: Encoder
    family: RowFamily
    basis: Basis
    totals: Totals
    glimpse: Glimpse
    null_vectors: Array | None = None
    null_tolerances: Array | None = None
    softening: float = 0.0
    by_root: bool = False
    kind: Kind | None = None

    @classmethod
    def of(cls, source: Source, encoder: Encoder, family: RowFamily) -> Self:
        totals = totals_of(source, family, identify=source.costly)
        if totals.weight == 0:
            raise InputError("No row has any trials or counts, so there is nothing to fit.")
        glimpse = glimpse_of(source, len(encoder.names))
        layout = Coefficients.of(family, glimpse.skeleton.n_columns)
        basis = Basis(layout) if glimpse.centre is None else Basis.centred(glimpse.centre, glimpse.spread, layout)
        return cls(source, encoder, family, basis, totals, glimpse)

    @cached_property
    def costs(self) -> Costs:
        return Costs(
            self.source, self.family, self.basis, self.totals.rows, self.glimpse.skeleton, self.glimpse.row_bytes
        )

    @property
    def intercept(self) -> bool:
        return self.glimpse.skeleton.intercept

    @cached_property
    def strategy(self) -> Strategy:
        return Strategy(self.costs, self.lightness, self.kind)

    @property
    def is_small(self) -> bool:
        return self.totals.rows * self.basis.size <= SMALL_CELLS and not self.source.costly

    @property
    def lightness(self) -> float:
        return min(1.0, (self.totals.n if self.family.has_dispersion else self.totals.weight) / self.totals.rows)

    @property
    def observation_curvature(self) -> float:
        """Of one copy of a row, or one trial, with the mean precision."""
        return self.typical_curvature * self.totals.weight / self.totals.outcomes

    @cached_property
    def typical_curvature(self) -> float:
        """Of one row of weight 1, at the mean response."""
        mean = self.totals.mean[..., None]
        curvature = self.family.terms(mean, self.family.predictor(mean)).expected
        typical = float(self.family.pair(curvature, 0, 0)[0])
        return typical if 0 < typical < np.inf else 1.0

    @cached_property
    def batches(self) -> Blocks[Batch]:
        prepare = partial(_prepared, self.family, self.basis, self.softening, self.totals.mean)
        return self.costs.blocks().map(prepare, keep=self.costs.keeps_blocks)

    @cached_property
    def likelihood(self) -> Likelihood:
        basis = self.basis
        intercept = self.intercept and (basis.columns is None or 0 in basis.columns[:1])
        intercept &= all(own is None for own in basis.coefficients.columns)
        extrapolate, keep = not self.strategy.is_small, self.costs.keeps_curvatures
        return Likelihood(
            self.batches,
            self.family,
            basis.coordinates,
            intercept,
            extrapolate=extrapolate,
            keep=keep,
            by_root=self.by_root and not self.family.has_full_curvature,
        )

    @cached_property
    def column_squares(self) -> Array:
        """Each column's weighted sum of squares."""
        return self.batches.total(_column_squares)[0]

    @cached_property
    def by_column(self) -> Any:
        """All the rows in one SciPy CSC array."""
        from scipy.sparse import vstack

        return vstack(self.batches.total(lambda batch: ([batch.block.to_sparse()],))[0], format="csr").tocsc()

    @cached_property
    def signed_ranks(self) -> IntArray:
        return signed_ranks(self.batches, self.totals.mean)

    def fingerprint(self) -> tuple[float, ...]:
        """A costly source gave it along with its totals, which saves a pass."""
        sums = self.totals.fingerprint
        if sums is None:
            sums = totals_of(self.source, self.family, identify=True).fingerprint
        return tuple(np.asarray(sums).tolist())

    def sampled(self, n_rows: int) -> Self:
        """The same problem on about that many of the rows."""
        if n_rows >= self.source.n_rows and not self.source.costly:
            return self
        source = self.source.sampled(n_rows)
        return replace(self, source=source, totals=totals_of(source, self.family))

    def with_family(self, family: RowFamily) -> Self:
        """For the same responses. Its predictors may differ in the constants."""
        layout = Coefficients.of(family, self.basis.width)
        basis = self.basis if layout is self.basis.coefficients else replace(self.basis, coefficients=layout)
        return replace(self, family=family, basis=basis)

    def only(self, columns: IntArray | None) -> Self:
        return self if columns is self.basis.columns else replace(self, basis=self.basis.only(columns))


def _prepared(family: RowFamily, basis: Basis, softening: float, mean: Array, rows: Rows) -> Batch:
    batch = Batch.of(rows, family, basis)
    if not softening:
        return batch
    y = batch.responses.y
    return replace(batch, responses=replace(batch.responses, y=y + softening * (mean - y)))


def _column_squares(batch: Batch) -> tuple[Array]:
    return (batch.block.squared().rmatvec(batch.responses.weighted(np.ones(batch.block.n_rows))),)
