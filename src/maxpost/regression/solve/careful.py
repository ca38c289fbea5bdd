"""Where a descent ends without a certificate: Newton's method with one at every step, and with a sounder curvature
wherever a solve's error has no bound.
"""

from contextlib import suppress
from dataclasses import replace
from math import inf

import numpy as np

from maxpost.errors import ConvergenceError
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.regression.checks.collinearity import flat_columns, rank_rechecked, rebalanced
from maxpost.regression.checks.existence import check_separation
from maxpost.regression.checks.separation import FEW_DIRECTIONS
from maxpost.regression.model.posterior import Iterate, Walk
from maxpost.regression.solve.certificate import Certificate, allowed_gap, certify
from maxpost.regression.solve.model_step import ModelStep
from maxpost.solvers.descent import PROMISED_NATS, StalledError, line_search

# A far row's predictor moves by 1 at each Newton step, and its curvature underflows after 745.
_MAX_STEPS = 1000
# So many shortened steps in a row say that the curvature misleads.
_MOST_CUT_STEPS = 20
# After so many steps that do not halve a gap which the objective's rounding hides, nothing more can be had.
_MOST_IDLE_STEPS = 20


def newton(iterate: Iterate, certificate: Certificate | None) -> tuple[Iterate, Certificate]:
    """From an iterate with its exact curvature, and its certificate if that is known, to a certified iterate."""
    last_gap, idle_steps, cut_steps, was_unbounded = inf, 0, 0, False
    for number in range(_MAX_STEPS):
        posterior, allowed = iterate.posterior, allowed_gap(iterate)
        certificate = certificate or certify(iterate, None)
        step, is_solved = certificate.model.step, certificate.model.remainder < inf
        idle_steps = idle_steps + 1 if step.gap > last_gap / 2 and certificate.before < inf else 0
        is_finished = step.gap <= posterior.problem.strategy.tolerance or idle_steps > 0
        is_at_rounding = idle_steps > _MOST_IDLE_STEPS and step.gap <= iterate.noise()
        if (certificate.bound <= allowed and is_finished) or is_at_rounding:
            return _checked(iterate, certificate, was_unbounded)
        was_unbounded |= certificate.bound == inf
        if certificate.bound == inf and number.bit_count() <= 1:  # ever more seldom, since it takes several passes
            with suppress(ConvergenceError):  # the steps may yet settle what the linear programme cannot
                check_separation(iterate, min(PROMISED_NATS, step.gap))
        if not is_solved or (cut_steps > _MOST_CUT_STEPS and not iterate.information.is_root):
            iterate, certificate, last_gap, cut_steps = _sounder(iterate, certificate.model), None, inf, 0
            continue
        objective = Walk(replace(posterior, rank_checked=True), iterate.form)
        accepted = line_search(
            objective, iterate.beta, iterate.value, iterate.noise(), step, to_wall=posterior.is_convex
        )
        if accepted is None or np.array_equal(accepted.x, iterate.beta):
            if min(certificate.bound, step.gap) <= max(allowed, iterate.noise()):
                return _checked(iterate, certificate, was_unbounded=True)
            iterate, certificate, last_gap = _sounder(iterate, certificate.model), None, inf
            continue
        cut_steps = cut_steps + 1 if accepted.length < 1 else 0
        iterate, certificate, last_gap = (
            replace(posterior, rank_checked=True).at(accepted.x, iterate.form),
            None,
            step.gap,
        )
    check_separation(iterate, inf)
    raise StalledError(f"About {step.gap:.2g} nats may remain after {_MAX_STEPS:,} steps.", iterate.beta)


def _checked(iterate: Iterate, certificate: Certificate, was_unbounded: bool) -> tuple[Iterate, Certificate]:
    """Beside a far row, rounding can end a descent that would run on for ever. Few directions can all be tried."""
    if was_unbounded and np.count_nonzero(~iterate.posterior.penalty.covered) <= FEW_DIRECTIONS:
        with suppress(ConvergenceError):
            check_separation(iterate, inf)
    model = certificate.model._replace(is_strict=certificate.model.is_strict and not was_unbounded)
    return iterate, certificate._replace(model=model)


def _sounder(iterate: Iterate, model: ModelStep) -> Iterate:
    """The same iterate with a curvature whose solves are more to be trusted, and cost more."""
    posterior, problem, beta = iterate.posterior, iterate.posterior.problem, iterate.beta
    assert iterate.form is not None
    columns, kind, has_flat_levels = model.doubtful, iterate.form.kind, False
    if iterate.form.partition is not None:
        columns = iterate.form.partition.columns(problem.basis.n_columns)[1]
        flat = flat_columns(posterior)[slice(None) if problem.basis.columns is None else problem.basis.columns]
        has_flat_levels = bool(np.delete(flat, columns).any())
        kind = "dense" if has_flat_levels and problem.basis.size <= MAX_DENSE_PARAMETERS else "product"
    if columns is not None and not posterior.penalty.has_kinks and not problem.by_root:
        rebased = rebalanced(iterate) if has_flat_levels else rank_rechecked(posterior, columns)
        if len(rebased.basis.replaced) > len(problem.basis.replaced):
            beta = rebased.basis.from_user(problem.basis.to_user(beta))
            return replace(posterior, problem=rebased).at(beta, rebased.strategy.form(posterior.penalty))
    if not problem.by_root:
        problem = replace(problem, by_root=True, kind=kind)
    elif iterate.form.kind != "dense" and problem.basis.size <= MAX_DENSE_PARAMETERS:
        problem = replace(problem, kind="dense")
    else:
        check_separation(iterate, inf)
        raise StalledError("Columns are so nearly dependent that no solve's error can be bounded.", beta)
    return replace(posterior, problem=problem).at(beta, problem.strategy.form(posterior.penalty))
