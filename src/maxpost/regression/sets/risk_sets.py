"""Cox's partial likelihood. It is Poisson's with the baseline hazard profiled out, term by term of Efron's rule."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.blocks import row_blocks
from maxpost.designs.block import Block
from maxpost.designs.parts import Coded, Dense
from maxpost.regression.sets.interface import Local, Sets
from maxpost.regression.sets.spans import LEAST_SHARE, Risks, Segments, Spans
from maxpost.regression.sets.ties import ties_of
from maxpost.regression.sets.times import Timeline

# The first cuts leave this much room for the predictors, so that an ordinary fit needs no others.
_ROOM = 100
_CELLS_AT_ONCE = 2**20


class RiskSets(Sets):
    """The loss has *terms*: first one for each event time, and then the further ones of the ties.

    Attributes:
        totals: The events' weight at each time.
        counts: How many events each term stands for.
    """

    def __init__(self, line: Timeline, events: Array, weights: Array | None) -> None:
        self.line, self.events, self.weights = line, events, weights
        count, is_used = len(line.times), line.end > line.begin
        begin, end = (line.begin, line.end) if is_used.all() else (line.begin * is_used, line.end * is_used)
        self.own_times = Coded(end * (events > 0), count)
        self.totals = self.own_times.rmatvec(self.weighted(events))
        self.ties = ties = ties_of(self.totals)
        self.further_times = ties.times[ties.tie]
        self.counts = np.concatenate([self.totals - np.bincount(self.further_times, ties.counts, count), ties.counts])
        numbers = np.zeros(count + 1, np.intp)
        numbers[ties.times + 1] = np.arange(1, len(ties.times) + 1)
        # A time begins a component if no row that is at risk then was so at the time before.
        carried = (np.bincount(begin + is_used, minlength=count + 1) - np.bincount(end, minlength=count + 1)).cumsum()
        linked, tied = Segments(carried[:count] == 0), numbers.take(self.own_times.codes)
        self._spans = spans = Spans(len(events), None, begin, end, linked, tied, ties.times)
        self.components = spans.segments
        if spans.entries is not None and (first := spans.risks(0 * events, weights, _ROOM * LEAST_SHARE)):
            self._spans = first.spans

    def at(self, eta: Array) -> "Hazards":
        risks = self._spans.risks(eta, self.weights) or self._spans.risks(eta * np.nan, self.weights)
        assert risks is not None
        return Hazards(self, risks, eta)

    def by_time(self, values: Array) -> Array:
        """The sum over each time's events of values of the terms."""
        count = len(self.totals)
        sums = values[..., :count] * self.counts[:count]
        if len(self.ties.times):
            sums[..., self.ties.times] += self.by_tie(values[..., count:])
        return sums

    def by_tie(self, values: Array) -> Array:
        """Likewise, of the further terms alone."""
        return Coded(self.ties.tie + 1, len(self.ties.times), self.ties.counts).rmatvec(values)

    def neighbours(self) -> tuple[IntArray, IntArray]:
        """Without late entry, all the others follow."""
        begin, end, events = self.line.begin, self.line.end, np.flatnonzero(self.own_times.codes)
        chosen = np.empty(len(self.totals) + 1, np.intp)
        chosen[end[events]] = events
        used, later = np.flatnonzero(end > begin), events[(end - begin)[events] > 1]
        return np.r_[chosen[end[used]], chosen[end[later] - 1], events], np.r_[used, later, chosen[end[events]]]

    def weakest_rivals(self, change: Array) -> IntArray:
        """A range's minimum is that of two overlapping stretches whose length is a power of 2."""
        order, begin, end = np.argsort(change), self.line.begin, self.line.end
        least, rivals = np.full(len(self.totals) + 1, len(order)), np.arange(len(order))
        np.minimum.at(least, self.own_times.codes[order], rivals)
        least, levels = least[1:], np.frexp(np.maximum(end - begin, 0))[1] - 1
        for level in range(levels.max() + 1):
            rows, length = np.flatnonzero(levels == level), 2**level
            rivals[rows] = order[np.minimum(least[begin[rows]], least[end[rows] - length])]
            least = np.minimum(least[:-length], least[length:])
        return rivals


