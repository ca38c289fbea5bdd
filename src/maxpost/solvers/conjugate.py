"""Preconditioned conjugate gradients, for curvatures too large to factor."""

from collections.abc import Callable

import numpy as np

from maxpost.arrays import Array, BoolArray

_MAX_PRODUCTS = 2000
# A longer vector averages out more of each probe's noise.
_MOST_PROBES, _PROBED_ENTRIES = 8, 100_000


class ConjugateGradients:
    """A `Factor` whose solutions are only as exact as a Newton step of that size deserves."""

    least_pivot = 1.0

    def __init__(
        self,
        product: Callable[[Array], Array],
        diagonal: Array,
        leading: Array | None,
        free: BoolArray | None,
    ) -> None:
        self._product = product
        self._free = diagonal > 0 if free is None else free & (diagonal > 0)
        self._carry = None
        if leading is not None:
            usable = self._free.reshape(leading.shape)
            first = diagonal.reshape(leading.shape)[:, :1]
            self._carry = np.divide(leading, first, out=np.zeros_like(leading), where=usable & usable[:, :1])
            self._carry[:, 0] = 0
            diagonal = np.maximum(diagonal - (self._carry * leading).ravel(), 1e-12 * diagonal)
        self._inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=self._free)

    def solve(self, vector: Array, accuracy: float | None = None) -> Array:
        """`accuracy` is the share of the residual that may remain."""
        solution, residual = np.zeros_like(vector), vector.copy()
        direction = self._preconditioned(residual)
        size = float(residual @ direction)
        if accuracy is None:
            accuracy = min(max(0.1 * size**0.125, 0.02), 0.3)
        enough = accuracy**2 * size
        for _ in range(_MAX_PRODUCTS):
            if size <= enough:
                break
            image = self._product(direction)
            bend = float(direction @ image)
            if not bend > 0:
                return solution if solution.any() else direction
            solution += size / bend * direction
            residual -= size / bend * image
            preconditioned = self._preconditioned(residual)
            size, previous = float(residual @ preconditioned), size
            direction = preconditioned + size / previous * direction
        return solution

    def inverse_diagonal(self) -> Array:
        """Hutchinson's estimate from fixed probes: noisy in each entry, good in a sum of many."""
        total = np.zeros_like(self._inverse)
        scale = np.sqrt(self._inverse)
        probes = min(max(_PROBED_ENTRIES // len(total), 2), _MOST_PROBES)
        for signs in np.random.default_rng(0).choice([-1.0, 1.0], (probes, len(total))):
            probe = np.divide(signs, scale, out=np.zeros_like(total), where=self._free)
            total += signs * scale * self.solve(probe, 1e-2)
        return total / probes

    def log_determinant(self) -> float:
        return np.nan

    def _preconditioned(self, residual: Array) -> Array:
        if self._carry is None:
            return residual * self._inverse
        by_set = residual.reshape(self._carry.shape)
        result = (by_set - self._carry * by_set[:, :1]) * self._inverse.reshape(by_set.shape)
        result[:, 0] -= np.vecdot(self._carry, result)
        return result.ravel()
