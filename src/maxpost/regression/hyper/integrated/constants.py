"""A family's own parameters, such as a dispersion or theta. In the marginal likelihood they are coefficients too."""

from dataclasses import dataclass, replace
from math import log

import numpy as np

from maxpost.arrays import Array
from maxpost.families import RowFamily
from maxpost.families.dispersed import Dispersed
from maxpost.families.scalar import POWERS
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import Noise

# On the scale of its link: a parameter that has gone so far towards its limit may be on its way there.
_ASTRAY = 3.0
# On that of a power's, how far inside its range the trial values lie.
_INSIDE = np.arange(4.0)


@dataclass(frozen=True, eq=False)
class Constants:
    """The `problem`'s family holds the parameter that `noise` says is estimated. Its `dispersion` is the latest."""

    problem: Problem
    noise: Noise
    dispersion: float

    @property
    def name(self) -> str | None:
        return self.noise.estimated[0] if self.noise.estimated else None

    @property
    def has_dispersion(self) -> bool:
        """Among the constants. Beside a power that is estimated, a stated one is too, and is frozen."""
        return self.problem.family.has_dispersion and (self.noise.dispersion is None or self.name is not None)

    @property
    def _dispersion_power(self) -> int:
        """Its constant is the logarithm of this root."""
        return 2 if self.problem.family.scale == "mean" else 1

    def freed(self, frees_held: bool) -> tuple[Problem, Array, float]:
        """The problem with these constants after its own, their values, and the dispersion that is left."""
        family, values = self.problem.family, []
        if self.has_dispersion:
            family, values = Dispersed.around(family), [log(self.dispersion) / self._dispersion_power]
        if frees_held and self.name:
            family = family.freed(self.name)
            values.append(float(family.predictors[-1].link.of_mean(np.array(self.problem.family.held[self.name]))))
        problem = self.problem if family is self.problem.family else self.problem.with_family(family)
        if self.has_dispersion and self.noise.dispersion is not None:
            frozen = np.append(problem.basis.frozen, self.problem.basis.size)
            problem = replace(problem, basis=replace(problem.basis, frozen=frozen))
        return problem, np.array(values), 1.0 if self.has_dispersion else self.dispersion

    def at(self, freed: RowFamily, values: Array) -> "Constants":
        """With the constants that `freed` added at these values."""
        found = self
        if self.has_dispersion and self.noise.dispersion is None:
            found = replace(found, dispersion=float(np.exp(self._dispersion_power * values[0])))
        if len(values) > self.has_dispersion:
            found = found.holding(float(freed.predictors[-1].link.mean(values[-1])))
        return found

    def holding(self, value: float) -> "Constants":
        assert self.name
        return replace(self, problem=self.problem.with_family(self.problem.family.with_held(**{self.name: value})))

    def limit_near(self, freed: RowFamily, first: float, value: float) -> float | None:
        """That to which the held parameter seems to run, from `first` to `value` on the scale of its link."""
        if self.name and self.name in (limits := self.problem.family.limits):
            return limits[self.name] if value > first + _ASTRAY else None
        power = float(freed.predictors[-1].link.mean(np.array(value)))
        return None if POWERS[0] <= power <= POWERS[1] else POWERS[power > POWERS[1]]

    def trial_values(self) -> Array:
        """From all but the limit at which the parameter is held, inwards."""
        assert self.name
        family = self.problem.family
        if self.name in family.limits:
            return family.trial_values(self.name, self.problem.totals.mean)[::-1]
        link = Dispersed.around(family).freed(self.name).predictors[-1].link
        end = link.of_mean(np.array(family.held[self.name]))
        return link.mean(end - np.sign(end) * _INSIDE)
