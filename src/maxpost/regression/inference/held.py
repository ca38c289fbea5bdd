"""The likelihood at its best while some coefficients are held, as likelihood ratios and profiles need it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.errors import ConvergenceError
from maxpost.estimate.profile import Profile, ProfilePoint
from maxpost.priors.penalty import Penalty
from maxpost.priors.terms import Quadratic
from maxpost.regression.hyper.fitted import fit_stated
from maxpost.regression.inference.measures import measure
from maxpost.regression.inference.refits import Refits
from maxpost.regression.model.posterior import Iterate, Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import solve
from maxpost.regression.solve.optimum import lowest_point
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.addition import RootTie
from maxpost.solvers.descent import StalledError

# In standard errors. A spring of this width holds a rise to eight digits.
_SPRING = 1e-4


class Reduced(NamedTuple):
    """A model's least negative log-likelihood but for a constant, in nats, and how many of its columns are unused."""

    height: float
    unused: int


@dataclass(frozen=True, eq=False)
class Held:
    """Call it while the rows are being watched. An estimated dispersion stays as it was fitted."""

    refits: Refits

    def without(self, columns: IntArray) -> Reduced:
        """By maximum likelihood, with these columns' coefficients at 0. Under separation it is the infimum."""
        refits, basis = self.refits, self.refits.whole.basis
        if refits.penalty.is_flat and self._is_plain:
            try:
                return Reduced(self.at(basis.coefficients.places(columns), 0.0).value, len(columns))
            except StalledError:
                pass
        problem, noise = self._lacking(columns), refits.fitted.noise
        if problem.family.has_dispersion or not (noise.estimated or noise.freed):
            found = lowest_point(Posterior(problem, Penalty.flat(basis.size), refits.solution.posterior.dispersion))
            return Reduced(found.value, len(found.problem.basis.aliased))
        problem = problem.with_family(refits.fitted.held_family).started()
        noise = noise._replace(estimated=noise.estimated + noise.freed, freed=())
        fitted = fit_stated(problem, Penalty.flat(problem.basis.size), noise)
        return Reduced(-measure(fitted).loglik, len(fitted.solution.problem.basis.aliased))

    def restricted(self, places: IntArray, whitened: Array) -> float:
        """The fit's own objective where these combinations are 0, each of which has an error of about 1."""
        penalty = self.refits.penalty
        if len(whitened):
            penalty = penalty.plus(places, Quadratic(RootTie.of(np.arange(len(places)), whitened / _SPRING)))
        return self.refits.least(penalty, self.refits.solution.values)[1]

    def profile_limits(self, se: Array, critical: float) -> Array:
        """A coefficient that is one coordinate is held exactly, which takes few passes. The others take a spring."""
        refits, basis = self.refits, self.refits.whole.basis
        values, is_held = refits.solution.values, np.zeros(len(se), bool)
        if self._is_plain and refits.penalty.is_normal and not refits.whole.family.has_edge:
            is_held[basis.coefficients.places(np.arange(refits.whole.intercept, basis.width))] = True
        is_held &= se > 0
        limits, optimum = np.full((len(se), 2), np.nan), ProfilePoint(values, refits.solution.value)
        if (~is_held & ~np.isnan(se)).any():
            limits = refits.profile_limits(values, np.where(is_held, np.nan, se), critical)
        with refits.watch.reading():
            for place in np.flatnonzero(is_held).tolist():
                limits[place] = _HeldProfile(self, optimum, place, se[place]).limits(critical)
        return limits

    def at(self, places: IntArray, values: Array | float) -> Solution:
        """With these coefficients held exactly. It sets out from the parabola's optimum, under the fit's curvature."""
        solution, iterate = self.refits.solution, self._iterate
        if not len(places):
            return solution
        problem = solution.problem
        held = replace(problem, basis=replace(problem.basis, frozen=places))
        vars(held).update(batches=problem.batches, strategy=problem.strategy)
        move = np.zeros(len(solution.beta))
        move[places] = values - solution.beta[places]
        move -= iterate.curvature.factor(held.basis.free).solve(iterate.curvature.product(move))
        preconditioner = Solution(iterate, solution.step).as_preconditioner()
        posterior = replace(solution.posterior, problem=held, rank_checked=True)
        # The fit's own certificate has shown that this optimum exists, and only its height is of use.
        return solve(posterior, solution.beta + move, preconditioner=preconditioner, certify=False)

    @cached_property
    def _iterate(self) -> Iterate:
        return self.refits.informed or self.refits.solution.measured

    @cached_property
    def _is_plain(self) -> bool:
        """Whether the objective is convex, and each coefficient but an intercept is one coordinate."""
        fitted, posterior, basis = self.refits.fitted, self.refits.solution.posterior, self.refits.whole.basis
        has_own = (fitted.noise.estimated or fitted.noise.freed) and not posterior.problem.family.has_dispersion
        is_changed = len(basis.aliased) or len(basis.replaced) or len(basis.sum_to_zero) or basis.endless or basis.turns
        return posterior.is_convex and not (has_own or is_changed)

    def _lacking(self, columns: IntArray) -> Problem:
        """A column that was aliased with one of these may now be needed, so the rank is found afresh."""
        from scipy.sparse import csc_array

        problem = self.refits.sum_to_zero(self.refits.penalty.covered)
        basis = replace(problem.basis.plain(), aliased=columns, sum_to_zero=problem.basis.sum_to_zero)
        units = csc_array((np.ones(len(columns)), (columns, np.arange(len(columns)))), (basis.width, len(columns)))
        return replace(problem, basis=basis, null_vectors=units, null_tolerances=np.zeros(len(columns)), remark="")


class _HeldProfile(Profile):
    # The last stretch is then right to about its square.
    tolerance = 1e-4

    def __init__(self, held: Held, optimum: ProfilePoint, place: int, unit: float) -> None:
        super().__init__(optimum, place, unit, held.refits.penalty)
        self._held = held

    def at(self, start: Array, value: float) -> ProfilePoint:
        try:
            found = self._held.at(np.array([self.place]), value)
        except ConvergenceError:
            return ProfilePoint(start, np.nan, "lost")
        return ProfilePoint(found.values, found.value)
