"""From a rough mixture to a verified maximum, by Newton's method. Where components overlap, EM would crawl."""

from collections.abc import Callable
from math import inf
from typing import Literal, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.mixture.model import NO_DOUBT, Evaluation, Mixture, Model
from maxpost.solvers.dense import Cholesky
from maxpost.solvers.descent import PROMISED_NATS
from maxpost.solvers.secant import SecantMemory

TOLERANCE = PROMISED_NATS / 100
FLAT = 1e-9
"""A direction with a smaller share of its complete information is one that the data do not determine."""

_MOST_STEPS, _MOST_BACKTRACKS = 400, 25
_LONGEST_STEP = 1.0
# A curvature that takes fewer multiplications costs less than the calls around it, and is taken at every step.
_CHEAP = 1e7
# A costly one reads only some of the rows whose shares have a smaller product.
_SLIGHT_DOUBT = 0.03
# After a longer way in any local coordinate, an earlier curvature verifies nothing.
_STALE = 0.05
# In standard errors, and in evaluations.
_NUDGE, _NUDGE_PRICE = 1e-3, 6.0
# Where no direction loses more of its information, the gap under EM's metric is at least half of the true one.
_MOST_MISSING = 0.5
_QUICK = 0.02


class Pin(NamedTuple):
    """Holds one function of the mixture. `slope` is its gradient, and `restore` undoes what a step did to it."""

    slope: Callable[[Mixture], Array]
    restore: Callable[[Mixture], Mixture]


class Summit(NamedTuple):
    """Where an ascent ended. It is `level` if some direction has no curvature, and `lost` if it is no maximum."""

    at: Evaluation
    state: Literal["peak", "level", "lost"]


class _Curvature:
    """Solves with the information among the free coordinates, made positive so that every step climbs."""

    def __init__(self, model: Model, here: Evaluation, doubt: float | None, pin: Pin | None) -> None:
        """Without a `doubt`, the complete information of a standard normal law stands in: EM's own metric."""
        free = np.tile(~model.held, (len(here.shares), 1))
        self.scale = (free / np.sqrt(model.expected(here.mixture) + model.prior.rows)[:, None]).ravel()
        self.bend, self.upward = 1.0, np.zeros(0)
        self._solve: Callable[[Array], Array] = np.positive
        self.is_measured, self._across = doubt is not None, None
        if doubt is None:
            self.scale /= np.tile(np.sqrt(model.metric), len(free))
            return
        matrix = model.information(here, doubt) * self.scale * self.scale[:, None]
        matrix.flat[:: len(matrix) + 1] += ~free.ravel()
        if pin is not None:
            across = pin.slope(here.mixture).ravel() * self.scale
            self._across = across = across / np.linalg.norm(across)
            matrix -= np.outer(matrix @ across, across)
            matrix -= np.outer(across, across @ matrix - across)
        if not np.isfinite(matrix).all():
            self.bend, self._solve = np.nan, lambda vector: vector * np.nan
        elif (factor := Cholesky(matrix)).least_pivot > 1000 * FLAT:
            self._solve = factor.solve
        else:
            bends, axes = np.linalg.eigh(matrix)
            self.bend, self.upward = float(bends[0]), axes[:, 0] * self.scale
            self._solve = lambda vector: axes @ (vector @ axes / np.maximum(np.abs(bends), FLAT))

    def solve(self, vector: Array) -> Array:
        vector = vector * self.scale
        if self._across is not None:
            vector = vector - self._across * (self._across @ vector)
        solved: Array = self._solve(vector) * self.scale
        return solved


def climb(
    model: Model,
    start: Mixture | Evaluation,
    tolerance: float = TOLERANCE,
    *,
    needed: float = -inf,
    pin: Pin | None = None,
) -> Summit:
    """Until a step would gain less than `tolerance` nats. An ascent that will not reach the height `needed` is lost."""
    here = model.evaluate(start) if isinstance(start, Mixture) else start
    summit = _smooth_climb(model, here, tolerance, -inf if model.has_corners else needed, pin)
    for _ in range(_MOST_STEPS):
        if summit.state == "lost" or (better := model.jumps(summit.at)) is None:
            return summit
        summit = _smooth_climb(model, model.evaluate(better), tolerance, -inf, pin)
    return Summit(summit.at, "lost")


