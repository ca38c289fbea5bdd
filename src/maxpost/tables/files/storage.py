"""Paths, globs and pipes → bytes that can be read more than once."""

import glob
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from maxpost.errors import InputError

CHUNK_BYTES = 4 << 20
MAX_ROW_BYTES = 64 << 20

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_USUAL_COMPRESSION_RATIO = 4


@dataclass(frozen=True)
class Stored:
    """One file on disk. `name` is what messages call it."""

    path: str
    name: str
    is_copy: bool = False

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The content as a binary stream, decompressed."""
        import pyarrow as pa

        with self.reading(), open(self.path, "rb") as raw:
            compression = self._compression()
            yield raw if compression is None else pa.CompressedInputStream(raw, compression)

    @contextmanager
    def reading(self, *failures: type[BaseException]) -> Iterator[None]:
        """Turn a library's failure to read this file into an `InputError`."""
        expected: tuple[type[BaseException], ...] = (OSError, *failures)
        try:
            yield
        except InputError:
            raise
        except expected as error:
            if reason := getattr(error, "strerror", None):
                raise InputError(f"{self.name} cannot be read: {reason}.") from None
            raise InputError(f"{self.name} is cut off or damaged ({error}). Export it again.") from None

    def start(self, size: int) -> bytes:
        with self.open() as stream:
            return bytes(stream.read(size))

    @property
    def content_bytes(self) -> int:
        """The size of the content, which is a guess for a compressed file."""
        return os.path.getsize(self.path) * (_USUAL_COMPRESSION_RATIO if self._compression() else 1)

    def _compression(self) -> str | None:
        with open(self.path, "rb") as raw:
            start = raw.read(4)
        return next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None)


def locate(patterns: Sequence[str]) -> tuple[Stored, ...]:
    """The files that the patterns name: in the order given, and sorted within a glob."""
    if not patterns:
        raise InputError("The list of files is empty.")
    return tuple(stored for pattern in patterns for stored in _locate(pattern))


def _locate(pattern: str) -> list[Stored]:
    if pattern == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("'-' means standard input, but nothing is piped in. Give a file's path.")
        return [_copied(sys.stdin.buffer, "standard input")]
    path = os.path.expanduser(pattern)
    if os.path.isfile(path):
        return [Stored(path, pattern)]
    if os.path.isdir(path):
        path = os.path.join(glob.escape(path), "*.parquet")
    elif os.path.exists(path):
        with Stored(path, pattern).reading(), open(path, "rb") as pipe:
            return [_copied(pipe, pattern)]
    if matches := sorted(filter(os.path.isfile, glob.glob(path, recursive=True))):
        return [Stored(match, match) for match in matches]
    if os.path.isdir(pattern):
        raise InputError(f"{pattern} is a folder. Name a file, or a glob such as {os.path.join(pattern, '*.csv')!r}.")
    if "://" in pattern:
        raise InputError(f"{pattern} is an address. Download the file, or pipe it in and give '-' as the path.")
    raise InputError(f"There is no file {pattern!r}.")


def _copied(pipe: IO[bytes], name: str) -> Stored:
    """The copy goes with the last reference to it, or when the program ends."""
    handle, path = tempfile.mkstemp(prefix="maxpost-")
    stored = Stored(path, name, is_copy=True)
    weakref.finalize(stored, Path(path).unlink, missing_ok=True)
    with stored.reading(), open(handle, "wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return stored
