"""The parameters as the user states them: starts, which may be vectors, bounds and fixed values."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import Array, finite_floats, floats
from maxpost.errors import InputError, listed, unknown
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.parametric.vectors import element_names, regrouped, vector_places
from maxpost.priors.forms import JointNormal
from maxpost.priors.multivariate import MultivariateNormal

Start = Mapping[str, ArrayLike] | ArrayLike
Bounds = Mapping[str, tuple[ArrayLike | None, ArrayLike | None]]
Fixed = Mapping[str, ArrayLike] | Iterable[str]


@dataclass(frozen=True, eq=False)
class Parameters:
    """The arguments of a function, laid out in one vector.

    Attributes:
        shapes: Of each argument; () for a number.
        names: Of each entry, such as `w[0]`.
        bounds: Lower and upper, infinite where there is none.
        fixed: NaN for an entry that is estimated.
    """

    shapes: dict[str, tuple[int, ...]]
    names: tuple[str, ...]
    start: Array
    bounds: tuple[Array, Array]
    fixed: Array

    @classmethod
    def of(cls, start: Mapping[str, Array], bounds: object, fixed: object, *, is_started: bool = True) -> Self:
        """Without `is_started`, `start` only gives the names, as for a linear model."""
        if (size := sum(value.size for value in start.values())) > MAX_DENSE_PARAMETERS:
            raise InputError(
                f"start has {size:,} parameters, and the limit is {MAX_DENSE_PARAMETERS:,}, since their covariance is "
                "a dense matrix. For more, use mp.fit with a family of your own."
            )
        shapes = {name: value.shape for name, value in start.items()}
        names = tuple(element for name, shape in shapes.items() for element in element_names(name, shape))
        if len(set(names)) < len(names):
            raise InputError(f"start names a parameter twice, among {listed(names)}. State a vector as a whole.")
        values = np.concatenate([value.ravel() for value in start.values()])
        places = _Places(names, shapes)
        held = _fixed_values(fixed, places, values if is_started else None)
        values, limits = np.where(held == held, held, values), _limits(bounds, places)
        for place in np.flatnonzero(((values < limits[0]) | (values > limits[1])) & (is_started | (held == held))):
            raise InputError(
                f"{'fixed' if held[place] == held[place] else 'start'}[{names[place]!r}] is {values[place]:g}, outside "
                f"its bounds ({limits[0][place]:g}, {limits[1][place]:g}). Move it inside."
            )
        return cls(shapes, names, values, limits, held)

    @property
    def fixed_names(self) -> tuple[str, ...]:
        return tuple(compress(self.names, self.fixed == self.fixed))

    @property
    def box(self) -> tuple[Array, Array]:
        """Where a function may be called: a fixed parameter has both its bounds on its value."""
        lower, upper = (np.where(self.fixed == self.fixed, self.fixed, end) for end in self.bounds)
        return lower, upper


def named_start(start: object, function: Callable[..., Any] | None = None, fixed: object = None) -> dict[str, Array]:
    """From a dict, a Series, or numbers in the order of the function's arguments. `fixed` values need no start."""
    stated = dict(fixed.items()) if hasattr(fixed, "items") else {}
    taken = (function and argument_names(function)) or ()
    if start is not None and function is not None and not hasattr(start, "items"):
        start = _in_order(floats(start, "start"), function, stated)
    if not hasattr(start, "items") or not (named := dict(start.items())):
        raise InputError(
            "start must give a first guess for each of the function's arguments by name, such as "
            "start={'a': 1, 'b': 0.1} for a function of a and b."
        )
    for name in named:
        if not isinstance(name, str):
            raise InputError(f"The keys of start must be names, such as 'a'; got {name!r}.")
    values = regrouped({name: finite_floats(value, f"start[{name!r}]") for name, value in named.items()}, taken)
    for name, value in values.items():
        if not value.size:
            raise InputError(f"start[{name!r}] is empty. Give it at least one number, or leave it out.")
    takes_any = function is not None and argument_names(function) is None
    unstarted = [name for name in stated if name not in values and (name in taken or (takes_any and "[" not in name))]
    if not unstarted:
        return values
    values |= {name: finite_floats(stated[name], f"fixed[{name!r}]") for name in unstarted}
    return {name: values[name] for name in dict.fromkeys([*taken, *values]) if name in values}


