"""Rows of a regression problem: the columns, the response, and whatever else comes with each row."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, IntArray
from maxpost.designs.design import Design
from maxpost.designs.parts import RowChoice, taken_rows


@dataclass(frozen=True, eq=False)
class Rows:
    """`y` is float64 of shape (rows,) or (rows, classes), or integer codes into the sorted labels.

    It is None in rows to predict. `cluster`, shape (rows, ways), and `strata` hold codes from 0 that mean the same in
    every block. A censored value lies between `y`, which is finite, and `other_end`: that is `y` itself for an exact
    value, infinity for one known only to be above `y`, and minus infinity for one known only to be at most `y`.
    """

    design: Design
    y: NDArray[Any] | None = None
    weights: Array | None = None
    precision: Array | None = None
    trials: Array | None = None
    offset: Array | None = None
    cluster: IntArray | None = None
    other_end: Array | None = None
    entry: Array | None = None
    strata: IntArray | None = None
    unseen: Array | None = None
    """In rows to score, the variance that levels which the fit never saw add to each predictor."""

    @property
    def strength(self) -> Array | None:
        """Each row's precision times its trials; None where it is 1 throughout."""
        if self.precision is None or self.trials is None:
            return self.trials if self.precision is None else self.precision
        return self.precision * self.trials

    def take(self, rows: RowChoice) -> Self:
        columns = (getattr(self, name) for name in BESIDE_DESIGN)
        taken: list[Any] = [None if column is None else taken_rows(column, rows) for column in columns]
        return type(self)(self.design.take(rows), *taken)

    def copy(self) -> Self:
        return self.take(np.arange(self.design.n_rows))


BESIDE_DESIGN = tuple(each.name for each in fields(Rows)[1:])
