"""The sandwich over clusters, in one way or in two (Cameron, Gelbach and Miller 2011). Each has a factor G/(G − 1)."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.parts import Coded
from maxpost.errors import InputError
from maxpost.regression.inference.bread import ROUNDING, Allowance, Bread, Sandwich, residual_size
from maxpost.regression.inference.coupled import CoupledVisibility, coupled_cluster_scores
from maxpost.regression.inference.inverse import in_user_terms
from maxpost.regression.inference.keyed import KeyedEntries, KeyedRows, entries_of, indicator
from maxpost.regression.inference.visibility import BOTH_WAYS, Visibility, cluster_keys, nested_coefficients
from maxpost.regression.model.batch import Batch
from maxpost.solvers.addition import Matrix
from maxpost.solvers.factors.sparse import stored_whole
from maxpost.solvers.roots import Root

# Where residuals show less than this of a variance, the rest would be a guess.
LEAST_VISIBLE = 0.25
# The difference can vanish by chance. With 3 or 4 clusters in one way, a floor of 0.5 of the larger one-way variance
# lets 95% limits cover 90%, and one of 1 (MacKinnon, Nielsen and Webb 2024) over 99%.
LEAST_OF_ONE_WAY = 0.8
_NEGLIGIBLE = 1e-12


class OneWay(Sandwich):
    """`way` says which of the rows' clusters, or `BOTH_WAYS` for the cells in which they cross."""

    def __init__(self, bread: Bread, way: int, sums: tuple[KeyedRows, KeyedEntries], spread: Array) -> None:
        self.bread, self.way, self._entries, self.spread = bread, way, sums[1], spread
        self.keys, self._rows = sums[0].merged()
        self.clusters = (len(self.keys),)
        if len(self.keys) < 2:
            name = "cluster" if way == 0 else "The second cluster"
            raise InputError(f"{name} has a single value. Clustered errors need several clusters, and best many.")

    @cached_property
    def scores(self) -> Matrix:
        """A row for each cluster, scaled so that their Gram matrix is the meat."""
        bread, factor = self.bread, np.sqrt(self._correction) / self.bread.dispersion
        if not bread.thin.any():
            return factor * self._rows
        sparse, iterate = self._entries.merged(self.keys), bread.inverse.iterate
        if not iterate.posterior.penalty.information_power:
            # At the optimum, a flat level's scores add up to 0. In one cluster, they hold only the last of the descent.
            is_lone = np.bincount(sparse.indices, minlength=sparse.shape[1]) == 1
            sparse.data[(is_lone & ~iterate.posterior.penalty.covered[bread.problem.basis.places])[sparse.indices]] = 0
        columns = bread.problem.basis.coordinates.places(~bread.thin, constants=True)
        scores = sparse + stored_whole(self._rows, columns, sparse.shape[1])
        scores.data *= factor
        return scores

    @property
    def lone(self) -> BoolArray:
        return np.asarray((self.scores != 0).sum(axis=0) <= 1)

    @cached_property
    def root(self) -> Root:
        return in_user_terms(self.bread.inverse.root.sandwiched(self.scores), self.bread.problem.basis)

    @cached_property
    def vanishing(self) -> BoolArray:
        return self.bread.vanishing(self.root, self.spread)

    def allowance(self) -> Allowance:
        return self.bread.allowance(*self.noise(nested_coefficients(self.bread.problem, self.way)))

    def noise(self, skipped: BoolArray) -> tuple[Array, Array]:
        """The rows' part of each variance over the model's, freed of its bias, and its degrees of freedom.

        It is NaN where the residuals show too little of it, as they do for those that are `skipped`.
        """
        bread, from_rows = self.bread, self.bread.from_rows
        visibility = CoupledVisibility if bread.problem.family.couples_rows else Visibility
        visible, df = visibility(bread, self.way, self.keys).measured(skipped)
        is_spared = self.way == BOTH_WAYS and skipped[bread.levels.places].all()
        relative = self._relative_of_followed() if is_spared else self._relative
        # Where the prior has most of the variance, as beside pooled clusters, the model's word on the rest will do.
        unseen = np.where((1 - visible) * from_rows < 1 - LEAST_VISIBLE, from_rows, np.nan)
        return np.where(visible > LEAST_VISIBLE, relative / visible, unseen), np.minimum(df, len(self.keys) - 1)

    def conflict_excess(self) -> float:
        return _conflict_excess(self.bread, self._relative)

    @property
    def _correction(self) -> float:
        return len(self.keys) / (len(self.keys) - 1)

    @cached_property
    def _relative(self) -> Array:
        return self.bread.relative(self.root) / self._correction

    def _relative_of_followed(self) -> Array:
        """The cells may be as many as the rows, which makes their whole sandwich costly."""
        bread, relative = self.bread, np.full(len(self.bread.variances), np.nan)
        moves = self.scores @ bread.influence(bread.followed).T
        relative[bread.followed] = np.vecdot(moves.T, moves.T) * bread.dispersion / self._correction
        return relative


