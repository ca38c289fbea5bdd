"""Each law as a component: coordinates without bounds, and the log-density's derivatives in them.

A parameter whose range ends in a simpler law, as at an infinite df or a mean count of 0, is a function of a
coordinate's square. That end is then the ordinary point 0, which Newton's method reaches like any other.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma, logit, polygamma

from maxpost.arrays import Array
from maxpost.laws.densities import (
    beta_logpdf,
    gamma_log_peak,
    gamma_log_peak_derivatives,
    negative_binomial_logpdf,
    negative_binomial_theta_derivatives,
    poisson_logpdf,
)
from maxpost.laws.shapes import GUMBEL_MAX, GUMBEL_MIN, LAPLACE, LOGISTIC, NORMAL, Expansion, Shape, StudentShape

AT_LIMIT = 1e-12
"""The coordinate that stands for 0, where the parameter would be infinite."""
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
_TYPICAL_DF = 4.0


class Terms(NamedTuple):
    """A log-density, its slope in each coordinate, and its second derivatives as the rows of a lower triangle."""

    logpdf: Array
    slopes: list[Any]
    bends: list[list[Any]]


class Form(ABC):
    """Each method takes the coordinates or parameters as separate arrays, which broadcast against the values.

    Attributes:
        spread: Which coordinate is the logarithm of a spread; None for counts.
        folded: The coordinates whose squares count.
        peak: The greatest density at a spread of 1.
        corner: Whether the first coordinate is a location at which the density has a "kink" or an "edge".
    """

    spread: int | None = 1
    folded: tuple[int, ...] = ()
    peak = _NORMAL_PEAK
    corner = ""

    def scaled(self, x: Array) -> Array:
        """The scale on which components look most alike, and starts are made."""
        return x

    def stretch(self, x: Array) -> Any:
        """The slope in x of the scale on which the spread is measured."""
        return 1.0

    @abstractmethod
    def start(self, mean: Array, sd: Array, least: Array) -> list[Any]:
        """From the moments of some scaled values."""

    @abstractmethod
    def terms(self, x: Array, *at: Array) -> Terms: ...

    @abstractmethod
    def units(self, *at: Array) -> list[Any]:
        """A large step in each coordinate."""

    @abstractmethod
    def named(self, *at: Array) -> list[Any]:
        """The law's own parameters. It also takes complex numbers, which give its slopes."""

    @abstractmethod
    def from_named(self, *values: Array) -> list[Any]: ...

    def is_bounded(self, *at: Array) -> Any:
        """Whether the density is."""
        return True


def _located(z: Array, scale: Array, density: Expansion) -> Terms:
    """In the location and the log of the scale, from the standard law's expansion."""
    logpdf, first, second = density
    mixed = first + z * second
    return Terms(
        logpdf - np.log(scale), [first / -scale, -1 - z * first], [[second / scale**2], [mixed / scale, z * mixed]]
    )


def _with_shape(terms: Terms, z: Array, scale: Array, in_shape: Expansion) -> Terms:
    first, second, mixed = in_shape
    return Terms(terms.logpdf, [*terms.slopes, first], [*terms.bends, [mixed / -scale, -z * mixed, second]])


def _at_zero(terms: Terms) -> Terms:
    """Without the location."""
    return Terms(terms.logpdf, terms.slopes[1:], [row[1:] for row in terms.bends[1:]])


def _from_reciprocal(value: Array, fold: Array, unit: float, expansion: Expansion) -> Expansion:
    """Two derivatives and a mixed one in a value, as those in the fold, where value = unit / sinh² fold."""
    slope, bend = -2 * value / np.tanh(fold), value * (4 + 6 * value / unit)
    return expansion[0] * slope, expansion[1] * slope**2 + expansion[0] * bend, expansion[2] * slope


def _reciprocal(fold: Array, unit: float) -> Array:
    return np.where(np.abs(fold.real) <= AT_LIMIT, np.inf, unit / np.sinh(fold) ** 2)


def _square(fold: Array) -> Array:
    return np.where(np.abs(fold.real) <= AT_LIMIT, 0, fold * fold)


@dataclass(frozen=True)
class Located(Form):
    """A standard shape, moved and stretched, in x or in its logarithm."""

    shape: Shape
    in_logs: bool = False

    def __post_init__(self) -> None:
        vars(self).update(peak=float(np.exp(self.shape.density(np.zeros(1))[0][0])))

    def scaled(self, x: Array) -> Array:
        return np.log(x) if self.in_logs else x

    def stretch(self, x: Array) -> Any:
        return 1 / x if self.in_logs else 1.0

    def start(self, mean: Array, sd: Array, least: Array) -> list[Any]:
        scale = sd / math.sqrt(self.shape.variance)
        return [mean - scale * self.shape.mean, np.log(scale)]

    def terms(self, x: Array, *at: Array) -> Terms:
        y, scale = self.scaled(x), np.exp(at[1])
        terms = _located(z := (y - at[0]) / scale, scale, self.shape.density(z))
        return terms._replace(logpdf=terms.logpdf - y) if self.in_logs else terms

    def units(self, *at: Array) -> list[Any]:
        return [np.exp(at[1]), 1.0]

    def named(self, *at: Array) -> list[Any]:
        return [at[0], np.exp(at[1])]

    def from_named(self, *values: Array) -> list[Any]:
        return [values[0], np.log(values[1])]


