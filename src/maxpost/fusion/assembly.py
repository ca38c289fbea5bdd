"""From readings, a model and noise to the fields of an estimate."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import EPSILON, Array, check_same_order, finite_floats, refuse_first, row_labels
from maxpost.errors import ConvergenceError, InputError, NoEstimateError, listed, unknown
from maxpost.estimate.covariance import MAX_DENSE_PARAMETERS
from maxpost.estimate.fingerprint import fingerprint
from maxpost.estimate.lazy import Lazy
from maxpost.fusion.inference.agreement import Agreement, agreement
from maxpost.fusion.inference.conflict import retested
from maxpost.fusion.inference.limits import released_root
from maxpost.fusion.inference.retained import FittedReadings, RetainedFit
from maxpost.fusion.model.counts import PoissonNoise
from maxpost.fusion.model.curves import CurveReadings
from maxpost.fusion.model.function import UserFunction
from maxpost.fusion.model.gradient import UserGradient
from maxpost.fusion.model.inputs import CurveModel
from maxpost.fusion.model.linear import LinearReadings
from maxpost.fusion.model.noise import LaplaceNoise, ReadingNoise, UnknownNoise, stated_noise
from maxpost.fusion.model.parameters import Bounds, Fixed, Parameters, named_start, start_or_prior
from maxpost.fusion.model.readings import Readings
from maxpost.fusion.model.sampled import sampled_start
from maxpost.fusion.model.sensors import SensorNoise, favoured_starts, with_sensor_noises
from maxpost.fusion.model.unknown_noise import solve_with_noise, unknown_noise
from maxpost.parametric.solution import ParametricFit, least, prior_of, solve
from maxpost.priors.parsing import parse_prior
from maxpost.priors.penalty import Penalty
from maxpost.tables.containers import computed

_LARGEST = 1e100  # squares and their ratios must fit in a float
_MOST_CARRIED = 1000  # a track's sensors are fewer, and their covariance matrix takes 8 MB
# The shares of a count at which its loss is cut in turn, on the way to expectations that are all positive.
_FLOORS = (1e-1, 1e-3, 1e-6)


class _Problem(NamedTuple):
    readings: Readings
    parameters: Parameters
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
    fixed: Fixed | None = None,
    scale: Any = None,
    sensors: Any = None,
    gradient: Callable[..., Any] | None = None,
    curve: CurveModel | None = None,
    names: tuple[str, ...] | None = None,
    noise_df: float = np.inf,
) -> dict[str, Any]:
    """Those of `fuse`. A function has its `x` already, which `curve` keeps.

    `names` are for a matrix's columns, and `noise_df` are the degrees of freedom behind a stated noise.
    """
    if information not in (None, "observed", "expected"):
        raise unknown("information", information, ("observed", "expected"))
    given = computed({"z": z, "model": model, "noise": noise, "scale": scale, "sensors": sensors})
    z, model, noise, scale, sensors = given.values()
    values, parsed = finite_floats(z, "z").copy(), parse_prior(prior)
    if not values.size:
        raise InputError("z has no readings. Pass at least one.")
    for name in list(given)[1:]:
        check_same_order(row_labels(z), row_labels(given[name]), f"z and {name}")
    with np.errstate(all="ignore"):
        _check_size("z", max(values.max(), -values.min()) or 1)
        noise_at = partial(_noise, values, noise, scale, sensors)
        if callable(model):
            parameters = Parameters.of(start_or_prior(start, parsed, model, fixed), bounds, fixed)
            problem = _curve(z, values, UserFunction(model, parameters, "model"), gradient, noise_at)
        elif gradient is not None:
            raise InputError("gradient= goes with a function as model. A matrix is its own.")
        else:
            problem = _linear(values, model, noise_at(EPSILON), start, bounds, fixed, names)
        readings = problem.readings
        is_expected = information == "expected" if information else readings.noise.is_normal
        readings.observed = not is_expected or not (callable(model) or isinstance(readings.noise, PoissonNoise))
        if curve is not None and isinstance(readings, CurveReadings) and parsed is None:
            problem = problem._replace(start=sampled_start(readings, curve, problem.parameters.start))
        label = getattr(z, "name", None)
        fields = _estimate(problem, values.reshape(-1), parsed, noise_df, prior, label, curve)
    return fields | {"_is_scaled": scale is not None}


def _check_size(name: str, sizes: Array | float) -> None:
    if not 1 / _LARGEST < np.min(sizes) <= np.max(sizes) < _LARGEST:
        raise InputError(f"{name} must be between {1 / _LARGEST:g} and {_LARGEST:g} in size. Change its units.")


def _noise(z: Array, noise: Any, scale: Any, sensors: Any, precision: float) -> ReadingNoise:
    """`precision` is that of the model's arithmetic."""
    factors = None if scale is None else noise_factors(scale, z.shape)
    if noise is None:
        common = unknown_noise(z.reshape(-1), precision, factors)
        return common if sensors is None else SensorNoise.of(sensors, z.shape, common)
    if sensors is not None:
        raise InputError("sensors= estimates each sensor's noise, so leave out noise=. Or state that for each reading.")
    if isinstance(noise, str) and noise.lower() == "poisson":
        if factors is not None:
            raise InputError(
                "A count's noise follows from its expectation. Put an exposure in the model, not in scale=."
            )
        return PoissonNoise.of(z)
    stated = stated_noise(noise, z.shape)
    stated = stated if factors is None else stated.scaled(factors)
    _check_size("noise", stated.scale)
    return stated


