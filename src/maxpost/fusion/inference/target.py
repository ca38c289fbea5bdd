"""The posterior of fused readings, and of their noise where that was estimated."""

from collections.abc import Mapping

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import NoEstimateError
from maxpost.estimate.posterior.defaults import PositivePrior
from maxpost.estimate.posterior.target import Priors, Ranges
from maxpost.fusion.inference.retained import RetainedFit
from maxpost.fusion.model.linear import LinearReadings
from maxpost.fusion.model.noise import LawNoise, ReadingNoise
from maxpost.fusion.model.readings import Readings
from maxpost.parametric.target import ParametricTarget

_CELLS_AT_ONCE = 2**20
_AS_KNOWN = (
    "The noise, which an earlier fit estimated, is taken as known. To allow for it, fuse all the readings at once."
)


class ReadingsTarget(ParametricTarget):
    fit: RetainedFit

    def __init__(self, fit: RetainedFit, stated: object, defaults: tuple[PositivePrior, ...] = ()) -> None:
        super().__init__(fit, stated, defaults)
        assert isinstance(fit.likelihood, Readings)
        self.readings = fit.likelihood
        self.is_linear_normal = isinstance(self.readings, LinearReadings) and type(self.readings.noise) is ReadingNoise
        self.has_one_mode = self.is_linear_normal and fit.penalty.is_convex
        self.is_doubtful &= not self.is_linear_normal

    def log_likelihood(self, whole: Array) -> Array:
        noise = self.readings.noise
        if self.is_linear_normal:
            return -self.squares(whole) / 2 - noise.loss(np.zeros(0), 0)[0]
        if not isinstance(noise, LawNoise):
            return super().log_likelihood(whole)
        residuals = map(self.readings.standardised, whole)
        return np.array([-np.inf if noise.impossible(u).any() else -noise.loss(u, 0)[0] for u in residuals])

    def squares(self, whole: Array) -> Array:
        """The sum of the squared standardised residuals of each draw."""
        readings = self.readings
        if not isinstance(readings, LinearReadings):
            return np.array([np.square(readings.standardised(draw)).sum() for draw in whole])
        pieces = np.array_split(whole - readings.origin, 1 + len(whole) * len(readings.z) // _CELLS_AT_ONCE)
        residuals = (readings.noise.whiten(readings.z - (readings.matrix @ piece.T).T) for piece in pieces)
        return np.concatenate([np.square(u).sum(axis=1) for u in residuals])

    def priors(self) -> Priors:
        mass, notes = super().priors()
        return Priors(mass, (*notes, *[_AS_KNOWN] * (self.fit.noise_df < np.inf)))


class NoisyTarget(ReadingsTarget):
    """The last coordinate is the noise over the root mean square of the residuals. Under the default prior it is
    independent of the others, however few the readings.
    """

    def __init__(self, fit: RetainedFit, stated: object, sd: float) -> None:
        if not sd:
            raise NoEstimateError(
                "The model fits the readings exactly, so the posterior of the noise is improper. State it, as in "
                "noise=0.5.",
                ["noise"],
            )
        super().__init__(fit, stated, (PositivePrior("noise", is_noise=True),))
        name = "noise" + "_" * ("noise" in self.names)
        self.sd, self.count, self.placed = sd, self.readings.noise.count, []
        self.names, self.labels = (*self.names, name), (*self.labels, name)
        self.mode, self.root = np.append(self.mode, 1), np.vstack([self.root, np.zeros(self.root.shape[1])])
        self.ranges = Ranges(np.append(self.ranges.lower, 0), np.append(self.ranges.upper, np.inf))
        self.is_doubtful = np.append(self.is_doubtful, False)

    def weigh(self, points: Array, generator: np.random.Generator | None) -> tuple[Array, Array]:
        free, slopes = self.ranges.values(points)
        whole, squares, is_inside = self.columns(free[:, :-1]), np.full(len(free), np.nan), self.ranges.holds(free)
        squares[is_inside] = self.squares(whole[is_inside])
        usual = self.sd * np.sqrt(squares / self.count)
        logs = self._joint(whole, squares, noise := usual * free[:, -1]) + np.log(usual) + slopes.sum(axis=1)
        return np.where(np.isfinite(logs), logs, -np.inf), np.column_stack([whole, noise])

    def log_posterior(self, columns: Mapping[str, Array], count: int) -> Array:
        free = np.column_stack([*(columns[name] for name in self.labels[:-1]), np.ones(count)])
        whole, squares, is_inside = self.columns(free[:, :-1]), np.full(count, np.nan), self.ranges.holds(free)
        squares[is_inside] = self.squares(whole[is_inside])
        logs = self._joint(whole, squares, columns.get(self.names[-1], np.full(count, self.sd)))
        return np.where(np.isfinite(logs), logs, -np.inf)

    def _joint(self, whole: Array, squares: Array, noise: Array) -> Array:
        """The fit's likelihood holds the noise at its estimate, and `squares` are standardised by that."""
        ratio, constant = noise / self.sd, self.readings.noise.loss(np.zeros(0), 0)[0]
        logs = -squares / ratio**2 / 2 - self.count * np.log(ratio) - constant
        return np.asarray(logs + self.log_prior(whole, whole) + self.positives[0].log_density(noise))


def target_of(fit: RetainedFit, stated: object, estimated_noise: float | None) -> ParametricTarget:
    if not isinstance(fit.likelihood, Readings):
        return ParametricTarget(fit, stated)
    return ReadingsTarget(fit, stated) if estimated_noise is None else NoisyTarget(fit, stated, estimated_noise)
