"""The results of `fuse` and `maximize`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import Array
from maxpost.errors import InputError, listed
from maxpost.estimate.base import SAVED_LEVEL, Estimate
from maxpost.estimate.document import prior_entry, read_prior
from maxpost.estimate.profile import Track
from maxpost.estimate.refittable import Refittable
from maxpost.estimate.saved import Saved
from maxpost.fusion.arguments import Bounds, argument_names, named_start
from maxpost.fusion.limits import default_limits
from maxpost.fusion.retained import Kept, Rows
from maxpost.laws import Law
from maxpost.priors.forms import JointNormal
from maxpost.report.numbers import count, number, pvalue
from maxpost.report.records import Curve, Description, Panel, Points

_TITLES = {
    "quantity": "Fused readings of one quantity",
    "linear": "Fused readings, linear model",
    "function": "Fused readings, nonlinear model",
}
_NOISE_FORMS = ("stated", "correlated", "estimated")
_MOST_POINTS = 2000
_MOST_STRETCH = 3.0  # an earlier limit may be infinite, where the new data set one


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class _Bounded(Estimate):
    _bounds: tuple[Array, Array]

    def _named_bounds(self) -> dict[str, tuple[float, float]]:
        pairs = zip(self.names, *(side.tolist() for side in self._bounds), strict=True)
        return {name: (low, high) for name, low, high in pairs if isfinite(low) or isfinite(high)}

    def _bound_facts(self) -> dict[str, str]:
        shown = [f"{low:g} <= {name} <= {high:g}" for name, (low, high) in self._named_bounds().items()]
        text = ", ".join(shown[:6]).replace("-inf <= ", "").replace(" <= inf", "") + ", …" * (len(shown) > 6)
        return {"Bounds": text} if shown else {}

    def _tracks(self, refittable: Refittable, se: Array) -> list[Track]:
        assert isinstance(refittable, Kept)
        return super()._tracks(
            refittable, np.where(np.isnan(se), refittable.strides(), se) if np.isnan(se).any() else se
        )

    def _default_limits(self, level: float) -> Array:
        assert isinstance(self._refittable, Kept)
        return default_limits(self._refittable, self._critical(level))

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


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Fusion(_Bounded):
    """The result of `fuse`.

    Attributes:
        chi2: The sum of the squared standardised residuals at the estimate. Under a law that is not normal,
            a residual r counts as Φ⁻¹(F(r)). NaN where the noise is estimated.
        chi2_df: The readings, less the parameters that they determine.
        chi2_pvalue: The chance that readings with this noise would fit no better. It leaves out the part of
            `chi2` that a prior's pull adds, which `prior_conflict` tests. NaN with no reading to spare.
        noise: The standard deviation, stated or estimated, or the law. None if it differs between readings.
    """

    kind = "fusion"

    chi2: float
    chi2_df: float
    chi2_pvalue: float
    noise: float | Law | None
    _form: str
    _noise_form: str
    _information: str

    @property
    def fitted(self) -> Array:
        """The predicted readings, shape (n,)."""
        return self._rows("fitted").fitted.copy()

    @property
    def residuals(self) -> Array:
        """The readings less their predictions, shape (n,)."""
        rows = self._rows("residuals")
        return rows.z - rows.fitted

    def update(
        self,
        z: ArrayLike,
        model: Any = None,
        noise: ArrayLike | Law | None = None,
        *,
        start: Mapping[str, float] | None = None,
        bounds: Bounds | None = None,
    ) -> Fusion:
        """Fuse more readings, independent of the earlier ones, with this posterior as the prior.

        Exact for a linear model with stated normal noise. The bounds carry over, and so does `noise` if it is
        left out. A function, or a table as `model`, may use only some of the parameters, or add new ones.
        `n`, `loglik` and `chi2` are those of the new readings.
        """
        from maxpost.fusion.fusing import column_names, fused

        self._as_prior()  # its refusal comes before those of the arguments
        names = self.names
        if noise is None and self.noise is None:
            raise InputError("The earlier readings each had their own noise. State that of the new with noise=.")
        if noise is None and self.noise == 0:
            raise InputError("The earlier readings were fitted exactly. State their noise, and fuse them again.")
        if callable(model):
            model, start = self._continued(model, start)
        elif model is None and self._form != "quantity":
            raise InputError(f"Say how the new readings depend on {listed(self.names)}, with model=.")
        elif columns := column_names(model):
            names = (*names, *(column for column in columns if column not in names))
            given, model = np.asarray(model), np.zeros((len(model), len(names)), np.asarray(model).dtype)
            model[:, [names.index(column) for column in columns]] = given
        limits = {**self._named_bounds(), **bounds} if isinstance(bounds, Mapping) else bounds
        return fused(
            z,
            model,
            self.noise if noise is None else noise,
            self,
            start,
            limits or self._named_bounds(),
            self._information if self._form == "function" else None,
            names=names,
            noise_df=self.residual_df if noise is None else np.inf,
        )

    def _rows(self, purpose: str) -> Rows:
        refittable = self._with_rows(purpose)
        assert isinstance(refittable, Kept)
        assert refittable.rows is not None
        return refittable.rows

    def _description(self) -> Description:
        if isinstance(self.noise, Law):
            noise = repr(self.noise)
        elif self.noise is not None:
            noise = f"sd {number(self.noise)}, {self._noise_form}"
        else:
            noise = "a covariance matrix" if self._noise_form == "correlated" else "an sd for each reading"
        facts = {"Readings": count(self.n), "Noise": noise, **self._bound_facts()}
        if self._information == "expected":
            facts["Errors"] = "from the expected information"
        measures = {}
        if self.chi2_df > 0:
            freedom = f"{count(self.chi2_df)} degree{'s' * (self.chi2_df > 1)} of freedom"
            test = f"p {pvalue(self.chi2_pvalue)} on {freedom}"
            measures["Agreement"] = (
                f"chi2 {number(self.chi2)}, {test}"
                if self.prior_conflict is None
                else f"chi2 {number(self.chi2)}; without the prior's pull, {test}"
            )
        return Description(_TITLES[self._form], facts, measures)

    def _panels(self) -> list[Panel]:
        if self._refittable is None:
            return []
        z, fitted, scale, scores = self._rows("A picture")
        shown = np.arange(0, len(z), -(-len(z) // _MOST_POINTS))
        shown = np.union1d(shown, np.argsort(-np.abs(scores))[:20])  # thinning must not hide an outlier
        place, reach = shown.astype(float), np.broadcast_to(scale, z.shape)[shown] * (self.noise != 0)
        readings = Points(place, z[shown], "readings", z[shown] - reach, z[shown] + reach)
        guides = [Curve(place[[0, -1]], np.full(2, level), guide=True) for level in (-2.0, 0.0, 2.0)]
        return [
            Panel(
                "Readings and fit",
                "reading",
                "value",
                [readings, Curve(place, fitted[shown], "fit")],
                "Bars reach one unit of noise to each side.",
            ),
            Panel(
                "Residuals",
                "reading",
                "standardised residual",
                [*guides, Points(place, scores[shown])],
                "If the model and the noise are right, about 95% lie within ±2, with no pattern.",
            ),
        ]

    def _state(self) -> dict[str, object]:
        return super()._state() | {
            "chi2": self.chi2,
            "chi2_df": self.chi2_df,
            "chi2_pvalue": self.chi2_pvalue,
            "noise": prior_entry(self.noise) if isinstance(self.noise, Law) else self.noise,
            "noise_form": self._noise_form,
            "model": self._form,
            "information": self._information,
        }

    @classmethod
    def _restored(cls, saved: Saved) -> dict[str, Any]:
        noise: object = None
        if saved.has("noise"):
            is_law = isinstance(saved.entries["noise"], dict)
            noise = read_prior(saved, "noise") if is_law else saved.number("noise")
        choices = {"model": _TITLES, "noise_form": _NOISE_FORMS, "information": ("observed", "expected")}
        for key, known in choices.items():
            if saved.get(key, str) not in known:
                raise saved.wrong(key)
        if not isinstance(noise, Law | float | None):
            raise saved.wrong("noise")
        return super()._restored(saved) | {
            **{key: saved.number(key) for key in ("chi2", "chi2_df", "chi2_pvalue")},
            "noise": noise,
            "_form": saved.get("model", str),
            "_noise_form": saved.get("noise_form", str),
            "_information": saved.get("information", str),
        }


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Maximum(_Bounded):
    """The result of `maximize`. `n` and `bic` are NaN unless the number of observations was stated."""

    kind = "likelihood"

    # The fit that this one updates, if that had no earlier one: a long chain is normal, and must not be held.
    _first: Maximum | None = None

    def update(
        self, loglik: Callable[..., float], *, start: Mapping[str, float] | None = None, n: float | None = None
    ) -> Maximum:
        """`maximize` for more data, with this posterior's normal approximation as the prior."""
        from maxpost.fusion.maximizing import maximize

        if not callable(loglik):
            raise InputError("update takes the log-likelihood of the new data, as a function of the parameters.")
        function, everything = self._continued(loglik, start)
        updated = maximize(function, everything, self._named_bounds(), self, n=n)
        return updated if isinstance(self._prior(), JointNormal) else replace(updated, _first=self)

    @np.errstate(all="ignore")
    def _default_limits(self, level: float) -> Array:
        """The first fit's normal approximation lacks its longer tail, which is put back as far as that fit counts."""
        limits = super()._default_limits(level)
        if (first := self._first) is None:
            return limits
        old, se = slice(len(first.names)), first._uncertainty("Intervals").se[:, None]
        excess = np.abs(first._limits(SAVED_LEVEL) - first._values[:, None]) / se / first._critical(SAVED_LEVEL) - 1
        weights = np.square(self._uncertainty("Intervals").se[old, None] / se)
        extra = (limits[old] - self._values[old, None]) * np.fmin(np.fmax(weights * excess, 0), _MOST_STRETCH)
        limits[old] += np.where(np.isfinite(extra), extra, 0)
        assert isinstance(self._refittable, Kept)
        return np.clip(limits.T, *self._refittable.ends).T

    def _without_rows(self) -> Self:
        return replace(super()._without_rows(), _first=None)

    def _description(self) -> Description:
        facts = {"Observations": count(self.n)} if isfinite(self.n) else {}
        return Description("Your own log-likelihood", facts | self._bound_facts())
