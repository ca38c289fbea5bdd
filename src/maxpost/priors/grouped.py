"""The prior of a grouped term: in every level, its effects are normal with one covariance."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import combinations
from typing import Self

import numpy as np
from scipy.linalg import lapack

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.terms import Quadratic, Ridge
from maxpost.solvers.addition import Addition
from maxpost.solvers.level_tie import LevelTie

# A search starts between these quantiles of a scale's prior.
_BULK = np.array([0.05, 0.95])


def sd_name(group: str, effect: str) -> str:
    return f"sd({group})" if effect == "Intercept" else f"sd({effect} | {group})"


def correlation_name(group: str, first: str, second: str) -> str:
    return f"cor({first}, {second} | {group})"


@cache
def symmetric_units(order: int) -> Array:
    """The matrices of which a symmetric one is a sum: one for each diagonal entry, and then for each pair."""
    cells = [(each, each) for each in range(order)] + list(combinations(range(order), 2))
    units = np.zeros((len(cells), order, order))
    for unit, (row, column) in zip(units, cells, strict=True):
        unit[row, column] = unit[column, row] = 1
    return units


@cache
def _entry_of_cell(order: int) -> IntArray:
    return np.asarray(symmetric_units(order).argmax(axis=0))


@cache
def _means_of_cells(order: int) -> Array:
    units = symmetric_units(order).reshape(-1, order**2)
    return np.asarray(units.T / units.sum(axis=1))


def symmetric(entries: Array, order: int) -> Array:
    return entries.take(_entry_of_cell(order), -1)


def entries_of(matrices: Array) -> Array:
    """The inverse of `symmetric`."""
    return matrices.reshape(*matrices.shape[:-2], -1) @ _means_of_cells(matrices.shape[-1])


def _logarithm(root: Array) -> Array:
    """The entries of the matrix logarithm of root·rootᵀ."""
    vectors, sds, *_ = lapack.dgesvd(root)
    return entries_of((vectors * (2 * np.log(sds))) @ vectors.T)


@dataclass(frozen=True, eq=False)
class GroupCovariance(LearnedTerm):
    """`logs` are the entries of the matrix logarithm of the standardised effects' covariance, which keeps the digits
    of its least eigenvalue. With L = `root(logs)`, every derivative is in the entries of D, where the covariance is
    L·(I + D)·Lᵀ. So the variances are those along the principal axes, and each can go to 0 alone.

    Attributes:
        places: All the levels of one effect, and then of the next.
        axes: The effects are this times the standardised ones, whose columns are orthogonal and of mean square 1.
        first: At dispersion 1, the precision at which a search starts.
    """

    group: str
    effects: tuple[str, ...]
    axes: Array
    first: float = 1.0
    _last: dict[bytes, tuple[Array, Array]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, group: str, effects: tuple[str, ...], places: IntArray) -> Self:
        sds = [sd_name(group, effect) for effect in effects]
        correlations = [correlation_name(group, *pair) for pair in combinations(effects, 2)]
        return cls((*sds, *correlations), places, group, effects, np.eye(len(effects)))

    @property
    def order(self) -> int:
        return len(self.effects)

    @property
    def n_levels(self) -> int:
        return len(self.places) // self.order

    @cached_property
    def is_variance(self) -> BoolArray:
        return np.arange(len(self.names)) < self.order

    def start(self, information: Array, dispersion: float) -> Array:
        """Each effect explains as much as any other, as far as the priors on the scales allow."""
        if self.held is not None:
            return self.logs_of(np.linalg.cholesky(self.held))
        logs: Array = self.is_variance * np.log(dispersion / self.first / self.order)
        if not self.scale_priors:
            return logs
        root = self.root(logs)
        for own, name in zip(root, self.names, strict=False):
            if (law := self.scale_priors.get(name)) is not None:
                below, sd = float(law.cdf(np.zeros(1))[0]), np.linalg.norm(own)
                own *= np.clip(sd, *law.quantile(below + (1 - below) * _BULK)) / sd
        return self.logs_of(root)

    def logs_of(self, root: Array) -> Array:
        """Of the covariance that has this root."""
        return _logarithm(self._standardiser @ root)

    def principal(self, logs: Array) -> tuple[Array, Array]:
        """The sds along the standardised effects' principal axes, rising, and those axes as columns."""
        if (found := self._last.get(key := logs.tobytes())) is None:
            values, vectors, _ = lapack.dsyev(symmetric(logs, self.order))
            self._last.clear()
            found = self._last[key] = np.exp(values / 2), vectors
        return found

    def root(self, logs: Array) -> Array:
        sds, vectors = self.principal(logs)
        return np.asarray(self.axes @ (vectors * sds))

    def whitener(self, logs: Array) -> Array:
        """The inverse of `root`."""
        sds, vectors = self.principal(logs)
        return np.asarray((vectors / sds).T @ self._standardiser)

    def moved(self, logs: Array, change: Array) -> Array:
        """The logs after a change D, which leaves the covariance positive."""
        sds, vectors = self.principal(logs)
        lower, failure = lapack.dpotrf(symmetric(change + self.is_variance, self.order), lower=True)
        if failure:
            return logs + np.nan
        return _logarithm((vectors * sds) @ lower)

    def transport(self, origin: Array, logs: Array) -> Array:
        """The matrix that takes a change at `origin` to the same change of the covariance at `logs`."""
        (first_sds, first), (sds, vectors) = self.principal(origin), self.principal(logs)
        ratio = (vectors / sds).T @ (first * first_sds)
        return entries_of(ratio @ symmetric_units(self.order) @ ratio.T).T

    def prior(self, logs: Array) -> Quadratic | Ridge:
        if self.order == 1:
            return Ridge(np.full(self.n_levels, self.whitener(logs)[0, 0] ** 2))
        return Quadratic(self._tie(logs, np.eye(self.order)), 0.0, self.log_determinant(logs)[0])

    def slopes(self, logs: Array) -> list[Addition]:
        if isinstance(prior := self.prior(logs), Ridge):
            return [Addition(prior.precision)]
        nothing = np.zeros(len(self.places))
        return [Addition(nothing, (self._tie(logs, unit),)) for unit in symmetric_units(self.order)]

    def log_determinant(self, logs: Array) -> tuple[float, Array]:
        own = logs[: self.order].sum() + 2 * np.linalg.slogdet(self.axes)[1]
        return -self.n_levels * float(own), self.n_levels * self.is_variance.astype(float)

    def draws(self, logs: Array, normals: Array) -> Array:
        return (self.root(logs) @ normals.reshape(self.order, -1)).reshape(normals.shape)

    def shares(self, logs: Array, x: Array) -> list[Array]:
        whitened = self.whitener(logs) @ x.reshape(self.order, -1)
        return list((self.root(logs) @ symmetric_units(self.order) @ whitened).reshape(len(self.names), -1))

    def variances(self, logs: Array) -> tuple[Array, Array]:
        root = self.root(logs)
        slopes = entries_of(root @ symmetric_units(self.order) @ root.T).T
        return slopes @ self.is_variance, slopes

    @cached_property
    def _standardiser(self) -> Array:
        return np.linalg.inv(self.axes)

    def _tie(self, logs: Array, core: Array) -> LevelTie:
        return LevelTie(np.arange(len(self.places)), self.whitener(logs), core)
