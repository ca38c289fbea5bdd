"""What `noise=` means: how residuals are standardised, and what they then cost in nats."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf, log, pi, sqrt
from typing import ClassVar, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtr

from maxpost.arrays import EPSILON, Array, BoolArray, finite_floats, refuse_first
from maxpost.errors import InputError
from maxpost.laws import Gumbel, Laplace, Law, Normal, StudentT
from maxpost.priors.parsing import parse_prior_text
from maxpost.priors.scores import NormalScores
from maxpost.priors.terms import NORMAL_IQR
from maxpost.solvers.dense import Cholesky

_EDGE_PROBABILITY = 1e-12
_GUMBEL_REACH = 20
_SATURATION = 4  # by simulation, under Student's t and Laplace noise


def loss_rounding(squared_slopes: float, count: int, u_error: float) -> float:
    """The error of a sum of `count` losses with a curvature near 1, if each u is wrong by `u_error`."""
    return (4 * sqrt(squared_slopes) + count * u_error) * u_error


@dataclass(frozen=True, eq=False, kw_only=True)
class ReadingNoise:
    """Normal noise. A reading's loss is a function of u, which is `whiten(z − offset − prediction)`.

    Attributes:
        scale: The standard deviation, one or one for each reading.
        upper: U, where UᵀU is the correlation matrix; None for independent readings.
        log_scales: Half the log-determinant of the covariance.
        stated: The one number, law or name that describes it, if there is one.
    """

    is_normal: ClassVar[bool] = True
    resists_outliers: ClassVar[bool] = False

    count: int
    scale: Array | float = 1.0
    upper: Array | None = None
    offset: Array | float = 0.0
    log_scales: float = 0.0
    stated: float | Law | str | None = None

    def scaled(self, factors: Array) -> Self:
        """With each reading's noise multiplied by its factor."""
        offset, logs = self.offset * factors if np.any(self.offset) else 0.0, float(np.log(factors).sum())
        return replace(self, scale=self.scale * factors, offset=offset, log_scales=self.log_scales + logs)

    def standardised(self, z: Array, predicted: Array) -> Array:
        """u, from the readings less the offset."""
        return self.whiten(z - predicted)

    def whiten(self, values: Array) -> Array:
        """Standardise along the last axis."""
        if self.upper is None:
            return values if isinstance(self.scale, float) and self.scale == 1 else values / self.scale
        whitened: Array = solve_triangular(self.upper, (values / self.scale).T, trans="T", check_finite=False).T
        return whitened

    def unwhiten_gradient(self, psi: Array) -> Array:
        """From a gradient in the standardised residuals to one in the residuals."""
        if self.upper is not None:
            psi = solve_triangular(self.upper, psi, check_finite=False)
        return psi / self.scale

    def loss(self, u: Array, u_error: float) -> tuple[float, float]:
        """The negative log-likelihood, and its error if each u is wrong by `u_error`."""
        squares = float(u @ u)
        return squares / 2 + self.log_scales + self.count * log(2 * pi) / 2, loss_rounding(squares, len(u), u_error)

    def derivatives(self, u: Array) -> tuple[Array, Array | float]:
        """The first two derivatives of the loss in each u: the ψ and ψ′ of M-estimation."""
        return u, 1.0

    def expected_curvature(self, u: Array) -> Array | None:
        """The mean of ψ′, where that depends on the prediction."""
        return None

    def coupling(self, psi: Array, rows: Array) -> Array | None:
        """K, if the loss is no sum over the readings, and its curvature is less by K·Kᵀ. `rows` are whitened."""
        return None

    def impossible(self, u: Array) -> BoolArray:
        """The readings that this noise could not have given, where `loss` only leads a search back."""
        return np.zeros(len(u), bool)

    def scores(self, u: Array) -> Array:
        """The residuals on a standard normal scale."""
        return u

    def misfit(self, u: Array, scores: Array, fitted: float) -> tuple[float, float]:
        """The degrees of freedom and the value of a χ² statistic, for the residuals of that many parameters."""
        return len(u) - fitted, float(u @ u)

    def as_array(self) -> Array | None:
        """The sd of each reading, or their covariance. None if `stated` says it all."""
        if self.upper is None:
            return self.scale if isinstance(self.scale, np.ndarray) and self.is_normal else None
        root = self.upper * self.scale
        return root.T @ root

    def as_normal(self) -> "ReadingNoise":
        return ReadingNoise(count=self.count, scale=self.scale, upper=self.upper, offset=self.offset)


