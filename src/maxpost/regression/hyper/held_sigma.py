"""A censored family's sigma, where a weak prior would let the fit pass through the events and take it to 0."""

from collections.abc import Callable

import numpy as np

from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.fitted import Fitted
from maxpost.regression.hyper.leave_one_out import loss_left_out
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.optimum import find_optimum

HELD_SIGMA = "So was sigma, since the events are too few to estimate it beside all the coefficients."

# In log(sigma). With so few events, its error is about as large as a step.
_STEP, _MOST_STEPS = 0.2, 25


def at_best_sigma(problem: Problem, fit: Callable[[Problem], Fitted]) -> Fitted:
    """From the sigma of the responses alone, downwards while that predicts better the rows that are left out."""
    alone = problem.intercept_only(problem.source)
    widest = find_optimum(Posterior(alone, Penalty.flat(alone.basis.size))).values[-1]
    best, least = None, np.inf
    for step in range(_MOST_STEPS):
        fitted = fit(problem.with_family(problem.family.with_held(sigma=float(np.exp(widest - _STEP * step)))))
        loss = loss_left_out(fitted.reduced or fitted.solution)
        if best is not None and not loss < least:
            break
        best, least = fitted, loss
    assert best is not None
    return best
