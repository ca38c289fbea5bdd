"""Loops that NumPy cannot express, for large problems. Importing this loads numba."""

from maxpost.arrays import Array, IntArray
from maxpost.designs.compiled import compiled

Stored = tuple[IntArray, IntArray, Array]
"""A CSR array's starts, columns and values."""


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
    left: Stored, matrix: Array, right: Stored, is_symmetric: bool, start: int, stop: int, forms: Array
) -> None:
    """The diagonal of left · matrix · rightᵀ. If all of that `is_symmetric`, half the terms will do."""
    for row in range(start, stop):
        own, entries = right[1][right[0][row] : right[0][row + 1]], right[2][right[0][row] : right[0][row + 1]]
        total = 0.0
        for first in range(left[0][row], left[0][row + 1]):
            line, inner, value = matrix[left[1][first]], 0.0, left[2][first]
            for second in range(first - left[0][row] if is_symmetric else len(own)):
                inner += line[own[second]] * entries[second]
            total += value * (2 * inner + line[left[1][first]] * value if is_symmetric else inner)
        forms[row] = total


@compiled
def fill_product_entries(
    left: tuple[IntArray, IntArray, Array], matrix: Array, rows: IntArray, columns: IntArray, entries: Array
) -> None:
    """(left · matrixᵀ)[rows, columns]."""
    for entry in range(len(entries)):
        line, total = matrix[columns[entry]], 0.0
        for place in range(left[0][rows[entry]], left[0][rows[entry] + 1]):
            total += left[2][place] * line[left[1][place]]
        entries[entry] = total
