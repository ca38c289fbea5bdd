"""What every kind of estimate has in its report: its cautions, its intervals, and what its prior did."""

import re
from collections import Counter

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.estimate.conflict import WARNING_LEVEL
from maxpost.estimate.record import SAVED_LEVEL, EstimateRecord
from maxpost.priors.penalty import Penalty
from maxpost.report.numbers import number, resolving_digits
from maxpost.report.records import Curve, Findings, IntervalBars, Legend, Panel, Report, Section, Summary

_MOST_INTERVALS, _MOST_PRIOR_PANELS = 15, 4
# A term with more coefficients than the first is shown by so many of them.
_LONG_TERM, _OF_A_LONG_TERM = 5, 3
_NO_EFFECTS = {
    "Intercepts": re.compile(r"(^|:)Intercept$|^cut\["),
    "The coefficients of splines and polynomials": re.compile(r"(^|:)(bs|cr|poly)\(.*\)\[\d+\]"),
}
# These notes say how an ordinary fit was made, and are no cause for care. A saved model has only their text.
_ON_METHOD = ("The prior's scales were chosen", "A prior learned from the data draws")
_CONFLICT = "The data contradict the prior, so the estimate is a compromise that neither supports. Check the prior."


def report(estimate: EstimateRecord, findings: Findings, summary: Summary) -> Report:
    cautions = [note for note in summary.notes if not (isinstance(note, Legend) or note.startswith(_ON_METHOD))]
    if "Prior conflict" in summary.measures and (estimate.prior_conflict or 0) < WARNING_LEVEL:
        cautions.insert(0, _CONFLICT)
    found = sorted([*findings.sections, *sections(estimate)], key=lambda section: section.is_technical)
    return Report(findings, cautions, found, summary)


def sections(estimate: EstimateRecord) -> list[Section]:
    found = estimate._sections()
    if own := estimate._panels():
        found.append(Section("The fit to the data", own, "These are the rows that it was fitted to."))
    elif estimate._refittable is None:
        reason = "These pictures need the rows, which a loaded or streamed estimate does not hold."
        found.append(Section("The fit to the data", [], reason))
    if estimate._shown:
        found.append(Section("Estimates", [_intervals(estimate)], is_technical=True))
    if estimate._refittable is not None and estimate._shows_prior_effect():
        found += _prior_section(estimate, estimate._refittable.penalty)
    return found


@np.errstate(all="ignore")
def _intervals(estimate: EstimateRecord) -> Panel:
    values, certain = estimate._estimates, estimate._covariance is None
    se = np.full(len(values), np.nan) if estimate._covariance is None else estimate._covariance().se
    lower, upper = (se, se) if certain else estimate._limits(SAVED_LEVEL).T
    values, se, lower, upper = (column[estimate._shown_places] for column in (values, se, lower, upper))
    # At a kink or a bound there are limits, but no standard error.
    unit = np.where(se > 0, se, (upper - lower) / (2 * estimate._critical(SAVED_LEVEL)))
    distances = np.where(unit > 0, values / unit, np.nan)
    in_errors = estimate._effects and bool(np.isfinite(distances).any())
    rows, caption = _drawn_rows(estimate, np.abs(distances if in_errors else values), in_errors=in_errors)
    names, ends = [estimate.names[row] for row in rows], np.array([values[rows], lower[rows], upper[rows]])
    ends[np.isinf(ends)] = np.nan
    captions = [_interval_text(values[row], se[row], lower[row], upper[row]) for row in rows]
    if in_errors:
        caption = "The farther from 0, the clearer the evidence, whatever the column's units. " + caption
        ends = ends / np.where(unit > 0, unit, np.nan)[rows]
        layer = IntervalBars(names, ends[0], ends[1], ends[2], captions)
        return Panel("95% intervals", "distance from 0, in standard errors", "", [layer], caption.strip())
    reach = np.fmax.reduce(np.abs(ends))
    ends /= np.where(reach > 0, reach, 1)
    layer = IntervalBars(names, ends[0], ends[1], ends[2], captions, common_scale=False)
    return Panel("Estimates" if certain else "95% intervals", "each on its own scale", "", [layer], caption.strip())


def _drawn_rows(estimate: EstimateRecord, sizes: Array, *, in_errors: bool) -> tuple[IntArray, str]:
    """Places among the names, and a caption that says which were left out."""
    rows, caption = estimate._listed[np.isfinite(estimate._estimates[estimate._named[estimate._listed]])], ""
    if not estimate._effects:
        return rows[:_MOST_INTERVALS], f"These are the first {_MOST_INTERVALS}." * (len(rows) > _MOST_INTERVALS)
    for what, pattern in _NO_EFFECTS.items():
        kept = np.array([not pattern.search(estimate.names[row]) for row in rows], bool)
        if kept.any() and not kept.all():
            rows, caption = rows[kept], f"{caption}{what} are left out. "
    terms = {row: re.sub(r"\[.*?\](?=:|$)", "", estimate.names[row]) for row in rows.tolist()}
    lengths, taken, chosen = Counter(terms.values()), Counter[str](), []
    for row in rows[np.argsort(-np.nan_to_num(sizes[rows]), kind="stable")].tolist():
        term = terms[row]
        taken[term] += 1
        if lengths[term] <= _LONG_TERM or taken[term] <= _OF_A_LONG_TERM or len(lengths) == 1:
            chosen.append(row)
    if len(chosen := chosen[:_MOST_INTERVALS]) < len(rows):
        caption += f"These are {len(chosen)} of {len(rows):,}: the {'clearest' if in_errors else 'largest'}"
        caption += (
            f", and only {_OF_A_LONG_TERM} of a long term."
            if max(lengths.values()) > _LONG_TERM and len(lengths) > 1
            else "."
        )
    return np.sort(np.array(chosen, np.intp)), caption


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
    return [Section("What the prior did", panels, caption, is_technical=True)]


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
    name = estimate.names[estimate._named.searchsorted(place)]
    return Panel(name, f"coefficient of {name}" if estimate._effects else name, "relative density", curves, caption)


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
