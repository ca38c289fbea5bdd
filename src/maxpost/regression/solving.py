"""Descend from a start to the optimum, in as few passes and curvatures as the problem's size calls for."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.rows import Rows
from maxpost.families import Family
from maxpost.regression.basis import Basis
from maxpost.regression.cases import Cases
from maxpost.regression.likelihood import Form, block_hessian, dense_information
from maxpost.regression.posterior import DOUBTFUL_PIVOT, Place, Posterior, Walk
from maxpost.regression.problem import Problem
from maxpost.regression.screening import working_sets
from maxpost.solvers.curvatures import Curvature
from maxpost.solvers.dense import Cholesky
from maxpost.solvers.descent import PROMISED_NATS, StalledError, Step, minimise
from maxpost.solvers.proximal import on_kink

_MAX_GUIDES = 6
_STEADY_SHRINKAGE = 0.2
_FAIR_PART = 0.25
# How far to trust the exact information of a place nearby.
_STALE_TRUST = 0.25
# How much of the gap two guided steps may leave before a new curvature is worth its pass.
_SLOWEST_RATE = 0.15


@dataclass(frozen=True, eq=False)
class Solution:
    """The last place evaluated and the step from it to the optimum.

    `guide` is what stood in for the information, if anything did.
    """

    place: Place
    step: Step
    guide: "Guide | None" = None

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
        if self.problem.family.is_blind:
            # With an even number of classes a range of shifts is optimal. Its middle favours no class.
            rate, precision, offsets = (
                part.reshape(self.problem.basis.sets, -1)
                for part in (penalty.rate, penalty.precision, values - penalty.centre)
            )
            is_level = (rate > 0).all(axis=0) & (rate == rate[0]).all(axis=0) & ~precision.any(axis=0)
            values = values - np.tile(is_level * np.median(offsets, axis=0), len(rate))
        return np.where(on_kink(values, penalty.rate, penalty.centre), penalty.centre, values)

    @property
    def value(self) -> float:
        return self.place.value - self.step.gap

    @property
    def loss(self) -> float:
        """The data's part of `value`, at dispersion 1."""
        place, step = self.place, self.step.direction
        return place.sums.loss + float((place.sums.gradient + place.information.product(step) / 2) @ step)

    @cached_property
    def measured(self) -> Place:
        """The optimum with its exact expected information, in the most telling form that fits in memory."""
        return self.in_form(self.problem.strategy.exact_form(self.posterior.penalty))

    def in_form(self, form: Form) -> Place:
        return self.place if self.place.form == form else self.posterior.at(self.theta, form)

    def again(self, *, exact: bool = False, **changes: Any) -> "Solution":
        """The optimum after changing fields of the posterior, started from this one."""
        posterior = replace(self.posterior, vetted=True, **changes)
        return solve(posterior, self.place.theta, guide=self.as_guide(), exact=exact)

    def as_guide(self) -> "Guide":
        return self.guide or Guide(self.place.information, _STALE_TRUST)


class Guide(NamedTuple):
    """A stand-in for the information. The true gap is at most the one that it shows, over `trust`.

    `is_steady` says that it is about as good in every direction, so that the gap shrinks at a steady rate.
    `is_patchy` says that it comes from a sample, which may have missed a rare column.
    """

    information: Curvature
    trust: float
    is_steady: bool = False
    is_patchy: bool = False


def solve(posterior: Posterior, theta: Array, *, guide: Guide | None = None, exact: bool = False) -> Solution:
    """The optimum. With `exact`, its last pass also makes the exact information, which is then not wasted."""
    if not posterior.problem.strategy.is_screened(posterior.penalty):
        return solve_unscreened(posterior, theta, guide=guide, exact=exact)
    if posterior.problem.strategy.is_swept:
        from maxpost.regression.sweeps import swept

        posterior, theta = swept(posterior, theta)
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
    # A guide that led unevenly may overshoot in a last step that nobody looks at.
    is_doubtful = guide is not None and optimum.shrinkage > _STEADY_SHRINKAGE
    return Solution(objective.last, Step(0 * theta, optimum.step.gap) if is_doubtful else optimum.step)


