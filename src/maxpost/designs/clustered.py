"""Values that stay on the workers of a Dask cluster. Functions go out, and sums come back."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np

from maxpost.arrays import IntArray
from maxpost.designs.groups import StoredRows, stacked
from maxpost.designs.rows import Rows
from maxpost.designs.sources import BLOCK_BYTES, Source, Sums, add_up
from maxpost.errors import Error
from maxpost.threads import single_threaded_blas

# Sums are added on the workers, this many at a time, so the client receives only one.
_FAN_IN = 8
_BELOW_MMAP_THRESHOLD = 120_000
_HOLE_PIECES = 6 * BLOCK_BYTES // _BELOW_MMAP_THRESHOLD

_heap = threading.local()


class Kept:
    """A value that Dask does not look into, or a maxpost error that it would otherwise log as a crash."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        """Dask decides by this what to move to disk, and where to run a task."""
        return _array_bytes(self.value)

    def result(self) -> Any:
        if isinstance(self.value, Error):
            raise self.value
        return self.value


class Job:
    """A function for the workers, run under the `np.errstate` of its maker."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._floating_point_errors: Any = np.geterr()

    def itself(self) -> "Job":
        return self

    def run(self, *inputs: Any) -> Kept:
        _keep_room_in_the_heap()
        try:
            values = [item.result() if isinstance(item, Kept) else item for item in inputs]
            with np.errstate(**self._floating_point_errors), single_threaded_blas():
                return Kept(self._function(*values))
        except Error as error:
            return Kept(error.with_traceback(None))


@dataclass(frozen=True)
class Clustered:
    """A store of futures of `Kept` values. Dask computes again those of a worker that is lost."""

    client: Any
    futures: list[Any]
    derived: list["Clustered"] = field(default_factory=list)

    def total(self, function: Callable[[Any], Sums]) -> Sums:
        level = self._submit(function)
        adding = Job(lambda *parts: add_up(parts))
        while len(level) > 1:
            level = [
                self.client.submit(Job.run, adding, *level[start : start + _FAN_IN], pure=False)
                for start in range(0, len(level), _FAN_IN)
            ]
        sums: Sums = level[0].result().result()
        return sums

    def map(self, function: Callable[[Any], Any], *, keep: bool = False) -> "Clustered":
        return self._derived(self._submit(function))

    def sample(self, places: Sequence[IntArray]) -> Source:
        """The sample stays on one worker."""
        pieces = self._submit(Rows.take, places)
        joined = self.client.submit(Job.run, Job(lambda *groups: stacked(groups)), *pieces, pure=False)
        return StoredRows(self._derived([joined]), [sum(map(len, places))], costly=False)

    def release(self) -> None:
        """Let the workers forget these values, unless others are yet to be computed from them."""
        while self.futures:
            self.futures.pop().release()

    def close(self) -> None:
        self.release()
        for store in self.derived:
            store.close()

    def _derived(self, futures: list[Any]) -> "Clustered":
        self.derived.append(Clustered(self.client, futures))
        return self.derived[-1]

    def _submit(self, function: Callable[..., Any], arguments: Sequence[Any] | None = None) -> list[Any]:
        job = Job(function)
        if len(self.futures) > 1:
            # As a task's result, a function with large state goes once to each worker, and outlives any.
            job = self.client.submit(Job.itself, job, pure=False)
        inputs = [self.futures] if arguments is None else [self.futures, [Kept(item) for item in arguments]]
        futures: list[Any] = self.client.map(Job.run, [job] * len(self.futures), *inputs, pure=False)
        return futures


def _keep_room_in_the_heap() -> None:
    """Leave a hole in this thread's heap for a block's temporary arrays, which halves the time of a pass.

    Dask's workers tell glibc to hand freed memory back at once, so that every temporary array would start
    with page faults. Memory freed below a live allocation cannot be handed back, and is used again.
    """
    if not hasattr(_heap, "top"):
        _heap.top = [np.empty(_BELOW_MMAP_THRESHOLD, np.uint8) for _ in range(_HOLE_PIECES)][-1]


def _array_bytes(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    elif is_dataclass(value):
        value = [getattr(value, item.name) for item in fields(value)]
    elif hasattr(value, "indptr"):
        value = value.data, value.indices, value.indptr
    if isinstance(value, list | tuple):
        return sum(map(_array_bytes, value))
    return int(getattr(value, "nbytes", 8))
