"""Each coefficient's posterior under a prior that is not normal, by expectation propagation (Seeger 2008).

The likelihood is taken as quadratic, and each such prior gets a normal stand-in. A coefficient's cavity is what
the data and the other stand-ins say of it. Its posterior is its cavity times its own prior, on a grid.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, stdtrit

from maxpost.arrays import Array, IntArray
from maxpost.families.joint import JointFamily
from maxpost.priors.penalty import Penalty
from maxpost.priors.terms import NORMAL_IQR
from maxpost.regression.inference.inverse import SOLVE_ACCURACY, Inverse
from maxpost.regression.model.posterior import Iterate

# The first sweep already gives each cavity its right variance. More sharpen it, at a factorisation each.
_SWEEPS, _MOST_SWEPT = 6, 500
_DAMPING = 0.7
_GRIDS_AT_ONCE = 2000
# A stand-in keeps this share of its first precision, so that the curvature stays positive.
_LEAST_PRECISION = 1e-4
# The observed curvature is nearly flat where it makes an error so many times that by the expected one.
_MOST_WIDER = 2.0
_SCORES = np.linspace(-6, 6, 121)


@dataclass(frozen=True, eq=False)
class NormalPosterior:
    """The likelihood's quadratic model at an iterate, under a normal prior."""

    iterate: Iterate

    @classmethod
    def under(cls, penalty: Penalty, iterate: Iterate) -> Self:
        posterior = replace(iterate.posterior, penalty=penalty)
        return cls(Iterate(posterior, iterate.beta, iterate.sums, iterate.information, iterate.form))

    @cached_property
    def beta(self) -> Array:
        return self.iterate.beta - self.iterate.factor.solve(self.iterate.gradient, SOLVE_ACCURACY)

    @cached_property
    def mean(self) -> Array:
        return self.iterate.posterior.problem.basis.to_user(self.beta)

    @cached_property
    def inverse(self) -> Inverse:
        return Inverse(self.iterate)

    @property
    def sd(self) -> Array:
        return self.inverse.sd


class Cavities(NamedTuple):
    centre: Array
    scale: Array


def not_normal(penalty: Penalty) -> IntArray:
    """The places of the coefficients whose prior is not normal."""
    return np.unique(np.concatenate([np.flatnonzero(penalty.rate), *(places for places, _ in penalty.laws())]))


def propagated(penalty: Penalty, iterate: Iterate, values: Array) -> tuple[NormalPosterior, Cavities]:
    """The posterior under the stand-ins, and the cavities of the coefficients that have one. `values` is the mode."""
    places = not_normal(penalty)
    middle, precision = _first_stand_ins(penalty, places, values)
    least, natural_mean = _LEAST_PRECISION * precision, np.zeros(len(places))
    sweeps = 1 if not len(places) or len(iterate.beta) > _MOST_SWEPT else _SWEEPS
    for sweep in range(sweeps):
        found = NormalPosterior.under(_normal(penalty, places, middle + natural_mean / precision, precision), iterate)
        mean, variance = found.mean[places] - middle, found.sd[places] ** 2
        outside = np.maximum(1 / variance - precision, 1e-9 / variance)
        cavities = Cavities(middle + mean + (precision * mean - natural_mean) / outside, outside**-0.5)
        if sweep == sweeps - 1:
            break
        grid, masses = _on_grid(penalty, places, cavities, np.inf, values[places])
        points = (grid[:, 1:] + grid[:, :-1]) / 2 - middle[:, None]
        mean = np.vecdot(masses, points)
        wanted = np.maximum(1 / np.vecdot(masses, (points - mean[:, None]) ** 2) - outside, least)
        natural_mean += _DAMPING * (wanted * mean + outside * (mean + middle - cavities.centre) - natural_mean)
        precision += _DAMPING * (wanted - precision)
    return found, cavities


def convex_model(penalty: Penalty, iterate: Iterate, values: Array) -> Iterate:
    """Where a strong prior holds the fit, a wide scale makes up for it. The likelihood's own curvature may then be
    indefinite, or nearly flat in some direction, and its quadratic model says nothing of the posterior. The expected
    information stands in, or in a family without one the curvature of its cautious steps.
    """
    problem, family, places = iterate.posterior.problem, iterate.posterior.problem.family, not_normal(penalty)
    if not isinstance(family, JointFamily) or iterate.form is None or not iterate.information.is_explicit:
        return iterate
    middle, precision = _first_stand_ins(penalty, places, values)
    loosest = _normal(penalty, places, middle, _LEAST_PRECISION * precision)
    own = NormalPosterior.under(loosest, iterate)
    is_positive = own.iterate.factor.least_pivot > 0
    if is_positive and not (family.has_information or family.has_one_optimum):
        return iterate  # cautious steps take each predictor alone, so theirs is no measure
    convex = family.with_information() if family.has_information else replace(family, is_cautious=True)
    posterior = replace(iterate.posterior, problem=problem.with_family(convex))
    information = posterior.at(iterate.beta, iterate.form._replace(observed=False)).information
    other = Iterate(iterate.posterior, iterate.beta, iterate.sums, information, iterate.form)
    if is_positive and not (own.sd > _MOST_WIDER * NormalPosterior.under(loosest, other).sd)[places].any():
        return iterate
    return other


