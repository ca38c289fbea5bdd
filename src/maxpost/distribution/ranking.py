"""Which law fits a sample best."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from maxpost.distribution.assembly import law_fields, law_named
from maxpost.distribution.data.sample import Censored, Sample, read_sample
from maxpost.distribution.estimate import DistributionEstimate, Truncation
from maxpost.distribution.inference.empirical import empirical
from maxpost.errors import ConvergenceError, Error, InputError, listed, warn
from maxpost.estimate.comparison import akaike_weights
from maxpost.laws import LAWS, Law
from maxpost.laws.base import LawKind

if TYPE_CHECKING:
    import pandas as pd

_KINDS = ("continuous", "discrete")
# These are for maxima and for the values above a threshold. Only the user knows that the data are such.
_OF_EXTREMES = ("gev", "generalised_pareto", "pareto")
_AGAINST_CHANCE = 1e6


def rank_distributions(
    x: ArrayLike | Censored,
    laws: str | Iterable[str | type[Law]] | None = None,
    *,
    weights: ArrayLike | None = None,
    truncation: Truncation | None = None,
) -> pd.DataFrame:
    """Fit each law that suits the data by maximum likelihood, and rank them by AIC, best first.

    The table is indexed by law, with `loglik`, `aic`, `bic`, `weight` (exp(−AIC/2), scaled to sum to 1) and
    `ks`, the greatest gap between the law's cdf and the data's. `attrs["left_out"]` gives the reason for each
    law that has no row. The other arguments are those of `fit_distribution`.

    Args:
        laws: Names, `"continuous"` or `"discrete"`. A density and a probability cannot be compared, so the
            kinds are never mixed. Left out, uncensored whole numbers of at least 0 are taken as counts,
            unless they come in round steps, such as of 10. The laws of extremes and SciPy's are ranked only if named.
    """
    import pandas as pd

    asked = not (laws is None or (isinstance(laws, str) and laws in _KINDS))
    rows, failures = {}, dict[str, Error]()
    with np.errstate(all="ignore"):
        sample = read_sample(x, weights, truncation)
        candidates, seen = _candidates(sample, laws), None
        if candidates[0].discrete:
            sample.warn_if_zeros_seem_meant()
        for law in candidates:
            try:
                fit = DistributionEstimate(**law_fields(sample, law))
            except Error as error:
                failures[law.name] = error
                continue
            seen = seen or empirical(sample)
            rows[law.name] = fit.loglik, fit.aic, fit.bic, seen.distance(fit.law)
    # The exponential law fits even constant data, but there is nothing to rank it against.
    if not rows or (list(rows) == ["exponential"] and not asked and not sample.censored):
        raise next(
            (error for error in failures.values() if not isinstance(error, InputError)), next(iter(failures.values()))
        )
    for name, failure in failures.items():
        if asked or isinstance(failure, ConvergenceError) or (name == "weibull" and len(rows) == 1):
            warn(f"The ranking leaves out {name!r}. {failure}")
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="law"), ["loglik", "aic", "bic", "ks"])
    table.insert(3, "weight", akaike_weights(table["aic"].to_numpy()))
    table = table.sort_values("aic", kind="stable")
    table.attrs["left_out"] = {name: str(failure) for name, failure in failures.items()}
    return table


def _are_counts(sample: Sample) -> bool:
    values = sample.lower
    if sample.censored or not 0 <= values.min() <= values.max() < 2**53 or (values % 1).any():
        return False
    # Measurements in round steps, as of 25 g, share a factor more often than counts could by chance.
    step = np.gcd.reduce(values.astype(np.int64))
    return bool(step <= 1 or (len(np.unique(values[values > 0])) - 1) * np.log(step) < np.log(_AGAINST_CHANCE))


def _candidates(sample: Sample, laws: str | Iterable[str | type[Law]] | None) -> list[LawKind]:
    if laws is None:
        laws = "discrete" if _are_counts(sample) else "continuous"
    if isinstance(laws, str) and laws in _KINDS:
        # An interval that reaches past 1 is possible under a beta law, but is not one of a proportion.
        reach = sample.upper.max(where=sample.upper < inf, initial=-inf)
        usual = (law for name, law in LAWS.items() if name not in _OF_EXTREMES)
        return [law for law in usual if law.discrete == (laws == "discrete") and law.support[1] >= reach]
    chosen = list(dict.fromkeys(map(law_named, laws if np.iterable(laws) and not isinstance(laws, str) else [laws])))
    if not chosen:
        raise InputError("laws is empty. Name some, or leave it out to try all that suit the data.")
    if len({law.discrete for law in chosen}) > 1:
        raise InputError(
            f"Laws of counts ({listed(law.name for law in chosen if law.discrete)}) give probabilities and "
            "the others give densities, so they cannot be ranked together. Rank each kind by itself."
        )
    return chosen
