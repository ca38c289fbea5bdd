"""The profile of one of a mixture's parameters, which is held exactly."""

from math import atanh, copysign, inf, isfinite, tanh

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.profile import LONGEST_STEP, Profile, ProfilePoint
from maxpost.laws.base import Domain
from maxpost.mixture.ascent import Pin, climb
from maxpost.mixture.model import Evaluation, Mixture, Model
from maxpost.parametric.axes import Axis, LogAxis, LogitAxis, ReciprocalAxis
from maxpost.priors.penalty import Penalty

_NATS, _ERRORS = 1e-5, 1e-3
_RARE, _FIRST_STEP = 1e-4, 0.2
# A df or theta beyond this is as good as infinite.
_HUGE = 1e12


class MixtureProfile(Profile):
    """`root` is that of the parameters' covariance."""

    tolerance = _ERRORS

    def __init__(self, model: Model, here: Evaluation, root: Array, place: int, domain: Domain) -> None:
        values, se = model.values(here.mixture).ravel(), float(np.linalg.norm(root[place]))
        super().__init__(ProfilePoint(values, -here.height), place, se, Penalty.flat(len(values)))
        self.model, self.ends = model, (domain.lower, domain.upper)
        self.axis = _axis(domain)
        self.unit = se or float(np.abs(self._slope(here.mixture)).max())
        # How the others move with this one, to first order.
        self._drift = root @ root[place] / se**2 if se else np.zeros(len(values))

    def first_step(self, side: int, critical: float) -> tuple[float, float]:
        if self.ends[0] == -1:
            return self.centre, side * min(critical * self.unit / (1 - self.centre**2), LONGEST_STEP)
        if self.axis is None:
            return super().first_step(side, critical)
        value = self.axis.inside(self.centre)
        slope = self.axis.derivatives(value)[0]
        length = critical * self.unit / abs(slope) if value == self.centre else _FIRST_STEP
        return value, copysign(min(length, LONGEST_STEP / 2), side * slope)

    def moved(self, value: float, step: float) -> float:
        if self.ends[0] == -1:
            return tanh(atanh(value) + step) if abs(value) < 1 else value
        if self.axis is None:
            return super().moved(value, step)
        return inf if self.axis.side(value, step) < 0 else self.axis.moved(value, step)

    def at(self, start: Array, value: float) -> ProfilePoint:
        model, held = self.model, min(value, _HUGE) if isinstance(self.axis, ReciprocalAxis) else value
        pin = Pin(self._slope, lambda mixture: self._holding(model.values(mixture).ravel(), held))
        starts = [self._holding(start, held)]
        if isfinite(way := value - start[self.place]):
            starts.append(self._holding(start + way * self._drift, held))
        heights = np.nan_to_num(model.round(Mixture(*map(np.array, zip(*starts, strict=True)))).heights, nan=-inf)
        summit = climb(model, starts[int(heights.argmax())], _NATS, pin=pin)
        reached = model.values(summit.at.mixture).ravel()
        reached[self.place] = value
        if summit.state == "lost":
            is_stalled = np.isfinite(summit.at.height)
            return ProfilePoint(
                reached if is_stalled else start, -summit.at.height, "stalled" if is_stalled else "lost"
            )
        return ProfilePoint(reached, -summit.at.height, "blocked" if value in self.ends else "found")

    def _slope(self, mixture: Mixture) -> Array:
        slope: Array = self.model.jacobian(mixture)(np.eye(len(self.optimum.x)))[self.place]
        return slope

    def _holding(self, values: Array, value: float) -> Mixture:
        table = values.reshape(-1, self.model.size).copy()
        component, own = divmod(self.place, self.model.size)
        if not own:
            table[:, 0] *= (1 - value) / np.delete(table[:, 0], component).sum()
        table[component, own] = value
        return Mixture(np.log(table[:, 0] / table[:, 0].sum()), self.model.from_named(table[:, 1:]))


def _axis(domain: Domain) -> Axis | None:
    if domain.lower < 0:
        return None
    if domain.upper == 1:
        return LogitAxis(_RARE)
    return ReciprocalAxis(4.0) if inf in domain.limits else LogAxis(_RARE)
