"""How much of each coefficient's variance the clusters' residuals show, and on how many degrees of freedom.

A cluster's squared score is expected to be its share of the variance, less what the fit takes up of it.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.parts import Coded
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Least
from maxpost.regression.inference.bread import LEAST_SHARE, Bread, influences
from maxpost.regression.inference.keyed import KeyedEntries, KeyedRows, indicator
from maxpost.regression.inference.levels import LevelSlots, Loads
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.problem import Problem
from maxpost.solvers.addition import Matrix

BOTH_WAYS = 2
_MOST_KEPT_CELLS = 20_000_000


def cluster_keys(rows: Rows, way: int) -> IntArray:
    assert rows.cluster is not None
    return rows.cluster[:, 0] << 32 | rows.cluster[:, 1] if way == BOTH_WAYS else rows.cluster[:, way]


def nested_coefficients(problem: Problem, way: int) -> BoolArray:
    """Those of levels that lie within one cluster, which a panel has thousands of."""
    return problem.basis.coefficients.spread(owning_clusters(problem, way) >= 0, False)


def owning_clusters(problem: Problem, way: int) -> IntArray:
    """For each column that is a level within one cluster, that cluster's key; else −1."""
    if not any(isinstance(part, Coded) for part in problem.glimpse.skeleton.parts):
        return np.full(problem.basis.width, -1)
    lowest, highest = problem.source.blocks().total(partial(_cluster_ranges, way))
    return np.where(lowest.value == -highest.value, lowest.value, -1).astype(np.intp)


