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
    return np.where(scores.ravel() < 0, -1, 1) * (np.abs(scores).ravel().argsort().argsort() + 1)


def _first_scores(mean: Array, batch: Batch) -> tuple[Array, Array]:
    weights = batch.responses.weighted(np.ones(batch.block.n_rows))
    residuals = np.atleast_2d(batch.responses.y - mean[..., None])[-batch.family.sets :]
    return batch.block.squared().rmatvec(weights), batch.block.rmatvec(weights * residuals)


def _passed_on(coefficients: Array, batch: Batch) -> tuple[Array]:
    return (batch.block.rmatvec(batch.responses.weighted(batch.block.matvec(coefficients))),)
