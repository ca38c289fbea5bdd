"""Laws with several parameters, each a predictor of its own. A row's curvature is a full matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np

from maxpost.arrays import Array
from maxpost.families.base import LinearPredictor, RowFamily, Terms, constant, slope_at_zero
from maxpost.families.links import Jet, Scale

FAR = 40.0
"""On a log or logit scale, this is as good as infinite: the inverse of its exponential is lost in the rounding of 1."""


def delegated(name: str) -> Any:
    """For a family that is built on another, its `base`: the attribute of that name is the other's."""
    return property(lambda self: getattr(self.base, name))


def through_links(terms: Terms, jets: Mapping[int, Jet]) -> Terms:
    """In place, from derivatives in the parameters at these places to those in their predictors."""
    loss, slope, _, curvature = terms
    for place, (_, first, second) in jets.items():
        curvature[place] *= first
        curvature[:, place] *= first
        curvature[place, place] += slope[place] * second
        slope[place] *= first
    return Terms(loss, slope, curvature, curvature)


@dataclass(frozen=True)
class JointFamily(RowFamily):
    """The first predictor gives the mean. The curvature has shape (predictors, predictors, rows), is the observed one
    in both its versions, and need not be positive in any one row.

    A subclass writes its loss once, in `_terms_on_scale`: the first parameter comes on `scale`, and each other as its
    predictor.

    Attributes:
        is_cautious: The curvature is a positive stand-in, so that a step points downhill.
        is_informed: `Terms.expected` is the expected information after all.
        tether: A row's loss has this curvature about 0 added in each predictor that has a far end.
        fixed: The names and values of the held parameters.
        start: A value of each predictor for which the rows are likely.
        typical: A row's curvature there, in the first.
    """

    parameters: tuple[LinearPredictor, ...]
    is_cautious: bool = field(default=False, kw_only=True)
    is_informed: bool = field(default=False, kw_only=True)
    tether: float = field(default=0.0, kw_only=True)
    fixed: tuple[tuple[str, float], ...] = field(default=(), kw_only=True)
    start: tuple[float, ...] = field(default=(), kw_only=True, compare=False)
    typical: float = field(default=1.0, kw_only=True, compare=False)

    convex_links: ClassVar[tuple[str, ...]] = ()
    has_full_curvature = True
    has_precision = has_information = False
    has_modes: ClassVar[bool] = False
    """Whether a part of the rows can hold the first predictor in a mode of their own."""

    @property
    def predictors(self) -> tuple[LinearPredictor, ...]:
        return self.parameters

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.parameters),)

    @property
    def is_convex(self) -> bool:
        return False

    @property
    def has_one_optimum(self) -> bool:
        """Whether the likelihood has no other, so that one start will do. Its cautious steps must then be nearly
        Newton's.
        """
        return False

    @property
    def can_escape(self) -> bool:
        return False

    @property
    def held(self) -> Mapping[str, float]:
        return dict(self.fixed)

    def with_held(self, **values: float) -> RowFamily:
        """Those of them that were predictors, which are the last, are so no longer."""
        kept = tuple(each for each in self.parameters if each.name not in values)
        return replace(
            self, parameters=kept, fixed=tuple({**self.held, **values}.items()), start=self.start[: len(kept)]
        )

    def freed(self, name: str) -> RowFamily:
        fixed = tuple(each for each in self.fixed if each[0] != name)
        start = self.start and (*self.start, float(np.log(self.held[name])))
        return replace(self, parameters=(*self.parameters, constant(name)), fixed=fixed, start=start)

    def with_information(self) -> RowFamily:
        return replace(self, is_informed=True)

    @property
    def far_ends(self) -> Mapping[int, float]:
        """By place, for each predictor with columns at whose end the law is a simpler one: a value as good as that."""
        ends = {place: self.limits.get(each.name) for place, each in enumerate(self.parameters) if each.columns != ()}
        return {place: FAR for place, end in ends.items() if end == np.inf}

    def with_columns(self, **columns: tuple[int, ...] | None) -> Self:
        """With the predictors of these names on these of the design's columns."""
        moved = (each._replace(columns=columns.get(each.name, each.columns)) for each in self.parameters)
        return replace(self, parameters=tuple(moved))

    @np.errstate(all="ignore")
    def started(self, y: Array, weights: Array, offset: Array) -> Self:
        """With `predictor` giving a place where these few rows are likely, once `offset` is added to the first."""
        start = self._start(y, weights, offset)
        eta = np.outer(start, np.ones(len(offset)))
        eta[0] += offset
        self.verify(y, eta)
        seconds = self.pair(self.terms(y, eta).observed, 0, 0)
        typical = float(np.nansum(np.abs(seconds) * weights) / weights.sum())
        return replace(self, start=tuple(start.tolist()), typical=typical if 0 < typical < np.inf else 1.0)

    def _start(self, y: Array, weights: Array, offset: Array) -> Array:
        """A finite value of each predictor."""
        start = np.nan_to_num(self.predictor(np.average(y, weights=weights, keepdims=True))[:, 0], posinf=0, neginf=0)
        start[0] -= np.average(offset, weights=weights)
        return start

    def sideways(self, y: Array, eta: Array) -> Array:
        """Each row moves the predictors after the first to another start."""
        return np.zeros((0, len(eta) - 1))

    def verify(self, y: Array, eta: Array) -> None:
        """Raise if the derivatives at these few rows are not those of the loss."""

    def remedy_for_collapse(self, share: float) -> str:
        """Where the fit passes through this share of the rows, and a scale falls to 0."""
        return ""

    def outcome_at(self, score: Array, eta: Array) -> Array:
        """The response's quantile at each normal score."""
        raise NotImplementedError

    def outcome(self, score: Array, eta: Array, dispersion: Array | float) -> Array:
        return self.outcome_at(score, eta)

    def terms(self, y: Array, eta: Array) -> Terms:
        if not eta.shape[1]:
            return Terms(eta[0], eta, *np.zeros((2, len(eta), *eta.shape)))
        terms = self._exact_terms(y, eta)
        for place in self.far_ends if self.tether else ():
            terms.loss[:] += self.tether / 2 * eta[place] ** 2
            terms.slope[place] += self.tether * eta[place]
            terms.observed[place, place] += self.tether
        if self.is_informed:
            return terms._replace(expected=self.information(eta))
        return self._cautious(terms, eta) if self.is_cautious else terms

    def _cautious(self, terms: Terms, eta: Array) -> Terms:
        """Each predictor is taken alone, with the size of its curvature."""
        sizes = np.abs(terms.observed) * np.eye(len(eta))[..., None]
        return terms._replace(expected=sizes, observed=sizes)

    @property
    def _scales(self) -> tuple[Scale, ...]:
        """On which `_terms_on_scale` takes the first few parameters."""
        return (self.scale,)

    def _exact_terms(self, y: Array, eta: Array) -> Terms:
        links = ((place, self.parameters[place].link, scale) for place, scale in enumerate(self._scales))
        jets = {place: link.jet(eta[place], scale) for place, link, scale in links if not link.is_direct(scale)}
        if not jets:
            return self._terms_on_scale(y, eta)
        value = np.array([jets[place].value if place in jets else own for place, own in enumerate(eta)])
        return through_links(self._terms_on_scale(y, value), jets)

    def information(self, eta: Array) -> Array:
        """The expected one, in a family that `has_information`."""
        value, stretch, _ = self.link.jet(eta[0], self.scale)
        information = self._information_on_scale(np.vstack([value, eta[1:]]))
        information[0] *= stretch
        information[:, 0] *= stretch
        return information

    def _information_on_scale(self, value: Array) -> Array:
        raise NotImplementedError

    def information_slope(self, eta: Array, variances: Array) -> Array:
        def trace(axis: Array, move: Array) -> Array:
            return np.asarray(np.einsum("kln,kln->n", self.information(eta + np.outer(axis, move)), variances))

        steps = zip(np.eye(len(eta)), self.steps(eta[0], eta), strict=True)
        return np.array([slope_at_zero(partial(trace, axis), step) for axis, step in steps])

    def _parameter(self, eta: Array, place: int) -> Array:
        """That predictor: one number if it is a constant, which spares its functions the rows."""
        own = eta[place]
        is_constant = len(own) and self.parameters[place].columns == () and (own == own[0]).all()
        return cast("Array", own[0] if is_constant else own)

    def mean(self, eta: Array) -> Array:
        return self.link.mean(eta[0])

    def predictor(self, mean: Array) -> Array:
        if self.start:
            return np.outer(self.start, np.ones(mean.shape[-1]))
        return np.array([self.link.of_mean(mean), *np.zeros((len(self.parameters) - 1, *mean.shape))])

    def typical_curvature(self, mean: Array) -> float:
        return self.typical if self.start else super().typical_curvature(mean)

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        """As it is in a family that `has_whole_loss`."""
        return -self.loss(y, eta) / dispersion

    def variance(self, eta: Array, dispersion: Array | float) -> Array:
        return np.full(eta.shape[1], np.nan)

    def hessian_product(self, curvature: Array, change: Array) -> Array:
        product: Array = np.einsum("kln,...ln->...kn", curvature, change)
        return product

    def pair(self, curvature: Array, first: int, second: int) -> Array:
        pair: Array = curvature[first, second]
        return pair

    def own_curvatures(self, curvature: Array) -> Array:
        own: Array = np.einsum("kkn->kn", curvature)
        return own

    def leverage(self, curvature: Array, variances: Array) -> Array:
        # As if each predictor were alone.
        own = np.maximum(self.own_curvatures(curvature), 0) * variances
        leverage: Array = (own / (1 + own)).sum(axis=0)
        return leverage
