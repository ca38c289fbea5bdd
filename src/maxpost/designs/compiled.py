"""Compiling a loop with numba, which only large problems import."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numba

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    try:
        loop: Callable[Arguments, Result] = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # there is nowhere to write a cache
        loop = numba.njit(**_OPTIONS)(function)
    return loop
