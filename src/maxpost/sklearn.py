"""maxpost's regression as scikit-learn estimators."""

import re
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from maxpost.arrays import Array
from maxpost.errors import InputError
from maxpost.families import Family
from maxpost.formula.requests import is_censored
from maxpost.regression.fitting import fit
from maxpost.regression.result.estimate import RegressionEstimate
from maxpost.regression.result.new_data import concordance_on
from maxpost.tables.columns import is_from, read_cells
from maxpost.tables.containers import as_table, computed, is_lazy
from maxpost.tables.times import Times

# maxpost finds NaN in X during its own first pass, which saves a read of the data.
_MATRIX = {"accept_sparse": "csr", "dtype": (np.float64, np.float32), "ensure_all_finite": False}
_SIGNED = ("gaussian", "student_t", "ordinal")
# How the names of such types begin in pandas, Polars and Arrow.
_MAY_BE_TIMES = re.compile("date|time|duration|period|object", re.IGNORECASE)


class _MAPEstimator(BaseEstimator):  # type: ignore[misc]
    prior: object
    link: str | None
    fit_intercept: bool
    cov: str | None
    smooth: bool
    estimate_: RegressionEstimate

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.smooth
        return tags

    def _fit(self, X: Any, y: Any, weights: Array | None, **settings: Any) -> None:
        if self.smooth:
            table, response = self._table(X), "y"
            while response in table:
                response += "_"
            ends = {response: y}
            if is_censored(y):
                ends, settings["upper"] = {response: y.lower}, y.upper
            X, y = f"{response} ~ s(.)", table.assign(**ends)
        elif hasattr(self, "feature_names_in_") and isinstance(X, np.ndarray):
            X = self._table(X)
        self.estimate_ = fit(
            X,
            y,
            link=self.link,
            prior=self.prior,
            weights=weights,
            intercept=self.fit_intercept,
            cov=self.cov,
            **settings,
        )
        for name in ("coef_", "intercept_"):  # an earlier fit's, which a smooth one would not replace
            self.__dict__.pop(name, None)

    def _coefficients(self) -> Array:
        """A row for each set, with the intercept first."""
        values = self.estimate_._predictor.layout.table(np.nan_to_num(self.estimate_._values))
        return values if self.estimate_._predictor.encoder.intercept else np.pad(values, ((0, 0), (1, 0)))

    def _table(self, X: Any) -> Any:
        import pandas as pd

        if not isinstance(X, np.ndarray):
            raise InputError("smooth=True bends columns of measurements, and X is sparse. Pass X.toarray().")
        if not np.isfinite(X.sum()):
            check_array(X)  # a table's incomplete rows would be left out, where scikit-learn refuses them
        names = getattr(self, "feature_names_in_", [f"x{at}" for at in range(X.shape[1])])
        return pd.DataFrame(X, columns=names, copy=False)

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        if is_lazy(X):
            from maxpost.tables.partitions import Partitions

            Partitions(X, fused=True).warn_of_loose_order()
            X = X.compute()  # scikit-learn would not see its column names
        rows = validate_data(self, _times_as_numbers(X), reset=False, **_MATRIX)
        return rows if hasattr(self, "coef_") else self._table(rows)


