"""`fuse`, and the estimate that it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf, sqrt
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, stdtrit

from maxpost.arrays import Array, check_same_order, checked_level, row_labels
from maxpost.errors import InputError, listed, unknown
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.estimate.document import prior_entry, read_prior
from maxpost.estimate.record import SAVED_LEVEL
from maxpost.estimate.refittable import with_rows
from maxpost.estimate.saved import Saved
from maxpost.estimate.summaries import cells
from maxpost.fusion import prediction
from maxpost.fusion.assembly import column_names, fusion_fields, noise_factors
from maxpost.fusion.bounded import BoundedEstimate
from maxpost.fusion.inference.retained import FittedReadings
from maxpost.fusion.model.inputs import CurveModel, own_inputs, with_inputs
from maxpost.fusion.model.kalman import Belief
from maxpost.fusion.model.noise import stated_noise
from maxpost.fusion.model.parameters import Bounds, Fixed, Start
from maxpost.fusion.tracking import Carried, Track, advanced
from maxpost.laws import Law, Normal
from maxpost.report.numbers import count, number, pvalue
from maxpost.report.records import Description, Findings, Panel, Table

if TYPE_CHECKING:
    import pandas as pd

_TITLES = {
    "quantity": "Fused readings of one quantity",
    "linear": "Fused readings, linear model",
    "function": "Fused readings, nonlinear model",
}
_NOISE_FORMS = ("stated", "correlated", "estimated")
_MOST_SENSORS = 30  # in a summary


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Fusion(BoundedEstimate):
    """The result of `fuse`.

    Attributes:
        chi2: The sum of the squared standardised residuals at the estimate. Under a law that is not normal,
            a residual r counts as Φ⁻¹(F(r)). For counts it is the deviance. NaN where the noise is estimated.
        chi2_df: The readings, less the parameters that they determine.
        chi2_pvalue: The chance that readings with this noise would fit no better. It leaves out the part of
            `chi2` that a prior's pull adds, which `prior_conflict` tests. NaN with no reading to spare.
    """

    kind = "fusion"

    chi2: float
    chi2_df: float
    chi2_pvalue: float
    _noise: float | Law | str | None
    _form: str
    _noise_form: str
    _information: str
    # The sds or the covariance of a few readings, which a track goes on with.
    _noise_array: Array | None = None
    _is_scaled: bool = False
    # By label, the sd and its degrees of freedom.
    _sensors: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # Stands for the covariance's root in a prediction, where a parameter lies on a bound or a kink.
    _band_root: Array | None = None

    @property
    def noise(self) -> float | Law | str | pd.Series | None:
        """The standard deviation, stated or estimated, or the law, or `"poisson"`. `scale` multiplies it.

        With `sensors`, a Series of each one's. None if it was stated for each reading.
        """
        if not self._sensors:
            return self._noise
        import pandas as pd

        return pd.Series({label: sd for label, (sd, _) in self._sensors.items()}, name="noise")

    @property
    def auxiliary(self) -> pd.DataFrame:
        """`estimate`, `se`, and 95% `lower` and `upper` of each estimated noise. It has no rows for a stated one."""
        import pandas as pd

        rows = self._noises()
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), dtype=str), list(Auxiliary._fields), float)

    @property
    def fitted(self) -> Array:
        """The predicted readings, shape (n,)."""
        return self._rows("fitted").fitted.copy()

    @property
    def residuals(self) -> Array:
        """The readings less their predictions, shape (n,)."""
        rows = self._rows("residuals")
        return rows.z - rows.fitted

    def predict(self, x: Any = None, *, model: Callable[..., ArrayLike] | None = None) -> Array:
        """The model's values at `x`, or at the fit's own. For a matrix, `x` has new rows of it.

        `model` is another function of `x` and some of the parameters, such as the background alone. A loaded
        estimate holds no function, and needs it.
        """
        return self._prediction(x, model).values

    def predict_interval(
        self,
        x: Any = None,
        level: float = 0.95,
        kind: str = "mean",
        *,
        model: Callable[..., ArrayLike] | None = None,
        noise: ArrayLike | Law | None = None,
        scale: ArrayLike | None = None,
        sensors: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """`estimate`, `lower` and `upper`, in a row for each value of `predict`.

        `kind="mean"` bounds the model's value. `kind="observation"` bounds a new reading, which has the fit's noise
        unless `noise` is given, and needs its `scale` or its `sensors` if the fit had them.
        """
        import pandas as pd

        if kind not in ("mean", "observation"):
            raise unknown("kind", kind, ("mean", "observation"))
        if kind == "mean" and any(option is not None for option in (noise, scale, sensors)):
            raise InputError("noise, scale and sensors describe a new reading. Pass kind='observation' with them.")
        level, predicted = checked_level(level), self._prediction(x, model)
        with np.errstate(all="ignore"):
            values, se = predicted.values.reshape(-1), self._errors(predicted)
            if kind == "observation":
                limits = self._of_readings(predicted.values, se, level, noise, scale, sensors)
            elif self._noise == "poisson":
                limits = prediction.limits_of_means(values, se, self._critical(level))
            else:
                limits = values + np.outer([-1, 1], self._critical(level) * se)
        labels = row_labels(x)
        index = labels if labels is not None and len(labels) == len(values) else None
        return pd.DataFrame({"estimate": values, "lower": limits[0], "upper": limits[1]}, index)

    def update(
        self,
        z: ArrayLike,
        model: Any = None,
        noise: ArrayLike | Law | str | None = None,
        *,
        x: Any = None,
        start: Mapping[str, ArrayLike] | None = None,
        bounds: Bounds | None = None,
        scale: ArrayLike | None = None,
        sensors: ArrayLike | None = None,
    ) -> Fusion:
        """Fuse more readings, independent of the earlier ones, with this posterior as the prior.

        Exact for a linear model with stated normal noise. The bounds and fixed values carry over. So does `noise`
        if it is left out, and a curve's model, given `x`. The noise of `sensors` is estimated afresh. A function,
        or a table as `model`, may use only some of the parameters, or add new ones. `n`, `loglik` and `chi2` are
        those of the new readings.
        """
        self._as_prior()  # its refusal comes before those of the arguments
        names, is_carried, curve = self.names, noise is None and sensors is None, None
        if is_carried and self._noise == 0:
            raise InputError("The earlier readings were fitted exactly. State their noise, and fuse them again.")
        noise = self._carried_noise(scale) if is_carried else noise
        if x is not None:
            model = self._own_model() if model is None else model
            curve = CurveModel(model, x)
            model = with_inputs(model, curve.x, self.arguments)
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
            noise,
            self,
            start,
            limits or self._named_bounds(),
            self._information if self._form == "function" else None,
            fixed=self.fixed,
            scale=scale,
            sensors=sensors,
            curve=curve,
            names=names,
            noise_df=self.residual_df if is_carried else inf,
        )
        return Fusion(**fields)

    def advance(self, F: ArrayLike, Q: ArrayLike, *, control: ArrayLike | None = None) -> Track:
        """The parameters one step later: F·x + control + w, where w is normal with the covariance Q.

        With `update` it is Kalman's filter. See `Track.advance`.
        """
        if bounded := self._named_bounds():
            raise InputError(f"A track is normal, so it cannot keep the bounds of {listed(bounded)}. Fuse without.")
        stated = None if self._is_scaled or isinstance(self._noise, str) else self._noise or None
        noise = self._noise_array if stated is None else stated
        belief = Belief(self._values, self._root("A track").to_dense())
        return advanced(belief, Carried(self.names, noise, self.residual_df), F, Q, control)

    def _carried_noise(self, scale: object) -> float | Law | str:
        if self._noise is None:
            other = ", or give their sensors=" * bool(self._sensors)
            raise InputError(
                f"The earlier readings each had their own noise. State that of the new with noise={other}."
            )
        if self._is_scaled and scale is None:
            raise InputError("The earlier readings each had their own scale. State that of the new with scale=.")
        return self._noise

    def _box(self) -> tuple[Array, Array]:
        lower, upper = (np.where(np.isin(self.names, self._fixed), self._values, end) for end in self._bounds)
        return lower, upper

    def _own_model(self) -> Callable[..., Any]:
        if self._refittable is None:
            raise InputError("A loaded or pickled estimate holds no function. Pass it again, with model=.")
        if (rows := self._rows("A prediction")).curve is None:
            raise InputError(
                "This model was fitted without x=, so it cannot be given another. Fit it as in "
                "`mp.fuse(z, lambda x, a, b: …, x=t, start=…)`, or pass such a function here, as model=."
            )
        return prediction.fitted_model(rows, self.arguments, self._box())

    def _prediction(self, x: Any, model: Callable[..., Any] | None) -> prediction.Prediction:
        if model is None and self._form != "function":
            if x is None and self._form == "linear":
                raise InputError("Pass new rows of the model as x. The predictions of the fit's own are in .fitted.")
            return prediction.by_matrix([[1.0]] if x is None else x, self.names, self._values)
        if not callable(model := self._own_model() if model is None else model):
            raise InputError("model must be a function of x and the parameters. For a matrix, pass its rows as x.")
        curve = self._refittable and self._rows("A prediction").curve
        if x is None and not curve:
            raise InputError("Say where to predict, with x.")
        inputs = curve.x if curve and x is None else own_inputs(x)
        return prediction.by_function(model, inputs, self.arguments, self._box())

    def _errors(self, predicted: prediction.Prediction) -> Array:
        """The delta method's, widened as the default limits are where the noise has a law that is not normal."""
        root = self._root("A prediction's interval").core if self._band_root is None else self._band_root
        if (is_bound := np.isnan(self._uncertainty("A prediction's interval").se)).any():
            # At a bound the slope sets the limit, and the curvature may say nothing, as that of empty bins does.
            reach = np.abs(self._limits(SAVED_LEVEL) - self._values[:, None]).max(axis=1)
            ratios = reach / self._critical(SAVED_LEVEL) / np.hypot.reduce(root, axis=1, initial=0)
            root = root * np.where(is_bound & (ratios > 0) & (ratios < inf), ratios, 1)[:, None]
        loadings = np.asarray(predicted.slopes() @ root)
        se: Array = np.hypot.reduce(loadings, axis=1, initial=0)
        if not self._sensors and (isinstance(self._noise, Normal) or not isinstance(self._noise, Law)):
            return se
        errors = np.hypot.reduce(root, axis=1, initial=0)
        # A change of parameters moves both limits the same way, and leaves their harmonic mean.
        reach = 2 / (1 / np.abs(self._limits(SAVED_LEVEL) - self._values[:, None])).sum(axis=1)
        widening = np.nan_to_num(reach / errors / self._critical(SAVED_LEVEL), nan=1, posinf=1)
        shares = np.nan_to_num(np.square(loadings @ root.T / errors / se[:, None]))
        return np.asarray(se * np.fmax(shares @ widening / shares.sum(axis=1), 1))

    def _of_readings(self, predicted: Array, se: Array, level: float, noise: Any, scale: Any, sensors: Any) -> Array:
        """The limits of new readings, shape (2, readings)."""
        values, tail = predicted.reshape(-1), (1 - level) / 2
        df: Array | float = self.residual_df if noise is None else inf
        if noise is None and sensors is not None and not (self._is_scaled and scale is None):
            noise, df = prediction.of_sensors(self._sensors, sensors, predicted.shape)
        elif noise is None:
            noise = self._carried_noise(scale)
        if isinstance(noise, str) and noise.lower() == "poisson":
            return prediction.limits_of_counts(values, se, tail)
        if not values.size or (self._noise == 0 and noise is self._noise):
            return np.array([values, values])
        stated = stated_noise(noise, predicted.shape)
        factors = 1.0 if scale is None else noise_factors(scale, predicted.shape)
        if not stated.is_normal:
            assert isinstance(stated.stated, Law)
            return np.asarray(values + factors * prediction.blurred_quantiles(stated.stated, se / factors, tail))
        reach = np.hypot(stdtrit(self.residual_df, tail) * se, stdtrit(df, tail) * stated.scale * factors)
        return np.asarray(values + stated.offset * factors + np.outer([-1, 1], reach))

    def _noises(self) -> dict[str, Auxiliary]:
        estimated = {f"noise[{label}]": pair for label, pair in self._sensors.items()}
        if self._noise_form == "estimated" and isinstance(self._noise, float):
            estimated["noise"] = self._noise, self.residual_df
        tail = (1 - SAVED_LEVEL) / 2
        return {
            name: Auxiliary(sd, sd / sqrt(2 * df), *(sd * np.sqrt(df / chdtri(df, [tail, 1 - tail]))).tolist())
            for name, (sd, df) in estimated.items()
        }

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
        if isinstance(self._noise, Law):
            noise = repr(self._noise)
        elif isinstance(self._noise, str):
            noise = "Poisson"
        elif self._noise is not None:
            noise = f"sd {number(self._noise)}, {self._noise_form}"
        elif self._sensors:
            noise = f"estimated for each of {len(self._sensors):,} sensors"
        else:
            noise = "a covariance matrix" if self._noise_form == "correlated" else "an sd for each reading"
        noise += ", times each reading's scale" * self._is_scaled
        facts = {"Readings": count(self.n), "Noise": noise, **self._bound_facts()}
        if self._information == "expected":
            facts["Errors"] = "from the expected information"
        measures = {}
        if self.chi2_df > 0:
            df = f"{count(self.chi2_df)} degree{'s' * (self.chi2_df > 1)} of freedom"
            test = f"p {pvalue(self.chi2_pvalue)} on {df}"
            statistic = f"{'deviance' if self._noise == 'poisson' else 'chi2'} {number(self.chi2)}"
            pull = "," if self.prior_conflict is None else "; without the prior's pull,"
            measures["Agreement"] = f"{statistic}{pull} {test}"
        tables = []
        if self._sensors:
            columns = np.array(list(self._noises().values())[:_MOST_SENSORS]).T
            texts = cells(dict(zip(Auxiliary._fields, columns, strict=True)), SAVED_LEVEL)
            tables.append(Table("Noise", list(self._sensors)[:_MOST_SENSORS], texts))
        return Description(_TITLES[self._form], facts, measures, tables)

    def _panels(self) -> list[Panel]:
        if self._refittable is None:
            return []
        from maxpost.fusion.pictures import reading_panels

        rows, are_counts = self._rows("A picture"), self._noise == "poisson"
        return reading_panels(rows, lambda x: self.predict_interval(x).to_numpy().T, are_counts=are_counts)

    def _state(self) -> dict[str, object]:
        return super()._state() | {
            "chi2": self.chi2,
            "chi2_df": self.chi2_df,
            "chi2_pvalue": self.chi2_pvalue,
            "noise": prior_entry(self._noise) if isinstance(self._noise, Law) else self._noise,
            "scaled": self._is_scaled,
            "sensors": self._sensors,
            "band_root": self._band_root,
            "noise_form": self._noise_form,
            "model": self._form,
            "information": self._information,
        }

    @classmethod
    def _restored(cls, saved: Saved) -> dict[str, Any]:
        noise: object = None
        if saved.entries.get("noise") == "poisson":
            noise = "poisson"
        elif saved.has("noise"):
            is_law = isinstance(saved.entries["noise"], dict)
            noise = read_prior(saved, "noise") if is_law else saved.number("noise")
        choices = {"model": _TITLES, "noise_form": _NOISE_FORMS, "information": ("observed", "expected")}
        for key, known in choices.items():
            if saved.get(key, str) not in known:
                raise saved.wrong(key)
        if not isinstance(noise, Law | float | str | None):
            raise saved.wrong("noise")
        sensors = saved.section("sensors") if saved.has("sensors") else Saved({})
        if not (sensors.pairs() > 0).all():
            raise saved.wrong("sensors")
        return super()._restored(saved) | {
            **{key: saved.number(key) for key in ("chi2", "chi2_df", "chi2_pvalue")},
            "_noise": noise,
            "_is_scaled": saved.has("scaled") and saved.get("scaled", bool),
            "_sensors": dict(zip(sensors.entries, map(tuple, sensors.pairs().tolist()), strict=True)),
            "_band_root": saved.matrix("band_root", len(saved.get("params", dict))) if saved.has("band_root") else None,
            "_form": saved.get("model", str),
            "_noise_form": saved.get("noise_form", str),
            "_information": saved.get("information", str),
        }


