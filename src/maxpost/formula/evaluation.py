"""The value of an expression on a chunk. Arithmetic is in float64, whatever the columns hold."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array
from maxpost.errors import InputError
from maxpost.formula.expressions import (
    COMPARISONS,
    FUNCTIONS,
    Constant,
    Expression,
    Name,
    Operation,
    Transformed,
    tests_for_one_value,
    walk,
)
from maxpost.formula.levels import Levels
from maxpost.formula.transforms import State
from maxpost.tables.chunks import Chunk
from maxpost.tables.columns import Column, Labels, as_labels
from maxpost.tables.times import CALENDAR, DURATION, YEARS, Times, from_numbers, from_objects, read_time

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
    values = _as_numbers(evaluate(expression, chunk, states), expression, user)
    return values.astype(float, copy=False) if widen else values


def labels(expression: Expression, chunk: Chunk, states: States) -> Labels:
    if expression not in chunk.labelled:
        chunk.labelled[expression] = as_labels(evaluate(expression, chunk, states))
    return chunk.labelled[expression]


def _as_numbers(values: Column, expression: Expression, user: str) -> Array:
    if isinstance(values, Labels) and (values.times is not None or isinstance(values.first, str)):
        kind = "text" if values.times is None else values.times.type.noun
        raise InputError(
            f"{user} needs numbers, but column {_text(expression)!r} holds {kind}, such as {values.first!r}. "
            "Convert it to numbers."
        )
    return values if isinstance(values, np.ndarray) else values.numbers()


def _transformed(call: Transformed, chunk: Chunk, states: States) -> Array:
    x, state = numbers(call.operand, chunk, states, call.text), states[call.text]
    low, high = call.transform.domain(state)
    if x.min() < low or x.max() > high:
        row = ((x < low) | (x > high)).argmax()
        shown = [f"{number:.15g}" for number in (x[row], low, high)]
        if isinstance(times := evaluate(call.operand, chunk, states), Times) and times.is_date:
            dates = from_numbers(np.array([low, high]), times.type)
            shown = [repr(date) for date in (*times[[row]].levels(), *dates.levels())]
        raise chunk.fault(
            f"{_text(call.operand)} is {shown[0]}",
            row,
            f", but {call.text} is defined only from {shown[1]} to {shown[2]}. Fit with a wider lower_bound "
            "and upper_bound, or without extrapolation='raise'.",
        )
    return _finite(call.transform.apply(x, state), call.text, [(call.operand, x)], chunk)


def _operated(operation: Operation, chunk: Chunk, states: States) -> Column:
    operator, last = operation.operator, operation.operands[-1]
    if operator in _LOGIC:
        conditions: list[Any] = [evaluate(operand, chunk, states) for operand in operation.operands]
        if any(not isinstance(condition, np.ndarray) or condition.dtype != bool for condition in conditions):
            raise InputError(f"In {operation.text}, {operator} joins conditions, as in (a > 0) & (b < 1).")
        joined: Column = _LOGIC[operator](*conditions)
        return joined
    if operator in CALENDAR:
        return _calendar(operation, evaluate(last, chunk, states))
    inputs: list[Any] = [
        item.value if isinstance(item, Constant) else evaluate(item, chunk, states) for item in operation.operands
    ]
    if tests_for_one_value(operation) and isinstance(inputs[0], np.ndarray | Labels):
        return _tested(operation, inputs[0], inputs[1])
    inputs = [_quoted_time(value, operation) if isinstance(value, str) else value for value in inputs]
    if (of_dates := _with_dates(operation, inputs)) is not None:
        return of_dates if len(of_dates) == chunk.n_rows else of_dates[np.zeros(chunk.n_rows, np.intp)]
    operands: list[tuple[Expression, Any]] = [
        (
            item,
            value if isinstance(value, float) else _as_numbers(value, item, operation.text).astype(float, copy=False),
        )
        for item, value in zip(operation.operands, inputs, strict=True)
    ]
    values = _ARITHMETIC[operator](*(value for _, value in operands))
    values = values if np.size(values) == chunk.n_rows and values.ndim else np.full(chunk.n_rows, values)
    values = _finite(values, operation.text, operands, chunk, _REMEDIES.get(operator))
    return Times(values, DURATION) if _is_duration(operator, inputs) else values


def _tested(operation: Operation, column: NDArray[Any] | Labels, value: Any) -> Column:
    found = column.first if isinstance(column, Labels) else column[0].item()
    if isinstance(found, str) != isinstance(value, str):
        raise InputError(f"{operation.text} compares text with a number: the column holds {found!r}.")
    if isinstance(column, Labels):
        equal = Levels([value], operation.text).places(column) == 0
        matches: Column = (equal if operation.operator == "==" else ~equal).take(column.codes)
        return matches
    compared: Column = _ARITHMETIC[operation.operator](column, np.float64(value))
    return compared


def _calendar(operation: Operation, column: Column) -> Column:
    if isinstance(column, Times) and (column.is_date or operation.operator == "hour"):
        return CALENDAR[operation.operator](column)
    found = column.type.noun if isinstance(column, Times) else f"values like {as_labels(column[:1]).first!r}"
    raise InputError(
        f"{operation.text} needs dates, but {_text(operation.operands[0])!r} holds {found}. "
        "Convert it to dates, as with pd.to_datetime, or write them as 2024-03-31."
    )


def _quoted_time(text: str, operation: Operation) -> Times:
    if (time := read_time(text)) is None:
        raise InputError(
            f"In {operation.text}, {text!r} is no date or duration. Write one as '2024-03-31' or '7 days'."
        )
    return from_objects([time])


def _with_dates(operation: Operation, inputs: list[Any]) -> Column | None:
    """The result where a date meets another time, which is exact. With a number, a date is its year."""
    if len(inputs) == 1 or not any(isinstance(value, Times) for value in inputs):
        return None
    operator, (left, right) = operation.operator, inputs
    if not (isinstance(left, Times) and isinstance(right, Times)):
        _check_time_and_number(operation, inputs)
    elif left.is_date and right.is_date:
        if operator == "-":
            return Times(left.days_after(right), DURATION)
        if operator in COMPARISONS:
            compared: Column = _ARITHMETIC[operator](left.days_after(right), 0)
            return compared
    elif left.is_date or right.is_date:
        date, duration = (left, right) if left.is_date else (right, left)
        if operator == "+" or (operator == "-" and left.is_date):
            return date.later_by(duration.values if operator == "+" else -duration.values)
        if operator == "-" or operator in COMPARISONS:
            raise InputError(f"{operation.text} sets a date against a duration. Use two dates, or two durations.")
    return None


def _check_time_and_number(operation: Operation, inputs: list[Any]) -> None:
    """Refuse what is surely a slip, and would quietly be the same in every row."""
    at = isinstance(inputs[1], Times)
    time, item, other = operation.operands[at], operation.operands[not at], inputs[not at]
    if isinstance(time, Constant):
        found = other if isinstance(other, float) else as_labels(other[:1]).first
        raise InputError(
            f"{operation.text} needs {inputs[at].type.noun}, but {_text(item)!r} holds values like {found!r}. "
            "Convert it, as with pd.to_datetime."
        )
    is_fixed = not any(isinstance(part, Name) for part in walk(item))
    if is_fixed and inputs[at].is_date and operation.operator in COMPARISONS:
        is_unquoted = isinstance(item, Operation) and item.operator == "-"  # 2024-10-15 is 1999
        if is_unquoted or not YEARS[0] <= np.ravel(other)[0] < YEARS[1]:
            raise InputError(f"In {operation.text}, put the date in quotes, as in {_text(time)} >= '2024-03-31'.")


def _is_duration(operator: str, inputs: list[Any]) -> bool:
    """So that half of a duration, added to a date, is still days."""
    durations = [isinstance(value, Times) and not value.is_date for value in inputs]
    if operator in ("*", "/"):
        return durations == [True, False] or (operator == "*" and durations == [False, True])
    return operator in ("+", "-", "%", "abs", "negative", "positive") and any(durations)


def _finite(
    values: Array, text: str, operands: list[tuple[Expression, Any]], chunk: Chunk, remedy: str | None = None
) -> Array:
    if np.isfinite(values).all():
        return values
    row = np.argwhere(~np.isfinite(values))[0, 0]
    inputs = " and ".join(
        f"{_text(item)} is {value[row]:g}"
        for item, value in operands
        if np.size(value) == len(values) and np.ndim(value)
    )
    advice = remedy or "Rescale the column, or leave out such rows."
    raise chunk.fault(f"{text} has no finite value", row, f", where {inputs}. {advice}" if inputs else ".")


def _text(expression: Expression) -> str:
    if isinstance(expression, Name):
        return expression.column
    return repr(expression.value) if isinstance(expression, Constant) else expression.text
