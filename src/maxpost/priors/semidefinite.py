"""A penalty matrix taken apart: the directions that it leaves flat, and its determinant over the others.

An LDLᵀ factorisation splits the rows into independent ones and those that depend on them. Each of the latter gives a
null vector. All is judged at a unit diagonal, so the coefficients' units do not matter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.errors import InputError
from maxpost.solvers.addition import Matrix, MatrixTie, RootTie, Tie, dense

# Up to this many rows a sparse matrix is held by its dense root, which leaves flat directions exactly flat.
_FEW_ROWS = 300
# A pivot under this many roundings a row is 0. One that is negative by more than the second is no rounding.
_ROUNDINGS, _MOST_NEGATIVE = 100, 1e-6
# A sparse factorisation cannot choose its pivots by size. Those that grow with so small a shift would be 0 without it.
_SHIFT, _SURE_PIVOT = 2e-14, 1e-4
_MOST_NULL_CELLS = 30_000_000
# An entry of a null vector that is this small a share of the largest is rounding.
_NULL_RESOLUTION = 1e-13


class _Split(NamedTuple):
    """`solve` and `draw` are among the `independent` rows, of which `log_determinant` is."""

    independent: BoolArray
    log_determinant: float
    solve: Callable[[Array], Array]
    draw: Callable[[Array], Array]
    root: Array | None = None


@dataclass(frozen=True, eq=False)
class Semidefinite:
    """A matrix S, as a tie of all its rows.

    Attributes:
        null: Orthonormal columns that span its null space.
        log_determinant: The sum of the logarithms of its eigenvalues that are not 0.
        draws: From columns of standard normal numbers, one for each row, to columns that have the precision S.
    """

    tie: Tie
    null: Array
    rank: int
    log_determinant: float
    draws: Callable[[Array], Array]

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        size, diagonal = matrix.shape[0], matrix.diagonal()
        sizes, places = np.sqrt(np.where(diagonal > 0, diagonal, 1)), np.arange(size)
        if isinstance(matrix, np.ndarray) or size <= _FEW_ROWS:
            unit = dense(matrix) / np.outer(sizes, sizes)
            split = _dense_split(unit)
        else:
            unit = matrix.multiply(1 / sizes).multiply(1 / sizes[:, None]).tocsr()
            split = _sparse_split(unit)
        kept, dependent = np.flatnonzero(split.independent), np.flatnonzero(~split.independent)
        if size * len(dependent) > _MOST_NULL_CELLS:
            raise InputError(
                f"The penalty matrix leaves {len(dependent):,} directions flat among {size:,} coefficients, which is "
                "too many to follow. Add a small multiple of the identity, or leave those coefficients out of it."
            )
        null = np.zeros((size, len(dependent)))
        null[dependent, np.arange(len(dependent))] = 1
        if len(dependent):
            null[kept] = -split.solve(dense(unit[kept][:, dependent]))
            null[np.abs(null) < _NULL_RESOLUTION * np.abs(null).max(axis=0)] = 0
        if (diagonal < 0).any() or np.abs(unit[dependent] @ null).max(initial=0) > _MOST_NEGATIVE:
            raise _indefinite()
        is_moved = null.any(axis=1)
        null[is_moved], upper = np.linalg.qr((null / sizes[:, None])[is_moved])
        log_determinant = split.log_determinant + 2 * (np.log(sizes).sum() + np.log(np.abs(upper.diagonal())).sum())
        tie = MatrixTie(places, matrix) if split.root is None else RootTie.of(places, split.root * sizes)
        return cls(tie, null, len(kept), float(log_determinant), partial(_draws, split, sizes))


def _draws(split: _Split, sizes: Array, normals: Array) -> Array:
    draws = np.zeros_like(normals)
    draws[split.independent] = split.draw(normals[split.independent])
    return draws / sizes[:, None]


def _dense_split(unit: Array) -> _Split:
    upper, pivots, rank, _ = lapack.dpstrf(unit, tol=_ROUNDINGS * EPSILON * len(unit))
    pivots, root, independent = pivots - 1, np.zeros((rank, len(unit))), np.zeros(len(unit), bool)
    root[:, pivots], independent[pivots[:rank]] = np.triu(upper[:rank]), True
    triangle, order = root[:, pivots[:rank]], np.argsort(pivots[:rank])

    def draw(normals: Array) -> Array:
        return np.asarray(solve_triangular(triangle, normals)[order])

    def solve(vectors: Array) -> Array:
        return draw(solve_triangular(triangle, vectors[np.argsort(order)], trans="T"))

    return _Split(independent, 2 * float(np.log(triangle.diagonal()).sum()), solve, draw, root)


def _sparse_split(unit: Matrix) -> _Split:
    pivots = _factored(unit, _SHIFT)[1]
    independent = pivots > _SURE_PIVOT
    if not independent.all():
        independent |= (pivots > 0) & (_factored(unit, 4 * _SHIFT)[1] < 2 * pivots)
    kept = np.flatnonzero(independent)
    factor, pivots = _factored(unit[kept][:, kept], 0)
    if not (pivots > 0).all():
        raise _indefinite()

    def draw(normals: Array) -> Array:
        scaled = np.sqrt(factor.U.diagonal())[:, None] * normals
        return np.asarray(factor.solve((factor.L @ scaled)[factor.perm_r]))

    return _Split(independent, float(np.log(pivots).sum()), factor.solve, draw)


def _factored(unit: Matrix, shift: float) -> tuple[Any, Array]:
    """SuperLU's factor with pivots on the diagonal, and each row's pivot."""
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import splu

    shifted = (unit + shift * eye_array(unit.shape[0])).tocsc()
    try:
        factor = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:
        raise _indefinite() from None
    if (factor.perm_r != factor.perm_c).any():
        raise _indefinite()
    return factor, factor.U.diagonal()[factor.perm_c]


def _indefinite() -> InputError:
    return InputError(
        "A penalty matrix must be positive semidefinite, but this one has a negative eigenvalue, along which the prior "
        "would rise without limit. Build it as D.T @ D from the differences or derivatives D that it should penalise."
    )
