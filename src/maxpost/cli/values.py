"""Whole columns of a file as arrays, for the commands that take no formula."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.errors import Error, InputError, unknown, warn
from maxpost.tables.files import FileTable

_YES, _NO = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f")
# Each is a fit of its own, and some lines on the screen.
_MOST_LEVELS = 1000


class Values:
    """Columns as float64, with NaN where a cell is missing.

    A flag is a column that says yes or no, or COLUMN=VALUE.
    """

    def __init__(
        self, table: FileTable, names: Sequence[str | None], flags: Sequence[str | None] = (), by: str | None = None
    ) -> None:
        self._table = table
        numeric = [name for name in names if name is not None]
        flagged = {flag: flag if flag in table.columns else flag.partition("=")[0] for flag in flags if flag}
        cells = table.read([*numeric, *flagged.values(), *filter(None, [by])])
        self._columns = {name: self._as_numbers(name, cells[name]) for name in numeric}
        for flag, name in flagged.items():
            words = self._as_words(name, cells[name])
            says = self._says_yes(name, words) if flag == name else _equals(name, words, flag[len(name) + 1 :])
            self._columns[flag] = self._as_numbers(name, says)
        self._rows, self._by = np.arange(len(cells)), by
        self._labels = None if by is None else self._as_labels(by, cells[by])

    def by_level(self) -> dict[Any, Self]:
        """The rows at each level of the column `by`, in order."""
        assert self._labels is not None
        labels = self._labels.take(self._rows)
        levels = labels.drop_null().unique().sort()
        if not 0 < len(levels) <= _MOST_LEVELS:
            raise InputError(
                f"--by takes a column with 1 to {_MOST_LEVELS:,} levels; {self._by!r} has {len(levels):,}."
            )
        if labels.null_count:
            warn(f"Left out {labels.null_count:,} of {len(labels):,} rows, which have no value in column {self._by!r}.")
        codes = pc.index_in(labels, levels).fill_null(-1).to_numpy()
        order = np.argsort(codes, kind="stable")
        parts = np.split(order, np.searchsorted(codes[order], np.arange(len(levels))))[1:]
        names = levels.cast(pa.string()).to_pylist()
        return {name: copy(self)._keep(rows) for name, rows in zip(names, parts, strict=True)}

    def _keep(self, rows: BoolArray | IntArray) -> Self:
        self._rows, self._columns = self._rows[rows], {name: values[rows] for name, values in self._columns.items()}
        return self

    def __getitem__(self, name: str) -> Array:
        return self._columns[name]

    def get(self, name: str | None) -> Array | None:
        return None if name is None else self[name]

    def drop_empty(self, *names: str) -> None:
        """Leave out the rows that have a value in none of these columns, and say so."""
        missing: BoolArray = np.logical_and.reduce([np.isnan(self[name]) for name in names])
        what = "column " + " or ".join(map(repr, names))
        if missing.all():
            raise InputError(f"No row has a value in {what}.")
        if count := int(missing.sum()):
            warn(f"Left out {count:,} of {len(missing):,} rows, which have no value in {what}.")
            self._keep(~missing)

    def drop_missing(self, *names: str | None) -> None:
        for name in names:
            if name is not None:
                self.drop_empty(name)
                self.require(name, np.isfinite(self[name]), "Values must be finite.")

    def require(self, name: str, holds: BoolArray, requirement: str) -> None:
        if not holds.all():
            row = int(holds.argmin())
            raise self._wrong(name, f"{self[name][row]:.15g}", int(self._rows[row]), requirement)

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Turn the library's "row 0", an index into these arrays, into the row and line of the file."""
        try:
            yield
        except Error as error:
            placed = re.sub(r"\brow (\d+)", lambda found: self._place(int(found[1])), str(error))
            raise type(error)(placed) from None

    def _place(self, index: int) -> str:
        return self._table.describe_row(int(self._rows[index]))

    def _as_numbers(self, name: str, cells: pa.ChunkedArray) -> Array:
        if pa.types.is_dictionary(cells.type) and cells.null_count < len(cells):
            row = pc.index(cells.is_valid(), True).as_py()
            raise self._wrong(name, repr(cells[row].as_py()), row, "This needs a column of numbers.")
        if pa.types.is_duration(cells.type):
            days: Array = cells.to_numpy() / np.timedelta64(1, "D")
            return days
        if not any(is_kind(cells.type) for is_kind in (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)):
            held = "dates" if "timestamp" in str(cells.type) else cells.type
            raise InputError(f"Column {name!r} holds {held}. This needs a column of numbers.")
        values: Array = cells.cast(pa.float64(), safe=False).to_numpy()
        return values

    def _as_labels(self, name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Numbers stay numbers, so that they sort as such."""
        is_number = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        return pc.if_else(cells.is_null(nan_is_null=True), None, cells) if is_number else self._as_words(name, cells)

    def _as_words(self, name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_nested(cells.type):
            raise InputError(f"Column {name!r} holds {cells.type}. This needs a column of codes, or of yes and no.")
        return cells.cast(pa.string())

    def _says_yes(self, name: str, words: pa.ChunkedArray) -> pa.ChunkedArray:
        place = pc.index_in(pc.ascii_lower(words), pa.array([*_YES, *_NO]))
        if (row := pc.index(pc.and_(place.is_null(), words.is_valid()), True).as_py()) >= 0:
            remedy = f"It must hold 1 or 0, true or false, or yes or no. For other codes, write {name}=VALUE."
            raise self._wrong(name, repr(words[row].as_py()), row, remedy)
        return pc.less(place, len(_YES))

    def _wrong(self, name: str, value: str, row: int, requirement: str) -> InputError:
        return InputError(f"Column {name!r} holds {value} in {self._table.describe_row(row)}. {requirement}")


def _equals(name: str, words: pa.ChunkedArray, value: str) -> pa.ChunkedArray:
    equal = pc.equal(words, value)
    if not pc.any(equal).as_py():
        raise unknown(f"value in column {name!r} called", value, words.drop_null().unique().to_pylist())
    return equal
