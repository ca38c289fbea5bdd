"""What things cost for a problem's shape: each curvature, how long a block, and whether to keep blocks.

Times are nanoseconds on one core. `python -m benchmarks.cliffs` shows whether the choices made from them are smooth.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from maxpost.designs.design import Design
from maxpost.designs.parts import Coded, Dense, Sparse, is_dense
from maxpost.designs.piecewise import Piecewise
from maxpost.designs.rows import Rows
from maxpost.designs.sources import BLOCK_BYTES, Blocks, InMemory, Source
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.families import RowFamily
from maxpost.formula.encoder import GroupedTerm
from maxpost.regression.model.basis import Basis
from maxpost.regression.model.blocked import Partition
from maxpost.solvers.factors.cholesky import MOST_DENSE, USUAL_PRODUCTS
from maxpost.solvers.factors.sparse import BLAS_NS, VECTOR_NS, cholesky_ns

SMALL_CELLS = 200_000
"""In rows times coefficients: up to this, a fit's time is in its calls, and more passes cost next to nothing."""
MANY_LEVELS = 400
"""Up to this many coefficients, a dense curvature costs less than the calls that any other takes."""

# With fewer columns than this, a further part is cheaper in the dense border than as a sparse matrix.
_FEW_COLUMNS = 30
# A sparse part's Gram matrix stays sparse only if its rows have few entries.
_FEW_ENTRIES = 10
# A multiplication in a Gram matrix with categories or sparse columns, which waits on memory.
_SCATTERED_NS = 1.5
# Where the likelihood couples the rows, a cell of such columns costs this, even if it is 0.
_COUPLED_NS = 15.0
# A whole logistic fit by conjugate gradients, for each stored entry. Measured: 70 among words, and 30 to 110 in dense
# columns, where it is the more the fewer rows a column has.
_PRODUCTS_NS = {False: 75.0, True: 40.0}
# A logistic fit in the dual form, for each cube of its rows: eight curvatures, and the kernel's own factor.
_DUAL_NS = 0.2
# Sorting an entry into a sparse matrix; and the calls for one pair of sparse parts.
_SORTED_NS, _PAIR_NS = 30.0, 3e5
# More further categories than this are taken to cross, as the fields of a one-hot matrix do, and not to be nested.
_MOST_NESTED = 4
# How many numbers a blocked curvature may hold, if the design itself has fewer.
_MOST_CELLS = 5e7
_KEPT_BYTES = 2**24
# A smooth's dense columns cost more to make than a curvature does, and a search takes dozens of passes.
_KEPT_SMOOTH_BYTES = 2**28
# Each block turns the sums in the cells of each pair of smooths into a Gram matrix, which costs as much as 20,000 rows.
_ROWS_AMONG_CELLS = 60_000


