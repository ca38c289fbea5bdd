"""What each row does to the fit: its leverage, Cook's distance, and Newton's step to the fit without it.

One copy of a row leaves, with all its trials. A row of less than one copy leaves whole, and so does a matched set.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.designs.parts import Coded
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.families.joint import JointFamily
from maxpost.families.partial import Cox
from maxpost.regression.hyper.dispersion import effective_df
from maxpost.regression.inference.coupled import MOST_SCORES
from maxpost.regression.inference.robust import FULL_LEVERAGE, when_left_out
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.information import DENSE
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.sets.information import changes_along
from maxpost.solvers.factors import Factor

# A leverage this near 1 is 1 but for rounding: no other row bears on some direction that this one needs.
_ALONE = 1e-9
# A step is taken to err by this share of its gain where the prior bends, or a coefficient can join or leave.
_BENT_PRIOR = 0.5


class Influence(NamedTuple):
    """Of each row.

    Attributes:
        variance: Of its first predictor.
        shift: What its predictors move by, in their own shape. It is NaN where the step cannot be taken.
        gain: How much more it then loses, in nats, to first order.
        doubt: About how many nats that may be wrong by.
        is_alone: Whether the other rows cannot predict it.
    """

    leverage: Array
    cooks: Array
    variance: Array
    shift: Array
    gain: Array
    doubt: Array
    is_alone: BoolArray


def influence_at(iterate: Iterate, beta: Array) -> Influence | None:
    """`iterate` has the exact information, at the optimum `beta` or beside it. None if that cannot be inverted."""
    problem = iterate.posterior.problem
    if not iterate.factor.is_direct and problem.basis.size <= MAX_DENSE_PARAMETERS:
        iterate = iterate.posterior.at(beta, DENSE)
    if not iterate.factor.is_direct or not iterate.factor.least_pivot:
        return None
    if problem.family.couples_rows:
        is_affordable = problem.totals.rows * problem.basis.size <= MOST_SCORES
        found = _within_sets(iterate, beta) if is_affordable else None
    else:
        [blocks] = problem.batches.total(partial(_of_block, iterate, beta, _Inverse.of(iterate, iterate.factor)))
        found = Influence(*(np.concatenate(each, axis=-1) for each in zip(*blocks, strict=True)))
    if found is None:
        return None
    if problem.family.has_full_curvature or problem.family.has_cuts:
        found = found._replace(leverage=_expected_leverages(iterate))
    penalty, count = iterate.posterior.penalty, effective_df(iterate)
    is_bent = penalty.has_kinks or penalty.is_nonquadratic
    doubt = found.doubt + _BENT_PRIOR * np.abs(found.gain) if is_bent else found.doubt
    return found._replace(cooks=found.cooks / (count or 1), doubt=np.where(np.isnan(doubt), np.inf, doubt))


class _Inverse(NamedTuple):
    """A dense factor's root keeps more digits than its inverse."""

    factor: Factor
    root: Array | None
    dispersion: float

    @classmethod
    def of(cls, iterate: Iterate, factor: Factor) -> "_Inverse":
        is_blocked = iterate.form is not None and iterate.form.partition is not None
        return cls(factor, None if is_blocked else factor.inverse_root(), iterate.posterior.dispersion)

    def of_rows(self, batch: Batch) -> tuple[Array, Array | float]:
        """The covariances of each row's predictors, and what multiplies the terms of the part of it that leaves."""
        responses = batch.responses
        weight = (1.0 if responses.strength is None else responses.strength) / self.dispersion
        weight = weight if responses.copies is None else weight * np.minimum(responses.copies, 1)
        return batch.covariances(self.factor) if self.root is None else batch.variances(self.root)[0], weight


