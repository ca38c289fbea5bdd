"""The outline of a joint profile region: where two parameters can lie, the others adapting.

It is begun on rays from the estimate, and the longest edge is split again and again, by a search at right angles to
it. A sharp turn may then be a short cut across the arm of a bent region, so such an outline is walked step by step.
"""

from collections.abc import Sequence
from math import inf, isfinite, nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, IntArray
from maxpost.errors import ConvergenceError
from maxpost.estimate.profile import HeldFit

RAYS = 8
# In standard errors. A region that reaches this far is open, and beyond the knee distances count by their logarithm.
_FARTHEST, _KNEE = 1e4, 10.0
_TOLERANCE, _SHORTEST = 1e-3, 1e-6
_INSIDE = 0.1  # how far within its range the rays set out, from an estimate on a bound
_MOST_TRIALS, _MOST_STEPS = 50, 5000
_FIRST_POINTS, _SHARP = 24, 0.7  # in radians; among so many points a circle turns by 0.26
# A walk looks for the outline at these turns from its heading, and else takes a shorter step.
_GENTLE_TURNS = (0.01, 0.03, 0.08, 0.2, 0.4)
# With a step this short it has met a corner, which may be of any angle.
_CORNER, _ANY_TURNS = 1e-3, (*_GENTLE_TURNS, *np.linspace(0.6, 2.6, 11), *(np.pi - np.geomspace(0.4, 1e-3, 16)))
_STRAY = 0.1  # in standard errors
_PAST = 100.0  # the excess of a place that has no likelihood


class _Trial(NamedTuple):
    """`excess` is how far outside the region a `place` of the plane lies, in standard errors."""

    place: Array
    x: Array
    excess: float
    is_known: bool = True
    slope: float = 1.0


