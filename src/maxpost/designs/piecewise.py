"""A smooth's columns, held as where each row lies between the knots. Shapes are as in `parts`."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from maxpost.arrays import Array, IntArray


class Polynomials(NamedTuple):
    """Functions of one variable. A row's values are the sum over a of `table[cell, a] · offset**a`."""

    cells: IntArray
    offsets: Array
    table: Array

    def to_dense(self) -> Array:
        from scipy.sparse import csr_array

        n_rows, (n_cells, order, width) = len(self.cells), self.table.shape
        powers, places = np.ones((n_rows, order)), np.empty((n_rows, order), np.int32)
        places[:, 0] = order * self.cells
        for power in range(1, order):
            powers[:, power], places[:, power] = powers[:, power - 1] * self.offsets, places[:, 0] + power
        entries = powers.ravel(), places.ravel(), np.arange(0, places.size + 1, order, np.int32)
        local = csr_array(entries, shape=(n_rows, n_cells * order))
        values: Array = local @ self.table.reshape(n_cells * order, width)
        return values

    def at(self, tables: Array) -> Array:
        """Each row's value under each of these tables of one function, shape (sets, cells, powers)."""
        from maxpost.designs.kernels import piecewise_values

        return piecewise_values(self.cells, self.offsets, np.ascontiguousarray(tables))

    def moments(self, values: Array, n_cells: int = 0, order: int = 0) -> Array:
        """The sums of each row of `values` times the offsets' powers, shape (sets, cells, powers)."""
        from maxpost.designs.kernels import piecewise_moments

        sums = np.zeros((len(values), n_cells or len(self.table), order or self.table.shape[1]))
        piecewise_moments(self.cells, self.offsets, np.ascontiguousarray(values, float), sums)
        return sums


@dataclass(frozen=True, eq=False)
class Piecewise:
    """Each column is the product of one function from each of `margins`, less `centre`, times each row's `scale`.

    A block makes these columns dense, unless they are `compiled`: cubics of one variable without a centre, whose
    products then take a few multiplications a row, however many the columns are.
    """

    margins: tuple[Polynomials, ...]
    centre: Array | None = None
    scale: Array | None = None
    compiled: bool = False

    @property
    def n_columns(self) -> int:
        return int(self.margins[0].table.shape[2])

    @property
    def row_bytes(self) -> float:
        return 16 + 8 * (self.scale is not None) if self.compiled else 8 * self.n_columns

    def take(self, rows: slice | IntArray) -> Self:
        margins = tuple(Polynomials(cells[rows], offsets[rows], table) for cells, offsets, table in self.margins)
        return type(self)(margins, self.centre, None if self.scale is None else self.scale[rows], self.compiled)

    def select(self, columns: IntArray) -> Self:
        margins = tuple(margin._replace(table=margin.table[..., columns]) for margin in self.margins)
        return replace(self, margins=margins, centre=None if self.centre is None else self.centre[columns])

    def to_dense(self) -> Array:
        values = self.margins[0].to_dense()
        for margin in self.margins[1:]:
            values *= margin.to_dense()
        if self.centre is not None:
            values -= self.centre
        if self.scale is not None:
            values *= self.scale[:, None]
        return values

    def scaled(self, values: Array) -> Array:
        return values if self.scale is None else values * self.scale

    def matvec(self, coefficients: Array) -> Array:
        table = self.margins[0].table
        by_cell = np.atleast_2d(coefficients) @ table.reshape(-1, self.n_columns).T
        product = self.margins[0].at(by_cell.reshape(-1, *table.shape[:2]))
        return self.scaled(product[0] if coefficients.ndim == 1 else product)

    def rmatvec(self, values: Array) -> Array:
        table = self.margins[0].table
        moments = self.margins[0].moments(np.atleast_2d(self.scaled(values)))
        product: Array = moments.reshape(*values.shape[:-1], table[..., 0].size) @ table.reshape(-1, self.n_columns)
        return product

    def squared(self) -> Self:
        """Only for `matvec` and `rmatvec`."""
        cells, offsets, table = self.margins[0]
        squares = _by_degree(table[:, :, None] * table[:, None])
        scale = None if self.scale is None else np.square(self.scale)
        return replace(self, margins=(Polynomials(cells, offsets, squares),), scale=scale)

    def gram(self, other: "Piecewise", weights: Array) -> Array:
        """selfᵀ · diag(weights) · other."""
        (cells, offsets, table), (other_cells, other_offsets, other_table) = self.margins[0], other.margins[0]
        weights, powers = self.scaled(other.scaled(weights)), np.arange(table.shape[1])
        if offsets is other_offsets:
            moments = self.margins[0].moments(weights[None], order=2 * len(powers) - 1)[0]
            right = moments[:, powers[:, None] + powers] @ other_table
        else:
            from maxpost.designs.kernels import paired_moments

            sums = np.zeros((len(table), len(other_table), len(powers), len(powers)))
            paired_moments(cells, offsets, other_cells, other_offsets, np.ascontiguousarray(weights), sums)
            right = sums.swapaxes(1, 2).reshape(table[..., 0].size, -1) @ other_table.reshape(-1, other.n_columns)
        gram: Array = table.reshape(-1, self.n_columns).T @ right.reshape(-1, other.n_columns)
        return gram

    def forms(self, matrix: Array, other: "Piecewise") -> Array:
        """xᵀ · matrix · z for each row, where x has these columns and z the other's."""
        (cells, offsets, table), (other_cells, other_offsets, other_table) = self.margins[0], other.margins[0]
        left = table @ matrix
        if offsets is other_offsets:
            forms = self.margins[0].at(_by_degree(left @ other_table.swapaxes(1, 2))[None])[0]
        else:
            from maxpost.designs.kernels import paired_values

            by_pair = np.ascontiguousarray(np.tensordot(left, other_table, (2, 2)).swapaxes(1, 2))
            forms = paired_values(cells, offsets, other_cells, other_offsets, by_pair)
        return self.scaled(other.scaled(forms))


def _by_degree(products: Array) -> Array:
    """From the terms (cell, power, power, …) of a product of polynomials to its own (cell, power, …)."""
    order = products.shape[1]
    total = np.zeros((len(products), 2 * order - 1, *products.shape[3:]))
    for power in range(order):
        total[:, power : power + order] += products[:, power]
    return total
