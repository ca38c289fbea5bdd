"""Kernels of the gamma and beta laws and the laws of counts, whose exact values reduce to a few sums.

Their tails have no derivatives in closed form, so those of censored and truncated rows are differences.
"""

import math
from abc import abstractmethod
from math import inf, isnan
from operator import add

import numpy as np

from maxpost.arrays import EPSILON, Array
from maxpost.distribution.data.observations import Group, Observations
from maxpost.distribution.data.sums import log_gap, weighted_sum
from maxpost.distribution.kernels.kernel import Kernel, filled
from maxpost.laws import Law
from maxpost.laws.base import LawKind
from maxpost.laws.densities import (
    beta_logpdf,
    gamma_log_peak_derivatives,
    gamma_logpdf,
    negative_binomial_logpdf,
    negative_binomial_theta_derivatives,
    poisson_logpdf,
)
from maxpost.laws.special import log1p_minus, log_ratio
from maxpost.laws.tails import log_between
from maxpost.parametric.axes import LogAxis, LogitAxis, ReciprocalAxis
from maxpost.parametric.chart import SecondOrder

_TAIL_ERROR = 8 * EPSILON
# Across an interval with less than this share of its tail, the density is integrated instead.
_NARROW = 0.01
_NODES, _NODE_WEIGHTS = np.array([[-(0.6**0.5)], [0], [0.6**0.5]]) / 2, np.array([5, 8, 5]) / 18


def log_probabilities(law: Law, group: Group) -> Array:
    """Of each row of a group of intervals."""
    if group.kind != "between":
        return law.logsf(group.values) if group.kind == "above" else law.logcdf(group.values)
    lower, upper = group.values
    logarithm, log_share = log_between(group.values, lower > law.expectation, law.logcdf, law.logsf)
    if not law.discrete and len(narrow := np.flatnonzero(log_share > -_NARROW)):
        widths = upper[narrow] - lower[narrow]
        logpdf = law.logpdf(lower[narrow] + widths * (0.5 + _NODES))
        integral = logpdf[1] + np.log(widths * (_NODE_WEIGHTS @ np.exp(logpdf - logpdf[1])))
        logarithm[narrow] = np.where(np.ptp(logpdf, axis=0) < 2 * _NARROW, integral, logarithm[narrow])
    return logarithm


class SufficientKernel(Kernel):
    def __init__(self, law: LawKind, data: Observations) -> None:
        super().__init__(law, data)
        self.intervals = [group.merged() for group in data.intervals]
        self.rows = 50 * sum(map(len, self.intervals))

    @abstractmethod
    def _exact_terms(self, exact: Group, x: list[float]) -> SecondOrder: ...

    @abstractmethod
    def _sharpness(self, x: list[float]) -> float:
        """About the information of one observation in the last working coordinate, which moves the mean."""

    def _terms(self, x: list[float]) -> SecondOrder:
        exact = self.data.exact
        if not self.intervals:
            assert exact is not None
            return self._exact_terms(exact, x)
        terms = self._interval_terms(x)
        return terms if exact is None else SecondOrder(*map(add, terms, self._exact_terms(exact, x)))

    def _interval_terms(self, x: list[float]) -> SecondOrder:
        size, narrowness = len(x), math.sqrt(max(self._sharpness(x), 1))
        error = _TAIL_ERROR * narrowness
        widths = np.full(size, error**0.25)
        widths[-1] /= narrowness

        def sums(step: Array) -> Array:
            steps = step.cumsum() if self.paired else step
            moved = [axis.moved(*pair) for axis, *pair in zip(self.axes, x, steps.tolist(), strict=True)]
            if not self.allows(moved):
                return np.array([np.nan])
            law = self.law_at(np.array(moved))
            return np.array(
                [group.sign * weighted_sum(log_probabilities(law, group), group.weights) for group in self.intervals]
            )

        parts, steps = sums(np.zeros(size)), np.diag(widths)
        here = parts.sum()
        ahead, behind = (np.array([sums(side * step).sum() for step in steps]) for side in (1, -1))
        hessian = np.diag(ahead - 2 * here + behind)
        if size == 2:
            diagonal = sums(widths).sum() - 2 * here + sums(-widths).sum()
            hessian[0, 1] = hessian[1, 0] = (diagonal - hessian.trace()) / 2
        noise = 8 * error * (float(np.abs(parts).sum()) + self.data.n * (narrowness > 1))
        return SecondOrder(float(here), (ahead - behind) / (2 * widths), hessian / np.outer(widths, widths), noise)


