"""Where a descent begins."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.priors.penalty import Penalty
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.information import DENSE
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.solve.descent import preconditioned, takes_cheap_passes, walk
from maxpost.regression.solve.sampling import sampled_preconditioner
from maxpost.solvers.descent import StalledError
from maxpost.solvers.factors import DenseFactor

# A preconditioned step divides the gap by its rows a coefficient over the first number, and by the second at most.
_ROWS_A_SHRINKAGE, _MOST_SHRINKAGE = 8, 30


def baseline_start(problem: Problem, penalty: Penalty) -> Array:
    """The mean response in every row, but for coefficients whose prior does not allow 0."""
    basis, totals = problem.basis, problem.totals
    beta = _constants_alone(problem)
    if problem.intercept:
        intercept = problem.family.predictor(totals.mean[..., None])
        if not np.isfinite(intercept).all():
            neutral = 1 / totals.mean.size if problem.family.has_classes else 0.5
            inside = (np.abs(totals.y) + neutral) / (totals.weight + 1)
            intercept = problem.family.predictor(inside[..., None])
        beta[basis.coordinates.intercepts] = intercept.ravel()
        if problem.family.has_cuts:
            beta[-basis.coordinates.constants :] += totals.offset / totals.weight
        else:
            beta[0] -= totals.offset / totals.weight
    elif not (problem.family.is_quadratic or problem.family.couples_rows) and not (
        problem.family.has_trials and problem.family.is_convex
    ):
        # The nearest that the columns come to a constant; with heavy tails, that can be worse than nothing.
        constant = next(least_squares_start(problem, Penalty.flat(len(penalty.centre)), own_share=0), beta)
        beta = lower_of(problem, constant, beta)
    return _within_support(beta, problem, penalty)


def _constants_alone(problem: Problem) -> Array:
    layout, beta = problem.basis.coordinates, np.zeros(problem.basis.size)
    if layout.constants:
        beta[-layout.constants :] = problem.family.predictor(problem.totals.mean[..., None])[-layout.constants :, 0]
    return beta


def lower_of(problem: Problem, first: Array, second: Array) -> Array:
    """The coordinates with the lower loss."""
    losses = np.nan_to_num([problem.likelihood.sums(beta).loss for beta in (first, second)], nan=np.inf)
    return first if losses[0] <= losses[1] else second


def prior_start(problem: Problem, penalty: Penalty) -> Array:
    """The baseline, with the coefficients under a correlated or non-normal prior at that prior's middle."""
    beta = baseline_start(problem, penalty)
    moved = np.zeros(len(penalty.centre), bool)
    for places, _ in penalty.terms:
        moved[places] = True
    return np.where(moved[problem.basis.places], problem.basis.from_user(moved * penalty.middle), beta)


def least_squares_start(problem: Problem, penalty: Penalty, own_share: float = 0.9) -> Iterator[Array]:
    """The fit of the first predictor to the linked responses, mixed with their mean, where that can be had."""
    if not problem.family.has_classes and problem.basis.size <= MAX_DENSE_PARAMETERS // 2:
        sample = small_sample(problem)
        gram, moment = sample.batches.total(partial(_linked_moments, own_share, problem.totals.mean))
        layout, free, beta = problem.basis.coordinates, problem.basis.free, _constants_alone(problem)
        own, columns = layout.slices[0], layout.columns_of(0)
        beta[own] = DenseFactor(gram[np.ix_(columns, columns)], None if free is None else free[own]).solve(
            moment[columns]
        )
        yield _within_support(beta, problem, penalty)


