"""A likelihood of a few named parameters, and the objective that it makes with a prior."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from math import inf, isfinite, nan
from typing import Literal, NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray, IntArray
from maxpost.errors import Error
from maxpost.parametric import diagnosis
from maxpost.parametric.modified_root import Expansion
from maxpost.priors.penalty import Penalty
from maxpost.solvers.addition import Addition
from maxpost.solvers.bounded import Constraints, bounded_step
from maxpost.solvers.descent import TO_ROUNDING, Point, StalledError, minimise
from maxpost.solvers.local import Derivatives, LocalCurvature, LocalModel
from maxpost.solvers.proximal import on_kink

# "endless": the objective flattens out for ever. "unbounded": it falls without limit.
Trouble = Literal["", "stalled", "endless", "unbounded"]


class Descent(NamedTuple):
    """Where a search ended. `held` are the parameters that are fixed, or have reached a bound or a kink.

    `noise` is the rounding error of `value`. `chart` is given by a search that had no need to move.
    """

    x: Array
    value: float
    noise: float
    held: BoolArray
    trouble: Trouble = ""
    cause: str = ""
    chart: Chart | None = None


class Mode(NamedTuple):
    """A verified minimum. `root @ root.T` is the covariance of the `free` parameters.

    `information` is the likelihood's own curvature, for those who ask which parameters the data determine.
    """

    x: Array
    value: float
    loglik: float
    free: BoolArray
    root: Array
    information: LocalCurvature | None = None


class Failure(NamedTuple):
    """Why a search found no mode, and how low it came. If it `overrules`, no higher mode is the optimum."""

    error: Error
    value: float
    overrules: bool = False


class ParametricLikelihood(ABC):
    """Subclasses set `names`, `lower` and `upper` (infinite for no bound, equal for a fixed value), and give `at`.

    They run with NumPy's floating-point warnings off. `at` is never called outside the bounds, but may be on one.

    Attributes:
        regular: Vouches that a minimum exists, and saves two evaluations a parameter.
        cornered: Allows a minimum that is sharper than its curvature.
        nat: What counts as one nat in a test. It is less where the weights add up to less than 1.
        advice: Ends the message of a failure.
    """

    names: tuple[str, ...]
    lower: Array
    upper: Array
    regular: bool = False
    cornered: bool = False
    tolerance: float = TO_ROUNDING
    nat: float = 1.0
    advice: str = "Give it a prior, or fix its value."

    @property
    def is_doubtful(self) -> bool:
        """Whether its searches may have ended short of a minimum, for want of an exact curvature."""
        return False

    @property
    def fixed(self) -> Array:
        """NaN for a parameter that may move."""
        return np.where(self.lower == self.upper, self.lower, nan)

    @abstractmethod
    def at(self, x: Array) -> LocalModel:
        """The negative log-likelihood, with all its constants."""

    def minimum(self, objective: ParametricPosterior, start: Array) -> Array:
        """Where `objective` is least, in the parameters as named. Raises `StalledError`."""
        return objective.descend(start)

    def search(self, objective: ParametricPosterior, start: Array) -> Descent:
        """One descent from one start. Override it to search in other coordinates, or across kinks."""
        return objective.descent(lambda x: self.minimum(objective, x), start)

    def chart(self, objective: ParametricPosterior, x: Array, free: BoolArray) -> Chart:
        """The coordinates in which an optimum is verified, and a profile is measured."""
        return Chart(objective, x, free)

    def information(self, x: Array, local: LocalModel) -> LocalCurvature:
        """The curvature behind the standard errors. By default it is the one that the steps use."""
        return local.derivatives()[1]

    def is_regular(self, objective: ParametricPosterior, start: Array, found: Descent, root: Array) -> bool:
        """Whether a stationary point with this root of the covariance, in its chart, needs no probes."""
        return self.regular

    def warm_start(self, objective: ParametricPosterior, starts: Sequence[Array]) -> Array | None:
        """A place from which one search can stand for those from all the starts."""
        return None

    def retries(self, objective: ParametricPosterior, start: Array, best: Callable[[], Mode | None]) -> Iterator[Array]:
        """More starts, for as long as `best()`, the verified optimum so far, is not convincing."""
        yield from ()

    def diagnose(self, objective: ParametricPosterior, start: Array, found: Descent, loose: BoolArray) -> Failure:
        """Why the search found no mode. `loose` are the parameters in which its end proved to be flat."""
        names, x, advice = self.names, found.x, self.advice
        if loose.any():
            return Failure(diagnosis.undetermined(names, x, loose, advice), found.value)
        if not found.trouble:  # the likelihood is infinite
            return Failure(diagnosis.runaway(names, x, objective.on_bound(x), advice), found.value)
        escaped = diagnosis.escaped(
            lambda x: objective.at(x).value, objective.projected(start), x, objective.constraints[:2]
        )
        if escaped.any():
            return Failure(diagnosis.runaway(names, x, escaped, advice), found.value)
        return Failure(diagnosis.not_reached(names, x, f"{found.cause} {advice}"), found.value)

    def versions(self) -> Iterator[ParametricLikelihood]:
        """For use after the fit. A user's function may have changed since, so callers check each in turn."""
        yield self

    def near(self, x: Array, curvature: LocalCurvature, penalty: Penalty) -> Near:
        """The same values, with derivatives that are good enough, and quick, around an optimum with this curvature."""
        return lambda held, measured: self


