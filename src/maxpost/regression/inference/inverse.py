"""The inverse of a fit's curvature, which is the model's covariance, from the coordinates to the user's terms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.parts import Coded, Sparse
from maxpost.designs.sources import InMemory
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.coefficients import Coefficients
from maxpost.regression.model.posterior import Iterate
from maxpost.regression.model.problem import Problem
from maxpost.solvers.addition import Matrix
from maxpost.solvers.dense import Cholesky
from maxpost.solvers.roots import Root, semidefinite_root

FEW_LEVELS = 64
"""A category with more columns than this is handled at the cost of its rows, and never column by column."""

MOST_SOLVES = 100
"""Without a direct factor each variance takes a solve, which costs about as much as a step of the fit."""

SOLVE_ACCURACY = 1e-9
"""The share of a residual that an iterative solve may leave."""

# The share of a variance that such a residual may still hold.
_MOST_UNSOLVED = 1e-10
# In multiplications: a few seconds.
_AFFORDABLE_KERNEL = 1e11
# A difference that leaves a smaller share of its terms has lost half its digits.
_LEAST_LEFT = 1e-8
_ROWS_AT_ONCE = 64
# The root of a working set is spread out over all the coefficients up to this many cells.
_MOST_SPREAD_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class Inverse:
    """Without a direct factor, it has only the covariances of a few of the user's coefficients with all the others."""

    iterate: Iterate

    @property
    def root(self) -> Root:
        """In the coordinates."""
        return self._parts[0]

    @property
    def solved(self) -> IntArray | None:
        """The places of those few; None for all."""
        return None if self.iterate.factor.is_direct else self._parts[1]

    @cached_property
    def _parts(self) -> tuple[Root, IntArray | None]:
        iterate, basis = self.iterate, self.problem.basis
        if iterate.factor.is_direct:
            return Root(*iterate.factor.inverse_parts()), None
        places = basis.coefficients.places(~thin_columns(self.problem), constants=True)
        reads_a_stream = iterate.factor.is_truncated and self.problem.source.costly
        rows = basis.rows(places[:0] if len(places) > MOST_SOLVES or reads_a_stream else places)
        columns = checked_solves(iterate, rows)
        kept = np.flatnonzero((variances := np.vecdot(rows, columns)) > 0)
        rows, columns = (each[kept] / np.sqrt(variances[kept, None]) for each in (rows, columns))
        return Root((np.linalg.pinv(semidefinite_root(rows @ columns.T)) @ columns).T), places[kept]

    @property
    def problem(self) -> Problem:
        return self.iterate.posterior.problem

    @cached_property
    def user_root(self) -> Root:
        return in_user_terms(self.root, self.problem.basis)

    @cached_property
    def sd(self) -> Array:
        return self.known(self.user_root.sd())

    def known(self, values: Array) -> Array:
        """With NaN for the user's coefficients that were not solved for."""
        return values if self.solved is None else np.where(np.isin(np.arange(len(values)), self.solved), values, np.nan)


def checked_solves(iterate: Iterate, rows: Array) -> Array:
    """The inverse curvature times each row, by an iterative factor; NaN where a second solve shows it to be rough."""
    found, free = np.full(rows.shape, np.nan), True if iterate.active is None else iterate.active
    for place, row in enumerate(rows):
        solved = iterate.factor.solve(row, SOLVE_ACCURACY)
        residual = (row - iterate.curvature.product(solved)) * free
        correction = iterate.factor.solve(residual, 0.01)
        if abs(residual @ correction) <= _MOST_UNSOLVED * (row @ solved):
            found[place] = solved + correction
    return found


