"""`mp.PenaltyMatrix`: a user's quadratic penalty."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Any, Self

import numpy as np

from maxpost.arrays import Array, IntArray, checked_positive
from maxpost.errors import InputError, listed
from maxpost.priors.learned import ScaledMatrix, SummedMatrices
from maxpost.priors.semidefinite import Semidefinite
from maxpost.solvers.addition import Matrix, MatrixTie, RootTie, Tie, dense

# Of the root of two diagonal entries' product: what inverting a matrix may leave between an entry and its mirror.
_ASYMMETRY = 1e-6
# Of a row's absolute sum.
_ZERO_SUM = 1e-12
# Several matrices on the same coefficients, and a singular one for each class, are handled in dense form.
_MOST_DENSE_ROWS = 3000
# A file cannot make its reader allocate more rows than any model has coefficients.
_MOST_ROWS = 50_000_000


class PenaltyMatrix:
    """Adds `strength · βᵀSβ / 2` to the negative log-likelihood: a normal prior with the precision `strength · S`.

    Directions that a singular S leaves unpenalised have a flat prior.

    Args:
        matrix: S, symmetric and positive semidefinite: an array, a SciPy sparse array, or a DataFrame labelled by
            coefficient or by level. A list of matrices on the same coefficients gives each a strength of its own.
        strength: A positive number, or one for each matrix; or `"auto"`, for the greatest marginal likelihood.
    """

    def __init__(self, matrix: Any, strength: float | Sequence[float] | str = "auto") -> None:
        is_list = isinstance(matrix, list | tuple) and bool(matrix) and getattr(matrix[0], "ndim", 0) == 2
        matrices, labels = zip(*map(_checked, matrix if is_list else [matrix]), strict=True)
        if len({each.shape for each in matrices}) > 1 or len(set(labels)) > 1:
            raise InputError("The matrices of one PenaltyMatrix must have the same size, and the same labels.")
        self.matrices: tuple[Matrix, ...] = matrices
        self.labels: tuple[str, ...] | None = labels[0]
        self.strength = _checked_strength(strength, len(matrices))

    @property
    def size(self) -> int:
        return int(self.matrices[0].shape[0])

    @property
    def ignores_shifts(self) -> bool:
        """Whether adding the same to all its coefficients changes nothing, as for a penalty on differences."""
        ones = np.ones(self.size)
        return all((np.abs(each @ ones) <= _ZERO_SUM * (abs(each) @ ones)).all() for each in self.matrices)

    @property
    def logs(self) -> Array:
        """A stated strength, as a learned term takes it."""
        return np.atleast_1d(-np.log(np.array(self.strength, float)))

    def with_logs(self, logs: Array) -> Self:
        other = copy(self)
        vars(other).update(vars(self))
        other.strength = _checked_strength(np.exp(-logs), len(self.matrices))
        return other

    def without(self, row: int, label: str) -> "PenaltyMatrix":
        """With one coefficient held at 0: the one of that label, or without labels the one in that row."""
        if self.labels is not None:
            row = self._rows_of([label])[0]
        kept = np.delete(np.arange(self.size), row)
        other = PenaltyMatrix([each[kept][:, kept] for each in self.matrices], self.strength)
        other.labels = self.labels and tuple(self.labels[own] for own in kept)
        return other

    def placed(
        self, key: str, by_class: Sequence[IntArray], names: Sequence[str], has_every_class: bool
    ) -> ScaledMatrix:
        """On the coefficients at these places, once for each class."""
        own, classes = [names[place] for place in by_class[0]], len(by_class)
        if any(len(places) != self.size for places in by_class):
            raise InputError(
                f"The penalty matrix has {self.size:,} rows, but it falls on {len(own):,} coefficients"
                f"{' in each class' * (classes > 1)}: {listed(own)}. Give it a row for each, or name its coefficients, "
                "as in prior={('a', 'b'): matrix}. For levels without rows, label it by level, or use C(g, levels=…)."
            )
        order = np.arange(self.size) if self.labels is None else np.argsort(self._rows_of(own))
        places, parts = np.array(by_class)[:, order].ravel(), self._parts
        if classes > 1:
            parts = tuple(_repeated(part, classes, has_every_class and parts[0].rank < self.size) for part in parts)
        if len(parts) == 1:
            return ScaledMatrix((f"sd({key})",), places, parts[0])
        scales = tuple(f"sd({key})[{number}]" for number in range(len(self.matrices)))
        return SummedMatrices(scales, places, parts[0], parts[1:])

    def to_dict(self) -> dict[str, Any]:
        """For a fit's file. Each matrix is a table of the row, the column and the value of its upper entries."""
        tables = {}
        for number, matrix in enumerate(self.matrices):
            rows, columns = matrix.nonzero()
            tables[number] = np.column_stack([rows, columns, matrix[rows, columns]])[rows <= columns]
        return {"matrices": tables, "size": self.size, "labels": self.labels, "strength": np.atleast_1d(self.strength)}

    @classmethod
    def from_entries(cls, tables: Sequence[Array], size: int, labels: tuple[str, ...] | None, strength: Array) -> Self:
        from scipy.sparse import csr_array

        if not tables or not 0 < size <= _MOST_ROWS or (labels is not None and len(labels) != size):
            raise InputError("Its penalty matrix has the wrong size.")
        matrices = []
        for rows, columns, values in (table.T for table in tables):
            if not ((rows >= 0) & (rows <= columns) & (columns < size)).all():
                raise InputError("Its penalty matrix has entries outside its size.")
            half = csr_array((values / (1 + (rows == columns)), (rows.astype(int), columns.astype(int))), (size, size))
            matrices.append(half + half.T)
        restored = cls(matrices, strength.tolist())
        restored.labels = labels
        return restored

    @cached_property
    def _parts(self) -> tuple[Semidefinite, ...]:
        """Of several matrices, a balanced sum comes first."""
        if len(self.matrices) == 1:
            return (Semidefinite.of(self.matrices[0]),)
        _refuse_dense(self.size, "Several penalty matrices on the same coefficients", "Pass their sum")
        matrices = [dense(each) for each in self.matrices]
        return tuple(map(Semidefinite.of, [reduce(add, (each / each.trace() for each in matrices)), *matrices]))

    def _rows_of(self, names: Sequence[str]) -> list[int]:
        """The row for each coefficient, by its whole name, or its column's or level's."""
        rows = {label: row for row, label in enumerate(self.labels or ())}
        found = [next((rows[each] for each in _spellings(name) if each in rows), -1) for name in names]
        if -1 in found or len(set(found)) < len(found):
            raise InputError(
                f"The penalty matrix is labelled {listed(rows)}, and has no row of its own for "
                f"{names[found.index(-1) if -1 in found else -1]!r}. Label it by coefficient or by level, or pass "
                "matrix.to_numpy() in the coefficients' order."
            )
        return found

    def __getstate__(self) -> dict[str, Any]:
        """A factorisation cannot be pickled, and is made again if it is needed."""
        return {name: value for name, value in vars(self).items() if name != "_parts"}

    def __repr__(self) -> str:
        count = f"{len(self.matrices)} of " * (len(self.matrices) > 1)
        return f"PenaltyMatrix({count}{self.size}×{self.size}, strength={self.strength!r})"


