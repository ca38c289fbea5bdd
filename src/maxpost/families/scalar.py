"""The families with one linear predictor a row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from maxpost.arrays import Array, BoolArray, IntArray, checked_positive
from maxpost.errors import InputError, listed
from maxpost.families.base import RowFamily, Terms
from maxpost.families.links import Link
from maxpost.laws import densities
from maxpost.laws.inverse_gaussian import inverse_gaussian_cdf, inverse_gaussian_logpdf, inverse_gaussian_quantile
from maxpost.laws.tweedie import tweedie_cdf, tweedie_logpdf, tweedie_quantile

POWERS = (1.01, 1.99)
"""Within these a Tweedie power is estimated. At 1 there is no density, and at 2 there are no zeros."""

# A sum of this many events follows the gamma law with its mean and variance.
_MANY_EVENTS = 1e9


def logistic_terms(y: Array, logit: Array) -> tuple[Array, Array, Array]:
    """Loss, slope and curvature of a share `y` of successes, to full relative accuracy in both tails."""
    odds, miss = _odds_and_miss(y, logit)
    likelier = 1 / (1 + odds)
    rarer = odds * likelier
    loss = _logistic_loss(odds, miss, logit)
    miss -= np.copysign(rarer, logit)
    rarer *= likelier
    return loss, miss, rarer


def _odds_and_miss(y: Array, logit: Array) -> tuple[Array, Array]:
    """The odds of the rarer outcome, and the likelier outcome less `y`."""
    odds, miss = np.abs(logit), np.copysign(0.5, logit)
    np.exp(np.negative(odds, out=odds), out=odds)
    miss += 0.5
    miss -= y
    return odds, miss


def _logistic_loss(odds: Array, miss: Array, logit: Array) -> Array:
    """In the place of `odds`."""
    np.log1p(odds, out=odds)
    odds += miss * logit
    return odds


def _probability(score: Array) -> Array:
    probability: Array = special.ndtr(np.clip(score, -7, 7))
    return probability


def _gamma_quantile(score: Array, mean: Array, spread: Array) -> Array:
    """`spread` is the variance over the squared mean."""
    return np.where(spread > 1e-30, special.gammaincinv(1 / spread, _probability(score)) * mean * spread, mean)


def whole_trials(size: Array) -> IntArray:
    return np.maximum(np.rint(size), 1).astype(np.intp)


def whole_part(counts: Array) -> Array:
    """Of a count that was a rate, and may have come back a hair short."""
    return np.asarray(np.floor(counts * (1 + 1e-12)))


def drawn_rate(generator: np.random.Generator, mean: Array, exposure: Array) -> Array:
    """A mean count over `_MANY_EVENTS`, which could overflow, is drawn as a multiple of that many."""
    count = np.clip(mean * exposure, 1e-300, _MANY_EVENTS)
    return generator.poisson(count) * (mean / count)


def log_multinomial(counts: Array) -> Array:
    """The logarithm of the number of ways to order these counts; 0 where they are not whole numbers."""
    whole = (np.abs(counts - np.rint(counts)) <= 1e-9 * (1 + counts)).all(axis=0)
    counts = np.rint(counts)
    return np.where(whole, special.gammaln(counts.sum(axis=0) + 1) - special.gammaln(counts + 1).sum(axis=0), 0)


@dataclass(frozen=True)
class Gaussian(RowFamily):
    name = "gaussian"
    scale = "mean"
    links = ("identity", "log", "inverse")
    convex_links = ("identity",)
    has_dispersion = canonical_scale = True

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        slope, ones = value - y, np.ones(len(y))
        return Terms(0.5 * np.square(slope), slope, ones, ones)

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return densities.normal_logpdf(y, self.mean(eta), np.sqrt(dispersion))

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return np.asarray(special.ndtr((y - self.mean(eta)) / np.sqrt(dispersion)))

    def survival(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return np.asarray(special.ndtr((self.mean(eta) - y) / np.sqrt(dispersion)))

    def quantile(self, score: Array, mean: Array, dispersion: Array) -> Array:
        return mean + score * np.sqrt(dispersion)


@dataclass(frozen=True)
class Binomial(RowFamily):
    """The response is the share of successes."""

    name = "binomial"
    scale = "logit"
    links = ("logit", "probit", "cloglog", "log", "identity")
    convex_links = ("logit", "probit", "cloglog")
    requirement = (
        "A binomial response is two labels, a proportion between 0 and 1, or successes between 0 and `trials`."
    )
    response_kind = "binary"
    has_trials = has_whole_loss = canonical_scale = True

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> RowFamily:
        if len(labels) > 2:
            raise InputError(
                f"A binomial response has two labels, or lies between 0 and 1, but {response!r} has "
                f"{listed(labels)}. Use family='softmax' for classes, or give successes their trials=."
            )
        return cls(link)

    @staticmethod
    def invalid(y: Array, trials: Array | None) -> BoolArray:
        return (y < 0) | (y > (1 if trials is None else trials))

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        loss, slope, curvature = logistic_terms(y, value)
        return Terms(loss, slope, curvature, curvature)

    def _log_information_slope(self, value: Array) -> Array:
        return -np.tanh(value / 2)

    def _escape_ways(self, y: Array) -> Array:
        return super()._escape_ways(y) + self.link.to_one * (y >= 1)

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        is_direct = self.link.is_direct(self.scale)  # then the derivatives, which cost as much again, can be spared
        return (_logistic_loss(*_odds_and_miss(y, eta), eta) if is_direct else self.loss(y, eta)) / -dispersion

    def log_arrangements(self, y: Array, trials: Array) -> Array:
        return log_multinomial(np.array([y, 1 - y]) * trials)

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        trials = np.maximum(np.rint(1 / dispersion), 1)
        successes = whole_part(y * trials)
        below = special.betaincc(successes + 1, trials - successes, self.mean(eta))
        return np.where(successes < 0, 0, np.where(successes < trials, below, 1))

    def quantile(self, score: Array, mean: Array, dispersion: Array) -> Array:
        from scipy.stats import binom

        trials = np.clip(np.rint(1 / dispersion), 1, _MANY_EVENTS**1.5)
        shares: Array = binom.ppf(_probability(score), trials, mean) / trials
        return shares

    def drawn(self, generator: np.random.Generator, mean: Array, size: Array) -> Array:
        trials = whole_trials(size)
        return generator.binomial(trials, mean) / trials


@dataclass(frozen=True)
class Positive(RowFamily):
    scale = "log"
    links = ("log", "identity", "inverse")
    convex_links: ClassVar[tuple[str, ...]] = ("log",)

    @staticmethod
    def invalid(y: Array, trials: Array | None) -> BoolArray:
        return y < 0


def count_quantile(score: Array, mean: Array, exposure: Array, theta: float) -> Array:
    """Of a rate whose count over `exposure` is negative binomial."""
    from scipy.stats import nbinom

    count = np.clip(mean * exposure, 1e-100, _MANY_EVENTS)
    shape = np.minimum(theta * exposure, 1e9 * count)
    counts: Array = nbinom.ppf(_probability(score), shape, shape / (shape + count))
    return np.where(
        count < _MANY_EVENTS, counts / exposure, _gamma_quantile(score, mean, (1 / mean + 1 / theta) / exposure)
    )


@dataclass(frozen=True)
class PoissonFamily(Positive):
    name = "poisson"
    requirement = "A Poisson response cannot be negative. Correct it, or use family='gaussian'."
    canonical_scale = True

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        mean = np.exp(value)
        return Terms(mean - y * value, mean - y, mean, mean)

    def _log_information_slope(self, value: Array) -> float:
        return 1.0

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return densities.poisson_logpdf(y / dispersion, self.mean(eta) / dispersion)

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return np.where(y < 0, 0, special.pdtr(whole_part(y / dispersion), self.mean(eta) / dispersion))

    def survival(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return np.where(y < 0, 1, special.pdtrc(whole_part(y / dispersion), self.mean(eta) / dispersion))

    def quantile(self, score: Array, mean: Array, dispersion: Array) -> Array:
        return count_quantile(score, mean, 1 / dispersion, np.inf)

    def drawn(self, generator: np.random.Generator, mean: Array, size: Array) -> Array:
        return drawn_rate(generator, mean, size)


@dataclass(frozen=True)
class Amount(Positive):
    """A continuous response above 0."""

    has_dispersion = True

    @property
    def can_escape(self) -> bool:
        return False

    @staticmethod
    def invalid(y: Array, trials: Array | None) -> BoolArray:
        return y <= 0


@dataclass(frozen=True)
class GammaFamily(Amount):
    name = "gamma"
    requirement = "A gamma response must be above 0. For exact zeros add hurdle='~ 1', or use family='tweedie'."

    @property
    def variance_power(self) -> float:
        return 2.0

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        ratio = y * np.exp(-value)
        return Terms(ratio + value, 1 - ratio, np.ones(len(y)), ratio)

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return densities.gamma_logpdf(y, 1 / dispersion, 1 / (dispersion * self.mean(eta)))

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return np.asarray(special.gammainc(1 / dispersion, np.maximum(y, 0) / (dispersion * self.mean(eta))))

    def survival(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return np.asarray(special.gammaincc(1 / dispersion, np.maximum(y, 0) / (dispersion * self.mean(eta))))

    def quantile(self, score: Array, mean: Array, dispersion: Array) -> Array:
        return _gamma_quantile(score, mean, dispersion)


@dataclass(frozen=True)
class InverseGaussian(Amount):
    """Variance dispersion · mean³."""

    name = "inverse_gaussian"
    convex_links = ()
    requirement = (
        "An inverse gaussian response must be above 0. For exact zeros add hurdle='~ 1', or use family='tweedie'."
    )

    @property
    def variance_power(self) -> float:
        return 3.0

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        inverse = np.exp(-value)
        excess = y * inverse - 1
        return Terms(excess * excess / (2 * y), -excess * inverse, inverse, (2 * excess + 1) * inverse)

    def _log_information_slope(self, value: Array) -> float:
        return -1.0

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return inverse_gaussian_logpdf(y, self.mean(eta), dispersion)

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return inverse_gaussian_cdf(y, self.mean(eta), dispersion)

    def quantile(self, score: Array, mean: Array, dispersion: Array) -> Array:
        return inverse_gaussian_quantile(_probability(score), mean, dispersion)


@dataclass(frozen=True)
class Tweedie(Positive):
    """Variance dispersion · mean**power, for a power between 1 and 2."""

    power: float

    name = "tweedie"
    options = ("power",)
    requirement = "A Tweedie response cannot be negative. Correct it, or use family='gaussian'."
    has_dispersion = True

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> RowFamily:
        if not 1 < checked_positive("power", power := 1.5 if options["power"] is None else options["power"]) < 2:
            raise InputError(
                f"The tweedie family needs a power between 1 and 2, such as power=1.5; got {power!r}. "
                "Powers 0, 1 and 2 are the gaussian, poisson and gamma families."
            )
        return cls(link, float(power))

    @property
    def held(self) -> Mapping[str, float]:
        return {"power": self.power}

    def is_at_limit(self, name: str) -> bool:
        return self.power in POWERS

    @property
    def limit_note(self) -> str:  # type: ignore[override]
        other = "'quasipoisson'" if self.power == POWERS[0] else "'gamma'"
        return (
            f"The likelihood still rises as the power nears {self.power:.0f}, so it is held at {self.power}. "
            f"The data say little about it, or family={other} suits them better."
        )

    @property
    def variance_power(self) -> float:
        return self.power

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        rise, fall = 2 - self.power, self.power - 1
        expected, seen = np.exp(rise * value), y * np.exp(np.minimum(-fall * value, 600))  # 0 · inf is NaN
        return Terms(expected / rise + seen / fall, expected - seen, expected, rise * expected + fall * seen)

    def _log_information_slope(self, value: Array) -> float:
        return 2 - self.power

    def is_discrete(self, y: Array) -> BoolArray:
        return y <= 0

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return tweedie_logpdf(y, self.mean(eta), dispersion, self.power)

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        mean = self.mean(eta)
        spread = dispersion * mean ** (self.power - 2)
        found, few = special.gammainc(1 / spread, np.maximum(y, 0) / (spread * mean)), spread > 1 / _MANY_EVENTS
        found[few] = tweedie_cdf(y[few], *self._among(few, mean, dispersion))
        return np.asarray(found)

    def quantile(self, score: Array, mean: Array, dispersion: Array) -> Array:
        spread = dispersion * mean ** (self.power - 2)
        quantiles, few = _gamma_quantile(score, mean, spread), spread > 1 / _MANY_EVENTS
        quantiles[few] = tweedie_quantile(_probability(score[few]), *self._among(few, mean, dispersion))
        return quantiles

    def _among(self, rows: BoolArray, mean: Array, dispersion: Array | float) -> list[Array]:
        return [np.broadcast_to(each, rows.shape)[rows] for each in (mean, dispersion, self.power)]
