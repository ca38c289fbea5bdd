"""A loss's slopes and curvature in each row's predictors, from its values alone.

Five-point differences over a hundredth of a row's own scale give the slopes to about ten digits, the curvature to six.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.families.base import Terms

Loss = Callable[[Array, Array], Array]
"""From responses (rows,) and predictors (predictors, rows), each row's loss."""

# In nats: what a step to both sides may change a typical row's loss by. So the units of a predictor do not matter.
_TYPICAL_CHANGE = 0.02
# Powers of 2 add to a predictor without rounding. One without units is not moved further than the last of the first.
_UNITLESS_STEPS, _ANY_STEPS = 4.0 ** np.arange(-22, -2), 4.0 ** np.arange(-50, 50)
_PILOT_ROWS = 12
# A row's step is too long where its fourth difference is this share of its second, or the other of its first.
_OF_SECOND, _OF_FIRST = 1e-3, 1e-5
# Of a row's loss. Less than this may be the rounding of terms that cancel in it.
_ROUNDING = 1e-9
_SHORTENING, _MOST_SHORTENINGS = 8, 5
_MOVES = np.array([-2.0, -1.0, 1.0, 2.0])


def steps_for(loss: Loss, y: Array, eta: Array, has_units: BoolArray) -> Array:
    """For each predictor, the longest step that changes the typical row's loss by little."""
    rows = np.linspace(0, len(y) - 1, min(len(y), _PILOT_ROWS)).astype(np.intp)
    y, eta, steps = y[rows], eta[:, rows], np.empty(len(eta))
    here = loss(y, eta)
    for own in range(len(eta)):
        trials = _ANY_STEPS if has_units[own] else _UNITLESS_STEPS
        moved = np.tile(eta, 2 * len(trials))
        moved[own] += np.repeat(np.outer([-1, 1], trials), len(y))
        changes = np.abs(loss(np.tile(y, 2 * len(trials)), moved).reshape(2, len(trials), -1) - here).sum(axis=0)
        is_short = (changes <= _TYPICAL_CHANGE * (1 + np.abs(here) / 100)).mean(axis=1) >= 0.5
        steps[own] = trials[max(int(np.append(is_short, False).argmin()) - 1, 0)]
    return steps


def differenced(loss: Loss, y: Array, eta: Array, steps: Array) -> Terms:
    """NaN for a row whose loss has a kink or a jump at these predictors."""
    here, axes = loss(y, eta), np.diag(steps)
    slope, curvature = np.empty(eta.shape), np.empty((len(eta), *eta.shape))
    for own, axis in enumerate(axes):
        slope[own], curvature[own, own] = _along(loss, y, eta, here, axis)
    for first, second in combinations(range(len(eta)), 2):
        both = _along(loss, y, eta, here, axes[first] + axes[second])[1]
        curvature[first, second] = curvature[second, first] = (
            both - curvature[first, first] - curvature[second, second]
        ) / 2
    curvature /= np.outer(steps, steps)[..., None]
    return Terms(here, slope / steps[:, None], curvature, curvature)


def _along(loss: Loss, y: Array, eta: Array, here: Array, move: Array, shortenings: int = 0) -> tuple[Array, Array]:
    """The first two derivatives of each row's loss in t, at eta + t·move."""
    far_below, below, above, far_above = (loss(y, eta + size * move[:, None]) - here for size in _MOVES)
    near, far = above + below, far_above + far_below
    first, second = (8 * (above - below) - (far_above - far_below)) / 12, (16 * near - far) / 12
    allowed = _OF_SECOND * np.abs(second) + _OF_FIRST * np.abs(first) + _ROUNDING * (1 + np.abs(here))
    rough = np.flatnonzero(~((np.abs(far - 4 * near) <= allowed) & np.isfinite(first)) & np.isfinite(here))
    if len(rough) and shortenings == _MOST_SHORTENINGS:
        first[rough] = second[rough] = np.nan
    elif len(rough):
        shorter = _along(loss, y[rough], eta[:, rough], here[rough], move / _SHORTENING, shortenings + 1)
        first[rough], second[rough] = shorter[0] * _SHORTENING, shorter[1] * _SHORTENING**2
    return first, second
