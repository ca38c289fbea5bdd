"""What a band must add for its smooths: the doubt about each strength, and beside a sandwich the bias of smoothing.

Along the principal axes of a curve's waves, the data are independent normal scores. That gives the posterior of the
strength, and of the waves under each strength, in closed form. The other coefficients follow by regression.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.estimate.covariance import Covariance
from maxpost.regression.inference.bread import Sandwich
from maxpost.regression.inference.pivot import Pivot
from maxpost.regression.inference.refits import Refits
from maxpost.solvers.roots import Root

# The waves' variances that are tried, in that of the best measured wave's estimate.
_VARIANCES = np.geomspace(1e-3, 1e16, 153)
# A smaller share of the prior's precision is rounding.
_LEAST_INFORMATION = 1e-12
# A direction whose variance would grow by a smaller share is left as it is.
_LEAST_GROWTH = 0.01
# Where the data show a bend, the band under the best strength already covers a fixed curve about as often as it says.
# It then takes this share of the growth, with which the coverage study comes nearest to 95%. A straight one takes all.
_LEAST_SHARE = 0.5


def with_smooths(pivot: Pivot, refits: Refits, covariance: Covariance, errors: Sandwich | None) -> Pivot:
    problem, band, precision = refits.whole, pivot.band, refits.penalty.precision
    places = [problem.basis.coefficients.places(curve.waves) for curve in problem.encoder.curves]
    if covariance.root is None or not (places := [own for own in places if precision[own].any()]):
        return pivot
    root, model = band.root or covariance.root, errors.bread.inverse.user_root if errors else covariance.root
    waves = [_Waves.at(own, refits.solution.values, precision, model) for own in places]
    if band.widenings is not None:  # which hold the bias coefficient by coefficient, and so far too widely
        sd, root = root.sd(), root.plus_shared(np.hstack([each.columns for each in waves]))
        band = band._replace(widenings=band.widenings * np.where(sd > 0, sd / root.sd(), 1))
    return replace(pivot, band=band._replace(root=root.plus_shared(np.hstack([each.doubt() for each in waves]))))


class _Waves(NamedTuple):
    """One curve's, each in units of its prior sd. `columns` are their covariances with all the coefficients."""

    estimate: Array
    covariance: Array
    columns: Array

    @classmethod
    def at(cls, places: IntArray, values: Array, precision: Array, model: Root) -> "_Waves":
        units = np.sqrt(precision[places])
        columns = model.columns(places) * units
        return cls(values[places] * units, columns[places] * units[:, None], columns)

    def doubt(self) -> Array:
        """A root of what the mean squared error over the strength's posterior adds to the coefficients' covariance."""
        variances, axes = np.linalg.eigh(self.covariance)
        is_seen = (variances < 1 - _LEAST_INFORMATION) & (variances > 0)
        if not is_seen.any():
            return self.columns[:, :0]
        variances, axes = variances[is_seen], axes[:, is_seen]
        information, estimate = 1 / variances - 1, self.estimate @ axes
        ratios = _VARIANCES[:, None] / information.max()
        others = ratios / (1 + ratios * information)
        shares, pulls = others * information, estimate / variances
        logs = (others @ pulls**2 - np.log1p(ratios * information).sum(axis=1)) / 2
        # The prior is flat in the sd near 0, and about flat in its logarithm far from it.
        weights = np.exp(logs - logs.max()) * np.sqrt(shares.sum(axis=1))
        weights /= weights.sum()
        moves = (others * pulls - estimate) / np.sqrt(variances)
        growth, turn = np.linalg.eigh((moves.T * weights) @ moves + np.diag(weights @ others / variances - 1))
        share = max(1 - (1 - variances).sum() / 3, _LEAST_SHARE)
        root = turn[:, growth > _LEAST_GROWTH] * np.sqrt(share * growth[growth > _LEAST_GROWTH])
        return np.asarray(self.columns @ (axes / np.sqrt(variances) @ root))
