"""Where to start a family with several parameters, and how to tell that its descent ended at an optimum.

Its objective is not convex, and far from the optimum Newton's method may not even point downhill.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError, Error, InputError, NoEstimateError, listed
from maxpost.families import UserFamily
from maxpost.families.joint import JointFamily
from maxpost.families.zeros import without_zeros
from maxpost.priors.penalty import Penalty
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.information import DENSE
from maxpost.regression.model.names import coefficient_names
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import walk
from maxpost.regression.solve.solution import Solution
from maxpost.regression.solve.starts import baseline_start, least_squares_start, lower_of, prior_start
from maxpost.solvers.descent import PROMISED_NATS, StalledError

# In nats a coefficient: cautious steps end at the first, and Newton's on a sample at the second.
_CAUTIOUS_GAP, _SAMPLED_GAP = 0.01, 0.003
_MOST_CAUTIOUS_STEPS = 60
# The last step is stretched so many times at least, and until the objective should rise by so many promises.
_LEAST_STRETCH, _CLEAR_RISE = 8, 100
# Of that rise, a true optimum shows more than this share.
_LEAST_SHOWN = 0.05
# In standard errors. Predictors whose rounding is this large were stopped by nothing else.
_DROWNED = 0.1
# A row whose density has grown by this many nats lies on the fit: its scale has fallen by a factor of 100,000.
_COLLAPSED_NATS = 12.0


def joint_start(posterior: Posterior) -> Array:
    """The best end of rough descents from each start, on a sample if the rows are many."""
    problem, penalty = posterior.problem, posterior.penalty
    assert isinstance(problem.family, JointFamily)
    sample = problem.sampled(problem.strategy.sample_size or problem.source.n_rows)
    share = sample.totals.weight / problem.totals.weight or 1
    exact = replace(posterior, problem=sample, dispersion=share, rank_checked=True)
    cautious = replace(exact, problem=sample.with_family(replace(problem.family, is_cautious=True)))
    form, unit = problem.strategy.form(penalty), problem.basis.size * problem.lightness / share
    starts, ends = list(_starts(problem, problem.family, penalty)), []
    for beta in starts:
        for objective, gap in ((cautious, _CAUTIOUS_GAP), (exact, _SAMPLED_GAP)):
            try:
                found = walk(objective, beta, form, tolerance=gap * unit, max_steps=_MOST_CAUTIOUS_STEPS).iterate
                beta, is_lost = found.beta, found.rounding > _DROWNED
            except StalledError as stalled:
                beta, is_lost = beta if stalled.x is None else stalled.x, True
        ends.append((is_lost, np.nan_to_num(exact.at(beta, None).value, nan=np.inf), beta))
    # A scale on its way to 0 beats every optimum, and is none.
    best = min(ends, key=lambda end: end[:2])[2]
    # A level or a far row that the sample missed can make its optimum a very bad place for all the rows.
    return best if sample is problem else lower_of(problem, best, starts[0])


def _starts(problem: Problem, family: JointFamily, penalty: Penalty) -> Iterator[Array]:
    """The law of the responses alone, and to its sides; and least squares, with the other parameters to suit it."""
    layout = problem.basis.coordinates
    yield (baseline := (prior_start if penalty.terms else baseline_start)(problem, penalty))
    y, _, eta = problem.few_rows(baseline)
    for move in family.sideways(y, eta):
        beta = baseline.copy()
        beta[layout.intercepts[1:]] += move
        yield beta
    if penalty.has_kinks or penalty.is_nonquadratic:
        return
    for fitted in least_squares_start(problem, penalty, own_share=1 if family.link.name == "identity" else 0.9):
        beta = baseline.copy()
        beta[layout.slices[0]] = fitted[layout.slices[0]]
        y, weights, eta = problem.few_rows(beta)
        beta[layout.intercepts[1:]] = family.started(y, weights, eta[0]).predictor(np.zeros(1))[1:, 0]
        yield beta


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
    step = solution.step if solution.step.direction.any() else iterate.step()
    y, _, eta = problem.few_rows(solution.beta)
    assert isinstance(problem.family, JointFamily)
    problem.family.verify(y, eta)
    if iterate.rounding > _DROWNED:
        raise _collapse(problem, _collapsed_share(solution.posterior, solution.beta))
    if step.gap > 0:
        rise = _CLEAR_RISE * (PROMISED_NATS * problem.lightness + iterate.noise())
        stretch = max(_LEAST_STRETCH, np.sqrt(rise / step.gap))
        further = iterate.posterior.at(iterate.beta + stretch * step.direction, None).value
        if further - iterate.value < _LEAST_SHOWN * step.gap * stretch * (stretch - 2):
            raise _runaway(problem, step.direction)


def _runaway(problem: Problem, direction: Array) -> NoEstimateError:
    family, encoder = problem.family, problem.encoder
    layout, names = problem.basis.coefficients, coefficient_names(encoder, family)
    sizes = np.sqrt(layout.spread(problem.only(None).column_squares / problem.totals.weight, 1))
    moves = np.abs(problem.basis.to_user(direction)) * sizes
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
    """Of the rows, those whose density has grown beyond all reason since the start."""
    problem = posterior.problem
    start = baseline_start(problem, posterior.penalty)
    return float(problem.batches.total(partial(_collapsed_rows, start, beta))[0] / problem.totals.n)


@np.errstate(all="ignore")
def _collapsed_rows(start: Array, beta: Array, batch: Batch) -> tuple[Array]:
    gains = (batch.terms(start).loss - batch.terms(beta).loss) / batch.responses.dispersions(1)
    return (batch.responses.count(1.0 * (gains > _COLLAPSED_NATS)),)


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
    is_own = isinstance(without_zeros(problem.family), UserFamily)
    if stalled.x is not None and len(stalled.x) == problem.basis.size:
        if is_own and (fault := _fault_in_law(problem, stalled.x)) is not None:
            return fault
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
