"""The step to the minimum of the objective's quadratic model, with a bound on what the solve has left.

A factorisation vouches for itself where the curvature is far from singular. Otherwise, and for conjugate gradients,
the bound is a duality gap that rests on the prior alone, which no weak direction of the data can escape.
"""

from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray, IntArray
from maxpost.regression.model.costs import MANY_LEVELS
from maxpost.regression.model.posterior import Iterate
from maxpost.solvers.descent import Step, newton_step
from maxpost.solvers.factors import Curvature, Factor
from maxpost.solvers.proximal import on_kink, proximal_step

# The least eigenvalue, at a unit diagonal, down to which a Gram matrix in float64 or float32 bounds a solve's error.
# The first also leaves standard errors seven digits.
_SOUND_EIGENVALUE, _SOUND_SINGLE_EIGENVALUE = 1e-8, 2e-5
_SINGLE_EPSILON = float(np.finfo(np.float32).eps)
# A column on which the data bend this many times more than the prior is solved exactly, with the flat ones.
_HEAVY, _MOST_HEAVY = 1e7, 100
# Where no prior bends, and columns are too many to solve exactly, this share of the diagonal stands in for one.
# The rank check has replaced or refused flat columns that are dependent to a thousand times that.
_STAND_IN_SHARE = 1e-10
_MAX_REFINEMENTS = 8
# A remainder that asks for another refinement, and certifies nothing.
_UNKNOWN_NATS = 1.0
# A step that will be followed by another needs no more than this share of its gain.
_INTERIM_SHARE = 1e-3


class ModelStep(NamedTuple):
    """`remainder` bounds, in nats, what the model still has to gain after `step`; infinite where nothing does.

    Attributes:
        is_strict: Whether the curvature was shown to hold every flat direction.
        doubtful: Columns that may be too nearly dependent, where only those were solved exactly.
    """

    step: Step
    remainder: float
    is_strict: bool = False
    doubtful: IntArray | None = None


def model_step(iterate: Iterate, step: Step, allowed: float, *, is_single: bool = False) -> ModelStep:
    """Refine a step until the remainder is `allowed`. `is_single` says that the information was summed in float32."""
    posterior, curvature = iterate.posterior, iterate.curvature
    if not posterior.penalty.has_kinks and curvature.is_explicit:
        if _is_sound(iterate.factor, is_single):
            return ModelStep(step, (EPSILON / _SOUND_EIGENVALUE) ** 2 * step.gap, iterate.factor.least_pivot > 0)
        return ModelStep(step, inf)
    return _Model(iterate, is_single).refined(step, allowed)


def _is_sound(factor: Factor, is_single: bool = False) -> bool:
    least = _SOUND_SINGLE_EIGENVALUE if is_single else _SOUND_EIGENVALUE
    return factor.is_sound(least)


