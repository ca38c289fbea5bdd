"""What smooths learn from the rows, in three passes: the ranges, the distinct values, and sums between the knots."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product, starmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from maxpost.arrays import Array
from maxpost.blocks import row_blocks
from maxpost.designs.groups import MaybeSums
from maxpost.designs.sources import Blocks, Least
from maxpost.errors import InputError
from maxpost.formula.evaluation import States, numbers
from maxpost.formula.smooths.calls import SmoothCall
from maxpost.formula.smooths.knots import Distinct, knots_among, stiffness
from maxpost.formula.smooths.splines import CACHED_ROWS, Axis, Grid, Spline
from maxpost.formula.smooths.terms import COMPILED_ROWS, LINE, WAVES, Smooth
from maxpost.tables.chunks import Chunk
from maxpost.threads import map_threads

Reader: TypeAlias = Callable[[Any], tuple[list[list[Array]], Array | None]]
"""From a block to the positions on each margin of each smooth, and the rows' weights."""
Omitted: TypeAlias = tuple[frozenset[tuple[int, ...]], ...]

FEWEST_VALUES = 10
"""`s(.)` takes a column with fewer as it stands."""

# The first knots of a curve and of a surface's margin, for up to so many rows. What the data can resolve grows with
# their seventh root or so, and the knots with it up to twice these.
_FIRST_KNOTS, _USUAL_ROWS = (20, 8), 4000
# Many curves start with fewer knots, to keep within about the first number of coefficients. They keep the usual
# least unless that gives more than the second.
_FIRST_COEFFICIENTS, _USUAL_LEAST, _FEWEST_FIRST_KNOTS = (200, 1000), 6, 4
# Values that differ by less than this share of themselves may as well be one.
_ROUNDING = 1e-5
# In interquartile ranges of the distinct values.
_LONGEST_GAP = 10
# That of a normal column.
_ORDINARY_SKEW = 10.0


class Plan(NamedTuple):
    """A smooth before its knots are chosen. `omitted` and `candidates` are as in `Smooth`; `weight` is the rows'."""

    call: SmoothCall
    axes: tuple[Axis, ...]
    candidates: tuple[Array, ...]
    omitted: Omitted = ()
    weight: float = 0.0

    @property
    def n_values(self) -> list[int]:
        return [len(own) - axis.is_cyclic for axis, own in zip(self.axes, self.candidates, strict=True)]


def plans_for(calls: Sequence[SmoothCall], chunks: Blocks[Chunk], states: States) -> list[Plan]:
    weight, *ends = chunks.total(partial(_ends, calls, states))[0].sums
    axes = []
    for call, own in zip(calls, ends, strict=True):
        lows, highs = own.value[0], -own.value[1]
        for operand, low, high in zip(call.operands, lows, highs, strict=True):
            if low == high and not call.is_optional:
                raise InputError(f"In {call.name}, {operand.name} is {low:g} in every row. Leave that term out.")
        ranges = zip(lows.tolist(), np.where(lows < highs, highs, np.inf).tolist(), call.periods, strict=True)
        axes.append(tuple(Axis(*period, True) if period else Axis(low, high) for low, high, period in ranges))
    found = chunks.total(partial(_distinct, axes, chunk_reader(calls, axes, states)))[0].sums
    candidates = (tuple(map(_candidates, *pair)) for pair in zip(axes, found, strict=True))
    plans = [Plan(*each, weight=weight) for each in zip(calls, axes, candidates, strict=True)]
    for plan in plans:
        if min(plan.n_values) < 2 and not plan.call.is_optional:
            raise InputError(f"In {plan.call.name}, all the rows lie at one place in the period. Check the period.")
    _refuse_far_values([plan for plan in plans if not plan.call.is_optional], chunks, states)
    return plans


def for_bounded_response(plan: Plan) -> Plan:
    """For a response that can lie on a bound, as a class or a count of 0 does.

    Across a vast gap a curve is free, so it would fit such a row ever better, and the strength would hang on rounding.
    In a thin tail it would do much the same.
    """
    axes, candidates = [axis._replace(ordinary_skew=_ORDINARY_SKEW) for axis in plan.axes], list(plan.candidates)
    for at, (axis, own) in enumerate(zip(axes, plan.candidates, strict=True)):
        gaps, quarter = own[1:] - own[:-1], (len(own) - 1) // 4
        longest = _LONGEST_GAP * (own[-1 - quarter] - own[quarter])
        if not axis.is_cyclic and len(far := np.flatnonzero(gaps > longest)):
            reached = np.append(0, np.minimum(gaps, longest).cumsum())
            candidates[at], ends = reached / reached[-1], np.unique([0, *far, *far + 1, len(gaps)])
            axes[at] = axis._replace(breaks=(axis.values(own[ends]), candidates[at][ends]))
    return plan._replace(axes=tuple(axes), candidates=tuple(candidates))


