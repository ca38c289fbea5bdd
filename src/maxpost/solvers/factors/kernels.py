"""Loops that NumPy cannot express, for large problems. Importing this loads numba."""

from maxpost.arrays import Array, IntArray
from maxpost.solvers.compiled import compiled


@compiled
def add_half_gram(starts: IntArray, columns: IntArray, values: Array, half: Array) -> None:
    """Add to `half` a matrix that, with its transpose, makes the Gram matrix of a CSR array."""
    for row in range(len(starts) - 1):
        own, entries = columns[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]]
        for first in range(len(own)):
            line, value = half[own[first]], entries[first]
            line[own[first]] += value * value / 2
            for second in range(first):
                line[own[second]] += value * entries[second]
