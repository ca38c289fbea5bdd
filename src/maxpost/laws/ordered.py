"""The probability of an ordered class: F(upper) − F(lower), for any law F whose logits are given."""

import numpy as np

from maxpost.arrays import Array
from maxpost.laws.shapes import LOGISTIC


def between_logits(upper: Array, lower: Array) -> tuple[Array, list[Array], list[Array]]:
    """Its negative logarithm, the slopes of that in both logits, and its curvature as three parts that are never
    negative: in the upper end alone, in the lower alone, and in their difference.

    The probability is F(upper) · (1 − F(lower)) · (1 − exp(lower − upper)), so no digits cancel in either tail. An
    open end is infinite. NaN where the ends are out of order.
    """
    (log_below, rise, below_bend), (log_above, fall, above_bend) = LOGISTIC.above(-upper), LOGISTIC.above(lower)
    odds = 1 / np.expm1(upper - lower)
    loss = np.log1p(odds) - log_below - log_above
    return loss, [rise - odds, odds - fall], [-below_bend, -above_bend, odds * (1 + odds)]
