"""How a problem is solved: which curvature, which short cuts, and how far. No choice here decides accuracy,
since `certificate.py` judges the end of every descent.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from maxpost.designs.parts import Dense
from maxpost.priors.penalty import Penalty
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.costs import MANY_LEVELS, Costs
from maxpost.regression.model.information import Form, Kind
from maxpost.regression.sets.gathering import Gathered
from maxpost.solvers.descent import PROMISED_NATS, TO_ROUNDING
from maxpost.solvers.factors.sparse import cholesky_ns

# In stored entries times predictors. Up to this another pass takes a millisecond or two, so a fit goes further.
_MEDIUM_CELLS = 1_000_000
# The share of the promise at which a small, a medium and a large fit stop. The last leaves room for the certificate.
_SMALL_SHARE, _MEDIUM_SHARE, _LARGE_SHARE = 1e-8, 1e-5, 0.4
# In multiplications: up to this, a Hessian costs no more than the calls around it.
_QUICK_HESSIAN = 4_000_000
# A fit by a curvature costs this many of them. Measured: 3.3 to 4 among words, and 1.3 in dense columns, where all but
# the last come from a part of the rows. Among levels conjugate gradients are slowed as much by a weak direction, which
# the levels share with the intercept, so there one counts.
_CURVATURES = {False: 3.5, True: 1.3}
# A step under a Laplace prior factors its curvature about this often.
_FACES = 5
# Each entry of a prior's dense matrix, when it is added to a sparse one.
_TIED_NS = 100.0
# Where the likelihood couples the rows, a matrix over many levels may take this long, with so many factors and
# inverses of it. A search then takes about 15 s.
_MOST_COUPLED_NS, _COUPLED_FACTORS = 8e8, 3
# With more columns than this, a Laplace prior is solved on those that matter. Measured on logistic fits of 3,000 to
# 60,000 rows: that takes 1.2 times as long at 100 columns, the same at 300, and at 1,000 from 1.4 times if all matter
# to a seventh if few do. Among sparse columns it pays only once coordinate descent gives the start.
_SCREENED_WIDTH = 300
# Coordinate descent copies the columns, and is no quicker than BLAS in dense ones, so it takes only a few of those.
_MOST_SWEPT_DENSE = 20
# The dual form holds a square of the rows, and needs columns enough, and enough to a row, to repay its calls.
_MOST_DUAL_ROWS, _FEWEST_DUAL_COLUMNS, _DUAL_COLUMNS_A_ROW = 4000, 100, 1.5
# A sample's curvature leaves about (coefficients ÷ rows) of the gap at each step. With fewer rows a coefficient
# than the first number that is too slow. Up to the second are taken where that is no more than one part in nine.
_ROWS_A_COEFFICIENT, _USUAL_PARTS, _FEWEST_SAMPLED = (24, 30), 9, 6000
# Measured on normal columns: a pass leaves this many times the share of the gap that theory gives for equal weights.
# Under a link that is not canonical the rows' curvatures vary with their responses too.
_RATE_MARGINS = {True: 1.3, False: 1.8}
# A sample costs this many passes over its rows, and its curvature one more for so many coefficients.
_SAMPLE_PASSES, _COEFFICIENTS_A_PASS = 5.5, 20
# Past this many coefficients, so many rows for each guide the sample itself.
_COSTLY_CURVATURE, _ROUGH_ROWS = 150, 7
# The sample is a copy. With the blocks in use it must stay under a quarter of the data, so the most is for large ones.
_LEAST_SHARE, _MOST_SHARE, _LARGE_BYTES = 1 / 300, 1 / 7, 150e6
# A costly source's sample is held in memory: at most this many rows, and cells.
_MOST_HELD_ROWS, _MOST_HELD_CELLS = 250_000, 4_000_000


@dataclass(frozen=True)
class Forced:
    """A strategy that a test imposes on problems of any size, which then stop as early as large ones do.

    Attributes:
        kind: The curvature. A blocked one needs levels, and is dense without them.
        preconditioned: Whether to take passes without a curvature.
        sample: The share of the rows that stands in for all.
        streamed: Whether to count a pass as costly.
    """

    kind: Kind = "dense"
    preconditioned: bool = False
    sample: float | None = None
    screened: bool = False
    swept: bool = False
    dual: bool = False
    streamed: bool = False


_forced: ContextVar[Forced | None] = ContextVar("forced", default=None)


@contextmanager
def forcing(forced: Forced | None) -> Iterator[None]:
    """For tests: fits made meanwhile use this strategy."""
    token = _forced.set(forced)
    try:
        yield
    finally:
        _forced.reset(token)


@dataclass(frozen=True, eq=False)
class Strategy:
    """`lightness` is the share by which weights under 1 shrink the objective. `kind` overrules the cheapest form."""

    costs: Costs
    lightness: float
    kind: Kind | None = None
    forced: Forced | None = field(default_factory=_forced.get)

    @property
    def is_costly(self) -> bool:
        """Whether a pass is worth arithmetic to save."""
        return self.costs.source.costly or (self.forced is not None and self.forced.streamed)

    @cached_property
    def is_small(self) -> bool:
        return self.costs.is_small and not self.forced

    @cached_property
    def is_quick(self) -> bool:
        """Whether Newton steps are so cheap that they may as well go on to rounding."""
        size = self.costs.basis.size
        return self.is_small and size**2 * max(self.costs.rows, size // 3) <= _QUICK_HESSIAN

    @cached_property
    def tolerance(self) -> float:
        """The gap, in nats, at which a descent asks for its certificate."""
        if self.is_quick:
            return 100 * TO_ROUNDING
        costs = self.costs
        stored = costs.rows * min(costs.row_bytes / 8, costs.basis.n_columns) * len(costs.family.predictors)
        is_medium = stored <= _MEDIUM_CELLS and not (costs.source.costly or self.forced)
        return (
            PROMISED_NATS
            * (_SMALL_SHARE if self.is_small else _MEDIUM_SHARE if is_medium else _LARGE_SHARE)
            * self.lightness
        )

    def form(self, penalty: Penalty) -> Form:
        """The cheapest curvature with which to take exact Newton steps."""
        kind = self.kind or (self.forced and self.forced.kind) or self._cheapest(penalty)
        family = self.costs.family
        # Products cannot mend an observed curvature that is indefinite, and a step across kinks needs a minimum.
        needs_positive = kind == "product" and penalty.has_kinks and not family.is_convex
        return self._form(kind, observed=not (family.is_canonical or needs_positive))

    def exact_form(self, penalty: Penalty) -> Form:
        """The expected information, in a form that gives exact traces and determinants if any can."""
        kind = self.form(penalty).kind
        return self._form(self._explicit(penalty)[0] if kind == "product" else kind)

    def gram_form(self, basis: Basis, penalty: Penalty) -> Form:
        """The form in which to look for dependence among another basis's columns; "product" if they are too many."""
        other = replace(self, costs=replace(self.costs, basis=basis))
        is_forced = self.forced is not None and self.forced.kind == "blocked"
        return other._form("blocked" if is_forced else other._explicit(penalty)[0])

    def _form(self, kind: Kind, observed: bool = False) -> Form:
        partition = self.costs.partition if kind == "blocked" else None
        return Form("dense" if kind == "blocked" and partition is None else kind, observed, partition)

    def _explicit(self, penalty: Penalty) -> tuple[Kind, float]:
        """The cheaper of the curvatures whose entries are held, and its cost; "product" if neither fits."""
        costs = self.costs
        if costs.basis.size <= MANY_LEVELS:
            return "dense", 0.0
        is_slow = (
            costs.family.couples_rows
            and costs.gram_ns + _COUPLED_FACTORS * cholesky_ns(costs.basis.size) > _MOST_COUPLED_NS
        )
        if is_slow and penalty.improper.sum() <= MANY_LEVELS:
            return "product", np.inf
        tied = sum(len(tie.places) ** 2 for tie in penalty.typical_curvature.ties if not tie.is_sparse)
        blocked = costs.blocked_ns + _TIED_NS * tied
        # Without a determinant to be had, blocks repay their entries only by finding aliased columns.
        if blocked < costs.dense_ns and not (costs.is_tangled and penalty.improper.sum() <= MANY_LEVELS):
            return "blocked", blocked
        return "dense" if costs.dense_ns < np.inf else "product", costs.dense_ns

    def _cheapest(self, penalty: Penalty) -> Kind:
        (kind, cost), costs = self._explicit(penalty), self.costs
        if not cost:
            return kind
        if kind == "blocked" and costs.partition is not None:
            has_kinks = costs.basis.coordinates.table(penalty.rate[costs.basis.places] > 0).any(axis=0)
            if has_kinks.sum() > MANY_LEVELS:  # each of many faces would take a new factor
                kind, cost = "dense" if costs.dense_ns < np.inf else "product", costs.dense_ns
            elif has_kinks.any():
                cost *= _FACES
        if kind == "dense" and costs.is_all_dense and not self.forced and self.sample_size:
            cost -= costs.gram_ns * (1 - min(self.sample_size / costs.rows, 1))
        if kind == "dense" or not (costs.partition and costs.partition.grouping.stop):
            cost *= _CURVATURES[costs.is_all_dense]
        # Only a matrix bounds the error among many flat columns, and gives a dispersion its exact degrees of freedom.
        needs_matrix = (
            penalty.improper.sum() > MANY_LEVELS * len(costs.basis.coefficients.columns)
            or bool(penalty.tied)
            or penalty.information_power
            or (
                costs.family.has_dispersion
                and not penalty.is_nonquadratic
                and (costs.is_all_dense or not penalty.has_kinks)
            )
        )
        return kind if self.is_costly or needs_matrix or cost < costs.products_ns else "product"

    @cached_property
    def sample_size(self) -> int | None:
        """How many rows stand in well for all of them; None if that would save too little."""
        rows, costs = self._cheapest_sample(), self.costs
        if rows and isinstance(costs.source, Gathered):
            return rows if costs.source.can_sample(rows, costs.family, costs.basis.size) else None
        return rows

    def _cheapest_sample(self) -> int | None:
        costs, size = self.costs, self.costs.basis.size
        if self.forced:
            rows = int(costs.rows * (self.forced.sample or 0))
            return rows if rows > 2 * size else None
        fewest, most = (each * size for each in _ROWS_A_COEFFICIENT)
        rows = max(_FEWEST_SAMPLED, min(most, max(fewest, costs.rows // _USUAL_PARTS)))
        if self.is_costly:
            return max(rows, min(_MOST_HELD_ROWS, _MOST_HELD_CELLS // size))
        if 3 * rows > costs.rows:
            return None
        if not costs.is_all_dense:  # with categories the sample gives only a start
            return max(rows, costs.rows // max(20, size // 6))
        most_share = _MOST_SHARE if costs.rows * costs.row_bytes > _LARGE_BYTES else 1 / _USUAL_PARTS
        share = _cheapest_share(costs.rows, size, _RATE_MARGINS[costs.family.is_canonical], most_share)
        return max(rows, int(costs.rows * share))

    @property
    def rough_sample_size(self) -> int | None:
        """How many rows guide a sample towards its own optimum, where its whole curvature would cost many passes."""
        size = self.costs.basis.size
        return _ROUGH_ROWS * size if size > _COSTLY_CURVATURE and self.costs.rows > 2 * _ROUGH_ROWS * size else None

    @property
    def steps_a_preconditioner(self) -> int:
        """After how many steps of a path a new exact curvature saves more passes than it costs."""
        return 2 + self.costs.basis.size // _COEFFICIENTS_A_PASS

    def is_preconditioned(self, form: Form, *, is_final: bool) -> bool:
        """Whether passes without a curvature, under a preconditioner, beat Newton's method.

        `is_final` says that the exact curvature is wanted, or at hand, anyway.
        """
        costs, family = self.costs, self.costs.family
        if self.is_quick or form.kind == "product" or not family.is_convex_in_mean:
            return False
        if self.forced:
            return self.forced.preconditioned
        if self.is_costly:
            # Only a preconditioner from a very large sample needs no more passes than Newton's method.
            rows = self.sample_size or 0
            is_sharp = rows > 3000 * costs.basis.size and costs.rows > 3 * rows
            return is_sharp and costs.is_all_dense and not family.is_quadratic
        # One curvature solves a quadratic loss for good.
        return not (family.is_quadratic and (is_final or costs.basis.size < 80))

    def is_screened(self, penalty: Penalty) -> bool:
        """Whether to solve on a working set of the columns."""
        if not penalty.has_kinks or self.forced:
            return bool(penalty.has_kinks and self.forced and self.forced.screened)
        return self._kinked_columns(penalty) > (_SCREENED_WIDTH if self.costs.is_all_dense else MANY_LEVELS)

    def _kinked_columns(self, penalty: Penalty) -> int:
        return int(self.costs.basis.coefficients.table(penalty.rate > 0).any(axis=0).sum())

    def is_swept(self, penalty: Penalty) -> bool:
        """Whether coordinate descent gives a lasso its start: with many columns, mostly empty, so that a copy of
        them by column is small.
        """
        costs, basis = self.costs, self.costs.basis
        if basis.corrections is not None or costs.source.costly:
            return False
        if self.forced:
            return self.forced.swept
        if basis.width - self._kinked_columns(penalty) > MANY_LEVELS:  # among which it would crawl
            return False
        dense = sum(part.n_columns for part in costs.skeleton.parts if isinstance(part, Dense))
        return dense <= _MOST_SWEPT_DENSE and max(costs.row_bytes, MANY_LEVELS) < basis.width and costs.keeps_curvatures

    @property
    def is_wide(self) -> bool:
        """Whether the shape allows the dual form."""
        rows, width = self.costs.rows, self.costs.basis.width
        return rows <= _MOST_DUAL_ROWS and width > max(_DUAL_COLUMNS_A_ROW * rows, _FEWEST_DUAL_COLUMNS)

    def tries_dual(self, *, has_scales: bool) -> bool:
        """Whether to use the dual form, where the shape and the prior allow it. Scales need its exact traces."""
        if self.forced:
            return self.forced.dual
        return has_scales or (self.costs.is_all_dense and self.costs.dual_ns < self.costs.products_ns)


def _cheapest_share(rows: int, size: int, margin: float, most: float) -> float:
    """Of the rows, for the sample with which the passes up to a certificate cost least.

    With `odds` rows left out for each one taken, the sample's optimum is size·odds/2 nats off, and each pass leaves
    about size·odds/rows of the gap. The certificate asks that the last be under the promise times the share.
    """
    shares = np.geomspace(_LEAST_SHARE, most, 60)
    odds = 1 / shares - 1
    rates = np.minimum(margin * size * odds / rows, 0.9)
    passes = np.ceil(np.log(PROMISED_NATS * shares / (size * odds)) / np.log(rates))
    return float(shares[np.argmin(passes + shares * (_SAMPLE_PASSES + size / _COEFFICIENTS_A_PASS))])
