"""Choose a prior's strength by approximate leave-one-out cross-entropy (Rad and Maleki, 2020).

Without one row, the optimum is a single Newton step away, and that step needs only the variance of the
row's predictor. For a linear normal model this is exact. A row of weight 3 loses one of its three
copies, and a row of ten trials loses one trial.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.families import RowFamily
from maxpost.regression.hyper.dispersion import effective_df
from maxpost.regression.hyper.pools import Pool
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.information import DENSE
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.solve.descent import solve_again
from maxpost.regression.solve.screening import strongest_that_matters
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.addition import Addition
from maxpost.solvers.descent import StalledError

# The grids of strengths are even in the logarithm.
_NORMAL_STEP, _LAPLACE_STEP = 0.75, 0.3
# One fit also judges the strengths that would move its predictors by less than this, on average.
_REACH = 0.03
# A lasso's curve is jagged, so the search goes this many steps past the best.
_PATIENCE = 5
# With more coefficients than this, exact leverages at every strength would cost too much.
_MOST_EXACT = 2000
_MOST_REMOVED = 20
_WEAKEST_LASSO = 1e-6
# In standard errors. A scale that collapses is stopped only by a far larger rounding of the predictors.
_SOUND_ROUNDING = 1e-3
_STRETCHES = np.logspace(-8, 0.5, 52)


def best_normal(solution: Solution, pool: Pool) -> Solution:
    """Walk a grid from the solution's own strength to a minimum, and interpolate there."""
    problem, posterior = solution.problem, solution.posterior
    start = pool.strength_in(posterior.penalty)
    one_row = problem.observation_curvature / posterior.dispersion
    bounds = np.log(np.array([1e-6 * min(one_row, start), 1e4 * max(one_row * problem.totals.outcomes, start)]) / start)
    lowest, highest = np.rint(bounds / _NORMAL_STEP).astype(int).tolist()
    is_wide = problem.basis.size > (MAX_DENSE_PARAMETERS if problem.family.is_quadratic else _MOST_EXACT)
    window = (12 if problem.totals.rows <= 20_000 else 5) if not problem.family.shape else 2

    def at(position: float) -> Solution:
        strength = start * np.exp(_NORMAL_STEP * position)
        return solve_again(solution, penalty=pool.with_strength(posterior.penalty, strength), exact=True)

    losses: dict[int, float] = {}
    anchor = 0
    while True:
        positions = [each for each in range(anchor - window, anchor + window + 1) if lowest <= each <= highest]
        ratios = {each: np.exp(_NORMAL_STEP * (each - anchor)) for each in positions if each not in losses}
        if anchor not in losses:
            losses |= {anchor: _wide_loss(solution)} if is_wide else _losses_around(solution, pool, ratios)
        best = min(losses, key=lambda each: (losses[each], -each))
        untried = [each for each in (best - 1, best + 1) if lowest <= each <= highest and each not in losses]
        if not untried:
            break
        anchor = untried[0] if np.isfinite(losses[best]) else untried[-1]
        if (found := _unless_collapsed(partial(at, anchor), problem.family)) is None:
            losses[anchor] = np.inf
        solution = found or solution
    below, above = (losses.get(best + side, np.inf) - losses[best] for side in (-1, 1))
    return at(best + ((below - above) / (2 * (below + above)) if 0 < below + above < np.inf else 0))


def _unless_collapsed(solve: Callable[[], Solution], family: RowFamily) -> Solution | None:
    """Under too weak a prior, the fit can pass through the rows, and a scale among the predictors falls to 0."""
    if not family.has_full_curvature:
        return solve()
    with suppress(StalledError):
        if (found := solve()).iterate.rounding < _SOUND_ROUNDING:
            return found
    return None


