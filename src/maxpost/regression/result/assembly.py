"""From an optimum to the `Estimate` that the user gets."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ChangedDataError, warn
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.estimate.conflict import warn_of_conflict
from maxpost.estimate.covariance import Covariance
from maxpost.estimate.evidence import log_evidence
from maxpost.estimate.lazy import Lazy, known
from maxpost.families import RowFamily
from maxpost.families.censored import CensoredFamily
from maxpost.families.zeros import WithZeros, without_zeros
from maxpost.formula.encoder import Encoder, Learned
from maxpost.laws.censored import named_counts
from maxpost.priors.forms import Prior
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.dispersion import residual_df_of
from maxpost.regression.hyper.fitted import Chosen, Fitted
from maxpost.regression.inference.auxiliary import (
    dispersion_errors,
    freed_errors,
    held_errors,
    known_without_rows,
    power_errors,
)
from maxpost.regression.inference.conflict import Conflict
from maxpost.regression.inference.covariance import Errors, informed_iterate
from maxpost.regression.inference.intervals import Earlier, Intervals
from maxpost.regression.inference.marginal_errors import constant_errors
from maxpost.regression.inference.measures import Measures, baseline_cross_entropy, measure
from maxpost.regression.inference.pivot import Pivot
from maxpost.regression.inference.refits import Refits
from maxpost.regression.inference.retained import Watch
from maxpost.regression.model.names import coefficient_names, named_coefficients
from maxpost.regression.result.integration import with_integrated_levels
from maxpost.regression.result.prediction import Predictor
from maxpost.regression.result.record import RegressionRecord, own_parameter
from maxpost.regression.result.remarks import remarks, vanishing_message
from maxpost.regression.result.sets import set_fields, set_notes, with_null_levels
from maxpost.regression.result.smooths import smooth_rows, unknown_rows
from maxpost.regression.smooths.significance import SmoothRow
from maxpost.regression.solve.solution import Solution

Value = TypeVar("Value")
Record = TypeVar("Record", bound=RegressionRecord)


class Request(NamedTuple):
    """What the call stated, beyond the problem that was solved."""

    family: str
    prior: Prior
    cov_kind: str | None
    has_offset: bool
    inherited_variances: Mapping[str, float]
    """By pooled term, the levels' variance in the earlier fit that serves as the prior."""


