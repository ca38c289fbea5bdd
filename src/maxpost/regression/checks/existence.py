"""Does the optimum exist, or does the likelihood rise for ever along some direction?

Such a direction moves only rows that it fits ever better, and by the end of a descent their residuals are
next to nothing. A fit with a certificate has none, and any other without such rows needs only a look at them.
Otherwise the directions that the other rows leave free are tried, exactly, against all the rows.
"""

from functools import partial
from typing import Any, Self

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.sources import Least
from maxpost.errors import NoEstimateError, listed
from maxpost.priors.penalty import Penalty
from maxpost.regression.checks.collinearity import flat_columns
from maxpost.regression.checks.monotone import monotone_columns, monotone_message, ordering_columns
from maxpost.regression.checks.separation import FEW_DIRECTIONS, EvenRows, evened, rows_moved, separating_direction
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.costs import MANY_LEVELS
from maxpost.regression.model.information import Form, block_information, summed_information
from maxpost.regression.model.names import class_labels, finite_priors, terms_of
from maxpost.regression.model.posterior import Iterate, Posterior
from maxpost.regression.model.problem import Problem
from maxpost.solvers.addition import Addition, Matrix, dense
from maxpost.solvers.factors.null_space import echelon

# A Newton step that still moves a predictor this far, for no gain, is running away.
_RUNAWAY_STEP, _SPENT_NATS = 0.02, 1e-4
_ANY_RESIDUAL = 1e100
# In rows times directions. Past this, the levels that may escape are too many to try each one exactly.
_MOST_TRIED = 2e7
# Up to so many rows, a descent soon shows that a column orders the events.
_FEW_ORDERED = 1000


class SeparationError(NoEstimateError):
    """`iterate` is where the descent had come to. It holds the rows, so a pickle leaves it out."""

    iterate: Iterate

    def at(self, iterate: Iterate) -> Self:
        self.iterate = iterate
        return self

    def __reduce__(self) -> tuple[type, tuple[str, list[str]]]:
        return NoEstimateError, (str(self), self.columns)


def check_response(posterior: Posterior) -> None:
    """Raise if a flat intercept alone runs away."""
    problem = posterior.problem
    family, mean, response = problem.family, problem.totals.mean, problem.encoder.response
    if posterior.penalty.information_power or not problem.intercept or not family.can_escape or family.has_cuts:
        return
    if not (mean == 0).any() and not (family.link.to_one and mean == 1):
        return
    if not flat_columns(posterior)[0] or not (family.is_convex or family.has_trials):
        return
    cause = f"every row has the same {response!r}"
    if family.has_classes:
        absent = [label for label, share in zip(class_labels(problem.encoder), mean, strict=True) if not share]
        cause = f"the classes {listed(absent)} of {response!r} never occur"
    example = "{'Intercept': mp.Normal(0, 3)}" if problem.encoder.groups else "'jeffreys'"
    raise NoEstimateError(
        f"No finite estimate exists: {cause}, so the intercept grows without limit. Add rows with other "
        f"outcomes, or pass a prior that covers the intercept, such as prior={example}."
        + " If it is a measurement, pass family='gaussian'."
        * (problem.encoder.outcome.zero_one and family.has_trials),
        ["Intercept"],
    )


def check_cuts(problem: Problem, values: Array) -> None:
    """Only a class without rows, as in an update, lets its two cuts cross."""
    if len(crossed := np.flatnonzero(np.diff(problem.basis.coefficients.constants_in(values)) <= 0)):
        raise NoEstimateError(
            f"These rows never have the class {class_labels(problem.encoder)[crossed[0] + 1]!r}, and they outweigh the "
            "prior that keeps its two cuts apart. Fit the earlier rows and these together.",
            [each.name for each in problem.family.predictors[crossed[0] + 1 : crossed[0] + 3]],
        )