def _spellings(name: str) -> list[str]:
    """A name, and then the same without a class, and its level alone."""
    plain = [name, name.partition(":")[2]]
    levels = [each[each.index("[") + 1 : -1] for each in plain if each.endswith("]") and "[" in each]
    return [*plain, *levels, *(level.removeprefix("T.") for level in levels)]


def _checked(given: Any) -> tuple[Matrix, tuple[str, ...] | None]:
    """A symmetric copy, and its labels."""
    import pandas as pd

    labels = None
    if isinstance(given, pd.DataFrame):
        index, columns = (tuple(map(str, axis)) for axis in given.axes)
        named = {own for own, axis in zip((index, columns), given.axes, strict=True) if not _is_default(axis)}
        if len(named) > 1:
            raise InputError("A penalty matrix needs the same labels, in the same order, on its rows and columns.")
        labels = named.pop() if named else None
    try:
        if is_sparse := hasattr(given, "tocsr"):
            from scipy.sparse import csr_array

        matrix: Matrix = csr_array(given, dtype=float) if is_sparse else np.asarray(given, float)
    except (TypeError, ValueError):
        raise InputError(f"A penalty matrix must be an array of numbers; got a {type(given).__name__}.") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise InputError(
            f"A penalty matrix must be square; got the shape {matrix.shape}. For differences D, pass D.T @ D."
        )
    entries = matrix.data if is_sparse else matrix
    if not np.isfinite(entries).all() or not entries.any():
        raise InputError("A penalty matrix must be finite, and not all 0. For no penalty, pass None.")
    sizes = np.sqrt(np.abs(matrix.diagonal()) + np.finfo(float).tiny)
    if (abs(matrix - matrix.T) * (1 / sizes) * (1 / sizes[:, None])).max() > _ASYMMETRY:
        raise InputError("A penalty matrix must be symmetric. For differences D, pass D.T @ D.")
    symmetric = (matrix + matrix.T) / 2
    return symmetric.tocsr() if is_sparse else symmetric, labels


