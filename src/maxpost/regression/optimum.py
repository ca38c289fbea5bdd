"""From a posterior to its verified optimum, or to the reason why there is none."""

from collections.abc import Iterator
from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError, Error, NoEstimateError, listed
from maxpost.regression.existence import check_existence, check_response
from maxpost.regression.likelihood import DENSE
from maxpost.regression.modes import best_of_jeffreys, better, improved, weakened_start
from maxpost.regression.posterior import DoubtfulColumnsError, Place, Posterior
from maxpost.regression.solving import Solution, solve, walk
from maxpost.regression.starts import baseline_start, least_squares_start, prior_start, sample_start
from maxpost.regression.vetting import vetted, vetted_without_matrix
from maxpost.regression.wording import coefficient_names, search_non_finite
from maxpost.solvers.descent import TO_ROUNDING, StalledError

# Below this at the optimum, standard errors would keep too few digits.
_LEAST_FINAL_PIVOT = 1e-9
_SOFTENINGS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-8)
_MOST_REBASINGS = 6


def find_optimum(posterior: Posterior, *, exact: bool = False) -> Solution:
    """Deal with dependent columns, descend from each start, and make sure that the optimum exists."""
    check_response(posterior)
    solution = lowest_point(posterior, exact=exact)
    if check_existence(solution):
        # A far outlier that is fitted ever better hides the pull of the other rows, until it is far enough.
        solution = _with_rebasing(solution.place, tolerance=TO_ROUNDING, negligible=0)
    place = solution.place
    is_dense = place.form is not None and place.form.kind == "dense" and not posterior.penalty.has_kinks
    if is_dense and place.factor.least_pivot < _LEAST_FINAL_PIVOT:
        if solution.problem.family.is_convex and not posterior.penalty.densities:
            return _with_rebasing(place, tolerance=solution.problem.strategy.tolerance)
        if place.factor.least_pivot == 0:
            raise ConvergenceError(
                "The descent ended where the objective is flat or curves down, which is no verified optimum. "
                "Use the family's default link, or a normal prior."
            )
    return solution


def lowest_point(posterior: Posterior, *, exact: bool = False) -> Solution:
    """The optimum if there is one, and otherwise a place where the objective is next to its infimum."""
    problem, penalty = posterior.problem, posterior.penalty
    if penalty.has_kinks or problem.strategy.form(penalty).kind != "dense":
        problem = vetted_without_matrix(posterior, baseline_start(problem, penalty))
        return _best_of_starts(replace(posterior, problem=problem), exact)
    try:
        return _best_of_starts(replace(posterior, vetted=False), exact)
    except DoubtfulColumnsError:
        return _best_of_starts(replace(posterior, problem=vetted(posterior)), exact)


def _best_of_starts(posterior: Posterior, exact: bool) -> Solution:
    is_convex = posterior.problem.family.is_convex and not posterior.penalty.densities
    best, failure = None, None
    for theta in _starts(posterior):
        try:
            found = _descended(posterior, sample_start(posterior, theta, exact), exact)
        except (ConvergenceError, NoEstimateError) as error:
            failure = failure or error
            continue
        if is_convex:
            return best_of_jeffreys(found) if posterior.jeffreys and posterior.problem.is_small else found
        posterior = replace(posterior, vetted=True)
        best = better(best, found)
    if best is None:
        assert failure is not None
        raise failure
    return improved(best) if posterior.penalty.densities else best


def _starts(posterior: Posterior) -> Iterator[Array]:
    problem, penalty = posterior.problem, posterior.penalty
    if penalty.joints or penalty.densities:
        yield prior_start(problem, penalty)
    yield baseline_start(problem, penalty)
    if not problem.family.is_convex:
        yield from least_squares_start(problem, penalty)
    if penalty.densities:
        yield from weakened_start(posterior)


def _descended(posterior: Posterior, theta: Array, exact: bool) -> Solution:
    try:
        return solve(posterior, theta, exact=exact)
    except StalledError as stalled:
        problem = posterior.problem
        search_non_finite(problem.source, problem.encoder)
        if not posterior.vetted and isfinite(posterior.at(theta, None if not posterior.jeffreys else DENSE).value):
            raise DoubtfulColumnsError from None
        if not problem.family.is_convex and problem.family.scale != "mean":
            return _from_inside(posterior, theta, stalled)
        is_plain = problem.family.is_convex and not (posterior.penalty.densities or posterior.penalty.has_kinks)
        if is_plain and stalled.x is not None and stalled.x is not theta:
            return _with_rebasing(
                posterior.at(stalled.x, problem.strategy.form(posterior.penalty)), tolerance=problem.strategy.tolerance
            )
        raise _diagnosis(posterior, stalled) from None


def _from_inside(posterior: Posterior, theta: Array, stalled: StalledError) -> Solution:
    """Newton's method can stick to the edge of the mean's range. Softened responses keep it off."""
    problem = posterior.problem
    try:
        for softening in _SOFTENINGS:
            softened = replace(posterior, problem=replace(problem, softening=softening), vetted=True)
            theta = solve(softened, theta).place.theta
    except StalledError:
        raise _diagnosis(posterior, stalled) from None
    try:
        return walk(
            posterior,
            theta,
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
        ) from None


def _with_rebasing(place: Place, **limits: Any) -> Solution:
    """Go on from a place where the rows' curvatures differ so much that sound columns look dependent."""
    for _ in range(_MOST_REBASINGS):
        posterior, theta = replace(place.posterior, vetted=True), place.theta
        if place.form is not None and place.form.kind == "dense" and not posterior.penalty.has_kinks:
            posterior = replace(posterior, problem=vetted(posterior, fitted=place))
            theta = posterior.problem.basis.from_user(place.posterior.problem.basis.to_user(theta))
        form = posterior.problem.strategy.form(posterior.penalty)
        try:
            return walk(posterior, theta, form, max_steps=30, **limits)
        except StalledError as stalled:
            failure = _diagnosis(posterior, stalled)
            place = posterior.at(theta if stalled.x is None else stalled.x, form)
    raise failure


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
    remedy = "Look for extreme values in the columns and the offset, or pass a prior such as 'auto'."
    if family.link.name == "log" and problem.totals.offset_square > 50**2 * problem.totals.weight:
        remedy = "The offset is very large for a logarithm. For an exposure, pass offset='log(column)'."
    elif not family.is_convex:
        remedy = f"The {family.link.name} link may not suit these data: try link={family.links[0]!r}."
    return ConvergenceError(f"The optimum was not reached. {stalled} {remedy}")
