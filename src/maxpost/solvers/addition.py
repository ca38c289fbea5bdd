"""What a prior adds to a curvature: a diagonal, and blocks that each tie some of the parameters together."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from maxpost.arrays import Array, IntArray

Matrix: TypeAlias = Any
"""A NumPy array or a SciPy CSR array. SciPy's sparse module is imported only by those who make one."""


def dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


@dataclass(frozen=True, eq=False)
class Tie(ABC):
    """A symmetric curvature among the parameters at `places`. Its arrays have an entry for each of those alone."""

    places: IntArray

    @property
    @abstractmethod
    def matrix(self) -> Matrix: ...

    @property
    def is_sparse(self) -> bool:
        return False

    @property
    @abstractmethod
    def diagonal(self) -> Array: ...

    @property
    @abstractmethod
    def is_indefinite(self) -> bool:
        """Whether it may be negative in some direction."""

    @abstractmethod
    def product(self, vector: Array) -> Array: ...

    def square_and_product(self, vector: Array) -> tuple[float, Array]:
        """vectorᵀ · this · vector, and this · vector."""
        product = self.product(vector)
        return float(vector @ product), product

    def add_to(self, matrix: Array) -> None:
        """At its places, in a matrix over all the parameters."""
        matrix[self.places[:, None], self.places] += dense(self.matrix)

    @abstractmethod
    def root(self) -> Array:
        """A dense R, where RᵀR is this, if nothing bends downwards."""

    @abstractmethod
    def scaled(self, factor: float) -> "Tie": ...

    @abstractmethod
    def positive(self) -> "Tie":
        """The same with every bend turned upwards."""

    @abstractmethod
    def only(self, own: IntArray, places: IntArray) -> "Tie":
        """Among the `own` of its parameters, which now lie at `places`."""

    @abstractmethod
    def through(self, mapping: Matrix, places: IntArray) -> "Tie":
        """Among other parameters, of which its own are `mapping` times those at `places`."""


@dataclass(frozen=True, eq=False)
class RootTie(Tie):
    """`rowsᵀ · diag(weights) · rows`, with dense rows. A direction that they miss stays flat under any weight."""

    rows: Array
    weights: Array

    @classmethod
    def of(cls, places: IntArray, rows: Array) -> Self:
        return cls(places, rows, np.ones(len(rows)))

    @cached_property
    def matrix(self) -> Array:
        return (self.rows.T * self.weights) @ self.rows

    @cached_property
    def diagonal(self) -> Array:
        return self.weights @ np.square(self.rows)

    @property
    def is_indefinite(self) -> bool:
        return bool((self.weights < 0).any())

    def product(self, vector: Array) -> Array:
        return (self.weights * (self.rows @ vector)) @ self.rows

    def square_and_product(self, vector: Array) -> tuple[float, Array]:
        whitened = self.rows @ vector
        return float(self.weights @ whitened**2), (self.weights * whitened) @ self.rows

    def root(self) -> Array:
        return np.sqrt(self.weights)[:, None] * self.rows

    def scaled(self, factor: float) -> Self:
        return replace(self, weights=factor * self.weights)

    def positive(self) -> Self:
        return replace(self, weights=np.abs(self.weights)) if self.is_indefinite else self

    def only(self, own: IntArray, places: IntArray) -> Self:
        return type(self)(places, self.rows[:, own], self.weights)

    def through(self, mapping: Matrix, places: IntArray) -> Self:
        return type(self)(places, self.rows @ mapping, self.weights)


