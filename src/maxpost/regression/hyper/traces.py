"""What the marginal likelihood needs of the inverse curvature A⁻¹: exactly, or from fixed probes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import compress

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.priors.learned import LearnedTerm
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.scales import Scales
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.model.problem import Problem
from maxpost.solvers.addition import Addition
from maxpost.solvers.factors import Factor
from maxpost.solvers.factors.cholesky import BlockedFactor
from maxpost.solvers.factors.probed import ProbedInverse
from maxpost.solvers.level_tie import LevelTie

# A longer probe averages out more of its own noise.
_PROBES, _PROBED_ENTRIES = (2, 8), 100_000
# Of a residual. What is estimated from a solve has the square of that error, or is a small part of the gradient.
_ACCURACY = 1e-4
# Each takes a solve.
_MOST_DENSE_COLUMNS = 60
# For a determinant or the levels' errors.
_REPORTED_PROBES = 48


def slopes_in(basis: Basis, terms: Sequence[tuple[LearnedTerm, Array]]) -> list[Addition]:
    """Of the terms with their logs, in the coordinates."""
    size = basis.coefficients.size
    return [basis.curvature(slope.among(term.places, size)) for term, logs in terms for slope in term.slopes(logs)]


def factor_among(iterate: Iterate, chosen: BoolArray | None) -> tuple[Factor, int]:
    """Of the curvature among some of the user's coefficients, or all; and how many those are."""
    basis = iterate.posterior.problem.basis
    if chosen is None:
        return iterate.factor, basis.n_free
    free = chosen[basis.places] & (True if basis.free is None else basis.free)
    return iterate.curvature.factor(free), int(free.sum())


def spent_by_others(iterate: Iterate, scales: Scales, logs: Array, integrated: BoolArray) -> Array:
    """How far each effective number falls once the other coefficients are integrated out too. Among so many levels
    that there is no direct factor, it does not matter.
    """
    basis, spent = iterate.posterior.problem.basis, np.zeros(len(logs))
    if iterate.factor.is_direct:
        factor, count = factor_among(iterate, integrated)
        # The evidence for a term that is not among them has all the coefficients integrated out already.
        is_short = np.array([integrated[term.places].any() for term in scales.terms for _ in term.names])
        for own, slope in enumerate(slopes_in(basis, scales.by_term(logs))):
            spent[own] = (
                is_short[own] and scales.is_variance[own] and max(iterate.factor.trace(slope) - factor.trace(slope), 0)
            )
        free = basis.n_free if iterate.active is None else int(iterate.active.sum())
        spent[len(scales.names) :] = max(free - count - spent.sum(), 0)
    return spent


def probed_inverse(iterate: Iterate, factor: Factor, count: int = _REPORTED_PROBES) -> ProbedInverse:
    """For a model that `LevelTraces` suit."""
    problem, partition = iterate.posterior.problem, iterate.form and iterate.form.partition
    assert isinstance(factor, BlockedFactor)
    assert partition
    return ProbedInverse(factor, _signs(problem, count), partition.columns(problem.basis.n_columns)[0][1:])


class Traces(ABC):
    """`terms` come with their logs. The `stated` prior's curvature and their `slopes` are in the coordinates.

    `factor` is that of A, among the coefficients that are integrated out.
    """

    variances: Array | None = None
    """Of the effective numbers, where they are estimates whose error is known."""

    def __init__(
        self, iterate: Iterate, factor: Factor, terms: Sequence[tuple[LearnedTerm, Array]], stated: Addition
    ) -> None:
        self._iterate, self._problem, self._terms, self._stated = iterate, iterate.posterior.problem, terms, stated
        self._factor, self.slopes = factor, slopes_in(self._problem.basis, terms)
        self._learned = list(compress(self.slopes, np.concatenate([term.is_variance for term, _ in terms])))

    @abstractmethod
    def of(self, addition: Addition) -> float:
        """tr(A⁻¹ · addition)."""

    @abstractmethod
    def effective_numbers(self, ranks: Array) -> Array:
        """Each slope's rank less its trace."""

    @abstractmethod
    def curvature_slope(self) -> Array:
        """The gradient of tr(A⁻¹ · information) in the coordinates, with A held."""

    def solve(self, vectors: Array) -> Array:
        return self._factor.solve(vectors, _ACCURACY)

    def placed(self, term: LearnedTerm, own: Array) -> Array:
        """Coordinates that give a term's coefficients these values."""
        basis = self._problem.basis
        values, is_own = np.zeros(basis.coefficients.size), np.zeros(basis.coefficients.size, bool)
        values[term.places], is_own[term.places] = own, True
        return basis.from_user(values) * is_own[basis.places]

    def information(self, vectors: Array) -> Array:
        """uᵀ(Q − QA⁻¹Q)v between these columns: what the data say of them, given all the other coefficients.

        Each is split into the part e that a fit recovers and the rest d. Then it is eᵀQe + dᵀ(A − Q)d, in which
        nothing cancels, however strong or weak Q is, and a solve's error counts only by its square.
        """
        products = self._columns(self._by_the_rest, vectors)
        recovered = self.solve(products)
        rest = vectors - recovered
        gram = recovered.T @ self._columns(self._by_learned, recovered) + rest.T @ self._columns(
            self._by_the_rest, rest
        )
        return (gram + gram.T) / 2

    def _by_learned(self, vector: Array) -> Array:
        return np.asarray(sum(slope.product(vector) for slope in self._learned))

    def _by_the_rest(self, vector: Array) -> Array:
        product = self._iterate.information.product(vector) / self._iterate.posterior.dispersion
        return product + self._stated.product(vector)

    @staticmethod
    def _columns(product: Callable[[Array], Array], vectors: Array) -> Array:
        return np.array([product(vector) for vector in np.ascontiguousarray(vectors.T)]).T


