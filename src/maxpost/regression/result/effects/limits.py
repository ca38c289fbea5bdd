"""The sizes past which a question is refused."""

from typing import NamedTuple

from maxpost.errors import InputError


class Limit(NamedTuple):
    most: int
    what: str
    remedy: str


# About 1 GB at the peak.
MOST_CELLS = Limit(
    30_000_000,
    "derivatives, one for each row of the table and each coefficient that it depends on",
    "Name fewer columns, or choose some of the levels, as in contrasts('g', at={'g': ['a', 'b']}).",
)
# About two minutes.
MOST_EVALUATIONS = Limit(
    3_000_000_000,
    "predictions, one for each row at each level",
    "Name fewer columns, or pass a sample of the rows as data=.",
)
MOST_SUBGROUPS = Limit(20_000, "subgroups", "Use a column with fewer distinct values in by=.")
# The pairs of 1,000 levels.
MOST_PAIRS = Limit(
    500_000, "contrasts", "Choose some of the levels, as in at={'g': ['a', 'b', 'c']}, or use effects()."
)
MOST_MEANS = Limit(5_000_000, "combinations of levels", "Use fewer columns in by=, or choose some levels with at=.")


def enforce(count: int, limit: Limit) -> None:
    if count > limit.most:
        raise InputError(f"This question needs over {limit.most:,} {limit.what}, which is the limit. {limit.remedy}")
