"""`File`: where a table is, and the answers to what a file cannot say about itself."""

import codecs
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

from maxpost.errors import InputError
from maxpost.tables.files.storage import Stored, locate

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class File:
    """A CSV, TSV, Excel, Parquet or JSON Lines file, with options. Use it wherever a path goes.

    A plain path needs none of this. Where a file is ambiguous, the error names the option that settles it.

    Attributes:
        path: A path, a glob, a folder of Parquet files, a list of these, or "-" for standard input.
        sep: The character between cells.
        decimal: The decimal mark, "." or ",".
        thousands: The mark between groups of three digits: ",", ".", " " or "'".
        encoding: The text encoding, where it is not UTF-8, such as "cp1252" or "utf-16".
        header_row: The line that holds the column names, counted from 1. With 0 there is none, and the
            columns are `column1`, `column2`, ….
        sheet: The name of a workbook's sheet.
        categorical: Columns to read as labels, spelled as they are in the file.
        numeric: Columns to read as numbers, though they look like identifiers (`007`).
        na: More cell texts that mean a missing value.
        not_na: Cell texts that are labels, though they usually mean a missing value (`NA` for Namibia).
        skip_rows: Lines below the header to leave out, counted from 1 at the top of the file.
        keep_last_row: The last row is data, though it looks like a total.
    """

    path: PathLike | Sequence[PathLike]
    _: KW_ONLY
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    na: Sequence[str] = ()
    not_na: Sequence[str] = ()
    skip_rows: Sequence[int] = ()
    keep_last_row: bool = False

    def __post_init__(self) -> None:
        for name in ("categorical", "numeric", "na", "not_na", "skip_rows"):
            given = getattr(self, name)
            several = [given] if isinstance(given, str | int | float) else given or ()
            object.__setattr__(self, name, tuple(several if name == "skip_rows" else map(str, several)))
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
        if not all(isinstance(line, int) and line >= 0 for line in (self.header_row or 0, *self.skip_rows)):
            raise InputError("header_row and skip_rows are line numbers, counted from 1.")
        if both := set(self.categorical) & set(self.numeric):
            raise InputError(f"Column {min(both)!r} cannot be both categorical and numeric.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}. Try 'cp1252' or 'utf-16'.") from None

    @cached_property
    def stored(self) -> tuple[Stored, ...]:
        """The files that `path` stands for. Standard input is read once, however often it is opened."""
        paths = [self.path] if isinstance(self.path, str | os.PathLike) else self.path
        return locate([os.fspath(path) for path in paths])


def option(name: str, value: object) -> str:
    """An option as a remedy to paste. The command line respells this form as its own flag."""
    return f"mp.File(path, {name}={value!r})"
