"""The log-posterior of a mixture, whatever the law of its components.

Derivatives are in local coordinates, a row for each component: the logarithm of its weight, and then moves of its
own in which a step of 1 is a large one. The weights need not add up to 1 there. Their sum is charged for instead, as
a Poisson count's mean would be, which leaves the optimum and its errors as they are.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.blocks import map_blocks, row_blocks
from maxpost.mixture.rows import GOLDEN, Rows

# A share this far below the largest changes no sum, and smaller ones are slow to compute with.
_LEAST_LOG_SHARE = -200.0
_SCORE_CELLS = 1 << 18
NO_DOUBT = 1e-13
"""A product of two shares that is smaller adds nothing to the curvature."""


class Mixture(NamedTuple):
    """`parts` has the model's own form of each component. Both may have a first axis for several mixtures."""

    log_weights: Array
    parts: Array

    def at(self, places: Any) -> "Mixture":
        """Some of several mixtures, or some of the components of one."""
        return Mixture(self.log_weights[places], self.parts[places])


class WeakPrior(NamedTuple):
    """Each component has seen `rows` more observations with the covariance `scatter`, in the units of `Model.roots`.

    Where it `blurs`, each rounded value also stands for the whole of its cell, so nothing is gained by resting on it.
    """

    rows: float
    scatter: Array
    blurs: bool = False

    @property
    def added_count(self) -> float:
        """What it adds to each weight's count: just enough to keep it above 0."""
        return self.rows / 10


class Evaluation(NamedTuple):
    """The log-posterior at one mixture, but for a constant.

    Attributes:
        shares: Each component's probability for each row, shape (components, rows).
        logpdf: Of each row, in the user's units.
        complete: Each component's curvature, were the shares known.
        scores: Of some components and rows, shape (components, coordinates, rows).
        noise: The rounding error of `height`.
        matched: Where a step of EM leads, if that has a closed form.
        most_missing: A bound on the share of `complete` that any direction loses to the unknown shares.
    """

    mixture: Mixture
    height: float
    gradient: Array
    shares: Array
    logpdf: Array
    complete: Callable[[], Array]
    scores: Callable[[IntArray, Any], Array]
    noise: float
    matched: Callable[[], Mixture] | None = None
    most_missing: Callable[[], float] = lambda: inf


class Round(NamedTuple):
    """Several mixtures in one pass. `counts` are each component's rows, and `advance` takes some a step of EM."""

    heights: Array
    logpdf: Array
    counts: Array
    advance: Callable[[BoolArray], Mixture]


