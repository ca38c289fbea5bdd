"""The loss as a quadratic around the fit, from which one grouping's levels can be integrated for any scales.

It is exact for a linear normal model. For any other it only says where to draw.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.problem import Problem
from maxpost.regression.posterior import stacks

# A level's rows do not determine a direction in which its curvature, at a unit diagonal, is under this.
_UNDETERMINED = 1e-12
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class QuadraticModel:
    """With s the step in the other coordinates and then a 1, and u a level's effects, twice the loss at dispersion 1 is
    s·`within`·s + Σ |`roots`·u + `crossed`·s|². The levels lie along the last axis.

    Integrating u out then subtracts nothing, and so keeps its digits where the levels' sd is large.
    """

    within: Array
    roots: Array
    crossed: Array
    diagonal: Array
    """Of the curvature in the other coordinates."""

    @classmethod
    def of(cls, problem: Problem, origin: Array, others: IntArray, levels: IntArray) -> Self:
        """`levels` are places, in the shape (effects, levels)."""
        loss, gradient, products = problem.batches.total(partial(_block_products, origin, others, levels))
        of_others, of_levels = products[: len(others)], products[len(others) :]
        whole = np.block([[of_others[:, others], gradient[others, None]], [gradient[others], 2 * loss]])
        curvatures = of_levels[:, levels].T
        sizes = np.sqrt(np.abs(np.einsum("jaa->ja", curvatures)))
        sizes[sizes == 0] = 1
        values, vectors = np.linalg.eigh(curvatures / sizes[:, None] / sizes[..., None])
        lengths = np.sqrt(np.abs(values)) * (np.abs(values) > _UNDETERMINED)
        roots = np.einsum("ja,jba,jb->abj", lengths, vectors, sizes)
        sides = np.concatenate([of_others[:, levels], gradient[None, levels]])
        crossed = np.einsum("ja,jba,cbj->acj", np.where(lengths > 0, 1 / lengths, 0), vectors, sides / sizes.T)
        within = (whole + whole.T) / 2 - np.tensordot(crossed, crossed, ((0, 2), (0, 2)))
        crossed[:, -1] -= np.einsum("abj,bj->aj", roots, origin[levels])
        diagonal = np.abs(whole.diagonal()[:-1])
        if not problem.family.is_convex:
            units = np.outer(*[np.sqrt(np.where(diagonal > 0, diagonal, 1))] * 2)
            values, vectors = np.linalg.eigh(within[:-1, :-1] / units)
            within[:-1, :-1] = vectors * np.abs(values) @ vectors.T * units
        return cls(within, roots, crossed, diagonal)

    def integrated(self, level_roots: Array, dispersions: Array) -> tuple[Array, Array]:
        """For each draw, the matrix G and the number c with which the likelihood is exp(c − s·G·s/2).

        `level_roots`, shape (effects, effects, draws), are those of the levels' covariance.
        """
        matrices = self.within / dispersions[:, None, None]
        if not self.roots.size:
            return matrices, np.zeros(len(dispersions))
        scaled = self._scaled(level_roots, dispersions)
        lower = stacks.cholesky(stacks.plus_identity(np.einsum("acdj,bcdj->abdj", scaled, scaled)))
        for rows in stacks.solved(lower[..., None, :], self.crossed[:, None]):
            matrices += rows @ rows.mT / dispersions[:, None, None]
        return matrices, -stacks.log_determinants(lower).sum(axis=1)

    def levels_given(self, steps: Array, level_roots: Array, dispersions: Array) -> tuple[Array, Array]:
        """The means of the standardised effects, shape (effects, draws, levels), and the factors of their precision."""
        scaled = self._scaled(level_roots, dispersions)
        lower = stacks.cholesky(stacks.plus_identity(np.einsum("cadj,cbdj->abdj", scaled, scaled)))
        residuals = (steps @ self.crossed[:, :-1] + self.crossed[:, -1:]) / np.sqrt(dispersions)[:, None]
        pulls = -np.einsum("cadj,cdj->adj", scaled, residuals)
        return stacks.solved(lower, stacks.solved(lower, pulls), transposed=True), lower

    def _scaled(self, level_roots: Array, dispersions: Array) -> Array:
        return np.asarray(np.einsum("acj,cbd->abdj", self.roots, level_roots / np.sqrt(dispersions)))


@np.errstate(all="ignore")
def _block_products(origin: Array, others: IntArray, levels: IntArray, batch: Batch) -> tuple[float, Array, Array]:
    """The curvature times each other coordinate, and times each effect of all the levels, which share no row."""
    terms, places = batch.terms(origin), [*others, *levels]
    products = np.zeros((len(places), len(origin)))
    at_once = max(_CELLS_AT_ONCE // max(terms.slope.size, 1), 1)
    for first in range(0, len(places), at_once):
        vectors = products[first : first + at_once]
        for vector, own in zip(vectors, places[first:], strict=False):
            vector[own] = 1
        changes = batch.change(vectors)
        vectors[:] = batch.gradient(np.array([batch.family.hessian_product(terms.observed, each) for each in changes]))
    return float(batch.responses.total(terms.loss)), batch.gradient(terms.slope), products
