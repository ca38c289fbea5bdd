"""The covariance of a regression's coefficients: from the model, robust, or clustered."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.parts import Coded
from maxpost.errors import InputError
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS, Covariance
from maxpost.regression.cases import Cases
from maxpost.regression.likelihood import DENSE
from maxpost.regression.posterior import Place
from maxpost.regression.prediction import SplitCovariance
from maxpost.regression.solving import Solution
from maxpost.solvers.curvatures import ArrowFactor, DenseFactor


def model_root(solution: Solution) -> Array | None:
    """A root of the inverse of the expected information plus the prior's curvature, in the coordinates."""
    place = solution.in_form(DENSE)
    if place.factor.least_pivot == 0 and solution.place.form is not None and solution.place.form.observed:
        place = solution.in_form(DENSE._replace(observed=True))  # a heavy-tailed prior may outweigh the other
    assert isinstance(place.factor, DenseFactor)
    return place.factor.inverse_root() if place.factor.least_pivot > 0 else None


def sandwich_root(solution: Solution, bread: Array, clustered: bool) -> Array:
    """HC0, or the clustered sandwich with the factor G/(G − 1)."""
    cases, dispersion = solution.problem.cases, solution.posterior.dispersion
    if clustered:
        sums = cases.total(partial(_cluster_scores, solution.theta))[0].merged()
        if len(sums) < 2:
            raise InputError("cluster has a single value. Clustered errors need several clusters, and best many.")
        whitened = sums @ bread
        meat = whitened.T @ whitened * (len(sums) / (len(sums) - 1))
    else:
        meat = bread.T @ cases.total(partial(_squared_scores, solution.theta))[0] @ bread
    sizes, axes = np.linalg.eigh(meat)
    root: Array = bread @ (axes * np.sqrt(np.maximum(sizes, 0))) / dispersion
    return root


def in_user_terms(solution: Solution, root: Array | None) -> Covariance:
    """The covariance of the user's coefficients; NaN for those aliased or on a kink, and for all without a root."""
    basis, place = solution.problem.basis, solution.place
    if root is None:
        return Covariance.from_root(np.zeros((len(solution.values), 0)), np.ones(len(solution.values), bool))
    if not solution.posterior.penalty.has_kinks and not len(basis.aliased):
        return Covariance.from_root(basis.to_user(root.T).T)
    undefined = _undefined(solution)
    if solution.problem.family.is_blind:
        by_set = root.reshape(basis.sets, basis.n_columns, root.shape[1])
        adrift = place.adrift(~undefined[basis.places])
        root = (by_set - adrift[:, None] * by_set.mean(axis=0)).reshape(root.shape)
    root = basis.to_user(root.T).T
    return Covariance.from_root(root, undefined | ~root.any(axis=1))


def wide_covariance(solution: Solution) -> Covariance | None:
    """Standard errors alone, where the shape of the curvature gives them cheaply."""
    basis = solution.problem.basis
    if solution.posterior.penalty.has_kinks:
        narrow = basis.size <= MAX_DENSE_PARAMETERS
        return Covariance(_errors(solution, solution.in_form(DENSE)), None) if narrow else None
    if solution.problem.strategy.exact_form(solution.posterior.penalty).kind != "arrow":
        return None
    return Covariance(_errors(solution, solution.measured), None)


def split_covariance(solution: Solution) -> SplitCovariance | None:
    """The whole covariance of a wide fit in which one category has nearly all the coefficients."""
    if solution.problem.strategy.exact_form(solution.posterior.penalty).kind != "arrow":
        return None
    factor, basis = solution.measured.factor, solution.problem.basis
    assert isinstance(factor, ArrowFactor)
    root, diagonal = factor.inverse_parts()
    return SplitCovariance(basis.to_user(root.T).T, diagonal)


def _errors(solution: Solution, place: Place) -> Array:
    basis, factor = solution.problem.basis, place.factor
    variances = np.zeros(len(solution.values))
    variances[basis.places] = factor.inverse_diagonal()
    variances[basis.mixed] = [row @ factor.solve(row) for row in basis.rows(basis.mixed)]
    return np.where(_undefined(solution) | (variances <= 0), np.nan, np.sqrt(variances))


def _undefined(solution: Solution) -> BoolArray:
    basis, penalty = solution.problem.basis, solution.posterior.penalty
    undefined: BoolArray = (penalty.rate > 0) & (solution.values == penalty.centre)
    undefined.reshape(basis.sets, -1)[:, basis.aliased] = True
    return undefined


def _slopes(theta: Array, cases: Cases) -> Array:
    with np.errstate(all="ignore"):
        return np.atleast_2d(cases.terms(theta).slope)


def _squared_scores(theta: Array, cases: Cases) -> tuple[Array]:
    """A row's trials are one observation, and its copies are several."""
    responses, slopes = cases.responses, _slopes(theta, cases)
    once = slopes if responses.strength is None else slopes * responses.strength
    return (np.block([[cases.block.gram(responses.weighted(left * right)) for right in once] for left in slopes]),)


@dataclass(frozen=True)
class _ByCluster:
    """Sums by cluster, in pieces. Merging them only when they have doubled keeps the total work linear."""

    pieces: list[tuple[IntArray, Array]]

    def __add__(self, other: "_ByCluster") -> "_ByCluster":
        both = _ByCluster(self.pieces + other.pieces)
        pending = sum(len(clusters) for clusters, _ in both.pieces[1:])
        return both if pending < len(both.pieces[0][0]) else _ByCluster([both._merged()])

    def merged(self) -> Array:
        return self._merged()[1]

    def _merged(self) -> tuple[IntArray, Array]:
        clusters, sums = (np.concatenate(part) for part in zip(*self.pieces, strict=True))
        distinct, indicator = _indicator(clusters)
        return distinct, indicator.rmatvec(sums.T).T


def _indicator(clusters: IntArray) -> tuple[IntArray, Coded]:
    distinct, codes = np.unique(clusters, return_inverse=True)
    return distinct, Coded(codes + 1, len(distinct))


def _cluster_scores(theta: Array, cases: Cases) -> tuple[_ByCluster]:
    assert cases.responses.rows.cluster is not None
    distinct, indicator = _indicator(cases.responses.rows.cluster)
    sums = [cases.block.cross(indicator, cases.responses.weighted(slope)) for slope in _slopes(theta, cases)]
    return (_ByCluster([(distinct, np.vstack(sums).T)]),)
