"""A column is read in the one way that fits all its cells. Where none or two do, the error says why."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from maxpost.errors import InputError, listed, warn
from maxpost.tables.files.blocks import UNCALCULATED, FileBlock, FileSource, ReadAgainError, as_text, spelled
from maxpost.tables.files.dates import DATES, DURATIONS, ORDERS, duration, ends_in_years, numbered_date, read_dates
from maxpost.tables.files.kinds import ABSENT, Kind, kind_of, kind_of_column
from maxpost.tables.files.labels import tidy_labels, twins
from maxpost.tables.files.numbers import (
    are_lists,
    by_distinct,
    first_identifier,
    has_mark,
    plain_numbers,
    read_numbers,
    spelling,
)
from maxpost.tables.files.options import File, option

# What a column is for, as `FileTable.batches` explains. A later one overrules; "kept" is one that is written out again.
Use = Literal["surveyed", "kept", "labels", "numbers", "text"]
# The decimal mark of numbers, or the order of a date's parts. None fits the cells that need neither.
Reading = str | None

_TYPES = {"number": pa.float64(), "date": DATES, "duration": DURATIONS, "truth": pa.bool_()}
_OPTIONS: dict[Reading, str] = {".": option("decimal", "."), ",": option("decimal", ",")}
_OPTIONS |= {"dmy": option("dayfirst", True), "mdy": option("dayfirst", False), "ymd": option("yearfirst", True)}
_AMOUNT = re.compile(r"\d[^\d.]\d{3}\.\d|\d[^\d,]\d{3},\d")  # with both marks: 4,605.49 or 4 605,49
_DATE_NAME = re.compile(r"(?i)(.*[ _])?(date|datum|month|yyyymmdd)")
_SAMPLE_CELLS = 200  # of each block
_MOST_LABELS_COMPARED = 1000  # more are identifiers, in which letter case may well matter
_MOST_MISFITS = 1000  # that are collected for a message
_MANY_CODES = 10  # whole numbers that are stored as text may be measurements from here on


class StoredTextError(InputError):
    """Excel or JSON stores a column's measurements as text. Mostly the file has several such columns."""


class Misfit(NamedTuple):
    text: str
    place: str
    line: int  # 0 where the format has none


