"""The dispersion: a fixed point with the coefficients, and with whatever else is estimated beside them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from maxpost.arrays import EPSILON
from maxpost.errors import InputError
from maxpost.regression.hyper.auxiliary import with_auxiliary
from maxpost.regression.hyper.power import with_power
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import certified, solve_again
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import PROMISED_NATS, StalledError
from maxpost.solvers.fixed_point import NO_DF, noise_variance

_MAX_DISPERSIONS = 10
# Residuals are noise if the last of so many fits leaves this share of their squares.
_REFITS, _LASTING = 4, 0.9
# Scales that were settled on coefficients this near to the optimum need not be settled again.
_ROUGH_NATS = 2 * PROMISED_NATS


@dataclass(frozen=True)
class Unknowns:
    """`least_dispersion` is set where the dispersion is estimated. A fit that ends there is exact.

    `search` learns the prior's scales, with the dispersion down to that least one, by certified solves or not.
    """

    least_dispersion: float | None = None
    auxiliary: tuple[str, ...] = ()
    search: Callable[[Solution, float | None, bool], Solution] | None = None
    is_restricted: bool = True

    @property
    def is_empty(self) -> bool:
        return self.least_dispersion is None and not self.auxiliary and not self.search


def effective_df(iterate: Iterate) -> float:
    """The effective number of coefficients: the sum of the shares of their curvatures that the data supply."""
    count = len(iterate.beta) if iterate.active is None else int(iterate.active.sum())
    if iterate.addition is None or iterate.addition.is_zero:
        return float(count)
    ranks = None if iterate.factor.is_direct else iterate.posterior.problem.signed_ranks
    return max(count - iterate.factor.trace(iterate.addition, ranks), 0.0)


def residual_df_of(solution: Solution) -> float:
    if solution.residual_df is not None:
        return solution.residual_df
    iterate, problem = solution.iterate, solution.problem
    # Among this many rows, an error in the effective number does not show.
    is_ample = (
        problem.totals.n > 1000 * problem.basis.size
        and problem.strategy.form(iterate.posterior.penalty).kind != "product"
    )
    is_a_count = iterate.addition is None or iterate.addition.is_zero
    return problem.totals.n - effective_df(iterate if is_a_count or is_ample else solution.measured)


def rounding_pearson(iterate: Iterate) -> float:
    """Pearson's χ² of residuals that are nothing but rounding."""
    problem = iterate.posterior.problem
    relative = 0 if problem.family.link.scale == "mean" else problem.totals.weight * problem.typical_curvature
    return 16 * (iterate.rounding**2 + EPSILON**2 * relative)


def estimate_hyperparameters(solution: Solution, unknowns: Unknowns, *, exact: bool = False) -> tuple[Solution, bool]:
    """The certified solution with every unknown at its fixed point, and whether the fit leaves no residuals.

    The iteration's own solves are not certified. If the last one then proves to be off, all are certified.
    """
    if unknowns.is_empty:
        return solution, False
    rough, is_exact = _with_auxiliary(solution, unknowns, exact, certify=False)
    if rough.preconditioner is None and rough.problem.basis.columns is None and not rough.posterior.penalty.has_kinks:
        solution = certified(rough)
    else:
        solution = solve_again(rough, exact=exact or bool(unknowns.search))
    slack = _ROUGH_NATS * solution.problem.lightness + rough.iterate.noise()
    if abs(solution.value - rough.value) <= slack and solution.problem.by_root == rough.problem.by_root:
        return solution, is_exact
    return _with_auxiliary(solution, unknowns, exact, certify=True)


def _with_auxiliary(solution: Solution, unknowns: Unknowns, exact: bool, certify: bool) -> tuple[Solution, bool]:
    if not unknowns.auxiliary:
        return _at_fixed_point(solution, unknowns, exact, certify)

    def estimate_scales(held: Solution) -> Solution:
        return _at_fixed_point(held, unknowns, exact, certify)[0]

    if solution.problem.family.has_dispersion:
        solution, is_exact = _at_fixed_point(solution, unknowns, exact, certify)
        is_stated = unknowns.least_dispersion is None
        return solution if is_exact else with_power(
            solution, estimate_scales, is_stated=is_stated, certify=certify
        ), is_exact
    return with_auxiliary(
        solution, unknowns.auxiliary, estimate_scales if unknowns.search else None, certify=certify
    ), False


