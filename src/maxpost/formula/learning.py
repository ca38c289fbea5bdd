"""From the arguments of a fit to its rows."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from maxpost.designs.sources import Blocks
from maxpost.errors import InputError, listed, warn
from maxpost.formula import limits
from maxpost.formula.coding import choose_codings
from maxpost.formula.encoder import Encoder, Learned, encode_all
from maxpost.formula.evaluation import States
from maxpost.formula.expressions import Variable, constants_beside, written
from maxpost.formula.further import PREDICTORS, Submodel, beside_matrix, with_further
from maxpost.formula.identifiers import with_identifiers
from maxpost.formula.layout import CodedBar, CodedGroup, CodedTerm, Layout, TermFactor
from maxpost.formula.levels import Levels, ordered_levels
from maxpost.formula.parsing import Formula, Product, formula_of_columns, parse_formula
from maxpost.formula.requests import split_roles
from maxpost.formula.responses import Response, ResponseRule
from maxpost.formula.smooths.learning import (
    FEWEST_VALUES,
    Plan,
    chunk_reader,
    first_sizes,
    for_bounded_response,
    learn_smooths,
    omitted_kinds,
    plans_for,
)
from maxpost.formula.smooths.terms import LINE
from maxpost.formula.survey import (
    Survey,
    learn_states,
    take_survey,
    transforms_in,
    warn_of_values_as_text,
)
from maxpost.tables.chunks import Chunk
from maxpost.tables.containers import as_table, is_series
from maxpost.tables.feeds import Held, open_feed

__all__ = ["Learned", "ResponseRule", "learn"]

# In days, months, hours and weeks.
_CALENDAR_PERIODS = (7, 12, 24, 52, 365, 365.25, 366)
_PREDICTOR_ORDER = list(PREDICTORS.values())
_NO_FORMULA = Formula((), (), (), True)


def learn(
    first: Any,
    second: Any,
    *,
    intercept: bool,
    extras: Mapping[str, object],
    rule: ResponseRule,
    further: Mapping[str, object] | None = None,
    every_level: Callable[[str], bool],
    pooled_by_name: Mapping[str, bool] | None = None,
    lent_levels: Mapping[str, tuple[Any, ...]] | None = None,
    tied_levels: Callable[[str], tuple[str, ...] | None] = lambda _: None,
) -> Learned:
    """Read (formula, table) or (X, y), learn its levels and transforms, and encode it.

    `extras` has the other roles, such as weights: None, a column's name, values or one number.
    `further` has the formulas of other predictors than the mean's, by their option.
    `every_level` says, by a categorical term's name, whether it gets a column for every level.
    `pooled_by_name` is as `with_identifiers` takes it.
    `lent_levels`, by a variable's name, get columns too, though no row may have them.
    So do all the declared levels of a variable for which `tied_levels` gives labels, even none, and those labels.
    A plain matrix is neither copied nor searched for NaN.
    """
    text = first if _is_formula(first, second) else None
    if second is None:
        raise InputError("Pass a formula and a table, or X and y.")
    if text is None and isinstance(second, str) and "~" in second:
        raise InputError("The formula comes first, then the table.")
    table, by_role = (first, {"y": second, **extras}) if text is None else (second, extras)
    feed = open_feed(table, needs_names=text is not None)
    constants = constants_beside(feed.names or ())
    roles = split_roles(by_role, feed, constants)
    reserved = (*roles.columns, *feed.index_columns)
    if text is not None:
        formula = parse_formula(text, tuple(feed.names or ()), reserved, feed.any_case)
        response = Response(" + ".join(variable.name for variable in formula.responses), formula.responses)
    else:
        formula = _NO_FORMULA
        if feed.names is not None:
            formula = formula_of_columns(name for name in feed.names_as_in(reserved) if name not in reserved)
        name = roles.named.get("y") or getattr(second, "name", None)
        response = Response(name if name and isinstance(name, str) and is_series(second) else "y")
    submodels = [Submodel("mean", text, (bool(intercept) and formula.intercept) or rule.kind == "ordered")]
    if further and feed.names is None:
        submodels += beside_matrix(further, feed.width)
    elif further:
        formula, others = with_further(formula, further, tuple(feed.names or ()), reserved)
        submodels += others
    if further and rule.absorbs_intercept:
        raise InputError(
            f"{next(iter(further))}= needs a law for each row, and this likelihood only compares rows with each "
            "other. Leave it out, or change the family."
        )
    intercepts = {each.predictor: each.intercept or rule.absorbs_intercept for each in submodels}
    variables = formula.responses + formula.variables

    def surveyed(held: Held) -> tuple[Encoder, Survey]:
        states = {}
        if calls := transforms_in(variables):
            take_survey(held.chunks, (), None, rule.kind, {})  # refuses data without rows
            states = learn_states(held.chunks, calls)
        survey = take_survey(held.chunks, formula.variables, response, rule.kind, states)
        typed = with_identifiers(formula, held.chunks, survey, pooled_by_name) if pooled_by_name else formula
        if typed is not formula:
            survey = take_survey(held.chunks, typed.variables, response, rule.kind, states)
        for place, variable in enumerate(formula.variables):
            survey.add_unused(place, (lent_levels or {}).get(variable.name, ()))
            if survey.levels[place] and (labels := tied_levels(variable.name)) is not None:
                survey.add_declared(place, variable.name, variable.order or labels)
        plain, plans = _planned(typed, survey, held.chunks, states)
        layout = feed.width if feed.names is None else _layout(plain, survey, intercepts, every_level)
        if plans and isinstance(layout, Layout):
            if _can_lie_on_a_bound(rule, survey):
                plans = {key: for_bounded_response(plan) for key, plan in plans.items()}
            classes = max(len(survey.levels["y"] or ()) - 1, survey.y_width - 1, 1)
            layout = _with_smooths(layout, plans, classes, held.chunks, states)
        if isinstance(layout, Layout) and any(len(bar.grouping) > 1 for bar in formula.bars):
            layout = layout.with_cells(*held.chunks.total(partial(layout.cells_in, states)))
        extra_columns = {role: column for role, column in extras.items() if isinstance(column, str)}
        outcome = _settled(response, survey, rule, second)
        if of_response := roles.of_response:
            strata = survey.levels.get("strata")
            outcome = outcome._replace(roles=of_response, strata=ordered_levels(strata, "strata") if strata else None)
        intercept, several = any(intercepts.values()), tuple(submodels) if further else ()
        intercept &= not rule.absorbs_intercept
        encoder = Encoder(intercept, outcome, layout, text, extra_columns, states, survey.times, constants, several)
        _check_size(encoder, survey, in_memory=held.alone)
        has_columns = encoder.n_columns if feed.names is None else encoder.groups or encoder.fixed_names
        if not (has_columns or rule.absorbs_intercept):
            raise InputError("The model has no coefficients. Add a column or an intercept.")
        for each, columns in zip(several, encoder.columns_by_submodel if several else (), strict=True):
            if not columns:
                raise InputError(f"The {each.option} formula has no coefficients. Add a column or an intercept.")
        return encoder, survey

    return encode_all(feed, roles.request(formula.variables, formula.responses), roles.given, rule, surveyed)


def _is_formula(first: Any, second: Any) -> bool:
    """Text is a file's path where a response follows it."""
    if not isinstance(first, str) or (first.startswith("~/") and first.count("~") == 1):
        return False
    return "~" in first or not (isinstance(second, str | list | np.ndarray) or is_series(second))


