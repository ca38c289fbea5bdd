"""Measurements with heavy tails: y = mean + sigma·t, with the degrees of freedom held or as a predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from scipy import special

from maxpost.arrays import Array, checked_positive
from maxpost.families.base import DIFFERENCE_STEP, Ends, LinearPredictor, RowFamily, Terms, constant
from maxpost.families.joint import JointFamily
from maxpost.families.links import Link
from maxpost.laws.shapes import StudentShape, student

ON_THE_PLANE = 1e-12
"""Of the responses' size: a smaller residual is rounding."""

_TRIAL_DFS = np.array([0.3, 1, 3, 10, 30, 100, 1e3, 1e4, 1e6, 1e9])
_FIRST_DFS = (1.0, 4.0)
_NEARLY_ALL = 0.999


@dataclass(frozen=True)
class StudentFamily(JointFamily):
    """A row's `precision` divides its sigma², so it changes more than its weight."""

    precision: Array | float = field(default=1.0, compare=False)

    name = "student_t"
    scale = "mean"
    links = ("identity", "log", "inverse")
    options = ("df",)
    limits = MappingProxyType({"df": np.inf})
    limit_note = "The residuals' tails are no heavier than normal, so df is infinite and this is the normal fit."
    has_whole_loss = has_precision = has_information = has_modes = True

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> RowFamily:
        df = np.inf if (df := options["df"]) is None or df == np.inf else checked_positive("df", df)
        return cls(link, (LinearPredictor("mean", link), constant("sigma"))).with_held(df=df)

    def trial_values(self, name: str, mean: Array) -> Array:
        return _TRIAL_DFS

    def given(self, strength: Array | None, ends: Ends | None = None) -> Self:
        return self if strength is None else replace(self, precision=strength)

    def is_discrete(self, y: Array) -> bool:
        return False

    @property
    def curvature_variation(self) -> float:
        """The variance of a row's curvature in the mean, over its squared mean, where df is held."""
        one, two, three, four = np.cumprod(1 - 1 / (self.held.get("df", np.inf) + np.arange(1, 8, 2)))
        return float((4 * four - 4 * three + two) / (2 * two - one) ** 2 - 1)

    def _df(self, eta: Array) -> Any:
        return self.held["df"] if "df" in self.held else np.exp(self._parameter(eta, 2))

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        log_sigma, df = self._parameter(value, 1) - np.log(self.precision) / 2, self._df(value)
        inverse = np.exp(-log_sigma)
        z = (y - value[0]) * inverse
        slope, curvature = np.empty(value.shape), np.empty((len(value), *value.shape))
        if "df" in self.held:
            logpdf, first, second = student(df).density(z)
        else:
            (logpdf, first, second), (in_df, twice_in_df, mixed) = StudentShape(df).density_and_df_derivatives(z)
            slope[2] = -df * in_df
            curvature[2, 2] = slope[2] - df * df * twice_in_df
            curvature[0, 2] = curvature[2, 0] = df * mixed * inverse
            curvature[1, 2] = curvature[2, 1] = df * mixed * z
        crossed = -(second * z + first)
        slope[0], slope[1] = first * inverse, first * z + 1
        curvature[0, 0], curvature[1, 1] = -second * inverse**2, crossed * z
        curvature[0, 1] = curvature[1, 0] = crossed * inverse
        if np.ndim(self.precision):  # the row's weight multiplies them again
            return Terms(
                (log_sigma - logpdf) / self.precision, slope / self.precision, *[curvature / self.precision] * 2
            )
        return Terms(log_sigma - logpdf, slope, curvature, curvature)

    def _information_on_scale(self, value: Array) -> Array:
        """Lange, Little and Taylor (1989)."""
        df, information = self._df(value), np.zeros((len(value), *value.shape))
        share = 1 / (df + 3)
        information[0, 0] = (1 - 2 * share) * np.exp(-2 * value[1])
        information[1, 1] = 2 * (1 - 3 * share) / self.precision
        if "df" not in self.held:
            information[1, 2] = information[2, 1] = -2 * df * share / (df + 1) / self.precision
            trigammas = special.polygamma(1, df / 2) - special.polygamma(1, (df + 1) / 2)
            information[2, 2] = (df * df * trigammas / 4 - df * (df + 5) * share / (df + 1) / 2) / self.precision
        return information

    def _start(self, y: Array, weights: Array, offset: Array) -> Array:
        """By medians, which a few wild rows do not move."""

        def median(values: Array) -> Array:
            return np.asarray(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))

        linked = self.link.of_mean(y if self.link.name == "identity" else np.where(y > 0, y, np.abs(y).mean() / 100))
        centre = np.nan_to_num(median(linked - offset), posinf=0, neginf=0)
        distances = np.abs(y - self.link.mean(centre + offset))
        sigma = median(distances) or np.average(distances, weights=weights) or 1.0
        if self.held.get("df") == np.inf:  # under the normal law, a far row would lose too much there
            sigma = np.sqrt(np.average(distances**2, weights=weights)) or 1.0
        df = max(_FIRST_DFS, key=lambda each: weights @ StudentShape(each).density(distances / sigma)[0])
        return np.array([centre, np.log(sigma), np.log(df)])[: len(self.parameters)]

    def steps(self, y: Array, eta: Array) -> Array:
        steps = np.full(eta.shape, DIFFERENCE_STEP)
        steps[0] *= self._sigma(eta) / np.abs(self.link.jet(eta[0], "mean").first)
        return steps

    def remedy_for_collapse(self, share: float) -> str:
        """The likelihood is bounded once df is over the odds of such a row."""
        if not 0 < share < _NEARLY_ALL:
            return "Use family='gaussian', which can be exact."
        enough = np.ceil(2 * share / (1 - share) - 1e-9)
        return f"State degrees of freedom that these rows cannot overcome, such as df={enough:g}."

    def variance(self, eta: Array, dispersion: Array | float) -> Array:
        return self._sigma(eta) ** 2 / np.maximum(1 - 2 / self._df(eta), 0)  # type: ignore[no-any-return]

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return np.asarray(special.stdtr(self._df(eta), self.standardised(y, eta)))

    def standardised(self, y: Array, eta: Array) -> Array:
        """The residuals, in sigmas."""
        return np.asarray((y - self.mean(eta)) / self._sigma(eta))

    def survival(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return self.cdf(2 * self.mean(eta) - y, eta, dispersion)

    def outcome_at(self, score: Array, eta: Array) -> Array:
        distance = -special.stdtrit(self._df(eta), special.ndtr(-np.abs(score)))
        return np.asarray(self.mean(eta) + np.sign(score) * distance * self._sigma(eta))

    def _sigma(self, eta: Array) -> Array:
        return np.asarray(np.exp(eta[1]) / np.sqrt(self.precision))
