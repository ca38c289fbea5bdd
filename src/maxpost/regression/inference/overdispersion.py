"""Whether counts vary more than their family allows, which makes its standard errors too small."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from maxpost.arrays import Array
from maxpost.families.zeros import WithZeros, without_zeros
from maxpost.regression.model.batch import Batch
from maxpost.regression.solve.solution import Solution

WARNING_LEVEL = 0.01
# Under this ratio a 95% interval still covers 91%, so a note will do.
HARMFUL_RATIO = 1.33
# This many rows show an excess that would widen the errors by a fiftieth.
_TESTED_ROWS = 30_000
# Zeros are worth a word if they are this many times the expected, and so many of their sds more.
_MANY_ZEROS, _CLEAR_EXCESS = 1.2, 3.0
# Under this, the higher moments of a count above 0 are rounding.
_LEAST_VARIANCE = 1e-3


class Overdispersion(NamedTuple):
    family: str
    ratio: float
    """Pearson's χ² over its degrees of freedom."""
    pvalue: float
    zeros: tuple[float, float] | None = None
    """How many rows are 0 and how many the fit expects, where the former are clearly more."""
    needs_likelihood: bool = False
    """As a zero part and groups do."""

    @property
    def message(self) -> str:
        size = "p < 1e-06" if self.pvalue < 1e-6 else f"p = {self.pvalue:.2g}"
        others = {"poisson": "family='negative_binomial' or ", "binomial": "family='quasibinomial' or "}
        if self.needs_likelihood:
            del others["binomial"]
        remedy = others.get(self.family, "") + "cov='robust'"
        if self.zeros is not None:
            remedy += (
                f". And {self.zeros[0]:,.0f} rows are 0 where the fit expects {self.zeros[1]:,.0f}: if those have a "
                "cause of their own, pass zero='~ 1' or hurdle='~ 1'"
            )
        return (
            f"The counts are overdispersed: Pearson's chi-squared is {self.ratio:.3g} times its degrees of freedom "
            f"({size}). They vary more than the {self.family} family allows, so the standard errors and p-values "
            f"are too small. Use {remedy}."
        )


def can_be_overdispersed(solution: Solution) -> bool:
    """A row of one trial has no variance but that which its mean gives it."""
    family, totals = solution.problem.family, solution.problem.totals
    family = without_zeros(family)
    if family.has_full_curvature or family.has_dispersion:
        return False
    return family.name == "poisson" or (family.has_trials and totals.outcomes > totals.n)


def overdispersion(solution: Solution, parameters: float) -> Overdispersion | None:
    """The finding, if the test fires. `parameters` is their effective number.

    It takes Pearson's terms with Farrington's (1996) correction, and the χ² law that has their first three moments.
    Rows with a small variance count for less, as in Dean's score test: one stray count would outweigh the rest.
    """
    problem = solution.problem
    sample = problem if problem.totals.rows <= 2 * _TESTED_ROWS else problem.sampled(_TESTED_ROWS)
    has_zero_part = isinstance(problem.family, WithZeros)
    moments = partial(_moments_above_zero if has_zero_part else _moments, solution.beta)
    rows, pearson, total, weight, second, third = sample.batches.total(moments)[0]
    if has_zero_part:  # its coefficients take nothing from the rows above 0
        parameters = min(parameters, problem.basis.coordinates.slices[0].stop)
    spent = parameters * sample.totals.n / problem.totals.n
    left = 1 - spent / rows if rows > 0 else 0
    if not left * rows >= 1 or not second > 0:
        return None
    # Each parameter takes up one term, and more often one that counts for much.
    excess, second, third = total + spent * second / (2 * weight), second * left, third * left
    df = 8 * second**3 / max(third, 1e-3 * second**1.5) ** 2
    pvalue = float(chdtrc(df, max(df + excess * np.sqrt(2 * df / second), 0)))
    if not pvalue < WARNING_LEVEL:
        return None
    zeros = None if has_zero_part or problem.family.has_classes else _excess_zeros(solution)
    needs_likelihood = has_zero_part or bool(problem.encoder.groups)
    return Overdispersion(problem.family.name, pearson / (left * rows), pvalue, zeros, needs_likelihood)


