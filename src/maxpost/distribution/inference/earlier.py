"""Rows that stand in for those behind an earlier estimate, of which only a normal approximation is left.

From few values the likelihood is far from normal. But it is nearly that of ideal rows, spread as the fitted law
says, and as many and as censored as its covariance says. For a normal or a gamma law it is exactly that.
"""

from dataclasses import replace
from math import inf

import numpy as np
from scipy.linalg import eigvalsh
from scipy.special import ndtr

from maxpost.arrays import Array, IntArray
from maxpost.distribution.data.observations import observe
from maxpost.distribution.data.sample import Sample
from maxpost.distribution.kernels.kernel import Kernel
from maxpost.laws import Law
from maxpost.parametric.likelihood import ParametricPosterior
from maxpost.priors.penalty import Penalty
from maxpost.solvers.dense import Cholesky

# The ranges of probability within which values are exact: all, then ever less on the left, or on the right.
_SHARES = (0.8, 0.6, 0.4, 0.25, 0.12, 0.05, 0.01)
_EXACT_RANGES = ((0.0, 1.0), *((0.0, share) for share in _SHARES), *((1 - share, 1.0) for share in _SHARES[:4]))
_SCORES = np.linspace(-5, 5, 41)
# With errors this small in the working coordinates, as from a few hundred values, the normal approximation will do.
_SMALL_ERROR = 0.05


def stand_in(kernel: Kernel, sample: Sample, x: Array, joint: tuple[IntArray, Array]) -> Sample | None:
    """The most informative such rows that claim no more, in any direction, than the estimate `x` does.

    `joint` has the places of its estimated parameters, and their whitener. The truncation is that of `sample`.
    """
    (places, whitener), law, flat = joint, kernel.law_at(x), Penalty.flat(len(x))
    window = np.array((-inf, inf) if sample.floor.ndim or sample.ceiling.ndim else (sample.floor, sample.ceiling))
    free, best, most = np.isin(np.arange(len(x)), places), None, -inf
    for exact in _EXACT_RANGES[: 1 if len(places) == 1 or law.discrete else None]:
        rows = _ideal_rows(law, window, exact)
        ideal = type(kernel)(kernel.law, observe(rows, kernel.law))
        chart = ideal.chart(ParametricPosterior(ideal, flat), x, free)
        whitened = whitener @ chart.jacobian[places]
        claimed, each = Cholesky(whitened.T @ whitened), chart.curvature().hessian
        if not (claimed.least_pivot and Cholesky(each).least_pivot):
            continue
        if np.abs(claimed.inverse_root()).max() < _SMALL_ERROR:
            return None
        counts = eigvalsh(whitened.T @ whitened, each)
        if counts[0] > 0 and (share := np.log(counts[0] / counts).sum()) > most:
            best, most = replace(rows, weights=counts[0] * rows.weights), share
    return best


def together(first: Sample, second: Sample) -> Sample:
    def joined(one: Array | float, other: Array | float) -> Array:
        return np.concatenate([np.broadcast_to(one, len(first.lower)), np.broadcast_to(other, len(second.lower))])

    lower, weights = joined(first.lower, second.lower), [1 if w is None else w for w in (first.weights, second.weights)]
    upper = joined(first.upper, second.upper) if first.censored or second.censored else lower
    floor, ceiling = (
        one if np.array_equal(one, other) and not one.ndim else joined(one, other)
        for one, other in ((first.floor, second.floor), (first.ceiling, second.ceiling))
    )
    return Sample(lower, upper, joined(*weights), floor, ceiling, None)


def _ideal_rows(law: Law, window: Array, exact: tuple[float, float]) -> Sample:
    """Rows whose weights add up to 1. Even steps in the normal score integrate smooth functions well."""
    below, through = law.cdf(np.ceil(window[0]) - 1 if law.discrete else window[0]), law.cdf(window[1])
    # A law of counts has steps, which only many more rows resolve.
    (first, last), scores = exact, np.linspace(-5, 5, 2000) if law.discrete else _SCORES
    weights = np.exp(-np.square(scores) / 2)
    shares = np.r_[first, first + (last - first) * ndtr(scores), last]
    weights = np.r_[first, (last - first) * weights / weights.sum(), 1 - last]
    values = np.clip(law.quantile(below + (through - below) * shares), *window)
    kept = weights > 0
    lower, upper = np.r_[-inf, values[1:]][kept], np.r_[values[:-1], inf][kept]
    return Sample(lower, lower if exact == (0, 1) else upper, weights[kept], window[0], window[1], None)
