"""Efron's rule for tied events, with weights as counts.

Events of total weight d leave the risk set one copy after another, each taking 1/d of all their risk with it. So the
loss has log(risk set − l/d · events) for l = 0, 1, …, and a last part of a copy counts for its fraction. That is
continuous in the weights, and Breslow's rule for d ≤ 1.
"""

from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.regression.sets.spans import expanded

# Gauss's rule with so many nodes sums a panel to 1e-14, if it ends at most so many times as far from the
# logarithm's pole as it begins. A tie of a billion copies then takes 200 terms.
_NODES, _GROWTH = 12, 3
_SIZES_APART = 8
# A smaller part of a copy is the rounding of the weights' sum.
_WHOLE = 1e-9


class Ties(NamedTuple):
    """The terms beyond each time's first.

    Attributes:
        times: Those that have any.
        tie: For each term, its place in `times`.
        gone: The share of the events' risk that has left.
        counts: How many copies it stands for.
    """

    times: IntArray
    tie: IntArray
    gone: Array
    counts: Array


def ties_of(events: Array) -> Ties:
    """From the total weight of the events at each time."""
    times = np.flatnonzero(events > 1 + _WHOLE)
    totals = events[times]
    whole = np.floor(totals + _WHOLE)
    # The pole lies past the last copy, so the panels count back from that, and grow.
    tie, back, counts = _summation_rule(whole - 1)
    partial = np.flatnonzero(totals - whole > _WHOLE * whole)
    left = np.concatenate([whole[tie] - 1 - back, whole[partial]])
    tie = np.concatenate([tie, partial])
    return Ties(times, tie, left / totals[tie], np.concatenate([counts, (totals - whole)[partial]]))


def _summation_rule(lengths: Array) -> tuple[IntArray, Array, Array]:
    """For sums over j = 0, …, length − 1 of a function that is smooth for j > −1: each node's sum, j and weight."""
    # The far end is summed term by term, so that few sizes of panel need a rule.
    owners, places = expanded(spare := (np.maximum(lengths - 2 * _NODES - 1, 0) % _SIZES_APART).astype(np.intp))
    lengths = lengths - spare
    rules: list[tuple[IntArray, Array, Array]] = [(owners, lengths[owners] + places, np.ones(len(owners)))]
    direct = np.where(lengths <= 2 * _NODES, lengths, _NODES).astype(np.intp)
    owners, places = expanded(direct)
    rules.append((owners, places.astype(float), np.ones(len(owners))))
    start, going = _NODES, np.flatnonzero(lengths > direct)
    while len(going):
        # A panel takes in a rest that would be too short for the nodes.
        is_last = lengths[going] <= _GROWTH * start + _NODES
        sizes, which = np.unique(np.where(is_last, lengths[going], _GROWTH * start) - start, return_inverse=True)
        nodes, weights = _gauss_rules(sizes)
        rules.append((going.repeat(_NODES), start + nodes[which].ravel(), weights[which].ravel()))
        start, going = _GROWTH * start, going[~is_last]
    owners, nodes, weights = (np.concatenate(part) for part in zip(*rules, strict=True))
    return owners, nodes, weights


def _gauss_rules(sizes: Array) -> tuple[Array, Array]:
    """For sums over 0, …, size − 1, from the recurrence of Gram's polynomials (Golub and Welsch 1969)."""
    degrees = np.arange(1, _NODES)
    jacobi = np.zeros((len(sizes), _NODES, _NODES))
    jacobi[:, degrees, degrees - 1] = degrees / 2 * np.sqrt((sizes[:, None] ** 2 - degrees**2) / (4 * degrees**2 - 1))
    nodes, vectors = np.linalg.eigh(jacobi)
    return nodes + (sizes[:, None] - 1) / 2, sizes[:, None] * vectors[:, 0] ** 2
