"""Whether observed values are labels or measurements, and their places for a search of neighbours."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from maxpost.arrays import IntArray
from maxpost.errors import InputError
from maxpost.information.inputs.encoding import as_array, encode_rows

# Fractions with no more values than this are a scale of grades, such as half stars, if the values repeat.
_MOST_GRADES, _FEWEST_MEASURED = 12, 6
# Whole numbers with no more values than this are codes. With more, each needs some rows.
_MOST_PLAIN_CODES, _FEWEST_ROWS, _ROWS_TO_A_CODE = 20, 30, 5


class Part(NamedTuple):
    """A variable, or one entry of a variable's tuples, in each cell of a tally.

    Attributes:
        codes: They follow the order of `values`.
        values: The distinct numbers or times in order; None for labels that have no order.
        kind: `labels` also covers times and booleans, which are measurements only on request.
    """

    name: str
    codes: IntArray
    size: int
    values: Any
    kind: Literal["fractions", "whole", "labels"]
    is_measured: bool = False


def checked_discrete(discrete: Any) -> bool | None:
    if discrete is not None and not isinstance(discrete, bool | np.bool_):
        raise InputError(
            f"discrete must be True for labels, False for measurements, or None to go by the values; got {discrete!r}."
        )
    return None if discrete is None else bool(discrete)


def are_surely_labels(values: Any) -> bool:
    """A quick test of a variable's distinct values, which spares most labels a closer look."""
    is_whole = isinstance(values, np.ndarray) and values.dtype.kind in "biu"
    return len(values) <= _MOST_PLAIN_CODES if is_whole else len(values) < _FEWEST_MEASURED


def have_fine_fractions(samples: Any) -> bool:
    """Whether any of an array of samples, with the observations along its last axis, could be taken as measurements."""
    if samples.dtype == object:
        return not all(isinstance(value, str | int) for value in samples.flat)
    if samples.dtype.kind != "f" or (np.floor(samples) == samples).all():
        return False
    return _is_fine(len(np.unique(samples)), samples.shape[-1])


def _is_fine(values: int, rows: float) -> bool:
    return values > _MOST_GRADES or (values >= _FEWEST_MEASURED and rows < 2 * values)


def parts_of(labels: Any, codes: IntArray, name: str) -> list[Part]:
    """The variable whose value in each cell is `labels[codes]`."""
    are_times = False
    if "string" not in str(getattr(labels, "type", "")):  # Arrow's text would be slow to convert, and to no end
        labels = as_array(labels)
    if isinstance(labels, np.ndarray) and labels.dtype == object:
        types = set(map(type, labels))
        if types == {tuple} and len(set(map(len, labels))) == 1 and labels[0]:
            entries = (encode_rows(list(entry), slice(0, len(labels)), name) for entry in zip(*labels, strict=True))
            return [part for places, own in entries for part in parts_of(own, places[codes], name)]
        if all(issubclass(each, Real | Decimal) for each in types):
            labels = labels.astype(float) if types - {int} else np.array(labels.tolist())
        are_times = len(types) == 1 and issubclass(types.pop(), date | timedelta)
    if not isinstance(labels, np.ndarray) or not (are_times or labels.dtype.kind in "biufmM"):
        return [Part(name, codes, len(labels), None, "labels")]
    values, places = np.unique(labels, return_inverse=True)
    part = Part(name, places[codes], len(values), values, "labels")
    if values.dtype.kind not in "iuf":
        return [part]
    is_whole = values.dtype.kind != "f" or (np.floor(values) == values).all()
    return [part._replace(kind="whole" if is_whole else "fractions")]


def classified(
    parts: Sequence[Part], discrete: bool | None, rows: float, *, prefers_labels: bool = False
) -> list[Part]:
    """With those marked that are measurements, where the rows are too few for plain counting.

    A call that `prefers_labels`, as by naming a method for counts, keeps as labels any fractions that repeat well.
    """

    def is_measured(part: Part) -> bool:
        if discrete is not None:
            return not discrete and part.values is not None
        if prefers_labels and rows >= _ROWS_TO_A_CODE * part.size:
            return False
        return part.kind == "fractions" and _is_fine(part.size, rows)

    return [part._replace(is_measured=is_measured(part)) for part in parts]


def are_plain_codes(part: Part) -> bool:
    return part.kind != "fractions" and part.size <= _MOST_PLAIN_CODES


def refuse_ambiguous(parts: Sequence[Part], rows: float, is_biased: Callable[[], bool] | None) -> None:
    """Raise for whole numbers too varied to count. `is_biased` judges the plug-in figure, if that is to be used."""
    doubtful = [part for part in parts if part.kind == "whole" and not (part.is_measured or are_plain_codes(part))]
    if not doubtful or rows < _FEWEST_ROWS:
        return
    part = max(doubtful, key=lambda part: part.size)
    if rows >= _ROWS_TO_A_CODE * part.size and not (is_biased and is_biased()):
        return
    raise InputError(
        f"{part.name} has {part.size:,} distinct whole numbers, with so few observations of each that counting "
        "them would measure mostly chance. If they are measurements, such as ages or prices, pass discrete=False. "
        'If they are codes, pass discrete=True, and a method= that corrects for chance, such as "shrinkage".'
    )


def joint_codes(parts: Sequence[Part], cells: int) -> IntArray:
    """A number from 0 for each distinct combination of these parts."""
    codes: IntArray = parts[0].codes if parts else np.zeros(cells, np.intp)
    for part in parts[1:]:
        codes = np.unique(codes.astype(np.int64) * part.size + part.codes, return_inverse=True)[1]
    return codes


def totals_by(codes: IntArray, counts: IntArray) -> IntArray:
    return np.bincount(codes, counts).astype(np.int64)


def placed(parts: Sequence[Part], counts: IntArray) -> tuple[IntArray, IntArray]:
    """Each cell's point, shape (cells, measurements), and its group: the cells with the same labels.

    A coordinate is twice the mean rank of its value, so no monotone change of units moves a neighbour. Groups
    lie further apart along the first coordinate than any two points of one group.
    """
    groups = joint_codes([part for part in parts if not part.is_measured], len(counts))
    measured = [part for part in parts if part.is_measured]
    points = np.zeros((len(counts), max(len(measured), 1)), np.int64)
    for column, part in enumerate(measured):
        ties = totals_by(part.codes, counts)
        points[:, column] = (2 * ties.cumsum() - ties)[part.codes]
    points[:, 0] += 4 * int(counts.sum()) * groups.astype(np.int64)
    return points, groups
