"""The commands that look at single columns: `dist`, `fuse` and `info`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import maxpost as mp
from maxpost.cli import results
from maxpost.cli.arguments import (
    Column,
    Json,
    Level,
    Report,
    Save,
    Weights,
    combined_prior,
    number_or_column,
    prior_files,
    require_level,
)
from maxpost.cli.progress import progress
from maxpost.cli.showing import show, show_json, show_table
from maxpost.errors import InputError

if TYPE_CHECKING:
    from maxpost.cli.values import Values
    from maxpost.information.survey import TableInformation
    from maxpost.tables.files import File

_KINDS = ("continuous", "discrete")


def _law_names() -> list[str]:
    from maxpost.laws import LAWS

    return [*LAWS, *_KINDS]


def dist(
    data: "File",
    column: Column,
    law: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            autocompletion=_law_names,
            help="normal, lognormal, student_t, laplace, logistic, gumbel, exponential, gamma, weibull, "
            "loglogistic, beta, bernoulli, poisson, negative_binomial. Repeat it, or give continuous or "
            "discrete, to rank several. By default all that suit are ranked.",
        ),
    ] = None,
    weights: Weights = None,
    censored: Annotated[
        str | None, Option(metavar="COLUMN[=VALUE]", help="True where the value is a lower bound.")
    ] = None,
    event: Annotated[str | None, Option(metavar="COLUMN[=VALUE]", help="The opposite: true where it is exact.")] = None,
    upper: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Each value lies above COLUMN and at most at this; empty is an open end."),
    ] = None,
    truncated_below: Annotated[float | None, Option(metavar="NUMBER", help="No smaller value could be seen.")] = None,
    truncated_above: Annotated[float | None, Option(metavar="NUMBER", help="No larger value could be seen.")] = None,
    fixed: Annotated[list[str] | None, Option(metavar="PARAMETER=NUMBER", help="Hold a parameter.")] = None,
    prior: Annotated[
        list[str] | None, Option(metavar="[PARAMETER=]PRIOR", help="Such as 'shape=gamma(2, 1)', or a MODEL.json.")
    ] = None,
    level: Level = 0.95,
    save: Save = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Fit a distribution to a column, or rank those that suit it.

    \b
    Examples:
      maxpost dist penguins.csv bill_length_mm
      maxpost dist fans.csv hours --law weibull --event failed --report fans.html
    """
    from maxpost.cli.values import Values
    from maxpost.tables.files import open_table

    require_level(level)
    laws = law or []
    is_one_law = len(laws) == 1 and laws[0] not in _KINDS
    if not is_one_law and (prior or fixed):
        raise InputError("--prior and --fixed are about one law's parameters. Name it with --law.")
    if sum(name is not None for name in (censored, event, upper)) > 1:
        raise InputError("--censored, --event and --upper are three ways to say one thing. Give one of them.")
    results.check_outputs({"--save": save, "--report": report}, data, prior_files(prior))
    stated = {"prior": combined_prior(prior), "fixed": _fixed(fixed or ())}
    with progress("Fitting"):
        values = Values(open_table(data), [column, upper, weights], flags=[censored, event])
        values.drop_missing(None if upper else column, weights, censored, event)
        if upper is not None:
            values.drop_empty(column, upper)
        if weights is not None:
            values.require(weights, values[weights] >= 0, "Weights count rows, so none may be negative.")
        options: dict[str, Any] = {"weights": values.get(weights)}
        if truncated_below is not None or truncated_above is not None:
            options["truncation"] = (truncated_below, truncated_above)
        ranking = None
        with values.naming_rows():
            sample = _sample(values, column, censored, event, upper)
            if not is_one_law:
                ranking = mp.rank_distributions(sample, laws[0] if len(laws) == 1 else laws or None, **options)
            estimate = mp.fit_distribution(
                sample, laws[0] if ranking is None else ranking.index[0], **options, **stated
            )
        results.write(estimate, save, report)
    if ranking is not None and as_json:
        show_json(estimate.to_dict() | {"ranking": ranking.to_dict("index")})
        return
    if ranking is not None:
        notes = ["Whole numbers are taken as counts. For measurements, pass --law continuous."]
        is_guessed = not laws and estimate.law.discrete
        results.show_ranking(f"Laws for {column} by AIC, best first", ranking, notes if is_guessed else ())
        show("")
    results.present(estimate, level, as_json=as_json)


