"""What an estimate gains, and what changes in it, once the levels of its groups are integrated out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.errors import warn
from maxpost.estimate.lazy import Lazy, known
from maxpost.formula.encoder import GroupedTerm
from maxpost.regression.hyper.scale_errors import LearnedScales
from maxpost.regression.inference.level_law import level_law
from maxpost.regression.inference.refits import Refits
from maxpost.regression.inference.satterthwaite import variance_forms
from maxpost.regression.model.grouping import runs_of
from maxpost.regression.result.group_display import undetermined_note
from maxpost.regression.result.groups import Record

_FEW_NAMED = 60


def with_integrated_levels(
    fit: Record, refits: Refits, lazy: Callable[..., Lazy[Any]], noise_parameters: int
) -> Record:
    """`lazy` puts off work on the rows. A fit without groups is returned as it is."""
    scales, encoder = refits.fitted.scales, fit._predictor.encoder
    if scales is None or not (by_run := scales.roots()):
        return fit
    groups, values, reads = (*encoder.groups, *encoder.pooled), fit._values.copy(), scales.reads_rows
    for run in runs_of(groups):
        if run.name in by_run and not by_run[run.name].size:  # the search ends on a scale too small to matter
            values[run.places(fit._predictor.layout)] = 0
    has_likelihood, restricted = fit._predictor.family.has_likelihood, scales.restricted_loglik
    is_plain = not (refits.penalty.covered & ~refits.levels).any()
    named_errors, forms = fit._named_errors, partial(variance_forms, refits, fit._named[~refits.levels[fit._named]])
    has_noise = has_likelihood and fit._predictor.family.has_dispersion
    if fit.cov_kind == "model" and refits.solution.root is not None:
        named_errors = Lazy(lambda: refits.solution.known_errors)
    elif _has_few_named(fit, refits):
        named_errors = lazy(partial(_named_errors, refits, fit._named), otherwise=None)
    fit = replace(
        fit,
        _named_errors=named_errors,
        # The rows' spread about their levels' estimates is smaller than that of new rows.
        _scoring_dispersion=known(fit.dispersion) if is_plain and has_noise else fit._scoring_dispersion,
        _values=values,
        _predictor=replace(fit._predictor, group_roots=_by_group(groups, by_run)),
        _method=scales.method,
        _loglik=lazy(scales.loglik if scales.loglik and has_likelihood else lambda: np.nan, columns=reads),
        _restricted_loglik=fit._restricted_loglik if restricted is None else lazy(restricted, otherwise=None),
        _wide_roots=lazy(lambda: _by_group(groups, scales.wide_roots()), columns=reads, otherwise=None),
        _variance_forms=lazy(forms, columns=reads, otherwise=None) if fit.cov_kind == "model" else fit._variance_forms,
        _level_law=lazy(partial(level_law, refits), otherwise=None) if fit._covariance else fit._level_law,
        _counted_parameters=lazy(lambda: _counted(refits, scales) + noise_parameters),
    )
    if _may_be_undetermined(encoder.groups, scales, fit.n) and (message := undetermined_note(fit)):
        warn(message)
    return fit


def _has_few_named(fit: Record, refits: Refits) -> bool:
    """Whether their errors are the model's own, and a solve for each is the quickest way to them."""
    fitted, problem = refits.fitted, refits.solution.problem
    is_plain = fit.cov_kind == "model" and not (problem.basis.endless or fitted.is_exact or refits.penalty.has_kinks)
    is_few = len(fit.names) <= _FEW_NAMED and not problem.is_small and not problem.encoder.pooled
    is_solved = fitted.integral is not None or (problem.family.is_quadratic and refits.informed is not None)
    return is_plain and is_few and is_solved


def _named_errors(refits: Refits, named: IntArray) -> Array | None:
    basis, integral = refits.solution.problem.basis, refits.fitted.integral
    errors = np.zeros(basis.coefficients.size)
    if integral is not None:
        errors[named], is_singular = integral.errors(basis.rows(named)), integral.is_singular
    else:
        assert refits.informed is not None
        factor = refits.informed.factor
        errors[named], is_singular = np.sqrt(factor.variances(basis.rows(named))), not factor.least_pivot
    errors[basis.unestimated] = np.nan
    return None if is_singular else errors


def _may_be_undetermined(groups: Sequence[GroupedTerm], scales: LearnedScales, n_rows: float) -> bool:
    """Whether it is worth finding the scales' errors at once."""
    is_open = bool(groups) and scales.is_open is not None and scales.is_open.any()
    are_alike = len({group.n_levels for group in groups}) < len(groups)
    return bool(is_open or are_alike or any(len(group.columns) >= n_rows for group in groups))


def _by_group(groups: Sequence[GroupedTerm], by_run: Mapping[str, Array]) -> dict[str, Array]:
    """Each grouping's runs on the diagonal of a square matrix. A lower rank leaves columns of 0."""
    roots: dict[str, Array] = {}
    for run in (run for run in runs_of(groups) if run.name in by_run):
        root, own = roots.setdefault(run.group.name, np.zeros((len(run.group.effects),) * 2)), by_run[run.name]
        root[run.block.start : run.block.stop, run.block.start : run.block.start + own.shape[1]] = own
    return roots


def _counted(refits: Refits, scales: LearnedScales) -> float:
    """The scales of what is integrated out, and the effective number of the other coefficients."""
    integrated = np.zeros(len(refits.learned), bool)
    for term in scales.loglik_terms:
        integrated[term.places] = True
    return _unintegrated(refits, integrated) + sum(len(term.names) for term in scales.loglik_terms if term.held is None)


def _unintegrated(refits: Refits, integrated: BoolArray) -> float:
    own, others = refits.penalty.among(integrated), refits.penalty.among(~integrated)
    spent = int(integrated.sum()) - own.nullity
    if others.is_flat:
        return refits.solution.problem.basis.n_free - spent
    with refits.measured() as iterate:
        count = len(iterate.beta) if iterate.active is None else int(iterate.active.sum())
        addition = iterate.posterior.problem.basis.curvature(others.smooth(refits.solution.values)[2])
        ranks = None if iterate.factor.is_direct else iterate.posterior.problem.signed_ranks
        return count - spent - iterate.factor.trace(addition, ranks)
