"""Seeing early that Student's sigma is on its way to 0.

With k coefficients the fit can pass through k rows. Each of those then gains as much as log(sigma) falls, and each
other row loses df times that. The descent would take a hundred ever costlier steps to reach the rounding of float64.
"""

from functools import partial

import numpy as np

from maxpost.arrays import Array
from maxpost.families.student import StudentFamily
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.posterior import Iterate, Walk
from maxpost.solvers.descent import StalledError, Step

# In sigmas. A row further out pulls on sigma nearly as hard as any can.
_FAR = 10.0
# A normal prior with under this share of a coefficient's information no longer holds it.
_OUTWEIGHED = 1e-3


class CollapseError(StalledError):
    """The fit is about to pass through this `share` of the rows."""

    def __init__(self, share: float, x: Array) -> None:
        super().__init__("A scale falls to 0.", x)
        self.share = share


class StudentWalk(Walk):
    """It stalls once the rows near the fit are few enough to be fitted exactly, and the others cannot hold sigma up."""

    def _step(self, iterate: Iterate) -> Step:
        problem, penalty, beta = iterate.posterior.problem, iterate.posterior.penalty, iterate.beta
        layout, places, n = problem.basis.coordinates, problem.basis.places, problem.totals.n
        if penalty.terms or len(problem.basis.frozen) or layout.constants_in(penalty.covered).any():
            return super()._step(iterate)
        df = problem.family.held.get("df") or np.exp(beta[-1])
        is_free = (beta != penalty.centre[places]) | (penalty.rate[places] == 0)
        is_free &= penalty.precision[places] <= _OUTWEIGHED * np.abs(iterate.information.diagonal)
        count = np.count_nonzero(is_free[layout.slices[0]])
        if count < problem.totals.rows and df * (problem.totals.rows - count) < count:
            rows, near = problem.batches.total(partial(_near_rows, beta))
            if rows <= count and df * (n - near) < near:
                raise CollapseError(float(near / n), beta)
        return super()._step(iterate)


@np.errstate(all="ignore")
def _near_rows(beta: Array, batch: Batch) -> tuple[int, Array]:
    """How many they are, and how many they count as."""
    assert isinstance(batch.family, StudentFamily)
    is_near = np.abs(batch.family.standardised(batch.responses.y, batch.predictor(beta))) < _FAR
    return int(is_near.sum()), batch.responses.count(1.0 * is_near)
