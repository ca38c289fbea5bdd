"""A column's counts in bounded memory, alone and paired with another column.

Every value becomes an integer key. Text is numbered. A number's key is its bits, in the order of the numbers;
once there are too many keys, their last bits are dropped, which merges neighbours into cells. The cells
depend only on the set of values, not on their order. At the end they are joined into bins of equal count.
"""

from math import isclose
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from maxpost.arrays import BoolArray, IntArray
from maxpost.information.inputs.encoding import as_array, encode
from maxpost.information.inputs.tally import Tally, count_cells, merged

MOST_CELLS = 1024
MOST_LEVELS = 100_000
MOST_PAIRS = 1 << 20
_MOST_BINS = 16


class Keyed(NamedTuple):
    """One batch of a column: which rows have a value, and for those, codes into `keys`."""

    present: BoolArray
    codes: IntArray
    keys: IntArray
    shift: int


class ColumnSketch:
    def __init__(self, name: str) -> None:
        self.name = name
        self.present = 0
        self.overflowed = False  # text with more than MOST_LEVELS values
        self._numeric: bool | None = None
        self._whole, self._temporal = True, False
        self._low, self._high, self._sum = np.inf, -np.inf, 0.0
        self._shift = 0  # how many of a key's last bits are dropped
        self._levels: dict[Any, int] = {}
        self._counts: Tally | None = None
        self._pairs: list[Tally] | None = []  # None once there are too many

    def add(self, column: Any, partner: Keyed | None) -> Keyed | None:
        """Count a batch, and its pairs with the same batch of the partner column."""
        if self.overflowed:
            self.present += len(column) - column.null_count
        if self.overflowed or column.null_count == len(column):
            return None
        if self._numeric is None:
            self._numeric = _is_measured(column)
        own = self._key_numbers(column) if self._numeric else self._key_levels(column)
        self.present += len(own.codes)
        if len(self._levels) > MOST_LEVELS:
            self.overflowed, self._levels, self._counts, self._pairs = True, {}, None, None
        if self.overflowed or not len(own.codes):
            return None
        counted = count_cells([(own.codes, own.keys)])
        self._counts = merged([counted] if self._counts is None else [_cut(self._counts, self._shift), counted])
        if partner is not None and self._pairs is not None:
            self._add_pairs(own, partner, self._pairs)
        return own

    def _key_levels(self, column: Any) -> Keyed:
        if pa.types.is_nested(column.type):
            column = pa.array([None if value is None else repr(value) for value in column.to_pylist()])
        codes, labels = encode(column.drop_null())
        used = np.flatnonzero(np.bincount(codes))
        keys = np.zeros(len(labels), np.int64)
        keys[used] = [self._levels.setdefault(label, len(self._levels)) for label in as_array(labels)[used].tolist()]
        return Keyed(as_array(column.is_valid()), codes, keys, 0)

    @np.errstate(all="ignore")
    def _key_numbers(self, column: Any) -> Keyed:
        if pa.types.is_temporal(column.type):
            self._temporal = True
            column = column.cast(pa.int64() if column.type.bit_width == 64 else pa.int32())
        values = as_array(column.cast(pa.float64(), safe=False))
        present = ~np.isnan(values)
        values = (values if present.all() else values[present]) + 0.0  # −0.0 is 0.0
        self._whole = self._whole and bool((values == np.floor(values)).all())
        bits = values.view(np.int64)
        keys = bits ^ ((bits >> 63) & (2**63 - 1))
        if not len(keys):
            return Keyed(present, keys, keys, self._shift)
        if self._whole:
            self._low, self._high = min(self._low, values.min()), max(self._high, values.max())
            self._sum += values.sum()
        keys &= -1 << self._shift
        ordered = np.sort(keys if self._counts is None else np.concatenate([keys, self._counts.labels[0]]))
        # Neighbours stay apart as long as the highest bit in which they differ is kept.
        differences = (ordered[1:] ^ ordered[:-1]).view(np.uint64)
        differences = differences[differences > 0]
        if len(differences) >= MOST_CELLS:
            self._shift = int(np.partition(differences, -MOST_CELLS)[-MOST_CELLS]).bit_length()
        codes, cells = encode(keys >> self._shift)
        return Keyed(present, codes, cells << self._shift, self._shift)

    def _add_pairs(self, own: Keyed, partner: Keyed, parts: list[Tally]) -> None:
        codes, partner_codes = (own.codes[partner.present[own.present]], partner.codes[own.present[partner.present]])
        if len(codes):
            parts.append(count_cells([(codes, own.keys), (partner_codes, partner.keys)]))
        if len(parts) > 1 and sum(len(part.counts) for part in parts) > 2 * len(parts[0].counts):
            parts[:] = [merged([_cut(part, own.shift, partner.shift) for part in parts])]
            if len(parts[0].counts) > MOST_PAIRS:
                self._pairs = None

    def reading(self) -> tuple[str, str, IntArray | None]:
        """The column's kind, a phrase on how it was read, and the count of each value or bin."""
        if self.overflowed:
            return "identifier", f"identifier: over {MOST_LEVELS:,} values", None
        if self._counts is None:
            return "empty", "no values", None
        if self._numbers_the_rows():
            return "identifier", "identifier: it numbers the rows", None
        values = len(self._counts.counts)
        counts = np.bincount(self._groups()[1], self._counts.margin(0)).astype(np.int64)
        if self._is_binned():
            return "binned", f"{len(counts)} bins of about equal count", counts
        if not self._numeric and (2 * values > self.present >= 20 or values == self.present > 2):
            return "identifier", f"identifier: {values:,} values in {self.present:,} rows", counts
        return "categories", f"{values:,} value{'s' * (values > 1)}", counts

    def _numbers_the_rows(self) -> bool:
        """Whether the values have the range and the sum of consecutive whole numbers."""
        low, high = float(self._low), float(self._high)
        consecutive = self._whole and not self._temporal and self.present >= 20 and high - low + 1 == self.present
        return consecutive and isclose(self._sum, self.present * (low + high) / 2, rel_tol=1e-12)

    def _bin_count(self) -> int:
        """The cube root of the rows, so that two binned columns leave many rows to each pair of bins."""
        return int(np.clip(round(self.present ** (1 / 3)), 2, _MOST_BINS))

    def _is_binned(self) -> bool:
        assert self._counts is not None
        values = len(self._counts.counts)
        codes = self._whole and (self.present >= 10 * values or (values <= 12 and self.present >= 2 * values))
        return bool(self._numeric) and (self._shift > 0 or (values > self._bin_count() and not codes))

    def _groups(self) -> tuple[IntArray, IntArray]:
        """The keys, and the value or bin of each, numbered from 0."""
        assert self._counts is not None
        keys, counts = self._counts.labels[0], self._counts.margin(0)
        if not self._is_binned():
            return keys, np.arange(len(keys))
        # Each bin takes its share of the rows that are left, so a value that many rows have spoils no others.
        order, groups = keys.argsort(), np.empty(len(keys), np.intp)
        group, filled, left = 0, 0, self.present
        for cell, count in zip(order.tolist(), counts[order].tolist(), strict=True):
            if filled and filled + count / 2 > left / (self._bin_count() - group):
                group, filled, left = group + 1, 0, left - filled
            groups[cell], filled = group, filled + count
        return keys, groups

    def grouped_pairs(self, partner: "ColumnSketch") -> Tally | None:
        """The table of this column's values or bins against the partner's."""
        if not self._pairs:
            return None
        pairs = merged([_cut(part, self._shift, partner._shift) for part in self._pairs])
        if len(pairs.counts) > MOST_PAIRS:
            return None
        for column, sketch in enumerate((self, partner)):
            keys, groups = sketch._groups()
            order = keys.argsort()
            pairs.labels[column] = groups[order][np.searchsorted(keys[order], pairs.labels[column])]
        return merged([pairs])


def _cut(counted: Tally, *shifts: int) -> Tally:
    """The tally without the last bits of its keys; `merged` then joins those that have become equal."""
    return counted._replace(labels=[keys & (-1 << shift) for keys, shift in zip(counted.labels, shifts, strict=True)])


def _is_measured(column: Any) -> bool:
    """Whether the values have an order and a distance. Integers too long for a float are codes."""
    if pa.types.is_integer(column.type):
        return bool(abs(as_array(column.drop_null()).astype(float)).max() < 2**53)
    return bool(any(test(column.type) for test in (pa.types.is_floating, pa.types.is_decimal, pa.types.is_temporal)))