def sd_by_kernel(iterate: Iterate) -> Array | None:
    """Of all the user's coefficients, under a normal prior on far more columns than rows; None for any other fit.

    By Woodbury's identity, the rows take from each prior variance what their kernel's inverse says.
    """
    problem, addition, penalty = iterate.posterior.problem, iterate.addition, iterate.posterior.penalty
    basis, source = problem.basis, problem.source
    if not isinstance(source, InMemory) or problem.family.shape or source.n_rows**2 * basis.size > _AFFORDABLE_KERNEL:
        return None
    if problem.family.couples_rows:
        return None
    if addition is None or addition.ties or not penalty.is_normal or basis.corrections is not None:
        return None
    is_flat = (addition.diagonal == 0) & (True if basis.free is None else basis.free)
    if is_flat.sum() > MOST_SOLVES:
        return None
    batch, flat = Batch.of(source.rows, problem.family, basis), np.flatnonzero(is_flat)
    sizes = np.sqrt(batch.responses.weighted(batch.terms(iterate.beta).expected) / iterate.posterior.dispersion)
    prior = np.divide(1, addition.diagonal, out=np.zeros(basis.size), where=addition.diagonal > 0)
    kernel = Cholesky(sizes[:, None] * batch.block.kernel(prior) * sizes + np.eye(len(sizes)))
    if kernel.least_pivot < _LEAST_LEFT:
        return None
    # The flat columns are fitted first, and the directions of the rows that they use tell of no other column.
    whitener = kernel.inverse_root().T * sizes
    axes, upper = np.linalg.qr(whitener @ batch.block.select(flat).to_dense())
    whitener -= axes @ (axes.T @ whitener)
    chunks = np.array_split(whitener, len(whitener) // _ROWS_AT_ONCE + 1)
    left = 1 - prior * sum(np.square(batch.block.rmatvec(rows)).sum(axis=0) for rows in chunks)
    variances = np.where(left > _LEAST_LEFT, prior * left, np.nan)
    variances[flat] = np.square(np.linalg.inv(upper)).sum(axis=1)
    variances[basis.mixed] = np.vecdot(rows := basis.rows(basis.mixed), checked_solves(iterate, rows))
    return np.sqrt(variances)


def thin_columns(problem: Problem) -> BoolArray:
    """Those of the categories with many levels, and of wide sparse matrices. Each is 0 in nearly every row."""
    skeleton, thin = problem.glimpse.skeleton, np.zeros(problem.basis.width, bool)
    for span, part in zip(skeleton.spans, skeleton.parts, strict=True):
        thin[span] = part.n_columns > FEW_LEVELS and isinstance(part, Coded | Sparse)
    return thin


def in_user_terms(root: Root, basis: Basis) -> Root:
    """From the root of a covariance of the coordinates."""
    is_plain = basis.columns is None and basis.returned_centre is None and basis.corrections is None
    if is_plain and not len(basis.sum_to_zero) and not basis.turns:
        return root
    if not root.is_dense:
        return root.mapped(_user_map(basis))
    if basis.coefficients.size * root.n_sources <= max(_MOST_SPREAD_CELLS, 2 * root.core.size):
        return Root(basis.to_user(root.core.T).T)
    return Root(root.core, _user_map(basis))


def centred(root: Root, layout: Coefficients, columns: BoolArray) -> Root:
    """Of softmax coefficients less their mean over the classes, for these columns."""
    count = layout.n_predictors
    if root.is_dense:
        by_class = root.core.reshape(count, layout.width, root.n_sources)
        return Root((by_class - columns[:, None] * by_class.mean(axis=0)).reshape(root.core.shape))
    return root.mapped(_centring(count, columns))


def _centring(count: int, columns: BoolArray) -> Matrix:
    from scipy.sparse import diags_array, eye_array, kron

    means = kron(np.full((count, count), 1 / count), diags_array(columns.astype(float)).tocsr(), format="csr")
    return (eye_array(count * len(columns)) - means).tocsr()


def _user_map(basis: Basis) -> Matrix:
    """`Basis.to_user` as a CSR array."""
    from scipy.sparse import block_diag, csr_array, eye_array

    layout, identity = basis.coefficients, eye_array(basis.width, format="csr")
    columns = identity
    if basis.corrections is not None:
        columns = identity + csr_array(basis.corrections) @ identity[basis.replaced]
    if basis.returned_centre is not None:
        columns = columns - identity[:, :1] @ (csr_array(basis.returned_centre[None]) @ columns)
    for turn in basis.turns:
        columns = turn.to_sparse(basis.width) @ columns
    blocks = [columns if own is None else columns[own][:, own] for own in layout.columns]
    whole = block_diag([*blocks, eye_array(layout.constants)], format="csr")
    if layout.has_cuts:
        moves = np.r_[0, layout.regressed.stop : layout.size]
        whole = whole - csr_array((np.ones(len(moves)), (moves, 0 * moves)), whole.shape) @ whole
    if len(basis.sum_to_zero):
        whole = _centring(layout.n_predictors, np.isin(np.arange(basis.width), basis.sum_to_zero)) @ whole
    return whole if basis.columns is None else whole[:, basis.places]
