"""The quantiles and the survival probabilities of new rows, in any family whose response is a number.

A limit is the most extreme value among the row's parameters within `critical` errors of their estimate. So it stays
in range, and the two kinds of band are one band, read in two ways.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from maxpost.arrays import Array
from maxpost.errors import InputError
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.families import RowFamily
from maxpost.families.censored import CensoredFamily
from maxpost.families.joint import JointFamily
from maxpost.laws.tails import first_reaching
from maxpost.regression.inference.auxiliary import GIVEN_POWER
from maxpost.regression.model.averaging import over_levels
from maxpost.tables.columns import Labels, read_cells
from maxpost.tables.containers import is_single
from maxpost.tables.times import Times

if TYPE_CHECKING:
    import pandas as pd

LIMITS = ("estimate", "lower", "upper")
# Of the way to a limit: the step of the differences that correct its direction.
_NEAR = 0.01
_WORKING_COPIES = 3
_QUARTILE = float(ndtri(0.75))
# A Weibull law's survival changes this much faster than its quartiles suggest, where it is steepest.
_STEEPNESS = 1.5


class Question(NamedTuple):
    """For `"quantile"` the `points` are probabilities, and for `"survival"` they are times."""

    kind: Literal["quantile", "survival"]
    points: Array

    @classmethod
    def of(cls, kind: Literal["quantile", "survival"], given: Any) -> Self:
        name = "The probabilities" if kind == "quantile" else "The times"
        column, missing = read_cells([given] if is_single(given) else given, name)
        if isinstance(column, Labels) or (isinstance(column, Times) and column.is_date) or not len(column):
            raise InputError(f"{name} must be one or more numbers{', or durations' * (kind == 'survival')}.")
        points = column.numbers() if isinstance(column, Times) else column.astype(float)
        if np.isnan(points).any() or (missing is not None and missing.any()):
            raise InputError(f"{name} have a missing value. Leave it out.")
        if kind == "quantile" and (outside := (points <= 0) | (points >= 1)).any():
            raise InputError(
                f"{name} must lie between 0 and 1, such as 0.5 for the median; got {points[outside][0]:g}."
            )
        return cls(kind, points)

    def table(self, chunks: Iterable[Array], new: Any) -> pd.DataFrame:
        """From chunks of shape (3, points, rows). A pandas table lends the labels of its rows."""
        import pandas as pd

        found = np.concatenate(list(chunks), axis=-1)
        rows = new.index.to_flat_index() if isinstance(new, pd.DataFrame) else range(found.shape[-1])
        names = ["row", "probability" if self.kind == "quantile" else "time"]
        index = pd.MultiIndex.from_product([rows, self.points], names=names)
        return pd.DataFrame(found.T.reshape(-1, len(LIMITS)), index, list(LIMITS))


class Doubt(NamedTuple):
    """Of some rows' predictors, shape (predictors, rows): the limits hold those around each of `centres`."""

    centres: list[Array]
    variances: Array
    critical: Array | float


