"""From new rows to predictions. It holds all that a fit needs for that, and none of the fit's rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, ndtri, stdtrit

from maxpost.arrays import Array, BoolArray, made_finite
from maxpost.designs.block import Block
from maxpost.designs.rows import Rows
from maxpost.designs.sources import split
from maxpost.errors import InputError, unknown, warn
from maxpost.families import RowFamily
from maxpost.families.censored import INFINITE_MEAN, LogLogisticFamily
from maxpost.families.joint import JointFamily
from maxpost.families.ordinal import Ordinal
from maxpost.families.parts import LawPart
from maxpost.families.zeros import without_zeros
from maxpost.formula.encoder import Encoder
from maxpost.regression.inference.inverse import centred
from maxpost.regression.inference.variances import predictor_covariances, predictor_rows
from maxpost.regression.model.averaging import mean_over_levels
from maxpost.regression.model.batch import with_offset
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.model.names import refuse_non_finite
from maxpost.regression.result.curves import Curves, Doubt, along_ridge, extremes
from maxpost.regression.result.hazard_curves import HazardCurves
from maxpost.solvers.addition import Matrix
from maxpost.solvers.roots import Root
from maxpost.threads import map_threads

PARTS = {"base": "", "zero": "zero", "scale": "scale"}
"""By the `kind` of a prediction, the predictor that it asks for."""

# Student's quantile is slow, and its logarithm nearly straight in 1/df.
_INVERSE_DFS = np.linspace(0, 1, 129)
# A row whose error lies mostly in the coefficients that are seen has an interval.
_MOST_HIDDEN = 0.2
# A coefficient that only its prior holds has a sandwich of rounding. Its widening must not round away the others'.
_MOST_WIDENING = 1e4
_FEW_CORRELATIONS = 30_000_000


GroupChoice = bool | str | Sequence[str]
"""Whether new rows keep their levels' effects, or in which groupings."""
Variances = Callable[[Block], Array]
"""The covariances of each row's predictors, shape (predictors, predictors, rows)."""


@dataclass(frozen=True, eq=False)
class RowAllowance:
    """A sandwich's allowance for a small sample, carried from the coefficients to new rows.

    A row takes the mean of theirs, by its squared correlation with each under the model's covariance. Such a sum over
    the coefficients is itself the row's variance under a sandwich, with a diagonal meat.
    """

    layout: Coefficients
    model: Root
    spectra: Array
    sizes: Array

    @classmethod
    def of(cls, layout: Coefficients, model: Root, widenings: Array, df: Array) -> Self:
        terms = np.where(widenings > 0, [np.ones(len(df)), np.minimum(widenings, _MOST_WIDENING) ** 2, 1 / df], 0)
        sd = model.prepared().sd()
        return cls(layout, model, np.vstack([terms, np.isnan(widenings)]), np.where(sd > 0, sd, 1))

    @cached_property
    def _roots(self) -> list[Root]:
        return [self.model.reweighted(np.sqrt(each) / self.sizes).prepared() for each in self.spectra if each.any()]

    def criticals(self, block: Block, level: float) -> Array:
        """NaN for a row that rests on coefficients whose error the sandwich cannot see."""
        sums = np.zeros((len(self.spectra), block.n_rows))
        if self.model.is_costly and block.n_rows * self.model.size <= _FEW_CORRELATIONS:  # quicker than the sandwiches
            for rows in predictor_rows(block, self.layout):
                sums += self.spectra @ np.square(self.model.times(rows.T.toarray()) / self.sizes[:, None])
        else:
            for place, root in zip(np.flatnonzero(self.spectra.any(axis=1)), self._roots, strict=True):
                sums[place] = np.trace(predictor_covariances(block, self.layout, root)).clip(0)
        # A row that is correlated with nothing, as under a lasso that keeps no column, takes the plain means.
        seen, squares, inverse_df, hidden = np.where(sums.any(axis=0), sums, self.spectra.sum(axis=1, keepdims=True))
        logs = np.log(-stdtrit(1 / _INVERSE_DFS, (1 - level) / 2))
        criticals = np.sqrt(squares / seen) * np.exp(np.interp(inverse_df / seen, _INVERSE_DFS, logs))
        return np.where(hidden > _MOST_HIDDEN * (seen + hidden), np.nan, criticals)


