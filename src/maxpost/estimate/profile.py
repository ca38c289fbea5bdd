"""Profile intervals: how far a parameter can go, the others adapting, before the objective rises too much.

A profile can be far from a parabola: it may level off, or begin on a bound. So it is walked outwards, and
owes no more than its first step to the standard error.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from math import asinh, copysign, inf, nan, sinh, sqrt
from typing import Literal, NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.errors import ConvergenceError, warn
from maxpost.priors.penalty import Penalty

LONGEST_STEP = 1.0

_MOST_STEPS = 60
_SURELY_PAST = 100.0  # a search that cannot even begin has met a wall
_FARTHEST_ROOT = 1400.0  # a search for the crossing needs finite values
_LEVEL_NATS, _LEVEL_TRAVEL = 1e-3, 4.0
# A normal prior this many standard errors wide holds the parameter. Wherever it comes to rest lies exactly on the
# profile, so the prior need not be narrow, and the problem stays well conditioned.
_WIDTHS = (2e-2, 2e-4, 2e-6)


class ProfilePoint(NamedTuple):
    """A point of a profile. After a stall `height` is only an upper bound, and once lost it says nothing.

    `root` is how many standard errors out it lies, from a profile that knows better than √(2·rise).
    """

    x: Array
    height: float
    state: Literal["found", "blocked", "stalled", "lost"] = "found"
    root: float | None = None


class Profile(ABC):
    """Of the parameter at `place`, along a coordinate in which a step of 1 is a large one.

    By default the steps are even within a few errors of the optimum, and grow beyond. `unit` is about one error.
    `ends` are those of the parameter's range, where that is known. From a point within `tolerance` standard
    errors of a limit, the last stretch is taken without looking.
    """

    ends = (-inf, inf)
    tolerance = 0.0

    def __init__(self, optimum: ProfilePoint, place: int, unit: float, penalty: Penalty) -> None:
        self.optimum, self.place, self.unit, self.penalty = optimum, place, unit, penalty
        self.centre = float(optimum.x[place])

    @abstractmethod
    def at(self, start: Array, value: float) -> ProfilePoint:
        """The least objective with the parameter held. It is blocked where its range ends."""

    def first_step(self, side: int, critical: float) -> tuple[float, float]:
        """The value to set out from, and a step that lowers it for `side` −1 and raises it for 1."""
        return self.centre, side * asinh(critical / 4)

    def moved(self, value: float, step: float) -> float:
        moved = self.centre + 4 * self.unit * sinh(asinh((value - self.centre) / (4 * self.unit)) + step)
        return min(max(moved, self.ends[0]), self.ends[1])

    def stiffen(self) -> bool:
        """Hold the parameter more firmly from now on, if that can be done."""
        return False

    @np.errstate(all="ignore")
    def limits(self, critical: float) -> list[float]:
        """The lower and upper limit, where the objective has risen by `critical² / 2`, or else the range ends.

        A limit is NaN if the likelihood becomes infinite, or is lost in rounding, on the way there.
        """
        return [self.limit(side, critical) for side in (-1, 1)]

    def limit(self, side: int, critical: float) -> float:
        return _limit(self, side, critical)


class HeldFit(NamedTuple):
    """`at` gives the least objective from a start, with a few parameters at the given values, within their `ends`."""

    optimum: ProfilePoint
    at: Callable[[Array, Array], ProfilePoint]
    ends: Array


Least = Callable[[Penalty, Array], tuple[Array, float]]


class _Penalised(Profile):
    def __init__(self, least: Least, optimum: ProfilePoint, place: int, unit: float, penalty: Penalty) -> None:
        super().__init__(optimum, place, unit, penalty)
        self._least, self._widths = least, list(_WIDTHS)

    def at(self, start: Array, value: float) -> ProfilePoint:
        place, width = self.place, self._widths[0] * self.unit
        try:
            x, objective = self._least(self.penalty.anchored(place, value, width), start)
        except ConvergenceError:
            return ProfilePoint(start, nan, "lost")
        stretch = (x[place] - value) / width
        blocked = abs(x[place] - start[place]) < 1e-6 * self.unit and abs(stretch) > 1
        return ProfilePoint(x, objective - stretch**2 / 2, "blocked" if blocked else "found")

    def stiffen(self) -> bool:
        if len(self._widths) == 1:
            return False
        del self._widths[0]
        return True


def penalised_limits(least: Least, penalty: Penalty, values: Array, se: Array, critical: float) -> Array:
    """Profile limits by the penalty method, which any model allows: a parameter is held by adding to its prior."""
    optimum, limits = ProfilePoint(*least(penalty, values)), np.outer(np.where(se == 0, values, nan), [1, 1])
    for place in np.flatnonzero(se > 0).tolist():
        limits[place] = _Penalised(least, optimum, place, se[place], penalty).limits(critical)
    return limits


def penalised_holding(least: Least, penalty: Penalty, optimum: Array, places: IntArray, units: Array) -> HeldFit:
    """By the penalty method. `units` are the errors that each of the parameters has while the others are held."""

    def at(start: Array, values: Array) -> ProfilePoint:
        holding = penalty
        for place, value, unit in zip(places.tolist(), values.tolist(), units.tolist(), strict=True):
            holding = holding.anchored(place, value, _WIDTHS[1] * unit)
        try:
            return ProfilePoint(*least(holding, start))
        except ConvergenceError:
            return ProfilePoint(start, nan, "lost")

    ends = np.outer([-inf, inf], np.ones(len(penalty.centre)))
    for own, law in penalty.laws():
        ends[:, own] = np.array(law.support)[:, None]
    return HeldFit(ProfilePoint(*least(penalty, optimum)), at, ends[:, places])


def warn_of_lost_limit(name: str) -> None:
    warn(
        f"A profile limit of {name!r} is NaN: on the way there the likelihood became infinite, or its optimum was "
        "lost. A prior or a lower level may help."
    )


def _limit(profile: Profile, side: int, critical: float) -> float:
    if profile.optimum.x[profile.place] == profile.ends[side > 0]:
        return profile.ends[side > 0]
    (value, step), last, travel = profile.first_step(side, critical), profile.optimum, 0.0
    for _ in range(_MOST_STEPS):
        point = profile.at(last.x, ahead := profile.moved(value, step))
        excess = _excess(profile, point, critical)
        if point.state == "lost" or (point.state == "stalled" and 0 < excess < _SURELY_PAST):
            if abs(step) < LONGEST_STEP / 20:
                return nan
            step /= 4
            continue
        if excess > profile.tolerance:
            point = _crossing(profile, (last, point), value, step, critical)
            # Where the profile bends down more sharply than the holding prior bends up, the parameter jumps.
            if not abs(_excess(profile, point, critical)) < 1e-3 and profile.stiffen():
                return _limit(profile, side, critical)
            return nan if point.state == "lost" else float(point.x[profile.place])
        if point.state == "blocked":
            return float(point.x[profile.place])
        gained = excess - _excess(profile, last, critical)
        left = -excess / gained if profile.tolerance and gained > 0 else inf
        if abs(excess) < profile.tolerance:
            return profile.moved(ahead, step * left) if abs(left) < 1 else ahead
        travel += abs(step)
        # A wide prior makes the objective rise again, however long the likelihood has been level.
        level = not profile.penalty.covered.any() and (
            abs(point.height - last.height) < _LEVEL_NATS * min(-excess, 1) ** 2 * abs(step)
        )
        if travel > _LEVEL_TRAVEL and (level or point.state == "stalled"):
            break
        last, value, step = point, ahead, copysign(min(min(left, 2) * abs(step), LONGEST_STEP), step)
    return profile.ends[side > 0]


def _crossing(
    profile: Profile, bracket: tuple[ProfilePoint, ProfilePoint], value: float, step: float, critical: float
) -> ProfilePoint:
    from scipy.optimize import brentq

    @cache
    def point_at(share: float) -> ProfilePoint:
        if share in (0, 1):
            return bracket[int(share)]
        # From the inner side, the search follows the valley that holds the optimum.
        return profile.at(bracket[0].x, profile.moved(value, step * share))

    tried: list[tuple[float, float]] = []

    def excess(share: float) -> float:
        tried.append((share, found := _excess(profile, point_at(share), critical)))
        return 0.0 if abs(found) < profile.tolerance else found

    share = brentq(excess, 0, 1, xtol=max(1e-10, profile.tolerance / 100), disp=False)
    (nearest, miss), (second, second_miss) = sorted(tried, key=lambda pair: abs(pair[1]))[:2]
    if not abs(miss) < min(profile.tolerance, abs(second_miss)):
        return point_at(share)
    x = point_at(nearest).x.copy()
    share = min(max(nearest - miss * (second - nearest) / (second_miss - miss), 0), 1)
    x[profile.place] = profile.moved(value, step * share)
    return point_at(nearest)._replace(x=x)


def _excess(profile: Profile, point: ProfilePoint, critical: float) -> float:
    """How far past the limit a point is, in standard errors, in which the profile is nearly straight."""
    if point.root is not None:
        return min(point.root, _FARTHEST_ROOT) - critical
    rise = point.height - profile.optimum.height
    return (sqrt(2 * max(rise, 0)) if 2 * rise < _FARTHEST_ROOT**2 else _FARTHEST_ROOT) - critical
