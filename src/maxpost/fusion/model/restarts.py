"""Other starts for a user's function, spread evenly and without chance."""

from contextlib import suppress
from itertools import combinations

import numpy as np

from maxpost.arrays import Array
from maxpost.parametric.likelihood import ParametricPosterior


def scattered(start: Array, lower: Array, upper: Array, count: int, decades: float) -> Array:
    """Starts across each pair of bounds, or at multiples of the start's distance from its bound or 0."""
    # Multiples of irrational numbers fill the cube evenly.
    ratio = 2.0
    for _ in range(20):
        ratio = (1 + ratio) ** (1 / (len(start) + 1))
    shares = (0.5 + np.outer(np.arange(1, count + 1), ratio ** -np.arange(1.0, len(start) + 1))) % 1
    anchor = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 0))
    inward = np.where(np.isfinite(lower), 1, np.where(np.isfinite(upper), -1, 1 - 2 * (np.arange(count)[:, None] % 2)))
    reach = decades * np.arange(1, count + 1)[:, None] / count
    multiples = anchor + np.where(start == anchor, inward, start - anchor) * 10 ** (reach * (2 * shares - 1))
    across = np.isfinite(upper - lower) & (np.arange(count)[:, None] % 2 == 0)
    return np.clip(np.where(across, lower + shares * (upper - lower), multiples), lower, upper)


def with_signs(objective: ParametricPosterior, x: Array, start: Array) -> Array:
    """`x` with the start's signs, where that changes nothing: as for a width that is only ever squared."""
    crossed = np.flatnonzero(x * start < 0)
    if not len(crossed):
        return x
    here = objective.at(x)
    pairs = combinations(crossed, 2) if len(crossed) <= 8 else ()
    for group in (crossed, *crossed[:, None], *map(np.array, pairs)):
        mirrored = x.copy()
        mirrored[group] = np.copysign(x[group], start[group])
        if objective.at(objective.projected(mirrored)).value == here.value:
            x = objective.projected(mirrored)
    return x


def lowest(starts: Array, objective: ParametricPosterior, count: int, ceiling: float = np.inf) -> list[Array]:
    """The `count` starts of least value, among those under the ceiling."""
    values = np.full(len(starts), np.inf)
    for place, start in enumerate(starts):
        with suppress(Exception):  # the user never chose this place, so a failure here is not theirs to see
            values[place] = objective.at(objective.projected(start)).value
    return [starts[place] for place in np.argsort(values, kind="stable")[:count] if values[place] < ceiling]
