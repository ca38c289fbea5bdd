"""What the kernels share whose laws have a support that moves: a search must begin with the data inside it."""

from abc import abstractmethod
from dataclasses import dataclass
from math import exp, inf, log

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.distribution.data.existence import common_range
from maxpost.distribution.data.observations import Observations
from maxpost.distribution.kernels.kernel import Kernel
from maxpost.laws.base import LawKind
from maxpost.parametric.axes import Axis
from maxpost.parametric.likelihood import Descent, ParametricPosterior

_LARGEST_LOG = 700.0


@dataclass(frozen=True)
class RangeAxis(Axis):
    """t = log(value − lower) − log(upper − value), without the term of an end that is infinite.

    The law exists at the ends in `reached`, which are tried from within `near` of them.
    """

    lower: float
    upper: float = inf
    reached: tuple[float, ...] = ()
    near: float = 1e-3

    def place(self, value: float) -> float:
        below, above = self._gaps(value)
        return log(below) - log(above)

    def moved(self, value: float, step: float) -> float:
        if not step:
            return value
        (below, above), growth = self._gaps(value), exp(min(max(step, -_LARGEST_LOG), _LARGEST_LOG))
        if self.lower == -inf:
            return self.upper - above / growth
        share = 1 if self.upper == inf else (below + above) / (above + below * growth)
        return self.lower + below * growth * share

    def derivatives(self, value: float) -> tuple[float, float]:
        below, above = self._gaps(value)
        if self.lower == -inf or self.upper == inf:
            return below * above, below if self.upper == inf else -above
        first = below * above / (below + above)
        return first, first * (above - below) / (below + above)

    def log_reference(self, value: float) -> float:
        return log(self.derivatives(value)[0])

    def limit(self, value: float) -> float | None:
        return next((end for end in self.reached if abs(value - end) < self.near), None)

    def inside(self, value: float) -> float:
        if self.lower < value < self.upper and self.limit(value) is None:
            return value
        return self.lower + 30 * self.near if value - self.lower < self.upper - value else self.upper - 30 * self.near

    def _gaps(self, value: float) -> tuple[float, float]:
        return value - self.lower if self.lower > -inf else 1.0, self.upper - value if self.upper < inf else 1.0


class MovingKernel(Kernel):
    """The support must reach down to `least` and up to `greatest`."""

    def __init__(self, law: LawKind, data: Observations) -> None:
        super().__init__(law, data)
        self.greatest, self.least = common_range(data)
        self.rough = data.rough().merged()
        lower, self.centre, upper = self.rough.quantiles([0.25, 0.5, 0.75])
        self.spread = upper - lower or self.rough.greatest - self.rough.least or abs(self.centre) or 1.0

    @abstractmethod
    def feasible(self, x: Array, held: BoolArray) -> Array:
        """A place near `x` whose support holds the data, with room to spare, if the `held` parameters allow one."""

    def search(self, objective: ParametricPosterior, start: Array) -> Descent:
        held = objective.held
        entries = zip(self.axes, start.tolist(), objective.fixed.tolist(), strict=True)
        start = np.array([fixed if fixed == fixed else axis.inside(at) for axis, at, fixed in entries])
        return super().search(objective, start if self.terms(start).value > -inf else self.feasible(start, held))

    def enclosing(
        self, loc: float, scale: float, free: tuple[bool, bool], ends: tuple[float, float]
    ) -> tuple[float, float]:
        """A location and a scale at which the standardised data lie within `ends`. Those that are `free` may move."""
        (low, high), least, greatest = ends, self.least, self.greatest
        if free[1] and not free[0]:
            # Each end asks for a scale above or below some value.
            asked = [
                ((value - loc) / end, side * end > 0)
                for value, end, side in ((least, low, -1), (greatest, high, 1))
                if 0 < abs(end) < inf
            ]
            scale = max([scale, *(size for size, is_floor in asked if is_floor)])
            scale = min([scale, *(size for size, is_floor in asked if not is_floor and size > 0)])
        elif free[1] and greatest > least:
            scale = max(scale, (greatest - least) / (high - low))
        if free[0]:
            loc = min(max(loc, greatest - scale * high), least - scale * low)
        return loc, scale
