"""The command `dist`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import maxpost as mp
from maxpost.cli import answers, results
from maxpost.cli.arguments import (
    Column,
    Json,
    Level,
    Report,
    Save,
    Weights,
    combined_prior,
    prior_files,
    require_level,
)
from maxpost.cli.progress import progress
from maxpost.cli.showing import show, show_json
from maxpost.errors import Error, InputError

if TYPE_CHECKING:
    import pandas as pd

    from maxpost.cli.values import Values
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
            "loglogistic, beta, bernoulli, poisson, negative_binomial, gev, generalised_pareto, pareto, or one of "
            "SciPy's, as scipy.skewnorm. Repeat it, or give continuous or discrete, to rank several. "
            "By default all that suit are ranked.",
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
    threshold: Annotated[
        float | None, Option(metavar="NUMBER", help="Fit a generalised_pareto or pareto law to the values above it.")
    ] = None,
    fixed: Annotated[list[str] | None, Option(metavar="PARAMETER=NUMBER", help="Hold a parameter.")] = None,
    prior: Annotated[
        list[str] | None, Option(metavar="[PARAMETER=]PRIOR", help="Such as 'shape=gamma(2, 1)', or a MODEL.json.")
    ] = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Fit the law to each of its levels apart.")] = None,
    quantile: Annotated[
        list[float] | None, Option(metavar="P", help="Also give this quantile, such as 0.99. Repeatable.")
    ] = None,
    survival: Annotated[
        list[float] | None, Option(metavar="T", help="Also give the chance of a value above T. Repeatable.")
    ] = None,
    return_level: Annotated[
        list[float] | None,
        Option(metavar="ROWS", help="Also give the value that one row in so many exceeds. Repeatable."),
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
      maxpost dist fans.csv hours --law weibull --event failed --by maker --quantile 0.1 --survival 5000
      maxpost dist river.csv yearly_peak --law gev --return-level 100
    """
    from maxpost.cli.values import Values
    from maxpost.tables.files import open_table

    require_level(level)
    laws = law or []
    is_one_law = len(laws) == 1 and laws[0] not in _KINDS
    if not is_one_law and (prior or fixed or threshold is not None):
        raise InputError("--prior, --fixed and --threshold are about one law's parameters. Name it with --law.")
    if sum(name is not None for name in (censored, event, upper)) > 1:
        raise InputError("--censored, --event and --upper are three ways to say one thing. Give one of them.")
    if by is not None and (save or report):
        raise InputError(
            "--by gives a fit for each level, and --save and --report take one. Use --json, or one regression, as in: "
            'maxpost fit DATA "COLUMN ~ GROUP" --family weibull --scale "~ GROUP".'
        )
    results.check_outputs({"--save": save, "--report": report}, data, prior_files(prior))
    stated = {"prior": combined_prior(prior), "fixed": _fixed(fixed or ()), "threshold": threshold}
    with progress("Fitting"):
        values = Values(open_table(data), [column, upper, weights], flags=[censored, event], by=by)
        values.drop_missing(None if upper else column, weights, censored, event)
        if upper is not None:
            values.drop_empty(column, upper)
        if weights is not None:
            values.require(weights, values[weights] >= 0, "Weights count rows, so none may be negative.")
        window = None if truncated_below is None and truncated_above is None else (truncated_below, truncated_above)
        parts = {None: values} if by is None else values.by_level()

        def rows(part: Values) -> dict[str, Any]:
            sample = _sample(part, column, censored, event, upper)
            return {"x": sample, "weights": part.get(weights), "truncation": window}

        ranking, fits, asked = None, {}, {}
        if not is_one_law:
            with values.naming_rows():
                ranking = mp.rank_distributions(laws=laws[0] if len(laws) == 1 else laws or None, **rows(values))
        if ranking is not None and by is not None:  # all the rows together have shown which laws can suit
            rankings = []
            for label, part in parts.items():
                with _naming(part, by, label):
                    kind = "discrete" if _is_discrete(ranking.index[0]) else "continuous"
                    rankings.append(mp.rank_distributions(laws=laws if len(laws) > 1 else kind, **rows(part)))
            ranking = _summed(rankings)
        chosen = laws[0] if ranking is None else ranking.index[0]
        for label, part in parts.items():
            with _naming(part, by, label):
                fits[label] = mp.fit_distribution(law=chosen, **rows(part), **stated)
                asked[label] = list(
                    answers.of_law(fits[label], level, quantile or (), survival or (), return_level or ())
                )
        if by is None:
            results.write(fits[None], save, report)
    if as_json:
        ranked = {} if ranking is None else {"ranking": ranking.to_dict("index")}
        if by is None:
            show_json(answers.as_json(fits[None], asked[None], **ranked))
        else:
            show_json(
                {"by": by, "levels": {key: answers.as_json(fit, asked[key]) for key, fit in fits.items()}, **ranked}
            )
        return
    if ranking is not None:
        notes = ["Whole numbers are taken as counts. For measurements, pass --law continuous."]
        notes = notes if not laws and _is_discrete(chosen) else []
        notes += [f"Each law is fitted to every level of {by} apart, and the figures are sums."] * (by is not None)
        results.show_ranking(f"Laws for {column} by AIC, best first", ranking, notes)
        show("")
    if by is None:
        results.present(fits[None], level, asked[None], as_json=False)
    else:
        _show_by_level(fits, asked, f"{column}, by {by}", by, level)


def _is_discrete(law: str) -> bool:
    from maxpost.laws import LAWS

    return law in LAWS and LAWS[law].discrete


@contextmanager
def _naming(part: "Values", by: str | None, label: object) -> Iterator[None]:
    """An error says which rows of the file it is about."""
    try:
        with part.naming_rows():
            yield
    except Error as error:
        raise error if by is None else type(error)(f"Where {by!r} is {label!r}: {error}") from None


def _summed(rankings: "Sequence[pd.DataFrame]") -> "pd.DataFrame":
    """Of the laws that every level has."""
    from maxpost.estimate.comparison import akaike_weights

    first, *others = (each[["loglik", "aic", "bic"]] for each in rankings)
    if (total := sum(others, first).dropna().sort_values("aic", kind="stable")).empty:
        raise InputError("No law can be fitted to every level. Name one with --law to see why.")
    return total.assign(weight=akaike_weights(total["aic"].to_numpy()))


def _show_by_level(
    fits: Mapping[Any, Any], asked: Mapping[Any, list[answers.Answer]], subject: str, by: str, level: float
) -> None:
    import pandas as pd

    from maxpost.report.numbers import count
    from maxpost.report.records import Legend

    summaries = {label: fit._summary(level) for label, fit in fits.items()}
    notes = ["Rows: " + ", ".join(f"{count(fit.n)} {label}" for label, fit in fits.items()) + "."]
    notes += [
        f"{label}: {note}" for label, own in summaries.items() for note in own.notes if not isinstance(note, Legend)
    ]
    table = pd.concat({label: fit.table(level) for label, fit in fits.items()}, names=[by, None])
    answers.show_answer(answers.Answer("", f"{next(iter(summaries.values())).title} of {subject}", table, notes), level)
    alike = zip(*asked.values(), strict=True)
    joined = [
        own[0]._replace(table=pd.concat([each.table for each in own], keys=list(asked), names=[by])) for own in alike
    ]
    answers.show_after(joined, level)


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
