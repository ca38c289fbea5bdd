"""A start for a Laplace prior on many sparse columns, where a sweep of coordinate descent costs one pass."""

from dataclasses import replace
from functools import partial

import numpy as np

from maxpost.arrays import Array
from maxpost.regression.model.batch import Cases
from maxpost.regression.model.posterior import Place, Posterior
from maxpost.regression.solve.screening import HOLDING_STRENGTH
from maxpost.solvers.coordinates import coordinate_step
from maxpost.solvers.descent import Point, StalledError, Step, minimise

# By now the zeros are nearly all in place, and exact steps finish sooner.
_ROUGH_NATS = 1e-3


def swept(posterior: Posterior, theta: Array) -> tuple[Posterior, Array]:
    """The posterior over all the columns, and a place near its optimum."""
    penalty = posterior.penalty
    if (
        penalty.densities
        or penalty.joints
        or not posterior.problem.family.is_convex
        or penalty.rate.max() >= HOLDING_STRENGTH
    ):
        return posterior, theta
    whole = replace(posterior, problem=posterior.problem.only(None))
    everywhere = np.zeros(whole.problem.basis.size)
    everywhere[posterior.problem.basis.places] = theta

    def objective(theta: Array) -> Point:
        place = whole.at(theta, None)
        return Point(place.value, partial(_step, place))

    try:
        optimum = minimise(objective, everywhere, tolerance=_ROUGH_NATS * whole.problem.lightness, max_steps=60)
    except StalledError as stalled:
        return whole, everywhere if stalled.x is None else stalled.x
    return whole, optimum.x + optimum.step.direction


def _step(place: Place) -> Step:
    posterior, problem = place.posterior, place.posterior.problem
    diagonals, outers = problem.cases.total(partial(_row_curvatures, place.theta, posterior.dispersion))
    assert place.addition is not None
    free = problem.basis.free
    return coordinate_step(
        problem.by_column,
        np.hstack(diagonals),
        np.hstack(outers),
        place.addition.diagonal,
        np.where(posterior.penalty.rate > 0, place.theta - posterior.penalty.centre, place.theta),
        place.gradient,
        posterior.penalty.rate,
        np.arange(problem.basis.size) if free is None else np.flatnonzero(free),
        centred=problem.intercept and not problem.family.shape and not posterior.penalty.covered[0],
    )


@np.errstate(all="ignore")
def _row_curvatures(theta: Array, dispersion: float, cases: Cases) -> tuple[list[Array], list[Array]]:
    diagonal, outer = cases.family.diagonal_and_outer(cases.terms(theta).observed)
    weights = cases.responses.weighted(np.full(cases.block.n_rows, 1 / dispersion))
    return [diagonal * weights], [outer * np.sqrt(weights)]
