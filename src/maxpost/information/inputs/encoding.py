"""Observations in any container, as integer codes and the labels that these stand for."""

from collections.abc import Iterable
from itertools import compress, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import IntArray
from maxpost.errors import InputError
from maxpost.tables.codes import factorize, factorize_objects


def library_of(values: object) -> str:
    """The package that made a container, found without importing it."""
    return type(values).__module__.partition(".")[0]


def as_column(values: Any, name: str) -> Any:
    """Observations as a list, a NumPy array (of any shape), an Arrow array or a Polars Series."""
    library = library_of(values)
    if isinstance(values, Categories):
        return values
    if library == "pandas" and values.ndim == 1:
        return _pandas_column(values)
    if library in ("polars", "pyarrow") and not hasattr(values, "columns"):
        # To Arrow, Polars gives the addresses of its objects.
        return values.to_list() if library == "polars" and values.dtype.is_object() else values
    if isinstance(values, dict | set | frozenset) or not isinstance(values, Iterable):
        raise InputError(
            f"{name} must be a sequence with one entry for each observation; got {type(values).__name__}. "
            "For outcomes that are already counted, pass mp.Counts(...)."
        )
    if hasattr(values, "__array__"):
        if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
            raise InputError(f"{name} has masked entries. Leave them out with .compressed().")
        return np.atleast_1d(np.asarray(values))
    entries = values if isinstance(values, list) else list(values)
    if entries and library_of(entries[0]) == "torch":  # a tensor is hashed by its address
        entries = [entry.tolist() for entry in entries]
    if entries and isinstance(entries[0], list | np.ndarray):
        nested = np.array(entries, dtype=object)
        if nested.ndim == 1:
            raise InputError(f"The rows of {name} differ in length. Join them into one list, or pass each alone.")
        return nested
    return entries


def _pandas_column(values: Any) -> Any:
    if hasattr(values, "to_flat_index"):
        values = values.to_flat_index()
    array = getattr(values, "array", values)
    if str(values.dtype) == "category":
        return Categories(array.codes, array.categories)
    if "Arrow" not in type(array).__name__:
        return np.asarray(values)
    import pyarrow as pa

    return pa.array(array)


class Categories:
    """A pandas categorical, whose categories may be of any type. Code −1 is a missing value."""

    def __init__(self, codes: IntArray, categories: Any) -> None:
        self.codes, self.categories = codes, categories

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Any) -> "Categories":
        return Categories(self.codes[rows], self.categories)

    __getitem__ = take

    def to_numpy(self, zero_copy_only: bool) -> NDArray[Any]:
        return np.asarray(self.categories.take(self.codes))


class MissingValueError(Exception):
    """Raised by `encode` with the position in its block; the caller knows the name and the offset."""


def encode(block: Any) -> tuple[IntArray, Any]:
    """Codes, and the labels that they index (see `as_array`). Some labels may be unused."""
    if isinstance(block, Categories):
        codes, used = encode(block.codes)
        if used.min() < 0:
            _refuse(block.codes < 0)
        return codes, Categories(used, block.categories)
    if isinstance(block, list):
        return _encode_objects(block)
    if isinstance(block, np.ndarray):
        return _encode_array(block)
    return _encode_arrow(block.to_arrow() if library_of(block) == "polars" else block)


def _refuse(missing: Any) -> None:
    if missing.any():
        raise MissingValueError(int(missing.argmax()))


def _encode_array(block: NDArray[Any]) -> tuple[IntArray, Any]:
    if block.dtype.kind in "fcmM":
        _refuse(np.isnan(block))
    return factorize(block) if block.dtype.kind in "biufcmMUS" else _encode_objects(block.tolist())


def _encode_objects(block: list[Any]) -> tuple[IntArray, Any]:
    try:
        codes, labels = factorize_objects(block)
    except TypeError as error:
        raise InputError(f"An outcome must be a number, text or a tuple of these ({error}).") from None
    if (missing := first_missing(labels)) is not None:
        _refuse(codes == missing)
    return codes, np.fromiter(labels, object, len(labels))


def first_missing(labels: Iterable[Any]) -> int | None:
    if set(map(type, labels)) <= {str, int}:
        return None
    missing = (label is None or type(label).__name__ == "NAType" or label != label for label in labels)
    return next(compress(count(), missing), None)


def _encode_arrow(block: Any) -> tuple[IntArray, Any]:
    import pyarrow as pa

    if isinstance(block, pa.ChunkedArray):
        block = block.chunk(0) if block.num_chunks == 1 else block.combine_chunks()
    if block.null_count:
        _refuse(as_array(block.is_null()))
    if pa.types.is_dictionary(block.type):
        codes, used = encode(block.indices.to_numpy())
        return codes, block.dictionary.take(used)
    if pa.types.is_primitive(block.type):
        return encode(as_array(block))
    if pa.types.is_nested(block.type):
        raise InputError(f"An outcome must be a number or text; got values of type {block.type}.")
    encoded = block.dictionary_encode()
    labels = encoded.dictionary
    return encoded.indices.to_numpy(), labels.cast("large_string") if labels.type == "string_view" else labels


def as_array(labels: Any) -> NDArray[Any]:
    """Labels as a NumPy array."""
    return labels if isinstance(labels, np.ndarray) else np.asarray(labels.to_numpy(zero_copy_only=False))


def encode_rows(column: Any, rows: slice, name: str, places: IntArray | None = None) -> tuple[IntArray, Any]:
    """`encode` for a range of a user's column, or of its entries at `places`, which must have no missing value."""
    try:
        return encode(column[rows])
    except MissingValueError as error:
        row = rows.start + error.args[0]
        raise InputError(
            f"{name} has a missing value (None or NaN) at position {row if places is None else places[row]:,}. "
            "Leave such observations out, or give them a label of their own."
        ) from None
