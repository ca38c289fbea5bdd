"""A profile's limit in one descent, where the objective is near enough to its parabola (Venzon and Moolgavkar 1988)."""

from math import inf, sqrt

import numpy as np
from scipy.linalg import lapack

from maxpost.arrays import Array
from maxpost.parametric.likelihood import ParametricPosterior

_MOST_STEPS = 12
# In standard errors. A longer step, or one longer than the last but one, shows that the profile must be walked.
_LONGEST_STEP = 2.0


def extreme(
    objective: ParametricPosterior, start: Array, place: int, side: int, height: float, tolerance: float
) -> Array | None:
    """Where the parameter at `place` is least (`side` −1) or greatest (1) with the objective at `height`, or None.

    Each step goes to that point of the local quadratic model. The last one is under `tolerance` standard errors,
    and what it leaves is about its square.
    """
    if objective.penalty.has_kinks:
        return None
    constraints, x, lengths = objective.constraints, objective.projected(start), [_LONGEST_STEP] * 2
    for _ in range(_MOST_STEPS):
        local = objective.at(x)
        if not (abs(local.value) < inf and constraints.lower[place] < x[place] < constraints.upper[place]):
            return None
        gradient, curvature = local.derivatives()
        free = ~constraints.active(x, gradient, constraints.lower, constraints.upper)
        if not np.isfinite(gradient).all() or (upper := curvature.among(free).upper()) is None:
            return None
        # In the frame where the curvature is 1, the model is a bowl, and its rim at that height a sphere.
        along = (np.arange(len(x)) == place)[free]
        slope, outward = lapack.dtrtrs(upper, np.array([gradient[free], side * along]).T, trans=1)[0].T
        if not (squared_radius := 2 * (height - local.value) + slope @ slope) > 0:
            return None
        step = sqrt(squared_radius / (outward @ outward)) * outward - slope
        if not (length := sqrt(step @ step)) < lengths[-2]:
            return None
        ahead = x.copy()
        ahead[free] += lapack.dtrtrs(upper, step)[0]
        x, lengths = objective.projected(ahead), [*lengths, length]
        if length < max(tolerance, sqrt(local.noise)) and np.array_equal(x, ahead):
            return x
    return None