def noise_factors(scale: Any, shape: tuple[int, ...]) -> Array:
    factors = finite_floats(scale, "scale")
    refuse_first(factors, factors <= 0, "scale", "It multiplies a reading's noise, so it must be above 0.")
    _check_size("scale", factors if factors.size else 1)
    if factors.ndim and factors.squeeze().shape != tuple(length for length in shape if length != 1):
        raise InputError(f"scale has shape {factors.shape}, and the readings have {shape}. Give one for each.")
    return factors.flatten() if factors.ndim else np.full(shape, factors).reshape(-1)


def _curve(
    z: object, values: Array, function: UserFunction, gradient: Any, noise_at: Callable[[float], ReadingNoise]
) -> _Problem:
    check_same_order(row_labels(z), row_labels(function.first), "z and what model returns")
    if function.shape and np.squeeze(np.empty(function.shape, bool)).shape != values.squeeze().shape:
        raise InputError(
            f"model returns shape {function.shape}, and z has {values.shape}. It must predict every reading."
        )
    noise = noise_at(function.precision)
    jacobian = None if gradient is None else UserGradient(gradient, function, "model", values.size)
    readings = CurveReadings(_less_offset(values, noise), noise, function, jacobian, observed=False)
    return _Problem(readings, function.parameters, function.start, "function")


def _less_offset(values: Array, noise: ReadingNoise) -> Array:
    return values.reshape(-1) - noise.offset if np.any(noise.offset) else values.reshape(-1)


def _linear(
    values: Array,
    model: Any,
    noise: ReadingNoise,
    start: Any,
    bounds: Bounds | None,
    fixed: Fixed | None,
    names: tuple[str, ...] | None,
) -> _Problem:
    if values.squeeze().ndim > 1:
        raise InputError(
            f"z has shape {values.shape}. Pass the readings as one list, such as z.ravel(); if they are of "
            "several quantities, say which is which with a matrix as model."
        )
    if model is None:
        matrix, names = np.ones((values.size, 1)), ("x",)
        bounds = bounds or ({"x": (0, None)} if isinstance(noise, PoissonNoise) else None)
    else:
        matrix = checked_matrix(model, values.size)
        names = names or column_names(model) or tuple(f"x{place}" for place in range(matrix.shape[1]))
        if len(names) != matrix.shape[1]:
            raise InputError(f"model has {matrix.shape[1]} columns. It needs one for each of {listed(names)}.")
    named = {} if start is None else named_start(start)
    if named and (set(named) != set(names) or any(value.ndim for value in named.values())):
        raise InputError(f"start must name {listed(names)}, or be left out: a linear model needs none.")
    zero = np.zeros(())
    parameters = Parameters.of({name: named.get(name, zero) for name in names}, bounds, fixed, is_started=bool(named))
    if not noise.is_normal:  # its limits will need every row again, and the caller may reuse the array
        matrix = matrix.copy()
    readings = LinearReadings(_less_offset(values, noise), noise, matrix, names, parameters.box)
    return _Problem(
        readings, parameters, parameters.start if named else None, "quantity" if model is None else "linear"
    )


def column_names(model: object) -> tuple[str, ...] | None:
    columns = tuple(getattr(model, "column_names", getattr(model, "columns", ())))
    if not columns or not all(isinstance(column, str) for column in columns):
        return None
    if len(set(columns)) < len(columns):
        raise InputError(f"model has columns of the same name, among {listed(columns)}. Rename them.")
    return columns


def checked_matrix(model: Any, count: int) -> Any:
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


