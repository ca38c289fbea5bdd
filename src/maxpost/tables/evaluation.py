"""The value of an expression on a chunk. Arithmetic is in float64, whatever the columns hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import InputError
from maxpost.tables.columns import Column, Labels, as_labels
from maxpost.tables.expressions import FUNCTIONS, Constant, Expression, Name, Operation, Transformed
from maxpost.tables.transforms import State

if TYPE_CHECKING:
    from maxpost.tables.chunks import Chunk

States: TypeAlias = Mapping[str, State]

_ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power,
    "//": np.floor_divide, "%": np.mod,
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal,
    "==": np.equal, "!=": np.not_equal,
    **{name: getattr(np, name) for name in (*FUNCTIONS, "negative", "positive")},
}  # fmt: skip
_LOGIC: dict[str, np.ufunc] = {"&": np.logical_and, "|": np.logical_or, "~": np.logical_not}
_REMEDIES = {
    "log": "A logarithm needs values above 0. Leave out such rows, or use log1p if the least value is 0.",
    "log10": "A logarithm needs values above 0. Leave out such rows.",
    "log1p": "log1p needs values above −1. Leave out such rows.",
    "sqrt": "A square root needs values of 0 or more. Leave out such rows.",
}


def evaluate(expression: Expression, chunk: Chunk, states: States) -> Column:
    if isinstance(expression, Name):
        return chunk.columns[expression.column]
    if isinstance(expression, Constant):
        return np.full(chunk.n_rows, expression.value, float)
    with np.errstate(all="ignore"):
        if isinstance(expression, Transformed):
            return _transformed(expression, chunk, states)
        return _operated(expression, chunk, states)


def numbers(expression: Expression, chunk: Chunk, states: States, user: str, *, widen: bool = True) -> Array:
    """The value as float64, or else as it is stored. `user` names whatever needs numbers."""
    values = evaluate(expression, chunk, states)
    if isinstance(values, Labels):
        if isinstance(found := values.first, str):
            kind = "dates or times" if values.kind == "time" else "text"
            raise InputError(
                f"{user} needs numbers, but column {_text(expression)!r} holds {kind}, such as {found!r}. "
                "Convert it to numbers."
            )
        values = values.numbers()
    return values.astype(float, copy=False) if widen else values


def labels(expression: Expression, chunk: Chunk, states: States) -> Labels:
    if expression not in chunk.labelled:
        chunk.labelled[expression] = as_labels(evaluate(expression, chunk, states))
    return chunk.labelled[expression]


def _transformed(call: Transformed, chunk: Chunk, states: States) -> Array:
    x, state = numbers(call.operand, chunk, states, call.text), states[call.text]
    low, high = call.transform.domain(state)
    if x.min() < low or x.max() > high:
        row = ((x < low) | (x > high)).argmax()
        raise chunk.fault(
            f"{_text(call.operand)} is {x[row]:.15g}",
            row,
            f", but {call.text} is defined only from {low:.15g} to {high:.15g}. Fit with a wider lower_bound "
            "and upper_bound, or with extrapolation='extend' or 'clip'.",
        )
    return _finite(call.transform.apply(x, state), call.text, [(call.operand, x)], chunk)


def _operated(operation: Operation, chunk: Chunk, states: States) -> Column:
    operator, last = operation.operator, operation.operands[-1]
    if operator in _LOGIC:
        conditions: list[Any] = [evaluate(operand, chunk, states) for operand in operation.operands]
        if any(isinstance(condition, Labels) or condition.dtype != bool for condition in conditions):
            raise InputError(f"In {operation.text}, {operator} joins conditions, as in (a > 0) & (b < 1).")
        joined: Column = _LOGIC[operator](*conditions)
        return joined
    if operator in ("==", "!=") and isinstance(last, Constant):
        column = evaluate(operation.operands[0], chunk, states)
        found = column.first if isinstance(column, Labels) else column[0].item()
        if isinstance(found, str) != isinstance(last.value, str):
            raise InputError(f"{operation.text} compares text with a number: the column holds {found!r}.")
        if isinstance(column, Labels):
            equal = np.equal(column.lookup({last.value: 1}), 1)
            matches: Column = (equal if operator == "==" else ~equal).take(column.codes)
            return matches
        compared: Column = _ARITHMETIC[operator](column, np.float64(last.value))
        return compared
    operands: list[tuple[Expression, Any]] = [
        (item, item.value if isinstance(item, Constant) else numbers(item, chunk, states, operation.text))
        for item in operation.operands
    ]
    values = _ARITHMETIC[operator](*(value for _, value in operands))
    values = values if values.ndim else np.full(chunk.n_rows, values)
    return _finite(values, operation.text, operands, chunk, _REMEDIES.get(operator))


def _finite(
    values: Array, text: str, operands: list[tuple[Expression, Any]], chunk: Chunk, remedy: str | None = None
) -> Array:
    if np.isfinite(values).all():
        return values
    row = np.argwhere(~np.isfinite(values))[0, 0]
    inputs = " and ".join(f"{_text(item)} is {value[row]:g}" for item, value in operands if np.ndim(value))
    advice = remedy or "Rescale the column, or leave out such rows."
    raise chunk.fault(f"{text} has no finite value", row, f", where {inputs}. {advice}" if inputs else ".")


def _text(expression: Expression) -> str:
    if isinstance(expression, Name):
        return expression.column
    return repr(expression.value) if isinstance(expression, Constant) else expression.text
