"""The rows' third and fourth derivatives, which move the determinant in Laplace's approximation."""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.block import Block
from maxpost.families.joint import JointFamily
from maxpost.regression.model.batch import Batch
from maxpost.solvers.factors import Factor, row_covariances


@dataclass(frozen=True, eq=False)
class LevelRows:
    """A batch, and for each of the `predictors` that have levels, their columns and their places.

    Attributes:
        variances: Of those predictors, given the rows and the coefficients; shape (predictors, predictors, rows).
        is_expected: The determinant is that of the expected information.
    """

    batch: Batch
    predictors: list[int]
    sides: list[tuple[Block, IntArray]]
    eta: Array
    variances: Array
    is_expected: bool

    @classmethod
    def of(cls, columns: IntArray, predictors: list[int], is_expected: bool, batch: Batch) -> Self:
        layout, sides, whole = batch.coordinates, [], batch.block.select(columns)
        for predictor in predictors:
            has = np.isin(own := layout.columns_of(predictor), columns, assume_unique=True)
            block = whole if has.sum() == len(columns) else batch.block.select(own[has])
            sides.append((block, layout.slices[predictor].start + np.flatnonzero(has)))
        return cls(batch, predictors, sides, np.zeros(0), np.zeros(0), is_expected)

    def at(self, beta: Array, inverse: Factor | tuple[Array, Array]) -> Self:
        """The levels' covariance is a factor's inverse, or the sum of the products of two stacks of vectors."""
        if isinstance(inverse, Factor):
            variances = np.empty((len(self.sides), len(self.sides), self.batch.block.n_rows))
            for first, second in combinations_with_replacement(range(len(self.sides)), 2):
                own = row_covariances(inverse, *self.sides[first], *self.sides[second])
                variances[[first, second], [second, first]] = own
        else:
            variances = np.einsum("man,mbn->abn", *map(self.changes, inverse))
            variances = (variances + variances.swapaxes(0, 1)) / 2
        return replace(self, eta=self.batch.predictor(beta), variances=variances)

    def changes(self, vectors: Array) -> Array:
        """What the levels of each add to those predictors, shape (vectors, predictors, rows)."""
        return np.stack([block.matvec(vectors[:, places]) for block, places in self.sides], axis=1)

    def gradients(self, slopes: Array) -> Array:
        """The transpose of `changes`, with the rows' weights."""
        found, weighted = np.zeros((len(slopes), self.batch.coordinates.size)), self.batch.responses.weighted
        for number, (block, places) in enumerate(self.sides):
            found[:, places] = block.rmatvec(weighted(slopes[:, number]))
        return found

    def curvature_slope(self) -> Array:
        """Of tr(variances · curvature), in each row's predictors."""
        family, variances = self.batch.family, self.variances
        if (count := len(family.predictors)) > len(variances):
            variances = np.zeros((count, count, self.batch.block.n_rows))
            variances[np.ix_(self.predictors, self.predictors)] = self.variances
        if self.is_expected:
            return family.information_slope(self.eta, variances)
        return family.curvature_slope(self.batch.responses.y, self.eta, variances)


@np.errstate(all="ignore")
def determinant_slope(rows: LevelRows) -> tuple[Array]:
    """The gradient of the log determinant in the coordinates, at dispersion 1."""
    return (rows.batch.gradient(rows.curvature_slope()),)


@np.errstate(all="ignore")
def determinant_bends(directions: Array, adjoint: Array, probes: Array, rows: LevelRows) -> tuple[Array, Array]:
    """Between the `directions`, the second derivative of tr(variances · curvature) less `adjoint` times the gradient.
    And the slope along each of the levels' curvature, times each probe; shape (directions, probes, coordinates).

    All of it comes from differences of the rows' curvatures in the predictors that have levels.
    """
    batch, family, y = rows.batch, rows.batch.family, rows.batch.responses.y
    changes, at_levels = batch.changes(directions), rows.changes(np.vstack([adjoint, probes]))
    steps = np.atleast_2d(family.steps(y, rows.eta))[rows.predictors]
    count = len(family.predictors)

    def curvature(numbers: list[int], sign: int) -> Array:
        eta = np.array(rows.eta, ndmin=2)
        eta[[rows.predictors[number] for number in numbers]] += sign * steps[numbers]
        found = family.terms(y, eta.reshape(rows.eta.shape)).observed
        if not family.has_classes:  # whose curvature is held in a form that is not linear
            return found
        return np.array([[family.pair(found, first, second) for second in range(count)] for first in range(count)])

    def times(found: Array) -> Array:
        return (
            np.einsum("kln,pln->pkn", found, changes) if family.has_classes else family.hessian_product(found, changes)
        )

    twice, bends = 2 * curvature([], 0), list[Array]()
    second: Array = np.zeros(twice.shape)
    products: Array = np.zeros((len(changes), *at_levels[1:].shape))
    if rows.is_expected:
        second, products = _information_bends(rows, changes, at_levels[1:])
    for own, step in enumerate(steps):
        ahead, behind = curvature([own], 1), curvature([own], -1)
        slope, bend = (ahead - behind) / (2 * step), ahead + behind - twice
        second -= at_levels[0, own] * slope
        if rows.is_expected:
            continue
        second += rows.variances[own, own] / step**2 * bend
        for other, others_bend in enumerate(bends):
            both = curvature([own, other], 1) + curvature([own, other], -1) - twice - bend - others_bend
            second += rows.variances[own, other] / (step * steps[other]) * both
        bends.append(bend)
        products += times(slope)[:, None, rows.predictors] * at_levels[1:, own, None]
    hessian = times(batch.responses.weighted(second)).reshape(len(changes), -1) @ changes.reshape(len(changes), -1).T
    return hessian, rows.gradients(products.reshape(-1, *products.shape[2:])).reshape(*products.shape[:2], -1)


def _information_bends(rows: LevelRows, changes: Array, probes: Array) -> tuple[Array, Array]:
    """The same two, for each row, of the expected information. Its slopes lack the symmetry of a loss's third
    derivatives, so every predictor must be moved.
    """
    family, among = rows.batch.family, np.ix_(rows.predictors, rows.predictors)
    assert isinstance(family, JointFamily)
    seconds, slopes = [], []
    for axis, step in zip(np.eye(len(rows.eta)), family.steps(rows.batch.responses.y, rows.eta), strict=True):
        ahead, behind = (replace(rows, eta=rows.eta + sign * np.outer(axis, step)) for sign in (1, -1))
        seconds.append((ahead.curvature_slope() - behind.curvature_slope()) / (2 * step))
        slopes.append((family.information(ahead.eta) - family.information(behind.eta))[among] / (2 * step))
    return np.array(seconds), np.einsum("kabn,dkn,pbn->dpan", slopes, changes, probes, optimize=True)
