"""The formulas. Each takes tiles of probabilities and sums its terms along their rows."""

import numpy as np

from maxpost.arrays import Array
from maxpost.information.inputs.tiles import Tile, row_dots, row_sums

_TINY = 1e-306  # keeps a ratio off 0 and 0/0, and leaves any probability above _SMALL as it is
_SMALL = 1e-289


def ratio_cost(ratio: Array) -> Array:
    """r·log r − r + 1 for r > 0; overwrites `ratio`.

    Σ q·ratio_cost(p/q) is KL(p‖q). No term is negative, and near r = 1 the rounding of r cancels from the
    two parts, so distributions that differ by 1e-9 keep about six digits.
    """
    cost = np.log(ratio)
    cost *= ratio
    ratio -= 1
    cost -= ratio
    return cost


def entropy_terms(p: Tile) -> Array:
    return -row_dots(p.p, p.logs())


def cross_entropy_terms(p: Tile, q: Tile) -> Array:
    sums = -row_dots(p.p, q.logs())
    if q.least == 0:
        sums[(p.possible() & ~q.possible()).any(axis=1)] = np.inf
    return sums


def kl_terms(p: Tile, q: Tile) -> Array:
    if min(p.least, q.least) > _SMALL:
        return row_dots(q.p, ratio_cost(p.p / q.p))
    costs = ratio_cost((p.p + _TINY) / (q.p + _TINY))
    overflowing = (q.p <= _SMALL) & p.possible()
    if not overflowing.any():
        return row_dots(q.p, costs)
    # Here p/q is out of range, but the difference of the logarithms is not.
    costs[overflowing] = 0
    terms = np.maximum(p.p * (p.logs() - q.logs() - 1) + q.p, 0)
    sums = row_dots(q.p, costs) + row_sums(terms * overflowing)
    sums[(overflowing & ~q.possible()).any(axis=1)] = np.inf
    return sums


def js_terms(p: Tile, q: Tile) -> Array:
    left, right = (p.p, q.p) if min(p.least, q.least) > _SMALL else (p.p + _TINY, q.p + _TINY)
    middle = left + right
    middle *= 0.5
    return (row_dots(middle, ratio_cost(left / middle)) + row_dots(middle, ratio_cost(right / middle))) / 2
