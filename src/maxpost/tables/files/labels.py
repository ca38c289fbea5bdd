"""Labels without the differences that nobody can see, and the search for one word in two spellings."""

import unicodedata
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from maxpost.tables.files.blocks import spelled
from maxpost.tables.files.kinds import tidied


def tidy_labels(cells: pa.Array, missing: Sequence[str]) -> pa.DictionaryArray:
    labels = (cells if pa.types.is_dictionary(cells.type) else spelled(cells)).dictionary_encode()
    tidy = pc.utf8_trim_whitespace(pc.utf8_trim(labels.dictionary, "\0"))
    if not pc.all(pc.string_is_ascii(tidy), min_count=0).as_py():
        tidy = pa.array(map(tidied, tidy.to_pylist()), pa.string())
    tidy = pc.if_else(pc.is_in(tidy, pa.array(missing, pa.string())), None, tidy)
    if tidy.equals(labels.dictionary):
        return labels
    merged = tidy.dictionary_encode()
    return pa.DictionaryArray.from_arrays(merged.indices.take(labels.indices), merged.dictionary)


def twins(new: Sequence[str], known: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Each new label that is an earlier one but for case or a full stop, with that one. `known` learns their words."""
    first = {word: label for label, word in known.items()}
    for label in new:
        word = " ".join(unicodedata.normalize("NFKC", label).casefold().replace("’", "'").split()).rstrip(".")
        known[label] = word
        if first.setdefault(word, label) != label and any(map(str.isalpha, word)):
            yield label, first[word]
