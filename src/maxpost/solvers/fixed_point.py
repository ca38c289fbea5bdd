"""Solve x = update(x) for the logarithm of a scale."""

from collections.abc import Callable
from math import exp, inf, isnan, log

from maxpost.solvers.descent import StalledError

NO_DF = 1e-9
"""Residual degrees of freedom below this are rounding."""

_SECANT_STEPS = 13
_LONGEST_LEAP = 2.0
# A pull that is under this, and has stopped falling, is the update's own rounding.
_ROUNDING = 1e-7


def noise_variance(fit: Callable[[float], tuple[float, float]], start: float, least: float, tolerance: float) -> float:
    """The variance that equals the sum of squares over the residual degrees of freedom, which `fit` gives for it.

    Under a prior, both depend on the variance. The last call of `fit` is at the answer.
    """

    def update(x: float) -> float:
        squares, df = fit(exp(x))
        return log(max(squares / df, least)) if df > NO_DF else x - 3  # with none left, the fit is exact

    return exp(fixed_point(update, log(start), log(least), inf, tolerance))


def fixed_point(update: Callable[[float], float], start: float, lower: float, upper: float, tolerance: float) -> float:
    """Find it within bounds, or raise `StalledError`. The last call of `update` is at the answer.

    The secant method is quick, and bracketing is sure. An update that jumps across its fixed point ends at the jump.
    """
    residuals: dict[float, float] = {}

    def bounded(x: float) -> float:
        return min(max(x, lower), upper)

    def residual_at(x: float) -> float:
        if x not in residuals:
            if isnan(updated := update(x)):
                raise StalledError("A scale's update is not a number.")
            residuals[x] = bounded(updated) - x
        return residuals[x] if abs(residuals[x]) > tolerance else 0.0

    x, last = bounded(start), None
    for _ in range(_SECANT_STEPS):
        if x in residuals:
            break
        step = residual = residual_at(x)
        if not residual or (last is not None and abs(residuals[last]) <= abs(residual) < _ROUNDING):
            return x
        if last is not None and residual * (x - last) > 0 and abs(residual) > 0.9 * abs(residuals[last]):
            # A scale on its way to a bound is pulled evenly, and gives the secant nothing to aim at.
            step += _within(2 * (x - last), _LONGEST_LEAP)
        elif last is not None and (residuals[last] - residual) * (x - last) > 0:
            step *= (x - last) / (residuals[last] - residual)
        x, last = bounded(x + _within(step, max(_LONGEST_LEAP, abs(residual)))), x

    x = min(residuals, key=lambda each: abs(residuals[each]))
    reach = 2 * residual_at(x)
    while residual_at(x) and (far := bounded(x + reach)) != x:
        if residual_at(far) * residual_at(x) < 0:
            from scipy.optimize import brentq

            x = float(brentq(residual_at, x, far, xtol=tolerance))
            break
        x, reach = far, _within(4 * reach, _LONGEST_LEAP)
    update(x)
    return x


def _within(step: float, longest: float) -> float:
    return min(max(step, -longest), longest)
