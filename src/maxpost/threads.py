"""One thread pool for block-wise work, with BLAS held to one thread while it runs."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from maxpost.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER_NAME = "maxpost-block"

# glibc gives freed memory back to the system until it has seen a larger array freed. Each block's temporaries
# would then be paged in afresh, which triples the time. This array is never touched, so it costs nothing.
np.empty(2**21)


def thread_count() -> int:
    """`MAXPOST_THREADS`, or else the cores that this process may use."""
    stated = os.environ.get("MAXPOST_THREADS")
    if stated is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not stated.isdecimal() or int(stated) < 1:
        raise InputError(f"MAXPOST_THREADS must be a whole number of at least 1; it is {stated!r}.")
    return int(stated)


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each item on the pool, under the caller's `np.errstate`. Results keep their order."""
    nested = threading.current_thread().name.startswith(_WORKER_NAME)
    if len(items) < 2 or nested or thread_count() == 1:
        return [function(item) for item in items]
    floating_point_errors: Any = np.geterr()

    def run(item: Item) -> Result:
        with np.errstate(**floating_point_errors):
            return function(item)

    with single_threaded_blas():
        return list(_pool(thread_count()).map(run, items))


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """The results in order, with only a few items held: threads work on the next while the caller uses this one."""
    first = list(islice(items := iter(items), 2))
    is_one, items = len(first) < 2, chain(iter(first), items)
    del first  # or the two would be held to the end
    if is_one or threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads, "maxpost-ahead") as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _BlasHold:
    """The BLAS thread count belongs to the process, so concurrent fits share one hold on it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limit: Any = None


_hold = _BlasHold()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread; the last holder to leave restores the caller's setting."""
    hold = _hold
    with hold.lock:
        if hold.holders == 0:
            hold.limit = _blas_libraries().limit(limits=1)
        hold.holders += 1
    try:
        yield
    finally:
        with hold.lock:
            hold.holders -= 1
            if hold.holders == 0:
                hold.limit.restore_original_limits()


@contextmanager
def threaded_blas() -> Iterator[None]:
    """For one long call, outside the pool: lend BLAS as many threads as the pool has, and the caller allows it."""
    with single_threaded_blas():
        try:
            if not threading.current_thread().name.startswith(_WORKER_NAME):
                allowed = _hold.limit.get_original_num_threads().get("blas") or 1
                _blas_libraries().limit(limits=min(thread_count(), allowed))
            yield
        finally:
            _blas_libraries().limit(limits=1)


@cache
def _blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401  SciPy loads a BLAS of its own, which must be there to be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix=_WORKER_NAME)


def _start_afresh() -> None:
    """A forked child inherits the pool and the hold, but none of the threads behind them."""
    global _hold
    if _hold.holders:
        _hold.limit.restore_original_limits()
    _hold = _BlasHold()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
