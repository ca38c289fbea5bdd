"""The marginal likelihood of a linear normal model from its sums, with its exact Hessian. No trial reads a row.

The responses' covariance V is linear in a relative change, with slopes Vᵢ. With P its inverse on the residuals, twice
the gradient is tr(PVᵢ) − yᵀPVᵢPy, and the Hessian is yᵀPVᵢPVⱼPy − tr(PVᵢPVⱼ)/2 (Harville 1977). One grouping is
integrated level by level. Each other coefficient's normal prior counts as one more row.
"""

from dataclasses import dataclass
from functools import cached_property
from math import exp, isfinite, log, sqrt
from typing import NamedTuple, Self

import numpy as np

from maxpost.arrays import EPSILON, Array, IntArray
from maxpost.priors.grouped import GroupCovariance, symmetric_units
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.terms import Ridge
from maxpost.regression.hyper.level_sums import LevelSums, over_levels
from maxpost.regression.hyper.marginal import Marginal
from maxpost.regression.hyper.scales import Trial
from maxpost.regression.model.information import Form
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.model.problem import Problem
from maxpost.solvers.dense import Cholesky
from maxpost.solvers.descent import StalledError

# The other coefficients are dense here. Past so many, or so many cells and products with the grouping's levels, a
# sparse factor is the quicker.
_MOST_DENSE, _MOST_LINKED_CELLS, _MOST_LINKED_PRODUCTS = 2000, 200_000, 20_000_000


class Split(NamedTuple):
    """The numbers of the grouping's terms, and of the others."""

    grouped: list[int]
    others: list[int]

    @classmethod
    def of(cls, problem: Problem, marginal: Marginal, logs: Array, form: Form) -> Self | None:
        """None unless every prior but the grouping's is a ridge on coordinates of its own, and those are few."""
        basis, stated, terms = problem.basis, marginal.stated, marginal.terms
        if not problem.family.is_quadratic or form.kind == "product" or stated.terms or stated.has_kinks:
            return None
        groups = {number: term for number, term in enumerate(terms) if isinstance(term, GroupCovariance)}
        if form.partition is None:
            name = max(((term.order, len(term.places), term.group) for term in groups.values()), default=[""])[-1]
            grouped = [number for number, term in groups.items() if term.group == name]
        else:
            columns = range(basis.width)[form.partition.grouping]
            grouped = [number for number, term in groups.items() if int(term.places[0]) in columns]
        count, others = sum(len(terms[number].places) for number in grouped), sorted({*range(len(terms))} - {*grouped})
        size = basis.size - count
        if form.partition is not None and count != len(columns):
            return None
        is_linked = form.partition is not None and bool(form.partition.further)
        if size > _MOST_DENSE or (is_linked and count * size > min(_MOST_LINKED_CELLS, _MOST_LINKED_PRODUCTS / size)):
            return None
        is_mixed = basis.corrections is not None or (basis.centre is not None and stated.precision[0] > 0)
        if is_mixed or not all(isinstance(terms[each].prior(logs[marginal.spans[each]]), Ridge) for each in others):
            return None
        return cls(grouped, others)


@dataclass(frozen=True, eq=False)
class LinearObjective:
    """Its arrays by prior have a row for each entry of the grouping's terms, then for the others', for the stated
    prior, and for all the variances together. `to_scales` takes those to the entries of a change.

    Attributes:
        grouped: Each of the grouping's terms, its logs, its effects, and the matrix into their coordinates.
        units: The slopes of the grouping's whitened covariance.
        others: Each other term, its logs, and its places among the rest. Those come first, and then the stated priors'.
        stated: The precision of each of the rest that has a prior, but for the learned ones.
        n_integrated: How many of the rest are integrated out.
    """

    marginal: Marginal
    sums: LevelSums
    n: float
    dispersion: float
    grouped: list[tuple[GroupCovariance, slice, slice, Array | None]]
    units: Array
    others: list[tuple[LearnedTerm, slice, slice]]
    stated: Array
    n_integrated: int
    to_scales: Array

    @classmethod
    def at(cls, iterate: Iterate, marginal: Marginal, split: Split) -> Self:
        """From any iterate with the exact information."""
        problem, terms, spans = iterate.posterior.problem, marginal.terms, marginal.spans
        turns = {turn.columns.start: np.linalg.inv(turn.axes) for turn in problem.basis.turns}
        grouped, others, tables, learned, k, count = [], [], list[IntArray](), list[IntArray](), 0, 0
        for number in split.grouped:
            term = terms[number]
            assert isinstance(term, GroupCovariance)
            grouped.append((term, spans[number], slice(k, k := k + term.order), turns.get(int(term.places[0]))))
            tables.append(term.places.reshape(term.order, -1))
        for number in split.others:
            others.append((terms[number], spans[number], slice(count, count := count + len(terms[number].places))))
            learned.append(terms[number].places)
        own, precision = np.concatenate(tables) if tables else np.zeros((0, 0), np.intp), marginal.stated.precision
        is_flat = precision == 0 if problem.basis.free is None else (precision == 0) & problem.basis.free
        covered = np.concatenate([*learned, precision.nonzero()[0]])
        is_flat[own] = is_flat[covered] = False
        sums = LevelSums.of(iterate, own, np.concatenate([covered, is_flat.nonzero()[0]]))

        order = [
            each for number in (*split.grouped, *split.others) for each in range(len(marginal.names))[spans[number]]
        ]
        units, first = np.zeros((sum(len(term.names) for term, *_ in grouped), k, k)), 0
        for term, _, effects, _ in grouped:
            units[first : (first := first + len(term.names)), effects, effects] = symmetric_units(term.order)
        to_scales = np.zeros((len(marginal.is_variance), len(order) + 2))
        to_scales[order, range(len(order))] = 1
        if marginal.has_dispersion:  # its slope is V less all the others
            to_scales[-1, :-2], to_scales[-1, -2:] = -1.0 * marginal.is_variance[order], (-1, 1)
        rest = len(sums.rest) if marginal.is_restricted else count
        noise = problem.totals.n, iterate.posterior.dispersion
        return cls(marginal, sums, *noise, grouped, units, others, precision[covered], rest, to_scales)

    def __call__(self, logs: Array, slack: float = 0.0) -> "LinearTrial":
        return LinearTrial(self, logs)

    @cached_property
    def identity(self) -> Array:
        """Among a level's effects."""
        return np.eye(len(self.sums.own))[:, :, None]

    @cached_property
    def grouped_ranks(self) -> Array:
        return np.asarray(self.sums.own.shape[1] * self.units.trace(axis1=1, axis2=2))

    @cached_property
    def prior_rows(self) -> Array:
        """At precision 1: each coefficient, and its prior's mean as the response."""
        places, rows = self.sums.rest[: len(self.stated)], np.eye(len(self.stated), len(self.sums.within))
        rows[:, -1] = self.marginal.stated.centre[places] - self.sums.origin[places]
        return rows


