"""`fuse`, and the estimate that it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import Array
from maxpost.errors import InputError, listed
from maxpost.estimate.document import prior_entry, read_prior
from maxpost.estimate.refittable import with_rows
from maxpost.estimate.saved import Saved
from maxpost.fusion.assembly import column_names, fusion_fields
from maxpost.fusion.bounded import BoundedEstimate
from maxpost.fusion.inference.retained import FittedReadings
from maxpost.fusion.model.arguments import Bounds
from maxpost.fusion.model.kalman import Belief
from maxpost.fusion.tracking import Carried, Track, advanced
from maxpost.laws import Law
from maxpost.report.numbers import count, number, pvalue
from maxpost.report.records import Curve, Description, Findings, Panel, Points

_TITLES = {
    "quantity": "Fused readings of one quantity",
    "linear": "Fused readings, linear model",
    "function": "Fused readings, nonlinear model",
}
_NOISE_FORMS = ("stated", "correlated", "estimated")
_MOST_POINTS = 2000


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Fusion(BoundedEstimate):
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
    # The sds or the covariance of a few readings, which a track goes on with.
    _noise_array: Array | None = None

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
        fields = fusion_fields(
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
        return Fusion(**fields)

    def advance(self, F: ArrayLike, Q: ArrayLike, *, control: ArrayLike | None = None) -> Track:
        """The parameters one step later: F·x + control + w, where w is normal with the covariance Q.

        With `update` it is Kalman's filter. See `Track.advance`.
        """
        if bounded := self._named_bounds():
            raise InputError(f"A track is normal, so it cannot keep the bounds of {listed(bounded)}. Fuse without.")
        noise = self._noise_array if self.noise is None else self.noise or None
        belief = Belief(self._values, self._root("A track").to_dense())
        return advanced(belief, Carried(self.names, noise, self.residual_df), F, Q, control)

    def _rows(self, purpose: str) -> FittedReadings:
        rows = with_rows(self._refittable, purpose).rows
        assert rows is not None
        return rows

    @property
    def _estimated_noise(self) -> float | None:
        is_own = self._noise_form == "estimated" and with_rows(self._refittable, "The noise").noise_df == np.inf
        return self.noise if is_own and isinstance(self.noise, float) else None

    def _findings(self) -> Findings:
        from maxpost.estimate.findings import readings_findings

        return readings_findings(self, self.chi2_pvalue, of_one_quantity=self._form == "quantity")

    def _description(self) -> Description:
        if isinstance(self.noise, Law):
            noise = repr(self.noise)
        elif self.noise is not None:
            noise = f"sd {number(self.noise)}, {self._noise_form}"
        else:
            noise = "a covariance matrix" if self._noise_form == "correlated" else "an sd for each reading"
        facts = {"Readings": count(self.n), "ReadingNoise": noise, **self._bound_facts()}
        if self._information == "expected":
            facts["Errors"] = "from the expected information"
        measures = {}
        if self.chi2_df > 0:
            df = f"{count(self.chi2_df)} degree{'s' * (self.chi2_df > 1)} of freedom"
            test = f"p {pvalue(self.chi2_pvalue)} on {df}"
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


def fuse(
    z: ArrayLike,
    model: ArrayLike | Callable[..., ArrayLike] | None = None,
    noise: ArrayLike | Law | None = None,
    prior: object = None,
    *,
    start: Mapping[str, float] | ArrayLike | None = None,
    bounds: Bounds | None = None,
    information: str | None = None,
) -> Fusion:
    """The most probable parameters x behind the readings z = model(x) + noise.

    Args:
        z: The readings, shape (n,). A function may predict readings of any shape.
        model: None for n readings of one quantity, named `x`. A matrix H of shape (n, k), dense or sparse,
            for z = Hx + noise; the names are `x0`, `x1`, …, or a table's columns. Or a smooth function that
            takes the parameters by name and returns the predicted readings.
        noise: A standard deviation in the units of z, one for each reading, a covariance matrix of shape
            (n, n), or a law. It is absolute: errors are never rescaled by the fit. None estimates one
            standard deviation from the residuals, and intervals then use Student's t.
        prior: A law for every parameter, a dict of laws by name, or an earlier estimate.
        start: A first guess for each of a function's parameters. An earlier estimate as prior supplies it.
        bounds: (lower, upper) by name, with None for an open end.
        information: `"observed"` takes standard errors from the whole curvature of the log-likelihood.
            `"expected"` leaves out a function's second derivatives, as `curve_fit`, lmfit, R's `nls` and
            NIST do, and is the default under normal noise. For a matrix the two are the same.

    Raises:
        NoEstimateError: The readings and the prior do not determine the parameters in `.columns`.
        ConvergenceError: No start led to an optimum.
    """
    return Fusion(**fusion_fields(z, model, noise, prior, start, bounds, information))
