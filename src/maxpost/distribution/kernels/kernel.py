"""The log-likelihood of one law for one set of observations: where to search from, and why there is no estimate."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import product
from math import inf, isfinite
from typing import Self

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.distribution.data import existence
from maxpost.distribution.data.observations import THINNED_ROWS, Group, Observations
from maxpost.errors import InputError
from maxpost.laws import Law
from maxpost.laws.base import Domain, LawKind
from maxpost.parametric.likelihood import Descent, Failure, Mode, ParametricPosterior, prior_centre
from maxpost.parametric.modes import best_mode
from maxpost.parametric.transformed import TransformedLikelihood
from maxpost.priors.penalty import Penalty
from maxpost.solvers.descent import TO_ROUNDING

_SMALLEST, _LARGEST = 1e-305, 1e305
_COSTLY_ROWS, _COSTLY_TOLERANCE = 20_000, 1e-10
# In working coordinates: an error or a distance that matters, the way to a rival mode, and a search gone astray.
VAGUE, _HOP, _ASTRAY = 0.3, 1.5, 5.0


class Kernel(TransformedLikelihood):
    """Works on vectors of all the law's parameters. A subclass sets the axes, and gives `starts` and `_terms`.

    Attributes:
        position: Which parameter moves the law along, where the others shape it.
        rows: How many rows one evaluation costs.
        has_reference: Whether a prior that is flat along the axes is known to match repeated sampling.
    """

    position = -1
    rows: int
    has_reference = True

    def __init__(self, law: LawKind, data: Observations) -> None:
        super().__init__(tuple(law.domains), data.n, (data.exact or data).n)
        self.law, self.data = law, data

    @abstractmethod
    def starts(self, known: Array) -> list[Array]:
        """Places to search from, which keep the entries of `known` that are not NaN."""

    @cached_property
    def tolerance(self) -> float:  # type: ignore[override]
        return _COSTLY_TOLERANCE if self.rows > _COSTLY_ROWS else TO_ROUNDING

    def allows(self, values: Sequence[float]) -> bool:
        return all(map(is_valid, values, self.law.domains.values()))

    def reported(self, x: Array) -> Array:
        """`x` as users see it."""
        return np.array([axis.reported(value) for axis, value in zip(self.axes, x.tolist(), strict=True)])

    def law_at(self, x: Array) -> Law:
        return self.law(*self.reported(x).tolist())

    def mode(self, penalty: Penalty, fixed: Array) -> Mode:
        """`fixed` is NaN for the parameters to estimate. Raises `NoEstimateError` or `ConvergenceError`."""
        objective = ParametricPosterior(self, penalty, fixed)
        if penalty.is_flat and not objective.held.any():
            existence.refuse_known_cases(self.law, self.data)
        return best_mode(objective, self.all_starts(objective))

    def softened(self) -> Self:
        """The likelihood that limits rest on. It differs where the optimum puts an end of the support on a value."""
        return self

    def is_nearly_normal(self, x: Array) -> bool:
        """Whether small errors at `x` mean that the likelihood is normal there."""
        return True

    def remarks(self, mode: Mode) -> list[str]:
        return []

    def all_starts(self, objective: ParametricPosterior) -> list[Array]:
        """Those that the data suggest, and the prior's centre: far from the data it can make a second mode."""
        penalty, fixed = objective.penalty, objective.fixed
        if penalty.is_flat:
            return self.starts(fixed)
        centre, starts = prior_centre(penalty, np.nan), []
        centre = np.where(objective.on_bound(centre) | (centre != centre), fixed, centre)
        for start in self.starts(fixed):
            outside = objective.on_bound(start) & (centre == centre) & ~objective.held
            starts += self.starts(np.where(outside, centre, fixed))[:1] if outside.any() else [start]
        if not np.array_equal(centre, fixed, equal_nan=True):
            starts.append(self.starts(centre)[0])
        for place in np.flatnonzero((penalty.rate > 0) & (centre == penalty.centre)).tolist():
            # A first step could leap over a mode at the kink.
            if not (on_kink := self.search(objective.holding(place, centre[place]), starts[-1])).trouble:
                starts.insert(-1, on_kink.x)
        return starts

    def warm_start(self, objective: ParametricPosterior, starts: Sequence[Array]) -> Array | None:
        """The best end of searches on a few rows that stand for many, if these leave no doubt."""
        if self.rows <= _COSTLY_ROWS or self.cornered:
            return None
        if not any(len(group) > 4 * THINNED_ROWS for group in self.data.groups):
            return None
        light = type(self)(self.law, self.data.changed(Group.thinned))
        if light.rows > self.rows / 2:
            return None
        light.tolerance = 1e-6 * self.n
        ends = [end for start in starts if (end := light.search(objective.of(light), start)).trouble != "unbounded"]
        best = min(ends, key=lambda end: end.value, default=None)
        if best is None or any(end.trouble or end.value > best.value + 1e-4 * self.n for end in ends):
            return None
        # Two peaks that tie on the few rows need not on all.
        return None if any(max(map(abs, self.travel(best.x, end.x))) > VAGUE for end in ends) else best.x

    def retries(self, objective: ParametricPosterior, start: Array, best: Callable[[], Mode | None]) -> Iterator[Array]:
        """With censoring, a prior or a truncation can make a second mode beside a vague one. Hops look for it."""
        if not self.data.intervals or (mode := best()) is None:
            return
        if not self.data.truncated and (objective.penalty.is_flat or self.cornered):
            return
        derivatives = [self.axes[place].derivatives(mode.x[place])[0] for place in np.flatnonzero(mode.free)]
        if (np.abs(mode.root).sum(axis=1) > VAGUE * np.abs(derivatives)).any():
            yield from (beside.x for beside in self.neighbours(objective, mode.x, ~mode.free, _HOP))

    def neighbours(self, objective: ParametricPosterior, x: Array, held: BoolArray, step: float) -> Iterator[Descent]:
        """The fits with one more parameter held, a step to either side of `x`, and the others free to adapt."""
        for place, side in product(np.flatnonzero(~held).tolist(), (step, -step)):
            moved, more, axis = x.copy(), held.copy(), self.axes[place]
            moved[place], more[place] = axis.moved(x[place], side), True
            if (
                axis.side(x[place], side) > 0
                and self.allows(moved.tolist())
                and isfinite(objective.penalty.value(moved))
            ):
                beside = self.search(objective.holding(more, moved[more]), moved)
                if beside.trouble != "unbounded" and isfinite(beside.value):
                    yield beside

    def diagnose(self, objective: ParametricPosterior, start: Array, found: Descent, loose: BoolArray) -> Failure:
        if found.value == inf and objective.held.all():
            law = self.law_at(found.x)
            return Failure(InputError(f"{law!r} gives these data probability 0. Check the fixed values."), inf)
        travel = np.array(self.travel(start, found.x))
        # Far out, rounding stops a search that would have gone on.
        is_astray = bool(self.data.intervals) and np.abs(travel).max() > _ASTRAY
        if found.value == inf or (found.trouble == "stalled" and not is_astray):
            return Failure(existence.not_reached(self.law, found.x), found.value, overrules=True)
        error = existence.no_estimate(self.law, self.data, objective.penalty.covered, start, found.x, travel, loose)
        # A law that collapses onto one value does not count against a proper peak.
        return Failure(error, inf if found.trouble == "unbounded" else found.value, overrules=True)


def is_valid(value: float, domain: Domain) -> bool:
    """Whether a law can be computed with this value of a parameter."""
    inside = domain.lower + _SMALLEST < value < domain.upper and abs(value) < _LARGEST
    return inside or (value in domain.limits and value < inf)


def filled(known: Array, *guesses: float) -> Array:
    """The known values, and guesses for the others."""
    return np.array([guess if value != value else value for value, guess in zip(known.tolist(), guesses, strict=True)])
