"""Where a descent ended."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from maxpost.arrays import Array
from maxpost.regression.model.likelihood import Form
from maxpost.regression.model.posterior import Guide, Place, Posterior
from maxpost.regression.model.problem import Problem
from maxpost.solvers.descent import Step
from maxpost.solvers.proximal import on_kink


@dataclass(frozen=True, eq=False)
class Solution:
    """The last place evaluated and the step from it to the optimum.

    Attributes:
        guide: What stood in for the information, if anything did.
        bound: How many nats above the optimum `theta` is at most; infinite until it is certified.
        exists: Whether the certificate also shows that the optimum exists.
    """

    place: Place
    step: Step
    guide: Guide | None = None
    bound: float = inf
    exists: bool = False

    @property
    def posterior(self) -> Posterior:
        return self.place.posterior

    @property
    def problem(self) -> Problem:
        return self.place.posterior.problem

    @cached_property
    def theta(self) -> Array:
        return self.place.theta + self.step.direction

    @cached_property
    def values(self) -> Array:
        """The user's coefficients; 0 for aliased ones."""
        values, penalty = self.problem.basis.to_user(self.theta), self.posterior.penalty
        if not penalty.has_kinks:
            return values
        if self.problem.family.is_blind:
            # With an even number of classes a range of shifts is optimal. Its middle favours no class.
            rate, precision, offsets = (
                part.reshape(self.problem.basis.sets, -1)
                for part in (penalty.rate, penalty.precision, values - penalty.centre)
            )
            is_level = (rate > 0).all(axis=0) & (rate == rate[0]).all(axis=0) & ~precision.any(axis=0)
            values = values - np.tile(is_level * np.median(offsets, axis=0), len(rate))
        return np.where(on_kink(values, penalty.rate, penalty.centre), penalty.centre, values)

    @property
    def value(self) -> float:
        return self.place.value - self.step.gap

    @property
    def loss(self) -> float:
        """The data's part of `value`, at dispersion 1."""
        place, step = self.place, self.step.direction
        return place.sums.loss + float((place.sums.gradient + place.information.product(step) / 2) @ step)

    @cached_property
    def measured(self) -> Place:
        """The optimum with its exact expected information, in the most telling form that fits in memory."""
        return self.in_form(self.problem.strategy.exact_form(self.posterior.penalty))

    def in_form(self, form: Form) -> Place:
        return self.place if self.place.form == form else self.posterior.at(self.theta, form)

    def as_guide(self) -> Guide:
        return self.guide or Guide(self.place.information, self.problem, self.place.theta)
