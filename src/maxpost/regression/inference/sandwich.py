"""Covariances that do not trust the family's variance, and what their intervals must allow for in a small sample.

A sandwich's variance is a sum of squared residuals, and so noisy, and biased where a few rows or clusters
carry a coefficient. Its mean and Satterthwaite's degrees of freedom are worked out as if the model's own variance held
(Bell and McCaffrey 2002; Young 2016). Each squared term is taken to move with its neighbours as much as it can,
which needs no matrix over the rows or clusters, and is exact in a balanced design.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.parts import Coded
from maxpost.designs.quadratic import quadratic_forms
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Least
from maxpost.errors import InputError
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.information import block_hessian
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.model.problem import Problem

# Rows or clusters with a smaller share than this of a variance leave it over 200 degrees of freedom.
_LEAST_SHARE = 0.005
# A row with a leverage this near 1 has a residual of nothing but rounding.
_FULL_LEVERAGE = 1 - 1e-6
# Where residuals show less than this of a variance, the rest would be a guess.
_LEAST_VISIBLE = 0.25
# An error under this share of the usual one is rounding, and under the second may be the last of the descent.
_ROUNDING, _MOST_LEFT_BY_DESCENT = 1e-6, 3e-3
_CELLS_AT_ONCE, _MOST_KEPT_CELLS = 2**20, 20_000_000


class Allowance(NamedTuple):
    """For each coefficient, the standard error to use in an interval, NaN if there is none, and its df."""

    scale: Array
    df: Array


class Sandwich(NamedTuple):
    """`root` is in the coordinates. `vanishing` marks the coefficients whose error is 0 by construction."""

    root: Array
    vanishing: BoolArray
    allowance: Callable[[], Allowance]
    clusters: int = 0
    conflict_excess: float = 0.0
    """What the correlation within clusters adds to the mean of the statistic for prior conflict."""


@dataclass(frozen=True, eq=False)
class Bread:
    """The model's covariance, as a `root` in the coordinates of `iterate`, and the optimum `beta`."""

    iterate: Iterate
    beta: Array
    root: Array
    gap: float = 0.0

    @cached_property
    def user_root(self) -> Array:
        return self.iterate.posterior.problem.basis.to_user(self.root.T).T

    @cached_property
    def variances(self) -> Array:
        return np.asarray(np.square(self.user_root).sum(axis=1))

    @cached_property
    def influence(self) -> Array:
        """Times a row's score, how far it moves each of the user's coefficients, in that one's standard errors."""
        sizes = np.sqrt(np.where(self.variances > 0, self.variances, 1) * self.iterate.posterior.dispersion)
        return np.asarray((self.user_root / sizes[:, None]) @ self.root.T)

    @cached_property
    def from_rows(self) -> Array:
        """The share of each variance that is the rows' noise. The rest is what the prior leaves open."""
        if self.iterate.addition is None:
            return np.ones(len(self.variances))
        return np.array([row @ self.iterate.information.product(row) for row in self.influence]).clip(0, 1)

    def sandwiched(self, whitened_meat: Array) -> Array:
        sizes, axes = np.linalg.eigh(whitened_meat)
        root: Array = self.root @ (axes * np.sqrt(np.maximum(sizes, 0))) / self.iterate.posterior.dispersion
        return root

    def relative_variances(self, whitened_meat: Array) -> Array:
        """The sandwich's variances over the model's."""
        variances = np.vecdot(self.user_root @ whitened_meat, self.user_root) / self.iterate.posterior.dispersion**2
        return np.asarray(variances / self.variances)

    def vanishing(self, relative: Array, spread: float) -> BoolArray:
        """`spread` is the residuals' own dispersion, which the model's need not be."""
        least = _ROUNDING + min(3 * np.sqrt(2 * abs(self.gap)), _MOST_LEFT_BY_DESCENT)
        floor = least**2 * max(spread / self.iterate.posterior.dispersion, _ROUNDING**2)
        return np.asarray(relative <= floor * self.from_rows)

    def allowance(self, noise: Array, df: Array) -> Allowance:
        """From the rows' part of each variance, over the model's, and that part's degrees of freedom."""
        total = np.where(self.from_rows > _ROUNDING, noise, 0) + 1 - self.from_rows
        growth = np.nan_to_num(np.square(total / noise), nan=np.inf, posinf=np.inf)
        return Allowance(np.sqrt(total * self.variances), np.maximum(np.nan_to_num(df, nan=1), 1) * growth)


