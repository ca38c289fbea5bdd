"""From readings, a model and noise to the fields of an estimate."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array, check_same_order, finite_floats, row_labels
from maxpost.errors import ConvergenceError, InputError, NoEstimateError, listed, unknown
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.estimate.fingerprint import fingerprint
from maxpost.estimate.lazy import Lazy
from maxpost.fusion.inference.agreement import Agreement, agreement
from maxpost.fusion.inference.conflict import retested
from maxpost.fusion.inference.retained import FittedReadings, RetainedFit
from maxpost.fusion.model.arguments import Bounds, UserFunction, checked_bounds, named_start, start_or_prior
from maxpost.fusion.model.curves import CurveReadings
from maxpost.fusion.model.linear import LinearReadings
from maxpost.fusion.model.noise import LaplaceNoise, LawNoise, ReadingNoise, UnknownNoise, stated_noise
from maxpost.fusion.model.readings import Readings
from maxpost.fusion.model.unknown_noise import solve_with_noise, unknown_noise
from maxpost.parametric.solution import least, solve, stated_prior
from maxpost.priors.parsing import parse_prior
from maxpost.tables.containers import computed

_LARGEST = 1e100  # squares and their ratios must fit in a float
_MOST_CARRIED = 1000  # a track's sensors are fewer, and their covariance matrix takes 8 MB


class _Problem(NamedTuple):
    readings: Readings
    start: Array | None
    form: str


def fusion_fields(
    z: Any,
    model: Any,
    noise: Any,
    prior: object,
    start: Any,
    bounds: Bounds | None,
    information: str | None,
    *,
    names: tuple[str, ...] | None = None,
    noise_df: float = np.inf,
) -> dict[str, Any]:
    """Those of `fuse`, with `names` for a matrix's columns, and the degrees of freedom behind a stated noise."""
    if information not in (None, "observed", "expected"):
        raise unknown("information", information, ("observed", "expected"))
    z, model, noise = computed({"z": z, "model": model, "noise": noise}).values()
    values, parsed = finite_floats(z, "z").copy(), parse_prior(prior)
    if not values.size:
        raise InputError("z has no readings. Pass at least one.")
    check_same_order(row_labels(z), row_labels(noise), "z and noise")
    with np.errstate(all="ignore"):
        stated = None if noise is None else stated_noise(noise, values.shape)
        _check_size("z", np.abs(values).max() or 1)
        _check_size("noise", 1 if stated is None else stated.scale)
        if callable(model):
            start = start_or_prior(start, parsed, model)
            observed = information == "observed" if information else not (stated is None or stated.is_normal)
            problem = _curve(z, values, model, stated, start, bounds, observed)
        else:
            check_same_order(row_labels(z), row_labels(model), "z and model")
            problem = _linear(values, model, stated, start, bounds, names)
        return _estimate(problem, values.reshape(-1), parsed, noise_df, prior)


def _check_size(name: str, sizes: Array | float) -> None:
    if not 1 / _LARGEST < np.min(sizes) <= np.max(sizes) < _LARGEST:
        raise InputError(f"{name} must be between {1 / _LARGEST:g} and {_LARGEST:g} in size. Change its units.")


def _curve(
    z: object, values: Array, model: Any, noise: ReadingNoise | None, start: Any, bounds: Bounds | None, observed: bool
) -> _Problem:
    limits = checked_bounds(bounds, tuple(start), start)
    function = UserFunction(model, start, "model")
    check_same_order(row_labels(z), row_labels(function.first), "z and what model returns")
    if function.shape and np.squeeze(np.empty(function.shape, bool)).shape != values.squeeze().shape:
        raise InputError(
            f"model returns shape {function.shape}, and z has {values.shape}. It must predict every reading."
        )
    flat = values.reshape(-1)
    noise = noise or unknown_noise(flat, function.precision)
    return _Problem(CurveReadings(flat - noise.offset, noise, function, limits, observed), function.start, "function")


def _linear(
    values: Array,
    model: Any,
    noise: ReadingNoise | None,
    start: Any,
    bounds: Bounds | None,
    names: tuple[str, ...] | None,
) -> _Problem:
    if values.squeeze().ndim > 1:
        raise InputError(
            f"z has shape {values.shape}. Pass the readings as one list, such as z.ravel(); if they are of "
            "several quantities, say which is which with a matrix as model."
        )
    flat = values.reshape(-1)
    if model is None:
        matrix, names = np.ones((len(flat), 1)), ("x",)
    else:
        matrix = _matrix(model, len(flat))
        names = names or column_names(model) or tuple(f"x{place}" for place in range(matrix.shape[1]))
        if len(names) != matrix.shape[1]:
            raise InputError(f"model has {matrix.shape[1]} columns. It needs one for each of {listed(names)}.")
    named = {} if start is None else named_start(start)
    if named and set(named) != set(names):
        raise InputError(f"start must name {listed(names)}, or be left out: a linear model needs none.")
    noise = noise or unknown_noise(flat, EPSILON)
    if not noise.is_normal:  # its limits will need every row again, and the caller may reuse the array
        matrix = matrix.copy()
    readings = LinearReadings(flat - noise.offset, noise, matrix, names, checked_bounds(bounds, names, named))
    first = np.array([named[name] for name in names]) if named else None
    return _Problem(readings, first, "quantity" if model is None else "linear")


