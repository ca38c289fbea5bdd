"""The first two derivatives of a family's mean in its predictors. Arrays have rows on their last axis."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, polygamma

from maxpost.arrays import Array
from maxpost.families.base import RowFamily
from maxpost.families.censored import LogLogisticFamily, LogNormalFamily, WeibullFamily
from maxpost.families.links import LINKS, Jet, Link
from maxpost.families.ordinal import Ordinal
from maxpost.families.softmax import Softmax
from maxpost.families.zeros import Hurdle, WithZeros, has_zeros


class Slopes(NamedTuple):
    """Of the outputs, which are the classes' probabilities or the one mean.

    Attributes:
        value: Shape (outputs, rows).
        first: Shape (outputs, predictors, rows).
        second: How `first` changes along each direction, shape (directions, outputs, predictors, rows).
    """

    value: Array
    first: Array
    second: Array


class _Factor(NamedTuple):
    """A number for each row, with its gradient and its Hessian in the predictors."""

    value: Array
    first: Array
    second: Array

    @classmethod
    def of(cls, jet: Jet, place: int, count: int) -> "_Factor":
        """That depends on one predictor."""
        if count == 1:
            return cls(jet.value, jet.first[None], jet.second[None, None])
        first, second = np.zeros((count, len(jet.value))), np.zeros((count, count, len(jet.value)))
        first[place], second[place, place] = jet.first, jet.second
        return cls(jet.value, first, second)

    def times(self, other: "_Factor") -> "_Factor":
        cross = self.first[:, None] * other.first
        second = self.second * other.value + other.second * self.value + cross + cross.swapaxes(0, 1)
        return _Factor(self.value * other.value, self.first * other.value + other.first * self.value, second)

    def then(self, outer: Jet) -> "_Factor":
        second = outer.second * self.first[:, None] * self.first + outer.first * self.second
        return _Factor(outer.value, outer.first * self.first, second)

    def with_zero_part(self) -> "_Factor":
        """From the predictors of a base law to those of the law with zeros."""
        second = np.insert(np.insert(self.second, 1, 0, axis=0), 1, 0, axis=1)
        return _Factor(self.value, np.insert(self.first, 1, 0, axis=0), second)


@singledispatch
def mean_slopes(family: RowFamily, eta: Array, directions: Array) -> Slopes:
    """`eta` has the shape (predictors, rows), and `directions` (directions, predictors, rows or 1)."""
    value, first, second = _mean(family, eta)
    along = second[0] * directions if len(eta) == 1 else np.einsum("kln,dln->dkn", second, directions)
    return Slopes(value[None], first[None], along[:, None])


@mean_slopes.register
def _of_softmax(family: Softmax, eta: Array, directions: Array) -> Slopes:
    shares, own = family.mean(eta), slice(int(family.reference), None)
    changes = np.pad(directions, ((0, 0), (family.reference * 1, 0), (0, 0)))
    moves = shares * (changes - (shares * changes).sum(axis=1, keepdims=True))
    rests = np.eye(len(shares))[:, own, None] - shares[own]
    return Slopes(shares, shares[:, None] * rests, moves[:, :, None] * rests - shares[:, None] * moves[:, None, own])


@mean_slopes.register
def _of_ordinal(family: Ordinal, eta: Array, directions: Array) -> Slopes:
    _, densities, bends = family.link.jet(eta[1:] - eta[0], "mean")

    def by_class(at_cuts: Array) -> Array:
        """From the slopes of each P(y ≤ k) in its cut less η."""
        found, cuts = np.zeros((*at_cuts.shape[:-2], len(eta), *eta.shape)), np.arange(1, len(eta))
        found[..., cuts - 1, cuts, :], found[..., cuts, cuts, :] = at_cuts, -at_cuts
        found[..., 0, :] = -found.sum(axis=-2)
        return found

    return Slopes(family.mean(eta), by_class(densities), by_class(bends * (directions[:, 1:] - directions[:, :1])))


def mean_link(family: RowFamily) -> Link:
    """On whose scale the mean has no bounds. It is the family's own, where the mean is that of the first predictor."""
    if family.predicts_classes or (isinstance(family, WithZeros) and family.has_trials):
        return LINKS["logit"]
    return LINKS["log"] if family.couples_rows or isinstance(family, WithZeros) else family.link


@singledispatch
def _mean(family: RowFamily, eta: Array) -> _Factor:
    return _Factor.of(mean_link(family).jet(eta[0], "mean"), 0, len(eta))


@_mean.register
def _with_zeros(family: WithZeros, eta: Array) -> _Factor:
    share, slope, bend = LINKS["logit"].jet(-eta[1], "mean")
    mean = _mean(family.base, np.delete(eta, 1, axis=0))
    if isinstance(family, Hurdle) and has_zeros(family.base):
        loss, slopes, _, curvature = family.base_terms(np.zeros(eta.shape[1]), eta)
        surprise = _Factor(*(family.strength * each for each in (loss, slopes, curvature)))
        odds = 1 / np.expm1(surprise.value)
        mean = mean.times(surprise.then(Jet(1 + odds, -odds * (1 + odds), odds * (1 + odds) * (1 + 2 * odds))))
    return mean.with_zero_part().times(_Factor.of(Jet(share, -slope, bend), 1, len(eta)))


@_mean.register
def _of_lifetime(family: WeibullFamily | LogNormalFamily | LogLogisticFamily, eta: Array) -> _Factor:
    """The mean's logarithm is η plus a function of log sigma."""
    mean, first, second = family.mean(eta), np.ones(eta.shape), np.zeros((len(eta), *eta.shape))
    if len(eta) > 1:
        sigma = np.exp(eta[1, :1] if family.predictors[1].columns == () else eta[1])
        if isinstance(family, WeibullFamily):
            first[1] = sigma * digamma(1 + sigma)
            second[1, 1] = first[1] + sigma**2 * polygamma(1, 1 + sigma)
        elif isinstance(family, LogNormalFamily):
            first[1], second[1, 1] = sigma**2, 2 * sigma**2
        else:
            first[1] = 1 - np.cos(np.pi * sigma) / np.sinc(sigma)
            second[1, 1] = first[1] - 1 + np.sinc(sigma) ** -2
    return _Factor(mean, first, second).then(Jet(mean, mean, mean))
