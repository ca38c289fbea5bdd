"""Values that are written once to a temporary file, and mapped into memory one at a time."""

import mmap
import pickle
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maxpost.designs.sources import Mapped, Sums, ThreadedBlocks
from maxpost.errors import Error
from maxpost.threads import map_threads

_ALIGNMENT = 64


class Record(NamedTuple):
    """Where one value lies in the file."""

    regions: tuple[tuple[int, int], ...]
    """The offset and length of each stretch of the file that it uses."""
    buffers: NDArray[np.int64]
    """The region, start and length of its pickle, then of each of its arrays."""


class Spill:
    """A file without a name: no one else can write to it, and it is freed however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="maxpost-")  # noqa: SIM115  see `close`
        self._lock = threading.Lock()

    def write(self, value: object) -> Record:
        return self._write(value, (), [])

    def read(self, record: Record) -> Any:
        return self._read(record)[0]

    def derive(self, function: Callable[[Any], Any], record: Record) -> Record:
        """Store a function of a stored value. Arrays that the two share are not written again."""
        value, mapped = self._read(record)
        return self._write(function(value), record.regions, mapped)

    def close(self) -> None:
        with self._lock, suppress(OSError):  # a full disk was reported by the write
            self._file.close()

    def _read(self, record: Record) -> tuple[Any, list[memoryview]]:
        mapped = [
            memoryview(mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_READ, offset=offset))
            for offset, length in record.regions
        ]
        header, *arrays = (mapped[at][start : start + size] for at, start, size in record.buffers.tolist())
        return pickle.loads(header, buffers=arrays), mapped

    def _write(self, value: object, regions: tuple[tuple[int, int], ...], mapped: list[memoryview]) -> Record:
        arrays: list[pickle.PickleBuffer] = []
        header = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
        places, new, length = [], [], 0
        for buffer in (memoryview(header), *(array.raw() for array in arrays)):
            place = _place_among(mapped, buffer)
            if place is None:
                place = len(regions), length
                new.append((length, buffer))
                length += _rounded_up(len(buffer), _ALIGNMENT)
            places.append((*place, len(buffer)))
        try:
            with self._lock:
                offset = _rounded_up(self._file.seek(0, 2), mmap.ALLOCATIONGRANULARITY)
                for start, buffer in new:
                    self._file.seek(offset + start)
                    self._file.write(buffer)
                self._file.truncate(offset + length)
        except OSError as error:
            raise Error(
                f"The rows do not fit in memory, and cannot be kept in {tempfile.gettempdir()}: "
                f"{error.strerror}. Set TMPDIR to a folder with room for 8 bytes a value."
            ) from None
        return Record((*regions, (offset, length)), np.array(places))


@dataclass(frozen=True)
class Spilled:
    """A store in a `Spill`, mapped over the thread pool."""

    spill: Spill
    records: Sequence[Record]

    def total(self, function: Callable[[Any], Sums]) -> Sums:
        return ThreadedBlocks(self.records, self.spill.read).total(function)

    def map(self, function: Callable[[Any], Any], *, keep: bool = False) -> "Spilled":
        return Spilled(self.spill, map_threads(lambda item: self.spill.derive(function, item), self.records))

    def each(self, function: Callable[..., Mapped], arguments: Sequence[Any] | None = None) -> list[Mapped]:
        def apply(place: int) -> Mapped:
            value = self.spill.read(self.records[place])
            return function(value) if arguments is None else function(value, arguments[place])

        return map_threads(apply, range(len(self.records)))

    def together(
        self,
        pick: Callable[[Any, Any], Any],
        arguments: Sequence[Any],
        function: Callable[[list[Any]], Mapped],
    ) -> Mapped:
        return function(self.each(pick, arguments))


def _place_among(regions: list[memoryview], buffer: memoryview) -> tuple[int, int] | None:
    for place, region in enumerate(regions):
        start = _address(buffer) - _address(region)
        if 0 <= start <= len(region) - len(buffer):
            return place, start
    return None


def _address(buffer: memoryview) -> int:
    return np.frombuffer(buffer, np.uint8).ctypes.data


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
