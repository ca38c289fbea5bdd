"""The search for a posterior's other modes, which no weight would betray."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError
from maxpost.estimate.posterior.proposal import Component
from maxpost.estimate.posterior.scouting import APART, FARTHEST, NEGLIGIBLE, along, climbed, improper
from maxpost.estimate.posterior.target import Target

# From each set of scouts. A climb costs in proportion to the coordinates.
_CLIMBS, _CLIMBS_AMONG_MANY, _MANY = 3, 1, 12
_MOST_CLIMBED = 100
# In nats: two peaks are one unless the way between them sinks so far under the lower.
_DIP = 0.5
# So many modes suggest that there are more.
_MOST_MODES = 4
_LEAST_FIRST_SHARE = 0.05


def modes_of(target: Target, main: Component, generator: np.random.Generator) -> list[Component]:
    """Those with any mass to speak of, each with a share that is about that mass."""
    modes, masses, seen = [main], list[float](), [main]
    for scout in _chosen_scouts(target, main, generator):
        peak = climbed(target, scout, seen)
        if not _is_apart(target, peak, seen):
            continue
        masses = masses or [_log_mass(target, main)]
        seen.append(rival := Component(1.0, peak, main.root))
        # A low peak may be wide enough to matter, but hardly a thousand times as wide in more than two directions.
        if _log_mass(target, rival) < masses[0] - NEGLIGIBLE - np.log(FARTHEST):
            continue
        seen.append(found := _peak_at(target, rival))
        if _is_apart(target, found.centre, modes) and (mass := _log_mass(target, found)) > masses[0] - NEGLIGIBLE:
            modes.append(found)
            masses.append(mass)
    if len(modes) > _MOST_MODES:
        raise ConvergenceError(
            f"The posterior has {len(modes)} modes or more, so draws could miss some. Where they are one answer under "
            "several names, as with signs, phases or labels that can be exchanged, keep one by bounds or priors."
        )
    shares = np.maximum(np.exp(np.array(masses or [0.0]) - max(masses, default=0)), _LEAST_FIRST_SHARE)
    return [Component(share, each.centre, each.root) for share, each in zip(shares, modes, strict=True)]


def _chosen_scouts(target: Target, main: Component, generator: np.random.Generator) -> Iterator[Array]:
    size = len(main.centre)
    for scouts in target.scouts(generator) if 0 < size <= _MOST_CLIMBED else ():
        distinct = np.unique(scouts[np.isfinite(scouts).all(axis=1)], axis=0)
        distinct = distinct[np.linalg.norm(main.whitened(distinct), axis=1) > APART]
        heights = target.heights(distinct) if len(distinct) else np.zeros(0)
        ranked = np.argsort(-heights)[: np.isfinite(heights).sum()]
        # The highest may only be the nearest, so the others are taken from all the ranks.
        yield from distinct[ranked[:: -(-len(ranked) // (_CLIMBS if size <= _MANY else _CLIMBS_AMONG_MANY)) or 1]]


def _is_apart(target: Target, point: Array, known: list[Component]) -> bool:
    if any(np.linalg.norm(each.whitened(point)) < APART for each in known):
        return False
    ways = (target.heights(np.linspace(each.centre, point, 9)) for each in known)
    return all(way.min() < way[[0, -1]].min() - _DIP for way in ways)


def _log_mass(target: Target, mode: Component) -> float:
    return float(target.heights(mode.centre[None])[0] + np.linalg.slogdet(mode.root)[1])


def _peak_at(target: Target, rough: Component) -> Component:
    """Its widths along the rough one's axes, and its correlations from differences over those. A plateau raises."""
    centre, axes = rough.centre, rough.root.T.copy()
    for place, axis in enumerate(axes):
        if (found := along(target, centre, axis, FARTHEST)) is None:
            raise improper(target, [target.start().labels[place]])
        centre, axis[:] = found
    if len(axes) > 1:
        first, second = np.array(list(combinations(range(len(axes)), 2))).T
        steps = [one * axes[first] + other * axes[second] for one in (0.5, -0.5) for other in (0.5, -0.5)]
        curvature = np.eye(len(axes))
        crossed = np.array([-1, 1, 1, -1]) @ target.heights(centre + np.vstack(steps)).reshape(4, -1)
        curvature[first, second] = curvature[second, first] = np.nan_to_num(crossed, posinf=0, neginf=0)
        values, vectors = np.linalg.eigh(curvature)
        axes = (vectors / np.sqrt(np.maximum(np.abs(values), 1e-2))).T @ axes
    return Component(1.0, centre, axes.T)
