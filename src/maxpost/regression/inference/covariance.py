"""The covariance of a regression's coefficients: the model's own, or a sandwich."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from maxpost.arrays import BoolArray
from maxpost.estimate.covariance import Covariance
from maxpost.regression.hyper.integral import Integral
from maxpost.regression.hyper.scale_errors import LearnedScales
from maxpost.regression.inference.bread import Bread, Sandwich
from maxpost.regression.inference.clustered import clustered
from maxpost.regression.inference.coupled import CoupledRobust
from maxpost.regression.inference.inverse import Inverse, centred, sd_by_kernel
from maxpost.regression.inference.level_sandwich import LevelSandwich
from maxpost.regression.inference.marginal_errors import MarginalInverse, group_sandwich
from maxpost.regression.inference.robust import Robust
from maxpost.regression.inference.scale_allowance import with_errors_at_zero
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.roots import Root
from maxpost.threads import threaded_blas

# Up to this many rows, a sandwich warns of what it cannot see during the fit.
_PROMPT_ROWS = 50_000
_UNFACTORED = "The coefficients are too many, and too closely tied, for their curvature to be factored"
NO_LEVERAGES = f"{_UNFACTORED}, so there are no leverages and no robust errors. Use cov='HC0' or cluster=."


def informed_iterate(solution: Solution) -> Iterate | None:
    """The optimum with its exact expected information; None if that is known only by passes over the rows."""
    if solution.root is not None:
        return solution.iterate
    form = solution.problem.strategy.exact_form(solution.posterior.penalty)
    return None if form.kind == "product" else solution.measured


def sandwich(bread: Bread, kind: str) -> Sandwich | None:
    """`kind` is `"robust"` for HC3, `"HC0"` or `"cluster"`. Without a direct factor there are no leverages for HC3."""
    if kind == "cluster":
        return clustered(bread)
    robust = CoupledRobust if bread.problem.family.couples_rows else Robust
    return None if kind == "robust" and bread.inverse.solved is not None else robust(bread, kind == "robust")


@dataclass(frozen=True, eq=False)
class Errors:
    """A fit's covariances, each made when it is first asked for.

    Attributes:
        informed: The result of `informed_iterate`.
        kind: `"model"`, or that of a sandwich.
        integral: As in `Fitted`, like `scales`.
    """

    solution: Solution
    informed: Iterate | None
    kind: str = "model"
    is_exact: bool = False
    integral: Integral | None = None
    scales: LearnedScales | None = None

    @cached_property
    def inverse(self) -> Inverse | None:
        """Of the expected information plus the prior's curvature; None if that is singular."""
        if self.integral is not None:
            iterate = self.informed or self.solution.iterate
            return None if self.integral.is_singular else MarginalInverse(iterate, self.integral)
        if self.informed is None:
            return Inverse(self.solution.measured)  # whose solves are checked
        iterate, last = self.informed, self.solution.iterate.form
        if iterate.factor.least_pivot == 0 and iterate.form is not None and last is not None and last.observed:
            iterate = self.solution.in_form(iterate.form._replace(observed=True))  # a heavy tail may outweigh it
        return Inverse(iterate) if iterate.factor.least_pivot > 0 else None

    @property
    def is_singular(self) -> bool:
        return self.informed is not None and self.solution.root is None and self.inverse is None

    @property
    def is_put_off(self) -> bool:
        """Whether the sandwich of many levels would take a large share of the fit's time, and so waits."""
        is_blocked = (
            self.informed is not None and self.informed.form is not None and self.informed.form.kind == "blocked"
        )
        return is_blocked and self.solution.problem.totals.rows > _PROMPT_ROWS

    @cached_property
    def sandwich(self) -> Sandwich | None:
        if self.kind == "model" or (inverse := self.inverse) is None:
            return None
        if isinstance(inverse, MarginalInverse) and self.scales:
            if (found := group_sandwich(inverse, self.scales, self.kind)) is not None:
                return found
            inverse = Inverse(inverse.iterate)
        of_rows = sandwich(Bread(inverse, self.solution.beta, self.solution.step.gap), self.kind)
        terms = [term for term, _ in self.scales.groups] if self.scales and inverse.solved is None else []
        return LevelSandwich(of_rows, terms) if of_rows and terms else of_rows

    @cached_property
    def model(self) -> Covariance:
        if self.inverse is None:
            size = len(self.solution.values)
            return Covariance.of(Root(np.zeros((size, 0))), np.ones(size, bool))
        if self.informed is None and not self.integral and (se := sd_by_kernel(self.inverse.iterate)) is not None:
            note = f"{_UNFACTORED}, so there are standard errors and no covariances."
            return Covariance(np.where(self._undefined, np.nan, se), None, note)
        found = self._with_gaps(self.inverse, self.inverse.user_root)
        if (known := self.solution.known_errors) is not None:  # so that they agree to the last digit
            found = replace(found, se=np.where(np.isnan(known), found.se, known))
        return with_errors_at_zero(found, self.scales) if self.solution.problem.encoder.pooled else found

    @cached_property
    def reported(self) -> Covariance:
        if self.kind == "model" or self.inverse is None:
            return self.model
        if self.sandwich is None:
            return Covariance(np.full(len(self.solution.values), np.nan), None, NO_LEVERAGES)
        with threaded_blas() if self.inverse.root.is_costly else nullcontext():
            found = self._with_gaps(self.inverse, self.sandwich.root)
        return replace(found, se=np.where(self.vanishing, np.nan, found.se), note=found.note or self.sandwich.note)

    @cached_property
    def vanishing(self) -> BoolArray:
        """The coefficients whose sandwich is 0 by construction."""
        if self.sandwich is None or self.is_exact:
            return np.zeros(len(self.solution.values), bool)
        return self.solution.problem.basis.with_ends(self.sandwich.vanishing & ~self._undefined, False)

    @property
    def spares_the_slopes(self) -> bool:
        """Whether only a panel's many levels and its intercept vanish, whose clustered errors nobody reads."""
        if self.kind != "cluster" or self.sandwich is None:
            return False
        others, problem = self.vanishing.copy(), self.solution.problem
        others[levels := self.sandwich.bread.levels.places] = False
        others[problem.basis.coefficients.places([0] * problem.intercept)] = False
        return bool(self.vanishing[levels].any() and not others.any())

    def _with_gaps(self, inverse: Inverse, root: Root) -> Covariance:
        """With NaN for the coefficients that are aliased, on a kink, or not solved for."""
        basis, undefined = inverse.problem.basis, self._undefined
        if inverse.problem.family.is_shift_invariant and self.solution.posterior.penalty.has_kinks:
            unidentified, in_use = np.zeros(basis.width, bool), slice(None) if basis.columns is None else basis.columns
            unidentified[in_use] = self.solution.iterate.unidentified(~undefined[basis.places])
            root = centred(root, basis.coefficients, unidentified)
        found = Covariance.of(root, undefined)
        if basis.endless:  # their rows of the root stay, since the sums of some are finite
            found = replace(found, se=basis.with_ends(found.se, np.nan))
        if undefined.any() or self.solution.posterior.penalty.has_kinks:  # which may leave a range of optima
            found = replace(found, se=np.where(inverse.sd + found.se > 0, found.se, np.nan))
        if inverse.solved is None:
            return found
        rest = f"only {len(inverse.solved):,} have" if len(inverse.solved) else "none has"
        note = f"{_UNFACTORED}, so {rest} a standard error. Use fewer columns, or merge rare levels."
        return Covariance(inverse.known(found.se), None, note)

    @cached_property
    def _undefined(self) -> BoolArray:
        basis, penalty = self.solution.problem.basis, self.solution.posterior.penalty
        undefined: BoolArray = (penalty.rate > 0) & (self.solution.values == penalty.centre)
        undefined[basis.unestimated] = True
        return undefined
