"""The one chunk of a Polars LazyFrame, of which only the columns in use are collected."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from maxpost.errors import InputError, warn
from maxpost.tables.chunks import Chunk, ChunkRequest
from maxpost.tables.containers import Table, is_single
from maxpost.tables.feeds.base import Feed
from maxpost.tables.reading import read_chunk

# The steps of a query plan after which Polars promises no order of the rows.
_UNORDERED = re.compile(r"JOIN|AGGREGATE|UNIQUE")
_LOOSE_ORDER = "Polars gives these rows another order each time that it collects them, as after a join or a group_by"
_COLLECT = "Call table = table.collect() first, which fixes the order."


class LazyFrameFeed(Feed):
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.names: list[str] = frame.collect_schema().names()
        self.width = len(self.names)

    def chunks(self, request: ChunkRequest, given: Mapping[str, Any]) -> Iterator[Chunk]:
        places = Table(self.names, 0, int)
        # By place, since Polars would take a name such as "*" for a pattern. No column would mean no rows.
        query = self._frame.select(pl.nth([places.column(name) for name in request.names] or [0]))
        frame = query.collect()
        beside = [role for role, values in given.items() if not is_single(values)]
        is_suspect = (beside or request.in_order) and _UNORDERED.search(query.explain(optimized=False))
        if is_suspect and not frame.equals(query.collect()):
            if beside:
                raise InputError(
                    f"The rows of the data cannot be paired with those of {beside[0]}. {_LOOSE_ORDER}. {_COLLECT}"
                )
            warn(f"{_LOOSE_ORDER}, so the predictions cannot be matched to them by position. {_COLLECT}")
        yield read_chunk(Table(frame.columns, len(frame), frame.to_series), request, given)