def _layout(
    formula: Formula, survey: Survey, intercepts: Mapping[str, bool], every_level: Callable[[str], bool]
) -> Layout:
    factors = []
    for place, variable in enumerate(formula.variables):
        found = survey.levels[place]
        levels = None if found is None else ordered_levels(found, variable.name, variable, survey.orders_of(place))
        factors.append(TermFactor(variable, levels))
    naming = Layout(tuple(factors), ())
    in_full = [
        any(factors[place].levels for place in term) and every_level(naming.name_of(term)) for term in formula.terms
    ]
    for term, pooled in zip(formula.terms, in_full, strict=True):
        if len(term) > 1 or pooled or factors[term[0]].variable.as_category:
            continue
        variable, levels = factors[term[0]].variable, factors[term[0]].levels or ()
        if len(levels) == survey.n_rows > limits.LONE_LEVELS and not survey.weighted:
            raise InputError(
                f"Column {variable.name!r} has another value in each of its {len(levels):,} rows, so it looks like an "
                f"identifier. Leave it out, as in 'y ~ . - {written(variable)}'. For an effect of each row, write "
                f"C({written(variable)})."
            )
        if levels and isinstance(levels[0], str):
            rows = np.inf if survey.weighted else survey.n_rows
            warn_of_values_as_text(variable, levels, term[0] in survey.plain_text, rows)
    spans = [factor.spans_intercept for factor in factors]
    codings = []
    for predictor, intercept in intercepts.items():
        own = [place for place, term in enumerate(formula.terms) if naming.predictor_of(term) == predictor]
        codings += choose_codings([formula.terms[at] for at in own], spans, [in_full[at] for at in own], intercept)
    return Layout(tuple(factors), tuple(map(CodedTerm, formula.terms, codings, in_full)), _groups(formula, spans))


