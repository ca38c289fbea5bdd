"""Chunks from a Dask DataFrame or array: one for each partition, made where the partition lives."""

import os
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from maxpost.designs.clustered import Clustered, Job, Kept
from maxpost.designs.design import Design
from maxpost.designs.groups import StoredRows
from maxpost.designs.parts import Dense, Sparse
from maxpost.designs.rows import Rows
from maxpost.errors import InputError
from maxpost.tables.chunks import Chunk, ChunkRequest, RowError
from maxpost.tables.containers import Table, as_matrix, as_table, is_lazy, is_single
from maxpost.tables.feeds.base import Feed, Held, held_on_disk
from maxpost.tables.feeds.files import FileFeed
from maxpost.tables.partitions import PERSIST, Partitions, compute, delayed, paired
from maxpost.tables.reading import check_lengths, read_chunk, rows_of


class _TaskFeed(Feed):
    """Without a distributed client, the partitions are computed once and kept on disk, as a stream's are."""

    @abstractmethod
    def _tasks(self, request: ChunkRequest, given: Mapping[str, Any], finish: Callable[[Chunk], Any]) -> list[Any]:
        """For each partition, a delayed `Kept(finish(chunk))`."""

    def chunks(self, request: ChunkRequest, given: Mapping[str, Any]) -> Iterator[Chunk]:
        for task in self._tasks(request, given, lambda chunk: chunk):
            yield task.compute().result()

    def hold(self, request: ChunkRequest, given: Mapping[str, Any]) -> Held:
        client = _current_client()
        if client is None:

            def fill(spill: Any) -> list[Any]:
                written = compute(*self._tasks(request, given, spill.write), scheduler="threads")
                return [record.result() for record in written]

            return held_on_disk(fill)
        store = Clustered(client, client.compute(self._tasks(request, given, lambda chunk: chunk)))

        def source(encode: Callable[[Chunk], Rows]) -> StoredRows:
            rows = StoredRows.of(store.map(encode))
            store.release()
            return rows

        return Held(store, source, close=store.close)


class OnWorkers(_TaskFeed):
    """Files that Dask's workers read, one task a file, with the checks that one machine would make.

    Pass it where a table goes. The workers must see the files at the same paths.
    """

    any_case = True

    def __init__(self, path: Any) -> None:
        feed = FileFeed(path)
        self.names, self.width, self.index_names, file = feed.names, feed.width, feed.index_names, feed.file.file
        if any(stored.is_copy for stored in file.stored):
            raise InputError("Workers cannot read this process's standard input. Give a file's path.")
        self._files = [replace(file, path=replace(each, path=os.path.abspath(each.path))) for each in file.stored]

    def describe(self, error: RowError) -> str:
        return FileFeed(self._files[error.partition or 0]).describe(error)

    def _tasks(self, request: ChunkRequest, given: Mapping[str, Any], finish: Callable[[Chunk], Any]) -> list[Any]:
        for role, values in given.items():
            if not is_single(values):
                raise InputError(f"With files that the workers read, {role} must be a column's name.")
        job = delayed(Job(lambda file, at: finish(FileFeed(file).whole(request, given, at))), traverse=False)
        return [delayed(Job.run)(job, Kept(file), at) for at, file in enumerate(self._files)]


