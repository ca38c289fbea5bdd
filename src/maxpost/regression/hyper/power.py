"""Tweedie's power, by maximum likelihood.

It is orthogonal to the coefficients, so the two are fitted by turns. It is far from orthogonal to the dispersion, which
for this purpose is always the likeliest at each power, and not Pearson's.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.families.base import Terms
from maxpost.families.dispersed import Dispersed
from maxpost.families.scalar import POWERS
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import solve_again
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import small_sample
from maxpost.solvers.dense import dense_point
from maxpost.solvers.descent import PROMISED_NATS, Point, minimise
from maxpost.solvers.fixed_point import fixed_point

# Near 1 the density has a spike at each number of amounts, so a step must not leap there.
_LONGEST_STEP = 0.15
_ROUGH_POWER = 1e-3
# In nats: from this near the best dispersion, its step is taken unseen. The turns then do the rest.
_NEAR = 0.05
# In nats: a row has less curvature than this in the power, but for the last hundredths of its range.
_MOST_CURVATURE = 100.0


class Profile(NamedTuple):
    """The loss at one power, with the dispersion at its best.

    Attributes:
        drift: How the best log dispersion moves with the power.
    """

    power: float
    log_dispersion: float
    slope: float = 0.0
    curvature: float = 0.0
    drift: float = 0.0

    @property
    def next_power(self) -> float:
        step = self.slope / self.curvature if self.curvature > 0 else np.copysign(np.inf, self.slope)
        return float(self.power - np.clip(step, -_LONGEST_STEP, _LONGEST_STEP))

    def moved(self, power: float, problem: Problem, beta: Array, *, is_stated: bool, near: float = _NEAR) -> "Profile":
        """To another power, for these rows and coefficients. A dispersion that `is_stated` stays."""
        found = np.zeros(6)

        def objective(log: Array) -> Point:
            found[:] = problem.batches.total(partial(_sums, beta, log[0], power))[0]
            loss, slope, curvature = found[:3]
            # Far from the optimum the curvature fades, and would send a step out of range.
            return dense_point(loss, np.array([slope]), np.array([[max(curvature, abs(slope) / 2)]]), 1e-10 * abs(loss))

        start = np.array([self.log_dispersion + self.drift * (power - self.power)])
        best = minimise(objective, start, tolerance=np.inf if is_stated else near * problem.lightness)
        _, _, own, slope, mixed, curvature = found
        step, drift = (0.0, 0.0) if is_stated else (best.step.direction[0], -mixed / own)
        return Profile(power, best.x[0] + step, slope + mixed * step, curvature + mixed * drift, drift)


def with_power(
    solution: Solution, settle: Callable[[Solution], Solution], *, is_stated: bool, certify: bool
) -> Solution:
    """With the power at its best within `POWERS`. `settle` estimates the other unknowns while it is held."""
    problem, sample = solution.problem, small_sample(solution.problem)
    profile = Profile(problem.family.held["power"], float(np.log(solution.posterior.dispersion)))

    def on_sample(power: float) -> float:
        nonlocal profile
        profile = profile.moved(power, sample, solution.beta, is_stated=is_stated)
        return profile.next_power

    def refitted(power: float) -> float:
        nonlocal profile, solution
        held = solution.problem.with_family(problem.family.with_held(power=power))
        solution = settle(solve_again(solution, problem=held, certify=certify))
        profile = profile.moved(power, solution.problem, solution.beta, is_stated=is_stated)
        return profile.next_power

    start = fixed_point(on_sample, profile.power, *POWERS, _ROUGH_POWER) if sample.totals.rows else profile.power
    enough = float(np.sqrt(PROMISED_NATS / _MOST_CURVATURE / max(problem.totals.n, problem.totals.rows)))
    fixed_point(refitted, start, *POWERS, min(1e-8, enough) if problem.is_small else enough)
    return solution


def terms_at(beta: Array, log_dispersion: float, power: float, batch: Batch) -> Terms:
    """In the mean's predictor, the log dispersion, and the power itself."""
    family = Dispersed.around(batch.family).freed("power").given(batch.responses.strength)
    eta = batch.predictor(beta)
    return family.terms_in_power(batch.responses.y, np.array([eta, np.full(len(eta), log_dispersion)]), power)


@np.errstate(all="ignore")
def _sums(beta: Array, log_dispersion: float, power: float, batch: Batch) -> tuple[Array]:
    loss, slope, _, curvature = terms_at(beta, log_dispersion, power, batch)
    parts = loss, slope[1], curvature[1, 1], slope[2], curvature[1, 2], curvature[2, 2]
    return (np.array(list(map(batch.responses.total, parts))),)
