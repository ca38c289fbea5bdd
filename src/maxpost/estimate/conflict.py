"""Could these data have come from this prior?"""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtrc

from maxpost.arrays import Array
from maxpost.errors import warn
from maxpost.estimate.refittable import Refittable
from maxpost.priors.penalty import Penalty

WARNING_LEVEL = 0.01
# A conflict with a greater p-value is none by any test, and is spared the fits of a better one.
DOUBT = 0.2


def conflict_pvalue(
    refittable: Refittable, values: Array, tail: Callable[[float, float], float] = chdtrc, scores: Penalty | None = None
) -> float:
    """The χ² tail of twice (least penalised objective − least negative log-likelihood).

    The penalty is half the squared normal score of each parameter, which for a normal prior is its own.
    `tail` takes the degrees of freedom and the statistic. `scores` stands in for that penalty.
    """
    penalty = refittable.penalty
    if not penalty.has_normal_scores or (df := refittable.identified(penalty.covered) - penalty.nullity) <= 0:
        return np.nan
    with_prior = refittable.least(scores or penalty.as_normal_scores(), values)[1]
    without = refittable.least(Penalty.flat(len(values)), values)[1]
    return float(tail(df, 2 * max(with_prior - without, 0)))


def warn_of_conflict(pvalue: float | None) -> None:
    if pvalue is not None and pvalue < WARNING_LEVEL:
        # Far out in the tail, a large regression passes an approximation.
        size = "p < 1e-06" if pvalue < 1e-6 else f"p = {pvalue:.2g}"
        warn(
            f"The data contradict the prior ({size}), so it probably makes the estimate worse. "
            "See prior_effect() for where, and widen or move the prior."
        )
