"""Where the likelihood of a model with several formulas is greatest at an infinite coefficient.

A direction along which it rises for ever moves only *loose* rows, whose loss no longer feels the predictor. If they can
all be sent to that end of the predictor at which the law is a simpler one, such as no structural zeros, that is the
answer. The coefficients are then held at finite values that are as good as infinite. Any other such direction is an
error that names its terms.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.sources import Least
from maxpost.errors import NoEstimateError
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.families.joint import FAR, JointFamily
from maxpost.families.zeros import Hurdle, ZeroInflated
from maxpost.regression.checks.runaways import column_sizes, passed_over, runaway_error
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.information import Form, block_information, summed_information
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import solve_again, solve_unscreened, walk
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.addition import Addition, dense
from maxpost.solvers.descent import PROMISED_NATS, StalledError

DROWNED = 0.1
"""In standard errors. Predictors whose rounding is this large were stopped by nothing else."""

# A last Newton step that still moves a predictor this far, for no gain, is running away.
_RUNAWAY_STEP = 0.02
# In nats: a descent that ends on the first gap has left the rows that escape with a slope under the second.
_DEEP, _LOOSE = 1e-10, 1e-5
# On a log or logit scale: a predictor this far from its start, as a scale on its way to 0 is, has run away too.
_ASTRAY = 10.0
# Of the way to the far end. From here a descent shows whether the limit is the optimum, or was overshot.
_INSIDE = 0.07
# Of a direction's largest move: a smaller one is rounding.
_LEAST_MOVE = 1e-6
# Each round holds more coefficients, or has found a better place inside.
_MOST_ROUNDS = 6
# In nats, beside one for each of its coefficients: what a zero part gains by chance from the few outermost zeros.
_CHANCE_GAIN = 3.0


class _Ways(NamedTuple):
    """The directions that no other rows hold, one a row in the coordinates, and the coordinate that leads each.

    `near` and `far` are the moves along them that take the loose rows nearest to 0, and to their far ends from there.
    """

    directions: Array
    leading: IntArray
    near: Array
    far: Array


def thawed(posterior: Posterior) -> Posterior:
    """With no coefficient held at a limit."""
    problem = posterior.problem
    if not problem.basis.endless:
        return posterior
    basis = replace(problem.basis, frozen=problem.basis.frozen[:0], endless={})
    return replace(posterior, problem=replace(problem, basis=basis))


def from_inside(problem: Problem, beta: Array) -> tuple[Problem, Array]:
    """With no coefficient held at a limit, and a start from which a descent shows whether any is best there."""
    if not problem.basis.endless:
        return problem, beta
    beta, places = beta.copy(), list(problem.basis.endless)
    beta[places] *= _INSIDE
    return replace(problem, basis=replace(problem.basis, frozen=problem.basis.frozen[:0], endless={})), beta


def may_run(posterior: Posterior) -> bool:
    """Jeffreys' prior vanishes where the information does."""
    return bool(posterior.problem.encoder.submodels) and not posterior.penalty.information_power


def settled(solution: Solution) -> Solution:
    """The same solution, or the limit to which it was running. Raises `SeparationError` if that is no answer."""
    if not may_run(solution.posterior) or not _is_running(solution):
        return solution
    return limit_from(solution.posterior, solution.iterate.beta)


def settled_again(posterior: Posterior, beta: Array) -> Solution:
    """From an optimum or a limit under another prior."""
    posterior = thawed(posterior)
    try:
        return settled(solve_unscreened(posterior, beta))
    except StalledError as stalled:
        return limit_from(posterior, beta if stalled.x is None else stalled.x)


