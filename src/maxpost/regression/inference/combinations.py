"""The allowances of a regression's table, carried to any linear combination of its coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.blocks import row_blocks
from maxpost.estimate.covariance import Covariance
from maxpost.estimate.delta import Derived, Roots, mapped, touches
from maxpost.regression.inference.pivot import Pivot
from maxpost.regression.inference.satterthwaite import VarianceForms
from maxpost.solvers.addition import Matrix, dense
from maxpost.solvers.factors.interface import CELLS_AT_ONCE
from maxpost.solvers.roots import Root

# A combination whose error lies mostly in the coefficients that have limits has them too.
_MOST_HIDDEN = 0.2
# Of a squared correlation: nearer to 1 is rounding.
_SAME = 1e-12


@dataclass(frozen=True, eq=False)
class Combinations:
    """It needs no rows.

    Attributes:
        model: The posterior's own root, where `covariance` is a sandwich.
        is_random: The levels of groups and the coefficients of smooths. A combination with any of these is a
            prediction, and has the band's allowance for the doubt about their scales.
        forms: Beside groups, they give any other combination its own degrees of freedom.
    """

    values: Array
    covariance: Covariance
    model: Root | None
    pivot: Pivot
    residual_df: float
    is_random: BoolArray
    forms: VarianceForms | None = None

    @np.errstate(all="ignore")
    def derived(self, estimate: Array, jacobian: Matrix) -> Derived:
        assert self.covariance.root is not None
        pivot, se = self.pivot, mapped(self.covariance.root, jacobian).sd()
        own, factors = lone_coefficients(jacobian)
        is_lone = (own >= 0) & ~self._is_tilted[own]
        scale, df = self._allowance(jacobian, se, ~is_lone)
        scale[is_lone], df[is_lone] = np.abs(factors * pivot.scale[own])[is_lone], self._df[own][is_lone]
        se[own >= 0] = np.abs(factors * self.covariance.se[own])[own >= 0]
        if (is_open := np.isnan(self.covariance.se)).any():
            se[(se == 0) & touches(jacobian, is_open)] = np.nan
        shift = 0.0 if pivot.shift is None else jacobian @ np.nan_to_num(pivot.shift)
        return Derived(estimate, se, estimate + jacobian @ self._bias, scale, df, shift)

    def root(self, jacobian: Matrix) -> Root:
        """Which has the correlations that go with the limits of these combinations."""
        return self._band_root if touches(jacobian, self.is_random).any() else self._fixed_root

    def roots(self, jacobian: Matrix) -> Roots:
        is_recentred = self.pivot.band.centres is not None and self.pivot.band.root is not None
        reported = self._fixed_root if is_recentred else self.covariance.root
        assert reported is not None
        return Roots(self.model or reported, reported, self.root(jacobian), is_recentred)

    @cached_property
    def _band_root(self) -> Root:
        root = self.pivot.band.root or self.covariance.root
        assert root is not None
        return root

    @cached_property
    def _fixed_root(self) -> Root:
        """Limits that undo a prior's pull have a covariance of their own."""
        is_own = self.pivot.band.centres is not None or self.covariance.root is None
        return self._band_root if is_own else self.covariance.root or self._band_root

    @cached_property
    def _is_tilted(self) -> BoolArray:
        return np.isin(np.arange(len(self.values)), () if self.pivot.tilted is None else self.pivot.tilted)

    @cached_property
    def _df(self) -> Array:
        return self.pivot.degrees(self.residual_df)

    @cached_property
    def _bias(self) -> Array:
        centres = self.pivot.band.centres
        centre = np.where(self._is_tilted, self.values if centres is None else centres[0], self.pivot.centre)
        return np.nan_to_num(centre - self.values, posinf=0, neginf=0)

    def _allowance(self, jacobian: Matrix, se: Array, is_wanted: BoolArray) -> tuple[Array, Array]:
        band, scale, df = self.pivot.band, np.empty(len(se)), np.empty(len(se))
        is_prediction = touches(jacobian, self.is_random) & is_wanted
        for rows, root in ((is_prediction, self._band_root), (is_wanted & ~is_prediction, self._fixed_root)):
            if not rows.any():
                continue
            own = jacobian if rows.all() else jacobian[np.flatnonzero(rows)]
            sd = se[rows] if root is self.covariance.root else mapped(root, own).sd()
            if rows is not is_prediction:
                widenings, df[rows] = self._blended(own, self._widenings)
            elif band.widenings is not None:
                widenings, df[rows] = self._blended(own, band.widenings)
            else:
                widenings, df[rows] = np.array(band.widening), self.residual_df if band.df is None else band.df
            scale[rows] = sd * widenings
            if rows is not is_prediction and self.forms is not None:
                df[rows] = np.fmin(self.forms.df(own), np.inf if band.df is None else band.df)
        return scale, df

    @cached_property
    def _widenings(self) -> Array:
        """Each coefficient's scale over its sd; NaN for one without limits, and 0 for one that does not count."""
        sd = self._fixed_root.sd()
        widenings = np.where(self._is_tilted, self.pivot.band.widening, self.pivot.scale / sd)
        is_idle = np.isnan(self.values) | ((sd == 0) & ~np.isnan(self.pivot.scale))
        # Infinite coefficients have no limits, though some of their sums do.
        is_endless = (sd > 0) & np.isnan(self.covariance.se) & (self.model is None) & np.isnan(widenings)
        return np.where(is_idle | is_endless, 0, widenings)

    def _blended(self, jacobian: Matrix, widenings: Array) -> tuple[Array, Array]:
        """Each combination takes the mean allowance of its coefficients, and most of those that it moves with."""
        count, used = jacobian.shape[0], np.flatnonzero(np.asarray((jacobian != 0).sum(axis=0) > 0) & (widenings != 0))
        terms = np.array([np.square(widenings[used]), 1 / self._df[used]])
        if not len(used):
            return np.full(count, self.pivot.band.widening), np.full(count, self.residual_df)
        if np.allclose(terms, terms[:, :1], rtol=_SAME, atol=0):
            return np.full(count, widenings[used[0]]), np.full(count, self._df[used[0]])
        root, is_seen = self.model or self._fixed_root, np.isfinite(terms).all(axis=0)
        found, sd = np.empty((2, count)), root.sd()[used]
        for block in row_blocks(count, CELLS_AT_ONCE // max(root.size, root.n_sources) + 1):
            rows = dense(jacobian[block])
            covariances = root.times(rows.T).T
            squares = np.square(covariances[:, used] / sd) / np.vecdot(covariances, rows)[:, None]
            weights = (np.nan_to_num(squares / (1 + _SAME - squares.clip(0, 1))) + _SAME) * (rows[:, used] != 0)
            seen, total = weights[:, is_seen].sum(axis=1), weights.sum(axis=1)
            means = np.where(
                seen >= (1 - _MOST_HIDDEN) * total, terms[:, is_seen] @ weights[:, is_seen].T / seen, np.nan
            )
            found[:, block] = np.where(total > 0, means, np.array([[1], [1 / self.residual_df]]))
        return np.sqrt(found[0]), 1 / found[1]


def lone_coefficients(jacobian: Matrix) -> tuple[IntArray, Array]:
    """For a combination that is a multiple of one coefficient, its place and that multiple; else the place is −1."""
    is_used = jacobian != 0
    places = np.asarray(is_used @ np.arange(jacobian.shape[1]), np.intp)
    return np.where(is_used.sum(axis=1) == 1, places, -1), np.asarray(jacobian.sum(axis=1))
