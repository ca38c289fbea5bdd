"""Twice what each row loses beside a perfect fit, and the same beside the intercept and the offset alone.

A perfect fit moves each row's mean and its chance of a zero. Sigma, theta and the like stay as they were fitted.
"""

from dataclasses import replace

import numpy as np
from scipy.special import entr, xlogy

from maxpost.arrays import EPSILON, Array
from maxpost.families import link_for
from maxpost.families.joint import FAR
from maxpost.families.zeros import WithZeros
from maxpost.regression.result.diagnostics.rows import FittedRows, first
from maxpost.solvers.dense import dense_point
from maxpost.solvers.descent import Point, StalledError, minimise

# A row that is fitted best at infinity gains a factor e with each step.
_MOST_STEPS, _SETTLED_NATS = 60, 1e-12


def unit_deviances(rows: FittedRows) -> Array:
    """Of one copy of each row."""
    if rows.family.couples_rows:  # Poisson's, of the events against their expected number
        excess = rows.terms.slope - xlogy(rows.y, rows.y + rows.terms.slope)
    else:
        excess = rows.strength * (rows.terms.loss - _least_losses(rows))
    return np.asarray(2 * np.maximum(excess, 0))


def _least_losses(rows: FittedRows) -> Array | float:
    family, y = rows.family, rows.responses.y
    if family.has_cuts:
        return 0.0
    if family.has_full_curvature:
        return _least_by_descent(rows)
    if family.has_trials:
        return np.asarray(entr(y).sum(axis=0) if family.has_classes else entr(y) + entr(1 - y))
    if family.scale == "mean":
        return 0.0
    return np.where(y > 0, replace(family, link=link_for(type(family), "log")).loss(y, np.log(y)), 0)


def _least_by_descent(rows: FittedRows) -> Array:
    """By Newton's method in each row's first predictor, from where that gives the response itself."""
    y, other_end, _ = rows.responses.ends
    eta, is_certain = rows.eta.copy(), np.zeros(len(y), bool) if other_end is None else np.isinf(other_end)
    if isinstance(rows.family, WithZeros):
        eta[1], is_certain = -FAR, y == 0
    places, least = np.flatnonzero(~is_certain), np.zeros(len(y))
    at_response = rows.family.link.of_mean(y)
    eta[0] = np.where(np.isfinite(at_response), at_response, eta[0])
    left = replace(rows, eta=eta).take(places)
    least[places], best, step = np.inf, left.eta[0], np.zeros(len(places))
    for _ in range(_MOST_STEPS):
        loss, slope, _, curvature = left.terms
        is_lower = loss <= least[places]
        least[places], best = np.fmin(loss, least[places]), np.where(is_lower, left.eta[0], best)
        gap = np.where(is_lower, slope[0] ** 2 / np.abs(curvature[0, 0]), np.abs(slope[0] * step))
        step = np.where(is_lower, -slope[0] / np.abs(curvature[0, 0]), step / 2)
        if not len(going := np.flatnonzero(np.isfinite(step) & (step != 0) & ~(gap * left.strength < _SETTLED_NATS))):
            break
        places, best, step, left = places[going], best[going], step[going], left.take(going)
        left.eta[0] = best + step
    # Where the response is no value of a user's first parameter, only the fit itself may give a finite loss.
    return np.where(np.isfinite(least), np.minimum(least, rows.terms.loss), np.nan)


def explained_loss(rows: FittedRows, dispersion: float) -> float:
    """How much more the rows lose, at dispersion 1, where the mean and the chance of a zero have no columns."""
    family, responses = rows.family, rows.responses
    count, own = 1 + isinstance(family, WithZeros), np.array(rows.eta, ndmin=2)
    if not family.shape and responses.rows.offset is None:
        mean = responses.total(responses.y) / responses.total(np.ones(len(rows)))
        loss = family.loss(responses.y, np.full(len(rows), family.predictor(np.asarray(mean))))
        return float(responses.total(loss - rows.terms.loss))
    offsets = np.zeros((count, len(rows)))
    offsets[0] = 0 if responses.rows.offset is None else responses.rows.offset
    start = np.average(own[:count] - offsets, 1, rows.copies)
    noise = 16 * EPSILON * float(responses.total(np.abs(rows.terms.loss))) / dispersion

    def objective(intercepts: Array) -> Point:
        own[:count] = offsets + intercepts[:, None]
        loss, slope, _, curvature = family.terms(responses.y, own.reshape(rows.eta.shape))
        curvature = curvature[:count, :count] if family.shape else curvature[None, None]
        parts = loss - rows.terms.loss, np.atleast_2d(slope)[:count], curvature
        value, gradient, hessian = (responses.total(each) / dispersion for each in parts)
        return dense_point(float(value), gradient, hessian, noise)

    try:
        optimum = minimise(objective, start, tolerance=_SETTLED_NATS * len(rows))
    except StalledError:
        return np.nan
    return (optimum.value - optimum.step.gap) * dispersion


def directions(rows: FittedRows) -> Array:
    """+1 where the response lies above its fit, and −1 below. Three classes or more without an order have only +1."""
    family = rows.family
    if family.has_classes:
        return np.sign(rows.y[1] - rows.mean[1]) if len(rows.y) == 2 else np.ones(len(rows))
    if isinstance(family, WithZeros):
        return np.asarray(np.sign(rows.y - rows.mean))
    return np.asarray(np.sign(first(rows.terms.slope)) * (1 if family.link.name == "inverse" else -1))
