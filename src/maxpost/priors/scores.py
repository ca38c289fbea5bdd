"""Normal scores: u = Φ⁻¹(F(x)) is standard normal whatever the prior F, so one χ² test serves them all."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import erfcx, ndtri_exp

from maxpost.arrays import Array
from maxpost.laws import Normal

_STANDARD = Normal(0, 1)


class Tails(Protocol):
    def logpdf(self, x: Array) -> Array: ...
    def logcdf(self, x: Array) -> Array: ...
    def logsf(self, x: Array) -> Array: ...


@dataclass(frozen=True)
class NormalScores:
    """The unnormalised density exp(−u²/2) of a law's normal score u."""

    law: Tails

    def scores(self, x: Array) -> Array:
        below, above = self.law.logcdf(x), self.law.logsf(x)
        scores: Array = np.where(below < above, ndtri_exp(below), -ndtri_exp(above))
        return scores

    def logpdf(self, x: Array) -> Array:
        return -(self.scores(x) ** 2) / 2

    def logpdf_derivatives(self, x: Array) -> tuple[Array, Array]:
        """The exact slope, and the Gauss-Newton curvature, which always points downhill."""
        scores = self.scores(x)
        stretch = np.exp(self.law.logpdf(x) - _STANDARD.logpdf(scores))
        return -scores * stretch, -(stretch**2)


@dataclass(frozen=True, eq=False)
class ElasticNetTails:
    """The law with density ∝ exp(−rate·|x − centre| − precision·(x − centre)²/2)."""

    centre: Array
    rate: Array
    precision: Array

    def logpdf(self, x: Array) -> Array:
        distance = np.abs(x - self.centre)
        return -distance * (self.rate + self.precision * distance / 2) - np.log(2 * self._reach(0 * distance))

    def logcdf(self, x: Array) -> Array:
        return self.logsf(2 * self.centre - x)

    def logsf(self, x: Array) -> Array:
        near_tail = self.logpdf(x) + np.log(self._reach(np.abs(x - self.centre)))
        return np.where(x > self.centre, near_tail, np.log1p(-np.exp(near_tail)))

    def _reach(self, distance: Array) -> Array:
        """Mills' ratio: the mass beyond a distance, over the density there."""
        root = np.sqrt(2 * np.maximum(self.precision, (1e-9 * self.rate) ** 2))
        reach: Array = np.sqrt(np.pi) / root * erfcx((self.rate + self.precision * distance) / root)
        return reach
