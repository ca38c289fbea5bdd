"""The user's numbers, starts, bounds and functions, checked."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from types import FunctionType
from typing import Any, Self

import numpy as np

from maxpost.arrays import EPSILON, Array, finite_floats, floats, refuse_first
from maxpost.errors import InputError, listed, unknown
from maxpost.fusion.model.snapshot import snapshot
from maxpost.priors.forms import JointNormal
from maxpost.priors.multivariate import MultivariateNormal

Bounds = Mapping[str, tuple[float | None, float | None]]


def named_start(start: object, function: Callable[..., Any] | None = None) -> dict[str, float]:
    """A dict, a Series, or numbers in the order of the function's arguments."""
    if start is not None and function is not None and not hasattr(start, "items"):
        numbers = floats(start, "start").reshape(-1)
        names = argument_names(function) or ()
        if len(names) > len(numbers):
            names = argument_names(function, required=True) or ()
        start = dict(zip(names, numbers, strict=True)) if len(names) == len(numbers) else None
    if not hasattr(start, "items") or not (named := dict(start.items())):
        raise InputError(
            "start must give a first guess for each of the function's arguments by name, such as "
            "start={'a': 1, 'b': 0.1} for a function of a and b."
        )
    for name, value in named.items():
        if not isinstance(name, str):
            raise InputError(f"The keys of start must be names, such as 'a'; got {name!r}.")
        if finite_floats(value, f"start[{name!r}]").size != 1:
            raise InputError(f"start[{name!r}] must be one number. Give each parameter a name of its own.")
    return {name: float(np.asarray(value).item()) for name, value in named.items()}


def start_or_prior(start: object, prior: object, function: Callable[..., Any]) -> dict[str, float]:
    """The start, which an earlier estimate or a multivariate normal law supplies if it is the prior."""
    if start is None and isinstance(prior, MultivariateNormal) and prior.names is None:
        start = prior.mean
    if start is None and isinstance(prior, JointNormal | MultivariateNormal) and prior.names:
        taken = argument_names(function) or prior.names
        start = {name: mean for name, mean in zip(prior.names, prior.mean, strict=True) if name in taken}
    return named_start(start, function)


def argument_names(function: Callable[..., Any], *, required: bool = False) -> tuple[str, ...] | None:
    """The names that a function takes, or None if it takes any, or will not say."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL) for parameter in parameters):
        return None
    return tuple(parameter.name for parameter in parameters if not required or parameter.default is parameter.empty)


def checked_bounds(bounds: object, names: Sequence[str], start: Mapping[str, float]) -> tuple[Array, Array]:
    """Lower and upper bounds in the order of `names`, infinite where there is none."""
    limits = np.array([[-np.inf], [np.inf]]).repeat(len(names), axis=1)
    if bounds is None:
        return limits[0], limits[1]
    example = f"such as bounds={{{names[0]!r}: (0, None)}}"
    if not isinstance(bounds, Mapping):
        raise InputError(f"bounds must be a dict of (lower, upper) by name, {example}.")
    for name, pair in bounds.items():
        if name not in names:
            raise unknown("parameter to bound", name, names)
        try:
            low, high = pair
            low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
        except (TypeError, ValueError):
            raise InputError(f"bounds[{name!r}] must be (lower, upper), {example}; got {pair!r:.60}.") from None
        if not low < high:
            raise InputError(
                f"bounds[{name!r}] is {pair!r}, but lower must be less than upper. To hold a parameter "
                "fixed, write its value into the model."
            )
        if name in start and not low <= start[name] <= high:
            raise InputError(f"start[{name!r}] is {start[name]:g}, outside its bounds {pair!r}. Move it inside.")
        limits[:, names.index(name)] = low, high
    return limits[0], limits[1]


class UserFunction:
    """A function of named numbers, called with a vector. It gives NaN where the function has no value.

    The arguments are Python's floats, which are quicker, unless NumPy's give another answer: they lift
    float32 arithmetic to float64.

    Attributes:
        first: What it returned at the start, as it was returned.
        precision: The rounding of that type.
    """

    def __init__(self, function: Callable[..., Any], start: Mapping[str, float], role: str) -> None:
        self._function, self.names, self._role = function, tuple(start), role
        code = function.__code__ if isinstance(function, FunctionType) else None
        self._in_order = code is not None and code.co_varnames[: code.co_argcount] == self.names
        self._reuses_memory = self._takes_floats = False
        self._no_value: tuple[type[Exception], ...] = (ArithmeticError, ValueError)  # such as math.log(-1)
        self.start = np.array(list(start.values()))
        with np.errstate(all="ignore"):
            self.first = self._first_call()
            values = self._at_start = floats(self.first, f"What {role} returns").copy()
            self.shape = values.shape
            if not np.isfinite(values).all():
                remedy = f"Choose a start where it is finite; it is now {dict(start)}."
                refuse_first(values, ~np.isfinite(values), f"At the start, {role}(…)", remedy)
            again = self(self.start)
            self._reuses_memory = np.may_share_memory(again, self.first)
            if not self._is_as_at_start(again):
                raise InputError(
                    f"{role} gave two answers for the same parameters. If it draws random numbers, draw them "
                    "once, outside it. If it changes an array in place, let it work on a copy."
                )
            dtype = np.asarray(self.first).dtype
            with suppress(Exception):  # whatever it may raise, NumPy's floats are known to work
                plain = np.asarray(function(**start))
                self._takes_floats = plain.dtype == dtype and np.array_equal(plain, values)
        self.precision = max(float(np.finfo(dtype).eps), EPSILON) if dtype.kind == "f" else EPSILON
        self._snapshot = snapshot(function)

    def versions(self) -> Iterator[Self]:
        """Those of the function and its snapshot that give at the start what it gave then.

        They are for places that the user never chose, so there any exception means that it has no value.
        """
        for function in (self._function, self._snapshot):
            version = copy(self)
            version._function, version._no_value = function, (Exception,)
            if self._is_as_at_start(version(self.start)):
                yield version

    def _is_as_at_start(self, values: Array) -> bool:
        return bool(np.abs(values - self._at_start).max(initial=0) <= 1e-6 * np.abs(self._at_start).max(initial=0))

    def __call__(self, x: Array) -> Array:
        numbers = x.tolist() if self._takes_floats else x
        try:
            if self._in_order:
                values = self._function(*numbers)
            else:
                values = self._function(**dict(zip(self.names, numbers, strict=True)))
        except self._no_value:
            return np.full(self.shape, np.nan)
        if type(values) is np.ndarray and values.dtype == np.float64 and values.shape == self.shape:
            return values.copy() if self._reuses_memory else values
        values = np.asarray(values)
        # Another shape is an early `return -np.inf`, or a solver that gave up.
        if values.shape != self.shape or values.dtype.kind == "c":
            return np.full(self.shape, np.nan)
        return np.array(values, float)

    def _first_call(self) -> Any:
        arguments = dict(zip(self.names, self.start, strict=True))
        try:
            return self._function(**arguments)
        except (ArithmeticError, ValueError) as error:
            raise InputError(
                f"At the start, {self._role} raised {error!r:.200}. Choose a start where it has a value."
            ) from error
        except TypeError:
            try:
                inspect.signature(self._function).bind(**arguments)
            except TypeError as mismatch:
                raise InputError(
                    f"{self._role} is called with the names in start, {listed(self.names)}, and no others: "
                    f"{mismatch}. Let it take the data from outside, as in `lambda a, b: f(t, a, b)`."
                ) from None
            except ValueError:  # it has no signature
                pass
            raise
