"""Working coordinates: each parameter as a function of an unbounded t, in which a step of 1 is a large one.

In them the ridges of a likelihood are nearly straight, and units do not matter.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import asinh, copysign, cosh, exp, hypot, inf, log, sinh, sqrt

INFINITE = 1e30
"""Stands for an infinite df or theta inside the search."""

# A search towards a level optimum at 0 stops well short of it, so 0 is tried from this many times `rare`.
_NEARLY = 100
_LARGEST_LOG = 709.0


class Axis(ABC):
    lower, upper = 0.0, inf

    @abstractmethod
    def place(self, value: float) -> float:
        """t."""

    @abstractmethod
    def moved(self, value: float, step: float) -> float:
        """The value at t + step. It is infinite where it overflows."""

    @abstractmethod
    def derivatives(self, value: float) -> tuple[float, float]:
        """The first two derivatives of the value in t."""

    def log_reference(self, value: float) -> float:
        """The log-density in t of the reference prior: flat in a location, and in the logarithm of a size."""
        return 0.0

    def distance(self, origin: float, value: float) -> float:
        """The step in t that, at the rate of `value`, spans the way from `origin`, which may be an end."""
        return (value - origin) / self.derivatives(value)[0]

    def side(self, value: float, step: float) -> float:
        """−1 where the step has passed a fold in the axis."""
        return 1.0

    def limit(self, value: float) -> float | None:
        """The end of the axis, if the law exists there and `value` has nearly reached it."""
        return None

    def inside(self, value: float) -> float:
        """`value`, or if it is at an end, one from which a search can leave that end."""
        return value

    def reported(self, value: float) -> float:
        """`value` as users see it."""
        return value


@dataclass(frozen=True)
class LogAxis(Axis):
    """t = log(value). `rare` is a small value, for a parameter that may be 0."""

    rare: float = 0.0

    def place(self, value: float) -> float:
        return log(value)

    def moved(self, value: float, step: float) -> float:
        return value * _exp(step)

    def derivatives(self, value: float) -> tuple[float, float]:
        return value, value

    def limit(self, value: float) -> float | None:
        return 0.0 if value < _NEARLY * self.rare else None

    def inside(self, value: float) -> float:
        return value or self.rare


@dataclass(frozen=True)
class LogitAxis(Axis):
    """t = log(p / (1 − p)). `rare` is a small probability."""

    rare: float
    upper = 1.0

    def place(self, value: float) -> float:
        return log(value / (1 - value))

    def moved(self, value: float, step: float) -> float:
        return value / (value + (1 - value) * _exp(-step)) if step else value

    def derivatives(self, value: float) -> tuple[float, float]:
        return value * (1 - value), value * (1 - value) * (1 - 2 * value)

    def limit(self, value: float) -> float | None:
        return float(value > 0.5) if min(value, 1 - value) < _NEARLY * self.rare + 1e-15 else None

    def inside(self, value: float) -> float:
        return value if 0 < value < 1 else abs(value - max(self.rare, 1e-12))


@dataclass(frozen=True)
class SinhAxis(Axis):
    """value = centre + unit·sinh t: linear near the data, logarithmic far from them."""

    centre: float
    unit: float
    lower = -inf

    def place(self, value: float) -> float:
        return asinh((value - self.centre) / self.unit)

    def moved(self, value: float, step: float) -> float:
        return value + self.shift(value, step)

    def shift(self, value: float, step: float) -> float:
        middle = self.place(value) + step / 2
        if max(abs(middle), abs(step) / 2) > _LARGEST_LOG:
            return copysign(inf, step)
        return 2 * self.unit * cosh(middle) * sinh(step / 2)

    def derivatives(self, value: float) -> tuple[float, float]:
        return hypot(self.unit, value - self.centre), value - self.centre

    def log_reference(self, value: float) -> float:
        return log(self.derivatives(value)[0])


@dataclass(frozen=True)
class LogSinhAxis(Axis):
    """log(value) lies on the axis `logarithm`."""

    logarithm: SinhAxis

    def place(self, value: float) -> float:
        return self.logarithm.place(log(value))

    def moved(self, value: float, step: float) -> float:
        return value * _exp(self.logarithm.shift(log(value), step))

    def derivatives(self, value: float) -> tuple[float, float]:
        first, second = self.logarithm.derivatives(log(value))
        return value * first, value * (second + first * first)

    def log_reference(self, value: float) -> float:
        return self.logarithm.log_reference(log(value))


@dataclass(frozen=True)
class ReciprocalAxis(Axis):
    """value = unit / sinh² t. An infinite value is the ordinary point t = 0, about which all is even."""

    unit: float
    upper = INFINITE

    def place(self, value: float) -> float:
        return asinh(sqrt(self.unit / value))

    def moved(self, value: float, step: float) -> float:
        root = sinh(min(abs(self.place(value) + step), _LARGEST_LOG))
        return self.unit / max(root * root, self.unit / INFINITE) if step else value

    def derivatives(self, value: float) -> tuple[float, float]:
        ratio = value / self.unit
        return -2 * value * sqrt(1 + ratio), value * (4 + 6 * ratio)

    def distance(self, origin: float, value: float) -> float:
        """In the reciprocal, in which the objective is smooth at infinity."""
        return value * (value / origin - 1) / self.derivatives(value)[0]

    def side(self, value: float, step: float) -> float:
        return -1.0 if self.place(value) + step < 0 else 1.0

    def limit(self, value: float) -> float | None:
        return INFINITE if value > 1e3 * self.unit else None

    def inside(self, value: float) -> float:
        return value if value < 1e8 * self.unit else 100 * self.unit

    def reported(self, value: float) -> float:
        return inf if value >= INFINITE * (1 - 1e-9) else value


def _exp(t: float) -> float:
    return exp(t) if t < _LARGEST_LOG else inf
