"""JSON Lines, or one JSON array of objects. A value keeps its type."""

import io
import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from maxpost.errors import InputError
from maxpost.tables.files.blocks import FileBlock, FileSource, Job, typed_cells
from maxpost.tables.files.options import File, is_among
from maxpost.tables.files.storage import Stored

_KEPT_BYTES = 64 << 20  # finding the keys takes a whole parse, which a smaller file need not repeat


class Records(FileSource):
    def __init__(self, stored: Stored, file: File, *, is_array: bool) -> None:
        super().__init__(stored, file)
        self._is_array, self.rows_estimate = is_array, 0
        is_small = is_array or stored.content_bytes * len(file.stored) <= _KEPT_BYTES
        self._kept = list(self._parsed()) if is_small else None
        keys: dict[str, Any] = {}
        for lines, columns in self._kept or self._parsed():
            keys |= dict.fromkeys(columns)
            self.rows_estimate += len(lines)
        if not keys:
            raise InputError(f"{stored.name} is empty.")
        self.names = list(keys)

    def jobs(self, positions: Sequence[int]) -> Iterator[Job]:
        for lines, columns in self._kept or self._parsed():
            chosen = {at: columns.get(self.names[at], pa.nulls(len(lines), pa.string())) for at in positions}
            yield partial(FileBlock, chosen, self, None if self._is_array else np.array(lines))

    def _parsed(self) -> Iterator[tuple[list[int], dict[str, pa.Array]]]:
        chunks = self.stored.chunks(self.file.encoding)
        try:
            if self._is_array:
                rows = self._value(b"".join(chunk.data for chunk in chunks).decode(), 1)
                yield self._columns([1] * len(rows), rows)
            for chunk in chunks:
                skipped = is_among(np.arange(chunk.lines) + chunk.first_line, self.file.skip_rows)
                numbered = enumerate(io.StringIO(chunk.data.decode(), newline=None), chunk.first_line)
                texts = {
                    line: text
                    for (line, text), skip in zip(numbered, skipped, strict=True)
                    if text.strip() and not skip
                }
                yield self._columns(list(texts), [self._value(text, line) for line, text in texts.items()])
        except (RecursionError, UnicodeError) as error:
            raise InputError(f"{self.stored.name} is nested too deeply, or is not valid Unicode: {error}.") from None

    def _value(self, text: str, line: int) -> Any:
        try:
            return json.loads(text.rstrip())
        except ValueError as error:
            at, line = getattr(error, "pos", 0), line + getattr(error, "lineno", 1) - 1
            raise InputError(
                f"Line {line:,} of {self.stored.name} is not valid JSON: {getattr(error, 'msg', error)} at "
                f"{text[max(at - 20, 0) : at + 20].strip()!r}. Mend it; each row needs one whole object."
            ) from None

    def _columns(self, lines: list[int], rows: list[Any]) -> tuple[list[int], dict[str, pa.Array]]:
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
        return lines, {key: typed_cells([row.get(key) for row in rows]) for key in keys}
