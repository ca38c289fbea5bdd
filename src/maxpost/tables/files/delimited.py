"""CSV and its kin. Arrow parses regular chunks; the `csv` module takes the rest, and counts lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from maxpost.errors import InputError
from maxpost.tables.files import storage
from maxpost.tables.files.blocks import Block, is_blank, text_block
from maxpost.tables.files.chunks import Chunk, chunks, count_line_ends, require_decoded
from maxpost.tables.files.header import HEAD_ROWS, Record, decimal_hint, find_header
from maxpost.tables.files.options import File, option

MAX_COLUMNS = 1_000_000

_SEPARATORS = "\t;|,"  # a comma wins no tie, as it also stands in numbers and prose
_HEAD_BYTES = 1 << 18


class Delimited:
    def __init__(self, stored: storage.Stored, file: File) -> None:
        self.stored, self._file = stored, file
        csv.field_size_limit(max(csv.field_size_limit(), storage.MAX_ROW_BYTES))
        top = self._top()
        lines = io.StringIO(top.text(), newline="").readlines()
        require_decoded("".join(lines[:1]), f"Line 1 of {stored.name}", file.encoding)
        if any(line.count(sep) > MAX_COLUMNS for line in lines[:HEAD_ROWS] for sep in file.sep or _SEPARATORS):
            raise InputError(
                f"A line of {stored.name} has more cells than the limit of {MAX_COLUMNS:,}. "
                "Write one observation on each line."
            )
        told = re.fullmatch(r'"?sep=([!#-~\t])"?[,;\s]*', lines[0]) if lines else None  # Excel's own hint
        if told:
            lines[0] = "\n"
        self.sep = file.sep or (told[1] if told else _separator(lines[max((file.header_row or 1) - 1, 0) :]))
        records = (record for record in _records(lines, 1, self.sep) if record[0] not in file.skip_rows)
        head = list(islice(records, HEAD_ROWS + (file.header_row or 0)))
        self.header_line, self.names = find_header(head, file.header_row, stored.name)
        require_decoded(" ".join(self.names), f"Line {self.header_line:,} of {stored.name}", file.encoding)
        while not self.names[-1]:
            self.names.pop()
        # Files that were joined end to end repeat their header. In one column it could be a label.
        self._header = dict(head).get(self.header_line) if len(self.names) > 1 else None
        body = [record for record in head if record[0] > self.header_line]
        self._first_line = body[0][0] if body else self.header_line + 1
        self._width = max(len(self.names), _commonest([len(cells) for _, cells in body])[0])
        self.decimal_hint = "." if self.sep == "," else decimal_hint(body, continental=self.sep == ";")
        self.rows_estimate = stored.content_bytes * top.lines // len(top.data)

    def _top(self) -> Chunk:
        data = b""
        with closing(chunks(self.stored, self._file.encoding, size=_HEAD_BYTES)) as pieces:
            for chunk in pieces:
                data += chunk.data
                if chunk.first_line + chunk.lines > 10 + (self._file.header_row or 0):
                    break
        return Chunk(data, 1, count_line_ends(data))

    def jobs(self, positions: Sequence[int], missing: Sequence[str]) -> Iterator[Callable[[], Block]]:
        # Each column of each chunk has a fixed cost, so a wide file takes larger chunks.
        size = storage.CHUNK_BYTES * min(1 + len(positions) // 250, 8)
        for chunk in chunks(self.stored, self._file.encoding, self._whole_rows, size):
            if (above := self._first_line - chunk.first_line) >= chunk.lines:
                continue
            if above > 0:
                start = next(islice(re.finditer(rb"\r\n?|\n", chunk.data), above - 1, None)).end()
                chunk = Chunk(chunk.data[start:], self._first_line, chunk.lines - above)
            yield partial(self._parse, chunk, positions, missing)

    def _whole_rows(self, lines: bytes) -> int:
        """Leave a quoted cell that is still open, with the rest of its row, for the next chunk."""
        if b'"' not in lines or lines.count(b'"') % 2 == 0:
            return len(lines)
        sep = re.escape(self.sep).encode()
        cell = rb'(?: *+"(?:[^"]++|"")*+"|(?! *"))[^\r\n%b]*+' % sep
        rows = re.match(rb"(?:%b(?:%b%b)*+(?:\r\n?|\n))*+" % (cell, sep, cell), lines)
        return rows.end() if rows else 0

    def _parse(self, chunk: Chunk, positions: Sequence[int], missing: Sequence[str]) -> Block:
        columns = self._regular_columns(chunk, positions, missing)
        if columns is None:
            lines, rows = self._checked_rows(chunk)
            return text_block(rows, lines, positions, self.stored.name)
        line_numbers = cache(lambda: self._checked_rows(chunk)[0])
        return Block(columns, self.stored.name, lambda row: line_numbers()[row], partial(self._last_cells, chunk))

    def _regular_columns(
        self, chunk: Chunk, positions: Sequence[int], missing: Sequence[str]
    ) -> dict[int, pa.Array] | None:
        """The columns, if each line is empty or one full row."""
        data, quoted = chunk.data, b'"' in chunk.data
        if any(0 <= line - chunk.first_line < chunk.lines for line in self._file.skip_rows):
            return None
        if self.sep == " " or (quoted and (f'{self.sep} "'.encode() in data or b'  "' in data)):
            return None
        try:
            if not data.isascii():
                data.decode()
            # The first and the unnamed last columns show cheaply which rows may be empty or overfull.
            table = self._arrow(data, sorted({0, *positions, *range(len(self.names), self._width)}), missing)
            if quoted and (len(table) != chunk.lines or _last_line(data).count(b'"') % 2):
                return None
            if self._header and pc.any(pc.equal(table["0"], self._header[0])).as_py():
                return None
            if _blank_rows(table) is not None:
                table = self._arrow(data, range(self._width), ())
                if (blank := _blank_rows(table)) is not None:
                    table = table.filter(pc.invert(blank))
        except (UnicodeError, pa.ArrowInvalid):
            return None
        for at in range(len(self.names), self._width):
            if pc.any(pc.invert(_blank_cells(table[str(at)]))).as_py():
                return None
        return {at: _whole(table[str(at)]) for at in positions}

    def _arrow(self, data: bytes, positions: Sequence[int], missing: Sequence[str]) -> pa.Table:
        names = [str(at) for at in positions]
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=[str(at) for at in range(self._width)], use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=self.sep),
            pyarrow.csv.ConvertOptions(
                include_columns=names,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=list(missing),
                strings_can_be_null=bool(missing),
                check_utf8=False,
            ),
        )

    def _checked_rows(self, chunk: Chunk) -> tuple[list[int], list[list[str]]]:
        """The chunk's rows and their line numbers, or an error for the first row that does not fit."""
        text = chunk.text()
        lines = io.StringIO(text, newline="").readlines()
        width, undecoded = len(self.names), not text.isascii()
        numbers, rows = [], []
        for line, cells in _records(lines, chunk.first_line, self.sep, strict_in=self.stored.name):
            if line in self._file.skip_rows or (len(cells) < width and cells[0].startswith("#")):
                continue
            if cells == self._header:
                continue
            if len(cells) < width or not is_blank(cells[width:]):
                raise self._ragged(line, cells)
            if undecoded and not "".join(cells).isprintable():
                for name, cell in zip(self.names, cells, strict=False):
                    place = f"Column {name!r} on line {line:,} of {self.stored.name}"
                    require_decoded(cell, place, self._file.encoding)
            numbers.append(line)
            rows.append(cells)
        return numbers, rows

    def _last_cells(self, chunk: Chunk) -> list[str]:
        last = _last_line(chunk.data, padding=f" {self.sep}")
        return next(csv.reader([last.decode(errors="replace")], delimiter=self.sep))

    def _ragged(self, line: int, cells: Sequence[str]) -> InputError:
        remedy = f"Mend it, or leave it out with {option('skip_rows', [*self._file.skip_rows, line])}."
        if len(cells) > len(self.names):
            remedy = f"A cell that holds {self.sep!r} needs quotation marks around it. {remedy}"
        if line == self._first_line:
            remedy += (
                f" If the header is another line or the separator another character, say so, as in "
                f"{option('header_row', line)} or {option('sep', ';')}."
            )
        return InputError(
            f"Line {line:,} of {self.stored.name} has {len(cells):,} cell{'s' * (len(cells) != 1)}, but the "
            f"header on line {self.header_line:,} has {len(self.names):,}: {self.sep.join(cells)[:80]!r}. "
            f"{remedy}"
        )


