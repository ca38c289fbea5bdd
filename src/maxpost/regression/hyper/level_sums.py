"""A linear normal model reduced to what its marginal likelihood needs, within and between one grouping's levels.

Let Z = QR be a level's own columns, and C all the others with the response as their last. Then only R and QᵀC depend
on the level, and no later step takes a difference, however far the levels' variance is above the noise's.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.regression.model.posterior import Iterate
from maxpost.solvers.factors import BlockedCurvature, Curvature

# A smaller share of a sum of squares is what rounding leaves of a column that the level's own explain.
_ROUNDING = 1e-12
# BLAS first copies both factors of a matrix product, which for a few long rows takes several times their dot products.
_FEW_ROWS = 5


@dataclass(frozen=True, eq=False)
class LevelSums:
    """The levels lie along the last axis, so that each step of the small algebra is one call for all of them.

    Attributes:
        own: The grouping's coordinates, shape (effects, levels). There may be no effects.
        rest: The other coordinates that are free. The response is the residual from their values at `origin`.
        roots: R, shape (effects, effects, levels).
        between: QᵀC, shape (effects, rest + 1, levels).
        within: The Gram matrix of what the levels' own columns leave of C.
    """

    own: IntArray
    rest: IntArray
    origin: Array
    roots: Array
    between: Array
    within: Array

    @classmethod
    def of(cls, iterate: Iterate, own: IntArray, rest: IntArray) -> Self:
        (k, count), size, scores = own.shape, len(rest), -iterate.sums.gradient
        rows, corner = np.empty((k, k + size + 1, count)), np.empty((size + 1, size + 1))
        rows[:, :k], rows[:, k:-1], corner[:-1, :-1] = _parts(iterate.information, own, rest)
        rows[:, -1], corner[-1, -1] = scores[own], 2 * iterate.sums.loss
        corner[-1, :-1] = corner[:-1, -1] = scores[rest]
        floors = _ROUNDING * rows[:, :k].diagonal().T
        for step, row in enumerate(rows):  # Cholesky's method
            row[:step] = 0
            row *= (row[step] > floors[step]) / np.sqrt(np.maximum(row[step], 1e-300))
            rows[step + 1 :] -= row[step + 1 : k, None] * row
        roots, between = rows[:, :k], rows[:, k:]
        within = corner - over_levels(between, between).sum(axis=0)
        is_left = within.diagonal() > _ROUNDING * corner.diagonal()
        if (effects := iterate.beta[own]).any():
            between[:, -1] += np.einsum("abm,bm->am", roots, effects)
        return cls(own, rest, iterate.beta, roots, between, within * is_left * is_left[:, None])


def over_levels(left: Array, right: Array) -> Array:
    """`left @ right.mT`, where the last axes are the levels."""
    if left.shape[-2] <= _FEW_ROWS:
        return np.asarray(np.vecdot(left[..., None, :], right[..., None, :, :]))
    return left @ right.mT


def _parts(information: Curvature, own: IntArray, rest: IntArray) -> tuple[Array, Array, Array]:
    """Within each level, from each level to the rest, and among the rest."""
    if not isinstance(information, BlockedCurvature):
        matrix = information.to_dense()
        return matrix[own[:, None], own], matrix[own[:, None], rest[:, None]], matrix[rest[:, None], rest]
    start, edge = own.size, len(information.border)
    border, corner, chosen = information.border[:start], information.corner, information.position[rest] - start
    if edge > start:
        across = information.border[start:]
        border = np.hstack([information.links.toarray(), border])
        corner = np.block([[information.among.toarray(), across], [across.T, corner]])
    by_level = border.reshape(*own.T.shape, -1).transpose(1, 2, 0)
    return information.blocks.transpose(1, 2, 0), by_level[:, chosen], corner[chosen[:, None], chosen]
