"""The objective of a regression: negative log-likelihood plus negative log-prior, in a problem's coordinates."""

from dataclasses import dataclass
from functools import cached_property, partial
from math import isfinite, nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.errors import InputError
from maxpost.priors.penalty import Penalty
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.information import DENSE, Form
from maxpost.regression.model.likelihood import Sums
from maxpost.regression.model.problem import Problem
from maxpost.solvers.addition import Addition
from maxpost.solvers.dependence import RESOLUTION
from maxpost.solvers.descent import Point, Step, newton_step
from maxpost.solvers.factors import (
    Curvature,
    DenseCurvature,
    Factor,
)
from maxpost.solvers.proximal import mended_proximal_step, on_kink, proximal_step
from maxpost.solvers.secant import SecantMemory

DOUBTFUL_PIVOT = 1e-5
"""Below this, a curvature may hide dependent columns."""
# The intercept's pivot is the reference level's share of the rows, which is small without any dependence.
_DOUBTFUL_AMONG_LEVELS = 2 * RESOLUTION


class CollinearityError(Exception):
    """The columns must be checked for collinearity before the descent goes on."""


@dataclass(frozen=True, eq=False)
class Posterior:
    problem: Problem
    penalty: Penalty
    dispersion: float = 1.0
    rank_checked: bool = True
    """Whether the problem's basis has dealt with any dependent columns."""
    tilt: Array | None = None
    """A slope in all the coordinates, which moves the optimum to that of a likelihood with levels integrated out."""

    @property
    def is_convex(self) -> bool:
        return self.problem.family.is_convex and self.penalty.is_convex

    @property
    def observed_form(self) -> Form:
        """That of the objective's own curvature, with exact traces and determinants if any form gives them."""
        return self.problem.strategy.exact_form(self.penalty)._replace(observed=not self.problem.family.is_canonical)

    def at(self, beta: Array, form: Form | None, preconditioner: Curvature | None = None) -> "Iterate":
        """One pass. It makes the information in `form`; without one, `preconditioner` stands in for it."""
        if form is None and self.penalty.information_power:  # the prior itself needs it
            form = self.problem.strategy.exact_form(self.penalty)
        sums = self.problem.likelihood.sums(beta, form)
        return Iterate(self, beta, sums, preconditioner or sums.information, None if preconditioner else form)

    def terms(self, beta: Array, sums: Sums) -> tuple[float, Array, Addition | None]:
        """The value and the gradient, but for Jeffreys' prior; and what the prior adds to the curvature."""
        value, gradient = sums.loss / self.dispersion, sums.gradient / self.dispersion
        if self.tilt is not None:
            tilt = self.tilt[self.problem.basis.places]
            value += float(tilt @ beta)
            gradient += tilt
        if self.penalty.is_flat:
            return value, gradient, None
        own, slope, addition = self.prior_terms(beta)
        return value + own, gradient + slope, addition

    def prior_terms(self, beta: Array) -> tuple[float, Array, Addition]:
        """The penalty's value, and the gradient and curvature of its smooth part."""
        basis, penalty = self._past_the_turns if self.problem.basis.turns else (self.problem.basis, self.penalty)
        values = basis.to_user(beta)
        value, gradient, addition = penalty.smooth(values)
        kinks = penalty.kinks(values) if penalty.has_kinks else 0.0
        return value + kinks, basis.pull_back(gradient), basis.curvature(addition)

    @cached_property
    def _past_the_turns(self) -> tuple[Basis, Penalty]:
        """In the user's coefficients, an effect along an axis of all but no variance would be rounded away."""
        basis, penalty = self.problem.basis, self.penalty
        for turn in basis.turns:
            if (turned := turn.penalty(penalty, basis.coefficients)) is None:
                return basis, self.penalty
            penalty = turned
        return basis.unturned, penalty


