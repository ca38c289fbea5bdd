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
from maxpost.families.joint import JointFamily
from maxpost.families.zeros import ZeroInflated
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.penalty import Penalty
from maxpost.priors.roughness import Roughness
from maxpost.priors.terms import LOG_TWO_PI
from maxpost.regression.hyper.approach import NO_START, Start, approached
from maxpost.regression.hyper.axes import turned
from maxpost.regression.hyper.dispersion import estimate_hyperparameters, pearson_dispersion
from maxpost.regression.hyper.fitted import Fitted, first_posterior, fit_stated
from maxpost.regression.hyper.linear_search import linear_optimum
from maxpost.regression.hyper.marginal import Evaluation, Marginal
from maxpost.regression.hyper.pools import Pool
from maxpost.regression.hyper.restraint import restrained
from maxpost.regression.hyper.scale_errors import LearnedScales
from maxpost.regression.hyper.scoring import Optimum
from maxpost.regression.hyper.search import ScaleSearch
from maxpost.regression.hyper.standardising import Columns
from maxpost.regression.model.batch import Responses
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import Noise
from maxpost.regression.solve.descent import certified, solve_again
from maxpost.regression.solve.optimum import find_optimum
from maxpost.regression.solve.solution import Solution

FIXED_POINT = "MacKay's fixed point"

# Of REML's dispersion. Maximum likelihood's is lower only where it has no maximum.
_LEAST_SHARE = 1e-9
# Summed over the rows: a logit or a log theta is expected within about five of 0.
_TETHER = 1 / 5**2


def by_evidence(
    problem: Problem,
    stated: Penalty,
    terms: Sequence[LearnedTerm],
    noise: Noise,
    columns: Columns | None = None,
    start: Start = NO_START,
) -> tuple[Fitted, list[str]]:
    """The fit, and the scales with which the evidence rises without limit."""
    terms = restrained(problem, terms)
    if problem.family.is_quadratic and (fitted := _from_sums(problem, stated, terms, noise, start)) is not None:
        return fitted, []
    posterior, unknowns = first_posterior(_tethered(problem, _TETHER / problem.totals.weight), stated, noise)
    has_frailty = problem.family.couples_rows and any(isinstance(term, GroupCovariance) for term in terms)
    is_restricted = (noise.reml or not problem.family.is_quadratic) and not has_frailty
    has_dispersion = unknowns.least_dispersion is not None
    least_loss = _least_loss(problem, terms) if has_dispersion and stated.is_convex else None
    marginal = Marginal(terms, has_dispersion, stated=stated, is_restricted=is_restricted, least_loss=least_loss)
    logs = first_logs(marginal, rough_information(problem, marginal, columns, start), posterior.dispersion, start)
    if (near := approached(posterior, marginal, logs, start)) is not None:
        logs, mode = near.logs, near.trial.solution
        if start.is_guess:
            return Fitted(mode, noise, scales=LearnedScales(near, mode, "", is_guess=True)), []
        start = start._replace(values=mode.values)
    search, posterior = (
        ScaleSearch(marginal, logs),
        replace(posterior, problem=turned(posterior.problem, marginal, logs)),
    )
    search.is_rough = has_folds = _has_folds(problem, terms)
    solution = find_optimum(marginal.posterior(posterior, logs), exact=True, certify=False, start=start.values)
    unknowns = replace(unknowns, search=search, is_restricted=is_restricted)
    solution, is_exact = estimate_hyperparameters(solution, unknowns)
    method = FIXED_POINT if search.is_rough and not search.unbounded.any() else "Laplace's approximation"
    method = "the evidence of the likelihood's quadratic model" if has_folds else method
    scales = LearnedScales(search.optimum, solution, method, is_open=search.is_open)
    if problem.family.is_quadratic:
        scales = _of_normal_model(scales, marginal, search.optimum.trial.solution, is_exact)
    if has_frailty:
        scales = _of_frailties(scales, marginal)
    if least_loss is not None:  # the curves stay as they are, and their errors rest on Pearson's dispersion
        logs = search.logs + log(pearson_dispersion(solution) / solution.posterior.dispersion)
        final = marginal.posterior(solution.posterior, logs)
        solution = solve_again(solution, dispersion=final.dispersion, penalty=final.penalty)
    return _finished(Fitted(solution, noise, is_exact, scales=scales), marginal), list(
        compress(marginal.names, search.unbounded)
    )


def _has_folds(problem: Problem, terms: Sequence[LearnedTerm]) -> bool:
    """Whether a curve bears on the structural zeros. Its mode can vanish as its strength changes, and just before that
    Laplace's approximation is infinite. So the rows' curvatures are taken as fixed (Wood and Fasiolo 2017).
    """
    if not isinstance(problem.family, ZeroInflated):
        return False
    own = problem.basis.coefficients.slices[1]
    return any(isinstance(term, Roughness) and own.start <= term.places[0] < own.stop for term in terms)


def _tethered(problem: Problem, tether: float) -> Problem:
    """A zero part or a theta that runs away has no curvature, and Laplace's approximation would reward that without
    limit. So the scales are searched under a faint prior on such predictors.
    """
    family = problem.family
    if not isinstance(family, JointFamily) or not family.far_ends:
        return problem
    return problem.with_family(replace(family, tether=tether))


