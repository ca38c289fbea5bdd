"""The groups in a summary and in its pictures."""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from maxpost.arrays import IntArray
from maxpost.designs.sources import spread_out
from maxpost.errors import listed
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.estimate.record import SAVED_LEVEL
from maxpost.estimate.summaries import cells
from maxpost.formula.encoder import GroupedTerm
from maxpost.formula.expressions import written
from maxpost.formula.layout import Layout
from maxpost.priors.grouped import correlation_name, sd_name
from maxpost.regression.model.grouping import places_of, runs_of, scale_names
from maxpost.regression.result.groups import correlations_of, effect_places
from maxpost.regression.result.record import RegressionRecord
from maxpost.report.numbers import number
from maxpost.report.records import Curve, IntervalBars, Legend, Panel, Points, Section, Table

# A summary lists a pooled category's levels, which are among the parameters, if they are no more than this.
_LISTED_LEVELS = 10
# Up to so many levels a picture names them. Of more than the second it draws some, evenly by rank.
_NAMED_LEVELS, _DRAWN_LEVELS, _MOST_PANELS = 25, 150, 6


def scale_rows(fit: RegressionRecord) -> dict[str, Auxiliary]:
    """Every scale of every grouping, also those that were stated."""
    rows, known = dict[str, Auxiliary](), fit._auxiliary()
    for group in fit._groupings:
        root = fit._predictor.group_roots[group.name]
        sds, correlations = np.linalg.norm(root, axis=1), correlations_of(group, root)
        values = {sd_name(group.name, effect): sd for effect, sd in zip(group.effects, sds, strict=True)}
        for first, second in (pair for block in group.blocks for pair in combinations(block, 2)):
            name = correlation_name(group.name, group.effects[first], group.effects[second])
            values[name] = correlations[first, second]
        rows |= {name: known.get(name, Auxiliary(float(value))) for name, value in values.items()}
    return rows


def group_facts(fit: RegressionRecord) -> dict[str, str]:
    if not (groups := fit._groupings):
        return {}
    facts = {
        "Groups": ", ".join(f"{each.name} ({each.n_levels:,} level{'s' * (each.n_levels > 1)})" for each in groups)
    }
    if fit._method:
        facts["Method"] = fit._method
    if (restricted := fit._restricted_loglik()) is not None and not np.isnan(restricted):
        facts["Method"] += f" (restricted log-likelihood {restricted:z,.2f} nats)"
    return facts


def group_tables(fit: RegressionRecord) -> list[Table]:
    if not (rows := scale_rows(fit)):
        return []
    columns = dict(zip(Auxiliary._fields, np.array(list(rows.values())).T, strict=True))
    known = {heading: column for heading, column in columns.items() if not np.isnan(column).all()}
    return [Table("Scales", list(rows), cells(known, SAVED_LEVEL))]


def group_notes(fit: RegressionRecord) -> list[str]:
    if not fit._groupings:
        return []
    notes = [*filter(None, [undetermined_note(fit)]), *_singular_notes(fit), *_identifier_notes(fit)]
    if fit._method == "REML":
        notes.append(
            Legend("The log-likelihood, AIC and BIC are not REML's, so they also compare fits with other terms.")
        )
    elif fit._method and fit._covariance is not None:
        legend = (
            "Scales that maximise a likelihood are too small among few levels. The limits and p-values allow for "
            "that, and so are a little wider than se and df alone would give."
        )
        notes.append(Legend(legend))
    if hidden := [each.name for each in fit._groupings if each.name not in _listed_groups(fit)]:
        others = ", and so on" * (len(hidden) > 1)
        notes.append(Legend(f"The levels' effects are in groups[{hidden[0]!r}].effects{others}."))
    return notes


def _listed_groups(fit: RegressionRecord) -> set[str]:
    return {each.name for each in fit._predictor.encoder.pooled if each.n_levels <= _LISTED_LEVELS}


def unlisted_places(fit: RegressionRecord) -> IntArray:
    """Of the pooled levels that a summary and its picture leave out."""
    shown, layout = _listed_groups(fit), fit._predictor.layout
    places = [places_of(group, layout).ravel() for group in fit._groupings if group.name not in shown]
    return np.concatenate([np.zeros(0, np.intp), *places])


def undetermined_note(fit: RegressionRecord) -> str | None:
    rows = fit._auxiliary()
    names = [name for name in scale_names(fit._predictor.encoder) if name in rows and _is_open(rows[name])]
    if not names:
        return None
    return (
        f"The data do not determine {listed(names)}: other values fit equally well, as where the other terms explain "
        "the same levels, or a level has no more rows than effects. Leave out one of those terms or effects."
    )