class DaskFeed(_TaskFeed):
    def __init__(self, data: Any) -> None:
        self.names: Sequence[str] | None = None
        self._plans: dict[tuple[str, ...], Partitions] = {}
        if hasattr(data, "npartitions") and hasattr(data, "divisions"):
            self.data = data if data.ndim == 2 else data.to_frame()
            self.names = [str(label) for label in self.data.columns]
            self.width = len(self.names)
        elif hasattr(data, "chunks") and data.ndim in (1, 2) and not np.isnan(data.shape[1:]).any():
            self.data = data
            self.width = data.shape[1] if data.ndim == 2 else 1
        else:
            raise InputError("Dask data must be a DataFrame, or an array of shape (rows, columns).")

    def chunks(self, request: ChunkRequest, given: Mapping[str, Any]) -> Iterator[Chunk]:
        partitions = self._alone(request)
        if not partitions.shuffles:
            yield from super().chunks(request, given)
            return
        if request.in_order:
            partitions.warn_of_loose_order()
            # Planned with fewer columns, the rows could come in another order than the user's compute() gives.
            self._plans[tuple(request.names)] = Partitions(self.data, fused=True)
        # A partition computed alone would repeat the whole shuffle, and need not get the same rows from it.
        held = self.hold(request, given)
        try:
            store: Any = held.chunks
            if isinstance(store, Clustered):
                yield from (future.result().result() for future in store.futures)
            else:
                yield from (record.read() for record in store.records)
        finally:
            held.close()

    def _alone(self, request: ChunkRequest) -> Partitions:
        if (names := tuple(request.names)) not in self._plans:
            self._plans[names] = Partitions(self._selected(request), fused=True)
        return self._plans[names]

    def _selected(self, request: ChunkRequest) -> Any:
        if self.names is None:
            return self.data
        labels = Table(self.names, 0, list(self.data.columns).__getitem__)
        return self.data[[labels.column(name) for name in request.names]]

    def _tasks(self, request: ChunkRequest, given: Mapping[str, Any], finish: Callable[[Chunk], Any]) -> list[Any]:
        lazy = {role: values for role, values in given.items() if is_lazy(values)}
        in_memory = [role for role, values in given.items() if role not in lazy and not is_single(values)]
        if lazy or in_memory:
            lazy = paired({"the data": self._selected(request), **lazy}, in_memory)
            data = lazy.pop("the data")
        else:
            data = self._alone(request)
        inputs = [
            lazy[role].cut_like(data, role) if role in lazy else _cut_like(data, role, values)
            for role, values in given.items()
        ]
        # An index that starts again in each partition says nothing about rows that were cut at other places.
        recut = [given[role] for role, values in lazy.items() if len(values) != len(data)]
        indexed = not recut or all(getattr(each, "known_divisions", True) for each in (self.data, *recut))
        job = delayed(Job(partial(_read_partition, request, list(given), indexed, finish)), traverse=False)
        return [delayed(Job.run)(job, at, *pieces) for at, pieces in enumerate(zip(data.tasks, *inputs, strict=True))]


def _cut_like(data: Partitions, role: str, values: Any) -> list[Kept]:
    """Values in memory, for each partition."""
    if is_single(values):
        return [Kept(values)] * len(data)
    edges = np.cumsum([0, *data.lengths()]).tolist()
    check_lengths({role: values}, edges[-1])
    return [Kept(rows_of({role: values}, *edge)[role]) for edge in pairwise(edges)]


def _read_partition(
    request: ChunkRequest, roles: list[str], indexed: bool, finish: Callable[[Chunk], Any], partition: int, *inputs: Any
) -> Any:
    data, *values = (
        each.reset_index(drop=True) if not indexed and hasattr(each, "reset_index") else each for each in inputs
    )
    for role, own in zip(roles, values, strict=True):
        if getattr(own, "shape", ()) and own.shape[0] != data.shape[0]:
            raise InputError(
                f"In partition {partition}, {role} has {own.shape[0]:,} rows, but the data have "
                f"{data.shape[0]:,}. Pass them as columns of one DataFrame, without .values. Or: {PERSIST}"
            )
    data = as_table(data) or as_matrix(data, may_densify=False)
    chunk = read_chunk(data, request, dict(zip(roles, values, strict=True)), 0, partition)
    if chunk.matrix is not None:
        _refuse_non_finite(chunk, chunk.matrix)
    return finish(chunk)


def _refuse_non_finite(chunk: Chunk, part: Dense | Sparse) -> None:
    """Here, so that the search need not fetch rows from the workers."""
    entries = (part.values if isinstance(part, Dense) else part.matrix.data).ravel("K")
    with np.errstate(all="ignore"):
        suspect = entries.dtype.kind == "f" and not np.isfinite(entries.dot(entries))
    if suspect and (found := Design(chunk.n_rows, (part,), False).first_non_finite()):
        row, column, value = found
        raise chunk.fault(f"Column {column} of X is {value}", row, ". Correct or leave out such rows.")


def _current_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].get_client()
    except ValueError:
        return None
