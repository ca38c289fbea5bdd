"""Descend from a start to the optimum, in as few passes and curvatures as the problem's size calls for."""

from dataclasses import replace
from math import inf, isfinite
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.regression.model.likelihood import Form
from maxpost.regression.model.posterior import DOUBTFUL_PIVOT, DoubtfulColumnsError, Guide, Place, Posterior, Walk
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve import careful
from maxpost.regression.solve.certificate import Certificate, allowed_gap, certify
from maxpost.regression.solve.sampling import sampled_guide
from maxpost.regression.solve.screening import working_sets
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.curvatures import Curvature, ProductCurvature
from maxpost.solvers.descent import PROMISED_NATS, StalledError, Step, minimise
from maxpost.solvers.proximal import on_kink

_MAX_GUIDES = 6
_STEADY_SHRINKAGE = 0.2
# The curvature at a start may be far from the optimum's, and its certificate as much looser than its gap.
_START_TRUST = 0.25
# How much of the gap two guided steps may leave before a new curvature is worth its pass.
_SLOWEST_RATE = 0.15
# A convex descent that takes more steps than this needs the certificate's care, and not more of the same.
_PATIENCE = 60
# A sample's gap, over its share of the rows, must leave this much room for the curvatures' change since.
_SAMPLED_ROOM = 0.9
# A tolerance is meant for the gap after a last step, which divides it by about this. A sample certifies no such step.
_FORECAST_SHRINKAGE = 30


def solve(
    posterior: Posterior, theta: Array, *, guide: Guide | None = None, exact: bool = False, certify: bool = True
) -> Solution:
    """The optimum. With `exact`, its last pass also makes the exact information, which is then not wasted.

    A caller that will solve again from the result, and certify that, can do without `certify`.
    """
    if not posterior.problem.strategy.is_screened(posterior.penalty):
        return solve_unscreened(posterior, theta, guide=guide, exact=exact, certify=certify)
    if posterior.problem.strategy.is_swept:
        from maxpost.regression.solve.sweeps import swept

        posterior, theta = swept(posterior, theta)
    rounds = working_sets(posterior, theta, certify)
    narrowed, theta = next(rounds)
    while True:
        same = narrowed.problem is posterior.problem
        solution = solve_unscreened(narrowed, theta, guide=guide if same else None, exact=exact, certify=certify)
        try:
            narrowed, theta = rounds.send(solution)
        except StopIteration:
            return solution


def solve_again(solution: Solution, *, exact: bool = False, certify: bool = True, **changes: Any) -> Solution:
    """The optimum after changing fields of the posterior, started from this one."""
    posterior = replace(solution.posterior, vetted=True, **changes)
    return solve(posterior, solution.place.theta, guide=solution.as_guide(), exact=exact, certify=certify)


def walk(
    posterior: Posterior, theta: Array, form: Form | None, guide: Curvature | None = None, **limits: Any
) -> Solution:
    """One run of the descent loop: Newton's method in `form`, or a quasi-Newton one with `guide`."""
    objective = Walk(posterior, form, guide)
    limits.setdefault("negligible", PROMISED_NATS / 100 * posterior.problem.lightness)
    optimum = minimise(objective, theta, is_convex=posterior.is_convex, **limits)
    assert objective.last is not None
    # A guide that led unevenly may overshoot in a last step that nobody looks at.
    is_doubtful = guide is not None and optimum.shrinkage > _STEADY_SHRINKAGE
    return Solution(objective.last, Step(0 * theta, optimum.step.gap) if is_doubtful else optimum.step)


def guided(
    posterior: Posterior, theta: Array, guide: Guide | None, tolerance: float, form: Form, *, certify: bool = False
) -> Solution:
    """Cheap passes under a fixed curvature, which is made afresh whenever progress slows.

    With `certify`, it ends where a certificate from that curvature can be expected.
    """
    trust = 1.0
    for _ in range(_MAX_GUIDES):
        if guide is None:
            fresh = walk(posterior, theta, form, tolerance=np.inf)
            if fresh.step.gap <= tolerance:
                return fresh
            posterior, guide, trust = replace(posterior, vetted=True), fresh.as_guide(), _START_TRUST
        try:
            limits = _guided_limits(posterior.problem, guide, tolerance * trust, certify)
            found = walk(posterior, theta, None, guide.information, slowest_rate=_SLOWEST_RATE, negligible=0, **limits)
            return replace(found, guide=guide)
        except StalledError as stalled:
            theta, guide = theta if stalled.x is None else stalled.x, None
    return walk(posterior, theta, form, tolerance=tolerance, max_steps=_PATIENCE)


def _guided_limits(problem: Problem, guide: Guide, tolerance: float, certify: bool) -> dict[str, Any]:
    if certify and guide.is_sampled:
        return {"tolerance": min(_sampled_tolerance(problem, guide), _FORECAST_SHRINKAGE * tolerance)}
    return {"tolerance": tolerance * (guide.share if guide.is_patchy else 1), "foresight": guide.is_steady}


def _sampled_tolerance(problem: Problem, guide: Guide) -> float:
    return _SAMPLED_ROOM * PROMISED_NATS * problem.lightness * guide.share


