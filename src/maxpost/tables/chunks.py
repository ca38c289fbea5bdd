"""What is asked of a table, and what comes back: some of its rows, read and checked."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.designs.parts import Dense, Sparse
from maxpost.errors import InputError
from maxpost.tables.columns import Column, Labels, as_labels
from maxpost.tables.times import TimeType

CLUSTERS = ("cluster", "second cluster")
"""The roles of the ways in which rows are clustered."""
GROUPINGS = (*CLUSTERS, "strata")
"""The roles whose values only tell rows apart."""
NUMERIC = ("weights", "precision", "trials", "offset", "entry")
"""The roles that reach a fit as they were read."""
OF_RESPONSE = ("event", "upper", "entry", "strata")
"""The roles without which a response would mean something else."""
OPEN_ENDS = {"y": -np.inf, "upper": np.inf}
"""Where a response has an upper end, what a gap in each of the two stands for."""


class RowError(InputError):
    """A fault in one row. Whoever knows where the data came from may name that row better."""

    def __init__(self, before: str, row: int, after: str, partition: int | None = None) -> None:
        super().__init__(before, row, after, partition)
        self.row, self.partition = row, partition

    def naming(self, place: str) -> str:
        return f"{self.args[0]} in {place}{self.args[2]}"

    def __str__(self) -> str:
        partition = self.partition
        return self.naming(f"row {self.row}" + ("" if partition is None else f" of partition {partition}"))


class ChunkRequest(NamedTuple):
    """What to read from a table. A role is "y", or an argument of a fit that has a value for each row."""

    columns: tuple[str, ...]
    named: Mapping[str, str]
    """The column that plays each role, for the roles that were given by name."""
    computed: Mapping[str, Callable[["Chunk"], Column]]
    """The roles that were given as a function of columns, such as `log(exposure)`."""
    responses: Collection[str]
    """The columns that are a response as they stand."""
    categories: Collection[str]
    """Those that stand in `C()`."""
    computed_with: Collection[str]
    """Those that a function, arithmetic or a comparison takes."""
    computed_width: int
    """How many values will be computed for each row."""
    uses: Mapping[str, Collection[str]]
    """What a file's columns are for, as `FileTable.batches` takes it."""
    times: Mapping[str, TimeType | None] = {}
    """What each of a fitted model's columns held: None for anything but dates or durations."""
    in_order: bool = False
    """Whether the caller will match its results to the input's rows by position."""
    ends: Mapping[str, Collection[str]] = {}
    """For each of `OPEN_ENDS`, if the response has two, the columns that it comes from."""
    needed: Collection[str] = ()
    """Those of them in which a gap is no open end, since they also serve something else."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys((*self.columns, *self.named.values())))


@dataclass(eq=False, slots=True)
class Chunk:
    n_rows: int
    columns: dict[str, Column]
    roles: dict[str, Column]
    matrix: Dense | Sparse | None
    first: int
    """The place of the first input row, in the whole data or else in the partition."""
    partition: int | None
    kept: BoolArray | None = None
    dropped: int = 0
    blank: tuple[str, ...] = ()
    """The columns without any value."""
    labelled: dict[Any, Labels] = field(default_factory=dict)
    """Numbers that were already turned into labels."""

    @property
    def weights(self) -> Array | None:
        weights: Any = self.roles.get("weights")
        return weights  # type: ignore[no-any-return]

    def numeric_roles(self) -> dict[str, Any]:
        return {role: values for role, values in self.roles.items() if role in NUMERIC}

    def clusters(self, role: str) -> Labels:
        if role not in self.labelled:
            self.labelled[role] = as_labels(self.roles[role])
        return self.labelled[role]

    def only(self, chosen: BoolArray) -> "Chunk":
        """Those of the rows kept. A fault in one still names its place in the input."""
        rows, kept = np.flatnonzero(chosen), chosen
        if self.kept is not None:
            kept = self.kept.copy()
            kept[self.kept] = chosen
        columns, roles = ({name: column[rows] for name, column in own.items()} for own in (self.columns, self.roles))
        matrix = self.matrix and self.matrix.take(rows)
        return replace(self, n_rows=len(rows), columns=columns, roles=roles, matrix=matrix, kept=kept, labelled={})

    def fault(self, before: str, row: Any, after: str) -> RowError:
        """The error "`before` in row N`after`", for a row counted among those kept."""
        place = row if self.kept is None else np.flatnonzero(self.kept)[row]
        return RowError(before, self.first + int(place), after, self.partition)