def best_laplace(null: Solution, pool: Pool) -> Solution:
    """Weaken the prior from the strongest that matters. `null` holds all the pool's coefficients at 0."""
    penalty = null.posterior.penalty
    strongest = strongest_that_matters(null, pool.with_strength(penalty, 1).rate, pool.places)
    best = solution = null
    least, best_step = np.inf, 0
    for step in count():
        share = np.exp(-_LAPLACE_STEP * step)
        if step > best_step + _PATIENCE or share < _WEAKEST_LASSO or strongest == 0:
            break
        try:
            weaker = partial(solve_again, solution, penalty=pool.with_strength(penalty, strongest * share), exact=True)
            found = _unless_collapsed(weaker, null.problem.family)
        except StalledError:
            found = None
        if found is None:
            break  # too weak a prior to hold the fit, so not the best
        solution = found
        if (loss := loss_left_out(solution)) < least:
            best, least, best_step = solution, loss, step
    return best


def loss_left_out(solution: Solution) -> float:
    """The criterion at one fit."""
    if solution.problem.basis.size > _MOST_EXACT and not solution.posterior.penalty.has_kinks:
        return _wide_loss(solution)
    iterate = solution.in_form(DENSE)
    return _losses(iterate, solution.beta[None], _root(iterate), None)[0]


def _losses_around(solution: Solution, pool: Pool, ratios: dict[int, float]) -> dict[int, float]:
    """The criterion at those multiples of the pool's strength that one curvature can judge."""
    iterate, problem, penalty = solution.in_form(DENSE), solution.problem, solution.posterior.penalty
    precision = np.zeros(len(penalty.precision))
    precision[pool.places] = penalty.precision[pool.places]
    own, root = problem.basis.curvature(Addition(precision)), _root(iterate)
    prior_gradient = own.product(solution.beta)
    if not problem.family.is_quadratic:
        drift = iterate.factor.solve(prior_gradient)
        [squares] = problem.batches.total(partial(_squared_changes, drift))
        spread = np.sqrt(squares / problem.totals.weight)
        ratios = {
            key: ratio for key, ratio in ratios.items() if ratio == 1 or spread * max(ratio - 1, 1 / ratio - 1) < _REACH
        }
    changes = np.array(list(ratios.values()))[:, None] - 1
    if not changes.any():
        return dict(zip(ratios, _losses(iterate, solution.beta[None], root, None), strict=True))
    # In the axes that diagonalise both curvatures, another strength only rescales each axis.
    shares, axes = np.linalg.eigh(own.turned(root))
    root, spectra = root @ axes, 1 / (1 + changes * np.clip(shares, 0, 1))
    betas = solution.beta - (changes * spectra * (prior_gradient @ root)) @ root.T
    return dict(zip(ratios, _losses(iterate, betas, root, spectra), strict=True))


def _wide_loss(solution: Solution) -> float:
    """Without a dense curvature: each predictor's prior variance, times what gives the leverages the right sum."""
    iterate, batch = solution.iterate, solution.problem.batches
    assert iterate.addition is not None
    diagonal = iterate.addition.diagonal * solution.posterior.dispersion
    inverse = np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)
    [leverages] = batch.total(partial(_summed_leverages, solution.beta, inverse))
    stretch = np.exp(np.interp(effective_df(iterate), leverages, np.log(_STRETCHES)))
    [loss] = batch.total(partial(_block_wide_loss, solution.beta, stretch * inverse))
    return loss if np.isfinite(loss) else np.inf


def _diagonal_variances(inverse: Array, batch: Batch) -> Array:
    variances = batch.coordinates.predictors(batch.block.squared(), inverse)
    if batch.family.has_cuts:  # those of a rare class would cross
        variances[1:] = 0
    return variances


@np.errstate(all="ignore")
def _summed_leverages(beta: Array, inverse: Array, batch: Batch) -> tuple[Array]:
    responses = batch.responses
    copies = responses.weighted(np.ones(batch.block.n_rows))
    removed, curvature = _removed(batch, copies), batch.terms(beta).expected
    variances = removed * _diagonal_variances(inverse, batch)
    return (np.array([batch.family.leverage(curvature, each * variances) @ (copies / removed) for each in _STRETCHES]),)


