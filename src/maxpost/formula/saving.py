"""An encoder as plain JSON. Terms are saved expanded, so a later release need not parse a formula alike."""

from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import InputError
from maxpost.formula import limits
from maxpost.formula.cells import Cells
from maxpost.formula.encoder import Encoder
from maxpost.formula.expressions import CONSTANTS, Variable, column_variable, parse_variable
from maxpost.formula.further import PREDICTORS, Submodel
from maxpost.formula.layout import CodedBar, CodedGroup, CodedTerm, Layout, TermFactor
from maxpost.formula.responses import Response
from maxpost.formula.smooths.calls import parse_smooth
from maxpost.formula.smooths.splines import Axis, Grid, Spline
from maxpost.formula.smooths.terms import Smooth
from maxpost.formula.survey import transforms_in
from maxpost.tables.chunks import CLUSTERS, NUMERIC, OF_RESPONSE
from maxpost.tables.times import CLOCK, DURATION, OWN_OFFSETS, TimeType, zone_named

_ROLES = {*NUMERIC, *OF_RESPONSE, *CLUSTERS}


def encoder_to_dict(encoder: Encoder) -> dict[str, Any]:
    outcome, layout = encoder.outcome, encoder.layout
    state: dict[str, Any] = {
        "formula": encoder.formula,
        "intercept": encoder.intercept,
        "response": {
            "name": outcome.name,
            "variables": [_variable_to_dict(variable) for variable in outcome.variables],
            "labels": outcome.labels and list(outcome.labels),
            "classes": outcome.classes and list(outcome.classes),
            "roles": list(outcome.roles),
            "strata": outcome.strata and list(outcome.strata),
        },
        "extra_columns": dict(encoder.extra_columns),
        "transforms": {
            text: {name: list(values) for name, values in state.items()} for text, state in encoder.states.items()
        },
    }
    state |= {"times": {name: held._asdict() | {"offsets": list(held.offsets)} for name, held in encoder.times.items()}}
    state |= {"constants": list(encoder.constants)}
    state |= {"submodels": [each._asdict() | {"repeats": list(each.repeats)} for each in encoder.submodels]}
    if isinstance(layout, int):
        return state | {"width": layout}
    factors = [
        _variable_to_dict(factor.variable)
        | {"levels": factor.levels and list(factor.levels), "predictor": factor.variable.predictor}
        for factor in layout.factors
    ]
    terms, groups = list(map(_term_to_dict, layout.coded_terms)), list(map(_group_to_dict, layout.coded_groups))
    return state | {"factors": factors, "terms": terms, "groups": groups}


def _term_to_dict(term: CodedTerm) -> dict[str, Any]:
    codings = [list(map(list, run)) for run in term.codings]
    entries = {"factors": list(term.factors), "codings": codings, "every_level": term.every_level}
    return entries | {"smooth": _smooth_to_dict(term.smooth)} if term.smooth else entries


def _smooth_to_dict(smooth: Smooth) -> dict[str, Any]:
    margins = [
        {
            "range": [each.grid.axis.low, each.grid.axis.high],
            "breaks": each.grid.axis.breaks and [own.tolist() for own in each.grid.axis.breaks],
            "knots": each.grid.knots.tolist(),
            "values": each.values.ravel().tolist(),
            "roughness": each.roughness.tolist(),
        }
        for each in smooth.margins
    ]
    omitted = [sorted(map(list, kinds)) for kinds in smooth.omitted]
    return {"call": smooth.call.name, "margins": margins, "means": smooth.means.ravel().tolist(), "omitted": omitted}


def _group_to_dict(group: CodedGroup) -> dict[str, Any]:
    bars = [bar._asdict() | {"terms": list(map(_term_to_dict, bar.terms))} for bar in group.bars]
    return {"factors": list(group.factors), "bars": bars, "cells": group.cells and group.cells.places.tolist()}


def encoder_from_dict(state: Any) -> Encoder:
    """Every expression passes the allow-list again."""
    try:
        return _encoder(state)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"The saved description of the columns is damaged: {reason}.") from None


