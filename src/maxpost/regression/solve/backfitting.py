"""A start for many levels. Newton's method overshoots in a level that is far from the mean, and one such level
shortens the step of all the others.
"""

from functools import partial

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.posterior import DOUBTFUL_PIVOT, Posterior
from maxpost.regression.model.totals import LevelTotals
from maxpost.solvers.factors import DenseCurvature

# A level is moved as if it also had this much of a mean row, so that one without events goes to a finite place.
_BORROWED_ROWS = 0.1


def backfitted(posterior: Posterior, beta: Array) -> Array:
    """Move each category's levels to match their responses (iterative proportional fitting), then the dense columns
    by Newton's step, and the largest category again. On a Poisson panel, one curvature then lasts to the optimum.
    """
    problem, penalty, basis = posterior.problem, posterior.penalty, posterior.problem.basis
    partition = problem.strategy.form(penalty).partition
    if partition is None or problem.family.shape or problem.family.is_quadratic or not problem.intercept:
        return beta
    if not (posterior.is_convex and penalty.is_normal) or penalty.terms or problem.strategy.is_costly:
        return beta
    spans = (partition.grouping, *partition.further)
    turns = [partial(_matched, totals) for span in spans for totals in problem.level_totals if totals.span == span]
    if not turns or basis.corrections is not None or basis.columns is not None:
        return beta
    best, least = beta, np.inf
    for turn in (*turns, partial(_newton, partition.columns(basis.width)[1]), turns[0]):
        loss, move = turn(posterior, beta)
        value = loss / posterior.dispersion + penalty.value(basis.to_user(beta))
        if not (value <= least and np.isfinite(move).all()):
            return best
        best, least, beta = beta, value, beta + (move if basis.free is None else move * basis.free)
    return beta


def _matched(totals: LevelTotals, posterior: Posterior, beta: Array) -> tuple[float, Array]:
    problem, span, penalty = posterior.problem, totals.span, posterior.penalty
    loss, whole, own = problem.batches.total(partial(_fitted_totals, np.arange(span.start, span.stop), beta))
    borrowed, weights = _BORROWED_ROWS * problem.totals.weight / problem.totals.rows, totals.weights
    observed, fitted = (
        problem.family.predictor((outcomes + borrowed * problem.totals.mean) / (weights + borrowed))
        for outcomes in (totals.outcomes, np.r_[max(whole - own.sum(), 0), own])
    )
    shifts, move = np.where(weights > 0, observed - fitted, 0), np.zeros(len(beta))
    information, precision = weights[1:] * problem.typical_curvature / posterior.dispersion, penalty.precision[span]
    move[0] = 0 if precision.any() else shifts[0]
    gradients = information * (shifts[1:] - move[0]) - precision * (beta[span] - penalty.centre[span])
    np.divide(gradients, information + precision, out=move[span], where=information + precision > 0)
    return loss, move


@np.errstate(all="ignore")
def _fitted_totals(columns: IntArray, beta: Array, batch: Batch) -> tuple[float, float, Array]:
    responses, eta = batch.responses, batch.predictor(beta)
    loss, means = responses.total(batch.family.terms(responses.y, eta).loss), responses.weighted(batch.family.mean(eta))
    return float(loss), float(means.sum()), batch.block.select(columns).rmatvec(means)


def _newton(columns: IntArray, posterior: Posterior, beta: Array) -> tuple[float, Array]:
    basis, dispersion = posterior.problem.basis, posterior.dispersion
    loss, slopes, gram = posterior.problem.batches.total(partial(_dense_sums, columns, beta))
    (_, gradients, addition), move = posterior.prior_terms(beta), np.zeros(len(beta))
    curvature = DenseCurvature(gram).plus(1 / dispersion, addition.only(columns))
    factor = curvature.factor(None if basis.free is None else basis.free[columns])
    move[columns] = -factor.solve(slopes / dispersion + gradients[columns]) * (factor.least_pivot > DOUBTFUL_PIVOT)
    return loss, move


@np.errstate(all="ignore")
def _dense_sums(columns: IntArray, beta: Array, batch: Batch) -> tuple[float, Array, Array]:
    terms, block, responses = batch.terms(beta), batch.block.select(columns), batch.responses
    slopes, gram = block.rmatvec(responses.weighted(terms.slope)), block.gram(responses.weighted(terms.expected))
    return float(responses.total(terms.loss)), slopes, gram
