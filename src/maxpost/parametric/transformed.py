"""A likelihood whose derivatives are known in working coordinates, and Newton's method in those."""

from abc import abstractmethod
from collections.abc import Sequence
from math import inf, isfinite

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.parametric.axes import Axis
from maxpost.parametric.chart import PAIRING, SecondOrder, WorkingChart
from maxpost.parametric.likelihood import Descent, ParametricLikelihood, ParametricPosterior, Trouble
from maxpost.solvers.dense import downhill_step
from maxpost.solvers.descent import Point, StalledError, Step, minimise
from maxpost.solvers.local import Derivatives, LocalCurvature, LocalModel

# In working coordinates: the longest step, where a chart has grown coarse, and where the data are far behind.
_LONGEST_STEP, _RESTART_BEYOND, _FAR = 4.0, 5.0, 120.0
_MOST_EVALUATIONS = 300
# An optimum is probed if it lies this far from the start, or has so large an error.
_SUSPECT_TRAVEL, _SUSPECT_ERROR, _SUSPECT_ERROR_OF_ONE_ROW = 2.5, 10.0, 300.0


class TransformedLikelihood(ParametricLikelihood):
    """Subclasses call `set_axes`, and give `allows` and `_terms`.

    Attributes:
        axes: The working coordinate t of each parameter.
        paired: Whether the derivatives are in (t₀, t₁ − t₀) instead. The parameters of a gamma or beta law
            grow together, and their own Hessian would lose that direction to rounding.
        n: The number of observations.
        n_exact: Those of them that have a density, or `n` if none has.
    """

    axes: tuple[Axis, ...]
    paired = False

    def __init__(self, names: tuple[str, ...], n: float, n_exact: float) -> None:
        self.names, self.n, self.n_exact, self.nat = names, n, n_exact, min(n, 1)
        self._last: tuple[bytes, SecondOrder] | None = None

    def set_axes(self, *axes: Axis) -> None:
        self.axes = axes
        self.lower, self.upper = np.array([axis.lower for axis in axes]), np.array([axis.upper for axis in axes])

    @abstractmethod
    def allows(self, values: Sequence[float]) -> bool:
        """Whether the likelihood can be computed there."""

    @abstractmethod
    def _terms(self, x: list[float]) -> SecondOrder: ...

    def hopeless(self, x: Array, held: BoolArray) -> Trouble:
        """Why a search that has come here can stop, if it can."""
        return ""

    def expected_information(self, x: Array) -> Array | None:
        """What stands in for the negative Hessian, where that says nothing of the uncertainty."""
        return None

    def terms(self, x: Array) -> SecondOrder:
        """The log-likelihood, which is −inf where the parameters are not valid. The last place is remembered."""
        last, key = self._last, x.tobytes()
        if last is None or last[0] != key:
            values = x.tolist()
            found = self._terms(values) if self.allows(values) else None
            if found is None or not isfinite(found.value):
                found = SecondOrder(-inf, np.zeros(len(x)), np.zeros((len(x), len(x))), 0.0)
            last = self._last = key, found
        return last[1]

    def at(self, x: Array) -> LocalModel:
        value, gradient, hessian, noise = self.terms(x)

        def derivatives() -> Derivatives:
            g, h = (gradient @ PAIRING, PAIRING.T @ hessian @ PAIRING) if self.paired else (gradient, hessian)
            first, second = np.array([axis.derivatives(at) for axis, at in zip(self.axes, x, strict=True)]).T
            named, at_end = (h - np.diag(g * second / first)) / first / first[:, None], first == 0
            return np.where(at_end, 0, -g / first), LocalCurvature(np.where(at_end | at_end[:, None], 0, -named))

        return LocalModel(-value, derivatives, noise)

    def chart(self, objective: ParametricPosterior, x: Array, free: BoolArray) -> WorkingChart:
        return WorkingChart(self, objective, x, free)

    def travel(self, start: Array, end: Array) -> list[float]:
        """The change in each working coordinate; 0 for a parameter at an end of its axis."""
        return [
            axis.place(to) - axis.place(at) if axis.lower < min(at, to) <= max(at, to) < axis.upper else 0.0
            for axis, at, to in zip(self.axes, start.tolist(), end.tolist(), strict=True)
        ]

    def is_regular(self, objective: ParametricPosterior, start: Array, found: Descent, root: Array) -> bool:
        error = float(np.abs(root).max(initial=0))
        if error * self.nat**0.5 > _SUSPECT_ERROR or error * self.n**0.5 > _SUSPECT_ERROR_OF_ONE_ROW:
            return False
        return bool(found.chart) or max(map(abs, self.travel(start, found.x))) < _SUSPECT_TRAVEL

    def search(self, objective: ParametricPosterior, start: Array) -> Descent:
        """To a minimum, to the end of an axis, or towards an infimum. The likelihood must be smooth."""
        method = self._by_name if self._meets_edges(objective) else self._on_chart
        entries = zip(self.axes, start.tolist(), objective.fixed.tolist(), strict=True)
        start = np.array([fixed if fixed == fixed else axis.inside(at) for axis, at, fixed in entries])
        found = method(objective, start)
        for place, axis in enumerate(self.axes):
            if objective.held[place] or found.trouble == "unbounded" or (limit := axis.limit(found.x[place])) is None:
                continue
            x, held = found.x.copy(), found.held.copy()
            x[place], held[place] = limit, True
            at_limit = method(objective.holding(held, x[held]), x)
            if -inf < at_limit.value <= found.value + found.noise + 1e-12 * self.nat:
                found = at_limit
        return found

    def _meets_edges(self, objective: ParametricPosterior) -> bool:
        """Whether the prior has kinks or bounds, which lie in the parameters as named."""
        if objective.penalty.is_flat:
            return False
        lower, upper, rate, _ = objective.constraints
        return bool((((rate > 0) | (lower > self.lower) | (upper < self.upper)) & ~objective.held).any())

    def _by_name(self, objective: ParametricPosterior, start: Array) -> Descent:
        found = super().search(objective, start)
        if found.value == -inf:
            return found._replace(trouble="unbounded")
        if found.trouble and found.value < inf:
            # Away from kinks and bounds, the working coordinates can finish the job, or tell why nothing can.
            further = self._on_chart(objective.holding(found.held, found.x[found.held]), found.x)
            if further.trouble != "stalled":
                return further
        return found

    def _on_chart(self, objective: ParametricPosterior, start: Array, is_restarted: bool = False) -> Descent:
        chart, held, stalled = self.chart(objective, start, ~objective.held), objective.held, False
        v: Array = np.zeros(chart.size)
        accepted_v, accepted_x = v, start

        def point(v: Array) -> Point:
            if chart.evaluations > 1:
                lost = chart.evaluations > _MOST_EVALUATIONS or self.hopeless(accepted_x, held)
                if lost or max(map(abs, accepted_v.tolist())) > _FAR:
                    raise StalledError("The search has left the data far behind.", accepted_v)
            x, here, resolution = chart.evaluated(v)

            def step() -> Step:
                nonlocal accepted_v, accepted_x
                accepted_v, accepted_x = v, x
                direction, gap = _limited_step(here.gradient, here.hessian)
                return Step(direction, gap / self.nat)

            return Point(here.value / self.nat, step, (here.noise + resolution) / self.nat)

        if chart.size:
            try:
                v = minimise(point, v, tolerance=self.tolerance).x
            except StalledError as stall:
                v, stalled = v if stall.x is None else stall.x, True
        (x, end, resolution), travel = chart.evaluated(v), max(map(abs, v.tolist()), default=0.0)
        if end.value == inf:
            return Descent(x, inf, 0.0, held, "stalled")
        trouble: Trouble = ""
        if travel > 1 and resolution > self.n_exact / 4:
            trouble = "unbounded"  # the law has shrunk to the last digit of its location
        elif travel > _FAR:
            trouble = "unbounded" if np.abs(end.gradient).max() > 1e-3 * self.nat else "endless"
        elif stalled and not all(1e-290 < size < 1e290 for size in x[~held & (self.lower == 0)]):
            trouble = "endless"
        elif travel or stalled:
            trouble = self.hopeless(x, held) or ("stalled" if stalled else "")
        if trouble in ("", "stalled") and travel > _RESTART_BEYOND and not is_restarted:
            return self._on_chart(objective, x, True)
        return Descent(x, end.value, end.noise + resolution, held, trouble, chart=None if travel else chart)


def _limited_step(gradient: Array, hessian: Array) -> Step:
    """Newton's step, damped and then cut to the longest."""
    step = downhill_step(gradient, hessian)
    if not max(map(abs, step.direction.tolist())) > _LONGEST_STEP:
        return step
    direction, gap = downhill_step(gradient, hessian + np.diag(np.abs(gradient) / _LONGEST_STEP))
    share = min(_LONGEST_STEP / np.abs(direction).max(), 1)
    return Step(share * direction, share * gap)