def limit_from(posterior: Posterior, beta: Array) -> Solution:
    """The limit at which a descent had all but arrived, or a better place inside. It stalls where it sees neither."""
    posterior, promise = replace(posterior, rank_checked=True), PROMISED_NATS * posterior.problem.lightness
    for _ in range(_MOST_ROUNDS):
        found = None
        try:
            found = _descended(posterior, beta, _DEEP)
            beta = found.iterate.beta
            if not _is_running(found):
                return solve_unscreened(posterior, beta)
        except StalledError as stalled:
            beta = beta if stalled.x is None or len(stalled.x) != len(beta) else stalled.x
        value, ways = posterior.at(beta, None).value, _to_log_series(posterior, beta) or _ways(posterior, beta, np.inf)
        if not ways.far.any() or not posterior.at(beta + ways.near + ways.far, None).value <= value + promise:
            break
        with suppress(StalledError):
            inside = _descended(posterior, beta + ways.near + _INSIDE * ways.far, PROMISED_NATS / 10)
            if inside.value < value - promise:
                beta = inside.beta
                continue
        posterior, beta = _held(posterior, ways), beta + ways.near + ways.far
    if len(directions := _ways(posterior, beta, _ASTRAY).directions):
        problem, running = posterior.problem, _moved(posterior.problem, directions)
        # Censored rows have a check of their own for a location that runs away.
        if not (problem.encoder.outcome.roles and running[problem.basis.coefficients.slices[0]].any()):
            raise runaway_error(posterior.at(beta, None), running)
    if found is None:
        raise StalledError("The descent found neither an optimum nor a limit.", beta)
    return found  # a far row moves far for no gain, also at an optimum


def at_ends(posterior: Posterior, beta: Array) -> tuple[Basis, Array]:
    """The limit at which another descent than this posterior's has all but arrived, if it has."""
    if (ways := _to_log_series(posterior, beta) or _ways(posterior, beta, np.inf)).far.any():
        return _held(posterior, ways).problem.basis, beta + ways.near + ways.far
    if len(directions := _ways(posterior, beta, _ASTRAY).directions):
        raise runaway_error(posterior.at(beta, None), _moved(posterior.problem, directions))
    return posterior.problem.basis, beta


def singles_out_zeros(problem: Problem, failure: NoEstimateError) -> bool:
    """Whether only the chance of a structural zero ran away."""
    return isinstance(problem.family, ZeroInflated) and all(name.startswith("zero:") for name in failure.columns)


def short_of(failure: NoEstimateError, found: Solution, gain: float) -> Solution:
    """With a numeric column, a zero part can nearly always single out a zero at the edge of the rows, and so `gain` a
    little on a sound optimum. That optimum is then the answer, with a remark.
    """
    own = found.problem.basis.coefficients.slices[1]
    if not gain < (_CHANCE_GAIN + own.stop - own.start) * found.problem.lightness:
        raise failure
    return with_remark(found, passed_over(failure) if gain > PROMISED_NATS else "")


def with_remark(solution: Solution, remark: str) -> Solution:
    return solve_again(solution, exact=True, problem=replace(solution.problem, remark=remark)) if remark else solution


def _descended(posterior: Posterior, beta: Array, nats: float) -> Solution:
    problem = posterior.problem
    return walk(posterior, beta, problem.strategy.form(posterior.penalty), tolerance=nats * problem.lightness)


def _held(posterior: Posterior, ways: _Ways) -> Posterior:
    problem, basis = posterior.problem, posterior.problem.basis
    ends = np.where(_moved(problem, ways.far[None]), np.copysign(np.inf, basis.to_user(ways.far)), np.nan)
    endless = {int(place): float(ends[place]) for place in np.flatnonzero(_moved(problem, ways.directions))}
    frozen = np.union1d(basis.frozen, np.arange(len(ends))[basis.places][ways.leading])
    basis = replace(basis, frozen=frozen, endless=endless | dict(basis.endless))
    return replace(posterior, problem=replace(problem, basis=basis))


def _is_running(solution: Solution) -> bool:
    iterate = solution.iterate
    if iterate.information.is_explicit and not solution.posterior.penalty.has_kinks and not iterate.factor.least_pivot:
        return True
    step = solution.step if solution.step.direction.any() else iterate.step()
    return moves_far(solution.problem, step.direction) or iterate.rounding > DROWNED


def moves_far(problem: Problem, direction: Array) -> bool:
    """Whether a last step, which gains nothing, is that of a runaway."""
    return not -problem.batches.total(partial(_longest_move, direction))[0].value <= _RUNAWAY_STEP


def _is_unitless(family: JointFamily) -> BoolArray:
    return np.array([each.link.scale != "mean" for each in family.predictors])


def _longest_move(direction: Array, batch: Batch) -> tuple[Least]:
    assert isinstance(batch.family, JointFamily)
    return (Least(-np.abs(batch.change(direction)[_is_unitless(batch.family)]).max(initial=0)),)


