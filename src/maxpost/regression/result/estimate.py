"""The estimate that `mp.fit` returns."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from maxpost.arrays import Array, IntArray, checked_level
from maxpost.errors import InputError, listed, unknown
from maxpost.laws import Law
from maxpost.priors.forms import JointNormal
from maxpost.priors.penalty import Penalty
from maxpost.regression.inference.covariance import SplitCovariance
from maxpost.regression.model.specification import plan_prior
from maxpost.regression.result.new_data import check_same_meaning, posterior_of, score, update, with_new_levels
from maxpost.regression.result.pictures import panels
from maxpost.regression.result.prediction import RowAllowance, Spread
from maxpost.regression.result.presentation import describe
from maxpost.regression.result.record import RegressionRecord
from maxpost.regression.result.saving import fields_from, state_of
from maxpost.tables.feeds import open_feed

if TYPE_CHECKING:
    import pandas as pd

    from maxpost.estimate.saved import Saved
    from maxpost.formula.encoder import Encoder
    from maxpost.report.records import Description, Panel

_LIMITS = ("estimate", "lower", "upper")


class RegressionEstimate(RegressionRecord):
    """A fitted regression or classifier.

    Attributes:
        family: The family's name.
        dispersion: As stated or estimated; 1 for the families that have none, and 0 for an exact fit.
        dropped: How many rows were left out for a missing value.
        rows: How many rows were used, whatever their weights.
        cov_kind: `"model"`, `"robust"`, `"HC0"`, `"cluster"` or None.
        clusters: How many there were, in a clustered fit.
    """

    kind = "regression"
    _effects = True

    def predict(self, new: Any, offset: Any = None) -> Array:
        """The mean of each new row: shape (rows,), or (rows, classes) for softmax. NaN for an incomplete row."""
        means = np.concatenate(list(self._chunks(new, None, offset=offset)), axis=-1)[0]
        return np.ascontiguousarray(means.T)

    def predict_interval(
        self,
        new: Any,
        level: float = 0.95,
        kind: str = "mean",
        *,
        offset: Any = None,
        trials: Any = None,
        precision: Any = None,
    ) -> pd.DataFrame:
        """`estimate`, `lower` and `upper` of each new row; for softmax, under each class.

        `kind="mean"` bounds the mean. `kind="observation"` bounds a new outcome, of that many `trials` (as a
        proportion) or with that `precision`. Each is 1 unless given, or in the column that the fit took it from.
        """
        import pandas as pd

        chunks = self.predict_chunks(new, level, kind, offset=offset, trials=trials, precision=precision)
        table = pd.concat(chunks, ignore_index=True)
        return table.set_axis(new.index) if isinstance(new, pd.DataFrame) else table

    def predict_chunks(
        self,
        new: Any,
        level: float | None = 0.95,
        kind: str = "mean",
        *,
        offset: Any = None,
        trials: Any = None,
        precision: Any = None,
    ) -> Iterator[pd.DataFrame]:
        """`predict_interval` piece by piece, for a file too large to hold. `level=None` leaves out the limits."""
        import pandas as pd

        if kind not in ("mean", "observation"):
            raise unknown("kind", kind, ("mean", "observation"))
        if kind == "observation" and self._predictor.family.has_classes:
            raise InputError("A class is not a number, so it has no interval. Use kind='mean'.")
        if kind == "observation" and not self._predictor.family.has_quantiles:
            raise InputError(f"An observation's interval needs a quantile method in {self.family}. Or use kind='mean'.")
        spread = None if level is None else self._spread(level, kind == "observation")
        headings = pd.Index(_LIMITS[: 1 if level is None else 3])
        if kind == "observation":
            trials, precision = self._where_present(new, trials=trials, precision=precision).values()
        if self._predictor.family.has_classes:
            headings = pd.MultiIndex.from_product([self.classes, headings])
        for chunk in self._chunks(new, spread, offset=offset, trials=trials, precision=precision):
            yield pd.DataFrame(chunk.T.reshape(chunk.shape[-1], len(headings)), columns=headings)

    def score(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        precision: Any = None,
        trials: Any = None,
        offset: Any = None,
    ) -> float:
        """The cross-entropy on other data, in nats per row or trial: `score(table)` or `score(X, y)`.

        Columns that the fit took by name, such as its trials, are taken from the table again; weights, if there.
        """
        extras = self._extras(precision=precision, trials=trials, offset=offset)
        return score(self, X, y, extras | self._where_present(X, weights=weights))

    def update(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        precision: Any = None,
        trials: Any = None,
        offset: Any = None,
    ) -> RegressionEstimate:
        """A fit of new rows whose prior is this posterior's normal approximation, intercept included.

        The transforms, the dispersion, theta and any automatic scales stay as they are.
        """
        return update(self, X, y, self._extras(weights=weights, precision=precision, trials=trials, offset=offset))

    def _spread(self, level: float, of_observation: bool) -> Spread:
        root, diagonal = self._split_covariance or SplitCovariance(self._root("An interval"))
        pivot = self._with_a_warning_if_changed(lambda fit: fit._pivot_for("An interval"))
        band, model, allowance = pivot.band, self._model_covariance or self._uncertainty("An interval"), None
        # A new outcome is no fixed truth, so the posterior's own band serves it.
        if band.widenings is not None and model.root is not None and not (of_observation and band.root is not None):
            allowance = RowAllowance(model.root, band.widenings, pivot.degrees(self.residual_df), level)
        critical = self._critical(level)
        own_critical = critical if band.df is None else -float(stdtrit(band.df, (1 - level) / 2))
        if band.root is not None and not of_observation:
            return Spread(band.root, None, band.widening * own_critical, None, band.centres, allowance)
        if np.isnan((model if of_observation else self._uncertainty("An interval")).se).all():
            return Spread(root, diagonal, np.nan, None)
        if not of_observation:
            return Spread(root, diagonal, band.widening * own_critical, None, band.centres, allowance)
        # A family's own parameters have degrees of freedom as a dispersion has.
        family = self._predictor.family
        if family.limits or family.has_full_curvature:
            critical = own_critical * (band.widening if family.has_full_curvature else 1)
        return Spread(root, diagonal, critical, self._outcome_dispersion(), None, allowance)

    def _pvalues(self) -> Array:
        return self._pivot_for("A test").tests(self.residual_df)

    def _interval_notes(self) -> tuple[str, ...]:
        return self._pivot_for("Intervals").notes

    def _default_limits(self, level: float) -> Array:
        limits, tested = self._pivot_limits(level), self._pivot_for("Intervals").pvalues
        if tested is not None:
            profiled = self._profile_limits(
                level, np.where(np.isnan(tested), np.nan, self._uncertainty("Intervals").se)
            )
            limits = np.where(np.isnan(profiled), limits, profiled)
        return limits

    def _unbounded_limits(self, level: float) -> Array:
        is_profiled = self._pivot_for("Intervals").pvalues is not None
        return super()._unbounded_limits(level) if is_profiled else self._pivot_limits(level)

    def _pivot_limits(self, level: float) -> Array:
        limits = self._pivot_for("Intervals").limits(
            checked_level(level), self._values, self.residual_df, self._penalty
        )
        scale = self._unbounded()
        return limits if scale is None else np.clip(limits, scale.lower[:, None], scale.upper[:, None])

    def _penalty(self) -> Penalty:
        return plan_prior(self._prior(), self._predictor.encoder, self._predictor.family).penalty

    def _chunks(self, new: Any, spread: Spread | None, *, offset: Any, **others: Any) -> Iterator[Array]:
        extras = {"offset": self._extras(offset=offset)["offset"], **others}
        return self._predictor.chunks(np.nan_to_num(self._values), new, extras, spread)

    def _extras(self, **given: Any) -> dict[str, Any]:
        named = self._predictor.encoder.extra_columns
        extras = {role: named.get(role) if value is None else value for role, value in given.items()}
        if self._predictor.has_offset and extras["offset"] is None:
            raise InputError("This model was fitted with an offset, so new rows need one too. Pass offset=.")
        if self._predictor.family.has_classes and extras["offset"] is not None:
            raise InputError("A softmax model takes no offset.")
        return extras

    def _where_present(self, table: Any, **given: Any) -> dict[str, Any]:
        """What is not given comes from the fit's own column, if the table has it."""
        named = self._predictor.encoder.extra_columns
        wanted = {role: named[role] for role, value in given.items() if value is None and role in named}
        columns = open_feed(table).names_as_in(wanted.values()) if wanted else ()
        return given | {role: column for role, column in wanted.items() if column in columns}

    def _as_prior(self) -> JointNormal:
        if self.aliased:
            raise InputError(
                f"The earlier fit could not tell {listed(self.aliased)} from the other columns, so its other "
                "coefficients include their effect. Use its update(), or drop those columns from it."
            )
        return posterior_of(self)

    def _as_prior_of(self, encoder: Encoder) -> JointNormal:
        check_same_meaning(self._predictor.encoder, encoder)
        return with_new_levels(self._as_prior(), self._predictor, encoder)

    def _prior_laws(self) -> list[tuple[IntArray, Law]]:
        prior = self._prior()
        singles = prior.values() if isinstance(prior, dict) else [prior]
        if not any(isinstance(single, Law) and np.isfinite(single.support).any() for single in singles):
            return []
        return list(self._penalty().laws())

    def _description(self) -> Description:
        return describe(self)

    def _panels(self) -> list[Panel]:
        return panels(self)

    def _state(self) -> dict[str, object]:
        return state_of(self)

    @classmethod
    def _restored(cls, saved: Saved) -> dict[str, Any]:
        return fields_from(saved)
