"""The step of the scales: Fisher's scoring in the variances, in which the objective is smooth at 0."""

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.regression.hyper.marginal import Evaluation
from maxpost.solvers.bounded import Constraints, bounded_step
from maxpost.solvers.descent import PROMISED_NATS, Step
from maxpost.solvers.local import LocalCurvature

# A variance is 0 once this many nats are all that is left to gain on the way there. A step leaves the second of it.
_ZERO_NATS, _LEAST_SHARE = 1e-8, 1e-12
# Until then a step takes a variance this share of the way to 0, and no effective number beyond so many times its rank.
_APPROACH, _MOST_GROWTH = 0.99, 100
# The longest step in what is no variance. A secant says nothing where the log of the information changes by more.
_LONGEST = 1.0
# A secant is taken to show at least this share of the curvature that was expected (Powell's damping).
_LEAST_SECANT_SHARE = 0.1
# The least eigenvalue at a unit diagonal is raised to this, times the longest step that a scale would take alone
# (Levenberg and Marquardt). Scales that the data cannot tell apart then stay as they are, and no other is slowed.
_DAMPING = 0.03
# After a step that the line search has cut, the damping is at least the first, and grows by the second.
_CUT_DAMPING, _DAMPING_GROWTH = 1e-4, 10
# A damped step's gain stands for no more than so many times itself.
_MOST_HIDDEN = 100


class Scoring:
    """Each coordinate is a change as a share of a variance, of a fading summand's strength, or in any other log."""

    def __init__(self, least_dispersion: float | None) -> None:
        self._least_dispersion = least_dispersion
        self._earlier: list[Evaluation] = []
        self._aim: Array | None = None
        self._damping = 0.0

    def step(self, found: Evaluation) -> Step:
        """In the logs."""
        if self._aim is None or np.array_equal(found.logs, self._aim):
            self._damping = self._damping / _DAMPING_GROWTH * (self._damping > _CUT_DAMPING**2)
        else:
            self._damping = min(max(self._damping * _DAMPING_GROWTH, _CUT_DAMPING), 1)
        signs, is_scale = np.where(found.powers < 0, -1, 1), found.powers != 0
        gradient, curvature = signs * found.gradient, self._curvature(found) * np.outer(signs, signs)
        alone = gradient / curvature.diagonal()
        constraints = self._constraints(found, gradient, alone < 1)

        def solved(damping: float) -> Step:
            damped = LocalCurvature(curvature + np.diag(damping * curvature.diagonal()))
            return bounded_step(0 * gradient, gradient, damped, constraints, _APPROACH)

        sizes = np.sqrt(curvature.diagonal())
        weakest = np.linalg.eigvalsh(np.nan_to_num(curvature / np.outer(sizes, sizes)))[0]
        least = max(_DAMPING * min(np.abs(alone[alone < 1]).max(initial=0), 1) - max(weakest, 0), 0)
        damping, free = max(least, self._damping), solved(least)
        while True:
            change, gain = free if damping == least else solved(damping)
            change = np.maximum(change, constraints.lower)
            direction = np.where(is_scale, np.log1p(change), change)
            # The line search follows a straight line in the logs, which must lead down too. That of a short step does.
            if not gradient @ direction > -gain / 10 or not gain > 0 or damping > 1e3:
                break
            damping = max(damping * _DAMPING_GROWTH, _CUT_DAMPING)
        self._aim = found.logs + signs * direction
        return Step(signs * direction, min(free.gap, _MOST_HIDDEN * gain))

    def _constraints(self, found: Evaluation, gradient: Array, is_inside: BoolArray) -> Constraints:
        is_scale, zeros = found.powers != 0, np.zeros(len(gradient))
        # Rounding can grow on the way to 0, and must stay under what is left to gain.
        left = min(max(_ZERO_NATS, 10 * found.noise), PROMISED_NATS / 4)
        to_zero = np.clip(left / np.maximum(gradient, left), _LEAST_SHARE, 1) - 1
        lower = np.where(is_scale, np.where(is_inside, np.minimum(to_zero, -_APPROACH), to_zero), -_LONGEST)
        if self._least_dispersion is not None:
            lower[-1] = np.clip(np.round(self._least_dispersion / np.exp(found.logs[-1]), 12), _LEAST_SHARE, 1) - 1
        return Constraints(
            lower, np.where(is_scale, _MOST_GROWTH * found.totals / np.abs(found.df), _LONGEST), zeros, zeros
        )

    def _curvature(self, found: Evaluation) -> Array:
        """The information, with a BFGS update from each of the last short steps."""
        curvature, powers = found.information.copy(), found.powers
        trail = [*self._earlier, found][-len(powers) - 1 :]
        stretches = [np.exp(powers * (each.logs - found.logs)) for each in trail]
        # In these coordinates. The slope in a variance falls off with the information, which no secant need learn.
        shares = [
            each.information.diagonal() / stretch**2 / curvature.diagonal()
            for each, stretch in zip(trail, stretches, strict=True)
        ]
        far = [number for number, share in enumerate(shares) if np.abs(np.log(share)).max() > _LONGEST]
        first = far[-1] + 1 if far else 0
        places = [
            np.where(powers == 0, each.logs, powers * stretch) for each, stretch in zip(trail, stretches, strict=True)
        ]
        slopes = [
            each.gradient / stretch / share for each, stretch, share in zip(trail, stretches, shares, strict=True)
        ]
        self._earlier = trail[first:]
        for step, turn in zip(np.diff(places[first:], axis=0), np.diff(slopes[first:], axis=0), strict=True):
            predicted = curvature @ step
            if (expected := step @ predicted) > 0:
                if step @ turn < _LEAST_SECANT_SHARE * expected:
                    turn = predicted + (1 - _LEAST_SECANT_SHARE) * expected / (expected - step @ turn) * (
                        turn - predicted
                    )
                curvature += np.outer(turn, turn) / (step @ turn) - np.outer(predicted, predicted) / expected
        return curvature
