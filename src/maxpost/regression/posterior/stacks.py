"""Algebra on many small matrices. Their own axes come first, so that each step is one operation on long arrays."""

import numpy as np

from maxpost.arrays import Array


def cholesky(matrices: Array) -> Array:
    """The lower factors, with NaN in those of matrices that are not positive."""
    lower = np.zeros(matrices.shape)
    for column in range(len(matrices)):
        left = matrices[column:, column] - (lower[column:, :column] * lower[column, :column]).sum(axis=1)
        lower[column:, column] = left / np.sqrt(left[0])
    return lower


def solved(lower: Array, vectors: Array, *, transposed: bool = False) -> Array:
    found: dict[int, Array] = {}
    for row in range(len(lower))[:: -1 if transposed else 1]:
        known = (lower[(other, row) if transposed else (row, other)] * own for other, own in found.items())
        found[row] = (vectors[row] - sum(known)) / lower[row, row]
    return np.array([found[row] for row in range(len(lower))])


def log_determinants(lower: Array) -> Array:
    """Of triangular matrices."""
    return np.asarray(np.log(np.einsum("aa...->a...", lower)).sum(axis=0))


def plus_identity(matrices: Array) -> Array:
    """In place."""
    np.einsum("aa...->a...", matrices)[...] += 1
    return matrices
