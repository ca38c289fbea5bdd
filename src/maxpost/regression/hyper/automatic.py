"""Priors whose scales are chosen from the data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import NoEstimateError, listed
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.families import RowFamily
from maxpost.families.zeros import ZeroInflated
from maxpost.formula.encoder import Encoder
from maxpost.laws import Normal
from maxpost.priors.forms import Auto, Key, Prior, SinglePrior, pooled
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.matrices import PenaltyMatrix
from maxpost.priors.penalty import Penalty
from maxpost.regression.checks.censoring import lacks_events
from maxpost.regression.hyper.approach import NO_START, Start
from maxpost.regression.hyper.axes import standardised
from maxpost.regression.hyper.copies import with_copies_merged
from maxpost.regression.hyper.dispersion import (
    estimate_hyperparameters,
    pearson_dispersion,
    rounding_pearson,
)
from maxpost.regression.hyper.evidence import by_evidence
from maxpost.regression.hyper.fitted import Chosen, Fitted, first_posterior
from maxpost.regression.hyper.held_sigma import HELD_SIGMA, at_best_sigma
from maxpost.regression.hyper.integrated.fitting import fit_integrated
from maxpost.regression.hyper.leave_one_out import best_laplace, best_normal
from maxpost.regression.hyper.marginal import Evaluation
from maxpost.regression.hyper.pools import Pool, pools_of
from maxpost.regression.hyper.scoring import Optimum
from maxpost.regression.hyper.standardising import Columns, columns_of
from maxpost.regression.model.names import coefficient_names
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import Noise, PriorPlan
from maxpost.regression.solve.descent import solve_again
from maxpost.regression.solve.dual import Reduction
from maxpost.regression.solve.joint import calibrated
from maxpost.regression.solve.optimum import find_optimum
from maxpost.regression.solve.screening import HOLDING_STRENGTH
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import StalledError

Found = TypeVar("Found")

_NOTE = "The prior's scales were chosen by {}. Standard errors take them as given."
# Among many columns a scale can fall to 0 under the first prior that is tried, and stay under a stronger one.
_STRENGTHENINGS = (1, 30, 1000)
# It can also fall under the chosen prior, once df is estimated anew.
_RETREATS = (1, 1.2, 1.5, 2, 4, 10)
# With so many, a level's posterior is nearly normal.
_ROWS_A_LEVEL = 15


def fit_automatic(problem: Problem, plan: PriorPlan, noise: Noise, start: Start = NO_START) -> tuple[Fitted, Chosen]:
    # In a refit, a parameter that was freed is one of the family's constants already.
    problem, noise = calibrated(problem), noise._replace(freed=())
    columns = columns_of(problem) if any(isinstance(each.prior, Auto) for each in plan.automatic) else None
    pools = [] if columns is None else pools_of(problem, plan.automatic, columns)
    terms = {key: prior for key, _, prior in plan.automatic if isinstance(prior, LearnedTerm)}
    if columns and len(pools) == 1 and not terms and pools[0].term is None and _can_leave_out(problem, pools[0]):
        fit = partial(_with_copies_together, pool=pools[0], noise=noise, columns=columns)
        stated, note = plan.penalty, _NOTE.format("approximate leave-one-out cross-entropy")
        if lacks_events(problem) and not stated.covered[-1]:
            stated, note = stated.trimmed(), f"{note} {HELD_SIGMA}"
            fitted = at_best_sigma(problem, partial(fit, stated=stated))
        else:
            fitted = fit(problem, stated)
        prior = partial(_filled_in, problem.encoder, problem.family, pools, fitted.solution.posterior.penalty, {})
        return replace(fitted, pool=pools[0]), Chosen(prior, note, stated.covered)
    terms |= {key: standardised(problem, term) for key, term in terms.items() if isinstance(term, GroupCovariance)}
    model = problem, plan.penalty, [*terms.values(), *pools], noise, columns, start
    found = (
        ""
        if _is_additive(problem, pools) or _pools_structural_zeros(problem, terms.values())
        else fit_integrated(*model)
    )
    fitted, unbounded = by_evidence(*model) if isinstance(found, str) else (found, [])
    assert fitted.scales is not None
    optimum = fitted.scales.optimum
    by_names = {term.names: (term, own) for term, own in optimum.scales.by_term(optimum.trial.logs)}
    placed = {key: by_names[term.names] for key, term in terms.items()}
    prior = partial(_filled_in, problem.encoder, problem.family, pools, fitted.solution.posterior.penalty, placed)
    note = f"{found if isinstance(found, str) and not unbounded else ''} {_note(optimum, unbounded)}".strip()
    return fitted, Chosen(prior, note, plan.penalty.covered)


def _pools_structural_zeros(problem: Problem, terms: Iterable[LearnedTerm]) -> bool:
    """Whether "auto" is on a category of `zero=`, in a model without a grouped term. Where those zeros are few, the
    likelihood with the levels integrated out is all but flat in their mean and their sd together.
    """
    if problem.encoder.groups or not isinstance(problem.family, ZeroInflated):
        return False
    own = problem.basis.coefficients.slices[1]
    return any(isinstance(term, GroupCovariance) and own.start <= term.places[0] < own.stop for term in terms)


def _is_additive(problem: Problem, pools: Sequence[Pool]) -> bool:
    """Whether "auto" is on the lines of smooths, beside categories whose levels are well known. Nearly every
    coefficient then has a learned prior, and one evidence over all of them is the quickest and the soundest.
    """
    encoder, most_levels = problem.encoder, problem.totals.n / _ROWS_A_LEVEL
    if not encoder.curves or encoder.groups or not any(pool.term is None for pool in pools):
        return False
    return all(len(each.columns) <= most_levels for each in encoder.pooled)


def _note(optimum: Optimum[Any], unbounded: Sequence[str]) -> str:
    """Groups have notes of their own."""
    if unbounded:
        return (
            f"The evidence rises without limit with {listed(unbounded, 4)}, since the coefficients can fit every "
            "outcome (separation). The scales are those of MacKay's fixed point, and the data do not bound them."
        )
    others = [term for term in optimum.scales.terms if not isinstance(term, GroupCovariance)]
    shown = {name for term in others if term.is_reported for name in term.names}
    note = _NOTE.format("the evidence") if others else ""
    if isinstance(optimum.trial, Evaluation) and optimum.trial.is_estimated:
        note += (
            " The levels are too many to be factored, so the log-likelihoods are estimates that may be off by some "
            "tenths of a nat, and so are the levels' errors and limits, by under 1%."
        )
    if zero := [name for name in compress(optimum.scales.names, optimum.is_zero) if name in shown]:
        note += (
            f" It is greatest with {listed(zero, 4)} at 0: the data vary no more than the rest of the model explains."
        )
    return note


def _with_copies_together(problem: Problem, stated: Penalty, pool: Pool, noise: Noise, columns: Columns) -> Fitted:
    if (merged := with_copies_merged(problem, columns)) is None:
        return _with_lone_pool(problem, stated, pool, noise, pool.first, is_chosen=False)
    first = pool.first * merged.observation_curvature / problem.observation_curvature
    posterior = _with_lone_pool(merged, stated, pool, noise, first, is_chosen=False).solution.posterior
    strength = pool.strength_in(posterior.penalty) * posterior.dispersion
    return _with_lone_pool(problem, stated, pool, noise, strength, is_chosen=True)


def _with_lone_pool(
    problem: Problem, stated: Penalty, pool: Pool, noise: Noise, first: float, *, is_chosen: bool
) -> Fitted:
    """`first` is the strength at dispersion 1 from which the search starts, or which it has already chosen."""
    reduction = None
    if pool.law == "normal" and stated.is_flat and _has_few_rows(problem):
        reduction = Reduction.of(problem, pool.with_strength(stated, 1))
    if reduction is None:
        return _by_leaving_out(problem, stated, pool, noise, first, is_chosen)
    places = np.flatnonzero(reduction.penalty.precision)
    pool, flat = (replace(pool, places=places, units=np.ones(len(places))), Penalty.flat(reduction.problem.basis.size))
    small = _by_leaving_out(reduction.problem, flat, pool, noise, first, is_chosen)
    return Fitted(reduction.expanded(small.solution), noise, small.is_exact, small.solution)


def _has_few_rows(problem: Problem) -> bool:
    """Whether dense curvatures over the rows are affordable: one for a quadratic loss, and else one a strength."""
    return problem.totals.rows * len(problem.family.predictors) <= (4000 if problem.family.is_quadratic else 2000)


def _can_leave_out(problem: Problem, pool: Pool) -> bool:
    """A lasso's leverages need a dense curvature over its columns, of which it uses no more than there are rows."""
    if problem.encoder.submodels:  # a row's trials are not independent, and its loss need not curve upwards
        return False
    if problem.family.couples_rows and problem.whole_batch.sets.are_small:  # the others would move with the row
        return False
    columns = min(problem.basis.width, problem.totals.rows)
    return pool.law == "normal" or columns * len(problem.family.predictors) <= MAX_DENSE_PARAMETERS


