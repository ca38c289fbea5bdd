"""The search for a Laplace law's location, in which the likelihood has a kink at every exact value."""

from itertools import pairwise
from math import inf

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.distribution.kernels.robust import Kinked
from maxpost.distribution.solve.search import Descent, Named, descend
from maxpost.parametric.solution import Posterior
from maxpost.priors.penalty import Penalty

_FARTHEST_SCALES = 4.0 ** np.arange(20)
_ENDLESS_SCALE = 1e5
_GRID, _GRID_KEPT = 49, 6


def across_kinks(kernel: Kinked, penalty: Penalty, start: Array, held: BoolArray) -> Descent:
    """The best knot, or the best place beside it. In a flat stretch, as of an even sample, its middle."""
    if penalty.is_flat and not kernel.data.intervals:
        at_median = kernel.starts(np.where(held, start, np.nan))[0]
        return descend(kernel, penalty, at_median, np.array([True, held[1]]))._replace(held=held, chart=None)
    profile = _Profile(kernel, penalty, start, held)
    if kernel.data.truncated:
        best = profile.around(*profile.least_of_all())
    else:
        best = profile.around(place := profile.least_downhill(start[0]), place, place)
    on_edge = profile.objective.on_bound(best.x) | profile.objective.on_kink(best.x)
    return best._replace(held=np.array([on_edge[0], best.held[1]]), chart=None)


class _Profile:
    """The objective as a function of the location, with the scale at its best. Smooth between `knots`."""

    def __init__(self, kernel: Kinked, penalty: Penalty, start: Array, held: BoolArray) -> None:
        self.kernel, self.penalty, self.start = kernel, penalty, start
        self.pinned, self.level = np.array([True, held[1]]), 1e-11 * kernel.data.n
        self.objective = Posterior(Named(kernel, start, held), penalty)
        self.lowest, self.highest = self.objective.terrain.lower[0], self.objective.terrain.upper[0]
        extra = [start[0], *(bound for bound in (self.lowest, self.highest) if abs(bound) < inf)]
        extra += [penalty.centre[0]] * bool(penalty.rate[0])
        self.knots = np.unique(np.clip(np.concatenate([kernel.knots, extra]), self.lowest, self.highest))
        self.found: dict[float, Descent] = {}

    def at(self, location: float) -> Descent:
        if location not in self.found:
            sound = [known for known, found in self.found.items() if found.trouble in ("", "endless")]
            nearest = min(sound, key=lambda known: abs(known - location), default=None)
            scale = self.start[1] if nearest is None or self.penalty.covered[1] else self.found[nearest].x[1]
            span = max(self.knots[-1] - self.knots[0], abs(location - self.knots[0]))
            if not self.pinned[1]:  # on the plateau of a huge scale, a search would see no slope
                scale = min(scale, max(100 * span, self.start[1]))
            found = descend(self.kernel, self.penalty, np.array([location, scale]), self.pinned)
            if not (self.pinned[1] or self.penalty.covered[1]) and found.x[1] > _ENDLESS_SCALE * span > 0:
                found = found._replace(trouble="endless")
            self.found[location] = found
        return self.found[location]

    def slope(self, location: float, towards: float | None = None) -> float:
        """Times the scale, so that it has no units. At a knot, just to one side."""
        x = self.at(location).x.copy()
        x[0] = location if towards is None else np.nextafter(location, towards)
        kink = self.penalty.rate[0] * np.sign(x[0] - self.penalty.centre[0])
        return float(self.objective.at(x).slopes()[0][0] + kink) * float(x[1])

    def least_downhill(self, location: float) -> int:
        """The first knot after which the objective rises. Each knot passed adds about 2 rows to the slope."""
        knots = self.knots
        falling, rising, place = -1, len(knots) - 1, min(int(knots.searchsorted(location)), len(knots) - 1)
        for attempt in range(len(knots)):
            slope = self.slope(knots[place], inf)
            falling, rising = (place, rising) if slope < -self.level else (falling, place)
            if rising - falling <= 1:
                break
            guess = place - np.nan_to_num(slope / (2 * self.kernel.data.n) * len(knots))
            place = (
                (falling + rising) // 2
                if attempt % 4 == 3 and attempt > 3
                else int(np.clip(guess, falling + 1, rising - 1))
            )
        return rising

    def least_of_all(self) -> tuple[int, int, int]:
        """Truncation leaves many local minima, so close in on the least through ever finer grids.

        Gives that knot, and the first and the last of those that are still its rivals.
        """
        first, last = 0, len(self.knots) - 1
        while True:
            grid = np.unique(np.linspace(first, last, _GRID).round().astype(int))
            found = [self.at(self.knots[place]) for place in grid]
            best = int(np.argmin([inf if each.trouble == "unbounded" else each.value for each in found]))
            if len(grid) > last - first or found[best].trouble:
                return int(grid[best]), first, last
            first, last = grid[max(best - _GRID_KEPT, 0)], grid[min(best + _GRID_KEPT, len(grid) - 1)]

    def around(self, place: int, first_rival: int, last_rival: int) -> Descent:
        """The least among the knots that tie with this one, and the stretches beside them and its rivals."""
        knots, first, last, best = self.knots, place, place, self.at(self.knots[place])
        if best.trouble:
            return best
        tie = 4 * best.noise + 1e-14 * abs(best.value)
        while first > 0 and abs(self.at(knots[first - 1]).value - best.value) <= tie:
            first -= 1
        while last < len(knots) - 1 and abs(self.at(knots[last + 1]).value - best.value) <= tie:
            last += 1
        if (middle := self.at((knots[first] + knots[last]) / 2)).value <= best.value + tie:
            best = middle
        first, last = min(first, first_rival), max(last, last_rival)
        before = knots[first - 1] if first else self.lowest
        after = knots[last + 1] if last + 1 < len(knots) else self.highest
        for left, right in pairwise([before, *knots[first : last + 1], after]):
            if (found := self._within(left, right, best.x[1])) and found.value <= best.value + tie:
                best = found
        return best

    def _within(self, left: float, right: float, scale: float) -> Descent | None:
        if left == -inf or right == inf:
            edge, side = (right, -1) if left == -inf else (left, 1)
            if side * self.slope(edge, side * inf) > self.level:
                return None
            for scales in _FARTHEST_SCALES:
                beyond = edge + side * scale * scales
                if (rise := side * self.slope(beyond)) > self.level:
                    break
                if rise >= -self.level or scales == _FARTHEST_SCALES[-1]:
                    return self.at(beyond)._replace(trouble="endless")
            left, right = sorted((edge, beyond))
        if not (left < right and self.slope(left, right) < -self.level < self.level < self.slope(right, left)):
            return None
        from scipy.optimize import brentq

        def slope(location: float) -> float:
            inwards = right if location == left else left if location == right else None
            return float(np.nan_to_num(self.slope(location, inwards)))

        return self.at(brentq(slope, left, right, xtol=1e-14 * scale, rtol=1e-15, disp=False))
