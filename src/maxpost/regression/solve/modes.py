"""Look for a better mode, where the prior makes the objective non-convex."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.regression.model.likelihood import DENSE
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.solve.descent import solve, walk
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import baseline_start
from maxpost.solvers.descent import PROMISED_NATS, StalledError

_MOST_FLIPPED = 30


def best_of_jeffreys(best: Solution) -> Solution:
    """A row of high leverage adds a mode nearer to 0, and another may lie out towards the MLE."""
    posterior = replace(best.posterior, vetted=True)
    starts = [2 * best.theta, 5 * best.theta]
    with suppress(StalledError):
        starts.append(walk(replace(posterior, jeffreys=False), best.theta, DENSE, tolerance=0.05).theta)
    for theta in starts:
        with suppress(StalledError):
            # Most starts lead to the same mode, which a rough descent shows.
            if (rough := walk(posterior, theta, DENSE, tolerance=1e-4)).value < best.value - 1e-4:
                best = better(best, solve(posterior, rough.theta))
    return best


def weakened_start(posterior: Posterior) -> Iterator[Array]:
    """Near the likelihood's own optimum: a heavy-tailed prior has a second mode there if it is far out."""
    penalty = posterior.penalty
    centre, precision = penalty.centre.copy(), penalty.precision.copy()
    for places, law in penalty.laws():
        lower, centre[places], upper = law.quantile(np.array([0.25, 0.5, 0.75]))
        precision[places] = (1e3 * (upper - lower)) ** -2
    weak = replace(posterior, penalty=replace(penalty, centre=centre, precision=precision, densities=()), vetted=True)
    try:
        found = solve(weak, baseline_start(weak.problem, weak.penalty))
    except StalledError:
        return
    yield posterior.problem.basis.from_user(found.values)


def improved(best: Solution) -> Solution:
    """Leave a saddle, and try each coefficient of a small fit in its other mode."""
    if best.problem.basis.size > MAX_DENSE_PARAMETERS:
        return best
    for _ in range(10):
        before = best
        for theta in chain(_off_saddle(best), _flips(best) if best.problem.is_small else ()):
            with suppress(StalledError):
                best = better(best, solve(replace(before.posterior, vetted=True), theta))
        if best is before:
            break
    return best


def _off_saddle(solution: Solution) -> Iterator[Array]:
    place = solution.place
    if place.factor.least_pivot == 0:
        free = np.arange(len(place.theta)) if place.active is None else np.flatnonzero(place.active)
        hessian = np.array([place.curvature.product(unit) for unit in np.eye(len(place.theta))[free]])[:, free]
        scale = np.sqrt(np.abs(hessian.diagonal()))
        bends, axes = np.linalg.eigh(hessian / np.outer(scale, scale))
        if bends[0] < 0:
            theta = place.theta.copy()
            theta[free] += 0.3 * axes[:, 0] / scale / np.sqrt(-bends[0])
            yield theta


def _flips(solution: Solution) -> Iterator[Array]:
    """Starts with one coefficient at its prior's middle, or where the data alone would put it."""
    place, basis, penalty = solution.place, solution.problem.basis, solution.posterior.penalty
    laws = [(int(own), law) for places, law in penalty.laws() for own in places]
    if len(laws) > _MOST_FLIPPED or basis.columns is not None or place.addition is None:
        return
    information = place.information.plus(1 / solution.posterior.dispersion, place.addition.positive())
    for own, law in laws:
        row = basis.rows(np.array([own]))[0]
        along = information.factor(basis.free).solve(row)
        variance, value = float(row @ along), solution.values[own]
        slope, bend = (float(part[0]) for part in law.logpdf_derivatives(np.array([value])))
        unaided = value - slope / max(1 / variance - abs(bend), 1e-3 / variance) if variance > 0 else value
        for target in (float(law.quantile(0.5)), unaided):
            if abs(target - value) > np.sqrt(variance) > 0:
                yield solution.theta + along * (target - value) / variance


def better(best: Solution | None, found: Solution) -> Solution:
    return found if best is None or found.value < best.value - PROMISED_NATS / 10 else best
