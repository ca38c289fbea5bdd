"""A block of rows, as a family sees it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.block import Block
from maxpost.designs.rows import Rows
from maxpost.families import Family, Softmax
from maxpost.families.base import Terms
from maxpost.regression.model.basis import Basis

# How many predictors `variances` holds at once.
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Responses:
    """The rows that count, without their columns.

    Attributes:
        y: For a family with trials, the share of each outcome.
        copies: The user's weights.
        strength: What one copy's loss is multiplied by: its precision times its trials.
        weight: `copies` times `strength`. Each of the three is None where it is 1 throughout.
    """

    rows: Rows
    y: Array
    trials: Array | None
    copies: Array | None
    strength: Array | None
    weight: Array | None

    @classmethod
    def of(cls, rows: Rows, family: Family) -> Self:
        y, trials = np.asarray(rows.y), rows.trials
        if y.ndim == 2:
            trials = y.sum(axis=1)
        if (counted := _product(rows.weights, trials)) is not None and not counted.all():
            return cls.of(rows.take(np.flatnonzero(counted)), family)
        if y.ndim == 2:
            y, trials = np.ascontiguousarray(y.T) / y.sum(axis=1), np.rint(y.sum(axis=1))
        elif isinstance(family, Softmax):
            y = (y == np.arange(family.n_classes)[:, None]).astype(float)
        else:
            y = y.astype(float, copy=False) if trials is None else y / trials
        strength = _product(rows.precision, trials)
        return cls(rows, y, trials, rows.weights, strength, _product(rows.weights, strength))

    def weighted(self, values: Array) -> Array:
        return values if self.weight is None else values * self.weight

    def total(self, values: Array) -> Array:
        """The weighted sum over the rows."""
        return _sum(values, self.weight)

    def count(self, values: Array) -> Array:
        """The sum over the rows and their copies."""
        return _sum(values, self.copies)

    def dispersions(self, dispersion: float) -> Array | float:
        return dispersion if self.strength is None else dispersion / self.strength


@dataclass(frozen=True, eq=False)
class Batch:
    family: Family
    responses: Responses
    block: Block

    @classmethod
    def of(cls, rows: Rows, family: Family, basis: Basis) -> Self:
        responses = Responses.of(rows, family)
        return cls(family, responses, basis.block(responses.rows.design))

    def only(self, columns: IntArray) -> Self:
        return replace(self, block=self.block.select(columns))

    def change(self, beta: Array) -> Array:
        """What these coordinates add to each row's predictor."""
        return self.block.matvec(beta.reshape(*self.family.shape, self.block.n_columns))

    def predictor(self, beta: Array) -> Array:
        eta = self.change(beta)
        if self.responses.rows.offset is not None:
            eta += self.responses.rows.offset
        return eta

    def predictors(self, betas: Array) -> Array:
        """`predictor` for each of a stack of coordinates."""
        etas = self.changes(betas).reshape(len(betas), *self.family.shape, self.block.n_rows)
        if self.responses.rows.offset is not None:
            etas += self.responses.rows.offset
        return etas

    def terms(self, beta: Array) -> Terms:
        return self.family.terms(self.responses.y, self.predictor(beta))

    def changes(self, vectors: Array) -> Array:
        return _changes(self.block, self.family.sets, vectors)

    def variances(self, root: Array, spectra: Array | None = None) -> Array:
        return predictor_variances(self.block, self.family.sets, root, spectra)


def predictor_variances(block: Block, sets: int, root: Array, spectra: Array | None = None) -> Array:
    """The covariance of each row's predictors, shape (spectra, sets, sets, rows).

    The coefficients' covariance is `root @ diag(spectrum) @ root.T`, for each row of `spectra`.
    """
    spectra = np.ones((1, root.shape[1])) if spectra is None else spectra
    variances = np.zeros((len(spectra), sets, sets, block.n_rows))
    at_once = max(_CELLS_AT_ONCE // max(sets * block.n_rows, 1), 16)
    for start in range(0, root.shape[1], at_once):
        axes = slice(start, start + at_once)
        changes = _changes(block, sets, np.ascontiguousarray(root.T[axes]))
        for first in range(sets):
            products = changes[:, first:] * changes[:, first, None]
            variances[:, first, first:] += np.tensordot(spectra[:, axes], products, 1)
    upper = np.triu_indices(sets, 1)
    variances[:, upper[1], upper[0]] = variances[:, upper[0], upper[1]]
    return variances


def _changes(block: Block, sets: int, vectors: Array) -> Array:
    """What each of a stack of coefficient vectors adds to the predictors, shape (vectors, sets, rows)."""
    flat = block.matvec(vectors.reshape(len(vectors) * sets, block.n_columns))
    return flat.reshape(len(vectors), sets, block.n_rows)


def _sum(values: Array, weights: Array | None) -> Array:
    total: Array = np.add.reduce(values, -1) if weights is None else np.dot(values, weights)
    return total


def _product(left: Array | None, right: Array | None) -> Array | None:
    return right if left is None else left if right is None else left * right
