"""A fitted law while its rows are at hand: what profiles, the evidence and the checks of a prior need."""

from dataclasses import dataclass
from math import isfinite
from typing import Self

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.distribution.axes import INFINITE
from maxpost.distribution.existence import not_reached
from maxpost.distribution.kernel import Kernel
from maxpost.distribution.optimum import all_starts, best_optimum, search
from maxpost.distribution.sample import Sample
from maxpost.distribution.search import Named
from maxpost.estimate.modes import Mode
from maxpost.estimate.parametric import Solution
from maxpost.priors.forms import Prior
from maxpost.priors.penalty import Penalty

_LIMITS = {
    "df": "df is infinite: the tails are no heavier than those of a normal law, so this is the normal fit.",
    "theta": "theta is infinite: the counts are no more spread than Poisson's, so this is the Poisson fit.",
}


@dataclass(frozen=True, eq=False)
class FittedLaw(Solution):
    """It covers all the law's parameters. `fixed` is NaN for those that were estimated."""

    kernel: Kernel
    sample: Sample
    fixed: Array

    @classmethod
    def solve(cls, kernel: Kernel, sample: Sample, fixed: Array, prior: Prior, penalty: Penalty) -> Self:
        mode = best_optimum(kernel, penalty, fixed)
        return cls(Named(kernel, fixed, fixed == fixed), prior, penalty, mode, kernel, sample, fixed)

    def limits(self) -> list[str]:
        """A sentence for each estimate that is infinite."""
        return [
            _LIMITS[name]
            for name, value, stated in zip(self.kernel.names, self.mode.x.tolist(), self.fixed.tolist(), strict=True)
            if name in _LIMITS and value >= INFINITE and stated != stated
        ]

    @np.errstate(all="ignore")
    def least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        held = self.held
        found = search(self.kernel, penalty, np.where(np.isinf(start), INFINITE, start), held)
        if found.trouble == "stalled":
            others = (
                search(self.kernel, penalty, other, held) for other in all_starts(self.kernel, penalty, self.fixed)
            )
            again = min(others, key=lambda other: other.value)
            # Two searches that stall at the same height have met the rounding floor of an endless slope.
            if again.trouble == "stalled" and not abs(again.value - found.value) < 1e-3:
                raise not_reached(self.kernel, found.x)
            found = min(found, again, key=lambda other: other.value)
        if found.trouble == "unbounded" or not isfinite(found.value):
            raise not_reached(self.kernel, found.x)
        return found.x, found.value

    def unaided(self) -> tuple[Array, Array]:
        x, se = super().unaided()
        return self.kernel.reported(x), se

    def identified(self, covered: BoolArray) -> int:
        """All of them, unless the rows are intervals with so few ends that only a share or two is known."""
        data, count = self.kernel.data, int(covered.sum())
        if data.exact is not None:
            return count
        ends = np.unique(np.concatenate([group.values.ravel() for group in data.intervals if group.sign > 0]))
        return max(min(count, len(ends) - int((~self.held & ~covered).sum())), 0)

    def tail(self, freedom: float, statistic: float) -> float:
        """With Bartlett's correction: a location and a spread fit n values better than χ² says, by n / (n − 1).

        Only the likelihood's part of the statistic needs it, which shrinks as the data outweigh the prior.
        """
        if (estimated := int((~self.held).sum())) > 1 and not self.kernel.law.discrete:
            statistic *= 1 - (1 - self.effective_parameters() / (2 * estimated)) / max(self.sample.n, 2)
        return super().tail(freedom, statistic)

    def _flat_mode(self) -> Mode:
        return best_optimum(self.kernel, Penalty.flat(len(self.fixed)), self.fixed)

    def _without_errors(self, stuck: BoolArray) -> list[str]:
        return self.limits() + super()._without_errors(stuck)