class PowerOfScaled(Located):
    """Weibull's law and the log-logistic: `shape` and `scale`."""

    def named(self, *at: Array) -> list[Any]:
        return [np.exp(-at[1]), np.exp(at[0])]

    def from_named(self, *values: Array) -> list[Any]:
        return [np.log(values[1]), -np.log(values[0])]


class LaplaceForm(Located):
    corner = "kink"

    def terms(self, x: Array, *at: Array) -> Terms:
        terms = super().terms(x, *at)
        terms.bends[0][0] = -np.exp(-2 * at[1])  # all of it lies in the kink, so its expectation stands in
        return terms


class StudentForm(Located):
    folded = (2,)

    def start(self, mean: Array, sd: Array, least: Array) -> list[Any]:
        return [mean, np.log(0.8 * sd), 0.7]

    def terms(self, x: Array, *at: Array) -> Terms:
        scale, df = np.exp(at[1]), _TYPICAL_DF / np.sinh(at[2]) ** 2
        shape: Any = df
        density, in_df = StudentShape(shape).density_and_df_derivatives(z := (x - at[0]) / scale)
        return _with_shape(_located(z, scale, density), z, scale, _from_reciprocal(df, at[2], _TYPICAL_DF, in_df))

    def units(self, *at: Array) -> list[Any]:
        return [np.exp(at[1]), 1.0, 0.7]

    def named(self, *at: Array) -> list[Any]:
        return [_reciprocal(at[2], _TYPICAL_DF), at[0], np.exp(at[1])]

    def from_named(self, *values: Array) -> list[Any]:
        return [values[1], np.log(values[2]), np.arcsinh(np.sqrt(_TYPICAL_DF / values[0]))]


def _exponential(z: Array, scale: Array) -> Terms:
    return _located(z, scale, (np.where(z < 0, -np.inf, -z), np.full(z.shape, -1.0), np.zeros(z.shape)))


class ExponentialForm(Form):
    spread, peak = 0, 1.0

    def scaled(self, x: Array) -> Array:
        return np.sqrt(np.sqrt(x))  # which is nearly normal

    def start(self, mean: Array, sd: Array, least: Array) -> list[Any]:
        return [2 * np.log(mean**2 + 3 * sd**2)]

    def terms(self, x: Array, *at: Array) -> Terms:
        return _at_zero(_exponential(x / np.exp(at[0]), np.exp(at[0])))

    def units(self, *at: Array) -> list[Any]:
        return [1.0]

    def named(self, *at: Array) -> list[Any]:
        return [np.exp(-at[0])]

    def from_named(self, *values: Array) -> list[Any]:
        return [-np.log(values[0])]


class GammaForm(Located):
    """The logarithms of the mean and of the coefficient of variation."""

    def start(self, mean: Array, sd: Array, least: Array) -> list[Any]:
        shape = (1 + np.sqrt(1 + 4 * sd**2)) / (2 * sd**2)  # the variance of log x is about 1/shape + 1/shape²
        return [mean + gamma_log_peak_derivatives(shape)[0], -np.log(shape) / 2]

    def terms(self, x: Array, *at: Array) -> Terms:
        shape, y = np.exp(-2 * at[1]), np.log(x)
        excess = np.expm1(ratio := y - at[0])
        fall, (first, second) = shape * (ratio - excess), gamma_log_peak_derivatives(shape)
        in_mean, in_spread = shape * excess, -2 * (fall + shape * first)
        bends = [[-in_mean - shape], [-2 * in_mean, 4 * shape**2 * second - 2 * in_spread]]
        return Terms(fall + gamma_log_peak(shape) - y, [in_mean, in_spread], bends)

    def named(self, *at: Array) -> list[Any]:
        return [np.exp(-2 * at[1]), np.exp(-2 * at[1] - at[0])]

    def from_named(self, *values: Array) -> list[Any]:
        return [np.log(values[0] / values[1]), -np.log(values[0]) / 2]


