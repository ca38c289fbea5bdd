"""What all sandwiches share: the model's covariance on both sides, and the allowance for a small sample.

A sandwich's variance is a sum of squared residuals, and so noisy, and biased where a few rows or clusters
carry a coefficient. Its mean and Satterthwaite's degrees of freedom are worked out as if the model's own variance held
(Bell and McCaffrey 2002; Young 2016). Each squared term is taken to move with its neighbours as much as it can,
which needs no matrix over the rows or clusters, and is exact in a balanced design.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.regression.inference.inverse import Inverse, in_user_terms, thin_columns
from maxpost.regression.inference.levels import LevelSlots
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.problem import Problem
from maxpost.solvers.roots import Root

LEAST_SHARE = 0.005
"""Rows or clusters with a smaller share than this of a variance leave it over 200 degrees of freedom."""

ROUNDING = 1e-6
"""An error under this share of the usual one is rounding."""

# And under this share it may be the last of the descent.
_MOST_LEFT_BY_DESCENT = 3e-3
_CELLS_AT_ONCE = 2**20


class Allowance(NamedTuple):
    """For each coefficient, the standard error to use in an interval, NaN if there is none, and its df."""

    scale: Array
    df: Array


@dataclass(frozen=True, eq=False)
class Bread:
    """The model's covariance at the optimum `beta`, which may lie `gap` nats short."""

    inverse: Inverse
    beta: Array
    gap: float = 0.0

    @property
    def problem(self) -> Problem:
        return self.inverse.problem

    @property
    def dispersion(self) -> float:
        return self.inverse.iterate.posterior.dispersion

    @cached_property
    def variances(self) -> Array:
        return np.square(self.inverse.sd)

    @cached_property
    def thin(self) -> BoolArray:
        """Which of the columns in use are 0 in nearly every row."""
        thin, columns = thin_columns(self.problem) & (not self.problem.family.couples_rows), self.problem.basis.columns
        return thin if columns is None else thin[columns]

    @cached_property
    def levels(self) -> LevelSlots:
        return LevelSlots.of(self.inverse.iterate)

    @cached_property
    def followed(self) -> IntArray:
        """The user's coefficients whose influence is followed through every row. Many levels are left to `levels`."""
        return np.setdiff1d(np.flatnonzero(self.variances > 0), self.levels.places, assume_unique=True)

    def influence(self, places: IntArray) -> Array:
        """Times a row's score, how far it moves each of these coefficients, in that one's standard errors."""
        rows = self.problem.basis.rows(places) / np.sqrt(self.variances[places, None] * self.dispersion)
        return np.ascontiguousarray(self.inverse.root.times(rows.T).T)

    @cached_property
    def from_rows(self) -> Array:
        """The share of each variance that is the rows' noise. The rest is what the prior leaves open."""
        iterate, shares = self.inverse.iterate, np.ones(len(self.variances))
        if iterate.addition is None:
            return shares
        if len(self.levels.places) and self.inverse.solved is None:
            noise = self.inverse.root.around(iterate.information.to_sparse() / self.dispersion)
            shares = np.nan_to_num(self.relative(in_user_terms(noise, self.problem.basis)))
        shares[self.followed] = [row @ iterate.information.product(row) for row in self.influence(self.followed)]
        return shares.clip(0, 1)

    def relative(self, root: Root) -> Array:
        """The variances of a sandwich in the user's terms, over the model's."""
        return np.asarray(np.square(root.sd()) / self.variances)

    def vanishing(self, root: Root, spread: Array) -> BoolArray:
        """Of a sandwich in the user's terms. `spread` is the sum of `residual_size`: the residuals' own dispersion need
        not be the model's.
        """
        least = ROUNDING + min(3 * np.sqrt(2 * abs(self.gap)), _MOST_LEFT_BY_DESCENT)
        floor = least**2 * max(spread[0] / spread[1] / self.dispersion, ROUNDING**2)
        if not (root.sd() < np.sqrt(floor) * self.inverse.user_root.sd_bound()).any():  # which spares the variances
            return np.zeros(root.size, bool)
        return np.asarray(self.relative(root) <= floor * self.from_rows)

    def allowance(self, noise: Array, df: Array) -> Allowance:
        """From the rows' part of each variance, over the model's, and that part's degrees of freedom."""
        total = np.where(self.from_rows > ROUNDING, noise, 0) + 1 - self.from_rows
        growth = np.nan_to_num(np.square(total / noise), nan=np.inf, posinf=np.inf)
        return Allowance(np.sqrt(total * self.variances), np.maximum(np.nan_to_num(df, nan=1), 1) * growth)


class Sandwich(ABC):
    """The pass over the rows is made at once. What follows from its sums waits until it is asked for."""

    bread: Bread
    clusters: tuple[int, ...] = ()
    """How many there are in each way."""
    note: str = ""

    @property
    @abstractmethod
    def root(self) -> Root:
        """In the user's terms."""

    @property
    def band_root(self) -> Root | None:
        """What predictions should rest on, if not on `root`."""
        return None

    @property
    @abstractmethod
    def vanishing(self) -> BoolArray:
        """The coefficients whose error is 0 by construction."""

    @abstractmethod
    def allowance(self) -> Allowance:
        """With clusters it reads the rows again."""

    @property
    def lone(self) -> BoolArray:
        """The coordinates that have a score in one cluster at most."""
        return np.zeros(len(self.bread.beta), bool)

    def rough_allowance(self, se: Array) -> Allowance:
        """Without the rows: as if the clusters were alike, but for levels within them, and then the intercept."""
        basis, is_nested = self.bread.problem.basis, np.zeros(len(se), bool)
        is_nested[basis.places] = self.lone
        is_nested[basis.coefficients.places(0)] |= self.bread.problem.intercept and is_nested.any()
        return Allowance(np.where(is_nested, np.nan, se), np.full(len(se), min(self.clusters) - 1.0))

    def conflict_excess(self) -> float:
        """What the correlation within clusters adds to the mean of the statistic for prior conflict."""
        return 0.0


def residual_size(batch: Batch, slopes: Array, curvature: Array) -> Array:
    """The first over the second is about the dispersion of the residuals."""
    responses = batch.responses
    squares = slopes * slopes if responses.strength is None else slopes * slopes * responses.strength
    return np.array([responses.total(squares).sum(), responses.total(batch.family.own_curvatures(curvature)).sum()])


def influences(batch: Batch, curvature: Array, influence: Array) -> Iterator[tuple[Array, Array]]:
    """For a few coefficients at a time, their influence on each row's predictors, and that times the row's curvature.

    Both have the shape (coefficients, predictors, rows). Their product is the row's share of a variance at weight 1.
    """
    at_once = max(_CELLS_AT_ONCE // max(batch.coordinates.n_predictors * batch.block.n_rows, 1), 16)
    for start in range(0, len(influence), at_once):
        changes = batch.changes(influence[start : start + at_once])
        if batch.coordinates.n_predictors == 1:
            yield changes, batch.family.hessian_product(curvature, changes)
        else:
            yield changes, np.array([batch.family.hessian_product(curvature, change) for change in changes])
