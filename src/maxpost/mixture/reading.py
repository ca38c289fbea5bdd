"""The user's array or table as checked columns of numbers."""

from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, check_same_order, checked_weights, floats, row_labels
from maxpost.distribution.data.sample import Censored
from maxpost.errors import InputError
from maxpost.laws import Law
from maxpost.mixture.layout import Layout
from maxpost.tables.columns import read_cells
from maxpost.tables.containers import as_table, computed, is_series

MOST_COLUMNS = 200
"""A component of so many columns has 20,000 parameters."""


class Columns(NamedTuple):
    """`values` has shape (columns, rows), with NaN for a gap. It may be the user's own array."""

    values: Array
    names: tuple[str, ...] | None
    weights: Array | None

    def label(self, place: int) -> str:
        """A column, for a message."""
        if self.names:
            return f"column {self.names[place]!r}"
        return "x" if len(self.values) == 1 else f"column {place}"

    def refuse(self, wrong: Any, remedy: str) -> None:
        """Raise for the first `wrong` cell of a row that counts."""
        if (wrong := wrong if self.weights is None else wrong & (self.weights > 0)).any():
            row = int(wrong.any(axis=0).argmax())
            place = int(wrong[:, row].argmax())
            raise InputError(f"Row {row} of {self.label(place)} is {self.values[place, row]:.15g}. {remedy}")

    def check_complete(self) -> None:
        if not self.values.size:
            raise InputError("x is empty. It needs at least one row.")
        if not np.isfinite(self.values.sum()):
            self.refuse(~np.isfinite(self.values), "Every value must be finite. Leave such rows out, as dropna() does.")

    def check_support(self, law: type[Law]) -> None:
        least, greatest = law.support
        if least == -np.inf:
            return
        if law.discrete:
            wrong, allowed = (self.values < 0) | (self.values % 1 != 0), "whole numbers from 0 up"
        elif law.name == "exponential":
            wrong, allowed = self.values < 0, "numbers from 0 up"
        else:
            wrong = (self.values <= least) | (self.values >= greatest)
            allowed = "numbers above 0" + f" and below {greatest:g}" * (greatest < np.inf)
        self.refuse(wrong, f"The {law.name} law is for {allowed}. Leave such rows out, or choose another law.")


def read_columns(x: Any, weights: Any = None, like: Layout | None = None) -> Columns:
    """All the columns; or those of an earlier fit, which are found by name where both have names."""
    wanted = like and like.columns
    if isinstance(x, Censored):
        raise InputError("A mixture takes exact values. For censored ones, fit one law with mp.fit_distribution.")
    x, weights = computed({"x": x, "weights": weights}).values()
    if (table := as_table(x)) is None:
        values, names = floats(x, "x"), None
        if values.ndim > 2:
            raise InputError(f"x must be one column, or have the shape (rows, columns); its shape is {values.shape}.")
        is_one_row = like is not None and 1 < like.width == values.size
        values = values.T if values.ndim == 2 else values.reshape((-1, 1) if is_one_row else (1, -1))
        _check_width(len(values))
    else:
        names = tuple(name for name in table.names if name not in table.index_names)
        if wanted and not (is_series(x) and len(wanted) == 1):
            names = tuple(wanted)
        _check_width(len(names))
        columns = [_numbers(table.column(name), name) for name in names]
        if len(set(map(len, columns))) > 1:
            raise InputError("The columns of x differ in length. Each needs an entry for every row.")
        values = np.array(columns)
    if like is not None and len(values) != like.width:
        raise InputError(f"x has {len(values)} column{'s' * (len(values) > 1)}, but the mixture has {like.width}.")
    if weights is None or not values.size:
        return Columns(values, names, None)
    check_same_order(row_labels(x), row_labels(weights), "x and weights")
    return Columns(values, names, checked_weights(weights, values.shape[1]).astype(float))


def _check_width(width: int) -> None:
    if not 0 < width <= MOST_COLUMNS:
        raise InputError(
            f"x has {width:,} columns, and a mixture takes from 1 to {MOST_COLUMNS}. Each row is one observation. "
            "Of many columns, keep the first few principal components."
        )


def _numbers(values: Any, name: str) -> Array:
    column, missing = read_cells(values, f"Column {name!r}")
    if not isinstance(column, np.ndarray):
        raise InputError(f"Column {name!r} does not hold numbers. Leave it out, or turn it into numbers.")
    return column.astype(float) if missing is None else np.where(missing, np.nan, column)