def column_names(model: object) -> tuple[str, ...] | None:
    columns = tuple(getattr(model, "column_names", getattr(model, "columns", ())))
    if not columns or not all(isinstance(column, str) for column in columns):
        return None
    if len(set(columns)) < len(columns):
        raise InputError(f"model has columns of the same name, among {listed(columns)}. Rename them.")
    return columns


def _matrix(model: Any, count: int) -> Any:
    if hasattr(model, "tocsr"):
        matrix = model.tocsr().astype(float)
        finite_floats(matrix.data, "model.tocsr().data")
    elif isinstance(model, str):
        raise InputError("model must be a matrix or a function, not text. For a formula, use mp.fit.")
    else:
        matrix = finite_floats(model, "model")
        if matrix.ndim < 2:
            matrix = matrix.reshape((1, -1) if count == 1 else (-1, 1))
    if matrix.ndim != 2 or matrix.shape[0] != count or not matrix.shape[1]:
        raise InputError(
            f"model has shape {matrix.shape}. It needs a row for each of the {count:,} readings, and a "
            "column for each parameter. To state the noise, name it: noise=…"
        )
    if matrix.shape[1] > MAX_DENSE_PARAMETERS:
        raise InputError(
            f"model has {matrix.shape[1]:,} columns, and fuse takes at most {MAX_DENSE_PARAMETERS:,}. "
            "For more, use mp.fit with precision= and dispersion=1."
        )
    return matrix


def _estimate(problem: _Problem, z: Array, prior: object, noise_df: float, stated: object) -> dict[str, Any]:
    whole, noise = problem.readings, problem.readings.noise
    readings, starts = _prepared(problem, prior)
    estimated = isinstance(noise, UnknownNoise)
    solution, sd = solve_with_noise(readings, starts, prior) if estimated else (solve(readings, starts, prior), 0)
    fitted = whole.predict(solution.mode.x)
    u = noise.whiten(whole.z - fitted)
    if isinstance(noise, LawNoise) and (impossible := noise.impossible(u)).any():
        raise NoEstimateError(
            f"No parameters were found under which noise={noise.law!r} could have given every reading, "
            f"such as z[{impossible.argmax()}]. Use a wider law."
        )
    rows = FittedReadings(z, fitted, sd or noise.scale, u / (sd or 1) if estimated else noise.scores(u))
    fit = RetainedFit.of(solution, rows, eager=problem.form == "function", noise_df=noise_df)
    verdict = Agreement() if estimated else agreement(fit, whole, u)
    notes = ["The model fits the readings exactly, so the noise and the errors are 0."] * (estimated and not sd)
    return dict(
        **fit.fields(extra_parameters=estimated, notes=[*notes, *verdict.notes], retest=partial(retested, fit, stated)),
        n=float(len(z)),
        residual_df=len(z) - solution.effective_parameters() if estimated else noise_df,
        _fingerprint=Lazy(lambda: tuple(fingerprint(z, None, False))),
        chi2=verdict.chi2,
        chi2_df=float(verdict.df),
        chi2_pvalue=verdict.pvalue,
        noise=sd if estimated else noise.stated,
        _form=problem.form,
        _noise_array=noise.as_array() if len(z) <= _MOST_CARRIED else None,
        _noise_form="estimated"
        if estimated or noise_df < np.inf
        else "stated"
        if noise.upper is None
        else "correlated",
        _bounds=(whole.lower, whole.upper),
        _information="expected" if isinstance(whole, CurveReadings) and not whole.observed else "observed",
    )


def _prepared(problem: _Problem, prior: object) -> tuple[Readings, list[Array]]:
    """The likelihood to solve, and its starts. Under any law of noise, least squares gives the first."""
    readings, start, form = problem
    noise = readings.noise
    normal = readings if noise.is_normal else readings.with_noise(noise.as_normal())
    starts = [] if start is None else [start]
    if isinstance(normal, LinearReadings):
        normal = normal.reduced()
        start = normal.origin
    assert start is not None
    if noise.is_normal:
        return normal, [start]
    penalty = stated_prior(prior, readings.names)[1]
    with suppress(ConvergenceError):
        start = least(normal, penalty, start)[0]
    if form == "quantity" and noise.resists_outliers:
        starts.append(np.array([np.median(readings.z)]))
    if not (form == "quantity" and noise.resists_outliers and penalty.is_flat):
        starts.append(start)
    if isinstance(noise, LaplaceNoise) and form != "quantity":
        # A corner fails the test that an optimum is quadratic, so that test is made with the corner rounded.
        starts = [solve(readings.with_noise(replace(noise, rounded=1.0)), starts, prior).mode.x]
        readings.regular = True
    return readings, starts
