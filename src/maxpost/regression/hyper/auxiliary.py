"""A family's own parameter that may be best at a limit, such as the negative binomial's theta or Student's df.

It joins the coefficients as one more predictor, and one descent finds both. That objective is not convex, so the
stop proves this much: the coefficients are the optimum for that value; the objective curves upwards in the parameter,
and a Newton step in it would gain less than the promise; and the descent began no higher than at the best of the
family's trial values, of which one is all but its limit. Where nothing beats the limit, that is the answer.

Beside a lone predictor the parameter is orthogonal to the coefficients, and is held once it is estimated. Beside
several it is not, and stays a constant among them, so that the errors are those of all the parameters together.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError, NoEstimateError
from maxpost.families import RowFamily
from maxpost.families.base import Terms
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import solve, solve_again
from maxpost.regression.solve.joint import joint_start
from maxpost.regression.solve.limits import short_of, singles_out_zeros, with_remark
from maxpost.regression.solve.optimum import find_optimum
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import baseline_start, lower_of, small_sample
from maxpost.solvers.descent import PROMISED_NATS, StalledError
from maxpost.solvers.fixed_point import fixed_point

# In nats over the limit: a sample that gains the first speaks for all the rows, and the second is rounding.
_CLEAR_GAIN, _NO_GAIN = 30.0, 1e-9
# In the parameter's predictor: the longest step of an update, and how far past the first trial value it may go.
_LONGEST_STEP, _BEYOND_TRIALS = 1.5, 20.0
# A last step this long gains nothing only on the way to a limit.
_RUNAWAY_STEP = 0.1
_HERMITE_STEPS = 64

EstimateScales = Callable[[Solution], Solution]


def with_auxiliary(
    solution: Solution, names: tuple[str, ...], estimate_scales: EstimateScales | None, *, certify: bool
) -> Solution:
    """With the parameter of that name at its best. `estimate_scales` estimates the prior's scales while it is held."""
    [name] = names
    parameter = _Parameter(name, solution.problem, certify)
    start = parameter.off_limit(solution)
    if start is None and estimate_scales is not None:
        # The scales take up some of the spread, or give some back, so the question is asked again.
        solution = estimate_scales(parameter.at_limit(solution))
        start = parameter.off_limit(solution)
    if start is None:
        return parameter.at_limit(solution)
    # Jeffreys' prior and learned scales depend on the parameter, but do not bear on it: there is no joint objective.
    if estimate_scales is None and not solution.posterior.penalty.information_power:
        with suppress(StalledError):
            if (found := parameter.jointly(start)) is not None:
                return found
    return parameter.by_turns(start, estimate_scales)


def optimum_with_constant(posterior: Posterior, name: str, *, exact: bool) -> Solution:
    """For a family with several predictors, which holds the parameter at its limit. It stays so only if that is best.

    A descent that begins below the limit's optimum cannot run away to it.
    """
    problem, parameter = posterior.problem, _Parameter(name, posterior.problem, certify=True)
    freed = replace(posterior, problem=parameter.freed(problem).started(), penalty=posterior.penalty.padded(1))
    start = freed.problem.basis.to_user(beta := joint_start(freed))
    sample = small_sample(problem)
    share = sample.totals.weight / problem.totals.weight or 1
    rough = joint_start(replace(posterior, problem=sample, dispersion=share), beta[:-1])
    losses = small_sample(freed.problem).likelihood.sums
    if losses(parameter.all_but_limit(rough)).loss - losses(beta).loss > _CLEAR_GAIN:
        return find_optimum(freed, exact=exact, start=start)
    try:
        limit = find_optimum(posterior, exact=exact)
    except (NoEstimateError, ConvergenceError):
        with suppress(NoEstimateError, ConvergenceError):
            return find_optimum(freed, exact=exact, start=start)
        raise
    starts, failure = [start], None
    if (value := parameter.best_trial(limit)) is not None:
        starts.extend(np.append(limit.values, each) for each in parameter.onwards(value))
    # The held family's loss may lack other constants than the freed one's.
    at_limit, *others = (
        freed.at(freed.problem.basis.from_user(each), None).value
        for each in (parameter.all_but_limit(limit.values), *starts)
    )
    gains = at_limit - np.array(others)
    for place in sorted({0, 1 + int(gains[1:].argmax())} if value is not None else {0}, key=lambda at: -gains[at]):
        try:
            if gains[place] > _NO_GAIN:
                if (found := find_optimum(freed, exact=exact, start=starts[place])).value < at_limit + PROMISED_NATS:
                    return found
                limit = with_remark(limit, found.problem.remark)
        except (NoEstimateError, ConvergenceError) as error:
            failure = failure or error
    # A scale that collapses has no optimum to offer, and a gain that is next to nothing cannot be told from a runaway.
    if failure is not None and value is not None and gains[1:].max() > PROMISED_NATS:
        raise failure
    if isinstance(failure, NoEstimateError) and singles_out_zeros(problem, failure) and gains.max() > PROMISED_NATS:
        return short_of(failure, limit, gains.max())
    return limit


