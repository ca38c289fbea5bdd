"""The estimate that `mp.fit` returns."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from maxpost.arrays import Array, BoolArray, IntArray, checked_level, made_finite
from maxpost.designs.block import Block
from maxpost.errors import ChangedDataError, InputError, listed, unknown, warn
from maxpost.estimate.refittable import with_rows
from maxpost.families.partial import Cox
from maxpost.families.parts import LawPart
from maxpost.families.zeros import Hurdle, has_zeros
from maxpost.formula.requests import is_censored
from maxpost.laws import Law
from maxpost.priors.forms import JointNormal
from maxpost.priors.penalty import Penalty
from maxpost.regression.inference.baseline import Baseline
from maxpost.regression.inference.inverse import MOST_SOLVES, thin_columns
from maxpost.regression.inference.refits import Refits
from maxpost.regression.model.specification import refuse_row_options
from maxpost.regression.result.curves import LIMITS, Curves, Question
from maxpost.regression.result.group_display import group_sections, unlisted_places
from maxpost.regression.result.groups import Group
from maxpost.regression.result.hazard_curves import HazardCurves
from maxpost.regression.result.new_data import check_same_meaning, posterior_of, score, update
from maxpost.regression.result.new_levels import with_new_levels
from maxpost.regression.result.prediction import PARTS, GroupChoice, RowAllowance, Spread, Variances
from maxpost.regression.result.presentation import describe
from maxpost.regression.result.questioned import Questioned
from maxpost.regression.result.saving import fields_from, state_of
from maxpost.regression.result.smooth_bands import smooth_sections, smooth_table
from maxpost.report import html
from maxpost.tables.feeds import open_feed

if TYPE_CHECKING:
    import os

    import pandas as pd
    from matplotlib.figure import Figure

    from maxpost.estimate.saved import Saved
    from maxpost.formula.encoder import Encoder
    from maxpost.regression.result.findings.model import Model
    from maxpost.report.records import Description, Findings, Panel, Section

# In rows times levels: about a minute.
_AFFORDABLE_PROFILES = 5_000_000

# With so many degrees of freedom, Student's 95% limits are the normal law's to a hundredth.
_AS_GOOD_AS_NORMAL = 200


class RegressionEstimate(Questioned):
    """A fitted regression or classifier.

    Attributes:
        family: The family's name.
        dispersion: As stated or estimated; 1 for the families that have none, and 0 for an exact fit. For a lifetime
            or a censored response it is sigma². With `scale=` it is 1, and `predict(kind="scale")` has each row's own.
        observations: How many rows, by their weights, are `"exact"`, `"right-censored"`, `"left-censored"` and
            `"interval-censored"`. None where no row could be censored.
        dropped: How many rows were left out for a missing value.
        rows: How many rows were used, whatever their weights.
        cov_kind: `"model"`, `"robust"`, `"HC0"`, `"cluster"` or None.
        clusters: How many there were, in a clustered fit; a pair for two ways.
    """

    kind = "regression"
    _effects = True

    @property
    def groups(self) -> dict[str, Group]:
        """By grouping, such as `"subject"`: its `sd`, `correlation`, `effects`, `effects_se` and `table()`."""
        return {each.name: Group(self, each) for each in self._groupings}

    def predict(self, new: Any, offset: Any = None, *, kind: str = "mean", groups: GroupChoice = True) -> Array:
        """The mean of each new row: shape (rows,), or (rows, classes) for classes. NaN for an incomplete row.

        With further formulas, `kind` can ask for one part instead: `"zero"`, the probability that `zero=` or `hurdle=`
        describes; `"base"`, the family's mean before zeros are added or cut out; `"scale"`, the sd, theta or the like.

        A known level of a grouping has its own effects, and a new one gets the mean over the levels' law.
        With `groups=False` every row is of a new level, and the groupings' columns are not needed.
        A list of groupings keeps only their levels.
        """
        if kind != "mean" and kind not in PARTS:
            raise unknown("kind", kind, ("mean", *PARTS))
        means = np.concatenate(list(self._chunks(new, None, groups=groups, kind=kind, offset=offset)), axis=-1)[0]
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
        groups: GroupChoice = True,
    ) -> pd.DataFrame:
        """`estimate`, `lower` and `upper` of each new row; for softmax and ordinal, under each class.

        `kind="mean"` bounds the mean. `kind="observation"` bounds a new outcome, of that many `trials` (as a
        proportion) or with that `precision`. Each is 1 unless given, or in the column that the fit took it from.
        The other kinds bound the parts that `predict` gives. The limits of a new level hold that level's own mean.
        """
        import pandas as pd

        chunks = self.predict_chunks(new, level, kind, offset=offset, trials=trials, precision=precision, groups=groups)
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
        groups: GroupChoice = True,
    ) -> Iterator[pd.DataFrame]:
        """`predict_interval` piece by piece, for a file too large to hold. `level=None` leaves out the limits."""
        import pandas as pd

        if kind not in ("mean", "observation", *PARTS):
            raise unknown("kind", kind, ("mean", "observation", *PARTS))
        if kind == "observation" and self._predictor.family.predicts_classes:
            raise InputError("A class is not a number, so it has no interval. Use kind='mean'.")
        if kind == "observation" and self._predictor.family.couples_rows:
            others = " For times, use quantile()." * isinstance(self._predictor.family, Cox)
            raise InputError(f"This fit predicts a ratio, exp(eta), and no outcome. Use kind='mean'.{others}")
        if kind == "observation" and not self._predictor.family.has_quantiles:
            raise InputError(f"An observation's interval needs a quantile method in {self.family}. Or use kind='mean'.")
        spread = None if level is None else self._spread(level, kind == "observation")
        headings = pd.Index(LIMITS[: 1 if level is None else 3])
        if kind == "observation":
            trials, precision = self._where_present(new, trials=trials, precision=precision).values()
        if self._predictor.family.predicts_classes:
            headings = pd.MultiIndex.from_product([self.classes, headings])
        for chunk in self._chunks(
            new, spread, kind=kind, offset=offset, trials=trials, precision=precision, groups=groups
        ):
            yield pd.DataFrame(chunk.T.reshape(chunk.shape[-1], len(headings)), columns=headings)

    def quantile(
        self,
        new: Any,
        p: Any,
        level: float = 0.95,
        *,
        offset: Any = None,
        strata: Any = None,
        groups: GroupChoice = True,
    ) -> pd.DataFrame:
        """The response below which a share `p` of rows like each new one lie, such as 0.5 for the median lifetime.

        The table has `estimate`, `lower` and `upper`, and is indexed by row and then by probability.
        """
        question = Question.of("quantile", p)
        return question.table(self._curves(new, question, level, offset=offset, strata=strata, groups=groups), new)

    def survival(
        self,
        new: Any,
        times: Any,
        level: float = 0.95,
        *,
        offset: Any = None,
        strata: Any = None,
        groups: GroupChoice = True,
    ) -> pd.DataFrame:
        """The probability that each new row's response is above each of `times`, in the response's units.

        The table has `estimate`, `lower` and `upper`, and is indexed by row and then by time.
        """
        question = Question.of("survival", times)
        return question.table(self._curves(new, question, level, offset=offset, strata=strata, groups=groups), new)

    def curve(self, term: str, level: float = 0.95) -> pd.DataFrame:
        """What a smooth such as `"s(age)"` adds to the linear predictor, over the range of the data.

        The table has `estimate`, `lower` and `upper`. It is indexed by the smooth's column or columns, after the level
        of `by` and the class where there are such.
        """
        return smooth_table(self, term, self._optional_spread(level))

    def score(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        precision: Any = None,
        trials: Any = None,
        offset: Any = None,
        event: Any = None,
        upper: Any = None,
        entry: Any = None,
        strata: Any = None,
    ) -> float:
        """The cross-entropy on other data, in nats per row or trial: `score(table)` or `score(X, y)`.

        Columns that the fit took by name, such as its trials, are taken from the table again; weights, if there.
        """
        roles = {"weights": weights, "precision": precision, "trials": trials, "offset": offset}
        return score(
            self, X, y, self._scoring_extras(X, y, **roles, event=event, upper=upper, entry=entry, strata=strata)
        )

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        precision: Any = None,
        trials: Any = None,
        offset: Any = None,
        event: Any = None,
        upper: Any = None,
        entry: Any = None,
        strata: Any = None,
    ) -> pd.Series:
        """How well the fit predicts other data, which it takes as `score` does.

        It gives `cross_entropy`; `baseline_cross_entropy`, that of an intercept fitted to these rows; and whichever of
        `accuracy`, `auc`, `brier`, `rmse`, `r2` and `concordance` suit the family.
        """
        import pandas as pd

        from maxpost.regression.result.diagnostics.evaluation import evaluate

        roles = {"weights": weights, "precision": precision, "trials": trials, "offset": offset}
        extras = self._scoring_extras(X, y, **roles, event=event, upper=upper, entry=entry, strata=strata)
        return pd.Series(evaluate(self, X, y, extras), dtype=float)

    def plot(self, column: str | None = None, by: str | None = None, *, data: Any = None, y: Any = None) -> Figure:
        """The report's pictures, as one matplotlib figure; or the response against one `column`, with its band and
        the data, and a line for each level of `by`. `data` and `y` are as in `report`.
        """
        from maxpost.regression.result.findings.opening import column_panel
        from maxpost.report import figures

        if column is not None:
            return figures.single(
                self._with_a_warning_if_changed(lambda fit: column_panel(fit._model(data, y), column, by))
            )
        if by is not None:
            raise InputError("by= needs a column to draw against, as in plot('age', by='sex').")
        report = self._report(lambda fit: fit._findings(data, y))
        return figures.sheet(report.summary.title, report.sections)

    def report(self, path: str | os.PathLike[str], *, columns: Any = None, data: Any = None, y: Any = None) -> None:
        """Write what was found, with pictures and then the summary, as one HTML file that needs no network.

        Args:
            columns: Those to speak of, the first in the headline. Left out, up to eight.
            data: Rows to draw, to average over and to judge the predictions by, as `score` takes them with `y`. Left
                out, the fit's own, each predicted as if it had been left out.
        """
        html.write_page(path, self._report(lambda fit: fit._findings(data, y, columns)))

    def update(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        precision: Any = None,
        trials: Any = None,
        offset: Any = None,
        event: Any = None,
        upper: Any = None,
        entry: Any = None,
        strata: Any = None,
    ) -> RegressionEstimate:
        """A fit of new rows whose prior is this posterior's normal approximation, intercept included.

        The transforms, the dispersion, theta and any automatic scales stay as they are.
        """
        extras = self._extras(weights=weights, precision=precision, trials=trials, offset=offset)
        extras |= self._response_extras(y, event=event, upper=upper, entry=entry, strata=strata)
        return update(self, X, y, extras)

    def _curves(
        self,
        new: Any,
        question: Question,
        level: float,
        *,
        offset: Any = None,
        strata: Any = None,
        groups: GroupChoice = True,
    ) -> Iterator[Array]:
        """Chunks of shape (3, points, rows). A fit without a covariance has NaN for its limits."""
        family, auxiliary = self._predictor.family, self._with_a_warning_if_changed(lambda fit: fit._auxiliary())
        curves: Curves | HazardCurves
        if isinstance(family, Cox):
            curves = HazardCurves(question, self._known_baseline(), level)
        else:
            curves = Curves.of(question, family, self._outcome_dispersion(), auxiliary)
        spread = self._optional_spread(level)
        for chunk in self._chunks(new, spread, curves, offset=offset, groups=groups, **self._strata(strata)):
            yield chunk if spread else np.vstack([chunk, np.full((2, *chunk.shape[1:]), np.nan)])
        if isinstance(curves, HazardCurves):
            curves.warn_of_gaps(has_covariance=spread is not None)

    def _known_baseline(self) -> Baseline:
        if (baseline := self._baseline()) is None:
            raise ChangedDataError(
                "The data were changed in place before this fit was saved, so it has no baseline hazard. Fit again."
            )
        return baseline

    def _strata(self, given: Any) -> dict[str, Any]:
        """For the rows whose curves are asked for."""
        encoder = self._predictor.encoder
        if encoder.outcome.strata is None and given is not None:
            raise InputError("This model was fitted without strata=. Leave it out.")
        if encoder.outcome.strata is None:
            return {}
        if given is None and "strata" not in encoder.extra_columns:
            raise InputError("Each stratum has its own curve, so new rows need one too. Pass strata=.")
        return {"strata": encoder.extra_columns["strata"] if given is None else given}

    def _optional_spread(self, level: float) -> Spread | None:
        return None if self._covariance is None else self._spread(level, False)

    def _spread(self, level: float, of_observation: bool) -> Spread:
        covariance, critical = self._uncertainty("An interval"), self._critical(level)
        pivot = self._with_a_warning_if_changed(lambda fit: fit._pivot_for("An interval"))
        band, model = pivot.band, self._model_covariance() if self._model_covariance else covariance
        own_critical = critical if band.df is None else -float(stdtrit(band.df, (1 - level) / 2))
        if band.root is not None and (not of_observation or (band.centres is None and self.cov_kind == "model")):
            variances = self._predictor.variances(band.root)
        elif covariance.root is None:
            variances = self._solved_variances()
        else:
            variances = self._predictor.variances(covariance.root)
            if np.isnan((model if of_observation else covariance).se).all():
                return Spread(variances, level, np.nan)
        if not of_observation:
            return Spread(variances, level, band.widening * own_critical, None, band.centres, self._row_allowance)
        # A family's own parameters have degrees of freedom as a dispersion has.
        family = self._predictor.family
        if family.limits or family.has_full_curvature:
            critical = own_critical * (band.widening if family.has_full_curvature else 1)
        # A new outcome is no fixed truth, so where the band is around another centre the posterior's own serves it.
        allowance = None if band.root is not None and band.centres is not None else self._row_allowance
        if allowance is not None and band.root is not None:
            variances = self._predictor.variances(band.root)
        return Spread(variances, level, critical, self._outcome_dispersion(), None, allowance)

    @cached_property
    def _row_allowance(self) -> RowAllowance | None:
        pivot = self._even_if_changed(lambda fit: fit._pivot_for("An interval"))
        root = self._model_covariance().root if self._model_covariance else None
        if pivot.band.widenings is None or root is None:
            return None
        with np.errstate(all="ignore"):
            return RowAllowance.of(self._predictor.layout, root, pivot.band.widenings, pivot.degrees(self.residual_df))

    @property
    def _solver(self) -> Refits | None:
        """What stands in for a covariance that has no root, while the rows are at hand."""
        is_plain = self.cov_kind == "model" and not self._penalty().has_kinks
        return self._refittable if is_plain else None

    def _solved_variances(self) -> Variances:
        """For one call, which solves for a few rows and warns once of the others."""
        count, solver, seen = self._predictor.layout.n_predictors, self._solver, list[int]()
        most, note = 0 if solver is None else MOST_SOLVES // count, self._uncertainty("An interval").note

        def variances(block: Block) -> Array:
            seen.append(block.n_rows)
            if solver is not None and sum(seen) <= most:
                return solver.solved_covariances(block)
            if sum(seen[:-1]) <= most < sum(seen):
                warn(
                    f"These predictions' limits are NaN. {note}" + f" Or ask for up to {most} rows a call." * (most > 0)
                )
            return np.full((count, count, block.n_rows), np.nan)

        return variances

    def _steps(self, n: int, generator: np.random.Generator) -> Array:
        if self._uncertainty("Sampling").root is not None or (solver := self._solver) is None:
            steps = super()._steps(n, generator)
        else:
            steps = solver.draws(generator.standard_normal((n, len(self._values))))
        if (layout := self._predictor.layout).has_cuts:  # those of a rare class would cross
            cuts, own = layout.constants_in(self._values), layout.constants_in(steps)
            own[:] = np.sort(cuts + own) - cuts
        return steps

    def _profiles(self, level: float, se: Array) -> Array:
        """Each takes a dozen refits, so a category's many levels get none. Under a quadratic objective it is Wald's."""
        refits = with_rows(self._refittable, "A profile")
        if self._method:  # what is integrated out has no profile, and keeps its default limits
            return np.where(
                refits.learned[:, None], self._limits(level), super()._profiles(level, se * ~refits.learned)
            )
        spared = self._predictor.layout.spread(thin_columns(refits.whole), False) & (se > 0)
        if spared.sum() * max(self.rows, len(se)) <= _AFFORDABLE_PROFILES:
            return super()._profiles(level, se)
        limits = super()._profiles(level, np.where(spared, np.nan, se))
        if refits.whole.family.is_quadratic and refits.penalty.is_normal:
            reach = self._critical(level) * (self._model_covariance().se if self._model_covariance else se)
            limits[spared] = (self._values[:, None] + np.outer(reach, [-1, 1]))[spared]
        else:
            warn(
                f"The profile limits of {spared.sum():,} levels or sparse columns are NaN, since each would take a "
                "dozen fits. interval() has their default limits."
            )
        return limits

    @property
    def _listed(self) -> IntArray:
        listed = super()._listed
        return listed[~np.isin(self._shown_places, unlisted_places(self))] if self._groupings else listed

    def _tested(self) -> BoolArray | None:
        """Beside groups, whose law is part of the model, each coefficient that has no prior."""
        if not self._groupings:
            return super()._tested()
        plan = self._plan()
        tested = ~plan.penalty.covered
        for each in plan.automatic:
            tested[each.places] = False
        return tested if tested[self._shown_places].any() else None

    def _shows_prior_effect(self) -> bool:
        """The groups' law is no prior that could be left out."""
        if (refits := self._refittable) is None or not (self._method or self._predictor.encoder.groups):
            return super()._shows_prior_effect()
        others = (refits.penalty.covered & ~refits.levels)[self._named]
        return bool(self._method and others.any()) and super()._shows_prior_effect()

    def _degrees(self) -> Array | None:
        """More than there are rows say only that the scales hardly bear on a coefficient."""
        if not self._groupings:
            return None
        df = self._pivot_for("A table").degrees(self.residual_df)
        return np.where(df > max(self.n, _AS_GOOD_AS_NORMAL), np.inf, df)

    def _profile_limits(self, level: float, se: Array) -> Array:
        if not self._method:
            from maxpost.regression.inference.held import Held

            return Held(with_rows(self._refittable, "A profile")).profile_limits(se, self._critical(level))
        from maxpost.regression.inference.marginal_profile import marginal_limits

        return marginal_limits(with_rows(self._refittable, "A profile"), se, level)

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
        return self._plan().penalty

    def _chunks(
        self,
        new: Any,
        spread: Spread | None,
        curves: Curves | HazardCurves | None = None,
        *,
        kind: str = "mean",
        groups: GroupChoice = True,
        offset: Any,
        **others: Any,
    ) -> Iterator[Array]:
        predictor = self._predictor.of_part(kind) if kind in PARTS else self._predictor
        predictor = predictor.knowing(groups)
        if spread and predictor.group_roots:
            wide = self._with_a_warning_if_changed(lambda fit: fit._wide_roots())
            spread = spread._replace(group_roots=wide or predictor.group_roots)
        if isinstance(predictor.family, Hurdle) and has_zeros(predictor.family.base):
            # What is cut out of the base law, and so the mean, depends on them.
            others = self._where_present(new, trials=others.get("trials"), precision=others.get("precision"))
            if predictor.family.has_trials and others["trials"] is None:
                raise InputError("A hurdle's mean depends on the trials. Use predict_interval(new, trials=…).")
        extras = {"offset": self._extras(offset=offset, **others)["offset"], **others}
        chunks = predictor.chunks(made_finite(self._values), new, extras, spread, curves)
        if isinstance(predictor.family, LawPart) and self._endless is not None:
            return map(predictor.family.at_its_ends, chunks)
        return chunks

    def _extras(self, **given: Any) -> dict[str, Any]:
        named = self._predictor.encoder.extra_columns
        extras = {role: named.get(role) if value is None else value for role, value in given.items()}
        if self._predictor.has_offset and extras["offset"] is None:
            raise InputError("This model was fitted with an offset, so new rows need one too. Pass offset=.")
        if self._predictor.family.has_classes and extras["offset"] is not None:
            raise InputError("A softmax model takes no offset.")
        if given.get("trials") is not None and not self._predictor.family.has_trials:
            raise InputError(f"trials= belongs to the binomial family, and this fit is {self.family}. Leave it out.")
        if given.get("precision") is not None and not self._predictor.family.has_precision:
            raise InputError(f"precision= belongs to other families than {self.family}. Leave it out.")
        return extras

    def _response_extras(self, y: Any, **given: Any) -> dict[str, Any]:
        """The fit's own columns again, but for its censoring where the new rows state theirs."""
        stated = {role: value for role, value in given.items() if value is not None}
        roles = [*stated, "upper"] if is_censored(y) else list(stated)
        refuse_row_options(type(self._predictor.family), roles)
        named = {role: name for role, name in self._predictor.encoder.extra_columns.items() if role in given}
        if "event" in roles or "upper" in roles:
            named = {role: name for role, name in named.items() if role not in ("event", "upper")}
        return named | stated

    def _scoring_extras(self, table: Any, y: Any, **given: Any) -> dict[str, Any]:
        """All that goes with the responses of rows that the fit is judged on."""
        extras = self._extras(**{role: given.get(role) for role in ("precision", "trials", "offset")})
        extras |= self._response_extras(y, **{role: given.get(role) for role in ("event", "upper", "entry", "strata")})
        return extras | self._where_present(table, weights=given.get("weights"))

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

    def _findings(self, data: Any = None, y: Any = None, columns: Any = None) -> Findings:
        from maxpost.regression.result.findings.opening import findings

        return findings(self._model(data, y), columns)

    def _model(self, data: Any, y: Any) -> Model:
        from maxpost.regression.result.findings.cases import Cases
        from maxpost.regression.result.findings.model import Model

        if data is None and y is not None:
            raise InputError("y= is the response of the rows in data=. Pass those too.")
        if data is None:
            return Model(self, None if self._refittable is None else Cases.own(self))
        return Model(self, Cases.given(self, data, y, self._scoring_extras(data, y)))

    def _sections(self) -> list[Section]:
        smooths = smooth_sections(self, self._optional_spread(0.95)) if self._predictor.encoder.curves else []
        return [*smooths, *group_sections(self)]

    def _panels(self) -> list[Panel]:
        from maxpost.regression.result.pictures import panels

        return panels(self)

    def _state(self) -> dict[str, object]:
        return state_of(self)

    @classmethod
    def _restored(cls, saved: Saved) -> dict[str, Any]:
        return fields_from(saved)
