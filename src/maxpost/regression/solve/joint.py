"""Where to start a family with several parameters, and how to tell that its descent ended at an optimum.

Its objective is not convex, and far from the optimum Newton's method may not even point downhill.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError, Error, InputError, NoEstimateError, listed
from maxpost.families import UserFamily
from maxpost.families.censored import CensoredFamily
from maxpost.families.joint import JointFamily
from maxpost.families.zeros import Hurdle, WithZeros, has_zeros, without_zeros
from maxpost.priors.penalty import Penalty
from maxpost.regression.checks.runaways import collapsed_share, column_sizes
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.information import DENSE, Form
from maxpost.regression.model.names import coefficient_names
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.censored import check_censored_optimum, diagnose_censored
from maxpost.regression.solve.collapse import CollapseError
from maxpost.regression.solve.descent import SLOWEST_RATE, walk
from maxpost.regression.solve.limits import DROWNED
from maxpost.regression.solve.sampling import sampled_preconditioner
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import baseline_start, least_squares_start, lower_of, prior_start
from maxpost.regression.solve.trimming import Cloud
from maxpost.solvers.descent import PROMISED_NATS, StalledError

# In nats a coefficient: cautious steps end at the first, and Newton's on a sample at the second.
_CAUTIOUS_GAP, _SAMPLED_GAP = 0.01, 0.003
_MOST_CAUTIOUS_STEPS = 60
# The mean, the zeros and theta explain the same rows, so steps that take each alone soon crawl.
_BRIEF_STEPS = 3
# In nats a row: a sample's mean loss misses that of all the rows by less, unless it has missed rows that matter.
_SURPRISE = 0.1
# In nats a row: no choice of units gives such a loss, but only a row far out in a light tail.
_OVERFLOWING = 1e4
# In log(sigma).
_WIDENING = 1.5
# The last step is stretched so many times at least, and until the objective should rise by so many promises.
_LEAST_STRETCH, _CLEAR_RISE = 8, 100
# Of that rise, a true optimum shows more than this share.
_LEAST_SHOWN = 0.05


class _End(NamedTuple):
    """Of a rough descent. A scale on its way to 0 beats every optimum, and is none: that descent `is_lost`."""

    is_lost: bool
    value: float
    beta: Array


def joint_start(posterior: Posterior, near: Array | None = None) -> Array:
    return next(joint_ends(posterior, near))


def joint_ends(posterior: Posterior, near: Array | None = None) -> Iterator[Array]:
    """Of rough descents from each start, or from `near` alone, on a sample if the rows are many. The best is first."""
    problem, penalty, family = posterior.problem, posterior.penalty, posterior.problem.family
    assert isinstance(family, JointFamily)
    sample = problem.sampled(problem.strategy.sample_size or problem.source.n_rows)
    share = sample.totals.weight / problem.totals.weight or 1
    exact = replace(posterior, problem=sample, dispersion=share, rank_checked=True)
    form, unit = problem.strategy.form(penalty), problem.basis.size * problem.lightness / share
    stages = [(_cautious(exact), _CAUTIOUS_GAP * unit), (exact, _SAMPLED_GAP * unit)][: 2 - family.has_one_optimum]
    routes = [stages]
    if "entry" in problem.encoder.outcome.roles:
        # Given its entry, a row far out in a tail is nearly as likely anywhere, and a descent can get lost there.
        routes.append([(_cautious(exact, ignores_entry=True), _CAUTIOUS_GAP * unit), *stages])
    # A prior can hold the coefficients in a mode of their own, with a wide scale to make up for it.
    is_single = family.has_one_optimum and penalty.is_flat
    starts = list(islice(_starts(problem, family, penalty), 1 if is_single else None)) if near is None else [near]
    for end in sorted((_descended(route, beta, form) for beta in starts for route in routes), key=lambda end: end[:2]):
        yield end.beta if sample is problem else _on_all_rows(replace(posterior, rank_checked=True), end, starts[0])


def _cautious(posterior: Posterior, **changes: Any) -> Posterior:
    problem = posterior.problem
    assert isinstance(problem.family, JointFamily)
    return replace(posterior, problem=problem.with_family(replace(problem.family, is_cautious=True, **changes)))


def _has_one_optimum(posterior: Posterior) -> bool:
    return isinstance(family := posterior.problem.family, JointFamily) and family.has_one_optimum


def _descended(stages: list[tuple[Posterior, float]], beta: Array, form: Form) -> _End:
    """On each objective in turn, down to its gap."""
    first = stages[0][0]
    if not first.at(beta, form).sums.loss < _OVERFLOWING * first.problem.totals.n:  # the first step needs that pass too
        beta = _widened(first, beta)
    for objective, gap in stages:
        is_brief = isinstance(objective.problem.family, WithZeros) and objective is not stages[-1][0]
        try:
            found = walk(
                objective, beta, form, tolerance=gap, max_steps=_BRIEF_STEPS if is_brief else _MOST_CAUTIOUS_STEPS
            )
            value, is_lost = found.iterate.value, found.iterate.rounding > DROWNED
            # Only steps that are nearly Newton's are taken unseen. The other descents' last pass is used again.
            beta = found.beta if _has_one_optimum(objective) else found.iterate.beta
        except StalledError as stalled:
            beta, is_lost = beta if stalled.x is None else stalled.x, True
            value = objective.at(beta, None).value
    return _End(is_lost, np.inf if np.isnan(value) else value, beta)


def _on_all_rows(posterior: Posterior, sampled: _End, baseline: Array) -> Array:
    """From a sample's optimum. A level or a far row that it missed can make that a very bad place."""
    problem, beta, family = posterior.problem, sampled.beta, posterior.problem.family
    assert isinstance(family, JointFamily)
    form, expected = problem.strategy.form(posterior.penalty), sampled.value + _SURPRISE * problem.totals.n
    is_cheap = posterior.penalty.is_convex and not (sampled.is_lost or problem.strategy.is_costly)
    guide = sampled_preconditioner(posterior, beta, form, problem.strategy.sample_size) if is_cheap else None
    if guide is not None and guide.is_steady and posterior.at(beta, None).value < expected:
        try:
            limits: dict[str, Any] = {
                "tolerance": problem.strategy.tolerance,
                "foresight": True,
                "slowest_rate": SLOWEST_RATE,
            }
            return walk(posterior, beta, None, guide.information, **limits).beta
        except StalledError as stalled:
            beta = beta if stalled.x is None else stalled.x
    first = _cautious(posterior) if family.has_one_optimum else posterior
    if sampled.is_lost or not first.at(beta, form).value < expected:  # that pass is the next descent's first
        beta = _widened(posterior, baseline if sampled.is_lost else lower_of(problem, beta, baseline))
    if not family.has_one_optimum:
        return beta
    try:
        near = _CAUTIOUS_GAP * problem.lightness
        return walk(first, beta, form, tolerance=near, max_steps=_MOST_CAUTIOUS_STEPS).beta
    except StalledError as stalled:
        return beta if stalled.x is None else stalled.x


