"""The user's function, checked, and called with one vector of parameters."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from math import prod
from types import FunctionType
from typing import Any, Self

import numpy as np

from maxpost.arrays import EPSILON, Array, floats, refuse_first
from maxpost.errors import InputError, listed
from maxpost.fusion.model.parameters import Parameters
from maxpost.fusion.model.snapshot import snapshot
from maxpost.parametric.diagnosis import shown


class Caller:
    """Passes a vector to a function as its named numbers and arrays.

    Numbers go as Python's floats, which are quicker, once `takes_floats` is set. NumPy's lift float32 to float64.
    """

    def __init__(self, function: Callable[..., Any], shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.function, self.arguments, self.takes_floats = function, tuple(shapes), False
        self._in_order = _first_arguments(function)[: len(shapes)] == self.arguments
        self._parts: list[tuple[int, int, tuple[int, ...]]] | None = None
        if any(shapes.values()):
            ends = np.cumsum([prod(shape) for shape in shapes.values()]).tolist()
            self._parts = list(zip([0, *ends[:-1]], ends, shapes.values(), strict=True))

    def __call__(self, x: Array) -> Any:
        if self._parts is None:
            values: Any = x.tolist() if self.takes_floats else x
        else:
            x = x.copy()  # the function may write to its arrays
            number = x.item if self.takes_floats else x.__getitem__
            values = [x[first:end].reshape(shape) if shape else number(first) for first, end, shape in self._parts]
        if self._in_order:
            return self.function(*values)
        return self.function(**dict(zip(self.arguments, values, strict=True)))

    def first_call(self, x: Array, role: str) -> Any:
        """With the likely mistakes explained."""
        try:
            return self(x)
        except (ArithmeticError, ValueError) as error:
            raise InputError(
                f"At the start, {role} raised {error!r:.200}. Choose a start where it has a value."
            ) from error
        except TypeError:
            try:
                inspect.signature(self.function).bind(**dict.fromkeys(self.arguments))
            except TypeError as mismatch:
                other = ", or as its first argument, with x=" * (role == "model")
                raise InputError(
                    f"{role} is called with the names in start, {listed(self.arguments)}, and no others: "
                    f"{mismatch}. Let it take the data from outside, as in `lambda a, b: f(t, a, b)`{other}."
                ) from None
            except ValueError:  # it has no signature
                pass
            raise


def _first_arguments(function: Callable[..., Any]) -> tuple[str, ...]:
    if isinstance(function, partial) and not function.keywords:
        return _first_arguments(function.func)[len(function.args) :]
    return function.__code__.co_varnames[: function.__code__.co_argcount] if isinstance(function, FunctionType) else ()


class UserFunction:
    """It gives NaN where the function has no value.

    Attributes:
        first: What it returned at the start, as it was returned.
        precision: The rounding of that type.
    """

    def __init__(self, function: Callable[..., Any], parameters: Parameters, role: str) -> None:
        self.parameters, self.start = parameters, parameters.start
        self.call, self._reuses_memory = Caller(function, parameters.shapes), False
        self._no_value: tuple[type[Exception], ...] = (ArithmeticError, ValueError)  # such as math.log(-1)
        with np.errstate(all="ignore"):
            self.first = self.call.first_call(self.start, role)
            values = self.at_start = floats(self.first, f"What {role} returns").copy()
            self.shape, dtype = values.shape, np.asarray(self.first).dtype
            if not np.isfinite(values).all():
                remedy = f"Choose a start where it is finite; it is now {shown(parameters.names, self.start)}."
                refuse_first(values, ~np.isfinite(values), f"At the start, {role}(…)", remedy)
            self.call.takes_floats, is_same = True, False
            with suppress(Exception):  # whatever it may raise, NumPy's floats are known to work
                again = np.asarray(self.call(self.start))
                is_same = again.dtype == dtype and np.array_equal(again, values)
            if not is_same:
                self.call.takes_floats = False
                if not self._is_as_at_start(again := self(self.start)):
                    raise InputError(
                        f"{role} gave two answers for the same parameters. If it draws random numbers, draw them "
                        "once, outside it. If it changes an array in place, let it work on a copy."
                    )
            self._reuses_memory = np.may_share_memory(again, self.first)
        self.precision = max(float(np.finfo(dtype).eps), EPSILON) if dtype.kind == "f" else EPSILON
        self._snapshot = snapshot(function)

    def versions(self) -> Iterator[Self]:
        """Those of the function and its snapshot that give at the start what it gave then.

        They are for places that the user never chose, so there any exception means that it has no value.
        """
        for function in (self.call.function, self._snapshot):
            version = copy(self)
            version.call, version._no_value = copy(self.call), (Exception,)
            version.call.function = function
            if self._is_as_at_start(version(self.start)):
                yield version

    def _is_as_at_start(self, values: Array) -> bool:
        return bool(np.abs(values - self.at_start).max(initial=0) <= 1e-6 * np.abs(self.at_start).max(initial=0))

    def __call__(self, x: Array) -> Array:
        try:
            values = self.call(x)
        except self._no_value:
            return np.full(self.shape, np.nan)
        if type(values) is np.ndarray and values.dtype == np.float64 and values.shape == self.shape:
            return values.copy() if self._reuses_memory else values
        return self._converted(values)

    def number(self, x: Array) -> float:
        """For a function that returns one."""
        try:
            value = self.call(x)
        except self._no_value:
            return np.nan
        return float(value) if isinstance(value, float) else float(self._converted(value).item())

    def _converted(self, returned: object) -> Array:
        values = np.asarray(returned)
        # Another shape is an early `return -np.inf`, or a solver that gave up.
        if values.shape != self.shape or values.dtype.kind == "c":
            return np.full(self.shape, np.nan)
        return np.array(values, float)