@dataclass(frozen=True, eq=False)
class Hazards(Local):
    """`emphasis` multiplies each time's part of the derivatives, as a test of proportional hazards needs."""

    sets: RiskSets
    risks: Risks
    eta: Array
    emphasis: Array | None = None

    @cached_property
    def loss(self) -> Array:  # type: ignore[override]
        sets = self.sets
        logs = sets.by_time(np.log(self._sums)) / sets.totals + self.risks.scales
        return sets.own_times.matvec(logs) - sets.events * self.eta

    @cached_property
    def diagonal(self) -> Array:
        """Each row's expected number of events."""
        return self.integrals(np.ones(len(self._sums)))

    @cached_property
    def slope(self) -> Array:
        sets = self.sets
        return self.diagonal - (sets.events if self.emphasis is None else sets.own_times.matvec(self.emphasis))

    def emphasised(self, by_time: Array) -> Self:
        return replace(self, emphasis=by_time)

    def means(self, values: Array) -> Array:
        """Of the rows' values in each term, weighted by their risks."""
        return self._by_term(*self._sums_of(values)) / self._sums

    def integrals(self, values: Array) -> Array:
        """Of the terms' values over each row's hazard."""
        sets, rates = self.sets, values / self._sums
        by_time, spared = sets.by_time(rates), sets.by_tie(rates[..., len(sets.totals) :] * sets.ties.gone)
        if self.emphasis is not None:
            by_time, spared = by_time * self.emphasis, spared * self.emphasis[sets.ties.times]
        return self.risks.spans.spread(self.risks.own, by_time, -spared)

    def product(self, changes: Array) -> Array:
        return self.diagonal * changes - self.integrals(self.means(changes))

    def trace_slope(self, changes: Array) -> Array:
        means, squares = self.means(changes), _summed_products(changes, changes)
        of_terms = self.integrals(2 * _summed_products(means, means) - self.means(squares))
        return self.diagonal * squares - 2 * _summed_products(changes, self.integrals(means)) + of_terms

    def scores(self, changes: Array) -> Array:
        """Minus Lin and Wei's (1989) score residuals."""
        sets, means = self.sets, self.means(changes)
        at_events = sets.by_time(means) * (1 if self.emphasis is None else self.emphasis) / sets.totals
        return self.slope * changes - self.integrals(means) + sets.own_times.matvec(at_events)

    def shares(self, changes: Array) -> Array:
        means = self.means(changes)
        return np.asarray((self.diagonal * changes - 2 * self.integrals(means)) * changes + self.integrals(means**2))

    def roots(self, block: Block) -> tuple[Array, Array]:
        """Two arrays R such that the columns' information is their Gram matrix under `diagonal`, less each RRᵀ.

        The means of a tie's terms lie on a line, so two columns stand for all of them.
        """
        (squares, gone, rest), ties = self._moments, self.sets.ties.times
        if self.emphasis is not None:
            squares, rest = squares * self.emphasis, rest * self.emphasis[ties]
        at_risk, of_events = self._column_sums(block)
        at_risk[:, ties] -= gone * of_events
        at_risk *= np.sqrt(squares)
        return at_risk, of_events * np.sqrt(rest)

    def baseline_steps(self) -> tuple[Array, Array]:
        """The logarithm of each time's step in the cumulative hazard at η = 0, and that logarithm's variance."""
        steps = self.sets.by_time(1 / self._sums)
        return np.log(steps) - self.risks.scales, self._moments[0] / steps**2

    def drawn_hazards(self, generator: np.random.Generator) -> tuple[Array, Array]:
        """Each row's cumulative hazard before its last event time and after it, under a baseline drawn from its law
        given the order of the events. An event that is not tied comes at the end of its step.
        """
        sets, spans = self.sets, self.risks.spans
        steps = sets.by_time(1 / self._sums) * generator.gamma(sets.totals) / sets.totals
        after = spans.spread(self.risks.own, steps, np.zeros(len(sets.ties.times)))
        tied = np.zeros(len(steps))
        tied[sets.ties.times] = steps[sets.ties.times]
        own = np.exp(self.eta - sets.own_times.matvec(self.risks.scales)) * sets.own_times.matvec(tied)
        return after - np.where(sets.events > 0, own, 0), after

    def step_means(self, block: Block) -> Array:
        """How the first of those falls with each column's coefficient."""
        (squares, gone, _), (at_risk, of_events) = self._moments, self._column_sums(block)
        at_risk[:, self.sets.ties.times] -= gone * of_events
        return at_risk * (squares / self.sets.by_time(1 / self._sums))

    @cached_property
    def _sums(self) -> Array:
        return self._by_term(self.risks.at_risk, self.risks.of_events)

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        """With the terms weighted by their inverse squared sums: each time's total, and the mean and the sum of
        squared deviations of each tie's `gone`.
        """
        sets, weights = self.sets, 1 / np.square(self._sums)
        totals, further = sets.by_time(weights), weights[len(sets.totals) :] * sets.ties.gone
        first, second = sets.by_tie(further), sets.by_tie(further * sets.ties.gone)
        mean = first / totals[sets.ties.times]
        return totals, mean, np.maximum(second - mean * first, 0)

    def _sums_of(self, values: Array) -> tuple[Array, Array]:
        spans, weights = self.risks.spans, self.risks.weighted
        own = spans.of_rows(values)
        return spans.sums(lambda marks: replace(marks, values=weights).rmatvec(own))

    def _column_sums(self, block: Block) -> tuple[Array, Array]:
        if self.risks.spans.rows is None:
            return self.risks.spans.sums(lambda marks: block.cross(marks, self.risks.weighted))
        at_risk, of_events = (np.empty((block.n_columns, len(each))) for each in self.risks[3:5])
        for places, values in columns_of(block):
            at_risk[places], of_events[places] = self._sums_of(values)
        return at_risk, of_events

    def _by_term(self, at_risk: Array, of_events: Array) -> Array:
        ties = self.sets.ties
        if not len(ties.tie):
            return at_risk
        further = at_risk.take(self.sets.further_times, axis=-1) - ties.gone * of_events.take(ties.tie, axis=-1)
        return np.concatenate([at_risk, further], axis=-1)


def _summed_products(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("kn,kn->n", left, right))


def columns_of(block: Block) -> Iterator[tuple[IntArray, Array]]:
    """The places and values of a few columns at a time, with the rows last."""
    for places, part in block.pieces:
        own = np.arange(block.n_columns)[places]
        for some in stacks(len(own), block.n_rows):
            if isinstance(part, Dense):  # whose `select` would copy them
                chosen = Dense(part.values[:, some], None if part.centre is None else part.centre[some])
                yield own[some], chosen.to_dense().T
            else:
                yield own[some], part.select(np.arange(len(own))[some]).to_dense().T


def stacks(count: int, n_rows: int) -> list[slice]:
    """Which of so many changes of the predictors to hold at a time."""
    return row_blocks(count, max(_CELLS_AT_ONCE // n_rows, 1))
