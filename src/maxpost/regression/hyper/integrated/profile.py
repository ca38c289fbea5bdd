"""The marginal likelihood in the scales alone: at each, the coefficients are at their best.

Other learned priors, such as a smooth's, bear on those coefficients. Their strengths maximise the evidence of the
marginal likelihood's quadratic model (Wood and Fasiolo 2017), in the same search.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import inf, isfinite, isnan, nan

import numpy as np

from maxpost.arrays import Array
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.integrated.existence import too_wide
from maxpost.regression.hyper.integrated.expansion import Expansion, Integrator
from maxpost.regression.hyper.marginal import Evaluation, Marginal
from maxpost.regression.hyper.scales import Scales, Trial
from maxpost.regression.hyper.scoring import SLACK_SHARE, Optimum, descend
from maxpost.regression.model.information import DENSE, dense_information
from maxpost.regression.model.likelihood import Sums
from maxpost.regression.model.posterior import Iterate, Posterior
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.dense import Cholesky
from maxpost.solvers.descent import PROMISED_NATS, Point, StalledError, line_search

# The coefficients need be no nearer to their best than this share of what the last step gained.
_SHARE_OF_GAIN = 0.1
# In nats: the search is taken to begin so far from its end for each level, and from the second on the end is near.
_FIRST_GAIN, _NEAR = 0.5, 10.0
# Until then, the integrals may be off by this share of that gain.
_ROUGH_SHARE = 1e-3
# In promises: where a search ends. A small one may as well find every digit.
_LARGE_SHARE, _SMALL_SHARE = 0.1, 1e-5
# Newton's last step is taken unseen from a gap of so many promises, if the one before foretells that it is enough.
_UNSEEN = 5e3
_MAX_STEPS, _MAX_ROUNDS = 100, 8
# Of the information about the scales, the coefficients leave at least this share. Less is the model's error.
_LEAST_LEFT = 0.05
# In relative changes: how far the coefficients are expected to follow their slopes.
_LONGEST_MOVE = 3.0
# A scale that is so many times too wide is not worth its many nodes.
_MOST_OVERSHOOT = 1.4
# Steps that leave the first share of the gap converge quadratically. From a gap of the second times the information,
# no variance has a fifth of a percent to go, so the errors there are the optimum's.
_QUICK, _STEADY = 0.01, 2e-6


class Profiled(Trial):
    """An `expansion` with the coefficients' prior. `solution` has their step from there to their best.

    `value` is that before the step, so that a search only ever compares what it has seen.
    """

    def __init__(self, profile: "Profile", logs: Array, posterior: Posterior, expansion: Expansion) -> None:
        self._profile, self.logs, self.expansion = profile, logs, expansion
        self._size = size = len(expansion.coefficients)
        iterate = self._iterate(posterior, expansion.curvature[:size, :size])
        if not isfinite(iterate.value + iterate.gradient.sum()):
            raise StalledError("The coefficients are outside their prior.")
        self.solution = Solution(iterate, iterate.step())
        self.height = iterate.value + expansion.value
        self.noise = expansion.noise

    def _iterate(self, posterior: Posterior, curvature: Array) -> Iterate:
        information = dense_information(posterior.problem.family, curvature)
        sums = Sums(0.0, self.expansion.gradient[: self._size], 0.0, information)
        return Iterate(posterior, self.expansion.coefficients, sums, information, DENSE)

    def complete(self) -> None:
        """With all that a search for scales reads."""
        profile, expansion, size = self._profile, self.expansion, self._size
        gradient = expansion.gradient[size:] + self.solution.step.direction @ expansion.curvature[:size, size:]
        taken = expansion.curvature[size:, :size] @ self.group_moves
        left = expansion.information + taken
        is_sound = Cholesky(left - _LEAST_LEFT * expansion.information).least_pivot > 0
        self.value, self.gradient, self.df, self.ranks = self.height, gradient, expansion.df, profile.group_ranks
        self.information = left if is_sound else expansion.information
        self.hessian = expansion.curvature[size:, size:] + taken if expansion.is_exact else None
        if (others := self._others) is not None:
            self.gradient, self.df = np.append(gradient, others.gradient), np.append(self.df, others.df)
            self.ranks, self.information = np.append(self.ranks, others.ranks), self._with_others(self.information)
            self.value, self.hessian = nan, None

    def accept(self) -> None:
        self._profile.accept(self)

    def under(self, curvature: Array) -> "Profiled":
        """With another Hessian, as for the errors."""
        size, posterior = self._size, self.solution.posterior
        found = Profiled(self._profile, self.logs, posterior, replace(self.expansion, curvature=curvature))
        found.complete()
        found.hessian = found._with_others(curvature[size:, size:] + curvature[size:, :size] @ found.group_moves)
        return found

    def coefficients_at(self, logs: Array) -> Array:
        """Where the best ones are expected."""
        change = self._profile.scales.change(self.logs, logs)
        if self._others is None:
            moves = self.group_moves
        else:
            count, moves = len(self.expansion.df), np.hstack([self.group_moves, self._others.moves])
            change[count:] = np.clip(np.log1p(change[count:]), -1, 1)
        return np.asarray(self.solution.beta + moves @ change / max(np.abs(change).max() / _LONGEST_MOVE, 1))

    @cached_property
    def group_moves(self) -> Array:
        return -self.solution.iterate.factor.solve(self.expansion.curvature[: self._size, self._size :])

    @cached_property
    def _others(self) -> Evaluation | None:
        if not (marginal := self._profile.others).terms:
            return None
        solution = Solution(self._iterate(self.solution.posterior, self.expansion.working), self.solution.step)
        return Evaluation(marginal, self.logs[len(self.expansion.df) :], solution, is_rough=True)

    def _with_others(self, matrix: Array) -> Array:
        if self._others is None:
            return matrix
        whole, count = np.zeros((len(self.logs),) * 2), len(matrix)
        whole[:count, :count], whole[count:, count:] = matrix, self._others.information
        return whole


class Profile:
    """The objective of a search, whose logs are the groups' and then those of the `others`.

    `watch` sees each place that the search moves to, and may raise.
    """

    def __init__(
        self,
        integrator: Integrator,
        stated: Penalty,
        others: Sequence[LearnedTerm],
        start: Array,
        watch: Callable[[Expansion], None] = lambda _: None,
    ) -> None:
        self.integrator, self.others, self._start, self._watch = (
            integrator,
            Marginal(others, stated=stated),
            start,
            watch,
        )
        groups: list[GroupCovariance] = integrator.levels.terms
        self.scales, problem = Scales([*groups, *others]), integrator.levels.problem
        self.group_ranks = np.concatenate([term.n_levels * term.is_variance.astype(float) for term in groups])
        self._promise = PROMISED_NATS * problem.lightness
        self._tolerance = self._promise * (_SMALL_SHARE if integrator.levels.is_small else _LARGE_SHARE)
        self._gain = max(_FIRST_GAIN * float(self.group_ranks.sum()), 2 * _NEAR) * problem.lightness
        self.last: Profiled | None = None

    def optimum(self, logs: Array, *, is_near: bool = False) -> Optimum[Profiled]:
        """Raises `StalledError` unless it is reached."""
        # A step turns a matrix's axes, in which the trial's derivatives are given.
        may_foresee = not (self.integrator.levels.is_small or self.others.terms or self.scales.matrices)
        tolerance, best = _UNSEEN * self._promise if may_foresee else self._tolerance, inf
        self._gain = self._promise / PROMISED_NATS if is_near else self._gain
        for number in range(_MAX_ROUNDS):
            found = descend(self, self.scales, logs, tolerance, negligible=self._promise / 20)
            trial, gap = found.trial, found.gap + found.trial.solution.step.gap
            is_foreseen = may_foresee and trial.expansion.is_exact and gap <= min(tolerance, _QUICK * self._gain)
            is_foreseen &= gap <= _STEADY * trial.information.diagonal().min()
            # After a second round, it is rounding that hides the rest.
            enough = self._promise / 10 if number else self._tolerance
            if trial.expansion.slack <= self._tolerance and (gap <= enough or is_foreseen):
                return found
            if best / 2 < gap <= max(self._promise, trial.noise):
                return found
            logs, best, self._gain = found.logs, min(best, gap), max(gap, self._tolerance)
            tolerance = tolerance if trial.expansion.is_exact and (gap > tolerance or not number) else self._tolerance
        raise StalledError(f"About {best:.2g} nats remain.")

    def accept(self, trial: Profiled) -> None:
        self.last = trial
        self.integrator.accept(trial.expansion)
        self._watch(trial.expansion)

    def __call__(self, logs: Array, slack: float) -> Profiled:
        last, count = self.last, len(self.group_ranks)
        if too_wide(self.integrator.levels, logs, _MOST_OVERSHOOT):
            raise StalledError("A scale grows without limit.")
        if slack and last is not None:
            self._gain = slack / SLACK_SHARE + last.solution.step.gap
        is_near = self._gain <= _NEAR * self._promise / PROMISED_NATS
        posterior = self.others.posterior(Posterior(self.integrator.levels.others, self.others.stated), logs[count:])

        nats = self._tolerance if is_near else _ROUGH_SHARE * self._gain

        def at(coefficients: Array) -> Profiled:
            return Profiled(self, logs, posterior, self.integrator.at(coefficients, logs[:count], nats))

        found = None
        if last is not None:
            with suppress(StalledError):
                found = at(last.coefficients_at(logs))
        found = found or at(self._start if last is None else last.expansion.coefficients)
        is_loose = slack or last is None or (last.expansion.is_exact and self._gain > self._promise)
        found = self._nearer(at, found, _SHARE_OF_GAIN * self._gain if is_loose else 0)
        found.complete()
        return found

    def _nearer(self, at: Callable[[Array], Profiled], found: Profiled, nats: float) -> Profiled:
        """With the coefficients so near to their best, and so near that a rise is the fault of the scales."""
        for _ in range(_MAX_STEPS):
            last, gap, enough = self.last, found.solution.step.gap, nats
            if last and not self.others.terms and found.height - last.height > found.noise + last.noise:
                enough = _SHARE_OF_GAIN * (found.height - last.height)
            if gap <= max(enough, self._tolerance / 2) or (better := _stepped(at, found)) is None:
                return found
            self._watch((found := better).expansion)
            if gap / 2 < found.solution.step.gap < self._promise / 100:  # rounding hides the rest
                return found
        raise StalledError("The coefficients did not settle.")


def _stepped(at: Callable[[Array], Profiled], origin: Profiled) -> Profiled | None:
    """After a step of the coefficients; None if none gains anything."""
    found: list[Profiled] = []

    def objective(x: Array) -> Point:
        try:
            found.append(at(x))
        except StalledError:
            return Point(nan, lambda: origin.solution.step)
        return Point(_rise(origin, found[-1]) - found[-1].noise, lambda: origin.solution.step)

    accepted = line_search(objective, origin.expansion.coefficients, 0.0, origin.noise, origin.solution.step)
    return None if accepted is None else found[-1]


def _rise(before: Profiled, after: Profiled) -> float:
    """Where only the likelihood's gradient is known, by the trapezoid rule."""
    if not isnan(after.height - before.height):
        return after.height - before.height
    first, second = before.solution.iterate, after.solution.iterate
    return (
        second.value
        - first.value
        + float((first.sums.gradient + second.sums.gradient) @ (second.beta - first.beta)) / 2
    )
