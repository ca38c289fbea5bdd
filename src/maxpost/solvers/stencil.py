"""The gradient and curvature of an objective in nats, from its values alone.

Each step is sized by the nats that it costs, so units and origins do not matter. Where parameters are
correlated the steps follow the valley, so a weak direction is measured as well as a strong one.
"""

from collections.abc import Callable
from math import inf, isfinite, sqrt, ulp
from typing import NamedTuple, Protocol

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.solvers.dense import Cholesky, inverse_root
from maxpost.solvers.local import LocalCurvature

_USUAL_NATS, _MOST_NATS = 1e-5, 0.5
_MOST_TRIES, _MOST_TURNS = 60, 4
# Axes are turned if one has less than this share of its curvature to itself.
_COUPLED = 1e-2
# A stated slope may miss by this share of itself or of a standard error, and a curvature by twenty times that.
_MISMATCH = 1e-3


class StatedGradient(Protocol):
    def __call__(self, x: Array) -> Array: ...

    def wrong(self, place: int, x: Array, stated: float, measured: float, of: str) -> Exception:
        """The error for a slope or a curvature in that parameter which differences do not confirm."""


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
    crossed_at: Array


class Stencil:
    """Remembers its steps from one place to the next. The function is never called outside the bounds.

    Args:
        is_frugal: Takes one evaluation for each pair of parameters, and none again within a step of the last place.
            That keeps four digits, on axes that are independent.
        gradient: Stands in for the evaluations of pairs. It is checked against those of every axis.

    Attributes:
        guess: The root of a curvature by which a frugal survey turns its axes at once.
    """

    def __init__(
        self,
        function: Callable[[Array], float],
        lower: Array,
        upper: Array,
        precision: float,
        *,
        is_frugal: bool = False,
        gradient: StatedGradient | None = None,
    ) -> None:
        self._function, self._lower, self._upper, self._precision = function, lower, upper, precision
        self._is_frugal, self._gradient = is_frugal, gradient
        self._is_open = not np.isfinite([lower, upper]).any()
        self.forget()

    def forget(self) -> None:
        self.guess: Array | None = None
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

    def diagonal(self, x: Array, value: float) -> Array:
        """The size of each parameter's own curvature. It is positive: one without effect gets that of a first step."""
        lines = self._along_parameters(x, value)
        self._check_slopes(x, value, np.diag(self._steps), lines)
        steps = np.where([any(line.rises) for line in lines], self._steps, _first_steps(x))
        sizes: Array = np.fmax(np.abs([line.second_derivative for line in lines]), _USUAL_NATS / 10) / steps / steps
        return sizes

    def _along_parameters(self, x: Array, value: float) -> list[_Line]:
        lines = [
            self._line(x, value, axis, step) if moves else _Line(step, _CENTRAL, [0.0, 0.0], roughness=0.0, smooth=True)
            for axis, step, moves in zip(
                np.eye(len(x)), self._steps or _first_steps(x).tolist(), self._lower < self._upper, strict=True
            )
        ]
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
        return lines

    def _survey(self, x: Array, value: float) -> _Survey:
        last = self._last
        if last is not None and np.array_equal(last.x, x):
            return last
        if (
            last is not None
            and self._is_frugal
            and np.linalg.norm(inverse_root(last.moves) @ (x - last.crossed_at)) < 1
        ):
            self._last = self._moved(last, x, value)
        else:
            self._last = self._surveyed(x, value)
        return self._last

    def _surveyed(self, x: Array, value: float) -> _Survey:
        lines = self._along_parameters(x, value)
        turning = np.array([line.pattern is _CENTRAL and line.smooth for line in lines]) & (self._lower < self._upper)
        moves = np.diag(self._steps)
        if self.guess is not None:
            guess = self.guess * self._steps
            if (turn := _conjugate(guess.T @ guess, turning & [any(line.rises) for line in lines], 1)) is not None:
                turned = self._turned(x, value, moves @ turn, lines, turning)
                if _are_smooth(turned[1], turning):
                    moves, lines = turned
        survey = self._crossed(x, value, moves, lines)
        for _ in range(_MOST_TURNS):
            if (turn := _conjugate(survey.hessian, turning, _COUPLED)) is None:
                break
            survey = self._crossed(x, value, *self._turned(x, value, survey.moves @ turn, survey.lines, turning))
            if not _are_smooth(survey.lines, turning):
                break
        return survey

    def _turned(
        self, x: Array, value: float, axes: Array, lines: list[_Line], turning: BoolArray
    ) -> tuple[Array, list[_Line]]:
        """The moves, as columns, and the lines, with those `turning` measured anew along these axes."""
        lines = [
            self._line(x, value, axis, 1.0) if turned else line._replace(step=1.0)
            for axis, line, turned in zip(axes.T, lines, turning, strict=True)
        ]
        return axes * [line.step for line in lines], lines

    def _moved(self, last: _Survey, x: Array, value: float) -> _Survey:
        """New slopes on the same axes, whose couplings stay."""
        moves, lines = self._turned(x, value, last.moves, last.lines, self._lower < self._upper)
        steps = np.array([line.step for line in lines])
        hessian = last.hessian * steps * steps[:, None]
        np.fill_diagonal(hessian, [line.second_derivative for line in lines])
        return _Survey(x, moves, lines, hessian, last.crossed_at)

    def _crossed(self, x: Array, value: float, moves: Array, lines: list[_Line]) -> _Survey:
        hessian = None if self._gradient is None else self._from_gradient(x, value, moves, lines)
        if hessian is None:
            hessian = self._from_pairs(x, value, moves.T, lines)
        np.fill_diagonal(hessian, [line.second_derivative for line in lines])
        return _Survey(x, moves, lines, hessian, x)

    def _from_pairs(self, x: Array, value: float, moves: Array, lines: list[_Line]) -> Array:
        moving = np.flatnonzero(self._lower < self._upper)
        ends = np.array([lines[place].pattern.offsets[:2] for place in moving]).T
        rises, moves = np.array([lines[place].rises[:2] for place in moving]).T, moves[moving]
        # One side leaves an error in proportion to the step, which is shortened until rounding matters as much.
        share = max((1e2 * self.noise(value)) ** (1 / 3) / sqrt(_USUAL_NATS), 0.03)
        if self._is_frugal and share < 1:
            ends = share * ends[:1]
            rises = self._rises(x + ends.T * moves, value)[None]
        estimates = np.zeros((len(ends), len(moving), len(moving)))
        for estimate, offsets, own in zip(estimates, ends, rises, strict=True):
            steps = offsets[:, None] * moves
            for first in range(1, len(moving)):
                estimate[first, :first] = (
                    self._rises(x + steps[first] + steps[:first], value) - own[first] - own[:first]
                )
            estimate /= np.outer(offsets, offsets)
        finite, hessian = np.isfinite(estimates), np.zeros((len(x), len(x)))
        hessian[np.ix_(moving, moving)] = np.where(finite, estimates, 0).sum(axis=0) / np.maximum(finite.sum(axis=0), 1)
        return hessian + hessian.T

    def _from_gradient(self, x: Array, value: float, moves: Array, lines: list[_Line]) -> Array | None:
        """None where the gradient has no value."""
        assert self._gradient is not None
        self._check_slopes(x, value, moves, lines)
        changes = np.zeros((len(x), len(x)))
        for place, (move, line) in enumerate(zip(moves.T, lines, strict=True)):
            if any(line.rises):
                one, other = line.pattern.offsets[:2]
                changes[place] = (self._gradient(x + one * move) - self._gradient(x + other * move)) / (one - other)
        hessian = changes @ moves
        for place, line in enumerate(lines):
            stated, measured = hessian[place, place], line.second_derivative
            allowed = 20 * (_MISMATCH * abs(measured) + line.roughness + self.noise(value))
            if line.smooth and line.pattern is _CENTRAL and abs(stated - measured) > allowed:
                size = moves[place, place] ** 2
                raise self._gradient.wrong(place, x, stated / size, measured / size, "curvature")
        return (hessian + hessian.T) / 2 if np.isfinite(hessian).all() else None

    def _check_slopes(self, x: Array, value: float, moves: Array, lines: list[_Line]) -> None:
        if self._gradient is None:
            return
        gradient = self._gradient(x)
        for place, (stated, line) in enumerate(zip((gradient @ moves).tolist(), lines, strict=True)):
            sizes = abs(line.slope) + sqrt(abs(line.second_derivative))
            if line.smooth and abs(stated - line.slope) > _MISMATCH * sizes + 20 * (line.roughness + self.noise(value)):
                measured = np.array([each.slope for each in lines]) @ inverse_root(moves)
                raise self._gradient.wrong(place, x, gradient[place], measured[place], "slope")

    def _rise(self, place: Array, value: float) -> float:
        return self._function(place) - value if self._holds(place) else inf

    def _rises(self, places: Array, value: float) -> Array:
        if self._is_open or self._holds(places):
            return np.asarray(np.fromiter(map(self._function, places), float, len(places)) - value)
        return np.array([self._rise(place, value) for place in places])

    def _holds(self, place: Array) -> bool:
        return self._is_open or not (np.count_nonzero(place < self._lower) or np.count_nonzero(place > self._upper))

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
        moved = axis.nonzero()[0]
        extent = max(map(abs, (x[moved] / axis[moved]).tolist()))
        least = 4 * EPSILON * extent
        for _ in range(_MOST_TRIES):
            step = max(step, least)
            if len(moved) == 1:  # a step whose every offset the parameter's own digits can hold
                resolution = 100 * ulp(extent + step)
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


def _first_steps(x: Array) -> Array:
    return 1e-4 * np.where(x == 0, 1, np.abs(x))


def _are_smooth(lines: list[_Line], among: BoolArray) -> bool:
    return all(line.smooth for line, is_among in zip(lines, among, strict=True) if is_among)


def _is_corner(line: _Line) -> bool:
    """Whether the objective rises on both sides, and on one of them no faster than x², though it is no parabola."""
    if line.pattern is not _CENTRAL or len(line.rises) < 4:
        return False
    near, far = line.rises[:2], line.rises[2:]
    return min(far) > 0 and (sum(far) < 3 * sum(near) or far[0] < 4 * near[0] or far[1] < 4 * near[1])


def _conjugate(hessian: Array, turning: BoolArray, coupled: float) -> Array | None:
    """The triangular change of axes that uncouples those `turning`, or None if they are hardly coupled."""
    turning = turning & (hessian.diagonal() > 0)
    if turning.sum() < 2:
        return None
    block = hessian[turning][:, turning]
    if Cholesky(block).least_pivot >= coupled:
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
