"""What a method of integration tells of the likelihood that is left.

Its parameters are the *coefficients*, which here are the coordinates of all but the levels, and then the relative
changes of the groups' covariances (see `scales`).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from maxpost.arrays import Array, IntArray
from maxpost.regression.hyper.integrated.levels import Levels
from maxpost.regression.solve.solution import Solution


@dataclass(frozen=True, eq=False)
class Expansion:
    """Minus the log marginal likelihood near some `coefficients` and `logs`, less the constants that the loss lacks.

    Attributes:
        value: NaN where only the gradient is known. It may be off by `noise`.
        curvature: The Hessian if `is_exact`, and else a model of it.
        working: Among the coefficients, a curvature that is the same however this was come by.
        slack: Its optimum may be so many nats from the true one.
        information: About the scales, while the coefficients are held.
        df: For each variance, the effective number of its levels.
    """

    coefficients: Array
    logs: Array
    value: float
    gradient: Array
    curvature: Array
    is_exact: bool
    working: Array
    noise: float
    slack: float
    information: Array
    df: Array


class Integrator(ABC):
    """Each call starts from where the last that was accepted ended."""

    levels: Levels

    @property
    @abstractmethod
    def method(self) -> str:
        """For a summary."""

    @abstractmethod
    def at(self, coefficients: Array, logs: Array, slack: float) -> Expansion:
        """It raises `StalledError` outside the domain."""

    def accept(self, found: Expansion) -> None:  # noqa: B027 (most need no such word)
        """The search has moved there."""

    @abstractmethod
    def mode(self, coefficients: Array, logs: Array) -> Solution:
        """With the levels at their conditional modes."""

    def hessian(self, found: Expansion) -> Array:
        """Good enough for standard errors."""
        return found.curvature

    def value(self, found: Expansion, coefficients: Array, logs: Array, nats: float) -> float | None:
        """Within so many `nats`, at the end of the last step from `found`; None if that foretells it as well."""
        return None

    @abstractmethod
    def scores(self, found: Expansion, owners: list[IntArray], count: int) -> Array:
        """The gradient's part in each of `count` clusters. `owners` has, by term, the cluster of each level."""