def _is_default(axis: Any) -> bool:
    import pandas as pd

    return isinstance(axis, pd.RangeIndex) and axis.start == 0 and axis.step == 1


def _checked_strength(strength: Any, count: int) -> float | tuple[float, ...] | str:
    if isinstance(strength, str) and strength == "auto":
        return strength
    values = tuple(strength) if isinstance(strength, list | tuple) or np.ndim(strength) == 1 else (strength,)
    if isinstance(strength, str) or len(values) != count:
        wanted = "a positive number" if count == 1 else f"{count} positive numbers"
        raise InputError(f"The strength must be 'auto' or {wanted}; got {strength!r}.")
    values = tuple(checked_positive("strength", each) for each in values)
    return values if count > 1 else values[0]


def _refuse_dense(size: int, what: str, remedy: str) -> None:
    if size > _MOST_DENSE_ROWS:
        raise InputError(f"{what} can cover {_MOST_DENSE_ROWS:,} coefficients at most; got {size:,}. {remedy}.")


def _repeated(part: Semidefinite, classes: int, is_centred: bool) -> Semidefinite:
    """One block for each class. Coefficients that are centred over the classes have a block less to spend, and their
    density is that of their differences from the first class.
    """
    places, own = np.arange(classes * len(part.null)), part.tie
    if isinstance(own, RootTie):
        tie: Tie = RootTie.of(places, np.kron(np.eye(classes), own.rows))
    else:
        from scipy.sparse import block_diag

        tie = MatrixTie(places, block_diag([own.matrix] * classes, "csr"))
    blocks = np.eye(classes)
    whole = Semidefinite(
        tie, np.kron(blocks, part.null), classes * part.rank, classes * part.log_determinant, partial(_each, part)
    )
    if not is_centred:
        return whole
    _refuse_dense(len(places), "A singular penalty matrix on classes", "Add a small multiple of the identity")
    contrasts = np.linalg.svd(blocks - 1 / classes)[0][:, :-1]
    return replace(
        whole,
        tie=RootTie.of(places, np.kron(contrasts.T, own.root())),
        null=np.kron(contrasts, part.null),
        rank=(classes - 1) * part.rank,
        log_determinant=(classes - 1) * part.log_determinant - part.rank * np.log(classes),
        draws=partial(_contrasted, part, contrasts),
    )


def _each(part: Semidefinite, normals: Array) -> Array:
    return np.vstack([part.draws(own) for own in np.split(normals, len(normals) // len(part.null))])


def _contrasted(part: Semidefinite, contrasts: Array, normals: Array) -> Array:
    draws = _each(part, normals[: -len(part.null)]).reshape(contrasts.shape[1], -1)
    return (contrasts @ draws).reshape(normals.shape)
