"""A sample as one law sees it: groups of rows, each of which adds one kind of term to the log-likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Literal, Self

import numpy as np

from maxpost.arrays import Array, BoolArray
from maxpost.distribution.data.sample import Sample
from maxpost.distribution.data.sums import weighted_sum
from maxpost.errors import InputError, NoEstimateError
from maxpost.laws import Beta, Exponential, Gamma, GeneralisedPareto, LogNormal, Pareto, Weibull
from maxpost.laws.base import LawKind

Kind = Literal["exact", "above", "below", "between"]

THINNED_ROWS = 2000


@dataclass(eq=False)
class Group:
    """`values` has shape (k,), or (2, k) for the ends of intervals. A truncation's `sign` is −1."""

    kind: Kind
    values: Array
    weights: Array | None
    sign: int = 1

    def __len__(self) -> int:
        return int(self.values.shape[-1])

    @cached_property
    def n(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    @cached_property
    def mean(self) -> float:
        return weighted_sum(self.values, self.weights) / self.n

    @cached_property
    def least(self) -> float:
        return float(self.values.min())

    @cached_property
    def greatest(self) -> float:
        return float(self.values.max())

    @cached_property
    def widths(self) -> Array:
        """Of intervals with two ends. Whoever transforms the ends sets them, to keep their digits."""
        widths: Array = self.values[1] - self.values[0]
        return widths

    @cached_property
    def narrowness(self) -> float:
        """The sum of 1 / width, over intervals with two ends."""
        return weighted_sum(1 / self.widths, self.weights) if self.kind == "between" else 0

    def transformed(self, function: Callable[[Array], Array], logarithmic: bool) -> "Group":
        """The group after a shift of its values, or of their logarithms."""
        group = Group(self.kind, function(self.values), self.weights, self.sign)
        if self.kind == "between":
            group.widths = np.log1p(self.widths / self.values[0]) if logarithmic else self.widths
        return group

    def thinned(self) -> "Group":
        """Evenly spaced rows that stand for all of them."""
        if len(self) < 2 * THINNED_ROWS:
            return self
        # Steps of the golden ratio cannot fall in with a period of the rows.
        size = max(THINNED_ROWS, len(self) // 64)
        shares = np.arange(size) * 0.6180339887498949
        shares -= np.floor(shares)
        if self.weights is None:
            rows = (shares * len(self)).astype(np.intp)
        else:
            reached = np.cumsum(self.weights)
            rows = reached.searchsorted(shares * reached[-1])
        return Group(self.kind, self.values[..., rows], np.full(size, self.n / size), self.sign)

    def quantiles(self, levels: list[float]) -> list[float]:
        """Of a group in rising order. Where a level falls between two values, their middle."""
        reached = np.arange(1.0, len(self) + 1) if self.weights is None else np.cumsum(self.weights)
        wanted = np.array(levels) * reached[-1]
        first, last = (reached.searchsorted(wanted * (1 + margin)) for margin in (-1e-13, 1e-13))
        found: list[float] = ((self.values[first] + self.values[last]) / 2).tolist()
        return found

    def merged(self) -> "Group":
        """Each distinct row once, in rising order."""
        keys = self.values[0] + 1j * self.values[1] if self.kind == "between" else self.values
        if self.weights is None:
            distinct, counts = np.unique(keys, return_counts=True)
        else:
            distinct, places = np.unique(keys, return_inverse=True)
            counts = np.bincount(places, self.weights)
        values = np.array([distinct.real, distinct.imag]) if self.kind == "between" else distinct
        return Group(self.kind, values, counts.astype(float), self.sign)


@dataclass(frozen=True, eq=False)
class Observations:
    """No group is empty. An interval that covers all that could be seen says nothing, and is in none."""

    exact: Group | None
    intervals: tuple[Group, ...]
    n: float

    @property
    def groups(self) -> tuple[Group, ...]:
        return self.intervals if self.exact is None else (self.exact, *self.intervals)

    @property
    def truncated(self) -> bool:
        return any(group.sign < 0 for group in self.intervals)

    def changed(self, change: Callable[[Group], Group]) -> Self:
        exact = None if self.exact is None else change(self.exact)
        return type(self)(exact, tuple(map(change, self.intervals)), self.n)

    def rough(self) -> Group:
        """A small group of exact values that resembles the data well enough for a start."""
        groups = [group.thinned() for group in self.groups if group.sign > 0]
        if len(groups) == 1 and groups[0].kind == "exact":
            return groups[0]
        values = [group.values.mean(axis=0) if group.kind == "between" else group.values for group in groups]
        weights = [np.ones(len(group)) if group.weights is None else group.weights for group in groups]
        return Group("exact", np.concatenate(values), np.concatenate(weights))


def observe(sample: Sample, law: LawKind) -> Observations:
    """Sort the rows into groups. Raises if the law could not have given one of them."""
    lower, upper, weights = sample.lower, sample.upper, sample.weights
    floor, ceiling = _window(sample, law)
    exact: Group | None
    if sample.censored:
        is_exact = lower == upper
        exact = _group("exact", lower, weights, is_exact)
    else:
        is_exact, exact = np.asarray(True), Group("exact", lower, weights)
        exact.mean = sample.total / sample.n
    if exact is not None:
        _check_exact(sample, law, exact, is_exact)
    if not (sample.censored or sample.truncated):
        return Observations(exact, (), sample.n)
    if law.discrete:
        lower, upper = np.floor(lower), np.floor(upper)
    intervals, telling = [], is_exact
    if sample.censored:
        _check_limits(sample, law, ((lower > -inf) & (lower < floor), (upper < inf) & (upper > ceiling)))
        lower, upper = np.maximum(lower, floor), np.minimum(upper, ceiling)
        if (empty := ~is_exact & (lower >= upper)).any():
            raise InputError(
                f"The {law.name} law{' with this truncation' * sample.truncated} has no value where "
                f"{sample.describe(empty)}. An interval excludes its lower end, unless the ends are equal."
            )
        counted = ~is_exact & ((lower > floor) | (upper < ceiling))
        intervals, telling = _intervals(law, lower, upper, weights, counted, 1), is_exact | counted
        if not telling.any():
            raise NoEstimateError(
                "No estimate exists: every interval covers all that could be seen, so it says nothing.", law.domains
            )
    if floor.ndim or ceiling.ndim:
        floor, ceiling, telling = np.broadcast_arrays(floor, ceiling, telling)
        intervals += _intervals(law, floor, ceiling, weights, telling, -1)
    elif sample.truncated:
        n = sum(group.n for group in intervals) + (0 if exact is None else exact.n)
        intervals += _intervals(law, floor[None], ceiling[None], np.array([n]), np.array([True]), -1)
    return Observations(exact, tuple(intervals), sample.n)


def off_level_edges(sample: Sample, law: LawKind, fixed: Array) -> Sample:
    """A shape that is fixed at 1 makes the density level at its edge, so a value there can move just inside."""
    if law not in (Gamma, Weibull, Beta) or 1 not in fixed:
        return sample
    exact, values = sample.lower == sample.upper, sample.lower
    if not len(inside := values[(values > 0) & (values < law.support[1])]):
        return sample
    if fixed[0] == 1:
        values = np.where(exact & (values == 0), 1e-20 * inside.min(), values)
    if fixed[1] == 1 and law is Beta:
        values = np.where(exact & (values == 1), np.nextafter(1, 0), values)
    return replace(sample, lower=values, upper=np.where(exact, values, sample.upper) if sample.censored else values)


def open_floor(law: LawKind) -> float:
    """The lower end of an interval that just includes the whole support."""
    return law.support[0] - law.discrete


def _window(sample: Sample, law: LawKind) -> tuple[Array, Array]:
    """Truncation, which includes both its ends, as an interval (floor, ceiling] within the support."""
    floor, ceiling = sample.floor, sample.ceiling
    if not sample.truncated:
        return np.float64(open_floor(law)), np.float64(law.support[1])  # type: ignore[return-value]
    if law.discrete:
        floor, ceiling = np.ceil(floor) - 1, np.floor(ceiling)
    floor, ceiling = np.maximum(floor, open_floor(law)), np.minimum(ceiling, law.support[1])
    if (empty := floor >= ceiling).any():
        where = f" where {sample.describe(empty)}" if empty.ndim else ""
        raise InputError(
            f"The truncation leaves the {law.name} law no room{where}. Write truncation=(lower, upper), with "
            "lower below upper. A unit that left at the age at which it entered says nothing: leave it out."
        )
    return floor, ceiling


def _group(kind: Kind, values: Array, weights: Array | None, kept: BoolArray, sign: int = 1) -> Group | None:
    if not len(rows := np.flatnonzero(kept)):
        return None
    return Group(kind, values.take(rows, axis=-1), None if weights is None else weights.take(rows), sign)


def _intervals(
    law: LawKind, lower: Array, upper: Array, weights: Array | None, kept: BoolArray, sign: int
) -> list[Group]:
    from_below, from_above = kept & (lower > open_floor(law)), kept & (upper < law.support[1])
    both = from_below & from_above
    groups = [
        _group("above", lower, weights, from_below & ~both, sign),
        _group("below", upper, weights, from_above & ~both, sign),
        _group("between", np.array([lower, upper]), weights, both, sign) if both.any() else None,
    ]
    return [group for group in groups if group is not None]


def _check_limits(sample: Sample, law: LawKind, outside: tuple[BoolArray, BoolArray]) -> None:
    """A row's only limit is a value that was seen, as an age is. One end of a bin may well overhang the support."""
    if (wrong := (outside[0] & (sample.upper == inf)) | (outside[1] & (sample.lower == -inf))).any():
        raise InputError(
            f"A censoring limit must be a value that the {law.name} law{' with this truncation' * sample.truncated} "
            f"can give, but {sample.describe(wrong)}. Correct such rows, or leave them out: they say nothing."
        )


def _check_exact(sample: Sample, law: LawKind, exact: Group, is_exact: BoolArray) -> None:
    values, (least, greatest) = sample.lower, law.support
    if sample.truncated and (outside := is_exact & ((values < sample.floor) | (values > sample.ceiling))).any():
        raise InputError(
            f"No value can lie outside the truncation, but {sample.describe(outside)}. "
            "Widen it, or leave such rows out."
        )
    if least == -inf:
        return
    below, above = exact.least < least, greatest < inf and exact.greatest > greatest
    if below or above or (law.discrete and not (exact.values == np.floor(exact.values)).all()):
        wrong = is_exact & ((values < least) | (values > greatest) | (law.discrete & (values % 1 != 0)))
        allowed = "whole numbers" if law.discrete else "numbers"
        span = f"from {least:g} " + ("up" if greatest == inf else f"to {greatest:g}")
        raise InputError(
            f"The {law.name} law is for {allowed} {span}, but {sample.describe(wrong)}. "
            "Choose another law: mp.rank_distributions lists those that suit the data."
        )
    if law.discrete or law is Exponential or law.name == GeneralisedPareto.name:
        return
    if exact.least == least or (greatest < inf and exact.greatest == greatest):
        edge = sample.describe(is_exact & ((values == least) | (values == greatest)))
        effect = "its density is 0" if law in (LogNormal, Pareto) else "its density is infinite for every shape below 1"
        what = "zeros" if greatest == inf else "zeros or ones"
        raise NoEstimateError(
            f"No estimate exists: the {law.name} law cannot take exact {what}, where {effect}, and {edge}. "
            "If these stand for values too close to tell apart, pass them as intervals, such as "
            "mp.Censored(0, limit)." + " The exponential law allows zeros." * (greatest == inf),
            list(law.domains)[: 1 if greatest == inf else 2],
        )
