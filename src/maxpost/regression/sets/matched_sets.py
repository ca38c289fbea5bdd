"""The exact conditional likelihood of matched sets with any number of cases.

Let the rows be independent cases, with each set's logits shifted so that it expects as many as it has. The chance of
that number is then large, and is a short Fourier sum of the characteristic function. Given the number, the rows are
a mixture over the nodes of that sum, in each of which they are independent with complex probabilities. So every
derivative is a cumulant of a mixture, and the work is at most 30 nodes a row, however large its set.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from maxpost.arrays import Array, IntArray
from maxpost.designs.parts import Coded
from maxpost.errors import InputError
from maxpost.regression.sets.interface import Local, Sets
from maxpost.regression.sets.times import Timeline

# A node or an alias that is left out adds under exp(−this) to a set's chance.
_NEGLIGIBLE_LOG = 40.0
# A set may expect this many cases more or fewer than it has. Bisection gets there from any float in so many steps.
_NEAR, _MOST_STEPS = 0.05, 200
MOST_CELLS = 5e7
"""Of rows times nodes. Each takes about 120 bytes."""
# The most nodes that any set needs.
_MOST_NODES = 30


class MatchedSets(Sets):
    """`components` number the sets that have both cases and controls. Weights are whole numbers."""

    def __init__(self, line: Timeline, events: Array, weights: Array | None) -> None:
        self.line, self.components, self.events, self.weights = line, line.end, events, weights
        self.marks = Coded(self.components, len(line.times), weights)
        self.cases, self.controls = self.marks.rmatvec(events), self.marks.rmatvec(1 - events)
        self.most_events = float(np.minimum(self.cases, self.controls).max())
        largest = float(np.maximum(self.cases, self.controls).max())
        if len(events) * (nodes := min(np.ceil(largest / 2) + 1, _MOST_NODES)) > MOST_CELLS:
            raise InputError(
                f"The exact likelihood of sets like these takes at most {MOST_CELLS / nodes:,.0f} rows, and there are "
                f"{len(events):,}. Merge equal rows by weights=. Sets of hundreds of rows need no conditioning: "
                "leave out strata=, and add its column to the formula as a category."
            )

    def at(self, eta: Array) -> "Chances":
        return Chances(self, self._shifted(eta))

    def of_rows(self, by_set: Array) -> Array:
        """0 for a row in no set."""
        return Coded(self.components, len(self.cases)).matvec(by_set)

    def weakest_rivals(self, change: Array) -> IntArray:
        order, rows = np.argsort(change), np.arange(len(change))
        least = np.full(len(self.cases) + 1, len(rows) - 1)
        np.minimum.at(least, (self.components * (self.events > 0))[order], rows)
        return np.where((self.components > 0) & (self.events == 0), order[least[self.components]], rows)

    def _shifted(self, eta: Array) -> Array:
        """By Newton's method within a bracket."""
        odds, ends = np.log(self.cases / self.controls), np.full((2, len(self.cases) + 1), -np.inf)
        for end, sign in zip(ends, (1, -1), strict=True):
            np.maximum.at(end, self.components, sign * eta)
        low, high = odds - ends[0, 1:], odds + ends[1, 1:]
        shift = odds - self.marks.rmatvec(eta) / (self.cases + self.controls)
        for step in range(_MOST_STEPS):
            chances = expit(logits := eta + self.of_rows(shift))
            excess = self.marks.rmatvec(chances) - self.cases
            if not (is_far := np.abs(excess) > _NEAR).any():
                return logits
            low, high = np.where(excess < 0, shift, low), np.where(excess > 0, shift, high)
            trial = shift - excess / self.marks.rmatvec(chances * (1 - chances))
            is_inside = (low < trial) & (trial < high) & (step % 3 < 2)
            shift = np.where(is_far, np.where(is_inside, trial, (low + high) / 2), shift)
        return eta * np.nan


