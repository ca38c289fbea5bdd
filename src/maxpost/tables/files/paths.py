"""Paths, globs, folders and pipes → the files that they stand for."""

import glob
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import pyarrow as pa

from maxpost.errors import InputError
from maxpost.tables.containers import declared_by_pandas
from maxpost.tables.files.storage import Stored


def locate(patterns: Sequence[str | os.PathLike[str]]) -> tuple[Stored, ...]:
    """The files that the patterns name: in the order given, and sorted within a glob."""
    if not patterns:
        raise InputError("The list of files is empty.")
    found = ([each] if isinstance(each, Stored) else _locate(os.fspath(each)) for each in patterns)
    return tuple(stored for several in found for stored in several)


def _locate(pattern: str) -> list[Stored]:
    if pattern == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("'-' means standard input, but nothing is piped in. Give a file's path.")
        return [_copied(sys.stdin.buffer, "standard input")]
    path = os.path.expanduser(pattern)
    if os.path.isfile(path):
        return [Stored(path, pattern)]
    if os.path.exists(path) and not os.path.isdir(path):
        with Stored(path, pattern).reading(), open(path, "rb") as pipe:
            return [_copied(pipe, pattern)]
    root = path if os.path.isdir(path) else os.path.dirname(re.split(r"[*?[]", path)[0]) or "."
    matches = glob.glob(os.path.join(glob.escape(path), "**") if root == path else path, recursive=True)
    matches = sorted(filter(os.path.isfile, matches))
    if root == path or any(match.endswith(".parquet") for match in matches):
        return _dataset_files(root, matches, is_folder=root == path)
    if matches:
        return [Stored(match, match) for match in matches]
    if "://" in pattern:
        raise InputError(f"{pattern} is an address. Download the file, or pipe it in and give '-' as the path.")
    raise InputError(f"There is no file {pattern!r}.")


def _copied(pipe: IO[bytes], name: str) -> Stored:
    """The copy goes with the last reference to it, or when the program ends."""
    handle, path = tempfile.mkstemp(prefix="maxpost-")
    stored = Stored(path, name, is_copy=True)
    weakref.finalize(stored, Path(path).unlink, missing_ok=True)
    with stored.reading(), open(handle, "wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return stored


def _dataset_files(root: str, paths: Sequence[str], *, is_folder: bool) -> list[Stored]:
    """As in Arrow's datasets, _temporary and its like hold no data, and year=2024 stands for a column."""
    paths = [path for path in paths if not any(part[0] == "_" for part in Path(path).relative_to(root).parts)]
    parquet = [path for path in paths if path.endswith(".parquet") or Stored(path, path).start(4) == b"PAR1"]
    if not is_folder and parquet != paths:
        return [Stored(path, path) for path in paths]
    if not parquet:
        raise InputError(f"{root} is a folder. Name a file, or a glob such as {os.path.join(root, '*.csv')!r}.")
    for folder in {folder for path in parquet for folder in Path(path).absolute().parents}:
        if (folder / "_delta_log").is_dir():
            raise InputError(
                f"{folder} is a Delta table, whose files also hold rows that were changed or deleted. "
                "Read it with deltalake or Polars, and pass that table or write it as Parquet."
            )
    with Stored(root, root).reading(pa.ArrowException):
        keys = _partitions(root, parquet) if any("=" in path for path in parquet) else {}
    rows = ({name: values[at] for name, values in keys.items()} for at in range(len(parquet)))
    return [Stored(path, path, keys=tuple(row.items())) for path, row in zip(parquet, rows, strict=True)]


def _partitions(root: str, paths: Sequence[str]) -> dict[str, pa.Array]:
    """For each key in the folders' names, its value in each file."""
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    below = [Path(path).relative_to(root) for path in paths]
    names = dict.fromkeys(part.partition("=")[0] for path in below for part in path.parent.parts if "=" in part)
    hive = ds.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
    rows = [ds.get_partition_keys(hive.parse(path.as_posix())) for path in below]
    keys = {name: pa.array([row.get(name) for row in rows], pa.string()) for name in names}
    schema = pq.read_schema(paths[0])
    texts = declared_by_pandas(schema, "numpy_type", "str", "string") | declared_by_pandas(
        schema, "pandas_type", "unicode"
    )
    # A key is what it spells in every folder, unless pandas says that 01 was text.
    for name in keys.keys() - texts:
        for kind in (pa.int64(), pa.float64(), pa.bool_(), pa.timestamp("us")):
            with suppress(pa.ArrowInvalid):
                keys[name] = keys[name].cast(kind)
                break
    return keys
