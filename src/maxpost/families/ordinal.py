"""Ordered classes, with P(y ≤ k) = F(cutₖ − η) (McCullagh 1980)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.errors import NoEstimateError
from maxpost.families.base import DIFFERENCE_STEP, LinearPredictor, RowFamily, Terms, constant
from maxpost.families.links import Link
from maxpost.families.scalar import whole_trials
from maxpost.laws.ordered import between_logits


@dataclass(frozen=True)
class Ordinal(RowFamily):
    """The response is the class's number, and the mean is each class's probability. The predictors are η, and then
    every cut as a constant.

    Only their differences matter, so a row's curvature is a sum of squared differences. It is held as their weights:
    of each cut less η, and then of each cut less the one before. It is the observed one unless `is_informed`.
    """

    cuts: tuple[str, ...]
    is_informed: bool = False

    name = "ordinal"
    scale = "logit"
    links = convex_links = ("logit", "probit", "cloglog")
    response_kind = "ordered"
    has_whole_loss = has_cuts = True
    has_precision = False

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> RowFamily:
        if len(labels) < 2:
            raise NoEstimateError(f"Every row has the same {response!r}. Classes need at least two labels.")
        return cls(link, tuple(f"cut[{low}|{high}]" for low, high in pairwise(labels)))

    @cached_property
    def predictors(self) -> tuple[LinearPredictor, ...]:
        return (LinearPredictor("mean", self.link), *(constant(name, "identity") for name in self.cuts))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.predictors),)

    @property
    def is_canonical(self) -> bool:
        return not self.is_informed

    def with_information(self) -> RowFamily:
        return replace(self, is_informed=True)

    def total(self, y: Array, weights: Array | None) -> Array:
        return np.bincount(y.astype(np.intp), weights, len(self.predictors)).astype(float)

    def terms(self, y: Array, eta: Array) -> Terms:
        terms = self._observed(y, eta)
        if not self.is_informed:
            return terms
        loss, _, weights = self._of_classes(eta)
        of_upper, of_lower, of_gap = np.exp(-loss) * weights
        return terms._replace(expected=np.vstack([of_upper[:-1] + of_lower[1:], of_gap[1:-1]]))

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        raise NotImplementedError("The link applies to each cut less η.")

    def _observed(self, y: Array, eta: Array) -> Terms:
        (count, n_rows), cells = eta.shape, _lower_cells(y)
        loss, in_ends, (of_upper, of_lower, of_gap) = self._between(y, *_ends(eta, cells))
        # An open end has only zeros, which go to a spare row, or to a place that is filled afterwards.
        weights = np.zeros((2 * count - 1) * n_rows)
        weights[(count - 1) * n_rows :][cells] = of_gap
        weights[n_rows:][cells], weights[cells] = of_upper, of_lower
        curvature = weights.reshape(2 * count - 1, n_rows)[1:-1]
        return Terms(loss, _in_predictors(in_ends, cells, count), curvature, curvature)

    def _between(self, y: Array, upper: Array, lower: Array) -> tuple[Array, list[Array], list[Array]]:
        """`between_logits` in the ends themselves. An open end may have any finite value."""
        is_top, is_bottom = y == len(self.cuts), y == 0
        if self.link.is_direct("logit"):
            return between_logits(np.where(is_top, np.inf, upper), np.where(is_bottom, -np.inf, lower))
        up, down = (self.link.jet(end, "logit") for end in (upper, lower))
        loss, (in_upper, in_lower), (of_upper, of_lower, of_gap) = between_logits(
            np.where(is_top, np.inf, up.value), np.where(is_bottom, -np.inf, down.value)
        )
        uneven = of_gap * (up.first - down.first)
        of_upper = (of_upper * up.first + uneven) * up.first + in_upper * up.second
        of_lower = (of_lower * down.first - uneven) * down.first + in_lower * down.second
        weights = [np.maximum(of_upper, 0), np.maximum(of_lower, 0), of_gap * up.first * down.first]
        return loss, [in_upper * up.first, in_lower * down.first], weights

    def _of_classes(self, eta: Array) -> tuple[Array, list[Array], list[Array]]:
        """`_between` for every class, each part of shape (classes, rows)."""
        ends = np.pad(eta[1:] - eta[0], ((1, 1), (0, 0)))
        return self._between(np.arange(float(len(eta)))[:, None], ends[1:], ends[:-1])

    def pair(self, curvature: Array, first: int, second: int) -> Array:
        (first, second), count = sorted((first, second)), len(self.cuts)
        if first == second:
            gaps = curvature[count:][max(first - 2, 0) : first].sum(axis=0)
            return np.asarray(curvature[first - 1] + gaps if first else curvature[:count].sum(axis=0))
        if first and second > first + 1:
            return np.zeros(curvature.shape[1:])
        return np.asarray(-curvature[count + first - 1 if first else second - 1])

    def own_curvatures(self, curvature: Array) -> Array:
        return np.array([self.pair(curvature, each, each) for each in range(len(self.predictors))])

    def hessian_product(self, curvature: Array, change: Array) -> Array:
        product, count = np.empty(change.shape), len(self.cuts)
        of_cuts = np.multiply(curvature[:count], change[..., 1:, :] - change[..., :1, :], out=product[..., 1:, :])
        product[..., 0, :] = -of_cuts.sum(axis=-2)
        of_gaps = curvature[count:] * np.diff(change[..., 1:, :], axis=-2)
        of_cuts[..., 1:, :] += of_gaps
        of_cuts[..., :-1, :] -= of_gaps
        return product

    def leverage(self, curvature: Array, variances: Array) -> Array:
        return super().leverage(self.pair(curvature, 0, 0), variances[0])

    def information_slope(self, eta: Array, variances: Array) -> Array:
        loss, (upper, lower), (of_upper, of_lower, of_gap) = self._of_classes(eta)
        up, down = _moves(variances, upper, lower)
        square, gap = upper * up + lower * down, of_gap * (up - down)
        in_upper = np.exp(-loss) * (2 * (of_upper * up + gap) - upper * square)
        in_lower = np.exp(-loss) * (2 * (of_lower * down - gap) - lower * square)
        in_cuts = in_upper[:-1] + in_lower[1:]
        return np.vstack([-in_cuts.sum(axis=0), in_cuts])

    def curvature_slope(self, y: Array, eta: Array, variances: Array) -> Array:
        """By differences in the row's own two ends, over steps that keep them in order."""
        cells, rows, lower = _lower_cells(y), np.arange(len(y)), y.astype(np.intp)
        ends, upper = np.array(_ends(eta, cells)), np.minimum(lower + 1, len(self.cuts))
        spreads = [
            variances[one, one, rows] - 2 * variances[one, other, rows] + variances[other, other, rows]
            for one, other in ((upper, 0), (lower, 0), (upper, lower))
        ]
        step = DIFFERENCE_STEP * np.where((lower > 0) & (lower < upper), np.minimum(ends[0] - ends[1], 1), 1)

        def trace(move: Array) -> Array:
            return np.asarray(sum(map(np.multiply, self._between(y, *(ends + move))[2], spreads)))

        moves = (np.outer(axis, step) for axis in np.eye(2))
        slopes = [(8 * (trace(move) - trace(-move)) - trace(2 * move) + trace(-2 * move)) / 12 for move in moves]
        return _in_predictors([slope / step for slope in slopes], cells, len(eta))

    def margins(self, y: Array, changes: Array) -> tuple[Array, BoolArray]:
        lower, rows = y.astype(np.intp), np.arange(len(y))
        above = (changes[:, np.minimum(lower + 1, len(self.cuts)), rows] - changes[:, 0]) * (y < len(self.cuts))
        return np.stack([above, changes[:, 0] - changes[:, lower, rows]], axis=1), np.ones((2, len(y)), bool)

    def holding(self, y: Array, terms: Terms, least: Array | float) -> Array:
        return np.pad(1.0 * (np.abs(terms.slope[1:]) > least), ((0, len(self.cuts) - 1), (0, 0)))

    def mean(self, eta: Array) -> Array:
        return np.asarray(np.exp(-self._of_classes(eta)[0]))

    def class_losses(self, eta: Array, variances: Array) -> tuple[Array, Array]:
        """Each class's, shape (classes, rows), and its error by the delta method."""
        loss, (upper, lower), _ = self._of_classes(eta)
        up, down = _moves(variances, upper, lower)
        return loss, np.sqrt(np.maximum(upper * up + lower * down, 0))

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return -self._between(y, *_ends(eta, _lower_cells(y)))[0]

    def loss(self, y: Array, eta: Array) -> Array:
        return -self.log_probability(y, eta, 1)

    def predictor(self, mean: Array) -> Array:
        """From the classes' shares. One without rows, as in a sample or an update, is given a little."""
        shares = np.maximum(mean, mean[mean > 0].min() / 2)
        below = np.cumsum(shares, axis=0)[:-1] / shares.sum(axis=0)
        return np.vstack([np.zeros(mean.shape[1]), self.link.of_mean(below)])

    def typical_curvature(self, mean: Array) -> float:
        terms = self._observed(np.arange(float(len(mean))), self.predictor(mean).repeat(len(mean), axis=1))
        return float(mean[:, 0] @ self.pair(terms.observed, 0, 0))

    def drawn(self, generator: np.random.Generator, mean: Array, size: Array) -> Array:
        trials = whole_trials(size)
        return generator.multinomial(trials, (mean / mean.sum(axis=0)).T).T / trials


