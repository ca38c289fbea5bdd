"""The family with a linear predictor for each class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.errors import NoEstimateError
from maxpost.families.base import LinearPredictor, RowFamily, Terms
from maxpost.families.links import LINKS, Link
from maxpost.families.scalar import log_multinomial, whole_trials

SUM_TOLERANCE = 1e-5
"""Probabilities that were stored in float32, or printed to six places, still sum to 1 within this."""

# Nearer to 1 than this, 1 − p has lost so many digits that a far row would magnify the error.
_CERTAIN = 1e-8


@dataclass(frozen=True)
class Softmax(RowFamily):
    """The response is each class's share, shape (classes, rows).

    With `reference`, the first class has the predictor 0 and no coefficients. A row's curvature,
    diag(p) − ppᵀ, is held as its probabilities p, for all the classes.
    """

    n_classes: int
    reference: bool

    name = "softmax"
    scale = "log"
    links = convex_links = ("log", "logit")
    response_kind = "labels"
    requirement = (
        "A softmax response is labels, or a matrix whose rows are whole counts or probabilities that sum to 1. "
        "Divide other rows by their sums, and pass the sums as `weights`."
    )
    has_trials = has_classes = has_whole_loss = canonical_scale = True

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> RowFamily:
        if len(labels) < 2:
            raise NoEstimateError(f"Every row has the same {response!r}. Classes need at least two labels.")
        return cls(LINKS["log"], len(labels), reference=True)  # one link under two names

    @cached_property
    def predictors(self) -> tuple[LinearPredictor, ...]:
        return tuple(LinearPredictor(str(number), self.link) for number in range(self.reference, self.n_classes))

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_classes - self.reference,)

    @property
    def is_shift_invariant(self) -> bool:
        return not self.reference

    def with_every_class(self) -> RowFamily:
        return replace(self, reference=False)

    @staticmethod
    def invalid(y: Array, trials: Array | None) -> BoolArray:
        counts = (y == np.rint(y)).all(axis=1)
        invalid: BoolArray = (y < 0).any(axis=1) | ~(counts | (np.abs(y.sum(axis=1) - 1) <= SUM_TOLERANCE))
        return invalid

    def coded(self, y: Array) -> Array:
        return np.asarray(y == np.arange(self.n_classes)[:, None], float)

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        logits = self._lowered(value)
        loss = -np.einsum("kn,kn->n", y, logits)
        probabilities = np.exp(logits, out=logits)
        total = probabilities.sum(axis=0)
        probabilities *= 1 / total
        loss += np.log(total)
        slope = self._own(probabilities) - self._own(y)
        if total.min(initial=2) < 1 + _CERTAIN:
            rows = np.flatnonzero(total < 1 + _CERTAIN)
            certain, seen = probabilities[:, rows], y[:, rows]
            slope[:, rows] = self._own(np.where(certain > 0.5, 1 - seen - _others(certain), certain - seen))
        return Terms(loss, slope, probabilities, probabilities)

    def _lowered(self, eta: Array) -> Array:
        """The logits of all the classes, less each row's largest."""
        logits = np.empty((self.n_classes, eta.shape[1]))
        largest = eta.max(axis=0, initial=0 if self.reference else -np.inf)
        logits[0] = -largest
        np.subtract(eta, largest, out=self._own(logits))
        return logits

    def _own(self, by_class: Array) -> Array:
        """The part for the classes that have a predictor."""
        return by_class[int(self.reference) :]

    def mean(self, eta: Array) -> Array:
        return self.terms(np.zeros((self.n_classes, eta.shape[1])), eta).expected

    def predictor(self, mean: Array) -> Array:
        return self._own(np.log(mean / mean[0]))

    def hessian_product(self, curvature: Array, change: Array) -> Array:
        moved = self._own(curvature) * change
        product: Array = moved - self._own(curvature) * moved.sum(axis=0)
        if len(rows := _certain_rows(curvature)):
            # Changes count from the certain class's, whose own then adds nothing to their mean.
            certain, changes = curvature[:, rows], np.pad(change[:, rows], ((int(self.reference), 0), (0, 0)))
            changes -= changes[certain.argmax(axis=0), np.arange(len(rows))]
            product[:, rows] = self._own(certain * (changes - (certain * changes).sum(axis=0)))
        return product

    def pair(self, curvature: Array, first: int, second: int) -> Array:
        own = self._own(curvature)
        pair: Array = own[first] * ((first == second) - own[second])
        if first == second and len(rows := _certain_rows(own[first])):
            pair[rows] = own[first, rows] * _others(curvature[:, rows])
        return pair

    def own_curvatures(self, curvature: Array) -> Array:
        rest = 1 - curvature
        if len(rows := _certain_rows(curvature)):
            rest[:, rows] = np.where(curvature[:, rows] > 0.5, _others(curvature[:, rows]), rest[:, rows])
        return self._own(curvature) * self._own(rest)

    def diagonal_and_outer(self, curvature: Array) -> tuple[Array, Array]:
        return self._own(curvature), self._own(curvature)

    def leverage(self, curvature: Array, variances: Array) -> Array:
        # The trace of W(W + diag(1 / variances))⁻¹, by the Sherman-Morrison formula.
        own = self._own(curvature)
        left = 1 / (1 + own * variances)
        pivot = (own * left).sum(axis=0) + self.reference * curvature[0]
        leverage: Array = ((1 - left) * (1 - own * left / pivot)).sum(axis=0)
        return leverage

    def information_slope(self, eta: Array, variances: Array) -> Array:
        probabilities = self.mean(eta)
        toward = np.einsum("kln,ln->kn", variances, self._own(probabilities))
        return self.hessian_product(probabilities, np.einsum("kkn->kn", variances) - 2 * toward)

    def margins(self, y: Array, changes: Array) -> tuple[Array, BoolArray]:
        # Each class against the row's commonest: an absent class may fall behind, a present one may not.
        by_class = np.pad(changes, ((0, 0), (int(self.reference), 0), (0, 0)))
        return np.take_along_axis(by_class, y.argmax(axis=0)[None, None], axis=1) - by_class, y == 0

    def holding(self, y: Array, terms: Terms, least: Array | float) -> Array:
        holding = (y > 0) | (terms.expected > least)
        shares: Array = holding / holding.sum(axis=0)
        return shares

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return -self.terms(y, eta).loss / dispersion

    def log_arrangements(self, y: Array, trials: Array) -> Array:
        return log_multinomial(y * trials)

    def drawn(self, generator: np.random.Generator, mean: Array, size: Array) -> Array:
        trials = whole_trials(size)
        return generator.multinomial(trials, mean.T).T / trials


def _certain_rows(probabilities: Array) -> IntArray:
    if not probabilities.max(initial=0) > 1 - _CERTAIN:
        return np.zeros(0, np.intp)
    return np.flatnonzero(np.atleast_2d(probabilities).max(axis=0) > 1 - _CERTAIN)


def _others(probabilities: Array) -> Array:
    """1 − p of each row's certain class, to full relative accuracy."""
    total: Array = np.where(probabilities > 0.5, 0, probabilities).sum(axis=0)
    return total
