"""What an estimate keeps of the user's data and function, for profiles and pictures."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, isclose
from typing import NamedTuple, Self

import numpy as np
from scipy.special import fdtrc

from maxpost.arrays import Array, IntArray
from maxpost.errors import ChangedDataError, ConvergenceError
from maxpost.estimate.profile import HeldFit
from maxpost.fusion.inference.profile import PlainProfile, Surface
from maxpost.fusion.model.inputs import CurveModel
from maxpost.parametric.likelihood import ParametricLikelihood
from maxpost.parametric.solution import ParametricFit
from maxpost.priors.penalty import Penalty

CHANGED = (
    "The model no longer gives what it gave when it was fitted: an array or a variable that it uses has changed "
    "since. Fit again, or give it data of its own, as in `lambda a, t=t.copy(): …`."
)
_UNTESTABLE = (
    "The prior is not tested against the data: it has no finite variance, and they determine only some "
    "combinations of the parameters."
)


class FittedReadings(NamedTuple):
    """The readings, their predictions, the noise's scale, and the residuals on a standard normal scale.

    `label` is the readings' name, if they have one, and `curve` is the model, if it takes `x`.
    """

    z: Array
    fitted: Array
    scale: Array | float
    scores: Array
    label: str
    curve: CurveModel | None


@dataclass(frozen=True, eq=False)
class RetainedFit(ParametricFit):
    """A function sees the variables around it as they are now, and a loop may have rebound them.

    So the fit without the prior is made at once, and a later one first checks that nothing has changed.
    """

    rows: FittedReadings | None
    _value: float
    # The degrees of freedom behind a noise that an earlier fit estimated, and that scales its posterior too.
    noise_df: float = inf
    _mle: list[tuple[Array, Array]] = field(default_factory=list)

    @classmethod
    def of(cls, solution: ParametricFit, rows: FittedReadings | None, *, eager: bool, noise_df: float = inf) -> Self:
        likelihood, mode = solution.likelihood, solution.mode
        value = likelihood.at(mode.x).value
        fit = cls(likelihood, solution.prior, solution.penalty, mode, solution.fixed, rows, value, noise_df)
        if eager and not solution.penalty.is_flat:
            fit.mle()
        return fit

    def least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        if penalty.is_flat and self.without_prior is not None:
            return self.without_prior
        self._check_unchanged()
        return super().least(penalty, start)

    def mle(self) -> tuple[Array, Array]:
        if not self._mle:
            if not self.penalty.is_flat:
                self._check_unchanged()
            self._mle.append(super().mle())
        return self._mle[0]

    @np.errstate(all="ignore")
    def limits_of_profiles(self, places: IntArray, critical: float) -> Array:
        """Shape (places, 2)."""
        surface, x = self._surface(), self.mode.x
        units = (
            np.where(np.isnan(surface.se), self._strides(), surface.se) if np.isnan(surface.se).any() else surface.se
        )
        limits = [
            PlainProfile(surface, place, unit if unit > 0 else max(abs(x[place]), 1)).limits(critical)
            if unit
            else [x[place]] * 2
            for place, unit in zip(places.tolist(), units[places].tolist(), strict=True)
        ]
        return np.reshape(limits, (-1, 2))

    @np.errstate(all="ignore")
    def holding(self, values: Array, places: IntArray, units: Array) -> HeldFit:
        surface = self._surface()
        return self._holding(places, surface.walker(np.isin(np.arange(len(self.fixed)), places)), surface.search)

    def _surface(self) -> Surface:
        self._check_unchanged()
        return Surface(self.as_fitted())

    def _strides(self) -> Array:
        """About how far each parameter can move alone for one nat, also from a bound or a kink."""
        gradient, curvature = self.objective().at(self.mode.x).derivatives()
        steepness = np.abs(gradient) + self.penalty.rate + np.sqrt(np.abs(curvature.dense().diagonal()))
        return np.where(steepness > 0, 1 / steepness, np.nan)

    @cached_property
    def without_prior(self) -> tuple[Array, float] | None:
        """The place and value of the least negative log-likelihood, or None if it was not found."""
        if self.penalty.is_flat:
            return self.mode.x, self._value
        start = self._mle[0][0] if self._mle and np.isfinite(self._mle[0][0]).all() else self.mode.x
        try:
            return super().least(Penalty.flat(len(start)), start)
        except ConvergenceError:
            return None

    @np.errstate(all="ignore")
    def as_fitted(self) -> Self:
        """A copy whose function is as it was at the fit."""
        for version in self.likelihood.versions():
            if self._is_unchanged(version):
                return replace(self, likelihood=version)
        raise ChangedDataError(CHANGED)

    @np.errstate(all="ignore")
    def _check_unchanged(self) -> None:
        if not self._is_unchanged(self.likelihood):
            raise ChangedDataError(CHANGED)

    def tail(self, df: float, statistic: float) -> float:
        if self.noise_df == inf:
            return super().tail(df, statistic)
        return float(fdtrc(df, self.noise_df, statistic / np.float64(df)))

    @cached_property
    def is_underdetermined(self) -> bool:
        """Whether the data determine fewer combinations than there are parameters with a prior."""
        return self.identified(self.penalty.covered) < int(self.penalty.covered.sum())

    def _is_untestable(self) -> bool:
        return any(not law.variance < inf for _, law in self.penalty.laws()) and self.is_underdetermined

    def _conflict(self) -> float | None:
        return np.nan if self._is_untestable() else super()._conflict()

    def _notes(self) -> list[str]:
        return super()._notes() + [_UNTESTABLE] * self._is_untestable()

    def _is_unchanged(self, likelihood: ParametricLikelihood) -> bool:
        now = likelihood.at(self.mode.x)
        return isclose(now.value, self._value, rel_tol=1e-9, abs_tol=1e-6 + now.noise)
