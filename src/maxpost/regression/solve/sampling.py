"""A sample's curvature, which guides a descent over many rows."""

from functools import partial

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.rows import Rows
from maxpost.families import RowFamily
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.information import Form, block_hessian, dense_information
from maxpost.regression.model.posterior import DOUBTFUL_PIVOT, Posterior, Preconditioner
from maxpost.regression.sets.gathering import halves_of
from maxpost.solvers.dense import Cholesky

# The least share of the other half's curvature that each half of a steady sample has, in every direction.
_FAIR_PART = 0.25


def sampled_preconditioner(posterior: Posterior, beta: Array, form: Form, rows: int | None) -> Preconditioner | None:
    """The information of a sample, scaled up. That of all the rows is at least the sample's own."""
    problem = posterior.problem
    # A sample misses the rare levels of a category, whose exact curvature is cheap anyway.
    if rows is None or form.kind != "dense" or not problem.costs.is_all_dense:
        return None
    sample = problem.sampled(rows)
    share = sample.totals.weight / problem.totals.weight
    if share == 0:
        return None
    halves = sample.source.blocks().total(partial(_half_hessians, problem.family, problem.basis, beta))
    information = dense_information(problem.family, (halves[0] + halves[1]) / share)
    addition = None if posterior.penalty.is_flat else posterior.prior_terms(beta)[2]
    factor = information.plus(1 / posterior.dispersion, addition).factor(problem.basis.free)
    if factor.least_pivot <= 10 * DOUBTFUL_PIVOT and not (
        posterior.penalty.has_kinks and problem.family.is_shift_invariant
    ):
        return None
    # If each half has a fair part of the curvature in every direction, then none rests on a few rows.
    seen = slice(problem.basis.n_columns * problem.family.is_shift_invariant, None)
    first, second = (half[seen, seen] for half in halves)
    if all(
        Cholesky(one - _FAIR_PART * other).least_pivot > DOUBTFUL_PIVOT
        for one, other in ((first, second), (second, first))
    ):
        return Preconditioner(information, sample, beta, share, is_steady=True)
    return Preconditioner(information, sample, beta, share)


@np.errstate(all="ignore")
def _half_hessians(family: RowFamily, basis: Basis, beta: Array, rows: Rows) -> tuple[Array, ...]:
    halves = (Batch.of(half, family, basis) for half in halves_of(rows))
    return tuple(block_hessian(half, half.terms(beta).observed, np.float32) for half in halves)
