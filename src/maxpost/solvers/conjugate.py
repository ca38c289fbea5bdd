"""Preconditioned conjugate gradients, for curvatures too large to factor."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray

# Without rounding, one product for each parameter would be exact.
_MAX_PRODUCTS, _PRODUCTS_A_PARAMETER = 2000, 3
# A longer vector averages out more of each probe's noise.
_MOST_PROBES, _PROBED_ENTRIES = 24, 400_000


class Outline(NamedTuple):
    """What a preconditioner knows of a curvature over equal sets of parameters.

    Attributes:
        leading: For each set, the row of its first parameter. Eliminating an intercept's is the same as centring.
        shift: The curvature along a shift of one parameter in all the sets, where that is far below the diagonal.
    """

    diagonal: Array
    leading: Array | None = None
    shift: Array | None = None


class ConjugateGradients:
    """A `Factor` whose solutions are truncated: a small residual can hide a large error along a weak direction.

    `corner` has some of the parameters, and the exact inverse of the curvature among them.
    """

    least_pivot = 1.0

    def __init__(
        self,
        product: Callable[[Array], Array],
        outline: Outline,
        free: BoolArray | None,
        corner: tuple[IntArray, Callable[[Array], Array]] | None = None,
        accuracy: float | None = None,
    ) -> None:
        diagonal = np.abs(outline.diagonal)
        outline = outline._replace(diagonal=diagonal)
        self._product, self._corner, self._accuracy = product, corner, accuracy
        self._free = diagonal > 0 if free is None else free & (diagonal > 0)
        self._scale = np.sqrt(np.divide(1, diagonal, out=np.zeros_like(diagonal), where=self._free))
        self._by_diagonal = (_within_sets if outline.shift is None else _across_sets)(outline, self._free)

    def _preconditioned(self, residual: Array) -> Array:
        result = self._by_diagonal(residual)
        if self._corner is not None:
            places, solve = self._corner
            result[places] += solve(residual[places])
        return result

    def least_eigenvalue(self) -> float:
        return 0.0

    def solve(self, vector: Array, accuracy: float | None = None) -> Array:
        """`accuracy` is the share of the residual that may remain."""
        solution, residual = np.zeros_like(vector), vector.copy()
        direction = self._preconditioned(residual)
        size = float(residual @ direction)
        accuracy = accuracy or self._accuracy or min(max(0.1 * abs(size) ** 0.125, 0.02), 0.3)
        enough = accuracy**2 * size
        for _ in range(min(_MAX_PRODUCTS, _PRODUCTS_A_PARAMETER * (int(self._free.sum()) + 10))):
            if size <= enough:
                break
            image = self._product(direction)
            bend = float(direction @ image)
            if not bend > 0:
                # Along a downward bend there is at least as much to gain as along its mirror image.
                if bend < 0:
                    return solution + size / -bend * direction
                return solution if solution.any() else direction
            solution += size / bend * direction
            residual -= size / bend * image
            preconditioned = self._preconditioned(residual)
            size, previous = float(residual @ preconditioned), size
            direction = preconditioned + size / previous * direction
        return solution

    def inverse_diagonal(self, ranks: IntArray | None = None) -> Array:
        """Hutchinson's estimate from fixed probes: noisy in each entry, good in a sum of many.

        Signed `ranks` from 1 deal the probes' entries to the parameters, so that their order changes nothing.
        """
        total, scale = np.zeros_like(self._scale), self._scale
        probes = min(max(_PROBED_ENTRIES // len(total), 3), _MOST_PROBES)
        drawn = np.random.default_rng(0).choice([-1.0, 1.0], (probes, len(total)))
        for signs in drawn if ranks is None else drawn[:, np.abs(ranks) - 1] * np.sign(ranks):
            probe = np.divide(signs, scale, out=np.zeros_like(total), where=self._free)
            total += signs * scale * self.solve(probe, 1e-2)
        return total / probes

    def log_determinant(self) -> float:
        return np.nan


def _within_sets(outline: Outline, free: BoolArray) -> Callable[[Array], Array]:
    if outline.leading is not None:
        return _by_centring(outline.diagonal, outline.leading, free)
    inverse = np.divide(1, outline.diagonal, out=np.zeros(len(free)), where=free)
    return lambda residual: residual * inverse


def _across_sets(outline: Outline, free: BoolArray) -> Callable[[Array], Array]:
    """Solve for the differences between the sets, and for their common shift, apart."""
    assert outline.shift is not None
    usable = free.reshape(-1, len(outline.shift))
    # Holding the first set still is only a way to fix a shift that nothing bends.
    is_pinned = ~usable[0] & usable[1:].all(axis=0) & (outline.shift == 0) & (outline.diagonal[: usable.shape[1]] > 0)
    is_split = is_pinned | (usable.all(axis=0) & (outline.shift > 0))
    inverse = np.divide(len(usable), outline.shift, out=np.zeros(len(is_split)), where=is_split & ~is_pinned)
    within = _within_sets(outline, (usable | is_pinned).ravel())

    def precondition(residual: Array) -> Array:
        by_set = residual.reshape(usable.shape) * usable
        by_set[0] -= is_pinned * by_set.sum(axis=0)
        common = is_split * by_set.mean(axis=0)
        result: Array = within((by_set - common).ravel()).reshape(usable.shape)
        result += inverse * common - is_split * result.mean(axis=0)
        result -= is_pinned * result[0]
        return result.ravel()

    return precondition


def _by_centring(diagonal: Array, leading: Array, free: BoolArray) -> Callable[[Array], Array]:
    """Parameters past those in `leading` have their diagonal alone."""
    if (size := leading.size) < len(free):
        within = _by_centring(diagonal[:size], leading, free[:size])
        others = np.divide(1, diagonal, out=np.zeros(len(free)), where=free)[size:]
        return lambda residual: np.concatenate([within(residual[:size]), others * residual[size:]])
    usable, diagonal = free.reshape(leading.shape), diagonal.reshape(leading.shape)
    carry = np.divide(leading, diagonal[:, :1], out=np.zeros_like(leading), where=usable & usable[:, :1])
    carry[:, 0] = 0
    left = np.maximum(diagonal - carry * leading, 1e-12 * diagonal)
    inverse = np.divide(1, left, out=np.zeros_like(left), where=usable)

    def precondition(residual: Array) -> Array:
        by_set = residual.reshape(carry.shape)
        result: Array = (by_set - carry * by_set[:, :1]) * inverse
        result[:, 0] -= np.vecdot(carry, result)
        return result.ravel()

    return precondition
