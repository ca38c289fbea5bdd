"""Values as strict JSON, and back again with every type checked."""

import base64
import math
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import InputError

Kind = TypeVar("Kind")

_NOT_FINITE = {None: math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def plain(value: object) -> Any:
    """`value` in JSON's own types. NaN is null, infinity is the text "Infinity", and a matrix is packed."""
    if isinstance(value, np.ndarray) and value.ndim == 2:
        packed = base64.b64encode(np.ascontiguousarray(value, dtype="<f8").data).decode("ascii")
        return {"shape": list(value.shape), "float64": packed}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


class Saved:
    """A JSON object of a saved model. Each method gives the entry `key` as that type, or an `InputError`."""

    def __init__(self, entries: dict[str, Any], family: object = None) -> None:
        self.entries = entries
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
        return Saved(self.get(key, dict))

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
        return {key: self._number(key, value) for key, value in self.entries.items()}

    def vector(self, key: str, size: int | None = None) -> Array:
        items = self.get(key, list)
        if size is not None and len(items) != size:
            raise self.wrong(key)
        return np.array([self._number(key, item) for item in items])

    def matrix(self, key: str, rows: int | None = None, columns: int | None = None) -> Array:
        packed = self.section(key)
        shape = packed.get("shape", list)
        try:
            flat = np.frombuffer(base64.b64decode(packed.get("float64", str), validate=True), dtype="<f8")
            matrix: Array = flat.reshape(shape).astype(float)
        except (ValueError, TypeError):
            raise self.wrong(key) from None
        if matrix.ndim != 2 or rows not in (None, len(matrix)) or columns not in (None, matrix.shape[1]):
            raise self.wrong(key)
        return matrix

    def wrong(self, key: str) -> InputError:
        return InputError(f"Its entry {key[:80]!r} is missing or not valid.")

    def _number(self, key: str, value: object) -> float:
        if isinstance(value, str | None) and value in _NOT_FINITE:
            return _NOT_FINITE[value]
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self.wrong(key)
        return float(value)
