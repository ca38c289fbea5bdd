"""Counts with variance mean + mean²/theta: with theta held, at its limit, and as a predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from scipy import special

from maxpost.arrays import Array, checked_positive
from maxpost.families.base import Ends, RowFamily, Terms, constant
from maxpost.families.joint import JointFamily
from maxpost.families.links import Link
from maxpost.families.scalar import PoissonFamily, Positive, count_quantile, drawn_rate, logistic_terms, whole_part
from maxpost.laws import densities

_TRIAL_THETAS = np.logspace(-3, 4, 8)
# A theta of this many times the mean adds nothing to a Poisson variance, and the slope there still has its sign.
_ALL_BUT_POISSON = 1e9
_LARGEST_LOG = 700.0
# Under this, 1 + u has lost two digits.
_NEARLY_MINUS_ONE = -0.99


@dataclass(frozen=True)
class _WithTheta(Positive):
    theta: float

    limits = MappingProxyType({"theta": np.inf})

    @property
    def held(self) -> Mapping[str, float]:
        return {"theta": self.theta}

    @property
    def held_spread(self) -> float:
        return 1 / self.theta

    def with_held(self, **values: float) -> RowFamily:
        return (NegativeBinomialFamily if values["theta"] < np.inf else PoissonLimit)(self.link, values["theta"])

    def freed(self, name: str) -> RowFamily:
        return FreeTheta(self.link, (*self.predictors, constant(name)))

    def trial_values(self, name: str, mean: Array) -> Array:
        return np.append(
            _TRIAL_THETAS * np.sqrt(1 + mean), np.array([_TRIAL_THETAS[-1], _ALL_BUT_POISSON]) * (1 + mean)
        )


@dataclass(frozen=True)
class PoissonLimit(_WithTheta, PoissonFamily):
    """The negative binomial at an infinite theta."""

    limit_note = "The counts are no more spread than Poisson, so theta is infinite and this is the Poisson fit."


@dataclass(frozen=True)
class NegativeBinomialFamily(_WithTheta):
    """For a finite theta."""

    name = "negative_binomial"
    options = ("theta",)
    requirement = "A negative binomial response cannot be negative. Correct it, or use family='gaussian'."

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> RowFamily:
        theta = np.inf if (theta := options["theta"]) is None or theta == np.inf else checked_positive("theta", theta)
        return cls(link, theta).with_held(theta=theta)

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        # The loss is that of y successes in y + theta trials, at odds mean / theta.
        trials, logit = y + self.theta, value - np.log(self.theta)
        loss, slope, curvature = logistic_terms(y / trials, logit)
        return Terms(trials * loss, trials * slope, self.theta / (1 + np.exp(-logit)), trials * curvature)

    def _log_information_slope(self, value: Array) -> Array:
        return 1 / (1 + np.exp(value) / self.theta)

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return densities.negative_binomial_logpdf(y / dispersion, self.theta / dispersion, self.mean(eta) / dispersion)

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return 1 - self.survival(y, eta, dispersion)

    def survival(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        mean = self.mean(eta).clip(0)
        theta = np.minimum(self.theta, _ALL_BUT_POISSON * (1 + mean))  # a row of `scale=` may be at its limit
        above = special.betainc(whole_part(y / dispersion) + 1, theta / dispersion, 1 / (1 + theta / mean))
        return np.where(y < 0, 1, np.where(y == np.inf, 0, above))

    def quantile(self, score: Array, mean: Array, dispersion: Array) -> Array:
        return count_quantile(score, mean, 1 / dispersion, self.theta)

    def drawn(self, generator: np.random.Generator, mean: Array, size: Array) -> Array:
        return drawn_rate(generator, generator.gamma(self.theta * size, mean / (self.theta * size)), size)


@dataclass(frozen=True)
class FreeTheta(JointFamily, Positive):
    """The loss is half the deviance, plus what a perfect fit would still lose at that theta. Neither is large
    where the counts or theta are.

    A row of precision 3 is the mean of three counts, so its `exposure` changes more than its weight.
    """

    exposure: Array | float = field(default=1.0, compare=False)

    name = NegativeBinomialFamily.name
    convex_links = Positive.convex_links
    has_precision = True
    limits = _WithTheta.limits

    def trial_values(self, name: str, mean: Array) -> Array:
        return self.with_held(theta=np.inf).trial_values(name, mean)

    def with_held(self, **values: float) -> RowFamily:
        return PoissonLimit(self.link, np.inf).with_held(**values)

    def given(self, strength: Array | None, ends: Ends | None = None) -> Self:
        return self if strength is None else replace(self, exposure=strength)

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        logit, theta = value[0] - value[1], np.exp(self._parameter(value, 1))
        odds = np.exp(np.minimum(logit, _LARGEST_LOG))
        rest = 1 / (1 + odds)
        share = odds * rest
        slope, curvature = np.empty(value.shape), np.empty((2, *value.shape))
        miss = np.subtract(theta * share, y * rest, out=slope[0])
        of_counts, of_theta = _log_ratio(y, theta, miss, logit), _log_ratio(theta, y, -miss, -logit)
        floor, first, second = self._perfect_fit(y, theta)
        trials = y + theta
        np.subtract(first, of_theta + miss, out=slope[1])
        curvature[0, 0] = trials * share * rest
        curvature[0, 1] = curvature[1, 0] = share * miss
        curvature[1, 1] = slope[1] + second - miss * miss / trials
        return Terms(floor - of_counts - of_theta, slope, curvature, curvature)

    def _perfect_fit(self, y: Array, theta: Array) -> Array:
        """The loss where the mean is y, less what has no theta, and theta and its square times its derivatives."""
        is_tabled = np.ndim(theta * self.exposure) == 0 and (most := y.max()) < len(y) - 1
        if is_tabled and ((codes := y.astype(np.intp)) == y).all():  # few are distinct
            return self._perfect_fit(np.arange(most + 1), theta).take(codes, axis=1)
        counts, shape = y * self.exposure, theta * self.exposure
        first, second = densities.negative_binomial_peak_derivatives(counts, shape)
        terms = [densities.negative_binomial_peak(counts, shape), shape * first, shape * shape * second]
        return np.asarray(np.array(terms) / -self.exposure)

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return self._by_row(eta).log_probability(y, eta[0], dispersion)

    def variance(self, eta: Array, dispersion: Array | float) -> Array:
        return np.asarray(dispersion * self.mean(eta) * (1 + self.mean(eta) * np.exp(-eta[1])))

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return self._by_row(eta).cdf(y, eta[0], dispersion)

    def survival(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return self._by_row(eta).survival(y, eta[0], dispersion)

    def outcome_at(self, score: Array, eta: Array) -> Array:
        return self._by_row(eta).outcome(score, eta[0], 1 / self.exposure)

    def _by_row(self, eta: Array) -> RowFamily:
        """With each row's theta held."""
        return NegativeBinomialFamily(self.link, np.exp(eta[1]))


def _log_ratio(own: Array, other: Array, excess: Array, logit: Array) -> Array:
    """own · log(fitted / own), where fitted = own + excess is the share expit(logit) of own + other."""
    ratio = np.divide(excess, own, out=np.zeros(len(excess)), where=own > 0)
    logs = np.log1p(ratio)
    if len(far := np.flatnonzero(ratio < _NEARLY_MINUS_ONE)):
        logs[far] = np.log1p((other / own)[far]) - np.logaddexp(0, -logit[far])
    logs *= own
    return logs
