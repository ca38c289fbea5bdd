"""The fit's rows once more: for its exact information, and under other priors for profiles and the prior's effect."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.designs.block import Block
from maxpost.errors import ChangedDataError, Error, InputError
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.estimate.refittable import Refittable
from maxpost.formula.encoder import Origin
from maxpost.priors.forms import Auto, Prior
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.penalty import Penalty
from maxpost.regression.checks.groups import check_groups
from maxpost.regression.hyper.dispersion import effective_df
from maxpost.regression.hyper.fitted import Chosen, Fitted, fit_stated
from maxpost.regression.inference.covariance import Errors, informed_iterate
from maxpost.regression.inference.inverse import checked_solves
from maxpost.regression.inference.retained import Watch
from maxpost.regression.inference.variances import predictor_rows
from maxpost.regression.model.grouping import places_of
from maxpost.regression.model.posterior import Iterate, Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import plan_prior
from maxpost.regression.solve.descent import solve
from maxpost.regression.solve.dual import same_span
from maxpost.regression.solve.optimum import lowest_point
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import StalledError

# An effective number is given from a rough curvature only if the prior takes no more than this from it.
_MOST_GUESSED_PARAMETERS = 0.5


@dataclass(frozen=True, eq=False)
class Refits(Refittable):
    """The `Refittable` side of a regression. `stated` marks the coefficients under a prior that was not learned."""

    fitted: Fitted
    stated: BoolArray
    watch: Watch
    informed: Iterate | None = None
    """The optimum with the exact information that the standard errors came from, if they did."""
    origin: Origin = field(default_factory=Origin)

    @property
    def solution(self) -> Solution:
        return self.fitted.solution

    @property
    def penalty(self) -> Penalty:
        return self.solution.posterior.penalty

    @cached_property
    def whole(self) -> Problem:
        """With all the columns, where the fit ended on a working set."""
        problem = self.solution.problem
        return problem if problem.basis.columns is None else problem.only(None)

    @property
    def learned(self) -> BoolArray:
        return self.penalty.covered & ~self.stated

    @cached_property
    def levels(self) -> BoolArray:
        """The coefficients that are levels' effects, and were integrated out."""
        levels, scales = np.zeros(len(self.stated), bool), self.fitted.scales
        for term in scales.optimum.scales.terms if scales else ():
            levels[term.places] |= isinstance(term, GroupCovariance)
        return levels

    def effective_number(self) -> float:
        """How many coefficients the data determine."""
        solution = self.fitted.reduced or self.solution
        penalty = solution.posterior.penalty
        if not penalty.has_curvature:
            with self.watch.reading(columns=False):
                return effective_df(solution.iterate)
        try:
            with self.measured() as iterate:
                return effective_df(iterate)
        except ChangedDataError:
            # The curvature that guided the descent gives the prior's part to about a tenth of itself.
            if not solution.iterate.information.is_explicit:
                raise
            with self.watch.reading(columns=False):
                effective = effective_df(solution.iterate)
            if solution.problem.basis.n_free - effective > _MOST_GUESSED_PARAMETERS:
                raise
            return effective

    @contextmanager
    def measured(self, *, observed: bool = False) -> Iterator[Iterate]:
        """The optimum with its exact information. The columns are read again only if the fit never made it."""
        solution = self.fitted.reduced or self.solution
        iterate = solution.iterate if self.informed is None or self.fitted.reduced else self.informed
        iterate = vars(solution).get("measured", iterate) if iterate is solution.iterate else iterate
        observed &= not solution.problem.family.is_canonical
        iterate = solution.iterate if observed else iterate
        is_known = iterate.form is not None and iterate.form.kind != "product" and iterate.form.observed == observed
        with self.watch.reading(columns=not is_known and not self.fitted.reduced):
            yield (
                iterate
                if is_known
                else solution.in_form(solution.posterior.observed_form)
                if observed
                else solution.measured
            )

    def least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        with self.watch.reading():
            return self._least(penalty, start)

    def mle(self) -> tuple[Array, Array]:
        with self.watch.reading():
            return self._mle()

    def _least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        if (integral := self.fitted.integral) is not None:
            return integral.least(self.penalty.among(self.learned) if penalty.is_flat else penalty, start)
        if penalty.is_flat and not self.penalty.is_flat:
            return start, self._unstated.value  # only the value is of use without the prior
        posterior = replace(self.solution.posterior, problem=self.whole, penalty=penalty, rank_checked=True)
        try:
            found = solve(posterior, self.whole.basis.from_user(np.nan_to_num(start)))
        except StalledError as stalled:
            if stalled.x is None or len(stalled.x) != self.whole.basis.size:
                raise
            # Held by the edge of a prior or of the mean's range.
            return self.whole.basis.to_user(stalled.x), posterior.at(stalled.x, None).value
        return found.values, found.value

    def _mle(self) -> tuple[Array, Array]:
        size = len(self.solution.values)
        nothing = np.full(size, np.nan), np.full(size, np.nan)
        try:
            flat = self.unaided()[0]
        except Error:
            return nothing
        solution = flat.solution
        values = solution.problem.basis.with_ends(solution.values.copy())
        se = Errors(solution, informed_iterate(solution), integral=flat.integral).model.se * (
            np.nan if flat.is_exact else 1
        )
        # A coefficient that the data can trade against an aliased one has no estimate of its own.
        basis, vectors = solution.problem.basis, solution.problem.null_vectors
        if vectors is not None:
            tangled = np.asarray(abs(vectors) @ ~np.isin(basis.aliased, self.whole.basis.aliased) > 0)
            tangled[basis.aliased] = True
            places = basis.coefficients.places(tangled)
            values[places] = se[places] = np.nan
        return values[:size], se[:size]  # a parameter that this fit holds may have become a constant

    def unaided(self, *, keeps_pooled: bool = True) -> tuple[Fitted, Prior, Chosen | None]:
        """The fit without the prior. The law of groups and smooths is part of the model, so it is learned again."""
        from maxpost.regression.hyper.automatic import fit_automatic

        whole, layout, noise = self.whole, self.whole.basis.coefficients, self.fitted.noise
        pooled = [each for each in whole.encoder.pooled if keeps_pooled and self.levels[places_of(each, layout)].any()]
        if not (whole.encoder.groups or pooled or any(len(each.waves) for each in whole.encoder.curves)):
            if not self.can_release(self.penalty.covered) or whole.basis.width > whole.totals.rows:
                raise InputError("The coefficients are too many to be fitted without their prior.")
            problem = self.sum_to_zero(self.penalty.covered)
            return fit_stated(problem, Penalty.flat(layout.size), noise, exact=True), None, None
        prior: Prior = {each.name: Auto() for each in pooled} or None
        plan = plan_prior(prior, whole.encoder, whole.family)
        problem = replace(whole, basis=replace(whole.basis, sum_to_zero=plan.sum_to_zero, turns=()))
        check_groups(problem, plan, noise)
        fitted, chosen = fit_automatic(problem, plan, noise)
        return fitted, prior, chosen

    def can_release(self, released: BoolArray) -> bool:
        """Whether a fit without the prior on these coefficients is within reach, with the rank of its columns."""
        if (released | ~self.penalty.covered).sum() <= MAX_DENSE_PARAMETERS:
            return True
        return self.sum_to_zero(released).strategy.exact_form(self.penalty.among(~released)).kind != "product"

    def solved_covariances(self, block: Block) -> Array:
        """Of the predictors of a few new rows, where there is no direct factor. Each takes a solve."""
        basis = self.solution.problem.basis
        rows = basis.pull_back(np.array([each.toarray() for each in predictor_rows(block, basis.coefficients)]))
        with self.watch.reading():
            solved = checked_solves(self.solution.measured, rows.reshape(-1, basis.size)).reshape(rows.shape)
        return np.asarray(np.einsum("knj,mnj->kmn", rows, solved))

    def draws(self, normals: Array) -> Array:
        """Steps from the optimum with the model's covariance, one for each row of `normals`, likewise."""
        basis = self.solution.problem.basis
        with self.watch.reading():
            return basis.to_user(self.solution.measured.factor.draw(normals[:, : basis.size].T).T)

    def identified(self, covered: BoolArray) -> int:
        """The caller takes off all of the penalty's null space, of which only the stated part is in this count."""
        others = self.other_coordinates(covered & self.stated) - self.penalty.among(self.learned).nullity
        return self._unstated.problem.basis.n_free - others

    def sum_to_zero(self, released: BoolArray) -> Problem:
        """The problem as it must be once these coefficients lose their prior."""
        basis = self.whole.basis
        flat = basis.coefficients.table(released | ~self.penalty.covered).all(axis=0)
        flat &= self.whole.family.is_shift_invariant
        return replace(
            self.whole, basis=replace(basis, sum_to_zero=np.union1d(np.flatnonzero(flat), basis.sum_to_zero))
        )

    @cached_property
    def _unstated(self) -> Solution:
        """The fit without the stated prior. A learned one is part of the model, and stays."""
        penalty, kept, problem = self.penalty, self.learned, self.sum_to_zero(self.stated)
        if not kept.any() and (narrow := same_span(problem)) is not None:
            flat = Penalty.flat(narrow.basis.size)
            return lowest_point(Posterior(narrow, flat, self.solution.posterior.dispersion))
        learned = penalty.among(kept).as_normal_scores()
        return lowest_point(Posterior(problem, learned, self.solution.posterior.dispersion))

    def other_coordinates(self, covered: BoolArray) -> int:
        """The free ones outside these. An aliased column under a singular matrix takes one from its null space."""
        basis, own = self.whole.basis, self.penalty.among(covered)
        aliased = (own.improper & covered)[basis.coefficients.places(basis.aliased)]
        return int((~covered if basis.free is None else ~covered & basis.free).sum() - aliased.sum())
