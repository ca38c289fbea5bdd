"""Whether observed values are labels or measurements, and their places for a search of neighbours."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.errors import InputError
from maxpost.information.encoding import as_array, encode_rows

# Fractions with no more values than this are a scale of grades, such as half stars, if the values repeat.
_MOST_GRADES, _FEWEST_MEASURED = 12, 6
# Whole numbers with no more values than this are codes. With more, each needs some rows.
_MOST_PLAIN_CODES, _FEWEST_ROWS, _ROWS_TO_A_CODE = 20, 30, 5
# A value with this many times the usual rows is one that the variable rests on, such as 0 for no sale.
_PILE = 20
# Values with more rows than this are well counted, even if the rows are copies.
_MOST_COPIES = 30
_PAST_HALF = 0.5001
# Chance would hardly keep so many ties from differing, or lift a correlation by so many standard errors.
_TELLING_TIES, _TELLING_SCORE = 10, 4.0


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


def classified(parts: Sequence[Part], discrete: bool | None, rows: float) -> list[Part]:
    """With those marked that are measurements, where the rows are too few for plain counting."""

    def is_measured(part: Part) -> bool:
        if discrete is not None:
            return not discrete and part.values is not None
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


def without_copies(variable: Sequence[Part], partner: Sequence[Part], counts: IntArray) -> IntArray:
    """The cells' counts, with each row once if the ties of a measurement are copies of whole rows.

    Rows that rounding has tied differ in their partner as often as neighbours do. Copies never differ, and
    would pass for a dependence.
    """
    for part in variable:
        if not part.is_measured or counts.max() == 1:
            continue
        rows, cells = totals_by(part.codes, counts), np.bincount(part.codes)
        tied = rows > 1
        if np.median(rows) >= _MOST_COPIES or np.count_nonzero(cells > 1) > np.count_nonzero(tied) / 100:
            continue
        others = joint_codes(partner, len(counts))
        alone = np.flatnonzero(cells[part.codes] == 1)
        alone = alone[part.codes[alone].argsort()]
        changes = np.count_nonzero(np.diff(others[alone])) / max(len(alone), 1)
        by_chance = 1 - np.sum((np.bincount(others) / len(others)) ** 2)
        if changes <= by_chance / 4 or changes * np.count_nonzero(tied) <= _TELLING_TIES:
            continue
        is_labelled = not any(each.is_measured for each in partner)
        if not _follow_density(counts[alone], others[alone] * is_labelled):
            is_pile = counts > _PILE * np.median(counts)
            return np.where(is_pile, np.rint(counts / counts[~is_pile].mean()), 1).astype(np.int64)
    return counts


def _follow_density(ties: IntArray, groups: IntArray) -> bool:
    """Whether the ties of neighbouring values in a group are alike, as those of rounding are."""
    order = groups.argsort(kind="stable")
    means = np.bincount(groups, np.log(ties)) / np.bincount(groups).clip(1)
    excess = (np.log(ties) - means[groups])[order].round(9)  # equal ties leave only rounding error
    products = excess[1:] * excess[:-1]
    return bool(products.sum() > _TELLING_SCORE * np.sqrt(products @ products))


def rounding_widths(values: Array, ties: IntArray) -> Array:
    """Of the interval that each tied value stands for, which the nearest other value reveals. 0 for the others."""
    gaps = np.pad(np.diff(values), 1, constant_values=np.inf)
    return np.where(ties > 1, np.minimum(gaps[:-1], gaps[1:]), 0)


@np.errstate(all="ignore")
def rounded_alike(part: Part, side: IntArray, counts: IntArray) -> Part:
    """A part of two samples, with the finer one rounded as the coarser is. Else the rounding would tell them apart."""
    if not part.is_measured or part.values.dtype.kind not in "iuf":
        return part
    ties = [np.bincount(part.codes, counts * (side == each), part.size) for each in (0, 1)]
    rates = [each @ (each - 1) / each.sum() ** 2 for each in ties]
    fine, coarse = ties if rates[0] < rates[1] else ties[::-1]
    is_alike = max(rates) < 2 * min(*rates, fine @ coarse / fine.sum() / coarse.sum())
    if is_alike or np.count_nonzero(coarse > 1) < _TELLING_TIES:
        return part
    marks, values = np.flatnonzero(coarse), part.values.astype(float)
    # A value half way between two goes to the lower, whatever the rounding error.
    nearest = np.searchsorted(values[marks][:-1] + np.diff(values[marks]) * _PAST_HALF, values)
    widths = rounding_widths(values[marks], coarse[marks].astype(np.int64))[nearest]
    is_covered = np.abs(values - values[marks][nearest]) < widths * _PAST_HALF
    if 3 * fine[is_covered & (coarse == 0)].sum() <= fine[is_covered].sum():
        return part
    return part._replace(codes=np.where(is_covered, marks[nearest], np.arange(part.size))[part.codes])


def piled_value(values: Any, counts: IntArray) -> Any:
    """A value with far more rows than rounding can explain, or None."""
    padded = np.pad(counts, 1, constant_values=1)
    is_pile = (counts > _PILE * np.maximum(padded[:-2], padded[2:])) | (len(counts) == 1)
    return values[is_pile.argmax()] if is_pile.any() else None
