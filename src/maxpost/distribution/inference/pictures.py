"""The fitted law over the data, and its Q-Q plot."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.distribution.data.sample import Sample
from maxpost.distribution.inference.empirical import Empirical, empirical
from maxpost.laws import Law
from maxpost.laws.tails import first_reaching
from maxpost.report.records import Bars, Curve, Layer, Panel, Points

if TYPE_CHECKING:
    import pandas as pd

_MOST_POINTS, _MOST_BARS, _CURVE_POINTS = 600, 60, 300
_LOG_AXIS_RATIO = 300


@np.errstate(all="ignore")
def panels(law: Law, band: Callable[[Array], pd.DataFrame], sample: Sample) -> list[Panel]:
    """`band` gives the survival probabilities with their limits."""
    seen = empirical(sample)
    incomplete = sample.censored or sample.floor.ndim or sample.ceiling.ndim
    return [_survival(law, band, seen) if incomplete else _histogram(law, seen, sample.n), _quantiles(law, seen)]


def _histogram(law: Law, seen: Empirical, n: float) -> Panel:
    values, shares = seen.right, seen.cumulative - seen.before
    first, lower, upper, last = values[seen.cumulative[:-1].searchsorted([0.005, 0.25, 0.75, 0.995])]
    reach = 6 * (upper - lower) or inf  # a few outliers must not squeeze the rest into one bar
    low = values[0] if values[0] > lower - reach else max(first, lower - reach)
    high = values[-1] if values[-1] < upper + reach else min(last, upper + reach)
    bars = int(np.clip(2.5 * n ** (1 / 3), 5, _MOST_BARS))
    layer: Layer
    if law.discrete:
        width = np.ceil((high - low + 1) / _MOST_BARS)
        edges = np.arange(low - 0.5, max(high, low + 1) + width, width)
        layer = Points(edges[:-1] + width / 2, np.diff(seen.cdf_of(law, edges)) / width, "fitted law")
    else:
        if low == high:
            low, high = min(low, law.quantile(0.01)), max(high, law.quantile(0.99))
        edges = np.unique(np.linspace(low, high, bars + 1))
        x = np.linspace(low + (high - low) / (8 * bars), high - (high - low) / (8 * bars), _CURVE_POINTS)
        layer = Curve(x, np.exp(law.logpdf(x) - seen.log_window(law)), "fitted law")
    counted = np.histogram(values, edges, weights=shares)[0]
    caption = "The law should follow the bars." + " It is scaled to the truncation." * (seen.window != (-inf, inf))
    if (outside := 1 - counted.sum()) > 1e-9:
        caption += f" Beyond the edges lie {100 * outside:.2g}% of the data."
    quantity = "count" if law.discrete else "observation"
    layers = [Bars(edges, counted / np.diff(edges), "data"), layer]
    return Panel("The law over the data", quantity, "probability" if law.discrete else "density", layers, caption)


def _survival(law: Law, band: Callable[[Array], pd.DataFrame], seen: Empirical) -> Panel:
    rows = _spread_out(len(seen.left))
    ends = np.column_stack([seen.left[rows], seen.right[rows]]).ravel()
    beyond = 1 - np.column_stack([seen.before[rows], seen.cumulative[rows]]).ravel()
    shown = np.isfinite(ends)
    ends, beyond = ends[shown], beyond[shown]
    low, high = (ends[0], ends[-1]) if len(ends) and ends[0] < ends[-1] else law.quantile([0.01, 0.99])
    logarithmic = bool(not law.discrete and law.support[0] == 0 and 0 < _LOG_AXIS_RATIO**2 * low < high)
    x = (np.geomspace if logarithmic else np.linspace)(low, high, _CURVE_POINTS)
    caption = "The data's curve is Kaplan and Meier's, or with intervals Turnbull's; the law should follow it."
    if seen.log_window(law) > -1e-9:
        estimate, lower, upper = band(x).to_numpy().T
        fitted = Curve(x, estimate, "fitted law, 95% band", lower, upper)
    else:
        fitted = Curve(x, 1 - seen.cdf_of(law, x), "fitted law")
        caption += " Both are for values within the truncation."
    layers = [fitted, Curve(ends, beyond, "data")]
    return Panel("The law over the data", "observation", "share that lies above", layers, caption, log_x=logarithmic)


def _quantiles(law: Law, seen: Empirical) -> Panel:
    left = np.maximum(seen.left, law.support[0])
    rows = np.flatnonzero(
        np.isfinite(left) & np.isfinite(seen.right) & (seen.cumulative - seen.before > 1e-7 / len(left))
    )
    rows = rows[_spread_out(len(rows))]
    left, right, levels = (
        np.minimum(left[rows], seen.right[rows]),
        seen.right[rows],
        (seen.before + seen.cumulative)[rows] / 2,
    )
    if seen.window == (-inf, inf):
        expected = law.quantile(levels)
    else:
        expected = first_reaching(lambda x: seen.cdf_of(law, x), levels, 1)
    vague = bool((np.nextafter(left, inf) < right).any())
    middle = (left + right) / 2 if vague else right
    points = Points(expected, middle, "", *((left, right) if vague else ()))
    both = np.concatenate([expected, middle])
    logarithmic = bool(len(both) and law.support[0] == 0 and 0 < _LOG_AXIS_RATIO * both.min() < both.max())
    caption = "If the law fits, the points lie near the line." + " A bar spans a censored interval." * vague
    return Panel(
        "Q-Q plot",
        "quantile of the fitted law",
        "quantile of the data",
        [points],
        caption,
        True,
        logarithmic,
        logarithmic,
    )


def _spread_out(size: int) -> IntArray:
    """A few hundred of `size` places in order, among them all those near the ends."""
    if size <= _MOST_POINTS:
        return np.arange(size)
    ends = np.geomspace(1, size / 2, _MOST_POINTS // 4) - 1
    return np.unique(np.concatenate([ends, np.linspace(0, size - 1, _MOST_POINTS // 2), size - 1 - ends]).astype(int))
