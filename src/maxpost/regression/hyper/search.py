"""The descent of the marginal likelihood, to the same stop as every other."""

from contextlib import suppress
from dataclasses import replace
from math import inf

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.errors import ConvergenceError, listed
from maxpost.regression.checks.collinearity import rank_rechecked
from maxpost.regression.hyper.axes import turned
from maxpost.regression.hyper.marginal import Evaluation, Marginal
from maxpost.regression.hyper.scoring import Optimum, descend
from maxpost.regression.hyper.second_start import best_of_two
from maxpost.regression.hyper.traces import LevelTraces
from maxpost.regression.model.costs import MANY_LEVELS
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import solve, walk
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import PROMISED_NATS, StalledError, Step
from maxpost.solvers.factors.cholesky import MOST_DENSE
from maxpost.solvers.factors.sparse import cholesky_ns
from maxpost.solvers.level_tie import LevelTie

# A pass over so many rows takes a few milliseconds.
_FEW_ROWS = 100_000
# In a relative change: how far the mode is expected to follow its slope.
_LONGEST_MOVE = 1.0
# At a maximum, a term's sum of squares is seldom under a third of its effective number. A scale that still grows under
# the first share is running away if its descent stalls, and under the second in any case.
_RUNNING, _SURELY_RUNNING = 0.25, 0.02
# A predictor with an sd of over 30 logits has nothing like a normal posterior.
_MOST_SKEW = 1000.0
# Probes start the search where a dense inverse costs this many iterated factors, and go on to so many nats.
_COSTLY_INVERSE, _PROBED_NATS = 3, 1e-2
# Among crossed levels: the first number of probes, and the most numbers that they may hold. Their noise is expected to
# cost at most the share of the promise, and so all of it hardly ever.
_FIRST_PROBES, _MOST_PROBED_CELLS, _PROBE_SHARE = 8, 4_000_000, 0.05
# The calls around the probes; and one probe, for each entry that links two levels.
_PROBES_NS, _PROBE_NS = 5e6, 10.0
# A linear model's mode is one step away. After a gain of more nats than this, that step's rounding is worth another.
_LONG_STEP_NATS = 1e4
# A term whose first effective number is under this share of its rank is explained by flat columns. It keeps the
# second share of its variance.
CONFOUNDED, _KEPT = 1e-10, 2e-9
# Below this pivot, a strong penalty matrix is about to round away what the data say along its null space.
# The cure is a dense matrix over its columns.
_ROUNDED_PIVOT, _MOST_REBASED = 1e-6, 1000


