"""Descend from a start to the optimum, in as few passes and curvatures as the problem's size calls for."""

from dataclasses import replace
from math import inf, isfinite
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.families.student import StudentFamily
from maxpost.regression.model.information import Form
from maxpost.regression.model.posterior import (
    DOUBTFUL_PIVOT,
    CollinearityError,
    Iterate,
    Posterior,
    Preconditioner,
    Walk,
)
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve import careful
from maxpost.regression.solve.certificate import Certificate, allowed_gap, certify
from maxpost.regression.solve.collapse import CollapseError, StudentWalk
from maxpost.regression.solve.sampling import sampled_preconditioner
from maxpost.regression.solve.screening import working_sets
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import PROMISED_NATS, StalledError, Step, minimise
from maxpost.solvers.factors import Curvature
from maxpost.solvers.proximal import on_kink

_MAX_PRECONDITIONERS = 6
_STEADY_SHRINKAGE = 0.2
# The curvature at a start may be far from the optimum's, and its certificate as much looser than its gap.
_START_TRUST = 0.25
# How much of the gap two preconditioned steps may leave before a new curvature is worth its pass.
SLOWEST_RATE = 0.15
# A convex descent that takes more steps than this needs the certificate's care, and not more of the same.
_PATIENCE = 60
# A gain of so many promises leaves the dispersion within one: among 300 rows it costs 1 to 3% of the gain.
_OVERLOOKED = 10
# A sample's gap, over its share of the rows, must leave this much room for the curvatures' change since.
_SAMPLED_ROOM = 0.9
# A tolerance is meant for the gap after a last step, which divides it by about this. A sample certifies no such step.
_FORECAST_SHRINKAGE = 30
# With so many rows a coefficient, and no direction that rests on a few, the information is the same to five digits
# so many tolerances (0.06 errors) from the optimum.
_AMPLE_ROWS, _AMPLE_SLACK = 10_000, 5000
# Cheap passes aim at so many tolerances, and mostly come within one. A fit that will be solved again can stay there.
_ROUGH_SLACK = 100


def solve(
    posterior: Posterior,
    beta: Array,
    *,
    preconditioner: Preconditioner | None = None,
    exact: bool = False,
    certify: bool = True,
) -> Solution:
    """The optimum. With `exact`, its last pass also makes the exact information, which is then not wasted.

    A caller that will solve again from the result, and certify that, can do without `certify`.
    """
    if not posterior.problem.strategy.is_screened(posterior.penalty):
        return solve_unscreened(posterior, beta, preconditioner=preconditioner, exact=exact, certify=certify)
    if posterior.problem.strategy.is_swept(posterior.penalty):
        from maxpost.regression.solve.sweeps import swept

        posterior, beta = swept(posterior, beta)
    rounds = working_sets(posterior, beta, certify)
    narrowed, beta = next(rounds)
    while True:
        same = narrowed.problem is posterior.problem
        solution = solve_unscreened(
            narrowed, beta, preconditioner=preconditioner if same else None, exact=exact, certify=certify
        )
        try:
            narrowed, beta = rounds.send(solution)
        except StopIteration:
            return solution


def solve_again(solution: Solution, *, exact: bool = False, certify: bool = True, **changes: Any) -> Solution:
    """The optimum after changing fields of the posterior, started from this one."""
    posterior = replace(solution.posterior, rank_checked=True, **changes)
    return solve(
        posterior, solution.iterate.beta, preconditioner=solution.as_preconditioner(), exact=exact, certify=certify
    )


def walk(
    posterior: Posterior, beta: Array, form: Form | None, preconditioner: Curvature | None = None, **limits: Any
) -> Solution:
    """One run of the descent loop: Newton's method in `form`, or a quasi-Newton one with `preconditioner`."""
    objective = (StudentWalk if isinstance(posterior.problem.family, StudentFamily) else Walk)(
        posterior, form, preconditioner
    )
    limits.setdefault("negligible", PROMISED_NATS / 100 * posterior.problem.lightness)
    optimum = minimise(objective, beta, is_convex=posterior.is_convex, **limits)
    assert objective.last is not None
    # A preconditioner that led unevenly may overshoot in a last step that nobody looks at.
    is_doubtful = preconditioner is not None and optimum.shrinkage > _STEADY_SHRINKAGE
    return Solution(objective.last, Step(0 * beta, optimum.step.gap) if is_doubtful else optimum.step)


