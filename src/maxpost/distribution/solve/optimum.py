"""The best verified optimum of several starts, or the reason why there is none."""

from contextlib import suppress
from itertools import product
from math import inf, isfinite

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.distribution.data.observations import THINNED_ROWS, Group
from maxpost.distribution.kernels.kernel import Kernel
from maxpost.distribution.kernels.robust import Kinked
from maxpost.distribution.solve.chart import Chart
from maxpost.distribution.solve.existence import no_estimate, not_reached, refuse_known_cases
from maxpost.distribution.solve.kinks import across_kinks
from maxpost.distribution.solve.search import COSTLY_ROWS, Descent, Named, descend
from maxpost.errors import InputError
from maxpost.parametric.likelihood import prior_centre
from maxpost.parametric.modes import Failure, Mode
from maxpost.parametric.solution import Posterior
from maxpost.priors.penalty import Penalty
from maxpost.solvers.dense import Cholesky
from maxpost.solvers.descent import PROMISED_NATS

# An optimum is probed if it lies this far from the start, or has so large an error, in working coordinates.
_SUSPECT_TRAVEL, _SUSPECT_ERROR, _SUSPECT_ERROR_OF_ONE_ROW = 2.5, 10.0, 300.0
_PROBE_STEP, _PROBE_NATS, _MOST_PROBES = 0.3, 1e-7, 4
_VAGUE, _HOP, _ASTRAY = 0.3, 1.5, 5.0


def search(kernel: Kernel, penalty: Penalty, start: Array, held: BoolArray) -> Descent:
    if isinstance(kernel, Kinked) and not held[0]:
        return across_kinks(kernel, penalty, start, held)
    return descend(kernel, penalty, start, held)


def best_optimum(kernel: Kernel, penalty: Penalty, fixed: Array) -> Mode:
    """`fixed` is NaN for the parameters to estimate. Raises `NoEstimateError` or `ConvergenceError`."""
    held = fixed == fixed
    if penalty.is_flat and not held.any():
        refuse_known_cases(kernel)
    starts = all_starts(kernel, penalty, fixed)
    if (warm := _warm_start(kernel, penalty, starts, held)) is not None:
        found = _verified(kernel, penalty, search(kernel, penalty, warm, held), starts[0], held)
        if isinstance(found, Mode):
            return found
    results: list[Mode | Failure] = []
    for start in starts:
        descent = search(kernel, penalty, start, held)
        if not any(isinstance(old, Mode) and old.value <= descent.value + descent.noise for old in results):
            results.append(_verified(kernel, penalty, descent, start, held))
    best = min(results, key=_rank)
    if isinstance(best, Mode) and _may_have_rivals(kernel, penalty, best):
        for beside in _neighbours(kernel, penalty, best.x, ~best.free, _HOP):
            if (descent := search(kernel, penalty, beside.x, held)).value < best.value - PROMISED_NATS:
                results.append(_verified(kernel, penalty, descent, starts[0], held))
    best = min(results, key=_rank)
    if isinstance(best, Failure):
        raise best.error
    return best


def _rank(found: Mode | Failure) -> float:
    return found.value + PROMISED_NATS * isinstance(found, Failure)


def _may_have_rivals(kernel: Kernel, penalty: Penalty, optimum: Mode) -> bool:
    """Whether a vague optimum has the prior or the truncation that could make another one nearby."""
    if not (kernel.data.intervals and (kernel.data.truncated or not penalty.is_flat)) or isinstance(kernel, Kinked):
        return False
    slopes = [kernel.axes[place].slopes(optimum.x[place])[0] for place in np.flatnonzero(optimum.free)]
    return bool((np.abs(optimum.root).sum(axis=1) > _VAGUE * np.abs(slopes)).any())


def all_starts(kernel: Kernel, penalty: Penalty, fixed: Array) -> list[Array]:
    """Those that the data suggest, and the prior's centre: far from the data it can make a second mode."""
    if penalty.is_flat:
        return kernel.starts(fixed)
    centre = prior_centre(penalty, np.nan)
    lower, upper, *_ = Posterior(Named(kernel, fixed, fixed == fixed), penalty).terrain
    centre = np.where((centre > lower) & (centre < upper), centre, fixed)
    starts = []
    for start in kernel.starts(fixed):
        outside = ((start <= lower) | (start >= upper)) & (centre == centre) & (fixed != fixed)
        starts += kernel.starts(np.where(outside, centre, fixed))[:1] if outside.any() else [start]
    if not np.array_equal(centre, fixed, equal_nan=True):
        starts.append(kernel.starts(centre)[0])
    for place in np.flatnonzero((penalty.rate > 0) & (centre == penalty.centre)):
        held = fixed == fixed
        held[place] = True  # a first step could leap over a mode at the kink
        if not (on_kink := search(kernel, penalty, starts[-1], held)).trouble:
            starts.insert(-1, on_kink.x)
    return starts