class Spread(NamedTuple):
    """What an interval needs. `dispersion` is None for an interval of the mean.

    That holds the intervals around each of `centres`, a stack of coefficients, where they are given.
    `group_roots` stand for the predictor's own, and are wider for the doubt about the scales.
    """

    variances: Variances
    level: float
    critical: float
    dispersion: float | None = None
    centres: Array | None = None
    allowance: RowAllowance | None = None
    group_roots: Mapping[str, Array] = {}


@dataclass(frozen=True, eq=False)
class Predictor:
    """Everything of a prediction but the coefficients.

    Attributes:
        null_vectors: Combinations of the columns that were 0 in every row of the fit, shape (columns, aliased).
        null_tolerances: How far from 0 each may be in a row that the fit can predict.
        null_levels: What stands for that 0, under a likelihood that cannot see a constant.
        level_variances: By term, the prior variance of the effect of a level that the fit never saw.
        group_roots: By grouping, the root of the covariance of a level's effects, shape (effects, rank).
        averages_levels: False for a file of an earlier format, which predicts a new level at the effect 0.
    """

    encoder: Encoder
    family: RowFamily
    has_offset: bool
    null_vectors: Matrix
    null_tolerances: Array
    level_variances: Mapping[str, float]
    group_roots: Mapping[str, Array] = field(default_factory=dict)
    averages_levels: bool = True
    null_levels: Array | None = None

    @cached_property
    def layout(self) -> Coefficients:
        return Coefficients.of(self.family, self.encoder.n_columns)

    def chunks(
        self,
        values: Array,
        new: Any,
        extras: Mapping[str, object],
        spread: Spread | None,
        curves: Curves | HazardCurves | None = None,
    ) -> Iterator[Array]:
        """The mean, or with a `spread` the mean and its limits: shape (1 or 3, [classes,] rows). With `curves`, the
        same of each of their points.
        """
        unknowable = outside = overflowed = endless = first_row = 0
        width = self.layout.n_predictors ** (1 if spread is None else 2) * (curves.width if curves else 1)
        for encoded in self.encoder.chunks(new, extras):
            blocks = split(encoded.rows, classes=width)
            edges = np.cumsum([0, *(rows.design.n_rows for rows in blocks)])
            roots = [self.group_roots, *([spread.group_roots] if spread else [])]
            unseen = np.array([self.unseen_variances(encoded.unseen, edges[-1], each) for each in roots])
            unseen[0] *= self.averages_levels
            jobs = [(rows, unseen[..., slice(*ends)]) for rows, ends in zip(blocks, pairwise(edges), strict=True)]
            results, doubts = zip(*map_threads(partial(self._predicted, values, spread, curves), jobs), strict=True)
            result, doubtful = np.concatenate(results, axis=-1), np.concatenate(doubts)
            if not np.isfinite(result[0]).all() or doubtful.any():
                refuse_non_finite(encoded.rows.design, self.encoder, first_row)
            if not self.family.is_convex and not curves:
                outside += int(np.count_nonzero(self.family.invalid(result[0], None)))
            if self.family.couples_rows and not curves:
                overflowed += int(np.count_nonzero((result[0] == 0) | (result[0] == np.inf)))
            if isinstance(without_zeros(self.family), LogLogisticFamily) and not curves:
                endless += int(np.count_nonzero(result[0] == np.inf))
            result[..., doubtful], unknowable = np.nan, unknowable + int(doubtful.sum())
            if encoded.kept is not None:
                complete, result = result, np.full((*result.shape[:-1], len(encoded.kept)), np.nan)
                result[..., encoded.kept] = complete
            first_row += result.shape[-1]
            yield result
        warn_of_unknowable(unknowable)
        if overflowed:
            warn(
                f"exp(eta) is 0 or infinite in {overflowed:,} rows, since a column lies far from 0, as a year does. "
                "Only its ratios have a meaning, so fit center(x) in the place of such a column."
            )
        if endless:
            warn(INFINITE_MEAN)
        if outside:
            warn(
                f"The {self.family.link.name} link puts the mean of {outside:,} rows outside the {self.family.name} "
                f"family's range. The {self.family.links[0]} link would keep it inside."
            )

    def linear(self, values: Array, new: Any) -> Array:
        """The linear predictors of complete rows, shape ([predictors,] rows)."""
        blocks = (rows for encoded in self.encoder.chunks(new, {}) for rows in split(encoded.rows))
        return np.concatenate([self._predictor(values, Block.gather(rows.design), rows) for rows in blocks], axis=-1)

    def of_part(self, kind: str) -> "Predictor":
        """For the parameter that one of the formulas describes, in the place of the mean."""
        predictors = [each.predictor for each in self.encoder.submodels]
        if PARTS[kind] not in predictors or (kind == "base" and "zero" not in predictors):
            options = "scale=" if kind == "scale" else "zero= or hurdle="
            raise InputError(f"kind={kind!r} needs a fit with {options}. Use kind='mean'.")
        return replace(self, family=LawPart.of(self.family, predictors.index(PARTS[kind])))

    def variances(self, root: Root) -> Variances:
        """Under the covariance of the coefficients that has this root."""
        if self.family.is_shift_invariant:
            # What all the classes share moves no probability, and could swamp the rest in rounding.
            root = centred(root, self.layout, np.ones(self.layout.width, bool))
        return partial(predictor_covariances, layout=self.layout, root=root.prepared())

    def unknowable(self, block: Block) -> BoolArray:
        """The rows that depend on an aliased column."""
        if not isinstance(self.null_vectors, np.ndarray):  # nested categories give thousands
            found = (block.to_sparse() @ self.null_vectors).tocoo()
            return np.bincount(found.row, np.abs(found.data) > self.null_tolerances[found.col], block.n_rows) > 0
        departures = np.abs(
            block.matvec(self.null_vectors.T) - (0 if self.null_levels is None else self.null_levels[:, None])
        )
        return np.asarray((departures > self.null_tolerances[:, None]).any(axis=0))

    def knowing(self, groups: GroupChoice) -> "Predictor":
        """For which every row is of a new level in the groupings and pooled terms, but for these."""
        if isinstance(groups, bool | np.bool_) and groups:
            return self
        pooled = [name for name, variance in self.level_variances.items() if not np.isnan(variance)]
        names, kept = dict.fromkeys([*self.group_roots, *pooled]), [groups] if isinstance(groups, str) else groups
        if isinstance(kept, bool | np.bool_):
            kept = []
        if not isinstance(kept, list | tuple):
            raise InputError(f"groups must be True, False or a list of groupings; got {groups!r}.")
        for name in (name for name in kept if str(name) not in names):
            raise unknown("grouping", name, names)
        return replace(self, encoder=self.encoder.forgetting(names.keys() - set(kept)))

    def unseen_variances(self, unseen: Mapping[str, Array], n_rows: int, roots: Mapping[str, Array]) -> Array:
        """What new levels add to each predictor, shape (predictors, rows). `unseen` is from the encoder."""
        variances = np.zeros((self.layout.n_predictors, n_rows))
        for term in (term for term in self.encoder.terms + self.encoder.groups if term.name in unseen):
            entries = unseen[term.name]
            if entries.ndim == 2:
                variance = np.square(entries @ roots[term.name]).sum(axis=1)
            else:
                each = np.square(roots[term.name]).sum() if term.name in roots else self.level_variances[term.name]
                variance = np.where(entries > 0, each * entries, 0)
            owners = [at for at, own in enumerate(self.layout.columns) if own is None or term.columns.start in own]
            variances[owners] += variance
        return variances

    def _predictor(self, values: Array, block: Block, rows: Rows) -> Array:
        return with_offset(self.family, self.layout.predictors(block, values), rows.offset)

    def _allowing(self, spread: Spread, unseen: Array, block: Block) -> tuple[Array | float, Array]:
        """Each row's critical value, and the covariance that its new levels add."""
        critical = spread.critical if spread.allowance is None else spread.allowance.criticals(block, spread.level)
        of_levels = np.eye(self.layout.n_predictors)[..., None] * unseen
        if spread.group_roots:  # they hold their own allowance, and must not get the coefficients' too
            of_levels *= np.nan_to_num(ndtri((1 - spread.level) / 2) / critical, nan=1) ** 2
        return critical, of_levels

    def _doubt(self, values: Array, spread: Spread, unseen: Array, block: Block) -> Doubt:
        """Of what the coefficients' errors add to the products with these columns."""
        centres = values[None] if spread.centres is None else spread.centres
        critical, of_levels = self._allowing(spread, unseen, block)
        return Doubt(list(block.matvec(centres - values)), spread.variances(block) + of_levels, critical)

    @np.errstate(all="ignore")
    def _predicted(
        self, values: Array, spread: Spread | None, curves: Curves | HazardCurves | None, job: tuple[Rows, Array]
    ) -> tuple[Array, BoolArray]:
        rows, unseen = job
        family = self.family.given(rows.strength)
        block = Block.gather(rows.design)
        eta = self._predictor(values, block, rows)
        doubtful = self.unknowable(block) if self.null_tolerances.size else np.zeros(block.n_rows, bool)
        doubtful |= ~np.isfinite(np.atleast_2d(eta)).all(axis=0)
        if isinstance(curves, HazardCurves):
            doubt = None if spread is None else partial(self._doubt, values, spread, unseen[1])
            return curves(eta, unseen[0], block, rows.strata, doubt), doubtful
        mean = mean_over_levels(family, eta, made_finite(unseen[0]))
        if spread is None:
            return curves(eta, None, unseen[0]) if curves else mean[None], doubtful
        critical, of_levels = self._allowing(spread, unseen[1], block)
        variances = spread.variances(block) + of_levels
        if spread.dispersion is not None and not family.has_classes:
            if spread.allowance is not None:  # a sandwich's few degrees of freedom are not those of the noise
                of_model = predictor_covariances(block, self.layout, spread.allowance.model) + of_levels
                variances = np.where(np.isnan(critical), of_model, variances * (critical / spread.critical) ** 2)
            limits = _outcome_limits(family, rows, eta, variances, spread.critical, spread.dispersion)
        else:
            etas = (
                [eta] if spread.centres is None else [self._predictor(centre, block, rows) for centre in spread.centres]
            )
            if curves:
                return curves(eta, Doubt(etas, variances, critical), unseen[0]), doubtful
            if family.has_classes:
                around = np.array([_class_limits(family.mean(each), variances, critical) for each in etas])
            elif isinstance(family, Ordinal):
                around = np.array([_ordered_limits(family, each, variances, critical) for each in etas])
            elif family.shape:
                around = np.array([_joint_mean_limits(family, each, variances * np.square(critical)) for each in etas])
            else:
                reach = critical * np.sqrt(variances[0, 0])
                around = np.array([_mean_limits(family, each, reach) for each in etas])
            limits = np.array([np.minimum(around[:, 0].min(axis=0), mean), np.maximum(around[:, 1].max(axis=0), mean)])
        return np.array([mean, *limits]), doubtful


