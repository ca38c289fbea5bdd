"""Descend from a start to the optimum, in as few passes and curvatures as the problem's size calls for."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.regression.likelihood import DENSE, Form
from maxpost.regression.posterior import DOUBTFUL_PIVOT, Place, Posterior, Walk
from maxpost.regression.problem import Problem
from maxpost.regression.screening import working_sets
from maxpost.solvers.curvatures import Curvature
from maxpost.solvers.descent import PROMISED_NATS, StalledError, Step, minimise
from maxpost.solvers.proximal import on_kink

# With more columns than this, a Laplace prior is solved on those that matter.
SCREENED_WIDTH = 300
_MAX_GUIDES = 6
# How far to trust the exact information of a place nearby.
_STALE_TRUST = 0.1
# How much of the gap two guided steps may leave before a new curvature is worth its pass.
_SLOWEST_RATE = 0.15


@dataclass(frozen=True, eq=False)
class Solution:
    """The last place evaluated and the step from it to the optimum.

    A stand-in for the information may understate the gap: the true one is at most `step.gap / trust`.
    """

    place: Place
    step: Step
    trust: float = 1.0

    @property
    def posterior(self) -> Posterior:
        return self.place.posterior

    @property
    def problem(self) -> Problem:
        return self.place.posterior.problem

    @cached_property
    def theta(self) -> Array:
        return self.place.theta + self.step.direction

    @cached_property
    def values(self) -> Array:
        """The user's coefficients; 0 for aliased ones."""
        values, penalty = self.problem.basis.to_user(self.theta), self.posterior.penalty
        if not penalty.has_kinks:
            return values
        return np.where(on_kink(values, penalty.rate, penalty.centre), penalty.centre, values)

    @property
    def value(self) -> float:
        return self.place.value - self.step.gap

    @cached_property
    def measured(self) -> Place:
        """The optimum with its exact expected information, in the most telling form that fits in memory."""
        form = self.problem.form(self.posterior.penalty)._replace(observed=False)
        if form.kind == "product" and self.problem.basis.size <= MAX_DENSE_PARAMETERS:
            form = DENSE
        return self.in_form(form)

    def in_form(self, form: Form) -> Place:
        return self.place if self.place.form == form else self.posterior.at(self.theta, form)

    def again(self, *, exact: bool = False, **changes: Any) -> "Solution":
        """The optimum after changing fields of the posterior, started from this one."""
        posterior = replace(self.posterior, vetted=True, **changes)
        return solve(posterior, self.place.theta, guide=self.as_guide(), exact=exact)

    def as_guide(self) -> "Guide":
        return self.place.information, min(self.trust, _STALE_TRUST)


Guide = tuple[Curvature, float]
"""A stand-in for the information, and how far to trust it."""


