"""What every law can do. A subclass has formulas for values inside its support; the edges are met here."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import Array, floats, generator_for
from maxpost.errors import InputError
from maxpost.laws.special import log_one_minus_exp


class Domain(NamedTuple):
    """The values that a parameter may take: those between the ends, and the ends listed in `limits`."""

    lower: float
    upper: float
    wording: str
    limits: tuple[float, ...] = ()

    def holds(self, value: object) -> bool:
        if isinstance(value, bool) or not isinstance(value, Real):
            return False
        try:
            return self.lower < float(value) < self.upper or value in self.limits
        except OverflowError:
            return False


REAL = Domain(-math.inf, math.inf, "a finite number")
POSITIVE = Domain(0.0, math.inf, "a finite number above 0")
POSITIVE_OR_INFINITE = Domain(0.0, math.inf, "a number above 0", (math.inf,))
NON_NEGATIVE = Domain(0.0, math.inf, "a finite number of at least 0", (0.0,))
PROBABILITY = Domain(0.0, 1.0, "a number from 0 to 1", (0.0, 1.0))


class Law(ABC):
    """A probability distribution with all its parameters stated. Immutable.

    Each method takes a number or an array of any shape, and returns the same shape. NaN gives NaN.

    Attributes:
        name: The law's name as text.
        discrete: Whether it is a law of whole numbers.
        support: Its least and greatest values. Where they move with the parameters, the class has the widest.
        domains: The values that each parameter may take, in the order of the arguments.
    """

    name: ClassVar[str]
    discrete: ClassVar[bool] = False
    support: ClassVar[tuple[float, float]]
    domains: ClassVar[dict[str, Domain]]
    _stated: ClassVar[dict[str, Domain]] = {}  # further arguments, which no fit estimates
    _scipy_name: ClassVar[str] = ""  # where it is not `name`

    def __post_init__(self) -> None:
        for parameter, domain in (self.domains | self._stated).items():
            value = getattr(self, parameter)
            if isinstance(value, np.ndarray) and value.ndim == 0:
                value = value.item()
            if not domain.holds(value):
                raise InputError(f"{type(self).__name__}'s {parameter} must be {domain.wording}; got {value!r}.")
            object.__setattr__(self, parameter, float(value))
        if support := self._own_support():
            object.__setattr__(self, "support", support)

    def _own_support(self) -> tuple[float, float] | None:
        """None for the laws that all have their class's."""
        return None

    def _with(self, values: Iterable[float]) -> Self:
        """The same kind of law, with these values of the parameters that a fit estimates."""
        return type(self)(*values, *(getattr(self, name) for name in self._stated))

    def __repr__(self) -> str:
        stated = (f"{name}={repr(value).removesuffix('.0')}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({', '.join(stated)})"

    @property
    def parameters(self) -> dict[str, float]:
        """The parameters by name, in the order of the arguments."""
        return {name: getattr(self, name) for name in self.domains | self._stated}

    @property
    @abstractmethod
    def expectation(self) -> float:
        """The mean: infinite where it diverges, NaN where it is undefined."""

    @property
    @abstractmethod
    def variance(self) -> float:
        """The variance: infinite where it diverges, NaN where the mean is undefined."""

    @abstractmethod
    def entropy(self) -> float:
        """−E[logpdf], in nats."""

    def logpdf(self, x: ArrayLike) -> Array:
        """The log-density, or for counts the log-probability, in nats. It is −inf outside the support."""
        values = floats(x, "x")
        inside = np.isfinite(values) & (values >= self.support[0]) & (values <= self.support[1])
        if self.discrete:
            inside &= values == np.floor(values)
        return _piecewise(values, inside, self._logpdf, -np.inf, -np.inf)

    def pdf(self, x: ArrayLike) -> Array:
        """The density, or for counts the probability."""
        return _exp(self.logpdf(x))

    def logcdf(self, x: ArrayLike) -> Array:
        """log P(X ≤ x), also where that probability underflows or rounds to 1."""
        return self._tail(x, self._logcdf, -np.inf, 0.0)

    def logsf(self, x: ArrayLike) -> Array:
        """log P(X > x), also where that probability underflows or rounds to 1."""
        return self._tail(x, self._logsf, 0.0, -np.inf)

    def cdf(self, x: ArrayLike) -> Array:
        """P(X ≤ x)."""
        return _exp(self.logcdf(x))

    def sf(self, x: ArrayLike) -> Array:
        """The survival probability P(X > x)."""
        return _exp(self.logsf(x))

    def quantile(self, q: ArrayLike) -> Array:
        """The least x with P(X ≤ x) ≥ q. At q = 0 and 1, the ends of the support."""
        levels = floats(q, "q")
        if (outside := (levels < 0) | (levels > 1)).any():
            raise InputError(f"q must be a probability from 0 to 1, such as 0.95; got {levels[outside][0]:g}.")
        return _piecewise(levels, (levels > 0) & (levels < 1), self._quantile, *self.support, split=0)

    def logpdf_derivatives(self, x: ArrayLike) -> tuple[Array, Array]:
        """The first two derivatives of `logpdf` in x, for x in the support of a continuous law."""
        with np.errstate(all="ignore"):
            first, second = self._derivatives(floats(x, "x"))
        return np.asarray(first)[()], np.asarray(second)[()]

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> Array:
        """`n` independent draws, shape `(n,)`; integers for a law of counts. A seed makes them repeatable."""
        generator = generator_for(n, seed)
        with np.errstate(all="ignore"):
            return self._draw(generator, int(n))

    def to_scipy(self) -> Any:
        """The same law as a frozen `scipy.stats` distribution."""
        from scipy import stats

        return self._in_scipy(stats)

    def _tail(self, x: ArrayLike, formula: Callable[[Array], Array], below: float, above: float) -> Array:
        values = floats(x, "x")
        lowest, highest = self.support
        if self.discrete:
            values, lowest = np.floor(values), lowest - 1
        return _piecewise(values, (values > lowest) & (values < highest), formula, below, above, split=lowest)

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        raise InputError(f"{self!r} is a law of counts, so its log-probability has no derivative in x.")

    @abstractmethod
    def _logpdf(self, x: Array) -> Array: ...

    @abstractmethod
    def _logcdf(self, x: Array) -> Array: ...

    @abstractmethod
    def _logsf(self, x: Array) -> Array: ...

    @abstractmethod
    def _quantile(self, q: Array) -> Array: ...

    @abstractmethod
    def _draw(self, generator: np.random.Generator, n: int) -> Array: ...

    def _in_scipy(self, stats: Any) -> Any:
        return getattr(stats, self._scipy_name or self.name)(*self.parameters.values())


class BoundKind(ABC):
    """Stands in for the class of a law where something is bound to it, such as a threshold. Calling it makes a law."""

    discrete = False
    name: str
    support: tuple[float, float]
    domains: dict[str, Domain]

    @abstractmethod
    def __call__(self, *values: float) -> Law: ...


LawKind = type[Law] | BoundKind


class FromTails(Law):
    """A law with a formula for each log-tail. One that is near 0 keeps its digits by way of the other."""

    @abstractmethod
    def _below(self, x: Array) -> Array: ...

    @abstractmethod
    def _above(self, x: Array) -> Array: ...

    def _logcdf(self, x: Array) -> Array:
        return _from_smaller_tail(x, self._below, self._above)

    def _logsf(self, x: Array) -> Array:
        return _from_smaller_tail(x, self._above, self._below)


def _from_smaller_tail(x: Array, this: Callable[[Array], Array], other: Callable[[Array], Array]) -> Array:
    logarithm = this(x)
    if (close := logarithm > -0.01).any():
        logarithm[close] = log_one_minus_exp(other(x[close]))
    return logarithm


@np.errstate(all="ignore")
def _piecewise(
    x: Array, inside: Any, formula: Callable[[Array], Array], below: float, above: float, split: float = 0.0
) -> Array:
    """The formula, on a flat array of the values inside; elsewhere a constant each side of `split`."""
    if inside.all():
        return formula(x.reshape(-1)).reshape(x.shape)[()]
    result = np.where(x <= split, below, np.where(x > split, above, np.nan))
    if inside.any():
        result[inside] = formula(x[inside])
    return result[()]


@np.errstate(all="ignore")
def _exp(logarithm: Array) -> Array:
    value: Array = np.exp(logarithm)
    return value