def _estimate(
    problem: _Problem, z: Array, prior: object, noise_df: float, stated: object, label: object, curve: CurveModel | None
) -> dict[str, Any]:
    whole, noise = problem.readings, problem.readings.noise
    solution, sds, dfs = _solved(problem, prior)
    fitted = whole.predict(solution.mode.x)
    u = noise.standardised(whole.z, fitted)
    if (impossible := noise.impossible(u)).any():
        raise _impossible(noise, int(impossible.argmax()))
    by_sensor, is_common = isinstance(noise, SensorNoise), len(sds) > len(dfs)
    levels: Any = sds[noise.codes] if isinstance(noise, SensorNoise) else sds[0] if is_common else 1
    scores = u / (levels if np.all(levels) else 1) if len(sds) else noise.scores(u)
    rows = FittedReadings(z, fitted, noise.scale * levels, scores, label if isinstance(label, str) else "", curve)
    fit = RetainedFit.of(solution, rows, eager=problem.form == "function", noise_df=noise_df)
    verdict = Agreement() if len(sds) else agreement(fit, whole, u)
    notes = ["The model fits the readings exactly, so the noise and the errors are 0."] * (not sds.all())
    form = "estimated" if len(sds) or noise_df < np.inf else "stated" if noise.upper is None else "correlated"
    return dict(
        **fit.fields(extra_parameters=len(sds), notes=[*notes, *verdict.notes], retest=partial(retested, fit, stated)),
        n=float(len(z)),
        residual_df=len(z) - solution.effective_parameters() if is_common else noise_df,
        _fingerprint=Lazy(lambda: tuple(fingerprint(z, None, isinstance(noise, PoissonNoise)))),
        chi2=verdict.chi2,
        chi2_df=float(verdict.df),
        chi2_pvalue=verdict.pvalue,
        _noise=None if by_sensor else float(sds[0]) if is_common else noise.stated,
        _sensors=dict(zip(getattr(noise, "labels", ()), zip(sds.tolist(), dfs.tolist(), strict=False), strict=True)),
        _form=problem.form,
        _noise_array=noise.as_array() if len(z) <= _MOST_CARRIED and not len(sds) else None,
        _noise_form=form,
        _bounds=problem.parameters.bounds,
        _fixed=problem.parameters.fixed_names,
        _information="observed" if whole.observed else "expected",
        _band_root=None if (solution.mode.free | solution.held).all() else released_root(fit),
    )


def _solved(problem: _Problem, prior: object) -> tuple[ParametricFit, Array, Array]:
    """And the standard deviations that are estimated. Those of sensors have their degrees of freedom too."""
    readings, starts = _prepared(problem, prior)
    if isinstance(readings.noise, SensorNoise):
        return with_sensor_noises(solve(readings, starts, prior), readings)
    if isinstance(readings.noise, UnknownNoise):
        solution, sd = solve_with_noise(readings, starts, prior)
        return solution, np.array([sd]), np.zeros(0)
    return solve(readings, starts, prior), np.zeros(0), np.zeros(0)


def _impossible(noise: ReadingNoise, place: int) -> NoEstimateError:
    if isinstance(noise, PoissonNoise):
        return NoEstimateError(
            f"The fit improves until the model expects fewer than 0 counts for z[{place}]. Keep it positive: bound "
            "its yields or levels at 0, as in bounds={'b': (0, None)}, or write a background as np.exp(…)."
        )
    return NoEstimateError(
        f"No parameters were found under which noise={noise.stated!r} could have given every reading, "
        f"such as z[{place}]. Use a wider law."
    )


def _prepared(problem: _Problem, prior: object) -> tuple[Readings, list[Array]]:
    """The likelihood to solve, and its starts. Under any law of noise, least squares gives the first."""
    readings, _, start, form = problem
    noise = readings.noise
    normal = readings if noise.is_normal else readings.with_noise(noise.as_normal())
    starts = [] if start is None else [start]
    if isinstance(normal, LinearReadings):
        normal = normal.reduced()
        start = normal.origin
    assert start is not None
    if noise.is_normal:
        return normal, [start]
    penalty = prior_of(readings, prior)[1]
    start = _least_or_start(normal, penalty, start)
    if isinstance(noise, SensorNoise):
        return readings, [start, *favoured_starts(readings, noise, start)]
    if isinstance(noise, PoissonNoise):
        return readings, [_with_positive_means(readings, noise, penalty, start), *starts]
    if form == "quantity" and noise.resists_outliers:
        starts.append(np.array([np.median(readings.z)]))
    if not (form == "quantity" and noise.resists_outliers and penalty.is_flat and np.ndim(noise.scale) == 0):
        starts.append(start)
    if isinstance(noise, LaplaceNoise) and form != "quantity":
        # A corner fails the test that an optimum is quadratic, so that test is made with the corner rounded.
        starts = [solve(readings.with_noise(replace(noise, rounded=1.0)), starts, prior).mode.x]
        readings.regular = True
    return readings, starts


def _least_or_start(readings: Readings, penalty: Penalty, start: Array) -> Array:
    with suppress(ConvergenceError):
        return least(readings, penalty, start)[0]
    return np.clip(start, readings.lower, readings.upper)


def _with_positive_means(readings: Readings, noise: PoissonNoise, penalty: Penalty, start: Array) -> Array:
    for floor in _FLOORS:
        if (readings.predict(start) > floor * noise.counts)[noise.counts > 0].all():
            return start
        start = _least_or_start(readings.with_noise(replace(noise, floor=floor)), penalty, start)
    if not (is_positive := (readings.predict(start) > 0) | (noise.counts == 0)).all():
        raise NoEstimateError(
            f"No parameters were found under which the model expects any count for z[{is_positive.argmin()}], which "
            "has some. Add a background to the model, or try a start nearer the answer."
        )
    return start
