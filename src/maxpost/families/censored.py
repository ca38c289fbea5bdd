"""Laws with a location and a scale, in the response or in its logarithm, whose rows may be censored or enter late."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import gammaln, log_ndtr

from maxpost.arrays import Array, BoolArray
from maxpost.families.base import Ends, LinearPredictor, RowFamily, Terms, constant
from maxpost.families.joint import JointFamily
from maxpost.families.links import Link
from maxpost.families.scalar import Gaussian
from maxpost.laws.censored import CensoredRows
from maxpost.laws.shapes import GUMBEL_MIN, LOGISTIC, NORMAL, Shape


@dataclass(frozen=True)
class CensoredFamily(JointFamily):
    """The response on `scale` is its location plus sigma times a draw from the `standard` law.

    `rows` are those of one block. Without them every response counts as exact.
    """

    rows: CensoredRows | None = field(default=None, kw_only=True, compare=False, repr=False)

    standard: ClassVar[Shape]
    row_options = ("event", "upper", "entry")
    has_whole_loss = True

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> RowFamily:
        return cls(link, (LinearPredictor("location", link), constant("sigma")))

    def given(self, strength: Array | None, ends: Ends | None = None) -> Self:
        return self if ends is None else replace(self, rows=CensoredRows.of(*ends, is_logged=self.scale == "log"))

    def is_discrete(self, y: Array) -> bool:
        return False

    def _log_sigma(self, eta: Array) -> Array:
        return np.asarray(eta[1] if len(eta) > 1 else np.log([self.held["sigma"]]))

    def _location(self, eta: Array) -> Array:
        return self.link.jet(eta[0], self.scale).value

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        rows = self.rows or CensoredRows.of(y, None, None, is_logged=self.scale == "log")
        log_sigma = self._log_sigma(value)
        log_probability, m, s, mm, ms, ss = rows.terms(self.standard, value[0], log_sigma)
        unit = -np.exp(-log_sigma)
        slope, curvature = np.empty(value.shape), np.empty((len(value), *value.shape))
        np.multiply(m, unit, out=slope[0])
        np.multiply(mm, -unit * unit, out=curvature[0, 0])
        if len(value) > 1:
            np.negative(s, out=slope[1])
            np.negative(ss, out=curvature[1, 1])
            curvature[1, 0] = np.multiply(ms, unit, out=curvature[0, 1])
        return Terms(-log_probability, slope, curvature, curvature)

    def _start(self, y: Array, weights: Array, offset: Array) -> Array:
        own = np.log(y) if self.scale == "log" else y
        residuals = own - self.link.jet(offset, self.scale).value * self.link.is_direct(self.scale)
        middle = np.average(residuals, weights=weights)
        spread = np.sqrt(np.average((residuals - middle) ** 2, weights=weights)) or 1.0
        if not self.link.is_direct(self.scale):
            middle = super()._start(y, weights, offset)[0]
        # A wide law finds no row far out in a tail, where Newton's steps are short.
        return np.array([middle, np.log(spread)][: len(self.parameters)])

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return np.asarray(np.exp(self.standard.logcdf(self.standardised(y, eta))))

    def survival(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return np.asarray(np.exp(self.standard.logsf(self.standardised(y, eta))))

    def standardised(self, y: Array, eta: Array) -> Array:
        own = np.log(np.maximum(y, 0)) if self.scale == "log" else y
        return np.asarray((own - self._location(eta)) * np.exp(-self._log_sigma(eta)))

    def outcome_at(self, score: Array, eta: Array) -> Array:
        own = self._location(eta) + np.exp(self._log_sigma(eta)) * self._standard_quantile(score)
        return np.asarray(np.exp(own) if self.scale == "log" else own)

    def _standard_quantile(self, score: Array) -> Array:
        """At each normal score, which keeps the digits of both tails."""
        return score


@dataclass(frozen=True)
class Tobit(CensoredFamily):
    """The gaussian family, where rows are censored or enter late."""

    name, scale, links, standard = Gaussian.name, "mean", Gaussian.links, NORMAL


@dataclass(frozen=True)
class _Lifetime(CensoredFamily):
    scale = "log"
    links = ("log",)
    least = 0.0
    requirement = (
        "A lifetime must be above 0. Correct or leave out such rows. If one ended before the first unit of time, give "
        "it that unit as its upper end, with upper=."
    )

    @staticmethod
    def invalid(y: Array, trials: Array | None) -> BoolArray:
        return y <= 0

    def mean(self, eta: Array) -> Array:
        return np.asarray(np.exp(eta[0] + self._log_mean_factor(np.exp(self._log_sigma(eta)))))

    def _log_mean_factor(self, sigma: Array) -> Array:
        """log E exp(sigma·ε)."""
        raise NotImplementedError


@dataclass(frozen=True)
class WeibullFamily(_Lifetime):
    name, standard = "weibull", GUMBEL_MIN

    def _log_mean_factor(self, sigma: Array) -> Array:
        return np.asarray(gammaln(1 + sigma))

    def _standard_quantile(self, score: Array) -> Array:
        return np.asarray(np.log(-log_ndtr(-score)))


@dataclass(frozen=True)
class ExponentialFamily(WeibullFamily):
    name = "exponential"

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> RowFamily:
        return super().stated(link, response, labels, options).with_held(sigma=1.0)


@dataclass(frozen=True)
class LogNormalFamily(_Lifetime):
    name, standard = "lognormal", NORMAL

    def _log_mean_factor(self, sigma: Array) -> Array:
        return sigma * sigma / 2


@dataclass(frozen=True)
class LogLogisticFamily(_Lifetime):
    name, standard = "loglogistic", LOGISTIC

    def _log_mean_factor(self, sigma: Array) -> Array:
        return np.where(sigma >= 1, np.inf, -np.log(np.abs(np.sinc(sigma))))

    def _standard_quantile(self, score: Array) -> Array:
        return np.asarray(log_ndtr(score) - log_ndtr(-score))


LIFETIMES = (WeibullFamily, LogNormalFamily, LogLogisticFamily, ExponentialFamily)
