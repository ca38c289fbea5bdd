"""A partial likelihood's family, bound to the sets of some rows."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.block import Block
from maxpost.designs.rows import Rows
from maxpost.errors import InputError, NoEstimateError
from maxpost.families import RowFamily
from maxpost.families.base import Terms
from maxpost.families.partial import Cox, PartialFamily
from maxpost.regression.sets.information import changes_along
from maxpost.regression.sets.interface import Sets
from maxpost.regression.sets.matched_sets import MatchedSets
from maxpost.regression.sets.risk_sets import RiskSets, stacks
from maxpost.regression.sets.times import Timeline, timeline

# The sets of some rows are the same for any columns, and sorting costs as much as several passes.
_known: WeakKeyDictionary[Rows, Sets] = WeakKeyDictionary()


@dataclass(frozen=True)
class Bound(PartialFamily):
    """Its curvatures are no arrays, but a `Local`. It takes the predictors of all the rows."""

    sets: Sets

    def terms(self, y: Array, eta: Array) -> Terms:
        local: Any = self.sets.at(eta)
        return Terms(local.loss, local.slope, local, local)

    def hessian_product(self, curvature: Any, change: Array) -> Array:
        return np.asarray(curvature.product(change))

    def own_curvatures(self, curvature: Any) -> Array:
        """Before the sets take their part."""
        return np.asarray(curvature.diagonal)

    def diagonal_and_outer(self, curvature: Any) -> tuple[Array, Array]:
        """An upper bound."""
        return super().diagonal_and_outer(curvature.diagonal * (1 + isinstance(self.sets, MatchedSets)))

    def leverage(self, curvature: Any, variances: Array) -> Array:
        return super().leverage(curvature.diagonal, variances)

    def variances(self, block: Block, root: Array, spectra: Array | None) -> Array:
        """As `predictor_variances`, of each predictor's departure from its component's mean."""
        spectra = np.ones((1, root.shape[1])) if spectra is None else spectra
        weights, total = self.sets.weighted(np.ones(block.n_rows)), np.zeros((len(spectra), 1, 1, block.n_rows))
        for some in stacks(root.shape[1], block.n_rows):
            total[:, 0, 0] += spectra[:, some] @ np.square(self.sets.centred(block.matvec(root.T[some]), weights))
        return total

    def trace_slope(self, eta: Array, block: Block, vectors: Array) -> Array:
        """What stands for `curvature_slope`, under a covariance whose root has these vectors as its columns."""
        local, total = self.sets.at(eta), np.zeros(len(eta))
        for _, changes in changes_along(vectors, self.sets, local, block):
            total += local.trace_slope(changes)
        return total


def events_of(rows: Rows, family: RowFamily) -> Array:
    y = np.asarray(rows.y)
    if not isinstance(family, Cox):
        return y.astype(float, copy=False)
    return np.ones(len(y)) if rows.other_end is None else (rows.other_end == y).astype(float)


def sets_of(rows: Rows, family: RowFamily) -> Sets:
    """Of the rows that have any weight."""
    if rows not in _known:
        counted = rows if rows.weights is None or rows.weights.all() else rows.take(np.flatnonzero(rows.weights))
        _known[rows] = (_risk_sets if isinstance(family, Cox) else _matched_sets)(counted, events_of(counted, family))
    return _known[rows]


def _risk_sets(rows: Rows, events: Array) -> RiskSets:
    is_event = events > 0
    if rows.other_end is not None and (unordered := np.count_nonzero(~is_event & (rows.other_end < np.inf))):
        raise InputError(
            f"A Cox model needs the order of the events, but {unordered:,} of them are known only to lie below a time, "
            "or in an interval. Fit a law, such as family='weibull'."
        )
    if not is_event.any():
        raise NoEstimateError(
            "No row has an event, and a Cox model compares each event with the rows then at risk. Check that event= "
            "is true or 1 where the event was seen, and false or 0 where the time is censored."
        )
    time = np.asarray(rows.y, float)
    line = timeline(time, is_event, rows.entry, rows.strata)
    if rows.entry is not None and len(empty := np.flatnonzero((line.end <= line.begin) & is_event)):
        raise InputError(
            f"{len(empty):,} row{'s have' if len(empty) > 1 else ' has'} an event at the very time of entry=, such as "
            f"{time[empty[0]]:.15g}. A row is at risk only after its entry, so it cannot have an event then. Move "
            "such an entry a little earlier, or leave the row out."
        )
    if rows.strata is not None and (line.end - line.begin).sum() == len(line.times):
        raise NoEstimateError(
            "No event has another row at risk in its stratum, so there is nothing to compare. Check that strata= names "
            "groups of rows, and not each row. For the rows of one person, use cluster=."
        )
    if rows.precision is None:
        return RiskSets(line, events, rows.weights)
    # Only merged copies have a precision here. They are as many tied rows, which are left out together.
    return RiskSets(line, events, rows.precision if rows.weights is None else rows.precision * rows.weights)


def _matched_sets(rows: Rows, events: Array) -> Sets:
    assert rows.strata is not None
    weights = np.ones(len(events)) if rows.weights is None else rows.weights
    cases, controls = (np.bincount(rows.strata, weights * each) for each in (events, 1 - events))
    is_mixed = (cases > 0) & (controls > 0)
    if not is_mixed.any():
        raise NoEstimateError(
            "No matched set has both a case and a control, so there is nothing to compare. Check that strata= names "
            "the sets, and not the rows or the outcomes."
        )
    components = (is_mixed.cumsum() * is_mixed).take(rows.strata)
    line = Timeline(np.zeros(is_mixed.sum()), np.flatnonzero(is_mixed), np.maximum(components - 1, 0), components)
    if (cases[is_mixed] == 1).all() and ((weights == 1) | (events == 0) | (components == 0)).all():
        # A set with one case is a risk set with one event.
        return RiskSets(line, events * (components > 0), rows.weights)
    if (fractional := (weights != np.rint(weights)) & (components > 0)).any():
        raise InputError(
            f"A weight of {weights[fractional][0]:.6g} is no whole number. In matched sets a weight counts copies of "
            "a row within its set, and the likelihood counts the ways to choose the cases among those. Use whole "
            "numbers, or leave out weights=."
        )
    return MatchedSets(line, events, rows.weights)


def null_loss(rows: Rows, family: RowFamily, *, with_offset: bool) -> float:
    """With every coefficient at 0."""
    sets, offset = sets_of(rows, family), rows.offset if with_offset else None
    if offset is not None and rows.weights is not None:
        offset = offset[rows.weights > 0]
    return float(sets.weighted(sets.at(np.zeros(len(sets.events)) if offset is None else offset).loss).sum())
