"""Where the marginal likelihood rises for ever with a group's scale, since the levels can fit every outcome."""

from math import sqrt

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import NoEstimateError
from maxpost.priors.grouped import GroupCovariance
from maxpost.regression.hyper.integrated.levels import Levels, predictor_of
from maxpost.regression.model.problem import Problem

# In logits or logarithms: effects this wide leave nearly every outcome certain, or span more than any data do.
_ENDLESS_SD, _ON_THE_WAY = 30.0, 1 / 3
# A prior this wide, or the second over the root of the levels, holds the sd to about ten however many they are.
_WIDEST_REMEDY, _REMEDY_SCALE = 2.5, 30.0
# In the logarithm of a variance: the rows then differ from their levels only past the fifth digit.
_VANISHED = 23.0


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
                    term,
                    f"No finite estimate exists: in each level of {term.group!r}, every row has the same "
                    f"{problem.encoder.response!r}, so the likelihood rises for ever with {term.names[0]}.",
                )


def too_wide(levels: Levels, logs: Array, factor: float = 1.0) -> GroupCovariance | None:
    """A term whose scale is so many times past any from which a search comes back."""
    for term, span in zip(levels.terms, levels.scales.spans, strict=True):
        is_wide = term.principal(logs[span])[0].max() > factor * _ENDLESS_SD
        if is_wide and _is_free(term) and predictor_of(levels.problem, term).link.scale != "mean":
            return term
    return None


def check_sizes(levels: Levels, logs: Array, *, is_stuck: bool = False) -> None:
    """Raise at such a scale, or on the way there if a search can go no further."""
    if (term := too_wide(levels, logs, factor := _ON_THE_WAY if is_stuck else 1.0)) is not None:
        response = levels.problem.encoder.response
        raise _endless(
            term,
            f"No usable estimate exists: the effects of {term.group!r} can fit nearly every {response!r} exactly, and "
            f"the likelihood still rises where they have an sd of {factor * _ENDLESS_SD:g}.",
        )


def check_spread(levels: Levels, first: Array, coefficients: Array) -> None:
    """Raise if a search that began at the `first` has all but removed the rows' spread about their levels."""
    problem = levels.problem
    for back, (name, link, columns) in enumerate(reversed(problem.family.predictors), 1):
        is_spread = columns == () and link.name == "log" and name not in problem.family.limits
        if is_spread and abs(coefficients[-back] - first[-back]) * (1 + (name == "sigma")) > _VANISHED:
            raise NoEstimateError(
                f"No finite estimate exists: with its levels' effects the fit passes through every "
                f"{problem.encoder.response!r}, and leaves no spread from which to estimate {name}. Fit one row for "
                "each level, without the grouped term.",
                [levels.terms[0].group],
            )


def _is_free(term: GroupCovariance) -> bool:
    return term.held is None and not term.scale_priors


def _endless(term: GroupCovariance, cause: str) -> EndlessScaleError:
    width, names = min(_WIDEST_REMEDY, _REMEDY_SCALE / sqrt(term.n_levels)), term.names[: term.order]
    sizes = np.linalg.norm(term.axes, axis=1)
    laws = ", ".join(f"{name!r}: mp.Normal(0, {width * size:.2g})" for name, size in zip(names, sizes, strict=True))
    return EndlessScaleError(
        f"{cause} Pass a prior on the scale, such as prior={{{laws}}}; or fit one row for each level, without the "
        "grouped term.",
        [term.group],
    )
