"""Before any draw: where the posterior lies, and whether it ends.

Weights can only judge the places that a proposal reaches, so these look where it would not.
"""

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.errors import ConvergenceError, NoEstimateError, listed
from maxpost.estimate.posterior.proposal import Component
from maxpost.estimate.posterior.target import Start, Target
from maxpost.estimate.posterior.warp import Warp
from maxpost.solvers.dense import triangle

NEGLIGIBLE = 10.0
"""In nats under the mode's own mass: less than this does not show in any number of draws that one would ask for."""
FARTHEST = 1e6
"""In standard deviations: how far a tail is followed."""
APART = 2.0
"""In standard deviations: two peaks that are nearer are one."""

# Of a climb: the step of a difference in standard deviations, and the multiples of a step that are tried.
_STEP, _STRIDES, _MOST_STEPS = 1e-4, 4.0 ** np.arange(1, -7, -1), 50
_MOST_PLATEAUS = 3
# In widths: the places of one look along a line.
_OFFSETS = np.r_[-np.geomspace(32, 0.25, 15), 0, np.geomspace(0.25, 32, 15)]
_LOOKS, _SWEEPS, _SLICE_POINTS = 80, 2, 81
# A normal law falls by this many nats in two standard deviations.
_FALL = 2.0
# So many standard deviations out, a tail is long if it has fallen by less than so many nats. A normal one falls by 32.
_OUT, _LONG_FALL = 8.0, 9.0
# Among more coordinates than this, the look for long tails costs as much as the draws, which cannot follow them anyway.
_MOST_LOOKED_AT = 100


def placed(target: Target, start: Start) -> tuple[Component, BoolArray]:
    """The start, with a place and a width for each coordinate that has none or has a long tail; and which those are."""
    centre, is_searched = start.centre, np.asarray(~start.root.any(axis=1) | (len(start.centre) == 1))
    sd = np.hypot.reduce(start.root, axis=1, initial=0)
    widths = np.where(sd > 0, sd, np.where(np.isfinite(start.reach), 1, np.abs(centre) / 10 + (centre == 0)))
    if 0 < len(centre) <= _MOST_LOOKED_AT:
        heights = target.heights(centre + np.vstack([np.diag(_OUT * sd), np.diag(-_OUT * sd), 0 * sd]))
        is_searched |= heights[:-1].reshape(2, -1).max(axis=0) > heights[-1] - _LONG_FALL
    axes = np.diag(widths)[is_searched]
    for _ in range(_SWEEPS if len(axes) > 1 else 1):
        for axis, place in zip(axes, np.flatnonzero(is_searched), strict=True):
            if (found := along(target, centre, axis, start.reach[place] / axis[place])) is None:
                raise (improper if start.is_doubtful[place] else too_wide)(target, [start.labels[place]])
            centre, axis[:] = found
    whole = np.vstack([(start.root * ~is_searched[:, None]).T, axes])
    root = triangle(whole).T if len(centre) else np.zeros((0, 0))
    if root.shape[1] < len(centre) or not root.diagonal().all():
        raise ConvergenceError("The fit has no uncertainty in some direction, so there is nothing to draw from.")
    return Component(1.0, centre, root), is_searched


def along(target: Target, centre: Array, axis: Array, reach: float = np.inf) -> tuple[Array, Array] | None:
    """The middle of the peak on a line, and a step of one standard deviation. None if the line has no peak within
    `reach` times the axis.
    """
    middle, width = 0.0, min(1.0, reach / _OFFSETS[-1])
    for _ in range(_LOOKS):
        offsets = np.clip(middle + width * _OFFSETS, -min(reach, FARTHEST**3), min(reach, FARTHEST**3))
        heights = target.heights(centre + np.outer(offsets, axis))
        if not np.isfinite(heights).any():
            return centre, axis
        high = np.flatnonzero(heights >= heights.max() - _FALL)
        if np.abs(offsets[high]).max() >= min(reach, FARTHEST**3):
            return None
        if high[0] == 0 or high[-1] == len(offsets) - 1:
            middle, width = offsets[heights.argmax()], width * 8
            continue
        lower, upper = (offsets[high[[0, -1]]] + offsets[high[[0, -1]] + [-1, 1]]) / 2
        if len(high) > len(offsets) // 6 and high[0] <= len(offsets) // 2 <= high[-1]:
            return centre + offsets[heights.argmax()] * axis, (upper - lower) / 4 * axis
        middle, width = offsets[heights.argmax()], (upper - lower) / 8
    return None


