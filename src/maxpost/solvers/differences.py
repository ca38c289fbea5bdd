"""The Jacobian of a function whose units, smoothness and precision are all unknown.

No rule for the step fits them all: a peak's centre may be a Unix time, an offset may be nearly 0, and the
function may round to float32 inside. So each step is chosen by trial, as one that agrees with its neighbour.
"""

from collections.abc import Callable
from math import inf, isfinite, sqrt
from typing import NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array

# Not a round number, so that rounding cannot fall the same way on two rungs.
_RUNG = 5.3
_MOST_RUNGS = 48
_USELESS = 0.02
_LONGEST = 1e9
_DRIFT = 10.0


class _Trial(NamedTuple):
    error: float
    step: float
    slope: Array
    change: Array


class Differences:
    """Keeps a step for each parameter. Jacobians have a row for each parameter.

    Attributes:
        steps: The step of a central difference.
        errors: Its relative error. A parameter with no measurable, smooth effect has a row and an error of 0.
        rounding: The typical error of a value, where it is more than the type implies.
    """

    def __init__(self, function: Callable[[Array], Array], lower: Array, upper: Array, precision: float) -> None:
        self._function, self._lower, self._upper = function, lower.tolist(), upper.tolist()
        self.precision = precision
        self.forget()

    def forget(self) -> None:
        size, self.rounding = len(self._lower), 0.0
        self.steps, self.errors, self._tuned_at = [0.0] * size, [0.0] * size, [0.0] * size

    def tuned(self, x: Array, values: Array, *, finest: bool = False) -> Array:
        """Central differences, choosing every step afresh: one that is good enough, or the `finest`."""
        self.rounding = 0.0
        return np.array([self._tune(x, values, place, finest) for place in range(len(x))])

    def central(self, x: Array, values: Array) -> Array:
        return np.array(
            [
                self._tune(x, values, place)
                if self._is_stale(at, place)
                else self._central(x, values, place, self.steps[place])
                for place, at in enumerate(x.tolist())
            ]
        )

    def forward(self, x: Array, values: Array) -> Array:
        """Half the digits of `central`, for half the work."""
        rows, widths, tuned = np.empty((len(x), len(values))), np.ones(len(x)), {}
        for place, at in enumerate(x.tolist()):
            stale = self._is_stale(at, place)
            central = self._first_step(abs(at), place) if stale else self.steps[place]
            error = self.errors[place] or self.precision ** (2 / 3)
            step = central * error**0.25 * (1 if at + central <= self._upper[place] else -1)
            if (width := (at + step) - at) and self._lower[place] <= at + step / error**0.25:
                rows[place], widths[place] = self._moved(x, place, at + step), width
                if not stale:
                    continue
                further = self._moved(x, place, at + step / error**0.25) - values
                change = further - (rows[place] - values) * (step / error**0.25 / width)
                if 0 < change @ change + 1e-30 * (squares := further @ further) < 1e-7 * squares < inf:
                    self.steps[place], self.errors[place], self._tuned_at[place] = central, error, abs(at)
                    continue
            tuned[place] = self._tune(x, values, place)
        rows -= values
        rows /= widths[:, None]
        for place, row in tuned.items():
            rows[place] = row
        return rows if isfinite(rows.sum()) else self.tuned(x, values)

    def has_corner(self, x: Array, values: Array) -> bool:
        """Whether the slopes on the two sides differ, as where a knot lies on a reading."""
        for place, (at, step) in enumerate(zip(x.tolist(), self.steps, strict=True)):
            if step and self._lower[place] <= at - _RUNG * step < at + _RUNG * step <= self._upper[place]:
                ahead, behind = (self._moved(x, place, at + way * _RUNG * step) for way in (1, -1))
                if np.abs(ahead + behind - 2 * values).max() > 1e-2 * np.abs(ahead - behind).max():
                    return True
        return False

    def _is_stale(self, at: float, place: int) -> bool:
        before = self._tuned_at[place]
        return not self.errors[place] or abs(at) > _DRIFT * before or _DRIFT * abs(at) < before

    def _moved(self, x: Array, place: int, to: float) -> Array:
        moved = x.copy()
        moved[place] = to
        return self._function(moved)

    def _central(self, x: Array, values: Array, place: int, step: float) -> Array:
        """The slope of a parabola through three points, all on one side if a bound is in the way."""
        at, lower, upper = float(x[place]), self._lower[place], self._upper[place]
        step = (abs(at) + step) - abs(at)
        if lower <= at - step and at + step <= upper:
            return (self._moved(x, place, at + step) - self._moved(x, place, at - step)) / (2 * step)
        step = step if upper - at > at - lower else -step
        if not lower <= at + 2 * step <= upper:
            return np.full_like(values, np.nan)
        near, far = self._moved(x, place, at + step), self._moved(x, place, at + 2 * step)
        return (4 * (near - values) - (far - values)) / (2 * step)

    def _tune(self, x: Array, values: Array, place: int, finest: bool = False) -> Array:
        if self._lower[place] == self._upper[place]:
            return np.zeros_like(values)
        size = abs(float(x[place]))
        first = self._first_step(size, place)
        slopes: dict[int, Array] = {}

        def trial(rung: int) -> _Trial:
            for other in set(slopes) - {0, 1, rung - 1, rung, rung + 1, -rung, 1 - rung, 2 - rung}:
                del slopes[other]
            for needed in {rung, rung + 1} - set(slopes):
                slopes[needed] = self._central(x, values, place, first * _RUNG**needed)
            slope, change = slopes[rung], slopes[rung] - slopes[rung + 1]
            squares = slope @ slope
            error = sqrt(change @ change / squares) if 0 < squares < inf else inf
            return _Trial(error if error < inf else inf, first * _RUNG**rung, slope, change)

        best, enough = trial(0), 0.0 if finest else sqrt(self.precision)
        shortest, longest = 4 * EPSILON * size, max(_LONGEST * size, first, 1.0) if size else inf
        ways = [1, -1] if best.error < inf or self._has_effect(x, values, place, first, longest) else []
        for distance in range(1, _MOST_RUNGS):
            for way in list(ways):
                if best.error <= enough or not shortest < first * _RUNG ** (way * distance) < longest:
                    ways.remove(way)
                    continue
                found = trial(way * distance)
                if best.error < _USELESS and not found.error < best.error * (1 if finest else 2):
                    ways.remove(way)
                best = found if found.error < best.error else best
            if not ways:
                break
        self._tuned_at[place] = size
        if not best.error < _USELESS:
            self.steps[place], self.errors[place] = 0.0, 0.0
            return np.zeros_like(values)
        if best.error > sqrt(self.precision):  # a median, since a corner at one reading is not rounding
            rounding = best.step * float(np.median(np.abs(best.change[best.slope != 0])))
            self.rounding = max(self.rounding, 2 * rounding)
        self.steps[place] = best.step
        self.errors[place] = max(best.error, EPSILON if finest else EPSILON ** (2 / 3))
        return best.slope

    def _first_step(self, size: float, place: int) -> float:
        """The last step, kept in proportion to the parameter unless it was unusually long or short."""
        share: float = self.precision ** (1 / 3)
        last, before = self.steps[place], self._tuned_at[place]
        if not last or not size:
            return last or share * (size or 1.0)
        if last > 2 * share * before:
            return max(last, share * size)
        return max(last * size / before, 8 * EPSILON * size)

    def _has_effect(self, x: Array, values: Array, place: int, shortest: float, longest: float) -> bool:
        """A quick look, as a rate has no effect at all while its amplitude is 0."""
        steps = [sign * step for step in shortest * 1e5 ** np.arange(8) for sign in (1, -1) if step < longest]
        places = np.unique(np.clip(x[place] + np.array(steps), self._lower[place], self._upper[place]))
        moved = (self._moved(x, place, to) for to in sorted(places, key=lambda to: abs(to - x[place])))
        return any((np.isfinite(other) & (other != values)).any() for other in moved)
