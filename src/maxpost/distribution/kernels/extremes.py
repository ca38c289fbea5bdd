"""Kernels of the laws of extremes.

Below a shape of −1 the density is infinite at the upper end, and so is the likelihood once that end meets the
greatest value. The estimate is the best peak above −1 (Smith 1985), and profiles stop there.
"""

from copy import copy
from math import inf, isnan, log
from typing import Any

import numpy as np
from scipy.special import exprel

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.blocks import sum_blocks
from maxpost.distribution.data.observations import Group, Observations
from maxpost.distribution.data.sums import weighted_sum
from maxpost.distribution.kernels.kernel import Kernel, filled
from maxpost.distribution.kernels.moving import MovingKernel, RangeAxis
from maxpost.distribution.kernels.standardised import standardise
from maxpost.distribution.kernels.summed import SufficientKernel, log_probabilities
from maxpost.errors import InputError, NoEstimateError
from maxpost.laws.base import LawKind
from maxpost.laws.extremes import GEV, GeneralisedPareto, reduced, reduced_in_shape
from maxpost.laws.special import log_ratio
from maxpost.parametric.axes import LogAxis, SinhAxis
from maxpost.parametric.chart import SecondOrder
from maxpost.parametric.likelihood import Descent, Failure, Mode, ParametricPosterior, Trouble
from maxpost.priors.penalty import Penalty

# At −1 itself nothing keeps the end off the greatest value, and Newton's method has no curvature to go by.
_LEAST_SHAPE = -0.999
# The estimates are normal in large samples only above −1/2, and are slow to become so near it.
_IRREGULAR, _SLOWLY_NORMAL = -0.5, -0.4
# 1 + shape·z at the least value, once the lower end has run into it.
_COLLAPSED = 1e-9
# From fewer values a search can pass over a shallow peak.
_FEW_VALUES = 60
_OTHER_SHAPES = (0.05, -0.5, 0.7)
_WEAK_PRIOR = "prior={'shape': mp.Normal(0, 0.2)}"


class ShapeAxis(RangeAxis):
    def reported(self, value: float) -> float:
        return -1.0 if value == self.lower else value


