"""Chunks from a Dask DataFrame or array: one for each partition, made where the partition lives."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import dask
import numpy as np

from maxpost.designs.clustered import Clustered, Job, Kept
from maxpost.designs.design import Design
from maxpost.designs.groups import StoredRows
from maxpost.designs.parts import Dense, Sparse
from maxpost.designs.rows import Rows
from maxpost.errors import InputError
from maxpost.tables.chunks import Chunk, Request, RowError, check_lengths, read_chunk, rows_of
from maxpost.tables.containers import Table, as_matrix, as_table, is_lazy, is_single
from maxpost.tables.feeds import Held, held_on_disk
from maxpost.tables.file_feed import FileFeed
from maxpost.tables.files import open_table

_delayed: Any = dask.delayed  # type: ignore[attr-defined]
_compute: Any = dask.compute  # type: ignore[attr-defined]


class _TaskFeed(ABC):
    """Without a distributed client, the partitions are computed once and kept on disk, as a stream's are."""

    @abstractmethod
    def _tasks(self, request: Request, given: Mapping[str, Any], finish: Callable[[Chunk], Any]) -> list[Any]:
        """For each partition, a delayed `Kept(finish(chunk))`."""

    def chunks(self, request: Request, given: Mapping[str, Any]) -> Iterator[Chunk]:
        for task in self._tasks(request, given, lambda chunk: chunk):
            yield task.compute().result()

    def hold(self, request: Request, given: Mapping[str, Any]) -> Held:
        client = _current_client()
        if client is None:

            def fill(spill: Any) -> list[Any]:
                written = _compute(*self._tasks(request, given, spill.write), scheduler="threads")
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

    def __init__(self, path: Any) -> None:
        table = open_table(path)
        self.names, self.width = table.columns, len(table.columns)
        if any(stored.is_copy for stored in table.file.stored):
            raise InputError("Workers cannot read this process's standard input. Give a file's path.")
        self._files = [replace(table.file, path=os.path.abspath(stored.path)) for stored in table.file.stored]

    def describe(self, error: RowError) -> str:
        return FileFeed(self._files[error.partition or 0]).describe(error)

    def _tasks(self, request: Request, given: Mapping[str, Any], finish: Callable[[Chunk], Any]) -> list[Any]:
        for role, values in given.items():
            if not is_single(values):
                raise InputError(f"With files that the workers read, {role} must be a column's name.")
        job = _delayed(Job(lambda file, at: finish(FileFeed(file).whole(request, given, at))), traverse=False)
        return [_delayed(Job.run)(job, Kept(file), at) for at, file in enumerate(self._files)]


class DaskFeed(_TaskFeed):
    def __init__(self, data: Any) -> None:
        self.names: Sequence[str] | None = None
        if hasattr(data, "npartitions") and hasattr(data, "divisions"):
            self.data = data if data.ndim == 2 else data.to_frame()
            self.names = [str(label) for label in self.data.columns]
            self.width = len(self.names)
        elif hasattr(data, "chunks") and data.ndim in (1, 2) and not np.isnan(data.shape[1:]).any():
            self.data = _in_row_blocks(data)
            self.width = data.shape[1] if data.ndim == 2 else 1
        else:
            raise InputError("Dask data must be a DataFrame, or an array of shape (rows, columns).")

    def describe(self, error: RowError) -> str:
        return str(error)

    def _tasks(self, request: Request, given: Mapping[str, Any], finish: Callable[[Chunk], Any]) -> list[Any]:
        data = self.data
        if self.names is not None:
            labels = Table(self.names, 0, list(data.columns).__getitem__)
            data = data[[labels.column(name) for name in request.names]]
        inputs = [_partitions(data), *(self._alongside(role, values) for role, values in given.items())]
        job = _delayed(Job(partial(_read_partition, request, list(given), finish)), traverse=False)
        return [
            _delayed(Job.run)(job, partition, *pieces) for partition, pieces in enumerate(zip(*inputs, strict=True))
        ]

    @cached_property
    def _lengths(self) -> tuple[int, ...]:
        return _known_lengths(self.data) or _compute(*map(_delayed(len), _partitions(self.data)))

    def _alongside(self, role: str, values: Any) -> list[Any]:
        """The values, cut as the data are."""
        if not is_lazy(values):
            if is_single(values):
                return [Kept(values)] * self.data.npartitions
            check_lengths({role: values}, sum(self._lengths))
            edges = np.cumsum([0, *self._lengths])
            pieces = [rows_of({role: values}, *edge)[role] for edge in pairwise(edges.tolist())]
            return [Kept(piece) for piece in pieces]
        if not hasattr(values, "divisions"):
            values = _in_row_blocks(values)
        own, wanted = _known_lengths(values), _known_lengths(self.data)
        if values.npartitions == self.data.npartitions and (own == wanted or own is None or wanted is None):
            return _partitions(values)
        array = values.copy().compute_chunk_sizes() if not hasattr(values, "divisions") else values.to_dask_array(True)
        check_lengths({role: array}, sum(self._lengths))
        return _partitions(array.rechunk({0: self._lengths}))


def _read_partition(
    request: Request, roles: list[str], finish: Callable[[Chunk], Any], partition: int, data: Any, *values: Any
) -> Any:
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


def _in_row_blocks(array: Any) -> Any:
    return array.rechunk({1: -1}) if array.ndim == 2 and len(array.chunks[1]) > 1 else array


def _partitions(collection: Any) -> list[Any]:
    partitions = collection.to_delayed()
    return partitions if isinstance(partitions, list) else list(partitions.ravel())


def _known_lengths(collection: Any) -> tuple[int, ...] | None:
    if hasattr(collection, "divisions") or np.isnan(collection.shape[0]):
        return None
    return tuple(collection.chunks[0])


def _current_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].get_client()
    except ValueError:
        return None
