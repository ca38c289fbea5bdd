"""Rules for the integral of a function that is about a standard normal density, and how many nodes they need."""

from functools import lru_cache
from math import asinh, log, pi, sqrt

import numpy as np
from scipy.special import roots_hermitenorm

from maxpost.arrays import EPSILON, Array

FEWEST_NODES, MOST_NODES = 4, 1500
"""The most are enough for binary rows up to an sd of about 50."""

# A function that needs more of Gauss and Hermite's nodes has an edge or a wide shoulder, which they resolve slowly.
_MOST_HERMITE = 24
# In widths: the trapezoid rule's nodes are evenly spaced this far out, and then spread exponentially.
_EVEN_REACH = 4.0
# The logarithm of a rule's error falls with about this power of its nodes: 1 for large groups, 1/2 for wide effects.
_ERROR_POWER = 0.7
_MOST_GROWTH = 3


@lru_cache(maxsize=64)
def rule(count: int) -> tuple[Array, Array]:
    """Nodes, and the logarithms of weights that integrate the function itself, over √(2π)."""
    if count <= _MOST_HERMITE:
        nodes, weights = roots_hermitenorm(count)
        return nodes, np.log(weights) + np.square(nodes) / 2 - log(2 * pi) / 2
    reach = asinh(max(2 * sqrt(count), count / 3) / _EVEN_REACH)
    even, spacing = np.linspace(-reach, reach, count, retstep=True)
    return _EVEN_REACH * np.sinh(even), np.log(_EVEN_REACH * spacing * np.cosh(even)) - log(2 * pi) / 2


def enough_nodes(count: int, error: float, tolerance: float) -> int:
    """From the error that `count` of them left."""
    ratio = log(min(tolerance, 0.1)) / log(min(max(error, EPSILON), 0.1))
    if error <= tolerance:
        return max(int(np.ceil(count * ratio**_ERROR_POWER)), FEWEST_NODES)
    return int(count * min(ratio ** (1 / _ERROR_POWER), _MOST_GROWTH)) + 1 + count // 10