def check_levels(posterior: Posterior) -> None:
    """Raise if some of many flat levels lack an outcome. A descent would take thirty steps to show it."""
    problem, family = posterior.problem, posterior.problem.family
    if posterior.penalty.information_power or not (family.can_escape and family.is_convex):
        return
    if family.couples_rows:
        if problem.totals.rows > _FEW_ORDERED and len(found := ordering_columns(problem, ~_held(posterior.penalty))):
            raise SeparationError(*monotone_message(problem, found))
        return
    if problem.basis.size <= MANY_LEVELS or problem.basis.columns is not None:
        return
    is_flat = np.asarray(problem.basis.coefficients.table(~_held(posterior.penalty)).all(axis=0))
    if not is_flat[1:].any():
        return
    layout, columns = problem.basis.coefficients, np.arange(problem.basis.width)
    table = np.zeros((len(layout.columns), layout.width))
    for span, weights, outcomes in problem.level_totals:
        # How the predictors move, for the reference level and then for each column.
        if family.has_classes:
            first = len(outcomes) - len(table)  # 1 if the first class has no predictor
            moves = 1.0 * (outcomes[:1] == 0) * first - (outcomes[first:] == 0)
        else:
            to_one, top = family.link.to_one * (family.has_trials or family.has_cuts), layout.constants or 1
            moves = (family.link.to_zero * (outcomes == 0) + to_one * (outcomes == top * weights))[None]
        is_free = np.r_[problem.intercept and is_flat[0] and is_flat[span].all(), is_flat[span]]
        moves = moves * (weights > 0) * is_free
        table[:, span] = moves[:, 1:] - moves[:, :1]
        table[:, 0] += moves[:, 0]
    if table.any():
        raise _separated(problem, next(EvenRows.scalings(problem, columns)), columns, layout.flat(table))


def check_separation(iterate: Iterate, gap: float) -> None:
    """`gap` is what a Newton step expects to gain there. At infinity, every row at a limit is tried as escaping."""
    posterior, problem = iterate.posterior, iterate.posterior.problem
    flat = flat_columns(posterior)
    if not (problem.family.can_escape and problem.family.is_convex) or flat.sum() <= (problem.intercept and flat[0]):
        return
    if problem.family.couples_rows:
        if len(running := monotone_columns(iterate, np.flatnonzero(flat))):
            raise SeparationError(*monotone_message(problem, running)).at(iterate)
        return
    is_exact = iterate.form is not None and iterate.factor.least_pivot > 0
    least = (
        max(min(1000 * gap, _ANY_RESIDUAL), (1e-12 if is_exact else 1e-4) * problem.lightness) * posterior.dispersion
    )
    flat[0] |= problem.intercept
    columns = np.flatnonzero(flat if problem.basis.columns is None else flat[problem.basis.columns])
    rows = problem.strategy.sample_size
    is_narrow = (
        problem.strategy.gram_form(problem.basis.only(np.flatnonzero(flat)), posterior.penalty).kind != "product"
    )
    if rows and len(columns) <= rows / 10 and is_narrow and (problem.costs.is_all_dense or problem.source.costly):
        rows = rows if problem.source.costly else min(rows, max(6000, 30 * problem.basis.size))
        if not len(_free_directions(problem.sampled(rows), iterate, columns, least)[1]):
            return
    if problem.batches.total(partial(_count_escaping, iterate.beta, least)) == (0,):
        return
    coefficients = problem.basis.coordinates.table(iterate.beta)[:, columns]
    for even in EvenRows.scalings(problem, columns, np.abs(coefficients).max(axis=0)) if is_narrow else ():
        directions, own = _free_directions(problem, iterate, columns, least, even.scales)
        if not isinstance(directions, np.ndarray) and len(own) > max(FEW_DIRECTIONS, _MOST_TRIED / problem.totals.rows):
            is_narrow = False
        elif len(own):
            is_intercept = even.layout.spread(problem.intercept & (np.arange(len(columns)) == 0), True)[own]
            fitted = iterate.beta[problem.basis.coordinates.places(columns, constants=True)]
            found = separating_direction(even, dense(directions), fitted[own], is_intercept)
            if found is not None:
                raise _separated(problem, even, columns, found).at(iterate)
    if not is_narrow and gap < _SPENT_NATS:
        check_step(iterate, iterate.step().direction)


