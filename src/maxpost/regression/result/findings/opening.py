"""A regression's findings, put together; and the picture of one column."""

from typing import Any

import numpy as np

from maxpost.errors import InputError
from maxpost.estimate.findings import parameter_findings
from maxpost.formula.encoder import Term
from maxpost.formula.inputs import Input
from maxpost.regression.result.findings.accuracy import accuracy
from maxpost.regression.result.findings.axes import axis_of
from maxpost.regression.result.findings.grouping import grouping_sentences
from maxpost.regression.result.findings.model import Model
from maxpost.regression.result.findings.panels import Dependence
from maxpost.regression.result.findings.statements import ALPHA, Statement, overall, statement
from maxpost.regression.result.findings.steps import Step, step_section, steps_of
from maxpost.report.records import Findings, Panel, Section
from maxpost.report.wording import counted, joined, name

_MOST_COLUMNS, _MOST_NAMED = 8, 40
_REPORTED_LEVELS, _PLOTTED_LEVELS = 12, 30


@np.errstate(all="ignore")
def findings(model: Model, columns: Any = None) -> Findings:
    fit, (chosen, rivals) = model.fit, _chosen(model, columns)
    steps, n_steps = steps_of(model)
    statements, panels = dict[str, Statement](), list[Panel]()
    for own in chosen:
        if surface := model.surface_of(own):
            statements[own.name] = _of_surface(model, own, *surface, statements)
        elif (own.levels or model.cases) and model.can_set(own.name):
            axis = axis_of(model, own, _REPORTED_LEVELS)
            statements[own.name] = statement(model, axis, rivals)
            panels.append(Dependence.of(model, axis).panel())
        else:
            statements[own.name] = _without_rows(model, own, steps, rivals)
    if statements:
        is_treatment = bool(chosen[0].levels or (panels and panels[0].x_levels))
        lead = statements.pop(_leader(chosen, statements, is_stated=is_treatment or columns is not None))
    elif model.can_set() and not model.measure.is_relative:
        lead = overall(model)
    else:
        plain = parameter_findings(fit)
        lead = Statement(plain.sentences[0], "unknown", tuple(plain.figures))
    predicted = accuracy(model)
    sentences = [lead.sentence, *_others(statements), *grouping_sentences(model)]
    if rivals > max(len(chosen), 1):
        sentences.append(f"Of {rivals:,} columns, these are the {len(chosen)} that stand out most.")
    sentences += [predicted.sentence] * bool(predicted.sentence and chosen)
    sections = [Section("Column by column", panels, _reading(model))] if panels else []
    sections += [*step_section(model, steps, n_steps), predicted.section]
    return Findings(sentences, lead.figures, lead.tables, _subject(model, chosen), _caveat(model, chosen), sections)


@np.errstate(all="ignore")
def column_panel(model: Model, column: object, by: object) -> Panel:
    own, other = _found(model, column), None if by is None else _found(model, by)
    is_of_levels = all(each.levels for each in (own, other) if each)
    if model.cases is None and not (is_of_levels and model.can_set(*(each.name for each in (own, other) if each))):
        raise InputError(
            "This picture needs rows, which a loaded, pickled or streamed fit does not hold. Pass some as data=."
        )
    return Dependence.of(model, axis_of(model, own, _PLOTTED_LEVELS), other).panel()


def _found(model: Model, column: object) -> Input:
    """A column that the model knows only through one step, as `d` in `C(month(d))`, stands for that."""
    own = model.inputs.find(column)
    steps = [each for each in model.inputs.steps_of([own.name]) if not each.follows]
    return steps[0] if len(steps) == 1 and not own.levels and not model.inputs.terms_of.get(own.name) else own


def _chosen(model: Model, columns: Any) -> tuple[list[Input], int]:
    """And how many they were picked from. A short formula keeps its order, since its writer chose that."""
    if columns is not None:
        names = list(columns) if isinstance(columns, list | tuple) or hasattr(columns, "tolist") else [columns]
        if not 0 < len(names) <= _MOST_NAMED:
            raise InputError(f"columns must name from 1 to {_MOST_NAMED} columns. Leave it out for the clearest.")
        return list({own.name: own for own in (_found(model, each) for each in names)}.values()), 1
    if len(model.subjects) > _MOST_COLUMNS:
        return model.clearest(_MOST_COLUMNS), len(model.subjects)
    formula = model.fit.formula or "."
    return model.subjects if all(
        each.name.strip("`") in formula or each.is_step for each in model.subjects
    ) else model.clearest(_MOST_COLUMNS), 1


