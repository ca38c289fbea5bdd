"""Neighbouring dense columns as few parts, without a copy of a large table."""

from itertools import groupby
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from maxpost.arrays import Array
from maxpost.designs.parts import Dense, StoredPart
from maxpost.designs.sources import BLOCK_BYTES

# With more parts than this, slicing each for every block would take longer than the arithmetic.
_MANY_PARTS = 256


def joined(pieces: list[Any], *, alone: bool) -> list[StoredPart]:
    """Pieces are parts or 2-D arrays. Unless the chunk is `alone`, its size and strides change nothing."""
    parts: list[StoredPart] = []
    for is_dense, group in groupby(pieces, lambda piece: isinstance(piece, np.ndarray)):
        run = list(group)
        if not is_dense:
            parts += run
            continue
        small = alone and 8 * sum(piece.size for piece in run) <= BLOCK_BYTES
        if alone and not small:
            run = _as_views(run)
        if small or len(run) > _MANY_PARTS:
            run = [np.concatenate([piece.T for piece in run], dtype=float).T]
        parts += map(Dense, run)
    return parts


def _as_views(pieces: list[Array]) -> list[Array]:
    """Columns that are evenly spaced in one array, as a pandas block holds them, become one view of it."""
    runs: list[list[Array]] = []
    for piece in pieces:
        if runs and _continues(runs[-1], piece):
            runs[-1].append(piece)
        else:
            runs.append([piece])
    return [
        as_strided(first, (len(first), 1 + len(rest)), (first.strides[0], _gap(first, rest[0])), writeable=False)
        if rest
        else first
        for first, *rest in runs
    ]


def _continues(run: list[Array], piece: Array) -> bool:
    last = run[-1]
    return (
        piece.shape[1] == last.shape[1] == 1
        and (piece.dtype, piece.strides[0]) == (last.dtype, last.strides[0])
        and _owner(piece) is _owner(last)
        and _gap(last, piece) > 0
        and (len(run) == 1 or _gap(last, piece) == _gap(run[0], run[1]))
    )


def _gap(first: Array, second: Array) -> int:
    return second.ctypes.data - first.ctypes.data


def _owner(array: Any) -> Any:
    while getattr(array, "base", None) is not None:
        array = array.base
    return array
