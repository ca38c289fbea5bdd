"""A regression's rows, family and coordinates."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.design import Design
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Blocks, Source, Viewed
from maxpost.errors import InputError
from maxpost.families import RowFamily
from maxpost.families.joint import JointFamily
from maxpost.formula.encoder import Encoder
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch, with_offset
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.model.costs import Costs
from maxpost.regression.model.information import Kind
from maxpost.regression.model.likelihood import Likelihood
from maxpost.regression.model.ranking import signed_ranks
from maxpost.regression.model.strategy import Strategy
from maxpost.regression.model.totals import Glimpse, LevelTotals, Totals, glimpse_of, level_totals_of, totals_of
from maxpost.regression.sets.bound import null_loss
from maxpost.regression.sets.gathering import Gathered
from maxpost.solvers.addition import Matrix
from maxpost.threads import single_threaded_blas

_FEW_ROWS = 200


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
        null_vectors: For each aliased column, the combination of the user's columns that vanishes. They
            are a SciPy CSC array where many levels are aliased.
        null_tolerances: How far from 0 each of those may be in a new row.
        softening: The share by which each response is moved towards the mean response.
        by_root: Whether dense curvatures are held as roots, since a Gram matrix proved too coarse.
        kind: The curvature to use, where the cheapest could not be solved with a bounded error.
        remark: What a reader must know of how the optimum was chosen among others.
    """

    source: Source
    encoder: Encoder
    family: RowFamily
    basis: Basis
    totals: Totals
    glimpse: Glimpse
    null_vectors: Matrix | None = None
    null_tolerances: Array | None = None
    softening: float = 0.0
    by_root: bool = False
    kind: Kind | None = None
    remark: str = ""

    @classmethod
    def of(cls, source: Source, encoder: Encoder, family: RowFamily) -> Self:
        source = Gathered.of(source) if family.couples_rows else source
        totals = totals_of(source, family, identify=source.costly)
        if totals.weight == 0:
            raise InputError("No row has any trials or counts, so there is nothing to fit.")
        glimpse = glimpse_of(source, encoder.n_columns, absorbs_centre=family.couples_rows)
        layout = Coefficients.of(family, glimpse.skeleton.n_columns)
        basis = Basis(layout)
        if glimpse.centre is not None:
            centre = glimpse.centre.copy()
            for own in layout.columns:
                if own is not None and own[0]:  # it has no intercept to take up the centres of its columns
                    centre[own] = 0
            basis = Basis.centred(centre, glimpse.spread, layout)
        basis = replace(basis, is_absorbed=True) if family.couples_rows else basis
        return cls(source, encoder, family, basis, totals, glimpse).started()

    def started(self) -> Self:
        """With a family that knows where its predictors may start."""
        if not isinstance(self.family, JointFamily):
            return self
        y, weights, eta = self.few_rows(np.zeros(self.basis.size))
        return replace(self, family=self.family.started(y, weights, eta[0] - self.totals.offset / self.totals.weight))

    @cached_property
    def costs(self) -> Costs:
        glimpse, groups = self.glimpse, self.encoder.groups if self.basis.width == self.encoder.n_columns else ()
        return Costs(
            self.source, self.family, self.basis, self.totals.rows, glimpse.skeleton, glimpse.row_bytes, groups
        )

    @property
    def intercept(self) -> bool:
        return self.glimpse.skeleton.intercept

    @cached_property
    def strategy(self) -> Strategy:
        return Strategy(self.costs, self.lightness, self.kind)

    @property
    def is_small(self) -> bool:
        return self.costs.is_small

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
        typical = self.family.typical_curvature(self.totals.mean[..., None])
        return typical if 0 < typical < np.inf else 1.0

    @cached_property
    def batches(self) -> Blocks[Batch]:
        prepare = partial(_prepared, self.family, self.basis, self.softening, self.totals.mean)
        return self.costs.blocks().map(prepare, keep=self.costs.keeps_blocks)

    @property
    def whole_batch(self) -> Batch:
        """The only one, of a family that couples its rows."""
        return self.batches.total(lambda batch: (batch,))[0]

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
            by_root=self.by_root
            and not (self.family.has_full_curvature or self.family.has_cuts or self.family.couples_rows),
        )

    @cached_property
    def column_squares(self) -> Array:
        """Each column's weighted sum of squares."""
        return self.batches.total(_column_squares)[0]

    @cached_property
    def level_totals(self) -> list[LevelTotals]:
        return level_totals_of(self.source, self.family, self.glimpse.skeleton)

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
        if self.family.couples_rows:  # what the likelihood is of depends on the sets too
            sums = np.r_[-self.null_loss(with_offset=False), np.asarray(sums)[1:]]
        return tuple(np.asarray(sums).tolist())

    def null_loss(self, *, with_offset: bool) -> float:
        """Of a family that couples its rows, with every coefficient at 0."""
        return null_loss(Gathered.of(self.source).rows, self.family, with_offset=with_offset)

    def sampled(self, n_rows: int) -> Self:
        """The same problem on about that many of the rows."""
        if n_rows >= self.source.n_rows and not self.source.costly:
            return self
        source = self.source.sampled(n_rows)
        return replace(self, source=source, totals=totals_of(source, self.family))

    def few_rows(self, beta: Array) -> list[Array]:
        """The responses, weights and predictors of a few rows from all over the data."""
        count = _FEW_ROWS * self.source.n_rows // self.totals.rows
        while not (sample := self.sampled(count)).totals.rows:
            count *= 10
        [blocks] = sample.batches.total(partial(_block_rows, beta))
        return [np.concatenate(part, axis=-1) for part in zip(*blocks, strict=True)]

    def with_family(self, family: RowFamily) -> Self:
        """For the same responses. Its predictors may differ in the constants."""
        layout = Coefficients.of(family, self.basis.width)
        basis = self.basis if layout is self.basis.coefficients else replace(self.basis, coefficients=layout)
        return replace(self, family=family, basis=basis)

    def intercept_only(self, source: Source) -> Self:
        """The same responses, from a `source` that need not have their columns, with each predictor a constant."""
        family = self.family
        if isinstance(family, JointFamily):
            family = family.with_columns(**{each.name: None for each in family.predictors if each.columns})
        basis, glimpse = Basis(Coefficients.of(family, 1)), Glimpse(Design(0, (), True), 0)
        return type(self)(Viewed(source, _without_columns), self.encoder, family, basis, self.totals, glimpse)

    def only(self, columns: IntArray | None) -> Self:
        return self if columns is self.basis.columns else replace(self, basis=self.basis.only(columns))


def _prepared(family: RowFamily, basis: Basis, softening: float, mean: Array, rows: Rows) -> Batch:
    batch = Batch.of(rows, family, basis)
    if not softening:
        return batch
    y = batch.responses.y
    return replace(batch, responses=replace(batch.responses, y=y + softening * (mean - y)))


def _without_columns(rows: Rows) -> Rows:
    return replace(rows, design=Design(rows.design.n_rows, (), True))


def _block_rows(beta: Array, batch: Batch) -> tuple[list[tuple[Array, Array, Array]]]:
    responses = batch.responses
    offset_only = with_offset(batch.family, np.zeros((*batch.family.shape, len(responses.y))), responses.rows.offset)
    eta = batch.predictor(beta) if beta.any() else offset_only  # the columns may yet hold NaN
    return ([(responses.y, responses.weighted(np.ones(len(responses.y))), eta)],)


def _column_squares(batch: Batch) -> tuple[Array]:
    return (batch.block.squared().rmatvec(batch.responses.weighted(np.ones(batch.block.n_rows))),)
