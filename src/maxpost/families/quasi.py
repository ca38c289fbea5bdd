"""A mean and a variance without a law: the counts' own variance, times a dispersion."""

from dataclasses import dataclass

from maxpost.families.scalar import Binomial, PoissonFamily


@dataclass(frozen=True)
class QuasiPoisson(PoissonFamily):
    name = "quasipoisson"
    requirement = "A quasi-Poisson response cannot be negative. Correct it, or use family='gaussian'."
    has_dispersion = True
    has_likelihood = False

    @property
    def variance_power(self) -> float:
        return 1.0


@dataclass(frozen=True)
class QuasiBinomial(Binomial):
    name = "quasibinomial"
    has_dispersion = True
    has_likelihood = False

    @property
    def variance_power(self) -> float:
        """Where the mean is small."""
        return 1.0
