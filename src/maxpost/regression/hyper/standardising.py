"""The unit in which an automatic prior measures each numeric column.

It is the column's spread, unless the column rests on one value, as a word's count rests on 0. A spread then
shrinks with rarity, and would let the rarest columns have the largest effects. So the unit is the size of the
other values instead. The resting value can be any, so that neither a shift nor a factor changes the fit.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.design import Design
from maxpost.designs.groups import stacked
from maxpost.designs.parts import Dense, Sparse
from maxpost.designs.rows import Rows
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.names import search_non_finite
from maxpost.regression.model.problem import Problem

# A column rests on a value if less than this share of its rows have another. There the two units are equal.
RESTING = 0.25
# Such a value is the median of this many drawn rows, but for a chance below 1e-7.
_DRAWS, _FEWEST_DRAWS = 96, 8
# A weight for rarity, as in TF-IDF, is about 1 − log(share), and dividing by a column's size would undo it. Above
# this, at a share of 5%, it is restored. The power that matches raw units on real text lies a little above 2.
_RARE_WEIGHT, _RARITY_POWER = 4.0, 2.5
# With fewer entries than this, a column's size owes much to one large entry, or to the length of its few documents.
_FEW_ENTRIES = 100


class Columns(NamedTuple):
    """Weighted means over the rows, for each of the design's columns.

    Attributes:
        squares: Of the values.
        variances: Without an intercept, the squares. Those of a constant column are not 0.
        moving: The share of rows off the resting value; `RESTING` where there is none, and 0 for a constant.
        rare_units: The variances, or what replaces them for a column that rests on a value.
    """

    squares: Array
    variances: Array
    moving: Array
    rare_units: Array


class _Glance(NamedTuple):
    """A few rows that stand for all. For each column, the weight of its zeros, and of its ties with the next row."""

    rows: list[Rows]
    zeros: Array
    ties: Array


class _Rare(NamedTuple):
    """The columns that rest on a value. `means` and `sizes` (root mean squares) are of the entries less that."""

    columns: IntArray
    resting: Array
    shares: Array
    means: Array
    sizes: Array


def columns_of(problem: Problem) -> Columns:
    weight = problem.totals.weight
    sums, square_sums, glance = problem.batches.total(partial(_block_moments, weight))
    means, centred = sums / weight, square_sums / weight
    if not np.isfinite(centred).all():
        search_non_finite(problem.source, problem.encoder)
    centre = 0 if problem.basis.centre is None else problem.basis.centre
    variances, squares = centred - means**2, centred + centre * (centre + 2 * means)
    # A constant column gets the coefficient 0 whatever its scale, which only must not be rounding noise.
    varies = (variances > 1e-12 * centred) & (variances > 1e-28 * squares)
    is_centred = problem.intercept or problem.family.couples_rows
    units = np.where(varies & is_centred, variances, np.where(squares > 0, squares, 1))

    resting, moving = _resting_values(glance, weight, varies, is_centred), varies * RESTING
    if np.isnan(resting).all():
        return Columns(squares, units, moving, units)
    [off] = problem.batches.total(partial(_weight_off, resting))
    moving = np.where(np.isnan(resting), moving, np.minimum(off / weight, moving))
    rests = np.flatnonzero((moving > 0) & (moving < RESTING))
    rare_units, share = units.copy(), moving[rests]
    steps = (means + centre - resting)[rests] / share
    rare = _Rare(rests, resting[rests], share, steps, np.sqrt(variances[rests] / share + share * steps**2))
    rare_units[rests] *= RESTING / share * _for_weighted_values(problem, rare)
    return Columns(squares, units, moving, rare_units)


def _for_weighted_values(problem: Problem, rare: _Rare) -> Array | float:
    """A factor for each unit, as far as the values differ within the rare columns, as those of TF-IDF do."""
    entries = rare.shares * problem.totals.outcomes
    differs = (rare.sizes > (1 + 1e-4) * np.abs(rare.means))[entries > 1.5]
    if not differs.any():
        return 1.0
    logs = _RARITY_POWER * np.log(np.minimum(_RARE_WEIGHT / (1 - np.log(rare.shares)), 1))
    if entries.min() < _FEW_ENTRIES:
        [sums] = problem.batches.total(partial(_log_ratios, rare, np.maximum(1 - 1 / entries, 0)))
        doubt = np.maximum(1 - entries / _FEW_ENTRIES, 0) * (1 - rare.shares / RESTING)
        logs += 2 * doubt * sums / (rare.shares * problem.totals.weight)
    return np.asarray(np.exp(differs.mean() * logs))


def _block_moments(all_weight: float, batch: Batch) -> tuple[Array, Array, _Glance]:
    weights = batch.responses.weighted(np.ones(batch.block.n_rows))
    with np.errstate(all="ignore"):
        moments = batch.block.rmatvec(weights), batch.block.squared().rmatvec(weights)
    return *moments, _glance(batch.responses.rows.design, weights, all_weight)


def _glance(design: Design, weights: Array, all_weight: float) -> _Glance:
    zeros, ties = np.zeros((2, design.n_columns))
    if not design.n_rows:
        return _Glance([], zeros, ties)
    reached = weights.cumsum()
    count = max(int(np.ceil(_DRAWS * reached[-1] / all_weight)), _FEWEST_DRAWS)
    if not (_FEWEST_DRAWS <= design.n_rows <= 2 * count and weights.min() == weights.max()):
        places = np.random.default_rng(design.n_rows).random(count) * reached[-1]
        design = design.take(reached[:-1].searchsorted(places))
    for span, part in zip(design.spans, design.parts, strict=True):
        if isinstance(part, Dense):
            zeros[span] = (part.values == 0).sum(axis=0, dtype=np.int16)
            ties[span] = (part.values[1:] == part.values[:-1]).sum(axis=0, dtype=np.int16)
        elif isinstance(part, Sparse):
            zeros[span] = design.n_rows - np.bincount(part.matrix.indices, minlength=part.n_columns)
            ties[span] = design.n_rows
    each = reached[-1] / design.n_rows
    return _Glance([Rows(design, weights=np.full(design.n_rows, each))], each * zeros, each * ties)


def _resting_values(glance: _Glance, weight: float, varies: BoolArray, is_centred: bool) -> Array:
    """The value that each numeric column may rest on, or NaN. Without an intercept only 0 is at rest."""
    is_zero = glance.zeros > weight / 2
    resting = np.where(is_zero & varies, 0, np.nan)
    # In a column that rests, half of all neighbours would tie.
    doubtful = np.flatnonzero((glance.ties > weight / 8) & varies & ~is_zero)
    if len(doubtful) and is_centred:
        chosen = stacked([replace(rows, design=rows.design.select(doubtful)) for rows in glance.rows])
        values = np.hstack([part.to_dense() for part in chosen.design.parts])
        resting[doubtful] = _majorities(values, np.asarray(chosen.weights))
    return resting


def _majorities(values: Array, weights: Array) -> Array:
    """For each column, the value that has over half the weight, or NaN."""
    order = values.argsort(axis=0)
    middle = (weights[order].cumsum(axis=0) < weights.sum() / 2).sum(axis=0)
    columns = np.arange(values.shape[1])
    medians = values[order[middle, columns], columns]
    return np.where(weights @ (values == medians) > weights.sum() / 2, medians, np.nan)


def _weight_off(resting: Array, batch: Batch) -> tuple[Array]:
    """The weight of the rows in which each column has another value than its resting one."""
    design = batch.responses.rows.design
    weights, off = batch.responses.weighted(np.ones(design.n_rows)), np.zeros(design.n_columns)
    for span, part in zip(design.spans, design.parts, strict=True):
        own = resting[span]
        if isinstance(part, Sparse):
            matrix, is_shifted = part.matrix, own != 0
            # Entries that are not stored are 0, so a column that rests elsewhere counts its rows at rest.
            marks = (matrix.data != own[matrix.indices]) != is_shifted[matrix.indices]
            marked = weights @ type(matrix)((marks, matrix.indices, matrix.indptr), matrix.shape)
            off[span] = np.where(is_shifted, weights.sum() - marked, marked)
        elif isinstance(part, Dense) and len(columns := np.flatnonzero(np.isfinite(own))):
            chosen = slice(None) if 4 * len(columns) > len(own) else columns  # picking costs more than comparing
            off[span][chosen] = np.einsum("r,rc->c", weights, part.values[:, chosen] != own[chosen])
    return (off,)


def _log_ratios(rare: _Rare, trust: Array, batch: Batch) -> tuple[Array]:
    """For each rare column, the weighted sum of log(entry / size), less what each entry owes to its row.

    That is the mean of the same logs along the row, by the `trust` in each column's size.
    """
    from scipy.sparse import csr_array, hstack

    design, pieces = batch.responses.rows.design.select(rare.columns), []
    for span, part in zip(design.spans, design.parts, strict=True):
        own = rare.resting[span]
        if isinstance(part, Sparse):
            pieces.append(part.matrix - csr_array(np.ones((design.n_rows, 1))) @ csr_array(own[None]))
        else:
            pieces.append(csr_array(part.to_dense() - own))
    logs = hstack(pieces, format="csr")
    marks = logs.astype(bool).astype(float)
    logs.data = np.log(np.abs(logs.data) / rare.sizes[logs.indices])
    factors = (logs @ trust) / (marks @ trust + 1)  # as if with one more entry, of the usual size
    weights = batch.responses.weighted(np.ones(design.n_rows))
    return (weights @ logs - (weights * factors) @ marks,)