def _widened(posterior: Posterior, beta: Array) -> Array:
    """With a larger sigma, while that helps: in a light tail, a far row's loss overflows."""
    problem, move = posterior.problem, np.zeros(len(beta))
    move[problem.basis.coordinates.intercepts] = [
        _WIDENING * (each.name == "sigma") for each in problem.family.predictors
    ]
    value = posterior.at(beta, None).value if move.any() else -np.inf
    for _ in range(_MOST_CAUTIOUS_STEPS * move.any()):
        if value <= (wider := posterior.at(beta + move, None).value) and np.isfinite(value):
            break
        beta, value = beta + move, wider
    return beta


def _starts(problem: Problem, family: JointFamily, penalty: Penalty) -> Iterator[Array]:
    """The law of the responses alone, and to its sides; planes that leave outliers out; and least squares."""
    layout = problem.basis.coordinates
    baseline = (prior_start if penalty.terms else baseline_start)(problem, penalty)
    if family.has_modes and (cloud := Cloud.of(problem)) is not None:
        is_enough = penalty.is_flat and not problem.encoder.submodels and family.link.is_direct(family.scale)
        yield from (start_on(problem, baseline, plane) for plane in cloud.planes()[not is_enough :])
        if is_enough:
            return
    yield baseline
    if isinstance(family, Hurdle) and has_zeros(family.base) and len(problem.encoder.submodels) == 2:
        return  # each part has one optimum for a given theta
    y, _, eta = problem.few_rows(baseline)
    for move in family.sideways(y, eta):
        beta = baseline.copy()
        beta[layout.intercepts[1:]] += move
        yield beta
    if penalty.has_kinks or penalty.is_nonquadratic:
        return
    for fitted in least_squares_start(problem, penalty, own_share=1 if family.link.name == "identity" else 0.9):
        yield start_on(problem, baseline, fitted[layout.slices[0]])


