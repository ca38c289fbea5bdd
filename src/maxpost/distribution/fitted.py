"""A fitted law while its rows are at hand: what profiles, the evidence and the checks of a prior need."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from math import isfinite
from typing import NamedTuple, Self

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.distribution.data.existence import not_reached
from maxpost.distribution.data.observations import observe
from maxpost.distribution.data.sample import Sample
from maxpost.distribution.inference.earlier import stand_in, together
from maxpost.distribution.inference.limits import LawLimits
from maxpost.distribution.kernels.kernel import Kernel
from maxpost.errors import Error
from maxpost.estimate.conflict import DOUBT
from maxpost.parametric.axes import INFINITE
from maxpost.parametric.likelihood import Mode
from maxpost.parametric.solution import ParametricFit
from maxpost.priors.forms import JointNormal, Prior
from maxpost.priors.penalty import Penalty

_LIMITS = {
    "df": "df is infinite: the tails are no heavier than those of a normal law, so this is the normal fit.",
    "theta": "theta is infinite: the counts are no more spread than Poisson's, so this is the Poisson fit.",
}


@dataclass(frozen=True, eq=False)
class FittedLaw(ParametricFit):
    likelihood: Kernel
    sample: Sample

    @classmethod
    def solve(cls, kernel: Kernel, sample: Sample, fixed: Array, prior: Prior, penalty: Penalty) -> Self:
        return cls(kernel, prior, penalty, kernel.mode(penalty, fixed), fixed, sample)

    def limits(self) -> LawLimits:
        """Those of the likelihood that the default limits rest on."""
        fit = self if self.pooled is None else self.pooled.both
        if (soft := fit.likelihood.softened()) is not fit.likelihood:
            with np.errstate(all="ignore"):
                fit = self.solve(soft, fit.sample, fit.fixed, fit.prior, fit.penalty)
        return LawLimits(fit.likelihood, fit)

    def profile_limits(self, values: Array, se: Array, critical: float) -> Array:
        return LawLimits(self.likelihood, self).of_profiles(critical)

    def infinite_estimates(self) -> list[str]:
        """A sentence for each estimate that is infinite."""
        is_infinite = (self.mode.x >= INFINITE) & ~self.held
        return [_LIMITS[name] for name in compress(self.likelihood.names, is_infinite) if name in _LIMITS]

    @np.errstate(all="ignore")
    def least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        kernel, objective = self.likelihood, self.objective(penalty)
        found = kernel.search(objective, start)
        if found.trouble == "stalled":
            others = (kernel.search(objective, other) for other in kernel.all_starts(objective))
            again = min(others, key=lambda other: other.value)
            # Two searches that stall at the same height have met the rounding floor of an endless slope.
            if again.trouble == "stalled" and not abs(again.value - found.value) < 1e-3:
                raise not_reached(kernel.law, found.x)
            found = min(found, again, key=lambda other: other.value)
        if found.trouble == "unbounded" or not isfinite(found.value):
            raise not_reached(kernel.law, found.x)
        return found.x, found.value

    def mle(self) -> tuple[Array, Array]:
        x, se = super().mle()
        return self.likelihood.reported(x), se

    def identified(self, covered: BoolArray) -> int:
        """All of them, unless the rows are intervals with so few ends that only a share or two is known."""
        data, count = self.likelihood.data, int(covered.sum())
        if data.exact is not None:
            return count
        ends = np.unique(np.concatenate([group.values.ravel() for group in data.intervals if group.sign > 0]))
        return max(min(count, len(ends) - int((~self.held & ~covered).sum())), 0)

    @cached_property
    def pooled(self) -> "PooledSamples | None":
        """Where the prior is an earlier estimate from few values: fits to rows that stand for those, and to all."""
        if not isinstance(self.prior, JointNormal) or not self.penalty.covered[~self.held].all():
            return None
        [tie], x = self.penalty.typical_curvature.ties, np.where(self.penalty.covered, self.penalty.middle, self.fixed)
        with suppress(Error), np.errstate(all="ignore"):
            if rows := stand_in(self.likelihood, self.sample, x, (tie.places, tie.root())):
                return PooledSamples(self._refitted(rows), self._refitted(together(rows, self.sample)))
        return None

    def _refitted(self, sample: Sample) -> "FittedLaw":
        kernel = type(self.likelihood)(self.likelihood.law, observe(sample, self.likelihood.law))
        return self.solve(kernel, sample, self.fixed, None, Penalty.flat(len(self.fixed)))

    def _conflict(self) -> float | None:
        """The normal approximation of a few values has thin tails, so a doubt is settled between the two samples."""
        pvalue = super()._conflict()
        if pvalue is None or not pvalue < DOUBT or self.pooled is None:
            return pvalue
        earlier, both = self.pooled
        statistic = 2 * (both.mode.value - earlier.mode.value - self.least(earlier.penalty, self.mode.x)[1])
        # Each sample needs Bartlett's correction.
        return self.tail(self.identified(self.penalty.covered), max(earlier._corrected(statistic, 1), 0))

    def _corrected(self, statistic: float, share: float) -> float:
        """Bartlett's correction of a `share` of it: a location and a spread fit n values too well by n / (n − 1)."""
        has_spread = np.count_nonzero(~self.held) > 1 and not self.likelihood.law.discrete
        return statistic * (1 - has_spread * share / max(self.sample.n, 2))

    def tail(self, df: float, statistic: float) -> float:
        """Only the likelihood's part needs correcting, and it shrinks as the data outweigh the prior."""
        share = 1 - self.effective_parameters() / (2 * np.count_nonzero(~self.held))
        return super().tail(df, self._corrected(statistic, float(share)))

    def _flat_mode(self) -> Mode:
        return self.likelihood.mode(Penalty.flat(len(self.fixed)), self.fixed)

    def _notes(self) -> list[str]:
        return super()._notes() + self.likelihood.remarks(self.mode)

    def _without_errors(self, stuck: BoolArray) -> list[str]:
        return self.infinite_estimates() + super()._without_errors(stuck)


class PooledSamples(NamedTuple):
    earlier: FittedLaw
    both: FittedLaw
