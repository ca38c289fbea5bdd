"""Find the best of several starts, and verify that it is a minimum that the data determine."""

from collections.abc import Sequence
from itertools import chain
from math import inf, isfinite, sqrt

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.parametric.likelihood import Chart, Descent, Failure, Mode, ParametricPosterior
from maxpost.solvers.dense import inverse_root
from maxpost.solvers.descent import PROMISED_NATS
from maxpost.solvers.local import LocalCurvature, LocalModel

_PROBE_NATS = 5e-6
_LEEWAY = 3.0
_INVOLVED = 1e-3
_MOST_RESUMED = 3
# Multiples of a probe. A fourth power cannot pass for a square at any two of the others.
_BESIDE, _OTHER_PROBES = (1, 3, 10, 30), (1 / 100, 1 / 30, 10, 33, 110, 360)


def best_mode(objective: ParametricPosterior, starts: Sequence[Array]) -> Mode:
    """The lowest verified minimum; a tie goes to the earliest start. Raises `NoEstimateError` or `ConvergenceError`.

    If the first start fails, a later one counts only if it gets as low: else it is not the optimum.
    """
    likelihood = objective.likelihood
    if (warm := likelihood.warm_start(objective, starts)) is not None:
        found = _verified(objective, starts[0], likelihood.search(objective, warm))
        if isinstance(found, Mode):
            return found
    best = _verified(objective, starts[0], likelihood.search(objective, starts[0]))
    retries = likelihood.retries(objective, starts[0], lambda: best if isinstance(best, Mode) else None)
    for start in chain(starts[1:], retries):
        descent = likelihood.search(objective, start)
        margin = PROMISED_NATS * likelihood.nat + 1e-12 * abs(descent.value)
        if isinstance(best, Mode) and not descent.value < best.value - margin:
            continue
        found = _verified(objective, start, descent)
        if isinstance(found, Mode):
            best = found if found.value <= best.value + margin else best
        elif isinstance(best, Failure) or found.overrules:
            best = found if found.value < best.value - margin else best
    if isinstance(best, Failure):
        raise best.error
    return best


def _verified(objective: ParametricPosterior, start: Array, found: Descent, resumed: int = 0) -> Mode | Failure:
    """The end of a search from `start`, which is resumed beside a saddle or a corner that it has stopped on."""
    likelihood = objective.likelihood
    if found.trouble or not isfinite(found.value):
        return likelihood.diagnose(objective, start, found, np.zeros(len(start), bool))
    chart = found.chart or likelihood.chart(objective, found.x, ~found.held)
    curvature, probes = chart.curvature(), _Probes(chart, found)
    if (upper := curvature.upper()) is not None:
        root = inverse_root(upper)
        if likelihood.is_regular(objective, start, found, root) or not (axes := probes.not_quadratic(root)).size:
            return chart.mode(found.value, root)
        # A corner close by also spoils the parabola, but only at that distance. Past it the objective may fall again.
        lower = probes.lower_beside(axes) if resumed < _MOST_RESUMED else None
        if lower is None and probes.is_quadratic_elsewhere(root):
            return chart.mode(found.value, root)
        loose = (np.abs(axes) * np.linalg.norm(upper, axis=0) > 0.1).any(axis=0)
    elif np.isfinite(curvature.dense()).all():
        lower, loose = probes.beside_saddle(curvature)
    else:
        stalled = found._replace(trouble="stalled", cause="The curvature there is not finite.")
        return _verified(objective, start, stalled)
    if lower is not None and resumed < _MOST_RESUMED:
        return _verified(objective, start, likelihood.search(objective, chart.moved(lower)), resumed + 1)
    unidentified = _involved(chart.unidentified())
    return likelihood.diagnose(objective, start, found, chart.parameters(unidentified if unidentified.any() else loose))


def _involved(directions: Array) -> BoolArray:
    involved: BoolArray = np.linalg.norm(directions, axis=1) > _INVOLVED
    return involved


