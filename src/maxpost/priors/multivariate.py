"""The normal law of several quantities at once."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import Array, finite_floats, floats, generator_for, refuse_first
from maxpost.errors import InputError, listed
from maxpost.laws import Law
from maxpost.priors.terms import LOG_TWO_PI, Quadratic
from maxpost.solvers.roots import semidefinite_root

# As a correlation. A singular matrix that was computed in float32 is off by a tenth of this.
_MISMATCH = 1e-6
_MOST_SHOWN = 6


class MultivariateNormal:
    """Density ∝ exp(−(x − mean)ᵀ cov⁻¹ (x − mean) / 2). Immutable.

    As a prior it falls on the parameters in their order, or by name if `mean` has names.

    Args:
        mean: Shape (k,); or a dict or a Series, whose labels name the parameters.
        cov: A covariance matrix of shape (k, k), a variance for each entry, or one for all.

    Attributes:
        names: The labels of `mean`, or else of a table `cov`; None without any.
        root: L, where `cov` is L·Lᵀ. It has fewer columns than rows if `cov` is singular.
    """

    mean: Array
    cov: Array
    names: tuple[str, ...] | None
    root: Array

    def __init__(self, mean: ArrayLike | Mapping[str, float], cov: ArrayLike) -> None:
        names = _labels(mean.keys() if hasattr(mean, "keys") else ()) or _labels(getattr(cov, "columns", ()))
        centre = np.array(finite_floats(mean.values() if isinstance(mean, Mapping) else mean, "mean"), ndmin=1)
        if centre.size != len(centre) or not centre.size:
            raise InputError(f"mean must be one list of numbers; got the shape {centre.shape}.")
        matrix = square_matrix(cov, "cov", len(centre), names).copy()
        arrays = {"mean": centre.ravel(), "cov": matrix, "root": covariance_root(matrix, "cov")}
        for array in arrays.values():
            array.flags.writeable = False
        vars(self).update(arrays, names=names)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A MultivariateNormal is immutable. For another {name}, make a new one.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MultivariateNormal) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        if len(self.mean) > _MOST_SHOWN:
            return f"MultivariateNormal(of {len(self.mean):,} quantities)"
        mean, sd = (", ".join(f"{value:.6g}" for value in each) for each in (self.mean, self.cov.diagonal() ** 0.5))
        return f"MultivariateNormal(mean=[{mean}], sd=[{sd}])"

    def logpdf(self, x: ArrayLike) -> Array:
        """The log-density in nats, of one point or of each row of a matrix."""
        values, size = floats(x, "x"), len(self.mean)
        if values.shape[-1:] != (size,):
            raise InputError(f"x has shape {values.shape}. Each point needs {size} entries, along the last axis.")
        with np.errstate(all="ignore"):
            squares = np.square((values - self.mean) @ self._whitener.T).sum(axis=-1)
        logpdf: Array = size / 2 - self.entropy() - np.where(np.isinf(values).any(axis=-1), np.inf, squares) / 2
        return logpdf

    def pdf(self, x: ArrayLike) -> Array:
        """The density."""
        return np.exp(self.logpdf(x))

    def entropy(self) -> float:
        """−E[logpdf], in nats."""
        return len(self.mean) * (1 + LOG_TWO_PI) / 2 - float(np.linalg.slogdet(self._whitener)[1])

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> Array:
        """`n` independent draws, shape `(n, k)`. A seed makes them repeatable."""
        return self.mean + generator_for(n, seed).standard_normal((n, self.root.shape[1])) @ self.root.T

    def to_scipy(self) -> Any:
        """The same law as a frozen `scipy.stats.multivariate_normal`."""
        from scipy import stats

        return stats.multivariate_normal(self.mean, self.cov, allow_singular=self.root.shape[1] < len(self.mean))

    def advance(self, F: ArrayLike, Q: ArrayLike, *, control: ArrayLike | None = None) -> Any:
        """Begin a track with a step of its motion. See `Track.advance`."""
        return self._track().advance(F, Q, control=control)

    def update(self, z: ArrayLike | None, model: Any = None, noise: ArrayLike | Law | None = None) -> Any:
        """Begin a track with readings. See `Track.update`."""
        return self._track().update(z, model, noise)

    def _track(self) -> Any:
        """A result lives in a room above this one, so it is found by name when asked for, as in `load`."""
        return import_module("maxpost.fusion.tracking").first_track(self)

    def _term(self) -> Quadratic:
        return Quadratic.whitened(self._whitener, self.mean)

    @cached_property
    def _key(self) -> tuple[object, ...]:
        return self.names, (self.mean + 0.0).tobytes(), (self.cov + 0.0).tobytes()

    @cached_property
    def _whitener(self) -> Array:
        if self.root.shape[1] < len(self.mean):
            raise InputError(
                "cov is singular: it gives some combination a variance of 0, so this law has no density. Add a "
                "variance to its diagonal. For readings, its own update(z, model, noise) needs none."
            )
        sd = np.sqrt(self.cov.diagonal())
        return np.asarray(np.linalg.inv(self.root / sd[:, None]) / sd)


def _labels(keys: Iterable[object]) -> tuple[str, ...] | None:
    labels = tuple(keys)
    names = tuple(label for label in labels if isinstance(label, str))
    if not names or len(names) < len(labels):
        return None
    if len(set(names)) < len(names):
        raise InputError(f"Two of the names {listed(names)} are the same. Rename one.")
    return names


def square_matrix(given: Any, name: str, size: int, names: tuple[str, ...] | None) -> Array:
    """From a matrix, its diagonal, or one number for all of that. Labels are put in the order of `names`."""
    matrix = finite_floats(given, name)
    if matrix.shape not in ((), (size,), (size, size)):
        raise InputError(
            f"{name} has shape {matrix.shape}. Pass a matrix of shape ({size}, {size}), its diagonal, or one number."
        )
    if names and (last := _labels(given.keys() if hasattr(given, "keys") else getattr(given, "columns", ()))):
        # Rows that have no labels are in the order of the columns.
        for axis, labels in enumerate([_labels(getattr(given, "index", ())) or last, last][: matrix.ndim]):
            if set(labels) != set(names):
                raise InputError(f"{name} has the labels {listed(labels)}. They must be {listed(names)}.")
            matrix = matrix.take([labels.index(each) for each in names], axis)
    return matrix if matrix.ndim == 2 else np.eye(size) * matrix


def covariance_root(matrix: Array, name: str) -> Array:
    """L, where L·Lᵀ is the user's `matrix`, with a column for each direction that has any variance."""
    variances = matrix.diagonal()
    if (least := min(variances.tolist())) < 0:
        refuse_first(variances, variances < 0, f"{name}.diagonal()", "A variance cannot be negative.")
    sd = np.sqrt(variances if least else np.where(variances > 0, variances, 1))
    correlation = matrix / sd / sd[:, None]
    root = semidefinite_root(correlation)
    if not np.abs(root @ root.T - correlation).max() <= _MISMATCH:
        remedy = "That differs from its mirror image, but a covariance matrix is symmetric."
        refuse_first(matrix, np.abs(correlation - correlation.T) > _MISMATCH, name, remedy)
        raise InputError(
            f"{name} is not a covariance matrix: it gives some combination a variance below 0. Check its "
            "correlations, and give them with all their digits."
        )
    return root * sd[:, None]
