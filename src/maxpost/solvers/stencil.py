"""The gradient and curvature of an objective in nats, from its values alone.

Each step is sized by the nats that it costs, so units and origins do not matter. Where parameters are
correlated the steps follow the valley, so a weak direction is measured as well as a strong one.
"""

from collections.abc import Callable
from math import inf, isfinite, sqrt
from typing import NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.solvers.dense import Cholesky, inverse_root
from maxpost.solvers.local import LocalCurvature

_USUAL_NATS, _MOST_NATS = 1e-5, 0.5
_MOST_TRIES, _MOST_TURNS = 60, 4


class _Pattern:
    """Four offsets, and the weights that give a quartic's coefficients from the rises there."""

    def __init__(self, *offsets: float) -> None:
        self.offsets = offsets
        self.weights = np.linalg.inv(np.power.outer(offsets, np.arange(1, 5)))
        self.weights[3] /= np.abs(self.weights[3]).sum()


# Uneven, so that rounding cannot mimic a smooth function.
_CENTRAL = _Pattern(1, -1, 1.83, -1.83)
_FORWARD, _BACKWARD = _Pattern(1, 2, 0.47, 1.53), _Pattern(-1, -2, -0.47, -1.53)


class _Line(NamedTuple):
    """The objective along one axis, per step. `roughness` is its departure from a cubic, in nats."""

    step: float
    pattern: _Pattern
    rises: list[float]
    slope: float = 0.0
    second_derivative: float = 0.0
    roughness: float = inf
    smooth: bool = False

    @property
    def fitted_second(self) -> float:
        """The second derivative of the quartic through the five points, per unit of the axis."""
        return 2 * float(self.pattern.weights[1] @ self.rises) / self.step / self.step if len(self.rises) > 2 else 0


class _Survey(NamedTuple):
    x: Array
    moves: Array
    lines: list[_Line]
    hessian: Array


