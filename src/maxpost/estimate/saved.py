"""Values as strict JSON, and back again with every type checked."""

import base64
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import InputError
from maxpost.solvers.addition import Matrix
from maxpost.solvers.roots import Root

Kind = TypeVar("Kind")

_NOT_FINITE = {None: math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
# A longer vector is packed as a matrix is.
_MOST_SPELT = 1000
# Zeros and empty columns take next to no room in a file, but do in memory.
_MOST_UNSTORED = 100_000_000
_ROOT_PARTS = tuple(part.name for part in fields(Root))


class ByName(NamedTuple):
    """An object from each name to its number, or to its row of numbers."""

    names: Sequence[str]
    values: Array


def plain(value: object, arrays: list[Any] | None = None) -> Any:
    """`value` in JSON's own types. NaN is null, infinity is the text "Infinity", and a matrix is packed.

    A saved model passes `arrays`. Long vectors are then packed too, and the parts of a root that is not dense are added
    to `arrays`, once each, since a fit's roots share the largest.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, ByName):
        return dict(zip(value.names, _spelt(value.values), strict=True))
    if isinstance(value, Root) and arrays is not None:
        return (
            _packed(value.core)
            if value.is_dense
            else {part: _place(getattr(value, part), arrays) for part in _ROOT_PARTS}
        )
    if isinstance(value, np.ndarray | np.generic):
        is_packed = value.ndim == 2 or (arrays is not None and value.size > _MOST_SPELT)
        return _packed(value) if is_packed else plain(value.tolist(), arrays)
    if isinstance(value, float):
        return (
            value if math.isfinite(value) else None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        )
    if isinstance(value, Mapping):
        return {str(key): plain(item, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, arrays) for item in value]
    return _packed(value) if hasattr(value, "tocsr") else value


def _spelt(values: Array) -> list[Any]:
    spelt = values.astype(object)
    for text, number in _NOT_FINITE.items():
        spelt[np.isnan(values) if text is None else values == number] = text
    return list(spelt.tolist())


def _packed(matrix: Matrix) -> dict[str, Any]:
    def text(values: Any, dtype: str) -> str:
        return base64.b64encode(np.ascontiguousarray(values, dtype).data).decode("ascii")

    if isinstance(matrix, np.ndarray):
        if matrix.size <= _MOST_SPELT or 4 * np.count_nonzero(matrix) > 3 * matrix.size:
            return {"shape": list(matrix.shape), "float64": text(matrix, "<f8")}
        mask = matrix != 0  # a root is a triangle, in some order
        return {
            "shape": list(matrix.shape),
            "float64": text(matrix[mask], "<f8"),
            "mask": text(np.packbits(mask), "u1"),
        }
    rows = matrix.tocsr()
    indices = {"columns": text(rows.indices, "<i4"), "starts": text(rows.indptr, "<i4")}
    return {"shape": [int(size) for size in rows.shape], "float64": text(rows.data, "<f8"), **indices}


def _place(matrix: Matrix | None, arrays: list[Any]) -> int | None:
    if matrix is None:
        return None
    if (packed := _packed(matrix)) not in arrays:
        arrays.append(packed)
    return arrays.index(packed)


class Saved:
    """A JSON object of a saved model. Each method gives the entry `key` as that type, or an `InputError`."""

    def __init__(self, entries: dict[str, Any], family: object = None) -> None:
        self.entries = entries
        self._top, self._unpacked = self, dict[int, Matrix]()
        self.family = family
        """The user's object that was passed to `load`, since a file holds no code."""

    def has(self, key: str) -> bool:
        """Whether the entry is there and not null."""
        return self.entries.get(key) is not None

    def get(self, key: str, kind: type[Kind]) -> Kind:
        """A `str`, `bool`, `int`, `list` or `dict`, as JSON gave it."""
        value = self.entries.get(key)
        if type(value) is not kind:
            raise self.wrong(key)
        return value

    def section(self, key: str) -> "Saved":
        section = Saved(self.get(key, dict))
        section._top = self._top
        return section

    def texts(self, key: str) -> tuple[str, ...]:
        items = self.get(key, list)
        if not all(isinstance(item, str) for item in items):
            raise self.wrong(key)
        return tuple(items)

    def number(self, key: str) -> float:
        """A number, which may be NaN or infinite."""
        return self._number(key, self.entries.get(key, "absent"))

    def numbers(self) -> dict[str, float]:
        """All the entries, which must be numbers."""
        return {key: value if type(value) is float else self._number(key, value) for key, value in self.entries.items()}

    def pairs(self) -> Array:
        """All the entries, which must be lists of two numbers."""
        numbers = []
        for key, pair in self.entries.items():
            if type(pair) is not list or len(pair) != 2:
                raise self.wrong(key)
            numbers += [value if type(value) is float else self._number(key, value) for value in pair]
        return np.array(numbers).reshape(-1, 2)

    def vector(self, key: str, size: int | None = None) -> Array:
        if type(self.entries.get(key)) is dict:
            return self._shaped(key, self._unpack(key), np.ndarray, size)  # type: ignore[no-any-return]
        items = self.get(key, list)
        if size is not None and len(items) != size:
            raise self.wrong(key)
        return np.array([self._number(key, item) for item in items])

    def matrix(self, key: str, rows: int | None = None, columns: int | None = None) -> Array:
        return self._shaped(key, self._unpack(key), np.ndarray, rows, columns)  # type: ignore[no-any-return]

    def dense_or_sparse(self, key: str, rows: int) -> Matrix:
        return self._shaped(key, self._unpack(key), object, rows, None)

    def root(self, key: str, size: int) -> Root:
        """Of the covariance of so many parameters."""
        parts = self.section(key)
        if not parts.has("loadings"):
            return Root(self.matrix(key, size))
        from scipy.sparse import csr_array

        core = parts._shared("core", np.ndarray, None, None)
        loadings = parts._shared("loadings", csr_array, size, len(core))
        own = parts._shared("own", csr_array, size, None) if parts.has("own") or parts.has("links") else None
        if own is None or not parts.has("links"):
            return Root(core, loadings, own)
        links = parts._shared("links", csr_array, own.shape[1], len(core))
        return Root(core, loadings, own, links, parts._shared("bridge", np.ndarray, len(core), None))

    def _shared(self, key: str, kind: type, *shape: int | None) -> Any:
        """The one among the file's `arrays` that the entry numbers."""
        place, arrays, unpacked = self.get(key, int), self._top.get("arrays", list), self._top._unpacked
        if not 0 <= place < len(arrays):
            raise self.wrong(key)
        if place not in unpacked:
            unpacked[place] = Saved({key: arrays[place]})._unpack(key)
        return self._shaped(key, unpacked[place], kind, *shape)

    def _unpack(self, key: str) -> Matrix:
        packed = self.section(key)

        def numbers(name: str, dtype: str) -> Any:
            return np.frombuffer(base64.b64decode(packed.get(name, str), validate=True), dtype).astype(dtype[1:])

        try:
            shape, values = packed.get("shape", list), numbers("float64", "<f8")
            if packed.has("mask"):
                if not 0 <= (size := math.prod(map(operator.index, shape))) <= _MOST_UNSTORED:
                    raise self.wrong(key)
                mask, whole = np.unpackbits(numbers("mask", "<u1"))[:size].view(bool), np.zeros(size)
                if len(mask) != size or mask.sum() != len(values):
                    raise self.wrong(key)
                whole[mask], values = values, whole
            if not packed.has("starts"):
                return values.reshape(shape)
            from scipy.sparse import csr_array

            starts = numbers("starts", "<i4")
            if max(shape) > _MOST_UNSTORED or (np.diff(starts) < 0).any():
                raise self.wrong(key)
            matrix = csr_array((values, numbers("columns", "<i4"), starts), tuple(shape))
            matrix.check_format()  # compiled loops trust the indices
        except (ValueError, TypeError):
            raise self.wrong(key) from None
        return matrix

    def _shaped(self, key: str, array: Any, kind: type, *shape: int | None) -> Any:
        fits = array.ndim == len(shape) and all(
            own in (None, size) for own, size in zip(shape, array.shape, strict=True)
        )
        if not fits or not isinstance(array, kind):
            raise self.wrong(key)
        return array

    def wrong(self, key: str) -> InputError:
        return InputError(f"Its entry {key[:80]!r} is missing or not valid.")

    def _number(self, key: str, value: object) -> float:
        if isinstance(value, str | None) and value in _NOT_FINITE:
            return _NOT_FINITE[value]
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self.wrong(key)
        return float(value)
