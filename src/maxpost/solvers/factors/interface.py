"""What every curvature and every factor can do."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.solvers.addition import Addition, Matrix, RootTie
from maxpost.solvers.dependence import residuals
from maxpost.solvers.level_tie import LevelTie

CELLS_AT_ONCE = 2**21
"""How large a working array may be, where the work can be done in parts."""

# A longer vector averages out more of each probe's noise.
_MOST_PROBES, _PROBED_ENTRIES = 24, 400_000
_PROBE_ACCURACY, _COLUMN_ACCURACY = 1e-2, 1e-10
# Above this pivot no column is worth a search for dependence.
_DEPENDENT_PIVOT = 1e-10


class Factor(ABC):
    """The inverse of a curvature H on its free parameters. Vectors have full length, with 0 at the others."""

    is_truncated: ClassVar[bool] = False
    """Whether a solve is rough unless it is given an accuracy. Such a factor holds the rows."""

    size: int

    @property
    def is_direct(self) -> bool:
        """Whether the determinant and all of the inverse are at hand. Otherwise each column takes a solve."""
        return True

    @property
    @abstractmethod
    def least_pivot(self) -> float:
        """As in `Cholesky`. At 0 the matrix was singular or indefinite, and has been damped."""

    @abstractmethod
    def least_eigenvalue(self) -> float:
        """Of H scaled to a unit diagonal; 0 where it was damped, or is not known."""

    def is_sound(self, least: float) -> bool:
        """Whether a solve's error is small, if that takes an eigenvalue of `least` in a matrix that was summed."""
        return self.least_eigenvalue() >= least

    @abstractmethod
    def solve(self, vectors: Array, accuracy: float | None = None) -> Array:
        """H⁻¹ times a vector, or the columns of a matrix. `accuracy` is the share of a residual that may remain."""

    @abstractmethod
    def log_determinant(self) -> float:
        """NaN unless `is_direct`."""

    @abstractmethod
    def draw(self, normals: Array) -> Array:
        """Columns of covariance H⁻¹, from standard normal ones of shape (size, draws)."""

    def inverse_root(self) -> Array:
        """A dense L with LLᵀ = H⁻¹."""
        return self.draw(np.eye(self.size))

    def inverse_parts(self) -> tuple[Array, Any, Any]:
        """If `is_direct`: a dense R, and CSR arrays Z and A, with H⁻¹ = ZR(ZR)ᵀ + AAᵀ. A dense factor has only R.

        Z is the identity on the parameters that are left at the end, and A is triangular in the order of elimination.
        """
        return self.inverse_root(), None, None

    def inverse_columns(self, places: IntArray) -> Array:
        units = np.zeros((self.size, len(places)))
        units[places, np.arange(len(places))] = 1
        return self.solve(units, _COLUMN_ACCURACY)

    def inverse_entries(self, rows: IntArray, columns: IntArray) -> Array:
        """H⁻¹[rows, columns], for two vectors of places. It is quick where H itself is not 0."""
        distinct, which = np.unique(columns, return_inverse=True)
        entries, at_once = np.empty(len(rows)), CELLS_AT_ONCE // max(self.size, 1) + 1
        for start in range(0, len(distinct), at_once):
            chosen = np.flatnonzero((start <= which) & (which < start + at_once))
            solved = self.inverse_columns(distinct[start : start + at_once])
            entries[chosen] = solved[rows[chosen], which[chosen] - start]
        return entries

    def dense_inverse(self) -> Array | None:
        """H⁻¹, if the factor is as large itself. It is not to be written to."""
        return None

    def inverse_blocks(self, places: IntArray) -> Array:
        """H⁻¹ among each row of `places`: shape (groups, k, k) from (groups, k)."""
        rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None, :])
        return self.inverse_entries(rows.ravel(), columns.ravel()).reshape(rows.shape)

    def inverse_diagonal(self, ranks: IntArray | None = None) -> Array:
        """Unless `is_direct`, Hutchinson's estimate from fixed probes: noisy in each entry, good in a sum of many.

        Signed `ranks` from 1 deal the probes' entries to the parameters, so that their order changes nothing.
        """
        if self.is_direct:
            return self._inverse_diagonal.copy()
        probes, sizes = min(max(_PROBED_ENTRIES // self.size, 3), _MOST_PROBES), self._sizes()
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (probes, self.size))
        if ranks is not None:
            signs = signs[:, np.abs(ranks) - 1] * np.sign(ranks)
        total = np.vecdot(signs.T, self.solve((signs * sizes).T, _PROBE_ACCURACY))
        diagonal: Array = total / probes / np.where(sizes > 0, sizes, 1)
        return diagonal

    def variances(self, rows: Array) -> Array:
        """xᵀH⁻¹x for each of a few dense rows. A design's rows go to `row_covariances`."""
        variances: Array = np.vecdot(rows, self.solve(rows.T, _COLUMN_ACCURACY).T)
        return variances

    def trace(self, addition: Addition, ranks: IntArray | None = None) -> float:
        """Of H⁻¹ times an addition. `ranks` are as for `inverse_diagonal`."""
        total = float(addition.diagonal @ self.inverse_diagonal(ranks)) if addition.diagonal.any() else 0.0
        for tie in addition.ties:
            if isinstance(tie, RootTie):  # its rows keep the digits that its matrix would lose
                rows = np.zeros((len(tie.rows), self.size))
                rows[:, tie.places] = tie.rows
                total += float(tie.weights @ self.variances(rows))
            elif isinstance(tie, LevelTie):
                total += float(np.vdot(tie.whitener @ self._summed_blocks(tie.table), tie.core @ tie.whitener))
            else:
                from scipy.sparse import coo_array

                entries = coo_array(tie.matrix)
                total += float(entries.data @ self.inverse_entries(tie.places[entries.row], tie.places[entries.col]))
        return total

    def _summed_blocks(self, table: IntArray) -> Array:
        """Each entry of a covariance asks for the same."""
        known: dict[bytes, Array] = vars(self).setdefault("_sums", {})
        if (key := table.tobytes()) not in known:
            known[key] = self.inverse_blocks(table.T).sum(axis=0)
        return known[key]

    @cached_property
    def _inverse_diagonal(self) -> Array:
        return self.inverse_entries(np.arange(self.size), np.arange(self.size))

    def _sizes(self) -> Array:
        """The root of H's diagonal, by which probes lose their units."""
        return np.ones(self.size)


class Curvature(ABC):
    """A symmetric matrix H."""

    is_explicit: ClassVar[bool] = True
    """Whether its entries are held. Otherwise each product is a pass over the rows."""
    is_root: ClassVar[bool] = False
    """Whether it is held as a root, which no other form can better."""

    @property
    @abstractmethod
    def diagonal(self) -> Array: ...

    @abstractmethod
    def product(self, vector: Array) -> Array: ...

    @abstractmethod
    def plus(self, scale: float, addition: Addition | None) -> "Curvature":
        """`scale` times this, plus an addition."""

    @abstractmethod
    def factor(self, free: BoolArray | None = None) -> Factor: ...

    def sharpened(self, corner: "tuple[IntArray, Curvature] | None", accuracy: float) -> "Curvature":
        """With solves to this accuracy, helped by the curvature among some parameters, if they are truncated."""
        return self

    def weak_directions(self, free: BoolArray) -> tuple[IntArray, Matrix]:
        """The free parameters whose columns others explain as far as a Gram matrix can tell, and for each the
        combination that is left of it, as the columns of an array.
        """
        found = residuals(self.to_dense(), ~free)
        places = np.flatnonzero(found.doubtful | found.vanishing)
        return places, found.vectors[:, places]

    def independent(self, free: BoolArray) -> BoolArray:
        """The free parameters, without those whose columns are seen to depend on the others'."""
        if self.factor(free).least_pivot >= _DEPENDENT_PIVOT:
            return free
        return free & ~np.isin(np.arange(len(free)), self.weak_directions(free)[0])

    def columns(self, places: IntArray) -> Array:
        """Shape (parameters, places)."""
        if self.is_explicit:
            return self.to_dense()[:, places]
        units = np.asarray(np.arange(size := len(self.diagonal)) == places[:, None], float)
        return np.array([self.product(unit) for unit in units]).reshape(-1, size).T

    def to_dense(self) -> Array:
        return np.array([self.product(unit) for unit in np.eye(len(self.diagonal))])

    def to_sparse(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array(self.to_dense())
