"""The partitions of Dask collections whose rows are paired by position.

Dask plans each collection alone: the columns selected decide how it fuses the parts of a Parquet folder, and where
it divides sorted rows. Without a client it also shuffles through files that its threads append to in any order. So
`table[["x"]]` and `table.y` come out in one order only if they are planned together, are left unfused, and have
their appends made in turn.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any

import dask
import numpy as np
from dask.base import tokenize
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull

from maxpost.errors import InputError, warn
from maxpost.tables.columns import is_from

delayed: Any = dask.delayed  # type: ignore[attr-defined]
compute: Any = dask.compute  # type: ignore[attr-defined]

_LOOSE_ORDER = (
    "Dask need not give these rows the same order twice, since they come from a merge, a shuffle or a sort with ties"
)
PERSIST = "Call table = table.persist() on the DataFrame first, which fixes the order."

# How the names of Dask's tasks begin: those that append to a shuffle's files, and those that end any shuffle.
_APPEND = "shuffle-partition-"
_SHUFFLES = "diskshuffle", "taskshuffle", "simpleshuffle", "p2pshuffle", "hashjoinp2p", "broadcastjoin"
_SORTS = "SortValues", "SetIndex"


class Partitions:
    """A DataFrame, a Series or an array in blocks of rows. If `fused`, its rows may come in any order."""

    def __init__(self, collection: Any, *, fused: bool) -> None:
        self.is_array = not hasattr(collection, "divisions")
        self._frame = None if self.is_array else collection
        self._known = None
        if self.is_array:
            if collection.ndim == 2 and len(collection.chunks[1]) > 1:
                collection = collection.rechunk({1: -1})
            self._known = None if np.isnan(collection.shape[0]) else tuple(collection.chunks[0])
        tasks = collection.to_delayed(optimize_graph=fused)
        self._tasks = list(tasks.ravel()) if self.is_array else tasks
        self._graph = self._tasks[0].dask
        keys = [key for key in self._graph if isinstance(key, tuple) and isinstance(key[0], str)]
        self._appends = sorted(key for key in keys if key[0].startswith(_APPEND))
        self._shuffled = sorted(key for key in keys if key[0].startswith(_SHUFFLES))
        self.shuffles = _divisions_up_to(self._shuffled, self._graph)
        """The numbers of partitions that the rows have had up to their last shuffle. Empty without one."""
        self.tasks: list[Any] = self._tasks if fused else self._appending(self._appends)
        self._template = self.tasks[0]
        if not self.is_array:
            from maxpost.tables.dask_objects import objects_by_text, with_objects

            if objects := objects_by_text(collection):
                shared = delayed(objects, traverse=False)
                self.tasks = [delayed(with_objects)(task, shared) for task in self.tasks]

    def __len__(self) -> int:
        return len(self.tasks)

    def lengths(self) -> tuple[int, ...]:
        if self._known is None:
            self._known = compute(*map(delayed(len), self.tasks))
        return self._known

    def has_loose_order(self, *, in_any_plan: bool) -> bool:
        """Whether the rows may come in another order when they are computed again.

        Even a shuffle that keeps the order divides the rows as the columns selected make it. So `in_any_plan`,
        only a sort without ties fixes the order of shuffled rows.
        """
        if not self.shuffles:
            return False
        steps = () if self._frame is None else self._frame.expr.walk()
        if (sort := next((step for step in steps if type(step).__name__ in _SORTS), None)) is None:
            if not self._appends:
                return in_any_plan
        elif _has_ties(sort):
            return True
        ways = (self._appends, self._appends[::-1]) if self._appends else ()
        return len({compute(*map(delayed(_digest), self._appending(way))) for way in ways}) > 1

    def warn_of_loose_order(self) -> None:
        if self.has_loose_order(in_any_plan=False):
            warn(f"{_LOOSE_ORDER}, so the predictions cannot be matched to them by position. {PERSIST}")

    def is_divided_like(self, other: "Partitions") -> bool:
        """Whether as many rows leave each shuffle in each partition. A sort's edges are drawn anew for each plan."""
        return self.shuffles == other.shuffles and (not self.shuffles or self._shuffled_rows == other._shuffled_rows)

    @cached_property
    def _shuffled_rows(self) -> set[tuple[int, ...]]:
        template = self._template
        outputs = [Delayed(key, template.dask, layer=template.__dask_layers__()[0]) for key in self._shuffled]  # type: ignore[no-untyped-call]
        counted = zip(self._shuffled, compute(*map(delayed(len), outputs)), strict=True)
        return {tuple(rows for _, rows in shuffle) for _, shuffle in groupby(counted, lambda item: item[0][0])}

    def cut_like(self, other: "Partitions", name: str) -> list[Any]:
        """The same rows, in partitions as long as the other's."""
        if len(self) == len(other) and (self._known == other._known or None in (self._known, other._known)):
            return self.tasks
        own, wanted = (np.cumsum([0, *each.lengths()]).tolist() for each in (self, other))
        if own[-1] != wanted[-1]:
            raise InputError(f"{name} has {own[-1]:,} rows, but the data have {wanted[-1]:,}.")
        pieces = []
        for start, stop in pairwise(wanted):
            first = min(int(np.searchsorted(own, start, "right")), len(self)) - 1
            end = max(int(np.searchsorted(own, stop)), first + 1)
            pieces.append(delayed(_stretch)(start - own[first], stop - own[first], *self.tasks[first:end]))
        return pieces

    def _appending(self, appends: list[Any]) -> list[Any]:
        """The tasks, with each of these appends waiting for the one before it in the same shuffle."""
        if not appends:
            return self._tasks
        graph = dict(self._graph)
        graph.update({key: (_after, before, graph[key]) for before, key in pairwise(appends) if before[0] == key[0]})
        layer = f"in-turn-{tokenize(appends, self._tasks[0].key)}"
        layered = HighLevelGraph.from_collections(layer, graph)
        return [Delayed(task.key, layered, layer=layer) for task in self._tasks]  # type: ignore[no-untyped-call]


