"""A race of many starts at once, by EM on a sample of the rows."""

from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.mixture.model import Mixture, Model

_MOST_ROUNDS, _SETTLED_NATS = 20, 0.02
# A start is given up if it would still be this far behind after so many more rounds like its last.
_BEHIND_NATS, _HORIZON = 2.0, 12
SAME = 0.5
"""Two fits are one if their log-densities differ by a smaller sum of squares, which counts squared standard errors."""


class Tried(NamedTuple):
    """Where a rough search ended, and what its last step gained."""

    mixture: Mixture
    height: float
    logpdf: Array
    gain: float


def explore(model: Model, starts: Mixture, known: list[Tried], rounds: int = _MOST_ROUNDS) -> list[Tried]:
    """The different places where the `known` and the starts end, best first.

    A start that joins a better one, or falls far behind, leaves the race.
    """
    found, mixtures, before = list(known), starts, np.full(len(starts.parts), -np.inf)
    best, last = max((each.height for each in known), default=-np.inf), None
    for left in range(rounds, -1, -1):
        heights, logpdf, counts, advance = model.round(mixtures)
        is_sound = model.is_sound(mixtures.parts, counts) & np.isfinite(heights)
        gains = heights - before
        if last is not None:  # a step that is no EM's may have overshot
            for each in np.flatnonzero(~(gains > -_SETTLED_NATS)):
                found.append(Tried(last[0].at(last[2][each]), before[each], last[1][last[2][each]], np.inf))
            is_sound &= gains > -_SETTLED_NATS
        has_ended = is_sound & ((gains < _SETTLED_NATS) | (not left))
        for each in np.flatnonzero(has_ended):
            found.append(Tried(mixtures.at(each), heights[each], logpdf[each], gains[each]))
        going = is_sound & ~has_ended
        if model.prior.rows:  # without a prior a height proves nothing: it may be that of a collapse
            best = heights.max(where=is_sound, initial=best)
            going &= heights + _HORIZON * gains > best - _BEHIND_NATS
        if left % 2 and going.any():
            going[going] = _are_new(model, heights[going], logpdf[going], found)
        if not going.any():
            break
        last = mixtures, logpdf, np.flatnonzero(going)
        mixtures, before = advance(going), heights[going]
    found.sort(key=lambda each: -each.height)
    if len(found) < 2:
        return found
    is_new = _are_new(model, np.array([each.height for each in found]), np.array([each.logpdf for each in found]), [])
    return [each for each, keep in zip(found, is_new, strict=True) if keep]


def _are_new(model: Model, heights: Array, logpdf: Array, found: list[Tried]) -> Array:
    """False for each that is near a higher one."""
    everyone = np.vstack([logpdf, *(each.logpdf for each in found)])
    everyone -= logpdf[heights.argmax()]
    products = (everyone * model.rows.counts) @ everyone.T
    squares, count = products.diagonal(), len(heights)
    ranks = np.argsort(np.argsort(np.concatenate([-heights, [-each.height for each in found]]), kind="stable"))
    is_near = squares[:count, None] + squares - 2 * products[:count] < SAME
    return np.asarray(~(is_near & (ranks < ranks[:count, None])).any(axis=1))
