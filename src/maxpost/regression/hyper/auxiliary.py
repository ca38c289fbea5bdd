"""A family's own parameters, such as the negative binomial's theta, which are held once they are estimated."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from maxpost.arrays import Array
from maxpost.families import NegativeBinomial, Poisson
from maxpost.laws.densities import negative_binomial_theta_derivatives
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import solve, solve_again
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import baseline_start, lower_of
from maxpost.solvers.descent import PROMISED_NATS
from maxpost.solvers.fixed_point import fixed_point

_LARGEST_LOG = 300.0
_TRIAL_THETAS = np.logspace(-3, 4, 8)


def with_auxiliary(
    solution: Solution, names: tuple[str, ...], settle: Callable[[Solution], Solution] | None, *, certify: bool
) -> Solution:
    """With these parameters at their best. `settle` estimates the prior's scales while they are held."""
    for _ in range(1 + bool(settle)):
        solution = _with_first_theta(solution, certify)
        if solution.problem.family.held["theta"] < np.inf:
            break
        solution = settle(solution) if settle else solution
    else:
        return solution

    def update(log: Array) -> Array:
        nonlocal solution
        family = NegativeBinomial(solution.problem.family.link, float(np.exp(log[0])))
        solution = solve_again(solution, problem=replace(solution.problem, family=family), certify=certify)
        solution = settle(solution) if settle else solution
        slope, bend = solution.problem.batches.total(partial(_theta_derivatives, solution.beta, family.theta))
        return np.asarray(log + (np.clip(slope / -bend, -1.5, 1.5) if bend < 0 else np.sign(slope)))

    problem = solution.problem
    enough = float(np.sqrt(PROMISED_NATS / max(problem.totals.n, problem.totals.rows)))
    start, lower, upper = np.log([[problem.family.held["theta"]], [1e-12], [_largest_theta(problem)]])
    fixed_point(update, start, lower, upper, min(1e-10 if problem.is_small else 1e-6, enough), enough)
    return _as_poisson(solution) if solution.problem.family.held["theta"] > _largest_theta(problem) / 2 else solution


def _largest_theta(problem: Problem) -> float:
    """Beyond this, theta adds nothing to a Poisson variance."""
    return 1e12 * (1 + float(problem.totals.mean))


def _as_poisson(solution: Solution) -> Solution:
    problem = solution.problem
    return (
        solution
        if isinstance(problem.family, Poisson)
        else solve_again(solution, problem=replace(problem, family=problem.family.with_held(theta=np.inf)))
    )


def _with_first_theta(solution: Solution, certify: bool) -> Solution:
    """A negative binomial fit near the best theta for these means; the Poisson fit if that is the best."""
    problem, link = solution.problem, solution.problem.family.link
    [excess] = problem.batches.total(partial(_excess_spread, solution.beta))
    # The slope at the Poisson limit is ruled by the largest counts, so a finite theta may win in spite of it.
    thetas = np.r_[_TRIAL_THETAS * np.sqrt(1 + problem.totals.mean), _TRIAL_THETAS[-1] * (1 + problem.totals.mean)]
    sample = problem if excess <= 0 else problem.sampled(problem.strategy.sample_size or problem.source.n_rows)
    [gains] = sample.batches.total(partial(_gains_over_poisson, solution.beta, thetas))
    if excess <= 0 and gains.max() <= 1e-9:
        return _as_poisson(solution)
    family = NegativeBinomial(link, float(thetas[gains.argmax()]))
    posterior = replace(solution.posterior, problem=replace(problem, family=family), rank_checked=True)
    # A few huge counts can drag a Poisson fit further from this optimum than the baseline is.
    start = lower_of(posterior.problem, solution.beta, baseline_start(problem, posterior.penalty))
    return solve(posterior, start, certify=certify)


def _excess_spread(beta: Array, batch: Batch) -> tuple[float]:
    responses = batch.responses
    residuals = responses.y - batch.family.mean(batch.predictor(beta))
    return (float(responses.total(residuals**2) - responses.count(responses.y)),)


def _gains_over_poisson(beta: Array, trials: Array, batch: Batch) -> tuple[Array]:
    responses, link, eta = batch.responses, batch.family.link, batch.predictor(beta)
    eta = np.clip(eta, -_LARGEST_LOG, _LARGEST_LOG) if link.is_direct("log") else eta
    families = [Poisson(link), *(NegativeBinomial(link, trial) for trial in trials)]
    dispersions = responses.dispersions(1)
    logliks = np.array([responses.count(each.log_probability(responses.y, eta, dispersions)) for each in families])
    return (logliks[1:] - logliks[0],)


def _theta_derivatives(beta: Array, shape: float, batch: Batch) -> tuple[float, float]:
    """Of the log-likelihood, in log theta."""
    responses = batch.responses
    exposure, eta = 1 / responses.dispersions(1), batch.predictor(beta)
    # Beyond this the mean would overflow, and the slope falls in step with a log link's predictor.
    beyond = np.maximum(eta - _LARGEST_LOG, 0) * batch.family.link.is_direct("log")
    mean = np.maximum(batch.family.mean(eta - beyond), np.exp(-_LARGEST_LOG))
    first, second = negative_binomial_theta_derivatives(responses.y * exposure, shape * exposure, mean * exposure)
    slope = (first - beyond) * shape * exposure
    return float(responses.count(slope)), float(responses.count(slope + second * (shape * exposure) ** 2))
