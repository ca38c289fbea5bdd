"""The groups' levels while all the other coefficients are held: their modes, and how those follow the parameters."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial, reduce

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.rows import Rows
from maxpost.designs.sources import InMemory, Viewed
from maxpost.families.base import LinearPredictor
from maxpost.priors.grouped import GroupCovariance, symmetric_units
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.axes import turned
from maxpost.regression.hyper.scales import Scales
from maxpost.regression.model.posterior import Posterior
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.turns import Turn
from maxpost.regression.solve.descent import walk
from maxpost.regression.solve.solution import Solution
from maxpost.solvers.descent import StalledError

# Of a residual, where the factor is iterated.
_ACCURACY = 1e-7
_SMALL_CELLS = 100_000
# Effects whose axes have this condition number lose four digits of a curvature.
_SKEWED = 100.0


def level_columns(problem: Problem, terms: list[GroupCovariance]) -> IntArray:
    layout = problem.basis.coefficients
    is_level = np.zeros(layout.size, bool)
    for term in terms:
        is_level[term.places] = True
    return np.flatnonzero(layout.table(is_level, False).any(axis=0))


def predictor_of(problem: Problem, term: GroupCovariance) -> LinearPredictor:
    """The first in which it has effects."""
    return problem.family.predictors[
        int(problem.basis.coefficients.intercepts.searchsorted(term.places[0], "right")) - 1
    ]


def without_levels(problem: Problem, terms: list[GroupCovariance]) -> Problem:
    return problem.only(np.delete(np.arange(problem.basis.width), level_columns(problem, terms)))


class Levels:
    """The levels of these `terms`, in one family.

    Attributes:
        problem: With every coordinate frozen but the levels', which turn with their covariances.
        others: The problem without the levels' `columns`. Its coordinates are at `fixed` among all.
        predictors: Those that have levels.
        inner: The terms as `problem` has them. Effects that are far from orthogonal, such as an intercept and a slope
            on Unix times, are standardised in its rows once, so that no rounding changes with the scales.
    """

    def __init__(self, problem: Problem, terms: list[GroupCovariance], dispersion: float) -> None:
        self.terms, self.scales, self.dispersion = terms, Scales(terms), dispersion
        self.columns, self.others = level_columns(problem, terms), without_levels(problem, terms)
        layout = problem.basis.coefficients
        self.fixed = np.arange(layout.size)[self.others.basis.places]
        self._turns = {term.names: turn for term in terms if (turn := _standardising(problem, term))}
        self.inner = Scales([_within(term, self._turns.get(term.names)) for term in terms])
        source, recode = problem.source, partial(_turned_rows, list(self._turns.values()))
        if self._turns:
            source = InMemory(recode(source.rows)) if isinstance(source, InMemory) else Viewed(source, recode)
        self.problem = replace(problem, source=source, basis=replace(problem.basis, frozen=self.fixed))
        owners = layout.intercepts.searchsorted(layout.places(self.columns), "right") - 1
        self.predictors: list[int] = np.flatnonzero(np.bincount(owners)).tolist()

    @property
    def is_small(self) -> bool:
        """Whether a further pass takes no time to speak of."""
        return self.problem.totals.rows * (len(self.fixed) + 1) <= _SMALL_CELLS

    @property
    def is_one_grouping(self) -> bool:
        return len({term.group for term in self.terms}) == 1

    @property
    def is_one_effect(self) -> bool:
        """Whether each row has a single effect."""
        return len(self.scales.names) == len(self.predictors) == 1

    def n_classes(self, term: GroupCovariance) -> int:
        """In how many predictors each of its levels has effects."""
        return len(self.predictors) if self.problem.family.has_classes else 1

    def mode(self, coefficients: Array, logs: Array, start: Array, tolerance: float | None = None) -> Solution:
        """From the user's `start`, which is 0 but for the levels. The objective lacks the coefficients' prior."""
        self.problem = problem = turned(self.problem, self.inner, logs)
        penalty = Penalty.flat(problem.basis.size)
        for term, own in self.inner.by_term(logs):
            penalty = penalty.plus(term.places, term.prior(own))
        beta = problem.basis.from_user(start) if problem.basis.turns else start.copy()
        beta[self.fixed] = coefficients
        posterior = Posterior(problem, penalty, self.dispersion)
        tolerance = tolerance or problem.strategy.tolerance
        solution = walk(posterior, beta, posterior.observed_form, tolerance=tolerance)
        if solution.iterate.information.is_explicit and not solution.iterate.factor.least_pivot:
            raise StalledError("The levels have no distinct mode.")
        return solution

    def turns(self, solution: Solution) -> tuple[Turn, ...]:
        """From the coordinates of a mode to the user's effects."""
        found = {turn.columns.start: turn for turn in solution.problem.basis.turns}
        for columns, axes in self._turns.values():
            found[columns.start] = Turn(columns, axes @ found[columns.start].axes if columns.start in found else axes)
        return tuple(found.values())


def _standardising(problem: Problem, term: GroupCovariance) -> Turn | None:
    if term.order == 1 or np.linalg.cond(term.axes / np.linalg.norm(term.axes, axis=1, keepdims=True)) < _SKEWED:
        return None
    columns = level_columns(problem, [term])
    return Turn(slice(int(columns[0]), int(columns[-1]) + 1), term.axes / np.exp(np.log(term.axes.diagonal()).mean()))