def _smooth_climb(model: Model, here: Evaluation, tolerance: float, needed: float, pin: Pin | None) -> Summit:
    """A costly curvature is taken once the steps have cost as much, and secants correct it meanwhile."""
    if not np.isfinite(here.height):
        return Summit(here, "lost")
    size, shape = here.gradient.size, here.gradient.shape
    doubt, price = NO_DOUBT, 0.0
    if pin is None and here.matched and not is_cheap(model, len(here.shares)):
        here = _by_em(model, here, tolerance)
        doubt, price = _SLIGHT_DOUBT, _price(model, here) if size <= MAX_DENSE_PARAMETERS else inf
    curvature, steps, must_measure, is_nudged = None, 0, False, False
    heights = [here.height]
    for _ in range(_MOST_STEPS):
        if (is_due := must_measure or steps >= price) or curvature is None:
            curvature = _Curvature(model, here, doubt if is_due else None, pin)
            memory, way, steps, must_measure = SecantMemory(), np.zeros(size), 0, False
        direction, gap = memory.step(way, -here.gradient.ravel(), curvature.solve)
        if gap != gap or not model.is_sound(here.mixture.parts, model.counts(here)):
            break
        if len(heights) > 4 and here.height + 5 * (here.height - heights[-5]) + 3 * gap < needed:
            break
        there = _line_search(model, here, direction.reshape(shape), gap, pin) if gap > tolerance else None
        is_near = gap < max(tolerance, PROMISED_NATS + here.noise)
        if there is None and not curvature.is_measured:
            if is_near and (tolerance > TOLERANCE or is_nudged or here.most_missing() < _MOST_MISSING):
                return Summit(here, "peak")
            if must_measure := price < _NUDGE_PRICE or (not is_near and price < inf):
                continue
            if not is_near:
                break
            # Too large for a matrix. An ascent leaves a saddle, so a place that it comes back to is a maximum.
            nudge = (_NUDGE * np.sin(np.arange(size) ** 2) * curvature.scale).reshape(shape)
            there, is_nudged = (_tried(model, here, nudge, pin), nudge), True
            heights.clear()
        elif there is None:
            if steps and not (gap <= tolerance and curvature.bend > FLAT and np.abs(way).max() < _STALE):
                must_measure = True
                continue
            if not is_near:
                break
            if curvature.bend > FLAT:
                return Summit(here, "peak")
            must_measure = True
            if doubt > NO_DOUBT:
                doubt = NO_DOUBT
                continue
            if curvature.bend > -FLAT or not (there := _off_saddle(model, here, curvature.upward.reshape(shape), pin)):
                return Summit(here, "level")
        here, way, steps = there[0], way + there[1].ravel(), steps + 1
        heights.append(here.height)
    return Summit(here, "lost")


def is_cheap(model: Model, count: int) -> bool:
    return len(model.rows) * (count * model.size) ** 2 < _CHEAP


def _by_em(model: Model, here: Evaluation, tolerance: float) -> Evaluation:
    """For as long as EM is quick. Where components lie apart, its first step is exact."""
    scale, last = _Curvature(model, here, None, None).scale, inf
    while here.matched and tolerance < (gap := np.square(here.gradient.ravel() * scale).sum() / 2) < _QUICK * last:
        if not (there := model.evaluate(here.matched())).height > here.height - here.noise:
            break
        here, last = there, gap
    return here


def _price(model: Model, here: Evaluation) -> float:
    """What the curvature costs, in evaluations."""
    doubt = 1 - float(np.einsum("kn,kn->", here.shares[:, ::16], here.shares[:, ::16])) / here.shares[0, ::16].size
    count, size = here.gradient.shape
    pairs = min(doubt / 2 / _SLIGHT_DOUBT, count * (count - 1) / 2)
    return float(pairs * (2 + size / 20) + (count * size) ** 3 / size / len(model.rows) / 10) / int(count)


def _line_search(
    model: Model, here: Evaluation, direction: Array, gap: float, pin: Pin | None
) -> tuple[Evaluation, Array] | None:
    length = min(_LONGEST_STEP / np.abs(direction).max(), 1)
    for _ in range(_MOST_BACKTRACKS):
        there = _tried(model, here, length * direction, pin)
        gain = there.height - here.height
        if gap < here.noise and gain > -here.noise:  # the height cannot tell, but the gradient still can
            is_nearer = abs(np.vdot(there.gradient, direction)) < gap
            return (there, length * direction) if is_nearer else None
        if 1e-4 * length * gap < gain < inf:
            return there, length * direction
        peak = length * gap / (2 * length * gap - gain)
        length *= min(max(peak, 0.1), 0.5) if peak == peak else 0.2
    return None


def _off_saddle(model: Model, here: Evaluation, upward: Array, pin: Pin | None) -> tuple[Evaluation, Array] | None:
    upward = upward / np.abs(upward).max()
    for length in (0.3, -0.3, 0.05, -0.05, 0.01, -0.01):
        if (there := _tried(model, here, length * upward, pin)).height > here.height + max(here.noise, TOLERANCE):
            return there, length * upward
    return None


def _tried(model: Model, here: Evaluation, step: Array, pin: Pin | None) -> Evaluation:
    mixture = model.moved(here.mixture, step)
    return model.evaluate(mixture if pin is None else pin.restore(mixture))
