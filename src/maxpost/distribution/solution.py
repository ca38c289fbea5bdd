"""A fitted law while its rows are at hand: what profiles, the evidence and the checks of a prior need."""

from dataclasses import dataclass
from math import isfinite
from typing import Self

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.distribution.axes import INFINITE
from maxpost.distribution.existence import not_reached
from maxpost.distribution.kernel import Kernel
from maxpost.distribution.optimum import Optimum, all_starts, best_optimum, search
from maxpost.distribution.sample import Sample
from maxpost.distribution.search import Named
from maxpost.errors import ConvergenceError, NoEstimateError
from maxpost.estimate.covariance import Covariance
from maxpost.estimate.parametric import Curvature, Solution
from maxpost.estimate.parametric_mode import Mode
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
        x, value, free, root = best_optimum(kernel, penalty, fixed)
        loglik = -value if penalty.is_flat else kernel.terms(x).value
        # Only `identified` reads the information, and a law has no use for it there.
        mode = Mode(x, value, loglik, free, root, Curvature(np.empty((0, 0))))
        return cls(Named(kernel, fixed, fixed == fixed), prior, penalty, mode, kernel, sample, fixed)

    def limits(self) -> list[str]:
        """A sentence for each estimate that is infinite."""
        return [
            _LIMITS[name]
            for name, value, stated in zip(
                self.kernel.names, self.mode.x.tolist(), self.fixed.tolist(), strict=True
            )
            if name in _LIMITS and value >= INFINITE and stated != stated
        ]

    def covariance(self) -> Covariance:
        return self._covariance(Optimum(self.mode.x, self.mode.value, self.mode.free, self.mode.root))

    def effective_parameters(self) -> float:
        return max(super().effective_parameters() - np.count_nonzero(self.fixed == self.fixed), 0.0)

    @np.errstate(all="ignore")
    def least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        held = self.fixed == self.fixed
        found = search(self.kernel, penalty, np.where(np.isinf(start), INFINITE, start), held)
        if found.trouble == "stalled":
            others = (
                search(self.kernel, penalty, other, held)
                for other in all_starts(self.kernel, penalty, self.fixed)
            )
            again = min(others, key=lambda other: other.value)
            # Two searches that stall at the same height have met the rounding floor of an endless slope.
            if again.trouble == "stalled" and not abs(again.value - found.value) < 1e-3:
                raise not_reached(self.kernel, found.x)
            found = min(found, again, key=lambda other: other.value)
        if found.trouble == "unbounded" or not isfinite(found.value):
            raise not_reached(self.kernel, found.x)
        return found.x, found.value

    @np.errstate(all="ignore")
    def unaided(self) -> tuple[Array, Array]:
        if self.penalty.is_flat:
            return self.kernel.reported(self.mode.x), self.covariance().se
        try:
            optimum = best_optimum(self.kernel, Penalty.flat(len(self.fixed)), self.fixed)
        except (NoEstimateError, ConvergenceError):
            return self.kernel.reported(self.fixed), 0 * self.fixed
        return self.kernel.reported(optimum.x), self._covariance(optimum).se

    def identified(self, covered: BoolArray) -> int:
        """All of them, unless the rows are intervals with so few ends that only a share or two is known."""
        data, count = self.kernel.data, int(covered.sum())
        if data.exact is not None:
            return count
        ends = np.unique(np.concatenate([group.values.ravel() for group in data.intervals if group.sign > 0]))
        return max(min(count, len(ends) - int((np.isnan(self.fixed) & ~covered).sum())), 0)

    def _covariance(self, optimum: Optimum) -> Covariance:
        """A fixed parameter has an error of 0."""
        root = optimum.root
        if len(root) < len(optimum.x):
            root = np.zeros((len(optimum.x), len(root)))
            root[optimum.free] = optimum.root
            return Covariance(
                np.where(optimum.free, np.hypot.reduce(root, axis=1, initial=0), 0 * self.fixed), root
            )
        return Covariance(np.hypot.reduce(root, axis=1, initial=0), root)

    def _log_evidence(self) -> float:
        mode, estimated = self.mode, np.isnan(self.fixed)
        if not (self.penalty.covered & mode.free)[estimated].all():
            return np.nan
        volume = len(mode.root) * np.log(2 * np.pi) / 2 + np.linalg.slogdet(mode.root)[1]
        return float(mode.loglik + self.penalty.log_density(mode.x) + volume)

    def _notes(self) -> list[str]:
        if len(self.mode.root) == len(self.fixed):
            return []
        notes = self.limits()
        for place in np.flatnonzero(~self.mode.free & np.isnan(self.fixed)):
            on_kink = self.penalty.rate[place] > 0 and self.mode.x[place] == self.penalty.centre[place]
            where = "at the peak of a Laplace prior" if on_kink else "at a limit of its range"
            notes.append(
                f"No standard error for {self.kernel.names[place]!r}: it lies {where}, where the normal "
                "approximation does not hold."
                + " The other errors take it as fixed."
                * bool(self.mode.free.any())
            )
        return notes
