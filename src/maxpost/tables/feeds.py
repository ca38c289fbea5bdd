"""Where the chunks come from: memory, files or Dask."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from maxpost.designs.groups import StoredRows
from maxpost.designs.parts import Dense, Sparse
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Blocks, InMemory, Source, ThreadedBlocks
from maxpost.errors import InputError
from maxpost.tables.chunks import Chunk, Request, RowError, read_chunk
from maxpost.tables.columns import is_from
from maxpost.tables.containers import Table, as_matrix, as_table, is_lazy, is_unnamed_index, shared_index

if TYPE_CHECKING:
    from maxpost.designs.streamed import Record, Spill


class Held(NamedTuple):
    """Chunks that can be passed over many times."""

    chunks: Blocks[Chunk]
    source: Callable[[Callable[[Chunk], Rows]], Source]
    """Encodes every chunk with the function given."""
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
    def __init__(self, data: Table | Dense | Sparse, index: Any = None) -> None:
        self.data, self._index = data, index
        self.names = data.names if isinstance(data, Table) else None
        self.index_names = data.index_names if isinstance(data, Table) else ()
        self.width = len(data.names) if isinstance(data, Table) else data.n_columns

    def chunks(self, request: Request, given: Mapping[str, Any]) -> Iterator[Chunk]:
        yield self._read(request, given)

    def hold(self, request: Request, given: Mapping[str, Any]) -> Held:
        return held_alone(self._read(request, given))

    def _read(self, request: Request, given: Mapping[str, Any]) -> Chunk:
        if self._index is not None:  # a Series without a name is a matrix, but has an index all the same
            shared_index(given.items(), self._index)
        return read_chunk(self.data, request, given)

    def describe(self, error: RowError) -> str:
        index = getattr(self.data, "index", None)
        if index is None or (label := index[error.row : error.row + 1].tolist()) == [error.row]:
            return str(error)
        return error.naming(f"row {error.row} (index {label[0]!r})")


def index_columns(feed: Feed) -> list[str]:
    """The columns that only store a table's index. Each is a predictor only if a formula names it."""
    listed = getattr(feed, "index_names", ())
    return [name for name in feed.names or () if name in listed or is_unnamed_index(name)]


def held_alone(chunk: Chunk) -> Held:
    blocks: ThreadedBlocks[Chunk] = ThreadedBlocks([chunk])
    return Held(blocks, lambda encode: InMemory(encode(chunk)), alone=True)


def held_on_disk(fill: Callable[["Spill"], Sequence["Record"]]) -> Held:
    """`fill` writes the chunks."""
    from maxpost.designs.streamed import Spill, Spilled

    spill = Spill()
    try:
        store = Spilled(spill, fill(spill))
    except BaseException:
        spill.close()
        raise
    return Held(store, lambda encode: StoredRows.of(store.map(encode)), close=spill.close)


def open_feed(data: Any, *, needs_names: bool = False, mentions: Iterable[object] = ()) -> Feed:
    """A file's columns take the letter case in which `mentions`, a formula or names, write them."""
    files = sys.modules.get("maxpost.tables.files")
    if isinstance(data, str | os.PathLike) or (files and isinstance(data, files.File)):
        from maxpost.tables.file_feed import FileFeed

        data = FileFeed(data)
    if hasattr(type(data), "mention"):
        data.mention(mentions)
    if hasattr(type(data), "hold"):  # a feed already
        feed: Feed = data
        return feed
    if is_lazy(data) and (hasattr(data, "divisions") or not needs_names):
        from maxpost.tables.dask_feed import DaskFeed

        return DaskFeed(data)
    if is_from("polars", data) and hasattr(data, "collect"):
        from maxpost.tables.polars_feed import LazyFrameFeed

        return LazyFrameFeed(data)
    table = as_table(data)
    if table is None and needs_names:
        raise InputError(
            "A formula needs a table with named columns, such as a DataFrame, a dict or a file's path; "
            f"got {type(data).__name__}."
        )
    return MemoryFeed(table) if table else MemoryFeed(as_matrix(data), shared_index([("X", data)]))
