"""Functions of the parameters with their Jacobian, and the way from those to a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.blocks import row_blocks
from maxpost.errors import listed, warn
from maxpost.estimate.delta import Derived
from maxpost.families.censored import INFINITE_MEAN, LogLogisticFamily
from maxpost.families.links import Link
from maxpost.families.zeros import without_zeros
from maxpost.regression.result.record import RegressionRecord
from maxpost.solvers.addition import Matrix

if TYPE_CHECKING:
    import pandas as pd

# Of the two derivatives: a smaller difference is their rounding.
_CANCELLED = 1e-13
# Of a quantity's size along an aliased direction. Null vectors are good to about the root of the rounding.
_ESTIMABLE = 1e-6
_LINKS_OF_SHARES = ("logit", "probit", "cloglog")
_CELLS_AT_ONCE = 2**23
# From this share of entries on, BLAS beats a sparse product.
_DENSE_SHARE = 0.05


class Estimates(NamedTuple):
    values: Array
    jacobian: Matrix
    """CSR, with a column for each of the parameters of `Arguments`."""


def stacked(parts: Sequence[Estimates]) -> Estimates:
    from scipy.sparse import vstack

    if len(parts) == 1:
        return parts[0]
    return Estimates(np.concatenate([each.values for each in parts]), vstack([each.jacobian for each in parts], "csr"))


def differences(estimates: Estimates, later: IntArray, earlier: IntArray) -> Estimates:
    """What cancels is exactly 0, so that a difference which is one coefficient gets that one's own limits."""
    values, jacobian = estimates
    first, second = jacobian[later], jacobian[earlier]
    found = first - second
    return Estimates(values[later] - values[earlier], (found * (abs(found) > _CANCELLED * abs(first))).tocsr())


