"""How well the data determine the learned scales."""

import numpy as np
from scipy.special import chdtri

from maxpost.arrays import Array, BoolArray
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.regression.hyper.marginal import Evaluation

_TAILS = np.array([0.025, 0.975])
# A scale with no more than this share of its information left by the others is not determined.
_UNDETERMINED = 1e-8


def scale_errors(optimum: Evaluation, is_confounded: BoolArray) -> dict[str, Auxiliary]:
    """Each standard deviation with its error and its limits. One whose best value is 0 has only an upper limit.

    A variance plus the error variance of one coefficient is taken as a multiple of χ², as it is in a balanced design.
    That law is given the scale's own effective number and information, after Satterthwaite.
    """
    marginal, is_zero, found = optimum.marginal, optimum.is_zero, {}
    sizes = np.sqrt(optimum.information.diagonal())
    unit = optimum.information / np.outer(sizes, sizes)
    for term, span in zip(marginal.terms, marginal.spans, strict=True):
        for name, own in zip(term.names, range(span.start, span.stop), strict=True):
            if not marginal.is_variance[own]:
                continue
            information = np.nan if is_confounded[own] else sizes[own] ** 2 * _left_by_others(unit, own, ~is_zero)
            sd, share = term.unit * np.exp(optimum.logs[own] / 2), min(2 * information / optimum.df[own], 1)
            count = 2 * information / share**2
            lower, upper = sd * np.sqrt(np.maximum(1 + (count / chdtri(count, _TAILS) - 1) / share, 0))
            estimate, se = (0.0, np.nan) if is_zero[own] else (sd, sd / (2 * np.sqrt(information)))
            found[name] = Auxiliary(*map(float, (estimate, se, lower, upper)))
    return found


def _left_by_others(unit: Array, own: int, is_unknown: BoolArray) -> float:
    """The share of one parameter's information that remains while the others are unknown."""
    others = np.flatnonzero(is_unknown & (np.arange(len(unit)) != own))
    explained = unit[own, others] @ np.linalg.lstsq(unit[np.ix_(others, others)], unit[others, own], rcond=1e-10)[0]
    return float(1 - explained) if explained < 1 - _UNDETERMINED else np.nan
