"""From an estimate to the facts of its summary."""

import re
from collections import defaultdict

import numpy as np

from maxpost.arrays import Array, IntArray, checked_level
from maxpost.estimate.conflict import WARNING_LEVEL
from maxpost.estimate.record import MOST_ROWS, EstimateRecord, stated_priors
from maxpost.priors.assignment import key_text
from maxpost.priors.forms import Prior
from maxpost.priors.terms import Jeffreys
from maxpost.report.numbers import MISSING, count, number, pvalue, resolving_digits
from maxpost.report.records import Legend, Summary, Table
from maxpost.report.text import printable

_FIRST_ROWS, _LAST_ROWS = 20, 10
_MOST_PRIORS, _MOST_NAMES = 6, 3


def summarise(estimate: EstimateRecord, level: float = 0.95) -> Summary:
    description, table = estimate._description(), columns(estimate, level)
    listed = estimate._listed
    shown = listed[_shown_rows(estimate._values[estimate._named[listed]])]
    names = [estimate.names[row] for row in shown]
    texts = cells({heading: column[estimate._named[shown]] for heading, column in table.items()}, level)
    if len(listed) > MOST_ROWS and len(shown) == _FIRST_ROWS + _LAST_ROWS:
        for column in (names, *texts.values()):
            column.insert(_FIRST_ROWS, "..." if column is names else "")
    return Summary(
        title=description.title,
        facts={**description.facts, "Prior": description.facts.get("Prior") or prior_text(estimate._prior())},
        tables=[Table("", names, texts), *description.tables],
        measures={**description.measures, **_measures(estimate)},
        notes=[*estimate.notes, *description.notes, *_notes(estimate, table, len(shown))],
    )


def one_line(estimate: EstimateRecord) -> str:
    """A short description that costs no pass over the data."""
    values = estimate._estimates[estimate._named[:6]]
    pairs = [f"{name}={value:.4g}" for name, value in zip(estimate.names[:6], values, strict=True)]
    rest = f" and {len(estimate.names) - 6:,} more" if len(estimate.names) > 6 else ""
    return printable(f"<{estimate.kind} estimate: {', '.join(pairs)}{rest}>")


def columns(estimate: EstimateRecord, level: float) -> dict[str, Array]:
    checked_level(level)
    table = {"estimate": estimate._estimates}
    if estimate._covariance is not None:
        table["se"] = estimate._covariance().se
        table["lower"], table["upper"] = estimate._limits(level).T
        if (degrees := estimate._degrees()) is not None:
            table["df"] = degrees
        if (tested := estimate._tested()) is not None:
            statistic = estimate._values / np.where(tested & (table["se"] > 0), table["se"], np.nan)
            is_normal = np.isinf(estimate.residual_df if degrees is None else degrees[estimate._shown_places]).all()
            table["z" if is_normal else "t"] = statistic
            table["p"] = np.where(tested, estimate._pvalues(), np.nan)
    if estimate._shows_prior_effect():
        table["mle"], table["shift"] = estimate._mle[0], estimate._shift()
    return table


def prior_text(prior: Prior) -> str:
    if not stated_priors(prior):
        return "flat (maximum likelihood)"
    if not isinstance(prior, dict):
        return _single_text(prior)
    names_by_text = defaultdict(list)
    for key, single in prior.items():
        name = key_text(key)
        names_by_text[_single_text(single)].append("the rest" if name == "*" else name)
    parts = [f"{text} on {_few(names, _MOST_NAMES, ', ')}" for text, names in names_by_text.items()]
    return _few(parts, _MOST_PRIORS, "; ")


def _single_text(prior: object) -> str:
    if prior is None or isinstance(prior, Jeffreys):
        return "flat" if prior is None else "Jeffreys (Firth's estimate)"
    # Only a computed number, such as an automatic scale, has this many digits.
    return re.sub(r"\d+\.\d{11,}(e[-+]\d+)?", lambda found: f"{float(found[0]):.4g}", repr(prior))


def _few(items: list[str], most: int, separator: str) -> str:
    return separator.join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def _shown_rows(values: Array) -> IntArray:
    if len(values) <= MOST_ROWS:
        return np.arange(len(values))
    rows = np.flatnonzero(values != 0)
    return rows if len(rows) < _FIRST_ROWS + _LAST_ROWS else np.r_[rows[:_FIRST_ROWS], rows[-_LAST_ROWS:]]


def cells(table: dict[str, Array], level: float) -> dict[str, list[str]]:
    """The first column has the estimates."""
    estimates = next(iter(table.values()))
    digits = [resolving_digits(*pair) for pair in zip(estimates, table.get("se", estimates), strict=True)]
    headings = {"lower": f"{50 * (1 - level):.6g}%", "upper": f"{50 * (1 + level):.6g}%"}

    def cell(heading: str, value: float, digits: int) -> str:
        if np.isnan(value):
            return MISSING
        if heading in ("df", "residual_df"):
            return f"{value:,.1f}" if value < 1000 and (value % 1 or "se" in table) else f"{value:,.0f}"
        if heading in ("z", "t", "shift"):
            return f"{value:z.2f}" if abs(value) < 1e5 else f"{value:.1e}"
        return pvalue(value) if heading == "p" else number(value, 4 if heading == "se" else digits)

    return {
        headings.get(heading, heading): [cell(heading, *pair) for pair in zip(column, digits, strict=True)]
        for heading, column in table.items()
    }


def _measures(estimate: EstimateRecord) -> dict[str, str]:
    criteria = {"AIC": estimate.aic, "BIC": estimate.bic}
    measures = {} if np.isnan(estimate.loglik) else {"Log-likelihood": f"{estimate.loglik:z,.2f} nats"}
    if known := {name: f"{value:z,.2f}" for name, value in criteria.items() if not np.isnan(value)}:
        counted = count(estimate._counted)
        noun = "effective parameter" if "." in counted else "parameter"
        measures[", ".join(known)] = f"{', '.join(known.values())} ({counted} {noun}{'s' * (counted != '1')})"
    if not stated_priors(estimate._prior()):
        return measures
    if not np.isnan(estimate.log_evidence):
        measures["Log evidence"] = f"{estimate.log_evidence:z,.2f} nats"
    if (conflict := estimate.prior_conflict) is not None and not np.isnan(conflict):
        verdict = "the data CONTRADICT the prior" if conflict < WARNING_LEVEL else "no clear conflict"
        measures["Prior conflict"] = f"p = {pvalue(conflict)}: {verdict}".replace("= <", "< ")
    return measures


def _notes(estimate: EstimateRecord, table: dict[str, Array], shown: int) -> list[str]:
    notes: list[str] = []
    size = len(estimate._listed)
    if shown < size:
        zeros = np.count_nonzero(estimate._values[estimate._named[estimate._listed]] == 0)
        reason = f", and {zeros:,} are exactly 0" if zeros else ""
        notes.append(Legend(f"{shown} of {size:,} parameters are shown{reason}. table() has them all."))
    if estimate._covariance is not None:
        notes += filter(None, (estimate._covariance().note, *estimate._interval_notes()))
    else:
        notes.append("No standard errors are computed with cov=None.")
    if "mle" in table:
        mle = table["mle"][estimate._named]
        text = (
            "mle is the estimate without the prior, and shift is how far the prior moved it, in the mle's "
            "standard errors." + " NaN: the data alone give no estimate." * bool(np.isnan(mle).any())
        )
        notes.append(Legend(text))
    return notes
