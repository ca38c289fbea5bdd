"""What is learned of the rows before a fit: their totals, and a glimpse of their columns."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.block import TINY_CELLS
from maxpost.designs.design import Design
from maxpost.designs.parts import Coded, Dense
from maxpost.designs.rows import Rows
from maxpost.designs.sources import InMemory, Least, Source, light_total
from maxpost.estimate.fingerprint import censored_fingerprint, fingerprint
from maxpost.families import RowFamily
from maxpost.laws.censored import count_kinds
from maxpost.regression.model.batch import Responses

# A mean this many times some value of its column is a far row's doing. Taking it off would cost the value's digits.
_MOST_SWAMPED = 1e7
_FIRST_ROWS = 12


class Totals(NamedTuple):
    """Sums over the rows: their copies, trials and weights, and the weighted response and offset."""

    rows: int
    n: float
    outcomes: float
    weight: float
    y: Array
    offset: float
    offset_square: float
    strengthened: int
    """How many rows have trials or a precision."""
    fingerprint: Array | None
    censoring: Array | None = None
    """How many copies are of each of the `OBSERVATIONS`; None where no row could be censored."""

    @property
    def is_plain(self) -> bool:
        return not self.strengthened

    @property
    def mean(self) -> Array:
        return self.y / self.weight


class Glimpse(NamedTuple):
    """From a few rows.

    Attributes:
        skeleton: The design without its rows.
        row_bytes: What a row of the design takes.
        centre: The means of the dense columns; None without an intercept to take them up.
        spread: Their mean absolute deviations; None for a design so small that its blocks are copies anyway.
    """

    skeleton: Design
    row_bytes: float
    centre: Array | None = None
    spread: Array | None = None


def totals_of(source: Source, family: RowFamily, *, identify: bool = False) -> Totals:
    if isinstance(source, InMemory):  # without their columns, the rows make a few long blocks
        source = InMemory(replace(source.rows, design=Design(source.n_rows, (), False)))
    totals = partial(_block_totals, family, identify)
    return source.blocks().total(totals) if identify or family.has_classes else light_total(source, totals)


class LevelTotals(NamedTuple):
    """The weights and weighted responses of a category's rows without a column, and then of each column's."""

    span: slice
    weights: Array
    outcomes: Array


def level_totals_of(source: Source, family: RowFamily, skeleton: Design) -> list[LevelTotals]:
    parts = enumerate(skeleton.parts)
    if not (chosen := [number for number, part in parts if isinstance(part, Coded) and part.values is None]):
        return []
    sums = source.blocks().total(partial(_block_level_totals, family, chosen))
    return [LevelTotals(skeleton.spans[number], *each) for number, each in zip(chosen, sums, strict=True)]


def _block_level_totals(family: RowFamily, chosen: list[int], rows: Rows) -> tuple[tuple[Array, Array], ...]:
    responses = Responses.of(rows, family)
    parts: Any = responses.rows.design.parts
    levels = (Coded(parts[number].codes.astype(np.intp) + 1, parts[number].n_columns + 1) for number in chosen)
    values = responses.weighted(np.ones(responses.y.shape[-1])), responses.weighted(responses.y)
    return tuple((level.rmatvec(values[0]), level.rmatvec(values[1])) for level in levels)


def glimpse_of(source: Source, n_columns: int, *, absorbs_centre: bool = False) -> Glimpse:
    few = source.sampled(min(max(TINY_CELLS // max(n_columns, 1), 64), 1024))
    rows, sums, deviations, smallest, stored_bytes, (skeleton, *_) = few.blocks().total(
        partial(_glimpse, source.n_rows)
    )
    if not (skeleton.intercept or absorbs_centre) or not rows:
        return Glimpse(skeleton, stored_bytes / max(rows, 1))
    is_copied = source.n_rows * skeleton.n_columns <= TINY_CELLS
    centre = np.where(np.abs(sums) > _MOST_SWAMPED * rows * smallest.value, 0, sums / rows)
    return Glimpse(skeleton, stored_bytes / rows, centre, None if is_copied else deviations / rows)


def _block_totals(family: RowFamily, identify: bool, rows: Rows) -> Totals:
    responses = Responses.of(rows, family)
    n_rows, offset = responses.y.shape[-1], responses.rows.offset
    n = float(n_rows if responses.copies is None else responses.copies.sum())
    return Totals(
        rows=n_rows,
        n=n,
        outcomes=n if responses.trials is None else float(responses.count(responses.trials)),
        weight=n if responses.weight is None else float(responses.weight.sum()),
        y=family.total(responses.y, responses.weight),
        offset=0.0 if offset is None else float(responses.total(offset)),
        offset_square=0.0 if offset is None else float(responses.total(offset * offset)),
        strengthened=0 if responses.strength is None else n_rows,
        fingerprint=_fingerprint(family, responses) if identify else None,
        censoring=None if responses.rows.other_end is None else count_kinds(*_bounds(responses), responses.copies),
    )


def _bounds(responses: Responses) -> tuple[Array, Array]:
    y, other_end = np.asarray(responses.rows.y), np.asarray(responses.rows.other_end)
    return np.minimum(y, other_end), np.maximum(y, other_end)


def _fingerprint(family: RowFamily, responses: Responses) -> Array:
    rows, copies, discrete = responses.rows, responses.copies, family.is_discrete(responses.y)
    if rows.other_end is None:
        sums = fingerprint(np.asarray(rows.y), copies, discrete)
    else:
        sums = censored_fingerprint(*_bounds(responses), copies, bool(np.all(discrete)))
    if rows.entry is not None:  # a likelihood given late entry is that of other observations
        sums += fingerprint(rows.entry, (rows.entry > family.least) * (1 if copies is None else copies), False)
    return sums


def _glimpse(all_rows: int, rows: Rows) -> tuple[int, Array, Array, Least, float, list[Design]]:
    """The dense columns' sums, absolute deviations and first rows' least sizes but 0, and how the design is stored."""
    design = rows.design if rows.weights is None else rows.design.take(np.flatnonzero(rows.weights))
    sums, deviations = np.zeros((2, design.n_columns))
    smallest = np.full(design.n_columns, np.inf)
    for span, part in zip(design.spans, design.parts, strict=True):
        if isinstance(part, Dense) and design.n_rows:
            sums[span] = np.ones(design.n_rows) @ part.values
            first = np.abs(part.values[:_FIRST_ROWS], dtype=float)
            smallest[span] = np.where(first > 0, first, np.inf).min(axis=0)
            if all_rows * design.n_columns > TINY_CELLS:
                deviations[span] = np.abs(part.values - sums[span] / design.n_rows).sum(axis=0)
    return design.n_rows, sums, deviations, Least(smallest), design.n_rows * design.row_bytes, [design.take(slice(0))]
