"""A family with a dispersion, as a law in which that is a predictor too (Smyth 1989)."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.families.base import Ends, RowFamily, Terms, constant
from maxpost.families.joint import JointFamily, delegated
from maxpost.laws import densities

# Five-point differences over this step in the log dispersion give a slope to ten digits.
_STEP = 0.005


@dataclass(frozen=True)
class Dispersed(JointFamily):
    """The loss is half the deviance over the dispersion, plus what a perfect fit would still lose.

    Where the dispersion is the variance itself, the predictor is the logarithm of its root, `sigma`.
    """

    base: RowFamily
    precision: Array | float = field(default=1.0, compare=False)

    name, scale, links, requirement, invalid = map(delegated, ("name", "scale", "links", "requirement", "invalid"))
    has_precision = True

    @classmethod
    def around(cls, base: RowFamily) -> Self:
        spread = constant("dispersion" if base.variance_power else "sigma")
        return cls(base.link, (*base.predictors, spread), base, fixed=tuple(base.held.items()))

    def given(self, strength: Array | None, ends: Ends | None = None) -> Self:
        return self if strength is None else replace(self, precision=strength)

    def is_discrete(self, y: Array) -> bool | BoolArray:
        return self.base.is_discrete(y)

    @property
    def _power(self) -> int:
        return 1 if self.base.variance_power else 2

    def _dispersion(self, eta: Array) -> Array:
        return np.exp(self._power * eta[1])

    def _exact_terms(self, y: Array, eta: Array) -> Terms:
        loss, slope, _, curvature = self.base.terms(y, eta[0])
        dispersion, power = self._dispersion(eta), self._power
        deviance = (loss - self._least_loss(y)) / dispersion
        floor, first, second = self._perfect_fit(y, dispersion / self.precision) / self.precision
        slope, cross = slope / dispersion, -power * slope / dispersion
        slopes = np.array([slope, power * (first - deviance)])
        curvatures = np.array([[curvature / dispersion, cross], [cross, power**2 * (second + deviance)]])
        return Terms(deviance + floor, slopes, curvatures, curvatures)

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        raise NotImplementedError("The base family applies the link.")

    def _least_loss(self, y: Array) -> Array | float:
        """The base family's, which it has where the mean is the response."""
        if not self.base.variance_power:
            return 0.0
        return np.where(y > 0, self.base.loss(y, self.link.of_mean(y)), 0)

    def _perfect_fit(self, y: Array, dispersion: Array) -> Array:
        """The loss where the mean is y, up to a term in y alone, and its two derivatives in the log dispersion."""
        if self.base.variance_power in (0, 3):  # the saddlepoint approximation is exact
            return np.array([np.log(dispersion) / 2, np.full(len(y), 0.5), np.zeros(len(y))])
        if self.base.variance_power == 2:
            shape = 1 / (dispersion[:1] if dispersion.min() == dispersion.max() else dispersion)
            first, second = densities.gamma_log_peak_derivatives(shape)
            return np.array([-densities.gamma_log_peak(shape), shape * first, -shape * (first + shape * second)])
        found, rows = np.zeros((3, len(y))), np.flatnonzero(y)
        y, dispersion = y[rows], dispersion[rows]
        far_below, below, here, above, far_above = (
            -self.base.log_probability(y, self.link.of_mean(y), dispersion * np.exp(_STEP * size))
            for size in range(-2, 3)
        )
        found[:2, rows] = here, (8 * (above - below) - (far_above - far_below)) / (12 * _STEP)
        found[2, rows] = (16 * (above + below) - (far_above + far_below) - 30 * here) / (12 * _STEP**2)
        return found

    def _start(self, y: Array, weights: Array, offset: Array) -> Array:
        mean = np.average(y, weights=weights)
        first = np.nan_to_num(self.link.of_mean(mean), posinf=0, neginf=0) - np.average(offset, weights=weights)
        halves = self.base.loss(y, first + offset) - self._least_loss(y)
        dispersion = 2 * np.average(halves, weights=weights)
        return np.array([first, np.log(dispersion if 0 < dispersion < np.inf else 1) / self._power])

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return self.base.log_probability(y, eta[0], dispersion * self._dispersion(eta))

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return self.base.cdf(y, eta[0], dispersion * self._dispersion(eta))

    def outcome_at(self, score: Array, eta: Array) -> Array:
        return self.base.quantile(score, self.mean(eta), self._dispersion(eta) / self.precision)
