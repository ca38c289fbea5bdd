"""From each row's curvature in its predictors to the curvature in the coordinates: the information."""

from functools import partial
from itertools import combinations_with_replacement
from typing import Any, Literal, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.block import Block
from maxpost.designs.sources import Blocks
from maxpost.families import RowFamily
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.blocked import Partition, block_grams, blocked_information
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.sets.information import coupled_gram, coupled_information
from maxpost.solvers.factors import Curvature, DenseCurvature, RootCurvature, ShiftInvariantCurvature

# With no more columns than this, a Gram matrix for each pair of classes would be all overhead.
_NARROW = 4
# How much of a block is made dense at a time, for its root.
_ROOT_CELLS = 2**16

Kind = Literal["dense", "blocked", "product"]


class Form(NamedTuple):
    """Which curvature a pass makes. A blocked one has a `partition`."""

    kind: Kind
    observed: bool = False
    partition: Partition | None = None
    dtype: type = float


DENSE = Form("dense")


def block_information(form: Form, by_root: bool, batch: Batch, curvature: Array) -> Any:
    """A block's part of the sums that `summed_information` takes. The form is not "product"."""
    if form.partition is not None:
        return block_grams(form.partition, batch, partial(batch.family.pair, curvature))
    return _block_root(batch, curvature) if by_root else block_hessian(batch, curvature, form.dtype)


def summed_information(form: Form, family: RowFamily, layout: Coefficients, total: Any) -> Curvature:
    if form.partition is not None:
        return blocked_information(form.partition, layout, total)
    return dense_information(family, total) if isinstance(total, np.ndarray) else total


def summed_gram(form: Form, layout: Coefficients, batches: Blocks[Batch]) -> Curvature:
    """Xᵀ · diag(weights) · X, for batches that have one coordinate for each column."""
    [total] = batches.total(partial(_block_gram, form.partition))
    return DenseCurvature(total) if form.partition is None else blocked_information(form.partition, layout, total)


@np.errstate(all="ignore")
def _block_gram(partition: Partition | None, batch: Batch) -> tuple[Any]:
    if batch.family.couples_rows:
        return (coupled_gram(batch.sets, batch.block),)
    ones = np.ones(batch.block.n_rows)
    if partition is None:
        return (batch.block.gram(batch.responses.weighted(ones)),)
    return (block_grams(partition, batch, lambda *_: ones),)


def dense_information(family: RowFamily, matrix: Array) -> DenseCurvature | ShiftInvariantCurvature:
    return (
        ShiftInvariantCurvature(matrix, len(family.predictors)) if family.is_shift_invariant else DenseCurvature(matrix)
    )


def block_hessian(batch: Batch, curvature: Array, dtype: type = float) -> Array:
    """The dense curvature in the coordinates, from each row's curvature in its predictors."""
    family, block, layout, weighted = batch.family, batch.block, batch.coordinates, batch.responses.weighted
    if family.couples_rows:
        return coupled_information(batch.sets, curvature, block, dtype)
    if family.shape == ():
        return block.gram(weighted(curvature), dtype)
    if layout.has_cuts:
        return _hessian_with_cuts(block, weighted(curvature), layout.constants, dtype)
    count, width = layout.n_predictors, block.n_columns
    if family.has_classes and width <= _NARROW < count:
        outer = family.diagonal_and_outer(curvature)[1] * np.sqrt(weighted(np.ones(1)))
        spread = (outer[:, None] * block.to_dense().T).reshape(count * width, -1)
        hessian, own = -(spread @ spread.T), weighted(family.own_curvatures(curvature))
        for column, values in enumerate(block.to_dense().T):
            hessian.reshape(count, width, count, width)[range(count), column, range(count)] = block.rmatvec(
                own * values
            )
    else:
        hessian = np.zeros((layout.size, layout.size))
        for first, second in combinations_with_replacement(range(family.is_shift_invariant, count), 2):
            sign = 1 if first == second else -1  # positive weights halve the work
            gram = sign * layout.gram(
                block, first, second, sign * weighted(family.pair(curvature, first, second)), dtype
            )
            rows, columns = layout.slices[first], layout.slices[second]
            hessian[rows, columns], hessian[columns, rows] = gram, gram.T
    if family.is_shift_invariant:
        by_class = hessian.reshape(count, width, count, width)
        by_class[0] = -by_class[1:].sum(axis=0)
        by_class[:, :, 0] = -by_class[:, :, 1:].sum(axis=2)
    return hessian


def _hessian_with_cuts(block: Block, weights: Array, count: int, dtype: type) -> Array:
    """From the weights of the squared differences of each cut from η, and then from the cut before it."""
    sums, across = weights.sum(axis=1), -block.rmatvec(weights[:count])
    steps = np.diff(np.eye(count), axis=0)
    among = np.diag(sums[:count]) + (steps.T * sums[count:]) @ steps
    return np.block([[block.gram(weights[:count].sum(axis=0), dtype), across.T], [across, among]])


def _block_root(batch: Batch, curvature: Array) -> RootCurvature:
    family, block = batch.family, batch.block
    size, weighted = batch.coordinates.size, np.atleast_2d(batch.responses.weighted(np.maximum(curvature, 0)))
    total, at_once = RootCurvature(np.zeros((0, size))), max(_ROOT_CELLS // max(size, 1), 2 * size) // len(weighted) + 1
    for start in range(0, block.n_rows, at_once):
        rows = slice(start, start + at_once)
        roots = np.sqrt(weighted[:, None, rows])
        if family.has_classes:
            # diag(p) − ppᵀ is the sum over the classes k of p[k]·(e[k] − p)(e[k] − p)ᵀ.
            shares, is_own = curvature[:, rows], np.eye(len(weighted), dtype=bool)[:, :, None]
            others = np.where(is_own, 0, shares).sum(axis=1)
            roots = roots * np.where(is_own, others, -shares)[:, -len(family.predictors) :]
        total += RootCurvature(np.einsum("ksn,nj->knsj", roots, block.to_dense(rows)).reshape(-1, size))
    return total
