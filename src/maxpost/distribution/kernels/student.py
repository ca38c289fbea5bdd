"""The kernel of Student's t law, with its third parameter."""

import math
from dataclasses import replace
from math import isnan

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.blocks import sum_blocks
from maxpost.distribution.data.observations import Observations
from maxpost.distribution.data.sums import moments, weighted_sum
from maxpost.distribution.kernels.kernel import filled
from maxpost.distribution.kernels.shaped import LocationScaleKernel
from maxpost.distribution.kernels.standardised import group_sums, point_sums, standardise
from maxpost.laws.base import LawKind
from maxpost.laws.shapes import Shape, StudentShape, student
from maxpost.parametric.axes import LogAxis, ReciprocalAxis
from maxpost.parametric.chart import SecondOrder
from maxpost.parametric.likelihood import Trouble

_DF_STEP = 2e-4
# With fewer degrees of freedom, half the law lies beyond the largest float.
_LEAST_DF = 1e-3
_FEWEST_DIGITS = 100 * EPSILON


class StudentKernel(LocationScaleKernel):
    """The tails' probabilities have no derivative in df in closed form, so that one is a difference."""

    position = 1

    def __init__(self, law: LawKind, data: Observations) -> None:
        super().__init__(law, data)
        self.df = ReciprocalAxis(4.0)
        self.set_axes(self.df, self.location, LogAxis())
        self.rows += 20 * sum(map(len, self.work.intervals))

    def _prepare(self) -> None:
        self.work = replace(self.data, intervals=tuple(group.merged() for group in self.data.intervals))
        self.rough = self.work.rough().merged()

    def _typical(self) -> tuple[float, float]:
        lower, median, upper = self.rough.quantiles([0.25, 0.5, 0.75])
        return median, (upper - lower) / 1.5

    def starts(self, known: Array) -> list[Array]:
        """The likelihood can have a mode for nearly normal tails, and one for each cluster of the values."""
        rough = self.rough
        sd = moments(rough.values, rough.weights, rough.n, rough.mean)[1] or self.spread
        away = 0.0 if isnan(known[1]) else known[1] - self.centre
        starts = [
            filled(known, 4, self.centre, math.hypot(self.spread, away)),
            filled(known, 50, rough.mean, math.hypot(sd, away)),
        ]
        # Clusters matter where the tails are very heavy, or the scale cannot widen to cover them all.
        clusters = rough.quantiles(np.linspace(0.02, 0.98, 13).tolist())
        if isnan(known[1]) and (known[0] < 1 or not isnan(known[2])):
            return starts + [filled(known, 1, centre, self.spread / 4) for centre in dict.fromkeys(clusters)]
        first = int(np.argmin(np.subtract(clusters[6:], clusters[:7])))
        width = (clusters[first + 6] - clusters[first]) / 2
        return [*starts, filled(known, 1, clusters[first + 3], width or self.spread)]

    def hopeless(self, x: Array, held: BoolArray) -> Trouble:
        has_collapsed = x[2] < 1e-6 * self.spread
        if not held[0] and x[0] <= _LEAST_DF:
            return "unbounded" if has_collapsed else "endless"
        # Heavy tails hide from the curvature that the scale has come down to the location's last digits.
        return "unbounded" if has_collapsed and not held[2] and x[2] < _FEWEST_DIGITS * abs(x[1]) else ""

    def _terms(self, x: list[float]) -> SecondOrder:
        df, location, scale = x
        parts, n = [], 0.0
        in_df = np.zeros(4)  # the derivatives in the df's axis d: (d, dm, ds, dd)
        if (exact := self.work.exact) is not None:
            shape, n = StudentShape(df), exact.n

            def sums(values: Array, weights: Array | None) -> Array:
                z = standardise(values, location, scale)
                density, (first, second, mixed) = shape.density_and_df_derivatives(z)
                mixed = mixed if weights is None else mixed * weights
                own = weighted_sum(first, weights), -weighted_sum(mixed, None), -mixed @ z
                return np.array([*point_sums(density, z, weights), *own, weighted_sum(second, weights)])

            total, (first, second) = sum_blocks(sums, exact.values, exact.weights), self.df.derivatives(df)
            parts.append(total[:6])
            in_df += total[6:] * first
            in_df[3] = total[9] * first * first + total[6] * second
        for group in self.work.intervals:
            behind, here, ahead = (
                group_sums(group, _tails(self.df.moved(df, step)), location, scale)
                for step in (-_DF_STEP, 0.0, _DF_STEP)
            )
            parts.append(here)
            in_df[:3] += (ahead[:3] - behind[:3]) / (2 * _DF_STEP)
            in_df[3] += (ahead[0] - 2 * here[0] + behind[0]) / _DF_STEP**2
        axis = self.location.derivatives(location)
        rest, hessian = self._assembled(parts, n, scale, axis), np.empty((3, 3))
        hessian[1:, 1:] = rest.hessian
        hessian[0] = hessian[:, 0] = in_df[3], in_df[1] * axis[0] / scale, in_df[2]
        return SecondOrder(rest.value, np.array([in_df[0], *rest.gradient]), hessian, rest.noise)


def _tails(df: float) -> Shape:
    return student(df if df < 1e18 else math.inf)
