"""An upper bound on how far an iterate lies above the optimum: a duality gap.

Let m be curvatures of some of the rows, and δ what the Newton step under m does to each row's predictor. The exact
slopes of all the rows, plus m·δ, are then a feasible point of the dual problem. Its gap is the step's expected gain,
with each row's part m·δ²/2 divided by the share of m that the row keeps until its slope has changed by m·δ. So m may
come from another iterate or from a sample: the rows left out can only lower the gap, since every loss is convex.

A far row that is fitted ever better keeps no such share, and gets no certificate. Nor does separation.

A loss that couples its rows is a sum of terms like softmax's, each over a set of rows. The same bound holds for it,
from the range of δ within the sets. But the rows that a sample leaves out are in its sets too, so no sample will do.
"""

from functools import partial
from math import exp, expm1, inf, sqrt
from typing import NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array
from maxpost.designs.sources import Least
from maxpost.families import RowFamily
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.posterior import Iterate, Preconditioner
from maxpost.regression.solve.model_step import ModelStep, model_step
from maxpost.solvers.descent import PROMISED_NATS, Step

# How fast the logarithm of a row's curvature can change with its predictor: 1 on a family's own scale, twice that
# between classes, and under another link no faster than cloglog's where it underflows.
_STEEPNESS, _LINKED_STEEPNESS = 2.0, 750.0
# Where coupled predictors differ by more than this, rounding can end a descent that would run on for ever.
_SURE_RANGE = 20.0


class Certificate(NamedTuple):
    """`before` and `after` bound the gap, in nats, at the iterate and after the model's step."""

    model: ModelStep
    before: float
    after: float

    @property
    def bound(self) -> float:
        return min(self.before, self.after)

    @property
    def step(self) -> Step:
        """The model's step, if that is known to do no harm."""
        step = self.model.step
        return step if self.after <= self.before else Step(0 * step.direction, step.gap)


def allowed_gap(iterate: Iterate) -> float:
    """The promise, and what the predictors' rounding to float64 costs. Weights under 1 shrink the objective."""
    return PROMISED_NATS * iterate.posterior.problem.lightness + iterate.rounding**2 / iterate.posterior.dispersion


def certify(iterate: Iterate, preconditioner: Preconditioner | None, step: Step | None = None) -> Certificate:
    """`preconditioner` gave the iterate's information, unless that is exact. `step` is its step, if known."""
    problem, allowed, share = (
        iterate.posterior.problem,
        allowed_gap(iterate),
        preconditioner.share if preconditioner else 1.0,
    )
    model = model_step(iterate, step or iterate.step(), allowed * share / 4, is_single=share < 1)
    gain, remainder = max(model.step.gap, 0), model.remainder / share
    if not remainder < inf:
        return Certificate(model, inf, inf)
    if problem.family.is_quadratic or not problem.family.is_convex:  # the second has only a local optimum to show
        return Certificate(
            model, gain / share + remainder, remainder if problem.family.is_quadratic and share == 1 else inf
        )
    if problem.family.couples_rows:
        return _of_coupled_rows(model, iterate, preconditioner)
    if preconditioner is None:
        # No row's m·δ² exceeds twice the gain, so the least curvature often bounds every move without a pass.
        least = iterate.sums.least_curvature / iterate.posterior.dispersion
        found = _within_reach(model, problem.family, sqrt(2 * gain / least) if least > 0 else inf)
        if found.bound > allowed:
            [longest] = problem.batches.total(partial(_longest_move, model.step.direction))
            found = _within_reach(model, problem.family, -longest.value)
        if found.bound <= allowed:
            return found
    rows, origin = (problem, None) if preconditioner is None else (preconditioner.problem, preconditioner.origin)
    excess, after = rows.batches.total(
        partial(_row_gaps, problem.family, origin, share, iterate.beta, model.step.direction)
    )
    scale = 1 / iterate.posterior.dispersion
    return Certificate(model, gain + remainder + scale * excess, remainder + scale * after if share == 1 else inf)


