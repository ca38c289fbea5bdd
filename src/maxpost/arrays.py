"""Array types, and the checks of plain arguments that every room shares."""

from collections.abc import Iterator, ValuesView
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from maxpost.errors import InputError

Array: TypeAlias = NDArray[np.floating[Any]]
IntArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]

EPSILON = float(np.finfo(float).eps)


def checked_level(level: float) -> float:
    """The probability that an interval covers."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    return float(level)


def checked_positive(name: str, value: float) -> float:
    """An argument that must be one finite number above zero."""
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 < value < np.inf):
        raise InputError(f"{name} must be a finite number above 0; got {value!r}.")
    return float(value)


def real_numbers(values: Any, name: str, advice: str = "") -> NDArray[Any]:
    """An array of a real dtype, which may be the user's own. A missing or masked entry is NaN.

    `advice` ends the message for text.
    """
    if hasattr(values, "toarray"):
        values = values.toarray()
    if hasattr(values, "detach"):  # a tensor, which NumPy takes neither with a gradient nor in bfloat16
        values = values.detach().float() if "bfloat" in str(values.dtype) else values.detach()
    try:
        array = np.asarray(list(values) if isinstance(values, ValuesView | Iterator) else values)
        if array.dtype.kind == "O" and values is not None:
            array = _from_objects(array)
    except (TypeError, ValueError, OverflowError):
        array = np.asarray(None)
    if array.dtype.kind in "fiub":
        return np.where(values.mask, np.nan, array) if np.ma.is_masked(values) else array
    if array.dtype.kind in "SUT":
        raise InputError(f"{name} must be real numbers, not text. {advice}".rstrip())
    if array.dtype.kind in "mM":
        raise InputError(f"{name} must be real numbers, not times. Divide durations by np.timedelta64(1, 'D').")
    raise InputError(f"{name} must be real numbers, in rows of equal length; got {values!r:.80}.")


def _from_objects(array: NDArray[Any]) -> NDArray[Any]:
    kinds = set(map(type, array.flat))
    if any(issubclass(kind, str | bytes) for kind in kinds):
        return np.asarray("text")
    if any(kind.__name__ == "NAType" for kind in kinds):
        array = np.where(np.vectorize(lambda entry: type(entry).__name__ == "NAType")(array), np.nan, array)
    return array.astype(float)


def floats(values: Any, name: str) -> Array:
    """`real_numbers` in float64."""
    return real_numbers(values, name).astype(float, copy=False)


def finite_floats(values: Any, name: str) -> Array:
    array = floats(values, name)
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        refuse_first(array, ~np.isfinite(array), name, "Every entry must be finite: mend it, or leave it out.")
    return array


def refuse_first(array: NDArray[Any], wrong: Any, name: str, remedy: str) -> None:
    """Raise for the first `wrong` entry, if there is one."""
    if np.any(wrong):
        index = np.unravel_index(np.argmax(wrong), array.shape)
        where = f"[{', '.join(map(str, index))}]" if index else ""
        raise InputError(f"{name}{where} is {array[index]:.15g}. {remedy}")


def checked_weights(weights: Any, rows: int) -> NDArray[Any]:
    """How many times each row counts, shape `(rows,)`, from a column or from one number for all."""
    counts = real_numbers(weights, "weights")
    if counts.shape not in ((), (rows,), (rows, 1)):
        raise InputError(f"weights must have one entry for each of the {rows:,} rows; got shape {counts.shape}.")
    counts = counts.reshape(-1) if counts.ndim else np.full(rows, counts)
    with np.errstate(all="ignore"):
        total = counts.sum(dtype=float)
    if not (counts.min() >= 0 and 0 < total < np.inf):
        remedy = "A weight says how many times a row counts, so it is finite and at least 0."
        refuse_first(counts, ~((counts >= 0) & (counts < np.inf)), "weights", remedy)
        raise InputError(f"The weights add up to {total:g}. Their sum must be finite and above 0.")
    return counts


def row_labels(values: Any) -> Any:
    """The index of a pandas Series or table, else None."""
    return getattr(values, "axes", (None,))[0]


def check_same_order(ours: Any, theirs: Any, names: str) -> None:
    """Two `row_labels` of rows that are matched by position: surely a mistake, if they are only shuffled."""
    if ours is None or theirs is None:
        return
    if len(ours) == len(theirs) and not ours.equals(theirs) and theirs.isin(ours).all():
        raise InputError(
            f"{names} have the same labels in different orders. Call .sort_index() on both to match them by "
            "label, or .to_numpy() to match them by position."
        )


def declared_order(values: Any) -> list[Any] | None:
    """The categories of an ordered pandas Categorical or Arrow dictionary, or of a Polars Enum, used or not."""
    kind: Any = getattr(values, "dtype", getattr(values, "type", None))
    if hasattr(kind, "pyarrow_dtype"):
        values, kind = getattr(values, "array", values).__arrow_array__(), kind.pyarrow_dtype
    if not (type(kind).__name__ == "Enum" or getattr(kind, "ordered", False)):
        return None
    if hasattr(kind, "categories"):
        return list(kind.categories.to_list())
    return list((values.combine_chunks() if hasattr(values, "chunks") else values).dictionary.to_pylist())


def generator_for(n: int, seed: int | np.random.Generator | None) -> np.random.Generator:
    """Check the arguments of a `sample(n, seed)`, and give its source of random numbers."""
    if isinstance(n, bool) or not isinstance(n, Integral) or n < 0:
        raise InputError(f"n must be a whole number of at least 0; got {n!r}.")
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"seed must be a whole number of at least 0, or a Generator; got {seed!r}.") from None


def made_finite(values: Array) -> Array:
    """`np.nan_to_num`, without its copy and its several passes where there is nothing to replace."""
    return values if np.isfinite(values).all() else np.nan_to_num(values)