@dataclass(frozen=True, eq=False)
class Model(ABC):
    rows: Rows
    prior: WeakPrior

    has_spread = True
    """Whether a component can collapse onto a value, as one of counts cannot."""
    has_corners = False
    """Whether the maximum has locations that lie exactly on values."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many local coordinates a component has, its weight included."""

    @abstractmethod
    def evaluate(self, mixture: Mixture) -> Evaluation: ...

    @abstractmethod
    def _moved(self, parts: Array, step: Array) -> Array: ...

    @abstractmethod
    def round(self, mixtures: Mixture) -> Round: ...

    @abstractmethod
    def from_cells(self, cells: Array) -> Mixture:
        """Mixtures whose components suit these shares of the rows, shape (mixtures, components, rows)."""

    @abstractmethod
    def roots(self, parts: Array) -> Array:
        """For each component, a lower triangle L, where LLᵀ is its spread in units that suit the data."""

    @abstractmethod
    def named(self, parts: Array) -> Array:
        """The parameters that users see, a row for each component."""

    @abstractmethod
    def from_named(self, values: Array) -> Array:
        """The inverse of `named`. NaN where the values make no law."""

    @abstractmethod
    def slopes(self, parts: Array) -> Array:
        """Of `named` in each component's own coordinates, shape (components, size − 1, size − 1)."""

    @abstractmethod
    def coarseness(self, here: Evaluation) -> Array:
        """For each component, the step of the rounding over its least standard deviation."""

    @abstractmethod
    def blur_costs(self, here: Evaluation) -> float:
        """About how many nats the rows would lose, if each were spread over its cell of the rounding."""

    @property
    @abstractmethod
    def metric(self) -> Array:
        """About how much information one row has on each local coordinate."""

    @property
    def held(self) -> BoolArray:
        """The coordinates of a component that Newton's method must leave alone, since they rest on corners."""
        return np.zeros(self.size, bool)

    @abstractmethod
    def is_sound(self, parts: Array, counts: Array) -> Any:
        """False for each mixture that is on its way to an infinite likelihood."""

    def at_limits(self, here: Evaluation) -> Evaluation:
        """With each parameter that has all but reached an end of its range, as an infinite df, put there."""
        return here

    def jumps(self, here: Evaluation) -> Mixture | None:
        """A better mixture, which no smooth step leads to."""
        return None

    def on(self, rows: Rows) -> Self:
        return self if rows is self.rows else replace(self, rows=rows)

    def under(self, **changes: Any) -> Self:
        return replace(self, prior=self.prior._replace(**changes))

    def counts(self, here: Evaluation) -> Array:
        """How many rows each component has."""
        return here.gradient[:, 0] + self.expected(here.mixture) - self.prior.added_count

    @property
    def regular(self) -> BoolArray:
        """The coordinates of a component that have a standard error."""
        return np.ones(self.size, bool)

    def values(self, mixture: Mixture) -> Array:
        """The weight and then `named`, a row for each component."""
        return np.column_stack([np.exp(mixture.log_weights), self.named(mixture.parts)])

    def jacobian(self, mixture: Mixture) -> Callable[[Array], Array]:
        """Takes columns of moves in local coordinates to the changes that they make in `values`."""
        weights, slopes = np.exp(mixture.log_weights), self.slopes(mixture.parts)

        def changes(moves: Array) -> Array:
            own = moves.reshape(len(weights), self.size, moves.shape[1])
            in_weights = weights[:, None] * (own[:, 0] - weights @ own[:, 0])
            return np.hstack([in_weights[:, None], slopes @ own[:, 1:]]).reshape(moves.shape)

        return changes

    def moved(self, mixture: Mixture, step: Array) -> Mixture:
        log_weights = mixture.log_weights + step[:, 0]
        return Mixture(log_weights - np.logaddexp.reduce(log_weights), self._moved(mixture.parts, step[:, 1:]))

    def log_weights(self, counts: Array) -> Array:
        """The best for components with so many rows."""
        counts = counts + self.prior.added_count
        log_weights: Array = np.log(counts / counts.sum(axis=-1, keepdims=True))
        return log_weights

    def expected(self, mixture: Mixture) -> Array:
        """How many rows each weight stands for, with the prior's."""
        expected: Array = (self.rows.n + len(mixture.parts) * self.prior.added_count) * np.exp(mixture.log_weights)
        return expected

    def information(self, here: Evaluation, doubt: float = NO_DOUBT) -> Array:
        """Minus the Hessian: the complete information less what the unknown shares lose (Louis 1982).

        Of the rows whose two shares have a product under `doubt`, only some are read, and stand for the others.
        """
        count, size = here.gradient.shape
        whole, every = np.zeros((count, size, count, size)), np.arange(count)
        whole[every, :, every] = here.complete()
        if count * size * len(self.rows) <= _SCORE_CELLS:
            whole -= _missing(here.scores(every, slice(None)), here.shares, self.rows.counts)
        else:
            pairs = list(map(np.array, combinations(range(count), 2)))
            for pair, lost in zip(pairs, map_blocks(lambda pair: self._lost(here, pair, doubt), pairs), strict=True):
                whole[pair[:, None], :, pair] -= lost.transpose(0, 2, 1, 3)
        return whole.reshape(count * size, -1)

    def _lost(self, here: Evaluation, pair: IntArray, doubt: float) -> Array:
        """The missing information that lies between two components."""
        total = np.zeros((2, self.size, 2, self.size))
        for rows, weights in self._doubtful(here.shares[pair[0]] * here.shares[pair[1]], doubt):
            scores = here.scores(pair, rows).reshape(2 * self.size, -1)
            scores *= np.sqrt(weights)
            total += (scores @ scores.T).reshape(total.shape)
        total[0, :, 1] *= -1
        total[1, :, 0] *= -1
        return total

    def _doubtful(self, products: Array, doubt: float) -> Iterator[tuple[IntArray, Array]]:
        chosen = np.flatnonzero(products > doubt * self._lots)
        for block in row_blocks(len(chosen), max(_SCORE_CELLS // 4 // self.size, 256)):
            rows = chosen[block]
            yield rows, self.rows.counts[rows] * np.maximum(products[rows], doubt)

    @cached_property
    def _lots(self) -> Array:
        """Evenly spread from 0 to 1."""
        lots = np.arange(1, len(self.rows) + 1) * GOLDEN
        return np.asarray(lots - np.floor(lots))


def normalise(logs: Array) -> Array:
    """Turn log(weight·density), shape (…, components, rows), into shares in place. Gives each row's log-density."""
    top = np.maximum.reduce(logs, axis=-2, keepdims=True)
    logs -= top
    np.exp(np.maximum(logs, _LEAST_LOG_SHARE, out=logs), out=logs)
    total = np.add.reduce(logs, axis=-2, keepdims=True)
    logs *= 1 / total
    top += np.log(total)
    return top[..., 0, :]


def _missing(scores: Array, shares: Array, counts: Array) -> Array:
    """The sum over the rows of the covariance of the scores, of which each row has one component's."""
    count, size, _ = scores.shape
    shared = (scores * (shares * np.sqrt(counts))[:, None]).reshape(count * size, -1)
    missing: Array = -(shared @ shared.T).reshape(count, size, count, size)
    every = np.arange(count)
    missing[every, :, every] = (scores * (shares * (1 - shares) * counts)[:, None]) @ scores.transpose(0, 2, 1)
    return missing