class ExtremeKernel(MovingKernel):
    """The GEV law, and the generalised Pareto law, whose location is its threshold."""

    position, leading = 0, -1
    _wants_peak = False

    def __init__(self, law: LawKind, data: Observations) -> None:
        super().__init__(law, data)
        self.is_gev = law is GEV
        self.density = (GEV if self.is_gev else GeneralisedPareto).density_of_reduced
        self.location = SinhAxis(self.centre, 3 * self.spread)
        self.set_axes(*[self.location] * self.is_gev, LogAxis(), ShapeAxis(_LEAST_SHAPE, reached=(_LEAST_SHAPE,)))
        self.intervals = [group.merged() for group in data.intervals]
        self.rows = 3 * sum(map(len, self.intervals)) + len(data.exact or ())

    def _whole(self, x: Any) -> tuple[float, float, float]:
        """The location, the scale and the shape."""
        return x[0] if self.is_gev else self.law.support[0], x[-2], x[-1]

    def starts(self, known: Array) -> list[Array]:
        """Three quantiles at even steps of the reduced variable give the shape, however heavy the tail."""
        step = 1.5 if self.is_gev else 1.2
        y = np.arange(3) * step - 0.8 * self.is_gev
        low, middle, high = self.rough.quantiles((np.exp(-np.exp(-y)) if self.is_gev else -np.expm1(-y)).tolist())
        low = low if self.is_gev else self.law.support[0]
        guess = min(max(log((high - middle) / (middle - low)) / step, -0.6), 5) if low < middle < high else 0.1
        others = _OTHER_SHAPES[: 3 if self.data.intervals or self.n < _FEW_VALUES else 0]
        starts = []
        for shape in (guess, *others) if isnan(known[-1]) else (known[-1],):
            z = y * exprel(shape * y)
            scale = (high - low or self.spread) / (z[2] - z[0]) if isnan(known[-2]) else known[-2]
            start = filled(known, *[middle - scale * z[1]] * self.is_gev, scale, shape)
            starts.append(self.feasible(start, known == known))
        return starts

    def feasible(self, x: Array, held: BoolArray) -> Array:
        """The reduced variable of the extreme values is brought to where that of so many draws might be."""
        (loc, scale, shape), reach = self._whole(x.tolist()), log(max(self.n, 1) + 2)
        for _ in range(60):
            y = np.array([-log(reach) - 1, reach + 1])
            low, high = (y * exprel(shape * y)).tolist()
            ends = low if self.is_gev else -inf, high if shape < 0 else inf
            loc, scale = self.enclosing(loc, scale, (self.is_gev and not held[0], not held[-2]), ends)
            if held[-1] or self._slack(loc, scale, shape) > _COLLAPSED:
                break
            shape *= 0.8
        return np.array([loc, scale, shape][not self.is_gev :])

    def _slack(self, loc: float, scale: float, shape: float) -> float:
        """1 + shape·z at the value nearest to the end of the support."""
        return 1 + shape * ((self.least if shape > 0 else self.greatest) - loc) / scale if shape else 1.0

    def mode(self, penalty: Penalty, fixed: Array) -> Mode:
        if fixed[-1] <= _LEAST_SHAPE and np.isnan(fixed).any():
            raise NoEstimateError(
                f"No estimate exists for the {self.law.name} law with a shape of {fixed[-1]:g}: from -1 down, the "
                "likelihood has no peak. State a shape above -1, such as fixed={'shape': -0.9}.",
                ["shape"],
            )
        strict = copy(self)
        strict._wants_peak = True
        return Kernel.mode(strict, penalty, fixed)

    def search(self, objective: ParametricPosterior, start: Array) -> Descent:
        found = super().search(objective, start)
        if self._wants_peak and not objective.held[-1] and self.axes[-1].limit(found.x[-1]):
            return found._replace(trouble="unbounded")
        return found

    def hopeless(self, x: Array, held: BoolArray) -> Trouble:
        if held[-1]:
            return ""
        if self.axes[-1].limit(x[-1]):
            return "endless"
        return "unbounded" if x[-1] > 1 and self._slack(*self._whole(x)) < _COLLAPSED else ""

    def diagnose(self, objective: ParametricPosterior, start: Array, found: Descent, loose: BoolArray) -> Failure:
        shape, name = found.x[-1], self.law.name
        if objective.held[-1] or found.value == inf:
            return super().diagnose(objective, start, found, loose)
        if shape < -0.9 and found.trouble:
            cause = "falls to -1, where the law ends abruptly at the greatest value"
        elif shape > 1 and self._slack(*self._whole(found.x)) < 1e-4:
            cause = f"grows (past {shape:.3g}) and the law collapses onto the least value"
        else:
            return super().diagnose(objective, start, found, loose)
        is_weak = objective.penalty.covered[-1]
        remedy = "The prior is too weak to prevent it. Narrow it" if is_weak else f"With few values, pass {_WEAK_PRIOR}"
        message = (
            f"No estimate exists for the {name} law: the likelihood has no peak, and keeps rising as shape {cause}. "
            f"{remedy}. Or state the shape, as with fixed={{'shape': 0}}."
        )
        return Failure(NoEstimateError(message, ["shape"]), inf, overrules=True)

    def is_nearly_normal(self, x: Array) -> bool:
        return bool(x[-1] > _SLOWLY_NORMAL)

    def remarks(self, mode: Mode) -> list[str]:
        note = (
            "With a shape below -0.5 the greatest values decide where the law ends, and the estimates are not "
            "normal. Go by the limits, and not by the standard errors."
        )
        return [note] * bool(mode.x[-1] < _IRREGULAR and mode.free.any())

    def _terms(self, x: list[float]) -> SecondOrder:
        loc, scale, shape = whole = self._whole(x)
        if not self._slack(*whole) > 0:
            return SecondOrder(-inf, np.zeros(len(x)), np.zeros((len(x), len(x))), 0.0)
        total, noise = np.zeros((4, 4)), 0.0
        if (exact := self.data.exact) is not None:
            total = sum_blocks(
                lambda values, weights: self._exact_sums(values, weights, whole), exact.values, exact.weights
            )
            noise = abs(total[3, 3]) + exact.n * (1 + abs(log(scale)))
            total[3, 1] -= exact.n
            total[3, 3] -= exact.n * log(scale)
        for group in self.intervals:
            sums = self._interval_sums(group, x)
            total, noise = (
                total + group.sign * sums,
                noise + abs(sums[3, 3]) + min(scale * group.narrowness, 100 * group.n),
            )
        # From the location in units of the scale, log(scale) and the shape, to the axes.
        (first, second), in_shape = self.location.derivatives(loc), self.axes[-1].derivatives(shape)
        slopes, gradient = np.array([first / scale, 1, in_shape[0]]), total[3, :3]
        hessian = total[:3, :3] * slopes * slopes[:, None] + np.diag(gradient * [second / scale, 0, in_shape[1]])
        own = slice(not self.is_gev, None)
        return SecondOrder(float(total[3, 3]), (gradient * slopes)[own], hessian[own, own], 16 * EPSILON * noise)

    def _exact_sums(self, values: Array, weights: Array | None, whole: tuple[float, float, float]) -> Array:
        """The Hessian in three rows, then the gradient and the value."""
        loc, scale, shape = whole
        z = standardise(values, loc, scale)
        y = reduced(z, shape)
        value, first, second = self.density(y, shape)
        if weights is not None:
            first, second = first * weights, second * weights
        sums, jacobian = _through_reduced(z, y, shape, first, second if self.is_gev else None)
        # The log-density also has the term −shape·y.
        own = jacobian.sum(axis=1) if weights is None else jacobian @ weights
        sums[2, :3] -= own
        sums[:3, 2] -= own
        sums[3, 2] -= weighted_sum(y, weights)
        sums[3, 3] = weighted_sum(value, weights)
        return sums

    def _interval_sums(self, group: Group, x: list[float]) -> Array:
        """The same. An end outside the support moves nothing."""
        (loc, scale, shape), weights = self._whole(x), np.ones(len(group)) if group.weights is None else group.weights
        logarithms, sums, scores = log_probabilities(self.law(*x), group), np.zeros((4, 4)), np.zeros((3, len(group)))
        signs = {"above": [-1], "below": [1], "between": [-1, 1]}[group.kind]
        for sign, end in zip(signs, np.atleast_2d(group.values), strict=True):
            z = standardise(end, loc, scale)
            inside = shape * z > -1
            z = np.where(inside, z, 0)
            y = reduced(z, shape)
            logpdf, slope, _ = self.density(y, 0.0)
            first = np.where(inside, sign * np.exp(logpdf - logarithms), 0)
            counted = first * weights
            through, jacobian = _through_reduced(z, y, shape, counted, np.where(first == 0, 0, counted * slope))
            sums, scores = sums + through, scores + first * jacobian
        sums[:3, :3] -= scores * weights @ scores.T
        sums[3, 3] = weighted_sum(logarithms, weights)
        return sums