def assemble(
    result: type[Record],
    fitted: Fitted,
    request: Request,
    learned: Learned,
    chosen: Chosen | None = None,
    earlier: Earlier | None = None,
) -> Record:
    """Build a `result`, and issue its warnings."""
    solution, problem = fitted.solution, fitted.solution.problem
    solution.posterior.penalty.check(solution.values)
    freed = np.zeros(len(fitted.noise.freed), bool)
    stated = np.concatenate([chosen.stated, freed]) if chosen else solution.posterior.penalty.covered
    informed = informed_iterate(solution) if request.cov_kind else None
    refits = Refits(fitted, stated, Watch.of(solution.iterate), informed, learned.origin)
    (names, latent), values = named_coefficients(problem.encoder, problem.family), solution.values.copy()
    values[problem.basis.unestimated] = np.nan
    df = residual_df_of(fitted.reduced or solution) if _estimates_dispersion(fitted) else np.inf
    residual_df, dispersion = df if df > 1e-6 else np.inf, 0.0 if fitted.is_exact else solution.posterior.dispersion
    measures = _lazy(refits, lambda: measure(fitted, refits.watch.responses if refits.watch.is_shared else None))

    errors = None
    if request.cov_kind:
        errors = Errors(solution, refits.informed, request.cov_kind, fitted.is_exact, fitted.integral, fitted.scales)
    sandwich, covariance, model_covariance = errors.sandwich if errors else None, None, None
    warnings, notes = remarks(refits, errors)
    pivot: Lazy[Pivot | None] = known(None)
    if errors is not None:
        covariance = reported = _covariance(refits, partial(_reported, fitted, errors, df))
        model_covariance = None if errors.kind == "model" else _covariance(refits, lambda: errors.model)

        def pivot_of() -> Pivot:
            noise = errors.kind, sandwich, residual_df, lambda: measures().dispersion
            every_name = coefficient_names(problem.encoder, problem.family)
            found = Intervals(refits, every_name, values, reported(), *noise, earlier).pivot()
            return replace(found, scale=problem.basis.with_ends(found.scale, np.nan))

        otherwise = Pivot.without_limits(values, "they need the data as they were")
        pivot = _lazy(refits, pivot_of, columns=refits.informed is None, otherwise=otherwise)

    is_tested = bool(stated.any())
    test = Conflict(refits, sandwich.conflict_excess() if sandwich and is_tested else 0)
    conflict: Lazy[float | None] = _lazy(refits, test.pvalue, columns=True) if is_tested else known(None)
    if is_tested and not test.can_test and not fitted.is_exact:
        reason = "its coefficients are too many to be fitted without it"
        if not refits.penalty.has_normal_scores:
            reason = "a term that is given by its derivatives alone has no known tails"
        notes.append(f"The prior is not tested for conflict: {reason}.")

    of_sets = {}
    if problem.family.couples_rows:
        of_sets = set_fields(refits, partial(_lazy, refits, columns=True), has_limits=errors is not None)
        notes += set_notes(problem)

    estimate = result(
        names=names,
        n=problem.totals.n,
        residual_df=residual_df,
        notes=(*warnings, *notes, *([chosen.note] if chosen and chosen.note else [])),
        family=request.family,
        dispersion=_own_dispersion(problem.family, values) or dispersion,
        observations=None if problem.totals.censoring is None else named_counts(problem.totals.censoring),
        dropped=learned.dropped,
        rows=problem.totals.rows,
        cov_kind=request.cov_kind,
        clusters=ways[0] if len(ways := sandwich.clusters if sandwich else ()) == 1 else ways or None,
        _values=values,
        _endless=problem.basis.with_ends(np.zeros(len(values))) if problem.basis.endless else None,
        _latent=latent,
        _covariance=covariance,
        _model_covariance=model_covariance,
        _pivot=pivot,
        _sum_to_zero=tuple(problem.basis.sum_to_zero.tolist()),
        _predictor=_predictor(solution, request),
        _prior=Lazy(lambda: chosen.prior(request.prior) if chosen else request.prior),
        _prior_conflict=conflict,
        _refittable=None if problem.source.costly else refits,
        _outcome_dispersion=Lazy(lambda: _outcome_dispersion(fitted, measures, residual_df, dispersion)),
        _scoring_dispersion=Lazy(lambda: scoring_dispersion(fitted, measures, df)),
        _auxiliary=_auxiliary(refits, errors, residual_df),
        _smooths=_smooths(refits, errors, residual_df),
        **_measures_of_fit(refits, measures),
        **of_sets,
    )
    if fitted.scales is not None:
        estimate = with_integrated_levels(estimate, refits, partial(_lazy, refits), _noise_parameters(fitted))
    for message in warnings:
        warn(message)
    if is_tested:
        suspected = test.suspected()
        warn_of_conflict(conflict() if suspected is None else suspected)
    return estimate


def _lazy(
    refits: Refits, compute: Callable[[], Value], *, columns: bool = False, otherwise: object = np.nan
) -> Lazy[Value]:
    """Work on the retained rows, put off until it is asked for. A stream's rows go when the fit returns."""

    def guarded() -> Value:
        with refits.watch.reading(columns=columns):
            return compute()

    return known(compute()) if refits.solution.problem.source.costly else Lazy(guarded, otherwise)


def _measures_of_fit(refits: Refits, measures: Lazy[Measures]) -> dict[str, Any]:
    fitted, problem, responses = refits.fitted, refits.solution.problem, refits.watch.responses
    return {
        "_loglik": Lazy(lambda: measures().loglik),
        "_cross_entropy": Lazy(lambda: measures().cross_entropy),
        "_fingerprint": _lazy(refits, lambda: replace(problem, source=responses).fingerprint()),
        "_baseline_cross_entropy": _lazy(refits, lambda: baseline_cross_entropy(problem, fitted.noise, responses)),
        "_effective_parameters": _lazy(refits, lambda: refits.effective_number() + _noise_parameters(fitted)),
        "_log_evidence": _lazy(refits, lambda: _log_evidence(refits, measures)),
    }