def sandwich(bread: Bread, kind: str) -> Sandwich:
    """`kind` is `"robust"` for HC3, `"HC0"`, or `"cluster"`, which has the factor G/(G − 1)."""
    return _by_cluster(bread) if kind == "cluster" else _by_row(bread, kind == "robust")


def _by_row(bread: Bread, leaves_out: bool) -> Sandwich:
    problem, dispersion = bread.iterate.posterior.problem, bread.iterate.posterior.dispersion
    levers = _Levers(problem.basis, bread.root @ bread.root.T / dispersion, bread.influence) if leaves_out else None
    meat, unseen, excess, squares, spread = problem.batches.total(partial(_row_sums, bread.beta, levers))
    whitened = bread.root.T @ (meat + dispersion * unseen) @ bread.root
    relative = bread.relative_variances(whitened)
    vanishing = bread.vanishing(relative, spread[0] / spread[1])
    if np.ndim(unseen):
        vanishing |= bread.relative_variances(dispersion * bread.root.T @ unseen @ bread.root) > _ROUNDING
    expected = bread.from_rows + excess
    together, apart = expected**2 / squares[:2]
    # Beside one far row, the terms hardly move together. The fit then takes one degree of freedom from them.
    df = np.minimum(np.maximum(together, apart - 1), problem.totals.n - bread.root.shape[1])
    # Unequal noise can leave fewer, which the terms themselves show: a squared normal's square has the mean 3.
    df = np.fmin(df, 3 * (relative * dispersion) ** 2 / squares[2] - 2)
    noise = relative * bread.from_rows / expected
    return Sandwich(bread.sandwiched(whitened), vanishing, partial(bread.allowance, noise, df))


class _Levers(NamedTuple):
    basis: Basis
    covariance: Array
    """At dispersion 1."""
    influence: Array


@np.errstate(all="ignore")
def _row_sums(beta: Array, levers: _Levers | None, batch: Batch) -> tuple[Any, ...]:
    """The meat; the information of rows that the fit passes through; and the sums for the degrees of freedom.

    A row's trials are one observation, and its copies are several.
    """
    responses, terms = batch.responses, batch.terms(beta)
    slopes, strength = np.atleast_2d(terms.slope), 1.0 if responses.strength is None else responses.strength
    spread = _residual_size(batch, slopes * slopes * strength, terms.expected)
    unseen: Array | float = 0.0
    excess: Array | float = 0.0
    squares: Array = np.zeros((3, 1))
    if levers is not None:
        # A row of less than one copy is left out whole.
        left_out = strength * (1.0 if responses.copies is None else np.minimum(responses.copies, 1))
        slopes, leverage = _when_left_out(batch, slopes, terms.expected, levers.covariance, left_out)
        if (is_full := leverage > _FULL_LEVERAGE).any():
            slopes, unseen = np.where(is_full, 0, slopes), block_hessian(batch, terms.expected * is_full)
        if len(rows := np.flatnonzero((leverage > _LEAST_SHARE) & ~is_full)):
            heavy = Batch.of(responses.rows.take(rows), batch.family, levers.basis)
            excess, squares = _satterthwaite_sums(
                heavy, slopes[:, rows], terms.expected[..., rows], leverage[rows], levers.influence
            )
    grams = [[batch.block.gram(responses.weighted(left * right * strength)) for right in slopes] for left in slopes]
    return np.block(grams), unseen, excess, squares, spread


def _residual_size(batch: Batch, squared_slopes: Array, curvature: Array) -> Array:
    """The first over the second is about the dispersion of the residuals."""
    own = batch.family.own_curvatures(curvature)
    return np.array([batch.responses.total(squared_slopes).sum(), batch.responses.total(own).sum()])


def _when_left_out(
    batch: Batch, slopes: Array, curvature: Array, covariance: Array, amount: Array | float
) -> tuple[Array, Array]:
    """Each row's slopes at the fit without it, to first order, and its leverage."""
    sets, block = batch.coordinates.n_predictors, batch.block
    by_set, variances = covariance.reshape(sets, block.n_columns, sets, -1), np.empty((sets, sets, block.n_rows))
    for first, second in combinations_with_replacement(range(sets), 2):
        variances[first, second] = variances[second, first] = amount * quadratic_forms(block, by_set[first, :, second])
    if sets == 1:
        leverage = batch.family.hessian_product(curvature, variances[0])[0]
        return slopes / (1 - leverage), leverage
    hats = np.array([batch.family.hessian_product(curvature, column) for column in variances]).T
    # The trace shares the leverage among the classes. Only where it is large can one of them have it all.
    traces = np.einsum("nkk->n", hats)
    leverage, large = traces / (sets - batch.family.is_shift_invariant), traces > _FULL_LEVERAGE
    leverage[large] = np.linalg.eigvals(hats[large]).real.max(axis=1)
    hats[leverage > _FULL_LEVERAGE] = 0
    return np.linalg.solve(np.eye(sets) - hats, slopes.T[..., None])[..., 0].T, leverage


