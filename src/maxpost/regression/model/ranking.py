"""An order of the coefficients that depends on the data alone, and not on a column's place or name."""

from functools import partial

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.sources import Blocks
from maxpost.regression.model.batch import Cases

# Columns with equal scores differ in their neighbours' scores, or in those of the neighbours' neighbours.
_ROUNDS = 2


def signed_ranks(cases: Blocks[Cases], mean: Array) -> IntArray:
    """Each coordinate's rank from 1 by a score that has no units, and that changes sign with its column."""
    squares, sums = cases.total(partial(_first_scores, mean))
    scale = np.divide(1, np.sqrt(squares), out=np.zeros(len(squares)), where=squares > 0)
    scores = sums * scale
    for _ in range(_ROUNDS):
        scores = scores + cases.total(partial(_passed_on, scores * scale))[0] * scale
    return np.where(scores.ravel() < 0, -1, 1) * (np.abs(scores).ravel().argsort().argsort() + 1)


def _first_scores(mean: Array, cases: Cases) -> tuple[Array, Array]:
    weights = cases.responses.weighted(np.ones(cases.block.n_rows))
    residuals = np.atleast_2d(cases.responses.y - mean[..., None])[-cases.family.sets :]
    return cases.block.squared().rmatvec(weights), cases.block.rmatvec(weights * residuals)


def _passed_on(coefficients: Array, cases: Cases) -> tuple[Array]:
    return (cases.block.rmatvec(cases.responses.weighted(cases.block.matvec(coefficients))),)