def warn_of_unknowable(count: int) -> None:
    if count:
        warn(
            f"{count:,} of the new rows depend on an aliased coefficient, of which the data said nothing, "
            "so the result is NaN. Fit with a prior to predict them."
        )


def _mean_limits(family: RowFamily, eta: Array, reach: Array) -> Array:
    limits = np.sort([family.mean(eta - reach), family.mean(eta + reach)], axis=0)
    if family.link.name == "inverse":  # an interval across 0 holds the pole
        limits = np.where(
            reach < np.abs(eta), limits, np.where(eta > 0, [limits[1], eta + np.inf], [eta - np.inf, limits[0]])
        )
    return limits


def _joint_mean_limits(family: RowFamily, eta: Array, ellipsoid: Array) -> Array:
    """The mean may depend on every predictor."""
    lower, upper = extremes(along_ridge(family, family.mean, eta, ellipsoid), eta, ellipsoid)
    if family.link.name != "inverse":
        return np.array([lower, upper])
    past_pole = np.where(eta[0] > 0, [upper, upper + np.inf], [lower - np.inf, lower])
    return np.where(ellipsoid[0, 0] < eta[0] ** 2, [lower, upper], past_pole)


def _class_limits(probabilities: Array, variances: Array, critical: Array | float) -> Array:
    """Symmetric in each class's logit against all the others, by the delta method."""
    n_classes, sets = len(probabilities), len(variances)
    limits = np.empty((2, *probabilities.shape))
    floored = np.maximum(probabilities, 1e-300)
    for label in range(n_classes):
        rest = np.delete(floored, label, axis=0).sum(axis=0)
        slope = -floored / rest
        slope[label] = 1
        reach = critical * np.sqrt(np.einsum("kn,kln,ln->n", slope[-sets:], variances, slope[-sets:]))
        limits[:, label] = expit(np.log(floored[label] / rest) + np.array([-reach, reach]))
    return limits


