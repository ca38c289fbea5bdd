"""The one delta method: from quantities and their Jacobian in the parameters to errors, limits and tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.special import stdtr, stdtrit

from maxpost.arrays import Array, BoolArray, IntArray, checked_level
from maxpost.solvers.addition import Matrix
from maxpost.solvers.roots import Root

if TYPE_CHECKING:
    import pandas as pd

MOST_FALSE_ALARMS = 0.065
"""A textbook's test stands uncorrected while, at the level of 5%, it would fire no more often than this."""

_MOST_DENSE_CELLS = 1_000_000


class Roots(NamedTuple):
    """Of the parameters' covariances, as some quantities need them together.

    Attributes:
        model: The posterior's own, also beside a sandwich.
        reported: That of a plain statistic.
        allowed: It has the correlations that go with the limits.
        is_recentred: Whether the limits undo a prior's pull, so that a statistic must too.
        joint_df: For a sandwich: from a Jacobian and its rows' usual degrees of freedom, those of all together.
    """

    model: Root
    reported: Root
    allowed: Root
    is_recentred: bool = False
    joint_df: Callable[[Matrix, float], float] | None = None


@dataclass(frozen=True, eq=False)
class Derived:
    """Quantities for which (truth − `centre`) / `scale` follows Student's t, for some centre up to `shift` away.

    Each array has an entry for each quantity. `se` is the plain delta method's; `centre`, `scale` and `df` allow for a
    small sample as the fit's own table does. NaN stands for what cannot be had.

    Attributes:
        known_limits: At a level, limits that overrule these, shape (quantities, 2); NaN where none do.
        known_pvalues: The same for the test of 0.
        reach: No limit lies farther from 0.
    """

    estimate: Array
    se: Array
    centre: Array
    scale: Array
    df: Array
    shift: Array | float = 0.0
    known_limits: Callable[[float], Array] | None = None
    known_pvalues: Array | None = None
    reach: Array | float = np.inf

    @classmethod
    def plain(cls, estimate: Array, se: Array, df: float) -> Self:
        return cls(estimate, se, estimate, se, np.full(len(se), df))

    def criticals(self, level: float) -> Array:
        """How many times `scale` the limits reach."""
        distinct, places = np.unique(self.df, return_inverse=True)  # Student's quantile is slow
        return np.asarray(-stdtrit(distinct, (1 - checked_level(level)) / 2)[places])

    def limits(self, level: float = 0.95, criticals: Array | None = None) -> Array:
        """Shape (quantities, 2). They hold the estimate. Other `criticals` give simultaneous limits."""
        margin = (self.criticals(level) if criticals is None else criticals) * self.scale
        lower = np.minimum(self.centre - margin + np.minimum(self.shift, 0), self.estimate)
        upper = np.maximum(self.centre + margin + np.maximum(self.shift, 0), self.estimate)
        limits = np.column_stack([np.maximum(lower, -self.reach), np.minimum(upper, self.reach)])
        if self.known_limits is None or criticals is not None:
            return limits
        return np.where(np.isnan(known := self.known_limits(level)), limits, known)

    def statistics(self) -> Array:
        """Student's t for "this quantity is 0", from the nearest centre."""
        moved = self.centre + self.shift
        nearest = np.where(np.abs(moved) < np.abs(self.centre), moved, self.centre) * (self.centre * moved >= 0)
        return np.asarray(nearest / np.where(self.scale > 0, self.scale, np.nan))

    def pvalues(self) -> Array:
        """Two-sided. Under an informative prior it is twice the posterior's tail beyond 0."""
        found: Array = 2 * stdtr(self.df, -np.abs(self.statistics()))
        known = self.known_pvalues
        return found if known is None else np.where(np.isnan(known), found, known)

    def table(self, index: Any, level: float = 0.95, *, tested: bool = True) -> pd.DataFrame:
        """`estimate`, `se`, `lower`, `upper`, and if `tested`, `p`."""
        import pandas as pd

        cells = np.column_stack([self.estimate, self.se, self.limits(level), *([self.pvalues()] if tested else [])])
        return pd.DataFrame(cells, index, ["estimate", "se", "lower", "upper", "p"][: cells.shape[1]])

    def with_noise(self, sd: Array) -> Self:
        """With a further error in each quantity, independent of the others."""
        se, scale = np.hypot(self.se, sd), np.hypot(self.scale, sd)
        return replace(self, se=se, scale=scale, known_limits=None, known_pvalues=None) if sd.any() else self


def mapped(root: Root, jacobian: Matrix) -> Root:
    """The root of the quantities' covariance. The Jacobian is dense or CSR."""
    if root.is_dense or not isinstance(jacobian, np.ndarray):
        return root.mapped(jacobian)
    from scipy.sparse import csr_array

    return root.mapped(csr_array(jacobian))


def over_all(rows: Array, places: IntArray, size: int) -> Matrix:
    """A Jacobian in `size` parameters, from its columns at `places`."""
    if len(rows) * size <= _MOST_DENSE_CELLS:
        jacobian = np.zeros((len(rows), size))
        jacobian[:, places] = rows
        return jacobian
    from scipy.sparse import csr_array

    own = csr_array(rows)
    return csr_array((own.data, places[own.indices], own.indptr), (len(rows), size))


def touches(jacobian: Matrix, chosen: BoolArray) -> BoolArray:
    """Which quantities depend on any of the chosen parameters."""
    return np.asarray((jacobian[:, np.flatnonzero(chosen)] != 0).sum(axis=1) > 0)
