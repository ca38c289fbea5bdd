"""A function together with the variables around it, as they are now."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

# A larger array is shared, since the function may read only a row of it, in each of a thousand fits.
_MOST_COPIED = 10_000
_MOST_NESTED = 3


def snapshot(function: Callable[..., Any], depth: int = _MOST_NESTED) -> Callable[..., Any]:
    """A copy that no later assignment reaches, such as a loop's, and no change to a small array that it names.

    It may still see changes inside other objects, so callers check its answers.
    """

    def kept(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.copy() if value.size <= _MOST_COPIED else value
        is_helper = isinstance(value, FunctionType) and value.__module__ == function.__module__
        return snapshot(value, depth - 1) if is_helper and depth else value

    if isinstance(function, partial):
        keywords = {name: kept(value) for name, value in function.keywords.items()}
        return partial(snapshot(function.func, depth), *map(kept, function.args), **keywords)
    if not isinstance(function, FunctionType):
        return function
    code, around = function.__code__, function.__globals__
    names = {name: kept(around[name]) for name in ("__builtins__", *_names(code)) if name in around}
    cells = tuple(CellType() for _ in code.co_freevars)
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that has no value yet
            cell.cell_contents = kept(original.cell_contents)
    copy = FunctionType(code, names, function.__name__, tuple(map(kept, function.__defaults__ or ())), cells)
    copy.__kwdefaults__ = {name: kept(value) for name, value in (function.__kwdefaults__ or {}).items()}
    return copy


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