def _within(term: GroupCovariance, turn: Turn | None) -> GroupCovariance:
    return term if turn is None else replace(term, axes=term.axes[0, 0] / turn.axes[0, 0] * np.eye(term.order))


def _turned_rows(turns: list[Turn], rows: Rows) -> Rows:
    return replace(rows, design=reduce(lambda design, turn: turn.design(design), turns, rows.design))


class Whitening:
    """The levels' coordinates are Λv, where v is standard normal under their prior.

    Vectors have all the coordinates along their last axis, and those returned are 0 but for the levels.
    """

    def __init__(self, levels: Levels, solution: Solution, logs: Array) -> None:
        basis, self._terms = solution.problem.basis, levels.terms
        self.tables = [term.places.reshape(term.order, -1) for term in levels.terms]
        self.roots = [term.root(own) for term, own in levels.inner.by_term(logs) if isinstance(term, GroupCovariance)]
        for table, root in zip(self.tables, self.roots, strict=True) if basis.turns else ():
            for column in root.T:
                values = np.zeros(basis.size)
                values[table[:, 0]] = column
                column[:] = basis.from_user(values)[table[:, 0]]
        self.inverses = [_inverse(root) for root in self.roots]

    @property
    def log_determinant(self) -> float:
        """Of Λ."""
        pairs = zip(self.tables, self.roots, strict=True)
        return float(sum(table.shape[1] * np.linalg.slogdet(root)[1] for table, root in pairs))

    def coloured(self, vectors: Array) -> Array:
        """Λ times each."""
        return self._times(self.roots, vectors)

    def whitened(self, vectors: Array) -> Array:
        """Λ⁻¹ times each."""
        return self._times(self.inverses, vectors)

    def pulled(self, gradients: Array) -> Array:
        """Λᵀ times each."""
        return self._times([root.T for root in self.roots], gradients)

    def pushed(self, gradients: Array) -> Array:
        """Λ⁻ᵀ times each."""
        return self._times([inverse.T for inverse in self.inverses], gradients)

    def shares(self, vectors: Array) -> Array:
        """For each scale, the slope of v's covariance in it times the vectors; shape (scales, ...)."""
        shares = np.zeros((sum(len(term.names) for term in self._terms), *vectors.shape))
        for share, (table, unit) in zip(shares, self._units(), strict=True):
            share[..., table] = unit @ vectors[..., table]
        return shares

    def _units(self) -> Iterator[tuple[IntArray, Array]]:
        return ((table, unit) for table in self.tables for unit in symmetric_units(len(table)))

    def _times(self, matrices: list[Array], vectors: Array) -> Array:
        product = np.zeros(vectors.shape)
        for table, matrix in zip(self.tables, matrices, strict=True):
            places = table[0] if len(table) == 1 else table
            own = vectors.take(places, axis=-1)
            product[..., places] = matrix[0, 0] * own if len(table) == 1 else matrix @ own
        return product


def _inverse(root: Array) -> Array:
    """Its columns may differ in size by many powers of ten."""
    sizes = np.linalg.norm(root, axis=0)
    return np.asarray(1 / root if len(root) == 1 else np.linalg.inv(root / sizes) / sizes[:, None])


class Motion:
    """How the `solution`, the levels' mode at these `logs`, changes with each parameter.

    Attributes:
        effects: The whitened levels.
        columns: Of the rows' curvature, for each coefficient; shape (coordinates, coefficients).
        directions: Of all the coordinates, shape (parameters, coordinates).
    """

    def __init__(self, levels: Levels, solution: Solution, logs: Array) -> None:
        self.solution, self.logs, self.axes = solution, logs, Whitening(levels, solution, logs)
        self.effects = self.axes.whitened(solution.beta)
        self.shares, fixed = self.axes.shares(self.effects), levels.fixed
        self.columns = solution.iterate.information.columns(fixed) / levels.dispersion
        pulls = np.vstack([-self.columns.T, self.axes.pushed(self.shares)])
        pulls[:, fixed] = 0
        self.directions = self.solve(pulls)
        self.directions[np.arange(len(fixed)), fixed] = 1

    def solve(self, gradients: Array) -> Array:
        return np.ascontiguousarray(self.solution.iterate.factor.solve(gradients.T, _ACCURACY).T)

    def covariance_times(self, vectors: Array) -> Array:
        """That of the whitened levels, given the rows and the coefficients."""
        solved = self.solve(self.axes.pushed(vectors.reshape(-1, vectors.shape[-1])))
        return self.axes.whitened(solved).reshape(vectors.shape)

    @cached_property
    def turns(self) -> Array:
        """How the gradient of the levels' prior, whitened, changes with each parameter."""
        turns = self.axes.whitened(self.directions)
        turns[self.columns.shape[1] :] -= self.shares
        return turns

    @cached_property
    def hessian(self) -> Array:
        """Of the objective at the mode."""
        count = self.columns.shape[1]
        hessian = np.empty((len(self.directions),) * 2)
        hessian[:, :count] = self.directions @ self.columns
        hessian[:count, count:] = hessian[count:, :count].T
        hessian[count:, count:] = -self.shares @ self.turns[count:].T
        return np.asarray(hessian + hessian.T) / 2