def preconditioned(
    posterior: Posterior,
    beta: Array,
    preconditioner: Preconditioner | None,
    tolerance: float,
    form: Form,
    *,
    certify: bool = False,
) -> Solution:
    """Cheap passes under a fixed curvature, which is made afresh whenever progress slows.

    With `certify`, it ends where a certificate from that curvature can be expected.
    """
    trust = 1.0
    for _ in range(_MAX_PRECONDITIONERS):
        if preconditioner is None:
            fresh = walk(posterior, beta, form, tolerance=np.inf)
            if fresh.step.gap <= tolerance:
                return fresh
            posterior, preconditioner, trust = (
                replace(posterior, rank_checked=True),
                fresh.as_preconditioner(),
                _START_TRUST,
            )
        try:
            limits = _preconditioned_limits(posterior.problem, preconditioner, tolerance * trust, certify)
            found = walk(
                posterior, beta, None, preconditioner.information, slowest_rate=SLOWEST_RATE, negligible=0, **limits
            )
            return replace(found, preconditioner=preconditioner)
        except StalledError as stalled:
            beta, preconditioner = beta if stalled.x is None else stalled.x, None
    return walk(posterior, beta, form, tolerance=tolerance, max_steps=_PATIENCE)


def _preconditioned_limits(
    problem: Problem, preconditioner: Preconditioner, tolerance: float, certify: bool
) -> dict[str, Any]:
    if certify and preconditioner.is_sampled:
        return {"tolerance": min(_sampled_tolerance(problem, preconditioner), _FORECAST_SHRINKAGE * tolerance)}
    return {
        "tolerance": tolerance * (preconditioner.share if preconditioner.is_patchy else 1),
        "foresight": preconditioner.is_steady,
    }


def _sampled_tolerance(problem: Problem, preconditioner: Preconditioner) -> float:
    return _SAMPLED_ROOM * PROMISED_NATS * problem.lightness * preconditioner.share


def _descend(
    posterior: Posterior, beta: Array, preconditioner: Preconditioner | None, exact: bool, certify: bool
) -> Solution:
    """By the short cuts that the strategy allows."""
    problem = posterior.problem
    form, tolerance = problem.strategy.form(posterior.penalty), problem.strategy.tolerance
    if not posterior.penalty.is_convex:
        # Their curvature is not exact, so the last digits come more slowly.
        return walk(posterior, beta, form, tolerance=tolerance, negligible=1e-15, max_steps=1000)
    limits: dict[str, Any] = {"tolerance": tolerance, "max_steps": _PATIENCE if posterior.is_convex else 200}
    if not takes_cheap_passes(problem, form, exact):
        return walk(posterior, beta, form, foresight=form.kind == "product", **limits)
    exact |= problem.family.couples_rows and preconditioner is None  # a sample certifies no such fit
    preconditioner = preconditioner or sampled_preconditioner(posterior, beta, form, problem.strategy.sample_size)
    is_steady = preconditioner is not None and preconditioner.is_steady
    if problem.strategy.is_costly and not is_steady:
        return walk(posterior, beta, form, **limits)
    # Standard errors need the expected information, and steps the observed: one pass serves both only if they agree.
    if exact and form.observed and certify and preconditioner is not None and is_steady:
        # The pass that makes the expected information also gives the gradient that a sample's certificate needs.
        found = preconditioned(
            posterior, beta, preconditioner, min(tolerance, _sampled_tolerance(problem, preconditioner)), form
        )
        if found.preconditioner is not preconditioner:
            return found
        iterate = found.posterior.at(found.beta, form._replace(observed=False))
        return Solution(iterate, Step(0 * beta, found.step.gap), preconditioner)
    if not exact or form.observed:
        return preconditioned(posterior, beta, preconditioner, tolerance, form, certify=certify)
    is_ample = problem.totals.rows > _AMPLE_ROWS * problem.basis.size
    slack = 1 if not is_steady else _AMPLE_SLACK if is_ample else 1 if certify else _ROUGH_SLACK
    last_tolerance = tolerance * slack
    near = preconditioned(posterior, beta, preconditioner, tolerance * max(slack, _ROUGH_SLACK), form)
    if near.iterate.form is not None and near.step.gap <= last_tolerance:
        return near
    return preconditioned(near.posterior, near.beta, None, last_tolerance, form)


def takes_cheap_passes(problem: Problem, form: Form, exact: bool) -> bool:
    return problem.strategy.is_preconditioned(
        form, is_final=exact or problem.likelihood.constant_information is not None
    )


