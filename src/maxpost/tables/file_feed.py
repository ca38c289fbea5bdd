"""Chunks from files. What is too large to hold is parsed once, and kept in binary form on disk."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from maxpost.formula.expressions import FUNCTIONS, Name, Operation, Transformed, walk
from maxpost.tables.chunks import Chunk, Request, RowError, check_lengths, read_chunk, rows_of
from maxpost.tables.containers import Table
from maxpost.tables.feeds import Held, held_alone, held_on_disk
from maxpost.tables.files import open_table

MEMORY_BYTES = 2**28
"""Rows that take more than this, at 8 bytes a value, are streamed."""
CHUNK_BYTES = 2**25

# A name in backticks, or a bare one that is no function, keyword or quoted text.
_WORD = re.compile(r"`([^`]*)`|(?<![\w.'\"])([^\W\d][\w.]*+)(?!\s*[(=])")


class FileFeed:
    def __init__(self, path: Any) -> None:
        self.file = open_table(path)
        self.width = len(self.file.columns)
        self.mention(())

    def mention(self, mentions: Iterable[object]) -> None:
        """Give the columns the letter case in which a formula, or names, write them."""
        texts = [text for text in mentions if isinstance(text, str)]
        words = [quoted or bare for text in texts for quoted, bare in _WORD.findall(text) if bare != "pi"]
        self.names = self.file.columns_as_in([*texts, *words])
        index = self.file.sources[0].index
        self.index_names = tuple(name for name, own in zip(self.names, self.file.columns, strict=True) if own in index)

    def chunks(self, request: Request, given: Mapping[str, Any]) -> Iterator[Chunk]:
        self.file.with_empty = request.in_order  # so that each prediction stays beside its row
        return self._read(_sliced(self.file.batches(request.names, **_uses(request)), request), request, given)

    def hold(self, request: Request, given: Mapping[str, Any]) -> Held:
        hold = partial(self._hold, request=request, given=given)
        return self.file.scan(hold, request.names, **_uses(request))

    def whole(self, request: Request, given: Mapping[str, Any], partition: int) -> Chunk:
        """All rows, as one partition of several."""
        table = self.file.read(request.names, **_uses(request))
        (chunk,) = self._read([table], request, given, partition)
        return chunk

    def describe(self, error: RowError) -> str:
        return error.naming(self.file.describe_row(error.row))

    def _hold(self, batches: Iterator[pa.Table], request: Request, given: Mapping[str, Any]) -> Held:
        most_rows = MEMORY_BYTES // _row_bytes(request)
        batches, waiting = _sliced(batches, request), []
        # The estimate can be far too low for a compressed file, so the rows are counted too.
        if self.file.rows_estimate <= most_rows:
            for batch in batches:
                waiting.append(batch)
                if (most_rows := most_rows - len(batch)) < 0:
                    break
            else:
                (chunk,) = self._read([pa.concat_tables(waiting)], request, given)
                return held_alone(chunk)
        waiting.reverse()
        freed = (waiting.pop() for _ in range(len(waiting)))
        chunks = self._read(chain(freed, batches), request, given)
        return held_on_disk(lambda spill: spill.write_all(chunks))

    def _read(
        self, batches: Iterable[pa.Table], request: Request, given: Mapping[str, Any], partition: int | None = None
    ) -> Iterator[Chunk]:
        labelled = set() if self.file.is_typed else _maybe_labels(request)
        start = 0
        for batch in batches:
            stop = start + len(batch)
            check_lengths(given, stop, so_far=True)
            columns = [
                _whole_as_integers(column) if name in labelled else column
                for name, column in zip(batch.column_names, batch.columns, strict=True)
            ]
            table = Table(batch.column_names, len(batch), columns.__getitem__)
            yield read_chunk(table, request, rows_of(given, start, stop), start, partition)
            start = stop
        check_lengths(given, start)


def _sliced(batches: Iterable[pa.Table], request: Request) -> Iterator[pa.Table]:
    """Batches that stay small once their computed columns are added."""
    most_rows = max(CHUNK_BYTES // _row_bytes(request), 1)
    for batch in batches:
        for start in range(0, max(len(batch), 1), most_rows):
            yield batch.slice(start, most_rows) if len(batch) > most_rows else batch


def _row_bytes(request: Request) -> int:
    computed = [variable.expression for variable in request.predictors if variable.is_code]
    widths = [len(call.transform.fields or "1") if isinstance(call, Transformed) else 1 for call in computed]
    return 8 * max(len(request.names) + sum(widths), 1)


def _uses(request: Request) -> dict[str, Collection[str]]:
    """The columns that must be text or numbers, and those that serve only as labels."""
    numbers = {request.named[role] for role in ("precision", "trials", "offset") if role in request.named}
    uses = Counter(request.named.values())
    as_labels = Counter(name for role, name in request.named.items() if role == "cluster")
    for variable in (*request.responses, *request.predictors, *filter(None, [request.offset])):
        if variable.as_category and isinstance(variable.expression, Name):
            as_labels[variable.expression.column] += 1
        for part in walk(variable.expression):
            if isinstance(part, Name):
                uses[part.column] += 1
            elif isinstance(part, Operation) and part.operator in FUNCTIONS:
                numbers.update(operand.column for operand in part.operands if isinstance(operand, Name))
    labels = {name for name, count in as_labels.items() if count == uses[name]}
    return {"text": request.text, "numbers": numbers, "labels": labels}


def _maybe_labels(request: Request) -> set[str]:
    variables = [*request.responses, *(variable for variable in request.predictors if variable.as_category)]
    names = {variable.expression.column for variable in variables if isinstance(variable.expression, Name)}
    return names | {name for role, name in request.named.items() if role == "y"}


def _whole_as_integers(column: Any) -> Any:
    """A text file's 2008 is the level 2008, not 2008.0."""
    if column.type != pa.float64():
        return column
    values = column.to_numpy()
    present = values[~np.isnan(values)]
    if not ((present == np.rint(present)) & (np.abs(present) <= 2**53)).all():
        return column
    return np.ma.masked_array(np.nan_to_num(values).astype(np.int64), np.isnan(values))