def guided(posterior: Posterior, theta: Array, guide: Guide | None, tolerance: float, form: Form) -> Solution:
    """Cheap passes under a fixed curvature, which is made afresh whenever progress slows."""
    for _ in range(_MAX_GUIDES):
        if guide is None:
            fresh = walk(posterior, theta, form, tolerance=np.inf)
            if fresh.step.gap <= tolerance:
                return fresh
            posterior, guide = replace(posterior, vetted=True), fresh.as_guide()
        try:
            found = walk(
                posterior,
                theta,
                None,
                guide.information,
                tolerance=tolerance * guide.trust,
                slowest_rate=_SLOWEST_RATE,
                negligible=0,
                foresight=guide.is_steady,
            )
            return replace(found, guide=guide)
        except StalledError as stalled:
            theta, guide = theta if stalled.x is None else stalled.x, None
    return walk(posterior, theta, form, tolerance=tolerance)


def _descend(posterior: Posterior, theta: Array, guide: Guide | None, exact: bool) -> Solution:
    problem = posterior.problem
    form, tolerance = problem.strategy.form(posterior.penalty), problem.strategy.tolerance
    if posterior.jeffreys or posterior.penalty.densities:
        # Their curvature is not exact, so the last digits come more slowly.
        return walk(posterior, theta, form, tolerance=tolerance, negligible=1e-15, max_steps=1000)
    if not takes_cheap_passes(problem, form, exact):
        return walk(posterior, theta, form, tolerance=tolerance, foresight=form.kind == "product")
    guide = guide or sampled_guide(posterior, theta, form)
    is_steady = guide is not None and guide.is_steady
    if problem.strategy.is_costly and not is_steady:
        return walk(posterior, theta, form, tolerance=tolerance)
    # Standard errors need the expected information, and steps the observed: one pass serves both only if they agree.
    if not exact or form.observed:
        return guided(posterior, theta, guide, tolerance, form)
    # Where no direction rests on a few rows, the information is the same to five digits 0.06 errors away.
    is_ample = is_steady and problem.totals.rows > 10_000 * problem.basis.size
    last_tolerance = tolerance * (5000 if is_ample else 1)
    near = guided(posterior, theta, guide, max(100 * tolerance, last_tolerance), form)
    if near.place.form is not None and near.step.gap <= last_tolerance:
        return near
    return guided(near.posterior, near.theta, None, last_tolerance, form)


def takes_cheap_passes(problem: Problem, form: Form, exact: bool) -> bool:
    return problem.strategy.is_guided(form, is_final=exact or problem.likelihood.constant_information is not None)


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


def sampled_guide(posterior: Posterior, theta: Array, form: Form) -> Guide | None:
    """The information of a sample, scaled up. That of all rows is at least the sample's own, hence the trust."""
    problem = posterior.problem
    rows = problem.strategy.sample_size
    # A sample misses the rare levels of a category, whose exact curvature is cheap anyway.
    if rows is None or form.kind != "dense" or not problem.costs.is_all_dense:
        return None
    sample = problem.sampled(rows)
    share = sample.totals.weight / problem.totals.weight
    if share == 0:
        return None
    halves = sample.source.blocks().total(partial(_half_hessians, problem.family, problem.basis, theta))
    information = dense_information(problem.family, (halves[0] + halves[1]) / share)
    addition = None if posterior.penalty.is_flat else posterior.prior_terms(theta)[2]
    factor = information.plus(1 / posterior.dispersion, addition).factor(problem.basis.free)
    if factor.least_pivot <= 10 * DOUBTFUL_PIVOT and not (posterior.penalty.has_kinks and problem.family.is_blind):
        return None
    # If each half has a fair part of the curvature in every direction, then none rests on a few rows.
    seen = slice(problem.basis.n_columns * problem.family.is_blind, None)
    first, second = (half[seen, seen] for half in halves)
    if all(
        Cholesky(one - _FAIR_PART * other).least_pivot > DOUBTFUL_PIVOT
        for one, other in ((first, second), (second, first))
    ):
        return Guide(information, 1, is_steady=True)
    return Guide(information, share, is_patchy=True)


@np.errstate(all="ignore")
def _half_hessians(family: Family, basis: Basis, theta: Array, rows: Rows) -> tuple[Array, ...]:
    halves = (Cases.of(rows.take(slice(first, None, 2)), family, basis) for first in (0, 1))
    return tuple(block_hessian(half, half.terms(theta).observed, np.float32) for half in halves)
