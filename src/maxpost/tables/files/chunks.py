"""A text file as chunks of whole rows in UTF-8, so that memory stays bounded and chunks parse in parallel."""

import codecs
import io
import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

import numpy as np

from maxpost.errors import InputError
from maxpost.tables.files import storage
from maxpost.tables.files.options import option


@dataclass(frozen=True)
class Chunk:
    data: bytes
    first_line: int
    lines: int

    def text(self) -> str:
        """The chunk's text, in which a byte that is not UTF-8 survives for `require_decoded` to report."""
        return self.data.decode("utf-8", "surrogateescape")


def chunks(
    stored: storage.Stored, encoding: str | None, whole_rows: Callable[[bytes], int] = len, size: int | None = None
) -> Generator[Chunk, None, None]:
    """`whole_rows` says how many bytes of some whole lines are also whole rows."""
    line, rest = 1, bytearray()
    for piece in _pieces(stored, encoding, size or storage.CHUNK_BYTES):
        end = max(piece.rfind(b"\n"), piece.rfind(b"\r", 0, -1)) + 1  # a last \r may be half a line end
        lines = b"".join((rest, memoryview(piece)[:end])) if end else b""
        if cut := whole_rows(lines):
            rest = bytearray(lines[cut:] + piece[end:])
        else:
            rest += piece
        if len(rest) > storage.MAX_ROW_BYTES:
            raise InputError(
                f"A row from line {line:,} of {stored.name} on is longer than the limit of "
                f"{storage.MAX_ROW_BYTES >> 20} MB. Look for a quotation mark that is never closed."
            )
        if cut:
            yield (chunk := Chunk(data := lines[:cut], line, count_line_ends(data)))
            line += chunk.lines
    if rest:
        yield Chunk(data := bytes(rest) + b"\n", line, count_line_ends(data))


def _pieces(stored: storage.Stored, encoding: str | None, size: int) -> Iterator[bytes]:
    with stored.open() as stream:
        text = encoding and io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
        mark = codecs.BOM_UTF8
        try:
            while piece := text.read(size).encode("utf-8", "surrogateescape") if text else stream.read(size):
                yield piece.removeprefix(mark)
                mark = b""
        except UnicodeError as error:
            raise InputError(f"{stored.name} is not {encoding} text ({error}). Give another encoding.") from None


def count_line_ends(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    feeds = codes == ord("\n")
    if b"\r" in data:
        feeds[:-1] |= (codes[:-1] == ord("\r")) & ~feeds[1:]
        feeds[-1] |= data.endswith(b"\r")
    return int(np.count_nonzero(feeds))


_UNDECODED = re.compile("[\udc80-\udcff]")


def require_decoded(text: str, place: str, encoding: str | None) -> None:
    if found := _UNDECODED.search(text):
        near = text[max(found.start() - 30, 0) : found.end() + 30].encode("utf-8", "surrogateescape")
        raise InputError(
            f"{place} holds bytes that are not {encoding or 'UTF-8'}: {repr(near)[1:]}. Save the file as "
            f"UTF-8, or give its encoding: {option('encoding', 'cp1252')} for Excel's CSV in western Europe "
            f"and the Americas, {option('encoding', 'utf-16')} for its Unicode text."
        )