class Iterate:
    """The objective at one set of coordinates. `form` is that of `information`, or None if it is a stand-in."""

    def __init__(
        self, posterior: Posterior, beta: Array, sums: Sums, information: Curvature | None, form: Form | None
    ) -> None:
        self.posterior, self.beta, self.sums, self.form = posterior, beta, sums, form
        self._information = information
        self.value, self.gradient, self.addition = posterior.terms(beta, sums)
        if (power := posterior.penalty.information_power) and isfinite(self.value):
            self._add_information(power)

    @property
    def information(self) -> Curvature:
        """The curvature of the loss alone, at dispersion 1."""
        assert self._information is not None
        return self._information

    def under(self, preconditioner: Curvature) -> "Iterate":
        """The same iterate with a stand-in for its information."""
        return (
            self
            if preconditioner is self._information
            else Iterate(self.posterior, self.beta, self.sums, preconditioner, None)
        )

    @cached_property
    def curvature(self) -> Curvature:
        return self.information.plus(1 / self.posterior.dispersion, self.addition)

    @cached_property
    def active(self) -> BoolArray | None:
        """The coordinates that are free, and not held at a kink of the prior; None for all."""
        basis, penalty = self.posterior.problem.basis, self.posterior.penalty
        if not penalty.has_kinks:
            return basis.free
        off_kink = ~on_kink(self.beta, penalty.rate[basis.places], penalty.centre[basis.places])
        active = off_kink if basis.free is None else off_kink & basis.free
        active[np.flatnonzero(self.unidentified(active))] = False
        # Where a whole range is optimal, as for an even number of levels, one coordinate is held to fix it.
        return self.curvature.independent(active)

    def unidentified(self, active: BoolArray) -> BoolArray:
        """The softmax columns along whose common shift neither the data nor a Laplace prior bend."""
        problem, penalty = self.posterior.problem, self.posterior.penalty
        unbent = active & (penalty.rate > 0)[problem.basis.places] & (penalty.precision == 0)[problem.basis.places]
        return np.asarray(problem.basis.coordinates.table(unbent).all(axis=0) & problem.family.is_shift_invariant)

    @cached_property
    def factor(self) -> Factor:
        return self.curvature.factor(self.active)

    @cached_property
    def rounding(self) -> float:
        """The length of the rounding errors of the predictors, in the metric of the information."""
        problem = self.posterior.problem
        sizes = np.sqrt(np.abs(self.information.diagonal))
        if problem.basis.remoteness is not None:
            sizes *= problem.basis.rounding
        length = float(np.dot(np.abs(self.beta), sizes))
        if problem.totals.offset_square:
            length += sqrt(problem.totals.offset_square * problem.typical_curvature)
        return EPSILON * length

    def noise(self) -> float:
        """The rounding error of `value`."""
        problem, rounding = self.posterior.problem, 4 * self.rounding
        squares = self.sums.pearson if problem.family.has_dispersion else problem.totals.n
        noise = rounding * (sqrt(squares) + rounding)
        if not problem.family.is_quadratic:
            noise += 16 * EPSILON * problem.totals.weight  # the rows' losses may cancel in their sum
        return noise / self.posterior.dispersion

    def step(self, memory: SecantMemory | None = None) -> Step:
        """Newton's step, or a quasi-Newton one if there is a `memory`."""
        basis, penalty = self.posterior.problem.basis, self.posterior.penalty
        if penalty.has_kinks:
            rate, centre = penalty.rate[basis.places], penalty.centre[basis.places]
            curvature = self.convex_curvature() if penalty.is_nonquadratic else self.curvature
            if not self.posterior.problem.family.is_convex and isinstance(curvature, DenseCurvature):
                return mended_proximal_step(self.beta, self.gradient, curvature.matrix, rate, centre, basis.free)
            return proximal_step(self.beta, self.gradient, curvature, rate, centre, basis.free)
        factor = self.factor
        if penalty.is_nonquadratic and factor.least_pivot == 0:
            factor = self.convex_curvature().factor(basis.free)
        if memory is None:
            return newton_step(self.gradient, factor.solve)
        return memory.step(self.beta, self.gradient, factor.solve)

    def convex_curvature(self) -> Curvature:
        return self.information.plus(1 / self.posterior.dispersion, self.addition and self.addition.positive())

    def _add_information(self, power: float) -> None:
        problem = self.posterior.problem
        factor = self.information.factor(problem.basis.free)
        if not factor.is_direct:
            raise too_many_for_jeffreys(factor.size)
        determinant, root = (
            factor.log_determinant(),
            None if self.form and self.form.partition else factor.inverse_root(),
        )
        [slope] = problem.batches.total(partial(_log_determinant_slope, self.beta, factor, root))
        if factor.least_pivot > 0 or not self.posterior.rank_checked:
            self.value -= power * determinant
            self.gradient -= power * slope
        else:
            self.value = nan


