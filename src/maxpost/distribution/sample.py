"""The user's observations, checked and copied, before any law is chosen."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, isfinite
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.distribution.sums import weighted_sum
from maxpost.errors import InputError
from maxpost.estimate.fingerprint import fingerprint


class Censored:
    """Values that are known only to lie in (lower, upper].

    Equal ends mean an exact value. An infinite or missing end is open: `Censored(5, inf)` is "more than 5",
    and `Censored(-inf, 2)` is "at most 2". Each argument has shape `(n,)`, or is one number for every row.
    """

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        ends = column(lower, "lower"), column(upper, "upper")
        if np.ndim(lower) and np.ndim(upper) and len(ends[0]) != len(ends[1]):
            raise InputError(
                f"lower has {len(ends[0]):,} values and upper has {len(ends[1]):,}. They must match."
            )
        self._lower, self._upper = np.broadcast_arrays(np.fmax(ends[0], -inf), np.fmin(ends[1], inf))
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
        ages, ended = column(times, "times"), column(observed, "observed")
        if len(ages) != len(ended):
            raise InputError(
                f"times has {len(ages):,} values and observed has {len(ended):,}. They must match."
            )
        _refuse(~np.isfinite(ages), ages, "times must be finite numbers", "Leave such rows out.")
        remedy = "Pass a comparison, such as status == 2."
        _refuse((ended != 0) & (ended != 1), ended, "observed must be 0 or 1", remedy)
        return cls(ages, np.where(ended == 1, ages, inf))

    @property
    def lower(self) -> Array:
        """The lower ends, −inf where open."""
        return self._lower

    @property
    def upper(self) -> Array:
        """The upper ends, inf where open."""
        return self._upper

    def __len__(self) -> int:
        return len(self._lower)

    def __repr__(self) -> str:
        return (
            f"<Censored: {len(self):,} rows, {np.count_nonzero(self._lower == self._upper):,} of them exact>"
        )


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

    def counts(self) -> dict[str, float]:
        """How many observations there are of each kind."""
        if not self.censored:
            return {"exact": self.n}
        from_below, from_above = self.lower > -inf, self.upper < inf
        kinds = {
            "exact": self.lower == self.upper,
            "right-censored": from_below & ~from_above,
            "left-censored": ~from_below & from_above,
            "interval-censored": from_below & from_above & (self.lower < self.upper),
            "with both ends open": ~from_below & ~from_above,
        }
        weights = self.weights
        return {
            kind: float(np.count_nonzero(rows) if weights is None else weights[rows].sum())
            for kind, rows in kinds.items()
            if rows.any()
        }

    def fingerprint(self, discrete: bool) -> tuple[float, ...]:
        exact = self.lower == self.upper
        weights = np.ones(len(exact)) if self.weights is None else self.weights
        sums = fingerprint(self.lower[exact], weights[exact], discrete)
        if self.censored:
            sums += fingerprint(
                np.column_stack([self.lower[~exact], self.upper[~exact]]), weights[~exact], True
            )
        return tuple(sums.tolist())

    def describe(self, wrong: BoolArray) -> str:
        """The first of some rows, and how many others there are."""
        first, others = int(wrong.argmax()), int(np.count_nonzero(wrong)) - 1
        lower, upper = self.lower[first], self.upper[first]
        value = f"{lower:.15g}" if not lower < upper else f"({lower:.15g}, {upper:.15g}]"
        row = first if self.rows is None else self.rows[first]
        return f"row {row} is {value}" + (
            f" (with {others:,} more such row{'s' * (others > 1)})" if others else ""
        )


def read_sample(x: ArrayLike | Censored, weights: ArrayLike | None, truncation: object) -> Sample:
    """Callers silence NumPy's warnings."""
    if isinstance(x, Censored):
        lower, upper = x.lower, x.upper
    else:
        lower = upper = column(x, "x")
    if not len(lower):
        raise InputError("x is empty. A law needs at least one value to be fitted to.")
    counts = None if weights is None else _weights(weights, len(lower))
    floor, ceiling = _truncation(truncation, len(lower))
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
    advice = ""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biuf" or (array.dtype.kind == "O" and not _has_text(array)):
            numbers = array.astype(float)
            if np.ma.isMaskedArray(values):
                numbers[np.ma.getmaskarray(values)] = np.nan
            if numbers.ndim < 2 or numbers.shape[1:] == (1,):
                return numbers.reshape(-1)
            advice = (
                f" Its shape is {numbers.shape}; for two columns of limits, use mp.Censored(lower, upper)."
            )
        elif array.dtype.kind in "mM":
            advice = " Turn times into numbers first, as in durations / np.timedelta64(1, 'D')."
        elif array.dtype.kind in "OSUT":
            advice = " It holds text."
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be one column of real numbers; got a {type(values).__name__}.{advice}")


def _has_text(array: Any) -> bool:
    return any(issubclass(kind, str | bytes) for kind in set(map(type, array.flat)))


def _refuse(wrong: BoolArray, values: Array, rule: str, remedy: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(f"{rule}, but row {row} is {values[row]:.15g}. {remedy}")


def _weights(weights: ArrayLike, size: int) -> Array:
    counts = column(weights, "weights")
    if np.ndim(weights) == 0:
        counts = np.full(size, counts[0])
    if len(counts) != size:
        raise InputError(f"x has {size:,} values and weights has {len(counts):,}. They must match.")
    if not (counts.min() >= 0 and 0 < counts.sum() < inf):
        rule = "weights must be finite and at least 0"
        _refuse(~((counts >= 0) & (counts < inf)), counts, rule, "A weight says how many times a row counts.")
        raise InputError(f"The weights add up to {counts.sum():g}. Their sum must be finite and above 0.")
    return counts


def _truncation(truncation: Any, size: int) -> tuple[Any, Any]:
    if truncation is None:
        return np.float64(-inf), np.float64(inf)
    if not (
        isinstance(truncation, tuple | list | np.ndarray) and np.iterable(truncation) and len(truncation) == 2
    ):
        raise InputError(
            "truncation must be a pair (lower, upper), such as (10, None). "
            "Each end is a number, None if it is open, or a column with an entry for each row."
        )
    bounds = []
    for given, close, open_end in zip(truncation, (np.fmax, np.fmin), (-inf, inf), strict=True):
        bound = close(column(given, "Each end of truncation"), open_end)
        if np.ndim(given) and len(bound) != size:
            raise InputError(
                f"x has {size:,} values and an end of truncation has {len(bound):,}. They must match."
            )
        bounds.append(bound[0] if bound.min() == bound.max() else bound)
    return bounds[0], bounds[1]
