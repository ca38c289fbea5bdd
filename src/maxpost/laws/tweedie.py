"""Tweedie's law for a power between 1 and 2: a Poisson number of gamma amounts, added up.

Above 0, minus its log-density is log y, plus half the deviance over the dispersion, plus a *floor*. That depends only
on the power and the *spread*, dispersion · y**(power − 2). A power is one number, or one for each row.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.special import digamma, gammainc, gammaln, zeta

from maxpost.arrays import Array, IntArray
from maxpost.laws.special import LOG_ROOT_TWO_PI

_NODES = 56
_ROWS_AT_ONCE = 2048
_BISECTIONS = 40
# Under this spread the series loses more digits than the saddlepoint's expansion, which is then good to 3e-11.
_LOG_NARROW = np.log(2e-3)


def tweedie_logpdf(y: Array, mean: Array, dispersion: Array | float, power: Array | float) -> Array:
    """The log-probability at 0, and the log-density above it."""
    logpdf, rows = -tweedie_deviance(y, np.log(mean), power)[0] / dispersion, np.flatnonzero(y)
    log_y, power = np.log(y[rows]), _of(power, rows)
    logpdf[rows] -= log_y + _floor(np.log(_of(dispersion, rows)) + (power - 2) * log_y, power, 1)[0]
    return np.asarray(logpdf)


def tweedie_deviance(y: Array, log_mean: Array, power: Array | float, order: int = 0) -> Array:
    """Half of it, and then so many derivatives in the power, up to 2."""
    rise, is_zero = 2 - power, y == 0
    log_y = np.log(np.where(is_zero, 1, y))
    excess, size, empty = log_mean - log_y, np.exp(rise * log_y), np.exp(rise * log_mean) / rise
    bracket = _growth(rise, excess, order) - _growth(1 - power, excess, order)
    above, at_zero = [bracket[0]], [empty]
    if order:
        above += [-bracket[1] - log_y * bracket[0], bracket[2] + log_y * (2 * bracket[1] + log_y * bracket[0])]
        at_zero += [empty * (1 / rise - log_mean), empty * ((1 / rise - log_mean) ** 2 + 1 / rise**2)]
    return np.where(is_zero, at_zero, size * np.array(above))


def _growth(rate: Array | float, time: Array, order: int) -> Array:
    """(exp(rate · time) − 1) / rate, and its derivatives in the rate."""
    gain = np.expm1(rate * time)
    found = [gain / rate]
    for step in range(1, order + 1):
        found.append((time**step * (1 + gain) - step * found[-1]) / rate)
    return np.array(found)


def tweedie_floor(y: Array, log_dispersion: Array, power: Array | float) -> Array:
    """The floor, and its derivatives in the log dispersion d and the power p: in d, dd, p, dp and pp. At 0 it is 0."""
    found, rows = np.zeros((6, len(y))), np.flatnonzero(y)
    log_y, power = np.log(y[rows]), _of(power, rows)
    own = _floor(log_dispersion[rows] + (power - 2) * log_y, power, 6)
    own[5] += log_y * (2 * own[4] + log_y * own[2])
    own[3:5] += log_y * own[1:3]
    found[:, rows] = own
    return found


def _floor(log_spread: Array, power: Array | float, count: int) -> Array:
    """The first `count` of the same, in the log spread."""
    found = np.empty((count, len(log_spread)))
    is_wide = (log_spread > _LOG_NARROW) & (log_spread < np.inf)
    narrow = np.flatnonzero(~is_wide)
    found[:, narrow] = _saddlepoint(log_spread[narrow], _of(power, narrow))[:count]
    wide = np.flatnonzero(is_wide)
    for rows in _chunks(wide[np.argsort(log_spread[wide])] if len(wide) > _ROWS_AT_ONCE else wide):
        found[:, rows] = _series(log_spread[rows], _of(power, rows), count > 1)
    return found


def _saddlepoint(log_spread: Array, power: Array | float) -> list[Array]:
    """To the second order in the spread."""
    spread, shape, slope = np.exp(log_spread), power * (power - 3), 2 * power - 3
    first, second = -spread / 24, spread**2 / 48
    own, bend = shape * (shape + 2) * second, 2 * (shape + 1) * second
    return [
        LOG_ROOT_TWO_PI + log_spread / 2 + shape * first + own,
        0.5 + shape * first + 2 * own,
        shape * first + 4 * own,
        slope * (first + bend),
        slope * (first + 2 * bend),
        2 * (first + bend + slope**2 * second),
    ]


def _series(log_spread: Array, power: Array | float, with_derivatives: bool) -> list[Array]:
    """Dunn and Smyth's (2005). Its derivatives are moments of the number of amounts, given their sum."""
    rise, fall = 2 - power, power - 1
    shape, peak = rise / fall, np.exp(-log_spread) / rise
    counts, stride = _counts_around(peak, np.sqrt(peak * fall))
    level = -np.log(fall) - log_spread
    logs = counts * (shape * level - log_spread - np.log(rise))[:, None]
    logs -= _tabled(lambda count, shape: gammaln(count + 1) + gammaln(count * shape), counts, shape)
    top = logs.max(axis=1)
    shares = np.exp(logs - top[:, None])
    total, mass = shares.sum(axis=1), peak / fall
    floor = mass - top - np.log(total * stride)
    if not with_derivatives:
        return [floor]
    tilts = _tabled(lambda count, shape: count * digamma(count * shape), counts, shape)
    bends = _tabled(lambda count, shape: count**2 * zeta(2, count * shape), counts, shape)
    more, steeper = counts - counts[:, :1], tilts - tilts[:, :1]
    parts = more, steeper, bends, more * more, more * steeper, steeper * steeper
    count, tilt, bend, of_count, of_both, of_tilt = (np.vecdot(shares, part) / total for part in parts)
    of_count, of_both, of_tilt = of_count - count**2, of_both - count * tilt, of_tilt - tilt**2
    count, tilt, square = count + counts[:, 0], tilt + tilts[:, 0], 1 / fall**2
    first = 1 / rise - level * square - shape / fall
    second = (2 * (level + 1) / fall + shape) * square + 1 / rise**2
    skew, with_count = 1 / rise - 1 / fall, first * of_count + square * of_both
    variance = first * with_count + square * (first * of_both + square * of_tilt)
    return [
        floor,
        count / fall - mass,
        mass - of_count * square,
        mass * skew - count * first - tilt * square,
        with_count / fall - count * square - mass * skew,
        2 * mass * (skew**2 + 1 / (rise * fall))
        - count * second
        + (2 * tilt / fall + bend * square) * square
        - variance,
    ]