def _moves(variances: Array, upper: Array, lower: Array) -> tuple[Array, Array]:
    """The covariance of each class's two ends, times these slopes in them."""
    cuts = np.arange(1, len(variances))
    own, shared = (
        np.pad(variances[one, other] - variances[one, 0] - variances[0, other] + variances[0, 0], ((1, 1), (0, 0)))
        for one, other in ((cuts, cuts), (cuts[:-1], cuts[1:]))
    )
    return own[1:] * upper + shared * lower, shared * upper + own[:-1] * lower


def _lower_cells(y: Array) -> IntArray:
    """Where each row's lower cut lies among the flattened predictors. The first class has η in its place."""
    return y.astype(np.intp) * len(y) + np.arange(len(y))


def _ends(eta: Array, cells: IntArray) -> tuple[Array, Array]:
    """The cuts above and below each row's class, less η."""
    flat = eta.ravel()
    return flat[len(cells) :].take(cells, mode="clip") - eta[0], flat.take(cells) - eta[0]


def _in_predictors(in_ends: list[Array], cells: IntArray, count: int) -> Array:
    """From slopes in the upper and the lower end."""
    slopes = np.zeros((count + 1) * len(cells))
    slopes[len(cells) :][cells], slopes[cells] = in_ends
    slopes[: len(cells)] = -in_ends[0] - in_ends[1]
    return slopes.reshape(count + 1, len(cells))[:-1]
