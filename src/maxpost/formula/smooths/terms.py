"""A smooth once the data have been seen: its curves, and their columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.piecewise import Piecewise, Polynomials
from maxpost.formula.smooths.calls import SmoothCall
from maxpost.formula.smooths.splines import Spline

COMPILED_ROWS = 20_000
"""Up to this many rows, dense columns are about as quick, and need no numba."""
# With fewer functions than this, a pair of dense blocks is multiplied sooner than a pair of cubics.
_COMPILED_FUNCTIONS = 10

LINE, WAVES = 1, 2
"""The kinds of a margin's functions, after the constant, which is 0."""


class SmoothCurve(NamedTuple):
    """A curve or a surface with strengths of its own. Its columns are one part of the design.

    Attributes:
        columns: Among the design's, the intercept counted.
        functions: For each margin, which of its functions is in each column.
        roughness: In the same shape. A column's prior precision is the sum of these, each times a strength.
        level: Of the category in `by`.
    """

    name: str
    columns: range
    functions: IntArray
    roughness: Array
    level: Any = None

    @property
    def waves(self) -> IntArray:
        """The columns that the strengths hold back. The others are straight."""
        return self.columns.start + np.flatnonzero(self.roughness.any(axis=0))


@dataclass(frozen=True, eq=False)
class Smooth:
    """The columns are products of one function from each margin.

    Attributes:
        means: Of each product over the rows, with an axis for each margin.
        omitted: For each curve, the kinds of product that other terms already span.
        candidates: The positions among which more knots could be chosen; none in a loaded model.
    """

    call: SmoothCall
    margins: tuple[Spline, ...]
    means: Array
    omitted: tuple[frozenset[tuple[int, ...]], ...]
    candidates: tuple[Array, ...] = field(default=(), repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"candidates": ()}  # they are the user's data

    @cached_property
    def functions(self) -> list[IntArray]:
        """Those of each curve."""
        products = np.indices(self.means.shape).reshape(len(self.margins), -1)
        by_margin = (np.where(each.roughness > 0, WAVES, np.arange(each.grid.size)) for each in self.margins)
        kinds = list(zip(*(own[at].tolist() for own, at in zip(by_margin, products, strict=True)), strict=True))
        return [products[:, [kind not in omitted for kind in kinds]] for omitted in self.omitted]

    @cached_property
    def width(self) -> int:
        return sum(functions.shape[1] for functions in self.functions)

    def curves(self, name: str, levels: Sequence[Any] | None, start: int) -> tuple[SmoothCurve, ...]:
        """`levels` are those of a category in `by`."""
        curves = []
        for level, functions in zip(levels or [None], self.functions, strict=True):
            roughness = np.array([each.roughness[own] for each, own in zip(self.margins, functions, strict=True)])
            columns = range(start, start := start + functions.shape[1])
            curves.append(SmoothCurve(f"{name}[{level}]" if levels else name, columns, functions, roughness, level))
        return tuple(curves)

    def column_names(self, curve: SmoothCurve) -> list[str]:
        """Only messages and saved models show them."""
        return [f"{curve.name}[{', '.join(map(_function_name, each))}]" for each in self._labels(curve)]

    def parts(self, positions: Sequence[Array], scales: Sequence[Array | None], is_large: bool) -> list[Piecewise]:
        """One for each curve that has columns, from each margin's positions and what multiplies each curve."""
        located = [each.grid.locate(own) for each, own in zip(self.margins, positions, strict=True)]
        parts, is_compiled = [], is_large and self.means.size >= _COMPILED_FUNCTIONS
        for functions, scale in zip(self.functions, scales, strict=True):
            tables, mixing = [each.table for each in self.margins], None
            centre = self.means[tuple(functions)] * functions.any(axis=0)  # a numeric `by` keeps its constant
            if len(tables) == 1:
                tables = [tables[0].take(functions[0], axis=2)]
                tables[0][:, 0] -= centre
            else:
                mixing = np.eye(self.means.size).take(np.ravel_multi_index(tuple(functions), self.means.shape), axis=1)
                mixing[0] -= centre
            margins = tuple(Polynomials(*own, table) for own, table in zip(located, tables, strict=True))
            parts.append(Piecewise(margins, mixing, scale, is_compiled))
        return [part for part in parts if part.n_columns]

    def carried(self, curve: SmoothCurve, values: Array, other: "Smooth") -> Array:
        """Each row of a curve's coefficients in the other's functions, which have an axis for each margin."""
        table = np.zeros((len(values), *self.means.shape))
        table[:, *curve.functions] = values
        for own, theirs in zip(self.margins, other.margins, strict=True):
            at_knots = Polynomials(*own.grid.locate(theirs.grid.knots[: theirs.grid.size]), own.table).to_dense()
            table = np.tensordot(table, np.linalg.solve(theirs.values, at_knots), (1, 1))
        return table

    def _labels(self, curve: SmoothCurve) -> list[list[int]]:
        """The functions' numbers, which for a cycle skip that of the line."""
        skips = np.array([[each.grid.axis.is_cyclic] for each in self.margins]) * (curve.functions > 0)
        labels: list[list[int]] = (curve.functions + skips).T.tolist()
        return labels


def _function_name(number: int) -> str:
    return ("constant", "line")[number] if number < WAVES else f"wave {number - LINE}"
