"""From a fit to the `Pivot` of intervals that cover as they say. Where Wald's do, it is theirs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from maxpost.arrays import Array, BoolArray
from maxpost.errors import ChangedDataError, ConvergenceError, listed
from maxpost.estimate.covariance import Covariance
from maxpost.families import link_for
from maxpost.families.censored import CensoredFamily
from maxpost.families.student import StudentFamily
from maxpost.families.zeros import Hurdle, WithZeros
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.dispersion import effective_df
from maxpost.regression.inference.auxiliary import constants_bias, rows_of_the_spread, scale_slice
from maxpost.regression.inference.bread import Bread, Sandwich
from maxpost.regression.inference.censored import intercept_shift, sigma_allowance
from maxpost.regression.inference.covariance import sandwich
from maxpost.regression.inference.marginals import NormalPosterior, convex_model, not_normal, propagated
from maxpost.regression.inference.pivot import Band, Pivot
from maxpost.regression.inference.refits import Refits
from maxpost.regression.inference.scale_allowance import ScaleAllowance, learned_groups
from maxpost.regression.inference.selection import crowding_of, selection_slope
from maxpost.regression.inference.smooth_doubt import with_smooths
from maxpost.regression.model.information import DENSE, Form
from maxpost.regression.model.posterior import Iterate, Posterior

# A prior with this share of a column's information shows whether the data determine the coefficient without it.
_FAINT = 1e-11
# Of a learned prior: too little to move an estimate, and enough to keep it finite.
_REFITTED_SHARE = 1e-6
# A bias of this many standard errors costs under one point of coverage.
_NEGLIGIBLE_BIAS = 0.25
# Past this the first-order expansion says nothing more.
_MOST_INFLATION = 2.0
_SLOPE_STEP = 1e-3
# Wald's limits stand where the objective's rise over two errors is within this share of a parabola's.
_NEARLY_PARABOLIC = 0.15
# In multiplications, for a curvature for each coefficient.
_AFFORDABLE_PROFILES = 1e8
_HOLDING_WIDTH = 1e-4

_FROM_LIKELIHOOD = (
    "A prior learned from the data draws real effects towards 0, so the numeric columns' limits come from the "
    "likelihood, widened to hold the estimate."
)


class Earlier(NamedTuple):
    """For an update of a fit whose limits were not its posterior's: the prior that stands for those, if any does."""

    penalty: Penalty | None
    has_band: bool = True


