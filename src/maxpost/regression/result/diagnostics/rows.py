"""The rows that a fit used, with its predictors in the place of their columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.design import Design
from maxpost.designs.rows import Rows
from maxpost.families import RowFamily
from maxpost.families.base import Terms
from maxpost.regression.model.batch import Responses, bound_to


@dataclass(frozen=True, eq=False)
class FittedRows:
    """Arrays have the rows on their last axis. `family` is bound to them, and `law` is not."""

    law: RowFamily
    family: RowFamily
    responses: Responses
    eta: Array

    @classmethod
    def of(cls, rows: Rows, law: RowFamily, eta: Array) -> Self:
        responses = Responses.of(without_columns(rows), law)
        return cls(law, bound_to(rows, responses, law), responses, eta)

    def take(self, places: IntArray) -> Self:
        return self.of(self.responses.rows.take(places), self.law, self.eta[..., places])

    def __len__(self) -> int:
        return int(self.eta.shape[-1])

    @cached_property
    def y(self) -> Array:
        """On the scale of `mean`: a share of the trials, or of each class."""
        y = self.responses.y
        return 1.0 * (y == np.arange(len(self.eta))[:, None]) if self.family.has_cuts else y

    @cached_property
    def mean(self) -> Array:
        return self.family.mean(self.eta)

    @cached_property
    def terms(self) -> Terms:
        return self.family.terms(self.responses.y, self.eta)

    @cached_property
    def copies(self) -> Array:
        return np.ones(len(self)) if self.responses.copies is None else self.responses.copies

    @cached_property
    def strength(self) -> Array:
        return np.ones(len(self)) if self.responses.strength is None else self.responses.strength

    @cached_property
    def outcomes(self) -> Array:
        """Each row's copies times its trials."""
        return self.copies if self.responses.trials is None else self.copies * self.responses.trials

    @cached_property
    def is_censored(self) -> BoolArray:
        y, other_end, _ = self.responses.ends
        return np.zeros(len(self), bool) if other_end is None else np.asarray(other_end != y)


def without_columns(rows: Rows) -> Rows:
    return replace(rows, design=Design(rows.design.n_rows, (), True))


def first(predictors: Array) -> Array:
    """The mean's predictor, or a slope in it."""
    return predictors if predictors.ndim == 1 else np.asarray(predictors[0])


def counted_places(rows: Rows) -> IntArray:
    """Those that `Responses` keeps: they have a weight, and any trials or counts."""
    sizes = (rows.weights, np.sum(rows.y, axis=1) if np.ndim(rows.y) == 2 else rows.trials)  # type: ignore[arg-type]
    is_counted = np.ones(rows.design.n_rows, bool)
    for size in (size for size in sizes if size is not None):
        is_counted &= size > 0
    return np.flatnonzero(is_counted)
