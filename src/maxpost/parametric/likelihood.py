"""A likelihood of a few named parameters, and the objective that it makes with a prior."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from math import inf, isfinite

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.priors.penalty import Penalty
from maxpost.solvers.addition import Addition
from maxpost.solvers.bounded import Terrain, bounded_step
from maxpost.solvers.descent import TO_ROUNDING, Point, Step, minimise
from maxpost.solvers.local import Curvature, Local, Slopes
from maxpost.solvers.proximal import on_kink


class Likelihood(ABC):
    """Subclasses set `names`, `lower` and `upper` (infinite for no bound), and give `at`.

    They run with NumPy's floating-point warnings off. `at` is never called outside the bounds, but may
    be called on one. Setting `regular` vouches that a minimum exists, and saves two evaluations a
    parameter. `cornered` allows a minimum that is sharper than its curvature. `advice` ends the
    message of a failure.
    """

    names: tuple[str, ...]
    lower: Array
    upper: Array
    regular: bool = False
    cornered: bool = False
    tolerance: float = TO_ROUNDING
    advice: str = "Give it a prior, or fix its value."

    @abstractmethod
    def at(self, x: Array) -> Local:
        """The negative log-likelihood, with all its constants."""

    def minimum(self, objective: Posterior, start: Array) -> Array:
        """Where `objective` is least. Override it to search in other coordinates, or across kinks."""
        return objective.descend(start)

    def information(self, x: Array, local: Local) -> Curvature:
        """The curvature behind the standard errors. By default it is the one that the steps use."""
        return local.slopes()[1]

    def versions(self) -> Iterator[Likelihood]:
        """For use after the fit. A user's function may have changed since, so callers check each in turn."""
        yield self

    def near(self, x: Array, curvature: Curvature) -> Likelihood:
        """The same values, with slopes that are good enough, and quick, around an optimum with this curvature."""
        return self

    def retries(self, objective: Posterior, start: Array, best: Callable[[], Array | None]) -> Iterator[Array]:
        """More starts, for as long as `best()`, the verified optimum so far, is not convincing."""
        yield from ()


class Posterior:
    """Negative log-likelihood + penalty, within the bounds of both."""

    def __init__(self, likelihood: Likelihood, penalty: Penalty) -> None:
        self.likelihood, self.penalty = likelihood, penalty
        lower, upper = np.array(likelihood.lower, float), np.array(likelihood.upper, float)
        for places, law in penalty.laws():
            lower[places] = np.maximum(lower[places], law.support[0])
            upper[places] = np.minimum(upper[places], law.support[1])
        self.terrain = Terrain(lower, upper, penalty.rate, penalty.centre)
        self._bounded = bool(np.isfinite(lower).any() or np.isfinite(upper).any())
        self._last: tuple[bytes, Local] | None = None

    def forget(self) -> None:
        """For a likelihood that has changed how it measures its slopes."""
        self._last = None

    def data_term(self, x: Array) -> Local:
        """The likelihood at `x`. The last place is remembered, slopes and all."""
        last, key = self._last, x.tobytes()
        if last is None or last[0] != key:
            local = self.likelihood.at(x)
            last = self._last = key, Local(local.value, _once(local.slopes), local.noise)
        return last[1]

    def at(self, x: Array) -> Local:
        """The whole objective. Its value includes the kinks, and its slopes do not."""
        local, penalty = self.data_term(x), self.penalty
        if penalty.is_flat or not isfinite(local.value):
            return local
        value, pull, addition = penalty.smooth(x)

        def slopes() -> Slopes:
            gradient, curvature = local.slopes()
            return gradient + pull, with_addition(curvature, addition)

        noise = local.noise + 16 * EPSILON * abs(local.value)
        return Local(local.value + value + penalty.kinks(x), slopes, noise)

    def settled(self, x: Array) -> Array:
        """`x` within the bounds, and exactly on any bound or kink that it misses only by rounding."""
        lower, upper, rate, centre = self.terrain
        if self.penalty.has_kinks:
            x = np.where(on_kink(x, rate, centre), centre, x)
        return np.minimum(np.maximum(x, lower), upper) if self._bounded else x

    def descend(self, start: Array, *, last_step: bool = False, max_steps: int = 200) -> Array:
        """Newton's method, to the likelihood's tolerance. Raises `StalledError`.

        The step that is left then is taken if it lands on a bound or a kink, or if `last_step` asks for it.
        """
        optimum = minimise(self._point, self.settled(start), tolerance=self.likelihood.tolerance, max_steps=max_steps)
        x = self.settled(optimum.x)
        landed = self.settled(x + optimum.step.direction)
        if not (last_step and optimum.step.gap <= self.likelihood.tolerance):
            if not (arrived := self.on_bound(landed) | self.on_kink(landed)).any():
                return x
            landed = np.where(arrived, landed, x)
        return landed if self.at(landed).value < inf else x

    def on_bound(self, x: Array) -> BoolArray:
        return (x <= self.terrain.lower) | (x >= self.terrain.upper)

    def on_kink(self, x: Array) -> BoolArray:
        return on_kink(x, self.penalty.rate, self.penalty.centre)

    def _point(self, x: Array) -> Point:
        x = self.settled(x)
        local = self.at(x)

        def step() -> Step:
            return bounded_step(x, *local.slopes(), self.terrain)

        return Point(local.value, step, local.noise)


def with_addition(curvature: Curvature, addition: Addition) -> Curvature:
    """Ties join a curvature's root, where both have one, and so keep their digits."""
    if curvature.root is None or not addition.ties or any(tie.bends_down for tie in addition.ties):
        return curvature._replace(hessian=addition.added_to(curvature.hessian.astype(float)))
    axes = np.eye(len(addition.diagonal))
    return curvature.plus(addition.diagonal, np.vstack([tie.root() @ axes[tie.places] for tie in addition.ties]))


def prior_centre(penalty: Penalty, elsewhere: Array | float) -> Array:
    """Each parameter's prior median, and `elsewhere` for those with a flat prior."""
    return np.where(penalty.covered, penalty.middle, elsewhere)


def _once(compute: Callable[[], Slopes]) -> Callable[[], Slopes]:
    kept: list[Slopes] = []

    def slopes() -> Slopes:
        if not kept:
            kept.append(compute())
        return kept[0]

    return slopes
