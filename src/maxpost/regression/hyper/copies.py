"""Rows that are copies of each other, as after resampling or under whole weights.

Left out one at a time, a row would be predicted by its own copy, and the weakest prior would seem best. So copies
leave together. Replicates do not: they repeat a design's few points, or differ in their responses.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.groups import stacked
from maxpost.designs.sources import InMemory
from maxpost.families.partial import ConditionalLogistic
from maxpost.regression.hyper.standardising import Columns
from maxpost.regression.model.batch import Batch, Responses
from maxpost.regression.model.problem import Problem

# With more rows than this to a coefficient, or fewer copies than this share, a copy's word changes little.
_MOST_ROWS_EACH, _LEAST_COPIED = 500, 0.05
# Copies differ in their response less than a tenth as often as any two rows do.
_MOST_DISSENT = 0.1
# A stream of more than this is not brought into memory.
_MOST_BYTES = 2**28
_ROUNDING = 1e-11


def with_copies_merged(problem: Problem, columns: Columns) -> Problem | None:
    """The same likelihood with each set of copies as one more precise row; None if there are hardly any."""
    totals, source = problem.totals, problem.source
    # A bound on the chance that two rows meet, were the columns independent.
    chance = np.prod(columns.moving**2 + (1 - columns.moving) ** 2)
    is_too_large = source.costly and totals.rows * problem.glimpse.row_bytes > _MOST_BYTES
    is_too_tall = totals.outcomes > _MOST_ROWS_EACH * problem.basis.size
    if is_too_large or is_too_tall or chance > 0.1 or isinstance(problem.family, ConditionalLogistic):
        return None
    mixes = np.random.default_rng(0).uniform(-1, 1, (2, problem.basis.width)) / np.sqrt(columns.variances)
    keys, y, copies, weight = map(partial(np.concatenate, axis=-1), problem.batches.total(partial(_marks, mixes)))
    points = _numbered(keys)
    repeats = np.bincount(points, copies)
    if len(repeats) * chance > 1 or len(repeats) > (1 - _LEAST_COPIED) * repeats.sum():
        return None

    first = np.unique(points, return_index=True)[1]
    differs = (y != y[:, first[points]]).any(axis=0)
    if problem.family.has_trials:
        differs |= (y % 1 != 0).any(axis=0)
        shares = totals.mean if len(y) > 1 else np.r_[totals.mean, 1 - totals.mean]
    else:
        shares = np.bincount(np.unique(y[0], return_inverse=True)[1], copies) / copies.sum()
    is_mixed = np.bincount(points, differs) > 0
    if is_mixed[repeats > 1].mean() > _MOST_DISSENT * (1 - shares @ shares):
        return None
    weights = np.bincount(points, weight).astype(float)
    return _merged(problem, first[~is_mixed], weights[~is_mixed], np.flatnonzero(is_mixed[points]))


def _marks(mixes: Array, batch: Batch) -> tuple[list[Array], ...]:
    """Each row's mixes of its columns and its offset; its response, bounds and stratum; its copies; its weight."""
    responses, ones = batch.responses, np.ones(batch.block.n_rows)
    keys, offset = batch.block.matvec(mixes), responses.rows.offset
    copies = ones if responses.copies is None else np.where(responses.copies % 1 == 0, responses.copies, 1)
    copies = copies if responses.trials is None else copies * responses.trials
    rows = responses.rows
    y = rows.y if batch.family.couples_rows else responses.y  # the time, and not whether it is an event's
    return (
        [keys if offset is None else keys + offset],
        [np.vstack([part for part in (y, rows.other_end, rows.entry, rows.strata) if part is not None])],
        [copies],
        [responses.weighted(ones)],
    )


def _numbered(keys: Array) -> IntArray:
    """A number from 0 for each distinct column of `keys`. Equal rows can round differently in a product."""
    order = keys[0].argsort()
    is_new = (np.abs(np.diff(keys[:, order])) > _ROUNDING * np.abs(keys).mean()).any(axis=0)
    numbers = np.empty(len(order), np.intp)
    numbers[order] = np.r_[0, is_new.cumsum()]
    return numbers


def _merged(problem: Problem, firsts: IntArray, weights: Array, others: IntArray) -> Problem:
    """The rows `firsts` each as one observation with that weight, and the `others` as they are."""
    [blocks] = problem.batches.total(lambda batch: ([batch.responses.rows],))
    rows = stacked(blocks).take(np.r_[firsts, others])
    responses, is_merged = Responses.of(rows, problem.family), np.arange(rows.design.n_rows) < len(firsts)
    precision = np.ones(len(is_merged)) if rows.precision is None else rows.precision.copy()
    precision[is_merged] = weights
    rows = replace(
        rows, precision=precision, weights=None if rows.weights is None else np.where(is_merged, 1, rows.weights)
    )
    if responses.trials is not None:
        divisor = np.where(is_merged, responses.trials, 1)
        rows = replace(
            rows, y=(np.asarray(rows.y).T / divisor).T, trials=None if rows.trials is None else rows.trials / divisor
        )
    return replace(Problem.of(InMemory(rows), problem.encoder, problem.family), basis=problem.basis)
