"""The priors of what a fit estimates beside its parameters: the noise, a family's constants and learned scales."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import InputError, listed
from maxpost.estimate.posterior.target import Priors, Ranges
from maxpost.laws import Gamma, Law, LogLogistic
from maxpost.priors.parsing import parse_prior

TOWARDS_A_LIMIT: Mapping[str, Law] = {"df": Gamma(2, 0.1), "theta": LogLogistic(0.5, 1)}
"""As these grow the law becomes a simpler one, so under a flat prior their posterior is never proper. The first is
Juárez and Steel's (2010). The second has a density above 0 at the Poisson law, in 1/√theta."""

FAR_START = 50.0
"""Where the search for one of those begins, if its estimate is larger."""


class PositivePrior(NamedTuple):
    """A law cut to a range. Without a law it is flat, and for the noise, flat on the logarithm."""

    name: str
    law: Law | None = None
    lower: float = 0.0
    upper: float = np.inf
    is_stated: bool = False
    is_noise: bool = False

    @property
    def is_proper(self) -> bool:
        return self.law is not None or self.upper < np.inf

    @property
    def ends(self) -> tuple[float, float]:
        lower, upper = (-np.inf, np.inf) if self.law is None else self.law.support
        return max(lower, self.lower), min(upper, self.upper)

    def log_density(self, values: Array) -> Array:
        if self.law is not None:
            logs = self.law.logpdf(values) - np.log(self.law.sf(self.lower) - self.law.sf(self.upper))
        else:
            logs = -np.log(values if self.is_noise else self.upper - self.lower if self.is_proper else 1.0)
        return np.where((self.lower <= values) & (values <= self.upper), logs, -np.inf)

    def described(self) -> str:
        if self.law is None:
            form = f"uniform from {self.lower:g} to {self.upper:g}" if self.is_proper else "flat"
            return f"{self.name} is {form}{' on its logarithm' * self.is_noise}"
        rounded = ", ".join(f"{name}={value:.3g}" for name, value in self.law.parameters.items())
        return f"{self.name} is {type(self.law).__name__}({rounded}){' above 0' * (self.law.support[0] < 0)}"


def with_stated(defaults: Sequence[PositivePrior], prior: object) -> list[PositivePrior]:
    """With the laws of `posterior(prior=…)` in the place of the defaults."""
    names, stated = [each.name for each in defaults], parse_prior(prior) or {}
    choices = f"It takes {listed(names)}" if names else "This fit has nothing else"
    if not isinstance(stated, dict) or not set(stated) <= set(names):
        raise InputError(
            f"prior= here is a dict of laws for the noise, a family's constants and learned scales. {choices}. "
            "State any other prior in the fit."
        )
    found = []
    for each in defaults:
        law = stated.get(each.name, each.law)
        is_law = isinstance(law, Law) and not law.discrete and law.sf(each.lower) > law.sf(each.upper)
        if each.name in stated and not is_law:
            raise InputError(
                f"The prior of {each.name!r} must be a continuous law that reaches between {each.lower:g} and "
                f"{each.upper:g}, such as mp.Gamma(2, 0.1)."
            )
        found.append(each._replace(law=law, is_stated=True) if each.name in stated else each)  # type: ignore[arg-type]
    return found


def priors_from(log_mass: float, positives: Sequence[PositivePrior], flat: Sequence[str]) -> Priors:
    """`flat` are the other parameters whose prior is improper, and `log_mass` is that of the rest."""
    defaults, notes = [each.described() for each in positives if not each.is_stated], []
    if defaults:
        notes.append(
            f"Default prior{'s' * (len(defaults) > 1)}: {'; '.join(defaults[:8])}{'; …' * (len(defaults) > 8)}."
        )
    if improper := [*flat, *(each.name for each in positives if not (each.is_proper or each.is_noise))]:
        notes.append(f"There is no evidence without a proper prior on {listed(improper, 4)}.")
    elif np.isnan(log_mass):
        notes.append("There is no evidence, since the constant of the prior's density is not known.")
    return Priors(np.nan if improper else log_mass, tuple(notes))


def ranges_of(positives: Sequence[PositivePrior]) -> Ranges:
    return Ranges(*np.array([each.ends for each in positives]).reshape(-1, 2).T)
