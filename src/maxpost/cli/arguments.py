"""Arguments that several commands take, and their translation into the library's."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from typer import Argument, Option

from maxpost.errors import InputError

_FORMATS = "CSV, TSV, Excel, Parquet or JSON Lines, perhaps gzipped"

Data = Annotated[str, Argument(metavar="DATA", help=f"A file ({_FORMATS}), a quoted glob, or - for standard input.")]
Model = Annotated[str, Argument(metavar="MODEL", help="A file that --save wrote.")]
Column = Annotated[str, Argument(metavar="COLUMN", help="The column of values.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
Save = Annotated[str | None, Option(metavar="MODEL", help="Save the model to this JSON file.")]
Report = Annotated[str | None, Option(metavar="HTML", help="Write a report with pictures to this file.")]
Level = Annotated[float, Option(metavar="P", help="The coverage of the intervals.")]
Weights = Annotated[str | None, Option(metavar="COLUMN", help="How many rows each row counts for.")]
Precision = Annotated[str | None, Option(metavar="COLUMN", help="Divides a row's variance; adds no rows.")]
Trials = Annotated[str | None, Option(metavar="COLUMN", help="The trials behind a count of successes.")]
Offset = Annotated[str | None, Option(metavar="COLUMN", help="Added to the predictor; also 'log(COLUMN)'.")]
Event = Annotated[str | None, Option(metavar="COLUMN", help="No or 0 where a row is censored; also 'COLUMN == 2'.")]
Upper = Annotated[str | None, Option(metavar="COLUMN", help="A censored value's upper end; a gap is an open end.")]
Entry = Annotated[str | None, Option(metavar="COLUMN", help="The time before which a row could not be seen.")]
Strata = Annotated[str | None, Option(metavar="COLUMN", help="The sets of rows with a baseline of their own.")]
Priors = Annotated[
    list[str] | None,
    Option(
        "--prior",
        metavar="[TERM=]PRIOR",
        help="A law such as 'normal(0, 2.5)', 'laplace(0, 1)' or 'elastic_net(L1, L2)'; auto, "
        "jeffreys, flat, or an earlier MODEL.json. Repeat it for several terms; without TERM it covers the "
        "rest.",
    ),
]


def reading_options(
    sep: Annotated[str | None, Option(metavar="CHARACTER", help="Between cells, such as ';' or tab.")] = None,
    decimal: Annotated[str | None, Option(metavar="MARK", help="The decimal mark: '.' or ','.")] = None,
    thousands: Annotated[str | None, Option(metavar="MARK", help="The mark between groups of digits.")] = None,
    dayfirst: Annotated[
        bool | None, Option("--dayfirst/--no-dayfirst", help="Whether 01/02/2024 is the first of February.")
    ] = None,
    yearfirst: Annotated[bool, Option("--yearfirst", help="24/01/15 is in 2024.")] = False,
    encoding: Annotated[str | None, Option(metavar="NAME", help="If not UTF-8: cp1252, utf-16, ...")] = None,
    header_row: Annotated[int | None, Option(metavar="LINE", help="Where the column names are; 0 for none.")] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet.")] = None,
    categorical: Annotated[list[str] | None, Option(metavar="COLUMN", help="Read it as labels.")] = None,
    numeric: Annotated[list[str] | None, Option(metavar="COLUMN", help="Read it as numbers, also 007 or 5 kg.")] = None,
    dates: Annotated[list[str] | None, Option(metavar="COLUMN", help="Read it as dates, also 20240131.")] = None,
    na: Annotated[list[str] | None, Option(metavar="TEXT", help="This text means a missing value.")] = None,
    not_na: Annotated[list[str] | None, Option(metavar="TEXT", help="This text, such as NA, is a label.")] = None,
    skip_rows: Annotated[list[str] | None, Option(metavar="LINES", help="Leave out: 8, 8-12 or 8-.")] = None,
    keep_rows: Annotated[list[str] | None, Option(metavar="LINES", help="These are no notes or totals.")] = None,
    keep_last_row: Annotated[bool, Option("--keep-last-row", help="The last row is no total.")] = False,
) -> dict[str, Any]:
    """The options of `mp.File`, which every command that reads a file has."""
    return dict(locals())


# A term's name may hold "=", as I(x==1) does, and so may a prior's arguments, as in normal(mean=0, sd=1).
_NAMED_PRIOR = re.compile(r"(?P<term>.+)=(?P<prior>\s*[\w-]+\s*(?:\([^()]*\))?\s*|[^=]*\.json)", re.DOTALL)


def split_prior(text: str) -> tuple[str, str]:
    """The term, which is "*" where none is named, and the prior's own text."""
    named = None if os.path.isfile(text) else _NAMED_PRIOR.fullmatch(text)
    return (named["term"].strip(), named["prior"].strip()) if named else ("*", text)


def prior_files(texts: Sequence[str] | None) -> list[str]:
    return [prior for _, prior in map(split_prior, texts or ()) if _is_saved_model(prior)]


def combined_prior(texts: Sequence[str] | None) -> Any:
    """What `prior=` takes, from every --prior."""
    from maxpost.priors.parsing import parse_prior_text

    priors: dict[str, Any] = {}
    for term, prior in map(split_prior, texts or ()):
        if term in priors:
            whom = "all terms" if term == "*" else repr(term)
            raise InputError(f"--prior is given twice for {whom}. Name a term for each, as in --prior store=auto.")
        if _is_saved_model(prior):
            from maxpost.loading import load

            priors[term] = load(prior)
        else:
            priors[term] = parse_prior_text(prior)
    return priors.get("*") if set(priors) <= {"*"} else priors


def _is_saved_model(prior: str) -> bool:
    return prior.lower().endswith(".json")


def number_or_column(text: str | None, columns: Sequence[str]) -> Any:
    """The number that the text spells, unless a column has that name."""
    if text is not None and text not in columns:
        with suppress(ValueError):
            return float(text)
    return text


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"--level must lie between 0 and 1, such as 0.95; got {level:g}.")
