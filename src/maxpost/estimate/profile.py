"""Profile intervals: how far a parameter can go, the others adapting, before the objective rises too much."""

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.live import Live

# A spring this many standard errors wide holds the parameter. Wherever it settles lies exactly on the
# profile, so the spring need not be stiff, and the problem stays well conditioned.
_SPRINGS = (2e-2, 2e-4, 2e-6)
_MAX_DOUBLINGS = 24


def profile_limits(live: Live, values: Array, se: Array, critical: float) -> Array:
    """Lower and upper limits, shape (parameters, 2), where the objective has risen by `critical² / 2`.

    A limit is infinite where the objective never rises that far, and NaN where it could not be located.
    """
    values, least = live.least(live.penalty, values)
    limits = np.full((len(values), 2), np.nan)
    for place in np.flatnonzero(np.isfinite(se)):
        for side, sign in enumerate((-1, 1)):
            limits[place, side] = _limit(live, values, least, int(place), sign * se[place], critical)
    return limits


def _limit(live: Live, values: Array, least: float, place: int, unit: float, critical: float) -> float:
    """Where the profile bends down more sharply than a spring bends up, the spring jumps: try a stiffer one."""
    if unit == 0:
        return float(values[place])
    for spring in _SPRINGS:
        if (limit := _sprung_limit(live, values, least, place, unit, critical, spring * abs(unit))) is not None:
            return limit
    return np.nan


def _sprung_limit(
    live: Live, values: Array, least: float, place: int, unit: float, critical: float, width: float
) -> float | None:
    from scipy.optimize import brentq

    visited = {0.0: (values, -critical)}

    def excess(reach: float) -> float:
        if reach not in visited:
            # From the inner side, the search follows the valley that holds the optimum.
            start = visited[max(known for known in visited if known < reach)][0]
            anchor = values[place] + reach * unit
            found, value = live.least(live.penalty.anchored(place, anchor, width), start)
            rise = value - ((found[place] - anchor) / width) ** 2 / 2 - least
            visited[reach] = found, float(np.sqrt(2 * max(rise, 0))) - critical
        return visited[reach][1]

    inner, outer = 0.0, critical
    for _ in range(_MAX_DOUBLINGS):
        if excess(outer) > 0:
            root = brentq(excess, inner, outer, xtol=1e-9, rtol=1e-10)
            return float(visited[root][0][place]) if abs(excess(root)) < 1e-3 else None
        reached, before = visited[outer][0][place], visited[inner][0][place]
        if abs(reached - before) < 1e-6 * abs(unit):
            return float(reached)  # held by a bound
        inner, outer = outer, 2 * outer
    return float(np.copysign(np.inf, unit))
