"""Among few levels, a linear normal model's likelihood can have maxima on several faces of the covariances' cone."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from maxpost.arrays import Array
from maxpost.priors.grouped import entries_of, symmetric
from maxpost.regression.hyper.scoring import Found, Optimum
from maxpost.regression.model.problem import Problem
from maxpost.solvers.descent import PROMISED_NATS, StalledError

# With more levels the likelihood is too nearly quadratic for a second maximum.
_FEW_LEVELS = 20
# In logarithms of the first start's variances: the second's along one direction, and across it.
_ALONG, _ACROSS = 1.0, -8.0


def best_of_two(
    first: Optimum[Found], problem: Problem, dispersion: float, descend: Callable[[Array], Optimum[Found]]
) -> Optimum[Found]:
    """Where the `first` search ends singular, a second starts with the correlations of few levels near ±1, on the
    other side. A start that is only wider or narrower would lead to the same end.
    """
    logs = first.trial.logs.copy()
    few = [(term, span) for term, span in first.scales.matrices if term.n_levels <= _FEW_LEVELS and term.held is None]
    if not (few and problem.family.is_quadratic and problem.is_small and first.is_zero.any()):
        return first
    for term, span in few:
        signs = np.r_[1, np.where(symmetric(logs[span], term.order)[0, 1:] > 0, -1, 1)]
        shape = (_ALONG - _ACROSS) * np.outer(signs, signs) / term.order + _ACROSS * np.eye(term.order)
        logs[span] = term.start(logs[span], dispersion) + entries_of(shape)
    with suppress(StalledError):
        second = descend(logs)
        if second.trial.value + second.trial.noise < first.trial.value - PROMISED_NATS * problem.lightness / 2:
            return second
    return first
