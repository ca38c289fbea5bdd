"""The search for a linear normal model's scales, on sums that one pass takes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.regression.hyper.axes import turned
from maxpost.regression.hyper.dispersion import rounding_pearson
from maxpost.regression.hyper.linear import LinearObjective, LinearTrial, Split
from maxpost.regression.hyper.marginal import Marginal
from maxpost.regression.hyper.scoring import Optimum, descend
from maxpost.regression.hyper.search import CONFOUNDED
from maxpost.regression.hyper.second_start import best_of_two
from maxpost.regression.model.posterior import DOUBTFUL_PIVOT, Iterate, KnownMode, Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import baseline_start
from maxpost.solvers.descent import PROMISED_NATS, StalledError, Step

# Of the promise, for a small model and for a large one. The last digits of a scale take one more step.
_SMALL_SHARE, _LARGE_SHARE = 1e-7, 1e-3
# Residuals with under the first share of the sums' own have lost digits to them, so the sums are taken again there.
# The dispersion stops at the second share meanwhile. A fit that still ends on it after so many rounds may be exact.
_LEAST_LEFT, _LEAST_DISPERSION_SHARE, _MAX_ROUNDS = 1e-4, 1e-9, 3
# Below this pivot a solve needs the certificate's care.
_SOUND_PIVOT = 1e-8
# Where the levels leave a column less than this share of its information, the errors would have under four digits.
# Such a mode is left uncertified, since the certificate finds better coordinates.
_SOUND_SHARE = 1e-12
# Above this share no factor of the whole curvature could be singular, so the last trial gives the errors of a few
# columns, and that factor waits until the levels' own are asked for.
_AMPLE_SHARE, _FEW_REST = 1e-6, 60

Found = tuple[Optimum[LinearTrial], Solution]


def linear_optimum(
    posterior: Posterior, marginal: Marginal, start: Callable[[Array, float], Array], iterate: Iterate | None = None
) -> Found | None:
    """The best scales and the mode there. None if the model is of another kind, or if its columns, a scale or the
    noise are degenerate, which takes the rows to tell.

    `start` gives the first logs, from the information's diagonal and the mean square of the residuals. The sums are
    those of `iterate`, if it is given.
    """
    problem, plain = posterior.problem, np.zeros(len(marginal.is_variance))
    if not problem.family.is_quadratic:
        return None
    form = problem.strategy.exact_form(marginal.stated)
    if (split := Split.of(problem, marginal, plain, form)) is None:
        return None
    if iterate is None or iterate.form != form:
        problem = turned(problem, marginal, plain)
        iterate = replace(posterior, problem=problem).at(baseline_start(problem, marginal.stated), form)
    n, promise = problem.totals.n, PROMISED_NATS * problem.lightness
    if not 0 < iterate.sums.loss < np.inf or n <= problem.basis.size - sum(len(each.places) for each in marginal.terms):
        return None
    logs = start(iterate.information.diagonal, 2 * iterate.sums.loss / n)
    for _ in range(_MAX_ROUNDS):
        loss, objective = iterate.sums.loss, LinearObjective.at(iterate, marginal, split)
        least = _LEAST_DISPERSION_SHARE * 2 * loss / n * marginal.has_dispersion
        tolerance = promise * (_SMALL_SHARE if problem.is_small else _LARGE_SHARE)
        try:
            if _is_degenerate(first := objective(logs)):
                return None
            limits: dict[str, Any] = {"tolerance": tolerance, "negligible": promise / 100, "least_dispersion": least}
            optimum = descend(objective, marginal, first, **limits)
        except StalledError:
            return None
        again = partial(descend, objective, marginal, **limits)
        optimum = best_of_two(optimum, problem, optimum.trial.dispersion, again)
        trial, logs = optimum.trial, optimum.trial.logs
        earlier, problem, beta = problem, turned(problem, marginal, logs), trial.beta
        if problem is not earlier:
            beta = problem.basis.from_user(earlier.basis.to_user(beta))
        iterate = KnownMode(marginal.posterior(replace(posterior, problem=problem), logs), beta, form)
        if 2 * iterate.sums.loss <= rounding_pearson(iterate):
            return None
        if iterate.sums.loss > _LEAST_LEFT * loss:
            if trial.dispersion <= least or trial.pivots.min(initial=1) <= _SOUND_PIVOT:
                return None
            rest = objective.sums.rest
            left = (trial.precisions * trial.dispersion / iterate.information.diagonal[rest]).min(initial=1)
            bound = 0.0 if left > _SOUND_SHARE else np.inf
            has_root = left > _AMPLE_SHARE and len(rest) <= _FEW_REST and _are_named_among_rest(problem)
            root = (rest, trial.rest_root) if has_root else None
            return optimum, Solution(iterate, Step(0 * beta, 0.0), bound=bound, exists=True, root=root)
    return None


def _are_named_among_rest(problem: Problem) -> bool:
    """Whether every coefficient that a result names is estimated, and is none of the levels."""
    basis = problem.basis
    return bool(problem.encoder.groups) and not problem.encoder.pooled and basis.free is None and basis.columns is None


def _is_degenerate(trial: LinearTrial) -> bool:
    """Whether the flat columns may depend on each other, or explain a term."""
    marginal, flat = trial.objective.marginal, slice(len(trial.objective.stated), None)
    is_confounded = marginal.is_variance & ~marginal.is_held & ~(trial.df > CONFOUNDED * trial.ranks)
    return bool(is_confounded.any() or trial.pivots[flat].min(initial=1) < DOUBTFUL_PIVOT)
