"""Readings of something that moves: `advance` and `update` are the two steps of Kalman's filter."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, chdtri

from maxpost.arrays import Array, finite_floats, floats, refuse_first
from maxpost.errors import InputError, listed, unknown, warn
from maxpost.estimate.covariance import Covariance
from maxpost.estimate.document import prior_entry, read_prior
from maxpost.estimate.fingerprint import fingerprint
from maxpost.estimate.lazy import Lazy, known
from maxpost.estimate.saved import Saved
from maxpost.fusion.assembly import column_names, fusion_fields
from maxpost.fusion.bounded import BoundedEstimate
from maxpost.fusion.model import kalman
from maxpost.fusion.model.kalman import Belief, Correction, Sensors
from maxpost.fusion.model.noise import stated_noise
from maxpost.laws import Law
from maxpost.priors.forms import JointNormal
from maxpost.priors.multivariate import MultivariateNormal, square_matrix
from maxpost.report.numbers import count, number
from maxpost.report.records import Description
from maxpost.solvers.roots import Root

# A filter takes millions of steps, so at the usual level it would warn all the time.
_LOST = 1e-9
_AGREEMENT = ("chi2", "chi2_df", "chi2_pvalue")
_NO_READINGS: dict[str, Any] = {
    **dict.fromkeys(("_loglik", "_effective_parameters", "_log_evidence"), known(0.0)),
    **dict.fromkeys(("_prior", "_prior_conflict", "_fingerprint"), known(None)),
    "n": 0.0,
    "_agreement": known((0.0, 0.0, nan)),
    "_innovations": np.zeros(0),
}


class Carried(NamedTuple):
    """What passes from step to step beside the belief. `noise_df` is finite where the noise was estimated."""

    names: tuple[str, ...]
    noise: Array | Law | float | None = None
    noise_df: float = inf


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Track(BoundedEstimate):
    """The state of something that moves, after `advance` or `update`. It holds no earlier step.

    `n`, `loglik` and the tests are those of this step's readings. `log_evidence` is their log-density given all
    earlier ones, so its sum over the steps is the log-likelihood of the motion and the noises.
    """

    kind = "track"

    _belief: Belief
    _carried: Carried
    _agreement: Lazy[tuple[float, float, float]]
    _innovations: Array

    @property
    def innovations(self) -> Array:
        """This step's readings less what was predicted for them; NaN for a missing one."""
        return self._innovations.copy()

    @property
    def noise(self) -> Array | Law | float | None:
        """That of the next readings, unless `update` states another."""
        noise = self._carried.noise
        return noise.copy() if isinstance(noise, np.ndarray) else noise

    @property
    def chi2(self) -> float:
        """The sum of the squared standardised residuals at the estimate."""
        return self._agreement()[0]

    @property
    def chi2_df(self) -> float:
        """The readings, less the directions that they determine."""
        return self._agreement()[1]

    @property
    def chi2_pvalue(self) -> float:
        """Whether the readings agree with each other. `prior_conflict` tests them against the prediction."""
        return self._agreement()[2]

    @property
    def bic(self) -> float:
        """Of this step's readings; NaN without any."""
        return super().bic if self.n else nan

    def advance(self, F: ArrayLike, Q: ArrayLike, *, control: ArrayLike | None = None) -> Track:
        """The state one step later: F·x + control + w, where w is normal with the covariance Q.

        Args:
            F: A matrix with a row and a column for each parameter, its diagonal, or one number for all of that.
            Q: The same, of variances and covariances. It may be singular, or 0.
            control: A known change in each parameter, such as `B @ u`.
        """
        return advanced(self._belief, self._carried, F, Q, control)

    @np.errstate(all="ignore")
    def update(self, z: ArrayLike | None, model: Any = None, noise: ArrayLike | Law | None = None) -> Track:
        """The state after further readings. The arguments are those of `fuse`, and `noise` carries over.

        A reading that is NaN or None is missing, and is left out. With a function as `model`, or noise that is
        not normal, the result is the normal approximation at the posterior's mode.
        """
        carried = self._carried if noise is None else Carried(self.names, _own_copy(noise))
        values = floats(() if z is None else z, "z").flatten()
        if not len(values):
            return _track(self._belief, carried, _NO_READINGS)
        if noise is None:
            _check_carried(carried.noise, len(values))
        sensors = kalman.sensors_of(carried.noise, len(values))
        if sensors is None or callable(model):
            return self._refitted(carried, values, model)
        return _corrected(self._belief, carried, values, _model_matrix(model, len(values), self.names), sensors)

    def _refitted(self, carried: Carried, z: Array, model: Any) -> Track:
        """By the engine of `fuse`, which with a function is the iterated extended filter."""
        seen, start, noise = ~np.isnan(z), None, carried.noise
        if not seen.any():
            return _track(self._belief, carried, _NO_READINGS | {"_innovations": z})
        if callable(model):
            whole, start = self._continued(model, None)
            model = whole if seen.all() else lambda **named: _chosen(whole(**named), seen)
        else:
            model = _model_matrix(model, len(z), self.names)[seen]
        if isinstance(noise, np.ndarray) and noise.size > 1:
            noise = noise[np.ix_(seen, seen)] if noise.shape == (len(z), len(z)) else noise.ravel()[seen]
        fields = fusion_fields(z[seen], model, noise, self._as_prior(), start, None, None, names=self.names)
        z[seen] -= np.ravel(model(**start)) if start else model @ self._values
        step = {name: known(fields[name]()) for name in _NO_READINGS if isinstance(fields.get(name), Lazy)}
        own = {"n": fields["n"], "_agreement": known(tuple(fields[name] for name in _AGREEMENT)), "_innovations": z}
        return _track(Belief(fields["_values"], fields["_covariance"]().root.to_dense()), carried, step | own)

    def _profile_limits(self, level: float, se: Array) -> Array:
        return self._wald_limits(level)  # the belief is normal

    def _description(self) -> Description:
        if not self.n:
            return Description("Tracked state", {"Readings": "none at this step", "Prior": "the earlier steps"})
        missing = np.count_nonzero(np.isnan(self._innovations))
        readings = f"{count(self.n)} at this step" + f", and {missing:,} missing" * bool(missing)
        return Description("Tracked state", {"Readings": readings}, {"Agreement": f"chi2 {number(self.chi2)}"})

    def _state(self) -> dict[str, object]:
        noise = self._carried.noise
        key = "noise_law" if isinstance(noise, Law) else ("noise", "noise_sd", "noise_cov")[np.ndim(noise)]  # type: ignore[arg-type]
        return {
            **dict(zip(_AGREEMENT, self._agreement(), strict=True)),
            key: prior_entry(noise) if isinstance(noise, Law) else noise,
            "innovations": self._innovations,
        }

    @classmethod
    def _restored(cls, saved: Saved) -> dict[str, Any]:
        params = saved.section("params").numbers()
        belief = Belief(np.array(list(params.values())), saved.matrix("covariance_root", len(params)))
        if not (belief.root.size and kalman.is_finite(belief)):
            raise saved.wrong("covariance_root")
        readers: dict[str, Any] = {"noise": saved.number, "noise_sd": saved.vector, "noise_cov": saved.matrix}
        noise: Any = next((read(key) for key, read in readers.items() if saved.has(key)), None)
        if saved.has("noise_law") and not isinstance(noise := read_prior(saved, "noise_law"), Law):
            raise saved.wrong("noise_law")
        return {
            "_belief": belief,
            "_carried": Carried(tuple(params), noise, saved.number("residual_df")),
            "_bounds": _open_bounds(len(params)),
            "_agreement": known(tuple(map(saved.number, _AGREEMENT))),
            "_innovations": saved.vector("innovations"),
        }


