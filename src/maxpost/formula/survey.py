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
from maxpost.formula.evaluation import States, evaluate, labels, numbers
from maxpost.formula.expressions import Transformed, Variable, walk, written
from maxpost.formula.levels import Levels
from maxpost.formula.quantiles import Lesson, Question
from maxpost.formula.responses import Response
from maxpost.formula.transforms import State
from maxpost.tables.chunks import GROUPINGS, Chunk
from maxpost.tables.columns import Column, Labels
from maxpost.tables.times import OWN_OFFSETS, Times, TimeType

_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.IGNORECASE)
_WORD_OR_CODE = re.compile(r"\D*|(?:[^\W\d]+\W?)*+\d+")  # such as u17
_DATE = re.compile(r"(?:[12]\d{3}([-/.])[01]?\d(?:\1[0-3]?\d)?|[0-3]?\d([-/.])[0-3]?\d\2[12]\d{3})(?:[T ]|$)")


@dataclass(slots=True)
class Survey:
    n_rows: int
    dropped: int
    n_read: int
    blank: tuple[str, ...]
    weighted: bool
    levels: dict[Any, dict[Any, None] | None] = field(default_factory=dict)
    """By a variable's place, "y" and the groupings' roles: the values used, or None for numbers."""
    y_width: int = 0
    y_beyond_one: bool = False
    y_zero_one: bool = True
    """No row has shown a response other than the numbers 0 and 1."""
    plain_text: frozenset[int] = frozenset()
    """The places of the categories that nobody declared as such."""
    orders: frozenset[tuple[Any, tuple[Any, ...]]] = frozenset()
    """Each declared order of levels, after its key in `levels`."""
    times: dict[str, TimeType] = field(default_factory=dict)
    """The columns that hold dates or durations."""

    def orders_of(self, key: Any) -> list[tuple[Any, ...]]:
        return [order for own, order in self.orders if own == key]

    def add_levels(self, key: Any, column: Labels) -> None:
        self.levels[key] = column.used()
        if column.orders:
            self.orders |= {(key, order) for order in column.orders}

    def add_unused(self, key: Any, levels: tuple[Any, ...]) -> None:
        """Levels that no row need have, in their order. They are ignored unless they are of the rows' type."""
        if levels and (found := self.levels[key]) and type(next(iter(found))) is type(levels[0]):
            found |= dict.fromkeys(levels)
            self.orders |= {(key, levels)} if self.orders_of(key) else set()

    def add_declared(self, key: Any, name: str, labels: Sequence[Any]) -> None:
        """Those of `labels`, however they are spelt, if they hold all that are in use; or else the containers'."""
        found = self.levels[key]
        assert found
        if labels:
            labels = Levels(list(found), name).respelt(Labels(np.arange(len(labels)), list(labels))).levels
        if not found.keys() <= set(labels):
            labels = [level for order in self.orders_of(key) for level in order]
        if set(map(type, labels)) <= set(map(type, found)):
            found |= dict.fromkeys(labels)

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
            self.orders | other.orders,
            _common_times(self.times, other.times) if self.n_rows and other.n_rows else self.times | other.times,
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
    survey.times = {name: column.surveyed_type() for name, column in chunk.columns.items() if isinstance(column, Times)}
    for place, variable in enumerate(variables):
        survey.levels[place] = None
        if variable.as_category or not variable.is_code:
            column = evaluate(variable.expression, chunk, states)
            if variable.as_category or isinstance(column, Labels):
                survey.add_levels(place, labels(variable.expression, chunk, states))
            if not variable.as_category and isinstance(column, Labels) and column.kind == "text":
                survey.plain_text |= {place}
    survey.levels |= {role: chunk.clusters(role).used() for role in GROUPINGS if role in chunk.roles}
    if response is not None:
        y = response.column(chunk, states)
        survey.levels["y"] = None
        survey.y_zero_one = kind == "infer" and _is_zero_one(y)
        y = y.numbers() if isinstance(y, Times) else y
        if not isinstance(y, Labels) and y.ndim == 2:
            survey.y_width = y.shape[1]
        elif (
            isinstance(y, Labels) or kind in ("labels", "ordered") or (y.dtype == bool and "trials" not in chunk.roles)
        ):
            if kind != "number":
                survey.add_levels("y", response.labelled(chunk, y))
                response.check_count(len(survey.levels["y"] or ()))
        elif kind == "binary" and "trials" not in chunk.roles:
            survey.y_beyond_one = y.min() < 0 or y.max() > 1
    return (survey,)


def _is_zero_one(y: Column) -> bool:
    """The first row settles it for most responses."""
    return isinstance(y, np.ndarray) and y.ndim == 1 and y[0] in (0, 1) and bool(((y == 0) | (y == 1)).all())


def _common_times(own: dict[str, TimeType], others: dict[str, TimeType]) -> dict[str, TimeType]:
    common = dict(own)
    for name in own.keys() | others.keys():
        one, other = own.get(name), others.get(name)
        if one is None or other is None or (one.kind, one.period) != (other.kind, other.period):
            raise InputError(f"Column {name!r} holds times of one kind in some partitions only. Set its type.")
        if one != other:
            offsets = {*(one.offsets or [0]), *(other.offsets or [0])}
            common[name] = one._replace(zone=OWN_OFFSETS, offsets=tuple(sorted(offsets)))
    return common


def warn_of_values_as_text(variable: Variable, levels: Sequence[str], is_plain: bool, rows: float) -> None:
    """One dirty cell makes a table library read a column of measurements as text, and dates are text unless asked.

    Even a column that is not `is_plain` text gets a warning if it has figures, and another level in nearly every row.
    """
    name, some = variable.name, levels[:: len(levels) // 200 + 1]
    enough, keep = max(10, 0.8 * len(some)), f"or write C({written(variable)}) if it is a category."
    if len(some) < enough:
        return
    numeric = [level for level in some if is_plain and _NUMBER.fullmatch(level)]
    if len(dates := [level for level in some if is_plain and _DATE.match(level)]) >= enough:
        warn(
            f"Column {name!r} holds dates as text, such as {dates[0]!r}, so each of its {len(levels):,} values is a "
            f"level. For a trend convert it, as with pd.to_datetime, {keep}"
        )
    elif len(numeric) >= enough and (len(numeric) < len(some) or not all(map(str.isdecimal, numeric))):
        example = next((level for level in some if level not in numeric), numeric[0])
        warn(
            f"Column {name!r} holds text that is mostly numbers, and {example!r} is one of its "
            f"{len(levels):,} levels. Convert it to numbers, {keep}"
        )
    elif len(levels) > 0.8 * rows and sum(not _WORD_OR_CODE.fullmatch(level) for level in some) >= enough:
        warn(
            f"Column {name!r} holds text such as {some[0]!r}, so nearly each of the {rows:,} rows is a level of its "
            f"own. If it holds amounts or dates, write them as 1200000 or 2024-03-31. Else leave it out, {keep}"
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
