"""Where a descent ends without a certificate: Newton's method with one at every step, and with a sounder curvature
wherever a solve's error has no bound.
"""

from contextlib import suppress
from dataclasses import replace
from math import inf

import numpy as np

from maxpost.errors import ConvergenceError
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.regression.checks.collinearity import revetted
from maxpost.regression.checks.existence import check_separation
from maxpost.regression.checks.separation import FEW_DIRECTIONS
from maxpost.regression.model.posterior import Place, Walk
from maxpost.regression.solve.certificate import Certificate, allowed_gap, certify
from maxpost.regression.solve.model_step import ModelStep
from maxpost.solvers.curvatures import RootCurvature
from maxpost.solvers.descent import PROMISED_NATS, StalledError, line_search

# A far row's predictor moves by 1 at each Newton step, and its curvature underflows after 745.
_MAX_STEPS = 1000
# So many shortened steps in a row say that the curvature misleads.
_MOST_CUT_STEPS = 20
# After so many steps that do not halve a gap which the objective's rounding hides, nothing more can be had.
_MOST_IDLE_STEPS = 20


def newton(place: Place, certificate: Certificate | None) -> tuple[Place, Certificate]:
    """From a place with its exact curvature, and its certificate if that is known, to a certified place."""
    last_gap, idle_steps, cut_steps, was_unbounded = inf, 0, 0, False
    for number in range(_MAX_STEPS):
        posterior, allowed = place.posterior, allowed_gap(place)
        certificate = certificate or certify(place, None)
        step, is_solved = certificate.model.step, certificate.model.remainder < inf
        idle_steps = idle_steps + 1 if step.gap > last_gap / 2 and certificate.before < inf else 0
        is_finished = step.gap <= posterior.problem.strategy.tolerance or idle_steps > 0
        is_at_rounding = idle_steps > _MOST_IDLE_STEPS and step.gap <= place.noise()
        if (certificate.bound <= allowed and is_finished) or is_at_rounding:
            return _checked(place, certificate, was_unbounded)
        was_unbounded |= certificate.bound == inf
        if certificate.bound == inf and number.bit_count() <= 1:  # ever more seldom, since it takes several passes
            with suppress(ConvergenceError):  # the steps may yet settle what the linear programme cannot
                check_separation(place, min(PROMISED_NATS, step.gap))
        if not is_solved or (cut_steps > _MOST_CUT_STEPS and not isinstance(place.information, RootCurvature)):
            place, certificate, last_gap, cut_steps = _sounder(place, certificate.model), None, inf, 0
            continue
        objective = Walk(replace(posterior, vetted=True), place.form)
        accepted = line_search(objective, place.theta, place.value, place.noise(), step, to_wall=posterior.is_convex)
        if accepted is None or np.array_equal(accepted.x, place.theta):
            if min(certificate.bound, step.gap) <= max(allowed, place.noise()):
                return _checked(place, certificate, was_unbounded=True)
            place, certificate, last_gap = _sounder(place, certificate.model), None, inf
            continue
        cut_steps = cut_steps + 1 if accepted.length < 1 else 0
        place, certificate, last_gap = replace(posterior, vetted=True).at(accepted.x, place.form), None, step.gap
    check_separation(place, inf)
    raise StalledError(f"About {step.gap:.2g} nats may remain after {_MAX_STEPS:,} steps.", place.theta)


def _checked(place: Place, certificate: Certificate, was_unbounded: bool) -> tuple[Place, Certificate]:
    """Beside a far row, rounding can end a descent that would run on for ever. Few directions can all be tried."""
    if was_unbounded and np.count_nonzero(~place.posterior.penalty.covered) <= FEW_DIRECTIONS:
        with suppress(ConvergenceError):
            check_separation(place, inf)
    model = certificate.model._replace(is_strict=certificate.model.is_strict and not was_unbounded)
    return place, certificate._replace(model=model)


def _sounder(place: Place, model: ModelStep) -> Place:
    """The same place with a curvature whose solves are more to be trusted, and cost more."""
    posterior, problem, theta = place.posterior, place.posterior.problem, place.theta
    assert place.form is not None
    columns = model.doubtful
    if place.form.span is not None:
        columns = np.delete(np.arange(problem.basis.width), place.form.span)
    if columns is not None and not posterior.penalty.has_kinks and not problem.by_root:
        rebased = revetted(posterior, columns)
        if len(rebased.basis.replaced) > len(problem.basis.replaced):
            theta = rebased.basis.from_user(problem.basis.to_user(theta))
            return replace(posterior, problem=rebased).at(theta, rebased.strategy.form(posterior.penalty))
    if not problem.by_root:
        problem = replace(problem, by_root=True, kind="product" if place.form.kind == "arrow" else place.form.kind)
    elif place.form.kind != "dense" and problem.basis.size <= MAX_DENSE_PARAMETERS:
        problem = replace(problem, kind="dense")
    else:
        check_separation(place, inf)
        raise StalledError("Columns are so nearly dependent that no solve's error can be bounded.", theta)
    return replace(posterior, problem=problem).at(theta, problem.strategy.form(posterior.penalty))
