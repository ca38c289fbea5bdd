"""Limits that allow for the doubt about the scales of groups.

A coefficient gets Satterthwaite's degrees of freedom. Levels and predictions get their covariance at wider scales, and
the spread of their modes over the scales besides (Kass and Steffey 1989).
"""

from dataclasses import dataclass, replace

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.blocks import row_blocks
from maxpost.estimate.covariance import Covariance
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.marginal import Evaluation
from maxpost.regression.hyper.pools import Pool
from maxpost.regression.hyper.scale_doubt import Doubt
from maxpost.regression.hyper.scale_errors import LearnedScales
from maxpost.regression.hyper.traces import probed_inverse, slopes_in
from maxpost.regression.inference.inverse import MOST_SOLVES, SOLVE_ACCURACY, Inverse, thin_columns
from maxpost.regression.inference.pivot import Pivot
from maxpost.regression.model.posterior import Iterate
from maxpost.solvers.factors.interface import CELLS_AT_ONCE
from maxpost.solvers.roots import Root

# Scales that are known so well move no limit by more than a hundredth, and are not worth a second factor.
_NEGLIGIBLE_WIDENING = 0.02
# In coefficients times solves: about a second. Past it, a flat category's levels keep the residual degrees of freedom.
_MOST_SOLVED_CELLS = 10_000_000
LEAST_DF = 1.0
"""Fewer would come only from a curvature that has lost its meaning, as beside an edge."""
# A smaller share of a variance that is not the prior's may be the error of a solve.
_LEAST_KEPT = 1e-4


def learned_groups(scales: LearnedScales | None) -> list[tuple[GroupCovariance, slice]]:
    return [] if scales is None else [(term, span) for term, span in scales.groups if term.held is None]