class _Probes:
    """Looks at the objective a small share, `reach`, of a standard error from where a search ended."""

    def __init__(self, chart: Chart, found: Descent) -> None:
        self.chart, self.value, self.likelihood = chart, found.value, chart.objective.likelihood
        self.noise = found.noise + 32 * EPSILON * abs(found.value)
        self.reach = sqrt(2 * max(_PROBE_NATS * self.likelihood.nat, 100 * self.noise))

    def beside_saddle(self, curvature: LocalCurvature) -> tuple[Array | None, BoolArray]:
        """For a curvature that is not positive: a move that gains, if there is one, and the flat coordinates."""
        scale, curvatures, axes = curvature.spectrum()
        flat = curvature.flat_axes()
        loose = _involved(flat if flat.size else axes[:, :1])
        for side in (1, -1) if curvatures[0] < 0 else ():  # a symmetric start can sit on a saddle
            move = side * 10 * self.reach * axes[:, 0] / scale / np.sqrt(-curvatures[0])
            if self._gain(move) > self.reach**2:
                return move, loose
        return None, loose

    def lower_beside(self, axes: Array) -> Array | None:
        """The lowest of a few probes along these axes, if it gains anything."""
        moves = np.kron(np.outer([1, -1], _BESIDE).reshape(-1, 1), self.reach * axes)
        gains = np.nan_to_num([self._gain(move) for move in moves])
        return moves[gains.argmax()] if gains.max() > PROMISED_NATS * self.likelihood.nat + self.noise else None

    def is_quadratic_elsewhere(self, root: Array) -> bool:
        multiples = [times for times in _OTHER_PROBES if (times * self.reach) ** 2 > 20 * self.noise]
        return sum(not self.not_quadratic(root, times).size for times in multiples) > 1

    def not_quadratic(self, root: Array, times: float = 1) -> Array:
        """The axes, as rows, along which the objective does not rise as its curvature says.

        The gradient also vanishes along a curved ridge, and on a slope that flattens for ever. There the
        standard error is so large that a small share of it already leaves the quadratic model behind.
        """
        chart, reach, flat, steep = self.chart, times * self.reach, [], []
        expected, sizes = reach**2 / 2, chart.sizes
        for place, axis in enumerate(root.T):
            moves = [move for move in (reach * axis, -reach * axis) if self._is_usable(move)]
            rises = []
            for move in moves:
                local = chart.at(move)
                if self.value + _LEEWAY * expected < local.value < inf:
                    local = self._valley_floor(move, np.delete(root, place, axis=1))
                rises.append((local.value - self.value) / expected)
            if len(root) > 1 and moves and 10 * abs(moves[0][place]) > sizes[place]:
                # So long a move may be on a plateau, where only the others' share of it makes the rise.
                own = np.arange(len(root)) == place
                if chart.at(own * moves[0]).value - self.value < expected / _LEEWAY:
                    flat.append(own * axis)
                    continue
            if any(rise < 1 / _LEEWAY for rise in rises):
                flat.append(axis)
            elif not all(rise < (inf if self.likelihood.cornered else _LEEWAY) for rise in rises):
                steep.append(axis)
        return np.array(flat or steep[:1])

    def _gain(self, move: Array) -> float:
        """Far out, a value can be all rounding."""
        value, _, noise = self.chart.at(move)
        return self.value - value - noise

    def _is_usable(self, move: Array) -> bool:
        x, (lower, upper, *_) = self.chart.moved(move), self.chart.objective.constraints
        return bool(((x >= lower) & (x <= upper)).all() and (x != self.chart.origin).any())

    def _valley_floor(self, move: Array, across: Array) -> LocalModel:
        """A straight line leaves a curved valley. A few steps `across` it lead back."""
        local = self.chart.at(move)
        for _ in range(3 if across.size else 0):
            move = move - across @ (local.derivatives()[0] @ across)
            if not (lower := self.chart.at(move)).value < local.value:
                break
            local = lower
        return local
