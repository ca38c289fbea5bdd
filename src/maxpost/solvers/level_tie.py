"""A curvature that ties the effects within each level of a grouping, and is the same in every level."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.solvers.addition import Matrix, MatrixTie, Tie


@dataclass(frozen=True, eq=False)
class LevelTie(Tie):
    """`whitenerᵀ · core · whitener` in each level. `places` has all the levels of one effect, and then of the next."""

    whitener: Array
    core: Array

    @property
    def table(self) -> IntArray:
        """The places, in the shape (effects, levels)."""
        return self.places.reshape(len(self.core), -1)

    @cached_property
    def block(self) -> Array:
        return self.whitener.T @ self.core @ self.whitener

    @cached_property
    def matrix(self) -> Matrix:
        from scipy.sparse import eye_array, kron

        return kron(self.block, eye_array(self.table.shape[1]), "csr")

    @property
    def is_sparse(self) -> bool:
        return True

    @property
    def diagonal(self) -> Array:
        return self.block.diagonal().repeat(self.table.shape[1])

    @property
    def is_indefinite(self) -> bool:
        return bool((self.core != np.diag(np.abs(self.core.diagonal()))).any())

    def product(self, vector: Array) -> Array:
        return self.square_and_product(vector)[1]

    def square_and_product(self, vector: Array) -> tuple[float, Array]:
        whitened = self.whitener @ vector.reshape(len(self.core), -1)
        weighted = self.core @ whitened
        return float(np.vdot(whitened, weighted)), (self.whitener.T @ weighted).ravel()

    def add_to(self, matrix: Array) -> None:
        matrix[self.table[:, None], self.table] += self.block[:, :, None]

    def root(self) -> Array:
        return np.kron(np.sqrt(self.core) @ self.whitener, np.eye(self.table.shape[1]))

    def scaled(self, factor: float) -> Self:
        return replace(self, core=factor * self.core)

    def positive(self) -> Self:
        return replace(self, core=np.diag(np.abs(self.core).sum(axis=1))) if self.is_indefinite else self

    def only(self, own: IntArray, places: IntArray) -> Tie:
        levels = own[: len(own) // len(self.core)]
        if np.array_equal(own, (levels + self.table.shape[1] * np.arange(len(self.core))[:, None]).ravel()):
            return replace(self, places=places)
        return self._by_entries().only(own, places)

    def through(self, mapping: Matrix, places: IntArray) -> Tie:
        return self._by_entries().through(mapping, places)

    def turned(self, axes: Array) -> Self:
        """Among parameters of which, in each level, its own are `axes` times."""
        return replace(self, whitener=self.whitener @ axes)

    def _by_entries(self) -> MatrixTie:
        return MatrixTie(self.places, self.matrix, not self.is_indefinite)
