"""What the sampler asks of a posterior, and the answer for one whose parameters can be drawn as they are."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from maxpost.arrays import Array, BoolArray

LOG_REACH = 14.0
"""How far a logarithm or a logit is followed: a millionfold. Further out, rounding would have the last word."""
SCOUTS = 24
"""How many places of one kind are tried for another mode."""


class Start(NamedTuple):
    """A first proposal, in coordinates without bounds.

    Attributes:
        labels: For messages, the parameter that each coordinate stands for.
        root: Of a covariance. A coordinate whose row is 0 is not known, and its place and width are searched for.
        reach: How far from the centre each coordinate can be followed.
        is_doubtful: The coordinates in which the posterior may be improper.
    """

    labels: tuple[str, ...]
    centre: Array
    root: Array
    reach: Array
    is_doubtful: BoolArray


class Priors(NamedTuple):
    """`log_mass` is that of the prior within the bounds. Where it is NaN, one of the `notes` says why."""

    log_mass: float
    notes: tuple[str, ...] = ()


class Target(ABC):
    """A posterior's log-density, for many draws at once, one a row. Its methods run within `reading`.

    Attributes:
        names: The columns of the draws.
        latent: How many of them, at the end, no summary lists, as a group's levels.
        caution: What a user who asks for draws must be warned of.
    """

    names: tuple[str, ...]
    latent: int = 0
    caution: str = ""

    def reading(self) -> AbstractContextManager[Any]:
        """It may raise, if the data are no longer those of the fit."""
        return np.errstate(all="ignore")

    @abstractmethod
    def start(self) -> Start: ...

    @abstractmethod
    def priors(self) -> Priors: ...

    @abstractmethod
    def weigh(self, points: Array, generator: np.random.Generator | None) -> tuple[Array, Array]:
        """The log-density of these coordinates, and the draws that they stand for.

        What has no coordinate is drawn here, and the density is then an unbiased estimate. Without a `generator` it
        stays at the middle of its law.
        """

    @abstractmethod
    def log_posterior(self, columns: Mapping[str, Array], count: int) -> Array:
        """Of `count` draws, which have at least the columns of `params`."""

    def scouts(self, generator: np.random.Generator) -> Iterator[Array]:
        """Where there may be several modes: sets of coordinates, from some of which to climb."""
        yield from ()

    def remedy(self, label: str) -> str:
        """For a posterior that does not fall off in this coordinate."""
        return f"Fit again with a proper prior on it, as in prior={{{label!r}: mp.Normal(mean, sd)}}."

    def heights(self, points: Array) -> Array:
        return self.weigh(points, None)[0]


@dataclass(frozen=True, eq=False)
class Ranges:
    """A parameter with one bound has the logarithm of its distance as its coordinate, and one with two a logit."""

    lower: Array
    upper: Array

    @cached_property
    def is_bounded(self) -> BoolArray:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    def values(self, points: Array) -> tuple[Array, Array]:
        """With the logarithm of each one's slope in its coordinate."""
        values, slopes = points.copy(), np.zeros(points.shape)
        for place in np.flatnonzero(self.is_bounded).tolist():
            own, lower, upper = points[..., place], self.lower[place], self.upper[place]
            if np.isfinite(width := upper - lower):
                values[..., place] = np.where(own < 0, lower + width * expit(own), upper - width * expit(-own))
                slopes[..., place] = np.log(width) + log_expit(own) + log_expit(-own)
            else:
                values[..., place] = lower + np.exp(own) if lower > -np.inf else upper - np.exp(own)
                slopes[..., place] = own
        return values, slopes

    def points(self, values: Array) -> Array:
        """NaN outside the range."""
        below = np.where(self.lower > -np.inf, np.log(values - self.lower), 0)
        above = np.where(self.upper < np.inf, np.log(self.upper - values), 0)
        return np.where(self.is_bounded, np.where(self.lower > -np.inf, below - above, above), values)

    def holds(self, values: Array) -> BoolArray:
        return np.asarray(((self.lower <= values) & (values <= self.upper) & np.isfinite(values)).all(axis=-1))

    def inside(self, values: Array, steps: Array) -> Array:
        """At least these steps from any bound, or a quarter of the range."""
        steps = np.minimum(steps, (self.upper - self.lower) / 4)
        return np.clip(values, self.lower + steps, self.upper - steps)


