"""The marginal likelihood at its maximum. Each answer waits until it is asked for."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.families.base import LinearPredictor
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.integrated.levels import Motion
from maxpost.regression.hyper.integrated.profile import Profile, Profiled
from maxpost.regression.hyper.scoring import Optimum
from maxpost.regression.model.scores import scores
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import PROMISED_NATS
from maxpost.solvers.factors.sparse import stored_whole
from maxpost.solvers.roots import Root, semidefinite_root

# An effective number under this share of its rank is rounding.
_UNSEEN_SHARE = 1e-13


@dataclass(frozen=True, eq=False)
class _WithErrors(Optimum[Any]):
    """Its Hessian is the one that the standard errors rest on."""

    maximum: "Maximum"

    @cached_property
    def hessian(self) -> Array:
        return self.maximum.scale_hessian


@dataclass(frozen=True, eq=False)
class Maximum:
    """An `Integral`.

    Attributes:
        coefficients: After the search's last step.
        mode: The levels' there, in the search's own family, which has a constant for each parameter that is estimated.
        solution: The same in the fit's family.
    """

    profile: Profile
    optimum: Optimum[Profiled]
    coefficients: Array
    mode: Solution
    solution: Solution

    def with_errors(self) -> Optimum[Any]:
        """With the last step taken, unless that would turn the axes in which the derivatives are given."""
        found, trial = self.optimum, copy(self.optimum.trial)
        if found.scales.matrices:
            return _WithErrors(found.objective, found.scales, trial, found.change, found.gap, self)
        trial.logs = found.logs
        return _WithErrors(found.objective, found.scales, trial, 0 * found.change, 0.0, self)

    def loglik(self) -> float:
        """With all its constants."""
        found, solution, integrator = self.optimum.trial.expansion, self.solution, self.profile.integrator
        logs = self.optimum.logs[: len(found.logs)]
        value = integrator.value(found, self.coefficients, logs, PROMISED_NATS / 10)
        if value is None:
            move = np.append(self.coefficients - found.coefficients, self.optimum.change[: len(logs)])
            value = found.value + float((found.gradient + found.curvature @ move / 2) @ move)
        given = scores(solution.problem.batches, solution.beta, [solution.posterior.dispersion])
        loss = self.mode.loss / self.mode.posterior.dispersion
        return float(given.log_probability[0] + given.log_arrangements + loss - value)

    @cached_property
    def _trial(self) -> Profiled:
        trial = self.optimum.trial
        found = trial.under(self.profile.integrator.hessian(trial.expansion))
        self.optimum.scales.with_priors(found)
        return found

    @property
    def scale_hessian(self) -> Array:
        assert self._trial.hessian is not None
        return self._trial.hessian

    @property
    def is_open(self) -> BoolArray:
        """The scales of which the data say nothing, as in a part of the law that is not needed."""
        trial = self.optimum.trial
        return np.asarray(np.abs(trial.df) < _UNSEEN_SHARE * trial.ranks)

    @property
    def is_singular(self) -> bool:
        return not self._trial.solution.iterate.factor.least_pivot

    @property
    def prior_curvature(self) -> Array:
        addition, count = self._trial.solution.iterate.addition, len(self.coefficients)
        curvature = np.zeros(self._trial.expansion.curvature.shape)
        curvature[:count, :count] = 0 if addition is None else addition.to_dense()
        return curvature

    @cached_property
    def parameter_root(self) -> Array:
        factor, moves = self._trial.solution.iterate.factor, self._trial.group_moves
        count = moves.shape[1]
        of_scales = semidefinite_root(self.optimum.covariance(self.scale_hessian, self.is_open)[:count, :count])
        own = factor.inverse_root()
        return np.block([[own, moves @ of_scales], [np.zeros((count, own.shape[1])), of_scales]])

    @cached_property
    def directions(self) -> Array:
        """How the fit's coordinates follow each of those parameters."""
        return Motion(self.profile.integrator.levels, self.mode, self.optimum.trial.expansion.logs).directions

    def root(self, parameter_root: Array) -> Root:
        size, factor = len(self.solution.beta), self.mode.iterate.factor
        moved = self.directions[:, :size].T
        if not factor.is_direct:
            return Root(moved @ parameter_root)
        core, loadings, own = factor.inverse_parts()
        if loadings is None:
            return Root(np.hstack([core[:size], moved @ parameter_root]))
        from scipy.sparse import hstack

        used = np.flatnonzero(core.any(axis=1))
        whole = stored_whole(np.ascontiguousarray(moved), np.arange(moved.shape[1]), moved.shape[1])
        whole = hstack([loadings[:size][:, used], whole], format="csr") if len(used) else whole
        return Root(block_diag(core[used], parameter_root), whole, own[:size])

    @property
    def is_level(self) -> BoolArray:
        is_level = np.ones(self.mode.problem.basis.size, bool)
        is_level[self.profile.integrator.levels.fixed] = False
        return is_level[: len(self.solution.beta)]

    @property
    def terms(self) -> list[GroupCovariance]:
        return self.profile.integrator.levels.terms

    @property
    def constants(self) -> list[tuple[int, LinearPredictor, float]]:
        family, count = self.mode.problem.family, len(self.coefficients)
        added = len(family.predictors) - len(self.solution.problem.family.predictors)
        last = family.predictors[-1]
        added = max(added, last.columns == () and last.name in family.limits)
        own = enumerate(family.predictors[len(family.predictors) - added :], count - added)
        return [(place, each, float(self.coefficients[place])) for place, each in own]

    def errors(self, rows: Array) -> Array:
        own = rows[:, ~self.is_level]
        return np.asarray(np.linalg.norm(own @ self.parameter_root[: own.shape[1]], axis=1))

    def cluster_scores(self, owners: list[IntArray], count: int) -> Array:
        return self.profile.integrator.scores(self.optimum.trial.expansion, owners, count)

    def least(self, penalty: Penalty, start: Array) -> tuple[Array, float]:
        integrator, size = self.profile.integrator, len(self.solution.beta)
        levels, added = integrator.levels, self.mode.problem.basis.size - size
        coefficients = np.append(self.solution.problem.basis.from_user(np.nan_to_num(start)), self.mode.beta[size:])
        profile = Profile(integrator, penalty.among(~self.is_level).padded(added), (), coefficients[levels.fixed])
        found = profile.optimum(self.optimum.logs[: len(levels.scales.names)], is_near=True)
        values = levels.others.basis.to_user(found.trial.coefficients_at(found.logs))[:size]
        values = np.where(self.is_level, start, values)
        return values, found.trial.value - found.gap - found.trial.solution.step.gap
