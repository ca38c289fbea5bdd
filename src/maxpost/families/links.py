"""Links, as maps from the linear predictor to the scale on which a family writes its loss.

The scales are the mean, its logarithm and its logit. A link reaches one, and conversions do the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from maxpost.arrays import Array

Scale = Literal["mean", "log", "logit"]

# Beyond this normal score, the hazard's excess over it is lost in their rounding, and is its inverse.
_FAR_SCORE = 1e4


class Jet(NamedTuple):
    """A function's values and first two derivatives."""

    value: Array
    first: Array
    second: Array

    def then(self, outer: Callable[[Array], "Jet"]) -> "Jet":
        value, first, second = outer(self.value)
        return Jet(value, first * self.first, second * self.first**2 + first * self.second)


def _exp(x: Array) -> Jet:
    value = np.exp(x)
    return Jet(value, value, value)


def _log(x: Array) -> Jet:
    inverse = 1 / x
    return Jet(np.where(x > 0, np.log(x), np.nan), inverse, -(inverse**2))


def _reciprocal(x: Array) -> Jet:
    value = 1 / x
    return Jet(value, -(value**2), 2 * value**3)


def _expit(x: Array) -> Jet:
    value, rest = special.expit(x), special.expit(-x)
    return Jet(value, value * rest, value * rest * (rest - value))


def _logit_of_log(log_mean: Array) -> Jet:
    rest = np.where(log_mean < 0, -np.expm1(log_mean), np.nan)
    return Jet(log_mean - np.log(rest), 1 / rest, (1 - rest) / rest**2)


def _logit_of_probit(eta: Array) -> Jet:
    """From the smaller tail alone, by way of its hazard."""
    distance = np.abs(eta)
    mills = special.erfcx(distance / np.sqrt(2)) / 2
    log_tail = np.log(mills) - distance * distance / 2
    tail, hazard = np.exp(log_tail), 1 / (np.sqrt(2 * np.pi) * mills)
    first, sign = hazard / (1 - tail), np.sign(eta)
    excess = np.where(distance < _FAR_SCORE, hazard - distance, 1 / np.maximum(distance, 1))
    return Jet(sign * (np.log1p(-tail) - log_tail), first, sign * first * (excess - first * tail))


def _logit_of_cloglog(eta: Array) -> Jet:
    hazard = np.exp(np.minimum(eta, 300))  # its square must not overflow
    first = 1 / special.exprel(-hazard)
    return Jet(hazard + eta - np.log(first), first, first * (1 + (hazard - first)))


_CONVERSIONS: dict[tuple[Scale, Scale], tuple[Callable[[Array], Jet], ...]] = {
    ("log", "mean"): (_exp,),
    ("logit", "mean"): (_expit,),
    ("mean", "log"): (_log,),
    ("log", "logit"): (_logit_of_log,),
    ("mean", "logit"): (_log, _logit_of_log),
}
_MEAN_OF: dict[Scale, Callable[[Array], Array]] = {"mean": np.asarray, "log": np.exp, "logit": special.expit}


@dataclass(frozen=True)
class Link:
    """`reach` takes the predictor to `scale`; None where the predictor is on that scale already.

    `to_zero` and `to_one` are the ways, −1 or +1, in which the predictor runs to infinity as the mean
    tends to 0 and to 1; 0 where it does not.
    """

    name: str
    scale: Scale
    reach: Callable[[Array], Jet] | None
    of_mean: Callable[[Array], Array]
    to_zero: int = -1
    to_one: int = 0

    def __reduce__(self) -> tuple[Callable[[str], "Link"], tuple[str]]:
        return _named, (self.name,)

    def is_direct(self, scale: Scale) -> bool:
        return self.reach is None and scale == self.scale

    def jet(self, eta: Array, scale: Scale) -> Jet:
        """The mean on a scale. NaN where it has left that scale's range."""
        if self.is_direct(scale):
            return Jet(eta, np.ones_like(eta), np.zeros_like(eta))
        first, *others = ([self.reach] if self.reach else []) + list(_CONVERSIONS.get((self.scale, scale), ()))
        jet = first(eta)
        for conversion in others:
            jet = jet.then(conversion)
        return jet

    def mean(self, eta: Array) -> Array:
        return _MEAN_OF[self.scale](eta if self.reach is None else self.reach(eta).value)


LINKS = {
    link.name: link
    for link in (
        Link("identity", "mean", None, np.asarray, to_zero=0),
        Link("inverse", "mean", _reciprocal, np.reciprocal, to_zero=1),
        Link("log", "log", None, np.log),
        Link("logit", "logit", None, special.logit, to_one=1),
        Link("probit", "logit", _logit_of_probit, special.ndtri, to_one=1),
        Link("cloglog", "logit", _logit_of_cloglog, lambda mean: np.log(-np.log1p(-mean)), to_one=1),
    )
}


def _one_to_two(eta: Array) -> Jet:
    value, first, second = _expit(eta)
    return Jet(1 + value, first, second)


POWER_LINK = Link("shifted_logit", "mean", _one_to_two, lambda power: special.logit(power - 1), to_zero=0)
"""For Tweedie's power, which lies between 1 and 2."""


def _named(name: str) -> Link:
    return POWER_LINK if name == POWER_LINK.name else LINKS[name]