def first_track(law: MultivariateNormal) -> Track:
    """Before any reading."""
    size = len(law.mean)
    names = law.names or (("x",) if size == 1 else tuple(f"x{place}" for place in range(size)))
    return _track(Belief(law.mean, law.root if law.root.size else np.zeros((size, 1))), Carried(names), _NO_READINGS)


@np.errstate(all="ignore")
def advanced(belief: Belief, carried: Carried, F: Any, Q: Any, control: Any) -> Track:
    """`Track.advance`, from any normal belief."""
    names = carried.names
    if callable(F):
        raise InputError(
            "F must be a matrix. For a motion f that is not linear, pass its Jacobian J at the estimate x as F, "
            "and f(x) - J @ x as control."
        )
    motion = F if _is_plain(F, len(names), len(names)) else square_matrix(F, "F", len(names), names)
    moved = kalman.advanced(belief, motion, kalman.disturbance_root(Q, names))
    if control is not None:
        moved = Belief(moved.mean + _control(control, names), moved.root)
    if not kalman.is_finite(moved):
        finite_floats(motion, "F")
        raise InputError(
            "The state or its variance has grown past the range of a float. Check F, and that the readings "
            "determine every direction in which it grows."
        )
    return _track(moved, carried, _NO_READINGS)


def _corrected(belief: Belief, carried: Carried, z: Array, model: Array, sensors: Sensors) -> Track:
    innovations = z - model.dot(belief.mean)
    seen = innovations
    if not (squares := innovations.dot(innovations)) < inf:
        finite_floats(model, "model")
        refuse_first(z, np.isinf(z), "z", "A reading must be finite, or NaN if it is missing.")
        if not (is_seen := ~np.isnan(z)).any():
            return _track(belief, carried, _NO_READINGS | {"_innovations": innovations})
        if squares != inf:
            z, seen, model, sensors = z[is_seen], innovations[is_seen], model[is_seen], sensors.among(is_seen)
    after, step = kalman.corrected(belief, seen, model, sensors)
    if not kalman.is_finite(after):
        raise InputError("The readings are too large beside their noise for a float. Check their units.")
    if not step.surprise < _limit_of_surprise(len(z)) and carried.noise_df == inf:
        warn(
            f"The readings are far from where the track predicted them (p < {_LOST:g}), so its errors may be too "
            "small. Look for a faulty reading, or raise Q or noise, or resist outliers with noise=mp.StudentT(…)."
        )
    tests = Lazy(lambda: _tests(step))
    fields = {
        "n": float(len(z)),
        "_loglik": Lazy(step.loglik),
        "_effective_parameters": Lazy(step.effective_parameters),
        "_log_evidence": Lazy(step.log_evidence),
        "_prior": Lazy(lambda: JointNormal(carried.names, belief.mean, Root(belief.root))),
        "_prior_conflict": Lazy(lambda: tests()[0]),
        "_fingerprint": Lazy(lambda: tuple(fingerprint(z, None, False))),
        "_agreement": Lazy(lambda: tests()[1]),
        "_innovations": innovations,
    }
    return _track(after, carried, fields)


