"""Limited-memory BFGS on top of an approximate curvature."""

from collections import deque
from collections.abc import Callable

from maxpost.arrays import Array
from maxpost.solvers.descent import Step, newton_step


class SecantMemory:
    """Corrects an approximate curvature by how the exact gradient changed over the last steps."""

    def __init__(self, length: int = 20) -> None:
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=length)
        self._last: tuple[Array, Array] | None = None

    def step(self, x: Array, gradient: Array, solve: Callable[[Array], Array]) -> Step:
        """Record an accepted place, and propose the next step from it."""
        if self._last is not None:
            move, change = x - self._last[0], gradient - self._last[1]
            if (curvature := float(move @ change)) > 0:
                self._pairs.append((move, change, curvature))
        self._last = x, gradient
        return newton_step(gradient, lambda vector: self._corrected(vector, solve))

    def _corrected(self, vector: Array, solve: Callable[[Array], Array]) -> Array:
        shares = []
        for move, change, curvature in reversed(self._pairs):
            shares.append(move @ vector / curvature)
            vector = vector - shares[-1] * change
        result = solve(vector)
        for (move, change, curvature), share in zip(self._pairs, reversed(shares), strict=True):
            result = result + (share - change @ result / curvature) * move
        return result
