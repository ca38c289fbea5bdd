"""Array types, and the checks of plain arguments that every room shares."""

from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from maxpost.errors import InputError

Array: TypeAlias = NDArray[np.floating[Any]]
IntArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]

EPSILON = float(np.finfo(float).eps)


def checked_level(level: float) -> float:
    """The probability that an interval covers."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    return float(level)


def checked_positive(name: str, value: float) -> float:
    """An argument that must be one finite number above zero."""
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 < value < np.inf):
        raise InputError(f"{name} must be a finite number above 0; got {value!r}.")
    return float(value)
