"""The dispersion and pooled prior scales: a fixed point with the coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array, IntArray
from maxpost.errors import InputError
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.auxiliary import with_auxiliary
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.solve.descent import certified, solve_again
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.addition import Addition
from maxpost.solvers.descent import PROMISED_NATS, StalledError
from maxpost.solvers.fixed_point import fixed_point

_MAX_DISPERSIONS = 10
# Scales that were settled on coefficients this near to the optimum need not be settled again.
_ROUGH_NATS = 2 * PROMISED_NATS


class Pool(NamedTuple):
    """Coefficients that share one automatic scale.

    Each has the precision `strength · units`, or under a Laplace law the rate `strength · √units`.
    """

    term: str | None
    """A categorical term's name, or None for the numeric columns."""
    places: IntArray
    units: Array
    law: str

    def strength_in(self, penalty: Penalty) -> float:
        first, unit = self.places[0], self.units[0]
        return float(penalty.rate[first] / np.sqrt(unit) + penalty.precision[first] / unit)


@dataclass(frozen=True)
class Unknowns:
    """`least_dispersion` is set where the dispersion is estimated. A fit that ends there is exact."""

    least_dispersion: float | None = None
    auxiliary: tuple[str, ...] = ()
    pools: Sequence[Pool] = ()

    @property
    def is_empty(self) -> bool:
        return self.least_dispersion is None and not self.auxiliary and not self.pools


def with_strengths(penalty: Penalty, pools: Sequence[Pool], strengths: Array) -> Penalty:
    precision, rate = penalty.precision.copy(), penalty.rate.copy()
    for pool, strength in zip(pools, strengths, strict=True):
        if pool.law == "laplace":
            rate[pool.places] = strength * np.sqrt(pool.units)
        else:
            precision[pool.places] = strength * pool.units
    return replace(penalty, precision=precision, rate=rate)


def effective_df(iterate: Iterate) -> tuple[Array, float]:
    """The share of each coordinate's curvature that the data supply, and their total: the effective number."""
    shares = np.ones(len(iterate.beta)) if iterate.active is None else iterate.active.astype(float)
    addition = iterate.addition
    if addition is None:
        return shares, float(shares.sum())
    if addition.diagonal.any():
        factor, problem = iterate.factor, iterate.posterior.problem
        shares -= addition.diagonal * factor.inverse_diagonal(None if factor.is_direct else problem.signed_ranks)
    total = float(shares.sum()) - (iterate.factor.trace(Addition(0 * shares, addition.ties)) if addition.ties else 0)
    return shares, max(total, 0.0)


def residual_df_of(solution: Solution) -> float:
    iterate, problem = solution.iterate, solution.problem
    # Among this many rows, an error in the effective number does not show.
    is_ample = (
        problem.totals.n > 1000 * problem.basis.size
        and problem.strategy.form(iterate.posterior.penalty).kind != "product"
    )
    is_a_count = iterate.addition is None or iterate.addition.is_zero
    return problem.totals.n - effective_df(iterate if is_a_count or is_ample else solution.measured)[1]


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
        solution = solve_again(rough, exact=exact or bool(unknowns.pools))
    slack = _ROUGH_NATS * solution.problem.lightness + rough.iterate.noise()
    if abs(solution.value - rough.value) <= slack and solution.problem.by_root == rough.problem.by_root:
        return solution, is_exact
    return _with_auxiliary(solution, unknowns, exact, certify=True)


def _with_auxiliary(solution: Solution, unknowns: Unknowns, exact: bool, certify: bool) -> tuple[Solution, bool]:
    if not unknowns.auxiliary:
        return _at_fixed_point(solution, unknowns, exact, certify)

    def settle(held: Solution) -> Solution:
        return _at_fixed_point(held, unknowns, exact, certify)[0]

    return with_auxiliary(solution, unknowns.auxiliary, settle if unknowns.pools else None, certify=certify), False


def _at_fixed_point(solution: Solution, unknowns: Unknowns, exact: bool, certify: bool) -> tuple[Solution, bool]:
    posterior = solution.posterior
    if unknowns.least_dispersion is not None and posterior.penalty.is_flat:
        return _with_flat_dispersion(solution, exact, certify)
    if unknowns.is_empty:
        return solution, False
    iteration = _Iteration(solution, unknowns, certify)
    start, lower, upper = iteration.start_and_bounds()
    totals, pooled = solution.problem.totals, [len(pool.places) for pool in unknowns.pools]
    enough = _negligible_change(np.array([max(totals.n, totals.rows)] * (len(start) - len(pooled)) + pooled))
    tolerance = min(1e-10 if solution.problem.is_small else 1e-6, float(enough.min()))
    fixed_point(iteration.update, start, lower, upper, tolerance, enough)
    solution = iteration.solution
    is_exact = unknowns.least_dispersion is not None and np.log(solution.posterior.dispersion) <= lower[0] + 1e-6
    return solution, bool(is_exact)


