"""The commands of regression and classification, and `compare`."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import maxpost as mp
from maxpost.cli import answers, results
from maxpost.cli.arguments import (
    Entry,
    Event,
    Json,
    Level,
    Model,
    Offset,
    Precision,
    Priors,
    Report,
    Save,
    Strata,
    Trials,
    Upper,
    Weights,
    combined_prior,
    number_or_column,
    prior_files,
    require_level,
)
from maxpost.cli.progress import progress
from maxpost.cli.showing import show, show_json
from maxpost.errors import InputError, unknown, warn

if TYPE_CHECKING:
    from maxpost.tables.feeds.files import FileFeed
    from maxpost.tables.files import File

_FAMILIES: tuple[str, ...] = ("gaussian", "student_t", "binomial", "quasibinomial", "beta", "softmax", "ordinal")
_FAMILIES += ("poisson", "quasipoisson", "negative_binomial", "gamma", "inverse_gaussian", "tweedie")
_FAMILIES += ("weibull", "lognormal", "loglogistic", "exponential", "cox")
_KINDS = ("mean", "observation", "none", "zero", "base", "scale")
_LINKS = ("logit", "probit", "cloglog", "log", "identity", "inverse")
_MEASURES = {"accuracy": "Accuracy", "auc": "AUC", "brier": "Brier score"}
_MEASURES |= {"rmse": "RMSE", "r2": "R2", "concordance": "Concordance"}

_Output = Annotated[
    str | None, Option("--output", "-o", metavar="FILE", help="A .csv, .tsv, .xlsx, .parquet or .jsonl file to write.")
]
_Verbatim = Annotated[
    bool, Option("--verbatim", help="Put no apostrophe before CSV cells that a spreadsheet would run.")
]
_JsonLines = Annotated[bool, Option("--json", help="Write JSON Lines.")]


def _one_of(names: tuple[str, ...], remark: str) -> Any:
    return Option(metavar="NAME", help=f"{', '.join(names)}. {remark}", autocompletion=lambda: list(names))


def _further(meaning: str) -> Any:
    return Option(metavar="FORMULA", help=f'Such as "~ x", for {meaning}.')


def fit(
    data: "File",
    formula: Annotated[str, Argument(metavar="FORMULA", help='Such as "y ~ x + log(z) + group", in quotes.')],
    family: Annotated[
        str | None,
        _one_of(_FAMILIES, "By default binomial for two labels or 0 and 1, softmax for more, else gaussian."),
    ] = None,
    link: Annotated[str | None, _one_of(_LINKS, "By default the family's usual one.")] = None,
    prior: Priors = None,
    weights: Weights = None,
    precision: Precision = None,
    trials: Trials = None,
    offset: Offset = None,
    event: Event = None,
    upper: Upper = None,
    entry: Entry = None,
    strata: Strata = None,
    zero: Annotated[str | None, _further("the logit of a structural zero")] = None,
    hurdle: Annotated[str | None, _further("the logit of any zero")] = None,
    scale: Annotated[str | None, _further("the log of the sd, theta, phi or dispersion")] = None,
    cluster: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Cluster the errors by it. Twice, or a,b, for two ways.")
    ] = None,
    cov: Annotated[str, _one_of(("model", "robust", "HC0", "none"), "The kind of errors; robust is HC3.")] = "model",
    dispersion: Annotated[float | None, Option(metavar="NUMBER", help="The noise variance, if known.")] = None,
    theta: Annotated[float | None, Option(metavar="NUMBER", help="The negative binomial's, if known.")] = None,
    power: Annotated[float | None, Option(metavar="NUMBER", help="The tweedie variance's, if known.")] = None,
    df: Annotated[float | None, Option(metavar="NUMBER", help="Those of student_t noise, if known.")] = None,
    reml: Annotated[bool, Option(help="Whether a gaussian fit learns its scales by REML.")] = True,
    intercept: Annotated[bool, Option(help="Whether the model has an intercept.")] = True,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Fit on this Dask cluster.")] = None,
    anova: Annotated[bool, Option("--anova", help="Also test each term as a whole.")] = False,
    ratios: Annotated[bool, Option("--ratios", help="Also give odds, rate, hazard or time ratios.")] = False,
    effects: Annotated[
        bool, Option("--effects", help="Also give each column's average effect on the response.")
    ] = False,
    means: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Also give the mean at each level, and their differences.")
    ] = None,
    by: Annotated[list[str] | None, Option(metavar="COLUMN", help="Split --effects and --means by it.")] = None,
    level: Level = 0.95,
    save: Save = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Fit a regression or a classifier, and print its summary.

    \b
    Examples:
      maxpost fit penguins.csv "body_mass_g ~ flipper_length_mm + species"
      maxpost fit penguins.csv "species ~ bill_length_mm + bill_depth_mm" --prior auto --save species.json
      maxpost fit "data/*.parquet" "n ~ age + town" --family poisson --offset "log(years)" --prior town=auto
      maxpost fit trial.csv "score ~ visit + (1 + visit | patient)"
      maxpost fit test.csv "bought ~ variant" --means variant --ratios --report test.html
    """
    require_level(level)
    if "~" not in formula and formula.lower().endswith((".csv", ".parquet", ".xlsx", ".tsv", ".gz", ".jsonl")):
        raise InputError('DATA comes first and FORMULA second, as in: maxpost fit data.csv "y ~ x".')
    results.check_outputs({"--save": save, "--report": report}, data, prior_files(prior))
    options: dict[str, Any] = {"family": family, "link": link, "prior": combined_prior(prior), "intercept": intercept}
    options |= {"cov": None if cov.lower() == "none" else cov}
    options |= {"dispersion": dispersion, "theta": theta, "power": power, "df": df, "reml": reml}
    options |= {"zero": zero, "hurdle": hurdle, "scale": scale}
    with progress("Fitting"), ExitStack() as connections:
        if scheduler is None:
            table: Any = _opened(data)
        else:
            from maxpost.cli.cluster import on_cluster

            table = connections.enter_context(on_cluster(data, scheduler))
        options |= _row_options(table, weights=weights, precision=precision, trials=trials, offset=offset)
        options |= _row_options(table, event=event, upper=upper, entry=entry, strata=strata)
        estimate = mp.fit(formula, table, cluster=_clusters(cluster, table), **options)
        flags = {"anova": anova, "effects": effects, "ratios": ratios}
        asked = list(answers.of_regression(estimate, table, level, means=means or (), by=by or (), **flags))
        results.write(estimate, save, report)
    results.present(estimate, level, asked, as_json=as_json)