class ColumnReader:
    """One column through all blocks and files. Its first block suggests a reading, and a misfit calls for all."""

    def __init__(
        self, name: str, file: File, use: Use | None, walk: Callable[[], Iterator[tuple[pa.Array, FileBlock]]]
    ):
        self.name, self._file, self._walk = name, file, walk
        self._use = "text" if name in file.categorical else "numbers" if name in file.numeric else use
        self.kind: Kind | None = "date" if name in file.dates else "text" if self._use == "text" else None
        self.kind = "number" if name in file.numeric else self.kind
        self._is_certain, self._is_lenient = self.kind is not None, use in ("labels", "kept") and not self.kind
        self.has_given = self._is_zoned = False
        self._readings: dict[str | None, Reading] = {}  # by the files' separator, as a glob may mix exports
        self._units: dict[str, str] = {}  # each, and where it first stands
        self._labels: dict[str, str] = {}  # each, and the same without its letter case

    def settle(self, cells: pa.Array, block: FileBlock, plain: pa.Array | None = None) -> bool:
        """Take the kind of these cells, if the column has none yet and they hold any value."""
        if self.kind is None and plain is not None and plain.null_count < len(plain):
            self.kind = "number"  # a quick yes, which counts with 10,000 columns
        if self.kind is None and (sample := self._sample(cells)):
            self.kind = self._kind_of(sample)
            if self.kind == "number" and not block.source.sep and cells.type == pa.string():
                self._survey(block.source)
        return self.kind is not None

    def convert(self, cells: pa.Array, block: FileBlock, plain: pa.Array | None = None) -> pa.Array:
        """float64, timestamps, durations, bool or dictionary-encoded text, with null for a missing value."""
        source, before = block.source, (self.kind, self._readings.get(block.source.sep))
        texts = cells.field("text") if pa.types.is_struct(cells.type) else cells
        if not source.sep and (row := pc.index(texts, UNCALCULATED).as_py()) >= 0:
            raise InputError(
                f"Column {self.name!r} holds a formula that was never calculated in {block.where(row)}. "
                "Open the workbook in a spreadsheet, recalculate it and save it."
            )
        values = self._as_labels(cells, block) if self.kind == "text" else self._as_values(cells, block, plain)
        if values is not None:
            self.has_given = True
            return values
        self._survey(source)
        if self.has_given and (self.kind != before[0] or before[1] not in (None, self._readings.get(source.sep))):
            remedy = "Mend it" if self.kind != before[0] else f"Pass {_OPTIONS[self._readings[source.sep]]}"
            raise self._error(f"is read in another way from {block.where(0)} on", remedy, ReadAgainError)
        return self.convert(cells, block)

    def _choices(self) -> list[Reading]:
        file = self._file
        if self.kind == "date":
            order = "ymd" if file.yearfirst else {True: "dmy", False: "mdy", None: None}[file.dayfirst]
            return [order] if order else [None, *ORDERS]
        if self.kind == "number":
            return [file.mark] if file.mark else [None, ".", ","]
        return [None]

    def _as_values(self, cells: pa.Array, block: FileBlock, plain: pa.Array | None) -> pa.Array | None:
        """None where a cell does not fit, or the block leaves the reading in doubt."""
        source = block.source
        reading = self._readings.setdefault(source.sep, self._choices()[0])
        is_marked = plain is not None and has_mark(cells, source.mark)
        if is_marked and reading is None and _usual_mark(source, source.mark, cells) == source.mark:
            reading = self._readings[source.sep] = source.mark
        if plain is not None and self.kind == "number" and (reading == source.mark or not is_marked):
            return self._checked_numbers(plain, cells, None, block)
        typed, texts = self._split(cells)
        values, remarks = self._read(texts, reading)
        if values.null_count > texts.null_count and reading is None:
            fitting, _ = self._fitting([(cells, block)])
            if len(fitting) == 1:
                self._readings[source.sep] = fitting[0]
                values, remarks = self._read(texts, fitting[0])
        if values.null_count > texts.null_count:
            return None
        values = values if typed is None else pc.coalesce(typed, values)
        if self.kind == "number":
            return self._checked_numbers(values, texts, remarks, block)
        if self.kind != "date":
            return values
        # Excel makes dates of what fits its own order of day and month, and leaves the rest as text.
        needs_order = typed is not None and self._readings[source.sep] is not None and len(self._choices()) > 1
        if needs_order and 1 < (pc.max(pc.day(typed)).as_py() or 0) <= 12:
            found = f"mixes dates with texts such as {texts.drop_null()[0].as_py()!r}, so Excel may have swapped"
            stated = _OPTIONS[self._readings[source.sep]]
            remedy = f"Read the file that the sheet was made from, or pass {stated} if they are right"
            raise self._error(f"{found} their days and months", remedy)
        return self._with_zones(values, remarks)

    def _with_zones(self, values: pa.Array, offsets: pa.Array) -> pa.Array:
        self._is_zoned |= not self.has_given and offsets.null_count < len(offsets)
        if not self._is_zoned:
            return values
        offsets = offsets.fill_null(0)
        instants = pc.subtract(values, pc.multiply(offsets.cast(pa.int64()), 60_000_000).cast(DURATIONS))
        fields = [instants.cast(pa.timestamp("us", "UTC")), offsets]  # as in Arrow's timestamp_with_offset
        return pa.StructArray.from_arrays(fields, ["timestamp", "offset_minutes"], mask=values.is_null())

    def _split(self, cells: pa.Array) -> tuple[pa.Array | None, pa.Array]:
        """The cells that are stored as this column's kind, and the text of the others that hold a value."""
        is_typed = pa.types.is_struct(cells.type) and cells.type[0].type == _TYPES[self.kind or "number"]
        typed, texts = cells.flatten() if is_typed else (None, spelled(cells))
        texts = pc.utf8_trim_whitespace(texts)
        is_missing = pc.is_in(texts, pa.array(self._file.missing, pa.string()))
        return typed, pc.if_else(pc.or_(is_missing, pc.is_in(pc.ascii_lower(texts), pa.array(ABSENT))), None, texts)

    def _sample(self, cells: pa.Array) -> list[str]:
        for step in (len(cells) // _SAMPLE_CELLS + 1, 1):
            texts = map(str.strip, spelled(cells.take(np.arange(0, len(cells), step))).drop_null().to_pylist())
            if values := [text for text in texts if text.lower() not in ABSENT and text not in self._file.missing]:
                break
        return values[:: len(values) // _SAMPLE_CELLS + 1]

    def _kind_of(self, sample: list[str]) -> Kind:
        kind = kind_of_column(sample)
        if self._use == "labels" and kind == "duration":
            return "text"  # as a level, 09:30 stays 09:30
        return "number" if self._use == "numbers" and kind in ("text", "truth") else kind

    def _read(self, texts: pa.Array, reading: Any) -> tuple[pa.Array, Any]:
        """The values, with null where a cell does not fit; and the units of numbers, or the zones of dates."""
        if self.kind == "truth":
            return pc.index_in(pc.ascii_lower(texts), pa.array(["false", "true"])).cast(pa.bool_()), None
        if self.kind == "duration":
            return by_distinct(texts, duration, DURATIONS), None
        if self.kind == "date":
            dates, zones = read_dates(texts, reading)
            is_stated = self.name in self._file.dates
            return pc.coalesce(dates, by_distinct(texts, numbered_date, DATES)) if is_stated else dates, zones
        if (plain := plain_numbers(texts, reading)) is not None:
            return plain, None
        values, units = read_numbers(texts, reading, any_unit=self.name in self._file.numeric)
        # As a level, 10% stays 10%.
        is_altered = self._is_lenient and pc.match_substring_regex(texts, r"[%(*#†\p{Sc}]|[^eE\PL]")
        return values if is_altered is False else pc.if_else(is_altered, None, values), units

    def _checked_numbers(self, values: pa.Array, texts: pa.Array, units: pa.Array | None, block: FileBlock) -> pa.Array:
        if units is not None or "%" in self._units:
            self._check_units(values, texts, units or pc.if_else(texts.is_valid(), "", None), block)
        elif "" not in self._units and block.source.sep and (values[0].as_py() or pc.not_equal(values, 0).true_count):
            self._units[""] = f"plain numbers from {block.where(0)} on"
        if self._use != "numbers" and (found := self._as_code(texts, values, block)):
            remedy = f"For numbers, pass {self._stating('numeric')}"
            if self._use is None:
                raise self._error(found, remedy)
            self.kind, self._is_certain = "text", True
            if self.has_given:
                raise self._error(found, remedy, ReadAgainError)
            return self._as_labels(texts, block)
        if not self.has_given and self._use is None and _DATE_NAME.fullmatch(self.name):
            sample = list(map(as_text, values[:_SAMPLE_CELLS].drop_null().to_pylist()))
            if sample and all(map(numbered_date, sample)):
                found = f"Column {self.name!r} is read as numbers, such as {sample[0]}"
                warn(f"{found}. For dates, pass {self._stating('dates')}.")
        absent = pc.is_nan(values)
        for text in self._file.na:  # a code such as -99 is also written -99.0
            with suppress(ValueError):
                absent = pc.or_(absent, pc.equal(values, float(text)))
        return pc.if_else(absent, None, values) if absent.true_count else values

    def _as_code(self, texts: pa.Array, values: pa.Array, block: FileBlock) -> str | None:
        """What shows that these numbers may be labels."""
        if (row := first_identifier(texts, values)) is not None:
            return f"holds {texts[row].as_py()[:80]!r} in {block.where(row)}, which looks like an identifier"
        is_unusual = block.source.sep == "," == self._readings[block.source.sep] and not self._file.mark
        row = pc.index(pc.match_substring(texts, ","), True).as_py() if is_unusual and are_lists(texts) else -1
        if row >= 0 and all(are_lists(self._split(cells)[1]) for cells, _ in self._walk()):
            return f"holds {texts[row].as_py()!r} in {block.where(row)}, which looks like a list of choices"
        return None

    def _check_units(self, values: pa.Array, texts: pa.Array, units: pa.Array, block: FileBlock) -> None:
        units = pc.if_else(pc.equal(values, 0), None, units)
        for unit in set(units.unique().drop_null().to_pylist()) - self._units.keys():
            row = pc.index(units, unit).as_py()
            self._units[unit] = f"{texts[row].as_py()!r} in {block.where(row)}"
        # Money often has its sign on the first row only, but 17 beside 17% is in doubt.
        if len(clash := [place for unit, place in sorted(self._units.items()) if unit or "%" in self._units]) > 1:
            raise self._error(f"mixes currencies or units: it holds {clash[0]} and {clash[1]}", "Convert them to one")

    def _survey(self, source: FileSource) -> None:
        """Settle the kind and the reading by all the cells, or raise."""
        if not self._is_certain:
            sample, is_stored_text = [], not source.sep
            for cells, _ in self._walk():
                sample += self._sample(cells)
                is_stored_text &= not pa.types.is_struct(cells.type)
            self.kind, self._is_certain = self._kind_of(sample), True
            if self.kind == "number" and self._use != "numbers" and is_stored_text:
                self._keep_stored_text(sample)
        if self.kind == "text":
            return
        fitting, misfits = self._fitting(each for each in self._walk() if each[1].source.sep == source.sep)
        if len(fitting) == 1:
            self._readings[source.sep] = fitting[0]
        elif self._is_lenient or self.kind == "truth" or (self._use == "surveyed" and self.kind != "number"):
            self.kind = "text"
        elif fitting:
            raise self._doubt(misfits[None][0], fitting)
        else:
            raise self._misfit(*sorted([misfits[each] for each in misfits if each] or misfits.values(), key=len)[:2])

    def _fitting(
        self, blocks: Iterable[tuple[pa.Array, FileBlock]]
    ) -> tuple[list[Reading], dict[Reading, list[Misfit]]]:
        """The readings that these cells leave, and the misfits of every reading."""
        misfits: dict[Reading, list[Misfit]] = {each: [] for each in self._choices()}
        marks, days = set(), set()
        for cells, block in blocks:
            texts = self._split(cells)[1]
            if self.kind == "date":
                days.update(pc.utf8_slice_codeunits(texts, 0, 8).unique().drop_null().to_pylist())
            else:
                marks |= {_usual_mark(block.source, mark, texts) for mark in ".," if has_mark(texts, mark)}
            for reading, found in misfits.items():
                rows = pc.indices_nonzero(pc.and_(self._read(texts, reading)[0].is_null(), texts.is_valid()))
                for row in rows[: _MOST_MISFITS - len(found)].to_pylist():
                    line = 0 if block.lines is None else block.lines[row]
                    found.append(Misfit(texts[row].as_py(), block.where(row), line))
        fitting = [reading for reading, found in misfits.items() if not found]
        if None in fitting:
            fitting = [None]
        elif fitting == [".", ","] and len(marks) == 1 and None not in marks:
            fitting = [*marks]
        elif "ymd" in fitting[1:] and ends_in_years(days):
            fitting.remove("ymd")
        return fitting, misfits

    def _keep_stored_text(self, sample: list[str]) -> None:
        """Numbers that Excel or JSON stores as text are codes, unless they are shown as amounts or look measured."""
        if all(written and written.unit for written in map(spelling, sample)) or any(map(_AMOUNT.search, sample)):
            return
        found, remedy = "holds numbers that are stored as text", f"For numbers, pass {self._stating('numeric')}"
        if self._use is None and (measured := [text for text in sample if spelling(text) and not text.isdecimal()]):
            raise self._error(f"{found}, such as {measured[0]!r}", remedy, StoredTextError)
        if self._use is None and len(set(sample)) >= _MANY_CODES and not any(re.match(r"0\d", text) for text in sample):
            warn(f"Column {self.name!r} {found}, such as {sample[0]!r}, so they are labels. {remedy}.")
        self.kind = "text"

    def _doubt(self, cell: Misfit, readings: list[Reading]) -> InputError:
        options = [_OPTIONS[each] for each in readings]
        if self.kind == "number":  # the larger number first, and both options by the mark that the cell has
            mark = "," if "," in cell.text else "."
            readings, options = [",."[mark == ","], mark], [option("thousands", mark), _OPTIONS[mark]]
        values = " or ".join(as_text(self._read(pa.array([cell.text]), each)[0][0].as_py()) for each in readings)
        remedy = " or ".join(map("{} for the {}".format, options, ("first", "second", "third")))
        return self._error(f"holds {cell.text!r} in {cell.place}, which may be {values}", f"Pass {remedy}")

    def _misfit(self, misfits: list[Misfit], others: list[Misfit] | None = None) -> InputError:
        """For the reading with the fewest misfits. `others` are those of its rival."""
        (text, place, _), file = misfits[0], self._file
        found, texts = f"holds {text[:80]!r} in {place}", list(dict.fromkeys(each.text for each in misfits))
        is_of_kind = kind_of(text) == self.kind and not text.startswith("#")
        if is_of_kind and others:
            rival = next((each for each in others if kind_of(each.text) == self.kind), others[0])
            return self._error(f"{found}, but also {rival.text!r} in {rival.place}", "Write them in one way")
        if is_of_kind:
            return self._error(f"{found}, against {_OPTIONS[self._choices()[0]]}", "Leave that option out")
        if self.kind == "number" and spelling(text):
            return self._error(found, f"To read it without its unit, pass {self._stating('numeric')}")
        remedy = f"Mend such cells. If they mean a missing value, pass {option('na', [*file.na, *texts[:50]])}"
        if misfits[0].line and len(misfits) < 50:
            remedy += f". If their rows are no data, {file.skipping([each.line for each in misfits])}"
        more = f", nor are {listed(texts[1:])}" if texts[1:] else ""
        return self._error(f"{found}, which is not a plain {self.kind}{more}", remedy)

    def _stating(self, name: str) -> str:
        """The option that lists columns, with this one added."""
        return option(name, [*getattr(self._file, name), self.name])

    def _error(self, found: str, remedy: str, kind: type[InputError] = InputError) -> InputError:
        as_labels = f"If the column holds labels, pass {self._stating('categorical')}"
        return kind(f"Column {self.name!r} {found}. {remedy}. {as_labels}.")

    def _as_labels(self, cells: pa.Array, block: FileBlock) -> pa.DictionaryArray | None:
        """None where the labels so far look like another kind after all."""
        labels = tidy_labels(cells, self._file.missing)
        if self._use == "text" or len(self._labels) > _MOST_LABELS_COMPARED:
            return labels
        new = [each for each in labels.dictionary[: _MOST_LABELS_COMPARED + 1].to_pylist() if each not in self._labels]
        seen = [label for label in (*self._labels, *new) if label.lower() not in ABSENT]
        if new and not self._is_certain and not self._is_lenient and kind_of_column(seen) not in ("text", "truth"):
            return None
        for label, twin in twins(new, self._labels):
            if len(seen) <= _MOST_LABELS_COMPARED:
                place = block.where(pc.index(labels.cast(pa.string()), label).as_py())
                error = self._error(f"holds {label!r} in {place}, and {twin!r} above it", "Spell them alike")
                if len(self._labels[label]) > 2:  # short codes, such as the genotypes AA and Aa, often differ by case
                    raise error
                warn(str(error))
        return labels


def _usual_mark(source: FileSource, seen: str, cells: pa.Array) -> str | None:
    """The decimal mark, by the rest of the file, of a column that has nothing but numbers like 1.234, or 1,234."""
    if seen == "." and source.sep == "," and not pc.match_substring(cells[:_SAMPLE_CELLS], "€").true_count:
        return "."
    if seen == "," and pc.match_substring_regex(cells[:_SAMPLE_CELLS], r"^[-( ]*[$£]").true_count:
        return "."  # these have no decimal comma
    is_decimal, is_thousands = f"decimal{seen}" in source.proofs, f"thousands{seen}" in source.proofs
    if is_thousands:
        return None if is_decimal else ",."[seen == ","]
    if pc.match_substring_regex(cells[:_SAMPLE_CELLS], r"^[1-9]\d\d$").true_count:
        return None  # 987 beside 1.234 speaks against the file's other columns
    return (
        seen
        if is_decimal or (seen == "." and source.sep not in (",", ";") and "decimal," not in source.proofs)
        else None
    )
