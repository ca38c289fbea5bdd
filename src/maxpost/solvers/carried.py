"""A curvature that is carried from place to place, so that a step costs about one evaluation for each parameter.

Slopes are measured along axes that the curvature makes independent, each a small share of a standard error long. Their
changes correct it (Broyden, Fletcher, Goldfarb and Shanno). After a long move, the curvature along each axis is
measured too, which follows a change of scale at once, and gives the determinant to first order.
"""

from collections.abc import Callable
from math import sqrt

import numpy as np
from scipy.linalg import qr_update

from maxpost.arrays import Array, BoolArray
from maxpost.solvers.dense import inverse_root, triangle
from maxpost.solvers.local import Derivatives, LocalCurvature

# The squared length of a step, in standard errors: at least the first, and the second times the rounding.
_FOR_SLOPES, _FOR_CURVATURES = (1e-12, 1e2), (1e-5, 1e5)
_LEAST_DIGITS = 100  # a step spans this many of a parameter's last digit
_LONG_MOVE = 1.0  # in standard errors
_MOST_RESCALED = 100.0  # at one place, since far from the optimum a curvature may pass through 0
# Powell's (1978) damping: one move may lower the curvature along it to this share, which keeps it positive.
_LEAST_KEPT = 0.1
# Of the first curvature: the share below which an axis has flattened, and the factor at which a root has run away.
_FLATTENED, _RUNAWAY = 0.25, 1e3


class CarriedCurvature:
    """Of a function plus a constant `addition`, such as a prior's curvature, which alone may make it positive.

    Args:
        root: The upper triangular root of that sum, to begin with.
        last: The parameters whose axes come last, so that no other axis moves them.
        gradient: The function's own, if it has one.

    Attributes:
        is_doubtful: Whether the root has strayed so far from the first that a search on it needs checking. An axis
            that has flattened may hide a saddle, and one-sided differences can feed an error back into the root.
    """

    def __init__(
        self,
        function: Callable[[Array], float],
        bounds: tuple[Array, Array],
        root: Array,
        addition: Array,
        last: BoolArray,
        gradient: Callable[[Array], Array] | None = None,
    ) -> None:
        self._function, (self._lower, self._upper), self._gradient = function, bounds, gradient
        self.root, self._first, self._addition = root, root, addition
        order = np.argsort(last, kind="stable")
        self._order = order[(self._lower < self._upper)[order]]
        self._is_in_order = np.array_equal(self._order, np.arange(len(root)))
        self._x: Array | None = None
        self._slopes: Array = np.zeros(len(root))
        self._is_measured, self.is_doubtful, self._is_last = False, False, last[self._order]

    def derivatives(self, x: Array, value: float, noise: float, *, measured: bool = False) -> Derivatives:
        """Of the function alone. With `measured`, the curvature along each axis is that at `x`."""
        move = None if self._x is None else x - self._x
        if move is None or move.any() or measured > self._is_measured:
            slopes = None if self._gradient is None or measured else self._gradient(x)
            axes = curvatures = None
            if slopes is None or not np.isfinite(slopes).all():
                measured = measured or move is None or bool(np.linalg.norm(self.root @ move) > _LONG_MOVE)
                slopes, axes, curvatures = self._differences(x, value, noise, measured)
            if move is not None:
                self._learn(move, slopes - self._slopes + self._addition @ move, noise)
            if axes is not None and curvatures is not None:
                at_first = np.square(self._first[:, self._order] @ axes).sum(axis=0)
                self.is_doubtful |= bool((curvatures < _FLATTENED * at_first)[~self._is_last].any())
                self._rescale(axes, curvatures)
            self._x, self._slopes, self._is_measured = x, slopes, curvatures is not None
        return self._slopes, LocalCurvature(-self._addition, self.root, 1e-13)

    def _differences(self, x: Array, value: float, noise: float, both_ways: bool) -> tuple[Array, Array, Array | None]:
        """The slopes; the steps, as the columns of a triangle over `_order`; and the second differences along them."""
        least, roundings = _FOR_CURVATURES if both_ways else _FOR_SLOPES
        digit = float(np.linalg.norm((self.root * np.spacing(x))[:, self._order]))
        steps, second = self._steps(x, min(max(sqrt(max(least, roundings * noise)), _LEAST_DIGITS * digit), 1))
        moves = np.zeros((len(second), len(x)))
        moves[:, self._order] = steps.T
        ahead = x + moves
        moves = ahead - x  # as the parameters' digits can hold them
        slopes, curvatures = self._rises(ahead, value), None
        if not both_ways and np.isfinite(slopes).all():
            slopes -= (np.square(moves @ self.root.T).sum(axis=1) - ((moves @ self._addition) * moves).sum(axis=1)) / 2
        else:
            near, far = slopes, self._rises(x + second[:, None] * moves, value) / second
            curvatures = 2 * (near - far) / (1 - second)
            one_sided = np.where(np.isfinite(near), near, np.where(np.isfinite(far), far, 0))
            slopes = np.where(np.isfinite(curvatures), near - curvatures / 2, one_sided)
            curvatures += ((moves @ self._addition) * moves).sum(axis=1)
        steps, gradient = moves[:, self._order].T, np.zeros(len(x))
        gradient[self._order] = slopes @ inverse_root(steps)
        return gradient, steps, curvatures

    def _steps(self, x: Array, length: float) -> tuple[Array, Array]:
        """And the multiple of each at which the second point lies. A parameter beside a bound moves alone, inwards."""
        order = self._order
        root = self.root if self._is_in_order else triangle(self.root[:, order])
        steps = length * inverse_root(root)
        below, above = (x - self._lower)[order], (self._upper - x)[order]
        beside = 2 * np.abs(steps).max(axis=1) > np.minimum(below, above)
        if beside.any():
            own = np.minimum(length / np.linalg.norm(root, axis=0), np.maximum(below, above) / 4)
            steps = np.diag(np.where(above > below, own, -own))
            steps[np.ix_(~beside, ~beside)] = length * inverse_root(triangle(root[:, ~beside]))
        return steps, np.where(beside, 2.0, -1.0)

    def _rises(self, places: Array, value: float) -> Array:
        return np.asarray(np.fromiter(map(self._function, places), float, len(places)) - value)

    def _learn(self, move: Array, change: Array, noise: float) -> None:
        whitened = self.root @ move
        if not (expected := float(whitened @ whitened)) > _FOR_SLOPES[1] * noise:
            return
        product, found = whitened @ self.root, float(move @ change)
        if found < _LEAST_KEPT * expected:
            share = (1 - _LEAST_KEPT) * expected / (expected - found)
            change, found = share * change + (1 - share) * product, _LEAST_KEPT * expected
        stretch = sqrt(found / expected)
        update = stretch * whitened / found, change - stretch * product
        self._accept(qr_update(np.eye(len(move)), self.root, *update, check_finite=False)[1])

    def _rescale(self, steps: Array, curvatures: Array) -> None:
        whitened = self.root[:, self._order] @ steps
        ratios = np.abs(curvatures) / np.square(whitened).sum(axis=0)
        ratios = np.where(np.isfinite(ratios), np.clip(ratios, 1 / _MOST_RESCALED, _MOST_RESCALED), 1)
        root = self.root.copy()
        root[:, self._order] = whitened * np.sqrt(ratios) @ inverse_root(steps)
        self._accept(triangle(root))

    def _accept(self, root: Array) -> None:
        if np.isfinite(root).all() and root.diagonal().all():
            self.root = root
            self.is_doubtful |= bool(
                (np.square(root).sum(axis=0) > _RUNAWAY * np.square(self._first).sum(axis=0)).any()
            )
