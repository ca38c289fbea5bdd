"""Chunks from files. What is too large to hold is parsed once, and kept in binary form on disk."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from maxpost.tables.chunks import Chunk, ChunkRequest, RowError
from maxpost.tables.containers import Table
from maxpost.tables.feeds.base import Feed, Held, held_alone, held_on_disk
from maxpost.tables.files import open_table
from maxpost.tables.reading import check_lengths, read_chunk, rows_of

MEMORY_BYTES = 2**28
"""Rows that take more than this, at 8 bytes a value, are streamed."""
CHUNK_BYTES = 2**25


class FileFeed(Feed):
    names: Sequence[str]
    any_case = True

    def __init__(self, path: Any) -> None:
        self.file = open_table(path)
        self.names, self.width, self.index_names = self.file.columns, len(self.file.columns), self.file.sources[0].index

    def chunks(self, request: ChunkRequest, given: Mapping[str, Any]) -> Iterator[Chunk]:
        self.file.with_empty = request.in_order  # so that each prediction stays beside its row
        return self._read(_sliced(self.file.batches(request.names, **request.uses), request), request, given)

    def hold(self, request: ChunkRequest, given: Mapping[str, Any]) -> Held:
        hold = partial(self._hold, request=request, given=given)
        return self.file.scan(hold, request.names, **request.uses)

    def whole(self, request: ChunkRequest, given: Mapping[str, Any], partition: int) -> Chunk:
        """All rows, as one partition of several."""
        table = self.file.read(request.names, **request.uses)
        (chunk,) = self._read([table], request, given, partition)
        return chunk

    def describe(self, error: RowError) -> str:
        return error.naming(self.file.describe_row(error.row))

    def _hold(self, batches: Iterator[pa.Table], request: ChunkRequest, given: Mapping[str, Any]) -> Held:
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
        self, batches: Iterable[pa.Table], request: ChunkRequest, given: Mapping[str, Any], partition: int | None = None
    ) -> Iterator[Chunk]:
        labelled = () if self.file.is_typed else {*request.responses, *request.categories}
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


def _sliced(batches: Iterable[pa.Table], request: ChunkRequest) -> Iterator[pa.Table]:
    """Batches that stay small once their computed columns are added."""
    most_rows = max(CHUNK_BYTES // _row_bytes(request), 1)
    for batch in batches:
        for start in range(0, max(len(batch), 1), most_rows):
            yield batch.slice(start, most_rows) if len(batch) > most_rows else batch


def _row_bytes(request: ChunkRequest) -> int:
    return 8 * max(len(request.names) + request.computed_width, 1)


def _whole_as_integers(column: Any) -> Any:
    """A text file's 2008 is the level 2008, not 2008.0."""
    if column.type != pa.float64():
        return column
    values = column.to_numpy()
    present = values[~np.isnan(values)]
    if not ((present == np.rint(present)) & (np.abs(present) <= 2**53)).all():
        return column
    return np.ma.masked_array(np.nan_to_num(values).astype(np.int64), np.isnan(values))
