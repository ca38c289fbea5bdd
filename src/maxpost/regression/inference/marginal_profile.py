"""Profiles of a fit with groups: of the marginal likelihood, with the scales learned again at every point."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from maxpost.arrays import Array, checked_level
from maxpost.errors import ConvergenceError
from maxpost.estimate.profile import Least, penalised_limits
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.evidence import by_evidence
from maxpost.regression.inference.refits import Refits


def marginal_limits(refits: Refits, se: Array, level: float) -> Array:
    """Of the coefficients whose `se` is above 0. REML cannot compare their values, so it is never the objective."""
    assert refits.fitted.scales is not None
    critical = -float(ndtri((1 - checked_level(level)) / 2))
    if (integral := refits.fitted.integral) is not None:
        return _limits(refits, integral.least, refits.penalty, se, critical)
    terms, noise = refits.fitted.scales.optimum.scales.terms, refits.fitted.noise._replace(reml=False)
    problem = replace(refits.whole, basis=replace(refits.whole.basis, turns=()))

    def least(stated: Penalty, start: Array) -> tuple[Array, float]:
        fitted = by_evidence(problem, stated, terms, noise)[0]
        assert fitted.scales is not None
        if np.isnan(value := fitted.scales.optimum.trial.value):
            raise ConvergenceError("The marginal likelihood is known only by its slopes.")
        return fitted.solution.values, value

    return _limits(refits, least, refits.penalty.among(refits.stated), se, critical)


def _limits(refits: Refits, least: Least, penalty: Penalty, se: Array, critical: float) -> Array:
    with refits.watch.reading():
        try:
            return penalised_limits(least, penalty, refits.solution.values, se, critical)
        except ConvergenceError:
            return np.full((len(se), 2), np.nan)
