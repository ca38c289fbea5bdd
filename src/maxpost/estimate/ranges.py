"""The normal approximation on a scale where each parameter is unbounded, so that it stays in its range."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import exprel, ndtr, ndtri

from maxpost.arrays import Array

# The exponential of anything larger overflows, and is at the end of the range anyway.
_LARGEST_LOG = 300.0


@dataclass(frozen=True, eq=False)
class Unbounded:
    """A log scale for a parameter with one bound and a logit scale for one with two, in its own units at `centre`.

    `below` and `above` are the reciprocal distances to the scale's poles. A parameter within a standard error
    of a bound would spread over many orders of magnitude, so there the pole moves out, to infinity for one on
    the bound, and the scale is cut at the bound.
    """

    centre: Array
    lower: Array
    upper: Array
    below: Array
    above: Array

    @classmethod
    @np.errstate(all="ignore")
    def around(cls, centre: Array, se: Array, bounds: Sequence[Array]) -> Self:
        lower, upper = bounds
        below, above = (
            np.nan_to_num(np.minimum(1 / distance, distance / se / se), posinf=0.0)
            for distance in (centre - lower, upper - centre)
        )
        return cls(centre, lower, upper, below, above)

    @np.errstate(all="ignore")
    def value(self, steps: Array) -> Array:
        """The parameters that far from the centre on the unbounded scale. They lie along the last axis."""
        rate = self.below + self.above
        logs = np.clip(rate * steps, -_LARGEST_LOG, _LARGEST_LOG)
        grown = np.where(rate > 0, logs / rate * exprel(logs), steps)
        change = np.where(self.above > 0, grown * rate / (self.below + self.above * np.exp(logs)), grown)
        return np.clip(self.centre + change, self.lower, self.upper)

    @np.errstate(all="ignore")
    def steps(self, values: Array) -> Array:
        """The inverse of `value`; infinite at a pole."""
        rate, change = self.below + self.above, values - self.centre
        logs = np.log1p(np.maximum(self.below * change, -1)) - np.log1p(np.maximum(-self.above * change, -1))
        return np.where(np.isfinite(change) & (rate > 0), logs / rate, change)

    @np.errstate(all="ignore")
    def draws(self, steps: Array, sd: Array) -> Array:
        """From normal steps with that `sd`. Where the scale is cut, each keeps its quantile in what is left."""
        cut_below, cut_above = (ndtr(-np.abs(self.steps(bound)) / sd) for bound in (self.lower, self.upper))
        is_cut = (sd > 0) & (cut_below + cut_above > 0)
        kept = ndtri(cut_below + ndtr(steps / sd) * (1 - cut_below - cut_above)) * sd
        return np.where(sd > 0, self.value(np.where(is_cut & np.isfinite(kept), kept, steps)), self.centre)
