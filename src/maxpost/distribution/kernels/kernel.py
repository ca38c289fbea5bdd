"""The log-likelihood of one law for one set of observations."""

from abc import ABC, abstractmethod
from math import inf, isfinite
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.distribution.data.observations import Observations
from maxpost.distribution.kernels.axes import Axis
from maxpost.laws import Law
from maxpost.laws.base import Domain

_SMALLEST, _LARGEST = 1e-305, 1e305

# "endless": the objective flattens out for ever. "unbounded": it falls without limit.
Trouble = Literal["", "stalled", "endless", "unbounded"]


class Terms(NamedTuple):
    """A log-likelihood, its derivatives in working coordinates, and its rounding error."""

    value: float
    gradient: Array
    hessian: Array
    noise: float

    def plus(self, other: "Terms") -> "Terms":
        value, gradient, hessian, noise = other
        return Terms(self.value + value, self.gradient + gradient, self.hessian + hessian, self.noise + noise)


class Kernel(ABC):
    """Works on vectors of all the law's parameters, with NumPy's warnings off.

    Attributes:
        axes: The working coordinate t of each parameter.
        paired: Whether the derivatives are in (t₀, t₁ − t₀) instead. The parameters of a gamma or beta law
            grow together, and their own Hessian would lose that direction to rounding.
        position: Which parameter moves the law along, where the others shape it.
        rows: How many rows one evaluation costs.
        tolerance: In nats, for a search that only finds a start.
    """

    paired: ClassVar[bool] = False
    position: ClassVar[int] = -1

    axes: tuple[Axis, ...]
    rows: int
    tolerance: float | None = None

    def __init__(self, law: type[Law], data: Observations) -> None:
        self.law, self.data, self.names = law, data, tuple(law.domains)
        self._last: tuple[bytes, Terms] | None = None

    @abstractmethod
    def starts(self, known: Array) -> list[Array]:
        """Places to search from, which keep the entries of `known` that are not NaN."""

    @abstractmethod
    def _terms(self, x: list[float]) -> Terms: ...

    def terms(self, x: Array) -> Terms:
        """The value is −inf where the parameters are not valid. The last place is remembered."""
        last, key = self._last, x.tobytes()
        if last is None or last[0] != key:
            values = x.tolist()
            found = self._terms(values) if self.allows(values) else None
            if found is None or not isfinite(found.value):
                found = Terms(-inf, np.zeros(len(x)), np.zeros((len(x), len(x))), 0.0)
            last = self._last = key, found
        return last[1]

    def allows(self, values: list[float]) -> bool:
        return all(map(is_valid, values, self.law.domains.values()))

    def hopeless(self, x: Array, held: BoolArray) -> Trouble:
        """Why a search that has come here can stop, if it can."""
        return ""

    def expected_information(self, x: Array) -> Array | None:
        """What stands in for the negative Hessian, where that says nothing of the uncertainty."""
        return None

    def reported(self, x: Array) -> Array:
        """`x` as users see it."""
        return np.array([axis.reported(value) for axis, value in zip(self.axes, x.tolist(), strict=True)])

    def law_at(self, x: Array) -> Law:
        return self.law(*self.reported(x).tolist())


def is_valid(value: float, domain: Domain) -> bool:
    """Whether a law can be computed with this value of a parameter."""
    inside = domain.lower + _SMALLEST < value < domain.upper and abs(value) < _LARGEST
    return inside or (value in domain.limits and value < inf)


def filled(known: Array, *guesses: float) -> Array:
    """The known values, and guesses for the others."""
    return np.array([guess if value != value else value for value, guess in zip(known.tolist(), guesses, strict=True)])
