"""Each curve's effective number of coefficients, and the test that it is 0.

With the other terms integrated out, the data say of a curve what independent normal scores would: one for each
straight column, and one for each wave. The statistic is the likelihood ratio over the line and the strength together.
Its law is simulated from fixed draws (Crainiceanu and Ruppert 2004), so it pays for the choice of the strength.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert
from scipy.special import chdtrc

from maxpost.arrays import Array, BoolArray
from maxpost.formula.smooths.terms import SmoothCurve
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.model.posterior import Iterate
from maxpost.solvers.addition import Matrix
from maxpost.solvers.roots import Root

# Quicker waves than so many never matter where there is no curve.
_DRAWS, _DRAWN_WAVES = 10_000, 60
# The sum of more than so many is normal enough.
_FEW_CLUSTERS = 200
# Beyond this many of the largest draws the tail is a χ² law's.
_TAIL_DRAWS = 50
# The waves' variances that are tried, in that of the best measured wave's estimate.
_VARIANCES = np.geomspace(0.1, 1e16, 69)
# A direction with a smaller share of the largest information has only rounding.
_UNINFORMED = 1e-9
# A precision cannot be taken from a posterior's where the data add less than this share to it.
_SWAMPED = 1e-6


class SmoothRow(NamedTuple):
    """`precision` is the prior's, for each of the curve's columns."""

    edf: float
    p: float
    precision: Array


class CurvePosterior(NamedTuple):
    """Of a curve's coefficients in each predictor that has them; for softmax, of their contrasts between the classes.

    Attributes:
        directions: A row for each, over all the coefficients.
        recovery: The estimate's mean is this matrix times the truth.
        moves: Each direction's covariances with the coordinates.
    """

    curve: SmoothCurve
    directions: Array
    covariance: Array
    recovery: Array
    moves: Array

    @classmethod
    def at(cls, iterate: Iterate, curve: SmoothCurve) -> "CurvePosterior":
        """By solves, in which nothing cancels however strong the prior is."""
        problem, basis = iterate.posterior.problem, iterate.posterior.problem.basis
        directions = _directions(curve, basis.coefficients, problem.family.is_shift_invariant)
        gradients = basis.pull_back(directions)
        solved = iterate.factor.solve(gradients.T).T
        products = np.array([iterate.information.product(basis.from_user(each)) for each in directions])
        return cls(curve, directions, solved @ gradients.T, solved @ products.T / iterate.posterior.dispersion, solved)

    @classmethod
    def of(
        cls, root: Root, precision: Array, curve: SmoothCurve, layout: Coefficients, shifts: bool
    ) -> "CurvePosterior":
        """From a posterior's covariance, where the earlier rows are gone."""
        directions = _directions(curve, layout, shifts)
        moves = root.times(directions.T).T
        covariance = moves @ directions.T
        recovery = np.eye(len(directions)) - covariance * np.resize(precision, len(directions))
        return cls(curve, directions, covariance * (recovery.diagonal() > _SWAMPED), recovery, moves)

    @property
    def edf(self) -> float:
        return float(self.recovery.diagonal() @ (self.covariance.diagonal() > 0))

    def removal(self, values: Array) -> Array:
        """The step in the coordinates that takes the curve to 0, while the other terms make up for it."""
        kept = self.covariance.diagonal() > 0
        return np.asarray(-(self._precision(kept) @ (self.directions[kept] @ values)) @ self.moves[kept])

    def pvalue(self, values: Array, sandwich: Root | None, df: float, clusters: Matrix = None) -> float:
        """`df` is that of the estimated noise. With each of a few `clusters`' gradients in a row, the draws flip their
        signs, as the wild bootstrap does (Kline and Santos 2012).
        """
        kept = self.covariance.diagonal() > 0
        if not kept.any():
            return np.nan
        scores, n_straight, strengths = self._scores(kept)
        standardising, n_drawn = scores @ self.directions[kept], n_straight + min(len(strengths), _DRAWN_WAVES)
        observed, draws = standardising @ values, _normals(n_drawn)
        if sandwich is not None:
            variances, axes = np.linalg.eigh(standardising[:n_drawn] @ sandwich.times(standardising[:n_drawn].T))
            root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
            leading = np.sqrt(np.square(root[: n_straight + 2]).sum(axis=1).mean())
            if clusters is not None and clusters.shape[0] <= _FEW_CLUSTERS:
                draws, root = np.sign(_normals(clusters.shape[0])), clusters @ (scores[:n_drawn] @ self.moves[kept]).T
            observed, draws = observed[:n_drawn] / leading, draws @ root / leading
        statistic = float(_likelihood_ratios(observed[None], n_straight, strengths)[0])
        if np.isfinite(df):  # as Student's t becomes a normal score (Wallace 1959)
            statistic = max(df - 0.5, 0) * np.log1p(statistic / df)
        return _tail(statistic, np.sort(_likelihood_ratios(draws, n_straight, strengths)), n_straight + 1)

    def _precision(self, kept: BoolArray) -> Array:
        sd = np.sqrt(self.covariance.diagonal()[kept])
        return np.asarray(np.linalg.inv(self.covariance[np.ix_(kept, kept)] / np.outer(sd, sd)) / np.outer(sd, sd))

    def _scores(self, kept: BoolArray) -> tuple[Array, int, Array]:
        """The matrix from the estimate to the scores, how many of them are straight, and what a wave's prior variance
        adds to the variance of each other one.
        """
        precision = self._precision(kept)
        information = precision @ self.recovery[np.ix_(kept, kept)]
        roughness = np.resize(self.curve.roughness.sum(axis=0), len(kept))[kept]
        least, rows, lines, waves = (
            _UNINFORMED * information.diagonal().max(),
            np.eye(len(precision)),
            roughness == 0,
            roughness > 0,
        )
        straight = _whitening(rows[lines], information, least)
        bends = _whitening(rows[waves] - information[waves] @ straight.T @ straight, information, least)
        turn, sizes, _ = np.linalg.svd(bends @ information[:, waves] / np.sqrt(roughness[waves]), full_matrices=False)
        return np.vstack([straight, turn.T @ bends]) @ precision, len(straight), (sizes / sizes[:1]) ** 2


