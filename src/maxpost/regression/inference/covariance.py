"""The covariance of a regression's coefficients, as the model has it."""

from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS, Covariance
from maxpost.regression.model.information import DENSE
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.solve.solution import Solution


class SplitCovariance(NamedTuple):
    """`root @ root.T + diag(diagonal)`."""

    root: Array
    diagonal: Array | None = None


def informed_iterate(solution: Solution) -> Iterate | None:
    """The optimum with its exact expected information, in a form that gives standard errors, if any does."""
    problem, penalty = solution.problem, solution.posterior.penalty
    if len(solution.values) <= MAX_DENSE_PARAMETERS or (
        penalty.has_kinks and problem.basis.size <= MAX_DENSE_PARAMETERS
    ):
        return solution.in_form(DENSE)
    is_blocked = problem.strategy.exact_form(penalty).kind == "blocked"
    return solution.measured if is_blocked and solution.measured.factor.is_direct else None


def model_root(solution: Solution, iterate: Iterate) -> Array | None:
    """A root of the inverse of the expected information plus the prior's curvature, in the coordinates."""
    if iterate.factor.least_pivot == 0 and solution.iterate.form is not None and solution.iterate.form.observed:
        iterate = solution.in_form(DENSE._replace(observed=True))  # a heavy-tailed prior may outweigh the other
    return iterate.factor.inverse_root() if iterate.factor.least_pivot > 0 else None


def in_user_terms(solution: Solution, root: Array | None) -> Covariance:
    """The covariance of the user's coefficients; NaN for those aliased or on a kink, and for all without a root."""
    basis, iterate = solution.problem.basis, solution.iterate
    if root is None:
        return Covariance.from_root(np.zeros((len(solution.values), 0)), np.ones(len(solution.values), bool))
    if not solution.posterior.penalty.has_kinks and not len(basis.aliased):
        return Covariance.from_root(basis.to_user(root.T).T)
    undefined = _undefined(solution)
    if solution.problem.family.is_shift_invariant:
        by_set = root.reshape(basis.coordinates.n_predictors, basis.n_columns, root.shape[1])
        unidentified = iterate.unidentified(~undefined[basis.places])
        root = (by_set - unidentified[:, None] * by_set.mean(axis=0)).reshape(root.shape)
    root = basis.to_user(root.T).T
    return Covariance.from_root(root, undefined | ~root.any(axis=1))


def wide_covariance(solution: Solution, iterate: Iterate) -> Covariance:
    """Standard errors alone."""
    variances = user_variances(iterate)
    return Covariance(np.where(_undefined(solution) | (variances <= 0), np.nan, np.sqrt(variances)), None)


def split_covariance(iterate: Iterate) -> SplitCovariance | None:
    """The whole covariance of a wide fit in which one category has nearly all the coefficients."""
    if iterate.form is None or iterate.form.partition is None:
        return None
    if iterate.form.partition.further or iterate.form.partition.replaced or iterate.posterior.problem.family.shape:
        return None
    span, factor = iterate.form.partition.grouping, iterate.factor
    count, diagonal = span.stop - span.start, np.zeros(factor.size)
    root, diagonal[span] = factor.draw(np.eye(factor.size, factor.size - count, -count)), 1
    np.divide(diagonal, iterate.curvature.diagonal, out=diagonal, where=diagonal > 0)
    return SplitCovariance(iterate.posterior.problem.basis.to_user(root.T).T, diagonal)


def user_variances(iterate: Iterate) -> Array:
    """The diagonal of the inverse curvature, for the user's coefficients."""
    basis, factor = iterate.posterior.problem.basis, iterate.factor
    variances = np.zeros(basis.coefficients.size)
    variances[basis.places] = factor.inverse_diagonal()
    variances[basis.mixed] = [row @ factor.solve(row) for row in basis.rows(basis.mixed)]
    return variances


def _undefined(solution: Solution) -> BoolArray:
    basis, penalty = solution.problem.basis, solution.posterior.penalty
    undefined: BoolArray = (penalty.rate > 0) & (solution.values == penalty.centre)
    undefined[basis.coefficients.places(basis.aliased)] = True
    return undefined
