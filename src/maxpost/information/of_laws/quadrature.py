"""E_p[cost(log q − log p)] for two laws: a sum for counts, a quadrature otherwise.

The quadrature runs over the logarithm of the distance from a point of p's own, with panels that end at the
quantiles of both laws, so it has no units and sees a narrow law beside a wide one.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError
from maxpost.laws import Beta, Exponential, Gamma, Gumbel, Law, Logistic, LogLogistic, LogNormal, Normal, Weibull

Cost = Callable[[Array], Array]

_LEVELS = 1 / (1 + np.exp(np.arange(34.5, -35, -1.5)))
_LOG_RANGE = 700.0  # exp of more than this overflows
_LEAST_LOG_MASS = -690.0
_MASS_TOLERANCE = 1e-7
_MOST_TERMS = 1 << 16


class _Ray(NamedTuple):
    """Part of the support, in a coordinate t: both log-densities in t, and where the panels end."""

    log_p: Callable[[Array], Array]
    log_q: Callable[[Array], Array]
    edges: Array
    open_ended: bool


def on_log_scale(law: Law) -> Law | None:
    """The law of −log X, where that is one of ours."""
    match law:
        case LogNormal():
            return Normal(-law.meanlog, law.sdlog)
        case Weibull():
            return Gumbel(-math.log(law.scale), 1 / law.shape)
        case LogLogistic():
            return Logistic(-math.log(law.scale), 1 / law.shape)
        case Exponential():
            return Gumbel(math.log(law.rate), 1)
    return None


def average(p: Law, q: Law, cost: Cost) -> float:
    """The two laws are both discrete or both continuous, and `cost` is never negative."""
    if p.discrete:
        mass, total = _sum(p, q, cost)
    else:
        mass, total = np.sum([_integrate(ray, cost) for ray in _rays(p, q)], axis=0)
    if total != math.inf and not (abs(mass - 1) <= _MASS_TOLERANCE and total >= 0):
        raise ConvergenceError(
            f"{p!r} is too narrow or too heavy-tailed to be compared with {q!r} in float64: the quadrature "
            f"found a total probability of {mass:.9g}. Compare samples of them, or laws of one class."
        )
    return float(total)


@cache
def unit_rule() -> tuple[Array, Array]:
    """Gauss–Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(12)
    return (nodes + 1) / 2, weights / 2


def _panels(starts: Array, ends: Array) -> tuple[Array, Array]:
    nodes, weights = unit_rule()
    widths = (ends - starts)[:, None]
    return (starts[:, None] + widths * nodes).ravel(), (widths * weights).ravel()


def _weighted_cost(log_p: Array, log_q: Array, cost: Cost) -> tuple[Array, Array]:
    p = np.exp(log_p)
    return p, np.where(log_p > _LEAST_LOG_MASS, p * cost(log_q - log_p), 0)


