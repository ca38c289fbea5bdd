"""JSON Lines, or one JSON array of objects. Numbers stay text until a column is typed, so none is altered."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import pyarrow as pa

from maxpost.errors import InputError
from maxpost.tables.files.blocks import Block
from maxpost.tables.files.chunks import Chunk, chunks, require_decoded
from maxpost.tables.files.options import File
from maxpost.tables.files.storage import Stored

_KEPT_BYTES = 64 << 20  # finding the keys takes a whole parse, which a smaller file need not repeat
_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode


class Records:
    decimal_hint: str | None = "."

    def __init__(self, stored: Stored, file: File, *, is_array: bool) -> None:
        self.stored, self._file, self._is_array = stored, file, is_array
        keep = is_array or stored.content_bytes * len(file.stored) <= _KEPT_BYTES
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
        except UnicodeError as error:
            raise InputError(f"{self.stored.name} holds text that is not valid Unicode ({error}).") from None

    def _decoded(self, pieces: Iterator[Chunk]) -> Iterator[tuple[list[int], dict[str, pa.Array]]]:
        if self._is_array:
            whole = Chunk(b"".join(chunk.data for chunk in pieces), 1, 0).text()
            rows = self._value(whole, 1)
            yield self._columns([1] * len(rows), rows, cache(lambda: json.loads(whole)))
            return
        for chunk in pieces:
            numbered = enumerate(io.StringIO(chunk.text(), newline=None), chunk.first_line)
            texts = {line: text for line, text in numbered if text.strip() and line not in self._file.skip_rows}
            rows = [self._value(text, line) for line, text in texts.items()]
            yield self._columns(list(texts), rows, cache(partial(list, map(json.loads, texts.values()))))

    def _value(self, text: str, line: int) -> Any:
        if not text.isascii():
            require_decoded(text, f"Line {line:,} of {self.stored.name}", self._file.encoding)
        try:
            return _decode(text.rstrip())
        except json.JSONDecodeError as error:
            raise InputError(
                f"Line {line + error.lineno - 1:,} of {self.stored.name} is not valid JSON: {error.msg} at "
                f"character {error.colno:,}. Each line needs one whole object."
            ) from None

    def _columns(
        self, lines: list[int], rows: list[Any], with_numbers: Callable[[], list[Any]]
    ) -> tuple[list[int], dict[str, pa.Array]]:
        """`with_numbers` gives the rows again with numbers as numbers, to write nested values as JSON."""
        keys: dict[str, Any] = {}
        for line, row in zip(lines, rows, strict=True):
            if not isinstance(row, dict):
                raise InputError(f"A row on line {line:,} of {self.stored.name} is not a JSON object.")
            keys |= row
        if len(rows) == 1 and keys and all(isinstance(cell, dict | list) for cell in keys.values()):
            raise InputError(
                f"{self.stored.name} holds one object of nested values, and not an object for each row. "
                "From pandas, write it with to_json(orient='records')."
            )
        columns = {}
        for key in keys:
            cells = [row.get(key) for row in rows]
            if not set(map(type, cells)) <= {str, type(None)}:
                for at, cell in enumerate(cells):
                    if isinstance(cell, bool):
                        cells[at] = "true" if cell else "false"
                    elif isinstance(cell, dict | list):
                        cells[at] = json.dumps(with_numbers()[at][key], ensure_ascii=False)
            columns[key] = pa.array(cells, pa.string())
        return lines, columns
