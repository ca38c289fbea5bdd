"""The search for a Laplace law's location, in which the likelihood has a kink at every exact value."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from math import inf

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.distribution.robust import Kinked
from maxpost.distribution.search import Descent, Named, descend
from maxpost.estimate.parametric import Posterior
from maxpost.estimate.parametric_model import on_kink
from maxpost.priors.penalty import Penalty

_FARTHEST = 4.0 ** np.arange(20)
_ENDLESS_SCALE = 1e6


def across_kinks(kernel: Kinked, penalty: Penalty, start: Array, held: BoolArray) -> Descent:
    """The best knot, or the best place beside it. In a flat stretch, as of an even sample, its middle."""
    pinned = held | np.array([True, False])
    if penalty.is_flat and not kernel.data.intervals:
        known = np.where(held, start, np.nan)
        return descend(kernel, penalty, kernel.starts(known)[0], pinned)._replace(held=held, chart=None)
    objective = Posterior(Named(kernel, start, held), penalty)
    lowest, highest = objective.terrain.lower[0], objective.terrain.upper[0]

    @cache
    def profile(location: float) -> Descent:
        scale = (
            start[1] if held[1] or penalty.covered[1] else kernel.starts(np.array([location, np.nan]))[0][1]
        )
        return descend(kernel, penalty, np.array([location, scale]), pinned)

    def slope(location: float, towards: float | None = None) -> float:
        """The profile's slope, times the scale; just to one side, at a knot."""
        x = profile(location).x.copy()
        x[0] = location if towards is None else np.nextafter(location, towards)
        kink = penalty.rate[0] * np.sign(x[0] - penalty.centre[0])
        return float(objective.at(x).slopes()[0][0] + kink) * float(x[1])

    extra = [start[0], *(bound for bound in (lowest, highest) if abs(bound) < inf)]
    extra += [penalty.centre[0]] * bool(penalty.rate[0])
    knots = np.unique(np.clip(np.concatenate([kernel.knots, extra]), lowest, highest))
    first = last = _best_knot(
        lambda place: profile(knots[place]), len(knots), kernel.data.truncated or bool(penalty.densities)
    )
    best = profile(knots[first])
    if best.trouble in ("stalled", "unbounded"):
        return best
    if not (held[1] or penalty.covered[1]) and best.x[1] > _ENDLESS_SCALE * (knots[-1] - knots[0]) > 0:
        return best._replace(held=held, trouble="endless")
    tie, level = best.value + 4 * best.noise + 1e-14 * abs(best.value), 1e-11 * kernel.data.n
    while first > 0 and profile(knots[first - 1]).value <= tie:
        first -= 1
    while last < len(knots) - 1 and profile(knots[last + 1]).value <= tie:
        last += 1
    if (middle := profile((knots[first] + knots[last]) / 2)).value <= tie:
        best = middle
    ends = [knots[first - 1] if first else lowest, *knots[first : last + 1]]
    ends.append(knots[last + 1] if last + 1 < len(knots) else highest)
    for left, right in pairwise(ends):
        if left == -inf or right == inf:
            edge, side = (right, -1) if left == -inf else (left, 1)
            if side * slope(edge, side * inf) > level:
                continue
            for scales in _FARTHEST:
                if side * slope(beyond := edge + side * best.x[1] * scales) > level:
                    break
                if abs(slope(beyond)) <= level or scales == _FARTHEST[-1]:
                    return profile(beyond)._replace(held=held, trouble="endless")
            left, right = sorted((edge, beyond))
        if left < right and slope(left, right) < -level and slope(right, left) > level:
            from scipy.optimize import brentq

            inner = np.nextafter(left, right), np.nextafter(right, left)
            found = profile(brentq(slope, *inner, xtol=1e-14 * best.x[1], rtol=1e-15, disp=False))
            best = found if found.value <= best.value + best.noise else best
    on_edge = objective.on_bound(best.x) | on_kink(penalty, best.x)
    return best._replace(held=np.array([on_edge[0], best.held[1]]), chart=None)


def _best_knot(profile: Callable[[int], Descent], size: int, bumpy: bool) -> int:
    """Close in on the least value through ever finer grids; wide ones if there may be several minima."""
    points, margin = (49, 6) if bumpy else (5, 1)
    first, last = 0, size - 1
    while True:
        grid = np.unique(np.linspace(first, last, points).round().astype(int))
        found = [profile(place) for place in grid]
        values = np.array([inf if each.trouble == "unbounded" else each.value for each in found])
        if len(grid) > last - first:
            return int(grid[values.argmin()])
        best = int(values.argmin())
        first, last = grid[max(best - margin, 0)], grid[min(best + margin, len(grid) - 1)]
