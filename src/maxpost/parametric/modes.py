"""Find the best of several starts, and verify that it is a minimum that the data determine."""

from collections.abc import Iterable, Sequence
from itertools import chain
from math import inf, isfinite
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.errors import ConvergenceError, Error, NoEstimateError, listed
from maxpost.parametric.likelihood import Posterior, with_addition
from maxpost.priors.penalty import Penalty
from maxpost.solvers.descent import PROMISED_NATS, StalledError
from maxpost.solvers.local import Curvature, Local

_PROBE_NATS = 5e-6
_LEEWAY = 3.0
_INVOLVED = 1e-3
_RUNAWAY_FACTOR = 1e10
_MOST_SADDLES = 3
# Multiples of a probe. A fourth power cannot pass for a square at any two of the others.
_BESIDE, _OTHER_PROBES = (1, 3, 10, 30), (1 / 100, 1 / 30, 10, 33, 110, 360)


class Mode(NamedTuple):
    """A verified minimum. `root @ root.T` is the covariance of the `free` parameters.

    `information` is the likelihood's own curvature, for those who ask which parameters the data determine.
    """

    x: Array
    value: float
    loglik: float
    free: BoolArray
    root: Array
    information: Curvature | None = None


class Failure(NamedTuple):
    """Why a search found no mode, and how low it came."""

    error: Error
    value: float


def with_prior(information: Curvature, penalty: Penalty, x: Array) -> Curvature:
    return information if penalty.is_flat else with_addition(information, penalty.smooth(x)[2])


def inverse_root(upper: Array) -> Array:
    root: Array = lapack.dtrtri(upper)[0] if upper.size else upper
    return root


def best_mode(objective: Posterior, starts: Sequence[Array]) -> Mode:
    """The lowest verified minimum; a tie goes to the earliest start.

    If the first start fails, a later one counts only if it gets as low: else it is not the optimum.
    """
    best = _attempt(objective, starts[0])
    retries = objective.likelihood.retries(objective, starts[0], lambda: best.x if isinstance(best, Mode) else None)
    for start in chain(starts[1:], retries):
        found = _attempt(objective, start)
        margin = PROMISED_NATS + 1e-12 * abs(found.value)
        if isinstance(best, Failure) and isinstance(found, Mode):
            best = found if found.value <= best.value + margin else best
        elif isinstance(best, Failure) or isinstance(found, Mode):
            best = found if found.value < best.value - margin else best
    if isinstance(best, Failure):
        raise best.error
    return best


def _attempt(objective: Posterior, start: Array, saddles: int = 0, resumed: Array | None = None) -> Mode | Failure:
    """One search from `start`, which is `resumed` beside each of the `saddles` that it has stopped on."""
    likelihood, start = objective.likelihood, objective.settled(start)
    x = start if resumed is None else objective.settled(resumed)
    try:
        x = likelihood.minimum(objective, x)
    except StalledError as stall:
        x = x if stall.x is None else objective.settled(stall.x)
        value = objective.at(x).value
        return Failure(_stalled(objective, start, x, str(stall)), value if value < inf else inf)
    local, penalty = objective.data_term(x), objective.penalty
    value, free = objective.at(x).value, ~(objective.on_bound(x) | objective.on_kink(x))
    if value == -inf:
        return Failure(_runaway(objective, x, objective.on_bound(x)), value)
    information = likelihood.information(x, local)
    curvature = with_prior(information, penalty, x).among(free)
    if not np.isfinite(curvature.dense()).all():
        return Failure(_stalled(objective, start, x, "The curvature there is not finite."), value)
    noise = local.noise + 16 * EPSILON * (abs(value) + abs(local.value))
    reach = np.sqrt(2 * max(_PROBE_NATS, 100 * noise))
    if (upper := curvature.upper()) is None:
        scale, curvatures, axes = curvature.spectrum()
        if saddles < _MOST_SADDLES and curvatures[0] < 0:
            for side in (1, -1):  # a symmetric start can sit on a saddle
                beside = x.copy()
                beside[free] += side * 10 * reach * axes[:, 0] / scale / np.sqrt(-curvatures[0])
                if objective.at(objective.settled(beside)).value < value - reach**2:
                    return _attempt(objective, start, saddles + 1, beside)
        loose = _unfelt(objective, x, information, free)
        if not loose.any():
            flat = curvature.flat_axes()
            loose = np.linalg.norm(flat if flat.size else axes[:, :1], axis=1) > _INVOLVED
        return Failure(_undetermined(objective, x, free, loose), value)
    root = inverse_root(upper)
    if not likelihood.regular and (axes := _not_quadratic(objective, x, value, free, root, reach)).size:
        # A corner close by also spoils the parabola, but only at that distance. Past it the objective may fall again.
        if saddles < _MOST_SADDLES and (lower := _lower_beside(objective, x, free, reach * axes, noise)) is not None:
            return _attempt(objective, start, saddles + 1, lower)
        probes = [probe for probe in reach * np.array(_OTHER_PROBES) if probe**2 > 20 * noise]
        if sum(not _not_quadratic(objective, x, value, free, root, probe).size for probe in probes) > 1:
            return Mode(x, value, -local.value, free, root, information)
        loose = _unfelt(objective, x, information, free)
        if not loose.any():
            loose = (np.abs(axes) * np.linalg.norm(upper, axis=0) > 0.1).any(axis=0)
        return Failure(_undetermined(objective, x, free, loose), value)
    return Mode(x, value, -local.value, free, root, information)


