"""The families that compare rows within sets. Their losses need all the rows at once: see `regression/sets`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.errors import InputError, listed
from maxpost.families.base import RowFamily, Terms
from maxpost.families.links import Link


@dataclass(frozen=True)
class PartialFamily(RowFamily):
    """A row's outcome is whether it is an event, and its "mean" is exp(η): its hazard or odds, relative to others."""

    title: ClassVar[str]

    scale = "log"
    couples_rows = has_whole_loss = True
    has_precision = False

    @property
    def is_canonical(self) -> bool:
        return True

    @property
    def is_convex_in_mean(self) -> bool:
        return True

    @property
    def has_quantiles(self) -> bool:
        return False

    @property
    def can_escape(self) -> bool:
        return True

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def typical_curvature(self, mean: Array) -> float:
        return float(mean[0])

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return -self.loss(y, eta)

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        raise NotImplementedError("A row has no loss apart from its sets.")


@dataclass(frozen=True)
class Cox(PartialFamily):
    """The hazard is h₀(t)·exp(η), with any h₀ in each stratum. Ties follow Efron's rule."""

    name = "cox"
    title = "Cox regression (Efron's ties)"
    links = convex_links = ("log",)
    row_options = ("event", "upper", "entry", "strata")
    least = 0.0
    requirement = "A time cannot be negative. Correct it, or count from an earlier origin."

    @staticmethod
    def invalid(y: Array, trials: Array | None) -> BoolArray:
        return y < 0


@dataclass(frozen=True)
class ConditionalLogistic(PartialFamily):
    """Logistic regression given the number of cases in each matched set, which removes the sets' intercepts."""

    name = "binomial"
    title = "Conditional logistic regression"
    links = convex_links = ("logit",)
    row_options = ("strata",)
    response_kind = "binary"
    requirement = (
        "In matched sets each row is a case or a control. For several alike, give the cases and the controls a row "
        "each, with their numbers as weights=. For times, pass family='cox'."
    )

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> RowFamily:
        if len(labels) > 2:
            raise InputError(
                f"Matched sets take two labels, for controls and cases, but {response!r} has {listed(labels, 4)}. "
                f"Name the cases, as in I({response} == {labels[-1]!r}). For times, pass family='cox'."
            )
        return cls(link)

    @staticmethod
    def invalid(y: Array, trials: Array | None) -> BoolArray:
        return np.asarray((y != 0) & (y != 1))

    def typical_curvature(self, mean: Array) -> float:
        return float(mean[0] * (1 - mean[0]))
