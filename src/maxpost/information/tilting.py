"""The distribution nearest to a prior among those under which some functions have mean zero.

It is p ∝ prior·exp(multipliers · excess), and the multipliers minimise the logarithm of the normaliser. That
has a minimum only for targets inside what can be met. On the edge some outcomes lose all probability, and the
search goes on among the others. Beyond the edge it falls without limit.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.errors import ConvergenceError
from maxpost.solvers.dense import downhill_step
from maxpost.solvers.descent import Point, StalledError, Step, minimise

_ROUNDING = 16 * EPSILON
_MET = 1e-10  # the share of a function's mean deviation from its target that may be left over
_SPILL = 1e-12
_ROUNDS = 400
_ROUNDS_ONCE_MET = 25
_VANISHED = 1e-13


class Tilt(NamedTuple):
    log_probabilities: Array
    multipliers: Array
    blurred: BoolArray  # functions that add nothing to the earlier ones, but have lost many digits


class _UnmetError(Exception):
    """The multipliers in hand prove that no distribution meets the targets."""


@np.errstate(all="ignore")
def tilt(values: Array, targets: Array, log_prior: Array) -> Tilt | None:
    """`values` has a row for each function, a column for each outcome. None if the targets cannot be met."""
    excess = values - targets[:, None]
    sizes = np.abs(excess).max(axis=1, initial=0, where=log_prior > -np.inf)
    sizes[sizes == 0] = 1
    excess /= sizes[:, None]
    blur = _ROUNDING * (np.abs(values) + np.abs(targets)[:, None]) / sizes[:, None]
    # Values far from zero that differ by more than their last bits are taken at their word.
    varying = np.ptp(values, axis=1) > _ROUNDING / 2 * np.abs(targets)
    blur[varying] = np.minimum(blur[varying], 1e-6)
    try:
        logs, multipliers = _search_within_rounding(excess, blur, log_prior)
    except _UnmetError:
        return None
    blurred = varying & (blur.min(axis=1) > 1e-9) & np.isfinite(multipliers).all()
    if blurred.any():
        blurred &= ~_basis(excess, blur, np.full(len(logs), 1 / len(logs)))[1]
    return Tilt(logs, multipliers / sizes, blurred)


def _search_within_rounding(excess: Array, blur: Array, log_prior: Array) -> tuple[Array, Array]:
    with suppress(_UnmetError, ConvergenceError):
        return _search(excess, blur, log_prior)
    # The rounding of one target spills over to the others. Allow for that, on the scale of the values
    # nearest to each target: those far from it say nothing about its precision.
    nearby = [np.unique(abs(own))[: len(excess) + 1][-1] for own in excess]
    with suppress(ConvergenceError):
        return _search(excess, blur + _SPILL * np.array(nearby)[:, None], log_prior)
    # At a sharp corner, rounding decides whether the targets are inside. Move them just inside.
    inward = excess.mean(axis=1, keepdims=True, where=log_prior > -np.inf)
    return _search(excess - _SPILL * inward, blur, log_prior)


def _search(excess: Array, blur: Array, log_prior: Array) -> tuple[Array, Array]:
    """Log-probabilities and multipliers. `blur` is the rounding error of each entry of `excess`."""
    live, runaway = log_prior > -np.inf, np.zeros(len(excess))
    while True:
        _keep_to_extremes(excess, blur, live, runaway)
        logs, multipliers, vanishing = _descend(excess[:, live], blur[:, live], log_prior[live])
        if not vanishing.any():
            break
        runaway += multipliers * ((runaway == 0) & (abs(multipliers) > 1e-6 * abs(multipliers).max()))
        live[np.flatnonzero(live)[vanishing]] = False
    result = np.full(len(live), -np.inf)
    result[live] = logs
    return result, np.where(runaway == 0, multipliers, runaway * np.inf)


def _keep_to_extremes(excess: Array, blur: Array, live: BoolArray, runaway: Array) -> None:
    """A target at a function's least or greatest value leaves only the outcomes that have that value."""
    settled = False
    while not settled:
        settled = True
        for row, (own, slack) in enumerate(zip(excess, blur, strict=True)):
            above, below = (own > slack) & live, (own < -slack) & live
            if above.any() != below.any():
                live &= ~(above | below)
                runaway[row] = runaway[row] or (1 if below.any() else -1)
                settled = False
        if not live.any():
            raise _UnmetError


def _normalised(logs: Array) -> tuple[Array, Array, float]:
    """The probabilities, their logarithms, and the logarithm of what they were divided by."""
    top = logs.argmax()
    shifted = logs - logs[top]
    p = np.exp(shifted)
    p[top] = 0
    rest = p.sum()
    p[top] = 1
    return p / (1 + rest), shifted - np.log1p(rest), float(logs[top] + np.log1p(rest))


