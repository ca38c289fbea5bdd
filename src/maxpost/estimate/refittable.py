"""What an estimate asks of the model behind it, for as long as the rows are at hand."""

from typing import Protocol, TypeVar

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.errors import InputError
from maxpost.estimate.profile import HeldFit, penalised_holding, penalised_limits
from maxpost.priors.penalty import Penalty


class Refittable(Protocol):
    """A likelihood that can be minimised again. An estimated dispersion or noise stays as it was fitted."""

    @property
    def penalty(self) -> Penalty:
        """The fit's own prior."""

    def least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        """The parameters that minimise negative log-likelihood + `penalty`, and that least value.

        The value may leave out a constant. Where no minimum exists it is the infimum.
        """

    def mle(self) -> tuple[Array, Array]:
        """The maximum-likelihood estimate and its standard errors, NaN where they do not exist."""

    def identified(self, covered: BoolArray) -> int:
        """How many directions among the `covered` parameters the data determine, given the others."""

    def profile_limits(self, values: Array, se: Array, critical: float) -> Array:
        """Shape (parameters, 2), from the estimates and their errors. NaN where there is no profile."""
        return penalised_limits(self.least, self.penalty, values, se, critical)

    def holding(self, values: Array, places: IntArray, units: Array) -> HeldFit:
        """From the estimates, the places to hold, and the error that each has while the others of them are held."""
        return penalised_holding(self.least, self.penalty, values, places, units)


Kind = TypeVar("Kind", bound=Refittable)


def with_rows(refittable: Kind | None, purpose: str) -> Kind:
    if refittable is None:
        raise InputError(
            f"{purpose} needs the rows, which a loaded, pickled or streamed estimate does not hold. "
            "Fit the model again on data in memory."
        )
    return refittable