def _at_first_that_holds(fit: Callable[[float], Found], factors: Sequence[float]) -> Found:
    """The fit under the first of these multiples of the prior's strength that leaves an optimum."""
    for factor in factors[:-1]:
        with suppress(NoEstimateError, StalledError):
            return fit(factor)
    return fit(factors[-1])


def _by_leaving_out(
    problem: Problem, stated: Penalty, pool: Pool, noise: Noise, first: float, is_chosen: bool
) -> Fitted:
    posterior, unknowns = first_posterior(problem, stated, noise)
    strength = HOLDING_STRENGTH if pool.law == "laplace" and not is_chosen else first / posterior.dispersion
    is_final = is_chosen or pool.law == "laplace"  # the search for a normal prior's strength ends on a fit of its own
    # With no other prior, only the product of strength and dispersion matters, so the dispersion can wait.
    is_separate = stated.is_flat and unknowns.least_dispersion is not None and not unknowns.auxiliary

    def first_fit(factor: float) -> Solution:
        penalty = pool.with_strength(stated, strength * factor)
        found = find_optimum(replace(posterior, penalty=penalty), exact=True, certify=is_final)
        return found if is_separate else estimate_hyperparameters(found, unknowns)[0]

    may_collapse = problem.family.has_full_curvature and not is_chosen
    solution = _at_first_that_holds(first_fit, _STRENGTHENINGS if may_collapse and not is_final else (1,))
    if not is_chosen:
        solution = (best_laplace if pool.law == "laplace" else best_normal)(solution, pool)

    def last_fit(factor: float) -> Fitted:
        penalty = pool.with_strength(stated, pool.strength_in(solution.posterior.penalty) * factor)
        found, is_exact = estimate_hyperparameters(
            solution if factor == 1 else solve_again(solution, penalty=penalty), unknowns
        )
        return Fitted(found, noise, is_exact)

    if not is_separate:
        return _at_first_that_holds(last_fit, _RETREATS if may_collapse else (1,))
    iterate, dispersion = solution.iterate, pearson_dispersion(solution)
    strength = pool.strength_in(iterate.posterior.penalty) * iterate.posterior.dispersion / dispersion
    solution = solve_again(solution, dispersion=dispersion, penalty=pool.with_strength(stated, strength))
    return Fitted(solution, noise, iterate.sums.pearson <= rounding_pearson(iterate))


