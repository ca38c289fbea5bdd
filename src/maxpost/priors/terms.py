"""The terms of which a negative log-prior is the sum. Each sees its own coefficients and no others."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.laws import Law
from maxpost.priors.scores import NormalScores
from maxpost.solvers.addition import Addition, RootTie, Tie

LOG_TWO_PI = float(np.log(2 * np.pi))
NORMAL_IQR = 1.349
"""The distance between a normal law's quartiles, in standard deviations."""


class PriorTerm(ABC):
    """Your own smooth negative log-prior, of the coefficients that `prior=` gives it. A subclass needs only `at`."""

    @abstractmethod
    def at(self, x: Array) -> tuple[float, Array, Any]:
        """The value in nats, its gradient, and its Hessian: a matrix, dense or sparse, or a vector if diagonal."""

    def middle(self, size: int) -> Array:
        """A place at which the value is finite and low. Descents start there."""
        return np.zeros(size)

    def log_normaliser(self, size: int) -> float:
        """The log-density is this less the value. Without it there is no evidence."""
        return np.nan

    def __repr__(self) -> str:
        return type(self).__name__


class PenaltyTerm(PriorTerm):
    """A term as a penalty holds it, with all that solvers and inferences may ask. Its Hessian is an `Addition`."""

    is_quadratic: ClassVar[bool] = False
    """Whether its curvature is constant, and bends nowhere downwards."""
    information_power: ClassVar[float] = 0.0
    """Its density is also multiplied by this power of the determinant of a regression's information."""

    def null_space(self, size: int) -> Array:
        """Orthonormal columns that span the directions along which the prior is flat."""
        return np.zeros((size, 0))

    def check(self, x: Array) -> None:
        """Raise if its derivatives are wrong here. The library's own are tested beforehand."""
        return

    def typical_curvature(self, size: int) -> Addition:
        """That of a normal prior of about the same widths."""
        curvature: Addition = self.at(self.middle(size))[2]
        return curvature.positive()

    def normal_scores(self) -> "PenaltyTerm | None":
        """Half the sum of squares of functions of the coefficients that are standard normal under it, if known."""
        return None

    def drawn(self, generator: np.random.Generator, x: Array) -> Array:
        """A draw, for a term with normal scores. Along flat directions it stays at `x`."""
        raise NotImplementedError

    def log_marginal(self, size: int, own: int, values: Array) -> Array:
        """For a picture: one coefficient's log-density but for a constant; by default, with the others held."""
        x, is_own = self.middle(size), np.arange(size) == own
        return -np.array([self.at(np.where(is_own, value, x))[0] for value in values])


@dataclass(frozen=True, eq=False)
class Ridge:
    """Independent normal priors with mean 0. A penalty merges them with its other ridges and lassos."""

    precision: Array


@dataclass(frozen=True, eq=False)
class Quadratic(PenaltyTerm):
    """A joint normal prior, whose precision is `tie`. If that is singular, the prior is flat along `null`, and
    `log_determinant` leaves those directions out.
    """

    tie: Tie
    mean: Array | float = 0.0
    log_determinant: float = np.nan
    null: Array | None = None

    is_quadratic: ClassVar[bool] = True

    @classmethod
    def whitened(cls, whitener: Array, mean: Array) -> "Quadratic":
        """The prior under which `whitener @ (x − mean)` is standard normal."""
        return cls(RootTie.of(np.arange(len(mean)), whitener), mean, 2 * float(np.linalg.slogdet(whitener)[1]))

    def at(self, x: Array) -> tuple[float, Array, Addition]:
        distance = x - self.mean
        if self.null is not None:  # a long way along it would leave rounding in the product
            distance -= self.null @ (distance @ self.null)
        square, gradient = self.tie.square_and_product(distance)
        return square / 2, gradient, self._curvature

    @cached_property
    def _curvature(self) -> Addition:
        return Addition(np.zeros(len(self.tie.places)), (self.tie,))

    def middle(self, size: int) -> Array:
        return np.zeros(size) + self.mean

    def log_normaliser(self, size: int) -> float:
        rank: int = size - self.null_space(size).shape[1]
        return (self.log_determinant - rank * LOG_TWO_PI) / 2

    def null_space(self, size: int) -> Array:
        return super().null_space(size) if self.null is None else self.null

    def normal_scores(self) -> PenaltyTerm:
        return self

    def drawn(self, generator: np.random.Generator, x: Array) -> Array:
        null, root = self.null_space(len(x)), self._covariance_root
        return self.mean + root @ generator.standard_normal(root.shape[1]) + null @ ((x - self.mean) @ null)

    def log_marginal(self, size: int, own: int, values: Array) -> Array:
        if self.null_space(size)[own].any():
            return 0 * values
        distance: Array = (values - self.middle(size)[own]) / np.linalg.norm(self._covariance_root[own])
        return -(distance**2) / 2

    @cached_property
    def _covariance_root(self) -> Array:
        root = self.tie.root()
        null = self.null_space(root.shape[1])
        if not null.size and len(root) == root.shape[1]:
            return np.asarray(np.linalg.inv(root))
        return np.asarray(np.linalg.pinv(np.vstack([root, np.abs(root).max() * null.T]))[:, : len(root)])


@dataclass(frozen=True, eq=False)
class Independent(PenaltyTerm):
    """Each coefficient has the same smooth law."""

    density: Law | NormalScores

    def at(self, x: Array) -> tuple[float, Array, Addition]:
        slope, curvature = self.density.logpdf_derivatives(x)
        return -float(self.density.logpdf(x).sum()), -slope, Addition(np.zeros(len(x)) - curvature)

    def middle(self, size: int) -> Array:
        return np.full(size, self.density.quantile(0.5) if isinstance(self.density, Law) else 0.0)

    def log_normaliser(self, size: int) -> float:
        return 0.0

    def typical_curvature(self, size: int) -> Addition:
        if not isinstance(self.density, Law):
            return super().typical_curvature(size)
        lower, upper = self.density.quantile(np.array([0.25, 0.75]))
        return Addition(np.full(size, (NORMAL_IQR / (upper - lower)) ** 2))

    def normal_scores(self) -> PenaltyTerm:
        return Independent(NormalScores(self.density)) if isinstance(self.density, Law) else self

    def drawn(self, generator: np.random.Generator, x: Array) -> Array:
        assert isinstance(self.density, Law)
        return self.density.sample(len(x), generator)

    def log_marginal(self, size: int, own: int, values: Array) -> Array:
        return self.density.logpdf(values)


@dataclass(frozen=True)
class Jeffreys(PenaltyTerm):
    """The prior `"jeffreys"`: the root of the determinant of the information."""

    information_power: ClassVar[float] = 0.5

    def at(self, x: Array) -> tuple[float, Array, Addition]:
        return 0.0, np.zeros(len(x)), Addition(np.zeros(len(x)))


Placed = tuple[IntArray, PenaltyTerm]
"""A term, after the places of its coefficients among all."""
