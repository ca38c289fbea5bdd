"""A smooth's columns, held as where each row lies between the knots. Shapes are as in `parts`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from maxpost.arrays import Array, IntArray

# Of the rows. Picking out more would cost as much as it saves.
_FEW_SHARE = 0.4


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
        entries = powers.ravel(), places.ravel(), np.arange(0, places.size + 1, order, dtype=np.int32)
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
    """The columns are the functions of one margin. With two, they are the products of a function from each, times the
    matrix `mixing`. Each row is multiplied by its `scale`.

    A block makes these columns dense, unless they are `compiled`. Their products then take a few multiplications a row,
    however many the columns are.
    """

    margins: tuple[Polynomials, ...]
    mixing: Array | None = None
    scale: Array | None = None
    compiled: bool = False

    @property
    def n_columns(self) -> int:
        return int((self.margins[0].table if self.mixing is None else self.mixing).shape[-1])

    @property
    def row_bytes(self) -> float:
        return 16 * len(self.margins) + 8 * (self.scale is not None) if self.compiled else 8 * self.n_columns

    def take(self, rows: slice | IntArray) -> Self:
        margins = tuple(Polynomials(cells[rows], offsets[rows], table) for cells, offsets, table in self.margins)
        return type(self)(margins, self.mixing, None if self.scale is None else self.scale[rows], self.compiled)

    def select(self, columns: IntArray) -> Self:
        if self.mixing is not None:
            return replace(self, mixing=self.mixing[:, columns])
        return replace(self, margins=(self.margins[0]._replace(table=self.margins[0].table[..., columns]),))

    def to_dense(self) -> Array:
        values = self.margins[0].to_dense()
        if self.mixing is not None:
            products = values[:, :, None] * self.margins[1].to_dense()[:, None]
            values = products.reshape(len(values), len(self.mixing)) @ self.mixing
        if self.scale is not None:
            values *= self.scale[:, None]
        return values

    def scaled(self, values: Array) -> Array:
        return values if self.scale is None else values * self.scale

    def matvec(self, coefficients: Array) -> Array:
        first, sets = self.margins[0], np.atleast_2d(coefficients)
        if self.mixing is None:
            product = first.at((sets @ _flat(first.table).T).reshape(-1, *first.table.shape[:2]))
        else:
            matrices = (sets @ self.mixing.T).reshape(len(sets), first.table.shape[2], -1)
            product = np.array([_paired_values(first, self.margins[1], matrix) for matrix in matrices])
        return self.scaled(product[0] if coefficients.ndim == 1 else product)

    def rmatvec(self, values: Array) -> Array:
        first, sets = self.margins[0], np.atleast_2d(self.scaled(values))
        if self.mixing is None:
            sums, table = first.moments(sets), _flat(first.table)
        else:
            sums, table = np.array([_paired_sums(first, self.margins[1], each) for each in sets]), self.mixing
        product: Array = sums.reshape(*values.shape[:-1], len(table)) @ table
        return product

    def squared(self) -> Self:
        """Only for `matvec` and `rmatvec`. A surface's column must be one product less a constant."""
        scale = None if self.scale is None else np.square(self.scale)
        squares = [
            each._replace(table=_by_degree(each.table[:, :, None] * each.table[:, None])) for each in self.margins
        ]
        if self.mixing is None:
            return replace(self, margins=tuple(squares), scale=scale)
        # (u + c)² = u² + 2cu + c², where each margin has its functions and then their squares.
        margins = tuple(
            own._replace(table=np.concatenate([np.pad(each.table, ((0, 0), (0, 3), (0, 0))), own.table], axis=2))
            for each, own in zip(self.margins, squares, strict=True)
        )
        across, up = (each.table.shape[2] for each in self.margins)
        own, mixing = self.mixing.reshape(across, up, -1), np.zeros((2 * across, 2 * up, self.n_columns))
        mixing[:across, :up], mixing[across:, up:] = 2 * own[0, 0] * own, np.square(own)
        mixing[0, 0] = 0
        return replace(self, margins=margins, mixing=mixing.reshape(4 * across * up, -1), scale=scale)

    def gram(self, other: "Piecewise", weights: Array) -> Array:
        """selfᵀ · diag(weights) · other."""
        if (rows := self._shared_rows(other)) is not None:
            zeros = np.zeros((self.n_columns, other.n_columns))
            return Piecewise._gram(*self._taken_with(other, rows), weights[rows]) if len(rows) else zeros
        return self._gram(other, weights)

    def _gram(self, other: "Piecewise", weights: Array) -> Array:
        first, second, scaled = self.margins[0], other.margins[0], self.scaled(other.scaled(weights))
        if self.mixing is None and other.mixing is None:
            if first.offsets is not second.offsets:
                return _paired_sums(first, second, scaled)
            powers = np.arange(first.table.shape[1])
            moments = first.moments(scaled[None], order=2 * len(powers) - 1)[0]
            return np.asarray(_flat(first.table).T @ _flat(moments[:, powers[:, None] + powers] @ second.table))
        if self.mixing is not None and other.mixing is not None and first.offsets is second.offsets:
            sums = _paired_sums(*self._pairs(), scaled)
            across, up = (each.table.shape[2] for each in self.margins)
            whole = sums.reshape(across, across, up, up).swapaxes(1, 2).reshape(across * up, -1)
            return np.asarray(self.mixing.T @ whole @ other.mixing)
        if self.n_columns > other.n_columns:
            return other._gram(self, weights).T
        return other.rmatvec(np.multiply(self.to_dense().T, weights, order="C"))

    def forms(self, matrix: Array, other: "Piecewise") -> Array:
        """xᵀ · matrix · z for each row, where x has these columns and z the other's."""
        if (rows := self._shared_rows(other)) is None:
            return self._forms(other, matrix)
        forms = np.zeros(len(self.margins[0].cells))
        forms[rows] = Piecewise._forms(*self._taken_with(other, rows), matrix) if len(rows) else 0
        return forms

    def _forms(self, other: "Piecewise", matrix: Array) -> Array:
        first, second = self.margins[0], other.margins[0]
        if self.mixing is None and other.mixing is None:
            if first.offsets is second.offsets:
                forms = first.at(_by_degree(first.table @ matrix @ second.table.swapaxes(1, 2))[None])[0]
            else:
                forms = _paired_values(first, second, matrix)
        elif self.mixing is not None and other.mixing is not None and first.offsets is second.offsets:
            across, up = (each.table.shape[2] for each in self.margins)
            whole = (self.mixing @ matrix @ other.mixing.T).reshape(across, up, across, up)
            forms = _paired_values(*self._pairs(), whole.swapaxes(1, 2).reshape(across**2, -1))
        elif self.n_columns > other.n_columns:
            return other._forms(self, matrix.T)
        else:
            return np.asarray(np.einsum("jn,nj->n", other.matvec(matrix), self.to_dense()))
        return self.scaled(other.scaled(forms))

    @cached_property
    def _support(self) -> IntArray | None:
        """The rows that are not 0, if they are few, as those of one level are."""
        is_few = self.scale is not None and np.count_nonzero(self.scale) < _FEW_SHARE * len(self.scale)
        return np.flatnonzero(np.asarray(self.scale)) if is_few else None

    def _shared_rows(self, other: "Piecewise") -> IntArray | None:
        rows, scale = (other._support, self.scale) if self._support is None else (self._support, other.scale)
        return rows if rows is None or scale is None else rows[scale[rows] != 0]

    def _taken_with(self, other: "Piecewise", rows: IntArray) -> tuple["Piecewise", "Piecewise"]:
        """Margins that were the same stay so."""
        own, others = self.take(rows), other.take(rows)
        if self.margins[0].offsets is not other.margins[0].offsets:
            return own, others
        margins = (each._replace(table=theirs.table) for each, theirs in zip(own.margins, others.margins, strict=True))
        return own, replace(others, margins=tuple(margins))

    def _pairs(self) -> tuple[Polynomials, Polynomials]:
        """On each of two margins, the products of every two functions."""
        products = (each.table[:, :, None, :, None] * each.table[:, None, :, None] for each in self.margins)
        first, second = (
            each._replace(table=_by_degree(own.reshape(*own.shape[:3], -1)))
            for each, own in zip(self.margins, products, strict=True)
        )
        return first, second


