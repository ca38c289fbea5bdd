"""Cutting long inputs into blocks that stay in the cache, and sharing them among threads."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, TypeVar

import numpy as np

from maxpost.arrays import Array
from maxpost.threads import map_threads, single_threaded_blas, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK = 1 << 16
# On no more values than this, BLAS wakes no threads, and so need not be held.
_BLAS_STAYS_SERIAL = 10_000


def row_blocks(rows: int, size: int = BLOCK) -> list[slice]:
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def even_runs(items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    """The items in order, cut into so many runs of about one length."""
    return [items[run * len(items) // count : (run + 1) * len(items) // count] for run in range(count)]


def map_runs(function: Callable[[Sequence[Item]], Result], items: Sequence[Item], per_thread: int) -> list[Result]:
    """Apply `function` to a few long runs of the items: handing over a block costs a good part of the work on it."""
    return map_threads(function, even_runs(items, min(len(items), per_thread * thread_count())))


def map_blocks(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each item. Results keep their order."""
    if len(items) < 2:
        return [function(item) for item in items]
    return [result for part in map_runs(lambda run: list(map(function, run)), items, 4) for result in part]


def sum_blocks(
    function: Callable[[Array, Array | None], Any], values: Array, weights: Array | None, light: bool = False
) -> Any:
    """The sum of `function(values, weights)` over blocks of the last axis. `light` work gets no threads."""
    if values.shape[-1] <= _BLAS_STAYS_SERIAL:
        return function(values, weights)

    def part(block: slice) -> Any:
        return function(values[..., block], None if weights is None else weights[block])

    blocks = row_blocks(values.shape[-1])
    with single_threaded_blas():
        return sum(map(part, blocks) if light or len(blocks) < 3 else map_blocks(part, blocks))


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
