"""Readings predicted by the user's own function."""

from collections.abc import Callable, Iterator
from math import sqrt

import numpy as np
from scipy.special import chdtrc

from maxpost.arrays import Array
from maxpost.estimate.parametric import Curvature, Local, Posterior
from maxpost.estimate.parametric_mode import inverse_root
from maxpost.fusion.arguments import UserFunction
from maxpost.fusion.noise import LaplaceNoise, Noise, UnknownNoise
from maxpost.fusion.readings import Readings
from maxpost.fusion.restarts import lowest, scattered, with_signs
from maxpost.fusion.search import Search
from maxpost.solvers.differences import Differences

# Second derivatives are kept while the parameters move by less than this many standard errors.
_SAME_PLACE = 1e-4
_SCREENED_READINGS = 2_000_000


class CurveReadings(Readings):
    """With `observed` false, the curvature leaves out the model's second derivatives, as NIST's does."""

    advice = (
        "Try a start nearer the answer, or bounds. If the readings cannot tell, add a prior or simplify "
        "the model, which must change smoothly with each parameter."
    )

    def __init__(
        self, z: Array, noise: Noise, function: UserFunction, bounds: tuple[Array, Array], observed: bool
    ) -> None:
        self.z, self.noise, self.function, self.names = z, noise, function, function.names
        self.lower, self.upper = bounds
        self.observed = observed
        self.differences = Differences(self.predict, *bounds, function.precision)
        self.set_rounding(function.precision * np.abs(z))
        self._retune = True
        self._bent: tuple[Array, Array, Array] | None = None

    def predict(self, x: Array) -> Array:
        values = self.function(x)
        return values.reshape(-1) if values.size == len(self.z) else np.full(len(self.z), values)

    def with_noise(self, noise: Noise) -> "CurveReadings":
        changed = super().with_noise(noise)
        changed._bent = None
        return changed

    def jacobian(self, x: Array, predicted: Array) -> Array:
        differences = self.differences
        if not self._retune:
            return differences.central(x, predicted)
        self._retune = False
        rows = differences.tuned(x, predicted)
        sizes = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        unit = rows[sizes > 0] / sizes[sizes > 0, None]
        if unit.size and max(differences.errors) ** 2 > 1e-10 * np.linalg.eigvalsh(unit @ unit.T)[0]:
            rows = differences.tuned(x, predicted, finest=True)  # near-dependent rows magnify their errors
        errors = np.array(differences.errors)
        self.accuracy = max(errors.max(), 1e-14)
        rough = (errors * differences.steps * sizes)[errors > sqrt(differences.precision)]
        typed = differences.precision * (np.abs(predicted) + np.abs(x) @ np.abs(rows))
        self.set_rounding(np.maximum(typed, rough.max(initial=0) / sqrt(len(predicted))))
        return rows

    def smooth_minimum(self, objective: Posterior, start: Array) -> Array:
        self.differences.forget()
        self.set_rounding(self.function.precision * np.abs(self.z))
        start = with_signs(objective, self._search().run(objective.penalty, start), self.function.start)
        self._retune, self._bent = True, None
        objective.forget()
        objective.at(start).slopes()  # this measures the rounding, which the descent must know
        return objective.descend(start)

    def information(self, x: Array, local: Local) -> Curvature:
        if not self.observed:
            self._bent = x, np.eye(len(x)), np.zeros((len(x), len(x)))
        elif self._bent is not None and self._has_moved(x, 1e-3 * _SAME_PLACE):
            self._bent = None
        else:
            return local.slopes()[1]
        return self.at(x).slopes()[1]

    def _has_moved(self, x: Array, errors: float) -> bool:
        return self._bent is None or bool(np.linalg.norm(self._bent[1] @ (x - self._bent[0])) > errors)

    def bending(self, x: Array, predicted: Array, pull: Array, frame: Array) -> Array:
        if isinstance(self.noise, LaplaceNoise) and not self.noise.rounded:
            return super().bending(x, predicted, pull, frame)
        axes = inverse_root(frame)
        if self._bent is None or self._has_moved(x, _SAME_PLACE):
            self._bent = x, frame, self._second_differences(x, predicted, pull, axes)
        change = self._bent[1] @ axes
        return change.T @ self._bent[2] @ change

    def _second_differences(self, x: Array, predicted: Array, pull: Array, axes: Array) -> Array:
        """Of −pull·whiten(prediction), along axes one standard error long."""
        # Long enough to leave the rounding eight digits behind, unless the model bends sooner.
        wanted = sqrt(max(1e8 * self._blur * sqrt(pull @ pull), 1e-8))
        steps, errors = np.array(self.differences.steps), np.array(self.differences.errors)
        room = np.where(errors > 0, steps * np.clip(errors, 1e-11, 1) ** -0.25, np.inf)
        lengths = np.minimum(wanted, (room[:, None] / np.abs(axes)).min(axis=0))
        moves = axes * lengths
        reach = 2 * np.abs(moves).max(axis=1)
        centre = np.clip(x, self.lower + reach, self.upper - reach)
        if (shrink := ((self.upper - self.lower) / (2 * reach)).min()) < 1:
            moves, lengths, centre = moves * shrink, lengths * shrink, x
            centre = np.clip(x, self.lower + reach * shrink, self.upper - reach * shrink)
        middle = 2 * (predicted if np.array_equal(centre, x) else self.predict(centre))

        def bend(move: Array) -> float:
            return -float(
                pull @ self.noise.whiten(self.predict(centre + move) + self.predict(centre - move) - middle)
            )

        bends = np.diag([bend(move) for move in moves.T])
        for first in range(len(x)):
            for second in range(first):
                both = bend(moves[:, first] + moves[:, second]) - bends[first, first] - bends[second, second]
                bends[first, second] = bends[second, first] = both / 2
        return np.where(np.isfinite(bends), bends / lengths / lengths[:, None], 0)

    def retries(self, start: Array, best: Callable[[], Array | None]) -> Iterator[Array]:
        """Scattered starts, each with its best amplitudes and offsets: a poor one would hide a good shape."""
        if self._is_convincing(best()):
            return
        search = self._search()
        linear = search.linear_parameters(start)
        count = min(32 * int((~linear).sum()), max(_SCREENED_READINGS // len(self.z), 8))
        starts = np.where(linear, start, scattered(start, self.lower, self.upper, count, 3))
        starts = np.array([search.with_best(linear, x) for x in (start, *starts)])
        ranked = lowest(starts[1:], lambda x: self.at(x).value, 6)
        for other in [starts[0], *ranked] if best() is None else ranked[:3]:
            yield other
            if self._is_convincing(best()):
                return

    def _search(self) -> Search:
        return Search(self, self.differences.forward, self.function.precision)

    def _is_convincing(self, x: Array | None) -> bool:
        """Whether the fit leaves little but noise, so that no other optimum could be much better."""
        if x is None:
            return False
        u = self.standardised(x)
        if isinstance(self.noise, UnknownNoise):
            return bool(u @ u <= self.noise.floor or u @ u < len(u) * np.var(self.z) / 2)
        scores = self.noise.scores(u)
        return bool(chdtrc(max(len(u) - len(x), 1), scores @ scores) > 0.01)