def paired(collections: Mapping[str, Any], in_memory: Sequence[str]) -> dict[str, Partitions]:
    """By the names that errors use. `in_memory` names the values that are not lazy, and go with the same rows."""
    frames = {name: each for name, each in collections.items() if hasattr(each, "divisions")}
    if frames:
        import dask.dataframe as dd

        # As the inputs of one step they share what they stem from, which reads the columns that any of them uses.
        step: Any = dd.map_partitions
        joint = step(_after, *frames.values(), meta=(None, object), align_dataframes=False, clear_divisions=True)
        plans = joint.simplify().expr.dependencies()
        frames = {name: type(frame)(plan) for (name, frame), plan in zip(frames.items(), plans, strict=True)}
    inputs = {name: Partitions(each, fused=False) for name, each in {**collections, **frames}.items()}
    _check_pairing(inputs, in_memory)
    return inputs


def _check_pairing(inputs: Mapping[str, Partitions], in_memory: Sequence[str]) -> None:
    """Raise unless the inputs come in one order, which is also that of the values named `in_memory`."""
    (first, reference), *others = inputs.items()
    unlike = [name for name, each in others if each.shuffles != reference.shuffles]
    # An array was planned when it was taken from its DataFrame, and has no index to check its rows by.
    with_arrays = [(name, each) for name, each in others if reference.is_array or each.is_array]
    if planned_apart := [name for name, each in with_arrays if not each.is_divided_like(reference)]:
        raise InputError(
            f"Dask shuffles the rows of {first} and of {planned_apart[0]} in different ways, so they cannot be "
            f"paired by position. Pass them as columns of one DataFrame, without .values. Or: {PERSIST}"
        )
    for name, each in inputs.items() if unlike or in_memory else ():
        if each.has_loose_order(in_any_plan=True):
            partner = in_memory[0] if in_memory else first if name != first else unlike[0]
            raise InputError(f"The rows of {name} cannot be paired with those of {partner}. {_LOOSE_ORDER}. {PERSIST}")


def computed_together(collections: Mapping[str, Any], in_memory: Sequence[str]) -> dict[str, Any]:
    """The `paired` collections, as pandas or NumPy objects."""
    inputs = paired(collections, in_memory)
    whole = compute(*(delayed(_stretch)(None, None, *each.tasks) for each in inputs.values()))
    return dict(zip(inputs, whole, strict=True))


def _after(*results: Any) -> Any:
    return results[-1]


def _divisions_up_to(keys: list[Any], graph: Any) -> set[int]:
    if not keys:
        return set()
    needed, _ = cull(dict(graph), keys)  # type: ignore[no-untyped-call]
    return set(Counter(key[0] for key in needed if isinstance(key, tuple) and len(key) == 2).values())


def _has_ties(sort: Any) -> bool:
    """Tied rows land in one partition, in an order that depends on what else does."""
    from dask.dataframe import DataFrame

    keys = sort.by if type(sort).__name__ == "SortValues" else None
    frame = DataFrame(sort)  # type: ignore[no-untyped-call]
    parts = (frame.index if keys is None else frame[keys]).to_delayed()
    return any(compute(*(part.duplicated().any() for part in parts)))


def _digest(partition: Any) -> str:
    if is_from("pandas", partition):
        import pandas as pd

        partition = pd.util.hash_pandas_object(partition, index=False).to_numpy()
    return tokenize(partition)


def _stretch(start: int | None, stop: int | None, *partitions: Any) -> Any:
    if is_from("pandas", partitions[0]):
        import pandas as pd

        return pd.concat(partitions).iloc[start:stop]
    join = np.ma.concatenate if np.ma.isMaskedArray(partitions[0]) else np.concatenate
    return join([each.toarray() if hasattr(each, "toarray") else each for each in partitions])[start:stop]
