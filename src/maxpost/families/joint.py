"""Laws with several parameters, each a predictor of its own. A row's curvature is a full matrix."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from maxpost.arrays import Array
from maxpost.families.base import LinearPredictor, RowFamily, Terms


@dataclass(frozen=True)
class JointFamily(RowFamily):
    """The first predictor gives the mean. The curvature has shape (predictors, predictors, rows), is the observed one
    in both its versions, and need not be positive in any one row.

    A subclass writes its loss once, with every parameter on `scale`. With `is_cautious` each predictor is taken alone,
    with the size of its curvature, so that a step points downhill from anywhere.
    """

    parameters: tuple[LinearPredictor, ...]
    is_cautious: bool = field(default=False, kw_only=True)

    has_full_curvature = True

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
    def can_escape(self) -> bool:
        return False

    def with_columns(self, **columns: tuple[int, ...] | None) -> Self:
        """With the predictors of these names on these of the design's columns."""
        moved = (each._replace(columns=columns.get(each.name, each.columns)) for each in self.parameters)
        return replace(self, parameters=tuple(moved))

    def started(self, y: Array, weights: Array, offset: Array) -> Self:
        """With `predictor` giving a place where these few rows are likely, once `offset` is added to it."""
        return self

    def sideways(self, y: Array, eta: Array) -> Array:
        """Each row moves the predictors after the first to another start."""
        return np.zeros((0, len(eta) - 1))

    def verify(self, y: Array, eta: Array) -> None:
        """Raise if the derivatives at these few rows are not those of the loss."""

    def outcome_at(self, score: Array, eta: Array) -> Array:
        """The response's quantile at each normal score."""
        raise NotImplementedError

    def terms(self, y: Array, eta: Array) -> Terms:
        if not len(y):
            return Terms(y, eta, *np.zeros((2, len(eta), *eta.shape)))
        terms = self._exact_terms(y, eta)
        if not self.is_cautious:
            return terms
        sizes = np.abs(terms.observed) * np.eye(len(eta))[..., None]
        return terms._replace(expected=sizes, observed=sizes)

    def _exact_terms(self, y: Array, eta: Array) -> Terms:
        if all(each.link.is_direct(self.scale) for each in self.parameters):
            return self._terms_on_scale(y, eta)
        jets = (each.link.jet(own, self.scale) for each, own in zip(self.parameters, eta, strict=True))
        value, first, second = (np.array(part) for part in zip(*jets, strict=True))
        loss, slope, _, curvature = self._terms_on_scale(y, value)
        curvature = curvature * first * first[:, None]
        np.einsum("kkn->kn", curvature)[...] += slope * second
        return Terms(loss, slope * first, curvature, curvature)

    def mean(self, eta: Array) -> Array:
        return self.link.mean(eta[0])

    def predictor(self, mean: Array) -> Array:
        return np.array([self.link.of_mean(mean), *np.zeros((len(self.parameters) - 1, *mean.shape))])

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