def _negligible_change(count: Array | float) -> Array:
    """In the logarithm of the scale of so many rows or coefficients, where d is worth about count·d²/4 nats."""
    change: Array = np.sqrt(PROMISED_NATS / np.asarray(count))
    return change


def pearson_dispersion(solution: Solution) -> float:
    """Pearson's χ² over the residual degrees of freedom. For an exact fit, a working value above 0."""
    pearson, floor, df = (
        solution.iterate.sums.pearson,
        rounding_pearson(solution.iterate),
        residual_df_of(solution),
    )
    if df <= 0 and pearson > floor and solution.problem.totals.n < solution.problem.totals.rows:
        raise _too_few_rows(solution)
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


def _too_few_rows(solution: Solution) -> InputError:
    return InputError(
        f"The weights sum to {solution.problem.totals.n:.4g}, which leaves no rows to estimate the dispersion "
        "from. Weights count rows: scale them to sum to the number of rows, pass them as precision=, "
        "or state the dispersion."
    )


class _Iteration:
    """The logarithms of the unknowns, in the order dispersion, pools."""

    def __init__(self, solution: Solution, unknowns: Unknowns, certify: bool) -> None:
        self.solution, self._unknowns, self._certify = solution, unknowns, certify
        self._has_dispersion = unknowns.least_dispersion is not None
        self._first_pool = int(self._has_dispersion)

    def start_and_bounds(self) -> tuple[Array, Array, Array]:
        solution, rows = self.solution, []
        problem, dispersion = solution.problem, solution.posterior.dispersion
        if self._unknowns.least_dispersion is not None:
            floor = rounding_pearson(solution.iterate) / problem.totals.n
            rows.append((dispersion, max(self._unknowns.least_dispersion, floor, 1e-300), np.inf))
        # A pool's scale lies between 1e-4 of a standard error and 1e4 times the spread of one row.
        one_row = problem.observation_curvature / dispersion
        for pool in self._unknowns.pools:
            strength = pool.strength_in(solution.posterior.penalty)
            rows.append((strength, 1e-8 * min(one_row, strength), 1e8 * one_row * problem.totals.outcomes))
        start, lower, upper = np.log(np.array(rows, float).T)
        return start, lower, upper

    def update(self, logs: Array) -> Array:
        solution, unknowns, scales = self.solution, self._unknowns, np.exp(logs)
        posterior = solution.posterior
        if self._has_dispersion:
            posterior = replace(posterior, dispersion=float(scales[0]))
        penalty = with_strengths(posterior.penalty, unknowns.pools, scales[self._first_pool :])
        self.solution = solution = solve_again(
            solution,
            problem=posterior.problem,
            dispersion=posterior.dispersion,
            penalty=penalty,
            exact=bool(unknowns.pools),
            certify=self._certify,
        )
        updated = logs.copy()
        df = self._update_pools(updated) if unknowns.pools else None
        if self._has_dispersion:
            df = residual_df_of(solution) if df is None else df
            totals = solution.problem.totals
            if df <= 1e-9 and totals.n < totals.rows:
                raise _too_few_rows(solution)
            updated[0] = np.log(solution.iterate.sums.pearson / df) if df > 1e-9 else logs[0] - 3
        return updated

    def _update_pools(self, updated: Array) -> float:
        """MacKay's step towards the greatest evidence: a pool's effective number over its sum of squares."""
        solution = self.solution
        basis, iterate = solution.problem.basis, solution.measured
        shares, effective = effective_df(iterate)
        by_coefficient = np.zeros(len(solution.values))
        by_coefficient[basis.places] = shares
        precision = solution.posterior.penalty.precision
        mixed = basis.mixed[precision[basis.mixed] > 0]
        by_coefficient[mixed] = 1 - precision[mixed] * [row @ iterate.factor.solve(row) for row in basis.rows(mixed)]
        for number, pool in enumerate(self._unknowns.pools, self._first_pool):
            count, square = by_coefficient[pool.places].sum(), pool.units @ solution.values[pool.places] ** 2
            informed = count > 1e-13 * len(pool.places) and square > 0
            updated[number] = np.log(count / square) if informed else updated[number] + 3
        return solution.problem.totals.n - effective
