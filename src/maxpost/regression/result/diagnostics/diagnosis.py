"""All that is asked of a fit's own rows. Each part is found when it is first needed, and kept."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from maxpost.arrays import Array, IntArray, generator_for
from maxpost.designs.sources import InMemory
from maxpost.errors import InputError, listed, warn
from maxpost.regression.inference.refits import Refits
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.names import finite_priors
from maxpost.regression.result.diagnostics.deviance import directions, explained_loss, unit_deviances
from maxpost.regression.result.diagnostics.evaluation import baseline
from maxpost.regression.result.diagnostics.influence import Influence, influence_at
from maxpost.regression.result.diagnostics.left_out import Leaving, LeftOut
from maxpost.regression.result.diagnostics.measures import measures_of, names_for, starts_a_run, tally
from maxpost.regression.result.diagnostics.residuals import (
    is_drawn,
    pearson_residuals,
    quantile_residuals,
    response_residuals,
)
from maxpost.regression.result.diagnostics.rows import FittedRows, counted_places, first
from maxpost.regression.result.record import RegressionRecord

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("pearson", "deviance", "quantile", "leverage", "cooks", "loo")
# In nats: a row's loss that may be off by more than the first is named, as is their mean by more than the second.
_ROUGH_ROW, _ROUGH_MEAN = 2.0, 0.1
_HELD_OUT = "Fit some of the rows, and call evaluate() on the others."


def diagnosis_of(fit: RegressionRecord, purpose: str = "A diagnosis") -> Diagnosis:
    if fit._refittable is None:
        raise InputError(
            f"{purpose} needs the rows, which a loaded, pickled or streamed estimate does not hold. Fit the model "
            "again on data in memory, such as a sample of them. Or pass any rows to predict() or evaluate()."
        )
    if "_diagnosed" not in vars(fit):
        # With a twin of the fit, so that no circle of references keeps the rows after the fit has gone.
        vars(fit)["_diagnosed"] = Diagnosis(replace(fit), fit._refittable)
    return cast("Diagnosis", vars(fit)["_diagnosed"])


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """Arrays have the rows that were used on their last axis. Only `table` and `loo_cross_entropy` warn."""

    fit: RegressionRecord
    refits: Refits

    @cached_property
    def rows(self) -> FittedRows:
        solution, responses = self.refits.solution, self.refits.watch.responses
        problem, basis = solution.problem, solution.problem.basis
        assert isinstance(responses, InMemory)
        with self.refits.watch.reading():
            eta = np.concatenate(problem.batches.total(partial(_predictors, solution.beta))[0], axis=-1)
        if basis.is_absorbed and basis.centre is not None:
            eta += basis.centre @ solution.values
        return FittedRows.of(responses.rows, problem.family, eta)

    @cached_property
    def index(self) -> pd.Index:
        import pandas as pd

        (labels, kept, _), source = self.refits.origin, self.refits.watch.responses
        assert isinstance(source, InMemory)
        if kept is None and len(self.rows) == source.n_rows:
            return pd.RangeIndex(source.n_rows) if labels is None else labels
        places: IntArray = counted_places(source.rows)
        places = places if kept is None else np.flatnonzero(kept)[places]
        return pd.Index(places) if labels is None else labels[places]

    @cached_property
    @np.errstate(all="ignore")
    def unit_deviances(self) -> Array:
        return unit_deviances(self.rows)

    @property
    def deviance(self) -> float:
        return float(self.rows.copies @ self.unit_deviances)

    @cached_property
    @np.errstate(all="ignore")
    def r2(self) -> float:
        fit, rows = self.fit, self.rows
        if rows.family.couples_rows or rows.family.predicts_classes:
            loss = float(rows.responses.total(rows.terms.loss))
            explained = fit.baseline_cross_entropy * rows.outcomes.sum() - loss
            return float(explained / (explained + (loss if rows.family.couples_rows else self.deviance / 2)))
        explained = explained_loss(rows, self.refits.solution.posterior.dispersion)
        is_constant = rows.responses.rows.offset is None and np.ptp(rows.y) == 0 and not rows.is_censored.any()
        return np.nan if is_constant else float(np.divide(explained, explained + self.deviance / 2))

    @cached_property
    def influence(self) -> Influence | None:
        refits = self.refits
        with refits.watch.reading(), refits.measured() as iterate:
            return influence_at(iterate, (refits.fitted.reduced or refits.solution).beta)

    @cached_property
    def left_out(self) -> LeftOut:
        rows = self.rows
        if self.influence is None:
            return LeftOut(np.nan * first(rows.eta), np.nan * rows.mean, *np.full((2, len(rows)), np.nan))
        with self.refits.watch.reading(columns=False):
            return Leaving(self.fit, self.refits, rows, self.influence, self.unit_deviances).left_out()

    @cached_property
    def left_out_ranks(self) -> Array:
        """The left-out predictors, but one for all the rows that the fit cannot tell apart. Each row's own would sort
        those by their outcomes, the wrong way round.
        """
        rows, eta = self.rows, self.left_out.eta
        order = np.argsort(fitted := first(rows.eta))
        ties = np.empty(len(rows), np.intp)
        ties[order] = starts_a_run(fitted[order]).cumsum() - 1
        weights = rows.copies * np.isfinite(eta)
        sums, totals = np.bincount(ties, weights * np.nan_to_num(eta)), np.bincount(ties, weights)
        return np.where(np.isfinite(eta), (sums / np.where(totals > 0, totals, 1))[ties], np.nan)

    @np.errstate(all="ignore")
    def quantile_residuals(self, seed: int | np.random.Generator | None = 0, places: IntArray | None = None) -> Array:
        """Of the rows at `places`, or of all.

        A level's estimate follows its own rows, and would leave their residuals too small. So a row that is drawn
        anyway has its level drawn too (Waagepetersen 2006), and any other is divided by the root of 1 − leverage.
        """
        if places is not None and self.rows.family.couples_rows:
            return self.quantile_residuals(seed)[places]
        rows, own = (self.rows, slice(None)) if places is None else (self.rows.take(places), places)
        generator, dispersion = generator_for(0, seed), self.fit._outcome_dispersion()
        if not self.fit._groupings or (influence := self.influence) is None:
            return quantile_residuals(rows, dispersion, generator)
        eta, drawn = rows.eta.copy(), is_drawn(rows)
        first(eta)[:] += drawn * np.sqrt(influence.variance[own]) * generator.standard_normal(len(rows))
        scores = quantile_residuals(replace(rows, eta=eta), dispersion, generator)
        return np.where(drawn, scores, scores / np.sqrt(1 - influence.leverage[own]))

    @np.errstate(all="ignore")
    def table(self, seed: int | np.random.Generator | None) -> pd.DataFrame:
        import pandas as pd

        rows, columns = self.rows, np.full((len(COLUMNS), len(self.rows)), np.nan)
        columns[0], columns[1] = pearson_residuals(rows), directions(rows) * np.sqrt(self.unit_deviances)
        columns[2] = self.quantile_residuals(seed)
        if self.influence is not None:
            columns[3], columns[5] = self.influence.leverage, self.left_out.loss
            columns[4] = np.nan if self.refits.fitted.is_exact else self.influence.cooks
        self._warn()
        return pd.DataFrame(columns.T, self.index.copy(), COLUMNS, copy=False)

    @np.errstate(all="ignore")
    def labelled(self, name: str) -> pd.Series | pd.DataFrame:
        """The `"fitted"` values or the `"residuals"`."""
        import pandas as pd

        values = self.rows.mean if name == "fitted" else response_residuals(self.rows)
        if values.ndim == 1:
            return pd.Series(values, self.index.copy(), name=name, copy=True)
        return pd.DataFrame(values.T, self.index.copy(), self.fit.classes, copy=True)

    def loo_cross_entropy(self) -> float:
        self._warn()
        loss = self.left_out.loss
        return np.inf if (loss == np.inf).any() else float(self.rows.copies @ loss / self.rows.outcomes.sum())

    @np.errstate(all="ignore")
    def left_out_measures(self) -> dict[str, float]:
        """As `evaluate` gives them, over the rows that have a prediction."""
        rows, eta, (_, mean, loss, _) = self.rows, self.left_out_ranks, self.left_out
        names, known = names_for(rows.law, self.fit.observations is not None), np.flatnonzero(np.isfinite(eta))
        if not len(known):
            return dict.fromkeys(("cross_entropy", "baseline_cross_entropy", *names), np.nan)
        if len(known) == len(rows) or rows.family.couples_rows:
            some, alone = rows, self.fit.baseline_cross_entropy
            eta = np.where(np.isnan(eta), first(rows.eta), eta)
        else:
            some, eta, mean = rows.take(known), eta[known], mean[..., known]
            alone = baseline(self.fit, InMemory(some.responses.rows))
        own = float(rows.copies[known] @ loss[known] / rows.outcomes[known].sum())
        measures = measures_of(names, rows.law, tally(names, some, mean, eta))
        return {"cross_entropy": own, "baseline_cross_entropy": alone, **measures}

    @cached_property
    def caveat(self) -> str:
        """What a reader of the left-out losses must know."""
        if self.influence is None:
            return (
                "The coefficients are too many, or too closely tied, for their curvature to be inverted, so leverage, "
                f"cooks and loo are NaN. {_HELD_OUT}"
            )
        if self.refits.fitted.is_exact:
            return "The fit is exact, so it gives a row no probability, and loo is NaN. State a dispersion, and refit."
        (_, _, loss, doubt), rows, found = self.left_out, self.rows, list[str]()
        is_rough = doubt > _ROUGH_ROW
        remedy = f"Merge rare levels, or pass {finite_priors(self.fit._predictor.encoder)}."
        if (lost := np.isnan(loss)).any():
            found.append(
                f"The other rows cannot predict {self._named(lost)}, as where a level has one row. There loo is NaN, "
                f"and so is loo_cross_entropy. {remedy}"
            )
        if (lost := loss == np.inf).any():
            found.append(
                f"The other rows rule out {self._named(lost)}, as where a level has one event. There loo is infinite. "
                + remedy * (not found)
            )
        is_rough &= np.isfinite(loss)
        mean_doubt = rows.copies @ np.minimum(doubt, _ROUGH_ROW) / rows.outcomes.sum()
        if is_rough.any() or mean_doubt > _ROUGH_MEAN:
            found.append(
                "Too many rows move this fit far for each to be left out in earnest, so loo is rough, and may be too "
                f"low, above all in {self._named(doubt >= min(_ROUGH_ROW, doubt.max()))}. {_HELD_OUT}"
            )
        return " ".join(each.strip() for each in found)

    def _warn(self) -> None:
        if self.caveat:
            warn(self.caveat)

    def _named(self, chosen: Any) -> str:
        return f"row{'s' * (int(chosen.sum()) > 1)} {listed(self.index[chosen].tolist(), 5)}"


def _predictors(beta: Array, batch: Batch) -> tuple[list[Array]]:
    return ([batch.predictor(beta)],)