def _planned(
    formula: Formula, survey: Survey, chunks: Blocks[Chunk], states: States
) -> tuple[Formula, dict[tuple[str, Product], Plan]]:
    """The formula with the columns that `s(.)` takes as they stand, and the other smooths by name and factors."""
    if not formula.smooths:
        return formula, {}
    numeric = []
    for call, places in formula.smooths:
        labelled = [each for each, at in zip(call.operands, places, strict=False) if survey.levels[at] is not None]
        if not labelled:
            numeric.append((call, places))
        elif not call.is_optional:
            name = written(labelled[0])
            raise InputError(
                f"{call.name} needs numbers, but {labelled[0].name!r} is a category. Write {name} or (1 | {name}) for "
                f"its effects, or s(x, by={name}) for a curve in each level."
            )
    found = plans_for([call for call, _ in numeric], chunks, states) if numeric else []
    for plan in found:
        _warn_of_period_in_days(plan, survey)
    plans = {
        (call.name, places): plan
        for (call, places), plan in zip(numeric, found, strict=True)
        if not call.is_optional or plan.n_values[0] >= FEWEST_VALUES
    }
    plain = (places[:1] for call, places in formula.smooths if (call.name, places) not in plans)
    terms = sorted(dict.fromkeys((*formula.terms, *plain)), key=len)
    terms.sort(key=lambda term: _PREDICTOR_ORDER.index(formula.variables[term[0]].predictor))
    return replace(formula, terms=tuple(terms)), plans


def _warn_of_period_in_days(plan: Plan, survey: Survey) -> None:
    """A date is a number of years, and a period of 7 or 365 is seldom meant so."""
    for operand, axis in zip(plan.call.operands, plan.axes, strict=True):
        held, length = survey.times.get(operand.name), axis.high - axis.low
        if axis.is_cyclic and held and held.kind == "date" and np.isclose(length, _CALENDAR_PERIODS).any():
            name = written(operand)
            warn(
                f"A date is a number of years, so the cycle of {plan.call.name} takes {length:g} years. For the "
                f"seasons write s({name}, period=1), for the week s(weekday({name}), period=7), and for the day "
                f"s(hour({name}), period=24)."
            )


def _can_lie_on_a_bound(rule: ResponseRule, survey: Survey) -> bool:
    """Classes do, and so do the families that allow 0 and nothing below it."""
    if survey.levels["y"] or survey.y_width or (rule.kind == "infer" and survey.y_zero_one):
        return True
    return rule.invalid is not None and rule.invalid(np.array([-1.0, 0.0]), None).tolist() == [True, False]


def _with_smooths(
    layout: Layout, plans: dict[tuple[str, Product], Plan], classes: int, chunks: Blocks[Chunk], states: States
) -> Layout:
    """They follow the other terms, the simplest first, and each leaves out what is spanned before it."""
    spanned: dict[str, set[frozenset[tuple[str, int]]]] = defaultdict(set)
    for term in (term for term in layout.coded_terms if not term.every_level):
        lines = frozenset((layout.factors[at].variable.name, LINE) for at in term.factors)
        spanned[layout.predictor_of(term.factors)].add(lines)
    factors, ready = [], []
    for (_, places), plan in sorted(plans.items(), key=lambda item: len(item[0][1])):
        levels = layout.factors[places[-1]].levels
        remedy = "For a line in each level, write (1 + x | g)."
        limits.enforce(len(levels or ()), limits.CURVES, f"The number of curves in {plan.call.name}", remedy)
        omitted = omitted_kinds(plan, (levels and len(levels)) or None, spanned[layout.predictor_of(places)])
        factors.append(places)
        ready.append(plan._replace(omitted=omitted))
    sizes = first_sizes(ready, classes)
    count = classes * sum(len(plan.omitted) * prod(own) for plan, own in zip(ready, sizes, strict=True))
    limits.enforce(count, limits.SMOOTH_COLUMNS, "The smooths' number of coefficients", "Use fewer, or a smaller k.")
    read = chunk_reader([plan.call for plan in ready], [plan.axes for plan in ready], states)
    smooths = learn_smooths(ready, sizes, chunks, read)
    for smooth in (smooth for smooth in smooths if not smooth.width):
        raise InputError(f"{smooth.call.name} adds nothing to the terms beside it. Leave it out.")
    terms = (CodedTerm(places, (), False, smooth) for places, smooth in zip(factors, smooths, strict=True))
    return replace(layout, coded_terms=(*layout.coded_terms, *terms))


