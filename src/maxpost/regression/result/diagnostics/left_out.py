"""Each row's prediction and loss under the fit to the others, as `predict` and `score` of that fit would give them.

Newton's step is exact for a linear normal model, and close for most rows of any other. Those for which it may not be
are left out in earnest. The scales of groups, smooths and `"auto"` stay as they were learned.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.block import Block
from maxpost.designs.parts import Coded
from maxpost.designs.sources import InMemory
from maxpost.errors import Error, InputError, NoEstimateError
from maxpost.families.partial import ConditionalLogistic
from maxpost.formula.encoder import GroupedTerm, Term
from maxpost.regression.hyper.dispersion import residual_df_of
from maxpost.regression.hyper.fitted import Fitted, fit_stated
from maxpost.regression.inference.measures import measure
from maxpost.regression.inference.refits import Refits
from maxpost.regression.model.averaging import mean_over_levels
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.scores import log_probabilities
from maxpost.regression.model.totals import totals_of
from maxpost.regression.result.assembly import scoring_dispersion
from maxpost.regression.result.diagnostics.influence import Influence
from maxpost.regression.result.diagnostics.rows import FittedRows, counted_places, first
from maxpost.regression.result.record import RegressionRecord
from maxpost.regression.solve.optimum import find_optimum

# In nats. The doubt about a step is mostly several times its error.
_DOUBTFUL = 0.1
# Without a row that has this share of the deviance, the dispersion is too unlike the fit's for one step.
_LARGE_SHARE = 0.25
# Nearer to 1, even a linear model's share has lost half its digits.
_NEARLY_ALL = 1 - 1e-8
# In cells of the design: the work that refits may take, which is about 0.2 s, and what one costs however small it is.
_BUDGET, _OVERHEAD = 5_000_000, 100_000
_FEWEST_REFITS = 2


class LeftOut(NamedTuple):
    """Of each row: its first predictor, its mean, its loss in nats, and about how many nats that may be wrong by.

    The first three are NaN where the other rows cannot predict it. Where they rule it out, the loss is infinite.
    """

    eta: Array
    mean: Array
    loss: Array
    doubt: Array


@dataclass(frozen=True, eq=False)
class Leaving:
    fit: RegressionRecord
    refits: Refits
    rows: FittedRows
    steps: Influence
    deviances: Array

    def left_out(self) -> LeftOut:
        rows, eta = self.rows, self.rows.eta + self.steps.shift
        (dispersions, of_dispersion), (log_thetas, of_theta) = self._dispersions(), self._log_thetas()
        doubt = np.where(self.steps.is_alone, 0, self.steps.doubt + of_dispersion + of_theta)
        if rows.family.couples_rows:
            return self._within_sets(eta, doubt)
        found = LeftOut(first(eta), *_predicted(replace(rows, eta=eta), dispersions, self._unseen, log_thetas), doubt)
        for place in self._most_doubtful(doubt):
            own, doubt[place] = np.array([place]), 0
            try:
                refit = self._refitted(own)
            except Error as error:
                found.eta[own], found.mean[..., own], found.loss[own] = np.nan, np.nan, _loss_without_fit(error)
                continue
            problem, row = refit.solution.problem, self._source.rows.take(self._places[own])
            row_eta = Batch.of(row, problem.family, problem.basis).predictor(refit.solution.beta)
            dispersion = dispersions[own] if self._holds_scales else _scoring_dispersion(refit)
            unseen = None if self._unseen is None else _widened(self._unseen[own], len(problem.family.predictors))
            found.eta[own] = first(row_eta)
            found.mean[..., own], found.loss[own] = _predicted(
                FittedRows.of(row, problem.family, row_eta), dispersion, unseen
            )
        return found

    def _within_sets(self, eta: Array, doubt: Array) -> LeftOut:
        """The partial likelihood of predictors that were each made without their own row (Dai and Breheny 2024)."""
        rows, batch = self.rows, self.refits.solution.problem.whole_batch
        sets, lost = batch.sets, np.full(len(eta), np.nan)
        is_matched, weights = (
            isinstance(rows.law, ConditionalLogistic),
            sets.weighted(rows.family.own_curvatures(rows.terms.expected)),
        )
        if is_matched:  # one row stands for its set
            order = np.argsort(doubt)
            leaders = np.zeros(sets.n_components + 1, np.intp)
            leaders[sets.components[order]] = order
            chosen = self._most_doubtful(np.where(leaders[sets.components] == np.arange(len(eta)), doubt, 0))
        else:
            chosen = self._most_doubtful(doubt)
        block = Block.gather(batch.responses.rows.design) if len(chosen) else batch.block
        for place in chosen:
            own = np.flatnonzero(sets.components == sets.components[place]) if is_matched else np.array([place])
            doubt[own] = 0
            try:
                change = self._refitted(own, whole=is_matched).solution.values - self.refits.solution.values
                eta[own] = (rows.eta + sets.centred(block.matvec(change), weights))[own]
            except Error as error:
                eta[own], lost[own] = np.nan, _loss_without_fit(error)
        loss = rows.family.loss(rows.y, np.where(np.isnan(eta), rows.eta, eta))
        # `eta` lacks the columns' centres, which the likelihood cannot see.
        return LeftOut(eta, rows.mean * np.exp(eta - rows.eta), np.where(np.isnan(eta), lost, loss), doubt)

    def _dispersions(self) -> tuple[Array, Array | float]:
        """The scoring one without each row, and the doubt about that. It falls as the deviance does (Williams 1987)."""
        fit, rows, penalty = self.fit, self.rows, self.refits.penalty
        dispersions = np.full(len(rows), fit._scoring_dispersion() or np.nan)
        if not (rows.family.has_dispersion and rows.family.has_likelihood) or self.refits.fitted.noise.dispersion:
            return dispersions, 0.0
        whole, values = np.minimum(rows.copies, 1), self.refits.solution.values
        of_prior = max(float(penalty.smooth(values)[1] @ (values - penalty.middle)), 0) if penalty.covered.any() else 0
        total = rows.copies @ self.deviances + of_prior * fit.dispersion
        share = (whole * self.deviances + self.steps.gain * fit.dispersion) / total
        is_large = share > (_NEARLY_ALL if rows.family.is_quadratic and penalty.is_flat else _LARGE_SHARE)
        return dispersions * (1 - share) * fit.n / (fit.n - whole), np.where(is_large, np.inf, 0)

    def _log_thetas(self) -> tuple[Array | None, Array | float]:
        """The same of a theta that is no predictor. It is orthogonal to the mean, and so takes a step of its own."""
        rows, family = self.rows, self.rows.family
        if "theta" not in self.refits.fitted.noise.estimated or family.shape or family.is_at_limit("theta"):
            return None, 0.0
        at = np.array([rows.eta, np.full(len(rows), np.log(family.held["theta"]))])
        _, slope, _, curvature = family.freed("theta").given(rows.responses.strength).terms(rows.y, at)
        weight = rows.strength * np.minimum(rows.copies, 1)
        left = rows.responses.total(curvature[1, 1]) - weight * curvature[1, 1]
        step = np.clip(weight * slope[1] / np.maximum(left, 0), -1, 1)
        return at[1] + step, np.where(np.abs(step) < 1, np.abs(weight * slope[1]) * step**2, np.inf)

    @cached_property
    def _unseen(self) -> Array | None:
        """As in `Rows`: a level's only row is of a new level once it has left."""
        predictor, design = self.fit._predictor, self._source.rows.design
        encoder, entries = predictor.encoder, dict[str, Array]()
        terms: list[GroupedTerm | Term] = [*encoder.groups, *(term for term in encoder.terms if term.every_level)]
        for term in terms:
            parts = design.select(np.arange(term.columns.start, term.columns.stop)).parts
            coded = [part.take(self._places) for part in parts if isinstance(part, Coded)]
            if not coded or len(coded) < len(parts):
                continue
            codes = np.max([part.codes for part in coded], axis=0).astype(np.intp)
            if (is_lone := np.bincount(codes, np.maximum(self.rows.copies, 1))[codes] == 1).any():
                own = np.column_stack([part.scaled(1.0 * (is_lone & (part.codes > 0))) for part in coded])
                entries[term.name] = own if term in encoder.groups else np.square(own).sum(axis=1)
        return predictor.unseen_variances(entries, len(self.rows), predictor.group_roots).T if entries else None

    def _most_doubtful(self, doubt: Array) -> list[int]:
        if not len(places := np.flatnonzero(doubt > _DOUBTFUL)) or self.refits.fitted.is_exact:
            return []
        problem = self.refits.whole
        cost = (_OVERHEAD + problem.totals.rows * problem.glimpse.row_bytes / 8) * len(problem.family.predictors)
        count = max(int(_BUDGET / cost), _FEWEST_REFITS)
        return [int(place) for place in places[np.argsort(-doubt[places], kind="stable")[:count]]]

    def _refitted(self, places: IntArray, *, whole: bool = False) -> Fitted:
        """Without one copy of these rows, or without the `whole` of them."""
        refits, rows, own = self.refits, self._source.rows, self._places[places]
        weights = np.ones(rows.design.n_rows) if rows.weights is None else rows.weights.copy()
        weights[own] = 0 if whole else np.maximum(weights[own] - 1, 0)
        source = type(self._source)(replace(rows, weights=weights))
        if not weights.any():
            raise InputError("No other row is left.")
        problem = replace(refits.whole, source=source, totals=totals_of(source, refits.whole.family))
        if self._holds_scales:
            posterior = replace(refits.solution.posterior, problem=problem)
            refit = Fitted(find_optimum(posterior, start=refits.solution.values), refits.fitted.noise)
        else:
            refit = fit_stated(problem, refits.penalty, refits.fitted.noise)
        if len(refit.solution.problem.basis.aliased) > len(problem.basis.aliased):
            raise InputError("The other rows say nothing of a column that this one needs.")
        return refit

    @cached_property
    def _holds_scales(self) -> bool:
        return bool(self.refits.learned.any()) or self.refits.solution.posterior.tilt is not None

    @cached_property
    def _source(self) -> InMemory:
        source = self.refits.solution.problem.source
        assert isinstance(source, InMemory)
        return source

    @cached_property
    def _places(self) -> IntArray:
        return counted_places(self._source.rows)


