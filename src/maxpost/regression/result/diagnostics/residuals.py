"""The residuals of one copy of each row."""

import numpy as np
from scipy.special import ndtri

from maxpost.arrays import Array, BoolArray
from maxpost.families.partial import Cox
from maxpost.families.zeros import without_zeros
from maxpost.regression.result.diagnostics.deviance import directions
from maxpost.regression.result.diagnostics.rows import FittedRows

# Nearer to 1 than this, a distribution function has lost half its digits, and the upper tail takes over.
_UPPER_TAIL = 1e-4
# A count that was held as a rate comes back whole to this share of itself.
_WHOLE = 1e-9


def response_residuals(rows: FittedRows) -> Array:
    """Within sets, the events less their expected number: the martingale residuals."""
    if rows.family.couples_rows:
        return 0 - rows.terms.slope
    return np.where(rows.is_censored, np.nan, rows.y - rows.mean)


def pearson_residuals(rows: FittedRows) -> Array:
    family = rows.family
    if family.has_full_curvature:
        variance = family.variance(rows.eta, 1 / rows.strength)
        return np.where(variance < np.inf, _ratio(response_residuals(rows), np.sqrt(variance)), np.nan)
    if family.predicts_classes:
        squares = _ratio(np.square(rows.y - rows.mean), rows.mean).sum(axis=0)
    elif family.couples_rows:
        squares = _ratio(np.square(rows.terms.slope), rows.y + rows.terms.slope)
    else:
        squares = _ratio(np.square(rows.terms.slope), rows.terms.expected)
    return np.asarray(directions(rows) * np.sqrt(rows.strength * squares))


def _ratio(residuals: Array, scales: Array) -> Array:
    """An outcome that was certain, and came, has no residual."""
    return np.where(residuals == 0, 0, residuals / scales)


def quantile_residuals(rows: FittedRows, dispersion: float, generator: np.random.Generator) -> Array:
    """Dunn and Smyth's (1996): each response's place in its own law, as a normal score. Where the response is a count,
    a class or censored, that place is a range, and is drawn from it.
    """
    share = generator.random(len(rows))
    if rows.family.couples_rows:
        before, after = _tails_in_sets(rows, generator)
    elif rows.family.predicts_classes:
        before, after = _tails_of_classes(rows)
    elif rows.family.has_quantiles and dispersion:
        return _scores(rows, dispersion, share)
    else:
        return np.full(len(rows), np.nan)
    return np.asarray(-ndtri(before + share * (after - before)))


def is_drawn(rows: FittedRows) -> BoolArray:
    """Which rows' quantile residuals are random."""
    return np.asarray(rows.is_censored | rows.family.is_discrete(rows.responses.y) | rows.family.couples_rows)


def _scores(rows: FittedRows, dispersion: float, share: Array) -> Array:
    family, (y, other_end, entry) = rows.family, rows.responses.ends
    is_discrete, dispersions = family.is_discrete(y), dispersion / rows.strength
    lower, upper = (y, y) if other_end is None else (np.minimum(y, other_end), np.maximum(y, other_end))
    if np.any(is_discrete):
        lower = y - is_discrete / rows.strength / 2  # a rate moves in steps of 1 / strength

    def between(function: str, some: FittedRows, places: slice | BoolArray) -> Array:
        ends = [getattr(some.family, function)(upper[places], some.eta, dispersions[places])] * 2
        if lower is not upper:
            ends[0] = getattr(some.family, function)(lower[places], some.eta, dispersions[places])
        return np.asarray(ends[0] + share[places] * (ends[1] - ends[0]))

    if entry is not None:  # the law is that of a row which has lasted until then
        return np.asarray(-ndtri(between("survival", rows, slice(None)) / family.survival(entry, rows.eta, 1)))
    scores: Array = ndtri(below := between("cdf", rows, slice(None)))
    if (is_high := below > 1 - _UPPER_TAIL).any():
        scores[is_high] = -ndtri(between("survival", rows.take(np.flatnonzero(is_high)), is_high))
    if np.all(without_zeros(family).is_discrete(np.ones(1))):
        scores[_is_fraction(y * rows.strength)] = np.nan
    return scores


def _is_fraction(counts: Array) -> BoolArray:
    return np.asarray(np.abs(counts - np.rint(counts)) > _WHOLE * (1 + counts))


def _tails_of_classes(rows: FittedRows) -> tuple[Array, Array]:
    """The chances of the row's class or a later one, and of a later one. A row of several outcomes has none."""
    is_single = (rows.y.max(axis=0) == 1) & (rows.strength == 1)
    after = np.where(is_single, (rows.mean * (rows.y.cumsum(axis=0) - rows.y)).sum(axis=0), np.nan)
    return np.minimum(after + (rows.mean * rows.y).sum(axis=0), 1), after


def _tails_in_sets(rows: FittedRows, generator: np.random.Generator) -> tuple[Array, Array]:
    if not isinstance(rows.law, Cox):  # a case or a control, given the number of cases in its set
        chance = rows.y + rows.terms.slope
        return np.where(rows.y > 0, chance, 1), np.where(rows.y > 0, 0, chance)
    before, after = rows.terms.expected.drawn_hazards(generator)  # type: ignore[attr-defined]
    return np.exp(-before), np.exp(-after) * rows.y