def _sum(p: Law, q: Law, cost: Cost) -> tuple[float, float]:
    def terms(k: Array) -> Array:
        return np.array(_weighted_cost(p.logpdf(k), q.logpdf(k), cost))

    quantiles = p.quantile(_LEVELS)
    width = quantiles[-1] - quantiles[0] + 32
    low = max(quantiles[0] - width // 4, 0)
    while p.logsf(low + width) > p.logsf(low) - 50:
        width *= 2
    head = terms(low + np.arange(min(width, _MOST_TERMS) + 1))
    sums = head.sum(axis=1)
    if width > _MOST_TERMS:
        # The rest of the sum is the integral of the broken line through its terms, less half the first.
        start, end = low + _MOST_TERMS, low + width
        marks = [low + np.geomspace(_MOST_TERMS, width, 400), quantiles, q.quantile(_LEVELS)]
        edges = np.unique(np.clip(np.concatenate(marks), start, end))
        x, weights = _panels(edges[:-1], edges[1:])
        below, part = np.floor(x), x % 1
        sums += terms(below) @ (weights * (1 - part)) + terms(below + 1) @ (weights * part) - head[:, -1] / 2
    return sums[0], sums[1]


def _integrate(ray: _Ray, cost: Cost) -> tuple[float, float]:
    log_p = ray.log_p(ray.edges)
    reached = log_p > _LEAST_LOG_MASS
    heights = _weighted_cost(log_p, ray.log_q(ray.edges), cost)[1]
    if (heights[log_p > -600] == np.inf).any():
        return 1.0, math.inf
    kept = np.flatnonzero(reached & (heights < np.inf))
    if len(kept) < 2:
        return 0.0, 0.0
    edges = ray.edges[kept[0] : kept[-1] + 1]
    t, weights = _panels(edges[:-1], edges[1:])
    mass, total = np.array(_weighted_cost(ray.log_p(t), ray.log_q(t), cost)) @ weights
    if ray.open_ended and heights[kept[-1]] > 1e-200 and log_p[kept[-1]] < -100:
        # A power-law tail outlasts float64. It is exponential in t, so its slope gives the rest of it.
        ends = edges[-1] - np.array([0.25, 0])
        before, last = _weighted_cost(ray.log_p(ends), ray.log_q(ends), cost)[1]
        decay = 4 * np.log(before / last)
        total += last / decay if decay > 1e-9 else math.inf if log_p[kept[-1]] < -600 else math.nan
    return mass, total


def _rays(p: Law, q: Law) -> list[_Ray]:
    if isinstance(p, Beta):  # measured from each end, since numbers near 1 are too coarse
        upper = Beta(p.b, p.a), _mirrored(q)
        return [_ray_from_zero(*pair, -math.log(2)) for pair in ((p, q), upper)]
    if p._own_support():
        return _rays_from_ends(p, q)
    if p.support[0] == 0:
        return [_ray_from_zero(p, q, None)]
    *_, centre, scale = p.parameters.values()
    standard = _in_units(p, centre, scale)
    # Moving q's parameters, and not each x, keeps the digits of laws far from zero.
    other = (
        _Moved(_in_units(q, centre, scale), 0, 1)
        if q.support[0] < 0 and not q._own_support()
        else _Moved(q, centre, scale)
    )
    return [
        _ray_from_zero(_Moved(standard, 0, side), other._replace(scale=side * other.scale), None) for side in (1, -1)
    ]


def _rays_from_ends(p: Law, q: Law) -> list[_Ray]:
    """For each half of p, a ray in from its end, or out from the median where it has none."""
    lower, median, upper = p.quantile([0.25, 0.5, 0.75]).tolist()
    rays = []
    for end, side in zip(p.support, (-1, 1), strict=True):
        origin, scale = (end, median - end) if math.isfinite(end) else (median, side * (upper - lower))
        rays.append(_ray_from_zero(_Moved(p, origin, scale), _Moved(q, origin, scale), 0 if origin == end else None))
    return rays


def _in_units(law: Any, centre: float, scale: float) -> Any:
    """The law of (X − centre) / scale, for a law whose last parameters are its location and scale."""
    *_, (location, own_centre), (spread, own_scale) = law.parameters.items()
    return replace(law, **{location: (own_centre - centre) / scale, spread: own_scale / scale})


class _Moved(NamedTuple):
    """The law of (X − origin) / scale; a negative scale mirrors it."""

    law: Law
    origin: float
    scale: float

    def logpdf(self, x: Array) -> Array:
        return self.law.logpdf(self.origin + self.scale * x) + math.log(abs(self.scale))

    def quantile(self, levels: Array) -> Array:
        return (self.law.quantile(levels) - self.origin) / self.scale


def _mirrored(law: Law) -> Law | _Moved:
    return Beta(law.b, law.a) if isinstance(law, Beta) else _Moved(law, 1, -1)


def _in_logs(law: Any) -> tuple[Callable[[Array], Array], Array]:
    """The log-density of t = log x, also where exp(t) is out of range, and the quantiles of t."""
    if (negated := on_log_scale(law)) is not None:
        return lambda t: negated.logpdf(-t), -negated.quantile(_LEVELS)
    # Beyond the range of floats, a density goes on as a power of x, or is nothing.
    near_zero = law.shape if isinstance(law, Gamma) else law.a if isinstance(law, Beta) else 1.0
    far_out = getattr(getattr(law, "law", law), "df", math.inf)

    def log_density(t: Array) -> Array:
        inside = np.clip(t, -_LOG_RANGE, _LOG_RANGE)
        beyond = np.where(t > inside, far_out * (inside - t), near_zero * (t - inside))
        density: Array = law.logpdf(np.exp(inside)) + inside + beyond
        return density

    marks = np.log(law.quantile(_LEVELS))
    return log_density, marks[np.isfinite(marks)]


def _ray_from_zero(p: Any, q: Any, end: float | None) -> _Ray:
    (log_p, p_marks), (log_q, q_marks) = _in_logs(p), _in_logs(q)
    far = np.geomspace(_LOG_RANGE, 1e12, 220)
    pieces = [p_marks, q_marks, np.arange(-_LOG_RANGE, _LOG_RANGE, 0.5), -far, far]
    if len(p_marks) > 1:  # past p's last quantiles, where a steep cost can put the peak of the integrand
        steps = np.ptp(p_marks) * np.geomspace(0.005, 20, 80)
        pieces += [p_marks.min() - steps, p_marks.max() + steps]
    origin, scale = (q.origin, q.scale) if isinstance(q, _Moved) else (0, 1)
    for bound in getattr(q, "law", q).support:  # q's density can jump or be infinite there
        if 0 < (distance := (bound - origin) / scale) < math.inf:
            pieces.append(math.log(distance) + np.outer([-1, 0, 1], 0.5 ** np.arange(48)).ravel())
    edges = np.concatenate(pieces)
    return _Ray(log_p, log_q, np.unique(edges if end is None else np.minimum(edges, end)), end is None)
