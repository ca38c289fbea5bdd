"""A model that takes `x`, the places at which it was read, beside its parameters."""

from collections.abc import Callable, Container, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from maxpost.arrays import Array, floats, refuse_first
from maxpost.errors import InputError
from maxpost.fusion.model.parameters import argument_names, named_arguments
from maxpost.fusion.model.snapshot import snapshot


def own_inputs(x: Any, name: str = "x", *, is_fitted: bool = False) -> Any:
    """A copy for the model. Numbers are float64, as in `curve_fit`: a power of an integer overflows in silence."""
    if hasattr(x, "columns"):
        return deepcopy(x)
    if isinstance(x, Mapping):
        return {key: own_inputs(part, f"{name}[{key!r}]", is_fitted=is_fitted) for key, part in x.items()}
    if isinstance(x, tuple) and any(np.ndim(part) for part in x):
        return tuple(own_inputs(part, f"{name}[{place}]", is_fitted=is_fitted) for place, part in enumerate(x))
    try:
        values = np.array(floats(x, name), ndmin=1)
    except InputError:  # times, labels, or whatever else the model understands
        return np.array(x) if hasattr(x, "dtype") else deepcopy(x)
    if is_fitted:
        refuse_first(values, np.isnan(values), name, "Mend it, or leave that reading out.")
    values.flags.writeable = False
    return values


def with_inputs(model: Callable[..., Any], x: Any, parameters: Container[str]) -> Callable[..., Any]:
    """`x` is the first argument, unless that is one of the `parameters`: then it is the one named x."""
    taken = named_arguments(model)
    if not taken or taken[0] not in parameters:
        return partial(model, x)
    if "x" not in taken or "x" in parameters:
        raise InputError(f"With x=, the function's first argument takes it, as in `lambda x, {taken[0]}, …: …`.")
    return partial(model, x=x)


def of_own_arguments(function: Callable[..., Any], everything: Mapping[str, Any]) -> Callable[..., Any]:
    """A function of `everything`, from one that may take only some of it."""
    taken = argument_names(function)
    if taken is None or set(everything) <= set(taken):
        return function
    used = [name for name in everything if name in taken]
    return lambda **named: function(**{name: named[name] for name in used})


class CurveModel:
    """The model and its own `x`, kept for predictions and pictures."""

    def __init__(self, model: object, x: Any) -> None:
        if not callable(model):
            raise InputError("x= goes with a function as model, such as `lambda x, a, b: a * np.exp(-b * x)`.")
        self.x, self.versions = own_inputs(x, is_fitted=True), (model, snapshot(model))
        name = getattr(x, "name", None)
        self.label = name if name and isinstance(name, str) else (*named_arguments(model), "x")[0]

    def along(self, count: int) -> Array | None:
        """`x`, if it is one number or time for each of so many readings."""
        is_line = isinstance(self.x, np.ndarray) and self.x.size == count and self.x.dtype.kind in "fM"
        return self.x.reshape(-1) if is_line else None