class Chances(Local):
    """Arrays by node have the shape (nodes, rows) or (nodes, sets). Only the real part of a sum over them counts."""

    def __init__(self, sets: MatchedSets, logits: Array) -> None:
        self._sets, is_used = sets, sets.components > 0
        case, control = expit(logits), expit(-logits)
        angles, counts = _nodes(sets, np.nan_to_num(sets.marks.rmatvec(case * control)))
        turned = case * self._of_rows(np.exp(1j * angles), 1)
        factors = control + turned
        moduli, phases = sets.marks.rmatvec(np.log(np.abs(factors))), sets.marks.rmatvec(np.angle(factors))
        terms = counts * np.exp(moduli + 1j * (phases - angles * sets.cases))
        chance = terms.real.sum(axis=0)
        self._mixture, self._cases, self._controls = terms / chance, turned / factors, control / factors
        self._by_row = self._of_rows(self._mixture, 0)
        own = -log_expit(np.where(sets.events > 0, logits, -logits))
        self.loss = is_used * own + sets.of_rows(np.log(chance) / (sets.cases + sets.controls))
        self._chances = self._mixed(self._cases)
        self._misses = self._mixed(self._controls)

    @cached_property
    def slope(self) -> Array:
        return np.where(self._sets.events > 0, -self._misses, self._chances)

    @cached_property
    def diagonal(self) -> Array:
        return np.abs(self._chances * self._misses)

    def product(self, changes: Array) -> Array:
        stack = np.atleast_2d(changes)
        across = self._spread(self._departures(stack))
        return np.asarray(self._within * changes + across.reshape(changes.shape))

    def trace_slope(self, changes: Array) -> Array:
        variances, squares, total = self._cases * self._controls, np.square(changes).sum(axis=0), 0.0
        departures = self._departures(changes).reshape(len(changes), *self._mixture.shape)
        for change, departure in zip(changes, departures, strict=True):
            total += 2 * change * self._of_rows(departure, 0)
        spreads = variances * squares
        second = np.square(departures).sum(axis=0)
        second += self._sets.marks.rmatvec(spreads.real) + 1j * self._sets.marks.rmatvec(spreads.imag)
        within = (self._controls - self._cases) * spreads + variances * total
        return np.asarray(self._mixed(within) + self._spread(second.reshape(1, -1))[0])

    def scores(self, changes: Array) -> Array:
        """The changes are taken to be centred within the sets."""
        return self.slope * changes

    def shares(self, changes: Array) -> Array:
        return changes * self.product(changes)

    @cached_property
    def _within(self) -> Array:
        """Each row's mean variance at a node."""
        return self._mixed(self._cases * self._controls)

    @cached_property
    def _centred(self) -> Any:
        """Each row's probability at each node of its set, less its chance: a CSR array, rows by (node, set)."""
        from scipy.sparse import csr_array

        (nodes, count), components = self._mixture.shape, self._sets.components
        columns = np.maximum(components - 1, 0)[:, None] + count * np.arange(nodes)
        entries = ((self._cases - self._chances) * (components > 0)).T.ravel()
        starts = nodes * np.arange(len(components) + 1)
        return csr_array((entries, columns.ravel(), starts), shape=(len(components), nodes * count))

    def _departures(self, changes: Array) -> Any:
        """Of the sum of each change over the cases, at each node from its mean."""
        return self._sets.weighted(changes) @ self._centred

    def _spread(self, by_node: Any) -> Array:
        return np.asarray((self._centred @ (self._mixture.ravel() * by_node).T).T.real)

    def _of_rows(self, by_set: Any, outside: float) -> Any:
        return np.pad(by_set, ((0, 0), (1, 0)), constant_values=outside).take(self._sets.components, axis=1)

    def _mixed(self, values: Any) -> Array:
        return np.asarray((self._by_row * values).real.sum(axis=0))


def _nodes(sets: MatchedSets, variances: Array) -> tuple[Array, Array]:
    """The angles from 0 to π, and their weights.

    With a period of K nodes, the sum also counts the numbers of cases that are K away. Those do not exist, or
    Bernstein's inequality rules them out. An odd K keeps off π, where a row's factor can be 0. The characteristic
    function is at most exp(−variance · (1 − cos angle)), so a large set needs only the first nodes.
    """
    unlikely = _NEGLIGIBLE_LOG / 3 + np.sqrt(_NEGLIGIBLE_LOG**2 / 9 + 2 * _NEGLIGIBLE_LOG * variances)
    halves = np.ceil(np.minimum(np.maximum(sets.cases, sets.controls), unlikely) / 2)
    periods, widest = 2 * halves + 1, np.arccos(np.maximum(1 - _NEGLIGIBLE_LOG / variances, -1))
    last = np.minimum(halves, widest * periods / (2 * np.pi))
    numbers = np.arange(int(last.max()) + 1)[:, None]
    is_needed = numbers <= last
    return is_needed * 2 * np.pi * numbers / periods, is_needed * np.where(numbers > 0, 2, 1) / periods
