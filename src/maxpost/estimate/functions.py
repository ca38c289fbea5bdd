"""`derive`: any function of the parameters, with its error and limits.

The error is the delta method's. The limits are the function's extremes over the region that has each parameter's own
limits as its shadow. For a ratio those are Fieller's (1954), and for a function of one parameter its limits carried
over. So they do not depend on the scale on which the function is written.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from math import inf, nan
from typing import TYPE_CHECKING, Any

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray, IntArray, checked_level
from maxpost.errors import InputError, unknown
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.estimate.delta import mapped, over_all
from maxpost.estimate.extremes import extremes
from maxpost.estimate.parameters import Parameters
from maxpost.estimate.record import EstimateRecord
from maxpost.estimate.warp import Warp
from maxpost.solvers.addition import Matrix
from maxpost.solvers.dense import triangle

if TYPE_CHECKING:
    import pandas as pd

MOST_DEPENDENCES = 5000
"""Each quantity counts once for each parameter that it depends on. So many take some seconds."""

# In standard errors. The later steps serve where a pole or an edge is nearer than one.
_STEPS = 10.0 ** -np.arange(2, 13)
_AGREEMENT = 1e-6
# In standard errors: next to the estimate, and as far as any limits lie.
_PROBE, _FAR = 1e-3, 8.0


class _Function:
    """The user's, of all the parameters' values. Away from the estimate it gives NaN where it is not defined."""

    def __init__(self, fit: EstimateRecord, function: Callable[[Any], Any]) -> None:
        if not callable(function):
            raise InputError(f"derive takes a function, such as lambda p: p['a'] / p['b']; got {function!r:.80}.")
        self._function, self._named = function, partial(Parameters, fit._places, fit._vectors, fit._parameter_links())
        try:
            found = function(self._named(fit._estimates.copy()))
        except KeyError as missing:
            raise unknown("parameter", next(iter(missing.args), None), self._named(fit._estimates).offered()) from None
        self.index = _index(found)
        try:
            self.estimate = _numbers(found)
        except (TypeError, ValueError):
            raise InputError(
                f"derive's function must give a number, or a dict or a list of numbers; it gave {found!r:.80}."
            ) from None

    def __call__(self, values: Array) -> Array:
        try:
            found = _numbers(self._function(self._named(values)))
        except (ArithmeticError, TypeError, ValueError, np.linalg.LinAlgError):
            return np.full(len(self.estimate), nan)
        if len(found) != len(self.estimate):
            raise InputError("derive's function must give the same quantities whatever the parameters are.")
        return found


def _index(found: Any) -> list[Any] | None:
    """None for a single number."""
    if isinstance(found, Mapping) or hasattr(found, "to_dict"):
        return list(found.keys())
    return list(range(len(found))) if isinstance(found, list | tuple) or np.ndim(found) else None


def _numbers(found: Any) -> Array:
    numbers = np.asarray(list(found.values()) if isinstance(found, Mapping) else found)
    if numbers.dtype.kind not in "biuf" or numbers.ndim > 1 or not numbers.size:
        raise TypeError
    return numbers.astype(float).reshape(-1)


@np.errstate(all="ignore")
def derive(fit: EstimateRecord, given: Callable[[Any], Any], level: float) -> pd.Series | pd.DataFrame:
    import pandas as pd

    checked_level(level)
    se, values = fit._uncertainty("The error of a derived quantity").se, fit._estimates
    function = _Function(fit, given)
    units = np.where(se > 0, se, np.where(np.isfinite(values) & (values != 0), np.abs(values), 1))
    places, depends = _dependences(function, values, units, fit._named[se[fit._named] != 0])
    slopes = np.array([_slopes(function, values, place, units[place]) for place in places.tolist()])
    slopes = slopes.reshape(depends.shape)
    rows = [
        _quantity(fit, partial(_entry, function, values, places[own], number), places[own], slopes[own, number], level)
        for number, own in enumerate(depends.T)
    ]
    if function.index is None:
        return pd.Series(rows[0], list(Auxiliary._fields), float)
    return pd.DataFrame(rows, pd.Index(function.index), list(Auxiliary._fields), float)


def _entry(function: _Function, values: Array, places: IntArray, number: int, own: Array) -> float:
    """One quantity, with the parameters at `places` changed."""
    moved = values.copy()
    moved[places] = own
    return float(function(moved)[number])


def _dependences(function: _Function, values: Array, units: Array, free: IntArray) -> tuple[IntArray, BoolArray]:
    """The parameters that matter, and for each the quantities that depend on it. Halving finds a few among many.

    It looks beside the estimate, where no product of zeros hides one, and far to each side, as a max() needs.
    """
    moves = _PROBE * units * np.random.default_rng(0).uniform(0.5, 1, len(units))
    base, beside = np.where(np.isinf(values), np.sign(values) / _PROBE, values), np.zeros(len(values))
    beside[free] = moves[free]
    base = base + beside if np.isnan(function(base + beside)).sum() <= np.isnan(function(base)).sum() else base
    usual, pending, found, total = function(base), [free] if len(free) else [], dict[int, BoolArray](), 0
    while pending:
        block, differs = pending.pop(), np.zeros(len(usual), bool)
        for way in (-_FAR / _PROBE, _FAR / _PROBE):
            moved = base.copy()
            moved[block] += way * moves[block]
            differs |= (function(moved) != usual) & ~np.isnan(usual)
        if differs.any() and len(block) > 1:
            pending += np.array_split(block, 2)[::-1]
        elif differs.any():
            found[int(block[0])], total = differs, total + int(differs.sum())
            if total > MOST_DEPENDENCES:
                raise InputError(
                    f"derive takes up to {MOST_DEPENDENCES:,} pairs of a quantity and a parameter that it depends on. "
                    "Ask for fewer at once; a prediction's limits are in predict_interval()."
                )
    return np.array(list(found), np.intp), np.array(list(found.values()), bool).reshape(len(found), len(usual))


def _slopes(function: _Function, values: Array, place: int, unit: float) -> Array:
    """Central differences over ever shorter steps, until two agree, with Richardson's extrapolation."""
    best, doubt = np.full(len(function.estimate), nan), np.full(len(function.estimate), inf)

    def slopes(step: float) -> Array:
        ahead, behind = values.copy(), values.copy()
        ahead[place] += step
        behind[place] -= step
        return np.asarray((function(ahead) - function(behind)) / (ahead[place] - behind[place]))

    for step in np.maximum(unit * _STEPS, 8 * EPSILON * abs(values[place])).tolist():
        far, near = slopes(2 * step), slopes(step)
        rounding = EPSILON * np.abs(function.estimate) / step
        error = np.where(near == far, 0, (np.abs(near - far) + rounding) / np.abs(near))
        is_better = (error < doubt) & (doubt > _AGREEMENT) & ((near != 0) | np.isnan(best))
        best, doubt = np.where(is_better, near + (near - far) / 3, best), np.where(is_better, error, doubt)
        if ((doubt <= _AGREEMENT) | np.isnan(function.estimate)).all():
            break
    return best