@np.errstate(all="ignore")
def _block_wide_loss(beta: Array, inverse: Array, batch: Batch) -> tuple[float]:
    eta, variances, terms = batch.predictor(beta), _diagonal_variances(inverse, batch), batch.family.terms
    losses = (
        copies @ terms(y, eta + _removed(batch, copies) * variances * terms(y, eta).slope).loss
        for y, copies in _outcomes(batch)
    )
    return (float(sum(losses)),)


def _squared_changes(beta: Array, batch: Batch) -> tuple[float]:
    return (float(np.mean(batch.responses.total(batch.change(beta) ** 2))),)


def _root(iterate: Iterate) -> Array:
    return iterate.factor.inverse_root()


def _losses(iterate: Iterate, betas: Array, root: Array, spectra: Array | None) -> Sequence[float]:
    posterior = iterate.posterior
    [losses] = posterior.problem.batches.total(
        partial(_block_losses, betas, root / np.sqrt(posterior.dispersion), spectra)
    )
    return [loss if np.isfinite(loss) else np.inf for loss in losses.tolist()]


@np.errstate(all="ignore")
def _block_losses(betas: Array, root: Array, spectra: Array | None, batch: Batch) -> tuple[Array]:
    etas = batch.predictor(betas)
    losses = np.zeros(len(betas))
    for number, (eta, variances) in enumerate(zip(etas, batch.variances(root, spectra), strict=True)):
        for y, copies in _outcomes(batch):
            shifted = eta + _shift(batch, y, eta, _removed(batch, copies) * variances)
            losses[number] += np.sum(np.where(copies > 0, copies * batch.family.terms(y, shifted).loss, 0))
    return (losses,)


def _outcomes(batch: Batch) -> Iterator[tuple[Array, Array]]:
    """Each outcome that one observation can have had, with the weight that it has in each row."""
    y, weighted = batch.responses.y, batch.responses.weighted
    if not batch.family.has_trials or ((y == 0) | (y == 1)).all():
        yield y, weighted(np.ones(y.shape[-1]))
    elif y.ndim == 1:
        yield from ((np.ones_like(y), weighted(y)), (np.zeros_like(y), weighted(1 - y)))
    else:
        for unit, share in zip(np.eye(len(y)), y, strict=True):
            yield np.broadcast_to(unit[:, None], y.shape), weighted(share)


def _removed(batch: Batch, weight: Array) -> Array:
    """The weight of one observation."""
    precision, copies = batch.responses.rows.precision, batch.responses.copies
    # A weight that is no whole number counts no copies, and the rest of such a row must not vouch for it.
    most = 1 if copies is None else np.where(copies == np.rint(copies), 1, np.minimum(copies, _MOST_REMOVED).clip(1))
    return np.minimum(weight, most if precision is None else most * precision)


def _shift(batch: Batch, y: Array, eta: Array, variances: Array) -> Array:
    """Newton's step in each row's own predictor, once that row no longer pulls or bends."""
    family = batch.family
    terms = family.terms(y, eta)
    if not family.shape:
        return _own_shift(variances[0, 0], terms.slope, family.own_curvatures(terms.expected))
    if family.has_cuts:  # η alone moves, against the mean of the row's two cuts: those of a rare class would cross
        first = np.eye(len(eta), 1) + 0 * eta
        pull = family.hessian_product(terms.expected, first)
        shares = np.nan_to_num(pull / pull[0])
        variance = np.einsum("kn,kln,ln->n", shares, variances, shares)
        return first * _own_shift(variance, terms.slope[0], pull[0])
    leverages = np.array([family.hessian_product(terms.expected, row) for row in variances])
    steps = np.einsum("kln,ln->nk", variances, terms.slope)
    try:
        return np.linalg.solve(np.eye(len(leverages)) - leverages.transpose(2, 0, 1), steps[..., None])[..., 0].T
    except np.linalg.LinAlgError:
        return np.full_like(eta, np.nan)


def _own_shift(variance: Array, slope: Array, curvature: Array) -> Array:
    left = 1 - variance * curvature
    return np.where(left > 0, variance * slope / left, np.nan)