def _records(lines: Sequence[str], first_line: int, sep: str, strict_in: str | None = None) -> Iterator[Record]:
    """The rows that are not empty. With `strict_in`, a stray quotation mark may not swallow line ends."""
    dialect: dict[str, Any] = {"delimiter": sep, "skipinitialspace": sep == " " or any(' "' in s for s in lines)}
    reader, start = csv.reader(lines, **dialect), 0
    for cells in reader:
        if strict_in and (reader.line_num > start + 1 or (cells and cells[-1].endswith(("\n", "\r")))):
            try:
                next(csv.reader(lines[start : reader.line_num], strict=True, **dialect))
            except csv.Error:
                raise InputError(
                    f"A quotation mark on line {first_line + start:,} of {strict_in} is never closed: "
                    f"{lines[start].rstrip()[:80]!r}. Close it or remove it."
                ) from None
        if not is_blank(cells):
            yield first_line + start, cells
        start = reader.line_num


def _separator(lines: Sequence[str]) -> str:
    """The character that splits the most rows, a header among them, into the same number of cells."""
    lines = [line for line in lines[:HEAD_ROWS] if line.strip() and not line.startswith("# ")]
    below = "".join(lines[1:])
    if "," in below and "," not in lines[0] and re.fullmatch(r"(?:[-+\d,.eE \r\n]|N/?A)*+", below):
        return ";"  # one column with commas in its numbers
    scores = {}
    for sep in _SEPARATORS:
        widths = [len(cells) for _, cells in _records(lines, 1, sep)]
        width, count = _commonest([width for width in widths if width > 1])
        is_usual = 2 * count >= len(widths) or sum(width > 1 for width in widths[-2:]) == 2
        # A wrong separator also splits the quoted cells of several lines, and so may find more rows.
        scores[sep] = (0 < count == len(widths), count + (widths[:1] == [width]) if is_usual else 0)
    best = max(scores, key=scores.__getitem__)
    return best if any(scores[best]) else ","


def _last_line(data: bytes, padding: str = "") -> bytes:
    end = data[-_HEAD_BYTES:].rstrip(f"\r\n{padding}".encode())
    return end[max(end.rfind(b"\n"), end.rfind(b"\r")) + 1 :]


def _commonest(widths: Sequence[int]) -> tuple[int, int]:
    return Counter(widths).most_common(1)[0] if widths else (0, 0)


def _blank_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    is_empty = pc.invert(pc.binary_length(column).cast(pa.bool_()))
    return pc.or_kleene(column.is_null(), pc.or_(is_empty, pc.utf8_is_space(column)))


def _blank_rows(table: pa.Table) -> pa.ChunkedArray | None:
    blank = None
    for column in table.columns:
        blank = _blank_cells(column) if blank is None else pc.and_(blank, _blank_cells(column))
        if not pc.any(blank).as_py():
            return None
    return blank


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
