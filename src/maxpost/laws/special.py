"""Small remainders of large terms, from which log-densities are built without cancellation.

Stirling's formula cancels the large parts on paper. Callers silence NumPy's warnings.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma, gammaln, zeta

from maxpost.arrays import Array

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
LOG_TWO = math.log(2)

_STIRLING_FROM = 12.0
# For fewer, a loop of NumPy calls costs more than SciPy's slower function.
_FEW_VALUES = 100
# Stirling's series is the sum of c / a**p. From a = 12 on, these terms reach rounding.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)
_STIRLING_SLOPE = tuple(-(2 * place + 1) * term for place, term in enumerate(_STIRLING))
_STIRLING_CURVATURE = tuple(-(2 * place + 2) * term for place, term in enumerate(_STIRLING_SLOPE))
_ATANH = tuple(2 / power for power in range(3, 23, 2))


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    return total + coefficients[0]


def _choose(condition: ArrayLike, if_true: Array, if_false: Array) -> Array:
    """`np.where`, without its cost for a single number."""
    if isinstance(condition, bool | np.bool_):
        return if_true if condition else if_false
    return np.where(condition, if_true, if_false)


def as_floats(values: ArrayLike) -> Array:
    """A float64 array, or a NumPy scalar, whose arithmetic is quick and never raises."""
    return np.asarray(values, dtype=float)[()]


def stirling_error(a: ArrayLike) -> Array:
    """log Γ(a) − [(a − ½)·log a − a + ½·log 2π], which falls like 1/(12a)."""
    a = as_floats(a)
    direct = gammaln(a) - (a - 0.5) * np.log(a) + a - LOG_ROOT_TWO_PI
    return _choose(a < _STIRLING_FROM, direct, _polynomial(_STIRLING, 1 / (a * a)) / a)


def stirling_error_derivatives(a: ArrayLike) -> tuple[Array, Array]:
    """The first two derivatives of `stirling_error`."""
    a = as_floats(a)
    inverse = 1 / a
    square, small = inverse * inverse, a < _STIRLING_FROM
    first = _polynomial(_STIRLING_SLOPE, square) * square
    if not small.any():
        return first, _stirling_curvature(inverse)
    return (
        _choose(small, digamma(a) - np.log(a) + inverse / 2, first),
        _choose(small, _trigamma(a) - inverse - square / 2, _stirling_curvature(inverse)),
    )


def _trigamma(a: Array) -> Array:
    """Of many values by its recurrence, which takes a tenth of SciPy's time."""
    if a.size < _FEW_VALUES:
        return np.asarray(zeta(2, a))
    far = 1 / (a + _STIRLING_FROM)
    trigamma: Array = _stirling_curvature(far) + far + far * far / 2
    for step in range(int(_STIRLING_FROM)):
        trigamma += 1 / np.square(a + step)
    return trigamma


def _stirling_curvature(inverse: Array) -> Array:
    square = inverse * inverse
    curvature: Array = _polynomial(_STIRLING_CURVATURE, square) * square * inverse
    return curvature


def log1p_minus(u: ArrayLike, log1p_u: ArrayLike | None = None) -> Array:
    """log(1 + u) − u. Pass `log1p_u` where 1 + u is known better than u is."""
    u = as_floats(u)
    direct = (np.log1p(u) if log1p_u is None else as_floats(log1p_u)) - u
    v = u / (2 + u)  # log(1 + u) = 2·atanh(v)
    square = v * v
    return _choose(abs(u) < 0.25, v * (square * _polynomial(_ATANH, square) - u), direct)


def log_one_minus_exp(a: Array) -> Array:
    """log(1 − exp(a)) for a ≤ 0."""
    return _choose(a > -LOG_TWO, np.log(-np.expm1(a)), np.log1p(-np.exp(a)))


def log_ratio(top: ArrayLike, bottom: ArrayLike) -> Array:
    """log(top / bottom), also where the ratio itself would overflow or underflow."""
    top, bottom = as_floats(top), as_floats(bottom)
    direct: Array = np.log(top / bottom)
    safe = abs(direct) < 700
    return direct if safe.all() else _choose(safe, direct, np.log(top) - np.log(bottom))


def power_derivatives(exponent: float, x: Array) -> tuple[Array, Array]:
    """The first two derivatives of exponent·log x; zero for a zero exponent, at x = 0 too."""
    if exponent == 0:
        return np.zeros_like(x), np.zeros_like(x)
    first = exponent / x
    return first, -first / x
