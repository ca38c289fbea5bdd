"""The derivatives that the user gives, and the error for wrong ones."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from maxpost.arrays import Array, floats
from maxpost.errors import InputError, listed
from maxpost.fusion.model.function import Caller, UserFunction
from maxpost.solvers.differences import Differences

# A stated slope may miss by this share of the largest, beyond the error of the differences.
_MISMATCH = 1e-3


class UserGradient:
    """Gives a row for each parameter, and a column for each value of the function. NaN where it has no value.

    The user's function returns a dict by name or a tuple in the order of `start`, or else one array whose last axis
    runs over the parameters.
    """

    def __init__(self, gradient: Callable[..., Any], function: UserFunction, role: str, count: int = 1) -> None:
        if not callable(gradient):
            raise InputError(f"gradient must be a function of the same arguments as {role}; got {gradient!r:.60}.")
        self._parameters, self._role, self._count = function.parameters, role, count
        self._call = Caller(gradient, self._parameters.shapes)
        self._held = self._parameters.fixed == self._parameters.fixed
        with np.errstate(all="ignore"):
            self._at_start = self._rows(self._call.first_call(function.start, "gradient"))

    def __call__(self, x: Array) -> Array:
        try:
            returned = self._call(x)
        except (ArithmeticError, ValueError):
            return np.full((len(x), self._count), np.nan)
        return self._rows(returned)

    def wrong(self, place: int, x: Array, stated: float, measured: float, of: str = "slope") -> InputError:
        name, role = self._parameters.names[place], self._role
        hint = f" It must be the gradient of {role} itself, not of its negative." * bool(
            abs(stated + measured) < 0.01 * abs(measured)
        )
        return InputError(
            f"gradient does not agree with {role}: near {name} = {x[place]:.6g} it gives a {of} of {stated:.6g} in "
            f"{name!r}, where differences of {role} give {measured:.6g}.{hint} Mend it, or leave gradient out."
        )

    def is_unchanged(self) -> bool:
        """It has no snapshot, so it serves after the fit only while its variables are as they were."""
        with suppress(Exception):
            return np.array_equal(self(self._parameters.start), self._at_start, equal_nan=True)
        return False

    def _rows(self, returned: Any) -> Array:
        shapes, size = self._parameters.shapes, len(self._held)
        if hasattr(returned, "keys") and set(returned.keys()) & set(shapes):
            rows = self._by_argument(returned)
        elif isinstance(returned, tuple | list) and len(returned) == len(shapes):
            rows = self._by_argument(dict(zip(shapes, returned, strict=True)))
        else:
            values = floats(returned, "What gradient returns")
            if values.size != size * self._count or (min(size, self._count) > 1 and values.shape[-1] != size):
                raise InputError(
                    f"gradient returns shape {values.shape}. It must give a dict of the derivatives in "
                    f"{listed(shapes)}, or one array with its last axis over all {size:,} parameters."
                )
            rows = values.reshape(self._count, size).T.copy()
        rows[self._held] = 0
        return rows

    def _by_argument(self, parts: Mapping[str, Any]) -> Array:
        rows, first = np.empty((len(self._held), self._count)), 0
        for name, shape in self._parameters.shapes.items():
            own = slice(first, first := first + prod(shape))
            if self._held[own].all():
                continue
            if name not in parts:
                raise InputError(f"gradient gives no derivative in {name!r}. It needs one for each that is not fixed.")
            part = floats(parts[name], f"The gradient in {name!r}")
            is_constant = part.size == 1 == prod(shape)
            fits = part.size == prod(shape) * self._count and (self._count == 1 or part.shape[-len(shape) :] == shape)
            if not (is_constant or fits or (not shape and part.size == self._count)):
                wanted = (self._count,) * (self._count > 1) + shape
                raise InputError(f"The gradient in {name!r} has shape {part.shape}. It must have shape {wanted}.")
            rows[own] = part.reshape(-1, prod(shape)).T
        return rows


class StatedJacobian(Differences):
    """The user's, wherever it has a value. It is checked against differences whenever their steps are chosen."""

    def __init__(self, gradient: UserGradient, function: Callable[[Array], Array], *limits: Any) -> None:
        super().__init__(function, *limits)
        self._gradient = gradient

    def tuned(self, x: Array, values: Array, *, finest: bool = False) -> Array:
        measured, stated = super().tuned(x, values, finest=finest), self._gradient(x)
        if not np.isfinite(stated).all():
            return measured
        for place, error in enumerate(self.errors):
            misses = stated[place] - measured[place]
            if error and np.linalg.norm(misses) > (_MISMATCH + 20 * error) * np.linalg.norm(measured[place]):
                worst = np.abs(misses).argmax()
                raise self._gradient.wrong(place, x, stated[place, worst], measured[place, worst])
        return stated

    def central(self, x: Array, values: Array) -> Array:
        return stated if np.isfinite(stated := self._gradient(x)).all() else super().central(x, values)

    def forward(self, x: Array, values: Array) -> Array:
        return stated if np.isfinite(stated := self._gradient(x)).all() else super().forward(x, values)
