"""What a regression says of the rows that it was fitted to. The work is in `diagnostics/`, which loads when asked."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from maxpost.regression.result.record import RegressionRecord

if TYPE_CHECKING:
    import pandas as pd

    from maxpost.regression.result.diagnostics import Diagnosis


class Diagnosed(RegressionRecord):
    """Results by row have the input's own labels, or else its positions, less the rows that were dropped or have no
    weight. Each is of one copy of its row.
    """

    @property
    def fitted(self) -> pd.Series | pd.DataFrame:
        """The mean of each row used, as `predict` gives it; for softmax and ordinal, a column for each class."""
        return self._diagnosis("fitted").labelled("fitted")

    @property
    def residuals(self) -> pd.Series | pd.DataFrame:
        """The response less `fitted`, with successes as a share of their trials. NaN for a censored row.

        Under `cox` and in matched sets they are the martingale residuals: the events less their expected number.
        """
        return self._diagnosis("residuals").labelled("residuals")

    @property
    def deviance(self) -> float:
        """Twice what the rows lose beside a perfect fit, at dispersion 1. For least squares, the sum of squares."""
        return self._diagnosis("deviance").deviance

    @property
    def r2(self) -> float:
        """The share of the deviance that the columns explain, beside the intercept and the offset alone.

        That is R² for least squares, and McFadden's for classes.
        """
        return self._diagnosis("r2").r2

    @property
    def loo_cross_entropy(self) -> float:
        """What to expect of `score` on new rows: the loss of each row when it is left out, in nats per row or trial."""
        return self._diagnosis("loo_cross_entropy").loo_cross_entropy()

    def diagnostics(self, seed: int | np.random.Generator | None = 0) -> pd.DataFrame:
        """By row: the `pearson`, `deviance` and `quantile` residuals, `leverage`, Cook's distance `cooks`, and `loo`,
        the row's loss in nats under the fit to the others.

        Quantile residuals are standard normal where the model is right. Those of counts, classes and censored values
        are drawn, from `seed`.
        """
        return self._diagnosis("diagnostics()").table(seed)

    def vif(self) -> pd.Series:
        """By term: how many times its variance is what it would be if the other terms were unrelated to it.

        For a term of several coefficients it is Fox and Monette's generalised factor, with no root taken.
        """
        import pandas as pd

        from maxpost.regression.result.diagnostics.inflation import inflation_factors

        factors = inflation_factors(self)
        return pd.Series(list(factors.values()), pd.Index(list(factors), dtype=str), float, "vif")

    def _diagnosis(self, purpose: str) -> Diagnosis:
        from maxpost.regression.result.diagnostics import diagnosis_of

        return diagnosis_of(self, purpose)
