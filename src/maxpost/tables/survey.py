"""What a fit learns from all its chunks before it can encode any: transform state, levels and labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from maxpost.designs.groups import MaybeSums
from maxpost.designs.sources import Blocks
from maxpost.errors import InputError, listed, warn
from maxpost.tables.chunks import Chunk
from maxpost.tables.columns import Column, Labels
from maxpost.tables.evaluation import States, evaluate, labels, numbers
from maxpost.tables.expressions import Transformed, Variable, walk
from maxpost.tables.quantiles import Lesson, Question
from maxpost.tables.responses import Response
from maxpost.tables.transforms import State

_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.IGNORECASE)


@dataclass(slots=True)
class Survey:
    n_rows: int
    dropped: int
    n_read: int
    blank: tuple[str, ...]
    weighted: bool
    levels: dict[Any, set[Any] | None] = field(default_factory=dict)
    """By a variable's place, "y" and "cluster": the values used, or None for numbers."""
    y_width: int = 0
    y_beyond_one: bool = False
    y_zero_one: bool = True
    """No row has shown a response other than the numbers 0 and 1."""
    plain_text: frozenset[int] = frozenset()
    """The places of the categories that nobody declared as such."""

    def __add__(self, other: "Survey") -> "Survey":
        levels = other.levels | self.levels
        for key, found in other.levels.items():
            own = levels[key]
            if own is not None and found is not None:
                own |= found  # in place, to stay linear; a task that is run twice adds nothing new
            elif own is not found:
                raise InputError("A column holds numbers in some partitions and labels in others. Set its type.")
        return Survey(
            self.n_rows + other.n_rows,
            self.dropped + other.dropped,
            self.n_read + other.n_read,
            tuple(name for name in self.blank if name in other.blank),
            self.weighted,
            levels,
            self.y_width or other.y_width,
            self.y_beyond_one or other.y_beyond_one,
            self.y_zero_one and other.y_zero_one,
            self.plain_text | other.plain_text,
        )


def take_survey(
    chunks: Blocks[Chunk], variables: Sequence[Variable], response: Response | None, kind: str, states: States
) -> Survey:
    """One pass, and a second only for a binary response that is written in numbers other than 0 and 1."""
    (survey,) = chunks.total(partial(_survey_chunk, variables, response, kind, states))
    if survey.y_beyond_one:
        (labelled,) = chunks.total(partial(_survey_chunk, (), response, "labels", states))
        survey.levels["y"] = labelled.levels["y"]
    if survey.n_rows == 0:
        reason = "there are none"
        if survey.n_read:
            reason = "every row has a missing value in a column that is used" if survey.dropped else "every weight is 0"
        if survey.blank:
            reason = f"there are no values in {listed(survey.blank)}. Leave out such columns"
        raise InputError(f"The data have no rows to use: {reason}.")
    return survey


def _survey_chunk(
    variables: Sequence[Variable], response: Response | None, kind: str, states: States, chunk: Chunk
) -> tuple[Survey]:
    n_read = chunk.n_rows if chunk.kept is None else len(chunk.kept)
    survey = Survey(chunk.n_rows, chunk.dropped, n_read, chunk.blank, "weights" in chunk.roles)
    if not chunk.n_rows:
        return (survey,)
    for place, variable in enumerate(variables):
        found = None
        if variable.as_category or not variable.is_code:
            column = evaluate(variable.expression, chunk, states)
            if variable.as_category or isinstance(column, Labels):
                _check_not_temporal(variable, column)
                found = labels(variable.expression, chunk, states).used()
            if not variable.as_category and isinstance(column, Labels) and column.kind == "text":
                survey.plain_text |= {place}
        survey.levels[place] = found
    if "cluster" in chunk.roles:
        survey.levels["cluster"] = chunk.clusters().used()
    if response is not None:
        y = response.column(chunk, states)
        survey.levels["y"] = None
        survey.y_zero_one = kind == "infer" and _is_zero_one(y)
        if not isinstance(y, Labels) and y.ndim == 2:
            survey.y_width = y.shape[1]
        elif isinstance(y, Labels) or kind == "labels" or (y.dtype == bool and "trials" not in chunk.roles):
            survey.levels["y"] = None if kind == "number" else response.used_labels(chunk, y)
        elif kind == "binary" and "trials" not in chunk.roles:
            survey.y_beyond_one = y.min() < 0 or y.max() > 1
    return (survey,)


