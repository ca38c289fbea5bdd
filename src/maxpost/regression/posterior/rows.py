"""The log-likelihood of many draws at once. A family sees them as so many copies of the rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.design import Design
from maxpost.families import RowFamily
from maxpost.regression.model.batch import Batch, Responses, bound_to
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.scores import log_probabilities

CACHED_CELLS = 2**14
"""A family's working arrays of this length stay in the cache."""
# With fewer draws in one product, reading the columns would cost more than the arithmetic.
_LEAST_MULTIPLIED = 16


class Copies:
    """A batch's rows, once for each of several draws. Predictors have the shape (predictors, draws, rows)."""

    def __init__(self, batch: Batch, family: RowFamily) -> None:
        self.batch, self._family, self._known = batch, family, {1: (batch.family, batch.responses)}
        self.at_once = 1 if family.couples_rows else max(CACHED_CELLS // max(batch.block.n_rows, 1), 1)

    def predictors(self, beta: Array) -> Array:
        return self.by_predictor(self.batch.predictor(beta))

    def by_predictor(self, stacked: Array) -> Array:
        return stacked.reshape(len(stacked), self.batch.coordinates.n_predictors, stacked.shape[-1]).swapaxes(0, 1)

    def log_probabilities(self, eta: Array, dispersions: Array) -> Array:
        """Of one copy of each row, shape (draws, rows)."""
        family, responses = self._of(eta.shape[1])
        if family.couples_rows:
            return -family.loss(responses.y, eta[0, 0])[None]
        dispersion = dispersions.repeat(eta.shape[2]) if family.has_dispersion else 1.0
        return log_probabilities(family, responses, self._flat(eta), dispersion).reshape(eta.shape[1:])

    def derivatives(self, eta: Array, directions: Array) -> tuple[Array, Array]:
        """Each row's weighted slopes and curvatures at dispersion 1, along directions in its predictors, which have
        the shape (directions, predictors, rows). Theirs are (directions, draws, rows), with that first axis twice.
        """
        family, responses = self._of(eta.shape[1])
        _, slope, _, curvature = family.terms(responses.y, self._flat(eta))
        changes = (self._flat(np.broadcast_to(each[:, None], eta.shape)) for each in directions)
        products = np.array([slope, *(family.hessian_product(curvature, each) for each in changes)])
        along = np.einsum("apn,bpdn->badn", directions, responses.weighted(products).reshape(-1, *eta.shape))
        return along[0], along[1:]

    def _flat(self, eta: Array) -> Array:
        return eta.reshape(*self._family.shape, eta[0].size)

    def _of(self, count: int) -> tuple[RowFamily, Responses]:
        if count not in self._known:
            n_rows = self.batch.block.n_rows
            rows = replace(self.batch.responses.rows, design=Design(n_rows, (), True))
            responses = Responses.of(rows.take(np.tile(np.arange(n_rows), count)), self._family)
            self._known[count] = bound_to(responses.rows, responses, self._family), responses
        return self._known[count]


def log_likelihoods(problem: Problem, beta: Array, dispersions: Array) -> Array:
    """For each row of coordinates, without the binomial coefficients."""
    return problem.batches.total(partial(_block_sums, problem.family, beta, dispersions))[0]


@np.errstate(all="ignore")
def _block_sums(family: RowFamily, beta: Array, dispersions: Array, batch: Batch) -> tuple[Array]:
    copies, sums = Copies(batch, family), np.zeros(len(beta))
    multiplied = copies.at_once * -(-_LEAST_MULTIPLIED // copies.at_once)
    for first in range(0, len(beta) if batch.block.n_rows else 0, multiplied):
        eta = copies.predictors(beta[first : first + multiplied])
        for own in range(0, eta.shape[1], copies.at_once):
            draws = slice(first + own, first + own + copies.at_once)
            logs = copies.log_probabilities(eta[:, own : own + copies.at_once], dispersions[draws])
            sums[draws] = batch.responses.count(logs)
    return (sums,)