def _gap(group: Group, from_one: bool = False) -> float:
    return log_gap(group.values, group.weights, group.n, group.mean, from_one)


def _shape_for(gap: float) -> float:
    """The gamma shape a with log a − ψ(a) = gap."""
    if not gap > 0:
        return 1.0
    shape = (3 - gap + math.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    for _ in range(3):  # Newton's method in 1/a, in which the equation is nearly linear
        first, second = gamma_log_peak_derivatives(shape)
        shape = float(1 / (1 / shape + (first - gap) / (shape * shape * second)))
    return shape


class GammaKernel(SufficientKernel):
    paired = True

    def __init__(self, law: LawKind, data: Observations) -> None:
        super().__init__(law, data)
        self.set_axes(LogAxis(), LogAxis())
        self.gap = 0.0 if data.exact is None else _gap(data.exact)

    def starts(self, known: Array) -> list[Array]:
        typical = self.data.rough() if self.intervals else self.data.groups[0]
        shape, rate = known.tolist()
        if isnan(shape):
            shape = _shape_for(_gap(typical) if self.intervals else self.gap) if isnan(rate) else rate * typical.mean
            shape = shape if isnan(rate) else max(shape, 0.1)
        return [filled(known, shape, shape / typical.mean)]

    def _sharpness(self, x: list[float]) -> float:
        return x[0]

    def _exact_terms(self, exact: Group, x: list[float]) -> SecondOrder:
        shape, rate = x
        n, mean = exact.n, exact.mean
        at_mean, spread = float(gamma_logpdf(mean, shape, rate)), (shape - 1) * self.gap
        excess, (first, second) = rate * mean - shape, gamma_log_peak_derivatives(shape)
        fall = log1p_minus(excess / shape, log_ratio(mean, shape / rate))
        slope = n * shape * float(first - self.gap + fall)
        hessian = [[slope + n * shape * shape * float(second), -n * excess], [-n * excess, -n * rate * mean]]
        noise = 16 * EPSILON * n * (abs(at_mean) + abs(spread) + abs(excess) + 1)
        return SecondOrder(n * (at_mean - spread), np.array([slope, -n * excess]), np.array(hessian), noise)


class BetaKernel(SufficientKernel):
    paired = True

    def __init__(self, law: LawKind, data: Observations) -> None:
        super().__init__(law, data)
        self.set_axes(LogAxis(), LogAxis())
        self.gaps = (0.0, 0.0) if data.exact is None else self._gaps(data.exact)

    @staticmethod
    def _gaps(group: Group) -> tuple[float, float]:
        return _gap(group), _gap(group, from_one=True)

    def starts(self, known: Array) -> list[Array]:
        typical = self.data.rough() if self.intervals else self.data.groups[0]
        (a, b), mean = known.tolist(), min(typical.mean, 1 - EPSILON)
        if isnan(a) and isnan(b):
            left, right = self._gaps(typical) if self.intervals else self.gaps
            total = 0.5 / gap if (gap := mean * left + (1 - mean) * right) > 0 else 2.0
        else:
            total = b / (1 - mean) if isnan(a) else a / mean
        return [filled(known, total * mean, total * (1 - mean))]

    def _sharpness(self, x: list[float]) -> float:
        return 1 / (1 / x[0] + 1 / x[1])

    def _exact_terms(self, exact: Group, x: list[float]) -> SecondOrder:
        (a, b), (left, right), n, mean = x, self.gaps, exact.n, exact.mean
        at_mean, spread = float(beta_logpdf(mean, a, b)), (a - 1) * left + (b - 1) * right
        shapes, share = np.array([a, b, a + b]), b / (a + b)
        first, second = gamma_log_peak_derivatives(shapes)
        first, second = first * shapes, second * shapes * shapes
        excess = b * mean - a * (1 - mean)
        fall_a = a * log1p_minus(excess / a, np.log(mean) + np.log1p(b / a))
        fall_b = b * log1p_minus(-excess / b, np.log1p(-mean) + np.log1p(a / b))
        both = fall_a + fall_b + first[0] + first[1] - first[2] - a * left - b * right
        only_b = fall_b - excess + first[1] - share * first[2] - b * right
        mixed = only_b + second[1] - share * second[2]
        hessian = [
            [both + second[0] + second[1] - second[2], mixed],
            [mixed, only_b + second[1] - share * share * second[2] - a * share],
        ]
        noise = 16 * EPSILON * n * (abs(at_mean) + abs(spread) + abs(excess) + 1)
        return SecondOrder(n * (at_mean - spread), n * np.array([both, only_b]), n * np.array(hessian), noise)


class BernoulliKernel(SufficientKernel):
    def __init__(self, law: LawKind, data: Observations) -> None:
        super().__init__(law, data)
        self.set_axes(LogitAxis(1e-4 / max(data.n, 1)))

    def starts(self, known: Array) -> list[Array]:
        return [filled(known, 0.5 if self.intervals else self.data.groups[0].mean)]

    def _sharpness(self, x: list[float]) -> float:
        return 1.0

    def _exact_terms(self, exact: Group, x: list[float]) -> SecondOrder:
        p, ones = x[0], exact.n * exact.mean
        logpdf = self.law(p).logpdf([0, 1]).tolist()  # type: ignore[call-arg]
        value = sum(count * each for count, each in zip((exact.n - ones, ones), logpdf, strict=True) if count)
        return SecondOrder(value, np.array([ones - exact.n * p]), np.array([[-exact.n * p * (1 - p)]]), 0.0)


class CountKernel(SufficientKernel):
    """The Poisson and negative binomial laws. The mean is the last parameter of both."""

    def __init__(self, law: LawKind, data: Observations) -> None:
        super().__init__(law, data)
        if data.exact is not None:
            self.table = _tabulated(data.exact)
            self.rows += 5 * len(self.table)
        self.typical = data.rough() if self.intervals else self.table
        self.theta = ReciprocalAxis(max(self.typical.mean, 1))
        self.set_axes(*(self.theta, LogAxis(1e-4 / max(data.n, 1)))[-len(self.names) :])

    def starts(self, known: Array) -> list[Array]:
        typical = self.typical
        mean = typical.mean + 0.5 * bool(self.intervals) if isnan(known[-1]) else known[-1]
        if len(known) == 1:
            return [filled(known, mean)]
        excess = weighted_sum((typical.values - mean) ** 2, typical.weights) / typical.n - mean
        theta = min(mean * mean / excess if excess > 0 and mean > 0 else inf, 30 * self.theta.unit)
        # With both parameters free and nothing censored, the likelihood has one mode.
        others = [0.3, 30 * self.theta.unit] if self.intervals or not isnan(known[1]) else []
        return [filled(known, guess, mean) for guess in dict.fromkeys([theta, *others])]

    def _sharpness(self, x: list[float]) -> float:
        return x[-1] / (1 + x[-1] / x[0]) if len(x) == 2 else x[0]

    def _exact_terms(self, exact: Group, x: list[float]) -> SecondOrder:
        k, weights, n, mean = self.table.values, self.table.weights, exact.n, x[-1]
        excess = n * (exact.mean - mean)
        if len(x) == 1:
            value = weighted_sum(poisson_logpdf(k, mean), weights)
            return SecondOrder(value, np.array([excess]), np.array([[-n * mean]]), 16 * EPSILON * n)
        theta, (in_t, twice_in_t) = x[0], self.theta.derivatives(x[0])
        first, second = (weighted_sum(part, weights) for part in negative_binomial_theta_derivatives(k, theta, mean))
        share = theta / (theta + mean)
        mixed = in_t * excess * mean / (theta + mean) / (theta + mean)
        hessian = [
            [second * in_t * in_t + first * twice_in_t, mixed],
            [mixed, -n * mean * share * (theta + exact.mean) / (theta + mean)],
        ]
        value = weighted_sum(negative_binomial_logpdf(k, theta, mean), weights)
        noise = 64 * EPSILON * (abs(value) + n * math.sqrt(1 + self._sharpness(x)))
        return SecondOrder(value, np.array([first * in_t, excess * share]), np.array(hessian), noise)


def _tabulated(counts: Group) -> Group:
    if counts.greatest > 10 * len(counts):
        return counts.merged()
    weights = np.bincount(counts.values.astype(np.intp), counts.weights)
    values = np.flatnonzero(weights)
    return Group("exact", values.astype(float), weights[values].astype(float))
