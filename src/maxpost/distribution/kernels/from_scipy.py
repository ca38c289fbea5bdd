"""The kernel of any SciPy law, whose parameters are its shapes, a location and a scale.

Each row's log-density is differenced in its standardised value, with a step that suits its distance from the ends
of the support. The chain rule then gives the derivatives in the location and the scale.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import combinations, product
from math import inf, isfinite, log
from typing import Any, Self

import numpy as np
from scipy.special import expit

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.blocks import sum_blocks
from maxpost.distribution.data.observations import Group, Observations
from maxpost.distribution.data.sums import weighted_sum
from maxpost.distribution.kernels.moving import MovingKernel, RangeAxis
from maxpost.distribution.kernels.standardised import point_sums, standardise
from maxpost.errors import InputError, NoEstimateError
from maxpost.laws.base import Domain
from maxpost.laws.from_scipy import STEP, ScipyKind
from maxpost.laws.special import LOG_TWO
from maxpost.laws.tails import log_between
from maxpost.parametric.axes import Axis, LogAxis, SinhAxis
from maxpost.parametric.chart import SecondOrder
from maxpost.parametric.likelihood import Descent, Failure, Mode, ParametricPosterior, Trouble
from maxpost.priors.penalty import Penalty
from maxpost.solvers.dense import Cholesky, downhill_step, triangle
from maxpost.solvers.descent import StalledError
from maxpost.solvers.simplex import simplex_minimum

# The laws whose density has a corner, and no curvature to speak of beside it.
_CORNERED = ("laplace", "laplace_asymmetric", "loglaplace", "triang", "trapezoid")
# Those with a notch at the centre. Of the widest gaps near the middle, a few of the likeliest are searched.
_NOTCHED, _MOST_GAPS, _GAPS_SEARCHED = ("dgamma", "dweibull"), 100, 6
# Trial values of a shape's working coordinate, by how many shapes are free. None gives a special case, as 1 or 2 can.
_TRIALS = ((), (0.47, -0.36, 1.2, -1.1, 2.1, -2.1, 3.2), (0.47, -0.51, 1.5, -1.4), (0.47, -0.51, 1.5), (0.47, -0.51))
_MOST_STARTS, _RIVAL_NATS, _SCORED_ROWS = 3, 25.0, 100
_QUARTILES = np.array([0.2, 0.5, 0.8])
_GRID = np.linspace(-1, 1, 101)
# Weights of a logarithmic barrier at an abrupt end. The first also gives the limits, and is from simulation.
_BARRIERS = (0.25, 1e-2, 1e-4)
# A parameter whose error shrinks by this much from the first barrier to the last is set by an end.
_PINNED = 0.1
_COST_OF_A_ROW = 10

Ends = tuple[float, float]


def _axis(domain: Domain) -> Axis:
    if domain.lower == -inf and domain.upper == inf:
        return SinhAxis(0.0, 1.0)
    return LogAxis() if domain[:2] == (0, inf) and not domain.limits else RangeAxis(*domain[:2], domain.limits)


def _differences(function: Callable[[Array], Array], steps: Array) -> tuple[Array, Array, Array]:
    """The value, gradient and Hessian at 0, of a function with several results. Those lie along the last axis."""
    size, moves = len(steps), np.diag(steps)
    here = function(np.zeros(size))
    gradient, hessian = np.zeros((size, len(here))), np.zeros((size, size, len(here)))
    for place in (moving := np.flatnonzero(steps).tolist()):
        ahead, behind = function(moves[place]), function(-moves[place])
        gradient[place], hessian[place, place] = (ahead - behind) / (2 * steps[place]), ahead - 2 * here + behind
    for one, other in combinations(moving, 2):
        both = function(moves[one] + moves[other]) - 2 * here + function(-moves[one] - moves[other])
        hessian[one, other] = hessian[other, one] = (both - hessian[one, one] - hessian[other, other]) / 2
    lengths = np.where(steps > 0, steps, 1)
    return here, gradient, hessian / np.outer(lengths, lengths)[:, :, None]


class ScipyKernel(MovingKernel):
    """Where the density ends abruptly, as the exponential's does, the optimum has that end on a value.

    It is then approached along the central path of a barrier (Fiacco and McCormick 1968).

    Attributes:
        abrupt: Whether the density is finite and above 0 at the lower end of the support, and at the upper.
        barrier: The weight of log(the distance from each such end to the data), which joins the log-likelihood.
    """

    law: ScipyKind
    position, barrier = -2, 0.0
    tolerance = 1e-10

    def __init__(self, law: ScipyKind, data: Observations) -> None:
        super().__init__(law, data)
        self.distribution, self.count = law.distribution, len(law.domains) - 2
        self.location = SinhAxis(self.centre, 3 * self.spread)
        self.set_axes(*map(_axis, list(law.domains.values())[:-2]), self.location, LogAxis())
        self.intervals = [group.merged() for group in data.intervals]
        self.rows = _COST_OF_A_ROW * (2 * sum(map(len, self.intervals)) + len(data.exact or ()))
        self.cornered = law.source in _CORNERED and data.exact is not None
        self.has_reference = not self.count
        self.abrupt, self._varies = (False, False), np.ones(self.count, bool)

    def support(self, shapes: Sequence[float]) -> Ends:
        lower, upper = self.distribution._get_support(*map(np.float64, shapes))
        return float(lower), float(upper)

    def logpdf(self, z: Array, shapes: Sequence[float]) -> Array:
        """SciPy's formula itself, which a subclass must give. The public method spends longer on its arguments."""
        flat = z.ravel()
        return np.broadcast_to(self.distribution._logpdf(flat, *map(np.float64, shapes)), flat.shape).reshape(z.shape)

    def allows(self, values: Sequence[float]) -> bool:
        return super().allows(values) and bool(self.distribution._argcheck(*map(np.float64, values[:-2])))

    def starts(self, known: Array) -> list[Array]:
        """The best of a grid of shapes, each with the location and scale that match three quantiles."""
        held, rows = known == known, self.rough
        if len(rows) > _SCORED_ROWS:
            values = rows.quantiles(((np.arange(_SCORED_ROWS) + 0.5) / _SCORED_ROWS).tolist())
            rows = Group("exact", np.array(values), np.full(_SCORED_ROWS, rows.n / _SCORED_ROWS))
        low, middle, high = self.rough.quantiles(_QUARTILES.tolist())
        scored = []
        for shapes in self._trial_shapes(known):
            z = self._quantiles(shapes)
            scale = known[-1] if held[-1] else (high - low or self.spread) / (z[2] - z[0])
            if held[-2] and not held[-1] and 0 < (away := (middle - known[-2]) / z[1]) < inf and z[0] * z[2] > 0:
                scale = away
            x = self._enclosed(np.array([*shapes, known[-2] if held[-2] else middle - scale * z[1], scale]), held)
            if self._holds_data(x):
                z = standardise(rows.values, x[-2], x[-1])
                logpdf = self.logpdf(np.clip(z, *self.support(shapes)) if self.intervals else z, shapes)
                value = weighted_sum(np.nan_to_num(logpdf, nan=-700, neginf=-700), rows.weights) / rows.n - log(x[-1])
                scored.append((-value * min(self.n, _SCORED_ROWS), x))
        if not scored:
            raise InputError(
                f"No {self.law.name} law was found that could have given every value. Check that the fixed values "
                "leave all of them inside its support, and that SciPy allows those values."
            )
        scored.sort(key=lambda pair: pair[0])
        return [x for loss, x in scored[:_MOST_STARTS] if loss < scored[0][0] + _RIVAL_NATS]

    def _trial_shapes(self, known: Array) -> list[list[float]]:
        trials = _TRIALS[min(np.isnan(known[:-2]).sum(), len(_TRIALS) - 1)]
        choices = []
        for axis, value in zip(self.axes, known[:-2].tolist(), strict=False):
            origin = (
                min(max(0.0, axis.lower + 1), axis.upper - 1)
                if axis.upper - axis.lower == inf
                else (axis.lower + axis.upper) / 2
            )
            choices.append([value] if value == value else [axis.moved(origin, step) for step in trials])
        return [list(shapes) for shapes in product(*choices) if self.allows([*shapes, 0.0, 1.0])]

    def _quantiles(self, shapes: Sequence[float]) -> Array:
        """Rough ones, from the density on a grid and then on a finer one. SciPy's own can take seconds."""
        (lower, upper), t = self.support(shapes), 14 * _GRID
        for _ in range(2):
            if isfinite(upper - lower):
                z = lower + (upper - lower) * expit(t)
            else:
                z = lower + np.exp(t) if lower > -inf else upper - np.exp(-t) if upper < inf else np.sinh(t)
            logpdf = np.nan_to_num(self.logpdf((z[1:] + z[:-1]) / 2, shapes), nan=-1e300)
            mass = np.append(0, np.cumsum(np.exp(logpdf - logpdf.max()) * np.diff(z)))
            first, last = np.interp([1e-3, 1 - 1e-3], mass / mass[-1], t)
            t = (first + last) / 2 + ((last - first) / 2 + t[1] - t[0]) * _GRID
        return np.asarray(np.interp(_QUARTILES, mass / mass[-1], z))

    def _enclosed(self, x: Array, held: BoolArray) -> Array:
        """With the ends of the support about as far from the data as the values are from each other."""
        lower, upper = self.support(x[:-2].tolist())
        margin = min(self.spread / x[-1], (upper - lower) / 2) / (2 + self.n**0.5)
        ends = lower + margin, upper - margin
        if held[-2]:  # the scale cannot bring an end at 0 any nearer
            ends = (ends[0] if lower else -inf), (ends[1] if upper else inf)
        return np.array([*x[:-2], *self.enclosing(x[-2], x[-1], (not held[-2], not held[-1]), ends)])

    def feasible(self, x: Array, held: BoolArray) -> Array:
        if self.allows(x.tolist()) and self._holds_data(enclosed := self._enclosed(x, held)):
            return enclosed
        try:
            return self.starts(np.where(held, x, np.nan))[0]
        except InputError:
            return x

    def _slacks(self, x: Any) -> Ends:
        """From each end of the support to the data, in units of the scale."""
        (lower, upper), loc, scale = self.support(x[:-2]), x[-2], x[-1]
        return (self.least - loc) / scale - lower, upper - (self.greatest - loc) / scale

    def _holds_data(self, x: Array) -> bool:
        return self.allows(x.tolist()) and min(self._slacks(x)) >= 0

    def _powers(self, shapes: Sequence[float]) -> Array:
        """The density goes as these powers of the distance from each end. NaN where there is no end."""
        ends = np.array(self.support(shapes))
        if not (finite := np.isfinite(ends)).any():
            return np.full(2, np.nan)
        inward = np.array([1.0, -1.0])[finite] * np.maximum(np.abs(ends[finite]), 1)
        near, far = self.logpdf(ends[finite] + np.outer([1e-11, 1e-8], inward), shapes)
        ends[finite], ends[~finite] = (far - near) / log(1e3), np.nan
        return ends

    def mode(self, penalty: Penalty, fixed: Array) -> Mode:
        if self.barrier:
            return super().mode(penalty, fixed)
        self._varies, held = np.isnan(fixed[:-2]), fixed == fixed
        if self.law.source == "vonmises" and not held[-1]:
            raise InputError("The scale of a law of angles is known. For radians, pass fixed={'scale': 1}.")
        if self.data.exact is not None and (trials := self._trial_shapes(fixed)):
            is_level = np.abs([self._powers(shapes) for shapes in (trials[0], trials[-1])]).max(axis=0) < 1e-4
            self.abrupt = tuple((is_level & self._movable(trials[0], held)).tolist())
        if not any(self.abrupt):
            return super().mode(penalty, fixed)
        first = self.softened().mode(penalty, fixed)
        objective = ParametricPosterior(self, penalty, fixed)
        found, root = self._sharpened(objective, first.x, ~first.free)
        errors = np.hypot.reduce(root, axis=1, initial=0)
        free = first.free.copy()
        free[first.free] = errors > _PINNED * np.hypot.reduce(first.root, axis=1, initial=0)
        kept = root[free[first.free]]
        square = triangle(kept.T).T if len(kept) else np.zeros((0, 0))
        return Mode(found.x, found.value, self.terms(found.x).value, free, square)

    def _movable(self, shapes: list[float], held: BoolArray) -> BoolArray:
        """Which ends of the support the parameters that are not `held` can move."""
        ends = np.array(self.support(shapes))
        others = self.support(
            [axis.moved(value, STEP * (not fixed)) for axis, value, fixed in zip(self.axes, shapes, held, strict=False)]
        )
        movable: BoolArray = np.isfinite(ends) & (~held[-2] | (~held[-1] & (ends != 0)) | (ends != others))
        return movable

    def softened(self, barrier: float = _BARRIERS[0]) -> Self:
        if not any(self.abrupt):
            return self
        soft = copy(self)
        soft.barrier, soft._last = barrier * self.nat, None
        return soft

    def warm_start(self, objective: ParametricPosterior, starts: Sequence[Array]) -> Array | None:
        return None if any(self.abrupt) else super().warm_start(objective, starts)

    def retries(self, objective: ParametricPosterior, start: Array, best: Callable[[], Mode | None]) -> Iterator[Array]:
        """A density that is 0 at its centre gives the likelihood a peak between every two neighbouring values."""
        yield from super().retries(objective, start, best)
        if self.law.source not in _NOTCHED or objective.held[-2] or self.data.exact is None:
            return
        values = np.unique(self.data.exact.values)
        gaps = np.argsort(-np.diff(values) / (1 + ((values[1:] - self.centre) / self.spread) ** 4))[:_MOST_GAPS]
        for _ in range(2):  # the second time with the shape and the scale of a better peak
            x = start if (mode := best()) is None else mode.x
            places = [np.array([*x[:-2], loc, x[-1]]) for loc in (values[gaps] + values[gaps + 1]) / 2]
            yield from sorted(places, key=self._value, reverse=True)[:_GAPS_SEARCHED]

    def search(self, objective: ParametricPosterior, start: Array) -> Descent:
        if any(self.abrupt) and not self.barrier:
            soft = self.softened()
            found = soft.search(objective.of(soft), start)
            return found if found.trouble else self._sharpened(objective, found.x, found.held)[0]
        found = super().search(objective, start)
        if self.cornered and found.trouble in ("", "stalled") and found.value < inf and not found.held.all():
            return self._onto_corner(objective, found)
        return found

    def _sharpened(self, objective: ParametricPosterior, x: Array, held: BoolArray) -> tuple[Descent, Array]:
        """From the optimum under the first barrier to that under none. Also the root of its covariance."""
        objective = objective.holding(held, x[held])
        for weight, following in zip(_BARRIERS, (*_BARRIERS[1:], 0.0), strict=True):
            soft = self.softened(weight)
            if weight != _BARRIERS[0]:
                x = soft.search(objective.of(soft), x).x
            chart = soft.chart(objective.of(soft), x, ~held)
            hessian, pull = chart.curvature().hessian, soft._barrier(x.tolist()).gradient @ chart.to_axes
            # Along the path, the distance from an end shrinks as the weight does.
            move = downhill_step((1 - following / weight) * pull, hessian).direction if chart.size else pull
            ahead = self._inside(chart.moved(move), x)
            x = (
                ahead
                if (not following and objective.at(ahead).value < objective.at(x).value)
                or (following and soft.terms(ahead).value > -inf)
                else x
            )
        factor = Cholesky(hessian)
        root = chart.jacobian[~held] @ (factor.inverse_root() if factor.least_pivot else np.nan * hessian)
        value, _, noise = objective.at(x)
        return Descent(x, value, noise, held), root

    def _inside(self, x: Array, inner: Array) -> Array:
        """The first place on the way back to `inner` that holds the data, by SciPy's arithmetic too."""
        for share in (0, *np.geomspace(1e-9, 1, 28).tolist()):
            if self._holds_data(tried := x + share * (inner - x)) and self.terms(tried).value > -inf:
                return np.asarray(tried)
        return inner

    def _onto_corner(self, objective: ParametricPosterior, found: Descent) -> Descent:
        chart = self.chart(objective, found.x, ~found.held)

        def value(move: Array) -> float:
            steps = zip(self.axes, found.x.tolist(), (chart.to_axes @ move).tolist(), strict=True)
            x = np.array([axis.moved(at, step) for axis, at, step in steps])
            total = objective.penalty.value(x) - self._value(x)
            return total if total == total else inf

        axes = np.nan_to_num(chart.root[~found.held], nan=0.1)
        try:
            move = simplex_minimum(value, np.zeros(chart.size), axes)
        except StalledError:
            return found._replace(trouble="stalled")
        return Descent(chart.moved(move), value(move), found.noise, found.held)

    def is_regular(self, objective: ParametricPosterior, start: Array, found: Descent, root: Array) -> bool:
        return self.cornered or super().is_regular(objective, start, found, root)

    def is_nearly_normal(self, x: Array) -> bool:
        """A density that falls to an end no faster than the distance does has infinite information there."""
        return not (self._powers(x[:-2].tolist()) < 1.5).any()

    def _poles(self, x: Array, held: BoolArray) -> BoolArray:
        """The ends at which the density is infinite, and that a search has brought up to a value."""
        is_near = np.array(self._slacks(x)) * x[-1] < 1e-3 * self.spread / max(self.n, 1)
        if self.data.exact is None or not is_near.any():
            return np.zeros(2, bool)
        shapes = x[:-2].tolist()
        return np.asarray(is_near & (self._powers(shapes) < -1e-3) & self._movable(shapes, held))

    def hopeless(self, x: Array, held: BoolArray) -> Trouble:
        if self._poles(x, held).any():
            return "unbounded"
        has_arrived = (
            axis.limit(at) is not None and not fixed for axis, at, fixed in zip(self.axes, x, held, strict=True)
        )
        return "endless" if any(has_arrived) else ""

    def diagnose(self, objective: ParametricPosterior, start: Array, found: Descent, loose: BoolArray) -> Failure:
        if found.value < inf and (poles := self._poles(found.x, objective.held)).any():
            end = "least" if poles[0] else "greatest"
            remedy = "fixed={'loc': 0}" if poles[0] else "fixed={'loc': 0, 'scale': 1}"
            message = (
                f"No estimate exists for the {self.law.name} law: the likelihood has no peak, and becomes infinite as "
                f"the end of the law nears the {end} value. State where the law lies, as with {remedy}, or try another."
            )
            return Failure(NoEstimateError(message, ["loc"]), inf, overrules=True)
        is_astray = np.abs(self.travel(start, found.x)).max() > 2
        return super().diagnose(
            objective,
            start,
            found._replace(trouble="endless") if found.trouble == "stalled" and is_astray else found,
            loose,
        )

    def _value(self, x: Array) -> float:
        """The log-likelihood without its derivatives."""
        exact, shapes = self.data.exact, x[:-2].tolist()
        if exact is None or not self._holds_data(x):
            return -inf
        value = weighted_sum(self.logpdf((exact.values - x[-2]) / x[-1], shapes), exact.weights) - exact.n * log(x[-1])
        return value + (self._interval_sum(x.tolist()) if self.intervals else 0)

    def _terms(self, x: list[float]) -> SecondOrder:
        slacks = self._slacks(x)
        if not min(slacks) >= 0 or (self.barrier and not min(slacks) > 0):
            return SecondOrder(-inf, np.zeros(len(x)), np.zeros((len(x), len(x))), 0.0)
        parts = [] if self.data.exact is None else [self._exact_terms(self.data.exact, x)]
        parts += [self._interval_terms(x)] if self.intervals else []
        parts += [self._barrier(x)] if self.barrier else []
        return SecondOrder._make(map(sum, zip(*parts, strict=True)))

    def _moved(self, x: list[float], steps: Array) -> list[float]:
        return [axis.moved(*pair) for axis, *pair in zip(self.axes, x, steps.tolist(), strict=False)]

    def _shape_steps(self, x: list[float]) -> Array:
        """Short enough to move no end of the support by much of its distance from the data."""
        steps, ends = STEP * self._varies, np.array(self.support(x[:-2]))
        if np.isfinite(ends).any():
            slacks = np.where(self.abrupt, inf, self._slacks(x))
            for place, step in enumerate(np.diag(steps)):
                shares = np.abs(self.support(self._moved(x, step)) - ends) / slacks
                steps[place] *= min(1, 3 * STEP / np.fmax.reduce(shares, initial=1e-300))
        return steps

    def _exact_terms(self, exact: Group, x: list[float]) -> SecondOrder:
        (loc, scale), (lower, upper), shape_steps = x[-2:], self.support(x[:-2]), self._shape_steps(x)

        def sums(values: Array, weights: Array | None) -> Array:
            z = centres = (values - loc) / scale
            room = (self.spread + np.abs(values - self.centre)) / scale
            for end, is_abrupt in zip((lower, upper), self.abrupt, strict=True):
                if isfinite(end) and not is_abrupt:
                    np.minimum(room, np.abs(z - end), out=room)
            step = z + STEP * room - z
            step[step == 0] = np.nan  # on an end that cannot move
            if any(self.abrupt):
                centres = np.clip(z, lower + 2 * step, upper - 2 * step)
            points = np.array([z, centres - step, centres + step, centres][: 3 + any(self.abrupt)])
            points, inverse = np.where(points == points, points, z), np.nan_to_num(1 / step)

            def expansion(steps: Array) -> tuple[Array, Array, Array]:
                value, behind, ahead, *middle = self.logpdf(points, self._moved(x, steps))
                second = (ahead + behind - 2 * (middle[0] if middle else value)) * inverse * inverse
                first = (ahead - behind) * inverse / 2
                return value, first + second * np.nan_to_num(z - centres) if middle else first, second

            if self.cornered:
                return self._by_scores(expansion, z, weights, shape_steps)
            here, gradient, hessian = _differences(lambda steps: point_sums(expansion(steps), z, weights), shape_steps)
            return _packed(here, gradient, hessian[..., 0])

        total = sum_blocks(sums, exact.values, exact.weights)
        noise = 64 * EPSILON * (abs(total[-1, -1]) + exact.n * (1 + abs(log(scale)) + max(map(abs, x[:-2]), default=0)))
        total[-1, -2:] -= exact.n, exact.n * log(scale)
        return self._on_axes(total, x, noise)

    def _by_scores(self, expansion: Any, z: Array, weights: Array | None, steps: Array) -> Array:
        """Products of the rows' scores stand in for a curvature that lies all in the corner (Berndt et al. 1974)."""
        value, first, _ = expansion(0 * steps)
        in_shapes = _differences(lambda moves: expansion(moves)[0], steps)[1]
        scores = np.nan_to_num(np.vstack([in_shapes, -first, -first * z - 1]), posinf=0, neginf=0)
        counted = scores if weights is None else scores * weights
        total = np.zeros((len(scores) + 1, len(scores) + 1))
        total[:-1, :-1], total[-1] = -counted @ scores.T, (*counted.sum(axis=1), weighted_sum(value, weights))
        total[-1, -2] += len(z) if weights is None else weights.sum()
        return total

    def _barrier(self, x: list[float]) -> SecondOrder:
        ends, in_shapes, twice = _differences(
            lambda steps: np.array(self.support(self._moved(x, steps))), STEP * self._varies
        )
        total = np.zeros((len(x) + 1, len(x) + 1))
        for side in np.flatnonzero(self.abrupt).tolist():
            z, sign = ((self.least, self.greatest)[side] - x[-2]) / x[-1], 1 - 2 * side
            slack = sign * (z - ends[side])
            own = _packed(
                np.array([0, -1, -z, 0, 1, z]), np.outer(-in_shapes[:, side], [1, 0, 0]), -twice[..., side]
            ) / (sign * slack)
            own[:-1, :-1] -= np.outer(own[-1, :-1], own[-1, :-1])
            own[-1, -1] = log(slack)
            total += self.barrier * own
        return self._on_axes(total, x, 0.0)

    def _on_axes(self, total: Array, x: list[float], noise: float) -> SecondOrder:
        """From derivatives in the location in units of the scale."""
        first, second = (each / x[-1] for each in self.location.derivatives(x[-2]))
        gradient, hessian = total[-1, :-1], total[:-1, :-1]
        hessian[-2] *= first
        hessian[:, -2] *= first
        hessian[-2, -2] += 0 if self.cornered else gradient[-2] * second
        gradient[-2] *= first
        return SecondOrder(float(total[-1, -1]), gradient, hessian, noise)

    def _interval_sum(self, x: list[float]) -> float:
        def tail(name: str) -> Callable[[Array], Array]:
            return lambda values: np.asarray(getattr(self.distribution, name)(values, *x))

        total = 0.0
        for group in self.intervals:
            if group.kind == "between":
                is_high = tail("logsf")(group.values[0]) < -LOG_TWO
                logarithms = log_between(group.values, is_high, tail("logcdf"), tail("logsf"))[0]
            else:
                logarithms = tail("logsf" if group.kind == "above" else "logcdf")(group.values)
            total += group.sign * weighted_sum(logarithms, group.weights)
        return total

    def _interval_terms(self, x: list[float]) -> SecondOrder:
        steps = np.append(self._shape_steps(x), [STEP / 3, STEP / (1 + abs(self.centre - x[-2]) / self.spread)])
        here, gradient, hessian = _differences(
            lambda moves: np.array([self._interval_sum(self._moved(x, moves))]), steps
        )
        return SecondOrder(
            float(here[0]), gradient[:, 0], hessian[..., 0], 64 * EPSILON * (abs(here[0]) + self.n + self._narrowness)
        )

    @cached_property
    def _narrowness(self) -> float:
        return self.spread * sum(group.narrowness for group in self.intervals)


def _packed(sums: Array, in_shapes: Array, twice_in_shapes: Array) -> Array:
    """The Hessian, over a row with the gradient and the value. From `point_sums` and its derivatives."""
    count, (value, m, s, mm, ms, ss) = len(in_shapes), sums.tolist()
    total = np.zeros((count + 3, count + 3))
    total[:count, :count], total[count:, count:] = twice_in_shapes, [[mm, ms, 0], [ms, ss, 0], [m, s, value]]
    total[:count, count:-1], total[count:, :count] = in_shapes[:, 1:3], in_shapes[:, [1, 2, 0]].T
    return total
