"""One file on disk, as bytes, or as text in chunks of whole rows."""

import codecs
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from maxpost.arrays import BoolArray
from maxpost.errors import InputError

CHUNK_BYTES = 4 << 20
MAX_ROW_BYTES = 64 << 20

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_USUAL_COMPRESSION_RATIO = 4


class TextChunk(NamedTuple):
    """Whole lines, in UTF-8."""

    data: bytearray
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
        self, encoding: str | None, whole_rows: Callable[[bytearray], int] = len, size: int | None = None
    ) -> Generator[TextChunk, None, None]:
        """`whole_rows` says how many bytes of some whole lines are also whole rows."""
        line, rest, size = 1, bytearray(), size or CHUNK_BYTES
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
                    rest = _cut_off(data, max(feed := data.rfind(b"\n", 0, end), data.rfind(b"\r", feed + 1, end)) + 1)
                    rest = _cut_off(data, whole_rows(data)) + rest
                else:
                    data[end:] = b"\n"
                if ahead and len(rest) > MAX_ROW_BYTES:
                    raise InputError(
                        f"A row from line {line:,} of {self.name} on is longer than the limit of "
                        f"{MAX_ROW_BYTES >> 20} MB. Look for a quotation mark that is never closed."
                    )
                if data:
                    yield (chunk := TextChunk(data, line, int(np.count_nonzero(line_ends(data))), not ahead))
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


def _cut_off(data: bytearray, size: int) -> bytearray:
    """The end of the data, which loses it without being copied."""
    end, data[size:] = data[size:], b""
    return end


def line_ends(data: bytearray) -> BoolArray:
    codes = np.frombuffer(data, np.uint8)
    feeds: BoolArray = codes == ord("\n")
    if b"\r" in data:
        feeds[:-1] |= (codes[:-1] == ord("\r")) & ~feeds[1:]
        feeds[-1] |= data.endswith(b"\r")
    return feeds