class MAPClassifier(ClassifierMixin, _MAPEstimator):  # type: ignore[misc]
    """Logistic regression, or softmax for more than two classes, under a prior.

    Args:
        prior: As for `maxpost.fit`. A dict names a DataFrame's columns, or `x0`, `x1`, … of an array.
        link: For two classes: `logit`, `probit` or `cloglog`.
        class_weight: A weight by label, or `"balanced"`. It multiplies `sample_weight`.
        cov: As for `maxpost.fit`. Standard errors in `estimate_` need `"model"` or `"robust"`.
        smooth: Give each column with ten values or more a curve, as `y ~ s(.)` does.

    Attributes:
        coef_: Shape (1, features) for two classes, otherwise (classes, features). An aliased one is 0.
            A smooth fit has none: see `estimate_.smooths` and `estimate_.plot()`.
        estimate_: The full fit.
    """

    def __init__(
        self,
        prior: object = "auto",
        *,
        link: str | None = None,
        class_weight: Any = None,
        fit_intercept: bool = True,
        cov: str | None = None,
        smooth: bool = False,
    ) -> None:
        self.prior = prior
        self.link = link
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.cov = cov
        self.smooth = smooth

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, sample_weight = _paired(X, y, sample_weight)
        X, y = validate_data(self, _times_as_numbers(X), y, **_MATRIX)
        weights = _checked_weights(sample_weight, len(y))
        check_classification_targets(y)
        labels = np.unique(y)
        codes = np.searchsorted(labels, y)
        if self.class_weight is not None:
            by_class = compute_class_weight(self.class_weight, classes=labels, y=y, sample_weight=weights)
            weights = np.nan_to_num(by_class, posinf=0)[codes] * (1 if weights is None else weights)
        self._present = np.flatnonzero(np.bincount(codes, weights, len(labels)))
        if len(self._present) < 2:
            raise InputError("y has only one class among the rows that have weight. A classifier needs two or more.")
        self._fit(X, y, weights, family="softmax" if len(self._present) > 2 else "binomial")
        self.classes_ = labels
        if not self.smooth:
            values = self._coefficients()
            self.intercept_, self.coef_ = self._by_class(values[:, 0], -np.inf), self._by_class(values[:, 1:], 0)
        return self

    def _by_class(self, by_set: Array, absent: float) -> Array:
        """With `absent` for a class that had no weight, and 0 for one that the others are measured against."""
        if len(self.classes_) == 2:
            return by_set
        values = np.full((len(self.classes_), *by_set.shape[1:]), absent, float)
        values[self._present] = 0
        values[self._present[-len(by_set) :]] = by_set
        return values

    def decision_function(self, X: Any) -> Array:
        """The linear predictor: shape (rows,) for two classes, otherwise (rows, classes)."""
        rows = self._new_rows(X)
        if hasattr(self, "coef_"):
            scores: Array = check_array(rows, accept_sparse=True) @ self.coef_.T + self.intercept_
        else:
            predictors = self.estimate_._predictor.linear(np.nan_to_num(self.estimate_._values), rows)
            scores = self._by_class(np.atleast_2d(predictors), -np.inf).T
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> Array:
        rows = self._new_rows(X)
        means = self.estimate_.predict(rows)
        probabilities = np.zeros((len(means), len(self.classes_)))
        probabilities[:, self._present] = means if means.ndim == 2 else np.column_stack([1 - means, means])
        return probabilities

    def predict_log_proba(self, X: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Any:
        probabilities = self.predict_proba(X)
        if np.isnan(probabilities).any():
            raise InputError("Some rows depend on an aliased coefficient and have no class. Fit with a prior.")
        return self.classes_[probabilities.argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        return float(super().score(*_paired(X, y, sample_weight)))


class MAPRegressor(RegressorMixin, _MAPEstimator):  # type: ignore[misc]
    """A generalised linear model under a prior. `y` may be an `mp.Censored`.

    The arguments are those of `maxpost.fit`, and:

    Args:
        smooth: Give each column with ten values or more a curve, as `y ~ s(.)` does.

    Attributes:
        coef_: Shape (features,). An aliased one is 0. A smooth fit has none: see `estimate_.smooths`.
        estimate_: The full fit.
    """

    def __init__(
        self,
        family: str | Family = "gaussian",
        prior: object = "auto",
        *,
        link: str | None = None,
        dispersion: float | None = None,
        theta: float | None = None,
        power: float | None = None,
        df: float | None = None,
        fit_intercept: bool = True,
        cov: str | None = None,
        smooth: bool = False,
    ) -> None:
        self.family = family
        self.prior = prior
        self.link = link
        self.dispersion = dispersion
        self.theta = theta
        self.power = power
        self.df = df
        self.fit_intercept = fit_intercept
        self.cov = cov
        self.smooth = smooth

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(self.family, str) and self.family not in _SIGNED
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.family == "softmax":
            raise InputError("The softmax family predicts classes. Use MAPClassifier.")
        X, y, sample_weight = _paired(X, y, sample_weight)
        if is_censored(y):
            X = validate_data(self, _times_as_numbers(X), **_MATRIX)
        else:
            X, y = validate_data(self, _times_as_numbers(X), y, y_numeric=True, **_MATRIX)
        family = self.family or "gaussian"  # a regressor must not turn 0 and 1 into classes
        settings = {"family": family, "dispersion": self.dispersion, "theta": self.theta, "power": self.power}
        self._fit(X, y, _checked_weights(sample_weight, X.shape[0]), df=self.df, **settings)
        if not self.smooth:
            [values] = self._coefficients()
            self.intercept_, self.coef_ = float(values[0]), values[1:]
        return self

    def predict(self, X: Any) -> Array:
        """The mean response. Ordered classes count as the numbers that they are. A Cox model gives the hazard ratio."""
        rows = self._new_rows(X)
        means = self.estimate_.predict(rows)
        return means if means.ndim == 1 else means @ np.array(self.estimate_.classes, float)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²; or Harrell's concordance, for a censored `y` or a Cox model."""
        X, y, sample_weight = _paired(X, y, sample_weight)
        if not (is_censored(y) or self.family == "cox"):
            return float(super().score(X, y, sample_weight))
        rows, extras = self._new_rows(X), {"weights": _checked_weights(sample_weight, len(y))}
        return concordance_on(self.estimate_, rows, y if is_censored(y) else np.asarray(y), extras)


def _paired(X: Any, y: Any, sample_weight: Any) -> Iterable[Any]:
    """scikit-learn computes each Dask collection alone, and a shuffle then gives each an order of its own."""
    if is_censored(y):  # without its index: rows are paired by position, and X loses its own
        y = type(y)(y.lower, y.upper)
    return computed({"X": X, "y": y, "sample_weight": sample_weight}).values()


def _times_as_numbers(X: Any) -> Any:
    """Dates as years and durations as days. scikit-learn would count ticks, in whatever unit each container has."""
    if isinstance(X, np.ndarray):
        return _numbers(X.ravel(), "X").reshape(X.shape) if X.dtype.kind in "mM" else X
    if len(getattr(X, "shape", ())) != 2:
        return X
    types = X.schema.types if is_from("pyarrow", X) else getattr(X, "dtypes", ())
    if not any(_MAY_BE_TIMES.match(str(each)) for each in set(types)):
        return X
    import pandas as pd

    table = as_table(X)
    assert table is not None
    frame = pd.DataFrame({at: _numbers(table.fetch(at), f"Column {name!r}") for at, name in enumerate(table.names)})
    return frame.set_axis(table.names if is_from("pyarrow", X) else X.columns, axis=1)


def _numbers(values: Any, name: str) -> Any:
    column, missing = read_cells(values, name)
    if not isinstance(column, Times):
        return np.asarray(values)
    if missing is not None and missing.any():
        raise InputError(f"{name} has a missing value. Leave out such rows.")
    return column.numbers()


def _checked_weights(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, float)
    if weights.shape not in ((), (n_rows,)):
        raise InputError(f"sample_weight has shape {weights.shape}, but there are {n_rows:,} rows.")
    if not weights.any():
        raise InputError("Every sample_weight is zero, so no row counts.")
    return np.broadcast_to(weights, n_rows)