def _free_directions(
    problem: Problem, iterate: Iterate, columns: IntArray, least: float, scales: Array | None = None
) -> tuple[Matrix, IntArray]:
    """A basis of what neither the prior nor the rows that are not escaping hold, and each vector's own place."""
    basis, penalty = problem.basis, iterate.posterior.penalty
    narrowed = basis.only(columns if basis.columns is None else basis.columns[columns])
    form, places, held = (
        problem.strategy.gram_form(narrowed, penalty),
        basis.coordinates.places(columns, constants=True),
        _held(penalty),
    )
    [total] = problem.batches.total(partial(_holding_gram, form, iterate.beta, least, columns, scales))
    # A coefficient that mixes several coordinates holds a combination of them, and no one of them. So does a tie.
    mixed, rows = held & np.isin(np.arange(len(held)), basis.mixed), float(problem.totals.rows)
    ties = (tie for tie in penalty.typical_curvature.ties if not held[tie.places].all())
    prior = basis.curvature(Addition(rows * mixed, tuple(tie.scaled(rows / tie.diagonal.max()) for tie in ties)))
    gram = summed_information(form, problem.family, narrowed.coordinates, total).plus(1, prior.only(places))
    free = (~held | mixed)[basis.places] & (True if basis.free is None else basis.free)
    own, vectors = gram.weak_directions(free[places])
    if form.partition is not None and len(own):
        own, vectors = echelon(vectors, np.sqrt(gram.diagonal))
    return vectors.T, own


def _held(penalty: Penalty) -> BoolArray:
    return ~penalty.improper | (penalty.precision > 0) | (penalty.rate > 0)


def _holding(beta: Array, least: float, batch: Batch) -> Array:
    weight = batch.responses.weight
    with np.errstate(all="ignore"):
        return batch.family.holding(batch.responses.y, batch.terms(beta), least if weight is None else least / weight)


def _count_escaping(beta: Array, least: float, batch: Batch) -> tuple[int]:
    holding = _holding(beta, least, batch)
    return (holding.size - int(np.count_nonzero(holding)),)


def _holding_gram(
    form: Form, beta: Array, least: float, columns: IntArray, scales: Array | None, batch: Batch
) -> tuple[Any]:
    chosen = batch.only(columns) if scales is None else evened(columns, scales, batch)
    return (block_information(form, False, chosen, _holding(beta, least, batch)),)


def check_step(iterate: Iterate, step: Array) -> None:
    [longest] = iterate.posterior.problem.batches.total(partial(_longest_move, iterate.beta, step))
    if -longest.value > _RUNAWAY_STEP:
        problem = iterate.posterior.problem
        columns = np.arange(problem.basis.n_columns)
        raise _separated(problem, next(EvenRows.scalings(problem, columns)), columns, step, share=1e-2).at(iterate)


def _longest_move(beta: Array, step: Array, batch: Batch) -> tuple[Least]:
    move = batch.change(step)
    if batch.family.link.scale == "mean":
        move /= batch.predictor(beta)
    return (Least(-np.abs(move).max(initial=0)),)


def _separated(
    problem: Problem, even: EvenRows, columns: IntArray, direction: Array, share: float = 1e-7
) -> SeparationError:
    encoder, basis = problem.encoder, problem.basis
    sizes = even.layout.table(even.sizes(direction)).max(axis=0)
    columns = columns[sizes > share * sizes.max()]
    columns = columns if basis.columns is None else basis.columns[columns]
    terms = terms_of(encoder, columns)
    names = [encoder.names[column] for column in columns if column or not problem.intercept]
    detail = f" (through {listed(names, 4)})" if names and names != terms else ""
    rows = rows_moved(even, direction, share)
    deed = f"predict {encoder.response!r} {'perfectly' if problem.family.has_trials else 'as exactly zero'}"
    if problem.family.predicts_classes:
        deed = f"rule out classes of {encoder.response!r} for certain"
    advice = f"Pass a prior, such as {finite_priors(encoder)}"
    if not problem.family.is_convex:
        advice = "Use another link, or pass a prior such as 'auto'"
    if problem.totals.censoring is not None:
        deed = f"put {encoder.response!r} ever further beyond its bound, as for a level without events,"
        advice = "Pass a prior, such as prior=mp.Normal(0, sd) or prior='auto'"
    pooled = [term.name for term in encoder.terms if term.categorical and term.name in terms]
    levels = ""
    if len(pooled) == len(terms):
        advice += f", or pool those levels alone with prior={dict.fromkeys(pooled, 'auto')}"
        levels = " Leaving out those rows gives the other coefficients their limits." * (
            not problem.family.predicts_classes
        )
    return SeparationError(
        f"No finite estimate exists (separation): {listed(terms)}{detail} can {deed} "
        f"in {rows:,} of {problem.totals.rows:,} rows, so the coefficients grow without limit. "
        f"{advice}; or drop the term, or merge its rare levels.{levels}",
        terms,
    )
