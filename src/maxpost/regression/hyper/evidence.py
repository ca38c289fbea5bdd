"""A whole fit whose prior's scales maximise the marginal likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from math import inf, log
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.rows import Rows
from maxpost.families import RowFamily
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.penalty import Penalty
from maxpost.priors.terms import LOG_TWO_PI
from maxpost.regression.hyper.axes import turned
from maxpost.regression.hyper.dispersion import estimate_hyperparameters
from maxpost.regression.hyper.fitted import Fitted, first_posterior, fit_stated
from maxpost.regression.hyper.marginal import Marginal
from maxpost.regression.hyper.pools import Pool
from maxpost.regression.hyper.scale_errors import LearnedScales
from maxpost.regression.hyper.scoring import Optimum
from maxpost.regression.hyper.search import ScaleSearch
from maxpost.regression.hyper.standardising import Columns
from maxpost.regression.model.batch import Responses
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import Noise
from maxpost.regression.solve.optimum import find_optimum
from maxpost.regression.solve.solution import Solution

# Of REML's dispersion. Maximum likelihood's is lower only where it has no maximum.
_LEAST_SHARE = 1e-9


def by_evidence(
    problem: Problem, stated: Penalty, terms: Sequence[LearnedTerm], noise: Noise, columns: Columns | None = None
) -> tuple[Fitted, list[str]]:
    """The fit, and the scales with which the evidence rises without limit."""
    posterior, unknowns = first_posterior(problem, stated, noise)
    is_restricted = noise.reml or not problem.family.is_quadratic
    marginal = Marginal(terms, unknowns.least_dispersion is not None, stated=stated, is_restricted=is_restricted)
    logs = _first_logs(problem, marginal, posterior.dispersion, columns)
    search, posterior = (
        ScaleSearch(marginal, logs),
        replace(posterior, problem=turned(posterior.problem, marginal, logs)),
    )
    solution = find_optimum(marginal.posterior(posterior, logs), exact=True, certify=False)
    unknowns = replace(unknowns, search=search, is_restricted=is_restricted)
    solution, is_exact = estimate_hyperparameters(solution, unknowns)
    scales = LearnedScales(search.optimum, solution, "Laplace's approximation", is_open=search.is_open)
    if problem.family.is_quadratic:
        scales = _of_normal_model(scales, marginal, search.optimum.trial.solution, is_exact)
    fitted = Fitted(solution, noise, is_exact)
    if any(isinstance(term, Pool) and term.law == "laplace" for term in terms):
        fitted = fit_stated(problem, _with_kinks(marginal, search.logs), noise)
    return replace(fitted, scales=scales), list(compress(marginal.names, search.unbounded))


def _first_logs(problem: Problem, marginal: Marginal, dispersion: float, columns: Columns | None) -> Array:
    information = np.zeros(len(marginal.stated.centre))
    if not all(isinstance(term, GroupCovariance) for term in marginal.terms):
        squares = problem.column_squares if columns is None else problem.totals.weight * columns.squares
        information = problem.basis.coefficients.spread(problem.typical_curvature * squares, problem.totals.weight)
    logs = [term.start(information[term.places], dispersion) for term in marginal.terms]
    return np.concatenate([*logs, [log(dispersion)] * marginal.has_dispersion])


def _with_kinks(marginal: Marginal, logs: Array) -> Penalty:
    """Laplace's approximation needs a smooth prior, so a Laplace prior takes the variance of the best normal one."""
    penalty = marginal.stated
    for term, own in marginal.by_term(logs):
        if isinstance(term, Pool) and term.law == "laplace":
            penalty = term.with_strength(penalty, np.sqrt(2 * np.exp(-own[0])))
        else:
            penalty = penalty.plus(term.places, term.prior(own))
    return penalty


def _of_normal_model(scales: LearnedScales, marginal: Marginal, mode: Solution, is_exact: bool) -> LearnedScales:
    """With its likelihoods. `mode` is that of the search's last trial."""

    def greatest() -> float:
        if not marginal.is_restricted and not scales.optimum.trial.log_prior:
            return _loglik(marginal, scales.optimum, mode)
        terms = [replace(term, scale_priors={}) for term in marginal.terms]
        search = ScaleSearch(replace(marginal, terms=terms, is_restricted=False), scales.optimum.trial.logs)
        found = search(mode, _LEAST_SHARE * mode.posterior.dispersion if marginal.has_dispersion else None, False)
        return _loglik(search.marginal, search.optimum, found)

    restricted = partial(_loglik, marginal, scales.optimum, mode)
    return replace(
        scales,
        method="REML" if marginal.is_restricted else "maximum likelihood",
        loglik=(lambda: inf) if is_exact else greatest,
        restricted_loglik=None if not marginal.is_restricted else (lambda: inf) if is_exact else restricted,
        integrated=marginal.integrated,
    )


def _loglik(marginal: Marginal, optimum: Optimum[Any], mode: Solution) -> float:
    """With all its constants, and without the priors of what is not integrated out. A flat prior counts as 1."""
    problem, stated, trial = mode.problem, marginal.stated, optimum.trial
    loglik = -trial.value - trial.log_prior + stated.value(mode.values) - problem.totals.n * LOG_TWO_PI / 2
    loglik -= (not marginal.has_dispersion) * problem.totals.n * log(mode.posterior.dispersion) / 2
    if not problem.totals.is_plain:
        loglik += problem.source.blocks().total(partial(_log_precisions, problem.family))[0] / 2
    count = sum(len(term.places) for term in marginal.terms)
    if marginal.is_restricted:
        loglik, count = loglik + stated.log_density(mode.values), problem.basis.n_free
    return float(loglik + (count - trial.ranks[: len(marginal.names)].sum()) * LOG_TWO_PI / 2)


def _log_precisions(family: RowFamily, rows: Rows) -> tuple[float]:
    responses = Responses.of(rows, family)
    return (0.0 if responses.strength is None else float(responses.count(np.log(responses.strength))),)
