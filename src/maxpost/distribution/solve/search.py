"""One descent from one start: to a minimum, to a limit of the law, or towards an infimum."""

from math import inf
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.distribution.kernels.kernel import Kernel, Trouble
from maxpost.distribution.solve.chart import PAIRING, Chart, Objective
from maxpost.parametric.solution import Curvature, Likelihood, Local, Posterior
from maxpost.priors.penalty import Penalty
from maxpost.solvers.descent import TO_ROUNDING, Point, StalledError, minimise

COSTLY_ROWS = 20_000
_COSTLY_TOLERANCE = 1e-10
_FAR = 120.0
_MOST_EVALUATIONS = 300
_RESTART_BEYOND = 5.0


class Descent(NamedTuple):
    """Where a search ended. `held` are the parameters that were fixed, or have reached a limit or a kink."""

    x: Array
    value: float
    noise: float
    held: BoolArray
    trouble: Trouble
    chart: Chart | None = None


class Named(Likelihood):
    """A kernel in the parameters as named, which is where a prior has its kinks and bounds."""

    def __init__(self, kernel: Kernel, x: Array, held: BoolArray) -> None:
        self.kernel, self.names, self.held = kernel, kernel.names, held
        self.lower = np.where(held, x, [axis.lower for axis in kernel.axes])
        self.upper = np.where(held, x, [axis.upper for axis in kernel.axes])

    def at(self, x: Array) -> Local:
        value, gradient, hessian, noise = self.kernel.terms(x)

        def slopes() -> tuple[Array, Curvature]:
            g, h = (gradient @ PAIRING, PAIRING.T @ hessian @ PAIRING) if self.kernel.paired else (gradient, hessian)
            first, second = np.array([axis.slopes(at) for axis, at in zip(self.kernel.axes, x, strict=True)]).T
            named = (h - np.diag(g * second / first)) / first / first[:, None]
            still = self.held | (first == 0)
            return np.where(still, 0, -g / first), Curvature(np.where(still | still[:, None], 0, -named))

        return Local(-value, slopes, noise)


def descend(kernel: Kernel, penalty: Penalty, start: Array, held: BoolArray) -> Descent:
    """Minimise over the parameters that are not held. The likelihood must be smooth in them."""
    search = _by_name if not penalty.is_flat and _has_edges(kernel, penalty, held) else _on_chart
    x = np.array(
        [at if still else axis.inside(at) for axis, at, still in zip(kernel.axes, start.tolist(), held, strict=True)]
    )
    found = search(kernel, penalty, x, held)
    for place, axis in enumerate(kernel.axes):
        if not held[place] and found.trouble != "unbounded" and (limit := axis.limit(found.x[place])) is not None:
            x, pinned = found.x.copy(), found.held.copy()
            x[place], pinned[place] = limit, True
            at_limit = search(kernel, penalty, x, pinned)
            if -inf < at_limit.value <= found.value + found.noise + 1e-12 * min(kernel.data.n, 1):
                found = at_limit
    return found


def _has_edges(kernel: Kernel, penalty: Penalty, held: BoolArray) -> bool:
    return bool(penalty.rate[~held].any()) or any(
        law.support[0] > kernel.axes[place].lower or law.support[1] < kernel.axes[place].upper
        for places, law in penalty.laws()
        for place in places
        if not held[place]
    )


def _on_chart(kernel: Kernel, penalty: Penalty, start: Array, held: BoolArray, restarts: int = 1) -> Descent:
    chart, stalled = Chart(kernel, penalty, start, ~held), False
    v: Array = np.zeros(chart.size)
    tolerance = kernel.tolerance or (_COSTLY_TOLERANCE if kernel.rows > COSTLY_ROWS else TO_ROUNDING)

    def point(v: Array) -> Point:
        if chart.evaluations > 1:
            lost = chart.evaluations > _MOST_EVALUATIONS or kernel.hopeless(chart.accepted_x, held)
            if lost or max(map(abs, chart.accepted_v.tolist())) > _FAR:
                raise StalledError("The search has left the data far behind.", chart.accepted_v)
        return chart.point(v)

    if chart.size:
        try:
            v = minimise(point, v, tolerance=tolerance).x
        except StalledError as stall:
            v, stalled = v if stall.x is None else stall.x, True
    here, travel = chart.at(v), max(map(abs, v.tolist()), default=0.0)
    if here.value == inf:
        return Descent(here.x, inf, 0.0, held, "stalled")
    trouble = _trouble(chart, here, travel, stalled) if travel or stalled else ""
    if trouble in ("", "stalled") and travel > _RESTART_BEYOND and restarts:
        return _on_chart(kernel, penalty, here.x, held, restarts - 1)  # far from its origin, a chart is coarse
    return Descent(here.x, here.value, here.noise + here.grain, held, trouble, None if travel else chart)


def _trouble(chart: Chart, end: Objective, travel: float, stalled: bool) -> Trouble:
    kernel, data = chart.kernel, chart.kernel.data
    if travel > 1 and end.grain > (data.exact or data).n / 4:
        return "unbounded"  # the law has shrunk to the last digit of its location
    if travel > _FAR:
        return "unbounded" if np.abs(end.gradient).max() > 1e-3 * min(data.n, 1) else "endless"
    sizes = [end.x[place] for place in chart.places if kernel.axes[place].lower == 0]
    if stalled and not all(1e-290 < size < 1e290 for size in sizes):
        return "endless"
    return kernel.hopeless(end.x, ~chart.free) or ("stalled" if stalled else "")


def _by_name(kernel: Kernel, penalty: Penalty, start: Array, held: BoolArray) -> Descent:
    objective, trouble = Posterior(Named(kernel, start, held), penalty), ""
    try:
        x = objective.descend(start)
    except StalledError as stall:
        x, trouble = objective.settled(start if stall.x is None else stall.x), "stalled"
    held, local = held | objective.on_bound(x) | objective.on_kink(x), objective.at(x)
    if local.value == -inf:
        return Descent(x, -inf, 0.0, held, "unbounded")
    found = Descent(x, local.value if local.value < inf else inf, local.noise, held, trouble)  # type: ignore[arg-type]
    if trouble and found.value < inf:
        # Away from kinks and bounds, the working coordinates can finish the job, or tell why nothing can.
        further = _on_chart(kernel, penalty, x, held)
        if further.trouble != "stalled":
            return further
    return found
