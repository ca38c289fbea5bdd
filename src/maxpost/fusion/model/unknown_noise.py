"""Estimate the noise from the residuals."""

from dataclasses import replace
from math import inf, log, pi, sqrt

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError, InputError, NoEstimateError
from maxpost.fusion.model.noise import UnknownNoise
from maxpost.fusion.model.readings import Readings
from maxpost.parametric.solution import ParametricFit, least, prior_of, solve
from maxpost.priors.penalty import Penalty
from maxpost.solvers.fixed_point import noise_variance

# Of the variance's logarithm.
_TOLERANCE = 1e-11
_FLOOR_ROUNDINGS, _EXACT_ROUNDINGS = 1000, 4


def unknown_noise(z: Array, precision: float, factors: Array | None) -> UnknownNoise:
    """Times its factor for each reading, if there are any."""
    sizes = z if factors is None else z / factors
    noise = UnknownNoise(count=len(z), floor=(_FLOOR_ROUNDINGS * precision) ** 2 * (float(sizes @ sizes) or 1.0))
    return noise if factors is None else noise.scaled(factors)


def solve_with_noise(readings: Readings, starts: list[Array], prior: object) -> tuple[ParametricFit, float]:
    """The mode and the noise's sd, where sd² = Σ residual² / (readings − effective parameters).

    The log-likelihood is the one at the maximum-likelihood sd. An exact fit has sd 0.
    """
    assert isinstance(readings.noise, UnknownNoise)
    count, size, floor = readings.noise.count, int((readings.lower < readings.upper).sum()), readings.noise.floor
    exact = (_EXACT_ROUNDINGS / _FLOOR_ROUNDINGS) ** 2 * floor
    parsed, penalty = prior_of(readings, prior)
    if count <= size:
        raise InputError(
            f"The noise cannot be estimated from {count:,} reading{'s' * (count > 1)} and {size:,} "
            f"parameter{'s' * (size > 1)}. State it, as in noise=0.5, or add readings."
        )
    if penalty.is_flat:
        solution = solve(readings, starts, parsed)
        squares = _squares(readings, solution.mode.x)
        sd = sqrt(squares / (count - size)) if squares > exact else 0.0
        root = solution.mode.root * (sd / sqrt((squares + readings.noise.floor) / count))
        fixed = readings.with_noise(readings.noise.at_level(sd or sqrt(floor / count)))
        solution = replace(solution, likelihood=fixed, mode=solution.mode._replace(root=root))
    else:
        # From the flat prior's value, so that a wrong prior shows as conflict and not as noise.
        squares = _squares(readings, _mle(readings, starts))
        floor = readings.noise.floor
        solution, sd = _under_a_prior(readings, starts, parsed, max(squares, floor) / (count - size), floor)
        squares = _squares(readings, solution.mode.x)
        if squares <= exact:
            solution, sd = replace(solution, mode=solution.mode._replace(root=0 * solution.mode.root)), 0.0
    loglik = -count * (log(2 * pi * squares / count) + 1) / 2 - readings.noise.log_scales if sd else inf
    return replace(solution, mode=solution.mode._replace(loglik=loglik)), sd


def _mle(readings: Readings, starts: list[Array]) -> Array:
    try:
        return solve(readings, starts).mode.x
    except (NoEstimateError, ConvergenceError):
        try:
            return least(readings, Penalty.flat(len(readings.names)), starts[0])[0]
        except ConvergenceError:
            return starts[0]


def _under_a_prior(
    readings: Readings, starts: list[Array], prior: object, start: float, floor: float
) -> tuple[ParametricFit, float]:
    unknown = readings.noise
    assert isinstance(unknown, UnknownNoise)
    count, fits = unknown.count, list[ParametricFit]()

    def fit(variance: float) -> tuple[float, float]:
        noisy = readings.with_noise(unknown.at_level(sqrt(variance)))
        fits[:] = [solve(noisy, [fits[0].mode.x] if fits else starts, prior)]
        return max(_squares(readings, fits[0].mode.x), floor), count - fits[0].effective_parameters()

    variance = noise_variance(fit, start, floor / count, _TOLERANCE)
    return fits[0], sqrt(variance)


def _squares(readings: Readings, x: Array) -> float:
    return float(np.square(readings.standardised(x)).sum())