def _ordered_limits(family: Ordinal, eta: Array, variances: Array, critical: Array | float) -> Array:
    """The same for ordered classes."""
    losses, errors = family.class_losses(eta, variances)
    rest = np.maximum(-np.expm1(-losses), 1e-300)
    return np.asarray(expit(-losses - np.log(rest) + np.multiply.outer([-1, 1], critical * errors / rest)))


def _outcome_limits(
    family: RowFamily, rows: Rows, eta: Array, variances: Array, critical: float, dispersion: float
) -> Array:
    """The most extreme outcomes for which the predictor's error and the noise, as normal scores, lie on the
    circle of radius `critical`. For a linear normal model these are the exact quantiles.
    """
    if isinstance(family, JointFamily):
        return _joint_outcome_limits(family, eta, variances, critical)
    dispersions = np.full(len(eta), dispersion) / (1 if rows.strength is None else rows.strength)
    se, centre = np.sqrt(variances[0, 0]), family.mean(eta)
    balance = np.arctan2(se * np.sqrt(family.terms(centre, eta).expected), np.sqrt(dispersions))
    balance = np.nan_to_num(balance)
    outcomes = []
    for angle in (balance / 2, balance, balance / 2 + np.pi / 4):
        means = _mean_limits(family, eta, critical * np.sin(angle) * se)
        for mean, score in zip(means, np.outer([-critical, critical], np.cos(angle)), strict=True):
            inside = np.isfinite(mean) & np.isfinite(score) & ((mean > 0) | (family.scale == "mean"))
            inside &= ~family.invalid(mean, None)
            outcomes.append(np.clip(mean, -np.inf if family.scale == "mean" else 0, 1 if family.has_trials else np.inf))
            outcomes[-1][inside] = family.quantile(score[inside], mean[inside], dispersions[inside])
    return np.array([np.min(outcomes[::2], axis=0), np.max(outcomes[1::2], axis=0)])


def _joint_outcome_limits(family: JointFamily, eta: Array, variances: Array, critical: float) -> Array:
    """The same on the ellipsoid of the noise and the predictors that have columns. `critical` allows for the others."""
    count = sum(each.columns != () for each in family.predictors)
    ellipsoid = np.zeros((count + 1, count + 1, eta.shape[1]))
    ellipsoid[:count, :count], ellipsoid[count, count] = variances[:count, :count], 1

    def outcome(at: Array) -> Array:
        return family.outcome_at(at[count], np.vstack([at[:count], eta[count:]]))

    ones = np.ones(eta.shape[1])
    lower, upper = extremes(outcome, np.vstack([eta[:count], 0 * ones]), critical**2 * ellipsoid)
    # Where the outcome moves in steps, the search may end short of the noise's own reach.
    least, most = (family.outcome_at(side * critical * ones, eta) for side in (-1, 1))
    return np.array([np.minimum(lower, least), np.maximum(upper, most)])
