"""xᵀMx for each row x of a block, at the cost of the row's stored entries and not of its width."""

from itertools import combinations

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.block import Block
from maxpost.designs.parts import Coded, Dense, Ones, Part


def quadratic_forms(block: Block, matrix: Array) -> Array:
    total = np.zeros(block.n_rows)
    for places, part in block.pieces:
        total += _bilinear(part, matrix[places][:, places], part)
    for (rows, left), (columns, right) in combinations(block.pieces, 2):
        total += _bilinear(left, matrix[rows][:, columns] + matrix[columns][:, rows].T, right)
    return total


def _bilinear(left: Part, matrix: Array, right: Part) -> Array:
    if isinstance(right, Ones):
        return left.matvec(matrix[:, 0])
    if isinstance(left, Ones) or (isinstance(left, Dense) and not isinstance(right, Dense)):
        return _bilinear(right, matrix.T, left)
    if isinstance(right, Dense):
        values = right.to_dense()
        return np.asarray(np.vecdot(values @ matrix if left is right else left.matvec(matrix.T).T, values))
    if isinstance(left, Coded) and isinstance(right, Coded):
        entries = matrix[left.codes - 1, right.codes - 1] * (left.codes > 0) * (right.codes > 0)
        return left.scaled(right.scaled(entries))
    return np.asarray(right.to_sparse().multiply(left.matvec(matrix.T).T).sum(axis=1))
