"""A user's `Family`, as the engine sees it. What the user left out is derived, and what they wrote is checked."""

import inspect
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtr

from maxpost.arrays import Array
from maxpost.errors import InputError, listed, unknown
from maxpost.families.base import LinearPredictor, Terms
from maxpost.families.differences import differenced, steps_for
from maxpost.families.joint import JointFamily
from maxpost.families.links import LINKS, Scale
from maxpost.families.own import Family

MOST_PARAMETERS = 20
"""Differences cost the square of their number."""

_SEARCH_ROUNDS = 2
# Derivatives may differ from differences by this share of their typical size, which is far above the latter's error.
_SLOPE_TOLERANCE, _CURVATURE_TOLERANCE = 1e-5, 1e-3
# In steps of the differences: so far do the checked parameters stray, since a mistake can vanish at a round value.
_STRAY = 30
# Likewise: so far to the side a typical row's loss differs by about a nat.
_SIDEWAYS = 100
# A step of fewer units in a predictor's last place shows mostly rounding.
_LEAST_ULPS = 1e6
# Where a saved model tries the law, to know it again. They cannot change.
_PROBED_RESPONSES, _PROBED_PREDICTORS = (0.0, 0.25, 0.75, 1.0, 2.0, 5.0, 30.0, -1.5), (0.3, 0.8, 0.55)


