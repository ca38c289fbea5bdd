"""What every feed offers, and the feed of data in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from maxpost.arrays import BoolArray
from maxpost.designs.groups import StoredRows
from maxpost.designs.parts import Dense, Sparse
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Blocks, InMemory, Source, ThreadedBlocks
from maxpost.tables.chunks import Chunk, ChunkRequest, RowError
from maxpost.tables.containers import Table, in_case_of, is_unnamed_index, shared_index
from maxpost.tables.reading import read_chunk

if TYPE_CHECKING:
    from maxpost.designs.streamed import Record, Spill


class Held(NamedTuple):
    """Chunks that can be passed over many times."""

    chunks: Blocks[Chunk]
    source: Callable[[Callable[[Chunk], Rows]], Source]
    """Encodes every chunk with the function given."""
    alone: bool = False
    close: Callable[[], None] = lambda: None
    kept: BoolArray | None = None
    """`Chunk.kept`, of one that is alone."""


class Feed(ABC):
    names: Sequence[str] | None
    """None for a matrix."""
    width: int
    index_names: Sequence[str] = ()
    index: Any = None
    """The labels that pandas has for the rows."""
    any_case = False
    """Whether a name also finds a column in another letter case."""

    @abstractmethod
    def chunks(self, request: ChunkRequest, given: Mapping[str, Any]) -> Iterator[Chunk]:
        """Each chunk in turn, and at least one."""

    def hold(self, request: ChunkRequest, given: Mapping[str, Any]) -> Held:
        (chunk,) = self.chunks(request, given)
        return held_alone(chunk)

    def describe(self, error: RowError) -> str:
        return str(error)

    def names_as_in(self, words: Iterable[str]) -> Sequence[str]:
        return in_case_of(self.names or (), words) if self.any_case else self.names or ()

    @property
    def index_columns(self) -> list[str]:
        """The columns that only store a table's index. Each is a predictor only if a formula names it."""
        return [name for name in self.names or () if name in self.index_names or is_unnamed_index(name)]


class MemoryFeed(Feed):
    def __init__(self, data: Table | Dense | Sparse, index: Any = None) -> None:
        self.data, self.index = data, data.index if isinstance(data, Table) else index
        self.names = data.names if isinstance(data, Table) else None
        self.index_names = data.index_names if isinstance(data, Table) else ()
        self.width = len(data.names) if isinstance(data, Table) else data.n_columns

    def chunks(self, request: ChunkRequest, given: Mapping[str, Any]) -> Iterator[Chunk]:
        if self.names is None and self.index is not None:  # a Series without a name is a matrix with an index
            shared_index(given.items(), self.index)
        yield read_chunk(self.data, request, given)

    def describe(self, error: RowError) -> str:
        index = getattr(self.data, "index", None)
        if index is None or (label := index[error.row : error.row + 1].tolist()) == [error.row]:
            return str(error)
        return error.naming(f"row {error.row} (index {label[0]!r})")


def held_alone(chunk: Chunk) -> Held:
    blocks: ThreadedBlocks[Chunk] = ThreadedBlocks([chunk])
    return Held(blocks, lambda encode: InMemory(encode(chunk)), alone=True, kept=chunk.kept)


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
