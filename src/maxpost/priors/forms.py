"""The priors that are not laws."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import InputError, unknown
from maxpost.laws import Laplace, Law, Normal
from maxpost.priors.joint import joint_term, marginal_root
from maxpost.priors.matrices import PenaltyMatrix
from maxpost.priors.multivariate import MultivariateNormal
from maxpost.priors.terms import PenaltyTerm, PriorTerm
from maxpost.solvers.roots import Root


@dataclass(frozen=True)
class ElasticNet:
    """Adds `l1·|β| + l2·β²/2` to the summed negative log-likelihood, for each coefficient β."""

    l1: float
    l2: float

    def __post_init__(self) -> None:
        for name, value in (("l1", self.l1), ("l2", self.l2)):
            if not (isinstance(value, Real) and 0 <= value < np.inf):
                raise InputError(f"ElasticNet's {name} must be a finite number of at least 0; got {value!r}.")
            object.__setattr__(self, name, float(value))


@dataclass(frozen=True)
class Auto:
    """A zero-centred `"normal"` or `"laplace"` prior whose scales are chosen from the data.

    The numeric columns, standardised, share one scale, and each categorical term has its own. A column that
    is mostly one value, as a word's count is 0, is measured by the size of its other values. With
    `units="raw"` the numeric columns keep their own units.
    """

    law: str = "normal"
    units: str = "standardised"

    def __post_init__(self) -> None:
        if self.law not in ("normal", "laplace"):
            raise unknown("automatic prior", self.law, ("normal", "laplace"))
        if self.units not in ("standardised", "raw"):
            raise unknown("choice of units", self.units, ("standardised", "raw"))


class Pooled:
    """Marks the law that `Auto` chose for a category. Passed again, it too gives every level a coefficient."""


class PooledNormal(Normal, Pooled):
    pass


class PooledLaplace(Laplace, Pooled):
    pass


def pooled(law: Law) -> Law:
    return PooledLaplace(law.loc, law.scale) if isinstance(law, Laplace) else PooledNormal(**law.parameters)


@dataclass(frozen=True, eq=False)
class JointNormal:
    """A correlated normal prior on named parameters. `root` is that of its covariance."""

    names: tuple[str, ...]
    mean: Array
    root: Root

    def marginal(self, places: Sequence[int]) -> "JointNormal":
        """The prior of some of the parameters."""
        chosen = np.asarray(places, np.intp)
        names = tuple(self.names[place] for place in places)
        return JointNormal(names, self.mean[chosen], marginal_root(self.root, chosen))

    def term(self) -> PenaltyTerm:
        return joint_term(self.mean, self.root)

    def __repr__(self) -> str:
        return f"an earlier posterior on {len(self.names):,} parameter{'s' * (len(self.names) != 1)}"


SinglePrior: TypeAlias = Law | ElasticNet | Auto | JointNormal | MultivariateNormal | PenaltyMatrix | PriorTerm | None
Key: TypeAlias = str | tuple[str, ...]
"""A name, or the names of the coefficients that one prior ties together, in its own order."""
Prior: TypeAlias = SinglePrior | dict[Key, SinglePrior]