def predict(
    model: Model,
    data: "File",
    output: _Output = None,
    kind: Annotated[str, _one_of(_KINDS, "What the interval covers. The last three are parts of a model.")] = "mean",
    quantile: Annotated[
        list[float] | None, Option(metavar="P", help="Give this quantile, such as 0.5, and not the mean. Repeatable.")
    ] = None,
    survival: Annotated[
        list[float] | None, Option(metavar="T", help="Give the chance to outlast T, and not the mean. Repeatable.")
    ] = None,
    level: Level = 0.95,
    precision: Precision = None,
    trials: Trials = None,
    offset: Offset = None,
    groups: Annotated[bool, Option(help="Without them, every row is of a new level.")] = True,
    verbatim: _Verbatim = False,
    as_json: _JsonLines = False,
) -> None:
    """Add the prediction and its interval to each row.

    The rows, the columns and the text of the cells stay as they are. The new columns are estimate, lower and
    upper; a softmax model adds these for each class, and most_probable. Where the estimate is a probability or
    a transformed response, a last column repeats it under that name, such as P(status=stayed).

    \b
    Examples:
      maxpost predict mass.json new.csv
      maxpost predict mass.json new.xlsx --kind observation --level 0.9 -o predicted.xlsx
      maxpost predict pumps.json new.csv --quantile 0.5 --survival 1000 --survival 5000
    """
    from maxpost.cli.passing import input_rows
    from maxpost.cli.predictions import beside_input, curves, meaning
    from maxpost.cli.writers import choose_writer, write_rows

    require_level(level)
    output = None if output in ("-", "/dev/stdout") else output
    estimate = _regression(model, "predict")
    results.check_outputs({"-o": output}, data, [model])
    with progress("Predicting"):
        table = _opened(data)
        writer = choose_writer(output, table.file, as_json=as_json, verbatim=verbatim)
        options = _row_options(table, precision=precision, trials=trials, offset=offset) | {"groups": groups}
        cells, has_limits = input_rows(table.file, typed=writer.is_typed), _gives_intervals(estimate, kind)
        if quantile or survival:
            if kind not in ("mean", "none") or precision or trials:
                raise InputError(f"--quantile and --survival take no --kind {kind}, --precision or --trials.")
            points = {"quantile": quantile, "survival": survival}
            rows = beside_input(cells, curves(estimate, table, points, level, has_limits, options), None)
        else:
            options |= {"level": level if has_limits else None, "kind": "mean" if kind == "none" else kind}
            rows = beside_input(cells, estimate.predict_chunks(table, **options), meaning(estimate, kind))
        deliver = write_rows(rows, writer, output)
    deliver()


