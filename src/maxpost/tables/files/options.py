"""`File`: where a table is, and the answers to what a file cannot say about itself."""

import codecs
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from maxpost.errors import InputError
from maxpost.tables.files.paths import locate
from maxpost.tables.files.storage import Stored

PathLike = str | os.PathLike[str]
Lines = int | str | range | Sequence[int | str | range]

_MOST_RANGES = 1000  # of lines, in one message
_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")


@dataclass(frozen=True)
class File:
    """A CSV, TSV, Excel, Parquet or JSON Lines file, with options. Use it wherever a path goes.

    A plain path needs none of this. Where a file is ambiguous, the error names the option that settles it.

    Attributes:
        path: A path, a glob, a folder of Parquet files, a list of these, or "-" for standard input.
        sep: The character between cells.
        decimal: The decimal mark, "." or ",".
        thousands: The mark between groups of three digits: ",", ".", " " or "'".
        dayfirst: Whether 01/02/2024 is the first of February, where the column's own dates do not say.
        yearfirst: Whether 24/01/15 is in 2024, where the column's own dates do not say.
        encoding: The text encoding, where it is not UTF-8, such as "cp1252" or "utf-16".
        header_row: The line that holds the column names, counted from 1. With 0 there is none, and the
            columns are `column1`, `column2`, ….
        sheet: The name of a workbook's sheet.
        categorical: Columns to read as labels, spelled as they are in the file.
        numeric: Columns to read as numbers, though they look like identifiers (`007`), have a unit
            (`5 kg`) or are stored as text.
        dates: Columns to read as dates, though they are numbers: 20240131, or a spreadsheet's 45322.
        na: More cell texts that mean a missing value.
        not_na: Cell texts that are labels, though they usually mean a missing value (`NA` for Namibia).
        skip_rows: Lines to leave out, counted from 1 at the top of the file: `[2, "40-52", "90-"]`.
        keep_rows: Lines that are data, though they look like notes or totals, in the same form.
        keep_last_row: The last row is data, though it looks like a total.
    """

    path: PathLike | Sequence[PathLike]
    _: KW_ONLY
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    dayfirst: bool | None = None
    yearfirst: bool = False
    encoding: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    dates: Sequence[str] = ()
    na: Sequence[str] = ()
    not_na: Sequence[str] = ()
    skip_rows: Lines = ()
    keep_rows: Lines = ()
    keep_last_row: bool = False

    def __post_init__(self) -> None:
        for name in ("categorical", "numeric", "dates", "na", "not_na"):
            object.__setattr__(self, name, tuple(map(str, _several(getattr(self, name)))))
        for name in ("skip_rows", "keep_rows"):
            object.__setattr__(self, name, tuple(line_ranges(getattr(self, name))))
        if self.sep in ("\\t", "tab"):
            object.__setattr__(self, "sep", "\t")
        if self.sep is not None and not (len(self.sep) == 1 and self.sep.isascii() and self.sep not in '"\r\n\0'):
            raise InputError(f"sep must be one character, such as ';', or 'tab'; got {self.sep!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ','; got {self.decimal!r}.")
        if self.thousands not in (None, ",", ".", " ", "'") or self.thousands == (self.decimal or ""):
            raise InputError(
                "thousands must be a comma, a point, a space or an apostrophe, and not the decimal mark; "
                f"got {self.thousands!r}."
            )
        if not isinstance(self.header_row or 0, int) or (self.header_row or 0) < 0:
            raise InputError(f"header_row is a line number, counted from 1; got {self.header_row!r}.")
        if self.dayfirst not in (None, True, False):
            raise InputError(f"dayfirst must be True or False; got {self.dayfirst!r}.")
        stated = [*set(self.categorical), *set(self.numeric), *set(self.dates)]
        if twice := [name for name in stated if stated.count(name) > 1]:
            raise InputError(f"Column {twice[0]!r} can be only one of categorical, numeric and dates.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}. Try 'cp1252' or 'utf-16'.") from None

    @cached_property
    def stored(self) -> tuple[Stored, ...]:
        """The files that `path` stands for. Standard input is read once, however often it is opened."""
        return locate([self.path] if isinstance(self.path, str | os.PathLike) else self.path)

    @cached_property
    def missing(self) -> tuple[str, ...]:
        """The cell texts that mean a missing value."""
        return tuple(text for text in (*_MISSING, *map(str.strip, self.na)) if text not in self.not_na)

    @property
    def mark(self) -> str | None:
        """The decimal mark, if an option tells it."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")

    def skipping(self, lines: Lines) -> str:
        """The remedy that leaves these lines out."""
        is_one_file = len(self.stored) == 1
        return f"pass {option('skip_rows', spelled_lines(self.skip_rows, lines))}" if is_one_file else "delete them"

    def keeping(self, lines: Lines) -> str:
        return option("keep_rows", spelled_lines(self.keep_rows, lines))


def option(name: str, value: object) -> str:
    """An option as a remedy to paste. The command line respells this form as its own flag."""
    return f"mp.File(path, {name}={value!r})"


def line_ranges(*given: Lines) -> list[range]:
    """The lines as ranges, sorted and joined where they touch."""
    found: list[tuple[int, int]] = []
    joined: list[range] = []
    for each in (each for lines in given for each in _several(lines)):
        if isinstance(each, range):
            found += [(each.start, each.stop)] if each.step == 1 else [(line, line + 1) for line in each]
        elif (ends := re.fullmatch(r"(\d+)(-(\d*))?", str(each))) and int(ends[3] or ends[1]) >= int(ends[1]):
            found.append((int(ends[1]), sys.maxsize if ends[3] == "" else int(ends[3] or ends[1]) + 1))
        else:
            raise InputError(f"Lines are counted from 1, and given as 8, '8-12' or '8-'; got {each!r}.")
    for start, stop in sorted(found):
        touched = joined.pop() if joined and start <= joined[-1].stop else range(start, stop)
        joined.append(range(touched.start, max(touched.stop, stop)))
    return joined


def spelled_lines(*given: Lines) -> list[int | str]:
    ranges = line_ranges(*given)[:_MOST_RANGES]
    return [
        each.start if len(each) == 1 else f"{each.start}-{each[-1] if each.stop < sys.maxsize else ''}"
        for each in ranges
    ]


def is_among(lines: Any, ranges: Any) -> Any:
    """For one line or an array of them, and the result of `line_ranges`."""
    edges = np.array([(each.start, each.stop) for each in ranges], np.int64).ravel()
    return np.searchsorted(edges, lines, "right") % 2 == 1 if len(edges) else np.zeros(np.shape(lines), bool)


def _several(given: Any) -> Sequence[Any]:
    return () if given is None else [given] if isinstance(given, str | int | float | range) else list(given)
