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