@dataclass(frozen=True, eq=False, kw_only=True)
class UnknownNoise(ReadingNoise):
    """Normal noise whose variance is, at every place, the one that fits best. So nats have no units.

    `floor` is added to the sum of squares. It moves no minimum, and keeps an exact fit finite.
    """

    floor: float

    def loss(self, u: Array, u_error: float) -> tuple[float, float]:
        squares = float(u @ u)
        variance = (squares + self.floor) / self.count
        return self.count * log(variance) / 2, loss_rounding(squares, self.count, u_error) / variance

    def derivatives(self, u: Array) -> tuple[Array, Array | float]:
        precision = self.count / (float(u @ u) + self.floor)
        return u * precision, precision

    def at_level(self, sd: float) -> ReadingNoise:
        logs = self.log_scales + self.count * log(sd)
        return ReadingNoise(count=self.count, scale=self.scale * sd, log_scales=logs, stated=sd)


@dataclass(frozen=True, eq=False, kw_only=True)
class LawNoise(ReadingNoise):
    """Independent draws from a smooth law, each of which is `median + unit · u`.

    Past `edges`, beyond which no reading can lie, the loss goes on as a parabola, which leads the search back.
    """

    is_normal = False

    law: Law
    median: float
    unit: float
    edges: tuple[float, float] = (-inf, inf)

    def loss(self, u: Array, u_error: float) -> tuple[float, float]:
        residuals, inside = self._residuals(u)
        loss = -self.law.logpdf(inside).sum()
        if inside is not residuals:
            beyond, (first, second) = residuals - inside, self.law.logpdf_derivatives(inside)
            loss -= beyond @ (first + second * beyond / 2)
        return float(loss) + self.log_scales, loss_rounding(len(u), len(u), u_error)

    def derivatives(self, u: Array) -> tuple[Array, Array]:
        residuals, inside = self._residuals(u)
        first, second = self.law.logpdf_derivatives(inside)
        if inside is not residuals:
            first = first + second * (residuals - inside)
        return -first * self.unit, -second * self.unit * self.unit

    def scores(self, u: Array) -> Array:
        return NormalScores(self.law).scores(self._residuals(u)[0])

    def misfit(self, u: Array, scores: Array, fitted: float) -> tuple[float, float]:
        """The deviance, which unlike the scores is what the fit lowers, scaled to a χ² law's mean and variance.

        Its mean falls by 1 for each of the first parameters, and is 0 with one for each reading.
        """
        peak, mean, variance = _deviance_moments(self.law)
        deviance = 2 * (self.loss(u, 0)[0] - self.log_scales + len(u) * peak)
        expected, scale = (len(u) - fitted) * (mean + (mean - 1) * fitted / len(u)), variance / mean / 2
        return expected / scale, max(deviance, 0) / scale

    def impossible(self, u: Array) -> BoolArray:
        return np.asarray(np.not_equal(*self._residuals(u)))

    def _residuals(self, u: Array) -> tuple[Array, Array]:
        residuals = self.median + self.unit * u
        return residuals, residuals if self.edges == (-inf, inf) else np.clip(residuals, *self.edges)


class StudentNoise(LawNoise):
    resists_outliers = True

    def misfit(self, u: Array, scores: Array, fitted: float) -> tuple[float, float]:
        return _robust_misfit(self.law, scores, fitted)


@dataclass(frozen=True, eq=False, kw_only=True)
class LaplaceNoise(ReadingNoise):
    """The loss |u|, or √(u² + rounded²) while a search sharpens its corner."""

    is_normal = False
    resists_outliers = True

    rounded: float = 0.0

    def loss(self, u: Array, u_error: float) -> tuple[float, float]:
        lengths = np.sqrt(u * u + self.rounded**2)
        return float(lengths.sum()) + self.count * log(2) + self.log_scales, loss_rounding(len(u), len(u), u_error)

    def derivatives(self, u: Array) -> tuple[Array, Array | float]:
        if not self.rounded:
            return np.sign(u), 1.0  # the expected curvature
        inverse = 1 / np.sqrt(u * u + self.rounded**2)
        return u * inverse, inverse * (self.rounded * inverse) ** 2

    def scores(self, u: Array) -> Array:
        return NormalScores(Laplace(0, 1)).scores(u)

    def misfit(self, u: Array, scores: Array, fitted: float) -> tuple[float, float]:
        return _robust_misfit(Laplace(0, 1), scores, fitted)


def _robust_misfit(law: Law, scores: Array, fitted: float) -> tuple[float, float]:
    """The squared scores. Each parameter absorbs less than 1 of them, until there is nearly one for each reading."""
    spared = (1 - _absorbed(law)) * (1 - (fitted / len(scores)) ** _SATURATION)
    return len(scores) - fitted * (1 - spared), float(scores @ scores)


@lru_cache(maxsize=32)
def _deviance_moments(law: Law) -> tuple[float, float, float]:
    """The log-density at the mode, and the mean and variance of twice a draw's fall from there."""
    scores = np.linspace(-6, 6, 241)
    weights, heights = Normal(0, 1).pdf(scores), law.logpdf(law.quantile(ndtr(scores)))
    falls = 2 * (heights.max() - heights)
    mean = float(np.average(falls, weights=weights))
    return float(heights.max()), mean, float(np.average(np.square(falls - mean), weights=weights))


