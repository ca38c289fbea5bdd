"""The information of columns under a likelihood that couples its rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.block import Block
from maxpost.designs.parts import is_dense
from maxpost.regression.sets.interface import Local, Sets
from maxpost.regression.sets.risk_sets import Hazards, columns_of, stacks

# How many sums by column and time may be held, if the columns themselves have fewer entries.
_MOST_SUMS = 2**25
# A column's product with the curvature costs as much for each row as so many multiplications of those sums.
_MULTIPLICATIONS_A_ROW = 1500
# A column that keeps less than this of its squares has lost digits to what it shares within its components.
_LEAST_KEPT = 1e-4
# What is left of a column, once that is taken out, may be this share of its length by rounding alone.
_ROUNDING = 1e-14


def coupled_information(sets: Sets, local: Any, block: Block, dtype: type = float) -> Array:
    """By sums over the risk sets where those are few enough, and else by the product with each column."""
    weights = sets.weighted(local.diagonal)
    if isinstance(local, Hazards) and _has_few_sums(block, len(sets.line.times)):
        gram, (first, second) = block.gram(weights, dtype), local.roots(block)
        matrix, squares = gram - first @ first.T - second @ second.T, gram.diagonal()
    else:
        matrix, squares = np.empty((block.n_columns,) * 2), block.squared().rmatvec(weights)
        for places, values in columns_of(block):
            matrix[places] = block.rmatvec(sets.weighted(local.product(values)))
    if len(doubtful := np.flatnonzero(matrix.diagonal() < _LEAST_KEPT * squares)):
        _mend(matrix, doubtful, squares, sets, local, block)
    return matrix


def _mend(matrix: Array, doubtful: IntArray, squares: Array, sets: Sets, local: Local, block: Block) -> None:
    """Make these columns' entries again from what is left within the components, and exactly 0 if nothing is."""
    weights, is_constant = sets.weighted(local.diagonal), np.zeros(block.n_columns, bool)
    for places, values in columns_of(block.select(doubtful)):
        # The second means take out the rounding of the first.
        within, own = sets.centred(sets.centred(values, weights), weights), doubtful[places]
        is_constant[own] = np.square(within) @ weights <= _ROUNDING**2 * squares[own]
        products = sets.weighted(local.product(within))
        matrix[own] = block.rmatvec(products)
        matrix[own[:, None], own] = within @ products.T
        matrix[:, own] = matrix[own].T
    matrix[is_constant] = matrix[:, is_constant] = 0


def coupled_gram(sets: Sets, block: Block) -> Array:
    """What a check of the columns takes for their Gram matrix: the information at 0, on the scale of the rows'
    weights. It is singular in the same directions as at any other predictors.
    """
    local = sets.at(np.zeros(block.n_rows))
    return np.asarray(coupled_information(sets, local, block) / np.average(local.diagonal, weights=sets.weights))


def changes_along(vectors: Array, sets: Sets, local: Local, block: Block) -> Iterator[tuple[slice, Array]]:
    """What a few of these coordinates at a time do to the predictors, less what the likelihood cannot see."""
    weights = sets.weighted(local.diagonal)
    for some in stacks(len(vectors), block.n_rows):
        yield some, sets.centred(block.matvec(np.ascontiguousarray(vectors[some])), weights)


def _has_few_sums(block: Block, n_times: int) -> bool:
    dense = sum(part.n_columns for _, part in block.pieces if is_dense(part))
    sums = block.n_columns * n_times
    return sums <= min(max(_MOST_SUMS, 2 * dense * block.n_rows), _MULTIPLICATIONS_A_ROW * block.n_rows)