@dataclass(frozen=True, eq=False)
class Quantities:
    """
    Attributes:
        link: The scale on which limits are symmetric, where the quantities have bounds.
        in_constant: Each one's derivative in a constant added to every row's predictor, which Cox's model cannot see.
        has_classes: Whether the index ends with the class.
        reach: How far from 0 each can lie, as a difference of two shares can by 1.
    """

    fit: RegressionRecord
    values: Array
    jacobian: Matrix
    index: pd.Index
    in_constant: Array
    link: Link | None = None
    has_classes: bool = False
    reach: Array | float = np.inf

    def mapped(self, values: Array, gradients: Matrix, index: pd.Index) -> Quantities:
        """Functions of these quantities, with those values and gradients."""
        from scipy.sparse import csr_array

        gradients = csr_array(gradients)
        return Quantities(self.fit, values, gradients @ self.jacobian, index, gradients @ self.in_constant)

    @cached_property
    def is_estimable(self) -> BoolArray:
        """Whether each stays as it is along the directions of which the data said nothing."""
        from scipy.sparse import csc_array, diags_array

        predictor, found = self.fit._predictor, np.ones(len(self.values), bool)
        if not predictor.null_tolerances.size:
            return found
        layout, vectors = predictor.layout, csc_array(predictor.null_vectors)
        se = np.ones(layout.size) if self.fit._covariance is None else self.fit._covariance().se
        # Rounding leaves small entries in a null vector. Standard errors say what is small, whatever the units.
        for places, units in zip(layout.table(np.arange(layout.size), -1), layout.table(se), strict=True):
            columns, units = np.flatnonzero(places >= 0), np.nan_to_num(units, posinf=0)
            own, rows = vectors[columns], self.jacobian[:, places[columns]]
            inverse = np.divide(1, units, out=np.zeros(len(units)), where=units > 0)
            sizes = (diags_array(inverse) @ abs(vectors)).max(axis=0).toarray().ravel()
            if predictor.null_levels is None:
                moves = (rows @ own).tocoo()
            else:
                moves = csc_array((rows @ own).toarray() - np.outer(self.in_constant, predictor.null_levels)).tocoo()
            reach = (abs(rows) @ units[columns])[moves.row] * sizes[moves.col]
            reach += np.ravel((abs(rows) @ abs(own))[moves.row, moves.col]) if moves.nnz else 0
            found[moves.row[np.abs(moves.data) > _ESTIMABLE * reach]] = False
        return found

    @cached_property
    def is_known(self) -> BoolArray:
        return self.is_estimable & np.isfinite(self.values)

    def derived(self) -> Derived:
        """By the delta method, on the quantities' own scale. All is NaN for one that is not known."""
        found = self._derived(np.where(self.is_estimable, self.values, np.nan), self.jacobian)
        return replace(found, reach=self.reach)

    @property
    def reach_of_differences(self) -> float:
        return reach_of_differences(self.link)

    @np.errstate(all="ignore")
    def table(self, level: float = 0.95, *, tested: bool = False) -> pd.DataFrame:
        """`estimate`, `se`, `lower`, `upper`, and if `tested`, `p`."""
        from scipy.sparse import diags_array

        if self.link is None:
            return self.derived().table(self.index, level, tested=tested)
        values = np.where(self.is_estimable, self.values, np.nan)
        eta = self.link.of_mean(values)
        slopes = self.link.jet(eta, "mean").first
        table = self._derived(eta, diags_array(1 / slopes) @ self.jacobian).table(self.index, level, tested=False)
        ends = table[["lower", "upper"]].to_numpy()
        limits = np.sort(self.link.mean(ends))
        if self.link.name == "inverse":  # an interval across 0 holds the pole
            limits = np.where(ends[:, :1] > 0, limits, limits[:, 1:] + [0, np.inf])
        return table.assign(estimate=values, se=table.se * np.abs(slopes), lower=limits[:, 0], upper=limits[:, 1])

    def warn_of_gaps(self) -> None:
        fit = self.fit
        if not self.is_estimable.all():
            warn(
                f"The data cannot estimate {listed(self.index[~self.is_estimable], 4)}, so those rows are NaN. They "
                f"depend on {listed(fit.aliased, 4)}, as where a combination of levels has no rows. Choose other "
                "levels with by= or at=, drop the term, or fit with a prior."
            )
        if not np.isfinite(self.values).all():
            is_heavy = isinstance(without_zeros(fit._predictor.family), LogLogisticFamily)
            cause = "In some row the mean or its slope is infinite, as that of sqrt(x) is at 0. Compare two values "
            cause += "instead, as in contrasts('x', at={'x': [1, 2]}, over='rows')."
            remedy = f"{INFINITE_MEAN} Or pass scale='link'." if is_heavy else cause
            warn(f"There is no finite value for {listed(self.index[~np.isfinite(self.values)], 4)}. {remedy}")
        if fit._covariance is not None and (covariance := fit._covariance()).root is None:
            warn(f"The errors and limits are NaN. {covariance.note}")

    def _derived(self, values: Array, jacobian: Matrix) -> Derived:
        fit, size, is_known = self.fit, len(self.fit._values), self.is_known & np.isfinite(values)
        if fit._covariance is None or (root := fit._covariance().root) is None:
            return Derived.plain(values, np.full(len(values), np.nan), np.inf)
        jacobian = jacobian.tocsr() if is_known.all() else _only(jacobian.tocsr(), is_known)
        own = jacobian if jacobian.shape[1] == size else jacobian[:, :size]
        further: Array = np.zeros(len(values))
        if own.nnz < jacobian.nnz and (law := fit._with_a_warning_if_changed(lambda each: each._level_law())):
            own, further = law.folded(own, jacobian[:, size:])
        is_dense = root.is_dense and own.nnz >= _DENSE_SHARE * size * len(values)
        blocks = row_blocks(len(values), max(_CELLS_AT_ONCE // max(len(root.core), 1), 1))
        found = _joined(
            [fit._delta(values[block], own[block].toarray() if is_dense else own[block]) for block in blocks]
        ).with_noise(further)
        if is_known.all():
            return found
        gaps = np.where(is_known, 1, np.nan)
        return replace(found, se=found.se * gaps, scale=found.scale * gaps, centre=found.centre * gaps)


def reach_of_differences(link: Link | None) -> float:
    return 1.0 if link is not None and link.name in _LINKS_OF_SHARES else np.inf


def _only(jacobian: Matrix, chosen: BoolArray) -> Matrix:
    """With zeros in the other rows."""
    found = jacobian.copy()
    found.data[np.repeat(~chosen, np.diff(found.indptr))] = 0
    found.eliminate_zeros()
    return found


def _joined(parts: Sequence[Derived]) -> Derived:
    if len(parts) == 1:
        return parts[0]
    fields = ("estimate", "se", "centre", "scale", "df", "shift")
    arrays: Any = (
        np.concatenate([np.broadcast_to(getattr(each, name), each.se.shape) for each in parts]) for name in fields
    )
    gaps = [np.full(len(each.se), np.nan) for each in parts]

    def limits(level: float) -> Array:
        pairs = zip(parts, gaps, strict=True)
        return np.vstack([each.known_limits(level) if each.known_limits else np.c_[gap, gap] for each, gap in pairs])

    pvalues = [gap if each.known_pvalues is None else each.known_pvalues for each, gap in zip(parts, gaps, strict=True)]
    return replace(Derived(*arrays), known_limits=limits, known_pvalues=np.concatenate(pvalues))
