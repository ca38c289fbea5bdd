"""JSON Lines, or one JSON array of objects. Numbers stay text until a column is typed, so none is altered."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from maxpost.errors import InputError
from maxpost.tables.files.blocks import Block, text_block
from maxpost.tables.files.chunks import Chunk, chunks, require_decoded
from maxpost.tables.files.options import File
from maxpost.tables.files.storage import Stored

_KEPT_BYTES = 64 << 20  # finding the keys takes a whole parse, which a smaller file need not repeat


class _Number(str):
    """A JSON number's own digits."""

    __slots__ = ()


_decode = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number).decode


class Records:
    decimal_hint: str | None = "."

    def __init__(self, stored: Stored, file: File, *, is_array: bool) -> None:
        self.stored, self._file, self._is_array = stored, file, is_array
        keep = is_array or stored.content_bytes <= _KEPT_BYTES
        self._kept: list[tuple[list[int], dict[str, pa.Array]]] | None = [] if keep else None
        keys: dict[str, None] = {}
        self.rows_estimate = 0
        for lines, columns in self._parsed():
            keys |= dict.fromkeys(columns)
            self.rows_estimate += len(lines)
            if self._kept is not None:
                self._kept.append((lines, columns))
        if not keys:
            raise InputError(f"{stored.name} is empty.")
        self.names = list(keys)

    def jobs(self, positions: Sequence[int], missing: Sequence[str]) -> Iterator[Callable[[], Block]]:
        for lines, columns in self._kept or self._parsed():
            absent = pa.nulls(len(lines), pa.string())
            chosen = {at: columns.get(self.names[at], absent) for at in positions}
            yield partial(Block, chosen, self.stored.name, None if self._is_array else lines.__getitem__)

    def _parsed(self) -> Iterator[tuple[list[int], dict[str, pa.Array]]]:
        try:
            yield from self._decoded(chunks(self.stored, self._file.encoding))
        except RecursionError:
            raise InputError(f"{self.stored.name} is nested too deeply to be a table.") from None

    def _decoded(self, pieces: Iterator[Chunk]) -> Iterator[tuple[list[int], dict[str, pa.Array]]]:
        if self._is_array:
            whole = Chunk(b"".join(chunk.data for chunk in pieces), 1, 0)
            rows = self._value(whole.text(), 1)
            yield self._columns([1] * len(rows), rows)
            return
        for chunk in pieces:
            numbered = enumerate(chunk.data.splitlines(), chunk.first_line)
            texts = {
                line: data.decode("utf-8", "surrogateescape")
                for line, data in numbered
                if data.strip() and line not in self._file.skip_rows
            }
            yield self._columns(list(texts), [self._value(text, line) for line, text in texts.items()])

    def _value(self, text: str, line: int) -> Any:
        if not text.isascii():
            require_decoded(text, f"Line {line:,} of {self.stored.name}", self._file.encoding)
        try:
            return _decode(text)
        except json.JSONDecodeError as error:
            raise InputError(
                f"Line {line + error.lineno - 1:,} of {self.stored.name} is not valid JSON: {error.msg} at "
                f"character {error.colno:,}. Each line needs one whole object."
            ) from None

    def _columns(self, lines: list[int], rows: list[Any]) -> tuple[list[int], dict[str, pa.Array]]:
        keys: dict[str, Any] = {}
        for line, row in zip(lines, rows, strict=True):
            if not isinstance(row, dict):
                raise InputError(
                    f'A row on line {line:,} of {self.stored.name} is not an object like {{"x": 1}}.'
                )
            keys |= row
        cells = [
            [value if isinstance(value, str) else _text(value) for value in map(row.get, keys)]
            for row in rows
        ]
        block = text_block(cells, lines, range(len(keys)), self.stored.name)
        return lines, dict(zip(keys, block.columns.values(), strict=True))


def _text(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)}: {_nested(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_nested, value)) + "]"
    return "" if value is None else json.dumps(value)


def _nested(value: object) -> str:
    return (
        value
        if isinstance(value, _Number)
        else _text(value)
        if isinstance(value, dict | list)
        else json.dumps(value)
    )
