"""xᵀH⁻¹z for the rows of a design, at the cost of their stored entries and not of their width."""

from itertools import product
from typing import Any

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.block import Block
from maxpost.designs.parts import Coded, Part, Sparse
from maxpost.designs.piecewise import Piecewise, Polynomials
from maxpost.solvers.factors.interface import Factor
from maxpost.solvers.factors.sparse import expanded

Thin = Coded | Sparse | Piecewise


def row_covariances(
    factor: Factor, block: Block, places: IntArray, other: Block | None = None, other_places: IntArray | None = None
) -> Array:
    """Between two predictors of each row, or a predictor's variances. `places` are the parameters of its columns."""
    other, other_places = other or block, places if other_places is None else other_places
    is_same = other is block and np.array_equal(places, other_places)
    (dense, thin), (other_dense, other_thin) = _split(block, places), _split(other, other_places)
    total = _dense_forms(factor, *dense, other, other_places, 1 + is_same * ~np.isin(other_places, dense[0]))
    if thin and not is_same:
        total += _dense_forms(factor, *other_dense, block, places, ~np.isin(places, dense[0]))
    pairs = []
    for (first, (own, left)), (second, (others, right)) in product(enumerate(thin), enumerate(other_thin)):
        if is_same and first > second:
            continue
        times = 1 + (is_same and first < second)
        if isinstance(left, Piecewise):
            total += times * _smooth_forms(factor.inverse_columns(own)[others].T, left, right)
        elif isinstance(right, Piecewise):
            total += times * _smooth_forms(factor.inverse_columns(others)[own].T, right, left)
        elif (entries := _by_cell(factor, own, left, others, right)) is not None:
            total += times * entries
        else:
            pairs.append((_entry_pairs(left, right), own, others, times))
    if pairs:  # in one request, which shares the work
        rows = np.concatenate([pair[0] for pair, *_ in pairs])
        entries = factor.inverse_entries(
            np.concatenate([own[pair[1]] for pair, own, *_ in pairs]),
            np.concatenate([others[pair[2]] for pair, _, others, _ in pairs]),
        )
        total += np.bincount(rows, entries * np.concatenate([pair[3] * times for pair, *_, times in pairs]), len(total))
    return total


def _smooth_forms(matrix: Array, left: Piecewise, right: Thin) -> Array:
    if isinstance(right, Piecewise):
        return left.forms(matrix, right)
    cells, offsets, table = left.margins[0]
    if left.mixing is not None or not isinstance(right, Coded) or len(table) * right.n_columns > len(cells):
        return np.asarray(np.einsum("jn,nj->n", right.matvec(matrix), left.to_dense()))
    by_level = np.pad(np.moveaxis(table @ matrix, 2, 0), ((1, 0), (0, 0), (0, 0))).reshape(1, -1, table.shape[1])
    return left.scaled(right.scaled(Polynomials(right.codes * len(table) + cells, offsets, table).at(by_level)[0]))


def _by_cell(
    factor: Factor, own: IntArray, left: Coded | Sparse, others: IntArray, right: Coded | Sparse
) -> Array | None:
    """Between two categories that have fewer cells than rows, each cell's entry is looked up once."""
    if not isinstance(left, Coded) or not isinstance(right, Coded):
        return None
    if left is right and np.array_equal(own, others) and factor.is_direct:
        return left.scaled(left.matvec(factor.inverse_diagonal()[own]))
    if left is right and len(own) < len(left.codes):
        return left.scaled(left.matvec(factor.inverse_entries(own, others)))
    if len(own) * len(others) > len(left.codes) / 4:
        return None
    cells = factor.inverse_entries(own.repeat(len(others)), np.tile(others, len(own))).reshape(len(own), len(others))
    return left.scaled(right.scaled(np.pad(cells, (1, 0))[left.codes, right.codes]))


def _split(block: Block, places: IntArray) -> tuple[tuple[IntArray, Array], list[tuple[IntArray, Thin]]]:
    """The dense columns side by side, and the other parts, each with its parameters."""
    thin = [(places[columns], part) for columns, part in block.pieces if isinstance(part, Thin)]
    dense: list[tuple[IntArray, Part]] = [
        (places[columns], part) for columns, part in block.pieces if not isinstance(part, Thin)
    ]
    own = np.concatenate([places[:0], *(own for own, _ in dense)])
    return (own, np.hstack([np.zeros((block.n_rows, 0)), *(part.to_dense() for _, part in dense)])), thin


def _dense_forms(factor: Factor, own: IntArray, values: Array, block: Block, places: IntArray, times: Any) -> Array:
    """Between these dense columns and the block's, each of which counts so many `times`."""
    if not len(own):
        return np.zeros(block.n_rows)
    forms: Array = np.einsum("jn,nj->n", block.matvec(factor.inverse_columns(own)[places].T * times), values)
    return forms


def _entry_pairs(left: Coded | Sparse, right: Coded | Sparse) -> tuple[IntArray, IntArray, IntArray, Array]:
    """For each pair of entries in one row: the row, their columns, and their product."""
    if isinstance(left, Coded) and isinstance(right, Coded):
        rows = np.flatnonzero((left.codes > 0) & (right.codes > 0))
        return (
            rows,
            left.codes[rows] - 1,
            right.codes[rows] - 1,
            left.scaled(right.scaled(np.ones(len(left.codes))))[rows],
        )
    entries = left.to_sparse().tocoo()
    which, columns, values = expanded(right.to_sparse(), entries.row)
    return entries.row[which], entries.col[which], columns, entries.data[which] * values
