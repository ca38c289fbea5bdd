"""An order of the coefficients that depends on the data alone, and not on a column's place or name."""

from functools import partial

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.sources import Blocks
from maxpost.regression.model.batch import Batch

# Columns with equal scores differ in their neighbours' scores, or in those of the neighbours' neighbours.
_ROUNDS = 2


def signed_ranks(batches: Blocks[Batch], mean: Array) -> IntArray:
    """Each coordinate's rank from 1 by a score that has no units, and that changes sign with its column."""
    squares, sums = batches.total(partial(_first_scores, mean))
    scale = np.divide(1, np.sqrt(squares), out=np.zeros(len(squares)), where=squares > 0)
    scores = sums * scale
    for _ in range(_ROUNDS):
        scores = scores + batches.total(partial(_passed_on, scores * scale))[0] * scale
    return np.where(scores < 0, -1, 1) * (np.abs(scores).argsort().argsort() + 1)


def _first_scores(mean: Array, batch: Batch) -> tuple[Array, Array]:
    weights = batch.responses.weighted(np.ones(batch.block.n_rows))
    shape = batch.coordinates.n_predictors, batch.block.n_rows
    residuals = np.broadcast_to(np.atleast_2d(batch.responses.y - mean[..., None])[-shape[0] :], shape)
    squares = batch.coordinates.spread(batch.block.squared().rmatvec(weights), weights.sum())
    return squares, batch.gradient(residuals.reshape(*batch.family.shape, shape[1]))


def _passed_on(coefficients: Array, batch: Batch) -> tuple[Array]:
    return (batch.gradient(batch.change(coefficients)),)