def _lower_beside(objective: Posterior, x: Array, free: BoolArray, moves: Array, noise: float) -> Array | None:
    """The lowest of a few multiples of these `moves` of the free parameters, if it gains anything."""
    places = np.tile(x, (2 * len(_BESIDE) * len(moves), 1))
    places[:, free] += np.kron(np.outer([1, -1], _BESIDE).reshape(-1, 1), moves)
    values = np.array([objective.at(objective.settled(place)).value for place in places])
    gains = np.nan_to_num(objective.at(x).value - values)
    return places[gains.argmax()] if gains.max() > PROMISED_NATS + noise else None


def _unfelt(objective: Posterior, x: Array, information: Curvature, free: BoolArray) -> BoolArray:
    """The free parameters in directions that the root does not see: the most exact diagnosis there is."""
    if information.root is None:
        return np.zeros(free.sum(), bool)
    flat = with_prior(information.without_hessian(), objective.penalty, x).among(free).flat_axes()
    unfelt: BoolArray = np.linalg.norm(flat, axis=1) > _INVOLVED
    return unfelt


def _not_quadratic(objective: Posterior, x: Array, value: float, free: BoolArray, root: Array, reach: float) -> Array:
    """The axes, as rows, along which the objective does not rise as its curvature says.

    The gradient also vanishes along a curved ridge, and on a slope that flattens for ever. There the
    standard error is so large that a small share of it already leaves the quadratic model behind.
    """
    moves = np.zeros((len(root), len(x)))
    moves[:, free] = reach * root.T
    probes = x + np.stack([moves, -moves], axis=1)
    usable = ((probes >= objective.terrain.lower) & (probes <= objective.terrain.upper)).all(axis=2)
    usable &= (probes != x).any(axis=2)
    ceiling, flat, steep = value + _LEEWAY * reach**2 / 2, [], []
    for place, axis in enumerate(root.T):
        rises = []
        for probe in probes[place, usable[place]]:
            local = objective.at(probe)
            if ceiling < local.value < inf:
                local = _valley_floor(objective, probe, free, np.delete(root, place, axis=1))
            rises.append((local.value - value) / (reach**2 / 2))
        own = np.flatnonzero(free)[place]
        if len(root) > 1 and 10 * abs(moves[place, own]) > abs(x[own]) and usable[place].any():
            # So long a move may be on a plateau, where only the others' share of it makes the rise.
            alone = np.where(np.arange(len(x)) == own, probes[place, usable[place].argmax()], x)
            if objective.at(alone).value - value < reach**2 / 2 / _LEEWAY:
                flat.append(np.where(np.arange(len(root)) == place, axis, 0))
                continue
        if any(rise < 1 / _LEEWAY for rise in rises):
            flat.append(axis)
        elif not all(rise < (inf if objective.likelihood.cornered else _LEEWAY) for rise in rises):
            steep.append(axis)
    return np.array(flat or steep[:1])


def _valley_floor(objective: Posterior, probe: Array, free: BoolArray, across: Array) -> Local:
    """A straight line leaves a curved valley. A few steps `across` it lead back."""
    local = objective.at(probe)
    for _ in range(3 if across.size else 0):
        probe = probe.copy()
        probe[free] -= across @ (local.slopes()[0][free] @ across)
        lower = objective.at(probe := objective.settled(probe))
        if not lower.value < local.value:
            break
        local = lower
    return local


def _undetermined(objective: Posterior, x: Array, free: BoolArray, loose: BoolArray) -> NoEstimateError:
    likelihood, places = objective.likelihood, np.flatnonzero(free)[loose]
    names = [likelihood.names[place] for place in places]
    how = "it moves" if len(names) == 1 else "they move together"
    return NoEstimateError(
        f"The data do not determine {listed(names)}: the fit is no worse as {how}, from "
        f"{_shown(likelihood.names, x, places)}. {likelihood.advice}",
        names,
    )


def _stalled(objective: Posterior, start: Array, x: Array, cause: str) -> Error:
    likelihood, (lower, upper, *_) = objective.likelihood, objective.terrain
    if isfinite(first := objective.at(start).value):
        escaped = np.abs(x) > _RUNAWAY_FACTOR * np.where(start == 0, 1, np.abs(start))
        escaped |= _RUNAWAY_FACTOR**2 * np.abs(x) < np.abs(start)
        for bound in (lower, upper):
            escaped |= _RUNAWAY_FACTOR * np.abs(x - bound) < np.abs(start - bound)
        # Beside a huge gain, rounding lets the other parameters wander too.
        last = objective.at(x).value
        for place in np.flatnonzero(escaped):
            undone = objective.at(np.where(np.arange(len(x)) == place, start, x)).value
            escaped[place] = not undone - last < (first - last) / 100 < inf
        if escaped.any():
            return _runaway(objective, x, escaped)
    where = _shown(likelihood.names, x, np.arange(len(x)))
    return ConvergenceError(f"The optimum was not reached; the search ended at {where}. {cause} {likelihood.advice}")


def _runaway(objective: Posterior, x: Array, escaped: BoolArray) -> NoEstimateError:
    likelihood, places = objective.likelihood, np.flatnonzero(escaped)
    names = [likelihood.names[place] for place in places]
    return NoEstimateError(
        f"No finite optimum exists for {listed(names)}: the fit was still improving at "
        f"{_shown(likelihood.names, x, places)}. {likelihood.advice}",
        names,
    )


def _shown(names: Sequence[str], x: Array, places: Iterable[int]) -> str:
    pairs = [f"{names[place]} = {x[place]:.6g}" for place in places]
    return ", ".join(pairs[:8]) + ", …" * (len(pairs) > 8)