def _auxiliary(refits: Refits, errors: Errors | None, df: float) -> Lazy[Mapping[str, Auxiliary]]:
    fitted, cov_kind = refits.fitted, errors and errors.kind
    # Without a likelihood, only the rows can say how much their squared residuals vary.
    is_sandwich = bool(cov_kind) and (cov_kind != "model" or not fitted.solution.problem.family.has_likelihood)
    dispersion = (not fitted.is_exact) * fitted.solution.posterior.dispersion if _estimates_dispersion(fitted) else None
    estimates = known_without_rows(fitted.solution, fitted.noise.estimated, dispersion)

    def with_errors() -> Mapping[str, Auxiliary]:
        scales, left = _scale_rows(refits, df, may_refit=bool(cov_kind))
        found = estimates | scales
        if fitted.integral is not None and errors is not None:
            return found | _beside_levels(refits, errors)
        for name in fitted.noise.estimated if cov_kind and not has_power else ():
            found |= held_errors(refits, name, is_sandwich)
        for name in fitted.noise.freed:
            found |= freed_errors(refits, name, errors.reported.se[-1], errors.model.se[-1]) if errors else {}
        if cov_kind and dispersion and np.isfinite(df):
            found |= dispersion_errors(fitted.solution, left, is_sandwich)
        return found | power_errors(refits, found, is_sandwich) if cov_kind and has_power else found

    has_power = "power" in fitted.noise.estimated
    has_own = fitted.noise.estimated or fitted.noise.freed
    reads_columns = bool(cov_kind and has_own) or bool(is_sandwich and dispersion)
    return _lazy(refits, with_errors, columns=reads_columns, otherwise=estimates)


def _beside_levels(refits: Refits, errors: Errors) -> dict[str, Auxiliary]:
    """The family's own parameters, where they were estimated in a marginal likelihood."""
    fitted, problem, found = refits.fitted, refits.solution.problem, dict[str, Auxiliary]()
    is_sandwich = errors.kind != "model"
    for name in filter(problem.family.is_at_limit, fitted.noise.estimated):
        found |= power_errors(refits, {}, is_sandwich) if name == "power" else held_errors(refits, name, is_sandwich)
    if fitted.integral is None or fitted.integral.is_singular:
        return found
    return found | constant_errors(
        fitted.integral, problem, errors.sandwich, problem.totals.n - refits.effective_number()
    )


def _scale_rows(refits: Refits, df: float, *, may_refit: bool) -> tuple[dict[str, Auxiliary], float]:
    """Those of the learned scales, and the degrees of freedom that they leave to the dispersion."""
    if (scales := refits.fitted.scales) is None:
        return {}, df
    if may_refit:
        with suppress(ChangedDataError), refits.watch.reading(columns=scales.reads_rows):
            return scales.rows(), scales.residual_df(df)
    return scales.rows(may_refit=False), df


def _smooths(refits: Refits, errors: Errors | None, df: float) -> Lazy[Mapping[str, SmoothRow]]:
    encoder = refits.solution.problem.encoder
    if not encoder.curves:
        return known({})
    reads_columns = errors is None or errors.informed is None or errors.is_put_off
    return _lazy(
        refits, partial(smooth_rows, refits, errors, df), columns=reads_columns, otherwise=unknown_rows(encoder)
    )


def _noise_parameters(fitted: Fitted) -> int:
    limits = fitted.solution.problem.basis.frozen  # which were estimated too
    return _estimates_dispersion(fitted) + len(fitted.noise.estimated) + len(limits)


def _own_dispersion(family: RowFamily, values: Array) -> float | None:
    """Where it is fitted with the coefficients, and is one number."""
    if isinstance(without_zeros(family), CensoredFamily):
        return None if (sigma := own_parameter(family, values, "sigma")) is None else sigma**2
    return own_parameter(family, values, "dispersion") if isinstance(family, WithZeros) else None


def _estimates_dispersion(fitted: Fitted) -> bool:
    return fitted.solution.problem.family.has_dispersion and fitted.noise.dispersion is None


