"""Ordered classes, with P(y ≤ k) = F(cutₖ − η) (McCullagh 1980)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.errors import NoEstimateError
from maxpost.families.base import LinearPredictor, RowFamily, Terms, constant
from maxpost.families.joint import JointFamily
from maxpost.families.links import Link
from maxpost.laws.ordered import between_logits

_ENDS = (constant("upper", "identity"), constant("lower", "identity"))


@dataclass(frozen=True)
class Ordinal(JointFamily):
    """The response is the class's number, and the mean is each class's probability. The predictors are η, and then
    every cut as a constant.

    A row has only the two cuts around its class, so its curvature is held in four numbers: in the upper end, in both,
    in the lower end, and the class. The expected information is a full matrix.
    """

    name = "ordinal"
    scale = "logit"
    links = ("logit", "probit", "cloglog")
    response_kind = "ordered"
    has_whole_loss = has_information = has_one_optimum = has_cuts = absorbs_intercept = True

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> RowFamily:
        if len(labels) < 2:
            raise NoEstimateError(f"Every row has the same {response!r}. Classes need at least two labels.")
        cuts = (constant(f"cut[{low}|{high}]", "identity") for low, high in pairwise(labels))
        return cls(link, (LinearPredictor("mean", link), *cuts))

    @property
    def n_cuts(self) -> int:
        return len(self.parameters) - 1

    @property
    def has_quantiles(self) -> bool:
        return False

    def total(self, y: Array, weights: Array | None) -> Array:
        return np.bincount(y.astype(np.intp), weights, self.n_cuts + 1).astype(float)

    def narrowed(self, y: Array) -> tuple[RowFamily, tuple[IntArray, ...]]:
        classes = y.astype(np.intp)
        narrow = BetweenCuts(self.link, (self.parameters[0], *_ENDS), self.n_cuts)
        return narrow, (np.where(classes < self.n_cuts, classes, -1), classes - 1)

    def _exact_terms(self, y: Array, eta: Array) -> Terms:
        classes, rows = y.astype(np.intp), np.arange(len(y))
        # An open end has no slope, so it may stand at η's own place.
        upper, lower = np.where(classes < self.n_cuts, classes + 1, 0), classes
        loss, in_ends, curvature = _between(self.link, self.n_cuts, y, eta[[upper, lower], rows] - eta[0])
        slope = np.zeros(eta.shape)
        slope[[upper, lower], rows] = in_ends
        slope[0] = -in_ends.sum(axis=0)
        held = np.vstack([curvature, y])
        return Terms(loss, slope, held, held)

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        raise NotImplementedError("The link applies to each cut less η.")

    def _loadings(self, curvature: Array, predictor: int) -> tuple[Array | float, Array | float]:
        """How a predictor moves each row's upper and lower end."""
        return (curvature[3] == predictor - 1, curvature[3] == predictor) if predictor else (-1.0, -1.0)

    def pair(self, curvature: Array, first: int, second: int) -> Array:
        if curvature.ndim == 3:
            return super().pair(curvature, first, second)
        (upper, lower), (other_upper, other_lower) = (self._loadings(curvature, each) for each in (first, second))
        of_upper, of_both, of_lower, _ = curvature
        return np.asarray(
            upper * (of_upper * other_upper + of_both * other_lower)
            + lower * (of_both * other_upper + of_lower * other_lower)
        )

    def own_curvatures(self, curvature: Array) -> Array:
        return np.array([self.pair(curvature, each, each) for each in range(len(self.parameters))])

    def hessian_product(self, curvature: Array, change: Array) -> Array:
        if curvature.ndim == 3:
            return super().hessian_product(curvature, change)
        of_upper, of_both, of_lower, y = curvature
        classes, rows = y.astype(np.intp), np.arange(len(y))
        upper, lower = np.where(classes < self.n_cuts, classes + 1, 0), classes
        up, down = (change[..., end, rows] - change[..., 0, :] for end in (upper, lower))
        product = np.zeros(change.shape)
        product[..., upper, rows] = in_upper = of_upper * up + of_both * down
        product[..., lower, rows] = in_lower = of_both * up + of_lower * down
        product[..., 0, :] = -in_upper - in_lower
        return product

    def _by_class(self, eta: Array) -> list[Terms]:
        return [self._exact_terms(np.full(eta.shape[1], float(each)), eta) for each in range(len(self.parameters))]

    def information(self, eta: Array) -> Array:
        found = self._by_class(eta)
        scores = np.array([np.exp(-each.loss / 2) * each.slope for each in found])
        return np.asarray(np.einsum("ckn,cln->kln", scores, scores))

    def information_slope(self, eta: Array, variances: Array) -> Array:
        total = np.zeros(eta.shape)
        for loss, slope, _, curvature in self._by_class(eta):
            moved = np.einsum("kln,ln->kn", variances, slope)
            total += np.exp(-loss) * (2 * self.hessian_product(curvature, moved) - slope * (slope * moved).sum(axis=0))
        return total

    def mean(self, eta: Array) -> Array:
        return np.exp(-self.class_terms(eta)[0])

    def class_terms(self, eta: Array) -> tuple[Array, Array]:
        """Each class's loss, shape (classes, rows), and its slopes in that class's upper and lower end."""
        ends = np.pad(eta[1:] - eta[0], ((1, 1), (0, 0)))
        classes = np.arange(len(self.parameters))[:, None]
        return _between(self.link, self.n_cuts, classes, np.array([ends[1:], ends[:-1]]))[:2]

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        cuts = np.clip(y, 0, self.n_cuts - 1).astype(np.intp) + 1
        below = self.link.mean(eta[cuts, np.arange(len(y))] - eta[0])
        return np.where(y < 0, 0, np.where(y < self.n_cuts, below, 1))

    def started(self, y: Array, weights: Array, offset: Array) -> "Ordinal":
        """The shares of all the rows give the start."""
        return self

    def predictor(self, mean: Array) -> Array:
        """From the classes' shares. One without rows, as in an update, is given a little."""
        shares = np.maximum(mean, mean[mean > 0].min() / 2)
        below = np.cumsum(shares, axis=0)[:-1] / shares.sum(axis=0)
        return np.vstack([np.zeros(mean.shape[1]), self.link.of_mean(below)])

    def typical_curvature(self, mean: Array) -> float:
        classes = np.arange(float(len(mean)))
        terms = self._exact_terms(classes, self.predictor(mean).repeat(len(mean), axis=1))
        return float(mean[:, 0] @ self.pair(terms.observed, 0, 0))

    def verify(self, y: Array, eta: Array) -> None:
        """Only a class without rows lets its cuts cross."""
        if len(crossed := np.flatnonzero(np.diff(eta[1:, 0]) <= 0)):
            names = [each.name for each in self.parameters[crossed[0] + 1 : crossed[0] + 3]]
            raise NoEstimateError(
                f"These rows never have the class between {names[0]!r} and {names[1]!r}, and they outweigh the prior "
                "that keeps those cuts apart. Fit the earlier rows and these together.",
                names,
            )


