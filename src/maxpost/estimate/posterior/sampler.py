"""Draw, weigh and refit the proposal, until the weights are worth enough draws and their tail is short."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ConvergenceError
from maxpost.estimate.posterior.modes import modes_of
from maxpost.estimate.posterior.proposal import Component, Proposal
from maxpost.estimate.posterior.scouting import FARTHEST, check_tails, improper, placed, warped
from maxpost.estimate.posterior.spine import Spine
from maxpost.estimate.posterior.target import Start, Target
from maxpost.estimate.posterior.warp import Warp
from maxpost.estimate.posterior.weights import TRUSTED_K, Weights, tempered

MOST_COORDINATES = 500
"""Among more, even a posterior that is all but normal leaves a few weights with everything."""

# Fewer weights say too little of their tail.
_LEAST_EFFECTIVE = 1000
_FIRST_BATCH, _FIRST_BY_COORDINATE = 400, 10
# As the weights' effective number over their number: what a refit may reach, what calls for a mixture or a spine, and
# too little.
_HOPED, _FAIR, _POOR, _HOPELESS = 0.8, 0.6, 0.5, 0.025
_MOST_ROUNDS, _MOST_RETRIES = 40, 2
# So many refits in a row without progress end the refitting, or the sampling if it is hopeless.
_PATIENCE, _LAST_PATIENCE = 2, 4
# Refits times coordinates. Among many, each refit is dear and gains little.
_REFIT_BUDGET, _FEWEST_REFITS = 1000, 4
# Of the first batch: the least effective number to which a proposal is refitted.
_LEAST_FITTED_SHARE = 0.1
# A refit sees the draws of so many proposals.
_REMEMBERED = 3
# A spine costs in proportion to the coordinates. Among few, it is made as soon as the weights' variance is in doubt.
_MOST_SPINES, _MOST_FOR_A_SPINE, _FEW, _DOUBTFUL_K = 3, 24, 6, 0.5
_BINS = np.array([0, 0.02, 0.08, 0.25, 0.5, 0.75, 0.92, 0.98])
# A proper posterior has less than this share beyond where its tails are followed.
_MOST_BEYOND = 0.05


class Batch(NamedTuple):
    """Draws of one proposal: its coordinates, the logarithms of the weights, the target's coordinates and columns."""

    points: Array
    logs: Array
    places: Array
    draws: Array


class Attempt(NamedTuple):
    batch: Batch
    weights: Weights
    proposal: Proposal
    is_sound: bool


@dataclass(frozen=True, eq=False)
class Changed:
    """The target in other coordinates. The last of the changes is applied first."""

    target: Target
    changes: tuple[Warp | Spine, ...]

    def weighed(self, points: Array, generator: np.random.Generator | None) -> Batch:
        places, logs = points, np.zeros(len(points))
        for change in reversed(self.changes):
            places, slopes = change.applied(places)
            logs += slopes
        heights, draws = self.target.weigh(places, generator)
        return Batch(points, np.where(np.isfinite(logs + heights), logs + heights, -np.inf), places, draws)

    def heights(self, points: Array) -> Array:
        return self.weighed(points, None).logs


def weighted_draws(target: Target, n: int, generator: np.random.Generator) -> tuple[Array, Weights, list[str]]:
    """Worth at least `n` independent draws, with notes. Raises where the posterior is improper, or the weights fail."""
    start = target.start()
    main, is_searched = placed(target, start)
    notes, modes, warps = check_tails(target, start, main), modes_of(target, main, generator), list[Warp]()
    if len(modes) > 1:
        notes.append(f"The posterior has {len(modes)} modes, and the draws cover each. A mean may lie between them.")
    else:
        modes[0], warps = warped(target, start, main, is_searched)
    changed, size, followed = Changed(target, tuple(warps)), len(start.centre), list[int]()
    most_spines = min(_MOST_SPINES, size) * (len(modes) == 1 and 1 < size <= _MOST_FOR_A_SPINE)
    while True:
        is_hasty = bool(most_spines) and not followed and size <= _FEW
        attempt = _adapted(changed, Proposal.of(modes), max(n, _LEAST_EFFECTIVE), generator, is_hasty=is_hasty)
        _check_reach(target, start, main, attempt)
        if attempt.is_sound:
            return attempt.batch.draws, attempt.weights, notes
        if not (size and attempt.weights.effective):
            raise ConvergenceError(
                "The posterior has no finite density at any draw. Check the model near its estimate."
            )
        followed.append(_worst_coordinate(attempt.batch, followed))
        if len(followed) > most_spines:
            raise _untrusted(target, attempt.weights, followed[0])
        spine = Spine.of(changed.heights, modes[0], followed[-1], generator)
        changed, modes = Changed(target, (*changed.changes, spine)), [Component(1.0, np.zeros(size), np.eye(size))]