def chunk_reader(calls: Sequence[SmoothCall], axes: Sequence[Sequence[Axis]], states: States) -> Reader:
    return partial(_positions, calls, axes, states)


def first_sizes(plans: Sequence[Plan], classes: int) -> list[tuple[int, ...]]:
    """Even numbers, since a middle knot could not treat x and −x alike."""
    growth = np.clip((plans[0].weight / _USUAL_ROWS) ** (1 / 7), 1, 2)
    count = classes * sum(len(plan.omitted) for plan in plans)
    least = _USUAL_LEAST if _USUAL_LEAST * count <= _FIRST_COEFFICIENTS[1] else _FEWEST_FIRST_KNOTS
    sizes = []
    for plan in plans:
        usual = min(_FIRST_KNOTS[len(plan.axes) - 1], _FIRST_COEFFICIENTS[0] / count) * growth ** (1 / len(plan.axes))
        sizes.append(tuple(own or 2 * round(max(usual, least) / 2) for own in plan.call.sizes))
    return sizes


def learn_smooths(
    plans: Sequence[Plan], sizes: Sequence[Sequence[int]], blocks: Blocks[Any], read: Reader
) -> list[Smooth]:
    grids = [list(map(_grid, plan.axes, plan.candidates, own)) for plan, own in zip(plans, sizes, strict=True)]
    smooths = []
    for plan, own, sums in zip(plans, grids, blocks.total(partial(_moments, grids, read))[0].sums, strict=True):
        moments = [sums] if len(own) == 1 else [sums[:, :, :, 0].sum(axis=2), sums[:, 0].sum(axis=0)]
        margins = tuple(map(_spline, own, moments, plan.candidates))
        if len(own) == 1:
            totals = sums.ravel() @ margins[0].table.reshape(sums.size, -1)
        else:
            totals = np.tensordot(np.tensordot(margins[0].table, sums, ((0, 1), (0, 1))), margins[1].table)
        smooths.append(Smooth(plan.call, margins, totals / totals.flat[0], plan.omitted, plan.candidates))
    return smooths


def omitted_kinds(plan: Plan, n_levels: int | None, spanned: set[frozenset[tuple[str, int]]]) -> Omitted:
    """What a smooth leaves to the terms before it, whose products of variables are `spanned`. It adds its own.

    `n_levels` is that of a category in `by`. The mean of those levels' lines is the line without `by`.
    """
    call, first, others = plan.call, set(), set()
    by = frozenset([] if call.by is None else [(call.by.name, LINE)])
    for kinds in product(*((0, WAVES) if axis.is_cyclic else (0, LINE, WAVES) for axis in plan.axes)):
        alone = frozenset((each.name, kind) for each, kind in zip(call.operands, kinds, strict=True) if kind)
        if (not alone and (n_levels or not by)) or alone | by in spanned:
            others.add(kinds)
        elif n_levels and WAVES not in kinds and alone in spanned:
            first.add(kinds)
        spanned.add(alone | by)
        if n_levels and WAVES not in kinds:
            spanned.add(alone)
    return frozenset(first | others), *[frozenset(others)] * ((n_levels or 1) - 1)


def _values(calls: Sequence[SmoothCall], states: States, chunk: Chunk) -> list[list[Array]]:
    return [[numbers(each.expression, chunk, states, call.name) for each in call.operands] for call in calls]


def _ends(calls: Sequence[SmoothCall], states: States, chunk: Chunk) -> tuple[MaybeSums]:
    if not chunk.n_rows:
        return (MaybeSums(),)
    ends = (Least(np.array([(x.min(), -x.max()) for x in own]).T) for own in _values(calls, states, chunk))
    return (MaybeSums((chunk.n_rows if chunk.weights is None else chunk.weights.sum(), *ends)),)


