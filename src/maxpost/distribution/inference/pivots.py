"""The limits that are known exactly: those of complete samples from five laws, without a prior."""

from collections.abc import Callable
from math import exp, log, sqrt

import numpy as np
from scipy.special import betainc, betaincinv, gammainc, gammainccinv, gammaincinv, ndtr, stdtrit

from maxpost.distribution.kernels.kernel import Kernel
from maxpost.laws import Bernoulli, Exponential, LogNormal, Normal, Pareto, Poisson
from maxpost.parametric.likelihood import Chart

Limits = tuple[float, float]


def exact_limits(kernel: Kernel, optimum: Chart, place: int, critical: float) -> Limits | None:
    """Student's and the χ² limits. Counts have the mid-p ones, which are right on average."""
    held, value, tail = optimum.objective.held, float(optimum.origin[place]), float(ndtr(-critical))
    law, n = kernel.law, kernel.data.n
    if kernel.data.intervals or optimum.objective.penalty.covered[~held].any():
        return None
    if law is Exponential:
        return value * gammaincinv(n, tail) / n, value * gammainccinv(n, tail) / n
    if law is Poisson:
        total = n * value
        lower, upper = _mid_p(gammainc, gammaincinv, (total, total + 1), tail)
        return lower / n, upper / n
    if law is Bernoulli:
        rarer = n * min(value, 1 - value)
        lower, upper = _mid_p(
            lambda k, p: betainc(k, n + 1 - k, p), lambda k, q: betaincinv(k, n + 1 - k, q), (rarer, rarer + 1), tail
        )
        return (lower, upper) if value <= 0.5 else (1 - upper, 1 - lower)
    df = n - (not held.any())
    if law is Pareto and df > 0:
        if place == 1:
            return value * gammaincinv(df, tail) / n, value * gammainccinv(df, tail) / n
        # The scale cannot pass the least value, whose excess over it is exponential in logarithms.
        excess = -log(2 * tail) / n if held[1] else (2 * tail) ** (-1 / df) - 1
        return value * exp(-excess / optimum.origin[1]), value
    if law not in (Normal, LogNormal) or df <= 0:
        return None
    if place == 1:
        squares = 2 * np.array([gammainccinv(df / 2, tail), gammaincinv(df / 2, tail)])
        lower, upper = (value * np.sqrt(n / squares)).tolist()
        return lower, upper
    reach = (critical if held[1] else -stdtrit(df, tail)) * optimum.origin[1] / sqrt(df)
    return value - reach, value + reach


def _mid_p(
    at_least: Callable[[float, float], float], inverse: Callable[[float, float], float], counts: Limits, tail: float
) -> Limits:
    """Where the chances of at least each of two `counts`, given the parameter, average `tail` and 1 − `tail`."""
    from scipy.optimize import brentq

    def limit(chance: float) -> float:
        if counts[0] == 0:  # at least 0 is certain
            return float(inverse(1, max(2 * chance - 1, 0)))
        low, high = (inverse(count, chance) for count in counts)

        def miss(value: float) -> float:
            return (at_least(counts[0], value) + at_least(counts[1], value)) / 2 - chance

        if not miss(low) < 0 < miss(high):  # with so many counts, the two differ only by rounding
            return float(low + high) / 2
        return float(brentq(miss, low, high, xtol=1e-13 * high))

    return limit(tail), limit(1 - tail)
