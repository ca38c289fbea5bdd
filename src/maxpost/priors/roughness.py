"""The prior of a smooth's waves."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from maxpost.arrays import Array
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.terms import Ridge
from maxpost.solvers.addition import Addition

# The search starts with this share of the waves free. From a straight line it would not see a quick one.
_FIRST_SHARE = 1 / 3


@dataclass(frozen=True, eq=False)
class Roughness(LearnedTerm):
    """Independent coefficients. The precision is the sum of the rows of `roughness`, each over its own variance."""

    roughness: Array

    is_reported: ClassVar[bool] = False
    is_graded: ClassVar[bool] = True

    def start(self, information: Array, dispersion: float) -> Array:
        typical = np.median(information) or 1
        levels = (np.unique(own[own > 0]) for own in self.roughness)
        return np.log([own[int(_FIRST_SHARE * len(own))] * dispersion / typical for own in levels])

    def prior(self, logs: Array) -> Ridge:
        return Ridge(np.exp(-logs) @ self.roughness)

    def slopes(self, logs: Array) -> list[Addition]:
        return [Addition(own) for own in np.exp(-logs)[:, None] * self.roughness]

    def log_determinant(self, logs: Array) -> tuple[float, Array]:
        return float(np.log(self.prior(logs).precision).sum()), self._fractions(logs).sum(axis=1)

    def draws(self, logs: Array, normals: Array) -> Array:
        return normals / np.sqrt(self.prior(logs).precision)[:, None]

    def shares(self, logs: Array, x: Array) -> list[Array]:
        return list(self._fractions(logs) * x)

    def variances(self, logs: Array) -> tuple[Array, Array]:
        """Those of the slowest wave."""
        variances = np.exp(logs) / self._slowest
        return variances, np.diag(variances)

    @cached_property
    def _slowest(self) -> Array:
        """Its roughness, judged from all the waves as if the rows were spread evenly, so no outlier decides it."""
        levels = (np.unique(own[own > 0]) for own in self.roughness)
        return np.array([np.median(own / (1 + np.arange(len(own)) / 1.5) ** 4) for own in levels])

    def _fractions(self, logs: Array) -> Array:
        parts = np.exp(-logs)[:, None] * self.roughness
        return np.asarray(parts / parts.sum(axis=0))
