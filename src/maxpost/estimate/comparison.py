"""Ranking several fits of the same observations."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import InputError, listed, warn
from maxpost.estimate.base import Estimate
from maxpost.estimate.fingerprint import same_measure, same_values
from maxpost.estimate.likelihood_ratio import Nesting, normal_inflation
from maxpost.report.numbers import count

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("loglik", "effective_parameters", "aic", "bic", "log_evidence")
# Of twice a difference in log-likelihood. Within the first, two optima are the same.
_TIE, _MOST_SHORTFALL = 4e-6, 0.1


def compare(fits: Mapping[str, Estimate], *, nested: bool = False) -> pd.DataFrame:
    """Rank fits of the same observations by AIC, best first. They may be of different kinds, or loaded.

    The table is indexed by name, with `loglik`, `effective_parameters`, `aic`, `delta_aic` (above the best),
    `weight` (exp(−delta_aic/2), summing to 1), `bic` and `log_evidence`. If a fit has groups, whose levels are
    integrated out, `parameters` is what AIC and BIC count. Fits of other rows or of a transformed response are
    refused, and so is a density against a probability.

    Where one fit is a special case of its neighbour in `fits`, the larger has `p`: the likelihood-ratio test of the
    smaller. It is NaN for the others, and under priors, smooths or sandwich errors, where the ratio has no known law.
    `nested=True` vouches that each fit is such a case of the next, where maxpost cannot see it, as of two curves.
    """
    import pandas as pd

    if not isinstance(fits, Mapping) or not fits:
        raise InputError("compare takes a dict of fits by name, such as {'small': fit_a, 'large': fit_b}.")
    for name, fit in fits.items():
        if not isinstance(fit, Estimate):
            raise InputError(f"compare takes fits, but {name!r} is a {type(fit).__name__}.")
    _check_same_observations(fits)
    rows = [[getattr(fit, column) for column in _COLUMNS] for fit in fits.values()]
    table = pd.DataFrame(rows, index=pd.Index(list(fits), name="fit", tupleize_cols=False), columns=_COLUMNS)
    if table["aic"].isna().any():
        raise InputError(
            f"{listed(table.index[table['aic'].isna()])} has no AIC to rank by: a quasi family, for one, has no "
            "likelihood. Leave it out, or compare the fits by score() on other rows."
        )
    aic = table["aic"].to_numpy()
    table.insert(3, "delta_aic", _above_least(aic))
    table.insert(4, "weight", akaike_weights(aic))
    if any(fit._counted_parameters for fit in fits.values()):
        table.insert(1, "parameters", [fit._counted for fit in fits.values()])
    table["p"] = _pvalues(fits, nested)
    return table.sort_values("aic", kind="stable")


def _pvalues(fits: Mapping[str, Estimate], is_vouched: bool) -> list[float]:
    """A fit that is larger than both its neighbours is tested against the earlier."""
    found = dict.fromkeys(fits, math.nan)
    for pair in pairwise(fits):
        (small, smaller), (name, larger) = sorted(
            ((each, fits[each]) for each in pair), key=lambda own: own[1]._counted
        )
        df, statistic = larger._counted - smaller._counted, 2 * (larger.loglik - smaller.loglik)
        is_testable = df > 0.5 and larger._has_plain_likelihood() and smaller._has_plain_likelihood()
        nesting = larger._nesting(smaller) if is_testable else None
        if is_vouched and (not is_testable or small != pair[0]):
            raise InputError(
                f"nested=True needs fewer parameters in {pair[0]!r} than in {pair[1]!r}, and both fitted by maximum "
                "likelihood: no prior, smooth or sandwich. Put the smaller first, or leave nested out."
            )
        if is_vouched and nesting is None:
            factor = normal_inflation(round(df), larger.residual_df, max(larger.n / larger.residual_df, 1))
            nesting = Nesting(round(df), 0, factor)
        if nesting is not None and statistic < -_MOST_SHORTFALL:
            warn(
                f"{name!r} holds {small!r} as a special case and fits worse, so it is at a local optimum, or is an "
                "approximation. It has no p."
            )
        elif nesting is not None and math.isnan(found[name]):
            found[name] = nesting.pvalue(statistic if statistic > _TIE else statistic * 0)
    return list(found.values())


def akaike_weights(aic: Array) -> Array:
    """exp(−AIC/2), scaled to sum to 1."""
    support = np.exp(-_above_least(aic) / 2)
    weights: Array = support / support.sum()
    return weights


def _above_least(aic: Array) -> Array:
    """An exact fit has an AIC of −∞, which is 0 above itself."""
    above: Array = np.subtract(aic, aic.min(), out=np.zeros(len(aic)), where=aic > aic.min())
    return above


def _check_same_observations(fits: Mapping[str, Estimate]) -> None:
    marks = {name: mark for name, fit in fits.items() if (mark := fit._fingerprint()) is not None}
    for first, other in pairwise(marks):
        n, pair = fits[first].n, f"{first!r} and {other!r}"
        if not math.isclose(n, fits[other].n, rel_tol=1e-9):
            raise InputError(
                f"{pair} were fitted to different observations: {count(n)} and {count(fits[other].n)}. "
                "Fit both to the same rows and weights. Where a column has missing values, drop those "
                "rows first."
            )
        if not same_values(marks[first], marks[other], n):
            raise InputError(
                f"{pair} were fitted to different observations, so their likelihoods cannot be compared. Fit "
                "both to the same rows, with the same response in the same units (not y against log(y))."
            )
        if min(marks[first][0], marks[other][0]) < 0 and not same_measure(marks[first], marks[other], n):
            raise InputError(
                f"{pair} cannot be compared: a Cox or conditional likelihood is only of which rows had the events, "
                "given its sets. Compare it with fits of the same family, strata= and entry=."
            )
        if not same_measure(marks[first], marks[other], n):
            raise InputError(
                f"{pair} cannot be compared: one gives the observations a probability where the other gives "
                "a density, which depends on the units. Compare laws of counts only with each other."
            )
    if len(fits) > 1 and (unchecked := [name for name in fits if name not in marks]):
        warn(
            f"maxpost never saw the observations behind {listed(unchecked)}. The ranking holds only if every "
            "log-likelihood is of the same observations, with all its constants."
        )
