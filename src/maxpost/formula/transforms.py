"""Transforms that learn from the data. Each learns from sums over chunks, so weights count as rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebpts1, chebvander

from maxpost.arrays import EPSILON, Array
from maxpost.designs.sources import Least
from maxpost.errors import InputError, listed
from maxpost.formula import limits
from maxpost.formula.quantiles import Lesson, distinct_quantiles, row_quantiles
from maxpost.threads import map_threads

State: TypeAlias = dict[str, list[float]]

_BASIS_CELLS_IN_CACHE = 2**17
_EXTRAPOLATIONS = "linear", "raise", "extend", "clip", "zero"


class Transform(ABC):
    """Errors raised here complete a sentence that starts "In <the call>, "."""

    arguments: ClassVar[tuple[str, ...]] = ()
    """The options that follow the column, in order."""

    @property
    def fields(self) -> Sequence[int] | None:
        """What the columns are called, where there may be several."""
        return None

    @property
    def spans_intercept(self) -> bool:
        return False

    @property
    @abstractmethod
    def state_sizes(self) -> dict[str, int]: ...

    @abstractmethod
    def learn(self) -> Lesson[State]: ...

    @abstractmethod
    def apply(self, x: Array, state: State) -> Array: ...

    @abstractmethod
    def slope(self, x: Array, state: State) -> Array:
        """The derivative of `apply`."""

    @property
    def has_slope(self) -> bool:
        """Whether it is more than a row of steps."""
        return True

    def domain(self, state: State) -> tuple[float, float]:
        return -np.inf, np.inf


@dataclass(frozen=True)
class Scale(Transform):
    """(x − mean) / standard deviation."""

    center: bool | float = True
    scale: bool | float = True
    ddof: float = 1
    arguments: ClassVar[tuple[str, ...]] = "center", "scale", "ddof"

    def __post_init__(self) -> None:
        _check_numbers(center=self.center, scale=self.scale, ddof=self.ddof)

    @property
    def state_sizes(self) -> dict[str, int]:
        return {"centre": 1, "spread": 1}

    def learn(self) -> Lesson[State]:
        count, mean, low, high = yield from _overview()
        centre = mean if self.center is True else float(self.center)
        spread = 1.0 if self.scale is False else float(self.scale)
        if self.scale is True:
            if low == high == centre or count <= self.ddof:
                raise InputError("there is no spread: the column is constant, or the weights sum to 1 or less.")
            reach = max(high - centre, centre - low)
            (squares,) = yield lambda x, weights: (weights @ np.square((x - centre) / reach),)
            spread = reach * float(np.sqrt(squares / (count - self.ddof)))
        return {"centre": [centre], "spread": [spread]}

    def apply(self, x: Array, state: State) -> Array:
        return (x - state["centre"][0]) / state["spread"][0]

    def slope(self, x: Array, state: State) -> Array:
        return np.full(len(x), 1 / state["spread"][0])


@dataclass(frozen=True)
class Center(Scale):
    scale: bool | float = False
    arguments = ()


@dataclass(frozen=True)
class Polynomial(Transform):
    """Polynomials that are orthonormal over the data, by the three-term recurrence."""

    degree: int = 1
    raw: bool = False
    arguments = "degree", "raw"

    def __post_init__(self) -> None:
        _check_count("degree", self.degree, 1, limits.DEGREE)
        _check_flag("raw", self.raw)

    @property
    def fields(self) -> Sequence[int]:
        return range(self.degree) if self.raw else range(1, self.degree + 1)

    @property
    def state_sizes(self) -> dict[str, int]:
        return {} if self.raw else {"centre": 1, "spread": 1, "shifts": self.degree, "norms": self.degree + 1}

    def learn(self) -> Lesson[State]:
        if self.raw:
            return {}
        _, mean, low, high = yield from _overview()
        state = {"centre": [mean], "spread": [high - low or 1.0], "shifts": [], "norms": []}
        for degree in range(self.degree + 1):
            squares, moment = yield partial(self._next_sums, {**state, "norms": [*state["norms"], 1.0]})
            if degree and squares < (1e3 * EPSILON) ** 2:
                raise InputError(f"the degree must be less than the number of distinct values, {degree}.")
            state["norms"] = [*state["norms"], float(np.sqrt(squares))]
            if degree < self.degree:
                state["shifts"] = [*state["shifts"], float(moment / squares)]
        return state

    def apply(self, x: Array, state: State) -> Array:
        if self.raw:
            return np.array([x**power for power in range(1, self.degree + 1)]).T
        return self._recurrence(x, state)[1:].T

    def slope(self, x: Array, state: State) -> Array:
        if self.raw:
            return np.array([power * x ** (power - 1) for power in range(1, self.degree + 1)]).T
        z, norms, values = (x - state["centre"][0]) / state["spread"][0], state["norms"], self._recurrence(x, state)
        slopes = np.zeros(values.shape)
        for k, shift in enumerate(state["shifts"]):
            slopes[k + 1] = (values[k] + (z - shift) * slopes[k] - norms[k] * slopes[k - 1]) / norms[k + 1]
        return np.asarray(slopes[1:].T / state["spread"][0])

    def _next_sums(self, state: State, x: Array, weights: Array) -> tuple[Any, Any]:
        squares = weights * np.square(self._recurrence(x, state)[-1])
        return squares.sum(), squares @ ((x - state["centre"][0]) / state["spread"][0])

    @staticmethod
    def _recurrence(x: Array, state: State) -> Array:
        z, norms = (x - state["centre"][0]) / state["spread"][0], state["norms"]
        values = np.full((len(norms), len(x)), 1 / np.float64(norms[0]))
        for k, shift in enumerate(state["shifts"]):
            values[k + 1] = ((z - shift) * values[k] - (norms[k] * values[k - 1] if k else 0)) / norms[k + 1]
        return values


@dataclass(frozen=True)
class _Spline(Transform):
    """The knots are learned here, and formulaic computes the basis on them."""

    df: int | None = None
    knots: tuple[float, ...] | None = None
    lower_bound: float | None = None
    upper_bound: float | None = None
    extrapolation: str = "linear"

    def __post_init__(self) -> None:
        if self.df is not None and self.knots is not None:
            raise InputError("give df or knots, not both.")
        if self.knots is not None and not isinstance(self.knots, tuple):
            raise InputError("knots must be a list of numbers.")
        _check_count("the number of knots", len(self.knots or ()), 0, limits.BASIS_COLUMNS)
        for knot in self.knots or ():
            _check_numbers(knots=knot)
        for name in ("lower_bound", "upper_bound"):
            if getattr(self, name) is not None:
                _check_numbers(**{name: getattr(self, name)})
        if self.extrapolation not in _EXTRAPOLATIONS:
            raise InputError(f"extrapolation must be one of {listed(_EXTRAPOLATIONS)}.")

    @property
    @abstractmethod
    def _n_inner_knots(self) -> int: ...

    @property
    def state_sizes(self) -> dict[str, int]:
        return {"knots": self._n_inner_knots + 2}

    def domain(self, state: State) -> tuple[float, float]:
        return (state["knots"][0], state["knots"][-1]) if self.extrapolation == "raise" else (-np.inf, np.inf)

    def slope(self, x: Array, state: State) -> Array:
        """Between two knots, and beyond each bound, a column is the polynomial through its values at a few points."""
        knots = np.unique(state["knots"])
        edges = np.r_[2 * knots[0] - knots[-1], knots, 2 * knots[-1] - knots[0]]
        middles, reaches, points = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2, chebpts1(self._degree + 1)
        values = self.apply((middles + reaches * points[:, None]).ravel(), state).reshape(len(points), len(middles), -1)
        series = chebder(np.tensordot(np.linalg.inv(chebvander(points, self._degree)), values, 1)) / reaches[:, None]
        if self.extrapolation != "extend":  # far out, the rounding of the higher terms would grow
            series[1:, [0, -1]] = 0
        cells = knots.searchsorted(x, "right") - (x == knots[-1])
        powers = chebvander((x - middles[cells]) / reaches[cells], len(series) - 1)
        return np.asarray(sum(own[cells] * power[:, None] for own, power in zip(series, powers.T, strict=True)))

    @property
    def _degree(self) -> int:
        return 3

    @property
    def has_slope(self) -> bool:
        return self._degree > 0

    def _learn_knots(self, quantiles: Callable[[Array, float, float], Lesson[Array]]) -> Lesson[list[float]]:
        _, _, low, high = yield from _overview()
        low = low if self.lower_bound is None else float(self.lower_bound)
        high = high if self.upper_bound is None else float(self.upper_bound)
        if low >= high:
            raise InputError("the column must vary, and the lower bound must be below the upper one.")
        inner: Any = sorted(self.knots or ())
        if self.knots is None and self._n_inner_knots:
            inner = yield from quantiles(np.linspace(0, 1, self._n_inner_knots + 2)[1:-1], low, high)
        elif inner and not low <= inner[0] <= inner[-1] <= high:
            raise InputError(f"the knots must lie within the bounds, {low:g} and {high:g}.")
        return [low, *map(float, inner), high]

    def _basis(self, function: Any, x: Array, knots: list[float], width: int, linear: str, **options: Any) -> Array:
        """`linear` is the extrapolation of formulaic's from which the subclass makes a straight line."""
        basis = np.empty((width, len(x)))
        length = max(_BASIS_CELLS_IN_CACHE // len(knots), 4096)
        options.update(knots=knots[1:-1], lower_bound=knots[0], upper_bound=knots[-1])
        # Under "raise", values outside the domain were refused before, with their row.
        options["extrapolation"] = {"raise": "clip", "linear": linear}.get(self.extrapolation, self.extrapolation)

        def fill(start: int) -> None:
            rows = slice(start, start + length)
            basis[:, rows] = list(function(x[rows], **options, _state={}).values())

        map_threads(fill, range(0, len(x), length))
        return basis.T


@dataclass(frozen=True)
class BasisSpline(_Spline):
    """B-splines, with knots at quantiles of the rows."""

    degree: int = 3
    include_intercept: bool = False
    arguments = "df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound", "extrapolation"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_count("degree", self.degree, 0 if self.df or self.knots else 1, limits.DEGREE)
        _check_flag("include_intercept", self.include_intercept)
        if self.df is not None:
            _check_count("df", self.df, max(self.degree + self.include_intercept, 1), limits.BASIS_COLUMNS)

    @property
    def _n_inner_knots(self) -> int:
        return len(self.knots or ()) if self.df is None else self.df - self.degree - self.include_intercept

    @property
    def fields(self) -> Sequence[int]:
        return range(not self.include_intercept, self._n_inner_knots + self.degree + 1)

    @property
    def spans_intercept(self) -> bool:
        return self.include_intercept

    @property
    def _degree(self) -> int:
        return self.degree

    def learn(self) -> Lesson[State]:
        return {"knots": (yield from self._learn_knots(row_quantiles))}

    def apply(self, x: Array, state: State) -> Array:
        from formulaic.transforms import basis_spline

        knots, options = state["knots"], {"degree": self.degree, "include_intercept": self.include_intercept}
        basis = self._basis(basis_spline, x, knots, len(self.fields), "clip", **options)
        if self.extrapolation == "linear" and self.degree and (x.min() < knots[0] or x.max() > knots[-1]):
            basis += np.column_stack([np.maximum(knots[0] - x, 0), np.maximum(x - knots[-1], 0)]) @ self._slopes(knots)
        return basis

    def _slopes(self, knots: list[float]) -> Array:
        """Outward, at both bounds. There one B-spline is 1, and only its neighbour has a slope too."""
        slopes = np.zeros((2, self.fields[-1] + 1))
        for inward, columns in ((knots, slopes[0]), (knots[::-1], slopes[1, ::-1])):
            at = inward.count(inward[0])  # more than 1 where many rows tie at the bound
            columns[at - 1 : at + 1] = np.array([1, -1]) * self.degree / abs(inward[at] - inward[0])
        return slopes[:, self.fields[0] :]


@dataclass(frozen=True)
class NaturalSpline(_Spline):
    """Natural cubic splines, with knots at quantiles of the distinct values."""

    constraints: str | None = None
    arguments = "df", "knots", "lower_bound", "upper_bound", "constraints", "extrapolation"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.constraints not in (None, "center"):
            raise InputError("constraints can only be 'center'.")
        if not self.knots:
            _check_count("df", self.df, 3 - self._centred, limits.BASIS_COLUMNS)

    @property
    def _centred(self) -> bool:
        return self.constraints is not None

    @property
    def _n_inner_knots(self) -> int:
        return len(self.knots or ()) if self.df is None else self.df - 2 + self._centred

    @property
    def fields(self) -> Sequence[int]:
        return range(1, self._n_inner_knots + 3 - self._centred)

    @property
    def state_sizes(self) -> dict[str, int]:
        return dict.fromkeys(("knots", "means")[: 1 + self._centred], self._n_inner_knots + 2)

    def learn(self) -> Lesson[State]:
        knots = yield from self._learn_knots(distinct_quantiles)
        if len(set(knots)) < len(knots):
            raise InputError("the knots must differ from each other and from the bounds.")
        if not self._centred:
            return {"knots": knots}
        count, sums = yield lambda x, weights: (weights.sum(), weights @ self.apply(x, {"knots": knots}))
        return {"knots": knots, "means": (sums / count).tolist()}

    def apply(self, x: Array, state: State) -> Array:
        from formulaic.transforms import natural_cubic_spline

        means = np.array(state["means"]) if "means" in state else None
        width = len(state["knots"]) - (means is not None)
        return self._basis(natural_cubic_spline, x, state["knots"], width, "extend", constraints=means)


TRANSFORMS: dict[str, type[Transform]] = {
    "center": Center,
    "scale": Scale,
    "poly": Polynomial,
    "bs": BasisSpline,
    "cr": NaturalSpline,
}


def _overview() -> Lesson[tuple[float, float, float, float]]:
    """The count, mean, least and greatest value."""
    count, total, ends = yield lambda x, weights: (weights.sum(), weights @ x, Least([x.min(), -x.max()]))
    low, high = float(ends.value[0]), -float(ends.value[1])
    return float(count), float(np.clip(total / count, low, high)), low, high


def _check_numbers(**options: object) -> None:
    for name, value in options.items():
        if not (isinstance(value, int | float) and np.isfinite(float(value))):
            raise InputError(f"{name} must be a finite number; got {value!r:.40}.")


def _check_count(name: str, value: object, least: int, most: int) -> None:
    if not (type(value) is int and least <= value <= most):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}; got {value!r:.40}.")


def _check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False; got {value!r:.40}.")