class ScaleSearch:
    """It may be run again after the family has changed, and then starts from where it ended.

    Where a term can fit every row's outcome, the evidence may rise with its scale for ever, as the flat coefficients
    get more room. `unbounded` marks such scales. All are then taken from MacKay's fixed point, which is finite.
    So they are where a smooth is free to fit a far row perfectly: that row's curvature then rules the determinant.
    """

    def __init__(self, marginal: Marginal, logs: Array) -> None:
        self.marginal, self.logs = marginal, logs
        self._confounded: BoolArray | None = None
        self._optimum: Optimum[Evaluation] | None = None
        self._probes: int | None = None
        self.unbounded, self.is_rough = np.zeros(len(logs), bool), False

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
        objective = _Objective(self.marginal, solution, least_dispersion or 0.0, certify)
        try:
            if self._probes is None:
                self._probes = _FIRST_PROBES * _is_worth_probes(solution.posterior, _FIRST_PROBES)
            objective.probes = self._probes
            if self._confounded is None:
                self._start(objective, problem)
            if self._probes and self._by_probes(objective, solution.posterior, share * promise):
                return self.optimum.trial.solution
            objective.is_rough = self.is_rough
            while True:
                self._optimum = objective.descend(self.logs, share * promise, promise / 100)
                self.logs = self._optimum.trial.logs
                if not objective.is_loose:
                    break
        except StalledError as stalled:
            found = None if self.is_rough else objective.last
            if found and (found.running_away(_RUNNING).any() or found.skew):
                self.unbounded, self.is_rough, self.logs = found.running_away(_RUNNING), True, first
                return self(solution, least_dispersion, certify)
            raise unreached(self.marginal, stalled) from None
        mode = self._optimum.trial.solution

        def from_afar(logs: Array) -> Optimum[Evaluation]:
            afresh = _Objective(self.marginal, mode, least_dispersion or 0.0, certify)
            return afresh.descend(logs, share * promise, promise / 100)

        if not self.is_open.any():
            self._optimum = best_of_two(self._optimum, problem, mode.posterior.dispersion, from_afar)
        self.logs = self._optimum.trial.logs
        return self._optimum.trial.solution

    @property
    def optimum(self) -> Optimum[Evaluation]:
        assert self._optimum is not None
        return self._optimum

    @property
    def is_open(self) -> BoolArray:
        """The scales that the data do not bound."""
        assert self._confounded is not None
        return self._confounded | self.unbounded

    def _by_probes(self, objective: "_Objective", posterior: Posterior, tolerance: float) -> bool:
        """Whether probes, as many as their own noise calls for, reach the optimum more cheaply than an inverse."""
        most = max(_MOST_PROBED_CELLS // posterior.problem.basis.size, _FIRST_PROBES)
        allowed, scales = _PROBE_SHARE * PROMISED_NATS * posterior.problem.lightness, self.marginal
        while objective.probes:
            try:
                found = objective.descend(self.logs, tolerance / 2, tolerance)
            except StalledError:
                if objective.last is None or not objective.last.solution.iterate.factor.is_direct:
                    raise
                self.logs, count = objective.last.logs, 0.0
            else:
                self._optimum, self.logs = found, found.trial.logs
                excess = found.trial.probe_nats(~(found.is_zero | scales.is_held | self.is_open)) / allowed
                is_direct, count = found.trial.solution.iterate.factor.is_direct, 2 * objective.probes * excess
                if not excess > 1 or (objective.probes == most and not is_direct):
                    return True
                count = (
                    0 if is_direct and (count > most or not _is_worth_probes(posterior, count)) else min(count, most)
                )
            self._probes = objective.probes = int(count)
            objective.last = None
        return False

    def _start(self, objective: "_Objective", problem: Problem) -> None:
        """The first step is MacKay's: it takes the rows' curvatures as fixed, which saves a pass. Where an inverse
        costs far more than a solve, the steps go on with probes for as long as those can tell.
        """
        marginal = self.marginal
        objective.is_probed = not objective.probes and _has_costly_inverse(problem)
        objective.is_rough = not objective.is_probed and not problem.family.is_quadratic
        found = objective.descend(self.logs, inf, 0)
        self._confounded = (found.trial.df < CONFOUNDED * found.trial.ranks) & marginal.is_variance & ~marginal.is_held
        self._confounded[len(marginal.names) :] = False
        if self._confounded.any():
            self.logs = marginal.moved(self.logs, (_KEPT - 1) * self._confounded)
            found = objective.descend(self.logs, inf, 0)
        if objective.is_probed:
            with suppress(StalledError):
                found = objective.descend(self.logs, _PROBED_NATS, _PROBED_NATS)
        if objective.is_probed or objective.is_rough:
            self.logs = found.logs if found.gap > PROMISED_NATS else found.trial.logs
            objective.last, objective.is_probed, objective.is_rough = None, False, False


def rough_optimum(marginal: Marginal, first: Solution, logs: Array, tolerance: float) -> Optimum[Evaluation]:
    """With the rows' curvatures taken as fixed. `first` is the mode at `logs`."""
    objective = _Objective(marginal, first, 0.0, certify=False)
    objective.is_rough = True
    return objective.descend(logs, tolerance, tolerance)


def unreached(marginal: Marginal, stalled: StalledError) -> ConvergenceError:
    return ConvergenceError(
        f"The greatest marginal likelihood was not reached in {listed(marginal.names)}. {stalled} "
        "State these scales, or drop a term that the others explain."
        + " A smooth cannot have its strength stated: give it fewer knots, as in s(x, k=5)."
        * bool(marginal.is_graded.any())
        + " One with a level for nearly every row cannot be told from the noise: state the dispersion."
        * marginal.has_dispersion
    )


def _is_worth_probes(posterior: Posterior, count: float) -> bool:
    problem, costs = posterior.problem, posterior.problem.costs
    if not LevelTraces.suit(problem, posterior.penalty) or costs.partition is None:
        return False
    rest = problem.basis.size - len(problem.basis.coordinates.places(costs.partition.grouping))
    entries = costs.rows * len(costs.partition.further) * costs.partition.order
    return rest > MOST_DENSE or 3 * cholesky_ns(rest) > _PROBES_NS + _PROBE_NS * count * entries


def _has_costly_inverse(problem: Problem) -> bool:
    """As among crossed levels, whose rest is solved by iteration but inverted as a dense matrix."""
    costs, basis = problem.costs, problem.basis
    if costs.partition is None:
        return False
    rest = basis.size - len(basis.coordinates.places(costs.partition.grouping))
    return rest <= MOST_DENSE and cholesky_ns(rest) > _COSTLY_INVERSE * costs.blocked_ns


class _Objective:
    """Each mode is sought from where the last accepted one was heading."""

    def __init__(self, marginal: Marginal, first: Solution, least_dispersion: float, certify: bool) -> None:
        self._marginal, self._solution, self._least_dispersion = marginal, first, least_dispersion
        self._certify = certify and marginal.is_restricted
        self.is_rough = self.is_probed = False
        self.last: Evaluation | None = None
        self._moves: tuple[Array, Array] | None = None
        self._slack, self.probes = 0.0, 0

    def descend(self, logs: Array, tolerance: float, negligible: float) -> Optimum[Evaluation]:
        self.last = None if self.is_loose else self.last
        least = self._least_dispersion
        return descend(self, self._marginal, logs, tolerance, negligible=negligible, least_dispersion=least)

    @property
    def is_loose(self) -> bool:
        """Whether the last mode was found too roughly to end on. The next descent's first will not be."""
        solution = self._solution
        return self._slack > 0 and solution.step.gap > solution.problem.strategy.tolerance + solution.iterate.noise()

    def __call__(self, logs: Array, slack: float) -> Evaluation:
        if self.last is not None and np.array_equal(logs, self.last.logs):
            return self.last
        marginal, earlier = self._marginal, self._solution
        posterior, beta = marginal.posterior(earlier.posterior, logs), earlier.beta
        if self._moves is not None and not posterior.penalty.has_kinks:
            origin, moves = self._moves
            change = marginal.change(origin, logs)
            change = np.where(marginal.is_variance, 2 * change / (2 + change), change)
            beta = beta + moves @ np.clip(change, -_LONGEST_MOVE, _LONGEST_MOVE)
        if (self._moves is None or np.array_equal(logs, self._moves[0])) and earlier.preconditioner is None:
            beta = earlier.iterate.beta  # whose pass is still known
        if (problem := turned(_unmixed(earlier.problem, marginal), marginal, logs)) is not earlier.problem:
            beta = problem.basis.from_user(earlier.problem.basis.to_user(beta))
        self._slack = slack
        solution = self._mode(replace(posterior, problem=problem, rank_checked=True), beta)
        if marginal.is_restricted and (rebased := _rebased(solution)) is not None:
            solution = self._mode(
                replace(solution.posterior, problem=rebased), rebased.basis.from_user(solution.values)
            )
        found = Evaluation(
            marginal, logs, solution, is_rough=self.is_rough, is_probed=self.is_probed, probes=self.probes
        )
        if not np.isnan(found.value) and found.is_singular:
            raise StalledError("The curvature of the coefficients is singular.")
        found.on_accept = self._accepted
        return found

    def _mode(self, posterior: Posterior, beta: Array) -> Solution:
        """With the exact observed curvature."""
        form = posterior.observed_form
        if self._certify or posterior.penalty.has_kinks or not posterior.is_convex or form.kind == "product":
            found = solve(posterior, beta, certify=self._certify)
            iterate = found.in_form(found.posterior.observed_form)
            return found if iterate is found.iterate else Solution(iterate, iterate.step())
        if posterior.problem.family.is_quadratic and not posterior.problem.is_small:
            found = walk(posterior, beta, form, tolerance=_LONG_STEP_NATS)
            iterate = posterior.at(found.beta, form)
            iterate.curvature, iterate.factor = found.iterate.curvature, found.iterate.factor
            return Solution(iterate, Step(0 * beta, 0.0))
        return walk(posterior, beta, form, tolerance=max(posterior.problem.strategy.tolerance, self._slack))

    def _accepted(self, found: Evaluation) -> None:
        self.last, self._solution, self._moves = found, found.solution, (found.logs, found.moves)
        if found.running_away(_SURELY_RUNNING).any():
            raise StalledError("A scale grows without limit.")
        if found.skew > _MOST_SKEW:
            raise StalledError("Laplace's approximation fails.")


def _unmixed(problem: Problem, marginal: Marginal) -> Problem:
    """In which the coefficients that are integrated out are coordinates of their own."""
    basis, integrated = problem.basis, marginal.integrated
    if integrated is None or not integrated[basis.replaced].any():
        return problem
    assert basis.corrections is not None
    is_kept = ~integrated[basis.replaced]
    corrections = basis.corrections[:, is_kept] if is_kept.any() else None
    return replace(problem, basis=replace(basis, replaced=basis.replaced[is_kept], corrections=corrections))


def _rebased(solution: Solution) -> Problem | None:
    """With the null directions of strong matrices among its coordinates, if rounding calls for that."""
    posterior, basis = solution.posterior, solution.problem.basis
    ties = posterior.penalty.typical_curvature.ties
    tied = [tie.places for tie in ties if len(tie.places) <= _MOST_REBASED and not isinstance(tie, LevelTie)]
    if not tied or posterior.penalty.has_kinks or solution.iterate.factor.least_pivot > _ROUNDED_PIVOT:
        return None
    columns = basis.coefficients.spread(np.arange(basis.width))[np.concatenate(tied)]
    problem = rank_rechecked(posterior, np.unique(columns))
    is_better = len(problem.basis.replaced) > len(basis.replaced) and len(problem.basis.aliased) == len(basis.aliased)
    return problem if is_better else None