class BetaForm(Form):
    """The logit of the mean, and the logarithm of 1/√(a + b), which is the spread of an arcsine."""

    def scaled(self, x: Array) -> Array:
        return np.asarray(logit(x))

    def stretch(self, x: Array) -> Any:
        return 1 / np.sqrt(x * (1 - x))

    def start(self, mean: Array, sd: Array, least: Array) -> list[Any]:
        a, b = (0.5 + (1 + np.exp(side * mean)) / sd**2 for side in (1, -1))
        return self.from_named(a, b)

    def terms(self, x: Array, *at: Array) -> Terms:
        a, b = self.named(*at)
        total, moved = a + b, a * b / (a + b)
        in_a, in_b = np.log(x) + (digamma(total) - digamma(a)), np.log1p(-x) + (digamma(total) - digamma(b))
        of_a, of_b, of_total = (polygamma(1, each) for each in (a, b, total))
        in_mean, in_spread = moved * (in_a - in_b), -2 * (a * in_a + b * in_b)
        mixed = 2 * moved * (a * of_a - b * of_b) - 2 * in_mean
        bends = [
            [(b - a) / total * in_mean - moved**2 * (of_a + of_b)],
            [mixed, 4 * (total**2 * of_total - a**2 * of_a - b**2 * of_b) - 2 * in_spread],
        ]
        return Terms(beta_logpdf(x, a, b), [in_mean, in_spread], bends)

    def units(self, *at: Array) -> list[Any]:
        return [np.minimum(2 * np.exp(at[1]) * np.cosh(at[0] / 2), 2), 1.0]

    def named(self, *at: Array) -> list[Any]:
        return [np.exp(-2 * at[1]) / (1 + np.exp(side * at[0])) for side in (-1, 1)]

    def from_named(self, *values: Array) -> list[Any]:
        return [np.log(values[0] / values[1]), -np.log(values[0] + values[1]) / 2]


class PoissonForm(Form):
    """The root of the mean."""

    spread = None
    folded: tuple[int, ...] = (0,)

    def scaled(self, x: Array) -> Array:
        return np.sqrt(x)

    def start(self, mean: Array, sd: Array, least: Array) -> list[Any]:
        return [np.sqrt(mean**2 + sd**2 + 0.01)]

    def terms(self, x: Array, *at: Array) -> Terms:
        [root] = at
        return Terms(poisson_logpdf(x, root**2), [2 * (x / root - root)], [[-2 * (x / root**2 + 1)]])

    def units(self, *at: Array) -> list[Any]:
        return [np.maximum(np.abs(at[0]) / 4, 0.5)]

    def named(self, *at: Array) -> list[Any]:
        return [_square(at[0])]

    def from_named(self, *values: Array) -> list[Any]:
        return [np.sqrt(values[0])]


class NegativeBinomialForm(PoissonForm):
    folded = (0, 1)

    def start(self, mean: Array, sd: Array, least: Array) -> list[Any]:
        [root] = super().start(mean, sd, least)
        return [root, np.arcsinh(np.sqrt(np.maximum(4 * sd**2 - 1, 0.3)) / np.hypot(root, 1))]

    def terms(self, x: Array, *at: Array) -> Terms:
        root, mean, theta = at[0], at[0] ** 2, 1 / np.sinh(at[1]) ** 2
        excess, share = x - mean, theta / (theta + mean)
        in_theta = (*negative_binomial_theta_derivatives(x, theta, mean), 2 * root * excess / (theta + mean) ** 2)
        first, second, mixed = _from_reciprocal(theta, at[1], 1.0, in_theta)
        in_root = 2 * share * excess / root
        bend = -2 * share * (x / mean + 1 + 2 * excess / (theta + mean))
        return Terms(negative_binomial_logpdf(x, theta, mean), [in_root, first], [[bend], [mixed, second]])

    def units(self, *at: Array) -> list[Any]:
        return [*super().units(*at), np.maximum(np.abs(np.tanh(at[1])), 1 / np.hypot(at[0], 1))]

    def named(self, *at: Array) -> list[Any]:
        return [_reciprocal(at[1], 1.0), _square(at[0])]

    def from_named(self, *values: Array) -> list[Any]:
        return [np.sqrt(values[1]), np.arcsinh(1 / np.sqrt(values[0]))]


FORMS: dict[str, Form] = {
    "lognormal": Located(NORMAL, in_logs=True),
    "logistic": Located(LOGISTIC),
    "gumbel": Located(GUMBEL_MAX),
    "laplace": LaplaceForm(LAPLACE),
    "student_t": StudentForm(NORMAL),
    "weibull": PowerOfScaled(GUMBEL_MIN, in_logs=True),
    "loglogistic": PowerOfScaled(LOGISTIC, in_logs=True),
    "exponential": ExponentialForm(),
    "gamma": GammaForm(NORMAL, in_logs=True),
    "beta": BetaForm(),
    "poisson": PoissonForm(),
    "negative_binomial": NegativeBinomialForm(),
}
