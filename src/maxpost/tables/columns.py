"""One column of any container, as plain numbers, as times, or as codes into its labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from itertools import compress, pairwise, repeat
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import Array, BoolArray, IntArray, declared_order
from maxpost.errors import InputError
from maxpost.tables.codes import FEW, are_used, factorize, factorize_objects, reordered, without_unused
from maxpost.tables.times import (
    CLOCK,
    OWN_OFFSETS,
    Times,
    TimeType,
    from_array,
    from_objects,
    from_periods,
    kind_of,
    zone_name,
)

_POLARS_LOGICAL_TYPES = "Categorical", "Decimal", "Date", "Time", "Duration"


@dataclass(frozen=True, eq=False)
class Labels:
    """Row i holds `levels[codes[i]]`. The levels are plain values in any order, and some may be unused."""

    codes: IntArray
    levels: Sequence[Any]
    kind: Literal["text", "category"] = "category"
    """Plain text, or values that someone declared a category."""
    orders: tuple[tuple[Any, ...], ...] = ()
    """The order of the levels, as each piece of the container declares it."""
    times: Times | None = None
    """What each level stands for, if they are dates or durations."""
    all_used: bool = False
    """Whether every level is known to have a row."""

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Labels":
        return Labels(self.codes[rows], self.levels, self.kind, self.orders, self.times)

    @property
    def first(self) -> Any:
        return self.levels[self.codes[0]]

    def numbers(self) -> Array:
        """The values of a category of numbers."""
        return np.array(self.levels, float).take(self.codes)

    def used(self) -> dict[Any, None]:
        """A set that keeps the levels' order, since levels that came sorted take no time to sort again."""
        if self.all_used or (used := are_used(self.codes, len(self.levels))).all():
            return dict.fromkeys(self.levels)
        return dict.fromkeys(compress(self.levels, used.tolist()))

    def lookup(self, index: dict[Any, int]) -> IntArray:
        """Each level's place in `index`, or −1."""
        return np.fromiter(map(index.get, self.levels, repeat(-1)), np.intp, len(self.levels))


Column: TypeAlias = NDArray[Any] | Labels | Times


class MaskedColumn(NamedTuple):
    """A column and its missing rows, whose entries mean nothing. Among floats, NaN is missing too."""

    column: Column
    missing: BoolArray | None = None


def is_from(library: str, value: object) -> bool:
    """Whether the value's class, or one of its bases, is that library's. It imports nothing."""
    kind: type = type(value)
    return library in _libraries_of(kind)


@lru_cache(maxsize=256)
def _libraries_of(kind: type) -> frozenset[str]:
    return frozenset(base.__module__.partition(".")[0] for base in kind.__mro__)


def read_cells(values: Any, name: str) -> MaskedColumn:
    """Numbers come back as a view where the container allows it."""
    if isinstance(values, np.ndarray):
        return _from_numpy(values, name)
    if is_from("pandas", values):
        return _from_pandas(values, name)
    if is_from("polars", values):
        dtype = str(getattr(values, "dtype", ""))
        if dtype == "Object":  # Arrow would be given the objects' addresses
            return _from_numpy(np.fromiter(values.to_list(), object, len(values)), name)
        if (order := declared_order(values)) is not None:  # older Polars does not tell Arrow that an Enum is ordered
            codes = values.to_physical().cast(int).fill_null(-1).to_numpy()
            return _in_order(_categories(codes, MaskedColumn(Labels(np.arange(len(order)), order))), [slice(None)])
        if dtype.startswith(_POLARS_LOGICAL_TYPES):
            values = values.to_arrow()  # older Polars streams these under the wrong type
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        return _from_arrow(values, name)
    return _from_numpy(as_array(values, name), name)