def _filled_in(
    encoder: Encoder,
    family: RowFamily,
    pools: Sequence[Pool],
    penalty: Penalty,
    learned: Mapping[Key, tuple[LearnedTerm, Array]],
    prior: Prior,
) -> Prior:
    """The user's prior, with a law for each automatic term and column, and each matrix's strength from its logs."""
    logs = {key: own for key, (_, own) in learned.items()}
    if isinstance(prior, PenaltyMatrix):
        return prior.with_logs(logs["*"]) if "*" in logs else prior
    if not isinstance(prior, dict | Auto):
        return prior
    filled: dict[Key, SinglePrior] = {
        key: each.with_logs(logs[key]) if isinstance(each, PenaltyMatrix) and key in logs else each
        for key, each in (prior.items() if isinstance(prior, dict) else ())
        if not isinstance(each, Auto)
    }
    names, categories = coefficient_names(encoder, family) if pools else (), {each.name for each in encoder.pooled}
    for pool in pools:
        filled.update(pool.laws(penalty, names).items())
    for term, own in learned.values():
        if isinstance(term, GroupCovariance) and term.group in categories and term.held is None:
            filled[term.group] = pooled(Normal(0, float(abs(term.root(own)[0, 0]))))
            filled.pop(term.names[0], None)
    return filled
