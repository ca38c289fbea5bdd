"""Totals that only their numbers give away."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from maxpost.arrays import Array
from maxpost.errors import InputError
from maxpost.tables.files.blocks import FileBlock
from maxpost.tables.files.options import is_among, option
from maxpost.tables.files.rows import Grid

_FEWEST_TERMS = 5  # a shorter column may end in its own sum by chance
_LEAST_SUBTOTAL = 20  # smaller counts often add up by chance
_TOLERANCE = 1e-6
_MOST_COLUMNS = 8  # that are added up
_LONGEST_RUN = 10_000  # of the rows above a subtotal, unless they reach to the top or to the subtotal before
_MOST_SUBTOTALS, _MOST_PLAIN_GAPS = 1000, 10  # after so many rows without a label, more would tell nothing new


class _Total(NamedTuple):
    place: str
    name: str
    value: float


class Totals:
    """One file's columns of numbers, block by block.

    Rows without a label are subtotals if at least half of them are the sum of a run of rows directly above. The last
    row needs no such gap, if each of its numbers is a sum.
    """

    def __init__(self) -> None:
        self._last: dict[str, pa.Array] = {}
        self._above: dict[str, Array] = defaultdict(lambda: np.empty(0))
        self._sums: dict[str, float] = defaultdict(float)
        self._subtotalled: dict[str, float] = defaultdict(float)
        self._largest: dict[str, float] = defaultdict(float)
        self._lines: list[int] = []
        self._first: _Total | None = None
        self._lead = 0  # of the sums over the other rows without a label

    @np.errstate(all="ignore")
    def add(self, names: Sequence[str], values: Sequence[pa.Array], block: FileBlock) -> None:
        if block.lines is None:
            return
        numeric = ((name, each) for name, each in zip(names, values, strict=True) if each.type == pa.float64())
        self._block, self._last = block, dict(islice(numeric, _MOST_COLUMNS))
        columns = {name: _filled(each) for name, each in self._last.items()}
        if isinstance(block.source, Grid):
            for row in block.source.unlabelled_rows(block, self._outstanding(columns)):
                if self._lead < -_MOST_PLAIN_GAPS or len(self._lines) >= _MOST_SUBTOTALS:
                    break
                self._weigh(columns, row)
        for name, column in columns.items():
            self._sums[name] += column.sum()
            self._above[name] = self._run(name, column)

    def _outstanding(self, columns: dict[str, Array]) -> set[int]:
        """The largest row of each column, if it dwarfs all of the earlier blocks, as a total of them would."""
        rows = set()
        for name, column in columns.items():
            row = int(np.abs(column).argmax())
            rows |= {row} if abs(column[row]) > 2 * self._largest[name] else set()
            self._largest[name] = max(self._largest[name], abs(column[row]))
        return rows

    def _run(self, name: str, column: Array) -> Array:
        return np.append(self._above[name], column[-_LONGEST_RUN:])[-_LONGEST_RUN:]

    def _weigh(self, columns: dict[str, Array], row: int) -> None:
        """Count a row without a label as a subtotal if half of its numbers are, and else against the others."""
        values = {name: column[row] for name, column in columns.items() if column[row]}
        summed, repeated = [], 0
        for name, value in values.items():
            terms = self._run(name, columns[name][:row])[::-1]
            whole = self._sums[name] + columns[name][:row].sum() - self._subtotalled[name]
            runs = np.cumsum(terms)[np.maximum.accumulate(np.abs(terms)) < abs(value)]
            if value in terms[:1]:  # the subtotal of one row, which proves nothing
                repeated += 1
            elif (abs(np.r_[runs, whole, whole - self._subtotalled[name]] - value) <= _TOLERANCE * abs(value)).any():
                summed.append(name)
        if not values or 2 * (len(summed) + repeated) < len(values):
            self._lead -= bool(values)
            return
        self._lines.append(self._block.lines[row])
        self._lead += bool(summed)
        for name, value in values.items():
            self._subtotalled[name] += value
            if not self._first and name in summed and abs(value) >= _LEAST_SUBTOTAL:
                self._first = _Total(self._block.where(row), name, value)

    def refuse(self) -> None:
        """Raise for the totals, once the file has been read."""
        if not self._last:
            return
        total, lines = self._final_total()
        if self._first and self._lead >= 0:
            total, lines = self._first, [*self._lines, *lines]
        file, is_last = self._block.source.file, self._block.lines[-1] in lines
        lines = [line for line in lines if not is_among(line, file.keep_rows)]
        if total and lines and not (is_last and file.keep_last_row):
            raise InputError(
                f"{total.value:.15g} in column {total.name!r} is the sum of the rows above, so {total.place} looks "
                f"like a row of totals. To leave out each such row, {file.skipping(lines)}. If it is data, pass "
                f"{option('keep_last_row', True) if is_last else file.keeping(lines)}."
            )

    def _final_total(self) -> tuple[_Total | None, list[int]]:
        """The last row, if it is a total, and the lines of the subtotals that lead to it."""
        block, total, lines = self._block, None, []
        for name, column in self._last.items():
            if value := column[-1].as_py():
                numbers = _filled(column)
                if not (rows := _summing_rows(numbers, self._sums[name])):
                    return None, []
                terms = np.abs(np.delete(numbers, rows))
                is_plain = block.first_row + np.count_nonzero(terms) >= _FEWEST_TERMS
                if not total and is_plain and np.abs(numbers[rows]).max() > terms.max(initial=0):
                    total, lines = _Total(block.where(len(block) - 1), name, value), block.lines[rows].tolist()
            elif value == 0 and self._sums[name]:
                return None, []
        return total, lines


def _filled(numbers: pa.Array) -> Array:
    return np.asarray(numbers.fill_null(0) if numbers.null_count else numbers)


@np.errstate(all="ignore")
def _summing_rows(numbers: Array, total: float) -> list[int]:
    """The rows that sum all the others: one total, or subtotals with or without one. `total` is the whole column's."""
    row, last = len(numbers) - 1, numbers[-1]
    slack = _TOLERANCE * abs(last)
    if abs(total - 2 * last) <= slack:
        return [row]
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