def sample_size(problem: Problem) -> int | None:
    """How many rows stand in well for all of them; None if that would save too little."""
    rows = max(12_000, 30 * problem.basis.size)
    if problem.source.costly:
        return max(rows, min(250_000, 4_000_000 // problem.basis.size))
    return max(rows, problem.totals.rows // 40) if 3 * rows <= problem.totals.rows else None


def solve(posterior: Posterior, theta: Array, *, guide: Guide | None = None, exact: bool = False) -> Solution:
    """The optimum. With `exact`, its last pass also makes the exact information, which is then not wasted."""
    if not posterior.penalty.has_kinks or posterior.problem.basis.width <= SCREENED_WIDTH:
        return solve_unscreened(posterior, theta, guide=guide, exact=exact)
    rounds = working_sets(posterior, theta)
    narrowed, theta = next(rounds)
    while True:
        same = narrowed.problem is posterior.problem
        solution = solve_unscreened(narrowed, theta, guide=guide if same else None, exact=exact)
        try:
            narrowed, theta = rounds.send(solution.theta)
        except StopIteration:
            return solution


def walk(
    posterior: Posterior, theta: Array, form: Form | None, guide: Curvature | None = None, **limits: Any
) -> Solution:
    """One run of the descent loop: Newton's method in `form`, or a quasi-Newton one with `guide`."""
    objective = Walk(posterior, form, guide)
    limits.setdefault("negligible", PROMISED_NATS / 100 * posterior.problem.lightness)
    optimum = minimise(objective, theta, **limits)
    assert objective.last is not None
    return Solution(objective.last, optimum.step)


def guided(posterior: Posterior, theta: Array, guide: Guide | None, tolerance: float, form: Form) -> Solution:
    """Cheap passes under a fixed curvature, which is made afresh whenever progress slows."""
    for _ in range(_MAX_GUIDES):
        if guide is None:
            fresh = walk(posterior, theta, form, tolerance=np.inf)
            if fresh.step.gap <= tolerance:
                return fresh
            posterior, guide = replace(posterior, vetted=True), (fresh.place.information, _STALE_TRUST)
        information, trust = guide
        try:
            limits = {"tolerance": tolerance * trust, "slowest_rate": _SLOWEST_RATE, "negligible": 0}
            return replace(walk(posterior, theta, None, information, **limits), trust=trust)
        except StalledError as stalled:
            theta, guide = theta if stalled.x is None else stalled.x, None
    return walk(posterior, theta, form, tolerance=tolerance)


def _descend(posterior: Posterior, theta: Array, guide: Guide | None, exact: bool) -> Solution:
    problem = posterior.problem
    form, tolerance = problem.form(posterior.penalty), problem.tolerance
    if posterior.jeffreys or posterior.penalty.densities:
        # Their curvature is not exact, so the last digits come more slowly.
        return walk(posterior, theta, form, tolerance=tolerance, negligible=1e-15, max_steps=1000)
    if problem.is_small or problem.source.costly or form.kind == "product" or not problem.family.is_convex:
        return walk(posterior, theta, form, tolerance=tolerance)
    if problem.family.is_quadratic:
        return walk(posterior, theta, form, tolerance=tolerance)
    form, guide = form._replace(observed=False), guide or _sampled_guide(posterior, theta, form)
    if not exact:
        return guided(posterior, theta, guide, tolerance, form)
    near = guided(posterior, theta, guide, 100 * tolerance, form)
    if near.place.form is not None and near.step.gap <= tolerance:
        return near
    return guided(near.posterior, near.theta, None, tolerance, form)


def solve_unscreened(
    posterior: Posterior, theta: Array, *, guide: Guide | None = None, exact: bool = False
) -> Solution:
    """The optimum over the problem's own columns, at a place with the optimum's own coefficients on their kinks."""
    if not posterior.penalty.has_kinks:
        return _descend(posterior, theta, guide, exact)
    places, penalty = posterior.problem.basis.places, posterior.penalty
    rate, centre = penalty.rate[places], penalty.centre[places]
    for _ in range(3):
        solution = _descend(posterior, theta, guide, exact)
        if (on_kink(solution.theta, rate, centre) == on_kink(solution.place.theta, rate, centre)).all():
            break
        theta, guide = solution.theta, solution.as_guide()
    return solution


def _sampled_guide(posterior: Posterior, theta: Array, form: Form) -> Guide | None:
    """The information of a sample, scaled up. That of all rows is at least the sample's own, hence the trust."""
    problem = posterior.problem
    rows = sample_size(problem)
    # A sample misses the rare levels of a category, whose exact curvature is cheap anyway.
    if rows is None or form.kind != "dense" or not problem.is_all_dense:
        return None
    sample = problem.sampled(rows)
    if sample.totals.weight == 0:
        return None
    share = sample.totals.weight / problem.totals.weight
    information = sample.likelihood.sums(theta, Form("dense", dtype=np.float32)).information
    assert information is not None
    information = information.plus(1 / share, None)
    addition = None if posterior.penalty.is_flat else posterior.prior_terms(theta)[2]
    factor = information.plus(1 / posterior.dispersion, addition).factor(problem.basis.free)
    sound = factor.least_pivot > 10 * DOUBTFUL_PIVOT or (
        posterior.penalty.has_kinks and problem.family.is_blind
    )
    return (information, share) if sound else None
