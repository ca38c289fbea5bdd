"""Pictures of rows that may be censored. A bound is no residual, so the fit is shown beside Turnbull's estimate."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from maxpost.arrays import Array, BoolArray
from maxpost.designs.sources import spread_out
from maxpost.families.censored import CensoredFamily
from maxpost.laws.turnbull import Steps, turnbull
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.problem import Problem
from maxpost.report.records import Curve, Panel, Points

_MOST_ROWS, _MOST_POINTS, _CURVE_POINTS = 10_000, 600, 120
# A group's curve says little with fewer rows that are not right-censored.
_EVENTS_A_GROUP = 8
_GROUPS = (("all rows",), ("lower half", "upper half"), ("lowest third", "middle third", "highest third"))
# Times that span more than this ratio get a logarithmic axis.
_LOG_AXIS_RATIO = 1e5


class _Rows(NamedTuple):
    """An open end, and the entry of a row that was always seen, are infinite. `eta` has shape (predictors, rows)."""

    lower: Array
    upper: Array
    entry: Array
    copies: Array
    precision: Array
    eta: Array

    def take(self, rows: BoolArray) -> "_Rows":
        return _Rows(*(each[..., rows] for each in self))


def censored_panels(problem: Problem, beta: Array) -> list[Panel]:
    family, response = problem.family, problem.encoder.response
    assert isinstance(family, CensoredFamily)
    if upper := problem.encoder.extra_columns.get("upper"):
        response += f" to {upper}"
    (blocks,) = problem.sampled(_MOST_ROWS).batches.total(partial(_block_rows, beta))
    rows = _Rows(*(np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True)))
    if not len(rows.copies):
        return []
    some = f" From {len(rows.copies):,} of the rows." * (len(rows.copies) < problem.totals.rows)
    first = _survival if family.scale == "log" else _against_predictions
    return [first(family, rows, response, some), *_residual_quantiles(family, rows, some)]


def _block_rows(beta: Array, batch: Batch) -> tuple[list[_Rows]]:
    responses, ones = batch.responses, np.ones(batch.block.n_rows)
    y, other_end, entry = responses.ends
    ends = np.sort([y, y if other_end is None else other_end], axis=0)
    entry = -np.inf * ones if entry is None else np.where(entry > batch.family.least, entry, -np.inf)
    copies, precision = (ones if each is None else each for each in (responses.copies, responses.strength))
    return ([_Rows(ends[0], ends[1], entry, copies, precision, batch.predictor(beta))],)


def _medians(family: CensoredFamily, rows: _Rows) -> Array:
    return family.given(rows.precision).outcome_at(np.zeros(len(rows.copies)), rows.eta)


def _steps(lower: Array, upper: Array, entry: Array, copies: Array) -> Steps:
    # An event at the very time of its entry was at risk just before.
    return turnbull(
        lower, upper, copies, np.where(entry < upper, entry, np.nextafter(entry, -np.inf)), np.array(np.inf)
    )


def _survival(family: CensoredFamily, rows: _Rows, response: str, some: str) -> Panel:
    medians = _medians(family, rows)
    count = int(np.clip(rows.copies[rows.upper < np.inf].sum() // _EVENTS_A_GROUP, 1, len(_GROUPS)))
    if len(distinct := np.unique(medians)) <= count:
        group = distinct.searchsorted(medians)
    else:
        edges = np.quantile(medians, np.arange(1, count) / count, weights=rows.copies, method="inverted_cdf")
        group = np.unique(edges.searchsorted(medians), return_inverse=True)[1]
    finite = np.r_[rows.lower[rows.lower > -np.inf], rows.upper[rows.upper < np.inf]]
    is_logged = bool(finite.max() > _LOG_AXIS_RATIO * finite.min())
    labels = _GROUPS[group.max()] if len(distinct) > count else [f"median {each:.3g}" for each in distinct]
    seen, fitted = [], []
    for own, label in enumerate(labels):
        among = rows.take(group == own)
        last = np.where(among.upper < np.inf, among.upper, among.lower).max()
        first = max(among.entry.min(), finite.min() if is_logged else 0)
        left, right, cumulative = _steps(*among[:4])
        ends = np.r_[first, np.column_stack([left, right]).ravel()].clip(first, last)
        shares = 1 - np.r_[0, 0, cumulative.repeat(2)[:-1]]
        shares[-1] = shares[-1 if right[-1] < np.inf else -2]  # what lies beyond the last row is not known to end
        seen.append(Curve(ends, shares, label))
        times = (np.geomspace if is_logged else np.linspace)(first, last, _CURVE_POINTS)
        fitted.append(Curve(times, _expected_shares(family, among, times), "the model", guide=True))
    caption = (
        "The rows are grouped by their predicted median. Each group's curve is Kaplan and Meier's, or with intervals "
        "Turnbull's, and should follow the model's dashed one." + some
    )
    return Panel(
        "Survival by prediction", response, "share still surviving", [*seen, *fitted], caption, log_x=is_logged
    )


def _expected_shares(family: CensoredFamily, rows: _Rows, times: Array) -> Array:
    """The product-limit curve that the model expects: each step is that of the rows which have entered by its end."""
    family = family.given(rows.precision)
    at_entry = family.survival(rows.entry, rows.eta, 1)
    left = np.array([np.minimum(family.survival(np.array(time), rows.eta, 1) / at_entry, 1) for time in times])
    left = np.nan_to_num(left)
    # A row that enters within a step is at risk for a part of it.
    exposed = ((times[1:, None] - rows.entry) / np.diff(times)[:, None]).clip(0, 1)
    ended = ((left[:-1] - left[1:]) @ rows.copies) / ((left[:-1] * exposed) @ rows.copies)
    start = left[0] @ rows.copies / rows.copies.sum()
    return np.asarray(start * np.r_[1, np.cumprod(1 - np.nan_to_num(ended).clip(0, 1))])


def _against_predictions(family: CensoredFamily, rows: _Rows, response: str, some: str) -> Panel:
    shown = np.zeros(len(rows.copies), bool)
    shown[spread_out(min(2 * _MOST_POINTS, len(shown)), len(shown))] = True
    rows = rows.take(shown)
    x, lower, upper = _medians(family, rows), rows.lower, rows.upper
    is_between = (lower < upper) & np.isfinite(lower + upper)
    kinds = (
        ("exact", lower, lower == upper),
        ("at least", lower, upper == np.inf),
        ("at most", upper, lower == -np.inf),
    )
    layers = [Points(x[own], values[own], label) for label, values, own in kinds if own.any()]
    if is_between.any():
        ends = lower[is_between], upper[is_between]
        layers.append(Points(x[is_between], (ends[0] + ends[1]) / 2, "between", *ends))
    caption = "The values scatter about the line, but a censored row is drawn at its bound." + some
    return Panel("Rows and their predictions", "predicted mean before censoring", response, layers, caption, True)


def _residual_quantiles(family: CensoredFamily, rows: _Rows, some: str) -> list[Panel]:
    family = family.given(rows.precision)
    lower, upper, entry = (family.standardised(each, rows.eta) for each in rows[:3])
    left, right, cumulative = _steps(lower, upper, entry, rows.copies)
    before = np.r_[0, cumulative[:-1]]
    steps = np.flatnonzero(np.isfinite(left + right) & (cumulative - before > 0.01 / len(lower)))
    if not len(steps):
        return []
    steps = steps[np.union1d(spread_out(min(_MOST_POINTS, len(steps)), len(steps)), [0, len(steps) - 1])]
    unseen = np.exp(family.standard.logcdf(entry.min(keepdims=True)))  # the share below every entry
    levels = unseen + (1 - unseen) * (before + cumulative)[steps] / 2
    points = Points(family.standard_quantile(ndtri(levels)), (left + right)[steps] / 2)
    caption = "If the law is right, the points lie near the line. The residuals' quantiles allow for censoring." + some
    return [Panel("Q-Q plot", f"quantile of the {family.name} law", "standardised residual", [points], caption, True)]