class KnownMode(Iterate):
    """The mode under a normal prior, found by other means. No step is taken from it, so the prior's terms can wait."""

    def __init__(self, posterior: Posterior, beta: Array, form: Form) -> None:
        self.posterior, self.beta, self.form = posterior, beta, form
        self.sums = posterior.problem.likelihood.sums(beta, form)
        self._information = self.sums.information

    def __getattr__(self, name: str) -> Any:
        if name in ("value", "gradient", "addition"):
            self.value, self.gradient, self.addition = self.posterior.terms(self.beta, self.sums)
        return object.__getattribute__(self, name)


class Preconditioner(NamedTuple):
    """A stand-in for the information: that of `problem`'s rows at `origin`, over their `share` of all the rows.

    `is_steady` says that it is about as good in every direction, so that the gap shrinks at a steady rate.
    """

    information: Curvature
    problem: Problem
    origin: Array
    share: float = 1.0
    is_steady: bool = False

    @property
    def is_sampled(self) -> bool:
        return self.share < 1

    @property
    def is_patchy(self) -> bool:
        """Whether it comes from a sample that may have missed a rare column."""
        return self.is_sampled and not self.is_steady


class Walk:
    """An `Objective` that remembers the last iterate from which a step was taken."""

    def __init__(self, posterior: Posterior, form: Form | None, preconditioner: Curvature | None = None) -> None:
        self._posterior, self._preconditioner = posterior, preconditioner
        self._form = form
        if posterior.penalty.information_power:  # which needs the expected information at every iterate
            self._form = form._replace(observed=False) if form and form.partition else DENSE
        self._memory = SecantMemory() if preconditioner or posterior.penalty.information_power else None
        self.last: Iterate | None = None

    def __call__(self, beta: Array) -> Point:
        iterate = self._posterior.at(beta, self._form, self._preconditioner)
        if not isfinite(iterate.value):
            return Point(nan, iterate.step)
        return Point(iterate.value, partial(self._step, iterate), iterate.noise())

    def _step(self, iterate: Iterate) -> Step:
        posterior = self._posterior
        doubtful = _DOUBTFUL_AMONG_LEVELS if iterate.form and iterate.form.partition else DOUBTFUL_PIVOT
        if self.last is None and not posterior.rank_checked and iterate.factor.least_pivot < doubtful:
            raise CollinearityError
        if self.last and iterate.information is self.last.information and posterior.penalty.is_normal:
            iterate.factor = self.last.factor
        self.last = iterate
        return iterate.step(self._memory)


def too_many_for_jeffreys(size: int) -> InputError:
    return InputError(
        f"Jeffreys' prior needs the determinant of the information, and that of these {size:,} coefficients is too "
        "large to factor. Use prior='auto', or fewer terms."
    )


@np.errstate(all="ignore")
def _log_determinant_slope(beta: Array, factor: Factor, root: Array | None, batch: Batch) -> tuple[Array]:
    """A dense factor's root keeps more digits than its inverse."""
    if batch.family.couples_rows and root is not None:
        return (batch.trace_slope(beta, root),)
    variances = batch.covariances(factor) if root is None else batch.variances(root)[0]
    return (batch.gradient(batch.family.information_slope(batch.predictor(beta), variances)),)