def _excess_zeros(solution: Solution) -> tuple[float, float] | None:
    seen, expected = solution.problem.batches.total(partial(_zeros, solution.beta))
    return (
        (seen, expected)
        if seen > max(_MANY_ZEROS * expected, expected + _CLEAR_EXCESS * np.sqrt(expected + 1))
        else None
    )


@np.errstate(all="ignore")
def _zeros(beta: Array, batch: Batch) -> tuple[float, float]:
    responses = batch.responses
    chance = np.exp(-batch.family.loss(0 * responses.y, batch.predictor(beta)) / responses.dispersions(1))
    return float(responses.count(1.0 * (responses.y == 0))), float(responses.count(chance))


@np.errstate(all="ignore")
def _moments_above_zero(beta: Array, batch: Batch) -> tuple[Array]:
    """`_moments` of the rows above 0, whose law is the base law without its zeros, however those came about."""
    family, responses = batch.family, batch.responses
    assert isinstance(family, WithZeros)
    eta, size = family.of_base(batch.predictor(beta)), 1 / responses.dispersions(1)
    rate, at_zero = family.base.mean(eta), np.exp(-size * family.base.loss(0 * responses.y, eta))
    chance, mean = rate * family.has_trials, size * rate
    # The base law's cumulants, and then the moments about its mean that are left above 0.
    spread, skew = chance * (1 - chance), 1 - 2 * chance
    k2, k3, k4, k5, k6 = (
        mean * (1 - chance) * each
        for each in (1, skew, 1 - 6 * spread, skew * (1 - 12 * spread), 1 - 30 * spread + 120 * spread**2)
    )
    whole = 0, k2, k3, k4 + 3 * k2**2, k5 + 10 * k3 * k2, k6 + 15 * k4 * k2 + 10 * k3**2 + 15 * k2**3
    m1, m2, m3, m4, m5, m6 = (
        (each - at_zero * (-mean) ** power) / (1 - at_zero) for power, each in enumerate(whole, 1)
    )
    # Farrington's term is the quadratic r² − b·r − c that is uncorrelated with 1 and with r.
    residual, variance = size * responses.y - mean, m2 - m1**2
    b = (m3 - m1 * m2) / variance
    c = m2 - b * m1
    second = m4 - b * m3 - c * m2
    third = m6 - 3 * b * m5 + 3 * (b * b - c) * m4 + (6 * b * c - b**3) * m3 + 3 * c * (c - b * b) * m2
    third -= 3 * b * c * c * m1 + c**3
    is_tested = (responses.y > 0) & (variance > _LEAST_VARIANCE) & ((size > 2) | (not family.has_trials))
    terms = [
        np.ones(len(mean)),
        (residual - m1) ** 2 / variance,
        (residual**2 - b * residual - c) / (1 + variance),
        second / (2 * variance * (1 + variance)),
        second / (1 + variance) ** 2,
        third / (1 + variance) ** 3,
    ]
    return (np.array([responses.count(np.where(is_tested, term, 0)) for term in terms]),)


@np.errstate(all="ignore")
def _moments(beta: Array, batch: Batch) -> tuple[Array]:
    """A row of classes is one binomial count for each class, among the trials that the earlier ones left."""
    family, responses = batch.family, batch.responses
    y, mean = responses.y, family.mean(batch.predictor(beta))
    size = np.ones(y.shape[-1]) if responses.strength is None else responses.strength
    chance: Array | float = 0.0
    each: Array | float = 0.0
    if family.has_classes:
        y_left, mean_left = (np.cumsum(shares[::-1], axis=0)[:0:-1] for shares in (y, mean))
        y, mean, size = y[:-1] / y_left, mean[:-1] / mean_left, size * y_left
    if family.has_trials:
        chance, each = mean, 1 / size
    variance, residual = size * mean * (1 - chance), size * (y - mean)
    is_tested = (variance > 0) & (each < 1 - 1e-9)
    share, second = variance / (1 + variance), 2 * (1 - each)
    terms = [
        np.ones(y.shape),
        residual**2 / variance,
        (residual**2 - variance - (1 - 2 * chance) * residual) / (1 + variance),
        share * second / 2,
        share**2 * second,
        share**3 * 2 * second * (2 * (1 - 2 * each) + (1 - 2 * chance) ** 2 / variance),
    ]
    return (np.array([responses.count(np.where(is_tested, term, 0)).sum() for term in terms]),)