def _is_open(row: Auxiliary) -> bool:
    return bool(np.isnan(row.se) and np.isnan(row.upper))


def _singular_notes(fit: RegressionRecord) -> Iterator[str]:
    rows = fit._auxiliary()
    for run in runs_of(fit._groupings):
        name, root = run.group.name, fit._predictor.group_roots[run.group.name][run.block]
        if (rank := int(root.any(axis=0).sum())) == len(root) or run.name not in rows or _is_open(rows[run.name]):
            continue
        if rank == 0:
            scales = " and ".join(sd_name(name, effect) for effect in run.effects)
            # A prior this wide, in the data's own units, does little but keep the scale off 0.
            rate = 0.1 / upper if 0 < (upper := rows[run.name].upper) < np.inf else 0.1
            yield (
                f"The fit is singular: the best estimate of {scales} is exactly 0, since the levels vary no more than "
                "chance and the other terms explain. It is a valid answer, and the upper limit says how much the data "
                f"allow. For an estimate above 0, pass prior={{{run.name!r}: mp.Gamma(2, {rate:.1g})}}."
            )
        else:
            what = f"the {len(root)} effects of {name!r} vary along only {rank} direction{'s' * (rank > 1)}"
            if len(root) == 2:
                found = correlations_of(run.group, fit._predictor.group_roots[name])[run.block[0], run.block[1]]
                what = f"the best estimate of {correlation_name(name, *run.effects)} is exactly {number(found, 1)}"
            yield (
                f"The fit is singular: {what}, since the data show no more independent variation than that. It is a "
                "valid answer. For a simpler model write || in place of |, or leave out an effect."
            )


def _identifier_notes(fit: RegressionRecord) -> Iterator[str]:
    layout = fit._predictor.encoder.layout
    assert isinstance(layout, Layout)
    for term in layout.coded_terms:
        variable = layout.factors[term.factors[0]].variable
        if term.every_level and len(term.factors) == 1 and variable.as_category and not variable.is_code:
            yield (
                f"The prior pools {variable.name!r} by name, so its whole numbers are levels. For a slope, write "
                f"I({written(variable)})."
            )


def group_sections(fit: RegressionRecord) -> list[Section]:
    if not (groups := fit._groupings):
        return []
    panels = list(islice((panel for group in groups for panel in _panels(fit, group)), _MOST_PANELS + 1))
    caption = "How far each level lies from a typical one, with its 95% limits. Few rows draw it towards 0."
    if len(panels) > _MOST_PANELS:
        caption += f" These are the first {_MOST_PANELS} effects; groups has them all."
    return [Section("Groups", panels[:_MOST_PANELS], caption)]


def _panels(fit: RegressionRecord, group: GroupedTerm) -> Iterator[Panel]:
    """Named levels keep the order of the first effect, so that a correlation shows."""
    limits = np.full((len(fit._values), 2), np.nan) if fit._covariance is None else fit._limits(SAVED_LEVEL)
    names, places = effect_places(fit, group)
    link = fit._predictor.family.link.name
    unit = fit._predictor.encoder.response if link == "identity" else f"{link} scale"
    for effect, own in zip(names, places, strict=True):
        title = group.name if names == ["Intercept"] else f"{effect} | {group.name}"
        label = f"difference{' in slope' * (not effect.endswith('Intercept'))} ({unit})"
        if group.n_levels <= _NAMED_LEVELS:
            order, levels = np.argsort(-fit._values[places[0]], kind="stable"), fit._predictor.encoder.levels_of(group)
            bars = IntervalBars([str(levels[at]) for at in order], fit._values[own[order]], *limits[own[order]].T)
            yield Panel(title, label, "", [bars])
            continue
        ranks = np.union1d(spread_out(min(_DRAWN_LEVELS, len(own)), len(own)), [0, len(own) - 1])
        drawn = own[np.argsort(fit._values[own], kind="stable")[ranks]]
        zero = Curve(np.array([1.0, len(own)]), np.zeros(2), guide=True)
        caption = f"These are {len(drawn)} of the {len(own):,} levels, evenly by rank." * (len(drawn) < len(own))
        points = Points(ranks + 1.0, fit._values[drawn], "", *limits[drawn].T)
        yield Panel(title, f"{group.name}, by rank", label, [zero, points], caption)