def solve_unscreened(
    posterior: Posterior,
    beta: Array,
    *,
    preconditioner: Preconditioner | None = None,
    exact: bool = False,
    certify: bool = True,
) -> Solution:
    """The optimum over the problem's own columns, at an iterate with the optimum's own coefficients on their kinks."""
    solution = _finished(posterior, beta, preconditioner, exact, certify)
    if not posterior.penalty.has_kinks:
        return solution
    places, penalty = posterior.problem.basis.places, posterior.penalty
    rate, centre = penalty.rate[places], penalty.centre[places]
    # Each of these is an optimum. Only a coefficient that is next to nothing can still come and go.
    for _ in range(2):
        if (on_kink(solution.beta, rate, centre) == on_kink(solution.iterate.beta, rate, centre)).all():
            break
        solution = _finished(solution.posterior, solution.beta, solution.as_preconditioner(), exact, certify)
    return solution


def _finished(
    posterior: Posterior, beta: Array, preconditioner: Preconditioner | None, exact: bool, certify: bool
) -> Solution:
    try:
        found = _descend(posterior, beta, preconditioner, exact, certify)
    except StalledError as stalled:
        if _needs_matrix(posterior) and not isinstance(stalled, CollapseError):
            dense = replace(posterior, problem=replace(posterior.problem, kind="dense"))
            return _finished(dense, beta, None, exact, certify)
        if not posterior.is_convex or stalled.x is None:
            raise
        iterate = posterior.at(stalled.x, posterior.problem.strategy.form(posterior.penalty))
        if not isfinite(iterate.value):
            raise
        if not posterior.rank_checked:
            raise CollinearityError from None
        return _carefully(iterate)
    return certified(found) if certify else found


def _needs_matrix(posterior: Posterior) -> bool:
    """A step across kinks needs a minimum, and only a matrix can mend a curvature that is indefinite."""
    problem, penalty = posterior.problem, posterior.penalty
    is_doubtful = problem.family.has_full_curvature and penalty.has_kinks
    return is_doubtful and problem.strategy.form(penalty).kind == "product" and problem.costs.dense_ns < np.inf


def certified(found: Solution) -> Solution:
    """The same solution with a bound on its gap, or a better one if it needs more work to get one."""
    posterior = found.posterior
    is_product = not found.iterate.information.is_explicit
    if posterior.penalty.information_power or not (posterior.is_convex or is_product or _is_plain_mode(found)):
        return found
    for is_last in (False, True):
        iterate, preconditioner = found.iterate, found.preconditioner
        if preconditioner is None:
            certificate = certify(iterate, None, found.step)
        else:
            certificate = certify(iterate.under(preconditioner.information), preconditioner)
        # A dispersion is read from the iterate's residuals, so a long step that only the certificate found is taken.
        allowed, overlooked = allowed_gap(iterate), certificate.model.step.gap - found.step.gap
        is_stale = is_product and posterior.problem.family.has_dispersion and overlooked > _OVERLOOKED * allowed
        if certificate.bound <= allowed and not is_stale:
            return _solution(iterate, certificate, preconditioner)
        if preconditioner is None:
            return _carefully(iterate, certificate)
        posterior, form = replace(posterior, rank_checked=True), posterior.problem.strategy.form(posterior.penalty)
        if is_last or certificate.bound == inf:
            break
        try:
            # On to where a bound as loose as this one would do, three times over.
            tolerance = certificate.model.step.gap * allowed / certificate.bound / 3
            unforecast = preconditioner._replace(is_steady=False)
            found = preconditioned(posterior, iterate.beta, unforecast, tolerance / preconditioner.share, form)
            if (
                found.preconditioner is unforecast
            ):  # a preconditioner that seems patchy costs later results an exact curvature
                found = replace(found, preconditioner=preconditioner)
        except StalledError:
            break
    return _carefully(posterior.at(found.iterate.beta, form))


def _is_plain_mode(found: Solution) -> bool:
    """Whether only the prior is not convex, and the objective curves upwards in spite of it."""
    return found.problem.family.is_convex and found.iterate.factor.least_eigenvalue() > DOUBTFUL_PIVOT


def _carefully(iterate: Iterate, certificate: Certificate | None = None) -> Solution:
    return _solution(*careful.newton(iterate, certificate), None)


def _solution(iterate: Iterate, certificate: Certificate, preconditioner: Preconditioner | None) -> Solution:
    return Solution(iterate, certificate.step, preconditioner, certificate.bound, certificate.model.is_strict)