class Outline:
    """`frame` takes the plane in which the region is about a circle of radius `critical` to the two parameters."""

    def __init__(self, held: HeldFit, places: IntArray, frame: Array, critical: float) -> None:
        self._held, self._places, self._frame, self._critical = held, places, frame, critical
        self._centre, self._units = held.optimum.x[places], np.hypot.reduce(frame, axis=1)

    @np.errstate(all="ignore")
    def points(self, count: int) -> Array:
        """Counterclockwise, shape (points, 2). A row of NaN stands where the region is open, or was lost."""
        lower, upper = self._held.ends
        margin = np.minimum(_INSIDE * self._units, (upper - lower) / 2)
        inward = np.linalg.solve(self._frame, np.clip(self._centre, lower + margin, upper - margin) - self._centre)
        while (middle := self._trial(inward, self._held.optimum.x)).excess >= 0 and np.hypot(*inward) > _SHORTEST:
            inward = inward / 10
        ways = np.exp(2j * np.pi * (np.arange(RAYS) + 0.5) / RAYS)
        rays = [self._crossing(middle, way, self._critical, 1.0, middle) for way in np.c_[ways.real, ways.imag]]
        met = [ray for ray in rays if ray]
        outline = self._filled(met.copy(), max(count, _FIRST_POINTS))
        if outline and all(each.is_known for each in outline) and _turns(outline).max() > _SHARP:
            outline = self._filled(self._walked(met[0], 1j * complex(*(met[0].place - middle.place))), count)
        while len(outline) > count:
            outline.pop(_least_missed(outline))
        return np.array([self._snapped(each.place) if each.is_known else [nan, nan] for each in outline])

    def _filled(self, outline: list[_Trial], count: int) -> list[_Trial]:
        lengths = [_length(outline, edge) for edge in range(len(outline))]
        while len(outline) < count and max(lengths, default=0) > _SHORTEST:
            edge = int(np.argmax(lengths))
            if (found := self._split(outline, edge)) is None:
                lengths[edge] = 0
                continue
            outline.insert(edge + 1, found)
            lengths[edge : edge + 1] = _length(outline, edge), _length(outline, edge + 1)
        return outline

    def _walked(self, first: _Trial, heading: complex) -> list[_Trial]:
        """Once around, with the region on the left. It sets out as from a corner, so the heading may be rough."""
        outline, stride = [first], heading / abs(heading) * _CORNER / 2
        for _ in range(_MOST_STEPS):
            is_corner = abs(stride) < _CORNER
            found = self._turned(outline[-1], stride, _ANY_TURNS if is_corner else _GENTLE_TURNS)
            if found is None or not (is_corner or self._hugs(outline[-1], found)):
                if abs(stride := stride / 2) < _SHORTEST:
                    break
                continue
            step = complex(*(found.place - outline[-1].place))
            outline.append(found)
            setting_out = complex(*(outline[1].place - first.place))
            is_near = len(outline) > RAYS and np.hypot(*(found.place - first.place)) < abs(step)
            if is_near and (step / setting_out).real > 0:
                has_passed = (complex(*(found.place - first.place)) / setting_out).real > 0
                return outline[: -1 if has_passed else None]
            stride = step * (1.5 if abs(np.angle(step / stride)) < _GENTLE_TURNS[-2] else 1)
        raise ConvergenceError("The outline of the region could not be followed. Try a lower level, or profile().")

    def _hugs(self, first: _Trial, second: _Trial) -> bool:
        """Whether a step keeps to the outline, and has not leapt to another arm."""
        return abs(self._trial((first.place + second.place) / 2, (first.x + second.x) / 2).excess) < _STRAY

    def _turned(self, last: _Trial, stride: complex, turns: Sequence[float]) -> _Trial | None:
        """Where the outline crosses the circle of this stride: to the left, if straight ahead is outside."""

        def at(turn: float) -> _Trial:
            step = stride * np.exp(1j * turn)
            return self._trial(last.place + np.array([step.real, step.imag]), last.x)

        near = 0.0, at(0)
        side = 1 if near[1].excess >= 0 else -1
        for turn in turns:
            far = side * turn, at(side * turn)
            if (far[1].excess < 0) == (side > 0):
                break
            near = far
        else:
            return None
        (out, outer), (within, inner) = (near, far)[::side]
        for trial in range(_MOST_TRIALS):
            share = 0.5 if trial % 3 == 2 else outer.excess / (outer.excess - inner.excess)
            here = at(turn := out + share * (within - out))
            if abs(here.excess) < _TOLERANCE / 10:
                return here._replace(slope=(outer.excess - inner.excess) / abs(stride * (within - out)))
            (out, outer), (within, inner) = (
                ((out, outer), (turn, here)) if here.excess < 0 else ((turn, here), (within, inner))
            )
            if abs(stride * (within - out)) < _SHORTEST / 1000:  # the likelihood ends here
                break
        return inner._replace(is_known=inner.is_known and outer.is_known)

    def _values(self, place: Array) -> Array:
        return np.asarray(self._centre + _KNEE * self._units * np.sinh(self._errors(place) / _KNEE))

    def _errors(self, place: Array) -> Array:
        """Each parameter is stretched alone, so that a region which is open in one keeps its width in the other."""
        return np.asarray(self._frame @ place / self._units)

    def _snapped(self, place: Array) -> Array:
        values, (lower, upper), margin = self._values(place), self._held.ends, _TOLERANCE * self._units
        return np.where(values < lower + margin, lower, np.where(values > upper - margin, upper, values))

    def _trial(self, place: Array, start: Array) -> _Trial:
        (lower, upper), values = self._held.ends, self._values(place)
        if (far := np.abs(self._errors(place)).max() - _KNEE * np.arcsinh(_FARTHEST / _KNEE)) > _KNEE:
            return _Trial(place, start, far, False)
        point = self._held.at(start, np.clip(values, lower, upper))
        rise = point.height - self._held.optimum.height
        excess = min(np.sqrt(2 * max(rise, 0)) - self._critical, _PAST) if isfinite(rise) else _PAST
        beyond = float((np.maximum(lower - values, values - upper) / self._units).max())
        is_known = point.state != "lost" and far < max(excess, beyond)
        return _Trial(place, point.x if isfinite(rise) else start, max(excess, beyond, far), is_known)

    def _split(self, outline: list[_Trial], edge: int) -> _Trial | None:
        before, first, second, after = (outline[(edge + offset) % len(outline)] for offset in (-1, 0, 1, 2))
        length = float(np.hypot(*(chord := second.place - first.place)))
        bend = _bend(before.place, first.place, second.place) + _bend(first.place, second.place, after.place)
        middle = _Trial((first.place + second.place) / 2, (first.x + second.x) / 2, nan)
        guess = float(np.clip(np.nan_to_num(bend) * length / 16, -1 / 8, 1 / 4)) * length
        outward = np.array([chord[1], -chord[0]]) / length
        return self._crossing(middle, outward, guess, (first.slope + second.slope) / 2, None, length / 4)

    def _crossing(
        self, base: _Trial, way: Array, at: float, slope: float, inner: _Trial | None, reach: float = 1.0
    ) -> _Trial | None:
        """By secants along a line, kept within what is known to bracket the outline. `inner` is a point inside it."""
        inside, outside, outer = -inf if inner is None else 0.0, inf, None
        last: tuple[float, float] | None = None
        for trial in range(_MOST_TRIALS):
            here = self._trial(base.place + at * way, (inner or base).x)
            if here.excess < 0:
                inside, inner = at, here
            elif inner is None and last is not None and here.excess > last[1]:  # it has passed through the region
                at, reach = (at + last[0]) / 2, abs(at - last[0]) / 2
                continue
            else:
                outside, outer = at, here
            if last is not None and (secant := (here.excess - last[1]) / (at - last[0])) >= 0:
                slope = max(secant, _SHORTEST)
            step = float(np.clip(-here.excess / slope, -reach, reach))
            if abs(here.excess) < _TOLERANCE and abs(step) < 10 * _TOLERANCE:
                return here._replace(place=here.place + step * way, slope=slope)
            if inner is not None and outer is not None and outside - inside < _SHORTEST:  # the likelihood ends here
                return inner._replace(is_known=inner.is_known and outer.is_known)
            is_slow = trial % 4 == 3 and outside - inside < inf
            last, reach = (at, here.excess), max(reach, 2 * abs(step))
            at = at + step if inside < at + step < outside and not is_slow else (inside + outside) / 2
            if not isfinite(at):
                break
        return None


