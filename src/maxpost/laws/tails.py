"""Logarithms of tail probabilities where SciPy's incomplete gamma and beta functions run out.

A far tail is the density times a continued fraction, which converges the faster the further out it is.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import betainc, betaincc, ndtr

from maxpost.arrays import EPSILON, Array, BoolArray, IntArray
from maxpost.laws.special import LOG_ROOT_TWO_PI, log1p_minus, log_one_minus_exp

Function = Callable[[Array], Array]

_UNDERFLOW = 1e-250
_MAX_TERMS = 500
# With both shapes above this, a saddle point keeps ten digits, where SciPy before 1.17 loses one for each tenfold.
_LARGE_SHAPES = 5e6


def log_tail(x: Array, probability: Array, far: Function, trusted_above: float = _UNDERFLOW) -> Array:
    """log(probability), from `far(x)` where the probability is too small to be trusted."""
    logarithm: Array = np.log(probability)
    if (distant := probability < trusted_above).any():
        logarithm[distant] = far(x[distant])
    return logarithm


def log_between(ends: Array, high: BoolArray, logcdf: Function, logsf: Function) -> tuple[Array, Array]:
    """log P(ends[0] < X ≤ ends[1]) from the nearer tail, which is the upper one where `high`.

    Also the log of the share of that tail that lies beyond the interval: near 0, the first has lost digits.
    """
    tails = np.empty_like(ends)
    for rows, tail, order in ((np.flatnonzero(high), logsf, 1), (np.flatnonzero(~high), logcdf, -1)):
        if len(rows):
            tails[:, rows] = tail(ends[::order].take(rows, axis=1))
    log_share = np.where(tails[0] > -np.inf, tails[1] - tails[0], -np.inf)
    return tails[0] + log_one_minus_exp(log_share), log_share


def checked_quantile(guess: Array, q: Array, logcdf: Function, logsf: Function) -> Array:
    """SciPy's quantiles, of which those in the tails are checked, and if wrong found again by bisection."""
    for tail, log_level, sign, remote in ((logcdf, np.log(q), 1, q < 0.5), (logsf, np.log1p(-q), -1, q >= 0.5)):
        places = np.flatnonzero(remote & ((log_level < -9) | np.isnan(guess)))
        if len(places):
            places = places[~(np.abs(tail(guess[places]) / log_level[places] - 1) < 1e-12)]
        if len(places):
            guess[places] = first_reaching(tail, log_level[places], sign)
    return guess


def first_reaching(function: Function, level: Array, sign: int) -> Array:
    """The least x at which `function`, rising if `sign` is 1 and falling if it is −1, reaches `level`."""

    def number(rank: IntArray) -> Array:  # the bits of a positive float, read as an integer, are its rank
        return np.asarray(np.copysign(np.abs(rank).view(float), rank))

    high = np.full(len(level), np.inf).view(np.int64)
    low = -high
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        reached = sign * function(number(middle)) >= sign * level
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return np.where(number(low) > -np.inf, number(high), -np.inf)


def gamma_trust(shape: float) -> float:
    """Beyond about 4.5 standard deviations SciPy sums a series, which it cuts short for a large shape."""
    return 1e-5 if shape > 1e4 else _UNDERFLOW


def lower_gamma_fraction(a: Array | float, y: Array | float) -> Array:
    """log(yᵃ·exp(−y) / γ(a, y)), for y well below a."""
    gap = np.subtract(a, y)
    return _log_fraction(gap, lambda m: (m * y, gap + m))


def upper_gamma_fraction(a: Array | float, y: Array | float) -> Array:
    """log(yᵃ·exp(−y) / Γ(a, y)), for y well above a."""
    gap = np.subtract(y, a) + 1
    return _log_fraction(gap, lambda m: (m * (a - m), gap + 2 * m))


def incomplete_beta(a: Array | float, b: Array | float, x: Array | float, rest: Array | float) -> Array:
    """Iₓ(a, b), from whichever of x and `rest` = 1 − x has more digits."""
    a, b, x, rest = np.broadcast_arrays(a, b, x, rest)
    result, low = np.empty(x.shape), rest > 1 / 64
    result[low] = betainc(a[low], b[low], x[low])
    if not low.all():
        result[~low] = 1 - betainc(b[~low], a[~low], rest[~low])
        small = ~low & (result < 0.1)  # betaincc takes ten times as long
        result[small] = betaincc(b[small], a[small], rest[small])
    if (large := (np.minimum(a, b) > _LARGE_SHAPES) & (x > 0) & (rest > 0)).any():
        result[large] = _beta_saddle_point(a[large], b[large], x[large], rest[large])
    return result


def _beta_saddle_point(a: Array, b: Array, x: Array, rest: Array) -> Array:
    """Iₓ(a, b) by the formula of Lugannani and Rice."""
    excess, spread = b * x - a * rest, np.sqrt(a / (a + b) * b)
    root = np.sign(excess) * np.sqrt(-2 * (a * log1p_minus(excess / a) + b * log1p_minus(-excess / b)))
    # At the mean the two reciprocals cancel, and leave a sixth of the skewness.
    correction = np.where(np.abs(root) < 1e-4, (b - a) / (a + b) / (3 * spread), 1 / root - spread / excess)
    return np.asarray(ndtr(root) + np.exp(-root * root / 2 - LOG_ROOT_TWO_PI) * correction)


def beta_fraction(a: Array | float, b: Array | float, x: Array | float, rest: Array | float) -> Array:
    """log(xᵃ·(1 − x)ᵇ / (B(a, b)·Iₓ(a, b))), for x well below the mean (DiDonato and Morris)."""
    gap = np.asarray(a * rest - b * x + 1)

    def terms(m: int) -> tuple[Array | float, Array]:
        share = m * x * (b - m) / (a + (2 * m - 1))
        top = share * x * (a + (m - 1)) * ((a + b + (m - 1)) / (a + (2 * m - 1)))
        return top, m + share + (a + m) / (a + 2 * m + 1) * (gap + m * (1 + rest))

    return _log_fraction(gap * (a / (a + 1)), terms)


def _log_fraction(first: Array, terms: Callable[[int], tuple[Array | float, Array]]) -> Array:
    """log(first + a₁/(b₁ + a₂/(b₂ + …))) by Lentz's method, where `terms(m)` is (aₘ, bₘ)."""
    value, forward, backward = first, first, np.zeros_like(first)
    for m in range(1, _MAX_TERMS):
        top, bottom = terms(m)
        backward = 1 / (bottom + top * backward)
        forward = bottom + top / forward
        change = np.where(np.isfinite(forward), forward * backward, 1)
        value = value * change
        if not (np.abs(change - 1) > 2 * EPSILON).any():
            break
    logarithm: Array = np.log(value)
    return logarithm
