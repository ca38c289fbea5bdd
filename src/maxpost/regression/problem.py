"""A regression's rows, family and coordinates, and the choices that follow from their shape."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.block import TINY_CELLS
from maxpost.designs.design import Design
from maxpost.designs.parts import Coded, Dense
from maxpost.designs.rows import Rows
from maxpost.designs.sources import BLOCK_BYTES, Blocks, InMemory, Source
from maxpost.errors import InputError
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.estimate.fingerprint import fingerprint
from maxpost.families import Family
from maxpost.priors.penalty import Penalty
from maxpost.regression.basis import Basis
from maxpost.regression.cases import Cases, Responses
from maxpost.regression.likelihood import DENSE, Form, Likelihood
from maxpost.solvers.descent import PROMISED_NATS, TO_ROUNDING
from maxpost.tables.encoder import Encoder
from maxpost.threads import single_threaded_blas

# In rows times coefficients: a small fit goes on to rounding, and a medium one nearly so.
SMALL_CELLS, _MEDIUM_CELLS = 200_000, 1_000_000
# A category with more levels than this is eliminated from the curvature, not factored with the rest.
_MANY_LEVELS = 400
_MAX_BORDER_CELLS = 10_000_000
# In multiplications: up to this, a Hessian costs no more than the calls around it.
_QUICK_HESSIAN = 4_000_000
_KEPT_BYTES = 2**24


@contextmanager
def arithmetic(n_rows: int, n_coefficients: int) -> Iterator[None]:
    """Overflow is found from results, not from warnings. And BLAS's own threads, which spin after each call,
    must not starve the pool's; a tiny fit never wakes them.
    """
    is_tiny = n_coefficients <= 30 and n_rows * n_coefficients <= 8000
    with np.errstate(all="ignore"), nullcontext() if is_tiny else single_threaded_blas():
        yield


class Totals(NamedTuple):
    """Sums over the rows: their copies, trials and weights, and the weighted response and offset."""

    rows: int
    n: float
    outcomes: float
    weight: float
    y: Array
    offset: float
    offset_square: float
    strengthened: int
    """How many rows have trials or a precision."""
    fingerprint: Array | None

    @property
    def is_plain(self) -> bool:
        return not self.strengthened

    @property
    def mean(self) -> Array:
        return self.y / self.weight


@dataclass(frozen=True, eq=False)
class Problem:
    """
    Attributes:
        skeleton: The design without its rows.
        row_bytes: What a row of the design takes, roughly.
        null_vectors: For each aliased column, the combination of the user's columns that vanishes.
        null_tolerances: How far from 0 each of those may be in a new row.
        softening: The share by which each response is moved towards the mean response.
    """

    source: Source
    encoder: Encoder
    family: Family
    basis: Basis
    totals: Totals
    skeleton: Design
    row_bytes: float
    null_vectors: Array | None = None
    null_tolerances: Array | None = None
    softening: float = 0.0

    @classmethod
    def of(cls, source: Source, encoder: Encoder, family: Family) -> Self:
        totals = source.blocks().total(partial(_block_totals, family, identify=source.costly))
        if totals.weight == 0:
            raise InputError("No row has any trials or counts, so there is nothing to fit.")
        glimpse = (
            source.sampled(min(max(TINY_CELLS // len(encoder.names), 64), 1024))
            .blocks()
            .total(partial(_glimpse, source.n_rows))
        )
        rows, sums, deviations, stored_bytes, (skeleton, *_) = glimpse
        basis, is_copied = (
            Basis(skeleton.n_columns, family.sets),
            source.n_rows * skeleton.n_columns <= TINY_CELLS,
        )
        if skeleton.intercept and rows:
            basis = Basis.centred(sums / rows, None if is_copied else deviations / rows, family.sets)
        return cls(source, encoder, family, basis, totals, skeleton, stored_bytes / max(rows, 1))

    @property
    def intercept(self) -> bool:
        return self.skeleton.intercept

    @property
    def cells(self) -> int:
        return self.totals.rows * self.basis.size

    @property
    def is_small(self) -> bool:
        return self.cells <= SMALL_CELLS and not self.source.costly

    @property
    def is_quick(self) -> bool:
        """Whether Newton steps are so cheap that they may as well go on to rounding."""
        return (
            self.is_small
            and self.basis.size**2 * max(self.totals.rows, self.basis.size // 3) <= _QUICK_HESSIAN
        )

    @property
    def is_all_dense(self) -> bool:
        return all(isinstance(part, Dense) for part in self.skeleton.parts)

    @cached_property
    def tolerance(self) -> float:
        """In nats. Weights under 1 shrink the objective, and the tolerance with it."""
        if self.is_quick:
            return 100 * TO_ROUNDING
        stored = self.totals.rows * min(self.row_bytes / 8, self.basis.n_columns) * self.basis.sets
        quick = stored <= _MEDIUM_CELLS and not self.source.costly
        return PROMISED_NATS * (1e-8 if self.is_small else 1e-5 if quick else 0.4) * self.lightness

    @property
    def lightness(self) -> float:
        return min(
            1.0, (self.totals.n if self.family.has_dispersion else self.totals.weight) / self.totals.rows
        )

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
    def cases(self) -> Blocks[Cases]:
        prepare = partial(_prepared, self.family, self.basis, self.softening, self.totals.mean)
        return self._blocks().map(prepare, keep=self._copied_bytes() <= self._bytes_to_spare())

    @cached_property
    def likelihood(self) -> Likelihood:
        intercept = self.intercept and (self.basis.columns is None or 0 in self.basis.columns[:1])
        return Likelihood(self.cases, self.family, intercept, extrapolate=not self.is_small)

    def fingerprint(self) -> tuple[float, ...]:
        """A costly source gave it along with its totals, which saves a pass."""
        sums = self.totals.fingerprint
        if sums is None:
            sums = self.source.blocks().total(partial(_block_totals, self.family, identify=True)).fingerprint
        return tuple(np.asarray(sums).tolist())

    def sampled(self, n_rows: int) -> Self:
        """The same problem on about that many of the rows."""
        if n_rows >= self.source.n_rows and not self.source.costly:
            return self
        source = self.source.sampled(n_rows)
        return replace(self, source=source, totals=source.blocks().total(partial(_block_totals, self.family)))

    def only(self, columns: IntArray | None) -> Self:
        return replace(self, basis=self.basis.only(columns))

    def form(self, penalty: Penalty) -> Form:
        """The cheapest curvature with which to take exact Newton steps."""
        size, observed = self.basis.size, not self.family.is_canonical
        # Only a dense matrix tells which flat columns depend on which.
        needs_matrix = size <= MAX_DENSE_PARAMETERS and (~penalty.covered).sum() > _MANY_LEVELS
        if size <= _MANY_LEVELS or needs_matrix:
            return Form("dense", observed)
        span = self.arrow_span(penalty)
        # Beside a second large category, the arrow's border is a large dense matrix.
        if span is not None and (
            size - (span.stop - span.start) <= _MANY_LEVELS or not penalty.covered[span].all()
        ):
            return Form("arrow", observed, span)
        return Form("dense" if span is None and self._dense_pays(penalty) else "product", observed)

    def exact_form(self, penalty: Penalty) -> Form:
        """The expected information, in a form that gives exact traces and determinants if any can."""
        form = self.form(penalty)._replace(observed=False)
        if form.kind == "product" and (span := self.arrow_span(penalty)) is not None:
            return Form("arrow", span=span)
        return DENSE if form.kind == "product" and self.basis.size <= MAX_DENSE_PARAMETERS else form

    def arrow_span(self, penalty: Penalty) -> slice | None:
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
        gram = self.totals.rows * (entries * sets) ** 2 / 2 * (1 if self.is_all_dense else 30) + size**3 / 6
        products = 50 * 30 * self.totals.rows * entries * np.sqrt(sets)
        # A dispersion needs the effective number of parameters, which only a matrix gives exactly.
        return self.source.costly or self.family.has_dispersion or bool(penalty.joints) or gram < products

    def _blocks(self) -> Blocks[Rows]:
        """Each block makes a whole Gram matrix, which must not cost more to add up than to compute."""
        basis, least_rows = self.basis, 1
        if _MANY_LEVELS < basis.n_columns <= MAX_DENSE_PARAMETERS:
            least_rows = min(basis.n_columns, 1000)
        levels = sorted(part.n_columns for part in self.skeleton.parts if isinstance(part, Coded))
        if len(levels) > 1:
            # Each category is several short calls a block, between which the threads wait for the GIL.
            wanted = max(levels[-1] * levels[-2] // 4, 2 * BLOCK_BYTES // int(self.row_bytes + 64))
            least_rows = max(least_rows, min(wanted, max(self.totals.rows // 2, 20_000), 200_000))
        if basis.columns is not None and basis.corrections is None and self.is_all_dense:
            least_rows = max(
                least_rows, min(BLOCK_BYTES // (8 * basis.n_columns + 64), self.totals.rows // 2)
            )
        if least_rows > 1 and isinstance(self.source, InMemory):
            return self.source.coarse_blocks(least_rows)
        return self.source.blocks()

    def _copied_bytes(self) -> float:
        """Roughly what the prepared blocks hold of dense columns and classes, beside views of the user's data."""
        basis = self.basis
        dense = [part for part in self.skeleton.parts if isinstance(part, Dense)]
        is_view = len(dense) == 1 and dense[0].values.dtype == np.float64 and basis.columns is None
        is_view &= basis.corrections is None and (basis.centre is None or basis.remoteness is not None)
        columns = (
            0
            if is_view and self.totals.rows == self.source.n_rows
            else min(sum(part.n_columns for part in dense), basis.n_columns)
        )
        return 8 * self.totals.rows * (columns + self.totals.y.size - 1)

    def _bytes_to_spare(self) -> float:
        """Gathering columns costs as much as a product, so the result is kept where it is small."""
        stored = self.row_bytes * self.totals.rows
        if self.basis.columns is not None:
            return max(2 * _KEPT_BYTES, stored / 5)
        return stored / 8 if self.is_all_dense else _KEPT_BYTES


