"""Where each coefficient lies in the flat vector: predictor by predictor, and within each by column."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, IntArray
from maxpost.designs.block import TINY_CELLS, Block
from maxpost.families import RowFamily


@dataclass(frozen=True, eq=False)
class Coefficients:
    """First come the predictors that have columns, and then one coefficient for each predictor that is a constant.

    A *table* holds the former's coefficients in the shape (predictors, width), so that all of them share one product
    with the design. Flat vectors lie along the last axis, and may be stacked.

    Attributes:
        width: How many columns the design has.
        columns: For each predictor that has columns, which ones; None for all of them.
        constants: How many predictors are the same in every row. They need no intercept in the design.
        shape: Of one row's predictors.
        has_cuts: Whether the constants are cuts. The intercept then stays 0, and has no name.
    """

    width: int
    columns: tuple[IntArray | None, ...] = (None,)
    constants: int = 0
    shape: tuple[int, ...] = ()
    has_cuts: bool = False

    @staticmethod
    def of(family: RowFamily, width: int) -> "Coefficients":
        return _laid_out(tuple(each.columns for each in family.predictors), family.shape, width, family.has_cuts)

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """Of each predictor."""
        sizes = [self.width if own is None else len(own) for own in self.columns] + [1] * self.constants
        return tuple(slice(*ends) for ends in pairwise(accumulate(sizes, initial=0)))

    @cached_property
    def size(self) -> int:
        return int(self.slices[-1].stop)

    @property
    def n_predictors(self) -> int:
        return len(self.slices)

    @property
    def regressed(self) -> slice:
        """The coefficients of columns, which are all but the constants."""
        return slice(0, self.size - self.constants)

    @property
    def shown(self) -> slice:
        """Those that stand in `params`."""
        return slice(1, self.size) if self.has_cuts else self.regressed

    @cached_property
    def is_shared(self) -> bool:
        """Whether every predictor has every column, so that a flat vector is a table."""
        return not self.constants and self._cells is None

    @cached_property
    def _cells(self) -> IntArray | None:
        """Where the coefficients of columns lie in a flattened table; None if they fill it."""
        if all(own is None for own in self.columns):
            return None
        return np.concatenate([number * self.width + self.columns_of(number) for number in range(len(self.columns))])

    def columns_of(self, predictor: int) -> IntArray:
        return np.arange(self.width) if (own := self.columns[predictor]) is None else own

    def table(self, values: NDArray[Any], fill: Any = 0) -> NDArray[Any]:
        """With `fill` where a predictor lacks a column. It may be a view of `values`."""
        stack, rows = values.shape[:-1], len(self.columns)
        cells = values[..., self.regressed] if self.constants else values
        if self._cells is not None:
            cells, own = np.full((*stack, rows * self.width), fill, values.dtype), cells
            cells[..., self._cells] = own
        return cells.reshape(*stack, rows, self.width)

    def flat(self, table: NDArray[Any], constants: Any = 0) -> NDArray[Any]:
        """The inverse of `table`, with these values for the constants."""
        values = table.reshape(*table.shape[:-2], len(self.columns) * self.width)
        values = values if self._cells is None else values[..., self._cells]
        if not self.constants:
            return values
        whole = np.empty((*values.shape[:-1], self.size), values.dtype)
        whole[..., self.regressed], whole[..., self.regressed.stop :] = values, constants
        return whole

    def constants_in(self, values: NDArray[Any]) -> NDArray[Any]:
        return values[..., self.size - self.constants :]

    def spread(self, by_column: NDArray[Any], constants: Any = 0) -> NDArray[Any]:
        """Each column's entry for each of its coefficients."""
        return self.flat(by_column[None].repeat(len(self.columns), axis=0), constants)

    def places(self, columns: Any, *, constants: bool = False) -> IntArray:
        """Of all the coefficients of these columns, in ascending order, and of the constants if asked for."""
        if not constants and not np.size(columns):
            return np.zeros(0, np.intp)
        chosen = np.zeros(self.width, bool)
        chosen[columns] = True
        return self.spread(chosen, constants).nonzero()[0]

    @cached_property
    def intercepts(self) -> IntArray:
        """Each predictor's first coefficient, which is its intercept if the design has one."""
        return np.array([own.start for own in self.slices], np.intp)

    def only(self, columns: IntArray) -> Self:
        """For the design of these ascending columns. Its coefficients are at `places(columns, constants=True)`."""
        kept = tuple(None if own is None else np.flatnonzero(np.isin(columns, own)) for own in self.columns)
        return type(self)(len(columns), kept, self.constants, self.shape, self.has_cuts)

    def predictors(self, block: Block, values: Array) -> Array:
        """What these coefficients add to each row's predictors, shape (..., *shape, rows)."""
        if self.is_shared and values.ndim == 1:
            return block.matvec(values.reshape(*self.shape, self.width))
        stack, table = values.shape[:-1], self.table(values)
        rows = table.shape[:-1]
        eta = block.matvec(table.reshape(np.prod(rows), self.width) if rows != (1,) else table[0])
        if self.constants:
            eta, own = np.empty((*stack, self.n_predictors, block.n_rows)), eta.reshape(*rows, block.n_rows)
            eta[..., : len(self.columns), :] = own
            eta[..., len(self.columns) :, :] = self.constants_in(values)[..., None]
        return eta.reshape(*stack, *self.shape, block.n_rows)

    def gradient(self, block: Block, slopes: Array) -> Array:
        """The transpose of `predictors`: from slopes in each row's predictors to those in the coefficients."""
        stack = slopes.shape[: -1 - len(self.shape)]
        if self.is_shared and not stack:
            return block.rmatvec(slopes).ravel()
        slopes = slopes.reshape(*stack, self.n_predictors, block.n_rows)
        own = slopes[..., : len(self.columns), :]
        rows = own.shape[:-1]
        table = block.rmatvec(own.reshape(np.prod(rows), block.n_rows) if rows != (1,) else own[0])
        return self.flat(table.reshape(*rows, self.width), slopes[..., len(self.columns) :, :].sum(axis=-1))

    def gram(self, block: Block, first: int, second: int, weights: Array, dtype: type = float) -> Array:
        """Xᵀ · diag(weights) · Z, where X and Z are the columns of two predictors, and `first` is not the later."""
        if first >= len(self.columns):
            return np.full((1, 1), weights.sum())
        if second >= len(self.columns):
            return block.rmatvec(weights)[self.columns_of(first), None]
        if self.columns[first] is None and self.columns[second] is None:
            return block.gram(weights, dtype)
        left, right = self.columns_of(first), self.columns_of(second)
        if not weights.any():  # as between the two parts of a hurdle
            return np.zeros((len(left), len(right)))
        if block.n_rows * self.width <= TINY_CELLS // 4:  # choosing columns would cost more than their products
            return block.gram(weights)[left[:, None], right]
        if first == second:
            return block.select(left).gram(weights, dtype)
        own, gram = block.select(left), np.empty((len(left), len(right)))
        for places, part in block.select(right).pieces:
            gram[:, places] = own.cross(part, weights)
        return gram


@lru_cache(maxsize=32)
def _laid_out(
    columns: tuple[tuple[int, ...] | None, ...], shape: tuple[int, ...], width: int, has_cuts: bool
) -> Coefficients:
    own = tuple(None if each is None else np.array(each, np.intp) for each in columns if each != ())
    assert () not in columns[: len(own)], "The constants come last."
    return Coefficients(width, own, len(columns) - len(own), shape, has_cuts)
