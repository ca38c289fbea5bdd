"""What the results of `fuse` and `maximize` share: bounds, fixed values, profiles, and going on with new data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.errors import InputError, listed
from maxpost.estimate.base import Estimate
from maxpost.estimate.profile import warn_of_lost_limit
from maxpost.estimate.refittable import with_rows
from maxpost.estimate.saved import Saved
from maxpost.fusion.inference.limits import default_limits
from maxpost.fusion.inference.retained import RetainedFit
from maxpost.fusion.model.inputs import of_own_arguments
from maxpost.fusion.model.parameters import argument_names, named_start
from maxpost.laws import Law
from maxpost.parametric.vectors import regrouped, vector_places
from maxpost.priors.assignment import assign
from maxpost.priors.forms import JointNormal, Prior

_MOST_SHOWN = 6

if TYPE_CHECKING:
    from maxpost.estimate.posterior.target import Target


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class BoundedEstimate(Estimate):
    _bounds: tuple[Array, Array]
    _fixed: tuple[str, ...] = ()
    _refittable: RetainedFit | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        """The estimates as a function takes them, each vector as an array: `loglik(**fit.arguments)`."""
        return regrouped(self._by_name())

    @property
    def fixed(self) -> dict[str, float]:
        """The parameters that were stated, and not estimated."""
        values = self._by_name()
        return {name: values[name] for name in self._fixed}

    def _by_name(self) -> dict[str, float]:
        return dict(zip(self.names, self._values.tolist(), strict=True))

    def _named_bounds(self) -> dict[str, tuple[float, float]]:
        pairs = zip(self.names, *(side.tolist() for side in self._bounds), strict=True)
        return {name: (low, high) for name, low, high in pairs if isfinite(low) or isfinite(high)}

    def _bound_facts(self) -> dict[str, str]:
        bounds = [f"{low:g} <= {name} <= {high:g}" for name, (low, high) in self._named_bounds().items()]
        facts = {
            "Bounds": [text.removeprefix("-inf <= ").removesuffix(" <= inf") for text in bounds],
            "Fixed": [f"{name} = {value:.12g}" for name, value in self.fixed.items()],
        }
        return {
            label: ", ".join(texts[:_MOST_SHOWN]) + ", …" * (len(texts) > _MOST_SHOWN)
            for label, texts in facts.items()
            if texts
        }

    def _default_limits(self, level: float) -> Array:
        return self._walked_limits(level, np.arange(len(self.names)))

    def _limits_of(self, level: float, places: IntArray) -> Array:
        if self._refittable is None or level in self._known_limits or len(set(places.tolist())) == len(self.names):
            return self._limits(level)[places]
        return self._walked_limits(level, places)

    def _walked_limits(self, level: float, places: IntArray) -> Array:
        return default_limits(with_rows(self._refittable, "Limits"), self._critical(level), places)

    def _profiles_of(self, level: float, places: IntArray) -> Array:
        if self._refittable is None:
            return self._profile_limits(level, self._uncertainty("Intervals").se)[places]
        limits = self._refittable.limits_of_profiles(places, self._critical(level))
        for place in places[np.isnan(limits).any(axis=1)].tolist():
            warn_of_lost_limit(self.names[place])
        return limits

    def _profiles(self, level: float, se: Array) -> Array:
        return self._profiles_of(level, np.arange(len(se)))

    def _posterior_target(self, prior: object) -> Target:
        from maxpost.fusion.inference.target import target_of

        return target_of(with_rows(self._refittable, "The posterior").as_fitted(), prior, self._estimated_noise)

    @property
    def _estimated_noise(self) -> float | None:
        return None

    def _range(self) -> tuple[Array, Array]:
        return self._bounds

    def _prior_laws(self) -> list[tuple[IntArray, Law]]:
        prior = self._prior()
        singles = prior if isinstance(prior, dict) else {"*": prior}
        laws: Prior = {key: single if isinstance(single, Law) else None for key, single in singles.items()}
        assignments = assign(laws, self.names, [vector_places(self.names)])
        return [(places, law) for _, places, law in assignments if isinstance(law, Law)]

    def _as_prior(self) -> JointNormal:
        """It is silent on what was fixed."""
        joint, fixed = super()._as_prior(), set(self._fixed)
        return (
            joint.marginal([place for place, name in enumerate(joint.names) if name not in fixed]) if fixed else joint
        )

    def _continued(self, function: Callable[..., Any], start: object) -> tuple[Callable[..., Any], dict[str, Any]]:
        """A function of all the parameters, old and new, from one that may use only some; and its start."""
        taken = argument_names(function)
        everything = regrouped(self._by_name(), taken) | ({} if start is None else named_start(start))
        if taken is not None and not set(everything) & set(taken):
            raise InputError(f"The function takes none of {listed(self.arguments)}. Use the same names.")
        if missing := set(argument_names(function, required=True) or ()) - set(everything):
            raise InputError(f"The parameters {listed(sorted(missing))} are new. Give them a start=.")
        return of_own_arguments(function, everything), everything

    def _state(self) -> dict[str, object]:
        return {"bounds": {"lower": self._bounds[0], "upper": self._bounds[1]}, "fixed": self._fixed}

    @classmethod
    def _restored(cls, saved: Saved) -> dict[str, Any]:
        params, bounds = saved.get("params", dict), saved.section("bounds")
        if not set(fixed := saved.texts("fixed") if saved.has("fixed") else ()) < set(params):
            raise saved.wrong("fixed")
        return {"_bounds": (bounds.vector("lower", len(params)), bounds.vector("upper", len(params))), "_fixed": fixed}