class LinearTrial(Trial):
    """`pivots` are the rest's, once the grouping is integrated out, as shares of their diagonal, and
    `precisions` the same in their own units. `rest_root` is a root of their covariance.
    """

    is_precise = True

    def __init__(self, objective: LinearObjective, logs: Array) -> None:
        self.objective, self.logs = objective, logs
        marginal, sums, n, c = objective.marginal, objective.sums, objective.n, objective.n_integrated
        self.dispersion = dispersion = exp(logs[-1]) if marginal.has_dispersion else objective.dispersion
        k, size, first = len(sums.own), len(sums.within), len(objective.units)
        self.ranks, gram, determinant = np.zeros(objective.to_scales.shape[1]), sums.within, 0.0
        if k:
            whitened, determinant = self._whitened()
            gram = gram + over_levels(whitened[:, k:], whitened[:, k:]).sum(axis=0)
        gram = gram / dispersion
        if has_priors := len(objective.stated) > 0:
            precision, fractions = self._precisions()
            weighted = precision * objective.prior_rows[:, -1]
            gram.flat[: len(precision) * (size + 1) : size + 1] += precision
            gram[-1, : len(precision)] += weighted
            gram[: len(precision), -1] += weighted
            gram[-1, -1] += weighted @ objective.prior_rows[:, -1]
            determinant -= float(np.log(precision[objective.stated == 0]).sum())
        factor = Cholesky(gram)
        if not factor.least_pivot or not isfinite(determinant):
            raise StalledError("The curvature of the coefficients is singular.")
        pivots, axes = factor.upper.diagonal(), factor.inverse_root()
        axes[:, -1] *= pivots[-1]  # which makes it minus the coefficients, and 1
        self.precisions, self.rest_root = np.square(pivots[:-1]), axes[:-1, :-1]
        self.pivots = self.precisions / gram.diagonal()[:-1]
        self._step, total = -axes[:-1, -1], float(pivots[-1]) ** 2
        determinant += 2 * float(np.log(pivots[:c]).sum())
        self.value = (determinant + total + marginal.has_dispersion * n * log(dispersion)) / 2
        self.noise = 16 * EPSILON * (abs(determinant) + float(gram[-1, -1]) + size / factor.least_pivot)

        # For each prior: tr(PVᵢ) and yᵀPVᵢPy, the same for each pair, and what the rest's estimates take of VᵢPy.
        singles, pairs = np.zeros((2, len(self.ranks))), np.zeros((2, len(self.ranks), len(self.ranks)))
        taken, grouped = np.zeros((len(self.ranks), size - 1)), slice(0, first)
        if k:
            whitened[:, k:] = axes.T / sqrt(dispersion) @ whitened[:, k:]
            singles[:, grouped], pairs[:, grouped, grouped], moments = self._of_levels(whitened)
            taken[grouped] = moments[:, :-1, -1]
        if has_priors:
            own, rows = slice(first, -1), np.sqrt(precision)[:, None] * axes[: len(precision)]
            rows[:, -1] += np.sqrt(precision) * objective.prior_rows[:, -1]
            loadings, pulls = rows[:, :c], fractions * rows[:, -1]
            left = np.eye(len(rows)) - loadings @ loadings.T
            singles[:, own], taken[own] = (fractions @ left.diagonal(), pulls @ rows[:, -1]), pulls @ rows[:, :-1]
            pairs[:, own, own], self.ranks[own] = (fractions @ left**2 @ fractions.T, pulls @ pulls.T), fractions.sum(1)
            if k:
                pairs[0, grouped, own] = np.vecdot(loadings @ moments[:, :c, :c], loadings) @ fractions.T
                pairs[0, own, grouped] = pairs[0, grouped, own].T
        pairs[1] -= taken @ taken.T
        singles[:, -1] = n + len(objective.stated) - c, total
        pairs[:, -1] = pairs[:, :, -1] = singles
        to_scales = objective.to_scales
        singles, pairs = singles @ to_scales.T, to_scales @ pairs @ to_scales.T
        self.df, self.information = singles[0], pairs[0] / 2
        self.gradient, self.hessian = (self.df - singles[1]) / 2, pairs[1] - self.information
        if has_priors and fractions.max(axis=0).min() < 1:  # the variance under summed precisions is not linear
            shares = to_scales[: len(marginal.names), own] @ fractions
            pulled = shares * (left.diagonal() - rows[:, -1] ** 2)
            self.hessian[: len(shares), : len(shares)] += pulled @ shares.T - np.diag(pulled.sum(axis=1))
        self.ranks[grouped] = objective.grouped_ranks
        self.ranks[-1] = n + self.ranks.sum()
        self.ranks = to_scales @ self.ranks

    @property
    def beta(self) -> Array:
        """The mode."""
        sums = self.objective.sums
        beta = sums.origin.copy()
        beta[sums.rest] += self._step
        if len(sums.own):
            beta[sums.own] = self._root @ self._modes
        return beta

    def _whitened(self) -> tuple[Array, float]:
        """Each level's rows [RΛ/σ, QᵀC] times the inverse root of their covariance I + RΛΛᵀRᵀ/σ²; and the sum of the
        logarithms of those determinants. Gram-Schmidt on [I, RΛ/σ] finds that root without forming the square.
        """
        sums = self.objective.sums
        k, size, count = sums.between.shape
        self._root, rows, determinants = np.zeros((k, k)), np.empty((k, 2 * k + size, count)), 1.0
        for term, span, effects, turn in self.objective.grouped:
            self._root[effects, effects] = (
                term.root(self.logs[span]) if turn is None else turn @ term.root(self.logs[span])
            )
        rows[:, :k], rows[:, 2 * k :] = self.objective.identity, sums.between
        np.matmul(self._root.T / sqrt(self.dispersion), sums.roots, out=rows[:, k : 2 * k])
        for step in range(k):
            row = rows[step]
            products = np.einsum("acm,cm->am", rows[step:, : 2 * k], row[: 2 * k])
            if step + 1 < k:
                rows[step + 1 :] -= (products[1:] / products[0])[:, None] * row
            row *= 1 / np.sqrt(products[0])
            determinants = determinants * products[0]
        return rows[:, k:], float(np.log(determinants).sum())

    def _of_levels(self, whitened: Array) -> tuple[Array, Array, Array]:
        """The grouping's part of the sums by prior and by pair, and each slope between the rest's whitened axes."""
        units, c = self.objective.units, self.objective.n_integrated
        (first, k, _), count = units.shape, whitened.shape[-1]
        products = np.einsum("bam,bcm->acm", whitened[:, :k], whitened)
        own, loadings, self._modes = products[:, :k], products[:, k:], products[:, -1]
        size, flat = loadings.shape[1], units.reshape(first, -1)
        across = over_levels(loadings[:, None], loadings).reshape(k * k, -1)
        moments = (flat @ across).reshape(first, size, size)
        inner = moments[:, :c, :c].reshape(first, -1)
        outer = np.empty((2, k, k, count))
        np.einsum("acm,bcm->abm", loadings[:, :c], loadings[:, :c], out=outer[0])
        outer[0] *= -2
        outer[0] += own
        np.multiply(self._modes[:, None], self._modes, out=outer[1])
        # The sum over the levels of tr(unit · own · other unit · outer).
        fourth = over_levels(outer.reshape(2, k * k, count), own.reshape(k * k, count)).reshape(2, k, k, k, k)
        pairs = flat @ fourth.swapaxes(2, 3).reshape(2, k * k, k * k) @ flat.T
        pairs[0] += inner @ inner.T
        traces = flat @ own.sum(axis=2).ravel() - inner[:, :: c + 1].sum(axis=1)
        return np.array([traces, moments[:, -1, -1]]), pairs, moments

    def _precisions(self) -> tuple[Array, Array]:
        """Of the rest that have a prior; and the share of it that each other entry has, and the stated prior."""
        objective, number = self.objective, 0
        parts = np.zeros((len(self.ranks) - len(objective.units) - 1, len(objective.stated)))
        for term, span, places in objective.others:
            for slope in term.slopes(self.logs[span]):
                parts[number, places], number = slope.diagonal, number + 1
        parts[-1] = objective.stated
        precision = parts.sum(axis=0)
        return precision, parts / precision
