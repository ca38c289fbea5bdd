"""A sandwich beside groups, whose levels are random and so add to every coefficient's error.

A level that lies within a cluster is part of it: its prior's pull joins that cluster's score, which is then the
marginal model's (Liang and Zeger 1986). The other levels add what the model says. Given the coefficients, the levels
keep the model's errors.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.parts import Coded
from maxpost.priors.grouped import GroupCovariance
from maxpost.regression.inference.bread import LEAST_SHARE, ROUNDING, Allowance, Sandwich, influences
from maxpost.regression.inference.clustered import LEAST_OF_ONE_WAY, LEAST_VISIBLE, OneWay, TwoWay
from maxpost.regression.inference.visibility import cluster_keys, owning_clusters
from maxpost.regression.model.batch import Batch
from maxpost.solvers.roots import Root


class _Way(NamedTuple):
    """`owners` has the cluster of each level's coefficient, counted from 1, and 0 for a level that lies in several."""

    clusters: OneWay
    owners: Coded


class LevelSandwich(Sandwich):
    """`rows` is the sandwich that takes the levels as fixed. Variances here are over the model's."""

    def __init__(self, rows: Sandwich, terms: Sequence[GroupCovariance]) -> None:
        self._rows, self._terms, self.bread, self.clusters = rows, terms, rows.bread, rows.clusters
        self._is_level = np.zeros(len(self.bread.variances), bool)
        self._is_level[np.concatenate([term.places for term in terms])] = True
        self._places = self.bread.followed[~self._is_level[self.bread.followed]]
        ways = rows.ways if isinstance(rows, TwoWay) else (rows,) if isinstance(rows, OneWay) else ()
        self._ways = [_Way(way, self._owners(way)) for way in ways]
        if not any(way.owners.codes.any() for way in self._ways):
            self._ways = []

    @cached_property
    def root(self) -> Root:
        """The model's, with the coefficients stretched to their sandwich, and the levels moving with them."""
        model, sd = self.bread.inverse.user_root, self.bread.inverse.sd[self._places]
        sizes, axes = np.linalg.eigh(self._correlation)
        whitener = axes[:, sizes > ROUNDING**2] / np.sqrt(sizes[sizes > ROUNDING**2])
        variances, turn = np.linalg.eigh(whitener.T @ self._covariance @ whitener)
        stretch = (turn * (np.sqrt(variances.clip(0)) - 1)) @ turn.T
        change = model.columns(self._places) / sd @ whitener @ stretch @ whitener.T / sd
        return model.shifted(change, self._places)

    @cached_property
    def vanishing(self) -> BoolArray:
        vanishing = np.zeros(len(self._is_level), bool)
        if len(self._unfollowed):
            vanishing[self._unfollowed] = self._rows.vanishing[self._unfollowed]
        vanishing[self._places] = self._covariance.diagonal() < ROUNDING
        return vanishing

    def allowance(self) -> Allowance:
        if self._ways and self.bread.problem.family.couples_rows:
            return self.rough_allowance(self.root.sd())
        scale, df = self.root.sd(), np.full(len(self._is_level), np.inf)
        if not self._ways or len(self._unfollowed):
            others = ~self._is_level
            scale[others], df[others] = (each[others] for each in self._rows.allowance())
        if self._ways:
            totals, dfs = np.array([self._unbiased(way) for way in self._ways]).swapaxes(0, 1)
            total = np.maximum(_combined(totals), LEAST_OF_ONE_WAY * totals[:2].max(axis=0))
            scale[self._places], df[self._places] = np.sqrt(total) * self.bread.inverse.sd[self._places], dfs.min(0)
        # What the model says of the levels that lie in no cluster rests on their number.
        total = np.square(scale[self._places]) / self.bread.variances[self._places]
        for term in self._terms:
            if not any(way.owners.codes[term.places].any() for way in self._ways):
                share = np.vecdot(self._moves[:, term.places], self._pulls[:, term.places]) / total
                df[self._places] = 1 / (1 / df[self._places] + share**2 / max(term.n_levels - 1, 1))
        return Allowance(scale, df)

    def rough_allowance(self, se: Array) -> Allowance:
        return Allowance(se, np.where(self._is_level, np.inf, min(self.clusters, default=np.inf) - 1.0))

    @cached_property
    def _unfollowed(self) -> IntArray:
        """The many levels of a flat category."""
        return np.setdiff1d(np.flatnonzero(~self._is_level & (self.bread.variances > 0)), self._places)

    def _owners(self, way: OneWay) -> Coded:
        keys = self.bread.problem.basis.coefficients.spread(owning_clusters(self.bread.problem, way.way), -1)
        return Coded(np.where(self._is_level & (keys >= 0), way.keys.searchsorted(keys) + 1, 0), len(way.keys))

    @cached_property
    def _influence(self) -> Array:
        return self.bread.influence(self._places)

    @cached_property
    def _moves(self) -> Array:
        """The influence in the user's terms: each row is a coefficient's covariances, over its error."""
        return np.asarray(self.bread.problem.basis.to_user(self._influence) * np.sqrt(self.bread.dispersion))

    @cached_property
    def _correlation(self) -> Array:
        return np.asarray(self._moves[:, self._places] / self.bread.inverse.sd[self._places])

    @cached_property
    def _pulls(self) -> Array:
        """The levels' precision times each of the moves."""
        return np.array([self._pull(each) for each in self._moves]).reshape(self._moves.shape)

    def _pull(self, values: Array) -> Array:
        return self.bread.inverse.iterate.posterior.penalty.among(self._is_level).smooth(values)[1]

    @cached_property
    def _covariance(self) -> Array:
        if self._ways:
            ways = np.array([self._seen(way) + self._of_model(way.owners.codes == 0) for way in self._ways])
            # Two ways' difference can fall to 0 by chance. The larger way then stands in for it.
            lost = np.flatnonzero((covariance := _combined(ways)).diagonal() < ROUNDING)
            covariance[lost, lost] = ways[:2, lost, lost].max(axis=0)
            return covariance
        sd = self.bread.inverse.sd[self._places]
        return self._rows.root.columns(self._places)[self._places] / np.outer(sd, sd) + self._of_model(self._is_level)

    def _of_model(self, levels: BoolArray) -> Array:
        return np.asarray((self._moves * levels) @ self._pulls.T)

    def _seen(self, way: _Way) -> Array:
        """From the clusters' whole scores."""
        bread, count = self.bread, len(way.clusters.keys)
        pulls = way.owners.rmatvec(self._moves * self._pull(bread.problem.basis.to_user(bread.beta))).T
        moves = way.clusters.scores @ self._influence.T * np.sqrt(bread.dispersion)
        moves += pulls * np.sqrt(count / (count - 1))
        moves -= moves.mean(axis=0)  # which is not 0 beside a prior
        return np.asarray(moves.T @ moves)

    def _unbiased(self, way: _Way) -> tuple[Array, Array]:
        """Each variance and its degrees of freedom, from the clusters' shares of it and what the fit takes up."""
        keys, count = way.clusters.keys, len(way.clusters.keys)
        is_few = count * LEAST_SHARE < 1
        job = partial(_cluster_information, self.bread.beta, self._influence, way.clusters.way, keys, is_few)
        [information] = self.bread.problem.batches.total(job)
        if is_few:
            information += np.array([way.owners.rmatvec(self._moves * pull) for pull in self._pulls]).T
            shares = np.einsum("cjj->cj", information)
            taken = np.vecdot(information @ np.linalg.pinv(self._correlation, hermitian=True), information)
        else:
            shares = information + way.owners.rmatvec(self._moves * self._pulls).T
            taken = np.square(shares)
        left, inside = np.maximum(shares - taken, 0), shares.sum(axis=0)
        visible = left.sum(axis=0) / inside
        seen = np.where(visible > LEAST_VISIBLE, self._seen(way).diagonal() * (count - 1) / count / visible, np.nan)
        total = seen + np.maximum(1 - inside, 0)
        df = np.clip(np.square(left.sum(axis=0)) / np.vecdot(shares.T, left.T), 1, count - 1)
        return total, np.nan_to_num(df * np.square(total / seen), nan=1)


def _combined(ways: Array) -> Array:
    """Of one way; or of two, less that of the cells in which they cross."""
    return np.asarray(ways[0] if len(ways) == 1 else ways[0] + ways[1] - ways[2])


@np.errstate(all="ignore")
def _cluster_information(
    beta: Array, influence: Array, way: int, keys: IntArray, has_pairs: bool, batch: Batch
) -> tuple[Array]:
    """By cluster, its rows' information along each influence, or between each pair of them."""
    pieces = zip(*influences(batch, batch.terms(beta).expected, influence), strict=True)
    changes, products = (np.concatenate(each) for each in pieces)
    products, codes = batch.responses.weighted(products), keys.searchsorted(cluster_keys(batch.responses.rows, way))
    if not has_pairs:
        return (Coded(codes + 1, len(keys)).rmatvec(np.einsum("ckn,ckn->cn", changes, products)).T,)
    information = np.zeros((len(keys), len(influence), len(influence)))
    for code in np.unique(codes):
        information[code] = np.tensordot(changes[..., codes == code], products[..., codes == code], ((1, 2), (1, 2)))
    return (information,)
