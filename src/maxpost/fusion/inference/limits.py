"""The default limits of `fuse` and `maximize`.

They start from those of the objective's parabola. Two evaluations show whether a parameter keeps to it, and the
profile of one that does not is walked.
"""

from math import inf

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.fusion.inference.profile import DefaultProfile, Surface
from maxpost.fusion.inference.retained import RetainedFit
from maxpost.fusion.model.linear import LinearReadings
from maxpost.fusion.model.noise import LaplaceNoise
from maxpost.fusion.model.readings import Readings
from maxpost.parametric.modified_root import reach_from_bound
from maxpost.solvers.dense import inverse_root

# In standard errors. A parabola that is this near at every limit is as good as the profiles.
_PARABOLIC = 0.02
# A profile costs some tens of evaluations for each parameter, so fewer are walked as there are more.
_WALKED_TIMES_PARAMETERS, _TYPICAL = 400, 3
_MOST_PROBED = 1000
# A median of n Laplace readings has the 95% limits of a normal variance of about (1 + this/√n) / n, down to n = 1.
_MEDIAN_EXCESS = 1.7


@np.errstate(all="ignore")
def default_limits(fit: RetainedFit, critical: float, places: IntArray) -> Array:
    """Shape (places, 2). Raises `ChangedDataError` if the model is needed and is no longer the fitted one."""
    x, se = fit.mode.x, fit.covariance().se
    if (se[~fit.held] == 0).any() or _is_gaussian(fit):
        return (x[:, None] + np.outer(np.nan_to_num(se), [-critical, critical]))[places]
    fit = fit.as_fitted()
    surface = Surface(fit)
    errors = np.hypot.reduce(released_root(fit), axis=1, initial=0)
    reach = _parabolic_reach(surface, errors, critical)
    if isinstance(readings := fit.likelihood, Readings) and isinstance(readings.noise, LaplaceNoise):
        reach = reach * _median_inflation(readings, surface)
    elif len(x) <= _MOST_PROBED:
        reach = _walked(surface, reach, critical, places)
    if np.count_nonzero(fit.penalty.rate) > 1:
        # A profile holds the others at their kinks, though the posterior has no mass there.
        reach = np.fmax(reach, np.where(errors < inf, critical * errors, 0))
    ends = np.array(fit.ends)
    return np.where(reach >= np.abs(ends - x), ends, x + reach * [[-1], [1]]).T[places]


def _is_gaussian(fit: RetainedFit) -> bool:
    likelihood, penalty = fit.likelihood, fit.penalty
    is_linear = isinstance(likelihood, LinearReadings) and likelihood.noise.is_normal
    is_open = not (np.isfinite([likelihood.lower, likelihood.upper]) & ~fit.held).any()
    return is_linear and is_open and penalty.is_normal


def released_root(fit: RetainedFit) -> Array:
    """Of the covariance if what lies on a bound could leave it, and a Laplace prior were a normal one as wide."""
    mode, penalty, moving, root = fit.mode, fit.penalty, ~fit.held, fit.root()
    if (mode.free[moving].all() and not penalty.has_kinks) or (root.size and not root.any()):
        return root
    assert mode.information is not None
    curvature = fit.objective().with_prior(mode.information, mode.x).plus(np.square(penalty.rate) / 2, None)
    if (upper := curvature.among(moving).upper()) is None:
        alone = np.diag(np.abs(curvature.dense().diagonal()) ** -0.5)
        return np.hstack([root, alone[:, moving & ~mode.free]])
    root = np.zeros((len(moving), len(upper)))
    root[moving] = inverse_root(upper)
    return root


def _parabolic_reach(surface: Surface, errors: Array, critical: float) -> Array:
    """The distances to the lower limits, and to the upper ones: shape (2, parameters)."""
    mode, reach = surface.mode, np.array([critical * errors] * 2)
    if not (mode.free | surface.fit.held).all():
        kinks = surface.fit.penalty.rate * surface.chart.objective.on_kink(mode.x)
        derivatives = np.outer([-1, 1], surface.chart.expansion.gradient) + kinks
        reach = np.where(mode.free, reach, reach_from_bound(derivatives, errors, critical))
    return np.where(mode.x == np.array(surface.fit.ends), 0, np.where(reach >= 0, reach, inf))


def _walked(surface: Surface, parabolic: Array, critical: float, wanted: IntArray) -> Array:
    """Right for the `wanted` parameters, which get the same as they would among all."""
    x, free, reach, held = surface.mode.x, surface.mode.free, parabolic.copy(), surface.fit.held
    misfits = _misfits(surface, critical)
    if misfits.max() < _PARABOLIC:
        return reach

    def walk(place: int) -> Array:
        unit = surface.se[place] if free[place] else parabolic[:, place].max() / critical
        profile = DefaultProfile(surface, place, unit if unit < inf else max(abs(x[place]), 1))
        distances = np.abs(np.array(profile.limits(critical)) - x[place])
        return np.where(np.isnan(distances), parabolic[:, place], distances)

    order = np.argsort(-misfits.round(6), kind="stable")
    order = order[~held[order]]
    count = -(-_WALKED_TIMES_PARAMETERS // len(order))
    if np.isin(rest := order[count:][free[order[count:]]], wanted).any():
        # What widens some parameters that keep to their parabola, such as an unknown spread, widens all alike.
        typical = np.unique(rest[(2 * np.arange(_TYPICAL) + 1) * len(rest) // (2 * _TYPICAL)])
        widening = np.median([walk(place).sum() / parabolic[:, place].sum() for place in typical.tolist()])
        reach[:, rest] *= widening if 1 < widening < inf else 1
    for place in np.intersect1d(order[:count], wanted).tolist():
        reach[:, place] = walk(place)
    return reach


def _misfits(surface: Surface, critical: float) -> Array:
    """By how many standard errors the objective misses its parabola at each parameter's limits."""
    x, free, objective = surface.mode.x, surface.mode.free, surface.fit.objective()
    least, misfits = objective.at(x).value, np.where(surface.fit.held, 0, inf)
    for place in np.flatnonzero(free).tolist():
        move = critical * surface.se[place] * surface.path(place)
        rises = np.array([objective.at(objective.projected(x + side * move)).value for side in (-1, 1)]) - least
        misfits[place] = np.abs(np.sqrt(2 * rises) - critical).max()
    return np.where(misfits == misfits, misfits, inf)


def _median_inflation(readings: Readings, surface: Surface) -> Array:
    """Absolute errors have no curvature to walk by, and their expected one flatters an estimate from few readings.

    Here n is the reciprocal of the leverage of the readings that a parameter rests on.
    """
    x, root = surface.mode.x, surface.root
    whitened = root.T @ readings.noise.whiten(readings.jacobian(x, readings.predict(x)))
    shares = np.square(root / surface.se[:, None] @ whitened)
    excess = _MEDIAN_EXCESS * shares @ np.linalg.norm(whitened, axis=0)
    inflation: Array = np.sqrt(1 + np.nan_to_num(excess))
    return inflation