def _directions(curve: SmoothCurve, layout: Coefficients, is_shift_invariant: bool) -> Array:
    places = layout.places(curve.columns)
    count, directions = len(places) // len(curve.columns), np.zeros((len(places), layout.size))
    directions[np.arange(len(places)), places] = 1
    return np.kron(helmert(count), np.eye(len(curve.columns))) @ directions if is_shift_invariant else directions


def _whitening(rows: Array, information: Array, least: float) -> Array:
    """Combinations of these rows that are orthonormal under the information."""
    sizes, axes = np.linalg.eigh(rows @ information @ rows.T)
    return np.asarray((axes[:, sizes > least] / np.sqrt(sizes[sizes > least])).T @ rows)


def _likelihood_ratios(scores: Array, n_straight: int, strengths: Array) -> Array:
    """Twice their logarithm, for each row of scores."""
    squares, added = np.square(scores), np.outer(strengths[: scores.shape[1] - n_straight], _VARIANCES)
    by_variance = squares[:, n_straight:] @ (added / (1 + added)) - np.log1p(added).sum(axis=0)
    return np.asarray(squares[:, :n_straight].sum(axis=1) + by_variance.max(axis=1, initial=0))


@lru_cache(maxsize=2)
def _normals(count: int) -> Array:
    return np.random.default_rng(0).standard_normal((count, _DRAWS)).T


def _tail(statistic: float, ascending: Array, df: int) -> float:
    edge = ascending[-_TAIL_DRAWS]
    if statistic > edge:
        return float(_TAIL_DRAWS / _DRAWS * chdtrc(df, statistic) / chdtrc(df, edge))
    return float(np.interp(statistic, ascending, np.arange(_DRAWS, 0, -1) / _DRAWS)) if statistic else 1.0