class Stencil:
    """Remembers its steps from one place to the next. The function is never called outside the bounds."""

    def __init__(self, function: Callable[[Array], float], lower: Array, upper: Array, precision: float) -> None:
        self._function, self._lower, self._upper, self._precision = function, lower, upper, precision
        self.forget()

    def forget(self) -> None:
        self._steps: list[float] = []
        self._roughness = self._resolution = 0.0
        self._last: _Survey | None = None

    def noise(self, value: float) -> float:
        """The rounding error of a value, by its type or as measured."""
        return max(4 * self._precision * abs(value), 4 * self._roughness, self._resolution)

    def derivatives(self, x: Array, value: float) -> tuple[Array, LocalCurvature]:
        survey = self._survey(x, value)
        inverse = inverse_root(survey.moves)
        return np.array([line.slope for line in survey.lines]) @ inverse, _curvature(survey.hessian, inverse)

    def trusted(self, x: Array, value: float) -> tuple[LocalCurvature, BoolArray]:
        """The curvature, as 0 along axes with no parabola; and the parameters that have a corner."""
        survey = self._survey(x, value)
        # Along a turned axis the parameters themselves were smooth, so roughness there is a ridge's rounding.
        inside = (x > self._lower) & (x < self._upper) & (np.count_nonzero(survey.moves, axis=0) == 1)
        smooth = np.array([line.smooth for line in survey.lines])
        corners = np.array([_is_corner(line) for line in survey.lines]) & ~smooth & inside
        curvature = _curvature(survey.hessian * np.outer(smooth, smooth), inverse_root(survey.moves))
        return curvature, corners

    def _survey(self, x: Array, value: float) -> _Survey:
        if self._last is not None and np.array_equal(self._last.x, x):
            return self._last
        if not self._steps:
            self._steps = (1e-4 * np.where(x == 0, 1, np.abs(x))).tolist()
        axes = np.eye(len(x))
        lines = [self._line(x, value, axis, step) for axis, step in zip(axes, self._steps, strict=True)]
        self._steps = [line.step for line in lines]
        self._roughness = max((line.roughness for line in lines if line.smooth), default=0.0)
        # A parameter far from 0 cannot be placed more finely than its last digit.
        resolutions = np.spacing(x) / self._steps
        self._resolution = float(
            np.nansum(
                [
                    line.second_derivative * line.smooth * resolution**2
                    for line, resolution in zip(lines, resolutions, strict=True)
                ]
            )
        )
        survey = self._crossed(x, value, axes, lines)
        turning = np.array([line.pattern is _CENTRAL and line.smooth for line in lines])
        for _ in range(_MOST_TURNS):
            if (turn := _conjugate(survey.hessian, turning)) is None:
                break
            axes = (survey.moves @ turn).T
            lines = [
                self._line(x, value, axis, 1.0) if turned else line._replace(step=1.0)
                for axis, line, turned in zip(axes, lines, turning, strict=True)
            ]
            survey = self._crossed(x, value, axes, lines)
            if not all(line.smooth for line, turned in zip(lines, turning, strict=True) if turned):
                break
        self._last = survey
        return survey

    def _crossed(self, x: Array, value: float, axes: Array, lines: list[_Line]) -> _Survey:
        moves = axes * np.array([line.step for line in lines])[:, None]
        hessian = np.diag([line.second_derivative for line in lines])
        for first, one in enumerate(lines):
            for second, other in enumerate(lines[:first]):
                estimates = []
                for end in (0, 1):
                    here, there = one.pattern.offsets[end], other.pattern.offsets[end]
                    rise = self._rise(x + here * moves[first] + there * moves[second], value)
                    estimates.append((rise - one.rises[end] - other.rises[end]) / (here * there))
                finite = [estimate for estimate in estimates if isfinite(estimate)]
                hessian[first, second] = hessian[second, first] = sum(finite) / max(len(finite), 1)
        return _Survey(x, moves.T, lines, hessian)

    def _rise(self, place: Array, value: float) -> float:
        return self._function(place) - value if self._holds(place) else inf

    def _holds(self, place: Array) -> bool:
        return bool(((place >= self._lower) & (place <= self._upper)).all())

    def _line(self, x: Array, value: float, axis: Array, step: float) -> _Line:
        """A step on which the function is smooth: a curved valley needs shorter ones, rounding longer."""
        rounding = max(self._precision * abs(value), self._roughness / 4)
        nats = max(_USUAL_NATS, min((1e3 * rounding) ** (2 / 3), _MOST_NATS), 2e3 * self._precision * abs(value))
        first = line = self._sized(x, value, axis, step, nats)
        for share in (1e-2, 1e-4):
            if line.smooth or not any(line.rises) or share * nats < 1e3 * rounding:
                break
            longer, line = line, self._sized(x, value, axis, line.step / 10, share * nats)
            if abs(line.fitted_second - longer.fitted_second) < 1e-3 * abs(line.fitted_second):
                return line._replace(smooth=True, roughness=0.0)
        line = line if line.smooth else first
        while not line.smooth and nats < _MOST_NATS and any(line.rises):
            nats = min(30 * nats, _MOST_NATS)
            line = self._sized(x, value, axis, 5 * line.step, nats)
        return line if line.smooth else first

    def _sized(self, x: Array, value: float, axis: Array, step: float, nats: float) -> _Line:
        """A step whose second difference is about `nats`, or whose first is already large."""
        short, long, found = 0.0, inf, _Line(step, _CENTRAL, [0.0, 0.0], roughness=0.0, smooth=True)
        steep = max(1e3 * nats, 1e-2 * abs(value))
        moved = axis != 0
        least = 4 * EPSILON * np.abs(x[moved] / axis[moved]).max()
        for _ in range(_MOST_TRIES):
            step = max(step, least)
            if moved.sum() == 1:  # a step whose every offset the parameter's own digits can hold
                resolution = 100 * float(np.spacing(abs(x[moved][0] / axis[moved][0]) + step))
                step = max(float(np.rint(step / resolution)), 1) * resolution
                least = max(least, resolution) if step == resolution else least
            pattern = _FORWARD if self._holds(x + 2 * step * axis) else _BACKWARD
            if pattern is _FORWARD and self._holds(x - 2 * step * axis):
                pattern = _CENTRAL
            rises = [self._rise(x + offset * step * axis, value) for offset in pattern.offsets[:2]]
            second = rises[0] + rises[1] if pattern is _CENTRAL else rises[1] - 2 * rises[0]
            excess = max(sqrt(abs(second) / nats), abs(rises[0]) / steep) if isfinite(second) else inf
            if excess < 3 or (step <= least and excess < inf):
                found, short = _Line(step, pattern, rises), step
            else:
                long = step
            if (excess > 0.3 and short == step) or long < 2 * max(short, least) or step > 1e30:
                break
            step *= min(max(1 / excess if excess else inf, 1e-2), 1e2)
            if not short < step < long:
                step = sqrt(short * long)
        if not any(found.rises):
            return found._replace(roughness=0.0, smooth=long == inf)
        rises = found.rises + [
            self._rise(x + offset * found.step * axis, value) for offset in found.pattern.offsets[2:]
        ]
        slope, half_second, _, roughness = (found.pattern.weights @ rises).tolist()
        smooth = abs(roughness) <= min(0.005 * sqrt(nats), 0.004) * nats
        if not abs(roughness) <= 0.02 * nats:
            near, far = rises[:2]
            slope, half_second = (
                ((near - far) / 2, (near + far) / 2)
                if found.pattern is _CENTRAL
                else (near / found.pattern.offsets[0], 0.0)
            )
        return _Line(found.step, found.pattern, rises, slope, 2 * half_second, abs(roughness), smooth)


def _is_corner(line: _Line) -> bool:
    """Whether the objective rises on both sides, and on one of them no faster than x², though it is no parabola."""
    if line.pattern is not _CENTRAL or len(line.rises) < 4:
        return False
    near, far = line.rises[:2], line.rises[2:]
    return min(far) > 0 and (sum(far) < 3 * sum(near) or far[0] < 4 * near[0] or far[1] < 4 * near[1])


def _conjugate(hessian: Array, turning: BoolArray) -> Array | None:
    """The triangular change of axes that uncouples those `turning`, or None if they are hardly coupled."""
    turning = turning & (hessian.diagonal() > 0)
    if turning.sum() < 2:
        return None
    block = hessian[turning][:, turning]
    if Cholesky(block).least_pivot > 1e-2:
        return None
    sizes = np.sqrt(block.diagonal())
    correlation = block / sizes / sizes[:, None]
    if (least := np.linalg.eigvalsh(correlation)[0]) < -1e-4:
        return None
    factor = Cholesky(correlation + (2 * max(-least, 0) + 1e-10) * np.eye(len(block)))
    turn = np.eye(len(hessian))
    turn[np.ix_(turning, turning)] = factor.inverse_root() * sizes / sizes[:, None]
    return turn


def _curvature(hessian: Array, inverse: Array) -> LocalCurvature:
    """From steps to parameters; as a root where there is one."""
    nonzero = hessian.any(axis=0)
    factor = Cholesky(hessian[nonzero][:, nonzero])
    if factor.least_pivot > 1e-6:
        return LocalCurvature(np.zeros_like(hessian), factor.upper @ inverse[nonzero], 1e-13)
    return LocalCurvature(inverse.T @ hessian @ inverse, None, 1e-10)
