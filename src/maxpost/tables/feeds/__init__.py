"""Where the chunks come from: memory, files, Dask or a Polars query."""

import os
import sys
from typing import Any

from maxpost.errors import InputError
from maxpost.tables.columns import is_from
from maxpost.tables.containers import as_matrix, as_table, is_lazy, shared_index
from maxpost.tables.feeds.base import Feed, Held, MemoryFeed

__all__ = ["Feed", "Held", "open_feed"]


def open_feed(data: Any, *, needs_names: bool = False) -> Feed:
    if isinstance(data, Feed):
        return data
    files = sys.modules.get("maxpost.tables.files")
    if isinstance(data, str | os.PathLike) or (files and isinstance(data, files.File)):
        from maxpost.tables.feeds.files import FileFeed

        return FileFeed(data)
    if is_lazy(data) and (hasattr(data, "divisions") or not needs_names):
        from maxpost.tables.feeds.dask import DaskFeed

        return DaskFeed(data)
    if is_from("polars", data) and hasattr(data, "collect"):
        from maxpost.tables.feeds.polars import LazyFrameFeed

        return LazyFrameFeed(data)
    table = as_table(data)
    if table is None and needs_names:
        raise InputError(
            "A formula needs a table with named columns, such as a DataFrame, a dict or a file's path; "
            f"got {type(data).__name__}."
        )
    return MemoryFeed(table) if table else MemoryFeed(as_matrix(data), shared_index([("X", data)]))
