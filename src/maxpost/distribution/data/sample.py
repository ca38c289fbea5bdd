"""The user's observations, checked and copied, before any law is chosen."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, isfinite
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import (
    Array,
    BoolArray,
    IntArray,
    check_same_order,
    checked_weights,
    real_numbers,
    refuse_first,
    row_labels,
)
from maxpost.distribution.data.sums import weighted_sum
from maxpost.errors import InputError, warn
from maxpost.estimate.fingerprint import censored_fingerprint
from maxpost.laws.censored import count_kinds, named_counts
from maxpost.tables.containers import computed


class Censored:
    """Values that are known only to lie in (lower, upper].

    Equal ends mean an exact value. An infinite or missing end is open: `Censored(5, inf)` is "more than 5",
    and `Censored(-inf, 2)` is "at most 2". Each argument has shape `(n,)`, or is one number for every row.
    A slice, a mask or an array of row numbers in brackets chooses rows.
    """

    # It can be indexed, but is no sequence of numbers.
    __iter__ = None

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        lower, upper = computed({"lower": lower, "upper": upper}).values()
        ends = _paired(lower, upper, ("lower", "upper"))
        self._lower, self._upper = np.fmax(ends[0], -inf), np.fmin(ends[1], inf)
        self._index = row_labels(lower) if row_labels(upper) is None else row_labels(upper)
        if (empty := (self._lower > self._upper) | (self._lower == inf) | (self._upper == -inf)).any():
            row = int(empty.argmax())
            raise InputError(
                f"No value lies above {self._lower[row]:.15g} and up to {self._upper[row]:.15g}, "
                f"as row {row} says. Write Censored(lower, upper), with -inf for an open lower end "
                "and inf for an open upper one."
            )
        self._lower.flags.writeable = self._upper.flags.writeable = False

    @classmethod
    def right(cls, times: ArrayLike, observed: ArrayLike) -> Self:
        """Lifetimes that ended at `times` where `observed` is 1 or True, and outlasted them where it is 0."""
        times, observed = computed({"times": times, "observed": observed}).values()
        ages, ended = _paired(times, observed, ("times", "observed"))
        refuse_first(ages, ~np.isfinite(ages), "times", "A time must be finite. Leave such rows out.")
        remedy = "It must be 0 or 1. Pass a comparison, such as status == 2."
        refuse_first(ended, (ended != 0) & (ended != 1), "observed", remedy)
        return cls(times, np.where(ended == 1, ages, inf))

    @property
    def lower(self) -> Array:
        """The lower ends, −inf where open."""
        return self._lower

    @property
    def upper(self) -> Array:
        """The upper ends, inf where open."""
        return self._upper

    @property
    def shape(self) -> tuple[int, ...]:
        """(rows,), by which scikit-learn knows to split it as it does an array."""
        return self._lower.shape

    def __len__(self) -> int:
        return len(self._lower)

    def __getitem__(self, rows: Any) -> Self:
        places = np.atleast_1d(np.arange(len(self))[rows])
        chosen = type(self)(self._lower[places], self._upper[places])
        chosen._index = None if self._index is None else self._index[places]
        return chosen

    def __repr__(self) -> str:
        return f"<Censored: {len(self):,} rows, {np.count_nonzero(self._lower == self._upper):,} of them exact>"


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows of positive weight. Where none is censored, `upper` is `lower` itself.

    A row could be seen only from `floor` to `ceiling`, which are numbers or have an entry for each row.
    `rows` holds the user's row numbers, if some rows were left out.
    """

    lower: Array
    upper: Array
    weights: Array | None
    floor: Array
    ceiling: Array
    rows: IntArray | None

    @cached_property
    def n(self) -> float:
        return float(len(self.lower) if self.weights is None else self.weights.sum())

    @cached_property
    def total(self) -> float:
        """The weighted sum of a sample without censoring."""
        return weighted_sum(self.lower, self.weights)

    @property
    def censored(self) -> bool:
        return self.upper is not self.lower

    @cached_property
    def truncated(self) -> bool:
        return bool(self.floor.ndim or self.ceiling.ndim or self.floor > -inf or self.ceiling < inf)

    def warn_if_zeros_seem_meant(self) -> None:
        """For counts. The ends belong to the range, so `truncation=(0, None)` cuts nothing."""
        from_zero = not (self.floor.ndim or self.ceiling.ndim) and self.floor == 0 and self.ceiling == inf
        if from_zero and self.upper.min() >= 1:
            warn("truncation=(0, None) allows the count 0. If zeros could not be seen, pass truncation=(1, None).")

    def counts(self) -> dict[str, float]:
        """How many observations there are of each kind."""
        if not self.censored:
            return {"exact": self.n}
        return named_counts(count_kinds(self.lower, self.upper, self.weights))

    def fingerprint(self, discrete: bool) -> tuple[float, ...]:
        return tuple(censored_fingerprint(self.lower, self.upper, self.weights, discrete).tolist())

    def describe(self, wrong: BoolArray) -> str:
        """The first of some rows, and how many others there are."""
        first, others = int(wrong.argmax()), int(np.count_nonzero(wrong)) - 1
        lower, upper = self.lower[first], self.upper[first]
        value = f"{lower:.15g}" if not lower < upper else f"({lower:.15g}, {upper:.15g}]"
        row = first if self.rows is None else self.rows[first]
        return f"row {row} is {value}" + (f" (with {others:,} more such row{'s' * (others > 1)})" if others else "")


