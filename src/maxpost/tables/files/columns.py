"""Whether a column of text cells holds numbers, truth values or labels, and its conversion block by block."""

import unicodedata
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from maxpost.errors import InputError, warn
from maxpost.tables.files.blocks import Block, Source
from maxpost.tables.files.numbers import NUMBER_LIKE, NumberReader, first_identifier, without
from maxpost.tables.files.options import File, option

Kind = Literal["number", "truth", "text"]
Use = Literal["number", "text", "labels", "survey"]

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
LABELS = pa.dictionary(pa.int32(), pa.string())

_SAMPLE_CELLS = 2000
_MOST_LABELS_COMPARED = 1000  # more are identifiers, in which letter case may well matter
_AMOUNT = r"[-+]?\d[\d.,]*"
_WITH_SIGN = rf"^(?:[-+]?\p{{Sc}} ?{_AMOUNT}|{_AMOUNT} ?[\p{{Sc}}%-]|\(\p{{Sc}}?{_AMOUNT}\))$"
_WITH_UNIT = rf"^{_AMOUNT}(?P<unit> ?[\pL°][\pL/²³]*)$"


class TextAfterAllError(InputError):
    """A late cell shows that a column is text. Whoever still has the earlier rows can start again."""

    def __init__(self, message: str, column: str) -> None:
        super().__init__(message)
        self.column = column


def missing_texts(file: File) -> tuple[str, ...]:
    return tuple(text for text in (*MISSING, *map(str.strip, file.na)) if text not in file.not_na)