def _tests(step: Correction) -> tuple[float, tuple[float, float, float]]:
    """The surprise is the readings' misfit among themselves, and their conflict with the prediction."""
    rank, misfit = step.own_misfit()
    df = float(len(step.rows) - rank)
    conflict = float(chdtrc(rank, max(step.surprise - misfit, 0))) if rank else nan
    return conflict, (step.chi2(), df, float(chdtrc(df, misfit)) if df else nan)


def _track(belief: Belief, carried: Carried, step: dict[str, Any]) -> Track:
    def covariance() -> Covariance:
        root = Root(belief.root)
        return Covariance(root.sd(), root)

    return Track(
        names=carried.names,
        residual_df=carried.noise_df,
        _values=belief.mean,
        _covariance=Lazy(covariance),
        _bounds=_open_bounds(len(carried.names)),
        _belief=belief,
        _carried=carried,
        **step,
    )


@lru_cache(maxsize=4)
def _open_bounds(size: int) -> tuple[Array, Array]:
    return np.full(size, -inf), np.full(size, inf)


@lru_cache(maxsize=64)
def _limit_of_surprise(readings: int) -> float:
    return float(chdtri(readings, _LOST))


def _is_plain(matrix: Any, rows: int, columns: int) -> bool:
    return type(matrix) is np.ndarray and matrix.shape == (rows, columns) and matrix.dtype == float


def _own_copy(noise: Any) -> Array | Law | float:
    if isinstance(noise, Law):
        return noise
    if isinstance(noise, str | bool) or hasattr(noise, "logpdf"):
        return stated_noise(noise, (1,)).stated  # type: ignore[return-value]
    if not (values := floats(noise, "noise")).ndim:
        return float(values)
    return values.copy() if values.shape == (len(values), len(values)) else values.flatten()


def _check_carried(noise: object, readings: int) -> None:
    if noise is None:
        raise InputError("The track knows no noise for these readings. State it with noise=.")
    if isinstance(noise, np.ndarray) and len(noise) != readings:
        raise InputError(
            f"The earlier noise was that of {len(noise):,} readings, and these are {readings:,}. State theirs with "
            "noise=, or pass NaN for a reading that is missing."
        )


def _model_matrix(model: Any, readings: int, names: tuple[str, ...]) -> Array:
    """A table may have only some of the parameters, in any order."""
    if _is_plain(model, readings, len(names)):
        return model  # type: ignore[no-any-return]
    if model is None and len(names) > 1:
        raise InputError(f"Say how the readings depend on {listed(names)}, with model=.")
    matrix, columns = floats(np.ones(readings) if model is None else model, "model"), column_names(model)
    if matrix.ndim < 2:
        matrix = matrix.reshape((1, -1) if readings == 1 else (-1, 1))
    if matrix.shape != (readings, len(columns or names)):
        raise InputError(
            f"model has shape {matrix.shape}. It needs a row for each of the {readings:,} readings, and a column "
            f"for each of {listed(names)}. To state the noise, name it: noise=…"
        )
    return matrix if columns is None else matrix @ _placing(columns, names)


def _control(control: Any, names: tuple[str, ...]) -> Array:
    if hasattr(control, "keys") and all(isinstance(key, str) for key in control.keys()):  # noqa: SIM118
        named = dict(control)
        return finite_floats(named.values(), "control") @ _placing(tuple(named), names)
    if (change := finite_floats(control, "control")).size != len(names):
        raise InputError(f"control has {change.size:,} entries. It needs one for each of {listed(names)}.")
    return change.ravel()


def _placing(labels: tuple[str, ...], names: tuple[str, ...]) -> Array:
    """The matrix that takes what has these labels to the places of their names."""
    for label in labels:
        if label not in names:
            raise unknown("parameter of the track named", label, names)
    return np.array([[label == name for name in names] for label in labels], float)


def _chosen(predicted: Any, seen: Any) -> Any:
    """A wrong shape is left for `fuse` to report."""
    return np.ravel(predicted)[seen] if np.size(predicted) == len(seen) else predicted
