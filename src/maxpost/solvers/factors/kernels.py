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


@compiled
def fill_row_forms(
    left: tuple[IntArray, IntArray, Array], matrix: Array, right: tuple[IntArray, IntArray, Array], forms: Array
) -> None:
    """The diagonal of left · matrix · rightᵀ, for CSR arrays given by their starts, columns and values."""
    for row in range(len(forms)):
        own, entries = (
            right[1][right[0][row] : right[0][row + 1]],
            right[2][right[0][row] : right[0][row + 1]],
        )
        total = 0.0
        for first in range(left[0][row], left[0][row + 1]):
            line, inner = matrix[left[1][first]], 0.0
            for second in range(len(own)):
                inner += line[own[second]] * entries[second]
            total += left[2][first] * inner
        forms[row] = total