def with_constant(solution: Solution, name: str) -> Solution:
    """The same optimum, with the parameter that was held at its best among the predictors."""
    parameter, posterior = _Parameter(name, solution.problem, certify=True), solution.posterior
    freed = replace(posterior, problem=parameter.freed(solution.problem), penalty=posterior.penalty.padded(1))
    return solve(replace(freed, rank_checked=True), np.append(solution.beta, parameter.value(solution)), exact=True)


class _Parameter:
    """Values of it are on the scale of its link."""

    def __init__(self, name: str, problem: Problem, certify: bool) -> None:
        self._name, self._certify, self._family = name, certify, problem.family
        self._freed = problem.family.freed(name)
        self._link = self._freed.predictors[-1].link
        self._trials = self._link.of_mean(problem.family.trial_values(name, problem.totals.mean))

    def _held(self, problem: Problem, value: float) -> Problem:
        return problem.with_family(self._family.with_held(**{self._name: float(self._link.mean(np.array(value)))}))

    def freed(self, problem: Problem) -> Problem:
        return problem.with_family(self._freed)

    def value(self, solution: Solution) -> float:
        return float(self._link.of_mean(np.array(solution.problem.family.held[self._name])))

    def all_but_limit(self, beta: Array) -> Array:
        """With the parameter appended, at its last trial value."""
        return np.append(beta, self._trials[-1])

    def onwards(self, value: float) -> Array:
        """That value, and some nearer to the limit: the cubic between two trials can overshoot a small gain."""
        return np.asarray(value + np.sign(self._trials[-1] - value) * np.array([0, 1, 3]))

    def at_limit(self, solution: Solution) -> Solution:
        if solution.problem.family.is_at_limit(self._name):
            return solution
        family = self._family.with_held(**{self._name: self._family.limits[self._name]})
        return solve_again(solution, problem=solution.problem.with_family(family), certify=self._certify)

    def best_trial(self, solution: Solution) -> float | None:
        """About the best value for these coefficients; None if that is the limit."""
        problem, trials = solution.problem, self._trials
        for rows in (small_sample(problem), problem):
            losses, slopes, *_ = rows.batches.total(partial(derivatives_at, self._freed, solution.beta, trials))[0]
            best = int(np.nan_to_num(losses[:-1], nan=np.inf).argmin())
            if (gain := losses[-1] - losses[best]) > _CLEAR_GAIN or rows is problem:
                break
        # The slope at the limit is ruled by the most extreme rows, so another value may win in spite of it.
        if not gain > _NO_GAIN and not slopes[-1] * (trials[-1] - trials[0]) > 0:
            return None
        # The least value on the cubic through the two trials that bracket it, where they do.
        left = max(best - int(slopes[best] * (trials[1] - trials[0]) > 0), 0)
        grid, curve = hermite(*(part[left : left + 2] for part in (trials, losses, slopes)))
        return float(grid[np.nan_to_num(curve, nan=np.inf).argmin()])

    def off_limit(self, solution: Solution) -> Solution | None:
        """The fit at `best_trial`, if there is one."""
        if (value := self.best_trial(solution)) is None:
            return None
        held = self._held(solution.problem, value).started()
        posterior = replace(solution.posterior, problem=held, rank_checked=True)
        if held.family.shape:
            return solve(posterior, joint_start(posterior), certify=False)
        # A few extreme rows can drag the limit's fit further from this optimum than the baseline is.
        return solve(posterior, lower_of(held, solution.beta, baseline_start(held, posterior.penalty)), certify=False)

    def jointly(self, start: Solution) -> Solution | None:
        """None where turns are surer or cheaper, or the descent ends at no verified optimum."""
        problem, penalty = start.problem, start.posterior.penalty
        freed = replace(start.posterior, problem=self.freed(problem), penalty=penalty.padded(1))
        if problem.by_root or freed.problem.strategy.form(freed.penalty).kind != problem.strategy.form(penalty).kind:
            return None
        joint = solve(freed, np.append(start.beta, self.value(start)), certify=False)
        if abs(joint.step.direction[-1]) > _RUNAWAY_STEP:
            return None
        posterior = replace(start.posterior, problem=self._held(joint.problem, joint.beta[-1]))
        is_same = posterior.problem.basis.columns is problem.basis.columns
        found = solve(
            posterior,
            joint.beta[:-1],
            preconditioner=start.as_preconditioner() if is_same else None,
            certify=self._certify,
        )
        slope, curvature = self._derivatives(found)
        return found if slope**2 <= curvature * PROMISED_NATS * problem.lightness else None

    def by_turns(self, solution: Solution, estimate_scales: EstimateScales | None) -> Solution:
        """The value at which a Newton step is 0, once all else has been fitted to it."""

        def update(value: float) -> float:
            nonlocal solution
            if self._certify or value != self.value(solution):
                solution = solve_again(solution, problem=self._held(solution.problem, value), certify=self._certify)
            solution = estimate_scales(solution) if estimate_scales else solution
            slope, curvature = self._derivatives(solution)
            return float(
                value - (np.clip(slope / curvature, -_LONGEST_STEP, _LONGEST_STEP) if curvature > 0 else np.sign(slope))
            )

        problem, (first, *_, last) = solution.problem, self._trials
        lower, upper = sorted([first - np.sign(last - first) * _BEYOND_TRIALS, last])
        enough = float(np.sqrt(PROMISED_NATS / max(problem.totals.n, problem.totals.rows)))
        tolerance = min(1e-10 if problem.is_small else 1e-6, enough)
        fixed_point(update, self.value(solution), lower, upper, tolerance)
        return self.at_limit(solution) if abs(self.value(solution) - last) < _RUNAWAY_STEP else solution

    def _derivatives(self, solution: Solution) -> tuple[float, float]:
        at = partial(derivatives_at, self._freed, solution.beta, np.array([self.value(solution)]))
        _, slope, curvature, _ = solution.problem.batches.total(at)[0][:, 0]
        return slope, curvature


