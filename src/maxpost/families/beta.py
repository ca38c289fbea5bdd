"""Proportions strictly between 0 and 1: the beta law with shapes mean·phi and (1 − mean)·phi."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from maxpost.arrays import Array, BoolArray
from maxpost.families.base import LinearPredictor, RowFamily, Terms, constant
from maxpost.families.joint import JointFamily
from maxpost.families.links import Link
from maxpost.laws.beta import beta_expansion, beta_information


@dataclass(frozen=True)
class BetaFamily(JointFamily):
    """The variance is mean·(1 − mean) / (1 + phi)."""

    name = "beta"
    scale = "logit"
    links = ("logit", "probit", "cloglog")
    requirement = (
        "A beta response lies strictly between 0 and 1. For proportions that reach 0 or 1 use family='quasibinomial'; "
        "for percentages, write I(y / 100). For zeros with a cause of their own, add hurdle='~ 1'."
    )
    has_whole_loss = has_information = has_modes = True

    @classmethod
    def stated(cls, link: Link, response: str, labels: Sequence[object], options: Mapping[str, Any]) -> RowFamily:
        return cls(link, (LinearPredictor("mean", link), constant("phi")))

    @staticmethod
    def invalid(y: Array, trials: Array | None) -> BoolArray:
        return (y <= 0) | (y >= 1)

    def is_discrete(self, y: Array) -> bool:
        return False

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        logpdf, slope, curvature = beta_expansion(y, value[0], self._parameter(value, 1))
        return Terms(-logpdf, -slope, *[-curvature] * 2)

    def _information_on_scale(self, value: Array) -> Array:
        return beta_information(value[0], self._parameter(value, 1))

    def _start(self, y: Array, weights: Array, offset: Array) -> Array:
        """By the first two moments."""
        own, shifted = self.link.of_mean(np.average([y, self.link.mean(offset)], axis=1, weights=weights))
        linked = own - shifted
        mean = self.link.mean(linked + offset)
        variance = np.average(np.square(y - mean), weights=weights)
        phi = np.average(mean * (1 - mean), weights=weights) / variance - 1
        return np.nan_to_num([linked, np.log(np.maximum(phi, 0.1))], posinf=0, neginf=0)

    def remedy_for_collapse(self, share: float) -> str:
        return "Use family='quasibinomial', which can be exact."

    def variance(self, eta: Array, dispersion: Array | float) -> Array:
        first, second = self._shapes(eta)
        return first * second / (first + second) ** 2 / (first + second + 1)

    def cdf(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return np.asarray(special.betainc(*self._shapes(eta), y.clip(0, 1)))

    def survival(self, y: Array, eta: Array, dispersion: Array | float) -> Array:
        return np.asarray(special.betainc(*self._shapes(eta)[::-1], 1 - y.clip(0, 1)))

    def outcome_at(self, score: Array, eta: Array) -> Array:
        return np.asarray(special.betaincinv(*self._shapes(eta), special.ndtr(score)))

    def _shapes(self, eta: Array) -> tuple[Array, Array]:
        logit, phi = self.link.jet(eta[0], "logit").value, np.exp(eta[1])
        return phi * special.expit(logit), phi * special.expit(-logit)