class TwoWay(Sandwich):
    """V₁ + V₂ − V₁₂, as far as that is a covariance."""

    def __init__(self, first: OneWay, second: OneWay, both: OneWay) -> None:
        self.bread, self.ways, self.clusters = first.bread, (first, second, both), first.clusters + second.clusters

    @cached_property
    def root(self) -> Root:
        """From V₁ + V₂, which is a covariance, with the part of ever fewer coefficients put right in turn.

        The difference is seldom one among levels that lie within clusters, and mending it there must not touch a slope.
        """
        root = self._sum
        for places in self._tiers():
            root, is_mended = self._with_difference(root, places)
            self.note = _MENDED if is_mended else ""
        return in_user_terms(root, self.bread.problem.basis)

    @cached_property
    def band_root(self) -> Root:
        """The difference can all but vanish along a new row by chance."""
        return in_user_terms(self._sum, self.bread.problem.basis)

    @cached_property
    def vanishing(self) -> BoolArray:
        return self.bread.vanishing(self.band_root, self.ways[0].spread)

    def allowance(self) -> Allowance:
        """Satterthwaite's rule joins the two ways' degrees of freedom. A way of few clusters may show little by chance,
        so there it counts as one standard error larger.
        """
        skipped = nested_coefficients(self.bread.problem, 0) | nested_coefficients(self.bread.problem, 1)
        noises, dfs = (np.array(part) for part in zip(*(way.noise(skipped) for way in self.ways), strict=True))
        total = np.maximum(noises[0] + noises[1] - noises[2], LEAST_OF_ONE_WAY * noises[:2].max(axis=0))
        dfs = np.maximum(dfs, 1)
        parts = np.minimum(noises[:2] * (1 + np.sqrt(2 / dfs[:2])), total)
        df = total**2 / (parts**2 / dfs[:2]).sum(axis=0)
        return self.bread.allowance(total, np.clip(df, dfs[:2].min(axis=0), dfs[:2].max(axis=0)))

    def conflict_excess(self) -> float:
        return _conflict_excess(self.bread, self.bread.relative(self.root))

    @property
    def lone(self) -> BoolArray:
        return self.ways[0].lone | self.ways[1].lone

    @cached_property
    def _sum(self) -> Root:
        scores = [way.scores for way in self.ways[:2]]
        if isinstance(scores[0], np.ndarray):
            return self.bread.inverse.root.sandwiched(np.vstack(scores))
        from scipy.sparse import vstack

        return self.bread.inverse.root.sandwiched(vstack(scores, format="csr"))

    def _tiers(self) -> list[IntArray]:
        """In the coordinates: all but the many levels; without the intercept and nested levels; the plain slopes."""
        bread, problem, basis = self.bread, self.bread.problem, self.bread.problem.basis
        wanted = np.isin(np.arange(len(bread.variances)), bread.followed)[basis.places]
        if bread.inverse.iterate.active is not None:
            wanted &= bread.inverse.iterate.active
        is_slope, skeleton = np.zeros(basis.width, bool), problem.glimpse.skeleton
        for span, part in zip(skeleton.spans, skeleton.parts, strict=True):
            is_slope[span] = not isinstance(part, Coded) or part.n_columns == 1
        crossed = wanted & ~self.lone
        crossed &= basis.coefficients.spread(np.arange(basis.width) >= problem.intercept, True)[basis.places]
        tiers = [wanted, crossed, crossed & basis.coefficients.spread(is_slope, True)[basis.places]]
        return [np.flatnonzero(tier) for count, tier in {tier.sum(): tier for tier in tiers}.items() if count]

    def _with_difference(self, root: Root, places: IntArray) -> tuple[Root, bool]:
        """The root whose covariance among `places` is the difference's, less any negative part; and whether it had one.

        That part is found in the model's metric, so units do not matter. The others move with these as the model says.
        """
        model, units = self.bread.inverse.root, np.asarray(np.arange(root.size)[:, None] == places, float)
        axes, upper = np.linalg.qr(model.whitened(units))
        influence, whitener = model.apply(axes), solve_triangular(upper, np.eye(len(places)), check_finite=False)
        first, second, both = (moves.T @ moves for moves in (way.scores @ influence for way in self.ways))
        sizes, directions = np.linalg.eigh(first + second - both)
        floor = _NEGLIGIBLE * np.trace(first + second)
        is_mended = bool(sizes[0] < -floor)
        if sizes[-1] <= floor:  # nothing would be left
            sizes, directions = np.linalg.eigh(max(first, second, key=np.trace))
        target = directions[:, sizes > floor] * np.sqrt(sizes[sizes > floor])
        # The nearest root with that covariance: Procrustes' rotation of the sources.
        _, lengths, turn = np.linalg.svd(root.whitened(units) @ (whitener @ target), full_matrices=False)
        carried = target @ turn[lengths > floor].T / np.sqrt(lengths[lengths > floor])
        return root.shifted(influence @ (carried @ carried.T - np.eye(len(places))) @ whitener.T, places), is_mended