def _predicted(
    rows: FittedRows, dispersions: Array | float, unseen: Array | None, log_thetas: Array | None = None
) -> tuple[Array, Array]:
    """The means and the losses."""
    is_known, family, eta = np.isfinite(np.atleast_2d(rows.eta)).all(axis=0), rows.family, rows.eta
    if log_thetas is not None:
        family, eta = family.freed("theta"), np.array([eta, log_thetas])
    mean, loss = np.array(rows.mean), -log_probabilities(family, rows.responses, eta, dispersions)
    if unseen is not None and len(new := np.flatnonzero(unseen.any(axis=1) & is_known)):
        some, dispersions = rows.take(new), np.broadcast_to(dispersions, len(rows))[new]
        mean[..., new] = mean_over_levels(some.family, some.eta, np.nan_to_num(unseen[new].T))
        loss[new] = -log_probabilities(some.family, some.responses, some.eta, dispersions, unseen[new])
    return np.where(is_known, mean, np.nan), np.where(is_known, loss, np.nan)


def _widened(unseen: Array, count: int) -> Array:
    """A refit may have one constant more or fewer, such as theta."""
    return np.pad(unseen, ((0, 0), (0, 1)))[:, :count]


def _scoring_dispersion(refit: Fitted) -> float:
    is_estimated = refit.solution.problem.family.has_dispersion and refit.noise.dispersion is None
    df = residual_df_of(refit.reduced or refit.solution) if is_estimated else np.inf
    return scoring_dispersion(refit, lambda: measure(refit), df) or np.nan


def _loss_without_fit(error: Error) -> float:
    """A direction in which the other rows gain for ever was held back by this one, which so loses for ever."""
    return np.inf if isinstance(error, NoEstimateError) else np.nan
