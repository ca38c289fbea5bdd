"""The ways in which censored rows leave no estimate, and what to do about each.

The log-likelihood is concave in location / sigma and 1 / sigma, so either the location runs away alone, or sigma runs
to an end. Late entry adds one more way.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import NoEstimateError
from maxpost.families.censored import CensoredFamily
from maxpost.laws.censored import named_counts
from maxpost.regression.checks.censoring import check_location
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.posterior import DOUBTFUL_PIVOT, Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import walk
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import baseline_start
from maxpost.solvers.descent import PROMISED_NATS, StalledError

# A descent that ends on a slope that flattens for ever leaves log(sigma) an error of 30 or more.
_DOUBTFUL_ERROR = 3.0
# In log(sigma): a doubtful descent that came this far from its start was running that way. Else this move shows it.
_ASTRAY, _PROBE = 8.0, 0.5
# An entry this many sigmas above a row's location is far out in the law's tail.
_FAR_ENTRY = 8.0


def check_censored_optimum(solution: Solution) -> bool:
    """Raise if a descent that seemed to converge was only on a slope that flattens. True if no other is possible."""
    posterior, problem, iterate = solution.posterior, solution.problem, solution.iterate
    check_location(posterior, iterate.beta, solution.step.gap)
    # Without late entry, one exact row keeps sigma finite, and lets it fall to 0 only with an infinite gain.
    if _has_exact_rows(problem) and "entry" not in problem.encoder.outcome.roles:
        return isinstance(problem.family, CensoredFamily) and problem.family.has_one_optimum
    if not _has_free_sigma(posterior):
        return False
    last = np.arange(len(iterate.beta)) == len(iterate.beta) - 1
    variance = iterate.factor.solve(1.0 * last)[-1] * problem.lightness
    if not variance < _DOUBTFUL_ERROR**2 or iterate.factor.least_pivot < DOUBTFUL_PIVOT**2:
        _check_sigma(posterior, iterate.beta)
    return False


def diagnose_censored(posterior: Posterior, beta: Array) -> None:
    """Raise the reason why a descent failed at `beta`, if it is one of those of censored rows."""
    problem = posterior.problem
    if not isinstance(problem.family, CensoredFamily):
        return
    check_location(posterior)
    has_fallen = _has_free_sigma(posterior) and _travelled(problem, beta) < -_ASTRAY
    is_late = "entry" in problem.encoder.outcome.roles
    if is_late and not has_fallen and problem.batches.total(partial(_far_entries, beta))[0]:
        raise _only_a_tail(problem)
    if _has_free_sigma(posterior):
        _check_sigma(posterior, beta)


def _has_free_sigma(posterior: Posterior) -> bool:
    return bool(posterior.problem.basis.coefficients.constants and not posterior.penalty.covered[-1])


def _has_exact_rows(problem: Problem) -> bool:
    return problem.totals.censoring is None or "exact" in named_counts(problem.totals.censoring)


def _travelled(problem: Problem, beta: Array) -> float:
    """In log(sigma), from the spread of the responses."""
    return float(beta[-1] - problem.family.predictor(np.zeros(1))[-1, 0])


def _check_sigma(posterior: Posterior, beta: Array) -> None:
    """By the profile: at an optimum the objective rises to both sides."""
    problem, travelled = posterior.problem, _travelled(posterior.problem, beta)
    if _is_open(posterior):
        raise _sigma_is_open(problem)
    falls = grows = True
    if abs(travelled) < _ASTRAY:
        below, here, above = (_least_at(posterior, beta, move) for move in (-_PROBE, 0, _PROBE))
        falls, grows = (side < here + PROMISED_NATS * problem.lightness for side in (below, above))
    if falls or grows:
        raise (_sigma_vanishes if falls and (not grows or travelled < 0) else _sigma_grows)(problem)


def _is_open(posterior: Posterior) -> bool:
    """Whether the columns give each row's only bound. The convex curvature is then singular everywhere."""
    problem, family = posterior.problem, posterior.problem.family
    assert isinstance(family, CensoredFamily)
    if _has_exact_rows(problem) or not family.has_one_optimum:
        return False
    convex = replace(posterior, problem=problem.with_family(replace(family, is_cautious=True, ignores_entry=True)))
    beta, form = baseline_start(problem, posterior.penalty), problem.strategy.exact_form(posterior.penalty)
    beta[0] += problem.intercept * np.exp(beta[-1])  # off the bounds themselves
    return form.kind != "product" and convex.at(beta, form).factor.least_pivot < DOUBTFUL_PIVOT**2


def _least_at(posterior: Posterior, beta: Array, move: float) -> float:
    """The objective with log(sigma) held that far from where it is in `beta`."""
    problem = posterior.problem.with_family(posterior.problem.family.with_held(sigma=float(np.exp(beta[-1] + move))))
    held = replace(posterior, problem=problem, penalty=posterior.penalty.trimmed(), rank_checked=True)
    try:
        return walk(held, beta[:-1], problem.strategy.form(held.penalty), tolerance=1e-12 * problem.lightness).value
    except StalledError as stalled:
        return np.inf if stalled.x is None else held.at(stalled.x, None).value


@np.errstate(all="ignore")
def _far_entries(beta: Array, batch: Batch) -> tuple[Array]:
    assert isinstance(batch.family, CensoredFamily)
    assert batch.responses.rows.entry is not None
    scores = batch.family.standardised(batch.responses.rows.entry, batch.predictor(beta))
    return (batch.responses.count(1.0 * (scores > _FAR_ENTRY)),)


def _stating_sigma(problem: Problem) -> str:
    return "state sigma by dispersion=sigma**2" + " (family='exponential' has sigma 1)" * (
        problem.family.scale == "log"
    )


def _sigma_vanishes(problem: Problem) -> NoEstimateError:
    response, counts = repr(problem.encoder.response), problem.totals.censoring
    cause = f"lies within the bounds of every row of {response}"
    if _has_exact_rows(problem):
        exact = problem.totals.n if counts is None else counts[0]
        cause = f"passes through every exact value of {response} (there {'is' if exact == 1 else 'are'} {exact:,.6g})"
        cause += " and within the other rows' bounds" * bool(exact < problem.totals.n)
    remedy = ("Fit fewer columns" if problem.basis.width > 1 else "Add rows") + f", or {_stating_sigma(problem)}"
    return NoEstimateError(f"No finite estimate exists: the fit {cause}, so sigma falls to 0. {remedy}.", ["sigma"])


def _sigma_grows(problem: Problem) -> NoEstimateError:
    if "entry" in problem.encoder.outcome.roles:
        return _only_a_tail(problem)
    return NoEstimateError(
        f"No finite estimate exists: each row bounds {problem.encoder.response!r} on one side only, and the share "
        "below a bound does not grow with the bound, so sigma grows without limit. Check upper=, or "
        f"{_stating_sigma(problem)}.",
        ["sigma"],
    )


def _sigma_is_open(problem: Problem) -> NoEstimateError:
    return NoEstimateError(
        f"No single estimate exists: the bounds of {problem.encoder.response!r} fit every sigma alike, as when all "
        f"like rows were inspected at one time. Fit family='binomial' to that outcome, or {_stating_sigma(problem)}.",
        ["sigma"],
    )


def _only_a_tail(problem: Problem) -> NoEstimateError:
    return NoEstimateError(
        f"No finite estimate exists: after their entries, values of {problem.encoder.response!r} are fitted best by "
        f"the far tail of a {problem.family.name} law, whose location then falls without limit. Check entry=, or use "
        "another family, such as 'exponential' or 'cox'.",
        ["Intercept"],
    )
