"""Sums over the rows at risk at each event time, and over the times at which each row is at risk.

Both are running sums along the times. They lose digits where rows that entered late outweigh the earlier ones, and
range where the risks differ by more than a float holds. So the times are cut into segments, each with its own scale
and running sum, until neither happens. A row that is at risk in several segments has a span in each.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg.lapack import dtbtrs

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.parts import Coded

LEAST_SHARE = 1e-5
"""A risk set under this share of all that its running sum has held would keep fewer than eleven digits."""
# One under this share of its segment's largest risk might underflow when it is squared.
_LEAST_RISK = 1e-100
# A risk whose logarithm lies this far below another's in the same sets adds nothing to any of their sums.
_NEGLIGIBLE_LOG = 200.0
# Only a wild trial step of a line search needs more spans than these, for each row and besides.
_MOST_SPANS_A_ROW, _MOST_SPANS = 30, 2_000_000


@dataclass(frozen=True, eq=False)
class Segments:
    """Of a sequence. `starts` marks the first place of each."""

    starts: BoolArray

    @cached_property
    def codes(self) -> IntArray:
        """From 1."""
        return self.starts.cumsum()

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.starts))

    def running(self, values: Array, *, backwards: bool = False) -> Array:
        """Sums along the last axis that start afresh in each segment. It may write to `values`."""
        if self.count == len(self.starts) or not values.size:  # LAPACK would write past an empty array
            return values
        if self.count == 1:
            ordered = values[..., ::-1] if backwards else values
            np.cumsum(ordered, axis=-1, out=ordered)
            return values
        columns = np.atleast_2d(values).T
        solved: Array = dtbtrs(self._bands, columns, trans="N" if backwards else "T", diag="U", overwrite_b=True)[0]
        return solved.T.reshape(values.shape)

    @cached_property
    def _bands(self) -> Array:
        """Such sums solve a bidiagonal system, whose matrix this is."""
        return np.array([np.where(self.starts, 0.0, -1.0), np.ones(len(self.starts))], order="F")


class Risks(NamedTuple):
    """exp(η) of each span, and the risk sets' weighted sums, all over exp of their segment's `scales`, by time."""

    spans: "Spans"
    own: Array
    weighted: Array
    at_risk: Array
    of_events: Array
    scales: Array


@dataclass(frozen=True, eq=False)
class Spans:
    """Each span is at risk at the event times from `begin` to before `end`. An empty one has both at 0.

    Attributes:
        rows: The row of each span; None while each row has one.
        tied: For a span that ends in a tied event, the number of that tie, from 1; else 0.
        ties: The time of each tie.
    """

    n_rows: int
    rows: IntArray | None
    begin: IntArray
    end: IntArray
    times: Segments
    tied: IntArray
    ties: IntArray

    @cached_property
    def segments(self) -> IntArray:
        """Of each span, and 0 for an empty one."""
        return np.concatenate([[0], self.times.codes]).take(self.end)

    @cached_property
    def entries(self) -> Coded | None:
        """Marks the time before each span, where that is in its segment; None if it never is."""
        if not self.begin.any():
            return None
        is_late = ~self.times.starts.take(self.begin)
        return Coded(self.begin * is_late, self._n_times) if is_late.any() else None

    def risks(self, eta: Array, weights: Array | None, least_share: float = LEAST_SHARE) -> Risks | None:
        """On spans that are cut as far as these predictors need; None if that would take too many."""
        spans: Spans | None = self
        while spans is not None:
            risks = spans._risks(eta, weights)
            is_lost = risks.at_risk < _LEAST_RISK * (1 if weights is None else weights.min())
            if spans.entries is not None:
                held = Coded(spans.end, self._n_times).rmatvec(risks.weighted)
                is_lost |= risks.at_risk < least_share * spans.times.running(held, backwards=True)
            if not is_lost.any():
                return risks
            spans = spans._cut(is_lost, eta)
        return None

    def sums(self, summed: Callable[[Coded], Array]) -> tuple[Array, Array]:
        """Over each risk set, and over the events of each tie, of what `summed` adds up for marked spans."""
        by_exit = summed(self._exits)
        changes, of_events = by_exit[..., : self._n_times], by_exit[..., self._n_times :]
        changes[..., self.ties] += of_events
        if self.entries is not None:
            changes -= summed(self.entries)
        return self.times.running(changes, backwards=True), of_events

    def spread(self, risks: Array, by_time: Array, by_tie: Array) -> Array:
        """The transpose of `sums`: for each row, its risk times the sum over its times, plus its own tie's value."""
        totals = self.times.running(by_time)
        own = self._exits.matvec(np.concatenate([totals, totals[..., self.ties] + by_tie], axis=-1))
        if self.entries is not None:
            own -= self.entries.matvec(totals)
        own *= risks
        return own if self.rows is None else Coded(self.rows + 1, self.n_rows).rmatvec(own)

    def of_rows(self, values: Array) -> Array:
        return values if self.rows is None else values.take(self.rows, axis=-1)

    def _risks(self, eta: Array, weights: Array | None) -> Risks:
        own = self.of_rows(eta).copy()
        own[self._empty] = -np.inf
        if self.times.count == 1:
            peaks = np.array([0, own.max()])
            own -= peaks[1]
        else:
            peaks = np.full(self.times.count + 1, -np.inf)
            np.maximum.at(peaks, self.segments, own)
            peaks[0] = 0
            own -= peaks.take(self.segments)
        np.exp(own, out=own)
        weighted = own if weights is None else own * self.of_rows(weights)
        sums = self.sums(lambda marks: marks.rmatvec(weighted))
        return Risks(self, own, weighted, *sums, peaks.take(self.times.codes))

    @property
    def _n_times(self) -> int:
        return len(self.times.starts)

    @cached_property
    def _empty(self) -> IntArray:
        return np.flatnonzero(self.end == 0)

    @cached_property
    def _exits(self) -> Coded:
        """Marks the last time of each span, or past the times its tie."""
        codes = np.maximum(self.end, (self.tied > 0) * self._n_times + self.tied) if len(self.ties) else self.end
        return Coded(codes, self._n_times + len(self.ties))

    def _cut(self, is_lost: BoolArray, eta: Array) -> Self | None:
        """With a new segment at each end of a run of lost times, and in its middle. A lone time is never lost."""
        edges, starts = np.flatnonzero(np.diff(is_lost, prepend=False, append=False)), self.times.starts.copy()
        bounds = np.union1d(edges, np.flatnonzero(starts & is_lost))
        middles = ((bounds[:-1] + bounds[1:]) // 2)[is_lost[bounds[:-1]]]
        starts[bounds[bounds < len(starts)]] = starts[middles] = True
        segment, bounds = starts.cumsum() - 1, np.append(np.flatnonzero(starts), len(starts))
        first = segment[self.begin]
        counts = np.where(self.end > 0, segment[self.end - 1] - first + 1, 0)
        if counts.sum() > _MOST_SPANS_A_ROW * self.n_rows + _MOST_SPANS or np.array_equal(starts, self.times.starts):
            return None
        parents, places = expanded(counts)
        own, rows = first[parents] + places, parents if self.rows is None else self.rows[parents]
        begin, end = np.maximum(self.begin[parents], bounds[own]), np.minimum(self.end[parents], bounds[own + 1])
        tied = self.tied[parents] * (end == self.end[parents])
        # Without this, predictors that order the events would give every row a span in every segment.
        floors, logs = np.full(len(bounds), -np.inf), eta[rows]
        np.maximum.at(floors, own, np.where(end - begin == np.diff(bounds)[own], logs, -np.inf))
        kept = np.flatnonzero(~(logs < floors[own] - _NEGLIGIBLE_LOG))
        return type(self)(self.n_rows, rows[kept], begin[kept], end[kept], Segments(starts), tied[kept], self.ties)


def expanded(counts: IntArray) -> tuple[IntArray, IntArray]:
    """For items that each have so many parts: each part's item, and its place in that."""
    items = np.repeat(np.arange(len(counts)), counts)
    return items, np.arange(len(items)) - (counts.cumsum() - counts)[items]