class Column:
    """One column through all blocks and files. `kind` is None until `settle` has seen a value."""

    def __init__(self, name: str, file: File, use: Use | None) -> None:
        use = "text" if name in file.categorical else "number" if name in file.numeric else use
        self.name, self._file, self._use = name, file, use
        self.kind: Kind | None = use if use in ("text", "number") else None
        self._is_stated = self.kind is not None
        self._missing = missing_texts(file)
        self._spellings: dict[str, str] = {}
        self._labels: set[str] = set()

    def settle(self, cells: pa.Array) -> None:
        if self._numbers.read_plain(cells[:1]) is not None:  # a quick yes, which counts with 10,000 columns
            numbers = self._numbers.read_plain(cells)
            if numbers is not None and numbers.null_count < len(numbers):
                self.kind = "number"
                return
        cells = cells.drop_null()
        spread = cells.take(pa.array(range(0, len(cells), len(cells) // _SAMPLE_CELLS + 1), pa.int64()))
        if not len(values := without(spread, self._missing).drop_null()):
            values = without(cells, self._missing).drop_null()
        if not len(values):
            return
        if _looks_numeric(values):
            self.kind = "number"
        else:
            self.kind = "text" if _truth_values(values).null_count else "truth"

    def start_file(self, source: Source) -> None:
        self._numbers = NumberReader(self.name, self._file, source.decimal_hint, self._missing)

    def prepare(self, cells: pa.Array, block: Block) -> None:
        """Do ahead of `convert`, on any thread, the part that does not depend on the blocks before."""
        if self.kind == "number" and (numbers := self._numbers.read_plain(cells)) is not None:
            block.numbers[self.name] = numbers

    def convert(self, cells: pa.Array, block: Block) -> pa.Array:
        """float64, bool or dictionary-encoded text, with null for a missing value."""
        if self.kind in ("number", None):
            return self._as_numbers(cells, block)
        labels = self._as_labels(cells)
        if self.kind == "truth":
            truth = _truth_values(labels.dictionary).take(labels.indices)
            if truth.null_count > labels.null_count:
                row = pc.index(pc.and_(truth.is_null(), labels.is_valid()), True).as_py()
                raise self._text_after_all(cells, block, row, "among true and false")
            return truth
        if not self._is_stated:
            self._check_labels(labels, block)
        return labels

    def _as_numbers(self, cells: pa.Array, block: Block) -> pa.Array:
        try:
            numbers = block.numbers.get(self.name) or self._numbers.read(cells, block)
        except InputError as error:
            raise (TextAfterAllError(str(error), self.name) if self._use == "labels" else error) from None
        if self._is_stated or (row := first_identifier(cells, numbers)) is None:
            return numbers
        doubt = self._text_after_all(cells, block, row, "which looks like an identifier and would change as a number")
        if self._use is None:
            raise InputError(f"{doubt} For numbers, pass {option('numeric', [self.name])}.")
        raise doubt

    def _text_after_all(self, cells: pa.Array, block: Block, row: int, remark: str) -> TextAfterAllError:
        return TextAfterAllError(
            f"Column {self.name!r} holds {cells[row].as_py()[:80]!r} in {block.where(row)}, {remark}. "
            f"To read the column as labels, pass {option('categorical', [self.name])}.",
            self.name,
        )

    def _as_labels(self, cells: pa.Array) -> pa.DictionaryArray:
        written = cells.dictionary_encode()
        tidy = self._tidy(written.dictionary)
        if tidy.equals(written.dictionary):
            return written
        merged = tidy.dictionary_encode()
        return pa.DictionaryArray.from_arrays(merged.indices.take(written.indices), merged.dictionary)

    def _tidy(self, texts: pa.Array) -> pa.Array:
        """Remove the differences that nobody can see: padding, no-break spaces and how accents are stored."""
        if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
            composed = [text and unicodedata.normalize("NFC", text) for text in texts.to_pylist()]
            texts = pc.replace_substring(pa.array(composed, pa.string()), "\xa0", " ")
        texts = pc.utf8_trim_whitespace(pc.utf8_rtrim(texts, "\0"))
        return pc.if_else(pc.is_in(texts, pa.array(self._missing, pa.string())), None, texts)

    def _check_labels(self, labels: pa.DictionaryArray, block: Block) -> None:
        """Refuse numbers that would pass as labels, and one word that would pass as two labels."""
        if len(self._labels) > _MOST_LABELS_COMPARED:
            return
        distinct = labels.dictionary[: _MOST_LABELS_COMPARED + 1].to_pylist()
        new = [label for label in distinct if label not in self._labels]
        self._labels.update(new)
        if new and self._use != "labels" and _looks_numeric(pa.array(self._labels, pa.string())):
            is_number = pc.match_substring_regex(labels.dictionary, NUMBER_LIKE).take(labels.indices)
            row = max(pc.index(is_number, True).as_py(), 0)
            word = next((text for text in self._labels if not any(map(str.isdigit, text))), "?")
            raise InputError(
                f"{self._text_after_all(labels, block, row, 'below rows of text')} If a text means a missing "
                f"value, say so, as in {option('na', [word])}."
            )
        for label in new if len(self._labels) <= _MOST_LABELS_COMPARED else ():
            key = " ".join(unicodedata.normalize("NFKC", label).casefold().replace("’", "'").split()).rstrip(".")
            if (twin := self._spellings.setdefault(key, label)) != label and any(map(str.isalpha, key)):
                row = pc.index(labels.cast(pa.string()), label).as_py()
                message = (
                    f"Column {self.name!r} holds {label!r} in {block.where(row)}, and {twin!r} above it. "
                    f"Spell them alike, or pass {option('categorical', [self.name])} if they are different "
                    "labels."
                )
                if len(key) > 2:  # short codes, such as the genotypes AA and Aa, often do differ by case alone
                    raise InputError(message)
                warn(message)


def _truth_values(texts: pa.Array) -> pa.Array:
    return pc.index_in(pc.ascii_lower(texts), pa.array(["false", "true"])).cast(pa.bool_())


def _looks_numeric(values: pa.Array) -> bool:
    """Whether these are numbers, perhaps with dirt among them or a unit beside them, and not labels."""
    distinct = values.unique()
    for cells in (values, distinct):
        if pc.mean(pc.match_substring_regex(cells, f"{NUMBER_LIKE}|{_WITH_SIGN}")).as_py() >= 0.5:
            return True
    units = pc.extract_regex(distinct, _WITH_UNIT).drop_null().field("unit")
    return len(units) >= max(4, 0.8 * len(distinct)) and len(units.unique()) == 1
