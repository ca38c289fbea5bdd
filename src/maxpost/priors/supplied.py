"""A user's own `PriorTerm`, whose answers are checked before any solver relies on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from maxpost.arrays import EPSILON, Array
from maxpost.errors import InputError
from maxpost.priors.semidefinite import Semidefinite
from maxpost.priors.terms import PenaltyTerm, PriorTerm
from maxpost.solvers.addition import Addition, Matrix, MatrixTie

# The coefficients' units are not known, so derivatives are tried this far from the middle, each by several steps.
_DISTANCES, _STEPS = (1e-3, 1e-1, 1.0, 10.0, 1e3), (1e-5, 1e-3, 1e-7)
_AGREEMENT = 1e-5


@dataclass(frozen=True, eq=False)
class Supplied(PenaltyTerm):
    """`term` on so many coefficients. It is first called when it is first needed.

    If it `is_on_a_class` and leaves directions flat, the classes' coefficients sum to 0, and its normaliser is no more.
    """

    term: PriorTerm
    size: int
    is_on_a_class: bool = False

    def at(self, x: Array) -> tuple[float, Array, Addition]:
        value, gradient, hessian = self._called(x)
        self.typical_curvature(self.size)  # which checks the derivatives, once
        if hessian.ndim == 1:
            return value, gradient, Addition(hessian)
        return value, gradient, Addition(np.zeros(self.size), (MatrixTie(np.arange(self.size), hessian, False),))

    def middle(self, size: int) -> Array:
        return self._array("middle", self.term.middle(size), (size,))

    def log_normaliser(self, size: int) -> float:
        if self.is_on_a_class and self._null.size:
            return np.nan
        return float(self._array("log_normaliser", self.term.log_normaliser(size), ()))

    def null_space(self, size: int) -> Array:
        return self._null

    def typical_curvature(self, size: int) -> Addition:
        return self._typical

    def check(self, x: Array) -> None:
        """The slopes along a fixed direction against central differences. One step that agrees is enough."""
        (value, gradient, hessian), signs = self._called(x), np.random.default_rng(1).choice([-1, 1], self.size)
        distance = np.abs(x - self.middle(self.size))
        direction = signs * np.linspace(0.5, 1, self.size) * (distance + (distance.mean() or 1))
        claims = gradient @ direction, hessian * direction if hessian.ndim == 1 else hessian @ direction
        sizes = np.abs(gradient) @ np.abs(direction) + abs(claims[1] @ direction), np.abs(claims[1]).max()
        ends = [(step, self._called(x + step * direction), self._called(x - step * direction)) for step in _STEPS]
        ends = [each for each in ends if np.isfinite([value, each[1][0], each[2][0]]).all()]
        for order, name in enumerate(("gradient", "Hessian") if ends else ()):
            misses = []
            for step, *pair in ends:
                ahead, behind = (np.asarray(each[order]) for each in pair)
                seen, rounding = (ahead - behind) / (2 * step), 100 * EPSILON * np.abs(ahead).max() / step
                allowed = _AGREEMENT * sizes[order] + rounding
                if (errors := np.atleast_1d(np.abs(seen - claims[order]))).max() <= allowed:
                    break
                misses.append([np.atleast_1d(each)[errors.argmax()] for each in (claims[order], seen)])
            else:
                raise InputError(
                    f"The {name} from {self._name}.at is not the derivative of its {('value', 'gradient')[order]}. "
                    f"At {np.array2string(x, precision=3, threshold=6)} it gives a slope of {misses[0][0]:.6g} where "
                    f"differences give {misses[0][1]:.6g}. All three are of the negative log-prior."
                )

    @cached_property
    def _typical(self) -> Addition:
        """The mean size of the curvature at the middle and around it, where the derivatives are also checked."""
        middle = self.middle(self.size)
        if not np.isfinite(self._called(middle)[0]):
            raise InputError(
                f"{self._name}.at is not finite at {np.array2string(middle, precision=3, threshold=6)}. "
                "Give it a method middle(size) that returns a place inside the prior's support."
            )
        places = middle + np.array(_DISTANCES)[:, None] * np.random.default_rng(0).normal(size=self.size)
        for x in places:
            self.check(x)
        answers = [self._called(x) for x in (middle, *places[:3])]
        hessians = [hessian for value, _, hessian in answers if np.isfinite(value + abs(hessian).sum())]
        if all(hessian.ndim == 1 for hessian in hessians):
            return Addition(np.mean(np.abs(hessians), axis=0))
        own, matrix = np.arange(self.size), sum(hessians[1:], hessians[0]) / len(hessians)
        try:
            return Addition(np.zeros(self.size), (Semidefinite.of(matrix).tie,))
        except InputError:
            return Addition(np.zeros(self.size), (MatrixTie(own, matrix, False).positive(),))

    @cached_property
    def _null(self) -> Array:
        diagonal, ties = self._typical
        if ties:
            return Semidefinite.of(ties[0].matrix).null
        return np.asarray(np.arange(self.size)[:, None] == np.flatnonzero(diagonal == 0), float)

    @property
    def _name(self) -> str:
        return type(self.term).__name__

    @np.errstate(all="ignore")
    def _called(self, x: Array) -> tuple[float, Array, Matrix]:
        answer, size = self.term.at(x.copy()), self.size
        if not isinstance(answer, tuple | list) or len(answer) != 3:
            raise InputError(f"{self._name}.at must return a value, a gradient and a Hessian; got {answer!r:.60}.")
        value, gradient, hessian = answer
        if hasattr(hessian, "tocsr") and hessian.shape == (size, size):
            from scipy.sparse import csr_array

            hessian = csr_array(hessian, dtype=float, copy=True)
        else:
            hessian = self._array("at's Hessian", hessian, (size, size), (size,))
        return float(self._array("at's value", value, ())), self._array("at's gradient", gradient, (size,)), hessian

    def _array(self, what: str, given: Any, *shapes: tuple[int, ...]) -> Array:
        try:
            array = np.array(given, float)
        except (TypeError, ValueError):
            raise InputError(f"{self._name}.{what} must be numeric; got a {type(given).__name__}.") from None
        if array.shape not in shapes:
            wanted = " or ".join(f"of shape {shape}" if shape else "one number" for shape in shapes)
            raise InputError(
                f"{self._name}.{what} must be {wanted}, since the prior falls on {self.size:,} coefficients; "
                f"got the shape {array.shape}."
            )
        return array


@dataclass(frozen=True)
class Unsaved(PriorTerm):
    """What a saved model has in place of a user's term: its name, and none of its code."""

    name: str

    def at(self, x: Array) -> tuple[float, Array, Any]:
        raise InputError(
            f"A saved model holds no code, so it has only the name of {self.name}. Pass that prior itself."
        )

    def __repr__(self) -> str:
        return self.name
