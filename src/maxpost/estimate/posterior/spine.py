"""A change of all the coordinates that follows a posterior along one of them, as it bends, widens or narrows.

At each of a few places along that one, a small importance sample measures the slice across it. So a banana, a funnel or
the cone that separated data leave becomes nearly standard normal.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

from maxpost.arrays import Array, IntArray
from maxpost.estimate.posterior.proposal import Component
from maxpost.estimate.posterior.scouting import FARTHEST
from maxpost.estimate.posterior.warp import Warp
from maxpost.estimate.posterior.weights import effective_number, tempered
from maxpost.solvers.dense import triangle

# In standard deviations. Far out each is 1.35 times the last.
_PLACES = np.sinh(np.arange(0.3, np.arcsinh(FARTHEST), 0.3))
_DRAWS, _DRAWS_BY_COORDINATE, _MOST_ROUNDS = 80, 30, 5
# A slice is measured once its weights are worth this share of its draws.
_MEASURED = 0.45
# In nats under the largest: the walk ends at a slice that stands for so little mass.
_END = 10.0


class Slice(NamedTuple):
    """`shape` has its centre, the logarithms of its root's diagonal, and then that root with a diagonal of 1."""

    place: float
    log_mass: float
    shape: Array


@dataclass(frozen=True, eq=False)
class Spine:
    """`order` has the followed coordinate first, and so has `frame`, the normal law in whose units it is measured."""

    order: IntArray
    frame: Component
    places: Array
    shapes: Array
    warp: Warp

    @classmethod
    def of(cls, heights: Callable[[Array], Array], main: Component, along: int, generator: np.random.Generator) -> Self:
        size = len(main.centre)
        order = np.r_[along, np.delete(np.arange(size), along)]
        frame = Component(1.0, main.centre[order], triangle(main.root[order].T).T)

        def measured(place: float, shape: Array) -> Slice:
            def across(steps: Array) -> Array:
                points = frame.centre + np.insert(steps, 0, place, axis=1) @ frame.root.T
                return heights(points[:, order.argsort()])

            return Slice(place, *_measured(across, _component(shape, size - 1), generator))

        middle = measured(0.0, _shape(Component(1.0, np.zeros(size - 1), np.eye(size - 1))))
        slices = [*list(_walk(measured, middle, -_PLACES))[::-1], middle, *_walk(measured, middle, _PLACES)]
        places, masses, shapes = map(np.array, zip(*slices, strict=True))
        return cls(order, frame, places, shapes, Warp.of(along, places, np.nan_to_num(masses, neginf=-1e300)))

    def applied(self, points: Array) -> tuple[Array, Array]:
        """The places that these stand for, and the logarithm of the Jacobian."""
        points, slopes = self.warp.applied(points)
        own, others, size = points[:, self.order[0]], points[:, self.order[1:]], len(self.order) - 1
        cells = np.searchsorted(self.places[1:-1], own)
        shares = ((own - self.places[cells]) / np.diff(self.places)[cells])[:, None]
        # Beyond the last slice the centre goes on straight, and the width stays.
        shares = np.where(np.arange(self.shapes.shape[1]) < size, shares, np.clip(shares, 0, 1))
        centres, logs, units = np.split(
            self.shapes[cells] + shares * np.diff(self.shapes, axis=0)[cells], [size, 2 * size], 1
        )
        others = centres + np.einsum("dab,db->da", units.reshape(-1, size, size), np.exp(logs) * others)
        moved = self.frame.centre + np.column_stack([own, others]) @ self.frame.root.T
        return moved[:, self.order.argsort()], slopes + logs.sum(axis=1) + np.linalg.slogdet(self.frame.root)[1]


def _walk(measured: Callable[[float, Array], Slice], middle: Slice, places: Array) -> Iterator[Slice]:
    """Each slice is looked for where the last two point."""
    last, trend, most = middle, 0 * middle.shape, middle.log_mass
    for place in places.tolist():
        found = measured(place, last.shape + trend * (place - last.place))
        yield found
        most = max(most, mass := found.log_mass + np.log(np.hypot(1, place)))
        if not mass > most - _END:
            return
        last, trend = found, (found.shape - last.shape) / (place - last.place)
        trend[int(np.sqrt(len(trend) + 1)) - 1 :] /= 2  # the widths' trend is mostly noise


def _measured(
    heights: Callable[[Array], Array], guess: Component, generator: np.random.Generator
) -> tuple[float, Array]:
    size = len(guess.centre)
    count = _DRAWS + _DRAWS_BY_COORDINATE * size
    for _ in range(_MOST_ROUNDS):
        logs = heights(points := guess.drawn(count, generator)) - guess.log_density(points)
        if np.isfinite(logs).sum() < 4 * (size + 2):
            break
        guess = guess.refitted(points, tempered(logs, count / 6))
        if effective_number(softmax(logs)) > _MEASURED * count:
            break
    return float(logsumexp(logs) - np.log(count)), _shape(guess)


def _shape(law: Component) -> Array:
    return np.concatenate([law.centre, np.log(law.root.diagonal()), (law.root / law.root.diagonal()).ravel()])


def _component(shape: Array, size: int) -> Component:
    return Component(1.0, shape[:size], shape[2 * size :].reshape(size, size) * np.exp(shape[size : 2 * size]))
