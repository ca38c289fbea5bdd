"""Do the readings agree with each other, within their stated noise?"""

from math import nan
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import warn
from maxpost.estimate.conflict import WARNING_LEVEL
from maxpost.fusion.inference.retained import RetainedFit
from maxpost.fusion.model.counts import PoissonNoise, deviance_test
from maxpost.fusion.model.readings import Readings

_OUTLYING_SCORE = 3.0
_OF_READINGS = (
    "The readings disagree by more than their stated noise",
    "Check them, or estimate the noise with noise=None, or resist outliers with mp.StudentT.",
)
_OF_COUNTS = (
    "The counts differ from the model by more than Poisson's law allows",
    "See plot() for what the model lacks. If events come in clusters, use noise=None with scale=np.sqrt(fit.fitted).",
)


class Agreement(NamedTuple):
    chi2: float = nan
    df: float = nan
    pvalue: float = nan
    notes: tuple[str, ...] = ()


def agreement(fit: RetainedFit, readings: Readings, u: Array) -> Agreement:
    """χ² at the estimate, and a test of the readings' own best fit. It warns if they fail.

    The prior's pull adds to χ², but is tested by `prior_conflict`: so each test blames only its own cause.
    `u` has the standardised residuals at the estimate.
    """
    assert fit.rows is not None
    scores = fit.rows.scores
    chi2 = float(scores @ scores)
    free = fit.mode.free if fit.penalty.is_flat else ~fit.held
    df = len(scores) - (int(free.sum()) if fit.penalty.is_flat else fit.identified(free))
    if df <= 0 or fit.without_prior is None:
        return Agreement(chi2, max(df, 0))
    noise = readings.noise
    if not fit.penalty.is_flat:
        u = readings.standardised(fit.without_prior[0])
        scores = noise.scores(u)
    if isinstance(noise, PoissonNoise):
        means = noise.means(u)
        slopes = readings.jacobian(fit.without_prior[0], means)[free]
        expected, statistic = deviance_test(float(scores @ scores), means, slopes)
    else:
        expected, statistic = noise.misfit(u, scores, len(scores) - df)
    pvalue = fit.tail(expected, statistic)
    if not pvalue < WARNING_LEVEL:
        return Agreement(chi2, df, pvalue)
    squares = np.square(scores)
    outlying = squares > _OUTLYING_SCORE**2
    count = int(outlying.sum())
    worst = f"z[{squares.argmax()}]" if readings.noise.upper is None else ""
    if readings.noise.resists_outliers and 0 < count < min(df, len(scores) / 2):
        rest = fit.tail(expected - count, squares[~outlying].sum())
        if rest >= WARNING_LEVEL:
            note = f"This noise discounts {count:,} of the readings, {worst} the most. The rest agree."
            return Agreement(chi2, df, pvalue, (note,))
    cause, remedy = _OF_COUNTS if isinstance(noise, PoissonNoise) else _OF_READINGS
    note = (
        f"{cause} (chi2 = {squares.sum():.4g} on {df:,} "
        f"degree{'s' * (df > 1)} of freedom, p = {pvalue:.2g}), so the standard errors are too small or the "
        f"model is wrong.{f' The furthest is {worst}.' * bool(worst)}"
    )
    warn(f"{note} {remedy}")
    return Agreement(chi2, df, pvalue, (note,))
