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
from maxpost.regression.hyper.scoring import Scoring
from maxpost.regression.model.costs import MANY_LEVELS
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import solve, walk
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import PROMISED_NATS, Point, StalledError, Step, minimise
from maxpost.solvers.factors.cholesky import MOST_DENSE
from maxpost.solvers.factors.sparse import cholesky_ns

_MAX_STEPS = 100
# A pass over so many rows takes a few milliseconds.
_FEW_ROWS = 100_000
# In the logs: how far the mode is expected to follow its slope.
_LONGEST_MOVE = 1.0
# At a maximum, a term's sum of squares is seldom under a third of its effective number. A scale that still grows under
# the first share is running away if its descent stalls, and under the second in any case.
_RUNNING, _SURELY_RUNNING = 0.25, 0.02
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
    """It may be run again after the family has changed, and then starts from where it ended.

    Where a term can fit every row's outcome, the evidence may rise with its scale for ever, as the flat coefficients
    get more room. `unbounded` marks such scales. All are then taken from MacKay's fixed point, which is finite.
    """

    def __init__(self, marginal: Marginal, logs: Array) -> None:
        self.marginal, self.logs = marginal, logs
        self._confounded: BoolArray | None = None
        self._optimum: Evaluation | None = None
        self.unbounded = np.zeros(len(logs), bool)

    def __call__(self, solution: Solution, least_dispersion: float | None, certify: bool) -> Solution:
        """The mode at the best scales, from `solution`, the mode at `logs`."""
        problem = solution.problem
        if least_dispersion is not None:
            self.logs = np.r_[self.logs[:-1], np.log(max(solution.posterior.dispersion, least_dispersion))]
        # The last digits of a scale are worth a step only while a step is cheap.
        is_cheap = problem.basis.size <= MANY_LEVELS and (
            problem.family.is_quadratic or problem.totals.rows <= _FEW_ROWS
        )
        share = 1e-9 if problem.is_small else 1e-4 if is_cheap else 0.1
        promise, first = PROMISED_NATS * problem.lightness, self.logs
        descent = _Descent(self.marginal, solution, least_dispersion, certify)
        try:
            if self._confounded is None:
                self._start(descent, problem)
            descent.is_rough = bool(self.unbounded.any())
            while True:
                self._optimum = found = descent.run(self.logs, share * promise, promise / 100)
                self.logs = found.logs
                if not descent.tightens():
                    return found.solution
        except StalledError as stalled:
            if not self.unbounded.any() and descent.last and (found := descent.last).running_away(_RUNNING).any():
                self.unbounded, self.logs = found.running_away(_RUNNING), first
                return self(solution, least_dispersion, certify)
            raise ConvergenceError(
                f"The greatest marginal likelihood was not reached in {listed(self.marginal.names)}. {stalled} "
                "State these scales, or drop a term that the others explain."
                + " One with a level for nearly every row cannot be told from the noise: state the dispersion."
                * self.marginal.has_dispersion
            ) from None

    @property
    def is_zero(self) -> BoolArray:
        assert self._optimum is not None
        return self._optimum.is_zero

    def errors(self, may_refit: bool) -> dict[str, Auxiliary]:
        assert self._optimum is not None
        assert self._confounded is not None
        return scale_errors(self._optimum, self._confounded | self.unbounded, may_refit)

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
        self.last: Evaluation | None = None
        self._moves: tuple[Array, Array] | None = None
        self._scoring = Scoring(least_dispersion)
        self._value, self._step, self._mode_tolerance = 0.0, Step(np.zeros(0), 0.0), 0.0

    def run(self, logs: Array, tolerance: float, negligible: float) -> Evaluation:
        minimise(self._point, logs, tolerance=tolerance, max_steps=_MAX_STEPS, negligible=negligible)
        assert self.last is not None
        return self.last

    def forget(self) -> Array:
        """Before the objective changes to the exact one. It gives the step that was last proposed."""
        self.last, self._scoring, self.is_rough, self.is_probed = None, Scoring(self._least_dispersion), False, False
        return self._step.direction

    def tightens(self) -> bool:
        """Whether the last mode was found too roughly to end on. The next will not be."""
        is_loose = self._solution.step.gap > self._solution.problem.strategy.tolerance + self._solution.iterate.noise()
        if not is_loose or not self._mode_tolerance:
            return False
        self.last, self._step = None, self._step._replace(gap=0.0)
        return True

    def _point(self, logs: Array) -> Point:
        last = self.last
        if last is not None and np.array_equal(logs, last.logs):
            return Point(self._value, lambda: self._step, last.noise)
        if self._least_dispersion is not None and logs[-1] < np.log(self._least_dispersion / 2):
            return Point(nan, lambda: self._step)  # a step that was stretched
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
        """Where only the gradient is known: its integral by the trapezoid rule, in the standard deviations."""
        change, is_variance = found.logs - last.logs, self._marginal.is_variance
        widths = (np.where(is_variance, 2 * sign * np.expm1(sign * change / 2), change) for sign in (1, -1))
        return float(sum(each.gradient @ width for each, width in zip((last, found), widths, strict=True))) / 2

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
        return Evaluation(self._marginal, logs, solution, is_rough=self.is_rough, is_probed=self.is_probed)

    def _mode(self, posterior: Posterior, beta: Array) -> Solution:
        """With the exact observed curvature."""
        form = posterior.observed_form
        if self._certify or posterior.penalty.has_kinks or not posterior.is_convex or form.kind == "product":
            found = solve(posterior, beta, certify=self._certify)
            iterate = found.in_form(found.posterior.observed_form)
            return found if iterate is found.iterate else Solution(iterate, iterate.step())
        return walk(posterior, beta, form, tolerance=max(posterior.problem.strategy.tolerance, self._mode_tolerance))

    def _accepted(self, found: Evaluation, value: float) -> Step:
        self.last, self._value, self._solution, self._moves = found, value, found.solution, (found.logs, found.moves)
        if found.running_away(_SURELY_RUNNING).any():
            raise StalledError("A scale grows without limit.")
        self._step = self._scoring.step(found)
        return self._step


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
