"""Whether counts vary more than their family allows, which makes its standard errors too small."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from maxpost.arrays import Array
from maxpost.regression.model.batch import Batch
from maxpost.regression.solve.solution import Solution

WARNING_LEVEL = 0.01
# Under this ratio a 95% interval still covers 91%, so a note will do.
HARMFUL_RATIO = 1.33
# This many rows show an excess that would widen the errors by a fiftieth.
_TESTED_ROWS = 30_000


class Overdispersion(NamedTuple):
    family: str
    ratio: float
    """Pearson's χ² over its degrees of freedom."""
    pvalue: float

    @property
    def message(self) -> str:
        size = "p < 1e-06" if self.pvalue < 1e-6 else f"p = {self.pvalue:.2g}"
        others = {"poisson": "family='negative_binomial' or ", "binomial": "family='quasibinomial' or "}
        remedy = others.get(self.family, "") + "cov='robust'"
        return (
            f"The counts are overdispersed: Pearson's chi-squared is {self.ratio:.3g} times its degrees of freedom "
            f"({size}). They vary more than the {self.family} family allows, so the standard errors and p-values "
            f"are too small. Use {remedy}."
        )


def can_be_overdispersed(solution: Solution) -> bool:
    """A row of one trial has no variance but that which its mean gives it."""
    family, totals = solution.problem.family, solution.problem.totals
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
    rows, pearson, total, weight, second, third = sample.batches.total(partial(_moments, solution.beta))[0]
    spent = parameters * sample.totals.n / problem.totals.n
    left = 1 - spent / rows if rows > 0 else 0
    if not left * rows >= 1 or not second > 0:
        return None
    # Each parameter takes up one term, and more often one that counts for much.
    excess, second, third = total + spent * second / (2 * weight), second * left, third * left
    df = 8 * second**3 / max(third, 1e-3 * second**1.5) ** 2
    pvalue = float(chdtrc(df, max(df + excess * np.sqrt(2 * df / second), 0)))
    return Overdispersion(problem.family.name, pearson / (left * rows), pvalue) if pvalue < WARNING_LEVEL else None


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