class ExactTraces(Traces):
    def of(self, addition: Addition) -> float:
        return self._factor.trace(addition)

    def effective_numbers(self, ranks: Array) -> Array:
        return ranks - [self.of(slope) for slope in self.slopes]

    def curvature_slope(self) -> Array:
        return self._problem.batches.total(partial(_exact_slope, self._iterate.beta, self._factor))[0]


class LevelTraces(ExactTraces):
    """For a linear normal model with crossed levels: exact but for a remainder, which so many probes estimate."""

    def __init__(
        self, iterate: Iterate, factor: Factor, terms: Sequence[tuple[LearnedTerm, Array]], stated: Addition, count: int
    ) -> None:
        super().__init__(iterate, factor, terms, stated)
        self._inverse = probed_inverse(iterate, factor, count)

    @staticmethod
    def suit(problem: Problem, penalty: Penalty) -> bool:
        partition = problem.strategy.exact_form(penalty).partition
        if not problem.family.is_quadratic or partition is None or not partition.further or penalty.has_kinks:
            return False
        others, ties = partition.columns(problem.basis.width)[1], penalty.typical_curvature.ties
        are_apart = all(isinstance(tie, LevelTie) or np.isin(tie.places, others).all() for tie in ties)
        return are_apart and len(others) <= _MOST_DENSE_COLUMNS and problem.basis.corrections is None

    def of(self, addition: Addition) -> float:
        return 0.0 if addition.is_zero else float(self._inverse.traces(addition).mean())

    def effective_numbers(self, ranks: Array) -> Array:
        traces = np.array([self._inverse.traces(slope) for slope in self.slopes])
        self.variances = traces.var(axis=1, ddof=1) / traces.shape[1]
        return np.asarray(ranks - traces.mean(axis=1))


class ProbedTraces(Traces):
    """Hutchinson's estimates. The probes' signs are dealt by a rank that no order of rows or columns changes."""

    def of(self, addition: Addition) -> float:
        if addition.is_zero:
            return 0.0
        probes, solved = self._solved
        return float(np.vdot(probes, self._columns(addition.product, solved)) / probes.shape[1])

    def effective_numbers(self, ranks: Array) -> Array:
        """What the data say of draws from each term's prior, which errs by a share of itself even where it is tiny."""
        numbers = []
        for term, logs in self._terms:
            draws, count = term.draws(logs, self._signs[term.places]).T, len(term.names)
            vectors = [*draws, *(share for draw in draws if count > 1 for share in term.shares(logs, draw))]
            gram = self.information(np.array([self.placed(term, each) for each in vectors]).T)
            across = gram[: len(draws), -count * len(draws) :].reshape(len(draws), len(draws), count)
            numbers.append(across.trace() / len(draws))
        return np.concatenate(numbers)

    def curvature_slope(self) -> Array:
        probes, solved = self._solved
        return self._problem.batches.total(partial(_probed_slope, self._iterate.beta, probes.T, solved.T))[0]

    @cached_property
    def _signs(self) -> Array:
        """For each of the user's coefficients."""
        size = self._problem.basis.coefficients.size
        return _signs(self._problem, int(np.clip(_PROBED_ENTRIES // size, *_PROBES)))

    @cached_property
    def _solved(self) -> tuple[Array, Array]:
        """Columns a and w, where the mean of a·wᵀ is A⁻¹."""
        sizes, signs = (
            np.sqrt(np.abs(self._iterate.curvature.diagonal))[:, None],
            self._signs[self._problem.basis.places],
        )
        return np.divide(signs, sizes, out=np.zeros_like(signs), where=sizes > 0), self.solve(signs * sizes)


def _signs(problem: Problem, count: int) -> Array:
    """A column for each probe, and a row for each of the user's coefficients."""
    ranks = problem.only(None).signed_ranks
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(ranks), count))
    return np.asarray(signs[np.abs(ranks) - 1] * np.sign(ranks)[:, None])


@np.errstate(all="ignore")
def _exact_slope(beta: Array, factor: Factor, batch: Batch) -> tuple[Array]:
    if batch.family.couples_rows:
        return (batch.trace_slope(beta, factor.inverse_root()),)
    return _slope(beta, batch.covariances(factor), batch)


@np.errstate(all="ignore")
def _probed_slope(beta: Array, probes: Array, solved: Array, batch: Batch) -> tuple[Array]:
    if batch.family.couples_rows:  # a product is a difference of squares
        plus, minus = (batch.trace_slope(beta, (probes + sign * solved).T) for sign in (1, -1))
        return ((plus - minus) / (4 * len(probes)),)
    products = np.einsum("pkn,pln->kln", batch.changes(probes), batch.changes(solved)) / len(probes)
    return _slope(beta, (products + products.swapaxes(0, 1)) / 2, batch)


def _slope(beta: Array, covariances: Array, batch: Batch) -> tuple[Array]:
    return (batch.gradient(batch.family.curvature_slope(batch.responses.y, batch.predictor(beta), covariances)),)
