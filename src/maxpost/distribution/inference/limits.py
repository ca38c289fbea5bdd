"""The default limits of a law's parameters, and the outline of laws that gives those of anything else."""

from bisect import bisect_left
from math import copysign, inf, isnan, sqrt

import numpy as np

from maxpost.arrays import Array
from maxpost.distribution.inference.pivots import exact_limits
from maxpost.distribution.inference.profile import AlongAxis, Modified, Peak
from maxpost.distribution.kernels.axes import Unbounded
from maxpost.distribution.kernels.kernel import is_valid
from maxpost.estimate.profile import profile_limits

# With errors this small in the working coordinates, as from a thousand values, the likelihood is normal in them.
_SMALL_ERROR = 0.025
_FEW_VALUES = 200  # from these, errors are small only by a prior or a fixed value
# In standard errors. The last stretch is extrapolated, which leaves about the square of these.
_TOLERANCE, _OUTLINE_TOLERANCE = 1e-3, 0.03
# An outline of 2·16 points misses no direction by more than 0.5% of its reach.
_SLICES, _SLICES_OF_THREE = 16, 7
# How far along a working coordinate the outline follows a parameter on which the data set no limit.
_FARTHEST = 8.0
# A walk that gets this far was stopped by the range of a float, and not by the data.
_FLOAT_WALL = 1e304


@np.errstate(all="ignore")
def parameter_limits(peak: Peak, critical: float) -> Array:
    """Shape (parameters, 2), as users see them."""
    limits = np.array([peak.x, peak.x])
    for place in np.flatnonzero(~peak.held).tolist():
        limits[:, place] = _limits(peak, place, critical, _TOLERANCE)
    lowest, highest = peak.fit.ends
    is_out = (np.abs(limits) > _FLOAT_WALL) | ((limits < 1 / _FLOAT_WALL) & (lowest == 0))
    limits = np.where(is_out & (limits != peak.x), np.where(limits < peak.x, lowest, highest), limits)
    return np.array([peak.fit.kernel.reported(side) for side in limits]).T


@np.errstate(all="ignore")
def outline(peak: Peak, critical: float) -> Array:
    """Parameters of laws, one a row, among which any smooth function of the law ranges between its own limits.

    One parameter's modified root is standard normal, and so, independently, is that of the next given the first.
    The outline is the circle of radius `critical` in these scores (Rosenblatt's transformation).
    """
    kernel = peak.fit.kernel
    count = int((~peak.held).sum())
    points = _slices(peak, critical, _SLICES if count < 3 else _SLICES_OF_THREE)
    return np.array([kernel.reported(x) for x in (peak.x, *points) if kernel.allows(x.tolist())])


def _slices(peak: Peak, critical: float, count: int) -> list[Array]:
    kernel, places = peak.fit.kernel, np.flatnonzero(~peak.held).tolist()
    if not places or not critical > 0:
        return [peak.x]
    if len(places) == 2 and all(_is_normal(peak, place) for place in places):
        turns = np.linspace(0, 2 * np.pi, 4 * count, endpoint=False)
        circle = critical * np.column_stack([np.cos(turns), np.sin(turns)])
        return [_moved(peak, step) for step in circle @ peak.root.T]
    # The position comes last: given the rest, its likelihood is the most nearly normal.
    position = kernel.position % len(peak.x)
    place = min(places, key=lambda place: place == position)
    track = Modified(peak, place, _OUTLINE_TOLERANCE)
    ends = _limits(peak, place, critical, _OUTLINE_TOLERANCE)
    if len(places) == 1:
        # Nothing need lie between the ends of a position, but a survival probability can turn with a shape.
        values = _between(track, ends, 1 if place == position else count)
        return [np.where(peak.held, peak.x, value) for value in values]
    values, points = _between(track, ends, count), []
    middle = bisect_left(values, peak.x[place])
    for outwards in (values[:middle][::-1], values[middle:]):
        start = peak.x
        for value in outwards:
            point, ridge = track.ridge(start, value)
            if point.state in ("found", "blocked"):
                squared = 2 * (point.height - peak.height) if point.root is None else point.root**2
                is_tip = value in ends and value not in track.ends
                points += _slices(ridge, 0 if is_tip else sqrt(max(critical**2 - squared, 0)), count)
                start = point.x
    return points


def _between(track: AlongAxis, ends: tuple[float, float], count: int) -> list[float]:
    """Rising values from end to end, spaced as the shadows of even steps around a circle."""
    axis, origin = track.axis, track.axis.inside(float(track.peak.x[track.place]))
    domain, rising = list(track.peak.fit.kernel.law.domains.values())[track.place], copysign(1, axis.slopes(origin)[0])

    def attainable(end: float, step: float) -> float:
        return end if is_valid(end, domain) else attainable(track.moved(origin, step), step / 2)

    lower, upper = attainable(ends[0], -rising * _FARTHEST), attainable(ends[1], rising * _FARTHEST)
    first, last = (axis.place(axis.inside(end)) - axis.place(origin) for end in (lower, upper))
    shares = (1 - np.cos(np.linspace(0, np.pi, count + 1)[1:-1])) / 2
    return [lower, *(track.moved(origin, first + share * (last - first)) for share in shares.tolist()), upper]


def _limits(peak: Peak, place: int, critical: float, tolerance: float) -> tuple[float, float]:
    if (exact := exact_limits(peak, place, critical)) is not None:
        return exact
    track = Modified(peak, place, tolerance)
    limits = [np.nan] * 2 if _is_normal(peak, place) else profile_limits(track, critical)
    # Where the walk is lost, as where the likelihood is infinite nearby, the normal approximation is all there is,
    # and the places on the way that were within the limits.
    within = [value for value, root in track.roots.items() if root < critical]
    lower, upper = (
        farthest([_normal_limit(track, side, critical), *within]) if isnan(limit) else limit
        for side, farthest, limit in zip((-1, 1), (min, max), limits, strict=True)
    )
    return lower, upper


def _normal_limit(track: AlongAxis, side: int, critical: float) -> float:
    value, error = float(track.peak.x[track.place]), float(track.peak.errors[track.place])
    if not 0 < error < inf:
        return track.ends[side > 0]
    return track.moved(value, copysign(critical * error, side * track.axis.slopes(value)[0]))


def _is_normal(peak: Peak, place: int) -> bool:
    """Whether the sample is so large that walking the profile would cost much and change nothing."""
    fit, axes = peak.fit, peak.fit.kernel.axes
    if fit.sample.n < _FEW_VALUES or not peak.free[place] or fit.penalty.has_kinks:
        return False
    if fit.penalty.may_bend_down and fit.effective_parameters() < np.count_nonzero(~fit.held) - _SMALL_ERROR:
        return False  # a prior that is not normal has a say
    errors = peak.errors
    # Heavy tails and overdispersion are judged against their distance from none, and disturb the rest little.
    if isinstance(axis := axes[place], Unbounded):
        return bool(errors[place] < _SMALL_ERROR * min(axis.place(peak.x[place]), 1))
    return all(
        error < _SMALL_ERROR for axis, error in zip(axes, errors, strict=True) if not isinstance(axis, Unbounded)
    )


def _moved(peak: Peak, steps: Array) -> Array:
    moved = [axis.moved(*pair) for axis, *pair in zip(peak.fit.kernel.axes, peak.x.tolist(), steps, strict=True)]
    return np.where(peak.free, np.clip(moved, *peak.fit.ends), peak.x)