def sample_start(posterior: Posterior, beta: Array, exact: bool) -> Array:
    """The optimum of a sample of the rows, roughly; `beta` itself where a sample says too little."""
    problem = posterior.problem
    rows, form = problem.strategy.sample_size, problem.strategy.form(posterior.penalty)
    # A sample's optimum must not put other rows outside the range of the mean.
    is_safe = problem.family.is_convex or (
        not problem.family.shape and problem.family.link.is_direct(problem.family.scale)
    )
    if rows is None or form.kind != "dense" or not is_safe:
        return beta
    is_preconditioned = takes_cheap_passes(problem, form, exact)
    if problem.family.is_quadratic and not is_preconditioned and not problem.strategy.is_costly:
        return beta
    sample = problem.sampled(rows)
    share = sample.totals.weight / problem.totals.weight
    events = sample.totals.weight * problem.typical_curvature * len(problem.family.predictors) / problem.lightness
    if not share or not (problem.family.has_dispersion or events > 3 * problem.basis.size):
        return beta
    # Counting the sample as all the rows would let its few rows of a rare level outweigh the prior.
    scale = share if problem.costs.is_all_dense else 1
    scaled = Posterior(sample, posterior.penalty.among(posterior.penalty.covered), posterior.dispersion * scale)
    # The sample's optimum is half a nat a coefficient from the true one, so there is no use in going nearer.
    tolerance = (0.3 if problem.costs.is_all_dense else 0.01) * problem.basis.size / scale * problem.lightness
    try:
        start = beta if problem.strategy.is_costly else sample_start(scaled, beta, exact=False)
        preconditioner = sampled_preconditioner(
            scaled, start, DENSE, sample.strategy.sample_size or sample.strategy.rough_sample_size
        )
        if problem.strategy.is_costly:  # a pass over the sample costs next to nothing beside one over all the rows
            tolerance /= _MOST_SHRINKAGE
        elif preconditioner is not None and sample.strategy.sample_size is None:
            # Only a start is at stake, so a rough curvature is taken at its word.
            preconditioner = preconditioner._replace(is_steady=True)
        elif preconditioner is not None and preconditioner.is_steady:
            tolerance *= np.clip(
                preconditioner.problem.totals.rows / problem.basis.size / _ROWS_A_SHRINKAGE, 1, _MOST_SHRINKAGE
            )
        found = preconditioned(scaled, start, preconditioner, tolerance, form._replace(dtype=np.float32))
    except StalledError:
        return beta
    # A row far outside the sample can make that optimum a very bad place for all the rows.
    first_pass = None if is_preconditioned and problem.costs.is_all_dense else form
    expected, loss = found.iterate.sums.loss / share, problem.likelihood.sums(found.beta, first_pass).loss
    return found.beta if loss - expected < 10 * (abs(expected) + problem.totals.weight) else beta


def rough_dispersion(problem: Problem, beta: Array) -> float:
    """From a sample's residuals at `beta`. Never 0, since a gap in nats is divided by it."""
    sample = small_sample(problem, 0)
    dispersion = sample.likelihood.sums(beta).pearson / sample.totals.n if sample.totals.n else np.nan
    return dispersion if 0 < dispersion < np.inf else float(problem.totals.mean**2 * 1e-20) or 1.0


def flat_dispersion(problem: Problem, beta: Array, rough: float) -> float | None:
    """Roughly that of the flat-prior optimum, if that leaves residuals to go by."""
    if (size := problem.basis.size) > MAX_DENSE_PARAMETERS // 2 or size >= (sample := small_sample(problem)).totals.n:
        return None
    flat = Posterior(sample, Penalty.flat(size), rough)
    form = sample.strategy.exact_form(flat.penalty)._replace(observed=not problem.family.is_canonical)
    try:
        found = walk(flat, beta, form, tolerance=1e-14)
    except StalledError:
        return None
    return flat.at(found.beta, None).sums.pearson / (sample.totals.n - size)


def small_sample(problem: Problem, rows_a_coefficient: int = 10) -> Problem:
    return problem if problem.is_small else problem.sampled(max(3000, rows_a_coefficient * problem.basis.size))


def _within_support(beta: Array, problem: Problem, penalty: Penalty) -> Array:
    if not penalty.laws():
        return beta
    values = problem.basis.to_user(beta)
    outside = np.zeros(len(values), bool)
    for places, law in penalty.laws():
        outside[places] = (values[places] <= law.support[0]) | (values[places] >= law.support[1])
        values[places] = np.where(outside[places], law.quantile(0.5), values[places])
    placed = problem.basis.from_user(values)
    # Leaving a flat intercept's coordinate alone keeps the mean predictor.
    return np.where(penalty.covered[problem.basis.places], placed, beta)


def _linked_moments(own_share: float, mean: Array, batch: Batch) -> tuple[Array, Array]:
    responses, family = batch.responses, batch.family
    with np.errstate(all="ignore"):
        linked = family.link.of_mean(mean + own_share * (responses.y - mean))
        weights = responses.weighted(
            np.ones(len(linked)) if family.shape else family.terms(responses.y, linked).expected
        )
    usable = np.isfinite(linked) & np.isfinite(weights)
    target = linked if responses.rows.offset is None else linked - responses.rows.offset
    weights = np.where(usable, weights, 0)
    return batch.block.gram(weights), batch.block.rmatvec(weights * np.where(usable, target, 0))