@dataclass(frozen=True)
class UserFamily(JointFamily):
    law: Family

    scale = "mean"
    has_whole_loss = True

    @classmethod
    def of(cls, law: Family) -> Self:
        name, stated = type(law).__name__, getattr(law, "parameters", None)
        is_named = hasattr(stated, "items") and all(isinstance(key, str) and key for key in stated or [None])
        if not is_named or stated is None or len(stated) > MOST_PARAMETERS:
            raise InputError(
                f"{name}.parameters must be a dict from 1 to {MOST_PARAMETERS} names to their links, such as "
                f"{{'mean': 'log', 'shape': 'log'}}; got {stated!r}."
            )
        for link in stated.values():
            if not isinstance(link, str) or link not in LINKS:
                raise unknown(f"link in {name}.parameters", link, LINKS)
        first, *others = (LinearPredictor(key, LINKS[link]) for key, link in stated.items())
        # The fit calls it again, when a loop may have set its attributes anew.
        family = cls(first.link, (first, *(each._replace(columns=()) for each in others)), copy(law))
        for method in filter(family.writes, ("log_probability", "derivatives", "quantile")):
            family._check_arguments(method, list(stated))
        return family

    def _check_arguments(self, method: str, names: list[str]) -> None:
        """They are passed by position, so the right names in another order would fit another model."""
        try:
            signature = inspect.signature(getattr(self.law, method))
            signature.bind(None, *names)
        except ValueError:  # compiled code may have no signature
            return
        except TypeError:
            pass
        else:
            taken = list(signature.parameters)
            if taken[1 : len(names) + 1] == names or not set(names) <= set(taken):
                return
        first = "probability" if method == "quantile" else "y"
        raise InputError(
            f"{self.name}.{method} must take its arguments in the order of {self.name}.parameters. "
            f"Write def {method}(self, {first}, {', '.join(names)})."
        )

    @property
    def name(self) -> str:  # type: ignore[override]
        return type(self.law).__name__

    @property
    def links(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.link.name,)

    @property
    def has_quantiles(self) -> bool:
        return self.writes("quantile")

    def writes(self, method: str) -> bool:
        """Whether the user wrote that optional method."""
        return getattr(getattr(self.law, method), "__func__", None) is not getattr(Family, method)

    def is_discrete(self, y: Array) -> bool:
        return bool(self.law.discrete)

    def loss(self, y: Array, eta: Array) -> Array:
        return -self._one_a_row("log_probability", y, self._values(eta))

    @property
    def _scales(self) -> tuple[Scale, ...]:
        return (self.scale,) * len(self.parameters)

    def outcome_at(self, score: Array, eta: Array) -> Array:
        return self._one_a_row("quantile", ndtr(score), self._values(eta))

    def _exact_terms(self, y: Array, eta: Array) -> Terms:
        if self.writes("derivatives"):
            return super()._exact_terms(y, eta)
        return differenced(self.loss, y, eta, self.steps(y, eta)[:, 0])

    def steps(self, y: Array, eta: Array) -> Array:
        steps = steps_for(self.loss, y, eta, np.array([each.link.scale == "mean" for each in self.parameters]))
        return np.broadcast_to(steps[:, None], eta.shape)

    def _terms_on_scale(self, y: Array, value: Array) -> Terms:
        count, loss = len(value), -self._one_a_row("log_probability", y, value)
        found = self._called("derivatives", y, value)
        try:
            first, second = found
            slope = -np.array([np.broadcast_to(each, y.shape) for each in first], float).reshape(count, len(y))
            rows = [[np.broadcast_to(each, y.shape) for each in row] for row in second]
            curvature = -np.array(rows, float).reshape(count, count, len(y))
        except (TypeError, ValueError):
            raise InputError(
                f"{self.name}.derivatives must return two things: a list of {count} slopes, and a list of {count} "
                f"lists of {count} second derivatives. Each of these is a number or has an entry for each row."
            ) from None
        return Terms(loss, slope, curvature, curvature)

    def _values(self, eta: Array) -> Array:
        return np.array([each.link.mean(own) for each, own in zip(self.parameters, eta, strict=True)])

    @np.errstate(all="ignore")
    def _called(self, method: str, first: Array, values: Any = ()) -> Any:
        views = [each.view() for each in (first, *values)]
        for view in views:
            view.flags.writeable = False
        return getattr(self.law, method)(*views)

    def _one_a_row(self, method: str, rows: Array, values: Array) -> Array:
        result = self._called(method, rows, values)
        if np.shape(result) != rows.shape or np.asarray(result).dtype.kind not in "fiu":
            raise InputError(
                f"{self.name}.{method} must return a number for each row, and no sum: for {len(rows):,} rows it gave "
                f"a {type(result).__name__} of shape {np.shape(result)}."
            )
        return np.asarray(result, float)

    def _start(self, y: Array, weights: Array, offset: Array) -> Array:
        shift = np.zeros((len(self.parameters), len(y)))
        shift[0] = offset
        if self.writes("start"):
            start: Array = self._stated_start(y) - np.average(shift, 1, weights)
        else:
            start = self._searched_start(y, weights, shift)
        self._refuse_kink(y, start[:, None] + shift)
        return start

    def sideways(self, y: Array, eta: Array) -> Array:
        """A parameter with a sign, such as a skew, may have a saddle at 0 and an optimum on either side."""
        is_signed = np.array([each.link.name == "identity" for each in self.parameters[1:]])
        if not is_signed.any():
            return super().sideways(y, eta)
        return np.outer([-_SIDEWAYS, _SIDEWAYS], is_signed * self.steps(y, eta)[1:, 0])

    def _refuse_kink(self, y: Array, eta: Array) -> None:
        """Where the first parameter meets the response, as in |y − mean|. No curvature would show its information."""
        met = np.vstack([self.link.of_mean(y), eta[1:]])
        if len(rows := np.flatnonzero(np.isfinite(met[0]) & np.isfinite(self.loss(y, met)))):
            slope = differenced(self.loss, y[rows], met[:, rows], self.steps(y, eta)[:, 0]).slope
            if np.isnan(slope[0]).mean() > 0.5:
                raise InputError(
                    f"{self.name}.log_probability has a kink or an edge where {self.parameters[0].name!r} equals the "
                    "response, and it must be smooth. Round it off: for |r|, write sqrt(r² + c²) with a small c."
                )

    def _stated_start(self, y: Array) -> Array:
        stated = self._called("start", y)
        if np.shape(stated) == self.shape:
            start = np.array(
                [each.link.of_mean(np.array(own, float)) for each, own in zip(self.parameters, stated, strict=True)]
            )
            if np.isfinite(start).all():
                return start
        raise InputError(
            f"{self.name}.start must return a value for each of {listed(each.name for each in self.parameters)}, "
            f"inside the range of its link; got {stated!r}."
        )

    def _searched_start(self, y: Array, weights: Array, shift: Array) -> Array:
        """One parameter at a time, among values in the units of the responses, of their square, and in none."""
        middle, mean = np.quantile(y, 0.5, weights=weights, method="inverted_cdf"), np.average(y, weights=weights)
        level = float(np.average(shift[0], weights=weights))
        residuals = y - self.link.mean(
            shift[0] - level + float(np.nan_to_num(self.link.of_mean(np.array(mean)), neginf=0, posinf=0))
        )
        spread = np.average(np.abs(residuals - np.average(residuals, weights=weights)), weights=weights)
        sizes = np.array([1, spread, spread**2, abs(mean), spread / abs(mean)])
        values = np.r_[middle, mean, 0.5, 0, -1, np.outer([0.2, 1, 5], [sizes, 1 / sizes]).ravel()]
        trials = [own[np.isfinite(own)] for own in (each.link.of_mean(values) for each in self.parameters)]
        trials[0] = np.append(trials[0] - level, 0)
        first = np.array([trials[0][0], *(float(each.link.name == "inverse") for each in self.parameters[1:])])

        def best(places: Array) -> Array:
            """The row of `places` at which fewest responses are impossible, and then the likeliest."""
            eta = (places.T[:, :, None] + shift[:, None]).reshape(len(first), -1)
            losses = self.loss(np.tile(y, len(places)), eta).reshape(len(places), len(y))
            is_lost = ~np.isfinite(losses)
            return np.array(places[np.lexsort([np.where(is_lost, 0, losses) @ weights, is_lost.sum(axis=1)])[0]])

        # The parameter that goes first can make up for a bad value of another, and then neither moves again.
        ends = []
        for order in sorted({tuple(range(len(first)))[::way] for way in (1, -1)}):
            start = first
            for own in order * _SEARCH_ROUNDS:
                start = best(np.where(np.arange(len(first)) == own, trials[own][:, None], start))
            ends.append(start)
        return best(np.array(ends))

    @np.errstate(all="ignore")
    def verify(self, y: Array, eta: Array) -> None:
        if not self.writes("derivatives"):
            return
        steps = self.steps(y, eta)
        y, eta = np.tile(y, 2), np.hstack([eta, eta + _STRAY * steps * np.sin(np.arange(eta.size)).reshape(eta.shape)])
        written, found = self._exact_terms(y, eta), differenced(self.loss, y, eta, steps[:, 0])
        known = np.isfinite(found.slope).all(axis=0) & np.isfinite(found.observed).all(axis=(0, 1))
        known &= (steps > _LEAST_ULPS * np.spacing(np.abs(eta[:, : steps.shape[1]]))).all()
        if not known.any():
            return
        # In steps, all the derivatives are in nats.
        units = np.outer(steps[:, 0], steps[:, 0])[..., None]
        slope_size = np.abs(found.slope[:, known]).mean(axis=1, keepdims=True) + np.abs(found.slope)
        curvature_size = np.abs(found.observed * units)[..., known].mean() / units + np.abs(found.observed)
        for mine, theirs, allowed in (
            (
                found.slope,
                written.slope,
                _SLOPE_TOLERANCE * slope_size + 1e-12 * (1 + np.abs(found.loss)) / steps[:, :1],
            ),
            (found.observed, written.observed, _CURVATURE_TOLERANCE * curvature_size),
        ):
            if (wrong := ~(np.abs(mine - theirs) <= allowed) & known).any():
                *own, row = np.argwhere(wrong)[0].tolist()
                raise self._wrong_derivative(own, y[row : row + 1], eta[:, row : row + 1], (mine - theirs)[(*own, row)])

    def _wrong_derivative(self, own: list[int], y: Array, eta: Array, error: float) -> InputError:
        values, names = self._values(eta), [self.parameters[each].name for each in own]
        written = -self._terms_on_scale(y, values)[len(own)][(*own, 0)]
        stretch = np.prod([self.parameters[each].link.jet(eta[each], "mean").first for each in own])
        place = ", ".join(
            f"{each.name} = {value:.6g}" for each, value in zip(self.parameters, values[:, 0], strict=True)
        )
        truth = f", but differences of log_probability give {written - error / stretch:.6g}" * bool(np.isfinite(error))
        return InputError(
            f"{self.name}.derivatives is wrong in its {'slope' if len(own) == 1 else 'second derivative'} for "
            f"{' and '.join(map(repr, names))}: at y = {y[0]:.6g}, {place} it gives {written:.6g}{truth}. They are "
            "derivatives in the parameters themselves, not in their links. Correct it, or delete the method."
        )

    @cached_property
    def signature(self) -> dict[str, Any]:
        """All that a saved model holds of the law: its parameters, and its values at some fixed places."""
        y = np.array(_PROBED_RESPONSES)
        eta = np.resize(_PROBED_PREDICTORS, (len(y), len(self.parameters))).T
        try:
            values = -self.loss(y, eta)
        except (ValueError, LookupError):  # it need not take responses that its law cannot have
            values = np.full(len(y), np.nan)
        return {"parameters": {each.name: each.link.name for each in self.parameters}, "log_probabilities": values}
