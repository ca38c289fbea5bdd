"""Counting the distinct values of one column, or the distinct pairs of two, block by block."""

from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import IntArray
from maxpost.blocks import BLOCK, map_blocks, row_blocks
from maxpost.errors import InputError
from maxpost.information.inputs.encoding import Categories, as_array, encode, encode_rows, first_missing
from maxpost.tables.codes import FEW, without_unused

_BLOCKS_AT_ONCE = 32
_LARGEST_BLOCK = 1 << 20


class Tally(NamedTuple):
    """The occupied cells of a table of counts. Cell i has `labels[c][codes[c][i]]` in column c."""

    labels: list[Any]
    codes: list[IntArray]
    counts: IntArray

    def margin(self, column: int) -> IntArray:
        """How often each label of one column was seen."""
        return np.bincount(self.codes[column], self.counts).astype(np.int64)


def count_cells(encoded: Sequence[tuple[IntArray, Any]], weights: IntArray | None = None) -> Tally:
    """Tally one or two encoded columns, keeping only the labels that occur."""
    sizes = [len(labels) for _, labels in encoded]
    keys: IntArray = encoded[0][0]
    if len(encoded) == 2:
        keys = np.multiply(keys, sizes[1], dtype=np.intp)
        keys += encoded[1][0]
    cells, counts = occupied(keys, prod(sizes), weights)
    places: Any = np.divmod(cells, sizes[1]) if len(encoded) == 2 else [cells]
    used = [without_unused(codes, labels) for codes, (_, labels) in zip(places, encoded, strict=True)]
    return Tally([labels for _, labels in used], [codes for codes, _ in used], counts)


def occupied(keys: IntArray, size: int, weights: IntArray | None) -> tuple[IntArray, IntArray]:
    """The distinct keys, which are below `size`, in order and with their counts."""
    if size <= 2 * len(keys) + FEW:
        counts = np.bincount(keys, weights)
        cells: IntArray = np.flatnonzero(counts)
        counts = counts[cells]
    elif weights is None:
        cells, counts = np.unique(keys, return_counts=True)
    else:
        order = keys.argsort()
        keys = keys[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        cells, counts = keys[starts], np.add.reduceat(weights[order], starts)
    return cells, counts.astype(np.int64, copy=False)


def merged(parts: Sequence[Tally]) -> Tally:
    """The sum of tallies whose labels may differ, or repeat."""
    encoded = []
    for column in range(len(parts[0].labels)):
        pieces = [part.labels[column] for part in parts]
        new_codes, labels = encode(_joined(pieces))
        starts = np.cumsum([0, *map(len, pieces)])
        recoded = [new_codes[start:][part.codes[column]] for start, part in zip(starts, parts, strict=False)]
        encoded.append((np.concatenate(recoded), labels))
    return count_cells(encoded, np.concatenate([part.counts for part in parts]))


def _joined(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], Categories):
        return Categories(np.concatenate([piece.codes for piece in pieces]), pieces[0].categories)
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    import pyarrow as pa

    return pa.concat_arrays([pa.array(piece) if isinstance(piece, np.ndarray) else piece for piece in pieces])


def _tally_objects(column: Any) -> Tally | None:
    """Python objects gain nothing from threads, and need no codes. None leaves a fault to `encode`."""
    try:
        counter = Counter(column)
    except TypeError:
        return None
    if first_missing(counter) is not None:
        return None
    labels, counts = np.fromiter(counter, object, len(counter)), np.fromiter(counter.values(), np.int64)
    return Tally([labels], [np.arange(len(labels))], counts)


def _tally_categories(column: Categories) -> Tally:
    """All blocks share one set of codes, so their counts simply add."""
    size = len(column.categories)
    blocks = row_blocks(len(column), max(2 * BLOCK, 8 * size))
    counts = np.sum(map_blocks(lambda rows: np.bincount(column.codes[rows], minlength=size), blocks), axis=0)
    used = np.flatnonzero(counts)
    return Tally([Categories(used, column.categories)], [np.arange(len(used))], counts[used])


def tally(columns: dict[str, Any]) -> Tally:
    """Tally one or two columns (from `as_column`) of equal length; the keys name them in messages.

    Memory follows the number of occupied cells, not of rows.
    """

    def count_block(rows: slice) -> Tally:
        return count_cells([encode_rows(column, rows, name) for name, column in columns.items()])

    name, column = next(iter(columns.items()))
    if not len(column):
        raise InputError(f"{name} is empty: there must be at least one observation.")
    objects = isinstance(column, list) or (isinstance(column, np.ndarray) and column.dtype == object)
    if objects and len(columns) == 1 and (counted := _tally_objects(column)):
        return counted
    if isinstance(column, Categories) and len(columns) == 1 and column.codes.min() >= 0:
        return _tally_categories(column)
    parts = [count_block(slice(0, BLOCK))]
    # A block with many more rows than cells leaves little to merge.
    size = min(max(2 * BLOCK, 8 * prod(map(len, parts[0].labels))), _LARGEST_BLOCK)
    blocks = [slice(start, start + size) for start in range(BLOCK, len(column), size)]
    for wave in row_blocks(len(blocks), _BLOCKS_AT_ONCE):
        parts += map_blocks(count_block, blocks[wave])
        # Merging only once the new cells outnumber the old keeps the total work linear.
        worthwhile = sum(len(part.counts) for part in parts) > 2 * len(parts[0].counts) + BLOCK
        if len(parts) > 1 and (worthwhile or wave.stop == len(blocks)):
            parts = [merged(parts)]
    return parts[0]


def looks_continuous(labels: Any, observations: int) -> bool:
    """Whether the values are measurements, which hardly ever repeat, and not the names of outcomes."""
    if observations < 30 or 2 * len(labels) <= observations:
        return False
    return any(isinstance(label, float) and label % 1 > 0 for label in as_array(labels[:100]).tolist())
