"""Profile intervals: how far a parameter can go, the others adapting, before the objective rises too much.

A profile can be far from a parabola: it may level off, or begin on a bound. So it is walked outwards, and
owes no more than its first step to the standard error.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from math import asinh, copysign, inf, nan, sinh, sqrt
from typing import Literal, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError
from maxpost.estimate.refittable import Refittable

LONGEST_STEP = 1.0

_MOST_STEPS = 60
_SURELY_PAST = 100.0  # a search that cannot even begin has met a wall
_FARTHEST_ROOT = 1400.0  # a search for the crossing needs finite values
_LEVEL_NATS, _LEVEL_TRAVEL = 1e-3, 4.0
# A spring this many standard errors wide holds the parameter. Wherever it settles lies exactly on the
# profile, so the spring need not be stiff, and the problem stays well conditioned.
_SPRINGS = (2e-2, 2e-4, 2e-6)


class ProfilePoint(NamedTuple):
    """A point of a profile. After a stall `height` is only an upper bound, and once lost it says nothing.

    `root` is how many standard errors out it lies, from a track that knows better than √(2·rise).
    """

    x: Array
    height: float
    state: Literal["found", "blocked", "stalled", "lost"] = "found"
    root: float | None = None


class Track(ABC):
    """The profile of the parameter at `place`, along a coordinate in which a step of 1 is a large one.

    `ends` are those of the parameter's range, where that is known. From a spot within `tolerance` standard
    errors of a limit, the last stretch is taken without looking.
    """

    ends = (-inf, inf)
    tolerance = 0.0

    def __init__(self, refittable: Refittable, optimum: ProfilePoint, place: int) -> None:
        self.refittable, self.optimum, self.place = refittable, optimum, place

    @abstractmethod
    def first_step(self, side: int, critical: float) -> tuple[float, float]:
        """The value to set out from, and a step that lowers it for `side` −1 and raises it for 1."""

    @abstractmethod
    def moved(self, value: float, step: float) -> float: ...

    @abstractmethod
    def at(self, start: Array, value: float) -> ProfilePoint:
        """The least objective with the parameter held. It is blocked where its range ends."""

    def reported(self, value: float) -> float:
        """A value as users see it."""
        return value

    def stiffen(self) -> bool:
        """Hold the parameter more firmly from now on, if that can be done."""
        return False


class Outwards(Track):
    """Steps that are even within a few errors of the optimum, and grow beyond. `unit` is about one error."""

    def __init__(self, refittable: Refittable, optimum: ProfilePoint, place: int, unit: float) -> None:
        super().__init__(refittable, optimum, place)
        self._centre, self._unit = float(optimum.x[place]), unit

    def first_step(self, side: int, critical: float) -> tuple[float, float]:
        return self._centre, side * asinh(critical / 4)

    def moved(self, value: float, step: float) -> float:
        return self._centre + 4 * self._unit * sinh(asinh((value - self._centre) / (4 * self._unit)) + step)


class Spring(Outwards):
    """Holds a parameter by adding to its prior, which any model allows."""

    def __init__(self, refittable: Refittable, optimum: ProfilePoint, place: int, unit: float) -> None:
        super().__init__(refittable, optimum, place, unit)
        self._widths = list(_SPRINGS)

    def at(self, start: Array, value: float) -> ProfilePoint:
        place, width = self.place, self._widths[0] * self._unit
        try:
            x, objective = self.refittable.least(self.refittable.penalty.anchored(place, value, width), start)
        except ConvergenceError:
            return ProfilePoint(start, nan, "lost")
        stretch = (x[place] - value) / width
        blocked = abs(x[place] - start[place]) < 1e-6 * self._unit and abs(stretch) > 1
        return ProfilePoint(x, objective - stretch**2 / 2, "blocked" if blocked else "found")

    def stiffen(self) -> bool:
        if len(self._widths) == 1:
            return False
        del self._widths[0]
        return True


@np.errstate(all="ignore")
def profile_limits(track: Track, critical: float) -> Sequence[float]:
    """The lower and upper limit, where the objective has risen by `critical² / 2`, or else the range ends.

    A limit is NaN if the likelihood becomes infinite, or is lost in rounding, on the way there.
    """
    return [track.reported(_limit(track, side, critical)) for side in (-1, 1)]


def _limit(track: Track, side: int, critical: float) -> float:
    if track.optimum.x[track.place] == track.ends[side > 0]:
        return track.ends[side > 0]
    (value, step), last, travel = track.first_step(side, critical), track.optimum, 0.0
    for _ in range(_MOST_STEPS):
        spot = track.at(last.x, ahead := track.moved(value, step))
        excess = _excess(track, spot, critical)
        if spot.state == "lost" or (spot.state == "stalled" and 0 < excess < _SURELY_PAST):
            if abs(step) < LONGEST_STEP / 20:
                return nan
            step /= 4
            continue
        if excess > track.tolerance:
            spot = _crossing(track, (last, spot), value, step, critical)
            # Where the profile bends down more sharply than a spring bends up, the spring jumps.
            if not abs(_excess(track, spot, critical)) < 1e-3 and track.stiffen():
                return _limit(track, side, critical)
            return nan if spot.state == "lost" else float(spot.x[track.place])
        if spot.state == "blocked":
            return float(spot.x[track.place])
        gained = excess - _excess(track, last, critical)
        left = -excess / gained if track.tolerance and gained > 0 else inf
        if abs(excess) < track.tolerance:
            return track.moved(ahead, step * left) if abs(left) < 1 else ahead
        travel += abs(step)
        # A wide prior makes the objective rise again, however long the likelihood has been level.
        level = not track.refittable.penalty.covered.any() and (
            abs(spot.height - last.height) < _LEVEL_NATS * min(-excess, 1) ** 2 * abs(step)
        )
        if travel > _LEVEL_TRAVEL and (level or spot.state == "stalled"):
            break
        last, value, step = spot, ahead, copysign(min(min(left, 2) * abs(step), LONGEST_STEP), step)
    return track.ends[side > 0]


def _crossing(
    track: Track, bracket: tuple[ProfilePoint, ProfilePoint], value: float, step: float, critical: float
) -> ProfilePoint:
    from scipy.optimize import brentq

    @cache
    def spot(share: float) -> ProfilePoint:
        if share in (0, 1):
            return bracket[int(share)]
        # From the inner side, the search follows the valley that holds the optimum.
        return track.at(bracket[0].x, track.moved(value, step * share))

    tried: list[tuple[float, float]] = []

    def excess(share: float) -> float:
        tried.append((share, found := _excess(track, spot(share), critical)))
        return 0.0 if abs(found) < track.tolerance else found

    share = brentq(excess, 0, 1, xtol=max(1e-10, track.tolerance / 100), disp=False)
    (nearest, miss), (second, second_miss) = sorted(tried, key=lambda pair: abs(pair[1]))[:2]
    if not abs(miss) < min(track.tolerance, abs(second_miss)):
        return spot(share)
    x = spot(nearest).x.copy()
    share = min(max(nearest - miss * (second - nearest) / (second_miss - miss), 0), 1)
    x[track.place] = track.moved(value, step * share)
    return spot(nearest)._replace(x=x)


def _excess(track: Track, spot: ProfilePoint, critical: float) -> float:
    """How far past the limit a spot is, in standard errors, in which the profile is nearly straight."""
    if spot.root is not None:
        return min(spot.root, _FARTHEST_ROOT) - critical
    rise = spot.height - track.optimum.height
    return (sqrt(2 * max(rise, 0)) if 2 * rise < _FARTHEST_ROOT**2 else _FARTHEST_ROOT) - critical
