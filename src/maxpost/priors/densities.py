"""A prior's density at many draws at once, and its mass within bounds."""

import numpy as np
from scipy.special import erfcx

from maxpost.arrays import Array
from maxpost.laws import Law
from maxpost.priors.penalty import Penalty
from maxpost.priors.scores import ElasticNetTails
from maxpost.priors.terms import Independent, PenaltyTerm, Quadratic

_DRAWS_FOR_MASS = 10_000


def log_densities(penalty: Penalty, draws: Array) -> Array:
    """Of each row, with every constant that is known. A flat prior counts as 1, and Jeffreys' is left out."""
    own = np.flatnonzero((penalty.precision > 0) | (penalty.rate > 0))
    distances, precision, rate = draws[:, own] - penalty.centre[own], penalty.precision[own], penalty.rate[own]
    areas = np.where(precision > 0, np.sqrt(2 * np.pi / precision) * erfcx(rate / np.sqrt(2 * precision)), 2 / rate)
    logs: Array = -np.square(distances) @ precision / 2 - np.abs(distances) @ rate - np.log(areas).sum()
    for places, term in penalty.terms:
        if not term.information_power:
            logs += np.nan_to_num(term.log_normaliser(len(places))) - _values(term, draws[:, places])
    return logs


def _values(term: PenaltyTerm, draws: Array) -> Array:
    if isinstance(term, Independent):
        return np.asarray(-term.density.logpdf(draws).sum(axis=1))
    if isinstance(term, Quadratic) and term.null is None:
        return np.asarray(np.square((draws - term.mean) @ term.tie.root().T).sum(axis=1) / 2)
    return np.array([term.at(draw)[0] for draw in draws])


def log_mass(penalty: Penalty, lower: Array, upper: Array) -> float:
    """Of the parameters that the prior covers, within these bounds. NaN if a term's constant is not known."""
    is_bounded, total = np.isfinite(lower) | np.isfinite(upper), 0.0
    for place in np.flatnonzero(is_bounded & ((penalty.precision > 0) | (penalty.rate > 0))).tolist():
        total += np.log(_merged_share(penalty, place, np.array([lower[place], upper[place]])))
    for places, term in penalty.terms:
        if np.isnan(term.log_normaliser(len(places))):
            return np.nan
        if isinstance(term, Independent) and isinstance(law := term.density, Law):
            below, above = (
                law.cdf(upper[places]) - law.cdf(lower[places]),
                law.sf(lower[places]) - law.sf(upper[places]),
            )
            total += np.log(np.maximum(below, above)).sum()  # one of them has kept its digits
        elif is_bounded[places].any():
            if term.normal_scores() is None:
                return np.nan
            generator, middle = np.random.default_rng(0), term.middle(len(places))
            draws = np.array([term.drawn(generator, middle) for _ in range(_DRAWS_FOR_MASS)])
            total += np.log(((lower[places] <= draws) & (draws <= upper[places])).all(axis=1).mean() or np.nan)
    return float(total)


def _merged_share(penalty: Penalty, place: int, ends: Array) -> float:
    """Of one parameter's normal, Laplace or elastic-net prior, between these ends."""
    tails = ElasticNetTails(penalty.centre[[place]], penalty.rate[[place]], penalty.precision[[place]])
    # Mirrored if need be, so that two tails that are subtracted are both small.
    ends = ends if ends[0] > tails.centre[0] else 2 * tails.centre - ends[::-1]
    above = np.where(np.isfinite(ends), np.exp(tails.logsf(ends)), ends < 0)
    return float(above[0] - above[1])
