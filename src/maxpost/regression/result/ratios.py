"""Which ratio the exponential of a coefficient is."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from maxpost.errors import InputError
from maxpost.families.censored import CensoredFamily
from maxpost.families.partial import Cox
from maxpost.families.zeros import without_zeros
from maxpost.regression.result.record import RegressionRecord

if TYPE_CHECKING:
    import pandas as pd

_COUNTS = ("poisson", "quasipoisson", "negative_binomial")


def ratio_kind(fit: RegressionRecord, predictor: str = "") -> str | None:
    """Of the mean's coefficients, or those of `"zero"` or `"scale"`. None where they are no logarithms of ratios."""
    if predictor:
        return "odds ratio" if predictor == "zero" else "ratio of scales"
    family, link = without_zeros(fit._predictor.family), fit.link
    if family.couples_rows:
        return "hazard ratio" if isinstance(family, Cox) else "odds ratio"
    if family.has_classes or link == "logit":
        return "odds ratio"
    if isinstance(family, CensoredFamily) and fit.family != "gaussian":
        return "time ratio"
    if link == "log":
        return "rate ratio" if fit.family in _COUNTS else "risk ratio" if family.has_trials else "ratio of means"
    if link == "cloglog" and family.has_trials:
        return "hazard ratio"
    return "ratio of geometric means" if link == "identity" and _is_a_logarithm(fit) else None


def _is_a_logarithm(fit: RegressionRecord) -> bool:
    variables = fit._predictor.encoder.outcome.variables
    return len(variables) == 1 and getattr(variables[0].expression, "operator", None) == "log"


@np.errstate(over="ignore", invalid="ignore")
def as_ratios(fit: RegressionRecord, table: pd.DataFrame) -> pd.DataFrame:
    """The tests stay those of the coefficients, and so are of a ratio of 1."""
    if (kind := ratio_kind(fit)) is None:
        raise InputError(
            f"Under the {fit.link} link of a {fit.family} fit, the coefficients are no logarithms of ratios. Use "
            "table() as it is, or effects(); or fit again with the logit or the log link, where the family has one."
        )
    for column in table.columns.intersection(["estimate", "lower", "upper", "mle"]):
        table[column] = np.exp(table[column])
    if "se" in table:
        table["se"] *= table["estimate"]
    return table.rename_axis(columns=kind)