@dataclass(frozen=True)
class BetweenCuts(JointFamily):
    """The same law in each row's own three predictors: η, the cut above its class, and the cut below."""

    n_cuts: int

    name, scale, links = Ordinal.name, Ordinal.scale, Ordinal.links

    def _exact_terms(self, y: Array, eta: Array) -> Terms:
        loss, in_ends, (of_upper, of_both, of_lower) = _between(self.link, self.n_cuts, y, eta[1:] - eta[0])
        with_upper, with_lower = -of_upper - of_both, -of_both - of_lower
        curvature = np.array(
            [
                [-with_upper - with_lower, with_upper, with_lower],
                [with_upper, of_upper, of_both],
                [with_lower, of_both, of_lower],
            ]
        )
        return Terms(loss, np.vstack([-in_ends.sum(axis=0), in_ends]), curvature, curvature)

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        raise NotImplementedError("The link applies to each cut less η.")


def _between(link: Link, n_cuts: int, y: Array | IntArray, ends: Array) -> tuple[Array, Array, Array]:
    """`between_logits` in the upper and lower ends themselves. An open end may have any finite value."""
    jet = None if link.is_direct("logit") else link.jet(ends, "logit")
    upper, lower = ends if jet is None else jet.value
    loss, slope, curvature = between_logits(np.where(y < n_cuts, upper, np.inf), np.where(y > 0, lower, -np.inf))
    if jet is None:
        return loss, slope, curvature
    curvature[:2] *= jet.first[0]
    curvature[1:] *= jet.first[1]
    curvature[::2] *= jet.first
    curvature[::2] += slope * jet.second
    return loss, slope * jet.first, curvature