def _length(outline: list[_Trial], edge: int) -> float:
    """0 for an edge that is not worth splitting."""
    first, second = outline[edge], outline[(edge + 1) % len(outline)]
    return float(np.hypot(*(second.place - first.place))) * (1 if first.is_known or second.is_known else 0.1)


def _as_complex(outline: list[_Trial]) -> NDArray[np.complex128]:
    return np.array([complex(*each.place) for each in outline])


def _turns(outline: list[_Trial]) -> Array:
    """The size of the angle at each point."""
    places = _as_complex(outline)
    edges = np.roll(places, -1) - places
    return np.asarray(np.abs(np.angle(edges / np.roll(edges, 1))))


def _least_missed(outline: list[_Trial]) -> int:
    """The point that adds the least area (Visvalingam and Whyatt 1993). One of each gap stays."""
    places, is_lost = _as_complex(outline), ~np.array([each.is_known for each in outline])
    areas = np.abs(((np.roll(places, 1) - places).conj() * (np.roll(places, -1) - places)).imag)
    return int(np.where(is_lost & ~np.roll(is_lost, 1), inf, areas).argmin())


def _bend(first: Array, second: Array, third: Array) -> float:
    """The curvature of the circle through three points; positive to the left."""
    one, other = second - first, third - second
    return float(
        2 * (one[0] * other[1] - one[1] * other[0]) / np.hypot(*one) / np.hypot(*other) / np.hypot(*(one + other))
    )
