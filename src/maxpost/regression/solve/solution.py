"""Where a descent ended."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.families.joint import JointFamily
from maxpost.regression.model.information import Form
from maxpost.regression.model.posterior import Iterate, Posterior, Preconditioner
from maxpost.regression.model.problem import Problem
from maxpost.solvers.descent import Step
from maxpost.solvers.proximal import on_kink


@dataclass(frozen=True, eq=False)
class Solution:
    """The last iterate evaluated and the step from it to the optimum.

    Attributes:
        preconditioner: What stood in for the information, if anything did.
        bound: How many nats above the optimum `beta` is at most; infinite until it is certified.
        exists: Whether the certificate also shows that the optimum exists.
        residual_df: The rows less the effective number of coefficients, where a search has found that.
        root: Some coordinates and a root of their covariance, where a search has found that. The whole curvature is
            then far from singular.
    """

    iterate: Iterate
    step: Step
    preconditioner: Preconditioner | None = None
    bound: float = inf
    exists: bool = False
    residual_df: float | None = None
    root: tuple[IntArray, Array] | None = None

    @property
    def posterior(self) -> Posterior:
        return self.iterate.posterior

    @property
    def problem(self) -> Problem:
        return self.iterate.posterior.problem

    @cached_property
    def beta(self) -> Array:
        return self.iterate.beta + self.step.direction

    @cached_property
    def values(self) -> Array:
        """The user's coefficients; 0 for aliased ones."""
        values, penalty = self.problem.basis.to_user(self.beta), self.posterior.penalty
        if not penalty.has_kinks:
            return values
        if self.problem.family.is_shift_invariant:
            # With an even number of classes a range of shifts is optimal. Its middle favours no class.
            rate, precision, offsets = (
                self.problem.basis.coefficients.table(part)
                for part in (penalty.rate, penalty.precision, values - penalty.centre)
            )
            is_level = (rate > 0).all(axis=0) & (rate == rate[0]).all(axis=0) & ~precision.any(axis=0)
            values = values - np.tile(is_level * np.median(offsets, axis=0), len(rate))
        return np.where(on_kink(values, penalty.rate, penalty.centre), penalty.centre, values)

    @cached_property
    def known_errors(self) -> Array | None:
        """The standard errors of the user's coefficients at the `root`'s places, and NaN at the others."""
        if self.root is None:
            return None
        (places, root), basis = self.root, self.problem.basis
        vectors, errors = np.zeros((len(places), basis.size)), np.full(basis.size, np.nan)
        vectors[:, places] = root.T
        errors[places] = np.sqrt(np.square(basis.to_user(vectors)[:, places]).sum(axis=0))
        return errors

    @property
    def value(self) -> float:
        return self.iterate.value - self.step.gap

    @property
    def loss(self) -> float:
        """The data's part of `value`, at dispersion 1."""
        iterate, step = self.iterate, self.step.direction
        return iterate.sums.loss + float((iterate.sums.gradient + iterate.information.product(step) / 2) @ step)

    @cached_property
    def measured(self) -> Iterate:
        """The optimum with its exact expected information, in the most telling form that fits in memory."""
        return self.in_form(self.problem.strategy.exact_form(self.posterior.penalty))

    def in_form(self, form: Form) -> Iterate:
        iterate, family = self.iterate, self.problem.family
        if iterate.form == form:
            return iterate
        is_same = isinstance(family, JointFamily) and not family.is_informed  # it has one curvature for both
        if is_same and iterate.form == form._replace(observed=not form.observed):
            return Iterate(self.posterior, iterate.beta, iterate.sums, iterate.information, form)
        return self.posterior.at(self.beta, form)

    def as_preconditioner(self) -> Preconditioner:
        return self.preconditioner or Preconditioner(self.iterate.information, self.problem, self.iterate.beta)
