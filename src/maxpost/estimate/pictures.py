"""The pictures that every kind of estimate has: its intervals, and what its prior did."""

import re

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.record import EstimateRecord
from maxpost.priors.penalty import Penalty
from maxpost.report.numbers import number, resolving_digits
from maxpost.report.records import Curve, IntervalBars, Panel, Section

_MOST_INTERVALS, _MOST_PRIOR_PANELS = 25, 4
# Effects share an axis, unless the longest would leave the shortest a mere dot.
_SHARED_AXIS_RATIO = 40


def sections(estimate: EstimateRecord) -> list[Section]:
    found = [Section("Estimates", [_intervals(estimate)])] if estimate._shown else []
    found += estimate._sections()
    if own := estimate._panels():
        found.append(Section("The fit to the data", own))
    elif estimate._refittable is None:
        reason = "These pictures need the rows, which a loaded or streamed estimate does not hold."
        found.append(Section("The fit to the data", [], reason))
    if estimate._refittable is not None and estimate._shows_prior_effect():
        found += _prior_section(estimate, estimate._refittable.penalty)
    return found


def _intervals(estimate: EstimateRecord) -> Panel:
    values, certain = estimate._estimates, estimate._covariance is None
    se = np.full(len(values), np.nan) if estimate._covariance is None else estimate._covariance().se
    lower, upper = (se, se) if certain else estimate._limits(0.95).T
    values, se, lower, upper = (column[estimate._shown_places] for column in (values, se, lower, upper))
    rows, caption = estimate._listed[np.isfinite(values[estimate._listed])], ""
    slopes = [row for row in rows if estimate.names[row].rpartition(":")[2] != "Intercept"]
    if 0 < len(slopes) < len(rows):
        rows, caption = np.array(slopes), "Intercepts are left out. "
    if len(rows) > _MOST_INTERVALS:
        which = "largest" if certain else "farthest from 0, in standard errors,"
        caption += f"These are the {_MOST_INTERVALS} {which} of {len(rows):,}. "
        with np.errstate(divide="ignore", invalid="ignore"):
            size = np.abs(values[rows]) / (1 if certain else se[rows])
        rows = np.sort(rows[np.argsort(-size, kind="stable")[:_MOST_INTERVALS]])
    names, ends = [estimate.names[row] for row in rows], np.array([values[rows], lower[rows], upper[rows]])
    title = "Estimates" if certain else "95% intervals"
    ends[np.isinf(ends)] = np.nan
    reach = np.fmax.reduce(np.abs(ends))
    reach[reach == 0] = reach.max(initial=0) or 1
    if estimate._effects and reach.max(initial=0) <= _SHARED_AXIS_RATIO * reach.min(initial=np.inf):
        return Panel(title, "coefficient", "", [IntervalBars(names, ends[0], ends[1], ends[2])], caption)
    captions = [_interval_text(values[row], se[row], lower[row], upper[row]) for row in rows]
    # The levels of one term have one unit.
    terms = np.array([re.sub(r"\[.*\]", "", name) for name in names])
    ends /= [reach[terms == term].max() for term in terms]
    own = "term" if estimate._effects else "parameter"
    layer = IntervalBars(names, ends[0], ends[1], ends[2], captions)
    return Panel(title, f"each {own} on its own scale", "", [layer], caption)


def _interval_text(value: float, se: float, lower: float, upper: float) -> str:
    digits = resolving_digits(value, se) - 1
    limits = f" ({number(lower, digits)} to {number(upper, digits)})"
    return number(value, digits) + ("" if np.isnan(lower) and np.isnan(upper) else limits)


def _prior_section(estimate: EstimateRecord, penalty: Penalty) -> list[Section]:
    named = estimate._named
    covered = named[penalty.covered[named]] if penalty.covered[named].any() else named
    most_moved = covered[np.argsort(-np.nan_to_num(np.abs(estimate._shift()[covered]), nan=np.inf), kind="stable")]
    panels = [_prior_panel(estimate, penalty, int(place)) for place in np.sort(most_moved[:_MOST_PRIOR_PANELS])]
    caption = (
        "The posterior weighs the prior against the likelihood, which is what the data alone say. "
        "Posterior and likelihood are drawn as normal approximations, and each curve is scaled to height 1."
    )
    if len(covered) > _MOST_PRIOR_PANELS:
        caption += f" These are the {_MOST_PRIOR_PANELS} of {len(covered)} parameters that the prior moved most."
    return [Section("What the prior did", panels, caption)]


def _prior_panel(estimate: EstimateRecord, penalty: Penalty, place: int) -> Panel:
    mle, mle_se = estimate._mle
    bells = {
        "posterior": (estimate._values[place], estimate._uncertainty("A plot").se[place]),
        "likelihood": (mle[place], mle_se[place]),
    }
    near = np.concatenate([centre + np.nan_to_num(sd) * np.linspace(-4, 4, 121) for centre, sd in bells.values()])
    x = _grid(near[np.isfinite(near)], penalty, place)
    curves = []
    for label, (centre, sd) in bells.items():
        if sd > 0:
            bell = np.exp(-(((x - centre) / sd) ** 2) / 2)
            shading = (np.zeros(len(x)), bell) if label == "posterior" else (None, None)
            curves.append(Curve(x, bell, label, *shading))
        elif np.isfinite(centre):
            curves.append(Curve(np.array([centre, centre]), np.array([0.0, 1.0]), label))
    if penalty.covered[place]:
        curves.append(Curve(x, _relative_prior(penalty, place, x), "prior", guide=True))
    caption = "" if np.isfinite(mle[place]) else "The data alone give no estimate."
    return Panel(estimate.names[estimate._named.searchsorted(place)], "value", "relative density", curves, caption)


def _grid(near: Array, penalty: Penalty, place: int) -> Array:
    """A wide prior shown whole would make spikes of the other curves, but a distant one must be seen."""
    low, high = near.min(), near.max()
    wide = low + (high - low) * np.linspace(-10, 11, 841)
    likely = wide[_relative_prior(penalty, place, wide) > 0.02]
    if len(likely) and not likely[0] < np.median(near) < likely[-1]:
        low, high = min(low, likely[0]), max(high, likely[-1])
    return np.union1d(near, low + (high - low) * np.linspace(-0.1, 1.1, 200))


@np.errstate(all="ignore")
def _relative_prior(penalty: Penalty, place: int, x: Array) -> Array:
    """The marginal prior density of one parameter, over its largest value at `x`."""
    total = penalty.log_marginal(place, x)
    relative: Array = np.exp(total - np.max(total, where=np.isfinite(total), initial=-np.finfo(float).max))
    return relative
