"""Which rows of a text file or a sheet are the table, and which are no data."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from maxpost.errors import InputError, warn
from maxpost.tables.files.blocks import FileBlock, FileSource, ReadAgainError, spelled
from maxpost.tables.files.header import Record, find_header
from maxpost.tables.files.kinds import ABSENT, is_value, tidied
from maxpost.tables.files.numbers import characters
from maxpost.tables.files.options import is_among, line_ranges, option, spelled_lines

# Totals show within this many lines, or at the end. Between them, labels that are not in use are left unread.
QUICK_LINES = 100_000

_TOTAL = r"(?:(?:grand |sub-? ?)?totals?|totale|totaal|(?:zwischen|gesamt)?summe|(?:ins)?gesamt|sum)"
_TOTAL_WORD = re.compile(rf"(?i){_TOTAL} ?:?")
_TOTAL_PHRASE = re.compile(rf"(?i)^{_TOTAL}\b|\b{_TOTAL}:?$")
_MEAN = re.compile("(?i)(?:average|mean|all|overall):?")
_PROSE = re.compile(r"(?i)^[*†(\[#©`]|^[-_=]{4}|:(?: |$)|\w{4}\.$|^(?:source|(?:foot)?note)s?\b|(?:\S+ ){5}")
_MARKED = r"(?i)^\s*#|tota[al]|gesamt|sum|average|mean|^(?:over)?all:?$"  # the labels for which a row is looked at
_QUESTION = re.compile(r"[ ?]|^Response$")  # SurveyMonkey writes that word below each question
_SECOND_TABLE = "seems to begin a second table"
_MOST_COLUMNS = 40  # by which a row is judged
_HEADING_ROWS = 3  # below the header, which may hold units or questions


class Stray(NamedTuple):
    line: int
    cells: list[str]
    kind: str
    rows_above: int  # of data
    is_apart: bool  # an empty row stands between it and them


class Grid(FileSource):
    """A row of data is as wide as the header, and has values where the table has them.

    Any other row is left out if it stands above or below the data, and is an error between them.
    """

    hidden: Sequence[int] = ()
    _no_data: list[range] | None = None  # found when a block first shows cause

    def start(self, head: Sequence[Record]) -> list[list[str]]:
        """Learn the table's form from the first rows that are not empty, and give those below the header."""
        skipped = is_among([line for line, _ in head], self.file.skip_rows)
        self._head = head = [record for record, is_skipped in zip(head, skipped, strict=True) if not is_skipped]
        wide = [line for line, cells in head if len(cells) - cells.count("") > 2]
        if len(wide) > 2 and not self.file.header_row:  # footnotes may outnumber the rows
            head = list(takewhile(lambda row: row[0] <= wide[-1] or not any(map(_PROSE.search, row[1])), head))
        self.header_line, self.names = find_header(head, self.file.header_row, self.stored.name)
        while self.sep and self.names[1:] and not self.names[-1]:
            self.names.pop()
        lines = [line for line, _ in head if line > self.header_line]
        body = [cells for _, cells in head[len(head) - len(lines) :]]
        rows = [cells for cells in body if len(cells) >= len(self.names)]
        self._columns = [[cells[at].strip() for cells in rows] for at in range(min(len(self.names), _MOST_COLUMNS))]
        filled = [list(filter(self._is_filled, cells[:: len(cells) // 16 + 1])) for cells in self._columns]
        self._valued = [at for at, cells in enumerate(filled) if 2 * sum(map(is_value, cells)) >= len(cells) > 0]
        self._worded = [at for at, cells in enumerate(filled) if cells and at not in self._valued]
        self._labelling = sorted({0, *self._worded[:2]})  # the columns that may name a total
        self._headings, self._questions = lines[:_HEADING_ROWS], lines[: self._count_questions(body)]
        above = [cells for line, cells in head if line < self.header_line]
        if not self.file.header_row and sum(any(map(is_value, cells)) for cells in above) > 1:
            self._refuse_table_above(above)
        self._spacing = min(np.diff(lines), default=1)
        return body

    def _refuse_table_above(self, above: list[list[str]]) -> None:
        for (line, _), cells in zip(self._head, above, strict=False):
            if len({*map(tidied, cells)} & {*self.names} - {""}) > 1:
                raise InputError(
                    f"{self.stored.name} has tables from line {line:,} and from line {self.header_line:,}. "
                    f"Choose one, as in {option('header_row', line)}."
                )

    def _is_filled(self, cell: str) -> bool:
        return cell.lower() not in ABSENT and cell not in self.file.missing

    def _count_questions(self, body: Sequence[list[str]]) -> int:
        """Survey tools write each question below the header, and then its code as JSON."""
        for count, cells in enumerate(body[:_HEADING_ROWS], 1):
            if all(cell.startswith('{"ImportId"') for cell in cells if cell):
                return count
        answers = [self._columns[at] for at in self._worded]
        closed = [cells for cells in answers if min(Counter(cells[1:]).values(), default=0) > 2]
        are_new = len(closed) > 1 and all(self._is_filled(cells[0]) and cells.count(cells[0]) == 1 for cells in closed)
        are_asked = are_new and any(_QUESTION.search(cell.strip()) for cell in body[0])
        return int(are_asked and not any(map(is_value, body[0][:_MOST_COLUMNS])))

    def repeats(self, at: int) -> bool:
        """Whether the column's first rows hold a few labels, again and again."""
        return at in self._worded and len(set(self._columns[at])) < 0.8 * len(self._columns[at])

    def watched(self, positions: Collection[int], *, with_labels: bool = True) -> list[int]:
        """With the columns that show which rows to look at: a key, and those that may name a total."""
        return sorted({*positions, self._key(positions), *(self._labelling if with_labels else [0])})

    def _key(self, positions: Collection[int]) -> int:
        """Any column of values will do, so one that is read anyway costs least."""
        keys = [at for at in self._valued if at] or [at for at in self._worded if at] or [0]
        return next((at for at in keys if at in positions), keys[0])

    def odd_rows(self, block: FileBlock) -> dict[int, list[str]]:
        """A few columns show which rows to look at."""
        key, lines = self._key(block.columns), block.lines
        watched = {at: block.columns[at] for at in {key, *self._labelling} if at in block.columns}
        full = {at for at in watched if self._is_full(block, at)}
        suspect = np.zeros(len(lines), bool) if full else self._lacks_data(watched, key)
        for at in watched.keys() - full:
            suspect |= self._marks(watched[at], at, at == key)
        suspect[: np.searchsorted(lines, max(self._headings, default=0), "right")] = suspect[list(block.ragged)] = True
        rows = ((row, list(map(tidied, block.cells_on(lines[row])))) for row in np.flatnonzero(suspect).tolist())
        return {row: cells for row, cells in rows if not any(cells) or self._kind(lines[row], cells)}

    def _is_full(self, block: FileBlock, at: int) -> bool:
        """Whether a column of values has one in every row."""
        if numbers := block.numbers.get(at):
            return at in self._valued and not numbers.null_count
        return at in self._valued and _are_figures(block.columns[at], every=True)

    def unlabelled_rows(self, block: FileBlock, largest: Collection[int]) -> list[int]:
        """Those that lack a label which most rows have. Far down a file, labels are read only in the `largest` rows."""
        usual = [at for at in self._labelling if 2 * self._columns[at].count("") < len(self._columns[at])]
        if block.lines[0] <= QUICK_LINES:
            gaps = [self._gaps(block.columns[at]) for at in usual if not self._is_full(block, at)]
            return list(np.flatnonzero(np.any(gaps, axis=0)))
        rows = {row: list(map(tidied, block.cells_on(block.lines[row]))) for row in sorted(largest)}
        if self._no_data is None and any(self._kind(block.lines[row], cells) for row, cells in rows.items()):
            self._search(read_up_to=block.lines[-1])
        return [row for row, cells in rows.items() if not all(any(cells[at : at + 1]) for at in usual)]

    def _lacks_data(self, watched: dict[int, pa.Array], key: int) -> Any:
        """The rows without a key, another value, or a label that the first rows repeat."""
        lacks = self._gaps(watched[key])
        for at in watched.keys() - {key} if lacks.any() else ():
            cells = watched[at].filter(pa.array(lacks))
            known = pa.array([cell for cell, count in Counter(self._columns[at]).items() if count > 1], pa.string())
            is_new = at not in self._valued and ~np.asarray(pc.is_in(spelled(cells), known))
            lacks[lacks] = self._gaps(cells) | is_new
        return lacks

    def _gaps(self, cells: pa.Array) -> Any:
        if pa.types.is_struct(cells.type):
            return self._gaps(cells.field("text")) & np.asarray(cells.field("value").is_null())
        if pa.types.is_dictionary(cells.type):
            return np.append(self._gaps(cells.dictionary), True)[cells.indices.fill_null(-1)]
        texts = pc.utf8_trim_whitespace(cells)
        return np.array(pc.is_in(texts, pa.array([None, *ABSENT, *self.file.missing])))

    def _marks(self, cells: pa.Array, at: int, is_key: bool) -> Any:
        """The cells that may start a comment, name a total, repeat the header, or be words among values."""
        cells = cells.field("text") if pa.types.is_struct(cells.type) else cells
        name = re.sub(r"\W", ".", self.names[at][:100], flags=re.ASCII)
        pattern = _MARKED + rf"|^\W*{name}\s*$" * is_key + r"|^\D+$|^\s*\pL+\d*\s*$" * (at in self._valued)
        if pa.types.is_dictionary(cells.type):
            found = pc.match_substring_regex(cells.dictionary, pattern)
            return found.true_count > 0 and np.asarray(found.take(cells.indices).fill_null(False))
        if at in self._valued and _are_figures(cells):
            return False
        found = np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))
        return found.any() and found & ~self._gaps(cells)

    def _kind(self, line: int, cells: list[str]) -> str | None:
        """Why the row may be no data."""
        width = len(self.names)
        is_ragged = len(cells) < width or any(cells[width:])
        if self.file.keep_rows and not is_ragged and is_among(line, self.file.keep_rows):
            return None
        if re.match(r"#+(\s|$)", cells[0]) or (is_ragged and cells[0][:1] == "#") or line in self._questions:
            return "comment"
        if is_ragged or (width > 1 and cells[:width] == self.names):
            return "ragged" if is_ragged else "header"
        values = [is_value(cells[at]) for at in self._valued if self._is_filled(cells[at])]
        if any(values) and (total := self._total_kind(cells)):
            return total
        own = zip(cells, self._columns, strict=False)
        if any(column.count(cell) > 1 and self._is_filled(cell) and not is_value(cell) for cell, column in own):
            return None  # a row of missing values, or one with words for them
        is_lone = width > 1 and not values and sum(map(self._is_filled, cells)) == 1
        is_worded = values and (not any(values) or (0 in self._valued and self._is_filled(cells[0]) and not values[0]))
        return "words" if is_worded else "note" if is_lone else None

    def _total_kind(self, cells: list[str]) -> str | None:
        """A total is plain if its word stands among values, or it has gaps where the data have none."""
        own = zip(cells, self._columns, strict=False)
        gaps = sum(not cell and 2 * column.count("") < len(column) for cell, column in own)
        for at in self._labelling:
            cell, column = cells[at], self._columns[at]
            if not ((is_phrase := _TOTAL_PHRASE.search(cell)) or _MEAN.fullmatch(cell)):
                continue
            if at in self._valued:
                return "plain total"
            if (cell, cell) in pairwise(column) or column.count(cell) > max(0.4 * len(column), 1):
                continue  # a word that stands in row after row is a label, as among kinds of surgery
            if _TOTAL_WORD.fullmatch(cell):
                return "plain total" if gaps > (cell == "Total") else "total"  # a firm of that name may lack a value
            if is_phrase and (self.repeats(at) or (gaps and cell.istitle())):
                return "total"
            return "last total" if column.count(cell) < 2 else None
        return None

    def data_of(self, block: FileBlock, with_empty: bool) -> FileBlock:
        aside = is_among(block.lines, self.file.skip_rows)
        for row, cells in block.odd.items():  # a line without even a separator is a row only where there is one column
            aside[row] |= not any(cells) and (not with_empty or len(cells) < len(self.names) > 1)
        if self._no_data is None and (self.hidden or not aside[list(block.odd)].all()):
            self._search(read_up_to=block.lines[0] - 1)
        aside |= is_among(block.lines, self._no_data or ())
        if not aside.any():
            return block
        columns = {at: cells.filter(pa.array(~aside)) for at, cells in block.columns.items()}
        return replace(block, columns=columns, lines=block.lines[~aside], numbers={})

    def _search(self, read_up_to: int) -> None:
        self._no_data = self._find_no_data()
        if passed := [lines for lines in self._no_data if QUICK_LINES < lines[-1] <= read_up_to]:
            found = f"{self.stored.name} has rows that are no data from line {passed[0][0]:,} on"
            raise ReadAgainError(f"{found}. To leave them out, {self.file.skipping(self._no_data)}.")

    def _strays(self) -> tuple[list[Stray], int, int]:
        """Those of the whole file, the number of rows of data, and the line of the last."""
        strays, rows, last, previous, is_apart = [], 0, self.header_line, 0, False
        for block in self.parsed(self._labelling):
            is_data = ~(is_skipped := is_among(block.lines, self.file.skip_rows))
            is_data[list(block.odd)] = False
            counts, ends = rows + np.cumsum(is_data), np.maximum.accumulate(np.where(is_data, block.lines, last))
            for row, cells in block.odd.items():
                if any(cells) and not is_skipped[row]:
                    line, above = int(block.lines[row]), max(ends[row], previous)
                    is_apart, previous = (is_apart and previous > ends[row]) or bool(line - above > self._spacing), line
                    strays.append(Stray(line, cells, self._kind(line, cells) or "", counts[row], is_apart))
            rows, last = counts[-1], int(ends[-1])
        return strays, rows, last

    def _find_no_data(self) -> list[range]:
        """The lines to leave out; or one error for all those in doubt."""
        (strays, rows, last), file, name = self._strays(), self.file, self.stored.name
        judged = [(stray, self._verdict(stray, after, rows)) for stray, after in zip_longest(strays, strays[1:])]
        if doubts := [(stray, verdict) for stray, verdict in judged if verdict not in ("skip", "data")]:
            raise self._doubt(doubts)
        skipped = [stray for stray, verdict in judged if verdict == "skip"]
        if lines := [stray.line for stray in skipped]:
            remedy = f"To keep a row that is data, give its line, as in {file.keeping(lines[:1])}"
            warn(f"Left out {_named(lines)} of {name}, as no data: {_shown(skipped[0])}. {remedy}.")
        known = line_ranges(file.skip_rows, file.keep_rows)
        if hidden := [line for line in self.hidden if self.header_line < line <= last and not is_among(line, known)]:
            remedy = f"To leave them out, {file.skipping(hidden)}; to use them without a word, {file.keeping(hidden)}"
            warn(f"{name} has hidden rows, which are read too: {_named(hidden)}. {remedy}.")
        last = max([last, *(stray.line for stray, verdict in judged if verdict == "data")])
        return line_ranges(lines, f"{last + 1}-" if not self.sep or max(lines, default=0) > last else ())

    def _verdict(self, stray: Stray, after: Stray | None, rows: int) -> str:
        is_first, is_last, kind, cells = not stray.rows_above, stray.rows_above == rows, stray.kind, stray.cells
        is_prose = any(map(_PROSE.search, cells))
        if kind in ("total", "plain total", "last total"):
            if (is_last and self.file.keep_last_row) or (kind == "last total" and not is_last):
                return "data"
            return "skip" if kind == "plain total" else "looks like a row of totals"
        is_note = is_prose and not (kind == "words" and any(map(is_value, cells)))
        if kind in ("comment", "header") or (is_last and not is_first and (stray.is_apart or is_note)):
            return "skip"
        if is_first and not is_last and not any(map(is_value, cells)):
            # One word for all its values, beside a label, may be a row whose values are missing.
            is_labelled = kind != "ragged" and any(cells[at] for at in self._worded) and not is_prose
            is_missing = len(self.names) == 1 or (is_labelled and len({cells[at] for at in self._valued}) < 2)
            return "data" if is_missing else "skip"
        is_title = after and after.rows_above == stray.rows_above and after.kind == "header"
        if not (is_first or is_last) and (is_title or (stray.is_apart and not any(map(is_value, cells)))):
            return _SECOND_TABLE
        header = f"the header on line {self.header_line:,} has {len(self.names):,}"
        return f"has {len(cells):,} cell{'s' * (len(cells) > 1)}, but {header}" if kind == "ragged" else "data"

    def _doubt(self, doubts: list[tuple[Stray, str]]) -> InputError:
        (stray, verdict), lines, file = doubts[0], [stray.line for stray, _ in doubts], self.file
        remedy = f"To leave out {_named(lines)}, {file.skipping(lines)}."
        if second := next((stray.line for stray, verdict in doubts if verdict == _SECOND_TABLE), None):
            remedy = f"For the first table alone, {file.skipping([*lines, f'{second}-'])}. {remedy}"
        if stray.kind != "ragged":
            remedy += f" For rows that are data, pass {file.keeping(lines)}."
        elif len(stray.cells) > len(self.names):
            remedy = f"A cell that holds {self.sep!r} needs quotation marks around it. {remedy}"
        if not stray.rows_above:
            remedy += f" If it is the header, pass {option('header_row', stray.line)}."
        return InputError(f"Line {stray.line:,} of {self.stored.name} {verdict}: {_shown(stray)}. {remedy}")

    def lacking(self, name: str) -> InputError:
        for line, cells in self._head:
            if line != self.header_line and name in map(tidied, cells) and not any(map(is_value, cells)):
                found = f"There is no column {name!r} on line {self.header_line:,} of {self.stored.name}"
                return InputError(f"{found}. If line {line:,} is the header, pass {option('header_row', line)}.")
        return super().lacking(name)


def _are_figures(cells: pa.Array, *, every: bool = False) -> bool:
    """Whether each cell, or each that is filled, starts with a digit or a sign. That is quicker than any pattern."""
    if cells.type != pa.string():
        return False
    codes, ends = characters(cells)
    is_filled = ends[1:] > ends[:-1]
    firsts = codes.take(ends[:-1] if is_filled.all() else ends[:-1][is_filled])
    return bool(((firsts >= ord("$")) & (firsts <= ord("9"))).all() and (not every or len(firsts) == len(cells)))


def _named(lines: list[int]) -> str:
    ranges = spelled_lines(lines)
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, ranges[:20]))}{', …' * (len(ranges) > 20)}"


def _shown(stray: Stray) -> str:
    return ", ".join(repr(cell[:60]) for cell in [*filter(None, stray.cells)][:4])
