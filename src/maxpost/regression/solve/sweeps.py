"""A start for a Laplace prior on many sparse columns, where a sweep of coordinate descent costs one pass."""

from dataclasses import replace
from functools import partial

import numpy as np

from maxpost.arrays import Array
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.posterior import Iterate, Posterior
from maxpost.regression.solve.screening import HOLDING_STRENGTH
from maxpost.solvers.coordinates import coordinate_step
from maxpost.solvers.descent import Point, StalledError, Step, minimise

# By now the zeros are nearly all in place, and exact steps finish sooner.
_ROUGH_NATS = 1e-3


def swept(posterior: Posterior, beta: Array) -> tuple[Posterior, Array]:
    """The posterior over all the columns, and an iterate near its optimum."""
    penalty = posterior.penalty
    family = posterior.problem.family
    if penalty.terms or not family.is_convex or family.has_cuts or penalty.rate.max() >= HOLDING_STRENGTH:
        return posterior, beta
    whole = replace(posterior, problem=posterior.problem.only(None))
    everywhere = np.zeros(whole.problem.basis.size)
    everywhere[posterior.problem.basis.places] = beta

    def objective(beta: Array) -> Point:
        iterate = whole.at(beta, None)
        return Point(iterate.value, partial(_step, iterate))

    try:
        optimum = minimise(objective, everywhere, tolerance=_ROUGH_NATS * whole.problem.lightness, max_steps=60)
    except StalledError as stalled:
        return whole, everywhere if stalled.x is None else stalled.x
    return whole, optimum.x + optimum.step.direction


def _step(iterate: Iterate) -> Step:
    posterior, problem = iterate.posterior, iterate.posterior.problem
    diagonals, outers = problem.batches.total(partial(_row_curvatures, iterate.beta, posterior.dispersion))
    assert iterate.addition is not None
    free = problem.basis.free
    return coordinate_step(
        problem.by_column,
        np.hstack(diagonals),
        np.hstack(outers),
        iterate.addition.diagonal,
        np.where(posterior.penalty.rate > 0, iterate.beta - posterior.penalty.centre, iterate.beta),
        iterate.gradient,
        posterior.penalty.rate,
        np.arange(problem.basis.size) if free is None else np.flatnonzero(free),
        centred=problem.intercept and not problem.family.has_classes and not posterior.penalty.covered[0],
    )


@np.errstate(all="ignore")
def _row_curvatures(beta: Array, dispersion: float, batch: Batch) -> tuple[list[Array], list[Array]]:
    diagonal, outer = batch.family.diagonal_and_outer(batch.terms(beta).observed)
    weights = batch.responses.weighted(np.full(batch.block.n_rows, 1 / dispersion))
    return [diagonal * weights], [outer * np.sqrt(weights)]
