"""What a formula, and the arguments beside it, ask of the data."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from maxpost.errors import InputError
from maxpost.formula.evaluation import numbers
from maxpost.formula.expressions import (
    FUNCTIONS,
    Name,
    Operation,
    Transformed,
    Variable,
    columns_used,
    parse_variable,
    tests_for_one_value,
    walk,
)
from maxpost.tables.chunks import CLUSTERS, ChunkRequest
from maxpost.tables.containers import computed, is_lazy
from maxpost.tables.feeds import Feed

_CALL = re.compile(r"[\w.]+\(.*\)")


class Roles(NamedTuple):
    """The arguments that have a value for each row: by a column's name, as values, or as a function of columns."""

    named: dict[str, str]
    given: dict[str, Any]
    offset: Variable | None

    @property
    def columns(self) -> tuple[str, ...]:
        return (*columns_used([self.offset] if self.offset else []), *self.named.values())

    def request(
        self, predictors: Sequence[Variable], responses: Sequence[Variable] = (), text: Sequence[str] = ()
    ) -> ChunkRequest:
        """`text` names the columns that a model knows as text, though a new file may hold only digits in them."""
        variables = [*responses, *predictors, *filter(None, [self.offset])]
        if not (variables or self.named):  # a plain matrix, whose fit may take under a millisecond
            return ChunkRequest((), {}, None, (), (), (), 0, {})
        categories = _columns_among([variable.expression for variable in variables if variable.as_category])
        computed_with: set[str] = set()
        numeric = {name for role, name in self.named.items() if role in ("precision", "trials", "offset")}
        for part in (part for variable in variables if variable.is_code for part in walk(variable.expression)):
            if isinstance(part, Transformed):
                computed_with |= _columns_among([part.operand])
            elif isinstance(part, Operation) and not tests_for_one_value(part):
                computed_with |= _columns_among(part.operands)
                numeric |= _columns_among(part.operands if part.operator in FUNCTIONS else ())
        labels = categories | {name for role, name in self.named.items() if role in CLUSTERS}
        if labels:
            others = [each for each in variables if not (each.as_category and isinstance(each.expression, Name))]
            labels -= {*columns_used(others), *(name for role, name in self.named.items() if role not in CLUSTERS)}
        calls = [variable.expression for variable in predictors if variable.is_code]
        return ChunkRequest(
            columns_used(variables),
            self.named,
            partial(numbers, self.offset.expression, states={}, user="offset") if self.offset else None,
            {self.named["y"]} if "y" in self.named else _columns_among([each.expression for each in responses]),
            categories,
            computed_with,
            sum(len(call.transform.fields or "1") if isinstance(call, Transformed) else 1 for call in calls),
            {"text": text, "numbers": numeric, "labels": labels},
        )


def split_roles(roles: Mapping[str, object], feed: Feed, constants: Sequence[str]) -> Roles:
    """An offset is a function only if no column has its text as a name."""
    named = {role: value for role, value in roles.items() if isinstance(value, str)}
    given = {role: value for role, value in roles.items() if value is not None and role not in named}
    for role, name in named.items() if feed.names is None else ():
        raise InputError(f"{role}={name!r} names a column, but X is an array. Pass its values.")
    if given and not is_lazy(getattr(feed, "data", None)):
        given = computed(given, beside="the data")
    if "(" not in (text := named.get("offset", "")) or text in feed.names_as_in([text]):
        return Roles(named, given, None)
    if not _CALL.fullmatch(named.pop("offset")):
        raise InputError(f"There is no column {text!r:.80}. Put arithmetic inside I(), as in I(2 * log(x)).")
    offset = parse_variable(text, constants)
    if offset.as_category or any(isinstance(part, Transformed) for part in walk(offset.expression)):
        raise InputError(f"An offset must follow from each row alone, as log(x) does; got {text!r:.80}.")
    return Roles(named, given, offset)


def _columns_among(expressions: Sequence[object]) -> set[str]:
    return {expression.column for expression in expressions if isinstance(expression, Name)}
