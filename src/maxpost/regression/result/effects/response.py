"""What is averaged: a row's mean or its linear predictor, from the predictors and the levels' variances."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import InputError, unknown
from maxpost.families import RowFamily
from maxpost.families.links import Link
from maxpost.families.mean_slopes import Slopes, mean_link, mean_slopes
from maxpost.families.zeros import Hurdle, has_zeros
from maxpost.regression.model.averaging import rule_over_levels

SCALES = ("response", "link")
# Derivatives in a variance are found through its root, which must not be 0. This one moves no mean by 1e-8 of itself.
_LEAST_SD = 1e-4


@dataclass(frozen=True, eq=False)
class Response:
    """Its arguments are the family's predictors, and then the variance that new levels add to each of `varied`."""

    family: RowFamily
    scale: str
    varied: tuple[int, ...] = ()

    @classmethod
    def of(cls, family: RowFamily, scale: str, varied: tuple[int, ...]) -> Self:
        if not isinstance(scale, str) or scale not in SCALES:
            raise unknown("scale", scale, SCALES)
        if (fixed := cls(family, scale)).is_linear or not varied:
            return fixed
        if 0 in varied and family.link.name == "inverse":
            raise InputError(
                "Under the inverse link the levels' law reaches the pole, so the response has no mean over it. "
                "Pass groups=True for the levels at hand, or scale='link'."
            )
        return cls(family, scale, varied)

    @property
    def is_linear(self) -> bool:
        return self.scale == "link" or mean_link(self.family).name == "identity"

    @property
    def needs_strength(self) -> bool:
        """Whether a row's mean depends on its trials or its precision."""
        return not self.is_linear and isinstance(self.family, Hurdle) and has_zeros(self.family.base)

    @property
    def bounding_link(self) -> Link | None:
        return None if self.is_linear else mean_link(self.family)

    @property
    def n_arguments(self) -> int:
        return len(self.family.predictors) + len(self.varied)

    @property
    def n_outputs(self) -> int:
        if self.family.has_classes:
            return len(self.family.predictors) + (not self.family.is_shift_invariant) - self.is_linear
        return len(self.family.predictors) if self.family.has_cuts and not self.is_linear else 1

    def classes(self, labels: list[Any] | None) -> list[Any] | None:
        """Those of the outputs. The link of a softmax is each class's logit against the first."""
        has_classes = self.family.has_classes or self.n_outputs > 1
        return labels[-self.n_outputs :] if labels and has_classes else None

    def given(self, strength: Array | None) -> Self:
        return replace(self, family=self.family.given(strength)) if self.needs_strength else self

    def slopes(self, eta: Array, directions: Array | None = None) -> Slopes:
        """Of a linear one, `second` has no entries for the directions."""
        if self.is_linear:
            first = np.broadcast_to(self._matrix[..., None], (*self._matrix.shape, eta.shape[1]))
            return Slopes(self._matrix @ eta, first, np.zeros((0, *first.shape)))
        directions = np.zeros((0, len(eta), 1)) if directions is None else directions
        if not self.varied:
            return mean_slopes(self.family, eta, directions)
        is_exponential = self.family.link.name == "log" and not (self.family.has_classes or self.needs_strength)
        is_exponential &= self.varied == (0,)
        return self._of_lognormal(eta, directions) if is_exponential else self._by_quadrature(eta, directions)

    @cached_property
    def _matrix(self) -> Array:
        """An ordinal model's η is counted from the mean of its cuts, so that no reference level sets its 0."""
        rows = np.eye(len(self.family.predictors))
        if self.family.has_classes:
            return rows[1:] - rows[0] if self.family.is_shift_invariant else rows
        return rows[:1] - rows[1:].mean(axis=0) if self.family.has_cuts else rows[:1]

    def _of_lognormal(self, eta: Array, directions: Array) -> Slopes:
        """Half the variance adds to the first predictor."""
        joined = np.eye(len(eta) - 1, len(eta))
        joined[0, -1] = 0.5
        value, first, second = mean_slopes(self.family, joined @ eta, joined @ directions)
        return Slopes(value, joined.T @ first, joined.T @ second)

    def _by_quadrature(self, eta: Array, directions: Array) -> Slopes:
        count, varied = len(self.family.predictors), list(self.varied)
        sd, changes = np.sqrt(np.maximum(eta[count:], _LEAST_SD**2)), directions[:, count:]
        totals: list[Any] = [0, 0, 0]
        for node, weight in zip(*rule_over_levels(sd), strict=True):
            moved, along = eta[:count].copy(), directions[:, :count] + np.zeros(eta.shape[1])
            moved[varied] += sd * node
            along[:, varied] += changes * (in_variance := node / (2 * sd))
            value, first, second = mean_slopes(self.family, moved, along)
            own = first[:, varied] * in_variance
            bends = second[:, :, varied] * in_variance - own * (changes / (2 * sd**2))[:, None]
            parts = value, np.concatenate([first, own], axis=1), np.concatenate([second, bends], axis=2)
            totals = [total + weight * part for total, part in zip(totals, parts, strict=True)]
        return Slopes(*totals)
