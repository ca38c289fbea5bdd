"""Exact quantiles of values that come in chunks, without holding them all.

A lesson is a generator. It yields a question, which is a function of one chunk's values and weights, and is
sent the sum of the answers over all chunks. Its return value is what it learned.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.sources import Least
from maxpost.errors import InputError

Learnt = TypeVar("Learnt")
Question: TypeAlias = Callable[[Array, Array], tuple[Any, ...]]
Lesson: TypeAlias = Generator[Question, Any, Learnt]

_STRETCHES = 1024
DISTINCT_HELD = 2_000_000
_MILESTONE_SPACING = 1024


def row_quantiles(shares: Array, low: float, high: float) -> Lesson[Array]:
    """`np.quantile` of the values from low to high, each repeated as its weight says, in two passes.

    Where a weight is below 1, the least weight counts as one row.
    """
    stretches, least_weight = yield partial(_stretches, low, high)
    starts, ends, masses = np.concatenate(stretches, axis=1)
    if not len(masses):
        raise InputError("no value lies between the bounds.")
    unit = min(1.0, least_weight.value)
    positions = shares * (masses.sum() / unit - 1)
    ranks = np.floor(positions)
    # Aiming at the middle of a row keeps the rounding of summed weights from choosing its neighbour.
    targets = (np.concatenate([ranks, ranks + 1]) + 0.5) * unit
    brackets = _at_weight(starts, masses, targets), _at_weight(ends, masses, targets)
    found = yield partial(_in_brackets, low, *brackets)
    values = []
    for (below, inside), target in zip(found, targets, strict=True):
        candidates, weights = np.concatenate(inside, axis=1)
        values.append(_at_weight(candidates, weights, target - below))
    return _between(np.array(values), positions - ranks)


def distinct_quantiles(shares: Array, low: float, high: float) -> Lesson[Array]:
    """`np.quantile` of the distinct values from low to high, in a pass for every `DISTINCT_HELD` of them."""
    (window,) = yield partial(_least_distinct, np.nextafter(low, -np.inf), high)
    count, milestones, whole = 0, [], not window.cut
    if not len(window.values):
        raise InputError("no value lies between the bounds.")
    while window.cut:
        usable = window.values[: len(window.values) // _MILESTONE_SPACING * _MILESTONE_SPACING]
        count += len(usable)
        milestones.append(usable[::_MILESTONE_SPACING].copy())
        (window,) = yield partial(_least_distinct, usable[-1], high)
    count += len(window.values)
    positions = shares * (count - 1)
    ranks = np.floor(positions).astype(np.intp)
    wanted = np.concatenate([ranks, np.minimum(ranks + 1, count - 1)])
    if whole:
        return _between(window.values[wanted], positions - ranks)
    edges = np.concatenate([*milestones, window.values[::_MILESTONE_SPACING], [high]])
    stretch, steps = np.divmod(wanted, _MILESTONE_SPACING)
    found = yield partial(_distinct_in_brackets, edges[stretch], edges[stretch + 1])
    return _between(np.array([item.values[at] for item, at in zip(found, steps, strict=True)]), positions - ranks)


@dataclass(frozen=True)
class _LeastDistinct:
    """Sorted distinct values. A sum keeps only the least, and is then `cut`."""

    values: Array
    cut: bool = False

    def __add__(self, other: "_LeastDistinct") -> "_LeastDistinct":
        merged = np.concatenate([self.values, other.values])
        merged.sort(kind="stable")  # merges the two runs in linear time
        merged = merged[np.diff(merged, prepend=-np.inf) > 0]
        return _LeastDistinct(merged[:DISTINCT_HELD], self.cut or other.cut or len(merged) > DISTINCT_HELD)


def _least_distinct(above: float, high: float, x: Array, weights: Array) -> tuple[_LeastDistinct]:
    return (_LeastDistinct(np.unique(x[(x > above) & (x <= high)])),)


def _distinct_in_brackets(lows: Array, highs: Array, x: Array, weights: Array) -> tuple[_LeastDistinct, ...]:
    return tuple(_LeastDistinct(np.unique(x[(x >= low) & (x <= high)])) for low, high in zip(lows, highs, strict=True))


def _sorted(x: Array, weights: Array) -> tuple[Array, Array]:
    if (weights == weights[:1]).all():
        return np.sort(x), weights
    order = np.argsort(x)
    return x[order], weights[order]


def _stretches(low: float, high: float, x: Array, weights: Array) -> tuple[list[Array], Least]:
    """The first value, last value and weight of runs of the sorted values that weigh about the same."""
    inside = (x >= low) & (x <= high)
    if not inside.any():
        return [np.empty((3, 0))], Least(np.inf)
    x, weights = _sorted(x[inside], weights[inside])
    running = np.cumsum(weights)
    firsts = np.unique(np.searchsorted(running, np.arange(_STRETCHES) * (running[-1] / _STRETCHES), "right"))
    lasts = np.append(firsts[1:], len(x)) - 1
    return [np.array([x[firsts], x[lasts], np.add.reduceat(weights, firsts)])], Least(weights.min())


def _in_brackets(low: float, starts: Array, ends: Array, x: Array, weights: Array) -> tuple[Any, ...]:
    """For each bracket, the weight below it, and the distinct values inside it with their weights."""
    x, weights = _sorted(x, weights)
    running = np.append(0, np.cumsum(weights))
    found = []
    for first, end in zip(np.searchsorted(x, starts), np.searchsorted(x, ends, "right"), strict=True):
        values, places = np.unique(x[first:end], return_index=True)
        inside = np.array([values, np.diff(running[np.append(first + places, end)])])
        found.append((running[first] - running[np.searchsorted(x, low)], [inside]))
    return tuple(found)


def _at_weight(values: Array, weights: Array, targets: Any) -> Array:
    """The least value at which the running weight passes each target."""
    order = np.argsort(values)
    places = np.searchsorted(np.cumsum(weights[order]), targets, "right")
    found: Array = values[order[np.minimum(places, len(values) - 1)]]
    return found


def _between(neighbours: Array, fractions: Array) -> Array:
    lower, upper = np.split(neighbours, 2)
    return lower + (upper - lower) * fractions