def _within_reach(model: ModelStep, family: RowFamily, reach: float) -> Certificate:
    """For the exact curvature, and a step that moves no predictor further than `reach`."""
    steepness = _STEEPNESS if family.link.is_direct(family.scale) else _LINKED_STEEPNESS
    change = expm1(min(2 * steepness * reach, 1))
    if not change < 0.5:
        return Certificate(model, inf, inf)
    gap = max(model.step.gap, 0) / (1 - change)
    return Certificate(model, gap + model.remainder, gap * change**2 + model.remainder)


def _of_coupled_rows(model: ModelStep, iterate: Iterate, preconditioner: Preconditioner | None) -> Certificate:
    if preconditioner is not None and preconditioner.is_sampled:
        return Certificate(model, inf, inf)
    batch = iterate.posterior.problem.whole_batch
    sets, eta = batch.sets, batch.predictor(iterate.beta)
    model = model._replace(is_strict=model.is_strict and sets.widest_range(eta) < _SURE_RANGE)
    reach = sets.most_events * sets.widest_range(batch.change(model.step.direction)) / _STEEPNESS
    if preconditioner is None:
        return _within_reach(model, batch.family, reach)
    # Since the curvature was made, the chance of no choice within a set has fallen by more than this factor.
    drift = exp(min(sets.most_events * sets.widest_range(eta - batch.predictor(preconditioner.origin)), _SURE_RANGE))
    before = drift * _within_reach(model, batch.family, drift * reach).before
    return Certificate(model, before if drift < exp(_SURE_RANGE) else inf, inf)


def _longest_move(direction: Array, batch: Batch) -> tuple[Least]:
    change = batch.change(direction)
    return (Least(min(change.min(initial=0), -change.max(initial=0))),)


@np.errstate(all="ignore")
def _row_gaps(
    family: RowFamily, origin: Array | None, share: float, beta: Array, direction: Array, batch: Batch
) -> tuple[float, float]:
    """What the rows add to the step's gain in the gap before it, and the gap after it, at dispersion 1."""
    y, eta, change = batch.responses.y, batch.predictor(beta), batch.change(direction)
    _, slope, _, here = family.terms(y, eta)
    assumed = here if origin is None else batch.terms(origin).observed / share
    product = family.hessian_product(assumed, change)
    parts = batch.responses.weighted(np.atleast_2d(product * change).sum(axis=0)) / 2
    # By twice the move that its curvature here implies, a row's slope must have changed enough.
    kept = _over_classes(np.fmin, here / assumed)
    moves = 2 / kept * change
    _, slope_there, _, there = family.terms(y, eta + moves)
    least = _over_classes(np.fmin, np.minimum(here, there) / assumed)
    most = _over_classes(np.fmax, np.maximum(here, there) / assumed)
    fading = ~((2 * least >= kept) & (least > 0) & np.isfinite(np.atleast_2d(there)).all(axis=0))
    if fading.any():
        # A change that is lost in the rounding of a row's slope, or of its predictor, is none.
        sizes = batch.coordinates.predictors(batch.block.mapped(np.abs), np.abs(beta))
        is_lost = (np.abs(product) <= EPSILON * np.abs(slope)) | (np.abs(change) <= 8 * EPSILON * sizes)
        if (fading & ~np.atleast_2d(is_lost).all(axis=0)).any():
            return inf, inf
        least[fading], most[fading] = 1, np.inf
    if max(moves.max(initial=0), -moves.min(initial=0)) > 1:
        # A long move can cross the whole bend of a row's loss, and end where it is as straight as it began.
        expected = most * np.atleast_2d(np.abs(product)).max(axis=0) * 2 / kept
        is_turned = np.abs(slope_there - slope) > 2 * expected + 8 * EPSILON * np.abs(slope)
        most[np.atleast_2d(is_turned).any(axis=0) & np.atleast_2d(np.abs(moves) > 1).any(axis=0)] = np.inf
    after = float(parts @ (np.maximum(most - 1, 1 - least) ** 2 / least))
    return float(parts @ (1 / least - 1)), after if after < inf else inf


def _over_classes(extreme: np.ufunc, ratios: Array) -> Array:
    """Each row's most extreme ratio, or 1. One of 0 to 0 does not count."""
    result: Array = extreme(ratios, 1, out=ratios) if ratios.ndim == 1 else extreme.reduce(ratios, initial=1)
    return result
