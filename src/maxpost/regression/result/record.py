"""What a fitted regression holds. `RegressionEstimate` adds what can be done with it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.estimate.base import Estimate
from maxpost.estimate.covariance import Covariance
from maxpost.estimate.lazy import Lazy, known
from maxpost.estimate.record import SAVED_LEVEL
from maxpost.estimate.refittable import with_rows
from maxpost.families import Binomial, RowFamily
from maxpost.formula.encoder import GroupedTerm
from maxpost.regression.inference.auxiliary import GIVEN_POWER
from maxpost.regression.inference.baseline import Baseline
from maxpost.regression.inference.level_law import LevelLaw
from maxpost.regression.inference.pivot import Pivot
from maxpost.regression.inference.proportionality import ScoreTest
from maxpost.regression.inference.refits import Refits
from maxpost.regression.inference.satterthwaite import VarianceForms
from maxpost.regression.model.names import class_labels, coefficient_names
from maxpost.regression.model.specification import PriorPlan, plan_prior
from maxpost.regression.result.prediction import Predictor
from maxpost.regression.smooths.significance import SmoothRow

if TYPE_CHECKING:
    import pandas as pd

    from maxpost.estimate.posterior.target import Target

_NOTHING: Lazy[Any] = known(None)


class SetCounts(NamedTuple):
    """The events or cases, and the strata or the matched sets that have both a case and a control."""

    events: float
    strata: int


def own_parameter(family: RowFamily, values: Array, name: str) -> float | None:
    """Whether it is held or a constant among the predictors."""
    for place, each in enumerate(family.predictors, -len(family.predictors)):
        if each.name == name and each.columns == ():
            return float(each.link.mean(values[place]))
    return family.held.get(name)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class RegressionRecord(Estimate):
    family: str
    dispersion: float
    observations: Mapping[str, float] | None
    dropped: int
    rows: int
    cov_kind: str | None
    clusters: int | tuple[int, ...] | None
    _refittable: Refits | None = None
    _predictor: Predictor
    # None without a covariance.
    _pivot: Lazy[Pivot | None]
    # Of a new observation.
    _outcome_dispersion: Lazy[float]
    # Beside a sandwich: the posterior's own.
    _model_covariance: Lazy[Covariance] | None
    # The columns whose softmax coefficients sum to 0 over the classes.
    _sum_to_zero: tuple[int, ...]
    _cross_entropy: Lazy[float]
    _baseline_cross_entropy: Lazy[float]
    _scoring_dispersion: Lazy[float]
    # All but the constants among the predictors, which are the last of the parameters.
    _auxiliary: Lazy[Mapping[str, Auxiliary]]
    _smooths: Lazy[Mapping[str, SmoothRow]]
    # How the levels of groups were integrated out, if they were.
    _method: str = ""
    _restricted_loglik: Lazy[float | None] = _NOTHING
    # By grouping, the root of a new level's covariance for limits, which allows for the doubt about the scales.
    _wide_roots: Lazy[Mapping[str, Array] | None] = _NOTHING
    _level_law: Lazy[LevelLaw | None] = _NOTHING
    _variance_forms: Lazy[VarianceForms | None] = _NOTHING
    # Those of the named coefficients, where the covariance of all the levels beside them would cost far more.
    _named_errors: Lazy[Array | None] = _NOTHING
    # Of a likelihood that compares rows within sets.
    _set_counts: SetCounts | None = None
    _concordance: Lazy[float] = field(default=known(np.nan))
    _baseline: Lazy[Baseline | None] = field(default=known(None))
    _proportionality: Lazy[Mapping[str, ScoreTest]] = field(default=known({}))

    @property
    def se(self) -> pd.Series:
        """The standard errors, by name. NaN where the normal approximation does not hold."""
        return super().se if (errors := self._named_errors()) is None else self._series(errors, "se")

    @property
    def link(self) -> str:
        return self._predictor.family.link.name

    @property
    def formula(self) -> str | None:
        return self._predictor.encoder.formula

    @property
    def theta(self) -> float | None:
        """The negative binomial's variance is mean + mean²/theta. None for other families."""
        return self._own_parameter("theta")

    @property
    def power(self) -> float | None:
        """The tweedie variance is dispersion · mean**power. None for other families."""
        return self._own_parameter("power")

    @property
    def phi(self) -> float | None:
        """The beta family's variance is mean·(1 − mean) / (1 + phi). None for other families."""
        return self._own_parameter("phi")

    @property
    def df(self) -> float | None:
        """The degrees of freedom of `student_t` noise. None for other families."""
        return self._own_parameter("df")

    @property
    def sigma(self) -> float | None:
        """The scale of the noise, which for a gaussian fit is its sd. None where there is no such single number."""
        family = self._predictor.family
        is_variance = family.has_dispersion and not family.variance_power
        return float(np.sqrt(self.dispersion)) if is_variance else self._own_parameter("sigma")

    def _own_parameter(self, name: str) -> float | None:
        return own_parameter(self._predictor.family, self._estimates, name)

    @property
    def auxiliary(self) -> pd.DataFrame:
        """`estimate`, `se`, and 95% `lower` and `upper` of each estimated parameter that is no coefficient, such as
        `sigma`, `dispersion` or `theta`. It has no rows where there is none.
        """
        import pandas as pd

        rows = self._with_a_warning_if_changed(lambda fit: fit._auxiliary_rows())
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), dtype=str), list(Auxiliary._fields), float)

    @property
    def smooths(self) -> pd.DataFrame:
        """By term, and by level of `by`: `edf`, the number of coefficients that the curve is worth, and `p`, for the
        test that it is 0. It has no rows where there is no smooth.
        """
        import pandas as pd

        rows = self._with_a_warning_if_changed(lambda fit: fit._smooths())
        cells = [(row.edf, row.p) for row in rows.values()]
        return pd.DataFrame(cells, pd.Index(list(rows), dtype=str), ["edf", "p"], float)

    @property
    def restricted_loglik(self) -> float | None:
        """What REML maximised, in nats; None for any other fit. It compares only fits with the same coefficients."""
        return self._restricted_loglik()

    @property
    def concordance(self) -> float | None:
        """Harrell's: the share of the rows at risk that the fit ranks below the one with the event, or of a matched
        set's controls below its cases. Equal ranks count a half. None for other families.
        """
        return None if self._set_counts is None else self._concordance()

    @property
    def proportional_hazards(self) -> pd.DataFrame:
        """`statistic`, `df` and `p` of the test that a term's effect is the same at all times, as R's `cox.zph` gives
        it. The last row tests all the terms together. Only a Cox model has rows.
        """
        import pandas as pd

        rows = self._proportionality()
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), dtype=str), list(ScoreTest._fields), float)

    @property
    def classes(self) -> list[Any] | None:
        """The labels in order. A binomial fit predicts the probability of the later one."""
        labels = class_labels(self._predictor.encoder)
        return list(labels) if labels else [0, 1] if self.family == Binomial.name else None

    @property
    def aliased(self) -> list[str]:
        """The coefficients whose columns depend exactly on earlier ones."""
        return [self.names[place] for place in np.flatnonzero(np.isnan(self._values[self._named]))]

    @property
    def cross_entropy(self) -> float:
        """The negative log-likelihood in nats per row or trial, without binomial coefficients."""
        return self._cross_entropy()

    @property
    def baseline_cross_entropy(self) -> float:
        """The cross-entropy of a fit with the intercept and the offset alone."""
        return self._baseline_cross_entropy()

    @property
    def _shown(self) -> int:
        layout = self._predictor.layout
        return len(self.names) - (layout.size - int(layout.shown.stop))

    @property
    def _groupings(self) -> tuple[GroupedTerm, ...]:
        """The grouped terms, and the pooled categories that amount to one."""
        encoder, roots = self._predictor.encoder, self._predictor.group_roots
        return tuple(each for each in (*encoder.groups, *encoder.pooled) if each.name in roots) if roots else ()

    def _plan(self) -> PriorPlan:
        return plan_prior(self._prior(), self._predictor.encoder, self._predictor.family)

    def _posterior_target(self, prior: object) -> Target:
        from maxpost.regression.posterior.target import RegressionTarget

        refits = with_rows(self._refittable, "The posterior")
        with refits.watch.reading():
            return RegressionTarget(refits, prior, self.cov_kind)

    def _every_name(self) -> tuple[str, ...]:
        return coefficient_names(self._predictor.encoder, self._predictor.family)

    @np.errstate(all="ignore")
    def _auxiliary_rows(self) -> dict[str, Auxiliary]:
        rows, predictors = {}, self._predictor.family.predictors
        for place in range(self._shown - len(self.names), 0):
            (name, link, _), value = predictors[place], self._estimates[[place]]
            rows[name] = Auxiliary(float(link.mean(value)[0]))
            if self._covariance is not None:
                se = self._covariance().se[place] * abs(link.jet(value, "mean").first[0])
                rows[name] = Auxiliary(rows[name].estimate, se, *np.sort(link.mean(self._limits(SAVED_LEVEL)[place])))
        return rows | {name: row for name, row in self._auxiliary().items() if name != GIVEN_POWER}

    def _pivot_for(self, purpose: str) -> Pivot:
        se = self._uncertainty(purpose).se
        return self._pivot() or Pivot(self._values, se)