def _in_order(numbers: Array, function: Callable[..., Any], fixed: Mapping[str, Any]) -> dict[str, Any] | None:
    every, required = (argument_names(function, required=required) or () for required in (False, True))
    for names in (every, required, *([name for name in each if name not in fixed] for each in (every, required))):
        if len(names) == numbers.size:
            return dict(zip(names, numbers.flat, strict=True))
    free = [name for name in required if name not in fixed]
    return {free[0]: numbers} if len(free) == 1 else None


def start_or_prior(start: object, prior: object, function: Callable[..., Any], fixed: object) -> dict[str, Array]:
    """The start, which an earlier estimate or a multivariate normal law supplies if it is the prior."""
    if start is None and isinstance(prior, MultivariateNormal) and prior.names is None:
        start = prior.mean
    if start is None and isinstance(prior, JointNormal | MultivariateNormal) and prior.names:
        taken = argument_names(function)
        means = regrouped(dict(zip(prior.names, prior.mean, strict=True)), taken or ())
        start = {name: mean for name, mean in means.items() if taken is None or name in taken}
    return named_start(start, function, fixed)


def argument_names(function: Callable[..., Any], *, required: bool = False) -> tuple[str, ...] | None:
    """The names that a function takes, or None if it takes any, or will not say."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL) for parameter in parameters):
        return None
    return tuple(parameter.name for parameter in parameters if not required or parameter.default is parameter.empty)


def named_arguments(function: Callable[..., Any]) -> tuple[str, ...]:
    """Those that a function names, whatever others it takes."""
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        return tuple(each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL))
    return ()


class _Places:
    """Where the entries of a name lie, be it a vector's or a single one's."""

    def __init__(self, names: Sequence[str], shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.names, self._shapes = names, shapes

    def of(self, keys: Iterable[Any], purpose: str) -> dict[str, Sequence[int]]:
        """Whole vectors come first, so that what is said of one entry overrules them."""
        vectors, singles = vector_places(self.names), {name: [place] for place, name in enumerate(self.names)}
        known, keys = {**vectors, **singles}, list(keys)
        for key in keys:
            if not isinstance(key, str) or key not in known:
                raise unknown(f"parameter to {purpose}", key, known)
        return {key: known[key] for key in sorted(keys, key=singles.__contains__)}

    def spread(self, value: object, name: str, count: int) -> Array:
        """One number, or one for each entry. Raises `ValueError` for any other shape."""
        shape = self._shapes.get(name, ())
        return np.broadcast_to(floats(value, name), shape if prod(shape) == count else count).ravel()


def _fixed_values(fixed: object, places: _Places, start: Array | None) -> Array:
    values = np.full(len(places.names), np.nan)
    if fixed is None:
        return values
    example = f"such as fixed={{{places.names[0]!r}: 1}}"
    if hasattr(fixed, "items"):
        stated = dict(fixed.items())
        for name, own in places.of(stated, "fix").items():
            value = finite_floats(stated[name], f"fixed[{name!r}]")
            try:
                values[own] = places.spread(value, name, len(own))
            except ValueError:
                raise InputError(f"fixed[{name!r}] has shape {value.shape}. Match its start, or give one.") from None
    elif isinstance(fixed, Iterable) and start is not None:
        for own in places.of([fixed] if isinstance(fixed, str) else fixed, "fix").values():
            values[own] = start[own]
    else:
        raise InputError(f"fixed must be a dict of values by name, {example}, or names to hold at their start.")
    if (values == values).all():
        raise InputError("Every parameter is fixed, so there is nothing to estimate. Leave one out of fixed.")
    return values


def _limits(bounds: Any, places: _Places) -> tuple[Array, Array]:
    lower, upper = np.array([[-np.inf], [np.inf]]).repeat(len(places.names), axis=1)
    if bounds is None:
        return lower, upper
    example = f"such as bounds={{{places.names[0]!r}: (0, None)}}"
    if not isinstance(bounds, Mapping):
        raise InputError(f"bounds must be a dict of (lower, upper) by name, {example}.")
    for name, own in places.of(bounds, "bound").items():
        try:
            low, high = pair = bounds[name]
            lower[own] = -np.inf if low is None else places.spread(low, name, len(own))
            upper[own] = np.inf if high is None else places.spread(high, name, len(own))
        except (TypeError, ValueError):
            raise InputError(f"bounds[{name!r}] must be (lower, upper), {example}; got {bounds[name]!r:.60}.") from None
        if not (lower[own] < upper[own]).all():
            raise InputError(
                f"bounds[{name!r}] is {pair!r:.60}, but lower must be less than upper. To hold a parameter, use fixed=."
            )
    return lower, upper