def climbed(target: Target, point: Array, known: list[Component]) -> Array:
    """By the BFGS method, until it gains no more or nears a known peak. Each call of the target takes many places."""
    axes, inverse, last = known[0].root.T, np.eye(len(point)), None
    for _ in range(_MOST_STEPS):
        heights = target.heights(np.vstack([point, point + _STEP * axes]))
        slope = np.nan_to_num((heights[1:] - heights[0]) / _STEP, posinf=0, neginf=0)
        if last is not None and (bend := (step := last[0]) @ (change := last[1] - slope)) > 0:
            turn = np.eye(len(point)) - np.outer(step, change) / bend
            inverse = turn @ inverse @ turn.T + np.outer(step, step) / bend
        steps = np.outer(_STRIDES, inverse @ slope)
        trials = target.heights(point + steps @ axes)
        if not trials.max() > heights[0] + 1e-4:
            break
        point, last = point + steps[trials.argmax()] @ axes, (steps[trials.argmax()], slope)
        if any(np.linalg.norm(each.whitened(point)) < APART for each in known):
            break
    return point


def check_tails(target: Target, start: Start, main: Component) -> list[str]:
    """Each doubtful coordinate is followed both ways: alone, and with the others following as they do near the mode.

    The mass between a distance and twice that distance must fall, as it does even under Cauchy's law.
    """
    if not len(places := np.flatnonzero(start.is_doubtful)):
        return []
    sd, alone = np.linalg.norm(main.root, axis=1), 1 / np.linalg.norm(np.linalg.inv(main.root), axis=0)
    rays = np.vstack([(main.root[places] / sd[places, None]) @ main.root.T, np.diag(alone)[places]])
    rays = np.vstack([rays, -rays])
    farthest = np.minimum((start.reach / np.abs(rays)).min(axis=1), FARTHEST)
    distances = np.array([np.where(farthest < FARTHEST, farthest / 2, np.sqrt(farthest)), farthest])
    heights = target.heights(np.vstack([main.centre, *(main.centre + distances[..., None] * rays)]))
    near, far = (heights[1:] - heights[0]).reshape(distances.shape) + np.log(distances)
    is_endless = np.isfinite(far) & (far > near - 0.5) & ((far > -NEGLIGIBLE) | (far < near + 2 * NEGLIGIBLE))
    for ray in [ray for ray in np.argsort(-far).tolist() if is_endless[ray]][:_MOST_PLATEAUS]:
        # Out there the other coordinates may have a better place.
        top = climbed(target, main.centre + distances[0, ray] * rays[ray], [main])
        if np.linalg.norm(main.whitened(top)) > distances[0, ray] / 2:
            far[ray] += target.heights(top[None])[0] - heights[1 + ray]

    def named(chosen: BoolArray) -> list[str]:
        return list(dict.fromkeys(start.labels[place] for place in np.tile(places, 4)[chosen]))

    if labels := named(is_endless & (far > -NEGLIGIBLE)):
        raise improper(target, labels)
    if labels := named(is_endless):
        return [
            f"Far from the mode the posterior levels off in {listed(labels, 4)}, so it is improper. It does so too low "
            "to matter under any prior that is less than a million times as wide, and the draws are of the peak."
        ]
    return []


def improper(target: Target, labels: list[str]) -> NoEstimateError:
    return NoEstimateError(
        f"The posterior is improper: it does not fall off in {listed(labels, 4)}, so it has no draws, mean or "
        f"interval. {target.remedy(labels[0])}",
        labels,
    )


def too_wide(target: Target, labels: list[str]) -> ConvergenceError:
    return ConvergenceError(
        f"The posterior of {listed(labels, 4)} spreads over more powers of ten than can be followed. Its prior is too "
        f"vague for these data. {target.remedy(labels[0])}"
    )


def warped(target: Target, start: Start, main: Component, is_searched: BoolArray) -> tuple[Component, list[Warp]]:
    """Those coordinates, which `main` has as independent of the others, become the normal scores of their slices."""
    warps, root = [], main.root.copy()
    for place in np.flatnonzero(is_searched).tolist():
        width = np.linalg.norm(root[place])
        offsets = width * np.sinh(np.linspace(-1, 1, _SLICE_POINTS) * np.arcsinh(min(start.reach[place] / width, 1e4)))
        points = main.centre + np.outer(offsets, np.arange(len(root)) == place)
        warps.append(Warp.of(place, points[:, place], target.heights(points)))
        root[place] /= width
    return Component(1.0, np.where(is_searched, 0, main.centre), root), warps