@dataclass(frozen=True, eq=False)
class Curves:
    """Answers a question from a row's parameters: its predictors, and then the logarithms of the `others`.

    Those are orthogonal to the predictors. The last is the dispersion.
    """

    question: Question
    family: RowFamily
    others: Array
    other_variances: Array

    @classmethod
    def of(cls, question: Question, family: RowFamily, dispersion: float, auxiliary: Mapping[str, Auxiliary]) -> Self:
        if family.has_trials or not family.has_quantiles:
            raise InputError(
                f"{question.kind}() needs a response that is a number with a law of its own, which the {family.name} "
                "family does not give. Use predict_interval()."
            )
        others = []
        for name, value in family.held.items() if not isinstance(family, JointFamily) else ():
            if name in auxiliary and name in family.limits and value != family.limits[name]:
                family = family.freed(name)
                others.append((np.log(value), auxiliary[name].se / value))
        relative_se = 0.0
        for name, power in (("dispersion", 1), ("sigma", 2)) if family.has_dispersion and dispersion else ():
            if name in auxiliary:
                relative_se = power * (row := auxiliary.get(GIVEN_POWER, auxiliary[name])).se / row.estimate
        logs, errors = np.array([*others, (np.log(max(dispersion, np.finfo(float).tiny)), relative_se)]).T
        return cls(question, family, logs, np.nan_to_num(errors) ** 2)

    @property
    def width(self) -> int:
        """About how many numbers it holds for each of a row's predictors."""
        return _WORKING_COPIES * len(self.question.points)

    def __call__(self, eta: Array, doubt: Doubt | None, unseen: Array | None = None) -> Array:
        """Shape (1 or 3, points, rows): with a `doubt`, the limits too. `unseen` are the variances that new levels
        add to the predictors.
        """
        count, n_rows = len(self.question.points), eta.shape[-1]
        points, others = self.question.points.repeat(n_rows), np.outer(self.others, np.ones(n_rows))

        def parameters(predictors: Array) -> Array:
            return np.tile(np.vstack([predictors, others]), count)

        def value(at: Array) -> Array:
            return self._value(points, at)

        found = value(estimate := parameters(eta))[None]
        if unseen is not None and len(new := np.flatnonzero(np.tile((unseen > 0).any(axis=0), count))):
            variances = np.tile(np.vstack([unseen, 0 * others]), count)
            found[0, new] = self._over_levels(points[new], estimate[:, new], variances[:, new])
        if doubt is not None:
            own = len(doubt.variances)
            variances = np.diag(np.r_[np.zeros(own), self.other_variances])[..., None] + np.zeros(n_rows)
            variances[:own, :own] = doubt.variances
            ellipsoid = np.tile(variances * np.square(doubt.critical), count)
            along = along_ridge(self.family, value, estimate, ellipsoid)
            ends = np.vstack([found, *(extremes(along, parameters(centre), ellipsoid) for centre in doubt.centres)])
            found = np.array([found[0], ends.min(axis=0), ends.max(axis=0)])
        return found.reshape(len(found), count, n_rows)

    def _value(self, points: Array, at: Array) -> Array:
        if self.question.kind == "survival":
            return self.family.survival(points, *self._apart(at))
        return self.family.outcome(ndtri(points), *self._apart(at))

    def _apart(self, at: Array) -> tuple[Array, Array]:
        """The predictors and the dispersion."""
        return at[:-1] if self.family.shape else at[0], np.exp(at[-1])

    def _over_levels(self, points: Array, at: Array, variances: Array) -> Array:
        """Of the law that mixes those of all the levels."""
        quartiles = (self.family.outcome(np.full(len(points), side * _QUARTILE), *self._apart(at)) for side in (-1, 1))
        lower, upper = map(self.family.link.of_mean, quartiles)
        noise = np.nan_to_num(np.abs(upper - lower), nan=1, posinf=1) / (2 * _QUARTILE)
        # A count's quartiles may be one value. Its chances then change over about one unit of the predictor.
        unit = np.where(noise > 0, noise if self.family.link.scale == "mean" else np.minimum(noise, 1), 1) / _STEEPNESS
        if self.question.kind == "survival":
            return over_levels(lambda each: self._value(points, each), at, variances, unit)

        def mixed_cdf(y: Array) -> Array:
            return over_levels(lambda each: self.family.cdf(y, *self._apart(each)), at, variances, unit)

        return first_reaching(mixed_cdf, points, 1)


def along_ridge(
    family: RowFamily, function: Callable[[Array], Array], estimate: Array, covariance: Array
) -> Callable[[Array], Array]:
    """The function, in coordinates in which the likelihood is nearer to a parabola. They agree at the `estimate`.

    Censoring ties the location to sigma along a ridge that is straight in sigma, and not in its logarithm.
    """
    if not isinstance(family, CensoredFamily) or not family.has_one_optimum or len(family.predictors) < 2:
        return function
    slope = np.nan_to_num(covariance[0, 1] / covariance[1, 1], posinf=0, neginf=0)

    def bent(at: Array) -> Array:
        growth = at[1] - estimate[1]
        return function(np.vstack([at[0] + slope * (np.expm1(growth) - growth), at[1:]]))

    return bent


def extremes(function: Callable[[Array], Array], centre: Array, ellipsoid: Array) -> Array:
    """The least and the greatest value of each entry on its ellipsoid, which is a covariance matrix.

    Long differences give a direction also for a count, which moves in steps. Short ones then correct it.
    """
    reaches = np.sqrt(np.einsum("kkn->kn", ellipsoid).clip(0))
    moved = np.flatnonzero(reaches.any(axis=1))
    axes = np.eye(len(centre))[moved, :, None] * reaches

    def towards_the_top(rises: Sequence[Array]) -> Array:
        slope = np.zeros(centre.shape)
        slope[moved] = np.nan_to_num(np.reshape(rises, reaches[moved].shape), posinf=0, neginf=0)
        slope = np.nan_to_num(slope / np.abs(slope).max(axis=0) / reaches, posinf=0, neginf=0)
        step = np.einsum("kln,ln->kn", ellipsoid, slope)
        return np.asarray(np.nan_to_num(step / np.sqrt(np.einsum("kn,kn->n", slope, step))))

    def along(axis: int) -> Array:
        """The point of the ellipsoid at which that parameter is greatest."""
        return np.asarray(np.nan_to_num(ellipsoid[axis] / reaches[axis]))

    if len(moved) < 2:
        step = along(moved[0]) if len(moved) else 0 * centre
        values: list[Array] = [function(centre - step), function(centre + step)]
    else:
        step = towards_the_top(rises := [function(centre + axis) - function(centre - axis) for axis in axes])
        step = np.where(step.any(axis=0), step, along(0))
        values = []
        if not np.isfinite(rises).all():  # they hide the parameter that takes the function to infinity
            values += [function(centre + side * along(axis)) for axis in moved.tolist() for side in (-1, 1)]
        for side in (-1, 1):
            values.append(here := function(at := centre + side * step))
            values.append(
                function(centre + side * towards_the_top([function(at + _NEAR * axis) - here for axis in axes]))
            )
    limits = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    return np.where(np.isnan(reaches).any(axis=0), np.nan, limits)