def _descend(posterior: Posterior, theta: Array, guide: Guide | None, exact: bool, certify: bool) -> Solution:
    """By the short cuts that the strategy allows."""
    problem = posterior.problem
    form, tolerance = problem.strategy.form(posterior.penalty), problem.strategy.tolerance
    if posterior.jeffreys or posterior.penalty.densities:
        # Their curvature is not exact, so the last digits come more slowly.
        return walk(posterior, theta, form, tolerance=tolerance, negligible=1e-15, max_steps=1000)
    limits: dict[str, Any] = {"tolerance": tolerance, "max_steps": _PATIENCE if posterior.is_convex else 200}
    if not takes_cheap_passes(problem, form, exact):
        return walk(posterior, theta, form, foresight=form.kind == "product", **limits)
    guide = guide or sampled_guide(posterior, theta, form, problem.strategy.sample_size)
    is_steady = guide is not None and guide.is_steady
    if problem.strategy.is_costly and not is_steady:
        return walk(posterior, theta, form, **limits)
    # Standard errors need the expected information, and steps the observed: one pass serves both only if they agree.
    if exact and form.observed and certify and guide is not None and is_steady:
        # The pass that makes the expected information also gives the gradient that a sample's certificate needs.
        found = guided(posterior, theta, guide, min(tolerance, _sampled_tolerance(problem, guide)), form)
        if found.guide is not guide:
            return found
        place = found.posterior.at(found.theta, form._replace(observed=False))
        return Solution(place, Step(0 * theta, found.step.gap), guide)
    if not exact or form.observed:
        return guided(posterior, theta, guide, tolerance, form, certify=certify)
    # Where no direction rests on a few rows, the information is the same to five digits 0.06 errors away.
    is_ample = is_steady and problem.totals.rows > 10_000 * problem.basis.size
    last_tolerance = tolerance * (5000 if is_ample else 1)
    near = guided(posterior, theta, guide, max(100 * tolerance, last_tolerance), form)
    if near.place.form is not None and near.step.gap <= last_tolerance:
        return near
    return guided(near.posterior, near.theta, None, last_tolerance, form)


def takes_cheap_passes(problem: Problem, form: Form, exact: bool) -> bool:
    return problem.strategy.is_guided(form, is_final=exact or problem.likelihood.constant_information is not None)


def solve_unscreened(
    posterior: Posterior, theta: Array, *, guide: Guide | None = None, exact: bool = False, certify: bool = True
) -> Solution:
    """The optimum over the problem's own columns, at a place with the optimum's own coefficients on their kinks."""
    solution = _finished(posterior, theta, guide, exact, certify)
    if not posterior.penalty.has_kinks:
        return solution
    places, penalty = posterior.problem.basis.places, posterior.penalty
    rate, centre = penalty.rate[places], penalty.centre[places]
    # Each of these is an optimum. Only a coefficient that is next to nothing can still come and go.
    for _ in range(2):
        if (on_kink(solution.theta, rate, centre) == on_kink(solution.place.theta, rate, centre)).all():
            break
        solution = _finished(solution.posterior, solution.theta, solution.as_guide(), exact, certify)
    return solution


def _finished(posterior: Posterior, theta: Array, guide: Guide | None, exact: bool, certify: bool) -> Solution:
    try:
        found = _descend(posterior, theta, guide, exact, certify)
    except StalledError as stalled:
        if not posterior.is_convex or stalled.x is None:
            raise
        place = posterior.at(stalled.x, posterior.problem.strategy.form(posterior.penalty))
        if not isfinite(place.value):
            raise
        if not posterior.vetted:
            raise DoubtfulColumnsError from None
        return _carefully(place)
    return certified(found) if certify else found


def certified(found: Solution) -> Solution:
    """The same solution with a bound on its gap, or a better one if it needs more work to get one."""
    posterior = found.posterior
    is_product = isinstance(found.place.information, ProductCurvature)
    if posterior.jeffreys or not (posterior.is_convex or is_product or _is_plain_mode(found)):
        return found
    for is_last in (False, True):
        place, guide = found.place, found.guide
        if guide is None:
            certificate = certify(place, None, found.step)
        else:
            certificate = certify(place.under(guide.information), guide)
        if certificate.bound <= (allowed := allowed_gap(place)):
            return _solution(place, certificate, guide)
        if guide is None:
            return _carefully(place, certificate)
        posterior, form = replace(posterior, vetted=True), posterior.problem.strategy.form(posterior.penalty)
        if is_last or certificate.bound == inf:
            break
        try:
            # On to where a bound as loose as this one would do, three times over.
            tolerance = certificate.model.step.gap * allowed / certificate.bound / 3
            unforecast = guide._replace(is_steady=False)
            found = guided(posterior, place.theta, unforecast, tolerance / guide.share, form)
            if found.guide is unforecast:  # a guide that seems patchy costs later results an exact curvature
                found = replace(found, guide=guide)
        except StalledError:
            break
    return _carefully(posterior.at(found.place.theta, form))


def _is_plain_mode(found: Solution) -> bool:
    """Whether only the prior is not convex, and the objective curves upwards in spite of it."""
    return found.problem.family.is_convex and found.place.factor.least_eigenvalue() > DOUBTFUL_PIVOT


def _carefully(place: Place, certificate: Certificate | None = None) -> Solution:
    return _solution(*careful.newton(place, certificate), None)


def _solution(place: Place, certificate: Certificate, guide: Guide | None) -> Solution:
    return Solution(place, certificate.step, guide, certificate.bound, certificate.model.is_strict)
