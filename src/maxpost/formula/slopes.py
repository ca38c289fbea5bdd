"""Exact derivatives in one column, of expressions and of a smooth's functions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.piecewise import Piecewise
from maxpost.formula.evaluation import States, evaluate, numbers
from maxpost.formula.expressions import Constant, Expression, Name, Operation, Transformed, walk
from maxpost.formula.smooths.splines import Spline
from maxpost.tables.chunks import Chunk
from maxpost.tables.times import Times, from_objects, read_time

# By operator, the partial derivative in each operand, from the operands' values.
_PARTIALS: dict[str, tuple[Callable[..., Any], ...]] = {
    "+": (lambda a, b: 1, lambda a, b: 1),
    "-": (lambda a, b: 1, lambda a, b: -1),
    "*": (lambda a, b: b, lambda a, b: a),
    "/": (lambda a, b: 1 / b, lambda a, b: -a / b / b),
    "%": (lambda a, b: 1, lambda a, b: -(a // b)),
    "**": (lambda a, b: np.where(b == 0, 0, b * a ** (b - 1)), lambda a, b: np.where(a == 0, 0, a**b * np.log(a))),
    "negative": (lambda a: -1,),
    "positive": (lambda a: 1,),
    "log": (lambda a: 1 / a,),
    "log1p": (lambda a: 1 / (1 + a),),
    "log10": (lambda a: 1 / (np.log(10) * a),),
    "exp": (np.exp,),
    "sqrt": (lambda a: 0.5 / np.sqrt(a),),
    "abs": (np.sign,),
    "sin": (np.cos,),
    "cos": (lambda a: -np.sin(a),),
}


def sloping_columns(expression: Expression) -> set[str]:
    """Those in which it is more than a row of steps."""
    if isinstance(expression, Name):
        return {expression.column}
    if isinstance(expression, Transformed):
        return sloping_columns(expression.operand) if expression.transform.has_slope else set()
    is_smooth = isinstance(expression, Operation) and expression.operator in _PARTIALS
    return set().union(*map(sloping_columns, expression.operands)) if is_smooth else set()  # type: ignore[union-attr]


@np.errstate(all="ignore")
def slope(expression: Expression, column: str, chunk: Chunk, states: States) -> Array:
    """Of an expression that slopes in the column, in the shape of its value. A date counts in years."""
    if isinstance(expression, Transformed):
        x = numbers(expression.operand, chunk, states, expression.text)
        outer = expression.transform.slope(x, states[expression.text])
        return np.asarray((outer.T * slope(expression.operand, column, chunk, states)).T)
    if not isinstance(expression, Operation):
        return np.ones(chunk.n_rows)
    operands = [_value(each, chunk, states) for each in expression.operands]
    values = [np.asarray(each if isinstance(each, np.ndarray) else each.numbers(), float) for each in operands]
    # Between two times the arithmetic is in days.
    in_days = expression.operator in "+-" and all(isinstance(each, Times) for each in operands)
    total = np.zeros(chunk.n_rows)
    for item, operand, partial in zip(expression.operands, operands, _PARTIALS[expression.operator], strict=True):
        if column in sloping_columns(item):
            inner = slope(item, column, chunk, states) * (_days_in_unit(operand) if in_days else 1)
            total += np.where(inner == 0, 0, partial(*values) * inner)
    return total / _days_in_unit(evaluate(expression, chunk, states)) if in_days else total


def columns_in(expression: Expression) -> frozenset[str]:
    return frozenset(part.column for part in walk(expression) if isinstance(part, Name))


def sloped_parts(parts: Sequence[Piecewise], margin: int, spline: Spline, x: Array, slopes: Array) -> list[Piecewise]:
    """The derivatives of a smooth's columns, where the margin with this spline has the values `x` and these slopes."""
    stretch, found = spline.grid.axis.stretches(x) * slopes, []
    for part in parts:
        margins, table = list(part.margins), part.margins[margin].table
        lowered = np.zeros(table.shape)
        lowered[:, :-1] = table[:, 1:] * np.arange(1, table.shape[1])[:, None] / spline.grid.widths[:, None, None]
        margins[margin] = margins[margin]._replace(table=lowered)
        found.append(replace(part, margins=tuple(margins), scale=part.scaled(stretch)))
    return found


def _value(expression: Expression, chunk: Chunk, states: States) -> Any:
    if isinstance(expression, Constant) and isinstance(expression.value, str):
        return from_objects([read_time(expression.value)])
    return evaluate(expression, chunk, states)


def _days_in_unit(times: Any) -> Array | float:
    if not times.is_date:
        return 1.0
    years = times.values.astype("datetime64[Y]")
    return np.asarray(((years + 1).astype("datetime64[D]") - years.astype("datetime64[D]")).astype(float))
