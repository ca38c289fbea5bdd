"""Paths, globs and pipes → bytes that can be read more than once, and text in chunks of whole rows."""

import codecs
import glob
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from maxpost.arrays import BoolArray
from maxpost.errors import InputError

CHUNK_BYTES = 4 << 20
MAX_ROW_BYTES = 64 << 20

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_USUAL_COMPRESSION_RATIO = 4


class Chunk(NamedTuple):
    """Whole lines, in UTF-8."""

    data: bytes
    first_line: int
    lines: int
    is_last: bool


@dataclass(frozen=True)
class Stored:
    """One file on disk. `name` is what messages call it."""

    path: str
    name: str
    is_copy: bool = False
    keys: tuple[tuple[str, Any], ...] = ()  # the columns that folders such as year=2024 stand for

    def __fspath__(self) -> str:
        return self.path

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

    def chunks(
        self, encoding: str | None, whole_rows: Callable[[bytes], int] = len, size: int | None = None
    ) -> Generator[Chunk, None, None]:
        """`whole_rows` says how many bytes of some whole lines are also whole rows."""
        line, rest, size = 1, b"", size or CHUNK_BYTES
        decode = codecs.getincrementaldecoder(encoding or "utf-8")().decode
        with self.open() as stream:
            ahead = stream.read(size)
            while piece := ahead:
                ahead = stream.read(max(size, len(rest)))
                try:
                    text = decode(piece, not ahead)
                except UnicodeError as error:
                    raise self._undecodable(error, line + rest.count(b"\n"), encoding) from None
                data = rest + (text.encode() if encoding else piece)
                data = data.removeprefix(codecs.BOM_UTF8) if line == 1 else data
                # The last line with any text waits, so that empty lines at the end are in no chunk.
                end = len(data.rstrip(b"\r\n") if data.endswith((b"\r", b"\n")) else data)
                if ahead:
                    lines = data[: max(feed := data.rfind(b"\n", 0, end), data.rfind(b"\r", feed + 1, end)) + 1]
                    lines = lines[: whole_rows(lines)]
                else:
                    lines = data[:end] + b"\n"
                if len(rest := data[len(lines) :]) > MAX_ROW_BYTES:
                    raise InputError(
                        f"A row from line {line:,} of {self.name} on is longer than the limit of "
                        f"{MAX_ROW_BYTES >> 20} MB. Look for a quotation mark that is never closed."
                    )
                if lines:
                    yield (chunk := Chunk(lines, line, int(np.count_nonzero(line_ends(lines))), not ahead))
                    line += chunk.lines

    def _undecodable(self, error: Any, line: int, encoding: str | None) -> InputError:
        data, at = getattr(error, "object", b""), getattr(error, "start", 0)
        line += data.count(b"\n", 0, at)
        return InputError(
            f"Line {line:,} of {self.name} holds bytes that are not {encoding or 'UTF-8'}: "
            f"{repr(data[max(at - 20, 0) : at + 20])[1:]}. Save the file as UTF-8, or give its encoding: "
            "mp.File(path, encoding='cp1252') for Excel's CSV in western Europe and the Americas, "
            "mp.File(path, encoding='utf-16') for its Unicode text."
        )

    @property
    def content_bytes(self) -> int:
        """The size of the content, which is a guess for a compressed file."""
        return os.path.getsize(self.path) * (_USUAL_COMPRESSION_RATIO if self._compression() else 1)

    def _compression(self) -> str | None:
        with open(self.path, "rb") as raw:
            start = raw.read(4)
        return next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None)


def line_ends(data: bytes) -> BoolArray:
    codes = np.frombuffer(data, np.uint8)
    feeds: BoolArray = codes == ord("\n")
    if b"\r" in data:
        feeds[:-1] |= (codes[:-1] == ord("\r")) & ~feeds[1:]
        feeds[-1] |= data.endswith(b"\r")
    return feeds


def locate(patterns: Sequence[str | os.PathLike[str]]) -> tuple[Stored, ...]:
    """The files that the patterns name: in the order given, and sorted within a glob."""
    if not patterns:
        raise InputError("The list of files is empty.")
    found = ([each] if isinstance(each, Stored) else _locate(os.fspath(each)) for each in patterns)
    return tuple(stored for several in found for stored in several)


def _locate(pattern: str) -> list[Stored]:
    if pattern == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("'-' means standard input, but nothing is piped in. Give a file's path.")
        return [_copied(sys.stdin.buffer, "standard input")]
    path = os.path.expanduser(pattern)
    if os.path.isfile(path):
        return [Stored(path, pattern)]
    if os.path.exists(path) and not os.path.isdir(path):
        with Stored(path, pattern).reading(), open(path, "rb") as pipe:
            return [_copied(pipe, pattern)]
    root = path if os.path.isdir(path) else os.path.dirname(re.split(r"[*?[]", path)[0]) or "."
    matches = glob.glob(os.path.join(glob.escape(path), "**") if root == path else path, recursive=True)
    matches = sorted(filter(os.path.isfile, matches))
    if root == path or any(match.endswith(".parquet") for match in matches):
        from maxpost.tables.files.parquet import dataset_files

        return dataset_files(root, matches, is_folder=root == path)
    if matches:
        return [Stored(match, match) for match in matches]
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