def _basis(excess: Array, blur: Array, p: Array) -> tuple[Array, BoolArray]:
    """Combinations of the functions that are uncorrelated under p, and which functions add anything new."""
    root = np.sqrt(p)
    centred = (excess - (excess @ p)[:, None]) * root
    mixing, independent = np.eye(len(excess)), np.zeros(len(excess), bool)
    floors = np.linalg.norm(blur * root, axis=1)
    for row in range(len(excess)):
        for _ in range(2):  # Gram–Schmidt is accurate the second time
            overlaps = (centred[:row] @ centred[row]) * independent[:row]
            centred[row] -= overlaps @ centred[:row]
            mixing[row] -= overlaps @ mixing[:row]
        length = np.linalg.norm(centred[row])
        if length > abs(mixing[row]) @ floors:
            centred[row] /= length
            mixing[row] /= length
            independent[row] = True
    return mixing[independent], independent


def _descend(excess: Array, blur: Array, log_prior: Array) -> tuple[Array, Array, BoolArray]:
    """Log-probabilities, multipliers, and which outcomes vanish; if any do, the multipliers' direction."""
    mixing, independent = _basis(excess, blur, np.full(len(log_prior), 1 / len(log_prior)))
    p, logs, _ = _normalised(log_prior)
    multipliers, nothing = np.zeros(len(excess)), np.zeros(len(logs), bool)
    if not independent.any():
        _check_dependent(excess, blur, p)
        return logs, multipliers, nothing
    met, rounds_met = None, 0
    for _ in range(_ROUNDS):
        moved, ahead = _round(mixing, excess, blur, logs)
        multipliers = multipliers + moved
        p, logs, _ = _normalised(logs + moved @ excess)
        change = ahead @ excess
        change -= change @ p
        left, allowed = abs(excess @ p), _MET * (abs(excess) @ p) + blur @ p
        if (left <= allowed)[independent].all():
            # On the edge, Newton's step goes on shrinking some outcomes by e or more, and moves no others.
            falling = change < -0.5
            on_edge = falling.any() and abs(change[~falling]).max() < 1e-3
            if on_edge and p[falling].sum() < _VANISHED:
                return logs, ahead, falling
            if abs(change) @ p < 1e-9 and not on_edge:
                p, logs, _ = _normalised(logs + change * (abs(change) < 0.5))
                _check_dependent(excess, blur, p)
                return logs, multipliers + ahead, nothing
            met = p, logs, multipliers
        rounds_met += met is not None
        if met and rounds_met > _ROUNDS_ONCE_MET:  # only probabilities below rounding still move
            p, logs, multipliers = met
            _check_dependent(excess, blur, p)
            return logs, multipliers, nothing
        # Near the edge the curvature spans too many powers of ten, unless the functions are mixed afresh.
        fresh, found = _basis(excess[independent], blur[independent], p)
        if found.all():
            mixing = np.zeros_like(mixing)
            mixing[:, independent] = fresh
    raise ConvergenceError(
        "The constraints were not met to rounding: they are nearly dependent, or nearly impossible. "
        "Leave out one that the others almost imply, or centre the support."
    )


def _check_dependent(excess: Array, blur: Array, p: Array) -> None:
    """A function that the others determine is met by itself, or cannot be met."""
    if (abs(excess @ p) > 10 * _MET * (abs(excess) @ p) + 10 * (blur @ p)).any():
        raise _UnmetError


def _round(mixing: Array, excess: Array, blur: Array, logs: Array) -> tuple[Array, Array]:
    """One run of the descent from `logs`: how far the multipliers moved, and their next step."""
    features = mixing @ excess

    def objective(x: Array) -> Point:
        scores = x @ features
        if scores.max() < 0 and (scores < -(abs(x @ mixing) @ blur)).all():
            raise _UnmetError
        p, tilted, value = _normalised(logs + scores)

        def step() -> Step:
            mean = features @ p
            centred = features - mean[:, None]
            newton = downhill_step(mean, (centred * p) @ centred.T)
            # Where some outcomes have next to no probability, the curvature says nothing about distance.
            # No outcome may rise far above the rest, or sink so far that its digits are lost.
            reach = newton.direction @ centred / (30 - tilted)
            share = 1 / max(reach.max(), -reach.min() / 30, 1)
            return Step(newton.direction * share, newton.gap * share)

        return Point(value, step, _ROUNDING * float((abs(scores) + abs(logs)) @ p))

    start = np.zeros(len(features))
    try:
        optimum = minimise(objective, start, tolerance=0, max_steps=40)
        return optimum.x @ mixing, optimum.step.direction @ mixing
    except StalledError as stalled:
        x = start if stalled.x is None else stalled.x
        return x @ mixing, objective(x).step().direction @ mixing
