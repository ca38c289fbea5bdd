"""How well the data determine the learned scales."""

from math import inf

import numpy as np
from scipy.special import chdtri

from maxpost.arrays import Array, BoolArray
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.regression.hyper.marginal import Evaluation
from maxpost.regression.solve.descent import walk

_TAILS = np.array([0.025, 0.975])
# A scale with no more than this share of its information left by the others is not determined.
_UNDETERMINED = 1e-8
# In a log scale. A one-sided difference errs by about this share.
_STEP = 1e-3


def scale_errors(optimum: Evaluation, is_confounded: BoolArray, may_refit: bool) -> dict[str, Auxiliary]:
    """Each standard deviation with its error and its limits. One whose best value is 0 has only an upper limit.

    A variance plus the error variance of one coefficient is taken as a multiple of χ², as it is in a balanced design.
    That law is given the scale's own effective number and information, after Satterthwaite.
    """
    marginal, is_zero, found = optimum.marginal, optimum.is_zero, {}
    expected, observed = optimum.information, _observed_information(optimum, ~(is_zero | is_confounded) & may_refit)
    for term, span in zip(marginal.terms, marginal.spans, strict=True):
        for name, own in zip(term.names, range(span.start, span.stop), strict=True):
            if not marginal.is_variance[own]:
                continue
            information = np.nan if is_confounded[own] else _left_by_others(expected, own, ~is_zero)
            if information > 0 and not is_zero[own] and (better := _left_by_others(observed, own, ~is_zero)) > 0:
                information = better
            sd, share = term.unit * np.exp(optimum.logs[own] / 2), min(2 * information / optimum.df[own], 1)
            count = 2 * information / share**2
            lower, upper = sd * np.sqrt(np.maximum(1 + (count / chdtri(count, _TAILS) - 1) / share, 0))
            estimate, se = (0.0, np.nan) if is_zero[own] else (sd, sd / (2 * np.sqrt(information)))
            found[name] = Auxiliary(*map(float, (estimate, se, lower, upper)))
    return found


def _observed_information(optimum: Evaluation, is_inside: BoolArray) -> Array:
    """The average information misses how the rows' curvatures follow the mode, and is too large for binary rows.

    Differences of the exact gradient do not. Each takes one more fit.
    """
    solution, information, inside = optimum.solution, optimum.information.copy(), np.flatnonzero(is_inside)
    if np.isnan(optimum.value):
        return information
    for own in inside:
        logs = optimum.logs + _STEP * (np.arange(len(information)) == own)
        posterior = optimum.marginal.posterior(solution.posterior, logs)
        mode = walk(posterior, solution.beta + _STEP * optimum.moves[:, own], posterior.observed_form, tolerance=inf)
        information[inside, own] = (Evaluation(optimum.marginal, logs, mode).gradient - optimum.gradient)[
            inside
        ] / _STEP
    return (information + information.T) / 2


def _left_by_others(information: Array, own: int, is_unknown: BoolArray) -> float:
    """The information about one parameter that remains while the others are unknown."""
    others = np.flatnonzero(is_unknown & (np.arange(len(information)) != own))
    sizes = np.sqrt(np.abs(information.diagonal()[others]))
    across, among = information[own, others] / sizes, information[np.ix_(others, others)] / np.outer(sizes, sizes)
    left = information[own, own] - across @ np.linalg.lstsq(among, across, rcond=1e-10)[0]
    return float(left) if left > _UNDETERMINED * abs(information[own, own]) else np.nan
