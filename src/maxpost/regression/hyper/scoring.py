"""The one search over scales: Fisher's scoring, and then Newton's method, among semidefinite covariances.

Each step is the exact minimum of a quadratic model over that cone, so a small gain verifies a variance of 0 or a
correlation of ±1 as it does any other optimum. The search itself stays a few 1e-8 nats inside the cone's edge, where
every precision is finite.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from math import inf, isfinite, isnan
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.linalg import lapack, solve_triangular

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.priors.grouped import entries_of, symmetric, symmetric_units
from maxpost.regression.hyper.scales import Objective, Scales, Trial
from maxpost.solvers.cone import cone_step
from maxpost.solvers.descent import PROMISED_NATS, StalledError

Found = TypeVar("Found", bound=Trial)

_MAX_STEPS, _MAX_BACKTRACKS = 200, 30
_SUFFICIENT_DECREASE = 1e-4
# A variance is 0 once this many nats are all that is left to gain on the way there. A step leaves the second of it.
_ZERO_NATS, _LEAST_SHARE = 1e-8, 1e-12
# Until then a step leaves this share of a variance, and takes no effective number beyond so many times its rank.
_APPROACH, _MOST_GROWTH = 0.01, 100
# An effective number under this share of its rank is rounding: flat columns explain the term.
_CONFOUNDED = 1e-13
# While a variance alone would change by more than this share, Fisher's information leads better than the Hessian.
_FAR = 0.3
# A secant says nothing where the log of the information changes by more than the first. It is taken to show at least
# the second share of the curvature that was expected (Powell's damping).
_LONGEST_SECANT, _LEAST_SECANT_SHARE = 1.0, 0.1
# A search that takes more steps than the first may be going round in leaps, and then changes no variance by more than
# the factor.
_BOLD_STEPS, _WARY_FACTOR = 40, 2.0
# Of its rank: the effective number under which a growing variance is taken to fade.
_FADED = 0.05
# After so many steps, or one for each scale, secants have done no better than differences of the gradient would have.
_PATIENCE = 8
# In standard errors, for a rough gradient and for a precise one. A difference errs by less than this share.
_DIFFERENCE_STEPS = {False: 1e-3, True: 1e-5}
# In standard errors. The average information about so large a variance is the Hessian's to a few per cent.
_AMPLE_SIZE = 30
# No eigenvalue of the curvature, in standard errors, is under this times the longest step that a variance would take
# alone (Levenberg and Marquardt). Scales that the data cannot tell apart then stay as they are, and no other is slowed.
_DAMPING, _LEAST_DAMPING = 0.015, 1e-10

SLACK_SHARE = 1e-4
"""An inner solve may fall short by this share of what the last step expected to gain."""


@dataclass(frozen=True, eq=False)
class Optimum(Generic[Found]):
    """The last trial, and the `change` from it that was too small to be worth another. That gains `gap` nats."""

    objective: Callable[[Array, float], Found]
    scales: Scales
    trial: Found
    change: Array
    gap: float

    @cached_property
    def is_zero(self) -> BoolArray:
        """The variances that are 0. Of a covariance, they are those along its principal axes."""
        return _is_zero(self.scales, self.trial)

    @property
    def logs(self) -> Array:
        """After the change."""
        return self.scales.moved(self.trial.logs, self.change)

    @cached_property
    def hessian(self) -> Array:
        """It may take a trial for each scale."""
        trial = self.trial
        if trial.hessian is not None or (isnan(trial.value) and not trial.is_precise):
            return trial.information if trial.hessian is None else trial.hessian
        return _differenced(self.objective, self.scales, trial, _AMPLE_SIZE if trial.is_precise else inf)

    def covariance(self, hessian: Array, is_open: BoolArray) -> Array:
        """Of the change, under this curvature. A variance of 0 counts as known; its axis may still turn."""
        first, second = self.scales.cells
        is_free = ~(self.is_zero[first] & self.is_zero[second] | self.scales.is_held | is_open[first] | is_open[second])
        # To turn towards such an axis, and stay singular, a covariance must grow along it.
        hessian, pulls = hessian.copy(), self.trial.gradient * self.is_zero[first] * self.is_zero[second]
        for term, span in self.scales.matrices:
            units, pull = symmetric_units(term.order), symmetric(pulls[span] * (1 + term.is_variance), term.order)
            hessian[span, span] += np.einsum("iab,jcb,ac->ij", units * ~self.is_zero[span][: term.order], units, pull)
        sizes = np.sqrt(np.abs(hessian.diagonal()))
        weights = np.divide(is_free, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
        values, vectors = np.linalg.eigh(np.nan_to_num(hessian * np.outer(weights, weights)))
        root = weights[:, None] * vectors[:, values > _LEAST_DAMPING] / np.sqrt(values[values > _LEAST_DAMPING])
        return np.asarray(root @ root.T)


class _Step(NamedTuple):
    """`signs` is −1 where the change is that of the inverse variance."""

    change: Array
    signs: Array
    gap: float

    def relative(self, length: float) -> Array:
        change = length * self.change
        return np.where(self.signs < 0, 1 / (1 + change) - 1, change)


def descend(
    objective: Callable[[Array, float], Found],
    scales: Scales,
    start: Array | Found,
    tolerance: float,
    *,
    negligible: float = PROMISED_NATS / 100,
    least_dispersion: float = 0.0,
) -> Optimum[Found]:
    """Until the gap is under `tolerance` nats, or is `negligible` and no longer falls quickly. `start` is the first
    logs, or the trial there.
    """

    def with_priors(logs: Array, slack: float) -> Found:
        found = objective(logs, slack)
        scales.with_priors(found)
        return found

    trial = objective(start, 0.0) if isinstance(start, np.ndarray) else start
    logs, earlier, gaps = scales.with_priors(trial).logs, list[Trial](), [inf, inf]
    if not np.isfinite(trial.gradient).all():
        raise StalledError("The objective is not finite at the starting values.")
    for number in range(_MAX_STEPS):
        trial.accept()
        hessian = trial.hessian
        if hessian is None and number >= max(_PATIENCE, len(logs)) and not isnan(trial.value):
            hessian = _differenced(with_priors, scales, trial)
        elif hessian is None:
            hessian = _with_secants(scales, trial, earlier)
        step = _step(scales, trial, hessian, least_dispersion)
        if not isfinite(step.gap):
            raise StalledError("The curvature of the objective gives no way down.")
        noise = trial.noise + 16 * EPSILON * (0 if isnan(trial.value) else abs(trial.value))
        is_done = step.gap <= tolerance or gaps[-2] / 10 < step.gap <= max(negligible, noise)
        found = None if is_done else _line_search(with_priors, scales, trial, step, noise, number > _BOLD_STEPS)
        if found is None:
            if not is_done and step.gap > max(PROMISED_NATS, noise):
                raise StalledError(f"No step gains anything, about {step.gap:.2g} nats from the optimum.")
            return Optimum(with_priors, scales, trial, step.relative(1), step.gap)
        if scales.has_sums:
            _mark_fading(scales, trial, found)
        earlier, gaps, trial = [trial, *earlier[: len(logs) - 1]], [gaps[-1], step.gap], found
    raise StalledError(f"About {gaps[-1]:.2g} nats remain after {_MAX_STEPS} steps.")


def _signs(scales: Scales, trial: Trial) -> Array:
    """Of a sum of matrices, one that the others outweigh everywhere fades smoothly as its inverse variance does."""
    return np.where(scales.is_variance & ((trial.ranks < 0.5) | trial.is_fading), -1.0, 1.0)


def _mark_fading(scales: Scales, origin: Trial, found: Trial) -> None:
    """One of a sum of matrices keeps its rank along directions that flat columns explain, and fades all the same."""
    has_faded = (found.logs > origin.logs + 1) & (found.df < origin.df / 2)
    is_faint = (found.df < _FADED * found.ranks) & (found.ranks < origin.ranks + 0.5)
    found.is_fading = scales.is_summand & (origin.is_fading | has_faded) & is_faint


def _is_zero(scales: Scales, trial: Trial) -> BoolArray:
    """The variances that a step of their own would take to 0 or below."""
    return np.asarray(
        (trial.ranks >= 0.5)
        & (_signs(scales, trial) > 0)
        & (trial.gradient >= trial.information.diagonal())
        & ~scales.is_held
    )


def _is_lost(scales: Scales, trial: Trial) -> BoolArray:
    """The entries of a change that are held, or of which the data say nothing."""
    is_lost = scales.is_held | (np.abs(trial.df) < _CONFOUNDED * trial.ranks) | (trial.information.diagonal() <= 0)
    return np.asarray(is_lost[scales.cells[0]] | is_lost[scales.cells[1]])


def _errors(scales: Scales, trial: Trial) -> tuple[Array, Array]:
    """Each variance in its standard errors, nearly; and what brings each entry of a change into those units."""
    sizes, (first, second) = np.sqrt(2 * trial.information.diagonal()), scales.cells
    return sizes * scales.is_variance, np.sqrt(sizes[first] * sizes[second] * (2 - scales.is_variance))


def _step(scales: Scales, trial: Trial, hessian: Array, least_dispersion: float) -> _Step:
    signs, (sizes, units), is_lost = _signs(scales, trial), _errors(scales, trial), _is_lost(scales, trial)
    weights = np.where(is_lost, 0, signs / units)
    gradient = weights * trial.gradient
    pulls = np.abs(gradient)
    # Rounding can grow on the way to 0, and must stay under what is left to gain.
    left = min(max(_ZERO_NATS, 10 * trial.noise), PROMISED_NATS / 4)
    floors = np.maximum(left / np.maximum(pulls, 1), _LEAST_SHARE * sizes)
    if scales.has_dispersion:
        floors[-1] = max(floors[-1], sizes[-1] * least_dispersion / np.exp(trial.logs[-1]) / 4)
    is_inside = scales.is_variance & (2 * gradient < sizes)
    # A leap to 0 from several free directions could pass over a better optimum.
    is_slowed = is_inside | scales.is_graded & (trial.df > 1)
    floors = np.where(4 * floors > sizes, sizes, np.maximum(floors, _APPROACH * sizes * is_slowed))
    reach = min(2 * float((pulls * is_inside / np.maximum(sizes, 1)).max()), 1)

    curvature = trial.information
    if not reach > _FAR:
        curvature = hessian + np.diag((1 - signs) * trial.gradient) if signs.min() < 0 else hessian
        # Beyond the edge the objective may bend any way. That must not show in the directions that can move.
        if np.count_nonzero(is_edge := (floors == sizes) & ~is_inside):
            weights = weights * ~is_edge[scales.cells].all(axis=0)
    curvature = curvature * weights * weights[:, None]
    curvature.flat[:: len(weights) + 1] += (weights == 0) / 2
    values, vectors, _ = lapack.dsyev(curvature)
    values = np.maximum(np.abs(values), max(_DAMPING * reach, _LEAST_DAMPING))
    curvature, free = (vectors * values) @ vectors.T, -vectors @ (gradient @ vectors / values)
    parts = [(span, _orthonormal_units(term.order)) for term, span in scales.matrices]
    step = cone_step(sizes - floors, gradient, curvature, values.max(), parts, free)
    gap = -float((gradient + curvature @ step / 2) @ step)
    change = np.where(is_lost, 0, step / units)
    growth = float((change * scales.is_variance * np.fmin(sizes**2 / np.abs(trial.df), 1)).max())
    return _Step(change * (_MOST_GROWTH / growth if growth > _MOST_GROWTH else 1), signs, max(gap, 0))


@cache
def _orthonormal_units(order: int) -> Array:
    units = symmetric_units(order)
    return np.asarray(units / np.sqrt(units.sum(axis=(1, 2), keepdims=True)))


def _line_search(
    objective: Callable[[Array, float], Found], scales: Scales, trial: Trial, step: _Step, noise: float, is_wary: bool
) -> Found | None:
    """A step that nearly ends on 0 is first cut by a little, since half of it would only halve the variance."""
    length, slope = 1.0, float((step.signs * trial.gradient) @ step.change)
    if is_wary:
        own = step.change[scales.is_variance]
        length /= max(1, own.max() / (_WARY_FACTOR - 1), own.min() / (1 / _WARY_FACTOR - 1))
    for _ in range(_MAX_BACKTRACKS):
        logs = scales.moved(trial.logs, step.relative(length))
        try:
            found = objective(logs, SLACK_SHARE * step.gap) if np.isfinite(logs).all() else None
        except StalledError:
            found = None
        rise = np.nan if found is None else _rise(scales, trial, found) - noise - found.noise
        if rise <= _SUFFICIENT_DECREASE * length * slope:
            return found
        # The minimum of the parabola through both values and the first slope.
        shrink = min(max(-length * slope / (2 * (rise - length * slope)), 0.2), 0.5) if isfinite(rise) else 0.25
        length *= 0.9 if length == 1 and step.change[scales.is_variance].min() < -0.9 else shrink
    return None


def _rise(scales: Scales, origin: Trial, found: Trial) -> float:
    """Where only the gradient is known, its integral by the trapezoid rule, in the standard deviations."""
    if not np.isfinite(found.gradient).all():
        return np.nan
    if not isnan(found.value - origin.value):
        return found.value - origin.value
    ends = []
    for here, there in ((origin, found), (found, origin)):
        ratios = scales.change(here.logs, there.logs) + scales.is_variance
        roots = np.sqrt(np.abs(ratios))
        for term, span in scales.matrices:
            values, vectors = np.linalg.eigh(symmetric(ratios[span], term.order))
            roots[span] = entries_of((vectors * np.sqrt(np.abs(values))) @ vectors.T)
        ends.append(here.gradient @ (roots - scales.is_variance))
    return float(ends[0] - ends[1])


def _shares(origin: Trial, found: Trial, transport: Array) -> Array:
    """The information there, over that at the origin. A slope falls off with it, which no difference need learn."""
    own, there = origin.information.diagonal(), (transport * (found.information @ transport)).sum(axis=0)
    return np.asarray(np.divide(there, own, out=np.ones(len(own)), where=(own > 0) & (there > 0)))


def _with_secants(scales: Scales, trial: Trial, earlier: list[Trial]) -> Array:
    """The information, with a BFGS update from each of the last short steps. `earlier` has the latest first."""
    places, slopes = [0 * trial.gradient], [trial.gradient]
    for each in earlier:
        transport = scales.transport(trial.logs, each.logs)
        shares = _shares(trial, each, transport)
        if not np.abs(np.log(shares[~scales.is_held])).max(initial=0) <= _LONGEST_SECANT:
            break
        places.insert(0, scales.change(trial.logs, each.logs))
        slopes.insert(0, each.gradient @ transport / shares)
    # Where the change is that of the inverse variance, the information is already the curvature in it.
    curvature, fading = trial.information.copy(), np.diag((1 - _signs(scales, trial)) * trial.gradient)
    for step, turn in zip(np.diff(places, axis=0), np.diff(slopes, axis=0), strict=True):
        predicted = curvature @ step
        if (expected := step @ predicted) > 0:
            if step @ turn < _LEAST_SECANT_SHARE * expected:
                turn = predicted + (1 - _LEAST_SECANT_SHARE) * expected / (expected - step @ turn) * (turn - predicted)
            curvature += np.outer(turn, turn) / (step @ turn) - np.outer(predicted, predicted) / expected
    return np.asarray(curvature - fading)


def _differenced(objective: Objective, scales: Scales, trial: Trial, ample: float = inf) -> Array:
    """The Hessian from differences of the gradient, along directions that stay inside the cone. The information
    stands in for it where every variance is more than `ample` standard errors.
    """
    (sizes, units), (first, second), signs = _errors(scales, trial), scales.cells, _signs(scales, trial)
    if sizes[scales.is_variance].min() > ample:
        return trial.information
    is_alone = np.bincount(scales.cells.ravel(), minlength=len(units)) == 2
    is_skipped = _is_lost(scales, trial) | (signs < 0) | (_is_zero(scales, trial) & is_alone)
    is_precise = trial.is_precise and trial.noise < _ZERO_NATS and isfinite(trial.value)
    steps = _DIFFERENCE_STEPS[is_precise and not (_is_zero(scales, trial) & ~is_alone).any()] / np.where(
        units > 0, units, 1
    )
    changes = np.diag(steps)
    for ends in (first, second):
        changes[ends, np.arange(len(steps))] = steps[ends]
    turns = (trial.information - np.diag((1 - signs) * trial.gradient)) @ changes
    for own in np.flatnonzero(~is_skipped):
        found = objective(scales.moved(trial.logs, changes[:, own]), 0.0)
        transport = scales.transport(trial.logs, found.logs)
        turns[:, own] = (found.gradient @ transport - trial.gradient) / _shares(trial, found, transport)
    hessian = solve_triangular(changes, turns.T, trans="T", check_finite=False).T
    hessian = np.where(is_skipped, hessian.T, hessian)
    return np.asarray((hessian + hessian.T) / 2)
