"""The step of a quadratic model with kinks, `rate · |x − centre|`, by an active-set method.

Each face of the model is solved exactly, so correlated parameters cost no accuracy, and a parameter
that belongs on its kink lands exactly on it.
"""

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.solvers.dense import Cholesky
from maxpost.solvers.descent import Step
from maxpost.solvers.factors import Curvature, DenseCurvature

_FEWEST_NEWCOMERS = 32


class _IndefiniteError(Exception):
    """A face of the model has no minimum."""


def on_kink(x: Array, rate: Array, centre: Array) -> BoolArray:
    """Which parameters sit on their kink. Adding a step can miss a centre other than 0 by rounding."""
    return (rate > 0) & (np.abs(x - centre) <= 4 * EPSILON * np.abs(centre))


def mended_proximal_step(
    x: Array, gradient: Array, hessian: Array, rate: Array, centre: Array, free: BoolArray | None
) -> Step:
    """For a Hessian that may be indefinite. Near an optimum it is positive on the faces that matter, and is used as it
    is. Otherwise its size stands in for it.
    """
    try:
        return proximal_step(x, gradient, hessian, rate, centre, free, is_doubtful=True)
    except _IndefiniteError:
        root = Cholesky.mended(hessian).upper
        return proximal_step(x, gradient, root.T @ root, rate, centre, free)


def proximal_step(
    x: Array,
    gradient: Array,
    hessian: Array | Curvature,
    rate: Array,
    centre: Array,
    free: BoolArray | None = None,
    *,
    is_doubtful: bool = False,
) -> Step:
    """Minimise `gradient·d + d·hessian·d/2 + Σ rate·|x + d − centre|` over d. The Hessian is not negative."""
    curvature = DenseCurvature(hessian) if isinstance(hessian, np.ndarray) else hessian
    movable = np.ones(len(x), bool) if free is None else free
    kinked = rate > 0
    place = np.where(on_kink(x, rate, centre), 0, x - centre)
    # The step is summed apart from the place, whose rounding a large curvature would turn into slopes.
    step = np.zeros(len(x))
    slope, gain, has_converged = gradient, 0.0, False
    for turn in range(50 + 4 * len(x)):
        signs = np.sign(place) * kinked
        active = movable & ((place != 0) | ~kinked)
        if has_converged or turn == 0:
            newcomers = _newcomers(movable & ~active, slope, rate, curvature.diagonal, int(active.sum()))
            if has_converged and not newcomers.any():
                break
            signs[newcomers] = -np.sign(slope[newcomers])
            active |= newcomers
        move = _face_step(curvature, slope + rate * signs, active, signs * (place == 0), is_doubtful)
        advance = _advance(curvature, place, slope, rate, signs, move)
        if advance is None:
            if has_converged:
                break
            has_converged = True
            continue
        change, slope, fall, has_converged = advance
        place, step, gain = place + change, step + change, gain + fall
        if has_converged and fall < 1e-12 * gain:
            break
    return Step(np.where(kinked & (place == 0), centre - x, step), gain)


def _newcomers(resting: BoolArray, slope: Array, rate: Array, diagonal: Array, n_active: int) -> BoolArray:
    """The parameters that most want to leave their kink; at most doubling the active set."""
    eager = resting & (np.abs(slope) > rate * (1 + 1e-12))
    most = max(_FEWEST_NEWCOMERS, n_active)
    if len(places := np.flatnonzero(eager)) > most:
        gains = (np.abs(slope[places]) - rate[places]) ** 2 / np.maximum(diagonal[places], 1e-300)
        eager[places[np.argpartition(-gains, most)[most:]]] = False
    return eager


def _face_step(curvature: Curvature, slope: Array, active: BoolArray, entering: Array, is_doubtful: bool) -> Array:
    """Newton's step on the active parameters, without newcomers that it would send the wrong way."""
    while True:
        factor = curvature.factor(active)
        if is_doubtful and not factor.least_pivot:
            raise _IndefiniteError
        move = -factor.solve(slope)
        backwards = move * entering < 0
        if not backwards.any():
            return move
        active = active & ~backwards


def _advance(
    curvature: Curvature, place: Array, slope: Array, rate: Array, signs: Array, move: Array
) -> tuple[Array, Array, float, bool] | None:
    """Go as far along `move` as pays, stopping parameters at their kinks. None if nothing is gained."""
    crossing = np.flatnonzero((place + move) * signs < 0)
    reaches = -place[crossing] / move[crossing]
    ordered = np.sort(reaches)
    ranks = [(len(ordered) >> halving) - 1 for halving in range(1, len(ordered).bit_length())]
    for length in (1.0, *ordered[ranks], *ordered[:1]):
        change, stopped = length * move, crossing[reaches <= length]
        change[stopped] = -place[stopped]
        product = curvature.product(change)
        fall = -float((slope + rate * signs + product / 2) @ change)
        if fall > 0:
            return change, slope + product, fall, len(crossing) == 0
    return None
