"""Fits of responses that are drawn from the prior, on a fit's own columns."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.block import Block
from maxpost.designs.design import Design
from maxpost.designs.parts import Dense
from maxpost.designs.rows import Rows
from maxpost.designs.sources import InMemory
from maxpost.errors import Error
from maxpost.regression.model.batch import Responses
from maxpost.regression.model.information import DENSE
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import walk
from maxpost.regression.solve.solution import Solution

# In nats. The statistics of the draws lie far further apart.
_TOLERANCE = 1e-4


def fits_of_prior_draws(solution: Solution, problem: Problem, count: int) -> Iterator[Solution]:
    """For a family of counts or classes. Coefficients without a prior stay as fitted, but for the intercept,
    which keeps the mean predictor. The draws are the same for any order or weighting of the same rows.
    """
    family, penalty, totals = problem.family, solution.posterior.penalty, problem.totals
    columns, offset, weights = _distinct_rows(problem)
    layout, ones = problem.basis.coefficients, np.ones(len(columns))
    is_free = problem.intercept & ~layout.table(penalty.covered)[:, 0] & ~layout.constants_in(penalty.covered).any()
    design = Design(len(columns), (Dense(columns[:, int(problem.intercept) :]),), problem.intercept)
    # Seeded by the responses' total, so that the errors of a few draws do not repeat from one data set to the next.
    generator = np.random.default_rng(np.rint(np.atleast_1d(totals.y) + 0.25).astype(np.uint64).tolist())
    for _ in range(count):
        values = penalty.drawn(generator, solution.values)
        table = layout.table(values)
        table[:, 0] -= is_free * (layout.table(values - solution.values) @ (weights @ columns) / totals.weight)
        eta = np.vstack([table @ columns.T + offset, np.outer(layout.constants_in(values), ones)])
        mean = family.mean(eta.reshape(*family.shape, -1))
        if not np.isfinite(mean).all() or (not family.has_classes and family.invalid(mean, None).any()):
            continue
        rows = Rows(design, family.drawn(generator, mean, weights).T, weights, offset=offset if offset.any() else None)
        if family.has_cuts:  # a row for each class that was drawn
            own, classes = np.nonzero(shares := np.asarray(rows.y))
            rows = replace(rows.take(own), y=classes, weights=weights[own] * shares[own, classes])
        drawn = Problem.of(InMemory(rows), problem.encoder, family)
        basis = replace(drawn.basis, aliased=problem.basis.aliased, sum_to_zero=problem.basis.sum_to_zero)
        if problem.basis.centre is None:  # as a kink in the intercept's prior calls for
            basis = replace(basis, centre=None, remoteness=None)
        posterior = replace(solution.posterior, problem=replace(drawn, basis=basis), rank_checked=True)
        with suppress(Error):
            yield walk(posterior, basis.from_user(values), DENSE, tolerance=_TOLERANCE)


def _distinct_rows(problem: Problem) -> tuple[Array, Array, Array]:
    """The columns, offsets and total weights of the distinct rows, sorted."""
    [blocks] = problem.source.blocks().total(lambda rows: ([Responses.of(rows, problem.family)],))
    tables, weights = [], []
    for responses in blocks:
        rows, ones = responses.rows, np.ones(responses.rows.design.n_rows)
        columns = Block.gather(rows.design).matvec(np.eye(rows.design.n_columns))
        tables.append(np.vstack([columns, 0 * ones if rows.offset is None else rows.offset]).T)
        weights.append(responses.weighted(ones))
    distinct, places = np.unique(np.vstack(tables), axis=0, return_inverse=True)
    return distinct[:, :-1], distinct[:, -1], np.bincount(places.ravel(), np.concatenate(weights)).astype(float)
