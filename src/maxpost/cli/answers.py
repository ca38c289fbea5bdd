"""The tables that follow a summary: the answers to `--anova`, `--effects`, `--quantile` and the like."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from maxpost.cli.showing import show, show_table
from maxpost.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# More levels have over 190 pairs, which nobody reads on a screen.
_MOST_CONTRASTED = 20
_STATISTICS = {"F": "F", "Wald": "Wald's chi-square", "likelihood ratio": "the likelihood ratio"}


class Answer(NamedTuple):
    """`key` is its place in the JSON, where several answers with one key are one list."""

    key: str
    title: str
    table: pd.DataFrame
    notes: Sequence[str] = ()


def of_regression(
    fit: Any,
    rows: Any,
    level: float,
    *,
    anova: bool,
    effects: bool,
    ratios: bool,
    means: Sequence[str],
    by: Sequence[str],
) -> Iterator[Answer]:
    """`rows` are the file's, for what the fit did not keep: a stream's rows, and the columns that it did not use."""
    from maxpost.cli.predictions import meaning
    from maxpost.formula.inputs import Inputs

    if by and not (effects or means):
        raise InputError("--by splits --effects or --means. Add one of them.")
    holds_rows = fit._refittable is not None
    if anova:
        table = fit.anova(method="auto" if holds_rows else "wald")
        yield Answer("anova", f"Tests of each term (type II), by {_STATISTICS[table.columns.name]}", table)
    if ratios:
        table = fit.table(level, ratios=True)
        title = table.columns.name.capitalize().replace("atio", "atios", 1)
        yield Answer("ratios", title, table.filter(["estimate", "lower", "upper", "p"]))
    if not (effects or means):
        return
    inputs, response = Inputs.of(fit._predictor.encoder), meaning(fit, "mean") or fit._predictor.encoder.response
    is_foreign = any(inputs.aliases.get(name, name) not in inputs.by_name for name in by)
    asked = {"by": list(by), "level": level, "data": None if holds_rows and not is_foreign else rows}
    if effects:
        yield Answer("effects", f"Average effects on {response}", fit.effects(**asked))
    for column in means:
        table = fit.means(column, **asked)
        note = "Other categories count equally, and numbers are at their means." * (len(inputs.by_name) > 1 + len(by))
        yield Answer("means", f"Means of {response}, by {column}", table, [note] if note else ())
        if 1 < (count := table.index.unique(len(by)).size) <= _MOST_CONTRASTED:
            notes = ["The limits and p-values hold for all the pairs at once, by Tukey's method."] * (count > 2)
            yield Answer("contrasts", "Their differences", fit.contrasts(column, **asked), notes)


def of_law(
    fit: Any, level: float, quantiles: Sequence[float], times: Sequence[float], periods: Sequence[float]
) -> Iterator[Answer]:
    if quantiles:
        yield Answer("quantile", "Quantiles", fit.quantile(quantiles, level))
    if times:
        yield Answer("survival", "The chance of a value above x", fit.survival(times, level))
    if periods:
        yield Answer("return_level", "The value that one row in each period exceeds", fit.return_level(periods, level))


def as_json(fit: Any, answers: Sequence[Answer], **further: Any) -> dict[str, Any]:
    """The saved model, with a record for each row of each table. Its `row` has the labels, by their columns' names."""
    from maxpost.estimate.document import extended

    found: dict[str, list[dict[str, Any]]] = {}
    for key, _, table, _ in answers:
        for labels, numbers in zip(_labels(table), table.to_dict("records"), strict=True):
            row = {name or "term": label for name, label in zip(table.index.names, labels, strict=True)}
            found.setdefault(key, []).append({"row": row, **numbers})
    return extended(fit.to_dict(), found | further)


def show_answer(answer: Answer, level: float) -> None:
    from maxpost.estimate.summaries import cells

    table = answer.table
    names = [", ".join(f"{each:g}" if isinstance(each, float) else str(each) for each in own) for own in _labels(table)]
    heading = ", ".join(filter(None, table.index.names))
    columns = cells({str(name): values.to_numpy() for name, values in table.items()}, level)
    show_table(answer.title, names, columns, heading=heading, notes=answer.notes)


def show_after(answers: Sequence[Answer], level: float) -> None:
    for answer in answers:
        show("")
        show_answer(answer, level)


def _labels(table: pd.DataFrame) -> list[tuple[Any, ...]]:
    return [each if table.index.nlevels > 1 else (each,) for each in table.index.tolist()]