class DirectTarget(Target):
    """Each free parameter is a coordinate. A subclass sets the attributes, and gives the density within `ranges`.

    Attributes:
        labels: The free parameters' names.
        mode: Their estimates, all finite.
        root: Of their covariance, with a row of 0 for each that has none.
        is_doubtful: As in `Start`.
        has_one_mode: Whether that is known.
    """

    labels: tuple[str, ...]
    mode: Array
    root: Array
    ranges: Ranges
    is_doubtful: BoolArray
    has_one_mode: bool = False

    @abstractmethod
    def log_density(self, free: Array) -> Array: ...

    @abstractmethod
    def columns(self, free: Array) -> Array:
        """The draws that these free parameters stand for."""

    def from_prior(self, generator: np.random.Generator) -> Array:
        """A draw, which stays at the mode where the prior is flat."""
        return self.mode

    def start(self) -> Start:
        ranges, sd = self.ranges, np.hypot.reduce(self.root, axis=1, initial=0)
        is_near = ranges.inside(self.mode, sd) != self.mode
        is_on_bound = (self.mode <= ranges.lower) | (self.mode >= ranges.upper)
        steps = np.where(sd > 0, sd, is_on_bound * np.where(self.mode != 0, np.abs(self.mode), 1) / 100)
        centre = ranges.points(ranges.inside(self.mode, steps))
        # Within an error of a bound, the curvature says little of the posterior.
        root = np.where(is_near[:, None], 0, self.root * np.exp(-ranges.values(centre)[1])[:, None])
        return Start(self.labels, centre, root, np.where(ranges.is_bounded, LOG_REACH, np.inf), self.is_doubtful)

    def weigh(self, points: Array, generator: np.random.Generator | None) -> tuple[Array, Array]:
        free, slopes = self.ranges.values(points)
        return within(self.ranges.holds(free), self.log_density, free) + slopes.sum(axis=1), self.columns(free)

    def scouts(self, generator: np.random.Generator) -> Iterator[Array]:
        """Modes have twins with other signs, and with parameters exchanged. Others lie far off, or near the prior."""
        if self.has_one_mode:
            return
        mode, shape, swapped = self.mode, (SCOUTS, len(self.mode)), np.tile(self.mode, (SCOUTS, 1))
        for own in swapped:
            pair = generator.permutation(len(mode))[:2]
            own[pair] = own[pair[::-1]]
        yield far_from(self.start(), generator)
        yield from map(
            self.ranges.points,
            (
                np.vstack([mode * (1 - 2 * np.eye(len(mode))), mode * generator.choice([-1, 1], shape), -mode]),
                swapped,
                mode * np.exp(generator.standard_normal(shape)),
                np.array([self.from_prior(generator) for _ in range(SCOUTS)]),
            ),
        )


def far_from(start: Start, generator: np.random.Generator) -> Array:
    """Places from 4 to 100 standard deviations away."""
    steps = generator.standard_normal((SCOUTS, start.root.shape[1])) * np.geomspace(4, 100, SCOUTS)[:, None]
    return np.asarray(start.centre + steps @ start.root.T)


def within(is_possible: BoolArray, log_density: Callable[[Array], Array], draws: Array) -> Array:
    """The log-density of the possible draws. It is −inf for the others, and wherever it has no finite value."""
    logs = np.full(len(draws), -np.inf)
    if is_possible.any():
        logs[is_possible] = log_density(draws[is_possible])
    return np.where(np.isfinite(logs), logs, -np.inf)
