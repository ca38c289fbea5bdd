"""Intervals for quantiles and survival probabilities: over an outline of laws, or by the delta method."""

from collections.abc import Callable
from math import inf

import numpy as np
from scipy.special import expit, logit

from maxpost.arrays import Array
from maxpost.laws import Law

_MOST_CHANGE, _LONGEST_STEP = 1e-3, 0.01


def outlined_band(function: Callable[[Law], Array], law: Law, outline: Array) -> Array:
    """Columns: the function's value, and its least and greatest among the laws with these parameters."""
    estimate = least = most = function(law)
    for parameters in outline.tolist():
        values = function(law._with(parameters))
        least, most = np.fmin(least, values), np.fmax(most, values)
    return np.column_stack([estimate, least, most])


@np.errstate(all="ignore")
def survival_band(law: Law, root: Array, x: Array, critical: float) -> Array:
    """Columns: P(X > x), and its limits, from a normal interval for the log of the cumulative hazard."""

    def log_hazard(law: Law) -> Array:
        logcdf = law.logcdf(x)
        return np.where(logcdf < -40, logcdf, np.log(-law.logsf(x)))

    least, most = _limits(log_hazard, law, root, critical)
    return np.column_stack([law.sf(x), np.exp(-np.exp(most)), np.exp(-np.exp(least))])


@np.errstate(all="ignore")
def quantile_band(law: Law, root: Array, q: Array, critical: float) -> Array:
    """Columns: the quantile and its limits, from a normal interval for it, its logarithm or its logit."""
    if law.discrete:

        def smoothed(law: Law) -> Array:
            """log(1 + the quantile of the cdf drawn with straight lines between its steps)."""
            k = law.quantile(q)
            return np.where(k < inf, np.log(k + (q - law.cdf(k - 1)) / law.pdf(k)), inf)

        limits = np.clip(np.ceil(np.expm1(_limits(smoothed, law, root, critical))), *law.support) + 0.0
    elif type(law).support[0] == -inf or law.support[0] < 0:
        limits = _limits(lambda law: law.quantile(q), law, root, critical)
    else:
        there, back = (np.log, np.exp) if law.support[1] == inf else (logit, expit)
        limits = back(_limits(lambda law: np.asarray(there(law.quantile(q))), law, root, critical))
    return np.column_stack([law.quantile(q), *limits])


def _limits(function: Callable[[Law], Array], law: Law, root: Array, critical: float) -> Array:
    """Differences along the columns of the covariance's root, which are the independent errors."""
    values, centre = np.array([getattr(law, name) for name in law.domains]), function(law)
    room = [
        min(value - domain.lower, domain.upper - value)
        for value, domain in zip(values, law.domains.values(), strict=True)
    ]
    error = np.zeros(len(centre))
    for column in root.T:
        step = min(_LONGEST_STEP, _MOST_CHANGE / np.nanmax(np.abs(column) / room, initial=0))
        ahead, behind = (function(law._with((values + side * column).tolist())) for side in (step, -step))
        error = np.hypot(error, (ahead - behind) / (2 * step))
    return np.asarray(centre + np.outer([-critical, critical], np.where(np.isinf(centre), 0, error)))
