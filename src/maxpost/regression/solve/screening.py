"""Under a Laplace prior most coefficients are 0: solve on a working set of columns, then check the others."""

from collections.abc import Generator
from dataclasses import replace
from functools import partial

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.sources import Least
from maxpost.priors.penalty import Penalty
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import StalledError

HOLDING_STRENGTH = 1e100
"""A Laplace prior this strong holds any coefficient at its centre."""

_FEWEST_ADDED = 100
# Columns pulled by less than this share of their prior's rate are not worth adding in advance.
_LEAST_RATIO = 0.5
# How many times larger than those inside it, each over its prior's rate, an error outside a working set may be.
_MOST_MAGNIFIED = 1e6


def working_sets(
    posterior: Posterior, beta: Array, certify: bool
) -> Generator[tuple[Posterior, Array], Solution, None]:
    """Yield a narrowed posterior and a start, and receive its optimum, until no other column wants to move."""
    whole, rate = posterior.problem.only(None), posterior.penalty.rate
    chosen = None if posterior.problem.basis.columns is None else _mask(posterior.problem.basis)
    solution = None if chosen is None else (yield posterior, beta)
    while True:
        beta = beta if solution is None else solution.beta
        everywhere = np.zeros(whole.basis.size)
        everywhere[posterior.problem.basis.places] = beta
        gradient: Array = np.zeros(whole.basis.size)
        if (rate[rate > 0] < HOLDING_STRENGTH / 1e30).any():
            gradient = whole.likelihood.sums(everywhere).gradient / posterior.dispersion
        if not np.isfinite(gradient).all():
            raise StalledError("The gradient is not finite.")
        ratios = gradient_ratios(gradient, posterior.penalty, whole.basis)
        if solution is not None and certify:
            ratios = greatest_gradient_ratios(gradient, solution, whole)
        if chosen is not None and (ratios[~chosen] <= 1).all():
            return
        if chosen is None:
            chosen = needed_columns(everywhere, posterior.penalty, whole.basis)
        chosen = widened(
            chosen, ratios, max(_FEWEST_ADDED, int(np.count_nonzero(beta)) // len(whole.family.predictors))
        )
        posterior = replace(posterior, problem=whole.only(np.flatnonzero(chosen)))
        solution = yield posterior, everywhere[posterior.problem.basis.places]


def gradient_ratios(gradient: Array, penalty: Penalty, basis: Basis) -> Array:
    """How hard the data pull each column from 0, as a share of what its prior can hold."""
    shares = np.divide(np.abs(gradient), penalty.rate, out=np.zeros(len(gradient)), where=penalty.rate > 0)
    ratios: Array = basis.coefficients.table(shares).max(axis=0)
    return ratios


def greatest_gradient_ratios(gradient: Array, solution: Solution, whole: Problem) -> Array:
    """The pulls at the working set's exact optimum are at most these (the gap-safe rule).

    A column that nearly depends on the working set can gain much from a pull that the solution's own error hides.
    """
    basis, penalty = solution.problem.basis, solution.posterior.penalty
    ratios = gradient_ratios(gradient, penalty, whole.basis)
    if basis.columns is None or (ratios[~_mask(basis)] > 1).any():
        return ratios
    # The error of such a column's pull is a combination of the errors on the set, which are known.
    moved = (penalty.rate > 0)[basis.places] & (solution.beta != penalty.centre[basis.places])
    slopes = np.abs(gradient + penalty.smooth(solution.values)[1])[basis.places][moved]
    error = np.abs(slopes / penalty.rate[basis.places][moved] - 1).max(initial=0)
    if moved.any() and (ratios[~_mask(basis)] + _MOST_MAGNIFIED * error <= 1).all():
        return ratios
    [steepest] = solution.problem.batches.total(partial(_greatest_curvature, solution.beta))
    curvatures = basis.coefficients.spread(whole.column_squares) * -steepest.value / solution.posterior.dispersion
    gap = solution.bound if solution.bound < np.inf else solution.step.gap
    return gradient_ratios(np.abs(gradient) + np.sqrt(2 * max(gap, 0) * curvatures), penalty, whole.basis)


@np.errstate(all="ignore")
def _greatest_curvature(beta: Array, batch: Batch) -> tuple[Least]:
    curvature = batch.terms(beta).observed
    bounds = batch.family.diagonal_and_outer(curvature)[0] if batch.family.couples_rows else curvature
    return (Least(-bounds.max(initial=0)),)


def needed_columns(beta: Array, penalty: Penalty, basis: Basis) -> BoolArray:
    """Those that are not resting on a kink at 0."""
    resting = (beta == 0) & (penalty.rate > 0) & (penalty.centre == 0)
    for places, _ in penalty.terms:
        resting[places] = False
    return np.asarray(basis.coefficients.table(~resting).any(axis=0))


def widened(chosen: BoolArray, ratios: Array, most: int) -> BoolArray:
    """With up to `most` more columns, the most pulled first; never empty."""
    outside = np.where(chosen, 0, ratios)
    strongest = np.argsort(-outside)[:most]
    chosen = chosen.copy()
    chosen[strongest[outside[strongest] > _LEAST_RATIO]] = True
    chosen[strongest[:1]] = True
    return chosen


def _mask(basis: Basis) -> BoolArray:
    mask = np.zeros(basis.width, bool)
    mask[basis.columns] = True
    return mask


def strongest_that_matters(null: Solution, rate: Array, places: IntArray) -> float:
    """The least multiple of `rate` that holds these coefficients where `null` has them."""
    return float(np.max(np.abs(gradients_at(null.problem.only(None), [null])[0, places]) / rate[places]))


def on_all_columns(solution: Solution) -> Array:
    basis = solution.problem.basis
    beta = np.zeros(basis.coefficients.size)
    beta[basis.places] = solution.beta
    return beta


def gradients_at(whole: Problem, solutions: list[Solution]) -> Array:
    """Of the loss in all the columns, at each solution, from one pass."""
    betas = np.array([on_all_columns(solution) for solution in solutions])
    return whole.batches.total(partial(_block_gradients, betas))[0] / solutions[0].posterior.dispersion


@np.errstate(all="ignore")
def _block_gradients(betas: Array, batch: Batch) -> tuple[Array]:
    layout = batch.coordinates
    used = np.flatnonzero(layout.table(betas).any(axis=(0, 1)))
    is_few = 0 < len(used) < batch.block.n_columns / 4
    etas = (
        batch.only(used).predictor(betas[:, layout.places(used, constants=True)]) if is_few else batch.predictor(betas)
    )
    return (batch.gradient(np.array([batch.family.terms(batch.responses.y, eta).slope for eta in etas])),)
