"""The modified likelihood root r*, which is standard normal to third order where the root itself is only to first.

It is r + log(q / r) / r (Barndorff-Nielsen 1986), with the q of DiCiccio and Martin (1991), which needs nothing but
the objective's slope and curvature along a profile, and a prior. Under a stated prior the limits are the posterior's.
Under the reference prior of a law with a location and a scale, they are also the exact ones of repeated sampling.
"""

from collections.abc import Callable
from math import inf, log, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from maxpost.arrays import Array, BoolArray
from maxpost.solvers.dense import Cholesky

# The formula is 0/0 at the optimum. Nearer than this the correction fades, so limits always hold the estimate.
_FADING_ROOT = 0.2
# A normal law whose mean is this many standard deviations beyond a bound is exponential within it.
_FAR_BEYOND = 1e3
# Another parameter whose room has grown by more nats than this has run onto a plateau, where its curvature is noise.
_LEVEL_NATS = 4.0
# A narrowing of less than this share of the squared root has no second order to speak of.
_SLIGHT = 0.05


class Expansion(NamedTuple):
    """The objective to second order at one place, in any coordinates, one for each parameter.

    Attributes:
        free: The parameters that are neither held, nor on a bound or a kink. Only their entries are read.
        log_prior: For each parameter, what the objective lacks of the prior's log-density in these coordinates.
    """

    height: float
    gradient: Array
    curvature: Array
    free: BoolArray
    log_prior: Array


def modified_root(
    optimum: Expansion,
    point: Expansion,
    place: int,
    reach: float,
    trust: float,
    opposite: Callable[[], Expansion | None] | None = None,
) -> float:
    """How many standard errors from the `optimum` a `point` on the profile of the parameter at `place` counts as.

    Args:
        reach: A length in that parameter's coordinate, with the sign of the way out: its standard error or, if the
            optimum is on its bound or kink, the distance from there.
        trust: The share that counts of a correction that narrows: 1 where the prior is the user's, or matches
            repeated sampling. One that widens always counts in full.
        opposite: Gives a point on the other side, for a correction so large that it needs its second order.
    """
    rise = point.height - optimum.height
    if not 0 < rise < inf:
        return 0.0 if rise <= 0 else inf
    others = optimum.free & point.free
    others[place] = False
    slope, narrowing = _across(optimum, point, place, others)
    root, steepness = sqrt(2 * rise), slope * reach
    # Where a profile levels off the formula runs away, so it may shift no more than for the smallest samples.
    most = 1 + sqrt(np.count_nonzero(others) / 2)
    if not optimum.free[place]:
        share = max(1 + min(narrowing, 0) / rise, 0)
        return max(_from_bound(share * rise, share * steepness), min(root, 1) * (root - most))
    log_ratio = log(steepness / root) if steepness > 0 else -inf
    shift = (log_ratio + narrowing + optimum.log_prior[place] - point.log_prior[place]) / max(root, _FADING_ROOT)
    if opposite and abs(narrowing) > _SLIGHT * root**2 and root > _FADING_ROOT and (other := opposite()):
        second = _second_order(optimum, other, place, others, root, narrowing)
        # The cap is for a first-order formula, and a spread among many parameters needs more.
        shift, most = shift + second, 2 * most if second else most
    most *= min(root / _FADING_ROOT, 1)
    shift = min(max(float(shift), -most), most) if shift == shift else 0.0
    return root + min(shift, trust * shift)


def reach_from_bound(slope: Array, se: Array, critical: float) -> Array:
    """The limit's distance from a bound, where the objective is a parabola that leaves it with this `slope`."""
    beyond, log_tail = np.maximum(slope * se, 0), log_ndtr(-critical) + log(2)
    reach: Array = (-ndtri_exp(log_tail + log_ndtr(-beyond)) - beyond) * se
    return np.where(beyond < _FAR_BEYOND, reach, -log_tail / slope)


def _across(optimum: Expansion, point: Expansion, place: int, others: BoolArray) -> tuple[float, float]:
    """The profile's slope, and the log of the prior mass that suits the `others` at the optimum, over that here."""
    slope = float(point.gradient[place])
    if not others.any():
        return slope, 0.0
    there, here = (Cholesky(each.curvature[others][:, others]) for each in (optimum, point))
    if not (there.least_pivot and here.least_pivot):
        return slope, 0.0
    # The search stopped a little off the ridge, where a narrow one is steep.
    slope -= float(point.curvature[place, others] @ here.solve(point.gradient[others]))
    total = (here.log_determinant() - there.log_determinant()) / 2 + (optimum.log_prior - point.log_prior)[others].sum()
    return slope, float(total) if -_LEVEL_NATS * np.count_nonzero(others) < total < inf else 0.0


def _second_order(
    optimum: Expansion, other: Expansion, place: int, others: BoolArray, root: float, narrowing: float
) -> float:
    """What `root + narrowing / root` lacks, as with many parameters beside a spread.

    The narrowing is taken as a·r + b·r² through both points. The root of r²/2 plus that, from its own least, is exact.
    """
    if not (other.height > optimum.height and other.free[others].all()):
        return 0.0
    back = sqrt(2 * (other.height - optimum.height))
    b = (narrowing / root + _across(optimum, other, place, others)[1] / back) / (root + back)
    if not -0.5 < b < 0:
        return 0.0
    a, steepness = narrowing / root - b * root, sqrt(1 + 2 * b)
    return steepness * root + a / steepness - root - narrowing / root


def _from_bound(rise: float, leverage: float) -> float:
    """The root whose two tails equal the one beyond the point, under a normal law that is cut at the bound.

    That law has the point's `rise`, and its `leverage`: the slope times the distance. With no event in n trials,
    the 95% limit is then the familiar 3/n, where the plain root gives 1.92/n.
    """
    second = leverage - rise
    beyond = min(max(rise - second, 0) / sqrt(2 * second), _FAR_BEYOND) if second > 0 else _FAR_BEYOND
    log_tail = log_ndtr(-sqrt(beyond * beyond + 2 * rise)) - log_ndtr(-beyond)
    return -float(ndtri_exp(log_tail - log(2)))
