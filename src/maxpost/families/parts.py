"""One part of a law with several formulas, as something to predict."""

from dataclasses import dataclass
from typing import Self

from maxpost.arrays import Array
from maxpost.families.base import RowFamily, Terms
from maxpost.families.joint import JointFamily
from maxpost.families.zeros import WithZeros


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

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        raise NotImplementedError("A part has no likelihood.")