def _from_sums(
    problem: Problem, stated: Penalty, terms: Sequence[LearnedTerm], noise: Noise, start: Start
) -> Fitted | None:
    marginal = Marginal(terms, noise.dispersion is None, stated=stated, is_restricted=noise.reml)

    def first(information: Array, mean_square: float) -> Array:
        dispersion = noise.dispersion or mean_square
        if marginal.has_dispersion and not stated.is_flat:
            dispersion = first_posterior(problem, stated, noise)[0].dispersion
        return first_logs(marginal, information, dispersion, start)

    if (found := linear_optimum(Posterior(problem, stated, noise.dispersion or 1.0), marginal, first)) is None:
        return None
    optimum, solution = found
    scales = LearnedScales(optimum, solution, "", reads_rows=not problem.totals.is_plain)
    scales = _of_normal_model(scales, marginal, solution, False)
    if solution.bound > 0:
        solution = certified(Solution(solution.iterate, solution.iterate.step()))
    return _finished(Fitted(solution, noise, scales=replace(scales, solution=solution)), marginal)


def _finished(fitted: Fitted, marginal: Marginal) -> Fitted:
    """Without a tether. And Laplace's approximation needs a smooth prior, so a Laplace prior takes the variance of
    the best normal one.
    """
    assert fitted.scales is not None
    trial, solution = fitted.scales.optimum.trial, fitted.solution
    problem, has_kinks = (
        _tethered(solution.problem, 0.0),
        any(isinstance(term, Pool) and term.law == "laplace" for term in marginal.terms),
    )
    if problem is solution.problem and not has_kinks:
        if trial.is_precise and marginal.is_restricted and marginal.has_dispersion and not fitted.is_exact:
            return replace(fitted, solution=replace(solution, residual_df=float(trial.df[-1])))
        return fitted
    penalty = marginal.stated
    for term, own in marginal.by_term(trial.logs):
        if isinstance(term, Pool) and term.law == "laplace":
            penalty = term.with_strength(penalty, np.sqrt(2 * np.exp(-own[0])))
        else:
            penalty = penalty.plus(term.places, term.prior(own))
    return replace(fit_stated(problem, penalty, fitted.noise), scales=fitted.scales)


def rough_information(problem: Problem, marginal: Marginal, columns: Columns | None, start: Start) -> Array:
    """About each coefficient, if any term's start needs it."""
    if all(isinstance(term, GroupCovariance) or term.names[0] in start.logs for term in marginal.terms):
        return np.ones(len(marginal.stated.centre))
    squares = problem.column_squares if columns is None else problem.totals.weight * columns.squares
    return problem.basis.coefficients.spread(problem.typical_curvature * squares, problem.totals.weight)


def first_logs(marginal: Marginal, information: Array, dispersion: float, start: Start) -> Array:
    logs = [term.start(information[term.places], dispersion) + start.shift * term.is_graded for term in marginal.terms]
    names = [*marginal.names, *[""] * marginal.has_dispersion]
    own = np.concatenate([*logs, [log(dispersion)] * marginal.has_dispersion])
    return np.array([start.logs.get(name, each) for name, each in zip(names, own.tolist(), strict=True)])


def _least_loss(problem: Problem, terms: Sequence[LearnedTerm]) -> float | None:
    """That of a perfect fit, for smooths of amounts above 0. Pearson's χ² is ruled by a few of those, so the strengths
    go by the deviance, which gives Laplace's approximation to the family's own likelihood.
    """
    family = problem.family
    if family.scale != "log" or family.can_escape or not all(isinstance(term, Roughness) for term in terms):
        return None
    return problem.source.blocks().total(partial(_saturated_loss, family))[0]


def _saturated_loss(family: RowFamily, rows: Rows) -> tuple[float]:
    responses = Responses.of(rows, family)
    return (float(responses.total(family.terms(responses.y, family.predictor(responses.y)).loss)),)


def _of_normal_model(scales: LearnedScales, marginal: Marginal, mode: Solution, is_exact: bool) -> LearnedScales:
    """With its likelihoods. `mode` is that of the search's last trial.

    `loglik` integrates out the groups' levels alone. A smooth is then counted as it is in a fit without groups.
    """
    is_group = [isinstance(term, GroupCovariance) for term in marginal.terms]

    def greatest() -> float:
        logs, stated = scales.optimum.trial.logs, marginal.stated
        if all(is_group) and not marginal.is_restricted and not scales.optimum.trial.log_prior:
            return _loglik(marginal, scales.optimum, mode)
        for term, own in marginal.by_term(logs):
            stated = stated if isinstance(term, GroupCovariance) else stated.plus(term.places, term.prior(own))
        terms = [replace(term, scale_priors={}) for term in compress(marginal.terms, is_group)]
        plain = replace(marginal, terms=terms, stated=stated, is_restricted=False)
        logs = np.concatenate(
            [*(logs[span] for span in compress(marginal.spans, is_group)), logs[len(marginal.names) :]]
        )
        if (best := linear_optimum(mode.posterior, plain, lambda *_: logs, mode.iterate)) is not None:
            return _loglik(plain, *best)
        search = ScaleSearch(plain, logs)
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


def _of_frailties(scales: LearnedScales, marginal: Marginal) -> LearnedScales:
    """With the integrated partial likelihood (Ripatti and Palmgren 2000), which is NaN without a direct factor."""
    trial = scales.optimum.trial
    unpenalised = sum(len(term.places) for term in marginal.terms) - trial.ranks.sum()
    loglik = marginal.stated.value(trial.solution.values) - trial.value - trial.log_prior + unpenalised * LOG_TWO_PI / 2
    return replace(scales, loglik=lambda: float(loglik), integrated=marginal.integrated, integrates_smooths=True)


def _loglik(marginal: Marginal, optimum: Optimum[Any], mode: Solution) -> float:
    """With all its constants, and without the priors of what is not integrated out. A flat prior counts as 1."""
    problem, stated, trial = mode.problem, marginal.stated, optimum.trial
    value = trial.whole_value() if isinstance(trial, Evaluation) else trial.value + trial.log_prior
    loglik = -value + stated.value(mode.values) - problem.totals.n * LOG_TWO_PI / 2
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