def _block_totals(family: Family, rows: Rows, identify: bool = False) -> Totals:
    responses = Responses.of(rows, family)
    n_rows, offset, observed = responses.y.shape[-1], responses.rows.offset, np.asarray(responses.rows.y)
    n = float(n_rows if responses.copies is None else responses.copies.sum())
    return Totals(
        rows=n_rows,
        n=n,
        outcomes=n if responses.trials is None else float(responses.count(responses.trials)),
        weight=n if responses.weight is None else float(responses.weight.sum()),
        y=responses.total(responses.y),
        offset=0.0 if offset is None else float(responses.total(offset)),
        offset_square=0.0 if offset is None else float(responses.total(offset * offset)),
        strengthened=0 if responses.strength is None else n_rows,
        fingerprint=fingerprint(observed, responses.copies, family.is_discrete(responses.y))
        if identify
        else None,
    )


def _glimpse(all_rows: int, rows: Rows) -> tuple[int, Array, Array, float, list[Design]]:
    """The dense columns' sums and absolute deviations, and how the design is stored."""
    design = rows.design if rows.weights is None else rows.design.take(np.flatnonzero(rows.weights))
    sums, deviations = np.zeros((2, design.n_columns))
    for span, part in zip(design.spans, design.parts, strict=True):
        if isinstance(part, Dense) and design.n_rows:
            sums[span] = np.ones(design.n_rows) @ part.values
            if all_rows * design.n_columns > TINY_CELLS:
                deviations[span] = np.abs(part.values - sums[span] / design.n_rows).sum(axis=0)
    return design.n_rows, sums, deviations, design.n_rows * design.row_bytes, [design.take(slice(0))]


def _prepared(family: Family, basis: Basis, softening: float, mean: Array, rows: Rows) -> Cases:
    cases = Cases.of(rows, family, basis)
    if not softening:
        return cases
    y = cases.responses.y
    return replace(cases, responses=replace(cases.responses, y=y + softening * (mean - y)))
