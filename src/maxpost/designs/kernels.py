"""Loops that NumPy cannot express, for large problems. Importing this loads numba."""

from typing import Any

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.compiled import compiled


@compiled
def summed_by_row(rows: IntArray, columns: IntArray, values: Array, n_rows: int, n_columns: int) -> tuple[Any, ...]:
    """The values, columns and starts of a CSR array, by a counting sort. An entry with a negative index is dropped."""
    starts = np.zeros(n_rows + 2, np.int64)
    for entry in range(len(rows)):
        if rows[entry] >= 0 and columns[entry] >= 0:
            starts[rows[entry] + 2] += 1
    starts = np.cumsum(starts)
    own, sums = np.empty(starts[-1], np.int32), np.empty(starts[-1])
    for entry in range(len(rows)):
        if rows[entry] >= 0 and columns[entry] >= 0:
            place = starts[rows[entry] + 1]
            own[place], sums[place], starts[rows[entry] + 1] = columns[entry], values[entry], place + 1
    last_at, count, first = np.full(n_columns, -1), 0, 0
    for row in range(n_rows):
        for place in range(first, starts[row + 1]):
            if last_at[own[place]] >= starts[row]:
                sums[last_at[own[place]]] += sums[place]
            else:
                own[count], sums[count], last_at[own[place]] = own[place], sums[place], count
                count += 1
        first, starts[row + 1] = starts[row + 1], count
    return sums[:count], own[:count], starts[:-1]


@compiled
def piecewise_values(cells: IntArray, offsets: Array, polynomials: Array) -> Array:
    """Each row's value, for each set of `polynomials`, shape (sets, cells, powers). They are cubic at least."""
    values = np.empty((len(polynomials), len(cells)))
    for which in range(len(polynomials)):
        table = polynomials[which]
        for row in range(len(cells)):
            cell, t, rest = np.uintp(cells[row]), offsets[row], 0.0
            for power in range(table.shape[1] - 1, 3, -1):
                rest = (rest + table[cell, power]) * t
            values[which, row] = table[cell, 0] + t * (
                table[cell, 1] + t * (table[cell, 2] + t * (table[cell, 3] + rest))
            )
    return values


@compiled
def piecewise_moments(cells: IntArray, offsets: Array, values: Array, sums: Array) -> None:
    """The transpose of `piecewise_values`, which is added to `sums`."""
    for which in range(len(values)):
        table = sums[which]
        for row in range(len(cells)):
            cell, t, term = np.uintp(cells[row]), offsets[row], values[which, row]
            for power in range(4):  # a fixed count is unrolled
                table[cell, power] += term
                term *= t
            for power in range(4, table.shape[1]):
                table[cell, power] += term
                term *= t


@compiled
def paired_moments(
    cells: IntArray,
    offsets: Array,
    others: IntArray,
    shifts: Array,
    weights: Array,
    sums: Array,
    powers: tuple[int, ...],
) -> None:
    """Adds weight · offset**a · shift**b to `sums[cell, other, a, b]`. `powers` counts only by its length, which is
    known when the loop is compiled.
    """
    flat, width, order = sums.reshape(-1), sums.shape[1], len(powers)
    for row in range(len(cells)):
        t, term, first = shifts[row], weights[row], np.uintp(order * order * (cells[row] * width + others[row]))
        offset = offsets[row]
        for a in range(order):
            power = 1.0
            for b in range(order):
                flat[first + np.uintp(order * a + b)] += term * power
                power *= t
            term *= offset


@compiled
def paired_values(
    cells: IntArray, offsets: Array, others: IntArray, shifts: Array, table: Array, powers: tuple[int, ...]
) -> Array:
    """The transpose of `paired_moments`."""
    values, flat, width, order = np.empty(len(cells)), table.reshape(-1), table.shape[1], len(powers)
    for row in range(len(cells)):
        first, total = np.uintp(order * order * (cells[row] * width + others[row])), 0.0
        for b in range(order - 1, -1, -1):
            inner = 0.0
            for a in range(order - 1, -1, -1):
                inner = inner * offsets[row] + flat[first + np.uintp(order * a + b)]
            total = total * shifts[row] + inner
        values[row] = total
    return values
