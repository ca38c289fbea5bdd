"""A family with a dispersion, as a law in which that is a predictor too (Smyth 1989)."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.families.base import DIFFERENCE_STEP, Ends, LinearPredictor, RowFamily, Terms, constant
from maxpost.families.joint import JointFamily, delegated, through_links
from maxpost.families.links import POWER_LINK, Jet
from maxpost.laws import densities
from maxpost.laws.tweedie import tweedie_deviance, tweedie_floor


@dataclass(frozen=True)
class Dispersed(JointFamily):
    """The loss is half the deviance over the dispersion, plus what a perfect fit would still lose.

    Where the dispersion is the variance itself, the predictor is the logarithm of its root, `sigma`.
    """

    base: RowFamily
    precision: Array | float = field(default=1.0, compare=False)
    last_floor: list[Any] | None = field(default=None, kw_only=True, compare=False, repr=False)
    """In one block, Tweedie's series and what it was summed for. An integral over the mean asks for it many times."""

    name, scale, links, requirement, invalid = map(delegated, ("name", "scale", "links", "requirement", "invalid"))
    has_precision = True

    @classmethod
    def around(cls, base: RowFamily) -> Self:
        spread = constant("dispersion" if base.variance_power else "sigma")
        return cls(base.link, (*base.predictors, spread), base, fixed=tuple(base.held.items()))

    def freed(self, name: str) -> "FreePower":
        start = self.start and (*self.start, float(POWER_LINK.of_mean(np.array(self.held[name]))))
        return FreePower(self.link, (*self.parameters, LinearPredictor(name, POWER_LINK, ())), self.base, start=start)

    def given(self, strength: Array | None, ends: Ends | None = None) -> Self:
        return replace(self, precision=self.precision if strength is None else strength, last_floor=[])

    def is_discrete(self, y: Array) -> bool | BoolArray:
        return self.base.is_discrete(y)

    @property
    def has_information(self) -> bool:  # type: ignore[override]
        """Tweedie's in the dispersion has no formula."""
        return self.base.variance_power in (0, 2, 3)

    def information(self, eta: Array) -> Array:
        """The mean and the dispersion are orthogonal, and the deviance is expected to balance the floor's slope."""
        mean, dispersion, information = self.mean(eta), self._dispersion(eta), np.zeros((2, *eta.shape))
        information[0, 0] = self.base.terms(mean, eta[0]).expected / dispersion
        _, first, second = self._perfect_fit(mean, dispersion / self.precision) / self.precision
        information[1, 1] = self._power**2 * (first + second)
        return information

    @property
    def _power(self) -> int:
        return 2 if self.scale == "mean" else 1

    def _dispersion(self, eta: Array) -> Array:
        return np.asarray(np.exp(self._power * eta[1]))

    def _exact_terms(self, y: Array, eta: Array) -> Terms:
        return self._above_floor(y, eta, self._perfect_fit(y, self._dispersion(eta) / self.precision))

    def _above_floor(self, y: Array, eta: Array, perfect_fit: Array) -> Terms:
        loss, slope, _, curvature = self.base.terms(y, eta[0])
        dispersion, power = self._dispersion(eta), self._power
        deviance = (loss - self._least_loss(y)) / dispersion
        floor, first, second = perfect_fit / self.precision
        slope, cross = slope / dispersion, -power * slope / dispersion
        slopes = np.array([slope, power * (first - deviance)])
        curvatures = np.array([[curvature / dispersion, cross], [cross, power**2 * (second + deviance)]])
        return Terms(deviance + floor, slopes, curvatures, curvatures)

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        raise NotImplementedError("The base family applies the link.")

    def _least_loss(self, y: Array) -> Array | float:
        """The base family's, which it has where the mean is the response."""
        if self.scale == "mean":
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
        return self._floor(y, np.log(dispersion), self.base.variance_power)[:3]

    def _floor(self, y: Array, log_dispersion: Array, power: Array | float) -> Array:
        given, last = (y, log_dispersion, power), list(self.last_floor or ())
        if last and all(map(np.array_equal, given, last)):
            return np.asarray(last[-1])
        found = tweedie_floor(*given)
        if self.last_floor is not None:
            self.last_floor[:] = *given, found
        return found

    def steps(self, y: Array, eta: Array) -> Array:
        steps = np.full(eta.shape, DIFFERENCE_STEP)
        is_normal = self.link.is_direct("mean") and self.scale == "mean"
        steps[0] = steps[0] * np.exp(eta[1]) if is_normal else self.base.steps(y, eta[0])
        return steps

    def _start(self, y: Array, weights: Array, offset: Array) -> Array:
        mean = np.array(np.average(y, weights=weights))
        first = np.nan_to_num(self.link.of_mean(mean), posinf=0, neginf=0) - np.average(offset, weights=weights)
        halves = self.base.loss(y, first + offset) - self._least_loss(y)
        dispersion = 2 * np.average(halves, weights=weights)
        return np.array([first, np.log(dispersion if 0 < dispersion < np.inf else 1) / self._power])

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return self.base.log_probability(y, eta[0], dispersion * self._dispersion(eta))

    def variance(self, eta: Array, dispersion: Array | float) -> Array:
        return self.base.variance(eta[0], dispersion * self._dispersion(eta))

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return self.base.cdf(y, eta[0], dispersion * self._dispersion(eta))

    def survival(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return self.base.survival(y, eta[0], dispersion * self._dispersion(eta))

    def outcome_at(self, score: Array, eta: Array) -> Array:
        return self.base.quantile(score, self.mean(eta), self._dispersion(eta) / self.precision)


@dataclass(frozen=True)
class FreePower(Dispersed):
    """Tweedie's law, with its power as the last predictor."""

    def with_held(self, **values: float) -> RowFamily:
        base, fixed = self.base.with_held(**values), tuple(values.items())
        return Dispersed(self.link, self.parameters[:2], base, self.precision, fixed=fixed, start=self.start[:2])

    def _by_row(self, eta: Array) -> Dispersed:
        """With each row's power held."""
        return self._held_at(POWER_LINK.mean(self._parameter(eta, 2)))

    def _held_at(self, power: Any) -> Dispersed:
        return Dispersed(self.link, self.parameters[:2], replace(self.base, power=power), self.precision)  # type: ignore[call-arg]

    def terms_in_power(self, y: Array, eta: Array, power: Array | float) -> Terms:
        """With the derivatives in the power itself, and not in its predictor."""
        inverse, log_mean = np.exp(-eta[1]), self.link.jet(eta[0], "log").value
        floor = self._floor(y, eta[1] - np.log(self.precision), power)
        loss, slope, _, among = self._held_at(power)._above_floor(y, eta, floor[:3])
        _, first, second = tweedie_deviance(y, log_mean, power, 2) * inverse
        own, mixed, bend = floor[3:] / self.precision
        curvature = np.empty((3, 3, len(y)))
        curvature[:2, :2] = among
        curvature[2] = curvature[:, 2] = -log_mean * slope[0], mixed - first, bend + second
        return Terms(loss, np.vstack([slope, own + first]), curvature, curvature)

    def _exact_terms(self, y: Array, eta: Array) -> Terms:
        power, first, second = POWER_LINK.jet(self._parameter(eta, 2), "mean")
        terms = self.terms_in_power(y, eta, power)
        return through_links(terms, {2: Jet(power, first, second)})

    def _start(self, y: Array, weights: Array, offset: Array) -> Array:
        return np.append(super()._start(y, weights, offset), POWER_LINK.of_mean(np.array(self.base.variance_power)))

    def log_probability(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return self._by_row(eta).log_probability(y, eta, dispersion)

    def variance(self, eta: Array, dispersion: Array | float) -> Array:
        return self._by_row(eta).variance(eta, dispersion)

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return self._by_row(eta).cdf(y, eta, dispersion)

    def outcome_at(self, score: Array, eta: Array) -> Array:
        return self._by_row(eta).outcome_at(score, eta)