def _warm_start(kernel: Kernel, penalty: Penalty, starts: list[Array], held: BoolArray) -> Array | None:
    """The best end of searches on a few rows that stand for many, if these leave no doubt."""
    if kernel.rows <= COSTLY_ROWS or isinstance(kernel, Kinked):
        return None
    if not any(len(group) > 4 * THINNED_ROWS for group in kernel.data.groups):
        return None
    light = type(kernel)(kernel.law, kernel.data.changed(Group.thinned))
    if light.rows > kernel.rows / 2:
        return None
    light.tolerance = 1e-6 * kernel.data.n
    ends = [descend(light, penalty, start, held) for start in starts]
    ends = [end for end in ends if end.trouble != "unbounded"]
    best = min(ends, key=lambda end: end.value, default=None)
    if best is None or any(end.trouble or end.value > best.value + 1e-4 * kernel.data.n for end in ends):
        return None
    # Two peaks that tie on the few rows need not on all.
    if any(max(map(abs, _travel(kernel, best.x, end))) > _PROBE_STEP for end in ends):
        return None
    return best.x


def _verified(kernel: Kernel, penalty: Penalty, found: Descent, start: Array, fixed: BoolArray) -> Mode | Failure:
    """The gradient vanishes at an optimum, but also on a ridge, and on a slope that flattens for ever."""
    for _ in range(_MOST_PROBES):
        if found.trouble in ("endless", "unbounded") or not isfinite(found.value):
            break
        free, n = ~found.held, kernel.data.n
        chart = found.chart or Chart(kernel, penalty, found.x, free)
        root = _root(chart)
        if root is not None and not found.trouble:
            error = float(np.abs(root).max(initial=0))
            weak = error * min(n, 1) ** 0.5 > _SUSPECT_ERROR or error * n**0.5 > _SUSPECT_ERROR_OF_ONE_ROW
            if not weak and (found.chart or max(map(abs, _travel(kernel, start, found)), default=0) < _SUSPECT_TRAVEL):
                return _mode(chart, found, root)
        neighbours = _neighbours(kernel, penalty, found.x, found.held, _PROBE_STEP)
        beside = min(neighbours, key=lambda each: each.value, default=None)
        margin = _PROBE_NATS * min(n, 1) + found.noise + (beside.noise if beside else 0)
        if beside is None or beside.value > found.value + margin:
            if root is None and isinstance(kernel, Kinked):
                free = free & np.array([False, True])
                root = _root(chart := Chart(kernel, penalty, found.x, free))
            if root is None or found.trouble or any(each.trouble == "stalled" for each in neighbours):
                if kernel.data.intervals and max(map(abs, _travel(kernel, start, found))) > _ASTRAY:
                    break  # rounding has stopped a search that would have gone on
                return Failure(not_reached(kernel, found.x), found.value)
            return _mode(chart, found, root)
        if beside.value > found.value - margin:
            step = _travel(kernel, found.x, beside)
            travel = _travel(kernel, start, found)
            went = [far if abs(near) > 0.02 else 0.0 for near, far in zip(step, travel, strict=True)]
            return Failure(no_estimate(kernel, penalty, start, found.x, went, step), found.value)
        found = search(kernel, penalty, beside.x, fixed)
    if found.value == inf:
        if fixed.all():
            law = kernel.law_at(found.x)
            return Failure(InputError(f"{law!r} gives these data probability 0. Check the fixed values."), inf)
        return Failure(not_reached(kernel, found.x), inf)
    travel = _travel(kernel, start, found)
    error_found = no_estimate(kernel, penalty, start, found.x, travel, travel)
    # A law that collapses onto one value does not count against a proper peak.
    return Failure(error_found, inf if found.trouble == "unbounded" else found.value)


def _mode(chart: Chart, found: Descent, root: Array) -> Mode:
    loglik = -found.value if chart.penalty.is_flat else chart.kernel.terms(found.x).value
    return Mode(found.x, found.value, loglik, chart.free, chart.stretches(found.x)[chart.free] @ root)


def _root(chart: Chart) -> Array | None:
    if not chart.size:
        return np.zeros((0, 0))
    factor = Cholesky(chart.curvature())
    return factor.inverse_root() if factor.least_pivot > 1e-14 else None


def _travel(kernel: Kernel, start: Array, end: Descent) -> list[float]:
    """The change in each working coordinate; 0 for a parameter at an end of its axis."""
    return [
        axis.place(to) - axis.place(origin) if axis.lower < min(origin, to) <= max(origin, to) < axis.upper else 0.0
        for axis, origin, to in zip(kernel.axes, start.tolist(), end.x.tolist(), strict=True)
    ]


def _neighbours(kernel: Kernel, penalty: Penalty, x: Array, held: BoolArray, step: float) -> list[Descent]:
    """The fits with one more parameter held, a step to one side of `x`, and the others free to adapt."""
    neighbours = []
    for place, side in product(np.flatnonzero(~held), (step, -step)):
        moved, pinned, axis, value = x.copy(), held.copy(), kernel.axes[place], float(x[place])
        with suppress(OverflowError):
            moved[place], pinned[place] = axis.moved(value, side), True
            if axis.side(value, side) > 0 and kernel.allows(moved.tolist()) and isfinite(penalty.value(moved)):
                neighbours.append(search(kernel, penalty, moved, pinned))
    return [each for each in neighbours if each.trouble != "unbounded" and isfinite(each.value)]