@dataclass(frozen=True, eq=False)
class Costs:
    source: Source
    family: RowFamily
    basis: Basis
    rows: int
    skeleton: Design
    row_bytes: float
    groups: tuple[GroupedTerm, ...] = ()

    @property
    def is_all_dense(self) -> bool:
        return all(map(is_dense, self.skeleton.parts))

    @property
    def is_small(self) -> bool:
        return self.rows * self.basis.size <= SMALL_CELLS and not self.source.costly

    @cached_property
    def partition(self) -> Partition | None:
        """The columns in use that a blocked curvature would hold as levels; None if there are none."""
        if self.family.couples_rows:  # every level is compared with every other
            return None
        basis, layout = self.basis, self.basis.coordinates
        skeleton = self.skeleton if basis.columns is None else self.skeleton.select(basis.columns)
        parts = sorted(zip(skeleton.spans, skeleton.parts, strict=True), key=lambda each: -each[1].n_columns)
        has = layout.table(np.ones(layout.size, bool), False)
        replaced = (
            np.flatnonzero(np.isin(basis.columns, basis.replaced)) if basis.columns is not None else basis.replaced
        )
        candidates = [*self._with_several_effects(), *((span, 1) for span, part in parts if isinstance(part, Coded))]
        whole = (each for each in candidates if (has[:, each[0]] == has[:, each[0]][:, :1]).all())
        grouping, order = max(whole, key=lambda each: each[0].stop - each[0].start, default=(slice(0, 0), 1))
        kinds = Coded | Sparse if self._sparse_entries <= _FEW_ENTRIES else Coded
        further = [span for span, part in parts if isinstance(part, kinds) and part.n_columns >= _FEW_COLUMNS]
        if not further and not grouping.stop:
            return None
        further = [span for span in further if not grouping.start <= span.start < grouping.stop]
        return Partition(grouping, tuple(further), tuple(replaced.tolist()), order)

    def _with_several_effects(self) -> Iterator[tuple[slice, int]]:
        """The groupings whose columns are all in use as they are: where those lie, and how many each level has."""
        basis = self.basis
        for group in self.groups:
            ends = group.columns.start, group.columns.stop
            start, stop = ends if basis.columns is None else basis.columns.searchsorted(ends).tolist()
            is_whole = stop - start == len(group.columns) and not any(
                each in group.columns for each in basis.replaced.tolist()
            )
            if is_whole and len(group.effects) > 1:
                yield slice(start, stop), len(group.effects)

    @property
    def is_tangled(self) -> bool:
        """Whether so many wide categories cross that no elimination would leave a dense factor few enough levels."""
        if self.partition is None:
            return False
        further = self.partition.columns(self.basis.n_columns)[0][1:]
        is_many = len(self.basis.coordinates.columns) * sum(map(len, further)) > MOST_DENSE
        return is_many and len(further) + self._sparse_entries > _MOST_NESTED

    @property
    def dense_ns(self) -> float:
        """To sum and factor a dense curvature; infinite if it is too large."""
        return self.gram_ns + cholesky_ns(self.basis.size) if self.basis.size <= MAX_DENSE_PARAMETERS else np.inf

    @cached_property
    def blocked_ns(self) -> float:
        """To sum and factor a blocked curvature; infinite if there is none, or it is too large."""
        if self.partition is None:
            return np.inf
        (grouping, *further), others = self.partition.columns(self.basis.n_columns)
        k, parts = len(self.basis.coordinates.columns), 1 + len(further)
        groups, levels, few = len(grouping), k * sum(map(len, further)), k * len(others)
        links = k**2 * min(self.rows * (parts + self._sparse_entries) ** 2 / 4, (groups + levels) * levels)
        cells = groups * k**2 + (groups * k + levels) * few + links
        if few > MAX_DENSE_PARAMETERS or cells > max(_MOST_CELLS, 2 * self.rows * self._entries):
            return np.inf
        summing = self.gram_ns + k * (k + 1) / 2 * parts**2 * _PAIR_NS + _SORTED_NS * links + 3 * VECTOR_NS * cells
        eliminating = VECTOR_NS * groups * k**3 + BLAS_NS * groups * k * few**2 / 2
        return (
            summing
            + eliminating
            + min(cholesky_ns(levels + few), cholesky_ns(few) + USUAL_PRODUCTS * VECTOR_NS * links)
        )

    @property
    def products_ns(self) -> float:
        """Of a whole fit by conjugate gradients."""
        entries = self.rows * self._entries * np.sqrt(len(self.basis.coordinates.columns))
        return float(_PRODUCTS_NS[self.is_all_dense] * entries)

    @property
    def dual_ns(self) -> float:
        """Of a whole fit in the dual form."""
        return self.rows**2 * (BLAS_NS * self._entries / 2 + _DUAL_NS * self.rows)

    @property
    def gram_ns(self) -> float:
        multiplications = self.rows * (self._entries * len(self.basis.coordinates.columns)) ** 2 / 2
        if self.family.couples_rows and not self.is_all_dense:
            return _COUPLED_NS * self.rows * self.basis.n_columns
        return multiplications * (BLAS_NS if self.is_all_dense else _SCATTERED_NS)

    @property
    def _entries(self) -> float:
        return min(self.row_bytes / 8, self.basis.n_columns)

    @property
    def _sparse_entries(self) -> float:
        others = sum(part.row_bytes for part in self.skeleton.parts if not isinstance(part, Sparse))
        return (self.row_bytes - others) / 12

    def blocks(self) -> Blocks[Rows]:
        """Each block makes a whole Gram matrix, which must not cost more to add up than to compute."""
        basis, least_rows = self.basis, 1
        if MANY_LEVELS < basis.n_columns <= MAX_DENSE_PARAMETERS:
            least_rows = min(basis.n_columns, 1000)
        levels = sorted(part.n_columns for part in self.skeleton.parts if isinstance(part, Coded))
        if levels:  # each block makes a sum for every level and dense column
            least_rows = max(least_rows, min(4 * levels[-1], self.rows // 2))
        if len(levels) > 1:
            # Each category is several short calls a block, between which the threads wait for the GIL.
            wanted = max(levels[-1] * levels[-2] // 4, 2 * BLOCK_BYTES // int(self.row_bytes + 64))
            least_rows = max(least_rows, min(wanted, max(self.rows // 2, 20_000), 200_000))
        if any(isinstance(part, Piecewise) and part.compiled for part in self.skeleton.parts):
            least_rows = max(least_rows, min(_ROWS_AMONG_CELLS, self.rows // 2))
        if basis.columns is not None and basis.corrections is None and self.is_all_dense:
            least_rows = max(least_rows, min(BLOCK_BYTES // (8 * basis.n_columns + 64), self.rows // 2))
        if least_rows > 1 and isinstance(self.source, InMemory):
            return self.source.coarse_blocks(least_rows)
        return self.source.blocks()

    @property
    def keeps_blocks(self) -> bool:
        """Gathering columns costs as much as a product, so the result is kept where it is small."""
        return self._copied_bytes() <= self._bytes_to_spare()

    @property
    def keeps_curvatures(self) -> bool:
        """With very many classes they would take far more memory than the data."""
        return 8 * self.rows * len(self.family.predictors) <= max(8 * _KEPT_BYTES, self.row_bytes * self.rows)

    def _copied_bytes(self) -> float:
        """Roughly what the prepared blocks hold of dense columns and classes, beside views of the user's data."""
        basis = self.basis
        dense = [part for part in self.skeleton.parts if is_dense(part)]
        is_view = len(dense) == 1 and isinstance(dense[0], Dense) and dense[0].values.dtype == np.float64
        is_view &= basis.columns is None
        is_view &= basis.corrections is None and (basis.centre is None or basis.remoteness is not None)
        columns = (
            0
            if is_view and self.rows == self.source.n_rows
            else min(sum(part.n_columns for part in dense), basis.n_columns)
        )
        return 8 * self.rows * (columns + sum(self.family.shape))

    def _bytes_to_spare(self) -> float:
        stored = self.row_bytes * self.rows
        if self.basis.columns is not None:
            return max(2 * _KEPT_BYTES, stored / 5)
        if any(isinstance(part, Piecewise) for part in self.skeleton.parts):
            return _KEPT_SMOOTH_BYTES
        return stored / 8 if self.is_all_dense else _KEPT_BYTES