@dataclass(frozen=True, eq=False)
class ScaleAllowance:
    """`iterate` is the optimum with its exact information."""

    scales: LearnedScales
    doubt: Doubt
    iterate: Iterate

    def pivot(self, pivot: Pivot, penalty: Penalty, residual_df: float, *, is_sandwich: bool) -> Pivot:
        """`penalty` is that of the pivot's band. A sandwich keeps its own limits, but for a grouped term's levels."""
        problem, scale, df = self.iterate.posterior.problem, pivot.scale.copy(), pivot.degrees(residual_df).copy()
        layout, is_level = problem.basis.coefficients, np.zeros(len(scale), bool)
        for term, _ in learned_groups(self.scales):
            is_level[term.places] = True
        if is_sandwich:
            is_level &= layout.spread(np.arange(layout.width) >= problem.encoder.n_fixed, False)
        else:
            places = self._affordable(~is_level & (scale > 0))
            growth, own_df = self.satterthwaite(places)
            scale[places] *= np.sqrt(growth)
            is_plain = problem.family.is_quadratic and not pivot.overrules
            df[places] = own_df if is_plain else np.fmin(own_df, df[places])
        trial = self.scales.optimum.trial
        if isinstance(trial, Evaluation) and trial.is_estimated and not problem.basis.turns:
            scale[is_level] = np.sqrt(probed_inverse(self.iterate, self.iterate.factor).diagonal()[is_level])
        is_wide = self.doubt.widening[0].max() > _NEGLIGIBLE_WIDENING
        if not (is_level.any() and (is_wide or is_sandwich) and self.iterate.factor.is_direct):
            return replace(pivot, scale=scale, df=df)
        root = self._wide_root(penalty)
        scale[is_level] = root.sd()[is_level]
        band = pivot.band if is_sandwich else pivot.band._replace(root=root)
        return replace(pivot, scale=scale, df=df, band=band)

    def _affordable(self, is_wanted: BoolArray) -> IntArray:
        problem, is_direct = self.iterate.posterior.problem, self.iterate.factor.is_direct
        if is_wanted.sum() > max(is_direct * _MOST_SOLVED_CELLS // problem.basis.size, MOST_SOLVES):
            is_wanted = is_wanted & ~problem.basis.coefficients.spread(thin_columns(problem), False)
        return np.flatnonzero(is_wanted)[: None if is_direct else MOST_SOLVES]

    def satterthwaite(self, places: IntArray) -> tuple[Array, Array]:
        """For each of these coefficients, its variance's growth at unbiased scales, and its degrees of freedom."""
        iterate, optimum = self.iterate, self.scales.optimum
        basis = iterate.posterior.problem.basis
        slopes = slopes_in(basis, optimum.scales.by_term(optimum.trial.logs))
        variances, gradients = np.zeros(len(places)), np.zeros((len(places), len(optimum.change)))
        for block in row_blocks(len(places), CELLS_AT_ONCE // basis.coefficients.size + 1):
            rows = basis.rows(places[block])
            solved = np.ascontiguousarray(iterate.factor.solve(rows.T, SOLVE_ACCURACY).T)
            variances[block] = np.vecdot(rows, solved)
            for own, vector in zip(gradients[block], solved, strict=True):
                own[: len(slopes)] = [slope.square_and_product(vector)[0] for slope in slopes]
                if optimum.scales.has_dispersion:
                    own[-1] = vector @ iterate.information.product(vector) / iterate.posterior.dispersion
        gradients /= np.where(variances > 0, variances, np.inf)[:, None]
        for term, span in zip(optimum.scales.terms, optimum.scales.spans, strict=True):
            if isinstance(term, Pool):  # its coefficients' limits undo the shrinkage, and do not rest on its scale
                is_own = np.isin(places, term.places)
                gradients[is_own] /= np.maximum(1 - gradients[is_own, span], _LEAST_KEPT)
                gradients[is_own, span] = 0
        growth, spread = 1 + gradients @ self.doubt.bias, np.vecdot(gradients @ self.doubt.covariance, gradients)
        return growth, np.maximum(2 * growth**2 / spread, LEAST_DF)

    def _wide_root(self, penalty: Penalty) -> Root:
        iterate, optimum, wide_logs, moves = self.iterate, self.scales.optimum, self.doubt.wide_logs, []
        basis, dispersion = iterate.posterior.problem.basis, iterate.posterior.dispersion
        beta = basis.from_user(np.pad(values := self.scales.solution.values, (0, len(penalty.centre) - len(values))))
        for term, span in learned_groups(self.scales):
            others = np.ones(len(penalty.centre), bool)
            others[term.places] = False
            penalty = penalty.among(others).plus(term.places, term.prior(wide_logs[span]))
            slopes = zip(
                slopes_in(basis, [(term, optimum.trial.logs[span])]), self.doubt.widening[1][span], strict=True
            )
            moves += [spread * slope.product(beta) for slope, spread in slopes]
        dispersion *= 1 + optimum.scales.has_dispersion * self.doubt.bias[-1]
        posterior = replace(iterate.posterior, penalty=penalty, dispersion=dispersion)
        wide = Inverse(Iterate(posterior, iterate.beta, iterate.sums, iterate.information, iterate.form))
        return wide.user_root.plus_shared(basis.to_user(iterate.factor.solve(np.array(moves).T).T).T)


def with_errors_at_zero(covariance: Covariance, scales: LearnedScales | None) -> Covariance:
    """Given a scale of 0 its levels are known, and that is no error to report. They get theirs at a wider scale."""
    zero = [(term, span) for term, span in learned_groups(scales) if scales and scales.optimum.is_zero[span].all()]
    if not zero or scales is None:
        return covariance
    iterate, se, change = scales.solution.iterate, covariance.se.copy(), scales.rough_doubt.widening[0]
    information = np.zeros(len(scales.solution.values))  # without a constant that was freed afterwards
    information[iterate.posterior.problem.basis.places] = iterate.information.diagonal / iterate.posterior.dispersion
    for term, span in zero:
        if term.order == 1:
            variance = term.variances(scales.optimum.trial.logs[span])[0] * (1 + change[span])
            se[term.places] = (information[term.places] + 1 / variance) ** -0.5
    return replace(covariance, se=se)
