"""The sandwiches of a likelihood that couples its rows. Score residuals stand for the rows' scores (Lin and Wei 1989).

Such a residual is nowhere 0, also in a column that is mostly so. So every column is followed through every row.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.parts import Coded
from maxpost.errors import InputError
from maxpost.families.partial import Cox
from maxpost.regression.inference.bread import LEAST_SHARE, Allowance, Bread, Sandwich, residual_size
from maxpost.regression.inference.inverse import in_user_terms
from maxpost.regression.inference.keyed import KeyedEntries, KeyedRows, indicator
from maxpost.regression.inference.robust import row_allowance, row_moments
from maxpost.regression.inference.visibility import BOTH_WAYS, cluster_keys
from maxpost.regression.model.batch import Batch
from maxpost.regression.sets.information import changes_along
from maxpost.regression.sets.interface import Local
from maxpost.regression.sets.risk_sets import stacks
from maxpost.solvers.roots import Root, semidefinite_root

MOST_SCORES = 4e8
"""Of rows times coefficients: about half a minute."""
# A row that alone determines a coefficient has a leverage near 1, and never quite 1, since its rivals have a part.
_FULL_LEVERAGE = 0.9
# With more coefficients than this, a cluster's pull on each of the others is left out of the allowance.
_MOST_PULLED = 200


class CoupledRobust(Sandwich):
    """Over the rows of a Cox model, and over whole matched sets. With `leaves_out`, it is like HC3."""

    def __init__(self, bread: Bread, leaves_out: bool) -> None:
        self.bread, (batch, local) = bread, _at_optimum(bread)
        sets, axes = batch.sets, bread.inverse.root.core
        _refuse_too_many(batch, axes.shape[1])
        units = None if isinstance(bread.problem.family, Cox) else Coded(sets.components, sets.n_components)
        copies = sets.weights if units is None else None

        def of_units(values: Array) -> Array:
            return values if units is None else units.rmatvec(sets.weighted(values))

        size = batch.block.n_rows if units is None else units.n_columns
        scores, leverage = np.empty((axes.shape[1], size)), np.zeros(size)
        for some, changes in changes_along(axes.T, sets, local, batch.block):
            scores[some] = of_units(local.scores(changes))
            leverage += of_units(local.shares(changes).sum(axis=0))
        weights = np.ones(size) if copies is None else copies
        leverage *= np.minimum(weights, 1)  # a row of less than one copy is left out whole
        is_full = leverage > _FULL_LEVERAGE
        leverage[is_full | (not leaves_out)] = 0
        scores *= np.sqrt(weights) / (1 - leverage)
        self._root = in_user_terms(Root(axes @ semidefinite_root(scores @ scores.T)), bread.problem.basis)

        self._sums, self._unseen = np.zeros((4, len(bread.variances))), np.zeros(len(bread.variances))
        heavy = np.flatnonzero((leverage > LEAST_SHARE) | is_full)
        influence = bread.influence(bread.followed if len(heavy) else bread.followed[:0])
        for some, changes in changes_along(influence, sets, local, batch.block):
            shares, moves = (of_units(each)[:, heavy] for each in (local.shares(changes), local.scores(changes)))
            moments = row_moments(weights[heavy], None, shares, moves / (1 - leverage[heavy]), leverage[heavy])
            self._sums[:, bread.followed[some]] = moments @ weights[heavy]
            self._unseen[bread.followed[some]] = shares @ (weights * is_full)[heavy]
        self._spread = residual_size(batch, local.slope[None], batch.terms(bread.beta).expected)
        self._count = float(weights.sum())

    @property
    def root(self) -> Root:
        return self._root

    @cached_property
    def vanishing(self) -> BoolArray:
        return self.bread.vanishing(self.root, self._spread) | (self._unseen > 0.5)

    def allowance(self) -> Allowance:
        return row_allowance(self.bread, self.bread.relative(self.root), self._sums, self._count)


def coupled_cluster_scores(bread: Bread) -> tuple[Any, ...]:
    """For each way, the clusters' scores; and the size of the residuals."""
    batch, local = _at_optimum(bread)
    rows, size = batch.responses.rows, len(bread.beta)
    _refuse_too_many(batch, size)
    assert rows.cluster is not None
    ways = [indicator(cluster_keys(rows, way)) for way in ((0,) if rows.cluster.shape[1] == 1 else (0, 1, BOTH_WAYS))]
    tables = [np.empty((len(keys), size)) for keys, _ in ways]
    weights = batch.sets.weighted(local.diagonal)
    for some in stacks(size, batch.block.n_rows):
        columns = batch.block.select(np.arange(size)[some]).to_dense().T
        scores = batch.sets.weighted(local.scores(batch.sets.centred(np.ascontiguousarray(columns), weights)))
        for table, (_, marks) in zip(tables, ways, strict=True):
            table[:, some] = marks.rmatvec(scores).T
    sums = ((KeyedRows([(keys, table)]), KeyedEntries(size, [])) for (keys, _), table in zip(ways, tables, strict=True))
    return *sums, residual_size(batch, local.slope[None], batch.terms(bread.beta).expected)


