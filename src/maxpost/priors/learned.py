"""Normal priors whose precision Q depends on a few scales, which the marginal likelihood can learn."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.linalg import solve_triangular

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.laws import Law
from maxpost.priors.semidefinite import Semidefinite
from maxpost.priors.terms import PenaltyTerm, Quadratic, Ridge
from maxpost.solvers.addition import Addition, RootTie


@dataclass(frozen=True, eq=False)
class LearnedTerm(ABC):
    """A prior with mean 0 on the coefficients at `places`. Its arrays have an entry for each of those alone.

    `logs` has a number for each of `names`: the logarithm of a variance, unless the term is a `GroupCovariance`.
    Multiplying all the variances by c must divide Q by c.

    Attributes:
        scale_priors: By name, the law of a standard deviation.
        held: A covariance that is stated. The coefficients are integrated out all the same.
    """

    names: tuple[str, ...]
    places: IntArray
    scale_priors: Mapping[str, Law] = field(default_factory=dict, kw_only=True)
    held: Array | None = field(default=None, kw_only=True)

    is_reported: ClassVar[bool] = True
    """Whether a result lists its scales."""
    is_graded: ClassVar[bool] = False
    """Whether its directions are freed one after another, over many powers of ten of the variance."""

    @property
    def is_variance(self) -> BoolArray:
        return np.ones(len(self.names), bool)

    @property
    def unit(self) -> float:
        """What the root of a variance is multiplied by, to be reported."""
        return 1.0

    @abstractmethod
    def start(self, information: Array, dispersion: float) -> Array:
        """The first `logs`, where the data bend this much along each coefficient at dispersion 1."""

    @abstractmethod
    def prior(self, logs: Array) -> PenaltyTerm | Ridge: ...

    @abstractmethod
    def slopes(self, logs: Array) -> list[Addition]:
        """Minus the derivative of Q in each of `logs`."""

    @abstractmethod
    def log_determinant(self, logs: Array) -> tuple[float, Array]:
        """Of Q without its null space, and minus the gradient of that: for a lone variance, the rank."""

    @abstractmethod
    def draws(self, logs: Array, normals: Array) -> Array:
        """Columns that have the precision Q, from standard normal ones."""

    def shares(self, logs: Array, x: Array) -> list[Array]:
        """Q⁺ · slope · x for each slope, but for a null vector. A lone variance has all of x."""
        return [x]

    def variances(self, logs: Array) -> tuple[Array, Array]:
        """For each of `names`, the variance or covariance as it is reported, and its slopes in a relative change."""
        variances = self.unit**2 * np.exp(logs)
        return variances, np.diag(variances)


@dataclass(frozen=True, eq=False)
class ScaledMatrix(LearnedTerm):
    """Q is a matrix over a variance."""

    whole: Semidefinite

    @property
    def parts(self) -> Sequence[Semidefinite]:
        return [self.whole]

    def start(self, information: Array, dispersion: float) -> Array:
        """Each part is as strong as the data on average, as in mgcv."""
        diagonals = [part.tie.diagonal for part in self.parts]
        return np.log([dispersion / (np.mean(information[own > 0] / own[own > 0]) or 1) for own in diagonals])

    def prior(self, logs: Array) -> Quadratic:
        return Quadratic(self.whole.tie.scaled(np.exp(-logs[0])), 0.0, self.log_determinant(logs)[0], self.whole.null)

    def slopes(self, logs: Array) -> list[Addition]:
        ties = (part.tie.scaled(np.exp(-log)) for part, log in zip(self.parts, logs, strict=True))
        return [Addition(np.zeros(len(self.places)), (tie,)) for tie in ties]

    def log_determinant(self, logs: Array) -> tuple[float, Array]:
        return float(self.whole.log_determinant - self.whole.rank * logs[0]), np.array([float(self.whole.rank)])

    def draws(self, logs: Array, normals: Array) -> Array:
        draws: Array = np.exp(logs[0] / 2) * self.whole.draws(normals)
        return draws


@dataclass(frozen=True, eq=False)
class SummedMatrices(ScaledMatrix):
    """Q is the sum of dense matrices on the same coefficients, each over its own variance, as for a tensor product.

    `whole` is any sum of them. Their roots are stacked and never squared, so one may be far stronger than another.
    """

    summands: tuple[Semidefinite, ...]

    @property
    def parts(self) -> Sequence[Semidefinite]:
        return self.summands

    def prior(self, logs: Array) -> Quadratic:
        tie = RootTie.of(self.whole.tie.places, np.vstack(self._roots(logs)))
        return Quadratic(tie, 0.0, self.log_determinant(logs)[0], self.whole.null)

    def log_determinant(self, logs: Array) -> tuple[float, Array]:
        pieces, upper = self._factored(logs)
        value = self.whole.log_determinant + 2 * float(np.log(np.abs(upper.diagonal())).sum())
        return value, np.array([np.square(piece).sum() for piece in pieces])

    def draws(self, logs: Array, normals: Array) -> Array:
        upper = self._factored(logs)[1]
        return np.asarray(self._axes @ solve_triangular(upper, normals[: len(upper)]))

    def shares(self, logs: Array, x: Array) -> list[Array]:
        pieces, upper = self._factored(logs)
        slopes = (piece.T @ (root @ x) for piece, root in zip(pieces, self._roots(logs), strict=True))
        return [self._axes @ solve_triangular(upper, slope) for slope in slopes]

    @cached_property
    def _axes(self) -> Array:
        """In which `whole` is the identity."""
        axes = self.whole.draws(np.eye(len(self.places)))
        return axes[:, axes.any(axis=0)]

    def _roots(self, logs: Array) -> list[Array]:
        return [np.exp(-log / 2) * part.tie.root() for part, log in zip(self.parts, logs, strict=True)]

    def _factored(self, logs: Array) -> tuple[list[Array], Array]:
        """The QR factors of the stacked roots in those axes, with the orthogonal one cut into each part's rows."""
        roots = self._roots(logs)
        orthogonal, upper = np.linalg.qr(np.vstack(roots) @ self._axes)
        return np.split(orthogonal, np.cumsum([len(root) for root in roots])[:-1]), upper
