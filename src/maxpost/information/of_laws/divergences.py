"""Divergences between two laws. The closed forms are sums of terms that are never negative."""

import math

import numpy as np
from scipy.special import expit, gammaln

from maxpost.arrays import Array
from maxpost.information.of_laws.quadrature import average, on_log_scale, unit_rule
from maxpost.information.terms import ratio_cost
from maxpost.laws import (
    Bernoulli,
    Beta,
    Exponential,
    Gamma,
    Gumbel,
    Laplace,
    Law,
    Logistic,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
)
from maxpost.laws.special import LOG_TWO, log1p_minus, log_ratio, stirling_error, stirling_error_derivatives


def highest(law: Law) -> float:
    """The greatest value that has any probability."""
    return 0.0 if law.discrete and law.expectation == 0 else law.support[1]


def _simplest(law: Law) -> Law:
    if isinstance(law, StudentT) and law.df == math.inf:
        return Normal(law.loc, law.scale)
    if isinstance(law, NegativeBinomial) and law.theta == math.inf:
        return Poisson(law.mean)
    return law


def _simplest_pair(p: Law, q: Law) -> tuple[Law, Law]:
    """A pair with the same divergences: they do not change when both laws change their variable."""
    if isinstance(p, Exponential | Gamma) and isinstance(q, Exponential | Gamma):
        return Gamma(getattr(p, "shape", 1), p.rate), Gamma(getattr(q, "shape", 1), q.rate)
    logged_p, logged_q = on_log_scale(p), on_log_scale(q)
    return (logged_p, logged_q) if logged_p and logged_q else (_simplest(p), _simplest(q))


@np.errstate(all="ignore")
def kl_of_laws(p: Law, q: Law) -> float:
    if p == q:
        return 0.0
    if p.discrete != q.discrete or p.support[0] < q.support[0] or highest(p) > highest(q):
        return math.inf
    p, q = _simplest_pair(p, q)
    closed = _closed_form(p, q)
    if closed is not None:
        return closed
    return average(p, q, _kl_share) + average(q, p, lambda d: _kl_share(-np.minimum(d, 700)))


@np.errstate(all="ignore")
def js_of_laws(p: Law, q: Law) -> float:
    if p == q:
        return 0.0
    if p.discrete != q.discrete:
        return LOG_TWO
    p, q = _simplest_pair(p, q)
    return min(average(p, q, _js_share) + average(q, p, _js_share), LOG_TWO)


def _kl_share(log_q_over_p: Array) -> Array:
    """(p·log(p/q) − p + q) / (p + q). Averaged under p and under q, it adds up to KL."""
    bounded = np.minimum(log_q_over_p, 50)
    share: Array = expit(-bounded) * _exp_gap(bounded)
    return share


def _js_share(log_q_over_p: Array) -> Array:
    bounded = np.clip(log_q_over_p, -50, 50)
    return (ratio_cost(2 * expit(bounded)) + ratio_cost(2 * expit(-bounded))) / 4


def _exp_gap(x: Array | float) -> Array:
    """exp(x) − 1 − x."""
    return -log1p_minus(np.expm1(x), x)


def _gap(top: float, bottom: float) -> float:
    """r − 1 − log r, for r = top / bottom."""
    return -float(log1p_minus(np.divide(top - bottom, bottom), log_ratio(top, bottom)))


def _shape_gap(a: float, b: float) -> float:
    """KL between gamma laws of one mean, with shapes a and b."""
    if abs(b - a) < a / 2:  # Taylor's remainder as an integral, where the differences would cancel
        nodes, weights = unit_rule()
        curvatures = stirling_error_derivatives(a + (b - a) * nodes)[1]
        remainder = (b - a) * ((b - a) * ((1 - nodes) * curvatures) @ weights)
    else:
        remainder = stirling_error(b) - stirling_error(a) - stirling_error_derivatives(a)[0] * (b - a)
    return _gap(b, a) / 2 + float(remainder)


def _closed_form(p: Law, q: Law) -> float | None:
    match p, q:
        case Normal(), Normal():
            distance = math.hypot((p.sd - q.sd) / q.sd, (p.mean - q.mean) / q.sd)
            return _gap(p.sd, q.sd) + distance * distance / 2
        case Laplace(), Laplace():
            shift = float(_exp_gap(-abs(p.loc - q.loc) / p.scale))
            return _gap(p.scale, q.scale) + p.scale / q.scale * shift
        case Gumbel(), Gumbel():
            ratio = p.scale / q.scale
            shift = float(_exp_gap((q.loc - p.loc) / q.scale + gammaln(1 + ratio)))
            return shift + _shape_gap(1, ratio) + ratio * _gap(1, ratio)
        case Normal() | Laplace() | Logistic() | StudentT(), Gumbel():
            return _kl_to_gumbel(p, q)
        case Gamma(), Gamma():
            return _shape_gap(p.shape, q.shape) + q.shape * _gap(p.shape / p.rate, q.shape / q.rate)
        case Beta(), Beta():
            size, q_size = p.a + p.b, q.a + q.b
            means = q.a * _gap(p.a / size, q.a / q_size) + q.b * _gap(p.b / size, q.b / q_size)
            return means + max(_shape_gap(p.a, q.a) + _shape_gap(p.b, q.b) - _shape_gap(size, q_size), 0)
        case Poisson(), Poisson():
            return p.mean * _gap(q.mean, p.mean) if p.mean else q.mean
        case Bernoulli(), Bernoulli():
            pairs = (p.p, q.p), (1 - p.p, 1 - q.p)
            return sum(own * _gap(other, own) if own else other for own, other in pairs)
    return None


def _kl_to_gumbel(p: Normal | Laplace | Logistic | StudentT, q: Gumbel) -> float:
    """The cost of q grows exponentially to the left, so p's moment generating function decides."""
    *_, centre, scale = p.parameters.values()
    shift, ratio = (centre - q.loc) / q.scale, scale / q.scale
    if isinstance(p, Normal):
        log_moment = ratio * ratio / 2
    elif isinstance(p, StudentT) or ratio >= 1:
        return math.inf
    else:
        log_moment = -math.log(1 - ratio * ratio if isinstance(p, Laplace) else np.sinc(ratio))
    return math.log(q.scale) + shift + float(np.exp(log_moment - shift)) - p.entropy()
