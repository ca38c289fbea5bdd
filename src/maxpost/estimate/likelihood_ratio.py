"""The p-value of a likelihood ratio, also where the smaller model lies on a boundary or the sample is small."""

from math import comb, exp, log
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri

from maxpost.estimate.delta import MOST_FALSE_ALARMS

# Past so many scales at 0, the mixture is as good as a χ² with half of them.
_MOST_BOUNDED = 1000


class Nesting(NamedTuple):
    """How one model lies within another.

    Attributes:
        df: How many parameters it holds.
        bounded: How many of those it holds at an end of their range, as a variance of 0 is.
        inflation: Bartlett's factor: the statistic's mean over what it would be in a large sample.
    """

    df: int
    bounded: int = 0
    inflation: float = 1.0

    def pvalue(self, statistic: float) -> float:
        """Of twice the gain in log-likelihood. Each bounded parameter counts half the time (Self and Liang 1987)."""
        if np.isnan(statistic) or self.df < 1:
            return np.nan
        if statistic <= 0:
            return 1.0
        statistic, bounded = statistic / self._correction, min(self.bounded, _MOST_BOUNDED)
        shares = {self.df - held: comb(bounded, held) / 2**bounded for held in range(bounded + 1)}
        return sum(share * float(chdtrc(df, statistic)) for df, share in shares.items() if df)

    @property
    def _correction(self) -> float:
        """The textbook's p stands while it is nearly right. From there the correction comes in without a jump."""
        harmless = log(chdtri(self.df, 0.05) / chdtri(self.df, MOST_FALSE_ALARMS))
        whole = log(max(self.inflation, 1))
        return exp(min(max(2 * (whole - harmless), 0), whole))


def normal_inflation(size: int, df: float, widening: float) -> float:
    """Bartlett's factor for so many coefficients beside a spread that is estimated on `df` degrees of freedom, and
    whose maximum-likelihood estimate is too small by `widening`.
    """
    return widening / (1 + (size / 2 - 1) / max(df, 1))