def _through_reduced(z: Array, y: Array, shape: float, first: Array, second: Array | None) -> tuple[Array, Array]:
    """The chain rule, for a sum of terms with these derivatives in y. Also the Jacobian of y."""
    jacobian = np.empty((3, len(z)))
    np.divide(1, -1 - shape * z, out=jacobian[0])
    np.multiply(jacobian[0], z, out=jacobian[1])
    jacobian[2], twice_in_shape = reduced_in_shape(z, shape, y, -jacobian[0])
    (mm, ms), (_, ss) = (jacobian[:2] * first @ jacobian[:2].T).tolist()
    rows = [[-shape * mm, mm, ms, 0], [mm, ms, ss, 0], [ms, ss, first @ twice_in_shape, 0]]
    sums = np.array([*rows, [*(jacobian @ first).tolist(), 0]])
    if second is not None:
        sums[:3, :3] += jacobian * second @ jacobian.T
    return sums, jacobian


class ParetoKernel(SufficientKernel):
    """The likelihood rises with the scale, which therefore ends on its bound: the least exact value."""

    position = 0

    def __init__(self, law: LawKind, data: Observations) -> None:
        super().__init__(law, data)
        self.set_axes(LogAxis(), LogAxis())
        self.typical = data.exact or data.rough()
        self.least = self.typical.least
        self.excess = weighted_sum(log_ratio(self.typical.values, self.least), self.typical.weights) / self.typical.n
        self.upper[0] = inf if data.exact is None else self.least

    def mode(self, penalty: Penalty, fixed: Array) -> Mode:
        if fixed[0] > self.upper[0]:
            raise InputError(
                f"The pareto law has no value below its scale of {fixed[0]:g}, but the least is {self.least:g}. "
                f"To fit only the values above it, pass threshold={fixed[0]:g} instead."
            )
        bounded = [group for group in self.data.intervals if group.sign > 0 and group.kind != "above"]
        is_vague = any(group.least < self.least or group.kind == "below" for group in bounded)
        if isnan(fixed[0]) and (self.data.exact is None or is_vague):
            raise NoEstimateError(
                "The pareto law begins at the least value, and that is not known exactly. Say where the power law "
                "begins, with threshold=.",
                ["scale"],
            )
        return super().mode(penalty, fixed)

    def starts(self, known: Array) -> list[Array]:
        scale = self.least if isnan(known[0]) else known[0]
        excess = self.excess + log(self.least / scale)
        return [filled(known, scale, 1 / excess if excess > 0 else 1.0)]

    def _meets_edges(self, objective: ParametricPosterior) -> bool:
        return not objective.held[0] or super()._meets_edges(objective)

    def _sharpness(self, x: list[float]) -> float:
        return 1.0

    def _exact_terms(self, exact: Group, x: list[float]) -> SecondOrder:
        (scale, shape), n = x, exact.n
        total, jacobian = n * shape * (self.excess + log(self.least / scale)), n * (self.excess + log(self.least))
        value = n * log(shape) - total - jacobian if scale <= self.least else -inf
        hessian = np.array([[0, n * shape], [n * shape, -total]])
        return SecondOrder(
            value, np.array([n * shape, n - total]), hessian, 16 * EPSILON * (abs(total) + abs(jacobian))
        )
