"""How well a fit explains its rows: the log-likelihood with all its constants, and the cross-entropies."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Source
from maxpost.errors import Error, NoEstimateError
from maxpost.families import RowFamily, link_for
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.fitted import Fitted, fit_stated
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.scores import Scores, scores
from maxpost.regression.model.specification import Noise
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import baseline_start
from maxpost.solvers.dense import dense_point
from maxpost.solvers.descent import Point, StalledError, minimise

_LOG_STEP = 1e-3
# The share of the mean response that stands in for a response of 0, whose logarithm is not finite.
_NEARLY_ZERO = 1e-3


class Measures(NamedTuple):
    """`dispersion` is the one at which the others are taken: the stated, or else the likeliest."""

    loglik: float
    cross_entropy: float
    dispersion: float
    fitted_loglik: float
    """At the dispersion that the fit used, which is not the likeliest where it was estimated."""


def measure(fitted: Fitted, responses: Source | None = None) -> Measures:
    """With `responses`, the fit's own rows are not read."""
    solution, dispersion = fitted.solution, fitted.solution.posterior.dispersion
    problem, totals = solution.problem, solution.problem.totals
    family = problem.family
    if fitted.is_exact and family.has_likelihood:
        return Measures(np.inf, -np.inf, 0.0, np.inf)
    if family.has_whole_loss and family.has_likelihood and (totals.is_plain or not family.has_trials):
        return Measures(-solution.loss, solution.loss / totals.n, dispersion, -solution.loss)
    at = (
        partial(scores, problem.batches, solution.beta) if responses is None else _scores_from_loss(solution, responses)
    )
    if not family.has_likelihood:
        logs, _, outcomes = at([1.0])
        return Measures(np.nan, -float(logs[0]) / outcomes, solution.iterate.sums.pearson / totals.n, np.nan)
    dispersions = [dispersion]
    if fitted.noise.dispersion is None and problem.family.has_dispersion:
        dispersions.append(_likeliest_dispersion(solution, at))
    logs, arrangements, outcomes = at(dispersions)
    own, total = float(logs[0]), float(logs[-1])
    return Measures(total + arrangements, -total / outcomes, dispersions[-1], own + arrangements)


def _scores_from_loss(solution: Solution, responses: Source) -> Callable[[list[float]], Scores]:
    """`scores` without the columns. The log-likelihood is −loss/dispersion plus a term in the responses alone,
    so it follows from that at any other predictors. Those that fit each row nearly exactly lose fewest digits.
    """
    problem = solution.problem
    if problem.family.has_full_curvature:
        alone = problem.intercept_only(responses)
        batch, beta = alone.batches, baseline_start(alone, Penalty.flat(alone.basis.size))
    else:
        family = replace(problem.family, link=link_for(type(problem.family), None))
        batch = responses.blocks().map(partial(_saturated, family, problem.totals.mean))
        beta = np.zeros(len(family.predictors))
    excess = solution.loss - batch.total(partial(_block_loss, beta))[0]

    def at(dispersions: list[float]) -> Scores:
        found = scores(batch, beta, dispersions)
        return found._replace(log_probability=found.log_probability - excess / np.array(dispersions))

    return at


def _saturated(family: RowFamily, mean: Array, rows: Rows) -> Batch:
    batch = Batch.of(rows, family, Basis(Coefficients.of(family, 1)))
    y, offset = batch.responses.y, None
    if not family.has_trials:  # its loss is its log-likelihood, so any predictor will do
        offset = family.predictor(y if family.scale == "mean" else np.where(y > 0, y, _NEARLY_ZERO * (mean or 1)))
    return replace(batch, responses=replace(batch.responses, rows=replace(batch.responses.rows, offset=offset)))


def _block_loss(beta: Array, batch: Batch) -> tuple[float]:
    with np.errstate(all="ignore"):
        return (float(batch.responses.total(batch.terms(beta).loss)),)


def baseline_cross_entropy(problem: Problem, noise: Noise, responses: Source) -> float:
    """Of a fit with the intercept and the offset alone, and its own dispersion or theta if those are estimated."""
    family, totals = problem.family, problem.totals
    if family.couples_rows:
        return replace(problem, source=responses).null_loss(with_offset=True) / totals.n
    if (family.has_trials or family.has_cuts) and not family.has_full_curvature and not totals.offset_square:
        shares = totals.mean if family.predicts_classes else np.array([totals.mean, 1 - totals.mean])
        return -float(shares @ np.log(np.where(shares > 0, shares, 1))) * totals.weight / totals.outcomes
    alone = problem.intercept_only(responses)
    alone = alone if getattr(family, "start", True) else alone.started()
    try:
        return measure(fit_stated(alone, Penalty.flat(alone.basis.size), noise)).cross_entropy
    except NoEstimateError:
        return 0.0 if family.is_convex else np.nan  # the same outcome in every row is predicted for certain
    except Error:
        return np.nan


def _likeliest_dispersion(solution: Solution, at: Callable[[list[float]], Scores]) -> float:
    problem, pearson = solution.problem, solution.iterate.sums.pearson
    if problem.family.scale == "mean":
        return 2 * solution.loss / problem.totals.n

    def objective(log: Array) -> Point:
        around = np.exp(log + np.array([-_LOG_STEP, 0, _LOG_STEP])).tolist()
        below, here, above = -at(around).log_probability
        slope, curvature = (above - below) / (2 * _LOG_STEP), (above - 2 * here + below) / _LOG_STEP**2
        # Far from the optimum the bend fades, and would send a step out of range.
        return dense_point(
            here, np.array([slope]), np.array([[max(curvature, abs(slope) / 2)]]), 1e-13 * problem.totals.n
        )

    try:
        optimum = minimise(objective, np.log([pearson / problem.totals.n]), tolerance=1e-7 * problem.totals.n)
    except StalledError as stalled:  # at a tiny dispersion, the differences drown in the density's rounding
        return pearson / problem.totals.n if stalled.x is None else float(np.exp(stalled.x[0]))
    return float(np.exp(optimum.x + optimum.step.direction)[0])
