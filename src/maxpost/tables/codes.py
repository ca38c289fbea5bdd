"""Values as integer codes into the distinct ones."""

from collections import defaultdict
from collections.abc import Collection
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import IntArray
from maxpost.blocks import BLOCK, row_blocks

FEW = 2048  # up to here sorting costs less than a call to Arrow


def factorize(values: NDArray[Any]) -> tuple[IntArray, Any]:
    """For an array without NaN or objects. Some of the distinct values may be unused, and text may come as Arrow's."""
    kind = values.dtype.kind
    if kind == "b":
        return values.astype(np.intp), np.array([False, True])
    if kind in "iu" or (kind == "f" and float(values[0]).is_integer()):
        low, high = values.min().item(), values.max().item()
        is_dense = high - low <= 2 * len(values) and max(high, -low) < 2**53
        if is_dense and (kind != "f" or (np.floor(values) == values).all()):
            codes = values.astype(np.intp, copy=False)
            return codes - int(low) if low else codes, np.arange(int(low), int(high) + 1).astype(values.dtype)
    values = values + 0 if kind == "f" else values  # −0.0 is 0.0
    if len(values) > FEW and kind in "iufU" and values.dtype.isnative and values.dtype not in (np.half, np.longdouble):
        import pyarrow as pa

        encoded = pa.array(values).dictionary_encode()
        return encoded.indices.to_numpy(), encoded.dictionary if kind == "U" else encoded.dictionary.to_numpy()
    distinct, codes = np.unique(values, return_inverse=True)
    return codes, distinct


def factorize_objects(items: Collection[Any]) -> tuple[IntArray, list[Any]]:
    """Raises TypeError for one that cannot be hashed."""
    code_of: dict[Any, int] = defaultdict(count().__next__)
    return np.fromiter(map(code_of.__getitem__, items), np.intp, len(items)), list(code_of)


def are_used(codes: IntArray, size: int) -> NDArray[np.bool_]:
    used = np.zeros(size, bool)
    for rows in row_blocks(len(codes), max(size, BLOCK)):
        used[codes[rows].astype(np.intp, copy=False)] = True
        if used.all():
            break
    return used


def without_unused(codes: IntArray, distinct: Any) -> tuple[IntArray, Any]:
    used = are_used(codes, len(distinct))
    return (codes, distinct) if used.all() else ((used.cumsum() - 1).take(codes), distinct.take(np.flatnonzero(used)))


def reordered(codes: IntArray, distinct: Any, order: IntArray) -> tuple[IntArray, Any]:
    """With the distinct values in this order. Code −1 stays."""
    ranks = np.full(len(order) + 1, -1)
    ranks[order] = np.arange(len(order))
    return ranks.take(codes), distinct.take(order)