@dataclass(frozen=True, eq=False)
class Visibility:
    """`keys` are those of the clusters in this `way`."""

    bread: Bread
    way: int
    keys: IntArray

    def measured(self, skipped: BoolArray) -> tuple[Array, Array]:
        """The share of the rows' part of each variance that is seen, and its df; 0 and 1 for those `skipped`."""
        bread, (seen, squares) = self.bread, np.zeros((2, len(skipped)))
        if not skipped[places := bread.levels.places].all():
            seen[places], squares[places] = self._of_levels()
        followed = bread.followed[~skipped[bread.followed]]
        at_once = max(_MOST_KEPT_CELLS // self._cells_a_coefficient, 1)
        for start in range(0, len(followed), at_once):
            some = followed[start : start + at_once]
            shares, taken = self._of_followed(bread.influence(some))
            left = np.maximum(shares - taken, 0)
            seen[some], squares[some] = left.sum(axis=0), np.vecdot(shares.T, left.T)
        return np.where(skipped, 0, seen / bread.from_rows), np.where(skipped, 1, seen**2 / squares)

    @cached_property
    def _table(self) -> Matrix:
        """The information of each cluster's rows in each slot, as a CSC array."""
        bread = self.bread
        [cells] = bread.problem.batches.total(partial(_slot_information, bread.beta, bread.levels, self.way))
        return cells.merged(self.keys).tocsc()

    @cached_property
    def _loads(self) -> Loads:
        return self.bread.levels.loads(self._table.sum(axis=0), self.bread.from_rows)

    @cached_property
    def _fitted_shares(self) -> Array:
        """For each entry of the table, the share of its level's curvature that it is."""
        curvatures = np.repeat(self._loads.curvature, np.diff(self._table.indptr))
        return np.asarray(np.nan_to_num(self._table.data / curvatures))

    @cached_property
    def _takers(self) -> BoolArray:
        """The slots of levels that take up a part of some cluster's score.

        A flat level that lies within a cluster takes none: the other coefficients' influence adds up to 0 on it.
        """
        levels, takers = self.bread.levels, np.zeros(self.bread.levels.size, bool)
        if levels.size:
            counts = np.diff(self._table.indptr)
            takers[np.repeat(np.arange(levels.size), counts)[self._fitted_shares > LEAST_SHARE]] = True
            takers[levels.slots[(counts[levels.slots] == 1) & (levels.precision == 0)]] = False
            takers[levels.references] = False
        return takers

    @property
    def _cells_a_coefficient(self) -> int:
        """The most that is held while one is followed."""
        large = min(len(self.keys), int(1 / LEAST_SHARE)) * self.bread.inverse.root.core.shape[0]
        return max(len(self.keys), large, self._table.nnz if self.bread.levels.size else 0)

    def _of_levels(self) -> tuple[Array, Array]:
        """The sum over the clusters of what is seen, and of that times the share."""
        levels, loads, table, left = self.bread.levels, self._loads, self._table, self._table.copy()
        left.data *= np.maximum(1 - self._fitted_shares, 0)
        together = np.zeros(len(levels.places))
        for reference in np.unique(levels.references):
            own, (shared, unfitted) = levels.references == reference, (each[:, [reference]] for each in (table, left))
            together[own] = (unfitted.T @ table + shared.T @ left).toarray()[0, levels.slots[own]]
        squares = levels.total(loads, (table * left).sum(axis=0), 2) + loads.own * loads.reference * together
        return levels.total(loads, left.sum(axis=0)), squares

    def _of_followed(self, influence: Array) -> tuple[Array, Array]:
        """Each cluster's share of these coefficients' variances, and what the fit takes up of it."""
        bread, batches, takers = self.bread, self.bread.problem.batches, self._takers if self._takers.any() else None
        by_cluster, by_cell = batches.total(
            partial(_cluster_shares, bread.beta, influence, self.way, self.keys, bread.levels, takers)
        )
        # What it takes up of a small share is along the coefficient itself, or by levels with rows in few clusters.
        shares = by_cluster.merged()[1]
        taken = np.square(shares)
        if by_cell is not None:
            cells, gradients = by_cell.merged()
            rows, slots = np.divmod(cells, bread.levels.size)
            taken += Coded(rows + 1, len(taken)).rmatvec(np.square(gradients.T) / self._loads.curvature[slots]).T
        large = np.nonzero(shares > LEAST_SHARE)
        if len(large[0]) and bread.inverse.solved is None:
            root, pairs = bread.inverse.root, (self.keys[large[0]], large[1])
            job = partial(
                _cluster_gradients, bread.beta, bread.problem.basis, influence, self.way, pairs, not root.is_dense
            )
            [found] = batches.total(job)
            gradients = found.merged()[1] if isinstance(found, KeyedRows) else found.merged(np.arange(len(large[0])))
            taken[large] = np.square(root.mapped(gradients).sd()) / bread.dispersion
        return shares, taken


def _cluster_ranges(way: int, rows: Rows) -> tuple[Least, Least]:
    """The least cluster of each coded column, and minus the greatest."""
    ends, keys = np.full((2, rows.design.n_columns), np.inf), cluster_keys(rows, way)
    for span, part in zip(rows.design.spans, rows.design.parts, strict=True):
        if isinstance(part, Coded):
            counted = (part.codes > 0) if rows.weights is None else (part.codes > 0) & (rows.weights > 0)
            for end, sign in zip(ends, (1.0, -1.0), strict=True):
                np.minimum.at(end[span], part.codes[counted] - 1, sign * keys[counted])
    return Least(ends[0]), Least(ends[1])


@np.errstate(all="ignore")
def _slot_information(beta: Array, levels: LevelSlots, way: int, batch: Batch) -> tuple[KeyedEntries]:
    rows, own = batch.responses.rows, np.atleast_2d(batch.family.own_curvatures(batch.terms(beta).expected))
    keys, own = cluster_keys(rows, way), batch.responses.weighted(np.abs(own))
    return (KeyedEntries(levels.size, [(keys, slots, own[k] * values**2) for k, slots, values in levels.marks(rows)]),)


@np.errstate(all="ignore")
def _cluster_shares(
    beta: Array, influence: Array, way: int, keys: IntArray, levels: LevelSlots, takers: BoolArray | None, batch: Batch
) -> tuple[KeyedRows, KeyedRows | None]:
    """By cluster, the shares. By cluster and slot among the `takers`, the information times the influence."""
    responses, shares, gradients, cells = batch.responses, [], [], []
    distinct, clusters = indicator(cluster_keys(responses.rows, way))
    if takers is not None:
        first_cells = np.searchsorted(keys, distinct)[clusters.codes - 1] * levels.size
        for predictor, slots, entries in levels.marks(responses.rows):
            rows = np.flatnonzero(takers[slots])
            cells.append((predictor, rows, entries, *indicator(first_cells[rows] + slots[rows])))
    for changes, products in influences(batch, batch.terms(beta).expected, influence):
        products = responses.weighted(products)
        shares.append(clusters.rmatvec(np.einsum("ckn,ckn->cn", changes, products)))
        gradients.append([marks.rmatvec((products[:, k] * entries)[:, rows]) for k, rows, entries, _, marks in cells])
    pieces = [(own, np.vstack(sums).T) for (*_, own, _), *sums in zip(cells, *gradients, strict=True)]
    return KeyedRows([(distinct, np.vstack(shares).T)]), None if takers is None else KeyedRows(pieces)


@np.errstate(all="ignore")
def _cluster_gradients(
    beta: Array,
    basis: Basis,
    influence: Array,
    way: int,
    pairs: tuple[IntArray, IntArray],
    is_sparse: bool,
    batch: Batch,
) -> tuple[KeyedRows | KeyedEntries]:
    """For each pair of a cluster's key and a coefficient, the cluster's information times that one's influence."""
    keys, dense, entries = cluster_keys(batch.responses.rows, way), KeyedRows([]), KeyedEntries(basis.size, [])
    wanted, starts = np.unique(pairs[0], return_index=True)
    order = np.flatnonzero(np.isin(keys, wanted))
    order = order[np.argsort(keys[order], kind="stable")]
    by_cluster = np.split(order, np.searchsorted(keys[order], wanted[1:]))
    for rows, numbers in zip(by_cluster, np.split(np.arange(len(pairs[0])), starts[1:]), strict=True):
        if not len(rows):
            continue
        own = Batch.of(batch.responses.rows.take(rows), batch.family, basis)
        places: IntArray = np.arange(basis.size)
        curvature = own.terms(beta).expected
        if is_sparse:
            touched = np.flatnonzero(own.block.squared().rmatvec(np.ones(len(rows))))
            own, places = own.only(touched), basis.coordinates.places(touched, constants=True)
        steps = influences(own, curvature, influence[pairs[1][numbers, None], places])
        gradients = np.vstack(
            [own.gradient(products.reshape(len(products), *own.family.shape, -1)) for _, products in steps]
        )
        if is_sparse:
            entries.pieces.append((np.repeat(numbers, len(places)), np.tile(places, len(numbers)), gradients.ravel()))
        else:
            dense.pieces.append((numbers, gradients))
    return (entries if is_sparse else dense,)