def _is_zero_one(y: Column) -> bool:
    """The first row settles it for most responses."""
    return isinstance(y, np.ndarray) and y.ndim == 1 and y[0] in (0, 1) and bool(((y == 0) | (y == 1)).all())


def _check_not_temporal(variable: Variable, column: Any) -> None:
    if isinstance(column, Labels) and column.kind == "time" and not variable.as_category:
        raise InputError(
            f"Column {variable.name!r} holds dates or times. For a trend, convert it to a number, such as "
            f"days since a start. For a separate effect of each value, write C({variable.name}) in a formula."
        )


def sorted_levels(found: set[Any], name: str, variable: Variable | None = None) -> tuple[Any, ...]:
    """The levels in use, sorted unless the variable states their order."""
    if not isinstance(next(iter(found)), str) and set(map(type, found)) == {int, float}:
        found = set(map(float, found))  # chunks may differ in type, and their order must not name a level
    if variable is not None and variable.order is not None:
        if others := found.difference(variable.order):
            raise InputError(f"{name} leaves out {listed(sorted(others, key=str))}, which the data hold.")
        levels = tuple(level for level in variable.order if level in found)
    else:
        try:
            levels = tuple(sorted(found))
        except TypeError:
            raise InputError(f"{name} mixes numbers and text. Make it all one or the other.") from None
    if variable is not None and variable.reference is not None and variable.reference not in found:
        raise InputError(f"In {name}, no row has the base {variable.reference!r}; choose from {listed(levels)}.")
    return levels


def warn_of_numbers_as_text(name: str, levels: Sequence[str]) -> None:
    """One dirty cell makes a table library read a whole column of measurements as text."""
    some = levels[:: len(levels) // 200 + 1]
    numeric = [level for level in some if _NUMBER.fullmatch(level)]
    measured = len(numeric) < len(some) or not all(map(str.isdecimal, numeric))
    if len(numeric) >= max(10, 0.8 * len(some)) and measured:
        example = next((level for level in some if level not in numeric), numeric[0])
        warn(
            f"Column {name!r} holds text that is mostly numbers, and {example!r} is one of its "
            f"{len(levels):,} levels. Convert it to numbers, or write C({name}) if it is a category."
        )


def transforms_in(variables: Sequence[Variable]) -> list[Transformed]:
    parts = (part for variable in variables if variable.is_code for part in walk(variable.expression))
    return list(dict.fromkeys(part for part in parts if isinstance(part, Transformed)))


def learn_states(chunks: Blocks[Chunk], calls: Sequence[Transformed]) -> dict[str, State]:
    """Each pass serves every transform whose inner transforms are already known."""
    states: dict[str, State] = {}
    lessons: dict[Transformed, Lesson[State]] = {call: call.transform.learn() for call in calls}
    answers: dict[Transformed, Any] = {}
    while lessons:
        questions = {}
        for call in list(lessons):
            if any(part in lessons for part in walk(call.operand)):
                continue
            try:
                with np.errstate(all="ignore"):
                    questions[call] = lessons[call].send(answers.get(call))
            except StopIteration as finished:
                states[call.text] = finished.value
                del lessons[call]
            except InputError as error:
                raise InputError(f"In {call.text}, {error}") from None
        if questions:
            (total,) = chunks.total(partial(_answer, questions, dict(states)))
            answers = dict(zip(questions, total.sums, strict=True))
    return states


def _answer(questions: Mapping[Transformed, Question], states: States, chunk: Chunk) -> tuple[MaybeSums]:
    if not chunk.n_rows:
        return (MaybeSums(),)
    weights = np.ones(chunk.n_rows) if chunk.weights is None else chunk.weights
    with np.errstate(all="ignore"):
        sums = [ask(numbers(call.operand, chunk, states, call.text), weights) for call, ask in questions.items()]
    return (MaybeSums(tuple(sums)),)