def as_array(values: Any, name: str) -> NDArray[Any]:
    """`np.asarray`, except that a number or a NaN beside text does not become text."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} cannot be read as an array. Are its rows of one length? ({error})") from None
    return np.asarray(values, object) if array.dtype.kind in "US" and not hasattr(values, "dtype") else array


def as_labels(column: Column) -> Labels:
    """Treat each distinct value as a label."""
    if isinstance(column, Labels):
        return column
    if isinstance(column, Times):
        ticks = column.values.view(np.int64) if column.is_date else column.values
        _, firsts, places = np.unique(ticks, return_index=True, return_inverse=True)
        return Labels(places, column[firsts].levels(), times=column[firsts])
    codes, distinct = without_unused(*factorize(column))
    if (distinct[1:] < distinct[:-1]).any():
        codes, distinct = reordered(codes, distinct, distinct.argsort())
    return Labels(codes, distinct.tolist(), all_used=True)


def _from_numpy(values: NDArray[Any], name: str) -> MaskedColumn:
    if isinstance(values, np.ma.MaskedArray):
        column, missing = _from_numpy(values.data, name)
        masked: Any = np.ma.getmaskarray(values).reshape(len(column), -1).any(axis=1)
        return MaskedColumn(column, masked if missing is None else masked | missing)
    if values.ndim == 2 and values.shape[1] == 1:
        values = np.asarray(values)[:, 0]
    if values.ndim != 1:
        raise InputError(f"{name} must have one value a row; its shape is {values.shape}.")
    kind = values.dtype.kind
    if kind in "biuf":
        return MaskedColumn(np.asarray(values))
    if kind in "Mm":
        return MaskedColumn(from_array(values), np.isnat(values))
    if kind == "U" and len(values) > FEW:
        import pyarrow as pa

        return _from_arrow(pa.array(values), name)
    if kind not in "OUST":
        raise InputError(f"{name} holds {values.dtype} values. Pass real numbers or text.")
    try:
        codes, distinct = factorize_objects(values.tolist())
    except TypeError:
        raise InputError(f"{name} holds lists or other containers. Pass one number or label a row.") from None
    return _from_distinct(codes, distinct, name)


def _from_pandas(series: Any, name: str) -> MaskedColumn:
    import pandas as pd

    if series.ndim != 1:
        return _from_numpy(series.to_numpy(), name)
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(series.to_numpy(), name)
    values = getattr(series, "array", series)
    if isinstance(dtype, pd.CategoricalDtype):
        cells = _categories(values.codes, _from_pandas(dtype.categories, name))
        if dtype.ordered:
            return _in_order(cells, [slice(None)])
        return (
            _in_order(cells, [dtype.categories.argsort()]) if isinstance(dtype.categories, pd.IntervalIndex) else cells
        )
    if isinstance(values, pd.arrays.ArrowExtensionArray):
        return _from_arrow(values.__arrow_array__(), name)
    if isinstance(dtype, pd.SparseDtype):
        return _from_numpy(values.to_dense(), name)
    if dtype.kind in "biuf":
        return MaskedColumn(values.to_numpy(dtype.numpy_dtype, na_value=0), values.isna())
    if isinstance(dtype, pd.DatetimeTZDtype):
        instants, zone = values.tz_convert(None).to_numpy(), zone_name(dtype.tz)
        offsets = None if zone else values.tz_localize(None).to_numpy() - instants
        return MaskedColumn(Times(instants, TimeType("date", zone or OWN_OFFSETS), offsets), values.isna())
    if isinstance(dtype, pd.PeriodDtype):
        return MaskedColumn(from_periods(values), values.isna())
    if isinstance(dtype, pd.IntervalDtype):
        codes, bands = pd.factorize(values, sort=True)
        return _in_order(
            _categories(codes, MaskedColumn(Labels(np.arange(len(bands)), list(map(str, bands))))), [slice(None)]
        )
    try:
        codes, distinct = pd.factorize(np.asarray(values) if isinstance(dtype, np.dtype) else values)
    except TypeError:
        return _from_numpy(series.to_numpy(), name)
    return _from_distinct(codes, distinct.tolist() + [None] * bool(codes.min(initial=0) < 0), name)


def _from_arrow(values: Any, name: str) -> MaskedColumn:
    import pyarrow as pa

    try:
        chunked = pa.chunked_array([values] if isinstance(values, pa.Array) else values)
    except pa.ArrowException as error:
        raise InputError(f"{name} has a type that cannot be read ({error}). Cast it to floats or text.") from None
    kind = chunked.type
    if pa.types.is_null(kind) or len(chunked) == 0:
        return MaskedColumn(np.full(len(chunked), np.nan))
    if pa.types.is_dictionary(kind):
        return _from_ordered(chunked, name) if kind.ordered else _from_dictionary(chunked.combine_chunks(), name)
    if getattr(kind, "extension_name", "").startswith("pandas."):
        return _from_pandas(chunked.to_pandas(), name)
    if (times := _arrow_times(chunked)) is not None:
        return MaskedColumn(times, chunked.is_null().to_numpy() if chunked.null_count else None)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return _from_dictionary(chunked.dictionary_encode().combine_chunks(), name, "text")
    if pa.types.is_decimal(kind):
        chunked = chunked.cast(pa.float64())
    elif chunked.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        filled = chunked.fill_null(pa.scalar(0).cast(kind))
        return MaskedColumn(filled.to_numpy(), chunked.is_null().to_numpy())
    return _from_numpy(chunked.to_numpy(), name)


def _arrow_times(chunked: Any) -> Times | None:
    """Those that NumPy has no type for: with a zone, with an offset in each row, and times of day."""
    import pyarrow as pa

    kind = chunked.type
    if pa.types.is_timestamp(kind):
        return from_array(chunked.to_numpy(), kind.tz)
    if pa.types.is_time(kind):
        since_midnight = chunked.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
        return Times(from_array(since_midnight.to_numpy()).values, CLOCK)
    stored = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(stored) and [field.name for field in stored] == ["timestamp", "offset_minutes"]:
        instants, minutes = chunked.cast(stored).flatten()
        offsets = minutes.cast(pa.int64()).fill_null(0).to_numpy().view("timedelta64[m]")
        if offsets.any():
            return Times(instants.to_numpy(), TimeType("date", OWN_OFFSETS), offsets)
        return from_array(instants.to_numpy(), "UTC")
    return None


def _from_ordered(chunked: Any, name: str) -> MaskedColumn:
    """Each piece has a dictionary of its own, whose order joining them would lose."""
    import pyarrow as pa

    dictionaries = [piece.dictionary for piece in chunked.chunks]
    distinct = [dictionaries[0], *(later for one, later in pairwise(dictionaries) if not later.equals(one))]
    edges, codes, at = np.cumsum([0, *map(len, distinct)]).tolist(), [], 0
    for piece in chunked.chunks:
        at += not piece.dictionary.equals(distinct[at])
        indices = piece.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        codes.append(np.where(indices < 0, -1, indices + edges[at]) if at else indices)
    cells = _categories(np.concatenate(codes), _from_arrow(pa.chunked_array(distinct), name))
    return _in_order(cells, [slice(*ends) for ends in pairwise(edges)])


def _in_order(cells: MaskedColumn, selections: Sequence[Any]) -> MaskedColumn:
    """Each selection of the levels is one declaration of their order."""
    column = cells.column
    if not isinstance(column, Labels):
        return cells
    levels = np.fromiter(column.levels, object, len(column.levels))
    orders = {tuple(dict.fromkeys(levels[selection].tolist())) for selection in selections}
    return cells._replace(column=replace(column, orders=tuple(orders)))


def _from_dictionary(array: Any, name: str, kind: Literal["text", "category"] = "category") -> MaskedColumn:
    import pyarrow as pa
    import pyarrow.compute as pc

    indices = array.indices.cast(pa.int32())
    indices = indices.fill_null(-1) if array.null_count else indices
    values = array.dictionary
    if values.type in (pa.string(), pa.large_string(), pa.string_view()) and not values.null_count:
        codes = indices.to_numpy()
        if FEW < len(values) < len(codes):  # Arrow sorts them several times faster than Python would later
            values = values.cast(pa.large_string())
            codes, values = reordered(codes, values, pc.sort_indices(values).to_numpy())
        return MaskedColumn(Labels(codes, values.to_pylist(), kind), codes < 0 if array.null_count else None)
    return _categories(indices.to_numpy(), _from_arrow(values, name))


def _categories(codes: IntArray, distinct: MaskedColumn) -> MaskedColumn:
    """A column that its container calls categorical. Code −1 is missing."""
    column, absent = distinct
    if not len(column):
        return MaskedColumn(np.full(len(codes), np.nan))
    if isinstance(column, Times):
        present = (
            np.arange(len(column)) if absent is None else np.where(absent, np.argmin(absent), np.arange(len(column)))
        )
        labels = Labels(codes, column[present].levels(), times=column[present])
    elif isinstance(column, Labels):
        levels = [column.levels[code] for code in column.codes.tolist()]
        labels = Labels(codes, levels, times=column.times and column.times[column.codes])
    else:
        absent = np.isnan(column) if absent is None else absent | np.isnan(column)
        labels = Labels(codes, column.tolist())
    return MaskedColumn(labels, (codes < 0) | absent[codes] if absent is not None and absent.any() else codes < 0)


def _from_distinct(codes: IntArray, distinct: list[Any], name: str) -> MaskedColumn:
    """Python objects must be all numbers, all text, all dates or all durations, apart from the missing ones."""
    if set(map(type, distinct)) == {str}:
        order = np.array(sorted(range(len(distinct)), key=distinct.__getitem__))
        codes, texts = reordered(codes, np.array(distinct, object), order)
        return MaskedColumn(Labels(codes, texts.tolist(), "text"))
    kinds = np.array([_kind_of(value) for value in distinct], "U8")
    absent = kinds == "missing"
    missing = absent[codes] if absent.any() else None
    firsts = {kind: distinct[np.argmax(kinds == kind)] for kind in np.unique(kinds[~absent]).tolist()}
    if "other" in firsts:
        raise InputError(f"{name} holds {firsts['other']!r}, which is neither a real number nor text.")
    if len(firsts) > 1:
        kind = min(firsts, key=lambda kind: np.count_nonzero((kinds == kind)[codes]))
        usual = next(value for other, value in firsts.items() if other != kind)
        raise InputError(
            f"{name} mixes kinds of value: row {np.argmax((kinds == kind)[codes])} holds {firsts[kind]!r}, "
            f"and others hold values like {usual!r}. Make them all numbers, all text or all dates."
        )
    filler: Any = next(iter(firsts.values()), 0.0)
    values = [filler if gone else value for value, gone in zip(distinct, absent.tolist(), strict=True)]
    if "text" in firsts:
        return MaskedColumn(Labels(codes, [plain_text(value, name) for value in values], "text"), missing)
    if "date" in firsts or "duration" in firsts:
        return MaskedColumn(from_objects(values)[codes], missing)
    numbers = np.array(values)
    try:
        return MaskedColumn((numbers.astype(float) if numbers.dtype == object else numbers)[codes], missing)
    except OverflowError:
        raise InputError(f"{name} holds a number too large for floating point. Rescale it.") from None


def _kind_of(value: object) -> str:
    if isinstance(value, str | bytes):
        return "text"
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return "missing"
    if time := kind_of(value):
        return "missing" if value != value else "date" if time == "date" else "duration"
    if isinstance(value, float | Integral | Real | Decimal | np.bool_):
        return "missing" if value != value else "number"
    return "text" if is_from("pandas", value) and type(value).__name__ == "Interval" else "other"


def plain_text(value: Any, name: str) -> str:
    """Bytes are decoded strictly."""
    if not isinstance(value, bytes):
        return str.__str__(value) if isinstance(value, str) else str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise InputError(
            f"{name} holds {value!r:.80}, which is not UTF-8. Decode it first, as with .str.decode('latin-1')."
        ) from None