def _first_stand_ins(penalty: Penalty, places: IntArray, values: Array) -> tuple[Array, Array]:
    """Their centres and precisions. A mode far out in a prior's tail shows that the prior is wider there."""
    middle, spread = _middles_and_spreads(penalty, places)
    return middle, 1 / (spread * np.maximum(spread, np.abs(values[places] - middle)))


def _normal(penalty: Penalty, places: IntArray, centre: Array, precision: Array) -> Penalty:
    normal = replace(penalty, centre=penalty.centre.copy(), precision=penalty.precision.copy(), rate=0 * penalty.rate)
    normal.centre[places], normal.precision[places] = centre, precision
    return normal.without_laws()


def posterior_limits(
    penalty: Penalty, places: IntArray, cavities: Cavities, df: Array, modes: Array, level: float
) -> Array:
    """The central interval of each coefficient at `places`. Its cavity is Student's t on `df`."""
    limits, tails = np.empty((len(places), 2)), [(1 - level) / 2, (1 + level) / 2]
    for some in (slice(start, start + _GRIDS_AT_ONCE) for start in range(0, len(places), _GRIDS_AT_ONCE)):
        own = Cavities(cavities.centre[some], cavities.scale[some])
        grid, masses = _on_grid(penalty, places[some], own, df[some, None], modes[some])
        below = np.pad(np.cumsum(masses, axis=1), ((0, 0), (1, 0)))
        limits[some] = [np.interp(tails, *pair) for pair in zip(below, grid, strict=True)]
    return limits


def _middles_and_spreads(penalty: Penalty, places: IntArray) -> tuple[Array, Array]:
    middle, spread = penalty.centre.copy(), (penalty.rate**2 / 2 + penalty.precision) ** -0.5
    for own, law in penalty.laws():
        lower, middle[own], upper = law.quantile(np.array([0.25, 0.5, 0.75]))
        spread[own] = (upper - lower) / NORMAL_IQR
    return middle[places], spread[places]


@np.errstate(all="ignore")
def _on_grid(
    penalty: Penalty, places: IntArray, cavities: Cavities, df: Array | float, modes: Array
) -> tuple[Array, Array]:
    """Points that are close wherever the cavity, the prior or the mode is, and the probability between each two."""
    centre, scale, middle, spread = (part[:, None] for part in (*cavities, *_middles_and_spreads(penalty, places)))
    of_prior = middle + 2 * spread * _SCORES
    laws = [(np.isin(places, own), law) for own, law in penalty.laws()]
    for rows, law in laws:
        of_prior[rows] = law.quantile(ndtr(_SCORES))
    distinct, which = np.unique(df, return_inverse=True)  # Student's quantile is slow
    steps = _SCORES if np.isinf(df).all() else stdtrit(distinct[:, None], ndtr(_SCORES))[np.ravel(which)]
    grid = np.sort(np.hstack([centre + scale * steps, of_prior, modes[:, None] + np.minimum(scale, spread) * _SCORES]))
    squares, distance = np.square((grid - centre) / scale), grid - penalty.centre[places, None]
    logs = np.where(np.isinf(df), -squares / 2, -(df + 1) / 2 * np.log1p(squares / df))
    logs -= penalty.rate[places, None] * np.abs(distance) + penalty.precision[places, None] * distance**2 / 2
    for rows, law in laws:
        logs[rows] += law.logpdf(grid[rows])
    # The logarithm of the density is straight between points, which holds also across a long step in a tail.
    logs = np.maximum(logs - logs.max(axis=1, keepdims=True), -700)
    higher, fall = np.maximum(logs[:, 1:], logs[:, :-1]), np.maximum(np.abs(np.diff(logs)), 1e-12)
    masses = np.diff(grid) * np.exp(higher) * -np.expm1(-fall) / fall
    return grid, masses / masses.sum(axis=1, keepdims=True)