def _adapted(
    changed: Changed, proposal: Proposal, wanted: int, generator: np.random.Generator, *, is_hasty: bool
) -> Attempt:
    """The draws that are returned all come from the last proposal, and had no part in shaping it.

    `is_hasty` gives up at the first sign of trouble, where a better change of coordinates is cheap.
    """
    size = len(proposal.components[0].centre)
    count = least = _FIRST_BATCH + _FIRST_BY_COORDINATE * size
    earlier, own, best, idle, retries = list[tuple[Array, Array]](), list[Batch](), -np.inf, 0, 0
    refits_left = max(_REFIT_BUDGET // max(size, 1), _FEWEST_REFITS)
    for _ in range(_MOST_ROUNDS):
        own.append(_batch(changed, proposal, count, generator))
        points, logs = (np.concatenate([each[part] for each in own]) for part in range(2))
        weights = Weights.smoothed(logs)
        efficiency, is_enough = weights.effective / len(logs), weights.effective >= wanted
        if is_hasty and (efficiency < _POOR or (is_enough and weights.k > _DOUBTFUL_K)):
            break
        if is_enough and weights.k < TRUSTED_K:
            return Attempt(Batch(*map(np.concatenate, zip(*own, strict=True))), weights, proposal, True)
        if len(own) == 1:
            progress = _progress(logs, efficiency)
            best, idle = max(best, progress), 0 if progress > best + 0.1 * max(1, -progress) else idle + 1
        is_failing = is_enough or efficiency < _HOPELESS or (len(own) > 1 and weights.k >= TRUSTED_K)
        retries += is_failing and (is_enough or len(own) > 1)
        if retries > _MOST_RETRIES or (efficiency < _HOPELESS and idle >= _LAST_PATIENCE) or not efficiency:
            break
        missing = 1.03 * (wanted - weights.effective) / efficiency
        is_worth_a_refit = len(own) == 1 and idle < _PATIENCE and missing > wanted / _HOPED + count
        if is_failing and not refits_left:
            break
        if not (size and refits_left and (is_failing or is_worth_a_refit)):
            count = int(np.clip(missing, least / 4, wanted / _POOR))
            continue
        earlier, last, own, refits_left = [*earlier[1 - _REMEMBERED :], (points, logs)], own, [], refits_left - 1
        proposal = _refitted(proposal, earlier, least, may_grow=is_enough or (len(earlier) > 1 and efficiency < _FAIR))
        count = int(min(1.5 * max(count, least), max(2 * least, wanted)))
    return Attempt(Batch(*map(np.concatenate, zip(*own or last, strict=True))), weights, proposal, False)


def _batch(changed: Changed, proposal: Proposal, count: int, generator: np.random.Generator) -> Batch:
    batch = changed.weighed(proposal.drawn(count, generator), generator)
    return batch._replace(logs=batch.logs - proposal.log_density(batch.points))


def _check_reach(target: Target, start: Start, main: Component, attempt: Attempt) -> None:
    """A spine can follow a tail that bends away from the straight lines along which the tails were checked."""
    reach = np.minimum(start.reach, FARTHEST / 100 * np.linalg.norm(main.root, axis=1))
    is_beyond = attempt.weights.shares @ (np.abs(attempt.batch.places - main.centre) > reach) > _MOST_BEYOND
    if (is_beyond := is_beyond & start.is_doubtful).any():
        raise improper(target, list(compress(start.labels, is_beyond)))


def _worst_coordinate(batch: Batch, tried: list[int]) -> int:
    """That whose law the weights change most, by Pearson's χ² over bins that are finer in the tails."""
    count, shares = len(batch.logs), tempered(batch.logs, len(batch.logs) / 20)
    starts = (_BINS * count).astype(np.intp)
    sums = np.add.reduceat(shares[batch.points.argsort(axis=0)], starts, axis=0)
    misfits = (1 / np.diff(starts, append=count)) @ np.square(sums)
    misfits[tried] = -1
    return int(misfits.argmax())


def _refitted(proposal: Proposal, batches: Sequence[tuple[Array, Array]], least: int, *, may_grow: bool) -> Proposal:
    """Each batch counts by what it is worth. Where all are worth too little, the last leads part of the way."""
    weighted = [Weights.smoothed(logs) for _, logs in batches]
    enough = _LEAST_FITTED_SHARE * least + 2 * len(proposal.components[0].centre)
    if (worth := sum(each.effective for each in weighted)) < enough:
        return proposal.refitted(batches[-1][0], tempered(batches[-1][1], enough), may_grow=False)
    shares = np.concatenate([each.shares * each.effective / worth for each in weighted])
    return proposal.refitted(np.concatenate([points for points, _ in batches]), shares, may_grow=may_grow)


def _progress(logs: Array, efficiency: float) -> float:
    """About the logarithm of the efficiency, also where that is too small to be counted: of log-normal weights it is
    minus the variance of their logarithms.
    """
    if efficiency > 2 * _HOPELESS or not efficiency:
        return float(np.log(efficiency))
    middle, upper = np.quantile(logs[np.isfinite(logs)], [0.5, 0.84])
    return float(min(np.log(2 * _HOPELESS), -((upper - middle) ** 2)))


def _untrusted(target: Target, weights: Weights, worst: int) -> ConvergenceError:
    labels = target.start().labels
    cause = f"It has a long tail, a narrow bend or a funnel, most of all in {labels[worst]!r}, and may be improper."
    if len(labels) > _MOST_FOR_A_SPINE or len(target.names) > 2 * _MOST_FOR_A_SPINE:
        cause = f"It is too far from normal for so many parameters ({max(len(labels), len(target.names)):,})."
    return ConvergenceError(
        f"The posterior cannot be trusted to importance sampling: {len(weights.shares):,} draws are worth "
        f"{weights.effective:,.0f}, and their Pareto k is {weights.k:.2f}, where a fortieth of the draws and a k under "
        f"{TRUSTED_K} are needed. {cause} State firmer priors or fewer parameters, or hand fit.log_posterior to an "
        "MCMC sampler."
    )


def too_many(count: int) -> ConvergenceError:
    return ConvergenceError(
        f"The posterior of {count:,} parameters is out of reach of importance sampling, which takes up to "
        f"{MOST_COORDINATES} beside the levels of one grouping. Use sample() for the normal approximation, or fit "
        "fewer terms."
    )
