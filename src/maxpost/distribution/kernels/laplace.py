"""The kernel of the Laplace law, whose likelihood has a kink in the location at every exact value."""

from functools import cached_property
from itertools import pairwise
from math import inf, isnan

import numpy as np

from maxpost.arrays import Array
from maxpost.blocks import sum_blocks
from maxpost.distribution.data.observations import Group
from maxpost.distribution.data.sums import weighted_sum
from maxpost.distribution.kernels.kernel import VAGUE, filled
from maxpost.distribution.kernels.shaped import LocationScaleKernel
from maxpost.distribution.kernels.standardised import squared_location_scores
from maxpost.laws.shapes import LAPLACE, Shape
from maxpost.parametric.likelihood import Descent, ParametricPosterior

_FARTHEST_SCALES = 4.0 ** np.arange(20)
_ENDLESS_SCALE = 1e5
_STRICT_NATS = 1e-7
_GRID, _GRID_KEPT = 49, 6
# In the middle of the only interval the scores are 0, and there the likelihood is smooth.
_NO_SCORE = 1e-12


class LaplaceKernel(LocationScaleKernel):
    """The Laplace law. Running sums over the sorted values give its exact part at no cost per row."""

    cornered = True

    def _prepare(self) -> None:
        self.shape = LAPLACE

    def _typical(self) -> tuple[float, float]:
        if self.work.intervals:
            return super()._typical()
        return self._median, self._about_median[0] / self.work.n

    @cached_property
    def knots(self) -> Array:
        """The values at which the likelihood's formula changes, in rising order."""
        return np.unique(np.concatenate([group.values.ravel() for group in self.work.groups]))

    @cached_property
    def _ordered(self) -> Group:
        return self.work.groups[0].merged()

    @cached_property
    def _median(self) -> float:
        exact = self.work.groups[0]
        if exact.weights is not None:
            return self._ordered.quantiles([0.5])[0]
        middle = len(exact) // 2
        parted = np.partition(exact.values, middle)
        return float(parted[middle] if len(exact) % 2 else (parted[:middle].max() + parted[middle]) / 2)

    @cached_property
    def _about_median(self) -> tuple[float, float]:
        """`_distances` from the median, which need no sorting."""

        def sums(values: Array, weights: Array | None) -> Array:
            above = values - self._median
            return np.array([weighted_sum(np.abs(above), weights), weighted_sum(np.sign(above), weights)])

        exact = self.work.groups[0]
        distance, balance = sum_blocks(sums, exact.values, exact.weights, light=True).tolist()
        return distance, balance

    @cached_property
    def _running(self) -> Array:
        """The weight of the first so many values, and their summed distance above the median."""
        values, weights = self._ordered.values, np.asarray(self._ordered.weights)
        return np.pad(np.cumsum([weights, (values - self._median) * weights], axis=1), ((0, 0), (1, 0)))

    def _distances(self, location: float) -> tuple[float, float]:
        """The exact values' summed distance from `location`, and the weight above it less that below."""
        if location == self._median:
            return self._about_median
        below, through = (self._ordered.values.searchsorted(location, side) for side in ("left", "right"))
        balance, moment = (self._running[:, -1] - self._running[:, through] - self._running[:, below]).tolist()
        return moment - balance * (location - self._median), balance

    def starts(self, known: Array) -> list[Array]:
        exact = self.work.exact
        if exact is None or self.work.intervals:
            return super().starts(known)
        location = self._median if isnan(known[0]) else known[0]
        return [filled(known, location, self._distances(location)[0] / exact.n or self.spread)]

    def _exact_sums(self, exact: Group, shape: Shape, location: float, scale: float) -> Array:
        distance, balance = self._distances(location)
        distance /= scale
        peak = exact.n * float(shape.density(np.zeros(1))[0][0])
        return np.array([peak - distance, balance, distance, 0, -balance, -distance])

    def expected_information(self, x: Array) -> Array:
        """All the curvature in the location lies at kinks, so the variance of its score stands in for it."""
        location, scale = x.tolist()
        n = 0.0 if self.work.exact is None else self.work.exact.n
        unit = self.location.derivatives(location)[0] / scale
        if not self.work.intervals:
            return np.diag([n * unit * unit, n])
        terms = self.terms(x)
        information = -terms.hessian
        information[1, 1] += terms.gradient[1]
        n += sum(squared_location_scores(group, LAPLACE, location, scale) for group in self.work.intervals)
        if abs(n) > _NO_SCORE * self.n:
            information[0, 0] = n * unit * unit
        return information

    def search(self, objective: ParametricPosterior, start: Array) -> Descent:
        """The best knot, or the best place beside it. In a flat stretch, as of an even sample, its middle."""
        if objective.held[0]:
            return super().search(objective, start)
        if objective.penalty.is_flat and not self.data.intervals:
            at_median = self.starts(objective.fixed)[0]
            found = super().search(objective.holding(0, at_median[0]), at_median)
            return found._replace(held=objective.held, chart=None)
        profile = _LocationProfile(self, objective, start)
        if self.data.truncated:
            best = profile.around(*profile.least_of_all())
        else:
            best = profile.around(place := profile.least_downhill(start[0]), place, place)
        on_edge = objective.on_bound(best.x) | objective.on_kink(best.x)
        best = best._replace(held=np.array([on_edge[0], best.held[1]]), chart=None)
        is_singular = not best.trouble and self.chart(objective, best.x, ~best.held).curvature().upper() is None
        if is_singular and self._is_strict(objective, best):
            best.held[0] = True  # a truncation has cancelled the scores, so it rests on its knot as on a bound
        return best

    def is_regular(self, objective: ParametricPosterior, start: Array, found: Descent, root: Array) -> bool:
        return super().is_regular(objective, start, found, root) or self._is_strict(objective, found)

    def _is_strict(self, objective: ParametricPosterior, found: Descent) -> bool:
        """Between knots there is no parabola to probe, so the profiles must rise over a longer way."""
        least = found.value + found.noise + _STRICT_NATS * self.nat
        return all(each.value > least + each.noise for each in self.neighbours(objective, found.x, found.held, VAGUE))


class _LocationProfile:
    """The objective as a function of the location, with the scale at its best. Smooth between `knots`."""

    def __init__(self, kernel: LaplaceKernel, objective: ParametricPosterior, start: Array) -> None:
        self.kernel, self.objective, self.start, self.level = kernel, objective, start, 1e-11 * kernel.n
        self.penalty = penalty = objective.penalty
        self.lowest, self.highest = self.objective.constraints.lower[0], self.objective.constraints.upper[0]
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
            if not self.objective.held[1]:  # on the plateau of a huge scale, a search would see no slope
                scale = min(scale, max(100 * span, self.start[1]))
            found = self.kernel.search(self.objective.holding(0, location), np.array([location, scale]))
            if not (self.objective.held[1] or self.penalty.covered[1]) and found.x[1] > _ENDLESS_SCALE * span > 0:
                found = found._replace(trouble="endless")
            self.found[location] = found
        return self.found[location]

    def slope(self, location: float, towards: float | None = None) -> float:
        """Times the scale, so that it has no units. At a knot, just to one side."""
        x = self.at(location).x.copy()
        x[0] = location if towards is None else np.nextafter(location, towards)
        kink = self.penalty.rate[0] * np.sign(x[0] - self.penalty.centre[0])
        return float(self.objective.at(x).derivatives()[0][0] + kink) * float(x[1])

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
