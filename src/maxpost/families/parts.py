"""One part of a law with several formulas, as something to predict."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from maxpost.arrays import Array
from maxpost.families.base import RowFamily, Terms
from maxpost.families.joint import FAR, JointFamily
from maxpost.families.zeros import WithZeros

# A row's other columns move its predictor by less than the rest of the way.
_AS_GOOD_AS_FAR = 0.7 * FAR


@dataclass(frozen=True)
class LawPart(JointFamily):
    """Its `mean` is the parameter of the `whole` law at that `place`. The first is the mean of the base law."""

    whole: RowFamily
    place: int

    @classmethod
    def of(cls, whole: RowFamily, place: int) -> Self:
        return cls(whole.predictors[place].link, whole.predictors, whole, place)

    def mean(self, eta: Array) -> Array:
        if self.place == 0 and isinstance(self.whole, WithZeros):
            return self.whole.base.mean(self.whole.of_base(eta))
        return self.link.mean(eta[self.place])

    def at_its_ends(self, predicted: Array) -> Array:
        """Where a fit ended at infinity, its estimates are exact and their limits NaN."""
        if self.link.name == "logit" or "theta" in self.whole.limits:
            is_low, is_high = predicted[0] < np.exp(-_AS_GOOD_AS_FAR), predicted[0] > np.exp(_AS_GOOD_AS_FAR)
            predicted[0, is_low], predicted[0, is_high], predicted[1:, is_low | is_high] = 0, np.inf, np.nan
        return predicted

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        raise NotImplementedError("A part has no likelihood.")
