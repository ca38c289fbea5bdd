"""A model's columns as the user's data hold them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from maxpost.arrays import IntArray
from maxpost.designs.parts import Coded, Dense, RowChoice, StoredPart
from maxpost.designs.piecewise import Piecewise


@dataclass(frozen=True, eq=False)
class Design:
    """Parts side by side, in the order of the coefficients, after the intercept if there is one.

    A part may be a view of the user's data: nothing writes to it, and only row blocks of it are converted.
    """

    n_rows: int
    parts: tuple[StoredPart, ...]
    intercept: bool

    @cached_property
    def n_columns(self) -> int:
        return self.intercept + sum(part.n_columns for part in self.parts)

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Where each part's columns lie."""
        spans, start = [], int(self.intercept)
        for part in self.parts:
            spans.append(slice(start, start + part.n_columns))
            start += part.n_columns
        return tuple(spans)

    @property
    def row_bytes(self) -> float:
        return sum(part.row_bytes for part in self.parts)

    def take(self, rows: RowChoice) -> Self:
        """Some of the rows: a view for a slice, a copy for indices."""
        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        return type(self)(n_rows, tuple(part.take(rows) for part in self.parts), self.intercept)

    def select(self, columns: IntArray) -> Self:
        """Some of the columns, which are in ascending order."""
        edges = np.searchsorted(columns, [*(span.start for span in self.spans), self.n_columns])
        parts = [
            part if end - start == part.n_columns else part.select(columns[start:end] - span.start)
            for span, part, start, end in zip(self.spans, self.parts, edges, edges[1:], strict=False)
            if end > start
        ]
        return type(self)(self.n_rows, tuple(parts), bool(edges[0]))

    def first_non_finite(self) -> tuple[int, int, float] | None:
        """The row, column and value of a NaN or an infinity, if there is one."""
        for span, part in zip(self.spans, self.parts, strict=True):
            if isinstance(part, Piecewise):  # made from a table's checked columns
                continue
            entries = part.values if isinstance(part, Dense | Coded) else part.matrix.data
            if entries is None or np.isfinite(entries).all():
                continue
            place = tuple(np.argwhere(~np.isfinite(entries))[0])
            if isinstance(part, Dense):
                row, column = place
            elif isinstance(part, Coded):
                row, column = place[0], max(part.codes[place] - 1, 0)
            else:
                row = np.searchsorted(part.matrix.indptr, place[0], side="right") - 1
                column = part.matrix.indices[place]
            return int(row), span.start + int(column), float(entries[place])
        return None
