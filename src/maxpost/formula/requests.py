"""What a formula, and the arguments beside it, ask of the data."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from maxpost.errors import InputError
from maxpost.formula.evaluation import evaluate, numbers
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
from maxpost.tables.chunks import GROUPINGS, OF_RESPONSE, OPEN_ENDS, Chunk, ChunkRequest
from maxpost.tables.columns import Column
from maxpost.tables.containers import computed, is_lazy
from maxpost.tables.feeds import Feed

_EXPRESSION = re.compile(r"[\w.]+\(.*\)|.*(?:[<>]|[=!]=| [-+*/] ).*")
# As in `status=2`, which is how `maxpost dist` names an event.
_CODE = re.compile(r"([^=<>!]+?) *= *([^=]+)")
_COMPUTABLE = ("offset", *OF_RESPONSE)


class Roles(NamedTuple):
    """The arguments that have a value for each row: by a column's name, as values, or as a function of columns."""

    named: dict[str, str]
    given: dict[str, Any]
    computed: dict[str, Variable]

    @property
    def columns(self) -> tuple[str, ...]:
        return (*columns_used(list(self.computed.values())), *self.named.values())

    @property
    def of_response(self) -> tuple[str, ...]:
        return tuple(role for role in OF_RESPONSE if role in self.named or role in self.given or role in self.computed)

    def request(
        self, predictors: Sequence[Variable], responses: Sequence[Variable] = (), text: Sequence[str] = ()
    ) -> ChunkRequest:
        """`text` names the columns that a model knows as text, though a new file may hold only digits in them."""
        variables = [*responses, *predictors, *self.computed.values()]
        if not (variables or self.named or "upper" in self.given):  # a plain matrix, whose fit may take under 1 ms
            return ChunkRequest((), {}, {}, (), (), (), 0, {})
        categories = _columns_among([variable.expression for variable in variables if variable.as_category])
        computed_with: set[str] = set()
        numeric = {name for role, name in self.named.items() if role in ("precision", "trials", "offset")}
        for part in (part for variable in variables if variable.is_code for part in walk(variable.expression)):
            if isinstance(part, Transformed):
                computed_with |= _columns_among([part.operand])
            elif isinstance(part, Operation) and not tests_for_one_value(part):
                computed_with |= _columns_among(part.operands)
                numeric |= _columns_among(part.operands if part.operator in FUNCTIONS else ())
        labels = categories | {name for role, name in self.named.items() if role in GROUPINGS}
        if labels:
            others = [each for each in variables if not (each.as_category and isinstance(each.expression, Name))]
            labels -= {*columns_used(others), *(name for role, name in self.named.items() if role not in GROUPINGS)}
        calls = [variable.expression for variable in predictors if variable.is_code]
        request = ChunkRequest(
            columns_used(variables),
            self.named,
            {role: _computing(role, variable) for role, variable in self.computed.items()},
            {self.named["y"]} if "y" in self.named else _columns_among([each.expression for each in responses]),
            categories,
            computed_with,
            sum(len(call.transform.fields or "1") if isinstance(call, Transformed) else 1 for call in calls),
            {"text": text, "numbers": numeric, "labels": labels},
        )
        return self._with_open_ends(request, predictors, responses) if "upper" in self.of_response else request

    def _with_open_ends(
        self, request: ChunkRequest, predictors: Sequence[Variable], responses: Sequence[Variable]
    ) -> ChunkRequest:
        if len(responses) > 1:
            raise InputError("With upper=, the response must be one column: the lower end.")
        computed = self.computed | ({"y": _of_one_row("y", responses[0])} if responses else {})
        sources: dict[str, tuple[str, ...]] = {role: (name,) for role, name in self.named.items()}
        sources |= {role: columns_used([variable]) for role, variable in computed.items()}
        ends = {role: sources.pop(role, ()) for role in OPEN_ENDS}
        needed = set(ends["y"]).intersection(ends["upper"]).union(columns_used(predictors), *sources.values())
        computing = {role: _computing(role, variable) for role, variable in computed.items()}
        return request._replace(computed=computing, ends=ends, needed=needed)


def split_roles(roles: Mapping[str, object], feed: Feed, constants: Sequence[str]) -> Roles:
    """A text is a function only if no column has it as a name."""
    if is_censored(roles.get("y")):
        roles = _with_ends_apart(roles)
    if roles.get("event") is not None and roles.get("upper") is not None:
        raise InputError("event= and upper= both say which rows are censored. Leave out one of them.")
    named = {role: value for role, value in roles.items() if isinstance(value, str)}
    given = {role: value for role, value in roles.items() if value is not None and role not in named}
    for role, name in named.items() if feed.names is None else ():
        raise InputError(f"{role}={name!r} names a column, but X is an array. Pass its values.")
    if given and not is_lazy(getattr(feed, "data", None)):
        given = computed(given, beside="the data")
    functions = {}
    for role, text in named.items():
        if role not in _COMPUTABLE or text in feed.names_as_in([text]):
            continue
        if role == "event" and (code := _CODE.fullmatch(text)):
            value = code[2] if re.fullmatch(r"-?[\d.]+|(['\"]).*\1", code[2]) else repr(code[2])
            text = f"`{code[1].strip('`')}` == {value}"
        if _EXPRESSION.fullmatch(text):
            functions[role] = _of_one_row(role, parse_variable(text, constants))
        elif "(" in text:
            raise InputError(f"There is no column {text!r:.80}. Put arithmetic inside I(), as in I(2 * log(x)).")
    return Roles({role: name for role, name in named.items() if role not in functions}, given, functions)


def is_censored(y: object) -> bool:
    """Whether it is an `mp.Censored`."""
    return type(y).__name__ == "Censored"


def _with_ends_apart(roles: Mapping[str, Any]) -> dict[str, Any]:
    if roles.get("event") is not None or roles.get("upper") is not None:
        raise InputError("An mp.Censored already says which rows are censored. Leave out event= and upper=.")
    ends = {"y": roles["y"].lower, "upper": roles["y"].upper}
    if (index := roles["y"]._index) is not None:  # so that it is checked against the table's
        import pandas as pd

        ends = {role: pd.Series(values, index) for role, values in ends.items()}
    return {**roles, **ends}


def _of_one_row(role: str, variable: Variable) -> Variable:
    is_learned = any(isinstance(part, Transformed) for part in walk(variable.expression))
    if is_learned or (variable.as_category and role not in GROUPINGS):
        subject = {"offset": "An offset", "y": "With upper=, the response"}.get(role, f"{role}=")
        raise InputError(f"{subject} must follow from each row alone, as log(x) does; got {variable.name!r:.80}.")
    return variable


def _computing(role: str, variable: Variable) -> Callable[[Chunk], Column]:
    if role == "offset":
        return partial(numbers, variable.expression, states={}, user=role)
    return partial(evaluate, variable.expression, states={})


def _columns_among(expressions: Sequence[object]) -> set[str]:
    return {expression.column for expression in expressions if isinstance(expression, Name)}
