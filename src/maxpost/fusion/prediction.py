"""What a fitted model predicts at other places, and the limits of that."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from maxpost.arrays import EPSILON, Array, floats
from maxpost.errors import ChangedDataError, InputError, listed, unknown
from maxpost.estimate.ranges import Unbounded
from maxpost.fusion.assembly import checked_matrix, column_names
from maxpost.fusion.inference.retained import CHANGED, FittedReadings
from maxpost.fusion.model.function import Caller
from maxpost.fusion.model.inputs import of_own_arguments, with_inputs
from maxpost.fusion.model.parameters import argument_names
from maxpost.laws import Law
from maxpost.solvers.differences import Differences

# The quantiles of a law of noise are taken at these normal scores, and blurred at so many widths.
_SCORES, _WIDTHS = np.linspace(-7, 7, 1401), 25
_AS_POISSON = 1e9  # a negative binomial's theta, over its mean


class Prediction(NamedTuple):
    """`slopes` gives the Jacobian of the flattened `values`, with a row for each of them."""

    values: Array
    slopes: Callable[[], Any]


def by_matrix(rows: Any, names: tuple[str, ...], parameters: Array) -> Prediction:
    if (columns := column_names(rows)) and set(columns) != set(names):
        raise InputError(f"x has the columns {listed(columns)}. It needs one for each of {listed(names)}.")
    shape = rows.shape if hasattr(rows, "shape") else floats(rows, "x").shape
    matrix = checked_matrix(rows, shape[0] if len(shape) > 1 or (shape and len(names) == 1) else 1)
    if matrix.shape[1] != len(names):
        raise InputError(f"x has {matrix.shape[1]} columns. It takes new rows of the model, with {listed(names)}.")
    matrix = matrix[:, [columns.index(name) for name in names]] if columns else matrix
    return Prediction(matrix @ parameters, lambda: matrix)


def by_function(
    model: Callable[..., Any], x: Any, arguments: Mapping[str, Any], box: tuple[Array, Array]
) -> Prediction:
    """`model` may take only some of the `arguments`. It is called within the `box`."""
    function = with_inputs(model, x, arguments)
    if missing := set(argument_names(function, required=True) or ()) - set(arguments):
        raise InputError(f"model takes {listed(sorted(missing))}, and the parameters are {listed(arguments)}.")
    call = Caller(of_own_arguments(function, arguments), {name: np.shape(each) for name, each in arguments.items()})
    parameters = np.concatenate([np.ravel(value) for value in arguments.values()])
    first = np.asarray(call(parameters))
    values = np.array(floats(first, "What model returns"))
    finite = np.isfinite(values.reshape(-1))

    def moved(parameters: Array) -> Array:
        with suppress(ArithmeticError, ValueError):
            return np.asarray(call(parameters), float).reshape(-1)[finite]
        return np.full(np.count_nonzero(finite), np.nan)

    def slopes() -> Array:
        precision = max(float(np.finfo(first.dtype).eps), EPSILON) if first.dtype.kind == "f" else EPSILON
        rows = np.full((values.size, len(parameters)), np.nan)
        rows[finite] = Differences(moved, *box, precision).tuned(parameters, values.reshape(-1)[finite]).T
        return rows

    if not values.ndim and isinstance(x, np.ndarray):  # a constant
        return Prediction(np.full(len(x), values), lambda: slopes().repeat(len(x), axis=0))
    return Prediction(values, slopes)


def fitted_model(rows: FittedReadings, arguments: Mapping[str, Any], box: tuple[Array, Array]) -> Callable[..., Any]:
    """The version of the model that still gives the fitted values."""
    assert rows.curve is not None
    for model in rows.curve.versions:
        with suppress(Exception):  # its variables may have become anything
            values = by_function(model, rows.curve.x, arguments, box).values.reshape(-1)
            if np.abs(values - rows.fitted).max() <= 1e-6 * np.abs(rows.fitted).max():
                return model
    raise ChangedDataError(CHANGED)


def of_sensors(known: Mapping[str, tuple[float, float]], sensors: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The sd of each new reading, and its degrees of freedom."""
    import pandas as pd

    try:
        codes, labels = pd.factorize(np.broadcast_to(sensors, shape).reshape(-1), use_na_sentinel=False)
    except ValueError:
        raise InputError(
            f"sensors has shape {np.shape(sensors)}. Give one label, or one for each prediction."
        ) from None
    for label in labels:
        if str(label) not in known:
            raise unknown("sensor", str(label), known)
    sd, df = np.reshape([known[str(label)] for label in labels], (-1, 2))[codes].T
    return sd.reshape(shape), df


def limits_of_means(means: Array, se: Array, critical: float) -> Array:
    """Of expected counts, which are never negative. Shape (2, predictions)."""
    centre = np.maximum(means, 0)
    scale = Unbounded.around(centre, se, (np.zeros(len(se)), np.full(len(se), np.inf)))
    return np.where(means >= 0, scale.value(np.outer([-critical, critical], se)), np.nan)


def limits_of_counts(means: Array, se: Array, tail: float) -> Array:
    """Poisson's law, with its mean drawn from a gamma law of that error."""
    from scipy.stats import nbinom

    centre = np.maximum(means, se)  # or a mean near 0 would put all its doubt into the farthest tail
    theta = np.fmin(np.square(centre / se), _AS_POISSON * np.maximum(centre, 1))
    limits = nbinom.ppf([[tail], [1 - tail]], theta, theta / (theta + centre))
    return np.where((means >= 0) & (se >= 0), limits, np.nan)


def blurred_quantiles(law: Law, sd: Array, tail: float) -> Array:
    """The quantiles at `tail` and 1 − `tail` of a draw from the law plus a normal error. Shape (2, errors)."""
    from scipy.optimize import brentq

    draws, weights = law.quantile(ndtr(_SCORES)), np.exp(-np.square(_SCORES) / 2)
    plain, known = law.quantile(np.array([tail, 1 - tail])), sd[np.isfinite(sd)]
    unit = float(plain[1] - plain[0]) / 4
    grid = unit * np.sinh(np.linspace(0, np.arcsinh(known.max(initial=0) / unit), _WIDTHS))

    def quantile(width: float, side: int) -> float:
        if width < unit / 100:
            return float(plain[side])
        chance, ends = (tail, 1 - tail)[side], (draws[0] - 10 * width, draws[-1] + 10 * width)
        return float(
            brentq(
                lambda at: np.average(ndtr((at - draws) / width), weights=weights) - chance,
                *ends,
                xtol=1e-6 * unit,
                maxiter=500,
            )
        )

    return np.array([np.interp(sd, grid, [quantile(width, side) for width in grid]) for side in (0, 1)])
