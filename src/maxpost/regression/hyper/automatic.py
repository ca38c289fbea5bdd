"""Priors whose scales are chosen from the data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from maxpost.errors import InputError
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.laws import Laplace, Normal
from maxpost.priors.forms import Auto, Prior, SinglePrior, pooled
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.copies import with_copies_merged
from maxpost.regression.hyper.fitted import Chosen, Fitted, first_posterior, fit_stated
from maxpost.regression.hyper.leave_one_out import best_laplace, best_normal
from maxpost.regression.hyper.scales import (
    Pool,
    estimate_hyperparameters,
    pearson_dispersion,
    rounding_pearson,
    with_strengths,
)
from maxpost.regression.hyper.standardising import Columns, columns_of
from maxpost.regression.model.names import coefficient_names
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import Noise, PriorPlan
from maxpost.regression.solve.descent import solve_again
from maxpost.regression.solve.dual import Reduction
from maxpost.regression.solve.optimum import find_optimum
from maxpost.regression.solve.screening import HOLDING_STRENGTH


def fit_automatic(problem: Problem, plan: PriorPlan, noise: Noise) -> tuple[Fitted, Chosen]:
    columns = columns_of(problem)
    pools = _pools(problem, plan, columns)
    if is_lone := len(pools) == 1 and pools[0].term is None and _can_leave_out(problem, pools[0]):
        merged = with_copies_merged(problem, columns)
        first = _first_strength(merged or problem, pools[0], columns)
        fitted = _with_lone_pool(merged or problem, plan.penalty, pools[0], noise, first, is_chosen=False)
        if merged:
            posterior = fitted.solution.posterior
            strength = pools[0].strength_in(posterior.penalty) * posterior.dispersion
            fitted = _with_lone_pool(problem, plan.penalty, pools[0], noise, strength, is_chosen=True)
    else:
        fitted = _by_evidence(problem, plan.penalty, pools, noise, columns)
    penalty = fitted.solution.posterior.penalty
    method = "approximate leave-one-out cross-entropy" if is_lone else "the evidence"
    note = f"The prior's scales were chosen by {method}. Standard errors take them as given."
    return fitted, Chosen(
        partial(_filled_in, coefficient_names(problem.encoder, problem.family), pools, penalty),
        note,
        plan.penalty.covered,
    )


def _with_lone_pool(
    problem: Problem, stated: Penalty, pool: Pool, noise: Noise, first: float, *, is_chosen: bool
) -> Fitted:
    """`first` is the strength at dispersion 1 from which the search starts, or which it has already chosen."""
    reduction = None
    if pool.law == "normal" and stated.is_flat and _has_few_rows(problem):
        reduction = Reduction.of(problem, with_strengths(stated, [pool], np.ones(1)))
    if reduction is None:
        return _by_leaving_out(problem, stated, pool, noise, first, is_chosen)
    places = np.flatnonzero(reduction.penalty.precision)
    pool, flat = (Pool(None, places, np.ones(len(places)), "normal"), Penalty.flat(reduction.problem.basis.size))
    small = _by_leaving_out(reduction.problem, flat, pool, noise, first, is_chosen)
    return Fitted(reduction.expanded(small.solution), noise, small.is_exact, small.solution)


def _has_few_rows(problem: Problem) -> bool:
    """Whether dense curvatures over the rows are affordable: one for a quadratic loss, and else one a strength."""
    return problem.totals.rows * len(problem.family.predictors) <= (4000 if problem.family.is_quadratic else 2000)


def _can_leave_out(problem: Problem, pool: Pool) -> bool:
    """A lasso's leverages need a dense curvature over its columns, of which it uses no more than there are rows."""
    columns = min(problem.basis.width, problem.totals.rows)
    return pool.law == "normal" or columns * len(problem.family.predictors) <= MAX_DENSE_PARAMETERS