class _Model:
    def __init__(self, iterate: Iterate, is_single: bool) -> None:
        basis, penalty = iterate.posterior.problem.basis, iterate.posterior.penalty
        self._iterate, self._basis, self._is_single = iterate, basis, is_single
        self._curvature = iterate.convex_curvature() if penalty.is_nonquadratic else iterate.curvature
        self._is_product = not self._curvature.is_explicit
        self._rate, self._centre = penalty.rate[basis.places], penalty.centre[basis.places]
        self._free = np.ones(basis.size, bool) if basis.free is None else basis.free
        self._precision = np.zeros(basis.size) if iterate.addition is None else np.abs(iterate.addition.diagonal)
        flat = self._free & (self._precision == 0) & (self._rate == 0)
        self._is_strict = not self._is_product or flat.sum() <= MANY_LEVELS * basis.coordinates.n_predictors
        self._exact = (flat & self._is_strict) | self._heavy()
        if not self._is_strict:
            self._precision = np.where(flat, _STAND_IN_SHARE * self._curvature.diagonal, self._precision)

    def refined(self, step: Step, allowed: float) -> ModelStep:
        iterate, curvature = self._iterate, self._curvature
        for _ in range(_MAX_REFINEMENTS):
            slope = iterate.gradient + curvature.product(step.direction)
            enough = max(allowed, _INTERIM_SHARE * step.gap)
            found = self._by_prior(step, slope)
            if not found.remainder <= allowed and not self._is_product:
                found = self._by_factor(step, slope)
            if not enough < found.remainder < inf:
                break
            if self._is_product:
                # A lasso's bound falls in step with the residual, and a normal prior's with its square.
                accuracy = (enough / found.remainder) ** (0.5 if self._precision[~self._exact].all() else 1) / 2
                curvature = curvature.sharpened(self._corner, float(np.clip(accuracy, 1e-8, 0.3)))
            x = iterate.beta + step.direction
            if iterate.posterior.penalty.has_kinks:
                more = proximal_step(x, slope, curvature, self._rate, self._centre, self._basis.free)
            else:
                more = newton_step(slope, curvature.factor(self._basis.free).solve)
            step = Step(step.direction + more.direction, step.gap + more.gap)
        else:
            if not curvature.is_root:  # which has no sounder form to ask for
                return ModelStep(step, inf, doubtful=self._columns if self._is_product else None)
        return found

    def _heavy(self) -> BoolArray:
        heavy = np.zeros(self._basis.size, bool)
        if self._is_product:
            held = self._precision + self._rate**2
            ratios = np.divide(self._curvature.diagonal, held, out=np.zeros(len(held)), where=held > 0)
            if len(places := np.flatnonzero(ratios > _HEAVY)):
                heavy[places[np.argsort(-self._curvature.diagonal[places])[:_MOST_HEAVY]]] = True
        return heavy & self._free

    @cached_property
    def _columns(self) -> IntArray:
        return np.flatnonzero(self._basis.coordinates.table(self._exact).any(axis=0))

    @cached_property
    def _corner(self) -> tuple[IntArray, Curvature] | None:
        """The coordinates of the columns that are solved exactly, and the curvature among them."""
        iterate, basis = self._iterate, self._basis
        if not len(places := basis.coordinates.places(self._columns, constants=True)):
            return None
        assert iterate.form is not None
        information = iterate.posterior.problem.likelihood.corner(iterate.beta, self._columns, iterate.form.observed)
        addition = iterate.addition and iterate.addition.positive().only(places)
        return places, information.plus(1 / iterate.posterior.dispersion, addition)

    def _residual(self, x: Array, slope: Array) -> tuple[Array, BoolArray]:
        """The least subgradient at x, and the coordinates that are off their kinks or pulled off them."""
        resting = on_kink(x, self._rate, self._centre)
        subgradient = np.where(
            resting, np.clip(-slope, -self._rate, self._rate), self._rate * np.sign(x - self._centre)
        )
        residual = (slope + subgradient) * self._free
        return residual, self._free & (~resting | (residual != 0))

    def _pinned(self, face: BoolArray) -> BoolArray:
        """Without one coordinate of each softmax column whose common shift nothing bends."""
        face = face.copy()
        face[np.flatnonzero(self._iterate.unidentified(face))] = False
        return face

    def _by_factor(self, step: Step, slope: Array) -> ModelStep:
        residual, face = self._residual(self._iterate.beta + step.direction, slope)
        pinned = self._pinned(face)
        # Along such a shift the kinks' slopes must cancel, or there is more to gain.
        columns = np.flatnonzero(face & ~pinned)
        is_balanced = (
            np.abs(self._basis.coordinates.table(residual)[:, columns].sum(axis=0)) < self._rate[columns] / 2
        ).all()
        factor = self._curvature.factor(pinned if is_balanced else face)
        if not _is_sound(factor, self._is_single):
            return ModelStep(step, inf)
        return ModelStep(step, newton_step(residual, factor.solve).gap, factor.least_pivot > 0)

    def _by_prior(self, step: Step, slope: Array) -> ModelStep:
        """Solve exactly for the flat and heavy coordinates, and charge the others' residuals to their priors."""
        iterate, curvature, is_strict = self._iterate, self._curvature, self._is_strict
        if curvature.is_root:
            return ModelStep(step, inf)
        x = iterate.beta + step.direction
        residual = self._residual(x, slope)[0]
        exact = self._pinned(self._exact & ~on_kink(x, self._rate, self._centre))
        if exact.any():
            places, corner = (self._corner if self._is_product else None) or (slice(None), curvature)
            factor = corner.factor(exact[places])
            if not _is_sound(factor, self._is_single):
                return ModelStep(step, inf, doubtful=self._columns)
            more, direction = newton_step(residual[places], factor.solve), np.zeros(len(x))
            direction[places] = more.direction
            # A heavy coordinate that would cross its kink is left to the next refinement.
            if not (self._rate * (x - self._centre) * (x + direction - self._centre) < 0).any():
                residual = self._residual(x, slope + curvature.product(direction))[0] * ~exact
                step, is_strict = (
                    Step(step.direction + direction, step.gap + more.gap),
                    is_strict and factor.least_pivot > 0,
                )
            elif (residual[self._rate == 0] != 0).any():
                return ModelStep(step, _UNKNOWN_NATS + more.gap)
        sizes = np.abs(residual) + self._product_error(step.direction) * self._free * ~exact
        return ModelStep(step, _duality_gap(sizes, np.abs(x - self._centre), self._precision, self._rate), is_strict)

    def _product_error(self, direction: Array) -> Array | float:
        """Of a product with a Gram matrix, from which a quadratic loss may also have had its gradient."""
        if self._is_product:
            return 0.0
        moves = np.abs(direction) + np.abs(self._iterate.beta) * self._iterate.posterior.problem.family.is_quadratic
        sizes = np.sqrt(self._curvature.diagonal)
        error: Array = 2 * (_SINGLE_EPSILON if self._is_single else EPSILON) * (sizes @ moves) * sizes
        return error


def _duality_gap(residuals: Array, distances: Array, precision: Array, rate: Array) -> float:
    """What residuals of these sizes can hide, for coordinates at these distances from their priors' centres.

    A normal prior gives residual²/(2·precision). A Laplace prior shrinks the dual point until it is feasible
    (the lasso's usual duality gap). An elastic net may do either.
    """
    squares = np.divide(residuals**2, 2 * precision, out=np.where(residuals > 0, inf, 0), where=precision > 0)
    least = float(squares.sum())
    for kinked in (rate > 0, (rate > 0) & (precision == 0)) if rate.any() else ():
        if kinked.any():
            excess = float((residuals[kinked] / rate[kinked]).max())
            linear = (excess * rate + residuals * kinked + excess * precision * distances) @ distances + excess
            least = min(least, float(linear + squares[~kinked].sum()))
    return least
