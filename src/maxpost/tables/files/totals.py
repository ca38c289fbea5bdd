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


class _Running:
    """A column of numbers: its latest block, with 0 for a gap, and what the rows above that come to."""

    def __init__(self) -> None:
        self.values: Array = np.empty(0)
        self._above: Array = np.empty(0)
        self._sum = self._largest = self.subtotalled = 0.0

    @property
    def total(self) -> float:
        return float(self._sum + self.values.sum())

    @np.errstate(all="ignore")
    def advance(self, numbers: pa.Array) -> list[int]:
        """Take the next block. Gives its largest row if that dwarfs all earlier blocks, as a total of them would."""
        self._sum, self._above = self.total, self._run(len(self.values))
        self.values = np.asarray(numbers.fill_null(0) if numbers.null_count else numbers)
        before, row = self._largest, int(np.abs(self.values).argmax())
        self._largest = max(before, abs(self.values[row]))
        return [row] if self._largest > 2 * before else []

    def _run(self, row: int) -> Array:
        return np.append(self._above, self.values[:row][-_LONGEST_RUN:])[-_LONGEST_RUN:]

    def repeats(self, row: int) -> bool:
        return self.values[row] in self._run(row)[-1:]

    def is_sum(self, row: int) -> bool:
        """Of some smaller numbers directly above, of all since the last subtotal, or of all."""
        value, terms = self.values[row], self._run(row)[::-1]
        runs = np.cumsum(terms)[np.maximum.accumulate(np.abs(terms)) < abs(value)]
        whole = self._sum + self.values[:row].sum() - self.subtotalled
        return bool((abs(np.r_[runs, whole - self.subtotalled, whole] - value) <= _TOLERANCE * abs(value)).any())


class TotalsSearch:
    """One file's columns of numbers, block by block.

    Rows without a label are subtotals if at least half of them are the sum of a run of rows directly above. The last
    row needs no such gap, if each of its numbers is a sum.
    """

    def __init__(self) -> None:
        self._columns: dict[str, _Running] = defaultdict(_Running)
        self._lines: list[int] = []
        self._first: _Total | None = None
        self._lead = 0  # of the sums over the other rows without a label

    def add(self, names: Sequence[str], values: Sequence[pa.Array], block: FileBlock) -> None:
        if block.lines is None:
            return
        numeric = ((name, each) for name, each in zip(names, values, strict=True) if each.type == pa.float64())
        self._block, self._last = block, dict(islice(numeric, _MOST_COLUMNS))
        largest = {row for name, each in self._last.items() for row in self._columns[name].advance(each)}
        if not (self._last and isinstance(block.source, Grid)):
            return
        for row in block.source.unlabelled_rows(block, largest):
            if self._lead < -_MOST_PLAIN_GAPS or len(self._lines) >= _MOST_SUBTOTALS:
                break
            self._weigh(row)

    @np.errstate(all="ignore")
    def _weigh(self, row: int) -> None:
        """Count a row without a label as a subtotal if half of its numbers are, and else against the others."""
        filled = {name: column for name, column in self._columns.items() if column.values[row]}
        repeated = [name for name, column in filled.items() if column.repeats(row)]  # as for one row: no proof
        summed = [name for name, column in filled.items() if name not in repeated and column.is_sum(row)]
        if not filled or 2 * len(summed + repeated) < len(filled):
            self._lead -= bool(filled)
            return
        self._lines.append(self._block.lines[row])
        self._lead += bool(summed)
        for name, column in filled.items():
            column.subtotalled += (value := column.values[row])
            if not self._first and name in summed and abs(value) >= _LEAST_SUBTOTAL:
                self._first = _Total(self._block.where(row), name, value)

    @np.errstate(all="ignore")
    def refuse(self) -> None:
        """Raise for the totals, once the file has been read."""
        if not self._columns:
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
                numbers = self._columns[name].values
                if not (rows := _summing_rows(numbers, self._columns[name].total)):
                    return None, []
                terms = np.abs(np.delete(numbers, rows))
                is_plain = block.first_row + np.count_nonzero(terms) >= _FEWEST_TERMS
                if not total and is_plain and np.abs(numbers[rows]).max() > terms.max(initial=0):
                    total, lines = _Total(block.where(len(block) - 1), name, value), block.lines[rows].tolist()
            elif value == 0 and self._columns[name].total:
                return None, []
        return total, lines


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