def _predictor(solution: Solution, request: Request) -> Predictor:
    problem = solution.problem
    predictor = Predictor(
        problem.encoder,
        problem.family,
        request.has_offset,
        np.zeros((problem.basis.width, 0)) if problem.null_vectors is None else problem.null_vectors,
        np.zeros(0) if problem.null_tolerances is None else problem.null_tolerances,
        _level_variances(problem.encoder, solution.posterior.penalty, request.inherited_variances),
    )
    return with_null_levels(predictor, problem) if problem.family.couples_rows else predictor


def _level_variances(encoder: Encoder, penalty: Penalty, inherited: Mapping[str, float]) -> dict[str, float]:
    """The prior variance of each term that has a coefficient for every level; NaN under a matrix."""
    variances = {}
    for term in encoder.terms:
        if term.every_level:
            rate, precision = (part[term.columns].max(initial=0) for part in (penalty.rate, penalty.precision))
            variances[term.name] = float(
                2 / rate**2 if rate else 1 / precision if precision else inherited.get(term.name, np.nan)
            )
    return variances


def _covariance(refits: Refits, compute: Callable[[], Covariance]) -> Lazy[Covariance]:
    """Only a curvature that is known by passes needs the columns again."""
    if refits.informed is not None and refits.solution.problem.is_small and refits.solution.root is None:
        return known(compute())
    note = "The standard errors need the data as they were."
    otherwise = Covariance(np.full(len(refits.solution.values), np.nan), None, note)
    return _lazy(refits, compute, columns=refits.informed is None, otherwise=otherwise)


def _reported(fitted: Fitted, errors: Errors, df: float) -> Covariance:
    covariance = errors.reported
    if (errors.is_put_off or errors.spares_the_slopes) and (message := vanishing_message(errors)):
        if not errors.spares_the_slopes:
            warn(message)
        covariance = replace(covariance, note=f"{message} {covariance.note}".strip())
    # In directions that the rows do not reach, even an exact fit keeps the prior's uncertainty.
    if not fitted.is_exact or fitted.solution.problem.totals.n - df <= _active_count(fitted.solution) - 0.5:
        return covariance
    se = covariance.se * (0.0 if df > 1e-3 else np.nan)
    return replace(covariance, se=se, root=covariance.root and covariance.root.scaled(0.0))


def _active_count(solution: Solution) -> int:
    return solution.problem.basis.size if solution.iterate.active is None else int(solution.iterate.active.sum())


def scoring_dispersion(fitted: Fitted, measures: Callable[[], Measures], df: float) -> float:
    """A prior lets a fit all but pass through its rows. New ones then lie as far off as cross-validation says."""
    if not fitted.solution.problem.family.has_likelihood:
        return 1.0
    if not _estimates_dispersion(fitted):
        return fitted.solution.posterior.dispersion
    share = df / fitted.solution.problem.totals.n
    is_tight = 0 < share < 2 / 3 and fitted.solution.posterior.penalty.covered.any()
    return measures().dispersion / (share**2 if is_tight else 1)


def _outcome_dispersion(fitted: Fitted, measures: Lazy[Measures], df: float, dispersion: float) -> float:
    """Quantiles need the law's shape. Pearson's dispersion is ruled by the few largest amounts, and misses it."""
    problem = fitted.solution.problem
    if np.isinf(df) or problem.family.scale == "mean":
        return dispersion
    return measures().dispersion * problem.totals.n / df


def _log_evidence(refits: Refits, measures: Lazy[Measures]) -> float:
    solution = refits.fitted.reduced or refits.solution
    problem, penalty = solution.problem, solution.posterior.penalty
    proper = problem.basis.coefficients.table(penalty.covered, True)[:, int(problem.intercept) :].all()
    proper &= not (penalty.nullity and len(problem.basis.aliased))
    if not proper or penalty.has_kinks or penalty.information_power or refits.fitted.is_exact:
        return np.nan
    with refits.measured(observed=True) as iterate:
        factor = iterate.factor
    log_determinant = factor.log_determinant() if factor.least_pivot else np.nan
    return log_evidence(measures().fitted_loglik, penalty, solution.values, problem.basis.n_free, log_determinant)
