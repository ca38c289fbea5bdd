"""Values that are written once to temporary files, and mapped into memory one at a time."""

import mmap
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maxpost.arrays import IntArray
from maxpost.designs.groups import stacked
from maxpost.designs.sources import InMemory, Source, Sums, ThreadedBlocks
from maxpost.errors import Error
from maxpost.threads import map_ahead, map_threads, thread_count

_ALIGNMENT = 64
_MOST_WRITERS = 4


class Region(NamedTuple):
    file: IO[bytes]
    offset: int
    length: int

    def mapped(self) -> memoryview:
        return memoryview(mmap.mmap(self.file.fileno(), self.length, access=mmap.ACCESS_READ, offset=self.offset))


class Record(NamedTuple):
    """Where one value lies on disk."""

    regions: tuple[Region, ...]
    buffers: NDArray[np.int64]
    """The region, start and length of its pickle, then of each of its arrays."""

    def read(self) -> Any:
        return self.read_from([region.mapped() for region in self.regions])

    def read_from(self, mapped: list[memoryview]) -> Any:
        header, *arrays = (mapped[at][start : start + size] for at, start, size in self.buffers.tolist())
        return pickle.loads(header, buffers=arrays)


class Spill:
    """Files without names: no one else can write to them, and they are freed however the process ends."""

    def __init__(self) -> None:
        self._folder = _folder_on_disk()
        self._files: list[IO[bytes]] = []
        # Writes to one file take turns, so there are several.
        self._idle: SimpleQueue[IO[bytes]] = SimpleQueue()
        with self._writing():
            for _ in range(min(thread_count(), _MOST_WRITERS)):
                self._files.append(tempfile.TemporaryFile(prefix="maxpost-", dir=self._folder))  # noqa: SIM115
                self._idle.put(self._files[-1])

    def write(self, value: object) -> Record:
        return self._write(value, (), [])

    def write_all(self, values: Iterable[object]) -> list[Record]:
        """In their order. The next value is made while threads write the last few."""
        return list(map_ahead(self.write, values, len(self._files)))

    def derive(self, function: Callable[[Any], Any], record: Record) -> Record:
        """Store a function of a stored value. Arrays that the two share are not written again."""
        mapped = [region.mapped() for region in record.regions]
        return self._write(function(record.read_from(mapped)), record.regions, mapped)

    def close(self) -> None:
        for file in self._files:
            with suppress(OSError):  # a full disk was reported by the write
                file.close()

    def _write(self, value: object, regions: tuple[Region, ...], mapped: list[memoryview]) -> Record:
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
        file = self._idle.get()
        try:
            with self._writing():
                offset = _rounded_up(file.seek(0, os.SEEK_END), mmap.ALLOCATIONGRANULARITY)
                for start, buffer in new:
                    file.seek(offset + start)
                    file.write(buffer)
                file.truncate(offset + length)
        finally:
            self._idle.put(file)
        return Record((*regions, Region(file, offset, length)), np.array(places))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(
                f"The rows are too many for memory, and cannot be kept in {self._folder}: {error.strerror}. "
                "Set TMPDIR to a folder with room for 8 bytes a value."
            ) from None


@dataclass(frozen=True)
class Spilled:
    """A store in a `Spill`, mapped over the thread pool."""

    spill: Spill
    records: Sequence[Record]

    def total(self, function: Callable[[Any], Sums]) -> Sums:
        return ThreadedBlocks(self.records, Record.read).total(function)

    def map(self, function: Callable[[Any], Any], *, keep: bool = False) -> "Spilled":
        return Spilled(self.spill, map_threads(lambda item: self.spill.derive(function, item), self.records))

    def sample(self, places: Sequence[IntArray]) -> Source:
        wanted = [(record, rows) for record, rows in zip(self.records, places, strict=True) if len(rows)]
        return InMemory(stacked(map_threads(lambda item: item[0].read().take(item[1]), wanted)))


def _folder_on_disk() -> str:
    """Many systems keep /tmp in memory, and have /var/tmp for large files."""
    folder = tempfile.gettempdir()
    unchosen = folder == "/tmp" and "TMPDIR" not in os.environ
    return "/var/tmp" if unchosen and os.access("/var/tmp", os.W_OK) else folder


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
