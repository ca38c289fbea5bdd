"""Limits from censored rows, whose few events tell less about sigma than their number of rows suggests."""

from functools import partial
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.regression.inference.refits import Refits
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.problem import Problem

# In errors: a bias that costs no coverage to speak of, and the step of a difference.
_NEGLIGIBLE_BIAS, _STEP = 0.05, 1e-3
# In errors likewise. Past this the first-order expansion says nothing more.
_MOST_BIAS = 3.0
# Of the growth of the errors. With 6 events in 100 rows, a half makes a 5% test fire 1.3% of the time; with 13, none
# covers 92%.
_SHIFT_SHARE = 0.25


class SigmaAllowance(NamedTuple):
    """`shift` moves all the parameters along the profile of log(sigma), which is the last."""

    shift: Array
    widening: float
    df: float


def sigma_allowance(refits: Refits, spent: float) -> SigmaAllowance | None:
    """For `spent` coefficients (Cox and Reid 1987). Censoring ties them to sigma, so they move with it.

    The errors grow by a geometric mean of what the count of rows and what sigma's shift call for. The degrees of
    freedom are the information on log(sigma), which is about the number of events where those are few. For normal rows
    without censoring, the three give Student's interval.
    """
    iterate, problem = refits.informed, refits.solution.problem
    if iterate is None or not iterate.factor.least_pivot:
        return None
    along = iterate.factor.solve(np.r_[np.zeros(len(iterate.beta) - 1), 1])
    if not along[-1] > 0:  # on the kink of a prior
        return None
    se, bias = np.sqrt(along[-1]), 0.0
    # A prior on sigma, as from an earlier fit, counts as the normal rows that would tell as much.
    n, along = max(problem.totals.n, se**-2 / 2), along / se
    if spent * se > _NEGLIGIBLE_BIAS:
        with refits.watch.reading():
            below, above = problem.batches.total(partial(_informations, iterate.beta, _STEP * along))
        # For a normal law without censoring, this makes the first order exact.
        stretched = -n * np.log(max(1 - spent / n, 1 / n))
        bias = np.clip(np.nan_to_num(stretched / 2 * np.log(below / above) / (2 * _STEP)), 0, _MOST_BIAS)
    df = max(n - spent, 1)
    widening = max(n / df, 1) ** ((1 - _SHIFT_SHARE) / 2) * np.exp(_SHIFT_SHARE * bias * se)
    shift = bias * problem.basis.to_user(along) + intercept_shift(refits, spent)
    return SigmaAllowance(shift, float(widening), float(max(min(df, se**-2), 1)))


def intercept_shift(refits: Refits, spent: float) -> Array:
    """The same allowance in the location, at a given sigma. A skewed law biases the intercept with each slope that is
    fitted: under Weibull's, by −sigma / 2 over the events.
    """
    iterate, problem = refits.informed, refits.solution.problem
    nothing = np.zeros(len(refits.solution.values))
    if iterate is None or not problem.intercept or refits.penalty.covered[0] or spent <= 1:
        return nothing
    # The shift is about (spent − 1) / 2 over the root of the events, in errors.
    if (spent - 1) ** 2 < (2 * _NEGLIGIBLE_BIAS) ** 2 * _events(problem) or not iterate.information.diagonal[0] > 0:
        return nothing
    along = np.r_[iterate.information.diagonal[0] ** -0.5, np.zeros(len(iterate.beta) - 1)]
    with refits.watch.reading():
        below, above = problem.batches.total(partial(_informations, iterate.beta, _STEP * along))
    bias = np.nan_to_num((spent - 1) / 2 * np.log(below / above) / (2 * _STEP))
    return np.asarray(np.clip(bias, -_MOST_BIAS, _MOST_BIAS) * problem.basis.to_user(along))


def _events(problem: Problem) -> float:
    return problem.totals.n if problem.totals.censoring is None else float(problem.totals.censoring[0])


@np.errstate(all="ignore")
def _informations(beta: Array, step: Array, batch: Batch) -> tuple[Array, ...]:
    """In the location, to each side."""
    return tuple(batch.responses.total(batch.terms(beta + way * step).observed[0, 0]) for way in (-1, 1))
