"""Kernels of the two laws that resist outliers: Student's t, with its third parameter, and Laplace's."""

import math
from dataclasses import replace
from functools import cached_property
from math import isnan

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.blocks import sum_blocks
from maxpost.distribution.data.observations import Group, Observations
from maxpost.distribution.data.sums import moments, weighted_sum
from maxpost.distribution.kernels.axes import Positive, Unbounded
from maxpost.distribution.kernels.kernel import Terms, Trouble, filled
from maxpost.distribution.kernels.shaped import Shaped
from maxpost.distribution.kernels.standardised import group_sums, point_sums, squared_location_scores, standardise
from maxpost.laws import Law
from maxpost.laws.shapes import LAPLACE, Shape, StudentShape, student

_DF_STEP = 2e-4
# With fewer degrees of freedom, half the law lies beyond the largest float.
_LEAST_DF = 1e-3


def quantiles(group: Group, levels: list[float]) -> list[float]:
    """Of a group in rising order. Where a level falls between two values, their middle."""
    reached = np.arange(1.0, len(group) + 1) if group.weights is None else np.cumsum(group.weights)
    wanted = np.array(levels) * reached[-1]
    first, last = (reached.searchsorted(wanted * (1 + margin)) for margin in (-1e-13, 1e-13))
    found: list[float] = ((group.values[first] + group.values[last]) / 2).tolist()
    return found


class Student(Shaped):
    """The tails' probabilities have no derivative in df in closed form, so that one is a difference."""

    position = 1

    def __init__(self, law: type[Law], data: Observations) -> None:
        super().__init__(law, data)
        self.df = Unbounded(4.0)
        self.axes = (self.df, self.location, Positive())
        self.rows += 20 * sum(map(len, self.work.intervals))

    def _prepare(self) -> None:
        self.work = replace(self.data, intervals=tuple(group.merged() for group in self.data.intervals))
        self.rough = self.work.rough().merged()

    def _typical(self) -> tuple[float, float]:
        lower, median, upper = quantiles(self.rough, [0.25, 0.5, 0.75])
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
        clusters = quantiles(rough, np.linspace(0.02, 0.98, 13).tolist())
        if isnan(known[1]) and (known[0] < 1 or not isnan(known[2])):
            return starts + [filled(known, 1, centre, self.spread / 4) for centre in dict.fromkeys(clusters)]
        first = int(np.argmin(np.subtract(clusters[6:], clusters[:7])))
        width = (clusters[first + 6] - clusters[first]) / 2
        return [*starts, filled(known, 1, clusters[first + 3], width or self.spread)]

    def hopeless(self, x: Array, held: BoolArray) -> Trouble:
        if held[0] or x[0] > _LEAST_DF:
            return ""
        return "unbounded" if x[2] < 1e-6 * self.spread else "endless"

    def _terms(self, x: list[float]) -> Terms:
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

            total, (first, second) = sum_blocks(sums, exact.values, exact.weights), self.df.slopes(df)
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
        axis = self.location.slopes(location)
        rest, hessian = self._assembled(parts, n, scale, axis), np.empty((3, 3))
        hessian[1:, 1:] = rest.hessian
        hessian[0] = hessian[:, 0] = in_df[3], in_df[1] * axis[0] / scale, in_df[2]
        return Terms(rest.value, np.array([in_df[0], *rest.gradient]), hessian, rest.noise)


def _tails(df: float) -> Shape:
    return student(df if df < 1e18 else math.inf)


class Kinked(Shaped):
    """The Laplace law. Running sums over the sorted values give its exact part at no cost per row."""

    def _prepare(self) -> None:
        self.shape = LAPLACE

    def _typical(self) -> tuple[float, float]:
        if self.work.intervals:
            return super()._typical()
        return self._median, self._about_median[0] / self.work.n

    @cached_property
    def knots(self) -> Array:
        """The values at which the likelihood's formula changes, in rising order."""
        return np.unique(np.concatenate([group.values.ravel() for group in self.work.groups]))

    @cached_property
    def _ordered(self) -> Group:
        return self.work.groups[0].merged()

    @cached_property
    def _median(self) -> float:
        exact = self.work.groups[0]
        if exact.weights is not None:
            return quantiles(self._ordered, [0.5])[0]
        middle = len(exact) // 2
        parted = np.partition(exact.values, middle)
        return float(parted[middle] if len(exact) % 2 else (parted[:middle].max() + parted[middle]) / 2)

    @cached_property
    def _about_median(self) -> tuple[float, float]:
        """`_distances` from the median, which need no sorting."""

        def sums(values: Array, weights: Array | None) -> Array:
            above = values - self._median
            return np.array([weighted_sum(np.abs(above), weights), weighted_sum(np.sign(above), weights)])

        exact = self.work.groups[0]
        distance, balance = sum_blocks(sums, exact.values, exact.weights, light=True).tolist()
        return distance, balance

    @cached_property
    def _running(self) -> Array:
        """The weight of the first so many values, and their summed distance above the median."""
        values, weights = self._ordered.values, np.asarray(self._ordered.weights)
        return np.pad(np.cumsum([weights, (values - self._median) * weights], axis=1), ((0, 0), (1, 0)))

    def _distances(self, location: float) -> tuple[float, float]:
        """The exact values' summed distance from `location`, and the weight above it less that below."""
        if location == self._median:
            return self._about_median
        below, through = (self._ordered.values.searchsorted(location, side) for side in ("left", "right"))
        balance, moment = (self._running[:, -1] - self._running[:, through] - self._running[:, below]).tolist()
        return moment - balance * (location - self._median), balance

    def starts(self, known: Array) -> list[Array]:
        exact = self.work.exact
        if exact is None or self.work.intervals:
            return super().starts(known)
        location = self._median if isnan(known[0]) else known[0]
        return [filled(known, location, self._distances(location)[0] / exact.n or self.spread)]

    def _exact_sums(self, exact: Group, shape: Shape, location: float, scale: float) -> Array:
        distance, balance = self._distances(location)
        distance /= scale
        peak = exact.n * float(shape.density(np.zeros(1))[0][0])
        return np.array([peak - distance, balance, distance, 0, -balance, -distance])

    def expected_information(self, x: Array) -> Array:
        """All the curvature in the location lies at kinks, so the variance of its score stands in for it."""
        location, scale = x.tolist()
        n, unit = (0.0 if self.work.exact is None else self.work.exact.n, self.location.slopes(location)[0] / scale)
        if not self.work.intervals:
            return np.diag([n * unit * unit, n])
        terms = self.terms(x)
        information = -terms.hessian
        information[1, 1] += terms.gradient[1]
        n += sum(squared_location_scores(group, LAPLACE, location, scale) for group in self.work.intervals)
        information[0, 0] = n * unit * unit
        return information