def start_on(problem: Problem, beta: Array, first: Array) -> Array:
    """With these coordinates of the first predictor, and the other parameters to suit them."""
    assert isinstance(problem.family, JointFamily)
    layout, beta = problem.basis.coordinates, beta.copy()
    beta[layout.slices[0]] = first
    y, weights, eta = problem.few_rows(beta)
    beta[layout.intercepts[1:]] = problem.family.started(y, weights, eta[0]).predictor(np.zeros(1))[1:, 0]
    return beta


def calibrated(problem: Problem) -> Problem:
    """With the typical curvature of all the rows under their own law, and not a sample's. Then a search that starts
    from it does not depend on their order.
    """
    family = problem.family
    if not isinstance(family, JointFamily) or not family.start:
        return problem
    alone = problem.intercept_only(problem.source)
    flat = Posterior(alone, Penalty.flat(alone.basis.size))
    with suppress(StalledError):
        found = walk(flat, joint_start(flat), DENSE, tolerance=1e-12 * problem.lightness)
        if (typical := flat.at(found.beta, DENSE).information.diagonal[0] / problem.totals.weight) > 0:
            return replace(problem, family=replace(family, typical=float(typical)))
    return problem


def check_joint_optimum(solution: Solution) -> None:
    """A small gap is also found on a slope that flattens for ever, where the objective does not rise again."""
    iterate, problem = solution.iterate, solution.problem
    assert isinstance(problem.family, JointFamily)
    if not isinstance(problem.family, CensoredFamily):
        y, _, eta = problem.few_rows(solution.beta)
        problem.family.verify(y, eta)
    if iterate.rounding > DROWNED:
        diagnose_censored(solution.posterior, iterate.beta)
        raise _collapse(problem, _collapsed_share(solution.posterior, iterate.beta))
    is_sure = isinstance(problem.family, CensoredFamily) and check_censored_optimum(solution)
    step = solution.step if is_sure or solution.step.direction.any() else iterate.step()
    if step.gap > 0 and not is_sure:
        rise = _CLEAR_RISE * (PROMISED_NATS * problem.lightness + iterate.noise())
        stretch = max(_LEAST_STRETCH, np.sqrt(rise / step.gap))
        further = iterate.posterior.at(iterate.beta + stretch * step.direction, None).value
        if further - iterate.value < _LEAST_SHOWN * step.gap * stretch * (stretch - 2):
            diagnose_censored(solution.posterior, iterate.beta)
            raise _runaway(problem, step.direction)


def _runaway(problem: Problem, direction: Array) -> NoEstimateError:
    family, encoder = problem.family, problem.encoder
    layout, names = problem.basis.coefficients, coefficient_names(encoder, family)
    moves = np.abs(problem.basis.to_user(direction)) * column_sizes(problem)
    moved = np.flatnonzero(moves > moves.max() / 100)
    priors = "prior='jeffreys' or prior='auto'" if family.has_information else "prior='auto'"
    remedy = f"Pass a prior, such as {priors}; or drop the term, or merge its rare levels."
    if (moved >= layout.regressed.stop).any():
        moved = moved[moved >= layout.regressed.stop]
        example = f"prior={{{names[moved[0]]!r}: mp.Normal(0, 3)}}"
        simpler = (
            "Write the simpler law that is its limit" if isinstance(family, UserFamily) else "Use a simpler family"
        )
        remedy = f"{simpler}, or pass a prior, such as {example}."
    running = [names[place] for place in moved]
    return NoEstimateError(
        f"No finite estimate exists: under {family.name} the likelihood does not fall as {listed(running, 4)} "
        f"move{'s' * (len(running) == 1)} without limit. {remedy}",
        running,
    )


