"""Whether one fit's predictors are among those that another can have, by the rows themselves."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.design import Design
from maxpost.designs.rows import Rows
from maxpost.designs.sources import InMemory, split
from maxpost.families import link_for
from maxpost.families.scalar import Gaussian
from maxpost.formula.encoder import Encoder
from maxpost.priors.penalty import Penalty
from maxpost.regression.inference.refits import Refits
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.optimum import lowest_point

# Of a unit of the predictor: a residual that is smaller in every row on average is rounding, also of float32 columns.
_ROUNDING = 1e-6


def spans_within(
    smaller: Refits, own: Mapping[str, IntArray], larger: Refits, theirs: Mapping[str, IntArray]
) -> bool | None:
    """Each has its columns by predictor. None unless the fits have the same rows in the same order.

    One arbitrary combination of the smaller's columns shows it, with the difference of the offsets.
    """
    (first, second) = rows = [getattr(each.whole.source, "rows", None) for each in (smaller, larger)]
    if not (isinstance(first, Rows) and isinstance(second, Rows)):
        return None
    with smaller.watch.reading(), larger.watch.reading():
        if not all(_is_same(*(getattr(each, name) for each in rows)) for name in ("y", "weights", "trials")):
            return None
        if not _is_same(first.precision, second.precision):
            return False
        offsets = [0.0 if each.offset is None else each.offset for each in (first, second)]
        for option, columns in own.items():
            moved = np.zeros(first.design.n_rows) + (offsets[0] - offsets[1] if option == "mean" else 0)
            probe = _combination(smaller.whole, first, columns) + moved / (np.abs(moved).max() or 1)
            if not _is_spanned(probe, larger.whole, second, theirs[option]):
                return False
    return True


def _is_same(first: Array | None, second: Array | None) -> bool:
    return first is second or (first is not None and second is not None and np.array_equal(first, second))


def _combination(problem: Problem, rows: Rows, columns: IntArray) -> Array:
    """With each column, less its centre where it has one, about as large as the others."""
    basis = problem.basis.plain()
    basis = basis if 0 in columns or basis.is_absorbed else replace(basis, centre=None, remoteness=None)
    blocks = [basis.block(each.design) for each in split(rows)]
    squares = sum(block.squared().rmatvec(np.ones(block.n_rows)) for block in blocks) / rows.design.n_rows
    values, sizes = np.zeros(basis.width), np.sqrt(np.asarray(squares)[columns])
    values[columns] = np.random.default_rng(0).uniform(1, 2, len(columns)) / np.where(sizes > 0, sizes, np.inf)
    return np.concatenate([block.matvec(values) for block in blocks])


def _is_spanned(probe: Array, problem: Problem, rows: Rows, columns: IntArray) -> bool:
    """A likelihood that compares rows cannot see a constant, so it has one for free."""
    chosen = rows.design.select(columns)
    design = Design(chosen.n_rows, chosen.parts, chosen.intercept or problem.family.couples_rows)
    if not design.n_columns:
        return not probe.any()
    encoder = Encoder(design.intercept, problem.encoder.outcome, design.n_columns - design.intercept)
    linear = Problem.of(InMemory(Rows(design, probe, rows.weights)), encoder, Gaussian(link_for(Gaussian, None)))
    noise = _ROUNDING**2 * design.n_columns
    found = lowest_point(Posterior(linear, Penalty.flat(design.n_columns), noise), certify=False)
    return 2 * found.problem.likelihood.sums(found.beta).loss <= noise * linear.totals.n
