"""The response: numbers, codes into its labels, or a matrix with a column for each class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, BoolArray
from maxpost.errors import InputError, listed
from maxpost.formula import limits
from maxpost.formula.evaluation import States, evaluate, labels, numbers
from maxpost.formula.expressions import Variable
from maxpost.formula.levels import Levels
from maxpost.tables.chunks import Chunk
from maxpost.tables.columns import Column, Labels, as_labels
from maxpost.tables.times import Times

_EVENTS = dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), 1) | dict.fromkeys(
    ("0", "0.0", "false", "f", "no", "n"), 0
)


@dataclass(frozen=True)
class ResponseRule:
    """What a family accepts as its response.

    `kind` says when the response is labels. "infer": if it is text, boolean or categorical. "labels": always,
    but a matrix stays numbers. "ordered": always, and their order must be known. "binary": unless it is numbers
    from 0 to 1, or comes with trials. "number": never. `invalid` takes numbers and trials, and marks the rows that
    `requirement` rules out. A lower end of `least` is an open one.
    """

    kind: Literal["infer", "number", "labels", "ordered", "binary"]
    invalid: Callable[[Array, Array | None], BoolArray] | None = None
    requirement: str = ""
    least: float = -np.inf
    absorbs_intercept: bool = False
    """Whether the terms are coded as beside an intercept, which then gets no column."""


class Response(NamedTuple):
    """Without `variables`, the response comes beside the data."""

    name: str
    variables: tuple[Variable, ...] = ()
    labels: tuple[Any, ...] | None = None
    classes: tuple[Any, ...] | None = None
    zero_one: bool = False
    """Whether a fit that had to infer its family saw only the numbers 0 and 1."""
    roles: tuple[str, ...] = ()
    """Which of `event`, `upper`, `entry` and `strata` came with it."""
    strata: tuple[Any, ...] | None = None
    """What the codes in `Rows.strata` stand for."""
    empty: tuple[Any, ...] = ()
    """The ordered classes that were declared, and that no row of the fit had."""

    def column(self, chunk: Chunk, states: States) -> Column:
        if "y" in chunk.roles:
            return chunk.roles["y"]
        if len(self.variables) > 1:
            user = f"The response {self.name!r}"
            return np.column_stack([numbers(item.expression, chunk, states, user) for item in self.variables])
        (variable,) = self.variables
        return (labels if variable.as_category else evaluate)(variable.expression, chunk, states)

    def labelled(self, chunk: Chunk, column: Column) -> Labels:
        if "y" not in chunk.labelled:
            chunk.labelled["y"] = as_labels(column)
        return chunk.labelled["y"]

    def check_count(self, classes: int) -> None:
        if classes > limits.CLASSES:
            what = f"The number of classes in the response {self.name!r}"
            limits.enforce(classes, limits.CLASSES, what, "If it is a measurement, choose another family.")

    def encode(self, chunk: Chunk, states: States, rule: ResponseRule) -> tuple[NDArray[Any], Array | None]:
        """`Rows.y` and `Rows.other_end`."""
        is_censored = "event" in chunk.roles or "upper" in chunk.roles
        if not chunk.n_rows:
            empty = np.empty((0, len(self.classes)) if self.classes else 0, np.intp if self.labels else float)
            return empty, np.empty(0) if is_censored else None
        column = self.column(chunk, states)
        if isinstance(column, Times) and column.is_date and (rule.least == 0 or "entry" in chunk.roles):
            raise InputError(
                f"The response {self.name!r} holds dates, and not lengths of time. Subtract the date on which time "
                "starts, as in I(end - start)."
            )
        column = column.numbers() if isinstance(column, Times) else column
        known = self.labels or self.classes
        if isinstance(column, Labels) or column.ndim == 1:
            if known:
                return self._codes(chunk, self.labelled(chunk, column), known), None
        elif column.shape[1] != len(known or ()):
            expected = f"{len(known)}, one for each class" if known else "one"
            raise InputError(f"The response has {column.shape[1]} columns, but the model takes {expected}.")
        if isinstance(column, Labels):
            if isinstance(column.first, str) or column.times is not None:
                found = f"The response {self.name!r} is {column.first!r}"
                raise chunk.fault(found, 0, ", but must be a number. Labels need 'binomial', 'softmax' or 'ordinal'.")
            column = column.numbers()
        y = column.astype(float, copy=False)
        y, other_end = self._ends(chunk, y, rule.least) if y.ndim == 1 else (y, None)
        trials: Any = chunk.roles.get("trials")
        if rule.invalid and (wrong := rule.invalid(y, trials)).any():
            row = np.argwhere(wrong)[0, 0]
            value = f"{y[row]:.15g}" if y.ndim == 1 else f"[{listed(y[row].tolist())}]"
            value += "" if trials is None else f" of {trials[row]:.15g} trials"
            raise chunk.fault(f"The response {self.name!r} is {value}", row, f". {rule.requirement}")
        return y, other_end

    def _ends(self, chunk: Chunk, lower: Array, least: float) -> tuple[Array, Array | None]:
        roles: dict[str, Any] = chunk.roles
        upper = np.where(_events(chunk), lower, np.inf) if "event" in roles else roles.get("upper", lower)

        def refuse(wrong: BoolArray, values: Array, fault: str, others: Array, remedy: str) -> None:
            if wrong.any():
                found = f"The response {self.name!r} is {values[(row := wrong.argmax())]:.15g}"
                raise chunk.fault(found, row, f", {fault} {others[row]:.15g}. {remedy}")

        if "upper" in roles:
            refuse(upper < lower, lower, "above its upper end of", upper, "Correct the row, or swap the two columns.")
            lower = np.where((lower == least) & (lower < upper) & (upper < np.inf), -np.inf, lower)
        if (entry := roles.get("entry")) is not None:
            is_open = lower == -np.inf
            remedy = "Measure both from the same origin, and correct or leave out such rows."
            refuse(~is_open & (lower < entry), lower, "before its entry at", entry, remedy)
            refuse(is_open & (upper <= entry), upper, "at most, but its entry is at", entry, remedy)
            lower = np.where(is_open & (entry > least), entry, lower) if is_open.any() else lower
        if "upper" not in roles:
            return lower, upper if "event" in roles else None
        is_open = lower == -np.inf
        return np.where(is_open, upper, lower), np.where(is_open, lower, upper)

    def _codes(self, chunk: Chunk, column: Labels, known: tuple[Any, ...]) -> NDArray[Any]:
        codes = Levels(known, f"The response {self.name!r}").places(column).take(column.codes)
        if codes.min() < 0:
            found = f"The response {self.name!r} is {column.levels[column.codes[codes.argmin()]]!r}"
            raise chunk.fault(found, codes.argmin(), f", but the model's classes are {listed(known)}.")
        return codes


def _events(chunk: Chunk) -> BoolArray:
    column = chunk.roles["event"]
    if isinstance(column, np.ndarray) and ((events := column == 1) | (column == 0)).all():
        return np.asarray(events)
    column = as_labels(column)
    meanings = np.array([_EVENTS.get(str(level).strip().lower(), -1) for level in column.levels]).take(column.codes)
    if meanings.min() < 0:
        found = column.levels[column.codes[meanings.argmin()]]
        example = "status == 'dead'" if isinstance(found, str) else "status == 2"
        raise chunk.fault(
            f"event is {found!r}",
            meanings.argmin(),
            f', but must be true or false, 1 or 0, or yes or no. Name the event, as in event="{example}".',
        )
    return np.asarray(meanings == 1)
