"""Satterthwaite's degrees of freedom for any combination of the coefficients beside groups, without the rows."""

from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.estimate.saved import Saved
from maxpost.regression.hyper.pools import Pool
from maxpost.regression.hyper.traces import slopes_in
from maxpost.regression.inference.refits import Refits
from maxpost.regression.inference.scale_allowance import LEAST_DF, learned_groups
from maxpost.solvers.addition import Matrix, dense
from maxpost.solvers.roots import semidefinite_root

# They are saved with the fit. Past so many cells, a combination takes the mean df of its coefficients.
_MOST_CELLS = 100_000


class VarianceForms(NamedTuple):
    """Matrices over the coefficients at `places`. The first is their covariance at unbiased scales, and each other one
    is what a standard error of one of the scales' independent combinations does to it.
    """

    places: IntArray
    matrices: Array

    def entries(self) -> dict[str, object]:
        return {"places": self.places, "matrices": np.vstack(list(self.matrices))}

    @classmethod
    def read(cls, saved: Saved, size: int) -> "VarianceForms":
        places = saved.vector("places")
        if not len(places) or not np.isin(places, np.arange(size)).all():
            raise saved.wrong("places")
        stacked = saved.matrix("matrices", None, len(places))
        if len(stacked) % len(places) or len(stacked) < 2 * len(places):
            raise saved.wrong("matrices")
        return cls(places.astype(np.intp), stacked.reshape(-1, len(places), len(places)))

    @np.errstate(all="ignore")
    def df(self, jacobian: Matrix) -> Array:
        rows = dense(jacobian[:, self.places])
        variance, *changes = (np.vecdot(rows @ matrix, rows) for matrix in self.matrices)
        return np.asarray(np.maximum(2 * variance**2 / np.square(changes).sum(axis=0), LEAST_DF))


def variance_forms(refits: Refits, places: IntArray) -> VarianceForms | None:
    """None without learned groups, and where the limits undo a learned prior, which has allowances of its own."""
    scales, iterate = refits.fitted.scales, refits.informed
    if scales is None or iterate is None or not learned_groups(scales) or not len(places):
        return None
    optimum, basis = scales.optimum, iterate.posterior.problem.basis
    count, has_pools = len(optimum.change), any(isinstance(term, Pool) for term in optimum.scales.terms)
    if has_pools or count * len(places) ** 2 > _MOST_CELLS or not iterate.factor.is_direct or refits.fitted.is_exact:
        return None
    rows = basis.rows(places)
    solved = np.ascontiguousarray(iterate.factor.solve(rows.T).T)
    slopes = np.zeros((count, len(places), len(places)))
    for own, slope in zip(slopes, slopes_in(basis, optimum.scales.by_term(optimum.trial.logs)), strict=False):
        own[:] = [solved @ slope.product(vector) for vector in solved]
    if optimum.scales.has_dispersion:
        slopes[-1] = [solved @ iterate.information.product(each) / iterate.posterior.dispersion for each in solved]
    doubt = scales.doubt
    changes = np.tensordot(np.vstack([doubt.bias, semidefinite_root(doubt.covariance).T, 0 * doubt.bias]), slopes, 1)
    changes[0] += rows @ solved.T
    return VarianceForms(places, changes)