@dataclass(frozen=True, eq=False)
class CoupledVisibility:
    """As `Visibility`. Each component's baseline takes up a part of a cluster's score, as an intercept would."""

    bread: Bread
    way: int
    keys: IntArray

    def measured(self, skipped: BoolArray) -> tuple[Array, Array]:
        bread, (batch, local), (seen, squares) = self.bread, _at_optimum(self.bread), np.zeros((2, len(skipped)))
        sets, axes, followed = batch.sets, bread.inverse.root.core, bread.followed[~skipped[bread.followed]]
        clusters, count = indicator(cluster_keys(batch.responses.rows, self.way))[1], sets.n_components + 1
        cells, in_cells = indicator((clusters.codes - 1) * count + sets.components)
        weights = sets.weighted(local.diagonal)
        sizes = np.maximum(np.bincount(sets.components, weights), np.finfo(float).tiny)[cells % count]
        owners = Coded(cells // count + 1, clusters.n_columns)
        has_pulls = bread.inverse.solved is None and len(axes) <= _MOST_PULLED
        others: Array | None = None
        for some, changes in changes_along(bread.influence(followed), sets, local, batch.block):
            shares = clusters.rmatvec(sets.weighted(local.shares(changes)))
            products, taken = sets.weighted(local.product(changes)), np.square(shares)
            for own in np.flatnonzero(shares.max(axis=1) > LEAST_SHARE) if has_pulls else ():
                if others is None:
                    others = np.hstack([each.T for _, each in changes_along(axes.T, sets, local, batch.block)])
                    others = np.ascontiguousarray(others)
                pulls = replace(clusters, values=products[own]).rmatvec(others.T)
                taken[own] = np.square(pulls).sum(axis=0)
            taken += owners.rmatvec(np.square(in_cells.rmatvec(products)) / sizes)
            left = np.maximum(shares - taken, 0)
            seen[followed[some]], squares[followed[some]] = left.sum(axis=1), np.vecdot(shares, left)
        return np.where(skipped, 0, seen / bread.from_rows), np.where(skipped, 1, seen**2 / squares)


def _at_optimum(bread: Bread) -> tuple[Batch, Local]:
    batch = bread.problem.whole_batch
    return batch, batch.sets.at(batch.predictor(bread.beta))


def _refuse_too_many(batch: Batch, size: int) -> None:
    if batch.block.n_rows * size > MOST_SCORES:
        raise InputError(
            f"A sandwich of this likelihood needs a score for each of {batch.block.n_rows:,} rows and {size:,} "
            f"coefficients, which is past the limit of {MOST_SCORES:,.0f}. Use cov='model' without cluster=, or "
            "move a category of many levels to strata=."
        )
