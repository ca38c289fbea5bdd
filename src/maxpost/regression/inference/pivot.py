"""What a regression's default intervals and p-values rest on. It needs no rows, and is saved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtr, stdtrit

from maxpost.arrays import Array, IntArray
from maxpost.priors.penalty import Penalty
from maxpost.regression.inference.marginals import Cavities, posterior_limits
from maxpost.solvers.roots import Root


class Band(NamedTuple):
    """For predictions: an interval is widened to hold those around each of `centres`, shape (centres, coefficients).

    None stands for the estimate's own values, covariance and residual degrees of freedom. `widening` is NaN where
    there is no band. Beside a sandwich it goes by coefficient, in `widenings`, which is NaN for one whose error the
    sandwich cannot see, and 0 for one that does not count.
    """

    centres: Array | None = None
    root: Root | None = None
    widening: float = 1.0
    df: float | None = None
    widenings: Array | None = None


@dataclass(frozen=True, eq=False)
class Pivot:
    """(coefficient − `centre`) / `scale` follows Student's t, for some centre up to `shift` away.

    Attributes:
        df: None for the estimate's residual degrees of freedom.
        tilted: The coefficients for which that law is still to be multiplied by their prior.
        pvalues: NaN, but for those that were found from the objective itself.
        overrules: Whether the posterior's own limits would mislead, and so would those of an update from it.
        notes: Why limits are NaN, or what else a reader of them should know.
    """

    centre: Array
    scale: Array
    df: Array | None = None
    shift: Array | None = None
    tilted: IntArray | None = None
    pvalues: Array | None = None
    band: Band = Band()  # noqa: RUF009 (it is immutable)
    overrules: bool = False
    notes: tuple[str, ...] = ()

    @classmethod
    def without_limits(cls, values: Array, reason: str, *, has_band: bool = False) -> Self:
        """With `has_band`, predictions keep the posterior's own."""
        band, notes = Band(widening=1.0 if has_band else np.nan), (f"There are no limits: {reason}.",)
        return cls(values, np.full(len(values), np.nan), band=band, overrules=True, notes=notes)

    def limits(self, level: float, values: Array, residual_df: float, penalty: Callable[[], Penalty]) -> Array:
        """Widened, where need be, to hold the estimates `values`."""
        df = self.degrees(residual_df)
        reach = -stdtrit(residual_df if self.df is None else df, (1 - level) / 2) * self.scale
        limits = self.centre[:, None] + np.outer(reach, [-1, 1])
        if (places := self.tilted) is not None:
            cavities = Cavities(self.centre[places], self.scale[places])
            limits[places] = posterior_limits(penalty(), places, cavities, df[places], values[places], level)
        if self.shift is not None:
            limits += np.column_stack([np.minimum(self.shift, 0), np.maximum(self.shift, 0)])
        return np.column_stack([np.minimum(limits[:, 0], values), np.maximum(limits[:, 1], values)])

    def tests(self, residual_df: float) -> Array:
        """The two-sided p-value of "this coefficient is 0"."""
        moved = self.centre if self.shift is None else self.centre + self.shift
        nearest = np.minimum(np.abs(self.centre), np.abs(moved)) * (self.centre * moved >= 0)
        found: Array = 2 * stdtr(self.degrees(residual_df), -nearest / np.where(self.scale > 0, self.scale, np.nan))
        return found if self.pvalues is None else np.where(np.isnan(self.pvalues), found, self.pvalues)

    def degrees(self, residual_df: float) -> Array:
        return np.full(len(self.centre), residual_df) if self.df is None else self.df
