"""A block of rows, as a family sees it."""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.block import Block
from maxpost.designs.long import LongBlock
from maxpost.designs.parts import Ones
from maxpost.designs.rows import Rows
from maxpost.families import RowFamily
from maxpost.families.base import Ends, Terms
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.sets.bound import Bound, events_of, sets_of
from maxpost.regression.sets.interface import Sets
from maxpost.solvers.factors import Factor, row_covariances

# How many predictors `variances` holds at once.
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Responses:
    """The rows that count, without their columns.

    Attributes:
        y: For a family with trials, the share of each outcome; for one that couples its rows, 1 for an event.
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
    def of(cls, rows: Rows, family: RowFamily) -> Self:
        y, trials = np.asarray(rows.y), rows.trials
        if y.ndim == 2:
            trials = y.sum(axis=1)
        if (counted := _product(rows.weights, trials)) is not None and not counted.all():
            return cls.of(rows.take(np.flatnonzero(counted)), family)
        if y.ndim == 2:
            y, trials = np.ascontiguousarray(y.T) / y.sum(axis=1), np.rint(y.sum(axis=1))
        elif family.couples_rows:
            y = events_of(rows, family)
        else:
            y = family.coded(y) if trials is None else y / trials
        strength = _product(rows.precision, trials)
        return cls(rows, y, trials, rows.weights, strength, _product(rows.weights, strength))

    @property
    def ends(self) -> Ends:
        return Ends(self.y, self.rows.other_end, self.rows.entry)

    def weighted(self, values: Array) -> Array:
        return values if self.weight is None else values * self.weight

    def total(self, values: Array) -> Array:
        """The weighted sum over the rows."""
        return _sum(values, self.weight)

    def count(self, values: Array) -> Array:
        """The sum over the rows and their copies."""
        return _sum(values, self.copies)

    def dispersions(self, dispersion: Array | float) -> Array | float:
        return dispersion if self.strength is None else dispersion / self.strength


@dataclass(frozen=True, eq=False)
class Batch:
    family: RowFamily
    responses: Responses
    block: Block
    coordinates: Coefficients

    @classmethod
    def of(cls, rows: Rows, family: RowFamily, basis: Basis) -> Self:
        responses = Responses.of(rows, family)
        block = basis.block(responses.rows.design)
        block = LongBlock.of(block) if family.couples_rows else block
        return cls(bound_to(rows, responses, family), responses, block, basis.coordinates)

    @property
    def sets(self) -> Sets:
        """Of a family that couples its rows."""
        assert isinstance(self.family, Bound)
        return self.family.sets

    def only(self, columns: IntArray) -> Self:
        return replace(self, block=self.block.select(columns), coordinates=self.coordinates.only(columns))

    def change(self, beta: Array) -> Array:
        """What these coordinates, or each of a stack of them, add to each row's predictors."""
        return self.coordinates.predictors(self.block, beta)

    def changes(self, vectors: Array) -> Array:
        """`change` in the shape (vectors, predictors, rows), also where there is one predictor."""
        return self.change(vectors).reshape(len(vectors), self.coordinates.n_predictors, self.block.n_rows)

    def predictor(self, beta: Array) -> Array:
        return with_offset(self.family, self.change(beta), self.responses.rows.offset)

    def terms(self, beta: Array) -> Terms:
        return self.family.terms(self.responses.y, self.predictor(beta))

    def gradient(self, slopes: Array) -> Array:
        """The weighted sum over the rows, in the coordinates, of these slopes in the predictors."""
        return self.coordinates.gradient(self.block, self.responses.weighted(slopes))

    def variances(self, root: Array, spectra: Array | None = None) -> Array:
        if isinstance(self.family, Bound):
            return self.family.variances(self.block, root, spectra)
        return predictor_variances(self.block, self.coordinates, root, spectra)

    def trace_slope(self, beta: Array, root: Array) -> Array:
        """For a family that couples its rows: the gradient of tr(rootᵀ · information · root)."""
        assert isinstance(self.family, Bound)
        return self.gradient(self.family.trace_slope(self.predictor(beta), self.block, root.T))

    def covariances(self, factor: Factor) -> Array:
        """Of each row's predictors under the factor's inverse, shape (predictors, predictors, rows)."""
        layout, n_rows = self.coordinates, self.block.n_rows
        blocks = [self.block if own is None else self.block.select(own) for own in layout.columns]
        blocks += [Block(n_rows, 1, ((slice(0, 1), Ones(n_rows)),))] * layout.constants
        sides = [(block, np.arange(own.start, own.stop)) for block, own in zip(blocks, layout.slices, strict=True)]
        covariances = np.empty((len(sides), len(sides), n_rows))
        for first, second in combinations_with_replacement(range(len(sides)), 2):
            covariances[[first, second], [second, first]] = row_covariances(factor, *sides[first], *sides[second])
        return covariances


def bound_to(rows: Rows, responses: Responses, family: RowFamily) -> RowFamily:
    """The family with all that it needs of these rows, beside their responses."""
    if family.couples_rows:
        return Bound(family.link, sets_of(rows, family))
    return family.given(responses.strength, responses.ends if family.row_options else None)


def with_offset(family: RowFamily, eta: Array, offset: Array | None) -> Array:
    """Adds in place."""
    if offset is not None:
        eta[(..., 0, slice(None)) if family.shape else ...] += offset
    return eta


def predictor_variances(block: Block, layout: Coefficients, root: Array, spectra: Array | None = None) -> Array:
    """The covariance of each row's predictors, shape (spectra, predictors, predictors, rows).

    The coefficients' covariance is `root @ diag(spectrum) @ root.T`, for each row of `spectra`.
    """
    spectra, count = np.ones((1, root.shape[1])) if spectra is None else spectra, layout.n_predictors
    variances = np.zeros((len(spectra), count, count, block.n_rows))
    own, constants = len(layout.columns), layout.constants_in(root.T)
    regressed = replace(layout, constants=0, shape=(own,)) if layout.constants else layout
    at_once = max(_CELLS_AT_ONCE // max(own * block.n_rows, 1), 16)
    for start in range(0, root.shape[1], at_once):
        axes = slice(start, start + at_once)
        vectors = np.ascontiguousarray(root.T[axes, layout.regressed])
        changes = regressed.predictors(block, vectors).reshape(len(vectors), own, block.n_rows)
        for first in range(own):
            products = changes[:, first:] * changes[:, first, None]
            variances[:, first, first:own] += np.tensordot(spectra[:, axes], products, 1)
            if layout.constants:
                variances[:, first, own:] += (spectra[:, None, axes] * constants[axes].T) @ changes[:, first]
    if layout.constants:  # they are the same in every row
        variances[:, own:, own:] = ((spectra[:, None] * constants.T) @ constants)[..., None]
    upper = np.triu_indices(count, 1)
    variances[:, upper[1], upper[0]] = variances[:, upper[0], upper[1]]
    return variances


def _sum(values: Array, weights: Array | None) -> Array:
    total: Array = np.add.reduce(values, -1) if weights is None else np.dot(values, weights)
    return total


def _product(left: Array | None, right: Array | None) -> Array | None:
    return right if left is None else left if right is None else left * right