def fuse(
    z: ArrayLike,
    model: ArrayLike | Callable[..., ArrayLike] | None = None,
    noise: ArrayLike | Law | str | None = None,
    prior: object = None,
    *,
    x: Any = None,
    start: Start | None = None,
    bounds: Bounds | None = None,
    fixed: Fixed | None = None,
    scale: ArrayLike | None = None,
    sensors: ArrayLike | None = None,
    gradient: Callable[..., Any] | None = None,
    information: str | None = None,
) -> Fusion:
    """The most probable parameters behind the readings z = model(parameters) + noise.

    Args:
        z: The readings, shape (n,). A function may predict readings of any shape.
        model: None for n readings of one quantity, named `x`. A matrix H of shape (n, k), dense or sparse,
            for z = H·parameters + noise; the names are `x0`, `x1`, …, or a table's columns. Or a smooth function
            that takes the parameters by name and returns the predicted readings.
        noise: A standard deviation in the units of z, one for each reading, a covariance matrix of shape
            (n, n), or a law. It is absolute: errors are never rescaled by the fit. None estimates one
            standard deviation from the residuals, and intervals then use Student's t. With `"poisson"`, the
            readings are counts and the model gives their expectations.
        prior: A law for every parameter, a dict of laws by name, or an earlier estimate.
        x: Where the readings were taken: an array, a tuple or dict of arrays, or a table. The function takes
            it as its first argument, and `predict` takes others.
        start: A first guess for each of a function's parameters: a number, or an array, whose entries are named
            `w[0]`, `w[1]`, … An earlier estimate as prior supplies it.
        bounds: (lower, upper) by name, with None for an open end.
        fixed: Values by name, of parameters that are not to be estimated; or names to hold at their start.
        scale: For each reading, a factor on its noise, be that a law, stated or estimated.
        sensors: A label for each reading. A standard deviation is then estimated for each label.
        gradient: Takes the function's arguments, and returns its derivatives: a dict by name, or an array of
            shape (n, k). It is checked against differences.
        information: `"observed"` takes standard errors from the whole curvature of the log-likelihood.
            `"expected"` leaves out a function's second derivatives, as `curve_fit`, lmfit, R's `nls` and
            NIST do, and is the default under normal noise. For a matrix they differ only with counts.

    Raises:
        NoEstimateError: The readings and the prior do not determine the parameters in `.columns`.
        ConvergenceError: No start led to an optimum.
    """
    curve = None if x is None else CurveModel(model, x)
    if curve is not None:
        assert callable(model)
        check_same_order(row_labels(z), row_labels(x), "z and x")
        named = start.keys() if isinstance(start, Mapping) else ()
        model, gradient = (
            with_inputs(model, curve.x, named),
            with_inputs(gradient, curve.x, named) if callable(gradient) else gradient,
        )
    fields = fusion_fields(
        z,
        model,
        noise,
        prior,
        start,
        bounds,
        information,
        fixed=fixed,
        scale=scale,
        sensors=sensors,
        gradient=gradient,
        curve=curve,
    )
    return Fusion(**fields)
