"""Under a Laplace prior most coefficients are 0: solve on a working set of columns, then check the others."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.priors.penalty import Penalty
from maxpost.regression.basis import Basis
from maxpost.regression.posterior import Posterior
from maxpost.solvers.descent import StalledError

HOLDING_STRENGTH = 1e100
"""A Laplace prior this strong holds any coefficient at its centre."""

_FEWEST_ADDED = 100
# Columns pulled by less than this share of their prior's rate are not worth adding in advance.
_LEAST_PULL = 0.5


def working_sets(posterior: Posterior, theta: Array) -> Generator[tuple[Posterior, Array], Array, None]:
    """Yield a narrowed posterior and a start, and receive its optimum, until no other column wants to move."""
    whole, rate = posterior.problem.only(None), posterior.penalty.rate
    chosen = None if posterior.problem.basis.columns is None else _mask(posterior.problem.basis)
    if chosen is not None:
        theta = yield posterior, theta
    while True:
        everywhere = np.zeros(whole.basis.size)
        everywhere[posterior.problem.basis.places] = theta
        gradient: Array = np.zeros(whole.basis.size)
        if (rate[rate > 0] < HOLDING_STRENGTH / 1e30).any():
            gradient = whole.likelihood.sums(everywhere).gradient / posterior.dispersion
        if not np.isfinite(gradient).all():
            raise StalledError("The gradient is not finite.")
        pulls = pull_on_columns(gradient, posterior.penalty, whole.basis)
        if chosen is not None and (pulls[~chosen] <= 1).all():
            return
        if chosen is None:
            chosen = needed_columns(everywhere, posterior.penalty, whole.basis)
        chosen = widened(chosen, pulls, max(_FEWEST_ADDED, int(np.count_nonzero(theta)) // whole.basis.sets))
        posterior = replace(posterior, problem=whole.only(np.flatnonzero(chosen)))
        theta = yield posterior, everywhere[posterior.problem.basis.places]


def pull_on_columns(gradient: Array, penalty: Penalty, basis: Basis) -> Array:
    """How hard the data pull each column from 0, as a share of what its prior can hold."""
    shares = np.divide(np.abs(gradient), penalty.rate, out=np.zeros(len(gradient)), where=penalty.rate > 0)
    pulls: Array = shares.reshape(basis.sets, -1).max(axis=0)
    return pulls


def needed_columns(theta: Array, penalty: Penalty, basis: Basis) -> BoolArray:
    """Those that are not resting on a kink at 0."""
    resting = (theta == 0) & (penalty.rate > 0) & (penalty.centre == 0)
    for places, *_ in penalty.joints:
        resting[places] = False
    needed: BoolArray = ~resting.reshape(basis.sets, -1).all(axis=0)
    return needed


def widened(chosen: BoolArray, pulls: Array, most: int) -> BoolArray:
    """With up to `most` more columns, the most pulled first; never empty."""
    outside = np.where(chosen, 0, pulls)
    strongest = np.argsort(-outside)[:most]
    chosen = chosen.copy()
    chosen[strongest[outside[strongest] > _LEAST_PULL]] = True
    chosen[strongest[:1]] = True
    return chosen


def _mask(basis: Basis) -> BoolArray:
    mask = np.zeros(basis.width, bool)
    mask[basis.columns] = True
    return mask