def _quantity(
    fit: EstimateRecord, function: Callable[[Array], float], places: IntArray, slopes: Array, level: float
) -> Auxiliary:
    values, size = fit._estimates[places], len(fit._values)
    if np.isnan(estimate := function(values)):
        return Auxiliary(nan)
    if not len(places):
        return Auxiliary(estimate, 0.0, estimate, estimate)
    is_open = np.isnan(fit._uncertainty("An error").se[places]).any() or not np.isfinite(slopes).all()
    slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
    se = nan if is_open else float(fit._delta(np.zeros(1), over_all(slopes[None], places, size)).se[0])
    if not np.isfinite(values).all():
        ends = fit._limits_of(level, places)
        lower, upper = np.sort([function(end) for end in ends.T]) if len(places) == 1 else (nan, nan)
    elif fit._effects and len(places) > 1:
        lower, upper = _over_ellipsoid(
            fit, function, values, over_all(np.eye(len(places)), places, size), slopes, level
        )
    else:
        lower, upper = _over_warp(fit, function, places, slopes, level)
    return Auxiliary(estimate, se, float(np.minimum(lower, estimate)), float(np.maximum(upper, estimate)))


@np.errstate(all="ignore")
def ratio(fit: EstimateRecord, estimates: Array, jacobian: Matrix, level: float = 0.95) -> Auxiliary:
    """The first of two quantities over the second, with Fieller's limits. The Jacobian has a row for each."""
    estimate = estimates[0] / estimates[1]
    slopes = np.array([1, -estimate]) / estimates[1]
    se = fit._delta(np.array([estimate]), slopes[None] @ jacobian).se[0]
    limits = _over_ellipsoid(fit, lambda pair: pair[0] / pair[1], estimates, jacobian, slopes, level)
    return Auxiliary(float(estimate), float(se), *limits)


def _over_ellipsoid(
    fit: EstimateRecord,
    function: Callable[[Array], float],
    values: Array,
    jacobian: Matrix,
    slopes: Array,
    level: float,
) -> tuple[float, float]:
    """Of a function of several quantities. The ellipsoid is as large as the limits of its tangent call for."""
    parts, root = fit._delta(values, jacobian), _narrow(mapped(fit._delta_roots(jacobian).allowed, jacobian).to_dense())
    along = slopes if (slopes @ root).any() else np.ones(len(slopes))
    tangent = fit._delta(np.zeros(1), along[None] @ jacobian)
    root = root * (tangent.criticals(level) * tangent.scale / np.hypot.reduce(along @ root))
    if not np.isfinite(root).all():
        return nan, nan
    centres = [parts.centre, parts.centre + parts.shift] if np.any(parts.shift) else [parts.centre]
    ends = [extremes(lambda z, at=at: function(at + root @ z), slopes @ root) for at in centres]  # type: ignore[misc]
    return min(end[0] for end in ends), max(end[1] for end in ends)


def _over_warp(
    fit: EstimateRecord, function: Callable[[Array], float], places: IntArray, slopes: Array, level: float
) -> tuple[float, float]:
    values, limits = fit._values[places], fit._limits_of(level, places)
    if np.isnan(limits).any():
        return nan, nan
    warp = Warp.through(values, limits)
    correlations: Array = np.ones((1, 1))
    if len(places) > 1:  # one on a bound has limits and no error, and moves alone
        root = fit._root("Limits").take(places).to_dense()
        sd = np.hypot.reduce(root, axis=1, initial=0)
        correlations = _narrow(np.hstack([root / np.where(sd > 0, sd, 1)[:, None], np.eye(len(sd))[:, sd == 0]]))
    reach = warp.change(np.full(len(places), _PROBE)) - warp.change(np.full(len(places), -_PROBE))
    ends = fit._range()[0][places], fit._range()[1][places]

    def at(z: Array) -> float:
        return function(np.clip(values + warp.change(correlations @ z), *ends))

    return extremes(at, slopes * reach @ correlations)


def _narrow(root: Array) -> Array:
    """With no more columns than rows."""
    return root if root.shape[1] <= len(root) else triangle(root.T).T