def _encoder(state: Any) -> Encoder:
    saved, constants = state["response"], tuple(_typed(state.get("constants", []), list))
    _require(set(constants) <= CONSTANTS.keys(), "a constant is unknown")
    outcome = Response(
        _typed(saved["name"], str),
        tuple(_variable(variable, constants) for variable in _typed(saved["variables"], list)),
        _levels(saved["labels"]),
        _levels(saved["classes"]),
        roles=tuple(_typed(saved.get("roles", []), list)),
        strata=_levels(saved.get("strata")),
    )
    _require(set(outcome.roles) <= set(OF_RESPONSE), "the response has an unknown role")
    outcome.check_count(len(outcome.labels or outcome.classes or ()))
    variables = list(outcome.variables)
    layout: Layout | int
    if "width" in state:
        layout = _typed(state["width"], int)
        _require(0 <= state["width"] < 2**31 and not variables, "the width is out of range")
    else:
        groups = _typed(state.get("groups", []), list)
        after_bars = {place for group in groups for place in group["factors"]}
        saved_factors = enumerate(_typed(state["factors"], list))
        factors = tuple(_factor(factor, constants, place in after_bars) for place, factor in saved_factors)
        terms = tuple(_term(term, factors) for term in _typed(state["terms"], list))
        layout = Layout(factors, terms, tuple(_group(group, factors) for group in groups))
        variables += [factor.variable for factor in factors]
    states = {}
    for call in transforms_in(variables):
        learnt = state["transforms"][call.text]
        states[call.text] = {name: [float(_typed(n, float, int)) for n in learnt[name]] for name in learnt}
        sizes = {name: len(values) for name, values in learnt.items() if all(map(isfinite, values))}
        _require(sizes == call.transform.state_sizes, f"the state of {call.text} is incomplete")
        knots = learnt.get("knots", [0, 1])
        _require(knots == sorted(knots) and knots[0] < knots[-1], f"the knots of {call.text} are out of order")
    extra_columns = {role: _typed(name, str) for role, name in state["extra_columns"].items()}
    _require(extra_columns.keys() <= _ROLES, "an extra column has an unknown role")
    formula = _typed(state["formula"], str, type(None))
    times = {name: _time_type(held) for name, held in state.get("times", {}).items()}
    intercept, submodels = _typed(state["intercept"], bool), _submodels(state)
    predictors = {"", *(each.predictor for each in submodels)}
    _require(all(each.predictor in predictors for each in variables), "a factor belongs to no formula")
    encoder = Encoder(intercept, outcome, layout, formula, extra_columns, states, times, constants, submodels)
    _require(not submodels or all(encoder.columns_by_submodel), "a formula has no columns")
    return encoder


def _submodels(state: Any) -> tuple[Submodel, ...]:
    submodels = []
    for saved in _typed(state.get("submodels", []), list):
        repeats = [_typed(column, int) for column in saved["repeats"]]
        is_inside = all(0 <= column < state.get("width", 0) for column in repeats)
        _require(is_inside and repeats == sorted(set(repeats)), "a formula repeats unknown columns")
        text, intercept = _typed(saved["formula"], str, type(None)), _typed(saved["intercept"], bool)
        submodels.append(Submodel(saved["option"], text, intercept, tuple(repeats)))
    if submodels:
        predictors = [each.predictor for each in submodels]
        in_order = [each for each in dict.fromkeys(PREDICTORS.values()) if each in predictors or not each]
        _require(len(predictors) > 1 and predictors == in_order, "the formulas are out of order")
        _require(any(each.intercept for each in submodels) == state["intercept"], "the intercepts disagree")
    return tuple(submodels)


def _time_type(saved: Any) -> TimeType:
    zone, period = (_typed(saved[key], str, type(None)) for key in ("zone", "period"))
    held = TimeType(saved["kind"], zone, period, tuple(_typed(each, int) for each in saved.get("offsets", ())))
    _require(all(abs(minutes) < 24 * 60 for minutes in held.offsets), "an offset from UTC is a day or more")
    _require(held.kind == "date" or held in (DURATION, CLOCK), "a column's kind of time is unknown")
    if held.zone not in (None, OWN_OFFSETS):
        zone_named(str(held.zone))
    if held.period is not None:
        import pandas as pd

        pd.PeriodDtype(held.period)
    return held


def _variable_to_dict(variable: Variable) -> dict[str, Any]:
    return {"expression" if variable.is_code else "column": variable.name}


def _variable(saved: Any, constants: tuple[str, ...]) -> Variable:
    if "expression" in saved:
        return parse_variable(_typed(saved["expression"], str), constants)
    return column_variable(_typed(saved["column"], str))


def _factor(saved: Any, constants: tuple[str, ...], is_grouping: bool) -> TermFactor:
    variable, levels = _variable(saved, constants), _levels(saved["levels"])
    variable = replace(variable, predictor=_typed(saved.get("predictor", ""), str))
    if is_grouping:
        _require(bool(levels), f"{variable.name} has no levels")
        variable = replace(variable, as_category=True)
    _require(not variable.is_code or variable.as_category == bool(levels), f"{variable.name} has wrong levels")
    factor, base = TermFactor(variable, levels), variable.reference
    _require(base is None or factor.known.written_as(base) in factor.known.index, f"{variable.name} lacks its base")
    return factor


