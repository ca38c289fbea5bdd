"""The range of several standard normal draws over an independent estimate of their sd, as Tukey's test needs it.

SciPy's version takes milliseconds a value, and gives the tail as 1 less the rest. This one keeps about nine digits
however small the tail, for thousands of values at once.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import log_ndtr, logsumexp, stdtrit

from maxpost.arrays import Array

# Beyond this range the tail underflows. Its logarithm is smooth, and a quintic on this grid keeps ten digits.
_WIDEST, _RANGE_STEP = 60.0, 0.05
# Both integrals are by the trapezoid rule, which converges geometrically. These are in standard deviations.
_REACH, _STEP = 8.0, 0.1
# In the logarithm of the sd: the range of thousands of draws varies by about 0.07.
_LONGEST_STEP, _DECAY = 0.04, 28.0
# With more degrees of freedom the sd is as good as known.
_MOST_DF = 1e14
# The quantile's logarithm is all but a polynomial in 1/df.
_DF_NODES = 16
_CELLS_AT_ONCE = 2**20


def range_tail(q: Array, count: int, df: Array) -> Array:
    """The chance that the studentised range of `count` draws is above each of `q`."""
    return np.asarray(np.exp(_log_tail(q, count, np.minimum(df, _MOST_DF))))


def range_quantile(tail: float, count: int, df: Array) -> Array:
    """The range that is exceeded with that chance."""
    from scipy.optimize.elementwise import find_root

    def solved(inverse_df: Array) -> Array:
        """One pair's quantile and Bonferroni's enclose it."""
        own = 1 / inverse_df
        low, high = (np.log(-np.sqrt(2) * stdtrit(own, tail / pairs)) for pairs in (2, count * (count - 1)))
        found = find_root(excess, (low - 0.01, high + 0.01), args=(own,), tolerances={"xatol": 1e-11})
        return np.asarray(found.x)

    def excess(log_q: Array, own: Array) -> Array:
        return _log_tail(np.exp(log_q), count, own) - float(np.log(tail))

    inverses, places = np.unique(1 / np.minimum(df, _MOST_DF), return_inverse=True)
    if len(inverses) <= _DF_NODES:
        return np.asarray(np.exp(solved(inverses))[places] if len(df) else df)
    curve = np.polynomial.Chebyshev.interpolate(solved, _DF_NODES - 1, (inverses[0] / 2, inverses[-1]))
    return np.asarray(np.exp(curve(inverses))[places])


def _log_tail(q: Array, count: int, df: Array) -> Array:
    """The nodes in the sd's logarithm lie around the peak of each integrand, which a far `q` moves down."""
    found, of_range, least = np.empty(len(q)), _log_range_tail(count), float(df.min(initial=_MOST_DF))
    step = min(0.5, _LONGEST_STEP * np.sqrt(2 * least))
    # Below its peak the density falls only as sd**df; and among many draws the tail starts to fall late.
    below, above = _REACH + _DECAY * np.sqrt(2 / least), _REACH + 2 * np.sqrt(np.log(count))
    scores = np.arange(-below, above, step)
    for start in range(0, len(q), length := _CELLS_AT_ONCE // len(scores) + 1):
        own, degrees = np.minimum(q[start : start + length, None], 1e150), df[start : start + length, None]
        centred = scores / np.sqrt(2 * degrees)
        logs = centred - np.log1p(own**2 / (2 * degrees)) / 2
        ranges = own * np.exp(logs)
        terms = _log_density(logs, degrees) + of_range(np.minimum(ranges, _WIDEST))
        found[start : start + length] = logsumexp(terms, axis=1) - logsumexp(_log_density(centred, degrees), axis=1)
    return np.minimum(found, 0)


def _log_density(log_sd: Array, df: Array) -> Array:
    """Up to a constant."""
    return df * (log_sd - np.expm1(2 * log_sd) / 2)


@lru_cache(maxsize=8)
def _log_range_tail(count: int) -> Callable[[Array], Array]:
    """Where the sd is known: the largest draw is at z, and some other lies below z less the range."""
    from scipy.interpolate import PPoly, splrep

    ranges = np.arange(0, _WIDEST + _RANGE_STEP, _RANGE_STEP)
    z = ranges[:, None] / 2 + np.arange(-_REACH, _REACH + 2, _STEP)
    log_share = log_ndtr(z - ranges[:, None]) - (below := log_ndtr(z))
    with np.errstate(divide="ignore"):
        some = np.log(-np.expm1((count - 1) * np.log1p(-np.exp(log_share))))
    some = np.where(log_share < -600, np.log(count - 1) + log_share, some)
    logs = logsumexp((count - 1) * below + some - z**2 / 2, axis=1) + np.log(count * _STEP / np.sqrt(2 * np.pi))
    curve: Callable[[Array], Array] = PPoly.from_spline(splrep(ranges, logs, k=5))
    return curve
