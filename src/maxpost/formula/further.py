"""Formulas for a law's other parameters, such as `zero="~ x"`. Each has columns of its own in the one design."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from maxpost.errors import InputError
from maxpost.formula.expressions import Name, columns_used, written
from maxpost.formula.parsing import Formula, Product, formula_of_columns, parse_formula

PREDICTORS = {"mean": "", "zero": "zero", "hurdle": "zero", "scale": "scale"}
"""By the argument of `fit`, what comes before the names of its terms. They are in the order of the predictors."""


class Submodel(NamedTuple):
    """One of the formulas of a model that has several. Only the design's intercept is shared among them.

    Attributes:
        option: A key of `PREDICTORS`.
        repeats: Beside a plain matrix, which of its columns the design has once more for this formula.
    """

    option: str
    formula: str | None
    intercept: bool
    repeats: tuple[int, ...] = ()

    @property
    def predictor(self) -> str:
        return PREDICTORS[self.option]


def prefixed(predictor: str, name: str) -> str:
    return f"{predictor}:{name}" if predictor else name


def with_further(
    formula: Formula, further: Mapping[str, object], columns: Sequence[str], reserved: Sequence[str]
) -> tuple[Formula, list[Submodel]]:
    """One formula with the terms of all. Each has its own copy of a variable, which names its predictor."""
    submodels = []
    groupings = [formula.variables[place] for bar in formula.bars for place in bar.grouping]
    for option, text in further.items():
        own = _parsed(option, text, formula, columns, (*reserved, *columns_used(groupings)))
        submodels.append(Submodel(option, str(text).strip(), own.intercept))
        formula = _joined(formula, own, PREDICTORS[option])
    return formula, submodels


def beside_matrix(further: Mapping[str, object], width: int) -> list[Submodel]:
    submodels, places = [], {f"x{place}": place for place in range(width)}
    for option, text in further.items():
        own = _parsed(option, text, formula_of_columns(()), tuple(places), ())
        expressions = [each.expression for each in own.variables if not each.is_code]
        if own.bars or own.smooths or max(map(len, own.terms), default=1) > 1 or len(expressions) < len(own.variables):
            raise InputError(
                f"Beside an array, {option}= can only choose among its columns, as in '~ 1', '~ .' or '~ x0 + x2'. "
                "For other terms, pass a table."
            )
        chosen = sorted(places[each.column] for each in expressions if isinstance(each, Name))
        submodels.append(Submodel(option, str(text).strip(), own.intercept, tuple(chosen)))
    return submodels


def _parsed(option: str, text: object, main: Formula, columns: Sequence[str], reserved: Sequence[str]) -> Formula:
    if not isinstance(text, str) or not text.lstrip().startswith("~") or not text.strip()[1:]:
        raise InputError(
            f"{option}= takes a formula without a left side, such as '~ x + g', or '~ 1' for the same in every row; "
            f"got {text!r:.80}."
        )
    response = " + ".join(map(written, main.responses))
    if not response:  # it comes beside the table
        response = "y"
        while response in columns:
            response += "_"
        columns = (*columns, response)
    try:
        return parse_formula(f"{response} {text}", tuple(columns), tuple(reserved), False)
    except InputError as error:
        raise InputError(f"In {option}={text!r:.80}: {error}") from None


def _joined(formula: Formula, own: Formula, predictor: str) -> Formula:
    def moved(*terms: Product) -> tuple[Product, ...]:
        return tuple(tuple(place + len(formula.variables) for place in term) for term in terms)

    return replace(
        formula,
        variables=(*formula.variables, *(replace(each, predictor=predictor) for each in own.variables)),
        terms=(*formula.terms, *moved(*own.terms)),
        bars=(
            *formula.bars,
            *(bar._replace(grouping=moved(bar.grouping)[0], terms=moved(*bar.terms)) for bar in own.bars),
        ),
        smooths=(*formula.smooths, *((call, moved(places)[0]) for call, places in own.smooths)),
    )