def _group(saved: Any, factors: tuple[TermFactor, ...]) -> CodedGroup:
    places, cells, bars = _places(saved, factors), None, []
    if len(places) > 1:
        rows = [np.array([_typed(level, int) for level in row], np.intp) for row in saved["cells"]]
        cells = Cells.among([factors[place].width(False) for place in places], rows)
        _require(cells.places.size > 0 and np.array_equal(cells.places, rows), "a grouping's levels are out of order")
    for bar in _typed(saved["bars"], list):
        terms = tuple(_term(term, factors) for term in _typed(bar["terms"], list))
        bars.append(CodedBar(_typed(bar["intercept"], bool), terms, _typed(bar["correlated"], bool)))
    return CodedGroup(places, tuple(bars), cells)


def _places(saved: Any, factors: tuple[TermFactor, ...]) -> tuple[int, ...]:
    places = tuple(_typed(place, int) for place in saved["factors"])
    _require(0 < len(places) <= limits.FACTORS_IN_A_TERM, "a term has too few or too many factors")
    _require(all(0 <= place < len(factors) for place in places), "a term has an unknown factor")
    return places


def _term(saved: Any, factors: tuple[TermFactor, ...]) -> CodedTerm:
    places = _places(saved, factors)
    codings = tuple(tuple((_typed(at, int), _typed(cut, bool)) for at, cut in run) for run in saved["codings"])
    for run in codings:
        fits = all(at in places and (factors[at].spans_intercept or not cut) for at, cut in run)
        _require(fits and 0 < len(run) <= len(places), "a term's columns do not match its factors")
    every_level = _typed(saved["every_level"], bool)
    _require(not every_level or len(codings) == 1, "a term's columns do not match its factors")
    if "smooth" not in saved:
        return CodedTerm(places, codings, every_level)
    _require(not codings, "a term's columns do not match its factors")
    return CodedTerm(places, (), False, _smooth(saved["smooth"], [factors[place] for place in places]))


def _smooth(saved: Any, factors: list[TermFactor]) -> Smooth:
    call = parse_smooth(_typed(saved["call"], str), ())
    fits = [each.name for each in call.variables] == [each.variable.name for each in factors]
    _require(fits and not any(each.levels for each in factors[: len(call.operands)]), f"{call.name} has wrong factors")
    margins = []
    for entries, period in zip(_typed(saved["margins"], list), call.periods, strict=True):
        (low, high), knots, values, roughness = (
            _finite(entries[key]) for key in ("range", "knots", "values", "roughness")
        )
        axis = Axis(low, high, period is not None)
        if entries["breaks"] is not None:
            points, heights = map(_finite, _typed(entries["breaks"], list))
            _require(len(points) == len(heights) > 1, f"the gaps of {call.name} are incomplete")
            _require(bool((np.diff([points, heights]) > 0).all()), f"the gaps of {call.name} are out of order")
            axis = axis._replace(breaks=(points, heights))
        grid, n_straight = Grid(axis, knots), 1 if period else 2
        is_ordered = low < high and grid.size > 1 and (np.diff(knots) > 0).all()
        _require(bool(is_ordered), f"the knots of {call.name} are out of order")
        is_complete = np.array_equal(np.sign(roughness), np.arange(grid.size) >= n_straight)
        _require(is_complete, f"the roughness of {call.name} is incomplete")
        margins.append(Spline(grid, values.reshape(grid.size, grid.size), roughness))
    omitted = tuple(frozenset(tuple(_typed(kind, list)) for kind in kinds) for kinds in _typed(saved["omitted"], list))
    _require(len(omitted) == factors[-1].width(False), f"{call.name} lacks a level's curve")
    return Smooth(call, tuple(margins), _finite(saved["means"]).reshape([each.grid.size for each in margins]), omitted)


def _finite(saved: Any) -> Array:
    values = np.array([_typed(number, float, int) for number in _typed(saved, list)], float)
    _require(bool(np.isfinite(values).all()), "a smooth holds a number that is not finite")
    return values


def _levels(saved: Any) -> tuple[Any, ...] | None:
    if saved is None:
        return None
    kinds = set(map(type, _typed(saved, list)))
    _require(bool(kinds) and (kinds == {str} or kinds <= {int, float, bool}), "levels must be text or numbers")
    _require(len(set(saved)) == len(saved), "a level is repeated")
    return tuple(saved)


def _typed(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError(f"{value!r:.40} is not of type {kinds[0].__name__}")
    return value


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)