@lru_cache(maxsize=32)
def _absorbed(law: Law) -> float:
    """E[s·s′·ψ] / E[ψ²], for the score s and the loss's slope ψ: the fit lowers the loss, and not the squares."""
    scores = np.linspace(-6, 6, 240)
    weights, residuals = Normal(0, 1).pdf(scores), law.quantile(ndtr(scores))
    psi = -law.logpdf_derivatives(residuals)[0]
    share = float((scores * law.pdf(residuals)) @ psi / (weights @ np.square(psi)))
    return min(share, 1.0) if share > 0 else 1.0


def same_noise(sd: float, count: int) -> ReadingNoise:
    return ReadingNoise(count=count, scale=sd, log_scales=count * log(sd), stated=sd)


def stated_noise(noise: object, shape: tuple[int, ...]) -> ReadingNoise:
    """The noise of readings of this shape."""
    count = int(np.prod(shape))
    if isinstance(noise, str):
        noise = _law_from_text(noise)
    if isinstance(noise, Law):
        return _from_law(noise, count)
    if isinstance(noise, bool) or hasattr(noise, "logpdf"):
        raise InputError("noise must be numbers, or one of maxpost's laws, such as mp.StudentT(4, 0, 0.5).")
    values = finite_floats(noise, "noise")
    if values.shape == (count, count):
        return _from_covariance(values)
    refuse_first(values, values <= 0, "noise", "A standard deviation must be above 0.")
    if values.ndim == 0:
        return same_noise(float(values), count)
    if values.squeeze().shape != tuple(length for length in shape if length != 1):
        raise InputError(
            f"noise has shape {values.shape}, and z has {shape}. Pass one standard deviation, one for each "
            f"reading, or a covariance matrix of shape ({count}, {count})."
        )
    return ReadingNoise(count=count, scale=values.flatten(), log_scales=float(np.log(values).sum()))


def _law_from_text(text: str) -> Law:
    try:
        if isinstance(law := parse_prior_text(text), Law):
            return law
    except InputError:
        pass
    raise InputError(f"noise={text!r:.80} is not a law. Pass numbers, 'poisson', or text like 'student_t(4, 0, 0.5)'.")


def _from_covariance(matrix: Array) -> ReadingNoise:
    refuse_first(matrix.diagonal(), matrix.diagonal() <= 0, "noise.diagonal()", "A variance must be above 0.")
    sd = np.sqrt(matrix.diagonal())
    correlation = matrix / sd
    correlation /= sd[:, None]
    remedy = "That differs from its mirror image, but a covariance matrix is symmetric."
    refuse_first(matrix, np.abs(correlation - correlation.T) > 1e-6, "noise", remedy)
    factor = Cholesky(correlation)
    if factor.least_pivot <= 4 * len(sd) * EPSILON:
        raise InputError(
            "noise is not a positive definite covariance matrix: it gives some combination of the readings "
            "a variance of 0 or less. Check the correlations, or add each reading's own variance."
        )
    log_scales = float(np.log(sd).sum()) + factor.log_determinant() / 2
    return ReadingNoise(count=len(sd), scale=sd, upper=factor.upper, log_scales=log_scales)


def _from_law(law: Law, count: int) -> ReadingNoise:
    if law.discrete:
        raise InputError(f"noise={law!r} is a law of counts. If the model gives expected counts, pass noise='poisson'.")
    if isinstance(law, Normal):
        return replace(same_noise(law.sd, count), offset=law.mean, stated=law)
    if isinstance(law, Laplace):
        return LaplaceNoise(count=count, scale=law.scale, offset=law.loc, log_scales=count * log(law.scale), stated=law)
    low, median, high = law.quantile([0.25, 0.5, 0.75]).tolist()
    edges = list(law.support)
    for side, level in enumerate((_EDGE_PROBABILITY, 1 - _EDGE_PROBABILITY)):
        if np.isfinite(edges[side]):
            edges[side] = float(law.quantile(level))
            if not law.logpdf_derivatives(edges[side])[0] * (median - edges[side]) > 0:
                raise InputError(
                    f"noise={law!r} is densest at the edge of its support, so the estimate would rest on "
                    "that edge, with no standard error. Use a law whose density falls to 0 there."
                )
    if isinstance(law, Gumbel):  # further down, the loss of a poor start would overflow
        edges[0] = law.loc - _GUMBEL_REACH * law.scale
    kind = StudentNoise if isinstance(law, StudentT) else LawNoise
    scale = (high - low) / NORMAL_IQR
    return kind(
        count=count,
        scale=scale,
        offset=median,
        stated=law,
        law=law,
        median=median,
        unit=scale,
        edges=(edges[0], edges[1]),
    )
