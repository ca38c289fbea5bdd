"""Rows of a regression problem: the columns, the response, and whatever else comes with each row."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, IntArray
from maxpost.designs.design import Design
from maxpost.designs.parts import RowChoice, taken_rows


@dataclass(frozen=True, eq=False)
class Rows:
    """`y` is float64 of shape (rows,) or (rows, classes), or integer codes into the sorted labels.

    It is None in rows to predict. `cluster`, shape (rows, ways), holds codes from 0 that mean the same in every block.
    """

    design: Design
    y: NDArray[Any] | None = None
    weights: Array | None = None
    precision: Array | None = None
    trials: Array | None = None
    offset: Array | None = None
    cluster: IntArray | None = None

    def take(self, rows: RowChoice) -> Self:
        columns = self.y, self.weights, self.precision, self.trials, self.offset, self.cluster
        taken: list[Any] = [None if column is None else taken_rows(column, rows) for column in columns]
        return type(self)(self.design.take(rows), *taken)

    def copy(self) -> Self:
        return self.take(np.arange(self.design.n_rows))
