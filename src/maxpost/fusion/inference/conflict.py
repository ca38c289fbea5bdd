"""A second test of the prior, for the cases in which the first one cries wolf."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from maxpost.errors import ChangedDataError, ConvergenceError
from maxpost.estimate.base import Estimate
from maxpost.estimate.conflict import DOUBT, WARNING_LEVEL, conflict_pvalue
from maxpost.estimate.record import SAVED_LEVEL
from maxpost.fusion.inference.retained import RetainedFit
from maxpost.priors.penalty import Penalty
from maxpost.priors.terms import Quadratic

_MOST_STRETCH = 10.0  # an earlier limit may be infinite
_NO_STRETCH = 1.01
_EXCESS_KURTOSIS = 3.0  # Laplace's, which by simulation also serves Student's t and the lognormal law


@np.errstate(all="ignore")
def retested(fit: RetainedFit, stated: object, pvalue: float) -> float:
    """The p-value of a conflict with the prior, as the user `stated` it."""
    if not pvalue < DOUBT:
        return pvalue
    with suppress(ChangedDataError, ConvergenceError):
        if isinstance(stated, Estimate):
            pvalue = max(pvalue, _test(fit, _stretched(fit, stated, SAVED_LEVEL)))
            if pvalue < WARNING_LEVEL:
                further = _test(fit, _stretched(fit, stated, 1 - WARNING_LEVEL))
                pvalue = max(pvalue, min(further, 1 - SAVED_LEVEL))
        elif not fit.penalty.is_normal and fit.is_underdetermined:
            pvalue = max(pvalue, _by_moments(fit))
    return pvalue


def _test(fit: RetainedFit, penalty: Penalty | None) -> float:
    return 0.0 if penalty is None else conflict_pvalue(fit, fit.mode.x, fit.tail, penalty)


def _stretched(fit: RetainedFit, earlier: Estimate, level: float) -> Penalty | None:
    """An earlier fit's normal approximation, widened to reach its limits on the side to which the new data pull.

    None if it reaches them already.
    """
    [tie] = fit.penalty.typical_curvature.ties
    places, mean = tie.places, fit.penalty.middle[tie.places]
    old = [earlier.names.index(fit.likelihood.names[place]) for place in places.tolist()]
    lower, upper = earlier._limits(level)[old].T
    reach = np.where(fit.mode.x[places] < mean, mean - lower, upper - mean)
    stretch = reach / earlier._uncertainty("Intervals").se[old] / earlier._critical(level)
    stretch = np.fmin(np.fmax(stretch, 1), _MOST_STRETCH)
    wider = (places, Quadratic.whitened(tie.root() / stretch, mean))
    return replace(fit.penalty, terms=(wider,)) if stretch.max() > _NO_STRETCH else None


def _by_moments(fit: RetainedFit) -> float:
    """The test under normal priors of the same means and variances: a reading that sums many parameters is normal.

    Normal scores would share it out among them, and charge for each share at the slope of the law's narrow peak.
    """
    penalty = fit.penalty
    centre, precision = penalty.centre.copy(), penalty.precision + np.square(penalty.rate) / 2
    for places, law in penalty.laws():
        centre[places], precision[places] = law.expectation, 1 / law.variance

    def tail(df: float, statistic: float) -> float:
        """Satterthwaite's approximation: long tails add to the variance of a sum of squares."""
        scale = 1 + _EXCESS_KURTOSIS * df / (2 * np.count_nonzero(penalty.covered))
        return fit.tail(df / scale, statistic / scale)

    normal = Penalty(centre, precision, np.zeros_like(centre), penalty.without_laws().terms)
    return conflict_pvalue(fit, fit.mode.x, tail, normal)
