"""From a posterior to its verified optimum, or to the reason why there is none."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import isfinite

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError, Error, NoEstimateError, listed
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.priors.supplied import Supplied
from maxpost.regression.checks.censoring import check_censoring
from maxpost.regression.checks.collinearity import rank_checked, rank_checked_where_flat
from maxpost.regression.checks.existence import (
    SeparationError,
    check_cuts,
    check_levels,
    check_response,
    check_separation,
    check_step,
)
from maxpost.regression.checks.runaways import check_some_above_zero
from maxpost.regression.model.names import coefficient_names, search_non_finite
from maxpost.regression.model.posterior import CollinearityError, Posterior
from maxpost.regression.solve.backfitting import backfitted
from maxpost.regression.solve.descent import solve, walk
from maxpost.regression.solve.joint import check_joint_optimum, joint_diagnosis, joint_ends, joint_start
from maxpost.regression.solve.limits import limit_from, may_run, settled, short_of, singles_out_zeros, thawed
from maxpost.regression.solve.modes import best_of_jeffreys, better, improved, weakened_start
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import baseline_start, least_squares_start, prior_start, sample_start
from maxpost.solvers.descent import StalledError, Step

_SOFTENINGS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-8)
# A precision over this share of the intercept's information stands well clear of an indicator's rounding.
_FAINT = 1e-11


def find_optimum(
    posterior: Posterior, *, exact: bool = False, certify: bool = True, start: Array | None = None
) -> Solution:
    """Deal with dependent columns, descend from each start, and make sure that the optimum exists.

    A `start`, in the user's coefficients, stands in for `joint_start`, and for a convex objective's own.
    """
    check_response(posterior)
    check_censoring(posterior)
    check_some_above_zero(posterior)
    try:
        check_levels(posterior)
        solution = _full_rank_optimum(posterior, exact, certify, start)
        _check_existence(solution)
    except SeparationError as separated:
        raise NoEstimateError(str(separated), separated.columns) from None
    iterate, is_concave = solution.iterate, posterior.penalty.is_nonquadratic or not posterior.problem.family.is_convex
    is_explicit = iterate.form is not None and iterate.form.kind != "product" and not posterior.penalty.has_kinks
    if is_explicit and is_concave and iterate.factor.least_pivot == 0:
        found = "The descent ended where the objective is flat or curves down"
        if posterior.problem.family.has_full_curvature:
            raise joint_diagnosis(
                posterior, StalledError(f"{found}, as if some parameter had no effect.", solution.beta)
            )
        raise ConvergenceError(
            f"{found}, which is no verified optimum. Use the family's default link, or a normal prior."
        )
    return solution


def _check_existence(solution: Solution) -> None:
    """Raise `NoEstimateError` if there is no optimum."""
    iterate = solution.iterate
    if solution.problem.family.has_full_curvature:
        check_joint_optimum(solution)
    if solution.problem.family.has_cuts:
        check_cuts(solution.problem, solution.values)
    if solution.exists or solution.posterior.penalty.information_power or not solution.problem.family.can_escape:
        return
    if solution.problem.family.is_convex:
        check_separation(iterate, solution.step.gap)
    else:
        iterate = iterate if solution.preconditioner is None else solution.measured
        check_step(iterate, (solution.step if solution.preconditioner is None else iterate.step()).direction)


def lowest_point(posterior: Posterior, *, exact: bool = False, certify: bool = True) -> Solution:
    """The optimum if there is one, and otherwise an iterate where the objective is next to its infimum."""
    try:
        return _full_rank_optimum(posterior, exact, certify)
    except SeparationError as separated:
        return Solution(separated.iterate, Step(0 * separated.iterate.beta, 0))


def _full_rank_optimum(posterior: Posterior, exact: bool, certify: bool, start: Array | None = None) -> Solution:
    posterior = thawed(posterior)
    problem, penalty = posterior.problem, posterior.penalty
    kind = problem.strategy.form(penalty).kind
    if not penalty.has_kinks and kind != "product":
        with suppress(CollinearityError):
            return _best_of_starts(replace(posterior, rank_checked=False), exact, certify, start)
    if kind == "dense" and not penalty.has_kinks:
        problem = rank_checked(posterior)
    else:
        problem = rank_checked_where_flat(posterior, baseline_start(problem, penalty))
    solution = _best_of_starts(replace(posterior, problem=problem), exact, certify, start)
    if kind != "dense" and problem.basis.size <= MAX_DENSE_PARAMETERS and _hides_prior(solution):
        problem = rank_checked(replace(posterior, problem=replace(posterior.problem, kind="dense")))
        return _best_of_starts(replace(posterior, problem=problem), exact, certify, start)
    return solution


def _hides_prior(solution: Solution) -> bool:
    """Whether rounding leaves the curvature singular in spite of the prior, whose columns then need a check too."""
    posterior, problem, penalty = solution.posterior, solution.problem, solution.posterior.penalty
    if penalty.has_kinks or not penalty.has_curvature:
        return False
    least = penalty.precision.min(initial=np.inf, where=penalty.precision > 0) * posterior.dispersion
    is_faint = least < _FAINT * problem.totals.weight * problem.typical_curvature
    is_worth_a_factor = is_faint or problem.strategy.form(penalty).kind != "product"
    return bool(is_worth_a_factor and solution.measured.factor.least_pivot == 0)


def _best_of_starts(posterior: Posterior, exact: bool, certify: bool, start: Array | None) -> Solution:
    is_convex = posterior.problem.family.is_convex and not posterior.penalty.is_nonquadratic
    best, failure = None, None
    is_near = start is not None and is_convex and not posterior.problem.family.has_full_curvature
    for beta in [posterior.problem.basis.from_user(np.asarray(start))] if is_near else _starts(posterior, start):
        try:
            found = _descended(posterior, beta if is_near else sample_start(posterior, beta, exact), exact, certify)
        except (ConvergenceError, NoEstimateError) as error:
            failure = failure or error
            continue
        if is_convex:
            has_modes = posterior.penalty.information_power and posterior.problem.is_small
            return best_of_jeffreys(found) if has_modes else found
        posterior = replace(posterior, rank_checked=True)
        best = better(best, found)
    if best is None:
        assert failure is not None
        return _in_spite_of(failure, replace(posterior, rank_checked=True), exact, certify)
    return settled(improved(best)) if posterior.penalty.is_nonquadratic else best


def _in_spite_of(failure: Error, posterior: Posterior, exact: bool, certify: bool) -> Solution:
    """Where the best descent of a zero part ran away, another may end at a sound optimum."""
    if isinstance(failure, SeparationError) and singles_out_zeros(posterior.problem, failure):
        for beta in joint_ends(posterior):
            with suppress(ConvergenceError, NoEstimateError):
                found = _descended(posterior, beta, exact, certify)
                return short_of(failure, found, found.value - failure.iterate.value)
    raise failure


def _starts(posterior: Posterior, start: Array | None) -> Iterator[Array]:
    problem, penalty = posterior.problem, posterior.penalty
    if problem.family.has_full_curvature:
        yield joint_start(posterior) if start is None or len(problem.basis.aliased) else problem.basis.from_user(start)
    else:
        if penalty.terms and not penalty.information_power:
            yield prior_start(problem, penalty)
        yield backfitted(posterior, baseline_start(problem, penalty))
        if not problem.family.is_convex:
            yield from least_squares_start(problem, penalty)
    if penalty.is_nonquadratic:
        yield from weakened_start(posterior)


def _descended(posterior: Posterior, beta: Array, exact: bool, certify: bool) -> Solution:
    try:
        return settled(solve(posterior, beta, exact=exact, certify=certify))
    except StalledError as stalled:
        problem = posterior.problem
        search_non_finite(problem.source, problem.encoder)
        form = problem.strategy.exact_form(posterior.penalty) if posterior.penalty.information_power else None
        if not posterior.rank_checked and isfinite(posterior.at(beta, form).value):
            raise CollinearityError from None
        if may_run(posterior) and stalled.x is not None and len(stalled.x) == len(beta):
            with suppress(StalledError):
                return limit_from(posterior, stalled.x)
        if not (problem.family.is_convex or problem.family.has_full_curvature) and problem.family.scale != "mean":
            return _from_inside(posterior, beta, stalled)
        raise _diagnosis(posterior, stalled) from None


def _from_inside(posterior: Posterior, beta: Array, stalled: StalledError) -> Solution:
    """Newton's method can stick to the edge of the mean's range. Softened responses keep it off."""
    problem = posterior.problem
    try:
        for softening in _SOFTENINGS:
            softened = replace(posterior, problem=replace(problem, softening=softening), rank_checked=True)
            found, beta = solve(softened, beta), np.zeros(problem.basis.coefficients.size)
            beta[found.problem.basis.places] = found.iterate.beta
    except StalledError:
        raise _diagnosis(posterior, stalled) from None
    try:
        return walk(
            posterior,
            beta,
            problem.strategy.form(posterior.penalty),
            tolerance=problem.strategy.tolerance,
            max_steps=8,
        )
    except StalledError:
        family = problem.family
        edge = "0 or 1" if family.has_trials else "0"
        raise NoEstimateError(
            f"With the {family.link.name} link the optimum lies on the edge of the {family.name} family's range: "
            f"some rows of {problem.encoder.response!r} would have a mean of exactly {edge}, where no standard "
            f"error holds. Use link={family.links[0]!r}, which keeps the mean inside."
            + " For least squares, pass family='gaussian'."
            * (problem.encoder.outcome.zero_one and family.has_trials)
        ) from None


def _diagnosis(posterior: Posterior, stalled: StalledError) -> Error:
    problem, family = posterior.problem, posterior.problem.family
    if stalled.x is not None and len(stalled.x) == problem.basis.size:
        values, names = problem.basis.to_user(stalled.x), coefficient_names(problem.encoder, family)
        for places, law in posterior.penalty.laws():
            distance = np.minimum(values[places] - law.support[0], law.support[1] - values[places])
            if len(stuck := places[distance < 1e-8 * float(law.quantile(0.75) - law.quantile(0.25))]):
                return NoEstimateError(
                    f"The posterior of {listed(names[place] for place in stuck)} is highest on the edge of the "
                    f"prior {law!r}. Use a prior whose density is 0 there, such as mp.Gamma(2, rate).",
                    [names[place] for place in stuck],
                )
    if family.has_full_curvature:
        return joint_diagnosis(posterior, stalled)
    remedy = "Look for extreme values in the columns and the offset, or pass a prior such as 'auto'."
    if family.link.name == "log" and problem.totals.offset_square > 50**2 * problem.totals.weight:
        remedy = "The offset is very large for a logarithm. For an exposure, pass offset='log(column)'."
    elif any(isinstance(term, Supplied) for _, term in posterior.penalty.terms):
        remedy = "Your term must be the negative log-prior, and smooth: for |x|, write hypot(x, c) with a small c."
    elif not family.is_convex:
        remedy = f"The {family.link.name} link may not suit these data: try link={family.links[0]!r}."
    return ConvergenceError(f"The optimum was not reached. {stalled} {remedy}")