def _satterthwaite_sums(
    batch: Batch, slopes: Array, curvature: Array, leverage: Array, influence: Array
) -> tuple[Array, Array]:
    """What HC3 adds to each variance's mean; and the sum of the terms' squares, as the model expects it if they move
    together or apart, and as it is.
    """
    responses, sums = batch.responses, []
    one_copy = 1.0 if responses.strength is None else responses.strength
    whole = 1.0 if responses.copies is None else np.minimum(responses.copies, 1)
    for changes, shares in _shares(batch, curvature, influence):
        shares *= one_copy
        squares = [responses.count(np.square(shares) * (whole / (1 - leverage) ** power)) for power in (3, 2)]
        squares.append(
            responses.count(np.square(np.square(np.einsum("ckn,kn->cn", changes, slopes * one_copy))) * whole)
        )
        sums.append([responses.count(shares * (leverage / (1 - leverage))), *squares])
    excess, *squares = np.concatenate(sums, axis=1)
    return excess, np.array(squares)


def _shares(batch: Batch, curvature: Array, influence: Array) -> Iterator[tuple[Array, Array]]:
    """Each row's influence on and share of each coefficient's variance at weight 1, a few coefficients at a time."""
    diagonal, outer = batch.family.diagonal_and_outer(curvature)
    at_once = max(_CELLS_AT_ONCE // max(diagonal.size, 1), 16)
    for start in range(0, len(influence), at_once):
        changes = batch.changes(influence[start : start + at_once])
        shares = np.einsum("ckn,ckn,kn->cn", changes, changes, diagonal)
        yield changes, shares - np.einsum("ckn,kn->cn", changes, outer) ** 2 if batch.family.shape else shares


def _by_cluster(bread: Bread) -> Sandwich:
    scores, spread = bread.iterate.posterior.problem.batches.total(partial(_cluster_scores, bread.beta))
    whitened = scores.merged()[1] @ bread.root
    if (clusters := len(whitened)) < 2:
        raise InputError("cluster has a single value. Clustered errors need several clusters, and best many.")
    meat = whitened.T @ whitened
    relative = bread.relative_variances(meat)
    return Sandwich(
        bread.sandwiched(meat * (clusters / (clusters - 1))),
        bread.vanishing(relative, spread[0] / spread[1]),
        partial(_cluster_allowance, bread, relative),
        clusters,
        float(np.nansum((1 - bread.from_rows) * (relative / np.maximum(bread.from_rows, _ROUNDING) - 1))),
    )


def _cluster_allowance(bread: Bread, relative: Array) -> Allowance:
    """A cluster's squared score is expected to be its share of the variance, less what the fit takes up of it."""
    problem, dispersion = bread.iterate.posterior.problem, bread.iterate.posterior.dispersion
    visible, df, shared = np.zeros(len(relative)), np.ones(len(relative)), _in_several_clusters(problem)
    influence = bread.influence[shared]
    clusters, shares = problem.batches.total(partial(_cluster_shares, bread.beta, influence))[0].merged()
    # Most of what the fit takes up of a small share is along the coefficient itself.
    taken, least = np.square(shares), max(_LEAST_SHARE, influence.size / _MOST_KEPT_CELLS)
    large = {int(clusters[row]): np.flatnonzero(shares[row] > least) for row in np.flatnonzero(shares.max(1) > least)}
    if large:
        [pulls] = problem.batches.total(partial(_cluster_gradients, bread.beta, problem.basis, influence, large))
        for cluster, pull in pulls.items():
            row = np.searchsorted(clusters, cluster)
            taken[row, large[cluster]] = np.square(pull @ bread.root).sum(axis=1) / dispersion
    seen = np.maximum(shares - taken, 0)
    visible[shared] = seen.sum(axis=0) / bread.from_rows[shared]
    df[shared] = np.minimum(seen.sum(axis=0) ** 2 / np.vecdot(shares.T, seen.T), len(clusters) - 1)
    # Where the prior has most of the variance, as beside pooled clusters, the model's word on the rest will do.
    unseen = np.where((1 - visible) * bread.from_rows < 1 - _LEAST_VISIBLE, bread.from_rows, np.nan)
    return bread.allowance(np.where(visible > _LEAST_VISIBLE, relative / visible, unseen), df)


def _in_several_clusters(problem: Problem) -> BoolArray:
    """All but the coefficients of levels that lie within one cluster, which a panel has thousands of."""
    shared = np.ones(problem.basis.width, bool)
    if problem.intercept and any(isinstance(part, Coded) for part in problem.glimpse.skeleton.parts):
        lowest, highest = problem.source.blocks().total(_cluster_ranges)
        shared[lowest.value == -highest.value] = False
    return problem.basis.coefficients.spread(shared, True)


def _cluster_ranges(rows: Rows) -> tuple[Least, Least]:
    """The least cluster of each coded column, and minus the greatest."""
    ends = np.full((2, rows.design.n_columns), np.inf)
    for span, part in zip(rows.design.spans, rows.design.parts, strict=True):
        if isinstance(part, Coded) and rows.cluster is not None:
            counted = (part.codes > 0) if rows.weights is None else (part.codes > 0) & (rows.weights > 0)
            for end, sign in zip(ends, (1.0, -1.0), strict=True):
                np.minimum.at(end[span], part.codes[counted] - 1, sign * rows.cluster[counted, 0])
    return Least(ends[0]), Least(ends[1])


@dataclass(frozen=True)
class _ByCluster:
    """Sums by cluster, in pieces. Merging them only when they have doubled keeps the total work linear."""

    pieces: list[tuple[IntArray, Array]]

    def __add__(self, other: "_ByCluster") -> "_ByCluster":
        both = _ByCluster(self.pieces + other.pieces)
        pending = sum(len(clusters) for clusters, _ in both.pieces[1:])
        return both if pending < len(both.pieces[0][0]) else _ByCluster([both.merged()])

    def merged(self) -> tuple[IntArray, Array]:
        clusters, sums = (np.concatenate(part) for part in zip(*self.pieces, strict=True))
        distinct, indicator = _indicator(clusters)
        return distinct, indicator.rmatvec(sums.T).T


def _indicator(clusters: IntArray) -> tuple[IntArray, Coded]:
    distinct, codes = np.unique(clusters, return_inverse=True)
    return distinct, Coded(codes + 1, len(distinct))


@np.errstate(all="ignore")
def _cluster_scores(beta: Array, batch: Batch) -> tuple[_ByCluster, Array]:
    responses, terms = batch.responses, batch.terms(beta)
    (distinct, indicator), slopes = _indicator(_clusters(batch)), np.atleast_2d(terms.slope)
    sums = [batch.block.cross(indicator, responses.weighted(slope)) for slope in slopes]
    squares = slopes * slopes * (1.0 if responses.strength is None else responses.strength)
    return _ByCluster([(distinct, np.vstack(sums).T)]), _residual_size(batch, squares, terms.expected)


@np.errstate(all="ignore")
def _cluster_shares(beta: Array, influence: Array, batch: Batch) -> tuple[_ByCluster]:
    distinct, indicator = _indicator(_clusters(batch))
    shares = _shares(batch, batch.terms(beta).expected, influence)
    sums = [indicator.rmatvec(batch.responses.weighted(some)) for _, some in shares]
    return (_ByCluster([(distinct, np.vstack(sums).T)]),)


class _Pulls(dict[int, Array]):
    """By cluster, its information times the influence of some coefficients."""

    def __add__(self, other: "_Pulls") -> "_Pulls":
        return _Pulls(self | {cluster: self.get(cluster, 0) + pull for cluster, pull in other.items()})


@np.errstate(all="ignore")
def _cluster_gradients(
    beta: Array, basis: Basis, influence: Array, wanted: Mapping[int, IntArray], batch: Batch
) -> tuple[_Pulls]:
    family, pulls, clusters = batch.family, _Pulls(), _clusters(batch)
    diagonal, outer = family.diagonal_and_outer(batch.terms(beta).expected)
    order = np.argsort(clusters, kind="stable")
    firsts, lasts = np.searchsorted(clusters[order], np.add.outer([0, 1], list(wanted)))
    for cluster, first, last in zip(wanted, firsts, lasts, strict=True):
        if len(rows := order[first:last]):
            own = Batch.of(batch.responses.rows.take(rows), family, basis)
            changes = own.changes(influence[wanted[cluster]])
            bent = diagonal[:, rows] * changes - outer[:, rows] * (outer[:, rows] * changes).sum(axis=1, keepdims=True)
            pull = own.block.rmatvec(own.responses.weighted(bent).reshape(-1, len(rows)))
            pulls[cluster] = pull.reshape(len(changes), -1)
    return (pulls,)


def _clusters(batch: Batch) -> IntArray:
    assert batch.responses.rows.cluster is not None
    return batch.responses.rows.cluster[:, 0]