def _collapsed_share(posterior: Posterior, beta: Array) -> float:
    return collapsed_share(posterior.problem, baseline_start(posterior.problem, posterior.penalty), beta)


def _collapse(problem: Problem, share: float) -> NoEstimateError:
    assert isinstance(problem.family, JointFamily)
    rows = f"{share * problem.totals.n:,.0f} of the {problem.totals.n:,.0f}" if 0 < share < 1 else "the"
    return NoEstimateError(
        f"No finite estimate exists: under {problem.family.name} the fit passes through {rows} rows of "
        f"{problem.encoder.response!r}, so a scale can fall to 0. "
        f"{problem.family.remedy_for_collapse(share) or _on_constants(problem)}"
    )


def _on_constants(problem: Problem) -> str:
    """No prior on the coefficients stops a scale from falling, where they can fit every row."""
    names = coefficient_names(problem.encoder, problem.family)[problem.basis.coefficients.regressed.stop :]
    if not names:
        return "Pass a prior."
    example = f"prior={{{names[0]!r}: mp.Normal(0, 0.1)}}"
    return f"Fit fewer columns, or give {listed(names)} a narrow prior, such as {example}."


def joint_diagnosis(posterior: Posterior, stalled: StalledError) -> Error:
    problem, name = posterior.problem, posterior.problem.family.name
    if isinstance(stalled, CollapseError):
        return _collapse(problem, stalled.share)
    is_own = isinstance(without_zeros(problem.family), UserFamily)
    if stalled.x is not None and len(stalled.x) == problem.basis.size:
        if is_own and (fault := _fault_in_law(problem, stalled.x)) is not None:
            return fault
        diagnose_censored(posterior, stalled.x)
        if not is_own and (share := _collapsed_share(posterior, stalled.x)):
            return _collapse(problem, share)
    if not is_own:
        return ConvergenceError(
            f"The optimum was not reached. {stalled} Under {name} the likelihood may have no maximum. Look for extreme "
            f"values in {problem.encoder.response!r}, the columns and the offset, or pass a prior such as 'auto'."
        )
    return ConvergenceError(
        f"The optimum was not reached. {stalled} Under {name} the likelihood may have no maximum, as where a scale can "
        f"fall to 0, or may not be smooth in its parameters. {_on_constants(problem)} A start method may also help."
    )


def _fault_in_law(problem: Problem, beta: Array) -> InputError | None:
    impossible, rough = problem.batches.total(partial(_faulty_responses, beta))
    name, where = problem.family.name, f"{problem.encoder.response!r} is {(impossible or rough or [0])[0]:.15g}"
    if impossible:
        return InputError(
            f"{name}.log_probability is not finite where {where}, at any start that was tried. Remove or correct "
            "the rows that the law cannot have, or give the family a start method."
        )
    if rough:
        return InputError(
            f"{name}.log_probability has no slope where {where}: it has a kink or a jump in its parameters, or "
            "loses too many digits. Round the kink off, or write it with log1p, expm1 and the like."
        )
    return None


@np.errstate(all="ignore")
def _faulty_responses(beta: Array, batch: Batch) -> tuple[list[float], list[float]]:
    """The first whose loss is not finite, and the first whose slopes are not."""
    y, terms = batch.responses.y, batch.terms(beta)
    return y[~np.isfinite(terms.loss)][:1].tolist(), y[~np.isfinite(terms.slope).all(axis=0)][:1].tolist()
