"""The default limits of `fuse` and `maximize`.

They start from those of the objective's parabola. Two evaluations show whether a parameter keeps to it, and the
profile of one that does not is walked.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.modes import inverse_root, with_prior
from maxpost.estimate.modified_root import reach_from_bound
from maxpost.estimate.parametric import Posterior
from maxpost.estimate.profile import profile_limits
from maxpost.fusion.kept import Kept
from maxpost.fusion.linear import LinearReadings
from maxpost.fusion.noise import LaplaceNoise
from maxpost.fusion.profile import Pinned, Surface
from maxpost.fusion.readings import Readings

# In standard errors. A parabola that is this near at every limit is as good as the profiles.
_PARABOLIC = 0.02
_FEW, _TOLERANCE_OF_FEW, _TOLERANCE_OF_MANY = 6, 3e-3, 0.05
# A profile costs some tens of evaluations for each parameter, so fewer are walked as there are more.
_WALKED_TIMES_PARAMETERS, _TYPICAL = 400, 3
_MOST_PROBED = 1000
# The variance of a median of n Laplace readings is about (1 + this/√n) / n, down to n = 1.
_MEDIAN_EXCESS = 1.4


class _Parabola(NamedTuple):
    """`reach` has the distances to the lower and the upper limits. Row i of `paths` is how all follow parameter i."""

    units: Array
    reach: Array
    paths: Array


@np.errstate(all="ignore")
def default_limits(kept: Kept, critical: float) -> Array:
    """Shape (parameters, 2). Raises `ChangedDataError` if the model is needed and is no longer the fitted one."""
    x, likelihood, se = kept.mode.x, kept.likelihood, kept.covariance().se
    if (se == 0).any() or _is_gaussian(kept):
        return x[:, None] + np.outer(np.nan_to_num(se), [-critical, critical])
    kept = kept.as_fitted()
    objective = Posterior(kept.likelihood, kept.penalty)
    parabola = _parabola(kept, objective, critical)
    if isinstance(likelihood, Readings) and isinstance(likelihood.noise, LaplaceNoise):
        reach: Array = parabola.reach * _median_inflation(likelihood, x, parabola)
    else:
        reach = _walked(kept, objective, parabola, critical) if len(x) <= _MOST_PROBED else parabola.reach
    return np.clip(x + reach * [[-1], [1]], *objective.terrain[:2]).T


def _is_gaussian(kept: Kept) -> bool:
    likelihood, penalty = kept.likelihood, kept.penalty
    is_linear = isinstance(likelihood, LinearReadings) and likelihood.noise.is_normal
    is_open = not np.isfinite([likelihood.lower, likelihood.upper]).any()
    return is_linear and is_open and not (penalty.has_kinks or penalty.densities)


def _parabola(kept: Kept, objective: Posterior, critical: float) -> _Parabola:
    mode, root, penalty = kept.mode, kept.mode.root, kept.penalty
    assert mode.information is not None
    if not mode.free.all():
        # What lies on a bound could leave it, which adds to the errors of the rest.
        curvature = with_prior(mode.information, penalty, mode.x)
        if (upper := curvature.upper()) is not None:
            root = inverse_root(upper)
        else:
            root = np.diag(np.abs(curvature.dense().diagonal()) ** -0.5 * ~mode.free)
            root[np.ix_(mode.free, mode.free)] = mode.root
    units = np.hypot.reduce(root, axis=1)
    reach = np.array([critical * units] * 2)
    if not mode.free.all():
        slopes = np.outer([-1, 1], objective.at(mode.x).slopes()[0]) + penalty.rate
        reach = np.where(mode.free, reach, reach_from_bound(slopes, units, critical))
        reach[0, mode.x <= objective.terrain.lower] = reach[1, mode.x >= objective.terrain.upper] = 0
    directions = np.nan_to_num(root / units[:, None])
    paths = np.nan_to_num(directions @ directions.T * units / units[:, None], posinf=0, neginf=0)
    return _Parabola(units, np.where(reach >= 0, reach, inf), np.where(np.outer(mode.free, mode.free), paths, 0))


def _walked(kept: Kept, objective: Posterior, parabola: _Parabola, critical: float) -> Array:
    x, free, reach = kept.mode.x, kept.mode.free, parabola.reach.copy()
    misfits = _misfits(kept, objective, parabola, critical)
    if misfits.max() < _PARABOLIC:
        return reach
    surface = Surface(kept, _TOLERANCE_OF_FEW if len(x) <= _FEW else _TOLERANCE_OF_MANY)

    def walk(place: int) -> Array:
        unit = parabola.units[place] if free[place] else reach[:, place].max() / critical
        unit = kept.covariance().se[place] if free[place] else unit if unit < inf else max(abs(x[place]), 1)
        limits = np.array(profile_limits(Pinned(surface, place, unit, parabola.paths[place]), critical))
        return np.where(np.isnan(limits), reach[:, place], np.abs(limits - x[place]))

    order, count = np.argsort(-misfits.round(6), kind="stable"), -(-_WALKED_TIMES_PARAMETERS // len(x))
    if len(rest := order[count:][free[order[count:]]]):
        # What widens the parameters that keep to their parabola, such as an unknown spread, widens them alike.
        typical = np.unique(rest[(2 * np.arange(_TYPICAL) + 1) * len(rest) // (2 * _TYPICAL)])
        widths = [walk(place).sum() / reach[:, place].sum() for place in typical.tolist()]
        reach[:, rest] *= max(np.median(widths), 1) if np.median(widths) < inf else 1
    for place in order[:count].tolist():
        reach[:, place] = walk(place)
    return reach


def _misfits(kept: Kept, objective: Posterior, parabola: _Parabola, critical: float) -> Array:
    """By how many standard errors the objective misses the parabola at each parameter's limits."""
    x, misfits = kept.mode.x, np.full(len(kept.mode.x), inf)
    least = objective.at(x).value
    for place in np.flatnonzero(kept.mode.free).tolist():
        move = critical * kept.covariance().se[place] * parabola.paths[place]
        rises = np.array([objective.at(objective.settled(x + side * move)).value for side in (-1, 1)]) - least
        misfits[place] = np.abs(np.sqrt(2 * rises) - critical).max()
    return np.where(misfits == misfits, misfits, inf)


def _median_inflation(readings: Readings, x: Array, parabola: _Parabola) -> Array:
    """Absolute errors have no curvature to walk by, and their expected one flatters an estimate from few readings.

    Here n is the reciprocal of the leverage of the readings that a parameter rests on.
    """
    rows = readings.noise.whiten(readings.jacobian(x, readings.predict(x)))
    influence = parabola.paths * np.square(parabola.units)[:, None] @ rows
    leverages = (influence * rows).sum(axis=0).clip(0, 1)
    shares = np.square(influence / parabola.units[:, None])
    inflation: Array = np.sqrt(1 + _MEDIAN_EXCESS * np.nan_to_num(shares @ np.sqrt(leverages)))
    return inflation
