"""The descent of the marginal likelihood, to the same stop as every other."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf, isnan, nan

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.errors import ConvergenceError, listed
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.regression.checks.collinearity import rank_rechecked
from maxpost.regression.hyper.marginal import Evaluation, Marginal
from maxpost.regression.hyper.scale_errors import scale_errors
from maxpost.regression.hyper.scales import refuse_too_few_rows
from maxpost.regression.model.costs import MANY_LEVELS
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import solve, walk
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.bounded import Constraints, bounded_step
from maxpost.solvers.descent import PROMISED_NATS, Point, StalledError, Step, minimise
from maxpost.solvers.factors.cholesky import MOST_DENSE
from maxpost.solvers.factors.sparse import cholesky_ns
from maxpost.solvers.local import LocalCurvature

_MAX_STEPS = 100
# A variance is 0 once this many nats are all that is left to gain on the way there. One step keeps the second of it.
_ZERO_NATS, _LEAST_SHARE = 1e-8, 1e-12
# Until then a step takes a variance this share of the way to 0, and no effective number beyond so many times its rank.
_APPROACH, _MOST_GROWTH = 0.99, 100
# In the logs: how far the mode's slope or a secant is trusted, and the longest step in what is no variance.
_LONGEST_MOVE = 1.0
# A secant that shows less than this share of the information is rounding.
_LEAST_SECANT_SHARE = 1e-3
# The mode is found to this share of what the last step in the scales expected to gain.
_MODE_SHARE = 1e-4
# Probes start the search where a dense inverse costs this many iterated factors, and go on to so many nats.
_COSTLY_INVERSE, _PROBED_NATS = 3, 1e-2
# A term whose first effective number is under this share of its rank is explained by flat columns. It loses this
# much of its log variance.
_CONFOUNDED, _DROP = 1e-10, 20.0
# Below this pivot, a strong penalty matrix is about to round away what the data say along its null space.
# The cure is a dense matrix over its columns.
_ROUNDED_PIVOT, _MOST_REBASED = 1e-6, 1000


class ScaleSearch:
    """It may be run again after the family has changed, and then starts from where it ended."""

    def __init__(self, marginal: Marginal, logs: Array) -> None:
        self.marginal, self.logs = marginal, logs
        self._confounded: BoolArray | None = None
        self._optimum: Evaluation | None = None

    def __call__(self, solution: Solution, least_dispersion: float | None, certify: bool) -> Solution:
        """The mode at the best scales, from `solution`, the mode at `logs`."""
        problem = solution.problem
        if least_dispersion is not None:
            self.logs = np.r_[self.logs[:-1], np.log(max(solution.posterior.dispersion, least_dispersion))]
        # The last digits of a scale are worth a step only while a step is cheap.
        share = 1e-12 if problem.is_small else 1e-4 if problem.basis.size <= MANY_LEVELS else 0.1
        promise = PROMISED_NATS * problem.lightness
        descent = _Descent(self.marginal, solution, least_dispersion, certify)
        try:
            if self._confounded is None:
                self._start(descent, problem)
            while True:
                self._optimum = found = descent.run(self.logs, share * promise, promise / 100)
                self.logs = found.logs
                if not descent.tightens():
                    return found.solution
        except StalledError as stalled:
            raise ConvergenceError(
                f"The greatest marginal likelihood was not reached in {listed(self.marginal.names)}. {stalled} "
                "State these scales, or drop a term that the others explain."
            ) from None

    def errors(self) -> dict[str, Auxiliary]:
        assert self._optimum is not None
        assert self._confounded is not None
        return scale_errors(self._optimum, self._confounded)

    def _start(self, descent: "_Descent", problem: Problem) -> None:
        """The first step is MacKay's: it takes the rows' curvatures as fixed, which saves a pass. Where an inverse
        costs far more than a solve, the steps go on with probes for as long as those can tell.
        """
        descent.is_probed = _has_costly_inverse(problem)
        descent.is_rough = not descent.is_probed and not problem.family.is_quadratic
        first = descent.run(self.logs, inf, 0)
        self._confounded = self.marginal.is_variance & (first.df < _CONFOUNDED * first.ranks)
        self._confounded[len(self.marginal.names) :] = False
        self.logs = self.logs - _DROP * self._confounded
        if descent.is_probed:
            with suppress(StalledError):
                self.logs = descent.run(self.logs, _PROBED_NATS, _PROBED_NATS).logs
        if descent.is_probed or descent.is_rough:
            self.logs = self.logs + descent.forget()


def _has_costly_inverse(problem: Problem) -> bool:
    """As among crossed levels, whose rest is solved by iteration but inverted as a dense matrix."""
    costs, basis = problem.costs, problem.basis
    if costs.partition is None:
        return False
    rest = basis.size - len(basis.coordinates.places(costs.partition.grouping))
    return rest <= MOST_DENSE and cholesky_ns(rest) > _COSTLY_INVERSE * costs.blocked_ns


class _Descent:
    """The objective for `minimise`. It remembers the last evaluation from which a step was taken."""

    def __init__(self, marginal: Marginal, first: Solution, least_dispersion: float | None, certify: bool) -> None:
        self._marginal, self._solution, self._least_dispersion, self._certify = (
            marginal,
            first,
            least_dispersion,
            certify,
        )
        self.is_rough = self.is_probed = False
        self._last: Evaluation | None = None
        self._moves: tuple[Array, Array] | None = None
        self._secants: list[tuple[Array, Array]] = []
        self._value, self._step, self._mode_tolerance = 0.0, Step(np.zeros(0), 0.0), 0.0

    def run(self, logs: Array, tolerance: float, negligible: float) -> Evaluation:
        minimise(self._point, logs, tolerance=tolerance, max_steps=_MAX_STEPS, negligible=negligible)
        assert self._last is not None
        return self._last

    def forget(self) -> Array:
        """Before the objective changes to the exact one. It gives the step that was last proposed."""
        self._last, self._secants, self.is_rough, self.is_probed = None, [], False, False
        return self._step.direction

    def tightens(self) -> bool:
        """Whether the last mode was found too roughly to end on. The next will not be."""
        is_loose = self._solution.step.gap > self._solution.problem.strategy.tolerance + self._solution.iterate.noise()
        if not is_loose or not self._mode_tolerance:
            return False
        self._last, self._step = None, self._step._replace(gap=0.0)
        return True

    def _point(self, logs: Array) -> Point:
        last = self._last
        if last is not None and np.array_equal(logs, last.logs):
            return Point(self._value, lambda: self._step, last.noise)
        try:
            found = self._evaluated(logs)
        except StalledError:
            if last is None:
                raise
            return Point(nan, lambda: self._step)
        value = nan if found.is_singular else found.value
        if isnan(found.value):
            value = 0.0 if last is None else self._value + self._rise(last, found)
        return Point(value, partial(self._accepted, found, value), found.noise + (last.noise if last else 0))

    def _rise(self, last: Evaluation, found: Evaluation) -> float:
        """Where only the gradient is known: its integral by the trapezoid rule, in the logs or in the variances."""
        change, is_variance = found.logs - last.logs, self._marginal.is_variance
        widths = (np.where(is_variance, sign * np.expm1(sign * change), change) for sign in (1, -1))
        by_variance = sum(each.gradient @ width for each, width in zip((last, found), widths, strict=True))
        return float(min((last.gradient + found.gradient) @ change, by_variance)) / 2

    def _evaluated(self, logs: Array) -> Evaluation:
        posterior, beta = self._marginal.posterior(self._solution.posterior, logs), self._solution.beta
        if self._moves is not None and not posterior.penalty.has_kinks:
            origin, moves = self._moves
            beta = beta + moves @ np.clip(logs - origin, -_LONGEST_MOVE, _LONGEST_MOVE)
        self._mode_tolerance = _MODE_SHARE * self._step.gap
        if self._moves is None and self._solution.preconditioner is None:
            beta = self._solution.iterate.beta  # whose pass is still known
        solution = self._mode(replace(posterior, rank_checked=True), beta)
        if (problem := _rebased(solution)) is not None:
            solution = self._mode(
                replace(solution.posterior, problem=problem), problem.basis.from_user(solution.values)
            )
        found = Evaluation(self._marginal, logs, solution, is_rough=self.is_rough, is_probed=self.is_probed)
        if self._marginal.has_dispersion:
            refuse_too_few_rows(solution.problem, float(found.df[-1]))
        return found

    def _mode(self, posterior: Posterior, beta: Array) -> Solution:
        """With the exact observed curvature."""
        form = posterior.observed_form
        if self._certify or posterior.penalty.has_kinks or not posterior.is_convex or form.kind == "product":
            found = solve(posterior, beta, certify=self._certify)
            iterate = found.in_form(found.posterior.observed_form)
            return found if iterate is found.iterate else Solution(iterate, iterate.step())
        return walk(posterior, beta, form, tolerance=max(posterior.problem.strategy.tolerance, self._mode_tolerance))

    def _accepted(self, found: Evaluation, value: float) -> Step:
        self._add_secant(found)
        curvature = found.information
        for step, turn in self._secants:  # BFGS
            bend = curvature @ step
            if step @ turn > _LEAST_SECANT_SHARE * (step @ bend) > 0:
                curvature = curvature - np.outer(bend, bend) / (step @ bend) + np.outer(turn, turn) / (step @ turn)
        self._last, self._value, self._solution, self._moves = found, value, found.solution, (found.logs, found.moves)
        self._step = _scoring_step(found, curvature, self._least_dispersion)
        return self._step

    def _add_secant(self, found: Evaluation) -> None:
        last, is_variance = self._last, self._marginal.is_variance
        if last is None:
            return
        change = found.logs - last.logs
        stretch = np.exp(change * is_variance)
        # The slope in a variance falls off with the information about it, which is no part of the secant.
        carried = last.gradient * found.information.diagonal() / last.information.diagonal() / stretch
        secant = np.where(is_variance, 1 - 1 / stretch, change), found.gradient - carried
        self._secants = [*self._secants, secant][-len(change) :] if np.abs(change).max() < _LONGEST_MOVE else []


def _scoring_step(found: Evaluation, curvature: Array, least_dispersion: float | None) -> Step:
    """Newton's step in the variances themselves, in which the objective is smooth at 0, as a step in the logs."""
    is_variance, gradient = found.marginal.is_variance, found.gradient
    # Each bound is on the change as a share of the variance.
    to_zero = np.clip(_ZERO_NATS / np.maximum(gradient, _ZERO_NATS), _LEAST_SHARE, 1) - 1
    lower = np.where(gradient < curvature.diagonal(), np.minimum(to_zero, -_APPROACH), to_zero)
    lower = np.where(is_variance, lower, -_LONGEST_MOVE)
    upper = np.where(is_variance, _MOST_GROWTH * found.ranks / np.abs(found.df), _LONGEST_MOVE)
    if least_dispersion is not None:
        lower[-1] = np.clip(np.round(least_dispersion / np.exp(found.logs[-1]), 12), _LEAST_SHARE, 1) - 1
    here = np.zeros(len(gradient))
    change, gap = bounded_step(
        here, gradient, LocalCurvature(curvature), Constraints(lower, upper, here, here), _APPROACH
    )
    direction = np.where(is_variance, np.log1p(np.maximum(change, lower)), change)
    if gap > 0 and not gradient @ direction < 0:  # a straight line in the logs must also lead down
        direction = change / max(np.abs(change).max(), 1)
    return Step(direction, gap)


def _rebased(solution: Solution) -> Problem | None:
    """With the null directions of strong matrices among its coordinates, if rounding calls for that."""
    posterior, basis = solution.posterior, solution.problem.basis
    tied = [places for places in posterior.penalty.tied if len(places) <= _MOST_REBASED]
    if not tied or posterior.penalty.has_kinks or solution.iterate.factor.least_pivot > _ROUNDED_PIVOT:
        return None
    columns = basis.coefficients.spread(np.arange(basis.width))[np.concatenate(tied)]
    problem = rank_rechecked(posterior, np.unique(columns))
    is_better = len(problem.basis.replaced) > len(basis.replaced) and len(problem.basis.aliased) == len(basis.aliased)
    return problem if is_better else None