@np.errstate(all="ignore")
def derivatives_at(freed: RowFamily, beta: Array, values: Array, batch: Batch) -> tuple[Array]:
    """At each of the freed parameter's `values`: the loss, its slope and curvature there, and its curvature in the
    mean's predictor. Shape (4, values).
    """
    found = freed_terms(freed, beta, values, batch)
    parts = ((loss, slope[-1], curvature[-1, -1], curvature[0, 0]) for loss, slope, _, curvature in found)
    return (np.array([list(map(batch.responses.total, each)) for each in parts]).T,)


def freed_terms(freed: RowFamily, beta: Array, values: Iterable[float], batch: Batch) -> Iterator[Terms]:
    family, eta = freed.given(batch.responses.strength, batch.responses.ends), np.atleast_2d(batch.predictor(beta))
    return (family.terms(batch.responses.y, np.vstack([eta, np.full(eta.shape[1], value)])) for value in values)


def hermite(places: Array, values: Array, slopes: Array) -> tuple[Array, Array]:
    """Close places, and the values there of the cubics that join these values with these slopes."""
    share, widths = np.linspace(0, 1, _HERMITE_STEPS, endpoint=False)[:, None], np.diff(places)
    curve = values[:-1] + np.diff(values) * share**2 * (3 - 2 * share)
    curve += widths * share * (1 - share) * (slopes[:-1] * (1 - share) - slopes[1:] * share)
    return np.append((places[:-1] + widths * share).T, places[-1]), np.append(curve.T, values[-1])