def _leader(chosen: list[Input], statements: dict[str, Statement], *, is_stated: bool) -> str:
    """A first column with levels is mostly the treatment, and leads whatever it shows. Else a clear one does."""
    clear = (column for column, each in statements.items() if each.verdict == "clear")
    return chosen[0].name if is_stated else next(clear, chosen[0].name)


def _of_surface(model: Model, own: Input, term: Term, others: list[str], earlier: dict[str, Statement]) -> Statement:
    """Moving one column of a `te` alone would leave the region that the data cover, so the surface speaks for both."""
    p = min(model.fit._smooths()[curve.name].p for curve in term.curves) * len(term.curves)
    if p >= ALPHA:
        return Statement(f"The {model.measure.axis} shows no clear change with {name(own.name)}.", "unclear")
    columns = joined([name(each) for each in (own.name, *others)])
    sentence = (
        f"The {model.measure.axis} {'clearly ' * (p >= 0)}changes with {columns} together, as drawn under “Smooths”."
    )
    return Statement("" if earlier.keys() & others else sentence, "clear" if p >= 0 else "unknown")


def _without_rows(model: Model, own: Input, steps: list[Step], rivals: int) -> Statement:
    """From its clearest coefficient, or its smooth's test."""
    if found := [step for step in steps if step.column == own.name]:
        statements = [step.statement(rivals * len(found)) for step in found]
        best = next((each for each in statements if each.verdict == "clear"), statements[0])
        return best._replace(figures=tuple(figure for each in statements[:4] for figure in each.figures))
    terms, smooths = model.fit._predictor.encoder.terms, model.fit._smooths()
    curves = [curve for number in model.inputs.terms_of.get(own.name, ()) if terms for curve in terms[number].curves]
    noun, column = model.measure.axis, name(own.name)
    if curves and (p := min(smooths[curve.name].p for curve in curves)) >= 0:
        if p * rivals * len(curves) < ALPHA:
            return Statement(f"The {noun} clearly changes with {column}, as drawn under “Smooths”.", "clear")
        return Statement(f"The {noun} shows no clear change with {column}.", "unclear")
    return Statement(f"No single number sums up what {column} does, and its picture needs the rows.", "unknown")


def _others(statements: dict[str, Statement]) -> list[str]:
    sentences = [
        each.sentence for each in statements.values() if each.sentence and each.verdict in ("clear", "unknown")
    ]
    for verdict, opening in (
        ("borderline", "The evidence is borderline for"),
        ("unclear", "Nothing clear was found for"),
    ):
        if names := [name(column) for column, each in statements.items() if each.verdict == verdict]:
            sentences.append(f"{opening} {joined(names)}.")
    return sentences


def _subject(model: Model, chosen: list[Input]) -> str:
    response = model.measure.response
    if not chosen:
        return response
    if len(model.subjects) > 3:
        return f"{response}, by {counted(len(model.subjects), 'column')}"
    return f"{response}, by {joined([name(each.name) for each in model.subjects or chosen])}"


def _reading(model: Model) -> str:
    if len(model.subjects) < 2:
        return ""
    if model.cases is None:
        return "Each picture sets one column, and weights the levels of the others equally."
    return (
        "Each picture sets one column, and leaves the others as they are in the rows. The data are shown as they came, "
        "so they part from the model where columns move together."
    )


def _caveat(model: Model, chosen: list[Input]) -> str:
    fit = model.fit
    parts = [
        f"From {counted(fit.rows, 'row')}" + f", after leaving out {fit.dropped:,} with gaps" * bool(fit.dropped) + "."
    ]
    parts.append(model.measure.meaning)
    if len(model.subjects) > 1 and model.cases is not None:
        parts.append("Each comparison holds the other columns as they are, and averages over the rows.")
    elif len(model.subjects) > 1 and model.can_set(chosen[0].name):
        parts.append("Each comparison weights the levels of the other columns equally.")
    if fit._covariance is None:
        parts.append("The fit has no errors, so nothing here says how much could be chance.")
    elif chosen:
        parts.append(
            "“Clear” means that chance alone would do as much less than one time in 20. "
            "What is not clear may still matter."
        )
    parts += ["Only a column that was assigned at random shows a cause."] * bool(chosen)
    return " ".join(filter(None, parts))
