"""CSV and its kin. Arrow parses regular chunks, and the `csv` module the rest."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from maxpost.errors import InputError
from maxpost.tables.files import storage
from maxpost.tables.files.blocks import LABELS, FileBlock, Job
from maxpost.tables.files.header import HEAD_ROWS, Record
from maxpost.tables.files.kinds import is_value
from maxpost.tables.files.numbers import proofs
from maxpost.tables.files.options import File
from maxpost.tables.files.rows import QUICK_LINES, Grid
from maxpost.tables.files.storage import TextChunk

MAX_COLUMNS = 1_000_000

_SEPARATORS = "\t;|,"  # a comma wins no tie, as it also stands in numbers and prose
_HEAD_BYTES = 1 << 18
_WORDS = re.compile(r'"[^"]*"|\S+'), re.compile(r"\S+(?: \S+)*")  # between spaces, or between two or more


class Delimited(Grid):
    sep: str

    def __init__(self, stored: storage.Stored, file: File) -> None:
        super().__init__(stored, file)
        csv.field_size_limit(max(csv.field_size_limit(), storage.MAX_ROW_BYTES))
        lines: list[str] = []
        with closing(stored.chunks(file.encoding, size=_HEAD_BYTES)) as chunks:
            while len(lines) <= 10 + (file.header_row or 0) and (chunk := next(chunks, None)):
                lines += _lines_of(chunk)
        self.rows_estimate = stored.content_bytes * len(lines) // max(sum(map(len, lines)), 1)
        if any(line.count(sep) > MAX_COLUMNS for line in lines[:HEAD_ROWS] for sep in file.sep or _SEPARATORS):
            raise InputError(
                f"A line of {stored.name} has more cells than the limit of {MAX_COLUMNS:,}. "
                "Write one observation on each line."
            )
        if told := re.fullmatch(r'"?sep=([!#-~\t])"?[,;\s]*', "".join(lines[:1])):  # Excel's own hint
            lines[0] = "\n"
        table = [line for line in lines[max((file.header_row or 1) - 1, 0) :][:HEAD_ROWS] if line.strip()]
        table = [line for line in table if not line.startswith("# ")]
        self.sep = file.sep or (told[1] if told else _separator(table))
        self._aligned = _Aligned(table) if self.sep == " " else None
        records = (record for record in self._records(lines, 1, strict=False) if not _is_blank(record[1]))
        body = self.start(head := list(islice(records, HEAD_ROWS + (file.header_row or 0))))
        if self.sep in " \t" and body and all(len(cells) == len(self.names) + 1 and cells[-1] for cells in body):
            dict(head)[self.header_line].insert(0, "")  # R writes row names, and no name for them
            self.start(head)
        self._width = max(len(self.names), _commonest([len(cells) for cells in body])[0])
        self.proofs = proofs(cell for cells in body for cell in cells[:100] if self.sep != "," or "," in cell)
        self._first_line = self.header_line + 1 + sum(name.count("\n") for name in self.names)

    def jobs(self, positions: Sequence[int]) -> Iterator[Job]:
        # Each column of each chunk has a fixed cost, so a wide file takes larger chunks.
        size = storage.CHUNK_BYTES * min(1 + len(positions) // 250, 8)
        for chunk in self.stored.chunks(self.file.encoding, self._whole_rows, size):
            if (above := self._first_line - chunk.first_line) >= chunk.lines:
                continue
            if above > 0:
                start = next(islice(re.finditer(rb"\r\n?|\n", chunk.data), above - 1, None)).end()
                chunk = chunk._replace(data=chunk.data[start:], first_line=self._first_line, lines=chunk.lines - above)
            with_labels = chunk.first_line <= QUICK_LINES or chunk.is_last
            yield partial(self._parse, chunk, self.watched(positions, with_labels=with_labels))

    def _whole_rows(self, lines: bytearray) -> int:
        """Leave a quoted cell that is still open, with the rest of its row, for the next chunk."""
        if b'"' not in lines or np.count_nonzero(np.frombuffer(lines, np.uint8) == ord('"')) % 2 == 0:
            return len(lines)
        sep = re.escape(self.sep).encode()
        cell = rb'(?: *+"(?:[^"]++|"")*+"|(?! *"))[^\r\n%b]*+' % sep
        rows = re.match(rb"(?:%b(?:%b%b)*+(?:\r\n?|\n))*+" % (cell, sep, cell), lines)
        return rows.end() if rows else 0

    def _parse(self, chunk: TextChunk, positions: Sequence[int]) -> FileBlock:
        ends = cache(lambda: np.r_[0, np.flatnonzero(storage.line_ends(chunk.data)) + 1])

        def cells_on(line: int) -> list[str]:
            start, end = ends()[line - chunk.first_line :][:2]
            return next(csv.reader([chunk.data[start:end].decode()], delimiter=self.sep))

        if (columns := self._regular_columns(chunk, positions)) is not None:
            lines = np.arange(chunk.first_line, chunk.first_line + chunk.lines)
            if len(columns[0]) < chunk.lines and len(self.names) > 1:  # Arrow has left out the empty lines
                lines = lines[~np.isin(np.frombuffer(chunk.data, np.uint8)[ends()[:-1]], list(b"\r\n"))]
            if len(columns[0]) == len(lines):
                return FileBlock(columns, self, lines, cells_on)
        by_line, width = dict(self._records(_lines_of(chunk), chunk.first_line)), len(self.names)
        rows = by_line.values()
        ragged = [at for at, row in enumerate(rows) if len(row) < width or not _is_blank(row[width:])]
        columns = {at: pa.array([row[at] if at < len(row) else "" for row in rows], pa.string()) for at in positions}
        return FileBlock(columns, self, np.array(list(by_line)), by_line.__getitem__, ragged)

    def _regular_columns(self, chunk: TextChunk, positions: Sequence[int]) -> dict[int, pa.Array] | None:
        """The columns, if each row is as wide as the table."""
        data, unnamed = chunk.data, range(len(self.names), self._width)
        if self._aligned or (b'"' in data and (f'{self.sep} "'.encode() in data or b'  "' in data or _is_open(data))):
            return None
        types = {str(at): LABELS if self.repeats(at) else pa.string() for at in (*positions, *unnamed)}
        with suppress(pa.ArrowInvalid):
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(self._width)))
                ),
                pyarrow.csv.ParseOptions(delimiter=self.sep, ignore_empty_lines=len(self.names) > 1),
                pyarrow.csv.ConvertOptions(
                    include_columns=list(types),
                    column_types=types,
                    null_values=list(self.nulls),
                    strings_can_be_null=bool(self.nulls),
                    check_utf8=False,
                ),
            )
            if len(table) and all(_is_blank(table[str(at)].unique().drop_null().to_pylist()) for at in unnamed):
                return {at: table[str(at)].chunk(0) for at in positions}
        return None

    def _records(self, lines: Sequence[str], first_line: int, *, strict: bool = True) -> Iterator[Record]:
        """With `strict`, a stray quotation mark may not swallow line ends."""
        if self._aligned:
            yield from enumerate(map(self._aligned.cells, lines), first_line)
            return
        dialect: dict[str, Any] = {"delimiter": self.sep, "skipinitialspace": ' "' in "".join(lines)}
        reader, start = csv.reader(lines, **dialect), 0
        for cells in reader:
            if strict and (reader.line_num > start + 1 or (cells and cells[-1].endswith(("\n", "\r")))):
                try:
                    next(csv.reader(lines[start : reader.line_num], strict=True, **dialect))
                except csv.Error:
                    raise InputError(
                        f"A quotation mark on line {first_line + start:,} of {self.stored.name} is never closed: "
                        f"{lines[start].rstrip()[:80]!r}. Close it or remove it."
                    ) from None
            yield first_line + start, cells
            start = reader.line_num


class _Aligned:
    """Cells between spaces. Where the columns are aligned, a row with gaps is placed by its words' positions."""

    def __init__(self, lines: Sequence[str]) -> None:
        found = {words: _commonest([len(words.findall(line)) for line in lines]) for words in _WORDS}
        self._words = max(found, key=lambda words: found[words][1] * (found[words][0] > 1))
        self._width, count = found[self._words]
        spans = ([word.span() for word in self._words.finditer(line)] for line in lines)
        full = np.array([row for row in spans if len(row) == self._width][count // 2 :] or [[(0, 0)]])
        self._starts, self._ends = full[..., 0].min(axis=0), full[..., 1].max(axis=0)
        self._is_aligned = (self._starts[1:] > self._ends[:-1]).all() and any("  " in line for line in lines)

    def cells(self, line: str) -> list[str]:
        words = [word.strip('"') for word in self._words.findall(line)]
        if words[:1] == ["#"]:
            return [" ".join(words[:2]), *words[2:]]
        if len(words) in (0, self._width) or not self._is_aligned:
            return words
        if "  " not in line.strip():
            return [line.strip()]  # prose
        cells = [""] * self._width
        for word in self._words.finditer(line):
            at = np.argmax(np.minimum(self._ends, word.end()) - np.maximum(self._starts, word.start()))
            if cells[at] and is_value(word[0]):
                return words
            if word.start() <= self._ends[-1] or not cells[-1]:  # else a remark beside the table
                cells[at] = f"{cells[at]} {word[0]}".lstrip()
        return cells


def _is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).replace("\0", "").strip()


def _lines_of(chunk: TextChunk) -> list[str]:
    return io.StringIO(chunk.data.decode(), newline="").readlines()


def _is_open(data: bytearray) -> bool:
    """Whether the last line leaves a quotation mark open."""
    end = data[-_HEAD_BYTES:].rstrip(b"\r\n")
    return end.count(b'"', max(end.rfind(b"\n"), end.rfind(b"\r")) + 1) % 2 == 1


def _separator(lines: Sequence[str]) -> str:
    """The character that splits the most rows, a header among them, into the same number of cells."""
    below = [line.strip() for line in lines[1:]]
    if (
        any("," in line for line in below)
        and "," not in lines[0]
        and all(is_value(line) or line.isalpha() for line in below)
    ):
        return ";"  # one column with commas in its numbers
    scores = {",": (False, 0)}
    for sep in (sep for sep in _SEPARATORS if any(sep in line for line in lines)):
        widths = [len(cells) for cells in csv.reader(lines, delimiter=sep, skipinitialspace=True)]
        width, count = _commonest([width for width in widths if width > 1])
        is_usual = 2 * count >= len(widths) or sum(width > 1 for width in widths[-2:]) == 2
        # A wrong separator also splits the quoted cells of several lines, and so may find more rows.
        scores[sep] = (0 < count == len(widths), count + (widths[:1] == [width]) if is_usual else 0)
    best = max(sorted(scores, key=_SEPARATORS.index), key=scores.__getitem__)
    if any(scores[best]):
        return best
    rows = [line.split() for line in below if not is_value(line)]
    has_values = 2 * sum(len(row) > 1 and any(map(is_value, row)) for row in rows) > len(below)
    # One column of addresses, or of numbers with their unit, has neither a name for each word nor wider gaps.
    has_names = has_values and ('"' in lines[0] or len(lines[0].split()) == len(rows[-1]))
    is_aligned = has_values and any("  " in line for line in below)
    return " " if is_aligned or (has_names and (is_value(rows[-1][-1]) or len({row[-1] for row in rows}) > 1)) else ","


def _commonest(widths: Sequence[int]) -> tuple[int, int]:
    return Counter(widths).most_common(1)[0] if widths else (0, 0)