def tweedie_cdf(y: Array, mean: Array, dispersion: Array | float, power: Array | float) -> Array:
    count, shape, scale = _compound(mean, dispersion, power)
    found = np.zeros(len(y))
    for rows in _chunks(np.flatnonzero(y >= 0)):
        found[rows] = _cdf(count[rows], _of(shape, rows))(y[rows] / scale[rows])
    return found


def tweedie_quantile(probability: Array, mean: Array, dispersion: Array | float, power: Array | float) -> Array:
    count, shape, scale = _compound(mean, dispersion, power)
    quantiles = np.zeros(len(mean))
    for rows in _chunks(np.flatnonzero(np.exp(-count) < probability)):
        own, cdf = _of(shape, rows), _cdf(count[rows], _of(shape, rows))
        # Cantelli's inequality bounds the quantile, in units of the scale.
        spread = np.sqrt(count[rows] * own * (1 + own) * probability[rows] / (1 - probability[rows]))
        lower, upper = np.zeros(len(rows)), count[rows] * own + spread
        for _ in range(_BISECTIONS):
            middle = (lower + upper) / 2
            lower, upper = np.where(cdf(middle) < probability[rows], (middle, upper), (lower, middle))
        quantiles[rows] = upper * scale[rows]
    return quantiles


def _cdf(count: Array, shape: Array | float) -> Callable[[Array], Array]:
    """Of amounts in units of the scale."""
    fineness = min(int(np.sqrt(np.max(shape))) + 1, 10)  # a gamma law of large shape has a steep cdf
    counts, stride = _counts_around(count, np.sqrt(count), fineness)
    shares = stride[:, None] * np.exp(counts * np.log(count[:, None]) - count[:, None] - gammaln(counts + 1))
    shapes = counts * np.reshape(shape, (-1, 1))
    return lambda amount: np.exp(-count) + np.vecdot(shares, gammainc(shapes, amount[:, None]))


def _compound(mean: Array, dispersion: Array | float, power: Array | float) -> tuple[Array, Array | float, Array]:
    """The mean number of amounts, and the shape and scale of each."""
    count = mean ** (2 - power) / (dispersion * (2 - power))
    shape = (2 - power) / (power - 1)
    return count, shape, mean / (count * shape)


def _counts_around(peak: Array, width: Array, fineness: int = 1) -> tuple[Array, Array]:
    """The terms that matter of a bell-shaped series. Of a wide bell, every few sum as well as all. Where all the
    bells lie near 0, they share one row of terms.
    """
    if (last := np.max(peak + 9 * width) + 9) < 2 * _NODES:
        return np.arange(1, last)[None], np.ones(len(peak))
    stride = np.maximum(np.floor(width / (1.3 * fineness)), 1)
    first = np.maximum(np.floor(peak - 9 * width), 1)
    return first[:, None] + stride[:, None] * np.arange(_NODES * fineness), stride


def _tabled(function: Callable[[Array, Any], Array], counts: Array, shape: Array | float) -> Array:
    """Each distinct count is computed once, where they are few."""
    if np.ndim(shape) or not (most := counts.max()) < counts.size:
        return function(counts, np.reshape(shape, (-1, 1)))
    return function(np.arange(1, most + 1), shape)[counts.astype(np.intp) - 1]


def _chunks(rows: IntArray) -> Iterator[IntArray]:
    return (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))


def _of(values: Any, rows: IntArray) -> Any:
    return values[rows] if np.ndim(values) else values
