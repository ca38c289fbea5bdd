"""What the engine asks of a likelihood that couples its rows. Arrays have the rows on their last axis."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.parts import Coded
from maxpost.regression.sets.times import Timeline

_SMALL_SET = 20


class Local(ABC):
    """The likelihood at some predictors. It stands where another family has each row's curvature.

    All is for one copy of each row. A *change* is a vector of changes in the predictors.
    """

    loss: Array

    @property
    @abstractmethod
    def slope(self) -> Array: ...

    @property
    @abstractmethod
    def diagonal(self) -> Array:
        """Each row's variance as an event. Twice this is at least the curvature, in every direction."""

    @abstractmethod
    def product(self, changes: Array) -> Array:
        """How the slopes change with the predictors, for one change or a stack."""

    @abstractmethod
    def trace_slope(self, changes: Array) -> Array:
        """The slope in each predictor of the curvature along a stack of changes, summed over the stack."""

    @abstractmethod
    def scores(self, changes: Array) -> Array:
        """The slope of the loss along each of a stack of changes, dealt among the rows so that the parts of
        independent rows or clusters are uncorrelated.
        """

    @abstractmethod
    def shares(self, changes: Array) -> Array:
        """The curvature along each of a stack of changes, dealt among the rows likewise."""


class Sets(ABC):
    """Which rows are compared with which.

    Attributes:
        line: The comparisons that each row is in. A matched set is one time of its own.
        events: 1 for an event or a case, and else 0.
        weights: The copies of each row; None for one.
        components: Codes from 1 for the rows that a chain of comparisons links; 0 for a row in none. The likelihood
            is blind to a shift of a component's predictors, and to no other change.
        most_events: The most that one comparison chooses together.
    """

    line: Timeline
    events: Array
    weights: Array | None
    components: IntArray
    most_events: float = 1.0

    @abstractmethod
    def at(self, eta: Array) -> Local:
        """Call it under `np.errstate`. The loss is NaN for predictors that are not finite."""

    @abstractmethod
    def weakest_rivals(self, change: Array) -> IntArray:
        """For each row, the event that a change raises least, among those chosen over it; itself if none was."""

    def neighbours(self) -> tuple[IntArray, IntArray]:
        """Events, and rows that they were chosen over, from which most other such pairs follow."""
        return np.zeros(0, np.intp), np.zeros(0, np.intp)

    @cached_property
    def n_components(self) -> int:
        return int(self.components.max())

    @property
    def are_small(self) -> bool:
        """Whether a row is a good part of the rows that it is compared with, as in matched sets."""
        return float(self.weighted(1.0 * (self.components > 0)).sum()) < _SMALL_SET * self.n_components

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def centred(self, values: Array, weights: Array) -> Array:
        """Less each component's weighted mean, which the likelihood cannot see."""
        marks = Coded(self.components, self.n_components, weights)
        totals = np.maximum(marks.rmatvec(np.ones(len(weights))), np.finfo(float).tiny)
        return values - Coded(self.components, self.n_components).matvec(marks.rmatvec(values) / totals)

    def widest_range(self, values: Array) -> float:
        """Within one component."""
        if self.n_components == 1 and self._uses_all:
            return float(np.ptp(values))
        ends = np.full((2, self.n_components + 1), -np.inf)
        for end, sign in zip(ends, (1, -1), strict=True):
            np.maximum.at(end, self.components, sign * values)
        return float(ends[:, 1:].sum(axis=0).max(initial=0))

    @cached_property
    def _uses_all(self) -> bool:
        return bool(self.components.all())
