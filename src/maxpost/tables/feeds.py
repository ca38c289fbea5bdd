"""Where the chunks come from: memory, files or Dask."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from maxpost.designs.parts import Dense, Sparse
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Blocks, InMemory, Source, ThreadedBlocks
from maxpost.tables.chunks import Chunk, Request, RowError, read_chunk
from maxpost.tables.containers import Table, as_matrix, as_table


class Held(NamedTuple):
    """Chunks that can be passed over many times."""

    chunks: Blocks[Chunk]
    source: Callable[[Callable[[Chunk], Rows], int], Source]
    """Takes the encoding of a chunk and the number of rows, and encodes every chunk."""
    alone: bool = False
    close: Callable[[], None] = lambda: None


class Feed(Protocol):
    @property
    def names(self) -> Sequence[str] | None:
        """None for a matrix."""

    @property
    def width(self) -> int: ...

    def chunks(self, request: Request, given: Mapping[str, Any]) -> Iterator[Chunk]:
        """Each chunk in turn, and at least one."""

    def hold(self, request: Request, given: Mapping[str, Any]) -> Held: ...

    def describe(self, error: RowError) -> str: ...


class MemoryFeed:
    def __init__(self, data: Table | Dense | Sparse) -> None:
        self.data = data
        self.names = data.names if isinstance(data, Table) else None
        self.width = len(data.names) if isinstance(data, Table) else data.n_columns

    def chunks(self, request: Request, given: Mapping[str, Any]) -> Iterator[Chunk]:
        yield read_chunk(self.data, request, given)

    def hold(self, request: Request, given: Mapping[str, Any]) -> Held:
        return held_alone(read_chunk(self.data, request, given))

    def describe(self, error: RowError) -> str:
        index = getattr(self.data, "index", None)
        if index is None or (label := index[error.row : error.row + 1].tolist()) == [error.row]:
            return str(error)
        return error.naming(f"row {error.row} (index {label[0]!r})")


def held_alone(chunk: Chunk) -> Held:
    return Held(ThreadedBlocks([chunk]), lambda encode, _: InMemory(encode(chunk)), alone=True)


def open_feed(data: Any, text_columns: Sequence[str] = ()) -> Feed:
    """A file's `text_columns` are read as text, even where they look like numbers."""
    files = sys.modules.get("maxpost.tables.files")
    if isinstance(data, str | os.PathLike) or (files and isinstance(data, files.File)):
        from maxpost.tables.file_feed import FileFeed

        return FileFeed(data, text_columns)
    if hasattr(type(data), "__dask_graph__"):
        from maxpost.tables.dask_feed import DaskFeed

        return DaskFeed(data)
    return MemoryFeed(as_table(data) or as_matrix(data))
