"""Newton's method in a kernel's working coordinates, around one place."""

from math import inf
from typing import NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.distribution.kernels.kernel import Kernel
from maxpost.priors.penalty import Penalty
from maxpost.solvers.dense import downhill_step
from maxpost.solvers.descent import Point, Step

PAIRING = np.array([[1.0, 0.0], [-1.0, 1.0]])
"""From t to the coordinates of a paired kernel."""

_UNPAIRING = np.abs(PAIRING)
_LONGEST_STEP = 4.0


class Objective(NamedTuple):
    """Negative log-likelihood + penalty. `grain` is how much it changes with a parameter's last digit."""

    x: Array
    value: float
    gradient: Array
    hessian: Array
    noise: float
    grain: float


class Chart:
    """Coordinates v of the `free` parameters, which are 0 at `origin`. `to_axes @ v` is the change in t."""

    def __init__(self, kernel: Kernel, penalty: Penalty, origin: Array, free: BoolArray) -> None:
        self.kernel, self.penalty, self.origin, self.free = kernel, penalty, origin, free
        self.places = free.nonzero()[0].tolist()
        self.size = len(self.places)
        self._to_kernel: Array | None = None
        self.to_axes = np.eye(len(origin))
        if self.size < len(origin):
            self.to_axes = self.to_axes[:, free]
            self._to_kernel = PAIRING[:, free] if kernel.paired else self.to_axes
        elif kernel.paired:
            self.to_axes = _UNPAIRING
        # So that tolerances in nats suit weights that add up to very little.
        self._magnified = 1 / min(kernel.data.n, 1)
        self.evaluations, self.accepted_x = 0, origin
        self.accepted_v: Array = np.zeros(self.size)
        self._last: tuple[bytes, Objective] | None = None

    @property
    def from_axes(self) -> Array:
        """From a change in the free parameters' t to v."""
        return PAIRING if self.to_axes is _UNPAIRING else self.to_axes[self.free]

    def at(self, v: Array) -> Objective:
        key = v.tobytes()
        if self._last is None or self._last[0] != key:
            self._last = key, self._evaluate(v)
            self.evaluations += 1
        return self._last[1]

    def point(self, v: Array) -> Point:
        here = self.at(v)
        gradient, hessian, factor = here.gradient, here.hessian, self._magnified

        def step() -> Step:
            self.accepted_v, self.accepted_x = v, here.x
            direction, gap = downhill_step(gradient, hessian)
            if max(map(abs, direction.tolist())) > _LONGEST_STEP:
                direction, gap = downhill_step(gradient, hessian + np.diag(np.abs(gradient) / _LONGEST_STEP))
                share = min(_LONGEST_STEP / np.abs(direction).max(), 1)
                direction, gap = share * direction, share * gap
            return Step(direction, factor * gap)

        return Point(factor * here.value, step, factor * (here.noise + here.grain))

    def stretches(self, x: Array) -> Array:
        """The derivatives of the parameters in v."""
        slopes = [axis.slopes(value)[0] for axis, value in zip(self.kernel.axes, x.tolist(), strict=True)]
        stretches: Array = np.array(slopes)[:, None] * self.to_axes
        return stretches

    def curvature(self) -> Array:
        """The inverse covariance of v, if the origin is an optimum."""
        expected = self.kernel.expected_information(self.origin)
        if expected is None:
            return self.at(np.zeros(self.size)).hessian
        stretches = self.stretches(self.origin)
        total: Array = self.to_axes.T @ expected @ self.to_axes
        return total if self.penalty.is_flat else total + stretches.T @ self.penalty.hessian(self.origin) @ stretches

    def _evaluate(self, v: Array) -> Objective:
        axes, values, steps = self.kernel.axes, self.origin.tolist(), (self.to_axes @ v).tolist()
        sides = [1.0] * self.size
        try:
            for number, place in enumerate(self.places):
                if steps[place]:
                    sides[number] = axes[place].side(values[place], steps[place])
                    values[place] = axes[place].moved(values[place], steps[place])
        except OverflowError:
            values[place] = inf
        x = np.array(values)
        terms = self.kernel.terms(x)
        value, gradient, hessian = -terms.value, -terms.gradient, -terms.hessian
        if (to_kernel := self._to_kernel) is not None:
            # A held parameter may be at a limit, where its own derivatives are not numbers.
            used = to_kernel.any(axis=1)
            gradient, hessian, to_kernel = gradient[used], hessian[used][:, used], to_kernel[used]
            gradient, hessian = gradient @ to_kernel, to_kernel.T @ hessian @ to_kernel
        if value == inf:
            return Objective(x, inf, gradient, hessian, 0.0, 0.0)
        if not self.penalty.is_flat:
            value, gradient, hessian = self._penalised(x, value, gradient, hessian)
        grain = 0.0
        for number, place in enumerate(self.places):
            slope = axes[place].slopes(values[place])[0]
            digit = EPSILON * abs(values[place] / slope) if slope else 0.0
            grain += digit * (abs(gradient[number]) + digit * abs(hessian[number, number]))
        if -1 in sides:
            gradient, hessian = gradient * sides, hessian * np.outer(sides, sides)
        return Objective(x, value, gradient, hessian, terms.noise, grain)

    def _penalised(self, x: Array, value: float, gradient: Array, hessian: Array) -> tuple[float, Array, Array]:
        penalty, free, basis = self.penalty, self.free, self.to_axes[self.free]
        added, pull, addition = penalty.smooth(x)
        if penalty.has_kinks:
            added, pull = added + penalty.kinks(x), pull + penalty.rate * np.sign(x - penalty.centre)
        slopes = [self.kernel.axes[place].slopes(float(x[place])) for place in self.places]
        first, second = np.array(slopes).reshape(-1, 2).T
        own = addition.to_dense()[free][:, free] * np.outer(first, first) + np.diag(pull[free] * second)
        hessian = hessian + basis.T @ own @ basis
        total = value + added
        return total if total == total else inf, gradient + (pull[free] * first) @ basis, hessian