_MENDED = (
    "The two-way formula gave some combination of the slopes a negative variance, as it may with few clusters. "
    "That part is left out, which makes the standard errors a little larger."
)


def clustered(bread: Bread) -> Sandwich:
    if bread.problem.family.couples_rows:
        *sums, spread = coupled_cluster_scores(bread)
    else:
        *sums, spread = bread.problem.batches.total(partial(_cluster_scores, bread.beta, bread.thin))
    ways = [OneWay(bread, way, each, spread) for way, each in zip((0, 1, BOTH_WAYS), sums, strict=False)]
    if len(ways) == 1:
        return ways[0]
    finer, coarser = sorted(ways[:2], key=lambda way: way.clusters, reverse=True)
    if finer.clusters != ways[2].clusters:
        return TwoWay(*ways)
    coarser.clusters = ways[0].clusters + ways[1].clusters  # the finer clusters are the cells, and cancel
    return coarser


def _conflict_excess(bread: Bread, relative: Array) -> float:
    return float(np.nansum((1 - bread.from_rows) * (relative / np.maximum(bread.from_rows, ROUNDING) - 1)))


@np.errstate(all="ignore")
def _cluster_scores(beta: Array, thin: BoolArray, batch: Batch) -> tuple[Any, ...]:
    """For each way, the scores of the other columns and of the thin ones; and the size of the residuals."""
    responses, terms, layout = batch.responses, batch.terms(beta), batch.coordinates
    slopes = np.atleast_2d(terms.slope)
    row_scores, few = responses.weighted(slopes), batch.only(np.flatnonzero(~thin)) if thin.any() else batch
    many, sums = batch.block.select(np.flatnonzero(thin)).pieces if thin.any() else (), []
    places = layout.table(np.arange(layout.size, dtype=np.int32), -1)[:, thin]
    assert responses.rows.cluster is not None
    for way in (0,) if responses.rows.cluster.shape[1] == 1 else (0, 1, BOTH_WAYS):
        distinct, clusters = indicator(keys := cluster_keys(responses.rows, way))
        table = np.array([few.block.cross(clusters, score) for score in row_scores[: len(layout.columns)]])
        rows = few.coordinates.flat(np.moveaxis(table, -1, 0), clusters.rmatvec(row_scores[len(layout.columns) :]).T)
        cells = [
            entries_of(keys, part, own[columns], score)
            for columns, part in many
            for own, score in zip(places, row_scores, strict=False)
        ]
        sums.append((KeyedRows([(distinct, rows)]), KeyedEntries(layout.size, cells)))
    return *sums, residual_size(batch, slopes, terms.expected)
