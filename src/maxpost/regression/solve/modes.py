"""Look for a better mode, where the prior makes the objective non-convex."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.regression.model.information import DENSE
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.solve.descent import solve, walk
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import baseline_start
from maxpost.solvers.descent import PROMISED_NATS, StalledError

_MOST_FLIPPED = 30
_WIDENING = 1e3


def best_of_jeffreys(best: Solution) -> Solution:
    """A row of high leverage adds a mode nearer to 0, and another may lie out towards the MLE."""
    posterior = replace(best.posterior, rank_checked=True)
    starts = [2 * best.beta, 5 * best.beta]
    with suppress(StalledError):
        flat = replace(posterior, penalty=replace(posterior.penalty, terms=()))
        starts.append(walk(flat, best.beta, DENSE, tolerance=0.05).beta)
    for beta in starts:
        with suppress(StalledError):
            # Most starts lead to the same mode, which a rough descent shows.
            if (rough := walk(posterior, beta, DENSE, tolerance=1e-4)).value < best.value - 1e-4:
                best = better(best, solve(posterior, rough.beta))
    return best


def weakened_start(posterior: Posterior) -> Iterator[Array]:
    """Near the likelihood's own optimum: a heavy-tailed prior has a second mode there if it is far out."""
    weak = replace(posterior, penalty=posterior.penalty.widened(_WIDENING), rank_checked=True)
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
        for beta in chain(_off_saddle(best), _flips(best) if best.problem.is_small else ()):
            with suppress(StalledError):
                best = better(best, solve(replace(before.posterior, rank_checked=True), beta))
        if best is before:
            break
    return best


def _off_saddle(solution: Solution) -> Iterator[Array]:
    iterate = solution.iterate
    if iterate.factor.least_pivot == 0:
        free = np.arange(len(iterate.beta)) if iterate.active is None else np.flatnonzero(iterate.active)
        hessian = np.array([iterate.curvature.product(unit) for unit in np.eye(len(iterate.beta))[free]])[:, free]
        scale = np.sqrt(np.abs(hessian.diagonal()))
        eigenvalues, axes = np.linalg.eigh(hessian / np.outer(scale, scale))
        if eigenvalues[0] < 0:
            beta = iterate.beta.copy()
            beta[free] += 0.3 * axes[:, 0] / scale / np.sqrt(-eigenvalues[0])
            yield beta


def _flips(solution: Solution) -> Iterator[Array]:
    """Starts with one coefficient at its prior's middle, or where the data alone would put it."""
    iterate, basis, penalty = solution.iterate, solution.problem.basis, solution.posterior.penalty
    laws = [(int(own), law) for places, law in penalty.laws() for own in places]
    if len(laws) > _MOST_FLIPPED or basis.columns is not None or iterate.addition is None:
        return
    information = iterate.information.plus(1 / solution.posterior.dispersion, iterate.addition.positive())
    for own, law in laws:
        row = basis.rows(np.array([own]))[0]
        along = information.factor(basis.free).solve(row)
        variance, value = float(row @ along), solution.values[own]
        slope, second = (float(part[0]) for part in law.logpdf_derivatives(np.array([value])))
        mle = value - slope / max(1 / variance - abs(second), 1e-3 / variance) if variance > 0 else value
        for target in (float(law.quantile(0.5)), mle):
            if abs(target - value) > np.sqrt(variance) > 0:
                yield solution.beta + along * (target - value) / variance


def better(best: Solution | None, found: Solution) -> Solution:
    return found if best is None or found.value < best.value - PROMISED_NATS / 10 else best