@dataclass(frozen=True, eq=False)
class MatrixTie(Tie):
    """Given by its entries, dense or sparse. `is_semidefinite` says that it is known to bend nowhere downwards."""

    entries: Matrix
    is_semidefinite: bool = True

    @property
    def matrix(self) -> Matrix:
        return self.entries

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.entries, np.ndarray)

    @cached_property
    def diagonal(self) -> Array:
        return np.asarray(self.entries.diagonal())

    @property
    def is_indefinite(self) -> bool:
        return not self.is_semidefinite

    def product(self, vector: Array) -> Array:
        return np.asarray(self.entries @ vector)

    def root(self) -> Array:
        sizes = np.sqrt(np.where(self.diagonal == 0, 1, np.abs(self.diagonal)))
        eigenvalues, axes = np.linalg.eigh(dense(self.entries) / np.outer(sizes, sizes))
        root: Array = np.sqrt(np.abs(eigenvalues))[:, None] * axes.T * sizes
        return root

    def scaled(self, factor: float) -> Self:
        return replace(self, entries=factor * self.entries)

    def positive(self) -> Tie:
        return self if self.is_semidefinite else RootTie.of(self.places, self.root())

    def only(self, own: IntArray, places: IntArray) -> Self:
        return replace(self, places=places, entries=self.entries[own][:, own])

    def through(self, mapping: Matrix, places: IntArray) -> Self:
        entries = mapping.T @ self.entries @ mapping
        return replace(self, places=places, entries=entries if isinstance(entries, np.ndarray) else entries.tocsr())


class Addition(NamedTuple):
    """The curvature `diag(diagonal)` plus each of `ties` at its own places. Ties may overlap."""

    diagonal: Array
    ties: tuple[Tie, ...] = ()

    @property
    def is_zero(self) -> bool:
        return not self.ties and not self.diagonal.any()

    @property
    def is_indefinite(self) -> bool:
        return bool((self.diagonal < 0).any()) or any(tie.is_indefinite for tie in self.ties)

    def whole_diagonal(self) -> Array:
        """With that of the ties."""
        diagonal = self.diagonal.copy()
        for tie in self.ties:
            diagonal[tie.places] += tie.diagonal
        return diagonal

    def product(self, vector: Array) -> Array:
        result = self.diagonal * vector
        for tie in self.ties:
            result[tie.places] += tie.product(vector[tie.places])
        return result

    def square_and_product(self, vector: Array) -> tuple[float, Array]:
        """vectorᵀ · this · vector, and this · vector."""
        product = self.diagonal * vector
        square = float(vector @ product)
        for tie in self.ties:
            own, own_product = tie.square_and_product(vector[tie.places])
            square += own
            product[tie.places] += own_product
        return square, product

    def among(self, places: IntArray, size: int) -> "Addition":
        """With its parameters at these places among so many."""
        diagonal = np.zeros(size)
        diagonal[places] = self.diagonal
        return Addition(diagonal, tuple(replace(tie, places=places[tie.places]) for tie in self.ties))

    def added_to(self, matrix: Array) -> Array:
        """Adds in place."""
        matrix.flat[:: len(matrix) + 1] += self.diagonal
        for tie in self.ties:
            tie.add_to(matrix)
        return matrix

    def to_dense(self) -> Array:
        return self.added_to(np.zeros((len(self.diagonal),) * 2))

    def only(self, places: IntArray) -> "Addition":
        """Among these parameters, in their order."""
        if not self.ties:
            return Addition(self.diagonal[places])
        moved = np.full(len(self.diagonal), -1)
        moved[places] = np.arange(len(places))
        kept = [(tie, np.flatnonzero(moved[tie.places] >= 0)) for tie in self.ties]
        ties = tuple(tie.only(own, moved[tie.places[own]]) for tie, own in kept if len(own))
        return Addition(self.diagonal[places], ties)

    def root(self, axes: Array) -> Array:
        """R, where RᵀR is axesᵀ · this · axes, if nothing bends downwards."""
        root = np.sqrt(self.diagonal)[:, None] * axes
        return np.vstack([root, *(tie.root() @ axes[tie.places] for tie in self.ties)]) if self.ties else root

    def turned(self, axes: Array) -> Array:
        """axesᵀ · this · axes, where nothing bends downwards."""
        root = self.root(axes)
        return root.T @ root

    def positive(self) -> "Addition":
        """The same with every bend turned upwards."""
        return Addition(np.abs(self.diagonal), tuple(tie.positive() for tie in self.ties))