def _refuse_far_values(plans: Sequence[Plan], chunks: Blocks[Chunk], states: States) -> None:
    """A code such as 1e20 for a missing value would leave all the others on one knot, and the curve a line."""
    doubtful = []
    for plan in plans:
        for operand, axis, own in zip(plan.call.operands, plan.axes, plan.candidates, strict=True):
            if not axis.is_cyclic and len(own) < FEWEST_VALUES:
                doubtful.append((plan.call._replace(operands=(operand,)), axis, (own[1:] + own[:-1]) / 2))
    ends = chunks.total(partial(_cluster_ends, doubtful, states)) if doubtful else ()
    for (call, axis, _), least in zip(doubtful, ends, strict=True):
        lows, highs = least.value[0], -least.value[1]
        if (highs - lows > _ROUNDING * np.maximum(-lows, highs)).any():
            raise InputError(
                f"In {call.name}, {call.operands[0].name} reaches {max(axis.low, axis.high, key=abs):.6g}, so far from "
                "its other values that a curve cannot tell those apart. If that is a code for a missing value, make "
                "it NaN. Else smooth the logarithm or the rank."
            )


def _cluster_ends(
    doubtful: Sequence[tuple[SmoothCall, Axis, Array]], states: States, chunk: Chunk
) -> tuple[Least, ...]:
    found = []
    for call, axis, edges in doubtful:
        ends = np.full((2, len(edges) + 1), np.inf)
        if chunk.n_rows:
            [[x]] = _values([call], states, chunk)
            clusters = edges.searchsorted(axis.positions(x))
            np.minimum.at(ends[0], clusters, x)
            np.minimum.at(ends[1], clusters, -x)
        found.append(Least(ends))
    return tuple(found)


def _positions(
    calls: Sequence[SmoothCall], axes: Sequence[Sequence[Axis]], states: States, chunk: Chunk
) -> tuple[list[list[Array]], Array | None]:
    values = _values(calls, states, chunk) if chunk.n_rows else []
    return [list(map(Axis.positions, *pair)) for pair in zip(axes, values, strict=False)], chunk.weights


def _distinct(axes: Sequence[Sequence[Axis]], read: Reader, block: Any) -> tuple[MaybeSums]:
    def of_smooth(margins: Sequence[Axis], positions: list[Array]) -> tuple[Distinct, ...]:
        return tuple(Distinct.of(own, axis.is_cyclic) for axis, own in zip(margins, positions, strict=True))

    return _for_each(of_smooth, axes, read(block)[0])


def _candidates(axis: Axis, distinct: Distinct) -> Array:
    positions = distinct.positions()
    return np.append(positions, positions[0] + 1) if axis.is_cyclic else np.append(positions[:-1], 1.0)


def _grid(axis: Axis, candidates: Array, size: int) -> Grid:
    return Grid(axis, knots_among(candidates, size + axis.is_cyclic))


def _spline(grid: Grid, moments: Array, candidates: Array) -> Spline:
    weights = np.ones(grid.size) if grid.axis.is_cyclic else stiffness(candidates, grid.knots, grid.axis.ordinary_skew)
    return Spline.on(grid, moments, weights)


def _moments(grids: Sequence[Sequence[Grid]], read: Reader, block: Any) -> tuple[MaybeSums]:
    positions, weights = read(block)

    def of_smooth(margins: Sequence[Grid], own: list[Array]) -> Array:
        return reduce(np.add, (of_rows(margins, own, rows) for rows in row_blocks(len(own[0]), CACHED_ROWS)))

    def of_rows(margins: Sequence[Grid], own: list[Array], rows: slice) -> Array:
        """The weighted sums of the offsets' powers, with an axis of cells and one of powers for each margin."""
        located = [grid.locate(each[rows]) for grid, each in zip(margins, own, strict=True)]
        counts = [len(grid.knots) + 1 for grid in margins]
        cells = located[0][0] if len(margins) == 1 else located[0][0] * counts[1] + located[1][0]
        terms = [np.ones(len(cells)) if weights is None else weights[rows]]
        for _, offsets in located:
            terms = [power for term in terms for power in _times_powers(term, offsets)]
        sums: Array = np.array([np.bincount(cells, term, int(np.prod(counts))) for term in terms])
        return sums.T if len(margins) == 1 else sums.reshape(4, 4, *counts).transpose(2, 0, 3, 1)

    return _for_each(of_smooth, grids, positions)


def _times_powers(term: Array, offsets: Array) -> list[Array]:
    return [term, term := term * offsets, term := term * offsets, term * offsets]


def _for_each(function: Callable[[Any, Any], Any], smooths: Sequence[Any], positions: Any) -> tuple[MaybeSums]:
    if not positions or not len(positions[0][0]):
        return (MaybeSums(),)
    pairs = list(zip(smooths, positions, strict=True))
    if len(positions[0][0]) <= COMPILED_ROWS:  # too few to wake the threads for
        return (MaybeSums(tuple(starmap(function, pairs))),)
    return (MaybeSums(tuple(map_threads(lambda pair: function(*pair), pairs))),)
