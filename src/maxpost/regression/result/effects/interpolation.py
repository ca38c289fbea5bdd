"""A smooth function at many levels' effects, from its values at a few nodes."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from maxpost.arrays import Array
from maxpost.regression.result.effects.response import Response
from maxpost.solvers.addition import Matrix

# Every link without units is analytic within π/2 of the real line. Over a panel of this width, Chebyshev's
# interpolant on so many nodes then errs by under 1e-11.
_PANEL, _NODES = 1.0, 14


class Nodes(NamedTuple):
    """The function at each level is `mixing`, a CSR array, times its values at `shifts`, shape (nodes, arguments)."""

    shifts: Array
    mixing: Matrix


def nodes_for(shifts: Array, response: Response) -> Nodes:
    """A linear response has one node, at 0, and the caller adds the shifts' own part."""
    from scipy.sparse import block_diag, csr_array, eye_array

    if response.is_linear:
        return Nodes(0 * shifts[:1], csr_array(np.ones((len(shifts), 1))))
    moved, predictors = np.flatnonzero(np.ptp(shifts, axis=0)), response.family.predictors
    # The first predictor's range has no edge under these links. A scale's may, as where a mean becomes infinite.
    is_smooth = moved.tolist() == [0] and predictors[0].link.scale != "mean" and not response.family.has_edge
    if len(shifts) <= _NODES or not is_smooth:
        return Nodes(shifts, eye_array(len(shifts), format="csr"))
    order = np.argsort(shifts[:, 0])
    ranked, points, nodes, blocks = shifts[order, 0], chebpts1(_NODES), [], []
    inverse = np.linalg.inv(chebvander(points, _NODES - 1))
    for own in np.split(ranked, np.flatnonzero(np.diff((ranked - ranked[0]) // _PANEL)) + 1):
        middle, reach = (own[-1] + own[0]) / 2, (own[-1] - own[0]) / 2 or _PANEL / 2
        is_few = len(own) <= _NODES
        nodes.append(own if is_few else middle + reach * points)
        blocks.append(eye_array(len(own)) if is_few else chebvander((own - middle) / reach, _NODES - 1) @ inverse)
    found = np.tile(shifts[0], (sum(map(len, nodes)), 1))
    found[:, 0] = np.concatenate(nodes)
    return Nodes(found, csr_array(block_diag(blocks))[np.argsort(order)])
