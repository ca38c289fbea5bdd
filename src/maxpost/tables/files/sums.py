"""Totals without a label, which only their numbers give away."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from maxpost.arrays import Array
from maxpost.errors import InputError
from maxpost.tables.files.blocks import FileBlock
from maxpost.tables.files.options import is_among, option

_FEWEST_TERMS = 5  # a shorter column may end in its own sum by chance
_LEAST_SUBTOTAL = 20  # smaller counts often add up by chance
_TOLERANCE = 1e-6


class ColumnSums:
    """The sum of each column of numbers in one file, and its last block."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._last: dict[str, pa.Array] = {}

    def add(self, names: Sequence[str], values: Sequence[pa.Array], block: FileBlock) -> None:
        if block.lines is not None and not block.source.file.keep_last_row:
            self._block, columns = block, zip(names, values, strict=True)
            self._last = {name: each for name, each in columns if each.type == pa.float64()}
            for name, each in self._last.items():
                self._sums[name] += pc.sum(each, min_count=0).as_py()

    def refuse(self) -> None:
        """Raise if the file ends in a total: each number of its last row is the sum of a run of rows above."""
        found: tuple[str, list[int]] | None = None
        for name, column in self._last.items():
            if column[-1].as_py():
                numbers = column.fill_null(0).to_numpy()
                if not (rows := _summing_rows(numbers, self._sums[name])):
                    return
                terms = np.abs(np.delete(numbers, rows))
                is_plain = self._block.first_row + np.count_nonzero(terms) >= _FEWEST_TERMS
                if is_plain and np.abs(numbers[rows]).max() > terms.max(initial=0):
                    found = found or (name, rows)
            elif column[-1].is_valid and self._sums[name]:
                return
        if found:
            (name, rows), block, file = found, self._block, self._block.source.file
            if lines := [line for line in block.lines[rows] if not is_among(line, file.keep_rows)]:
                raise InputError(
                    f"The last row, {block.where(len(block) - 1)}, looks like a row of totals: "
                    f"{self._last[name][-1].as_py():.15g} in column {name!r} is the sum of the rows above. To leave "
                    f"out each such row, {file.skipping(lines)}. If it is data, pass {option('keep_last_row', True)}."
                )


def _summing_rows(numbers: Array, total: float) -> list[int]:
    """The rows that sum all the others: one total, or subtotals with or without one. `total` is the whole column's."""
    row, last = len(numbers) - 1, numbers[-1]
    slack = _TOLERANCE * abs(last)
    if abs(total - 2 * last) <= slack:
        return [row]
    with np.errstate(all="ignore"):
        above = np.cumsum(numbers) - numbers + (total - numbers.sum())
    rows = [row] if abs(total - 3 * last) <= slack else []
    row -= len(rows)
    while row > 1 and abs(numbers[row]) >= _LEAST_SUBTOTAL:
        # The subtotal's run starts where the sum of the rows above is less by that much, two rows up at least.
        starts = np.flatnonzero(np.abs(above[: row - 1] - above[row] + numbers[row]) <= slack)
        if not len(starts):
            break
        rows.append(row)
        if abs(above[starts[0]]) <= slack:
            return rows
        row = starts[0] - 1
    return []