@dataclass(frozen=True, eq=False)
class Intervals:
    """A fit with its errors.

    Attributes:
        errors: The sandwich, if `covariance` is one.
        df: The residual degrees of freedom; infinite unless the dispersion is estimated.
    """

    refits: Refits
    names: tuple[str, ...]
    values: Array
    covariance: Covariance
    cov_kind: str
    errors: Sandwich | None
    df: float
    likeliest_dispersion: Callable[[], float]
    earlier: Earlier | None = None

    def pivot(self) -> Pivot:
        wald = Pivot(self.values, self.covariance.se)
        is_singular = np.isnan(self.covariance.se).all() and not (
            self.refits.penalty.has_kinks and self.covariance.root
        )
        if self.cov_kind == "HC0" or self.refits.fitted.is_exact or is_singular:
            return wald
        if self.earlier is not None:
            return self._after(self.earlier)
        found = self._allowing_for_the_scales(self._allowing_for_the_family(self._under_the_prior(wald)))
        return with_smooths(found, self.refits, self.covariance, self.errors)

    def _allowing_for_the_scales(self, pivot: Pivot) -> Pivot:
        scales = self.refits.fitted.scales
        if scales is None or not learned_groups(scales) or np.isnan(pivot.scale).all():
            return pivot
        penalty = self._fainter(_FAINT) if self._released.any() else self.refits.penalty
        with self.refits.watch.reading(columns=False):
            try:
                with self.refits.watch.reading(columns=scales.reads_rows):
                    doubt = scales.doubt
            except ChangedDataError:
                doubt = scales.rough_doubt
            allowance = ScaleAllowance(scales, doubt, self._iterate)
            return allowance.pivot(pivot, penalty, self.df, is_sandwich=self.errors is not None)

    def _allowing_for_the_family(self, found: Pivot) -> Pivot:
        if (integral := self.refits.fitted.integral) is not None:
            return self._beside_levels(found, int((~integral.is_level).sum()))
        if self.errors is None:
            found = self._allowing_for_the_noise(found)
        try:
            if self.refits.penalty.information_power:
                return found if self.errors else self._with_likelihood_ratios(found)
            whole = self.refits.whole
            if scale_slice(whole) or (isinstance(whole.family, WithZeros) and whole.basis.coefficients.constants):
                return self._allowing_for_the_spread(found)
            if self.refits.whole.basis.coefficients.constants and not self.refits.whole.family.has_cuts:
                return self._allowing_for_constants(found)
            if isinstance(family := self.refits.whole.family, CensoredFamily) and "sigma" in family.held:
                shift = intercept_shift(self.refits, self.refits.effective_number())
                return replace(found, centre=found.centre + shift)
            return self._allowing_for_inflation(found)
        except ChangedDataError:
            note = "The data were changed in place after the fit, so the limits do not allow for its bias."
            return replace(found, notes=(*found.notes, note))

    def _beside_levels(self, pivot: Pivot, count: int) -> Pivot:
        """Levels that are integrated out bias nothing. A spread that is estimated takes no account of the `count` of
        other coefficients, and is known only as well as the rows within the levels tell.
        """
        fitted, problem = self.refits.fitted, self.refits.whole
        has_spread = fitted.noise.estimated or problem.family.has_full_curvature or np.isfinite(self.df)
        if self.errors or not has_spread:
            return pivot
        df = max(problem.totals.n - self.refits.effective_number(), 1)
        return _widened(pivot, sqrt(1 + min(count, self.refits.effective_number()) / df), df)

    def _after(self, earlier: Earlier) -> Pivot:
        if earlier.penalty is None:
            reason = "an update cannot carry those of the earlier fit forward. Fit all the rows together"
            return Pivot.without_limits(self.values, reason, has_band=earlier.has_band)
        posterior = NormalPosterior.under(earlier.penalty, self._iterate)
        band = Band(posterior.mean[None], None if posterior.inverse.solved is not None else posterior.inverse.user_root)
        scale = np.where(np.isnan(self.values), np.nan, posterior.sd)
        return Pivot(posterior.mean, scale, band=band, overrules=True, notes=(_FROM_LIKELIHOOD,))

    @cached_property
    def _released(self) -> BoolArray:
        """Under a learned prior, a category's levels are draws from it, but a numeric effect is any fixed number.

        Coefficients that a matrix ties together keep their prior, as a smooth's waves do.
        """
        problem = self.refits.whole
        numeric = np.arange(problem.basis.width) < problem.encoder.n_fixed
        for term in problem.encoder.terms if self.refits.learned.any() else ():
            numeric[term.columns] = not term.categorical
            numeric[[column for curve in term.curves for column in curve.waves]] = False
        is_single = self.refits.penalty.precision + self.refits.penalty.rate > 0
        return np.asarray(self.refits.learned & is_single & problem.basis.coefficients.spread(numeric))

    def _under_the_prior(self, wald: Pivot) -> Pivot:
        refits, released = self.refits, self._released
        if not released.any() and not len(not_normal(refits.penalty)):
            return wald if self.errors is None else self._with_sandwich(wald, self.errors, self.covariance.se)
        if released.sum() >= refits.whole.totals.rows * len(refits.whole.basis.coefficients.columns):
            return self._without_limits(
                "with more columns than rows the data alone determine no coefficient, and the learned prior's own "
                "limits would miss real effects. State a prior that you believe"
            )
        if self._is_out_of_reach:
            return self._without_limits(
                "they must allow for the prior's shape or pull, which takes the variance of every coefficient under "
                "it, and these are too many"
            )
        penalty = self._fainter(_FAINT)
        modelled = self._iterate
        if not released.any() and refits.whole.family.has_full_curvature:
            with suppress(ChangedDataError), refits.watch.reading():
                modelled = convex_model(penalty, modelled, np.nan_to_num(self.values))
        posterior, cavities = propagated(penalty, modelled, np.nan_to_num(self.values))
        is_open, first_mean = np.isnan(self.values + posterior.sd), posterior.mean
        if released.any():
            firmer = NormalPosterior.under(
                self._fainter(10 * _FAINT, posterior.iterate.posterior.penalty), self._iterate
            )
            is_open |= ~(firmer.sd > 0.99 * posterior.sd)
            if (further := self._one_step_on(posterior)) is not None:
                posterior, cavities = propagated(penalty, further, posterior.mean)
        pivot = Pivot(np.where(is_open, self.values, posterior.mean), np.where(is_open, np.nan, posterior.sd))
        if released.any() and not refits.whole.family.is_quadratic:
            pivot = replace(pivot, shift=np.where(is_open, 0, first_mean - posterior.mean))
        root = posterior.inverse.user_root
        if self.errors is not None:
            with refits.watch.reading():
                errors = sandwich(Bread(posterior.inverse, posterior.beta), self.cov_kind)
            assert errors is not None
            root = errors.band_root or errors.root
            pivot = self._with_sandwich(pivot, errors, root.sd())
        elif len(places := not_normal(penalty)):
            pivot.centre[places], pivot.scale[places] = cavities
            pivot = replace(pivot, tilted=places)
        if released.any() and self.errors is None:
            pivot = self._with_own_dispersion(pivot, posterior)
        notes = [_FROM_LIKELIHOOD] if released.any() else []
        if (undetermined := is_open & np.isfinite(self.values + posterior.inverse.known(self.values))).any():
            notes.append(f"No limits for {self._listed(undetermined)}: the data alone do not determine them.")
            pivot = replace(pivot, band=Band())
        elif posterior.inverse.solved is None:
            pivot = replace(pivot, band=pivot.band._replace(centres=posterior.mean[None], root=root))
        return replace(pivot, overrules=pivot.overrules or bool(released.any()), notes=(*pivot.notes, *notes))

    @property
    def _is_out_of_reach(self) -> bool:
        """Whether a normal stand-in for the prior would lack a variance that is needed."""
        if not self.refits.penalty.has_kinks:
            needed = np.r_[np.flatnonzero(self._released), not_normal(self.refits.penalty)]
            return self.covariance.root is None and bool(np.isnan(self.covariance.se[needed]).any())
        if self._whole_form.kind == "product":
            return True
        stand_in = self.refits.penalty.widened(1)
        stand_in = replace(stand_in, precision=stand_in.precision + stand_in.rate**2, rate=0 * stand_in.rate)
        return (
            self._whole_form.kind != "dense"
            and not NormalPosterior.under(stand_in, self._iterate).iterate.factor.is_direct
        )

    @cached_property
    def _whole_form(self) -> Form:
        return self.refits.whole.strategy.exact_form(self.refits.penalty)

    @cached_property
    def _iterate(self) -> Iterate:
        """The optimum with the exact information of all the columns, in the basis that a release calls for."""
        refits, iterate = self.refits, self.refits.informed or self.refits.solution.measured
        problem = refits.sum_to_zero(self._released) if self._released.any() else refits.whole
        posterior = replace(iterate.posterior, problem=problem)
        if problem.family.has_full_curvature and self._released.any():
            return self._refitted(posterior)
        if iterate.posterior.problem.basis.columns is None:
            return Iterate(posterior, iterate.beta, iterate.sums, iterate.information, iterate.form)
        with refits.watch.reading():
            return posterior.at(refits.whole.basis.from_user(refits.solution.values), self._whole_form)

    def _refitted(self, posterior: Posterior) -> Iterate:
        """Where the release leads. So far from it, the curvature of several predictors need not even be positive."""
        refits, penalty = self.refits, posterior.penalty
        precision = np.where(self._released, _REFITTED_SHARE * (penalty.precision + penalty.rate**2), penalty.precision)
        values = refits.least(
            replace(penalty, precision=precision, rate=penalty.rate * ~self._released), refits.solution.values
        )[0]
        with refits.watch.reading():
            return posterior.at(refits.whole.basis.from_user(values), self._whole_form)

    def _one_step_on(self, posterior: NormalPosterior) -> Iterate | None:
        """The likelihood at the end of a step so long that its quadratic model may not hold there.

        One step from a shrunken estimate falls short, and the MLE, if there is one, is too large. So the limits
        hold those after one step and after two.
        """
        iterate, problem = posterior.iterate, posterior.iterate.posterior.problem
        squared_length = float(iterate.gradient @ (iterate.beta - posterior.beta))
        rows_worth = problem.totals.weight * problem.typical_curvature / iterate.posterior.dispersion
        if problem.family.is_quadratic or squared_length < _NEGLIGIBLE_BIAS**2 * sqrt(rows_worth):
            return None
        with self.refits.watch.reading():
            further = iterate.posterior.at(posterior.beta, iterate.form)
        return further if further.value < iterate.value else None

    def _fainter(self, share: float, penalty: Penalty | None = None) -> Penalty:
        """With next to no prior on the released coefficients."""
        penalty, released = penalty or self.refits.penalty, self._released
        information = self._iterate.information.diagonal / self._iterate.posterior.dispersion
        precision = np.where(released, share * np.where(information > 0, information, 1), penalty.precision)
        centre = np.where(released, self.refits.solution.values, penalty.centre)
        return replace(penalty, centre=centre, precision=precision, rate=penalty.rate * ~released)

    def _with_own_dispersion(self, pivot: Pivot, posterior: NormalPosterior) -> Pivot:
        """A release spends degrees of freedom, and under a quadratic loss its residuals are known."""
        if np.isinf(self.df):
            return pivot
        iterate, problem = posterior.iterate, posterior.iterate.posterior.problem
        df, ratio = problem.totals.n - effective_df(iterate), 1.0
        if df < 0.5:
            return self._without_limits("the columns leave no degrees of freedom to estimate the noise from")
        if problem.family.is_quadratic:
            step = posterior.beta - iterate.beta
            loss = iterate.sums.loss + float((iterate.sums.gradient + iterate.information.product(step) / 2) @ step)
            ratio = sqrt(max(2 * loss, 0) / df / iterate.posterior.dispersion)
        return _widened(pivot, ratio, df)

    def _with_sandwich(self, pivot: Pivot, errors: Sandwich, se: Array) -> Pivot:
        notes = []
        try:
            with self.refits.watch.reading(columns=bool(errors.clusters)):
                scale, df = errors.allowance()
        except ChangedDataError:
            scale, df = errors.rough_allowance(se)
            notes.append("The data were changed in place after the fit, so the limits take the clusters as alike.")
        is_known = np.isfinite(pivot.scale * scale) & ~errors.vanishing
        if (is_hidden := np.isfinite(pivot.scale) & ~is_known).any():
            notes.append(
                f"No limits or p-values for {self._listed(is_hidden)}: they rest on so few "
                f"{'clusters' if errors.clusters else 'rows'} that the residuals show little of their error, and the "
                "standard errors are far too small."
            )
        # Rows that a robust fit passes through have the model's variance in the root. Hidden clusters have none.
        unknown = np.nan if errors.clusters else 1.0
        counts = np.isfinite(self.values) & (errors.vanishing | (se > 0))
        root = None if self.covariance.root is None else errors.band_root
        widenings = np.where(is_known, scale / (se if root is None else root.sd()), unknown)
        band = Band(root=root, widenings=np.where(counts, widenings, 0))
        df = np.where(is_known, df, self.df)
        scale = np.where(is_known, scale, np.nan)
        return replace(pivot, scale=scale, df=df, band=band, overrules=bool(errors.clusters), notes=tuple(notes))

    def _allowing_for_the_noise(self, pivot: Pivot) -> Pivot:
        """Of skewed responses, few rows give too small a dispersion or too large a theta, and errors that grow
        faster than to first order.
        """
        fitted, problem = self.refits.fitted, self.refits.whole
        family, n = problem.family, problem.totals.n
        if fitted.noise.estimated and not family.has_dispersion:
            df = max(n - self.refits.effective_number(), 1)
            spread, ratio = family.held_spread, n / df
        elif np.isfinite(self.df) and family.scale == "log":
            df, dispersion = self.df, fitted.solution.posterior.dispersion
            on_log_scale = replace(problem, family=replace(family, link=link_for(type(family), None)))
            spread = dispersion / on_log_scale.observation_curvature
            # The likelihood's dispersion is the steadier, as far as Pearson's can be out by chance.
            by_chance = 1 + 3 * sqrt((2 + 6 * spread) / df)
            ratio = min(max(self.likeliest_dispersion() * n / df / dispersion, 1), by_chance)
        else:
            return pivot
        growth = min(1 + ratio * spread * (n - df) / (2 * n), 1 + _MOST_INFLATION)
        return _widened(pivot, sqrt(ratio * growth), min(df, pivot.degrees(np.inf).min()))

    def _allowing_for_constants(self, pivot: Pivot) -> Pivot:
        """Such as a scale, whose estimate spends degrees of freedom as a dispersion's does, and takes no account of
        those that the coefficients spend.
        """
        n = self.refits.whole.totals.n
        spent = self.refits.effective_number() - self.refits.whole.basis.coefficients.constants
        spent = max(spent, self._released.sum() + self.refits.whole.intercept * self._released.any())
        if isinstance(self.refits.whole.family, CensoredFamily) and (sigma := sigma_allowance(self.refits, spent)):
            pivot = replace(pivot, centre=pivot.centre + sigma.shift)
            return pivot if self.errors else _widened(pivot, sigma.widening, sigma.df)
        if (bias := constants_bias(self.refits, spent, n)) is not None:
            pivot = replace(pivot, centre=pivot.centre + bias)
        df, unevenness = max(n - spent, 1), 0.0
        if isinstance(family := self.refits.fitted.held_family, StudentFamily):
            unevenness = min(spent / n, 1) * family.curvature_variation  # Huber's (1973) correction
        return pivot if self.errors else _widened(pivot, sqrt(max(n / df, 1)) * (1 + unevenness), df)

    def _allowing_for_the_spread(self, pivot: Pivot) -> Pivot:
        """The same beside further formulas. A scale's slope counts twice, since the rows' weights also rest on it
        (Kackar and Harville 1984), and the same again as the fit's weights favour the rows that it is near. A hurdle's
        own coefficients neither spend nor need any of it.
        """
        refits, problem = self.refits, self.refits.whole
        layout, own = problem.basis.coefficients, scale_slice(problem)
        share = max(refits.effective_number(), self._released.sum()) / layout.size
        on_weights = 2 * share * (own.stop - own.start - 1) if own else 0
        spent = share * layout.slices[0].stop + on_weights
        with refits.watch.reading():
            n = rows_of_the_spread(problem)
        if (bias := constants_bias(refits, spent, max(n, 1))) is not None:
            centres = np.nan_to_num(self.values)[None] if pivot.band.centres is None else pivot.band.centres
            band = pivot.band._replace(centres=np.vstack([centres, centres[:1] + bias]))
            pivot = replace(pivot, centre=pivot.centre + bias, band=band)
        if self.errors:
            return pivot
        df = max(n - spent, 1)
        widened = _widened(pivot, sqrt(max(n / df, 1) * (1 + 2 * on_weights / df)), df)
        if isinstance(problem.family, Hurdle) and widened.df is not None:
            widened.scale[layout.slices[1]], widened.df[layout.slices[1]] = pivot.scale[layout.slices[1]], np.inf
        return widened

    def _allowing_for_inflation(self, pivot: Pivot) -> Pivot:
        """The information in binary rows falls as effects grow. So with many columns the MLE is too large by a
        factor (Sur and Candès 2019), and a posterior has its mass beyond its mode by the same. To first order the
        factor is the slope of half the log-determinant along the effects, over their own curvature.
        """
        refits, problem = self.refits, self.refits.whole
        family = problem.family
        applies = (family.has_trials or family.has_cuts or family.couples_rows) and family.is_convex
        if not applies or self._released.any() or self.covariance.root is None:
            return pivot
        iterate = refits.informed
        assert iterate is not None
        effects = _effects(iterate)
        size, explained = len(effects), float(effects @ iterate.information.product(effects))
        change = iterate.posterior.problem.basis.to_user(effects)
        largest = np.fmax.reduce(np.abs(change) / self.covariance.se, initial=0)
        # The factor is at most these, for normal columns.
        most = size / max(2 * explained, 2 * iterate.information.diagonal[0] * problem.intercept, 1e-300)
        crowding = crowding_of(iterate)
        if not (most + 2 * crowding) * largest > _NEGLIGIBLE_BIAS:
            return pivot
        with refits.watch.reading():
            by_selection = crowding and crowding * selection_slope(iterate) / explained
            nearer = iterate.posterior.at(iterate.beta - _SLOPE_STEP * effects, iterate.form)
        fall = nearer.information.plus(1, iterate.addition).factor(iterate.active).log_determinant()
        fall -= iterate.factor.log_determinant()
        inflation = min(fall / (2 * _SLOPE_STEP * float(effects @ iterate.curvature.product(effects))), _MOST_INFLATION)
        # Inwards it is a share of the inflated estimate, at which the factor itself comes out too large.
        share = inflation / (1 + inflation) ** 2
        if crowding:  # by simulation, the higher orders divide the first by 1 − crowding
            share = (inflation + by_selection) / (1 - crowding + inflation + by_selection)
        outwards, inwards = (max(factor - _NEGLIGIBLE_BIAS / largest, 0) * change for factor in (inflation, share))
        if not (outwards.any() or inwards.any()):
            return pivot
        # An intercept, and a prediction, go with most of the slopes.
        is_intercept = problem.basis.coefficients.spread(np.arange(problem.basis.width) < problem.intercept, True)
        mostly_stated = 2 * refits.stated.sum() >= (~refits.learned & ~is_intercept).sum() > 0
        together = outwards if mostly_stated else -inwards
        shift = np.where(is_intercept, together, np.where(refits.stated, outwards, -inwards * ~refits.learned))
        centre = np.nan_to_num(self.values) if pivot.band.centres is None else pivot.band.centres[0]
        return replace(pivot, shift=shift, band=pivot.band._replace(centres=np.array([centre, centre + together])))

    def _with_likelihood_ratios(self, pivot: Pivot) -> Pivot:
        """Firth's estimate is finite where the data bound an effect on one side only, and its error then says
        little. Such a coefficient gets the penalised likelihood's test, and so its profile (Heinze and Schemper 2002).
        """
        refits, iterate, root = self.refits, self.refits.informed, self.covariance.root
        problem = refits.whole
        is_cheap = problem.is_small and problem.totals.rows * problem.basis.size**3 <= _AFFORDABLE_PROFILES
        if not is_cheap or not problem.family.can_escape or pivot.df is not None or root is None or iterate is None:
            return pivot
        solution, pvalues = refits.solution, np.full(len(self.values), np.nan)
        for own in np.flatnonzero(self.covariance.se > 0).tolist():
            se = self.covariance.se[own]
            step = problem.basis.from_user(2 * root.columns(np.array([own]))[:, 0] / se)
            rises = [iterate.posterior.at(solution.beta + way * step, DENSE).value - solution.value for way in (-1, 1)]
            if all(abs(rise / 2 - 1) < _NEARLY_PARABOLIC for rise in rises):
                continue
            with suppress(ConvergenceError):
                held = refits.least(refits.penalty.anchored(own, 0, _HOLDING_WIDTH * se), solution.values)[1]
                pvalues[own] = 2 * stdtr(self.df, -sqrt(2 * max(held - solution.value, 0)))
        return pivot if np.isnan(pvalues).all() else replace(pivot, pvalues=pvalues)

    def _without_limits(self, reason: str) -> Pivot:
        return Pivot.without_limits(self.values, reason, has_band=True)

    def _listed(self, chosen: BoolArray) -> str:
        return listed((self.names[place] for place in np.flatnonzero(chosen)), 4)


def _widened(pivot: Pivot, factor: float, df: float) -> Pivot:
    band = pivot.band._replace(widening=factor * pivot.band.widening, df=df)
    return replace(pivot, scale=factor * pivot.scale, df=np.full(len(pivot.scale), df), band=band)


def _effects(iterate: Iterate) -> Array:
    """The coordinates of the predictors' departures from their means, weighted by the information."""
    problem, effects = iterate.posterior.problem, iterate.beta.copy()
    if problem.family.has_cuts:
        together = problem.basis.coordinates.spread(np.zeros(problem.basis.n_columns), 1)
        pull = iterate.information.product(together)
        effects -= together * (pull @ effects) / (pull @ together)
    elif problem.intercept:
        intercepts = np.arange(0, len(effects), problem.basis.n_columns)[int(problem.family.is_shift_invariant) :]
        columns = np.array([iterate.information.product(np.arange(len(effects)) == each) for each in intercepts])
        with suppress(np.linalg.LinAlgError):
            effects[intercepts] -= np.linalg.solve(columns[:, intercepts], columns @ effects)
    return effects
