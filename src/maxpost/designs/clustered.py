"""Values that stay on the workers of a Dask cluster. Functions go out, and sums come back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np

from maxpost.designs.sources import Mapped, Sums, add_up
from maxpost.errors import Error
from maxpost.threads import single_threaded_blas

# Sums are added on the workers, this many at a time, so the client receives only one.
_FAN_IN = 8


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
        self.derived.append(Clustered(self.client, self._submit(function)))
        return self.derived[-1]

    def each(self, function: Callable[..., Mapped], arguments: Sequence[Any] | None = None) -> list[Mapped]:
        return [kept.result() for kept in self.client.gather(self._submit(function, arguments))]

    def together(
        self,
        pick: Callable[[Any, Any], Any],
        arguments: Sequence[Any],
        function: Callable[[list[Any]], Mapped],
    ) -> Mapped:
        job, picked = Job(lambda *parts: function(list(parts))), self._submit(pick, arguments)
        result: Mapped = self.client.submit(Job.run, job, *picked, pure=False).result().result()
        return result

    def release(self) -> None:
        """Let the workers forget these values, unless others are yet to be computed from them."""
        while self.futures:
            self.futures.pop().release()

    def close(self) -> None:
        for store in (self, *self.derived):
            store.release()

    def _submit(self, function: Callable[..., Any], arguments: Sequence[Any] | None = None) -> list[Any]:
        # As a task's result, a function with large state goes once to each worker, and survives their loss.
        job = self.client.submit(Job.itself, Job(function), pure=False)
        inputs = [self.futures] if arguments is None else [self.futures, [Kept(item) for item in arguments]]
        futures: list[Any] = self.client.map(Job.run, [job] * len(self.futures), *inputs, pure=False)
        return futures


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
