"""Why a search found no optimum, in the user's names."""

from collections.abc import Callable, Sequence
from math import inf, isfinite

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.errors import ConvergenceError, NoEstimateError, listed

_RUNAWAY_FACTOR = 1e10


def undetermined(names: Sequence[str], x: Array, loose: BoolArray, advice: str) -> NoEstimateError:
    at_fault = np.array(names)[loose].tolist()
    how = "it moves" if len(at_fault) == 1 else "they move together"
    cause = f"the fit is no worse as {how}, from {shown(at_fault, x[loose])}"
    return NoEstimateError(f"The data do not determine {listed(at_fault)}: {cause}. {advice}", at_fault)


def runaway(names: Sequence[str], x: Array, escaped: BoolArray, advice: str) -> NoEstimateError:
    at_fault = np.array(names)[escaped].tolist()
    cause = f"the fit was still improving at {shown(at_fault, x[escaped])}"
    return NoEstimateError(f"No finite optimum exists for {listed(at_fault)}: {cause}. {advice}", at_fault)


def not_reached(names: Sequence[str], x: Array, advice: str, of: str = "") -> ConvergenceError:
    return ConvergenceError(f"The optimum{of} was not reached; the search ended at {shown(names, x)}. {advice}")


def escaped(value: Callable[[Array], float], start: Array, x: Array, bounds: Sequence[Array]) -> BoolArray:
    """Which parameters have run towards infinity, 0 or a bound, and gained by it."""
    if not isfinite(first := value(start)):
        return np.zeros(len(x), bool)
    far: BoolArray = np.abs(x) > _RUNAWAY_FACTOR * np.where(start == 0, 1, np.abs(start))
    far |= _RUNAWAY_FACTOR**2 * np.abs(x) < np.abs(start)
    for bound in bounds:
        far |= _RUNAWAY_FACTOR * np.abs(x - bound) < np.abs(start - bound)
    # Beside a huge gain, rounding lets the other parameters wander too.
    last = value(x)
    for place in np.flatnonzero(far):
        far[place] = not value(np.where(np.arange(len(x)) == place, start, x)) - last < (first - last) / 100 < inf
    return far


def shown(names: Sequence[str], x: Array) -> str:
    pairs = [f"{name} = {value:.6g}" for name, value in zip(names, x, strict=True)]
    return ", ".join(pairs[:8]) + ", …" * (len(pairs) > 8)
