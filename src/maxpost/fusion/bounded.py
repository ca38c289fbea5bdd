"""What the results of `fuse` and `maximize` share: bounds, profiles, and going on with new data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite
from typing import TYPE_CHECKING, Any

from maxpost.arrays import Array
from maxpost.errors import InputError, listed
from maxpost.estimate.base import Estimate
from maxpost.estimate.refittable import with_rows
from maxpost.estimate.saved import Saved
from maxpost.fusion.inference.limits import default_limits
from maxpost.fusion.inference.retained import RetainedFit
from maxpost.fusion.model.arguments import argument_names, named_start

if TYPE_CHECKING:
    from maxpost.estimate.posterior.target import Target


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class BoundedEstimate(Estimate):
    _bounds: tuple[Array, Array]
    _refittable: RetainedFit | None = None

    def _named_bounds(self) -> dict[str, tuple[float, float]]:
        pairs = zip(self.names, *(side.tolist() for side in self._bounds), strict=True)
        return {name: (low, high) for name, low, high in pairs if isfinite(low) or isfinite(high)}

    def _bound_facts(self) -> dict[str, str]:
        shown = [f"{low:g} <= {name} <= {high:g}" for name, (low, high) in self._named_bounds().items()]
        text = ", ".join(shown[:6]).replace("-inf <= ", "").replace(" <= inf", "") + ", …" * (len(shown) > 6)
        return {"Bounds": text} if shown else {}

    def _default_limits(self, level: float) -> Array:
        return default_limits(with_rows(self._refittable, "Limits"), self._critical(level))

    def _posterior_target(self, prior: object) -> Target:
        from maxpost.fusion.inference.target import target_of

        return target_of(with_rows(self._refittable, "The posterior").as_fitted(), prior, self._estimated_noise)

    @property
    def _estimated_noise(self) -> float | None:
        return None

    def _range(self) -> tuple[Array, Array]:
        return self._bounds

    def _continued(self, function: Callable[..., Any], start: object) -> tuple[Callable[..., Any], dict[str, float]]:
        """A function of all the parameters, old and new, from one that may use only some; and its start."""
        everything = dict(zip(self.names, self._values.tolist(), strict=True))
        everything |= {} if start is None else named_start(start)
        taken = argument_names(function)
        if taken is None or set(everything) <= set(taken):
            return function, everything
        if not (used := [name for name in everything if name in taken]):
            raise InputError(f"The function takes none of {listed(self.names)}. Use the same names.")
        if missing := set(argument_names(function, required=True) or ()) - set(used):
            raise InputError(f"The parameters {listed(sorted(missing))} are new. Give them a start=.")
        return lambda **named: function(**{name: named[name] for name in used}), everything

    def _state(self) -> dict[str, object]:
        return {"bounds": {"lower": self._bounds[0], "upper": self._bounds[1]}}

    @classmethod
    def _restored(cls, saved: Saved) -> dict[str, Any]:
        size, bounds = len(saved.get("params", dict)), saved.section("bounds")
        return {"_bounds": (bounds.vector("lower", size), bounds.vector("upper", size))}
