"""What every format gives: blocks of rows that know where in the file they stand."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Protocol

import pyarrow as pa

from maxpost.tables.files.storage import Stored
from maxpost.threads import thread_count

Job = Callable[[], "Block"]

_MOST_PARSERS = 6  # one thread reads the file for them, so more would only hold more blocks in memory


@dataclass
class Block:
    """Consecutive rows of one file, without its empty rows."""

    columns: dict[int, pa.Array]  # by position in the file
    file: str
    line_of: Callable[[int], int] | None = None
    last_cells: Callable[[], Sequence[str]] = field(default=tuple)  # the whole last row, where totals stand
    numbers: dict[str, pa.Array] = field(default_factory=dict)  # by name, those that needed no second look
    first_row: int = 0  # how many rows of the file come before

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def where(self, row: int) -> str:
        number = f"row {self.first_row + row + 1:,}"
        if self.line_of is None:
            return f"{number} of {self.file}"
        return f"{number} (line {self.line_of(row):,} of {self.file})"


class Source(Protocol):
    """One file in one format."""

    stored: Stored
    names: list[str]  # "" where a column has no name
    rows_estimate: int
    decimal_hint: str | None  # the mark that the file's other numbers use; "?" where 1.234 may be thousands

    def jobs(self, positions: Sequence[int], missing: Sequence[str]) -> Iterator[Callable[[], Block]]:
        """For each block, a function that parses it and may run on any thread.

        Cells are text as written, unless the format has types. A text in `missing` may come as null.
        """


def text_block(rows: Sequence[Sequence[str]], lines: Sequence[int], positions: Sequence[int], file: str) -> Block:
    """A block from rows of text, each of which has a cell at every position."""
    columns = {at: pa.array([row[at] for row in rows], pa.string()) for at in positions}
    last = rows[-1] if rows else ()
    return Block(columns, file, lines.__getitem__, lambda: last)


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def read_blocks(
    source: Source,
    positions: Sequence[int],
    missing: Sequence[str],
    prepare: Callable[[Block], Block] = lambda block: block,
) -> Iterator[Block]:
    """The blocks that have rows. `prepare` runs on the thread that parsed each."""
    rows = 0
    for block in _run_ahead(source.jobs(positions, missing), lambda job: prepare(job())):
        block.first_row = rows
        rows += len(block)
        if len(block):
            yield block


def _run_ahead(jobs: Iterator[Job], run: Callable[[Job], Block]) -> Iterator[Block]:
    """The jobs' results in order. Threads parse the next few blocks while the caller works on this one."""
    first = list(islice(jobs, 2))
    threads = min(thread_count(), _MOST_PARSERS)
    if len(first) < 2 or threads == 1:
        yield from map(run, chain(first, jobs))
        return
    with ThreadPoolExecutor(threads, "maxpost-parse") as pool:
        pending: deque[Future[Block]] = deque()
        for job in chain(first, jobs):
            pending.append(pool.submit(run, job))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