def _sample(values: "Values", column: str, censored: str | None, event: str | None, upper: str | None) -> Any:
    import numpy as np

    if upper is not None:
        values.require(upper, ~(values[upper] < values[column]), f"It may not be less than {column!r}.")
        return mp.Censored(values[column], values[upper])
    if (flag := censored or event) is None:
        return values[column]
    is_exact = values[flag] == (censored is None)
    return mp.Censored(values[column], np.where(is_exact, values[column], np.inf))


def _fixed(texts: Sequence[str]) -> dict[str, float]:
    pairs = [text.partition("=") for text in texts]
    try:
        return {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        raise InputError("Write --fixed as PARAMETER=NUMBER, such as --fixed shape=1.5.") from None


def fuse(
    data: "File",
    column: Column,
    noise: Annotated[
        str | None,
        Option(
            metavar="NUMBER_OR_COLUMN",
            help="The standard deviation, or a law such as 'student_t(4, 0, 0.5)'. By default it is "
            "estimated from their spread.",
        ),
    ] = None,
    prior: Annotated[
        list[str] | None, Option("--prior", metavar="PRIOR", help="Such as 'normal(0, 2)', or an earlier MODEL.json.")
    ] = None,
    level: Level = 0.95,
    save: Save = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Combine readings of one quantity into its best estimate.

    \b
    Examples:
      maxpost fuse readings.csv length --noise 0.5 --prior "normal(10, 2)"
      maxpost fuse readings.csv length --noise error --save length.json
    """
    from maxpost.cli.values import Values
    from maxpost.priors.parsing import parse_prior_text
    from maxpost.tables.files import open_table

    require_level(level)
    results.check_outputs({"--save": save, "--report": report}, data, prior_files(prior))
    with progress("Fusing"):
        table = open_table(data)
        spread = number_or_column(noise, table.columns)
        if isinstance(spread, str) and spread not in table.columns and spread.endswith(")"):
            spread = parse_prior_text(spread)
        errors = spread if isinstance(spread, str) else None
        values = Values(table, [column, errors])
        values.drop_missing(column, errors)
        if errors is not None:
            values.require(errors, values[errors] > 0, "A standard deviation must be above 0.")
            spread = values[errors]
        estimate = mp.fuse(values[column], noise=spread, prior=combined_prior(prior))
        results.write(estimate, save, report)
    results.present(estimate, level, as_json=as_json)


def info(
    data: "File",
    target: Annotated[str | None, Argument(metavar="[COLUMN]", help="The column to tell about.")] = None,
    other: Annotated[str | None, Argument(metavar="[COLUMN]", help="The only other column to look at.")] = None,
    as_json: Json = False,
) -> None:
    """Print each column's entropy, and what it tells about another.

    \b
    Examples:
      maxpost info penguins.csv
      maxpost info penguins.csv species
      maxpost info penguins.csv species island
    """
    from maxpost.information.survey import survey
    from maxpost.tables.files import open_table

    if other is not None and other == target:
        raise InputError(f"Name two different columns, or only {target!r}.")
    with progress("Counting"):
        table = open_table(data)
        names = table.columns if target is None or other is None else (target, other)
        found = table.scan(lambda batches: survey(map(_without_zones, batches), target), names, surveyed=names)
    if as_json:
        show_json(found.to_dict())
    else:
        _show_survey(found)


def _without_zones(batch: Any) -> Any:
    """Times that a text file gives with their offsets are counted as the instants that they are."""
    for at, field in enumerate(batch.schema):
        if getattr(field.type, "names", None) == ["timestamp", "offset_minutes"]:
            batch = batch.set_column(at, field.name, batch.column(at).flatten()[0])
    return batch


def _show_survey(found: "TableInformation") -> None:
    from maxpost.information.units import nats_per_unit

    def bits(nats: float | None) -> str:
        return "" if nats is None else f"{nats / nats_per_unit(2):.4f}"

    facts = {"Rows": f"{found.rows:,}"}
    title, shown = "Entropy of each column, in bits", list(found.columns)
    if found.target is not None:
        title, shown = f"What each column tells about {found.target}, in bits", list(found.ranked())
        own = next(column for column in found.columns if column.name == found.target)
        facts["Entropy"] = f"{bits(own.entropy)} bits ({own.how})"
    cells = {"entropy": [bits(column.entropy) for column in shown]}
    if found.target is not None:
        cells["mutual information"] = [bits(column.mutual_information) for column in shown]
        cells["beyond chance"] = [bits(column.beyond_chance) for column in shown]
        cells["share"] = ["" if column.share is None else f"{column.share:.1%}" for column in shown]
    cells["missing"] = [f"{column.missing:,}" for column in shown]
    cells["counted as"] = [column.how for column in shown]
    show_table(title, [column.name for column in shown], cells, facts=facts, notes=found.notes)
