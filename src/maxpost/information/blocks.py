"""Cutting long inputs into blocks that stay in the cache, and sharing them among threads."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, TypeVar

import numpy as np

from maxpost.threads import map_threads, single_threaded_blas, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK = 1 << 16


def row_blocks(rows: int, size: int = BLOCK) -> list[slice]:
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def map_blocks(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map_threads` in a few long runs: handing over a block costs a good part of the work on it."""
    if len(items) < 2:
        return [function(item) for item in items]
    runs = row_blocks(len(items), -(-len(items) // (4 * thread_count())))
    parts = map_threads(lambda run: [function(item) for item in items[run]], runs)
    return [result for part in parts for result in part]


def _row_groups(shape: tuple[int, ...], rows: int) -> Iterator[tuple[Any, ...]]:
    """Indices that cut an array of this shape into pieces of about `rows` entries, without a copy."""
    if prod(shape) <= rows:
        yield (...,)
    elif prod(shape[1:]) <= rows:
        yield from ((block,) for block in row_blocks(shape[0], rows // prod(shape[1:])))
    else:
        yield from ((first, *rest) for first in range(shape[0]) for rest in _row_groups(shape[1:], rows))


@np.errstate(all="ignore")
def each_group(work: Callable[[tuple[Any, ...]], None], shape: tuple[int, ...], rows: int = 0) -> None:
    """Call `work` with indices that pick `rows` rows at a time (a block's worth, if 0) from this shape."""
    if prod(shape) > BLOCK:
        with single_threaded_blas():  # also with one thread, so that their number changes no digit
            map_blocks(work, list(_row_groups(shape[:-1], rows or max(BLOCK // shape[-1], 1))))
    elif prod(shape):
        work((...,))
