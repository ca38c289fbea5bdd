"""Laws with a location and a scale, in the response or in its logarithm, whose rows may be censored or enter late."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import gammaln, log_ndtr

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.families.base import DIFFERENCE_STEP, Ends, LinearPredictor, RowFamily, Terms, constant
from maxpost.families.joint import JointFamily
from maxpost.families.links import Link
from maxpost.families.scalar import Gaussian
from maxpost.laws.censored import CensoredRows
from maxpost.laws.shapes import GUMBEL_MIN, LOGISTIC, NORMAL, Shape

INFINITE_MEAN = (
    "The mean is infinite: a log-logistic law has a finite one only where sigma is under 1. For a typical lifetime, "
    "use quantile(new, 0.5)."
)


@dataclass(frozen=True)
class CensoredFamily(JointFamily):
    """The response on `scale` is its location plus sigma times a draw from the `standard` law.

    `rows` are those of one block. Without them every response counts as exact. A row's `precision` divides sigma².
    """

    rows: CensoredRows | None = field(default=None, kw_only=True, compare=False, repr=False)
    precision: Array | None = field(default=None, kw_only=True, compare=False, repr=False)
    ignores_entry: bool = field(default=False, kw_only=True)

    standard: ClassVar[Shape]
    row_options = ("event", "upper", "entry")
    options: ClassVar[tuple[str, ...]] = ("sigma",)
    has_whole_loss = has_precision = True

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> RowFamily:
        family = cls(link, (LinearPredictor("location", link), constant("sigma")))
        return family if options.get("sigma") is None else family.with_held(sigma=options["sigma"])

    def given(self, strength: Array | None, ends: Ends | None = None) -> Self:
        ends = ends._replace(entry=None) if ends and self.ignores_entry else ends
        rows = None if ends is None else CensoredRows.of(*ends, is_logged=self.scale == "log")
        return replace(self, rows=rows, precision=strength)

    def is_discrete(self, y: Array) -> bool:
        return False

    @property
    def has_one_optimum(self) -> bool:
        """The log-likelihood is concave in location / sigma and 1 / sigma (Burridge 1981), but for late entry."""
        return self.link.is_direct(self.scale) and all(each.columns == () for each in self.parameters[1:])

    def _escape_ways(self, y: Array) -> Array:
        ways = np.zeros(len(y))
        if self.rows is not None and self.link.is_direct(self.scale):
            _, above, below = self.rows.one_valued
            ways[above], ways[below], ways[self.rows.since_entry] = 1, -1, -1
        return ways

    def _log_sigma(self, eta: Array) -> Array:
        own = np.asarray(self._parameter(eta, 1) if len(eta) > 1 else np.log(self.held["sigma"]))
        return own if self.precision is None else own - np.log(self.precision) / 2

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
        if self.precision is None:
            return Terms(-log_probability, slope, curvature, curvature)
        curvature /= self.precision  # by which a row's terms are then multiplied
        return Terms(-log_probability / self.precision, slope / self.precision, curvature, curvature)

    def _cautious(self, terms: Terms, eta: Array) -> Terms:
        """The curvature in the coordinates in which the loss is convex. It differs by slopes, which add up to 0 at
        the optimum, so the steps converge as Newton's do.
        """
        if not self.has_one_optimum:
            return super()._cautious(terms, eta)
        if len(eta) > 1:
            terms.observed[1] += terms.slope
            terms.observed[0, 1] = terms.observed[1, 0]
        return terms

    def steps(self, y: Array, eta: Array) -> Array:
        steps = np.full(eta.shape, DIFFERENCE_STEP)
        steps[0] *= np.exp(self._log_sigma(eta)) / np.abs(self.link.jet(eta[0], self.scale).first)
        return steps

    def _start(self, y: Array, weights: Array, offset: Array) -> Array:
        own = np.log(y) if self.scale == "log" else y
        residuals = own - self.link.jet(offset, self.scale).value * self.link.is_direct(self.scale)
        shares = weights / weights.sum()
        middle = shares @ residuals
        # A wide law finds no row far out in a tail, where Newton's steps are short.
        spread = self.held.get("sigma") or np.sqrt(shares @ (residuals - middle) ** 2)
        spread = spread if spread > EPSILON * len(y) * abs(middle) else max(abs(middle), 1.0)
        middle += self._shift(residuals - middle, shares, spread)
        if not self.link.is_direct(self.scale):
            middle = super()._start(y, weights, offset)[0]
        return np.array([middle, np.log(spread)][: len(self.parameters)])

    def _shift(self, residuals: Array, shares: Array, sigma: float) -> float:
        """From the mean of exact values to the location that suits them."""
        return 0.0

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return np.asarray(np.exp(self.standard.logcdf(self.standardised(y, eta))))

    def survival(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return np.asarray(np.exp(self.standard.logsf(self.standardised(y, eta))))

    def standardised(self, y: Array, eta: Array) -> Array:
        own = np.log(np.maximum(y, 0)) if self.scale == "log" else y
        return np.asarray((own - self._location(eta)) * np.exp(-self._log_sigma(eta)))

    def outcome_at(self, score: Array, eta: Array) -> Array:
        own = self._location(eta) + np.exp(self._log_sigma(eta)) * self.standard_quantile(score)
        return np.asarray(np.exp(own) if self.scale == "log" else own)

    def standard_quantile(self, score: Array) -> Array:
        """At each normal score, which keeps the digits of both tails."""
        return score


@dataclass(frozen=True)
class Tobit(CensoredFamily):
    """The gaussian family, where rows are censored or enter late."""

    name, scale, links, standard = Gaussian.name, "mean", Gaussian.links, NORMAL

    def variance(self, eta: Array, dispersion: Array | float) -> Array:
        return np.exp(2 * self._log_sigma(eta)) + np.zeros(eta.shape[1])


@dataclass(frozen=True)
class _Lifetime(CensoredFamily):
    scale = "log"
    links = ("log",)
    least = 0.0
    requirement = (
        "A lifetime must be above 0. Correct or leave out such rows. If one ended before the first unit of time, give "
        "it that unit as its upper end, with upper=. For amounts with exact zeros, add hurdle='~ 1'."
    )

    @staticmethod
    def invalid(y: Array, trials: Array | None) -> BoolArray:
        return y <= 0

    def mean(self, eta: Array) -> Array:
        return np.asarray(np.exp(eta[0] + self._log_mean_factor(np.exp(self._log_sigma(eta)))))

    def variance(self, eta: Array, dispersion: Array | float) -> Array:
        sigma = np.exp(self._log_sigma(eta))
        return self.mean(eta) ** 2 * np.expm1(self._log_mean_factor(2 * sigma) - 2 * self._log_mean_factor(sigma))

    def _log_mean_factor(self, sigma: Array) -> Array:
        """log E exp(sigma·ε)."""
        raise NotImplementedError


@dataclass(frozen=True)
class WeibullFamily(_Lifetime):
    name, standard = "weibull", GUMBEL_MIN

    def _log_mean_factor(self, sigma: Array) -> Array:
        return np.asarray(gammaln(1 + sigma))

    def standard_quantile(self, score: Array) -> Array:
        return np.asarray(np.log(-log_ndtr(-score)))

    def _shift(self, residuals: Array, shares: Array, sigma: float) -> float:
        largest = residuals.max()
        return float(largest + sigma * np.log(shares @ np.exp((residuals - largest) / sigma)))


@dataclass(frozen=True)
class ExponentialFamily(WeibullFamily):
    name, options = "exponential", ()

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> RowFamily:
        return super().stated(link, response, labels, {"sigma": 1.0})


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

    def standard_quantile(self, score: Array) -> Array:
        return np.asarray(log_ndtr(score) - log_ndtr(-score))


LIFETIMES = (WeibullFamily, LogNormalFamily, LogLogisticFamily, ExponentialFamily)
