"""The probability of an ordered class: F(upper) − F(lower), for any law F whose logits are given."""

import numpy as np

from maxpost.arrays import Array
from maxpost.laws.shapes import LOGISTIC


def between_logits(upper: Array, lower: Array) -> tuple[Array, Array, Array]:
    """Its negative logarithm; the slopes of that in both logits; and its curvature in upper, in both, and in lower.

    The probability is F(upper) · (1 − F(lower)) · (1 − exp(lower − upper)), so no digits cancel in either tail. An
    open end is infinite. NaN where the ends are out of order.
    """
    (log_below, rise, below_bend), (log_above, fall, above_bend) = LOGISTIC.above(-upper), LOGISTIC.above(lower)
    odds = 1 / np.expm1(upper - lower)
    bend = odds * (1 + odds)
    loss = np.log1p(odds) - log_below - log_above
    return loss, np.array([rise - odds, odds - fall]), np.array([bend - below_bend, -bend, bend - above_bend])