def _groups(formula: Formula, spans_intercept: list[bool]) -> tuple[CodedGroup, ...]:
    """The bars, gathered by their grouping."""
    groups: dict[frozenset[int], CodedGroup] = {}
    for bar in formula.bars:
        in_full = [False] * len(bar.terms)
        codings = choose_codings(bar.terms, spans_intercept, in_full, bar.intercept)
        coded = CodedBar(bar.intercept, tuple(map(CodedTerm, bar.terms, codings, in_full)), bar.correlated)
        group = groups.get(key := frozenset(bar.grouping), CodedGroup(bar.grouping, ()))
        groups[key] = group._replace(bars=(*group.bars, coded))
    return tuple(groups.values())


def _check_size(encoder: Encoder, survey: Survey, *, in_memory: bool) -> None:
    n_rows, classes = survey.n_rows, len(encoder.labels or encoder.classes or ())
    if encoder.labels and not survey.weighted and classes > max(limits.LONE_CLASSES, 0.9 * n_rows):
        raise InputError(
            f"The response {encoder.response!r} has {classes:,} different values in {n_rows:,} rows, so it "
            "looks like an identifier or a measurement, and not like classes. Choose another column, or "
            "another family."
        )
    if classes > 2:
        what = f"The number of coefficients, {encoder.n_columns:,} columns for each of {classes:,} classes,"
        limits.enforce(classes * encoder.n_columns, limits.COEFFICIENTS, what, "Use fewer of either.")
    if in_memory and isinstance(encoder.layout, Layout):
        width = encoder.layout.computed_width
        what = f"The number of computed values, {width:,} for each of {n_rows:,} rows,"
        limits.enforce(width * n_rows, limits.COMPUTED_VALUES, what, "Use fewer interactions or knots.")


def _in_order(response: Response, variable: Variable | None, orders: list[tuple[Any, ...]]) -> Response:
    """The alphabet is no order of classes. `orders` are those that the containers declare."""
    labels, name = response.labels or (), response.name
    what = f"The number of ordered classes in the response {name!r}"
    limits.enforce(len(labels), limits.ORDERED_CLASSES, what, "Round it, or treat it as a measurement.")
    declared = (variable and variable.order) or [level for order in sorted(orders, key=repr) for level in order]
    if variable is not None and variable.reference is not None:
        raise InputError(f"Ordered classes have no reference. In {name}, list them all as levels=[…], lowest first.")
    if isinstance(labels[0], str) and not declared:
        column = name.removeprefix("C(").removesuffix(")") if variable and variable.as_category else name
        column = column if variable is None or variable.as_category else written(variable)
        raise InputError(
            f"The response {name!r} is text, and nothing says in which order {listed(labels)} come. List them from the "
            f"lowest, as in C({column}, levels=[…]), or pass an ordered pandas Categorical or a Polars Enum."
        )
    seen = Levels(labels, name)
    return response._replace(
        empty=tuple(dict.fromkeys(each for each in declared if seen.written_as(each) not in labels))
    )


def _settled(response: Response, survey: Survey, rule: ResponseRule, y: Any) -> Response:
    """The response with its labels, or the classes of its columns."""
    if found := survey.levels["y"]:
        response.check_count(len(found))
        variable = response.variables[0] if response.variables else None
        labels = ordered_levels(found, response.name, variable, survey.orders_of("y"))
        if rule.kind == "ordered":
            return _in_order(response._replace(labels=labels), variable, survey.orders_of("y"))
        if variable is not None and variable.reference is not None:
            reference = Levels(labels, response.name).written_as(variable.reference)
            labels = tuple(sorted(labels, key=lambda label: label != reference))
        return response._replace(labels=labels)
    if not survey.y_width:
        return response._replace(zero_one=survey.y_zero_one)
    if rule.kind in ("number", "binary", "ordered"):
        raise InputError(
            f"The response {response.name!r} has {survey.y_width} columns, which only softmax takes. "
            "Write a sum as I(a + b), and give successes out of a total with trials=."
        )
    response.check_count(survey.y_width)
    classes: Any = [variable.name for variable in response.variables]
    if not classes:
        table = None if is_series(y) else as_table(y)
        classes = range(survey.y_width) if table is None else table.names
    if list(classes) == [str(place) for place in range(survey.y_width)]:
        classes = range(survey.y_width)
    return response._replace(classes=tuple(classes))
