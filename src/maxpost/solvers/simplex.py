"""The last stretch to a minimum that lies on a corner, where derivatives mislead."""

from collections.abc import Callable

import numpy as np

from maxpost.arrays import Array
from maxpost.solvers.descent import PROMISED_NATS, StalledError

_MOST_RESTARTS = 12


def simplex_minimum(value: Callable[[Array], float], start: Array, axes: Array) -> Array:
    """Nelder and Mead's search (1965), restarted until it gains nothing. `axes` are one standard error long."""
    from scipy.optimize import minimize

    size = len(start)
    place, least = np.zeros(size), value(start)
    for restart in range(_MOST_RESTARTS):
        corners = place + (-0.1) ** (1 + restart % 2) * np.eye(size + 1, size, -1)
        options = {"initial_simplex": corners, "xatol": 1e-6, "fatol": PROMISED_NATS / 100, "adaptive": size > 2}
        found = minimize(lambda at: value(start + axes @ at), place, method="Nelder-Mead", options=options)
        gain, place, least = least - found.fun, found.x, found.fun
        if restart and gain < PROMISED_NATS / 10:
            return np.asarray(start + axes @ place)
    raise StalledError("The model has a corner here, and the search along it did not end.", start + axes @ place)