# Gives the likelihood for one walk, from the parameters that it holds, and whether it needs a determinant.
Near = Callable[[BoolArray, bool], ParametricLikelihood]


class ParametricPosterior:
    """Negative log-likelihood + penalty, within the bounds of both. `fixed` is NaN for a parameter that may move."""

    def __init__(self, likelihood: ParametricLikelihood, penalty: Penalty, fixed: Array | None = None) -> None:
        self.likelihood, self.penalty = likelihood, penalty
        self.fixed = likelihood.fixed if fixed is None else fixed
        self.held: BoolArray = self.fixed == self.fixed
        self._last: tuple[bytes, LocalModel] | None = None

    def of(self, likelihood: ParametricLikelihood) -> ParametricPosterior:
        """The same prior and fixed values, with another likelihood."""
        return ParametricPosterior(likelihood, self.penalty, self.fixed)

    def holding(self, places: int | IntArray | BoolArray, values: float | Array) -> ParametricPosterior:
        """The same objective with more parameters fixed."""
        fixed = self.fixed.copy()
        fixed[places] = values
        return ParametricPosterior(self.likelihood, self.penalty, fixed)

    @cached_property
    def constraints(self) -> Constraints:
        """A fixed parameter has both its bounds on its value."""
        lower, upper = (np.where(self.held, self.fixed, end) for end in (self.likelihood.lower, self.likelihood.upper))
        for places, law in self.penalty.laws():
            lower[places] = np.maximum(lower[places], law.support[0])
            upper[places] = np.minimum(upper[places], law.support[1])
        return Constraints(lower, upper, self.penalty.rate, self.penalty.centre)

    @cached_property
    def _is_bounded(self) -> bool:
        return bool(np.isfinite(self.constraints.lower).any() or np.isfinite(self.constraints.upper).any())

    def forget(self) -> None:
        """For a likelihood that has changed how it measures its derivatives."""
        self._last = None

    def data_term(self, x: Array) -> LocalModel:
        """The likelihood at `x`. The last place is remembered, derivatives and all."""
        last, key = self._last, x.tobytes()
        if last is None or last[0] != key:
            local = self.likelihood.at(x)
            last = self._last = key, LocalModel(local.value, _once(local.derivatives), local.noise)
        return last[1]

    def at(self, x: Array) -> LocalModel:
        """The whole objective. Its value includes the kinks, and its derivatives do not."""
        local, penalty = self.data_term(x), self.penalty
        if penalty.is_flat or not isfinite(local.value):
            return local
        value, prior_gradient, addition = penalty.smooth(x)

        def derivatives() -> Derivatives:
            gradient, curvature = local.derivatives()
            return gradient + prior_gradient, _with_addition(curvature, addition)

        noise = local.noise + 16 * EPSILON * abs(local.value)
        return LocalModel(local.value + value + penalty.kinks(x), derivatives, noise)

    def with_prior(self, information: LocalCurvature, x: Array) -> LocalCurvature:
        return information if self.penalty.is_flat else _with_addition(information, self.penalty.smooth(x)[2])

    def projected(self, x: Array) -> Array:
        """`x` within the bounds, and exactly on any bound or kink that it misses only by rounding."""
        lower, upper, rate, centre = self.constraints
        if self.penalty.has_kinks:
            x = np.where(on_kink(x, rate, centre), centre, x)
        return np.minimum(np.maximum(x, lower), upper) if self._is_bounded else x

    def descend(
        self, start: Array, *, last_step: bool = False, max_steps: int = 200, tolerance: float | None = None
    ) -> Array:
        """Newton's method, by default to the likelihood's tolerance. Raises `StalledError`.

        The step that is left then is taken if it lands on a bound or a kink, or if `last_step` asks for it.
        """
        tolerance = tolerance or self.likelihood.tolerance
        optimum = minimise(self._point, self.projected(start), tolerance=tolerance, max_steps=max_steps)
        x = self.projected(optimum.x)
        landed = self.projected(x + optimum.step.direction)
        if not (last_step and optimum.step.gap <= tolerance):
            if not (arrived := self.on_bound(landed) | self.on_kink(landed)).any():
                return x
            landed = np.where(arrived, landed, x)
        return landed if self.at(landed).value < inf else x

    def descent(self, minimum: Callable[[Array], Array], start: Array) -> Descent:
        """Where `minimum` ends from `start`, or else where it stalls."""
        x, cause = self.projected(start), ""
        try:
            x = minimum(x)
        except StalledError as stall:
            x, cause = x if stall.x is None else self.projected(stall.x), str(stall)
        (value, _, noise), held = self.at(x), self.on_bound(x) | self.on_kink(x)
        return Descent(x, value if value < inf else inf, noise, held, "stalled" if cause else "", cause)

    def on_bound(self, x: Array) -> BoolArray:
        return (x <= self.constraints.lower) | (x >= self.constraints.upper)

    def on_kink(self, x: Array) -> BoolArray:
        return on_kink(x, self.penalty.rate, self.penalty.centre)

    def _point(self, x: Array) -> Point:
        x = self.projected(x)
        local = self.at(x)
        return Point(local.value, lambda: bounded_step(x, *local.derivatives(), self.constraints), local.noise)


