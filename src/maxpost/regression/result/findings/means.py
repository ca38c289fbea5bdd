"""Average predictions as a reader sees them, and the gaps between them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.estimate.record import SAVED_LEVEL
from maxpost.regression.result.effects.arguments import Arguments
from maxpost.regression.result.effects.quantities import Estimates, Quantities, differences
from maxpost.regression.result.findings.measure import Measure
from maxpost.report.wording import Interval

# Where one mean is so many times another, a change in percent says nothing that the two do not.
_MOST_RATIO = 100


class Gap(NamedTuple):
    """Between two means. `pvalues` are of the difference and of the ratio, as far as there are such."""

    difference: Interval | None
    ratio: Interval | None
    pvalues: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Means:
    """The class varies fastest."""

    measure: Measure
    quantities: Quantities

    @classmethod
    def of(cls, measure: Measure, arguments: Arguments, estimates: Estimates) -> Self:
        import pandas as pd

        count, link = len(estimates.values), arguments.response.bounding_link
        return cls(measure, Quantities(arguments.fit, *estimates, pd.RangeIndex(count), np.ones(count), link))

    def against(self, place: int) -> Self:
        """Of a relative measure: each over that one."""
        count = len(self.quantities.values)
        return replace(self, quantities=_less(self.quantities, np.arange(count), np.full(count, place)))

    @cached_property
    @np.errstate(all="ignore")
    def table(self) -> Array:
        """The estimates and their limits, shape (settings, classes, 3)."""
        table = self.quantities.table(SAVED_LEVEL)[["estimate", "lower", "upper"]].to_numpy()
        return np.asarray(np.exp(table) if self.measure.is_logged else table).reshape(-1, len(self.measure.nouns), 3)

    @np.errstate(all="ignore")
    def gaps(self, later: IntArray, earlier: IntArray, output: int) -> list[Gap]:
        """There is a ratio where both means are clearly above 0. Its limits are symmetric in the logarithm."""
        from scipy.sparse import diags_array

        own, table = self.quantities, self.table[:, output]
        pairs = [places * len(self.measure.nouns) + output for places in (later, earlier)]
        if self.measure.is_logged:
            return [Gap(None, logs.map(np.exp), (p,)) for logs, p in _tested(_less(own, *pairs))]
        values = np.where(own.values > 0, own.values, 1)
        logged = own.mapped(np.log(values), diags_array(1 / values), own.index)
        is_positive = (table if own.fit._covariance else table[:, :1]).min(axis=1) > 0
        found = zip(_tested(_less(own, *pairs)), _tested(_less(logged, *pairs)), later, earlier, strict=True)
        return [
            Gap(difference, logs.map(np.exp), (p, of_ratio))
            if is_positive[ends].all() and abs(logs.estimate) < np.log(_MOST_RATIO)
            else Gap(difference, None, (p,))
            for (difference, p), (logs, of_ratio), *ends in found
        ]


def _less(own: Quantities, later: IntArray, earlier: IntArray) -> Quantities:
    import pandas as pd

    estimates = differences(Estimates(own.values, own.jacobian), later, earlier)
    return Quantities(
        own.fit, *estimates, pd.RangeIndex(len(later)), np.zeros(len(later)), reach=own.reach_of_differences
    )


def _tested(quantities: Quantities) -> list[tuple[Interval, float]]:
    derived = quantities.derived()
    rows = zip(derived.estimate.tolist(), derived.limits(SAVED_LEVEL).tolist(), derived.pvalues().tolist(), strict=True)
    return [(Interval(value, *limits), p) for value, limits, p in rows]
