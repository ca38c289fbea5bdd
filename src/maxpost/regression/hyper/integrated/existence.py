"""Where the marginal likelihood rises for ever with a group's scale, since the levels can fit every outcome."""

from math import sqrt

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import NoEstimateError
from maxpost.priors.grouped import GroupCovariance
from maxpost.regression.hyper.integrated.levels import Levels
from maxpost.regression.model.problem import Problem

# In logits or logarithms: effects this wide leave nearly every outcome certain, or span more than any data do.
_ENDLESS_SD = 30.0
# A prior this wide, or the second over the root of the levels, holds the sd to about ten however many they are.
_WIDEST_REMEDY, _REMEDY_SCALE = 2.5, 30.0


class EndlessScaleError(NoEstimateError):
    """A pooled category has another way to a finite answer."""


def check_levels_vary(problem: Problem, terms: list[GroupCovariance]) -> None:
    """Raise if within each level of some grouping all the outcomes are the same."""
    family, layout = problem.family, problem.basis.coefficients
    if not family.has_trials or not family.is_convex:
        return
    starts = layout.spread(np.arange(layout.width), -1)
    for term in filter(_is_free, terms):
        for span, weights, outcomes in problem.level_totals:
            shares = outcomes if family.has_classes else np.array([outcomes, weights - outcomes])
            if span.start in starts[term.places[:: term.n_levels]] and (shares.max(axis=0) >= weights).all():
                raise _endless(
                    term, f"in each level of {term.group!r}, every row has the same {problem.encoder.response!r}"
                )


def check_sizes(levels: Levels, logs: Array) -> None:
    """Raise if a search has come to scales from which there is no way back."""
    problem = levels.problem
    for term, own in zip(levels.terms, (logs[span] for span in levels.scales.spans), strict=True):
        predictor = problem.family.predictors[
            problem.basis.coefficients.intercepts.searchsorted(term.places[0], "right") - 1
        ]
        if _is_free(term) and predictor.link.scale != "mean" and term.principal(own)[0].max() > _ENDLESS_SD:
            raise _endless(
                term, f"the effects of {term.group!r} can fit nearly every {problem.encoder.response!r} exactly"
            )


def _is_free(term: GroupCovariance) -> bool:
    return term.held is None and not term.scale_priors


def _endless(term: GroupCovariance, cause: str) -> EndlessScaleError:
    width, names = min(_WIDEST_REMEDY, _REMEDY_SCALE / sqrt(term.n_levels)), term.names[: term.order]
    sizes = np.linalg.norm(term.axes, axis=1)
    laws = ", ".join(f"{name!r}: mp.Normal(0, {width * size:.2g})" for name, size in zip(names, sizes, strict=True))
    return EndlessScaleError(
        f"No finite estimate exists: {cause}, so the likelihood rises for ever with {names[0]}. Pass a prior on the "
        f"scale, such as prior={{{laws}}}; or fit one row for each level, without the grouped term.",
        [term.group],
    )