def _by_leaving_out(
    problem: Problem, stated: Penalty, pool: Pool, noise: Noise, first: float, is_chosen: bool
) -> Fitted:
    posterior, unknowns = first_posterior(problem, stated, noise)
    strength = HOLDING_STRENGTH if pool.law == "laplace" and not is_chosen else first / posterior.dispersion
    solution = find_optimum(
        replace(posterior, penalty=with_strengths(stated, [pool], np.array([strength]))),
        exact=True,
        certify=is_chosen or pool.law == "laplace",  # the search for a normal prior's strength ends on a fit of its own
    )
    # With no other prior, only the product of strength and dispersion matters, so the dispersion can wait.
    is_separate = stated.is_flat and unknowns.least_dispersion is not None
    if not is_separate:
        solution = estimate_hyperparameters(solution, unknowns)[0]
    if not is_chosen:
        solution = (best_laplace if pool.law == "laplace" else best_normal)(solution, pool)
    if not is_separate:
        solution, is_exact = estimate_hyperparameters(solution, unknowns)
        return Fitted(solution, noise, is_exact)
    iterate, dispersion = solution.iterate, pearson_dispersion(solution)
    strength = pool.strength_in(iterate.posterior.penalty) * iterate.posterior.dispersion / dispersion
    solution = solve_again(
        solution, dispersion=dispersion, penalty=with_strengths(stated, [pool], np.array([strength]))
    )
    return Fitted(solution, noise, iterate.sums.pearson <= rounding_pearson(iterate))


def _by_evidence(problem: Problem, stated: Penalty, pools: Sequence[Pool], noise: Noise, columns: Columns) -> Fitted:
    """Laplace's approximation needs a smooth prior, so a Laplace prior takes the variance of the best normal one."""
    posterior, unknowns = first_posterior(problem, stated, noise)
    smooth = [pool._replace(law="normal") for pool in pools]
    first = np.array([_first_strength(problem, pool, columns) for pool in pools]) / posterior.dispersion
    solution = find_optimum(replace(posterior, penalty=with_strengths(stated, smooth, first)), exact=True)
    solution, is_exact = estimate_hyperparameters(solution, replace(unknowns, pools=smooth))
    if all(pool.law == "normal" for pool in pools):
        return Fitted(solution, noise, is_exact)
    found = np.array([pool.strength_in(solution.posterior.penalty) for pool in smooth])
    strengths = np.where([pool.law == "laplace" for pool in pools], np.sqrt(2 * found), found)
    return fit_stated(problem, with_strengths(stated, pools, strengths), noise)


def _first_strength(problem: Problem, pool: Pool, columns: Columns) -> float:
    """At dispersion 1: the pool as a whole explains about as much as one row's noise."""
    if pool.term:
        return 2 * problem.observation_curvature
    own = pool.places % problem.basis.width
    explained = np.sum(columns.variances[own] * (columns.squares[own] > 0) / pool.units)
    return problem.observation_curvature * (float(explained) or 1) / len(problem.family.predictors)


def _pools(problem: Problem, plan: PriorPlan, moments: Columns) -> list[Pool]:
    width, squares, pools = problem.basis.width, moments.squares, []
    for auto in dict.fromkeys(each.prior for each in plan.automatic if isinstance(each.prior, Auto)):
        law, chosen = auto.law, np.zeros(problem.basis.size, bool)
        for _, places, prior in plan.automatic:
            chosen[places] = prior == auto
        if problem.intercept and chosen[::width].any():
            raise InputError("The intercept cannot have an automatic prior. Leave it flat, or state a law for it.")
        for term in problem.encoder.terms:
            if term.categorical:
                columns = np.arange(term.columns.start, term.columns.stop)
                places = (np.arange(0, len(chosen), width)[:, None] + columns).ravel()
                if len(places := places[chosen[places]]):
                    pools.append(Pool(term.name, places, np.full(len(places), squares[columns].sum() or 1), law))
                    chosen[places] = False
        if len(places := np.flatnonzero(chosen)):
            units = (moments.variances if auto.units == "raw" else moments.rare_units)[places % width]
            if auto.units == "raw":
                units = np.full(len(places), np.mean(units * (squares[places % width] > 0)) or 1)
            pools.append(Pool(None, places, units, law))
    return pools


def _law(pool: Pool, strength: float, unit: float) -> Normal | Laplace:
    if pool.law == "laplace":
        return Laplace(0, float(1 / (strength * np.sqrt(unit))))
    return Normal(0, float(1 / np.sqrt(strength * unit)))


def _filled_in(names: Sequence[str], pools: Sequence[Pool], penalty: Penalty, prior: Prior) -> Prior:
    """The user's prior, with a law for each automatic categorical term and numeric column."""
    by_name = prior if isinstance(prior, dict) else {}
    filled: dict[str, SinglePrior] = {key: each for key, each in by_name.items() if not isinstance(each, Auto)}
    for pool in pools:
        strength = pool.strength_in(penalty)
        if pool.term:
            filled[pool.term] = pooled(_law(pool, strength, pool.units[0]))
        else:
            filled |= {
                names[place]: _law(pool, strength, unit) for place, unit in zip(pool.places, pool.units, strict=True)
            }
    return filled
