"""The commands that look at single columns: `fuse` and `info`."""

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
    combined_prior,
    number_or_column,
    prior_files,
    require_level,
)
from maxpost.cli.progress import progress
from maxpost.cli.showing import show_json, show_table
from maxpost.errors import InputError

if TYPE_CHECKING:
    from maxpost.information.survey import TableInformation
    from maxpost.tables.files import File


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
