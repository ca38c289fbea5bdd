"""Readings predicted by the user's own function."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import sqrt

import numpy as np
from scipy.special import chdtrc

from maxpost.arrays import Array
from maxpost.fusion.model.function import UserFunction
from maxpost.fusion.model.gradient import StatedJacobian, UserGradient
from maxpost.fusion.model.noise import LaplaceNoise, ReadingNoise, UnknownNoise
from maxpost.fusion.model.readings import Readings
from maxpost.fusion.model.restarts import lowest, scattered, with_signs
from maxpost.fusion.model.search import GaussNewton
from maxpost.parametric.likelihood import Mode, Near, ParametricPosterior
from maxpost.priors.penalty import Penalty
from maxpost.solvers.dense import Cholesky, inverse_root
from maxpost.solvers.descent import StalledError
from maxpost.solvers.differences import Differences
from maxpost.solvers.local import LocalCurvature, LocalModel
from maxpost.solvers.simplex import simplex_minimum

# For steps, second derivatives are fit while the parameters move by less than this many standard errors.
_SAME_PLACE = 1e-2
_SCREENED_READINGS = 2_000_000


class CurveReadings(Readings):
    """With `observed` false, the curvature leaves out the model's second derivatives, as NIST's does."""

    advice = (
        "Try a start nearer the answer, or bounds. If the readings cannot tell, add a prior or simplify "
        "the model, which must change smoothly with each parameter."
    )

    def __init__(
        self, z: Array, noise: ReadingNoise, function: UserFunction, gradient: UserGradient | None, observed: bool
    ) -> None:
        self.z, self.noise, self.function, self.names = z, noise, function, function.parameters.names
        self.lower, self.upper = function.parameters.box
        self.observed, self._gradient = observed, gradient
        self._predicted: tuple[bytes, Array] | None = None
        self.differences = self._differences()
        self.set_rounding(function.precision * np.abs(z))
        self._latest: tuple[Array, Array, Array] | None = None
        self._ended: Array | None = None
        self._jacobians, self._is_full_newton, self._least_pivot = 0, False, 1.0
        self._second_order: tuple[Array, Array, Array] | None = None

    def _differences(self) -> Differences:
        predict = self.function if self.function.shape == self.z.shape else self.predict
        limits = self.lower, self.upper, self.function.precision
        return (
            Differences(predict, *limits)
            if self._gradient is None
            else StatedJacobian(self._gradient, predict, *limits)
        )

    def predict(self, x: Array) -> Array:
        """The last is remembered, since each stage of a fit begins where the one before it ended."""
        if self._predicted is None or self._predicted[0] != x.tobytes():
            values = self.function(x)
            self._predicted = x.tobytes(), values if values.shape == self.z.shape else np.resize(values, len(self.z))
        return self._predicted[1]

    def with_noise(self, noise: ReadingNoise) -> "CurveReadings":
        changed = super().with_noise(noise)
        changed._second_order = None
        return changed

    def jacobian(self, x: Array, predicted: Array) -> Array:
        if self._latest is None:
            self._latest, self._jacobians = (x, predicted, self._tuned(x, predicted)), 1
        elif not (self._latest[0] == x).all():
            self._latest = x, predicted, self.differences.central(x, predicted)
            self._jacobians += 1
        # Second derivatives are dear, so they wait until Gauss and Newton's steps prove slow.
        self._is_full_newton = self._jacobians > 2
        return self._latest[2]

    def _tuned(self, x: Array, predicted: Array) -> Array:
        differences = self.differences
        rows = differences.tuned(x, predicted)
        gram = Cholesky(rows @ rows.T + np.diag([not error for error in differences.errors]))
        if max(differences.errors) ** 2 > 1e-11 * gram.least_pivot:
            rows = differences.tuned(x, predicted, finest=True)  # near-dependent rows magnify their errors
        self.tolerance = max(1e-10 * gram.least_pivot, 1e-14)  # errors are taken one last step away
        self._least_pivot = gram.least_pivot
        self.accuracy = max(*differences.errors, 1e-14)
        typed = differences.precision * (np.abs(predicted) + np.abs(x) @ np.abs(rows))
        self.set_rounding(np.maximum(typed, differences.rounding))
        if isinstance(self.noise, UnknownNoise):
            # A fit that is exact but for the model's own rounding must not look rough.
            floor = len(self.z) * (1e3 * self._u_error) ** 2
            u = self.noise.standardised(self.z, predicted)
            if 10 * self.noise.floor < floor < np.inf and u @ u < 1e4 * floor:
                self.noise = replace(self.noise, floor=floor)
        return rows

    def smooth_minimum(self, objective: ParametricPosterior, start: Array) -> Array:
        self.differences.forget()
        self.set_rounding(self.function.precision * np.abs(self.z))
        x = with_signs(objective, self._search().run(objective, start), self.function.start)
        self._latest = self._second_order = None
        objective.forget()
        if (predicted := self.predict(x)).sum() < np.inf:
            self.jacobian(x, predicted)  # this measures the rounding, which the descent must know
        try:
            x = objective.descend(x, last_step=True)
        except StalledError as stall:
            if stall.x is None or not self._meets_corner(x := objective.projected(stall.x)):
                raise
        if self.cornered:
            x = self._across_corners(objective, x)
        self._ended = x
        return x

    def _meets_corner(self, x: Array) -> bool:
        """From then on, searches end without derivatives, and second derivatives are left out."""
        self.cornered = self.cornered or self.differences.has_corner(x, self.predict(x))
        return self.cornered

    def _across_corners(self, objective: ParametricPosterior, x: Array) -> Array:
        objective.forget()
        axes = inverse_root(objective.at(x).derivatives()[1].convex_upper())
        x = simplex_minimum(lambda x: objective.at(objective.projected(x)).value, x, axes)
        self._latest = None
        return objective.projected(x)

    def information(self, x: Array, local: LocalModel) -> LocalCurvature:
        if self._latest is not None and x is self._ended and self._least_pivot > 1e-6:
            x, predicted, rows = self._latest  # at most one negligible step away
        else:
            rows = self.jacobian(x, predicted := self.predict(x))
        self._is_full_newton = self.observed
        if self._has_moved(x, min(1e-7, self._least_pivot)):
            self._second_order = None
        curvature = self.curvature(x, predicted, rows)
        self._jacobians = 0
        return curvature

    def _has_moved(self, x: Array, errors: float) -> bool:
        return self._second_order is None or bool(
            np.linalg.norm(self._second_order[1] @ (x - self._second_order[0])) > errors
        )

    def is_gauss_newton(self) -> bool:
        return (
            self.cornered
            or not self._is_full_newton
            or (isinstance(self.noise, LaplaceNoise) and not self.noise.rounded)
        )

    def residual_curvature(self, x: Array, predicted: Array, psi: Array, frame: Array) -> Array:
        axes, moving = inverse_root(frame), self.lower < self.upper
        if self._second_order is None or self._has_moved(x, _SAME_PLACE):
            second = np.zeros_like(frame)
            second[np.ix_(moving, moving)] = self._second_differences(
                x, predicted, psi, (axes * moving[:, None])[:, moving]
            )
            self._second_order = x, frame, second
        change = self._second_order[1] @ axes
        return change.T @ self._second_order[2] @ change

    def _second_differences(self, x: Array, predicted: Array, psi: Array, axes: Array) -> Array:
        """Of −psi·whiten(prediction), along axes one standard error long."""
        # Long enough to leave the rounding seven digits behind, unless the model bends sooner.
        wanted = sqrt(max(1e7 * self._u_error * sqrt(psi @ psi), 1e-9))
        steps, errors = np.array(self.differences.steps), np.array(self.differences.errors)
        room = np.where(errors > 0, steps * np.clip(errors, 1e-11, 1) ** -0.25, np.inf)
        lengths = np.minimum(wanted, (room[:, None] / np.abs(axes)).min(axis=0))
        moves = axes * lengths
        reach = 2 * np.abs(moves).max(axis=1)
        centre = np.clip(x, self.lower + reach, self.upper - reach)
        if (shrink := np.fmin.reduce((self.upper - self.lower) / (2 * reach))) < 1:
            moves, lengths, centre = moves * shrink, lengths * shrink, x
            centre = np.clip(x, self.lower + reach * shrink, self.upper - reach * shrink)
        middle = predicted if np.array_equal(centre, x) else self.predict(centre)
        bounded = np.isfinite([self.lower, self.upper]).any()
        on_readings = self.noise.unwhiten_gradient(psi)

        def rise(place: Array) -> float:
            return float(
                on_readings @ (middle - self.predict(place.clip(self.lower, self.upper) if bounded else place))
            )

        ahead = centre + moves.T
        rises = [rise(place) for place in ahead]
        hessian = np.diag([one + rise(place) for one, place in zip(rises, centre - moves.T, strict=True)])
        for first in range(1, len(lengths)):
            for second, place in enumerate(ahead[first] + moves.T[:first]):
                hessian[first, second] = hessian[second, first] = rise(place) - rises[first] - rises[second]
        return np.where(np.isfinite(hessian), hessian / lengths / lengths[:, None], 0)

    def retries(self, objective: ParametricPosterior, start: Array, best: Callable[[], Mode | None]) -> Iterator[Array]:
        """Scattered starts, each with its best amplitudes and offsets: a poor one would hide a good shape."""
        if best() is None and self._ended is not None and not self.cornered and self._meets_corner(self._ended):
            yield self._ended
        if self._is_convincing(best()):
            return
        search = self._search()
        linear = search.linear_parameters(start)
        count = min(32 * int((~linear & ~objective.held).sum()), max(_SCREENED_READINGS // len(self.z), 8))
        starts = np.where(linear, start, scattered(start, self.lower, self.upper, count, 3))
        starts = np.array([search.with_best(linear, x) for x in (start, *starts)])
        ranked = lowest(starts[1:], objective, 6)
        for other in [starts[0], *ranked] if best() is None else ranked[:3]:
            yield other
            if self._is_convincing(best()):
                return

    def versions(self) -> Iterator["CurveReadings"]:
        gradient = self._gradient if self._gradient and self._gradient.is_unchanged() else None
        for function in self.function.versions():
            version = CurveReadings(self.z, self.noise, function, gradient, self.observed)
            version.cornered = self.cornered
            version.set_rounding(self.rounding)
            yield version

    def near(self, x: Array, curvature: LocalCurvature, penalty: Penalty) -> Near:
        differences = self._differences()
        differences.tuned(x, self.predict(x))
        return lambda held, measured: GaussNewton(self, differences.forward, self.function.precision)

    def _search(self) -> GaussNewton:
        return GaussNewton(self, self.differences.forward, self.function.precision)

    def _is_convincing(self, mode: Mode | None) -> bool:
        """Whether the fit leaves little but noise, so that no other optimum could be much better."""
        if mode is None:
            return False
        u = self.standardised(mode.x)
        if isinstance(self.noise, UnknownNoise):
            return bool(
                u @ u <= self.noise.floor or 2 * u @ u < np.square(self.noise.whiten(self.z - self.z.mean())).sum()
            )
        scores = self.noise.scores(u)
        return bool(chdtrc(max(len(u) - len(mode.x), 1), scores @ scores) > 0.01)