def groups(
    model: Model, output: _Output = None, level: Level = 0.95, verbatim: _Verbatim = False, as_json: _JsonLines = False
) -> None:
    """List the effects of every level of a model's groups, with their limits.

    \b
    Example:
      maxpost groups schools.json -o schools.xlsx
    """
    from maxpost.cli.predictions import levels_of
    from maxpost.cli.writers import choose_writer, write_rows

    require_level(level)
    output, estimate = None if output in ("-", "/dev/stdout") else output, _regression(model, "groups")
    if not estimate.groups:
        raise InputError(f'{model} has no groups. Fit it with a term such as "(1 | school)".')
    results.check_outputs({"-o": output}, None, [model])
    write_rows(levels_of(estimate, level), choose_writer(output, None, as_json=as_json, verbatim=verbatim), output)()


def score(
    model: Model,
    data: "File",
    weights: Weights = None,
    precision: Precision = None,
    trials: Trials = None,
    offset: Offset = None,
    event: Event = None,
    upper: Upper = None,
    entry: Entry = None,
    strata: Strata = None,
    as_json: Json = False,
) -> None:
    """Print how well a model predicts other data: its cross-entropy, and its accuracy or its error.

    \b
    Example:
      maxpost score mass.json held_out.csv
    """
    from maxpost.information.units import nats_per_unit
    from maxpost.report.numbers import number

    estimate = _regression(model, "score")
    with progress("Scoring"):
        table = _opened(data)
        options = _row_options(table, weights=weights, precision=precision, trials=trials, offset=offset)
        options |= _row_options(table, event=event, upper=upper, entry=entry, strata=strata)
        measures = estimate.evaluate(table, **options).to_dict()
    if as_json:
        show_json(measures | {"unit": "nats"})
        return
    losses = {"Cross-entropy": measures.pop("cross_entropy"), "On the fitted data": estimate.cross_entropy}
    for label, value in (losses | {"Intercept alone": measures.pop("baseline_cross_entropy")}).items():
        show(f"{label:<20}{number(value, 6)} nats ({number(value / nats_per_unit(2), 6)} bits)")
    for name, value in measures.items():
        show(f"{_MEASURES[name]:<20}{number(value, 6)}")


def update(
    model: Model,
    data: "File",
    save: Annotated[str, Option(metavar="NEW", help="Save the updated model to this JSON file.")],
    weights: Weights = None,
    precision: Precision = None,
    trials: Trials = None,
    offset: Offset = None,
    event: Event = None,
    upper: Upper = None,
    entry: Entry = None,
    strata: Strata = None,
    level: Level = 0.95,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Fit new rows, with a saved model's posterior as the prior.

    \b
    Example:
      maxpost update january.json february.csv --save february.json
    """
    require_level(level)
    earlier = _regression(model, "update")
    results.check_outputs({"--save": save, "--report": report}, data, [model])
    with progress("Updating"):
        table = _opened(data)
        options = _row_options(table, weights=weights, precision=precision, trials=trials, offset=offset)
        options |= _row_options(table, event=event, upper=upper, entry=entry, strata=strata)
        estimate = earlier.update(table, **options)
        results.write(estimate, save, report)
    results.present(estimate, level, as_json=as_json)


def compare(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Files that --save wrote.")], as_json: Json = False
) -> None:
    """Rank saved models of the same observations by AIC, and test each that is nested in the next.

    \b
    Example:
      maxpost compare small.json large.json
    """
    ranking = mp.compare({path: mp.load(path) for path in models})
    if as_json:
        show_json(ranking.to_dict("index"))
    else:
        results.show_ranking("Models by AIC, best first", ranking)


def _gives_intervals(estimate: Any, kind: str) -> bool:
    """A model without a covariance still predicts."""
    if kind not in _KINDS:
        raise unknown("kind", kind, _KINDS)
    try:
        return kind != "none" and estimate._root("The covariance") is not None
    except InputError as reason:
        warn(f"The predictions have no intervals. {reason}")
        return False


def _regression(path: str, command: str) -> Any:
    estimate = mp.load(path)
    if estimate.kind != "regression":
        advice = f" To build on it, give --prior {path} to dist or fuse." if command == "update" else ""
        raise InputError(f"{command} needs a model from maxpost fit, but {path} is a {estimate.kind} model.{advice}")
    return estimate


def _opened(data: "File") -> "FileFeed":
    from maxpost.tables.feeds.files import FileFeed

    return FileFeed(data)


def _clusters(given: list[str] | None, table: "FileFeed") -> list[str] | None:
    """A comma parts two columns, unless it is in a column's name."""
    parts = [[text] if text in (table.names or ()) else map(str.strip, text.split(",")) for text in given or ()]
    names = [name for own in parts for name in own]
    if len(names) > 2:
        raise InputError(f"--cluster takes one or two columns; got {len(names)}.")
    return names or None


def _row_options(table: "FileFeed", **given: str | None) -> dict[str, Any]:
    """Those that were given, each as a column's name or as one number for all rows."""
    return {name: number_or_column(text, table.names) for name, text in given.items() if text is not None}
