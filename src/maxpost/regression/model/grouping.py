"""The priors of groups: of each grouped term, and of each category whose levels are pooled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from maxpost.arrays import IntArray
from maxpost.errors import InputError, listed
from maxpost.formula.encoder import Encoder, GroupedTerm
from maxpost.laws import Law, Normal
from maxpost.priors.assignment import Assignment
from maxpost.priors.forms import Auto, JointNormal, PooledNormal, Prior, SinglePrior
from maxpost.priors.grouped import GroupCovariance, sd_name
from maxpost.regression.model.coefficients import Coefficients


class Run(NamedTuple):
    """Effects of one grouping that are correlated with each other, and with no others."""

    group: GroupedTerm
    block: range

    @property
    def effects(self) -> tuple[str, ...]:
        return self.group.effects[self.block.start : self.block.stop]

    @property
    def name(self) -> str:
        """That of its first scale."""
        return sd_name(self.group.name, self.effects[0])

    def places(self, layout: Coefficients) -> IntArray:
        """Effect by effect. The classes of a softmax count as further levels."""
        return places_of(self.group, layout)[self.block.start : self.block.stop].ravel()


def runs_of(groups: Sequence[GroupedTerm]) -> Iterator[Run]:
    return (Run(group, block) for group in groups for block in group.blocks)


def places_of(group: GroupedTerm, layout: Coefficients) -> IntArray:
    """Of its coefficients, in the shape (effects, predictors that have it, levels)."""
    if layout.size == layout.width and layout.is_shared:
        return group.table[:, None]
    places = layout.places(slice(group.columns.start, group.columns.stop))
    return places.reshape(-1, len(group.effects), group.n_levels).swapaxes(0, 1)


def of_scales(prior: Prior, encoder: Encoder) -> tuple[Prior, dict[str, SinglePrior]]:
    """The prior of the coefficients, and apart from it what it says of the groups' scales.

    That is a law on a scale such as `sd(g)`, or under a grouping's own name the law of its levels.
    """
    if not isinstance(prior, dict) or not (encoder.groups or encoder.pooled):
        return prior, {}
    own = {*scale_names(encoder), *(group.name for group in encoder.groups)}
    own -= {*encoder.fixed_names, *(term.name for term in encoder.terms)}
    on_scales = {key: single for key, single in prior.items() if isinstance(key, str) and key in own}
    for key in prior.keys() - own - {*encoder.fixed_names, *(term.name for term in encoder.terms)}:
        if isinstance(key, str) and key.startswith(("sd(", "cor(")):
            raise InputError(
                f"The prior names {key!r}. The scales that take a prior are {listed(scale_names(encoder))}."
            )
    return {key: single for key, single in prior.items() if key not in on_scales} or None, on_scales


def scale_names(encoder: Encoder) -> list[str]:
    return [sd_name(group.name, effect) for group in (*encoder.groups, *encoder.pooled) for effect in group.effects]


def with_groups(
    stated: Sequence[Assignment], on_scales: Mapping[str, SinglePrior], encoder: Encoder, layout: Coefficients
) -> list[Assignment]:
    """With a covariance for each run of effects, but for those whose levels an earlier fit's posterior covers."""
    assignments, unused = list(stated), dict(on_scales)
    owner = np.full(layout.size if stated else 0, -1)
    for number, each in enumerate(stated):
        owner[each.places] = number
    for run in runs_of((*encoder.groups, *encoder.pooled)):
        places, is_pooled = run.places(layout), run.group.columns.start < encoder.n_fixed
        owners = np.unique(owner[places]) if stated else [-1]
        given = stated[owners[-1]].prior if owners[-1] >= 0 else None
        if is_pooled:
            if len(owners) > 1 or not (isinstance(given, PooledNormal) or _learns_a_normal(given)):
                continue
            whole = assignments[owners[0]]
            assignments[owners[0]] = whole._replace(places=np.setdiff1d(whole.places, places, assume_unique=True))
        elif given is not None:
            _require_whole_posterior(run, given, len(owners))
            continue
        else:
            given = on_scales.get(run.group.name, Auto())
            unused.pop(run.group.name, None)
        term = GroupCovariance.of(run.group.name, run.effects, places)
        if not _learns_a_normal(given):
            term = replace(term, held=_held_sd(run.group, given) ** 2 * np.eye(term.order))
        elif laws := {name: law for name in term.names if (law := _scale_prior(name, unused.pop(name, None)))}:
            term = replace(term, scale_priors=laws)
        assignments.append(Assignment(run.name, places, term))
    if unused:
        raise InputError(
            f"The prior names {listed(unused)}, a scale that this fit does not learn. Leave it out, or write the "
            "term as (1 | g) and give it no other prior."
        )
    return [each for each in assignments if len(each.places)]


def _learns_a_normal(prior: object) -> bool:
    return isinstance(prior, Auto) and prior.law == "normal"


def _require_whole_posterior(run: Run, prior: object, n_owners: int) -> None:
    if not isinstance(prior, JointNormal) or n_owners > 1:
        raise InputError(
            f"The prior covers some of the levels' effects in {run.group.name!r}, which share one law. Let it name "
            "only other coefficients. After an earlier fit, keep its grouped terms, or use earlier.update(table)."
        )


def _held_sd(group: GroupedTerm, prior: object) -> float:
    if not isinstance(prior, Normal) or prior.mean or len(group.effects) > 1:
        name = sd_name(group.name, group.effects[0])
        raise InputError(
            f"The levels of {group.name!r} are normal, with scales that are learned. For a prior on a scale, pass "
            f"prior={{{name!r}: mp.Gamma(2, 0.1)}}. A term with one effect also takes a known sd, as mp.Normal(0, 2). "
            f"For any other law on the levels, write C({group.name}) in place of the grouped term."
        )
    return prior.sd


def _scale_prior(name: str, prior: SinglePrior) -> Law | None:
    if prior is None or _learns_a_normal(prior):
        return None
    if not isinstance(prior, Law) or prior.discrete or prior.support[1] <= 0:
        raise InputError(
            f"The prior of {name!r} must be a continuous law that reaches above 0, such as mp.Gamma(2, 0.1)."
        )
    return prior