def _at_fixed_point(solution: Solution, unknowns: Unknowns, exact: bool, certify: bool) -> tuple[Solution, bool]:
    problem, least = solution.problem, unknowns.least_dispersion
    if least is not None and solution.posterior.penalty.is_flat:
        return _with_flat_dispersion(solution, exact, certify)
    if least is not None:
        least = max(least, rounding_pearson(solution.iterate) / problem.totals.n, 1e-300)
    if unknowns.search:
        solution = unknowns.search(solution, least, certify)
        while least is not None and (lower := _lower_floor(solution, least)) is not None:
            solution = unknowns.search(solution, least := lower, certify)
    if least is None:
        return solution, False

    def fit(dispersion: float) -> tuple[float, float]:
        nonlocal solution
        solution = solve_again(solution, dispersion=dispersion, certify=certify)
        refuse_too_few_rows(problem, df := residual_df_of(solution))
        return solution.iterate.sums.pearson, df

    # A search has settled the dispersion too, unless it had to smooth the prior's kinks.
    if not unknowns.search or (solution.posterior.penalty.has_kinks and unknowns.is_restricted):
        noise_variance(
            fit,
            solution.posterior.dispersion,
            least,
            min(1e-10 if problem.is_small else 1e-6, _negligible_change(max(problem.totals.n, problem.totals.rows))),
        )
    is_rounding = bool(unknowns.search) and solution.iterate.sums.pearson <= rounding_pearson(solution.iterate)
    return solution, is_rounding or solution.posterior.dispersion <= least * (1 + 1e-6)


def _lower_floor(solution: Solution, least: float) -> float | None:
    """For a dispersion that has ended on its floor, a lower one if the residuals show a noise, however small.

    What the prior's pull leaves of them fades as they are fitted again and again. A noise stays.
    """
    problem, dispersion, beta, losses = solution.problem, solution.posterior.dispersion, solution.beta, list[float]()
    if dispersion > least or not problem.family.is_quadratic:
        return None
    for _ in range(_REFITS):
        sums = problem.likelihood.sums(beta)
        beta, losses = beta - solution.iterate.factor.solve(sums.gradient / dispersion), [*losses, sums.loss]
    seen, rounding = 2 * losses[-1] / problem.totals.n, rounding_pearson(solution.iterate) / problem.totals.n
    is_noise = losses[-1] > _LASTING * losses[-2] and seen > 100 * rounding
    return max(min(seen, least) / 100, rounding) if is_noise else None


def _negligible_change(count: float) -> float:
    """In the logarithm of the scale of so many rows, where d is worth about count·d²/4 nats."""
    return float(np.sqrt(PROMISED_NATS / count))


def pearson_dispersion(solution: Solution) -> float:
    """Pearson's χ² over the residual degrees of freedom. For an exact fit, a working value above 0."""
    pearson, floor, df = (
        solution.iterate.sums.pearson,
        rounding_pearson(solution.iterate),
        residual_df_of(solution),
    )
    if pearson > floor:
        refuse_too_few_rows(solution.problem, df)
    return max(pearson, floor) / (df if df > 0 else 1) or solution.posterior.dispersion


def _with_flat_dispersion(solution: Solution, exact: bool, certify: bool) -> tuple[Solution, bool]:
    """The coefficients do not depend on it, but a gap in nats does."""
    for _ in range(_MAX_DISPERSIONS):
        before = solution.iterate.sums.pearson
        solution = solve_again(solution, dispersion=pearson_dispersion(solution), exact=exact, certify=certify)
        pearson, floor = solution.iterate.sums.pearson, rounding_pearson(solution.iterate)
        if (is_exact := pearson <= floor) or abs(pearson - before) <= 1e-12 * before:
            break
    else:
        if abs(pearson - before) > _negligible_change(solution.problem.totals.n) * before + 2 * np.sqrt(floor * before):
            raise StalledError(f"The dispersion still changes by {abs(pearson / before - 1):.2g} of itself.")
    return solution, is_exact or residual_df_of(solution) <= 0


def refuse_too_few_rows(problem: Problem, residual_df: float) -> None:
    if residual_df <= NO_DF and problem.totals.n < problem.totals.rows:
        raise InputError(
            f"The weights sum to {problem.totals.n:.4g}, which leaves no rows to estimate the dispersion "
            "from. Weights count rows: scale them to sum to the number of rows, pass them as precision=, "
            "or state the dispersion."
        )
