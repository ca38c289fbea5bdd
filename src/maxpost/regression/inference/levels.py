"""How the errors of a category's many levels rest on the rows, worked out for all of them in one pass.

Following a level's influence through every row would take a pass for each. But nearly all of it lies on the level's
own rows and on those of the reference level, as it does exactly where the category is the only term.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.parts import Coded
from maxpost.designs.rows import Rows
from maxpost.regression.inference.inverse import FEW_LEVELS
from maxpost.regression.model.posterior import Iterate

# The short cut fails for a second category that is poorly linked with the largest: 95% limits covered 73% and 88%.
# So up to this many levels, and rows times levels, it is followed like any other column.
_MOST_FOLLOWED, _MOST_FOLLOWED_CELLS = 150, 1_000_000  # which take under a second


class Category(NamedTuple):
    """One category in one predictor. Its slots start at `first`, with the reference level's."""

    part: int
    predictor: int
    first: int


class Loads(NamedTuple):
    """A unit of information in a level's own rows, or in its reference's, has that share of the level's variance.

    `curvature` is by slot, and the rest by coefficient.
    """

    own: Array
    reference: Array
    curvature: Array


@dataclass(frozen=True, eq=False)
class LevelSlots:
    """The levels of all the categories that have many. Sums over rows have a *slot* for each, and for each reference.

    Attributes:
        places: Of the levels, among the user's coefficients.
        slots: Each one's slot.
        references: The slot of each one's reference level.
        precision: Each one's prior curvature, at dispersion 1.
    """

    categories: tuple[Category, ...]
    size: int
    places: IntArray
    slots: IntArray
    references: IntArray
    precision: Array

    @classmethod
    def of(cls, iterate: Iterate) -> Self:
        skeleton, basis = iterate.posterior.problem.glimpse.skeleton, iterate.posterior.problem.basis
        categories, size, found = [], 0, [np.zeros((3, 0), np.intp)]
        largest = max((part.n_columns for part in skeleton.parts if isinstance(part, Coded)), default=0)
        most = min(_MOST_FOLLOWED, _MOST_FOLLOWED_CELLS / iterate.posterior.problem.totals.n, largest - 2)
        most = largest if iterate.posterior.problem.family.couples_rows else most
        for number, (span, part) in enumerate(zip(skeleton.spans, skeleton.parts, strict=True)):
            if isinstance(part, Coded) and part.n_columns > max(FEW_LEVELS, most):
                for predictor, places in enumerate(basis.coefficients.table(np.arange(basis.coefficients.size), -1)):
                    if len(own := np.flatnonzero(places[span] >= 0)):
                        categories.append(Category(number, predictor, size))
                        found.append(np.array([places[span][own], size + 1 + own, np.full(len(own), size)]))
                        size += part.n_columns + 1
        (places, slots, references), precision = np.hstack(found), np.zeros(basis.coefficients.size)
        if iterate.addition is not None and size:
            precision[basis.places] = np.abs(iterate.addition.whole_diagonal()) * iterate.posterior.dispersion
        return cls(tuple(categories), size, places, slots, references, precision[places])

    def marks(self, rows: Rows) -> Iterator[tuple[int, IntArray, Array | float]]:
        """For each category, its predictor, and each row's slot and entry."""
        for number, predictor, first in self.categories:
            part = rows.design.parts[number]
            assert isinstance(part, Coded)
            yield predictor, part.codes + np.intp(first), 1.0 if part.values is None else part.values

    def loads(self, information: Array, from_rows: Array) -> Loads:
        """From the information in each slot's rows. A level's shares add up to its entry of `from_rows`."""
        own, curvature = information[self.slots], information.copy()
        curvature[self.slots] += self.precision
        inverse = _inverse(curvature[self.slots])
        # Under a prior, the levels' rows tell of the intercept too.
        curvature += np.bincount(self.references, own * self.precision * inverse, self.size)
        on_own, on_reference = inverse**2, (own * inverse * _inverse(curvature[self.references])) ** 2
        scale = from_rows[self.places] * _inverse(on_own * own + on_reference * information[self.references])
        return Loads(scale * on_own, scale * on_reference, curvature)

    def total(self, loads: Loads, sums: Array, power: int = 1) -> Array:
        """For each level, the sum over rows of a power of their shares, from that of their information by slot."""
        return np.asarray(
            loads.own**power * sums[..., self.slots] + loads.reference**power * sums[..., self.references]
        )


def _inverse(values: Array) -> Array:
    return np.asarray(np.divide(1, values, out=np.zeros(len(values)), where=values > 0))
