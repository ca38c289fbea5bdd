"""Far more columns than rows: under a normal prior, an equivalent fit has a column for each row.

The optimum lies in the span of the rows, so a root of their kernel matrix can stand in for the design.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from maxpost.arrays import Array, IntArray
from maxpost.designs.block import Block
from maxpost.designs.design import Design
from maxpost.designs.parts import Dense
from maxpost.designs.sources import InMemory
from maxpost.priors.penalty import Penalty
from maxpost.regression.model.batch import Batch, Responses
from maxpost.regression.model.information import Form
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import certified, walk
from maxpost.regression.solve.solution import Solution


@dataclass(frozen=True, eq=False)
class Reduction:
    """`problem` and `penalty` are the small ones. Its coefficients are standard normal where the originals have
    the precisions `pattern`.
    """

    problem: Problem
    penalty: Penalty
    original: Problem
    pattern: Array
    _block: Block
    _pivots: IntArray
    _triangle: Array

    @classmethod
    def of(cls, problem: Problem, penalty: Penalty) -> Self | None:
        """None unless the prior is independent, centred and normal on all but the intercept, and it pays."""
        source, first, layout = problem.source, int(problem.intercept), problem.basis.coefficients
        if not problem.strategy.is_wide or not layout.is_shared or not isinstance(source, InMemory) or penalty.terms:
            return None
        pattern = layout.table(penalty.precision)
        is_plain = pattern[:, first:].all() and not pattern[:, :first].any() and (pattern == pattern[0]).all()
        if not is_plain or penalty.has_kinks or penalty.centre.any():
            return None
        rows = Responses.of(source.rows, problem.family).rows
        block = problem.basis.block(rows.design)
        kernel = block.kernel(np.r_[np.zeros(first), 1 / pattern[0, first:]])
        if not np.isfinite(kernel).all():
            return None
        lower, pivots, rank, _ = lapack.dpstrf(kernel, lower=True)
        if rank == 0:
            return None
        lower, pivots = np.tril(lower)[:, :rank], pivots - 1
        design = Design(block.n_rows, (Dense(lower[np.argsort(pivots)]),), problem.intercept)
        small = Problem.of(InMemory(replace(rows, design=design)), problem.encoder, problem.family)
        small = replace(small, basis=replace(small.basis, sum_to_zero=problem.basis.sum_to_zero))
        unit = replace(
            Penalty.flat(small.basis.size),
            precision=small.basis.coefficients.spread(np.r_[np.zeros(first), np.ones(rank)]),
        )
        return cls(small, unit, problem, pattern, block, pivots[:rank], lower[:rank])

    def expanded(self, small: Solution) -> Solution:
        """The original problem's optimum, checked against its own rows."""
        first, strength = int(self.original.intercept), small.posterior.penalty.precision[-1]
        found = small.values.reshape(len(self.pattern), -1)
        by_row = np.zeros((len(found), self._block.n_rows))
        by_row[:, self._pivots] = solve_triangular(self._triangle, found[:, first:].T, trans="T", lower=True).T
        beta = self._block.rmatvec(by_row)
        beta[:, first:] /= self.pattern[:, first:]
        beta[:, :first] = found[:, :first] - self.original.family.is_shift_invariant * found[:1, :first]
        problem = replace(self.original, family=small.problem.family)
        penalty = replace(Penalty.flat(beta.size), precision=strength * self.pattern.ravel())
        posterior = Posterior(problem, penalty, small.posterior.dispersion)
        form = Form("product", observed=not problem.family.is_canonical)
        return certified(walk(posterior, beta.ravel(), form, tolerance=np.inf))


def same_span(problem: Problem) -> Problem | None:
    """A flat-prior problem with the same possible predictors and no more columns than rows, if that is far fewer.

    Its columns are dense, so levels are better left in blocks.
    """
    flat = Penalty.flat(problem.basis.size)
    if problem.basis.width <= problem.totals.rows or problem.strategy.exact_form(flat).kind == "blocked":
        return None
    [squares] = problem.batches.total(_column_squares)
    precision = np.where(squares > 0, squares, 1)
    precision[: problem.intercept] = 0
    plain = replace(problem, basis=replace(problem.basis, sum_to_zero=np.zeros(0, np.intp)))
    reduction = Reduction.of(plain, replace(flat, precision=problem.basis.coefficients.spread(precision)))
    if reduction is None:
        return None
    basis = reduction.problem.basis
    return replace(
        reduction.problem, basis=replace(basis, sum_to_zero=np.arange(basis.width * problem.family.is_shift_invariant))
    )


def _column_squares(batch: Batch) -> tuple[Array]:
    return (batch.block.squared().rmatvec(np.ones(batch.block.n_rows)),)