@np.errstate(all="ignore")
def _of_block(iterate: Iterate, beta: Array, inverse: _Inverse, batch: Batch) -> tuple[list[Influence]]:
    family, y, eta = batch.family, batch.responses.y, batch.predictor(beta)
    terms, (variances, weight) = family.terms(y, eta), inverse.of_rows(batch)
    # A leverage of 1 shows only under the very curvatures that the factor was made of.
    is_there = family.is_quadratic or np.abs(beta - iterate.beta).max() == 0
    curvature, slopes = (terms if is_there else batch.terms(iterate.beta)).expected, np.atleast_2d(terms.slope)
    pulls, hats = slopes, variances * weight
    if power := iterate.posterior.penalty.information_power:  # the row takes its part of Jeffreys' prior along
        pulls = slopes - power * family.information_slope(eta, variances)
    pulls, largest = when_left_out(family, pulls, curvature, hats)
    is_full = largest > FULL_LEVERAGE
    shift = np.where(is_full, np.nan, np.einsum("kln,ln->kn", hats, pulls))
    gain, cooks = (weight * np.einsum("kn,kn->n", each, shift) for each in (slopes, pulls))
    shift, doubt = shift.reshape(eta.shape), 0 * gain
    if not family.is_quadratic:
        # The other rows' losses depart from their parabolas about as this one's does.
        square = weight * (shift * family.hessian_product(curvature, shift)).reshape(slopes.shape).sum(axis=0) / 2
        excess = weight * (family.loss(y, eta + shift) - terms.loss) - gain - square
        doubt = np.where(gain == 0, 0, np.abs(gain) * np.minimum(np.abs(excess / square), 1))
    leverage = _traces(batch, curvature, hats) if family.has_classes else largest
    is_alone = np.abs(largest - 1) < _ALONE
    return ([Influence(np.where(is_alone, 1, leverage), cooks, variances[0, 0], shift, gain, doubt, is_alone)],)


def _traces(batch: Batch, curvature: Array, hats: Array) -> Array:
    products = (batch.family.hessian_product(curvature, column)[own] for own, column in enumerate(hats))
    return np.asarray(sum(products))


def _expected_leverages(iterate: Iterate) -> Array:
    """Of the coefficients in `params`, with sigma and the like held. The observed curvature would follow the residuals,
    and can be negative. Where no expected one is known, its size stands in.
    """
    assert iterate.form is not None
    posterior, family = iterate.posterior, iterate.posterior.problem.family
    if isinstance(family, JointFamily) and not family.has_information:
        family = replace(family, is_cautious=True)
    else:
        family = family.with_information()
    problem = replace(posterior.problem, family=family)
    informed = replace(posterior, problem=problem).at(iterate.beta, iterate.form._replace(observed=False))
    free = np.ones(len(iterate.beta), bool) if iterate.active is None else iterate.active.copy()
    problem.basis.coordinates.constants_in(free)[:] &= family.has_cuts
    inverse = _Inverse.of(informed, informed.convex_curvature().factor(free))
    if not inverse.factor.is_direct or not inverse.factor.least_pivot:
        return np.full(problem.totals.rows, np.nan)
    return np.concatenate(problem.batches.total(partial(_block_leverages, iterate.beta, inverse))[0])


@np.errstate(all="ignore")
def _block_leverages(beta: Array, inverse: _Inverse, batch: Batch) -> tuple[list[Array]]:
    variances, weight = inverse.of_rows(batch)
    return ([_traces(batch, batch.terms(beta).expected, variances * weight)],)


def _within_sets(iterate: Iterate, beta: Array) -> Influence:
    """Score residuals stand for the rows' scores, and a predictor counts from the mean of those it is compared with."""
    problem = iterate.posterior.problem
    batch, axes = problem.whole_batch, iterate.factor.inverse_root().T
    sets, is_cox = batch.sets, isinstance(problem.family, Cox)
    local, units = sets.at(batch.predictor(beta)), Coded(sets.components, sets.n_components)
    whole = 1.0 if sets.weights is None else np.minimum(sets.weights, 1)

    def leaving(values: Array) -> Array:
        return values * whole if is_cox else units.matvec(units.rmatvec(sets.weighted(values)))

    shares, squares, variance, shift = np.zeros((4, batch.block.n_rows))
    for _, changes in changes_along(axes, sets, local, batch.block):
        scores = leaving(local.scores(changes))
        shares += local.shares(changes).sum(axis=0)
        for total, pair in ((squares, (scores, scores)), (variance, (changes, changes)), (shift, (changes, scores))):
            total += np.einsum("kn,kn->n", *pair)
    # A set may have a direction to itself without having all of it, so the sum can pass 1.
    left = np.where((left := 1 - leaving(shares)) > 1 - FULL_LEVERAGE, left, np.nan)
    shift, gain = shift / left, squares / left
    doubt = gain * np.minimum(np.abs(shift) / 3, 1)  # as of an exponential
    return Influence(shares * whole, gain / left, variance, shift, gain, doubt, np.zeros(len(gain), bool))