def _to_log_series(posterior: Posterior, beta: Array) -> _Ways | None:
    """Above a hurdle, theta and the mean can fall to 0 together, which leaves Fisher's logarithmic series."""
    problem, family, basis = posterior.problem, posterior.problem.family, posterior.problem.basis
    theta, ends = family.predictors[-1], basis.coefficients.intercepts[[0, -1]]
    if not isinstance(family, Hurdle) or (theta.name, theta.columns) != ("theta", ()) or ends[1] in basis.endless:
        return None
    has_intercept = problem.encoder.submodels[0].intercept and family.link.name == "log"
    if beta[-1] > -_ASTRAY or not has_intercept or posterior.penalty.covered[ends].any():
        return None
    direction = np.zeros(len(beta))
    direction[[0, -1]] = 1
    return _Ways(direction[None], np.array([len(beta) - 1]), -beta[-1] * direction, -FAR * direction)


def _ways(posterior: Posterior, beta: Array, astray: float) -> _Ways:
    problem, penalty, basis = posterior.problem, posterior.penalty, posterior.problem.basis
    form = problem.strategy.exact_form(penalty)
    nothing = _Ways(np.zeros((0, len(beta))), np.zeros(0, np.intp), 0 * beta, 0 * beta)
    if form.kind == "product":
        return nothing
    *grams, to_zero, to_ends = problem.batches.total(partial(_sums, form, beta, _LOOSE * problem.lightness, astray))
    firm, slack = (summed_information(form, problem.family, basis.coordinates, each) for each in grams)
    sizes = np.zeros(basis.coefficients.size)
    sizes[basis.places] = firm.diagonal + slack.diagonal
    prior = basis.curvature(Addition(np.where(sizes > 0, sizes, 1) * penalty.covered))
    free = np.ones(len(beta), bool) if basis.free is None else basis.free
    leading, vectors = firm.plus(1, prior).weak_directions(free)
    if not 0 < len(leading) * len(beta) <= MAX_DENSE_PARAMETERS**2:
        return nothing
    directions = dense(vectors).T
    gram = directions @ np.array([slack.product(each) for each in directions]).T
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))[:, None]
    moments = directions @ np.array([to_zero, to_ends]).T / lengths
    near, far = (np.linalg.lstsq(gram / lengths / lengths.T, moments)[0] / lengths).T @ directions
    # A direction of a predictor without a far end leads to no simpler law.
    return _Ways(directions, leading, near, far * _have_ends(problem, leading))


def _have_ends(problem: Problem, coordinates: IntArray) -> bool:
    assert isinstance(problem.family, JointFamily)
    predictors = problem.basis.coordinates.intercepts.searchsorted(coordinates, "right") - 1
    return set(predictors.tolist()) <= problem.family.far_ends.keys()


@np.errstate(all="ignore")
def _sums(form: Form, beta: Array, least: float, astray: float, batch: Batch) -> tuple[Any, ...]:
    """The Gram matrices of the firm and of the loose rows, and the moments of the latter's ways to 0 and to their
    far ends.
    """
    family, eta = batch.family, batch.predictor(beta)
    assert isinstance(family, JointFamily)
    terms, is_unitless = family.terms(batch.responses.y, eta), _is_unitless(family)[:, None]
    felt = batch.responses.weighted(np.abs(terms.slope) + np.abs(family.own_curvatures(terms.observed)))
    is_astray = np.abs(batch.change(beta) - np.array(family.start)[:, None]) > astray
    is_loose = (felt <= least * is_unitless) | (is_astray & is_unitless)
    ends = np.array([family.far_ends.get(place, 0) for place in range(len(eta))])[:, None]
    alone = np.eye(len(eta))[..., None]
    grams = (block_information(form, False, batch, alone * marked) for marked in (~is_loose, is_loose))
    return *grams, batch.gradient(-eta * is_loose), batch.gradient(ends * is_loose)


def _moved(problem: Problem, directions: Array) -> BoolArray:
    """The user's coefficients that any of these directions moves."""
    sizes = column_sizes(problem)
    largest = np.abs(directions * sizes[problem.basis.places]).max(axis=1, keepdims=True)
    return np.asarray((np.abs(problem.basis.to_user(directions)) * sizes > _LEAST_MOVE * largest).any(axis=0))