def _flat(table: Array) -> Array:
    return table.reshape(table.shape[0] * table.shape[1], -1)


def _paired_sums(first: Polynomials, second: Polynomials, weights: Array) -> Array:
    """firstᵀ · diag(weights) · second, for polynomials of one order."""
    from maxpost.designs.kernels import paired_moments

    order = first.table.shape[1]
    sums = np.zeros((len(first.table), len(second.table), order, order))
    paired_moments(*first[:2], *second[:2], np.ascontiguousarray(weights, float), sums, (0,) * order)
    by_cell = sums.swapaxes(1, 2).reshape(order * len(sums), -1)
    return np.asarray(_flat(first.table).T @ (by_cell @ _flat(second.table)))


def _paired_values(first: Polynomials, second: Polynomials, matrix: Array) -> Array:
    """The transpose of `_paired_sums`."""
    from maxpost.designs.kernels import paired_values

    order, by_cell = first.table.shape[1], _flat(first.table) @ matrix @ _flat(second.table).T
    table = np.ascontiguousarray(by_cell.reshape(len(first.table), order, -1, order).swapaxes(1, 2))
    return paired_values(*first[:2], *second[:2], table, (0,) * order)


def _by_degree(products: Array) -> Array:
    """From the terms (cell, power, power, …) of a product of polynomials to its own (cell, power, …)."""
    order = products.shape[1]
    total = np.zeros((len(products), 2 * order - 1, *products.shape[3:]))
    for power in range(order):
        total[:, power : power + order] += products[:, power]
    return total