Search = Callable[[ParametricPosterior, Array], Descent]


class Chart:
    """The objective as a function of a move from `origin`, with a coordinate for each `free` parameter.

    Here the coordinates are those parameters as named.
    """

    def __init__(self, objective: ParametricPosterior, origin: Array, free: BoolArray) -> None:
        self.objective, self.origin, self.free = objective, origin, free

    def moved(self, move: Array) -> Array:
        """The parameters there, which may lie out of bounds."""
        x = self.origin.copy()
        x[self.free] += move
        return x

    def at(self, move: Array) -> LocalModel:
        local = self.objective.at(self.objective.projected(self.moved(move)))

        def derivatives() -> Derivatives:
            gradient, curvature = local.derivatives()
            return gradient[self.free], curvature.among(self.free)

        return LocalModel(local.value, derivatives, local.noise)

    @cached_property
    def value(self) -> float:
        return self.at(np.zeros(np.count_nonzero(self.free))).value

    @property
    def sizes(self) -> Array:
        """For each coordinate, a move that changes its parameter out of recognition."""
        return np.abs(self.origin[self.free])

    @cached_property
    def information(self) -> LocalCurvature:
        """The likelihood's own curvature in all the parameters as named."""
        return self.objective.likelihood.information(self.origin, self.objective.data_term(self.origin))

    def curvature(self) -> LocalCurvature:
        """The inverse covariance of the coordinates, if the origin is an optimum."""
        return self.objective.with_prior(self.information, self.origin).among(self.free)

    def unidentified(self) -> Array:
        """Columns that span the directions that the curvature's root does not see: the most exact diagnosis."""
        if self.information.root is None:
            return np.zeros((np.count_nonzero(self.free), 0))
        return self.objective.with_prior(self.information.without_hessian(), self.origin).among(self.free).flat_axes()

    def parameters(self, coordinates: BoolArray) -> BoolArray:
        """Which parameters these coordinates move."""
        moving = self.free.copy()
        moving[self.free] = coordinates
        return moving

    def mode(self, value: float, root: Array) -> Mode:
        """The origin as an optimum, given the root of the coordinates' covariance."""
        return Mode(self.origin, value, self._loglik(value), self.free, root, self.information)

    @cached_property
    def expansion(self) -> Expansion:
        local, penalty, x = self.objective.at(self.origin), self.objective.penalty, self.origin
        gradient, curvature = local.derivatives()
        gradient = gradient + penalty.rate * np.sign(x - penalty.centre)
        return Expansion(local.value, gradient, curvature.dense(), self.free, np.zeros(len(x)))

    def _loglik(self, value: float) -> float:
        return -value if self.objective.penalty.is_flat else -self.objective.data_term(self.origin).value


def prior_centre(penalty: Penalty, elsewhere: Array | float) -> Array:
    """Each parameter's prior median, and `elsewhere` for those with a flat prior."""
    return np.where(penalty.covered, penalty.middle, elsewhere)


def _with_addition(curvature: LocalCurvature, addition: Addition) -> LocalCurvature:
    """Ties join a curvature's root, where both have one, and so keep their digits."""
    if curvature.root is None or not addition.ties or any(tie.is_indefinite for tie in addition.ties):
        return curvature._replace(hessian=addition.added_to(curvature.hessian.astype(float)))
    axes = np.eye(len(addition.diagonal))
    return curvature.plus(addition.diagonal, np.vstack([tie.root() @ axes[tie.places] for tie in addition.ties]))


def _once(compute: Callable[[], Derivatives]) -> Callable[[], Derivatives]:
    kept: list[Derivatives] = []

    def derivatives() -> Derivatives:
        if not kept:
            kept.append(compute())
        return kept[0]

    return derivatives