def read_sample(x: ArrayLike | Censored, weights: ArrayLike | None, truncation: object) -> Sample:
    """Callers silence NumPy's warnings."""
    least, greatest = _ends(truncation)
    given = {"x": x, "weights": weights, "the lower truncation": least, "the upper truncation": greatest}
    x, weights, least, greatest = computed(given).values()
    if isinstance(x, Censored):
        lower, upper, index = x.lower, x.upper, x._index
    else:
        lower = upper = column(x, "x")
        index = row_labels(x)
    if not len(lower):
        raise InputError("x is empty. A law needs at least one value to be fitted to.")
    check_same_order(index, row_labels(weights), "x and weights")
    counts = None if weights is None else checked_weights(weights, len(lower)).astype(float)
    floor, ceiling = _truncation((least, greatest), len(lower), index)
    rows = None
    if counts is not None and not counts.all():
        rows = np.flatnonzero(counts)
        lower, upper, counts = lower[rows], upper[rows], counts[rows]
        floor, ceiling = (bound[rows] if bound.ndim else bound for bound in (floor, ceiling))
    if not isinstance(x, Censored) or (lower == upper).all():
        upper = lower
    sample = Sample(lower, upper, counts, floor, ceiling, rows)
    if not (sample.censored or isfinite(sample.total)):
        if (wrong := ~np.isfinite(lower)).any():
            raise InputError(
                f"x must hold finite numbers, but {sample.describe(wrong)}. Leave missing values out, as "
                "x.dropna() does, and pass a value that is known only to exceed a limit with mp.Censored."
            )
        raise InputError("The sum of x is too large for a floating-point number. Use larger units.")
    return sample


def column(values: Any, name: str) -> Array:
    """A float64 copy, so that what is computed later sees the data as they were at the fit."""
    numbers = np.array(np.nan if values is None else real_numbers(values, name), float)
    if numbers.ndim > 1 and numbers.shape[1:] != (1,):
        raise InputError(
            f"{name} must be one column, but its shape is {numbers.shape}. For two columns of limits, use "
            "mp.Censored(lower, upper)."
        )
    return numbers.reshape(-1)


def _paired(first: Any, second: Any, names: tuple[str, str]) -> tuple[Array, Array]:
    """Two columns of one length; either may be one number for every row."""
    check_same_order(row_labels(first), row_labels(second), " and ".join(names))
    one, other = column(first, names[0]), column(second, names[1])
    if np.ndim(first) and np.ndim(second) and len(one) != len(other):
        raise InputError(f"{names[0]} has {len(one):,} values and {names[1]} has {len(other):,}. They must match.")
    one, other = np.broadcast_arrays(one, other)
    return one, other


def _ends(truncation: Any) -> tuple[Any, Any]:
    if truncation is None:
        return None, None
    if not (isinstance(truncation, tuple | list | np.ndarray) and np.iterable(truncation) and len(truncation) == 2):
        raise InputError(
            "truncation must be a pair (lower, upper), such as (10, None). "
            "Each end is a number, None if it is open, or a column with an entry for each row."
        )
    return truncation[0], truncation[1]


def _truncation(truncation: tuple[Any, Any], size: int, index: Any) -> tuple[Any, Any]:
    if truncation[0] is None and truncation[1] is None:
        return np.float64(-inf), np.float64(inf)
    bounds = []
    for given, close, open_end in zip(truncation, (np.fmax, np.fmin), (-inf, inf), strict=True):
        check_same_order(index, row_labels(given), "x and an end of truncation")
        bound = close(column(given, "Each end of truncation"), open_end)
        if np.ndim(given) and len(bound) != size:
            raise InputError(f"x has {size:,} values and an end of truncation has {len(bound):,}. They must match.")
        bounds.append(bound[0] if bound.min() == bound.max() else bound)
    return bounds[0], bounds[1]
