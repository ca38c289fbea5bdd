"""A formula's factors and terms once the data have been seen: the columns' names, and their values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.parts import Coded, Sparse, StoredPart
from maxpost.designs.piecewise import Piecewise
from maxpost.errors import InputError, listed
from maxpost.formula import limits
from maxpost.formula.cells import Cells
from maxpost.formula.coding import Coding
from maxpost.formula.evaluation import States, labels, numbers
from maxpost.formula.expressions import Transformed, Variable, written
from maxpost.formula.further import prefixed
from maxpost.formula.joining import joined
from maxpost.formula.levels import Levels
from maxpost.formula.parsing import Product
from maxpost.formula.smooths.terms import COMPILED_ROWS, Smooth, SmoothCurve
from maxpost.tables.chunks import Chunk


@dataclass(frozen=True)
class Term:
    name: str
    columns: range
    """Places among the coefficients, the intercept counted. Empty for a category with a single level."""
    categorical: bool
    every_level: bool
    smooth: Smooth | None = None
    curves: tuple[SmoothCurve, ...] = ()


@dataclass(frozen=True)
class GroupedTerm:
    """All that a formula says of one grouping, as in `(1 + x | g)`: a coefficient for each effect in each level."""

    name: str
    effects: tuple[str, ...]
    blocks: tuple[range, ...]
    """The runs of effects that are correlated."""
    n_levels: int
    columns: range
    """Places among the coefficients, the intercept counted: all the levels of one effect, and then of the next."""

    @property
    def table(self) -> IntArray:
        """The columns, in the shape (effects, levels)."""
        return np.arange(self.columns.start, self.columns.stop).reshape(len(self.effects), self.n_levels)


@dataclass(frozen=True)
class TermFactor:
    """A variable, with its levels in the order of their columns if it is a category."""

    variable: Variable
    levels: tuple[Any, ...] | None = None

    @cached_property
    def known(self) -> Levels:
        return Levels(self.levels or (), repr(self.variable.name))

    @cached_property
    def reference(self) -> int:
        return (
            0 if self.variable.reference is None else self.known.index[self.known.written_as(self.variable.reference)]
        )

    @property
    def fields(self) -> Sequence[Any] | None:
        expression = self.variable.expression
        if self.levels is None and isinstance(expression, Transformed):
            return expression.transform.fields
        return self.levels

    @property
    def spans_intercept(self) -> bool:
        expression = self.variable.expression
        return self.levels is not None or (isinstance(expression, Transformed) and expression.transform.spans_intercept)

    def width(self, reduced: bool) -> int:
        return 1 if (fields := self.fields) is None else len(fields) - reduced

    def names(self, reduced: bool) -> list[str]:
        if self.fields is None:
            return [self.variable.name]
        start = self.variable.name + ("[T." if reduced and self.levels else "[")
        names = [f"{start}{field}]" for field in self.fields]
        if reduced:
            del names[self.reference]
        return names


class CodedTerm(NamedTuple):
    factors: Product
    codings: tuple[Coding, ...]
    every_level: bool
    smooth: Smooth | None = None
    """It stands in place of any codings, and the factors are its `variables`."""


class CodedBar(NamedTuple):
    """The effects before one bar."""

    intercept: bool
    terms: tuple[CodedTerm, ...]
    correlated: bool


class CodedGroup(NamedTuple):
    """A grouping's categories, and the bars that it follows. Only several categories have `cells`."""

    factors: Product
    bars: tuple[CodedBar, ...]
    cells: Cells | None = None


class _Levelled(NamedTuple):
    """A category's codes in one chunk, and the place among the fit's levels of each, or −1."""

    codes: IntArray
    places: IntArray


@dataclass(frozen=True)
class Layout:
    factors: tuple[TermFactor, ...]
    coded_terms: tuple[CodedTerm, ...]
    coded_groups: tuple[CodedGroup, ...] = ()
    """Their columns follow those of the terms."""
    forgotten: frozenset[str] = frozenset()
    """The groupings and pooled terms in which every row is of a new level."""

    def __post_init__(self) -> None:
        total = computed = 0
        for term in self.coded_terms:
            total += term.smooth.width if term.smooth else 0
            for coding in term.codings:
                total += self.coding_width(coding)
                computed += self._computed_width(coding)
            if total > limits.COLUMNS or computed > limits.COMPUTED_COLUMNS:
                what = f"With the term {self.name_of(term.factors)!r:.200}, the number of"
                limits.enforce(total, limits.COLUMNS, f"{what} columns", "Use fewer levels or interactions.")
                limits.enforce(computed, limits.COMPUTED_COLUMNS, f"{what} computed columns", "Use fewer terms.")
        for group in self.coded_groups:
            count = sum(bar.intercept + self._before(bar).width for bar in group.bars)
            total += count * self._n_levels(group)
            what = f"With the grouping {self.name_of(group.factors)!r:.200}, the number of"
            remedy = "Use fewer before the bar. For one scale over a category's levels, write (1 | g:category)."
            limits.enforce(count, limits.GROUP_EFFECTS, f"{what} effects in a level", remedy)
            limits.enforce(total, limits.COLUMNS, f"{what} columns", "Use fewer levels or effects.")

    @cached_property
    def width(self) -> int:
        """Without the grouped terms."""
        return sum(map(self.term_width, self.coded_terms))

    @property
    def computed_width(self) -> int:
        """The values that each row takes beyond those of the table."""
        return sum(self._computed_width(coding) for term in self.coded_terms for coding in term.codings)

    def name_of(self, term: Product) -> str:
        return prefixed(self.predictor_of(term), ":".join(self.factors[place].variable.name for place in term))

    def smooth_name(self, term: CodedTerm) -> str:
        assert term.smooth
        return prefixed(self.predictor_of(term.factors), term.smooth.call.name)

    def predictor_of(self, term: Product) -> str:
        return self.factors[term[0]].variable.predictor

    def terms(self, intercept: bool) -> tuple[Term, ...]:
        terms, start = [], int(intercept)
        for term in self.coded_terms:
            columns = range(start, start := start + self.term_width(term))
            if term.smooth:
                name, curves = self.smooth_name(term), self._curves(term, columns.start)
                terms.append(Term(name, columns, False, False, term.smooth, curves))
            else:
                categorical = any(self.factors[place].levels is not None for place in term.factors)
                terms.append(Term(self.name_of(term.factors), columns, categorical, term.every_level))
        return tuple(terms)

    def groups(self, intercept: bool) -> tuple[GroupedTerm, ...]:
        groups, start = [], intercept + self.width
        for group in self.coded_groups:
            name, n_levels = self.name_of(group.factors), self._n_levels(group)
            effects: list[str] = []
            blocks: list[range] = []
            for bar in group.bars:
                first = len(effects)
                prefix = prefixed(self.predictor_of(group.factors), "")
                effects += (effect.removeprefix(prefix) for effect in self._before(bar).names(bar.intercept))
                size = max(len(effects) - first, 1) if bar.correlated else 1
                blocks += (range(at, at + size) for at in range(first, len(effects), size))
            if not effects:
                raise InputError(f"The grouping {name!r} has no effects. Write (1 | {name}) for one in each level.")
            if len(set(effects)) < len(effects):
                raise InputError(
                    f"The grouping {name!r} has the effect {Counter(effects).most_common(1)[0][0]!r} twice. Every bar "
                    f"has an intercept, unless it is written as in (0 + x | {name})."
                )
            end = start + len(effects) * n_levels
            groups.append(GroupedTerm(name, tuple(effects), tuple(blocks), n_levels, range(start, end)))
            start = end
        return tuple(groups)

    def levels_of(self, name: str) -> Sequence[Any]:
        """Of a grouping or a pooled category. Those of `a:b` are texts such as `north:3`."""
        pooled = (CodedGroup(term.factors, ()) for term in self.coded_terms if term.every_level)
        group = next(each for each in (*self.coded_groups, *pooled) if self.name_of(each.factors) == name)
        levels = [self.factors[place].levels or () for place in group.factors]
        if len(levels) == 1:
            return levels[0]
        # A pooled product has every combination, and its first category varies fastest.
        places = group.cells.places if group.cells else np.indices(self._sizes(group)[::-1])[::-1]
        texts = (np.array(list(map(str, own)), object)[at.ravel()] for own, at in zip(levels, places, strict=True))
        return list(map(":".join, zip(*texts, strict=True)))

    def cells_in(self, states: States, chunk: Chunk) -> tuple[list[list[IntArray]]]:
        """For each grouping, its categories' levels in each combination that the chunk has."""
        found = []
        for group in self.coded_groups:
            values: list[Any] = [self.values(place, chunk, states) for place in group.factors]
            found.append(Cells.among(self._sizes(group), [places.take(codes) for codes, places in values]).places)
        return ([found],)

    def cells_of(self, earlier: "Layout") -> list[IntArray]:
        """The same for the combinations that a layout with fewer levels has."""
        found = []
        for group in earlier.coded_groups:
            moved = [
                np.array([self.factors[place].known.index[level] for level in earlier.factors[place].levels or ()])
                for place in group.factors
            ]
            found.append(np.array(moved if group.cells is None else list(map(np.take, moved, group.cells.places))))
        return found

    def with_cells(self, by_chunk: Sequence[Sequence[IntArray]]) -> Self:
        """With the combinations that `cells_in` found."""
        groups = tuple(
            group._replace(cells=Cells.among(self._sizes(group), list(np.hstack(found))) if len(found[0]) > 1 else None)
            for group, found in zip(self.coded_groups, zip(*by_chunk, strict=True), strict=True)
        )
        return replace(self, coded_groups=groups)

    def names(self, intercept: bool) -> tuple[str, ...]:
        """Without the grouped terms. Within a product, the first factor's columns vary fastest."""
        names = ["Intercept"] * intercept
        for term in self.coded_terms:
            if term.smooth:
                names += (name for curve in self._curves(term, 0) for name in term.smooth.column_names(curve))
            for first, *others in term.codings:
                run = self.factors[first[0]].names(first[1])
                for place, reduced in others:
                    run = [f"{start}:{end}" for end in self.factors[place].names(reduced) for start in run]
                predictor = self.predictor_of(term.factors)
                names += [prefixed(predictor, name) for name in run] if predictor else run
        if len(set(names)) < len(names):
            repeated = Counter(names).most_common(1)[0][0]
            raise InputError(f"Two coefficients would both be named {repeated!r}. Rename that column.")
        return tuple(names)

    @cached_property
    def closed(self) -> frozenset[int]:
        """The factors that cannot take a new level, since a term without an automatic prior uses them."""
        effects = [term for group in self.coded_groups for bar in group.bars for term in bar.terms]
        return frozenset(at for term in (*self.coded_terms, *effects) if not term.every_level for at in term.factors)

    @cached_property
    def needed(self) -> tuple[int, ...]:
        """The factors whose values the rows must have: all but the categories that only forgotten terms use."""
        if not self.forgotten:
            return tuple(range(len(self.factors)))
        kept = (
            each for each in self.coded_terms + self.coded_groups if self.name_of(each.factors) not in self.forgotten
        )
        used = self.closed.union(*(each.factors for each in kept))
        return tuple(place for place, factor in enumerate(self.factors) if place in used or not factor.levels)

    def build(self, chunk: Chunk, states: States, *, alone: bool) -> tuple[list[StoredPart], dict[str, Array]]:
        """The parts, and by term the squares that each row would have had in the columns of new levels.

        A grouping has instead its effects' values, shape (rows, effects), which are 0 in the rows of known levels.
        Unless the chunk is `alone`, the parts are the same in number and kind for every chunk.
        """
        new_level: Any = None
        if self.forgotten:
            new_level = _Levelled(np.broadcast_to(np.intp(0), chunk.n_rows), np.array([-1]))
        given: list[Any] = [new_level] * len(self.factors)
        for place in self.needed:
            given[place] = self.values(place, chunk, states)
        as_new = [new_level if isinstance(each, _Levelled) else each for each in given]
        pieces: list[Any] = []
        unseen = {}
        for term in self.coded_terms:
            values = as_new if term.every_level and self.name_of(term.factors) in self.forgotten else given
            if term.smooth:
                own = [values[place] for place in term.factors]
                pieces += smooth_parts(term.smooth, own, is_large=not alone or chunk.n_rows > COMPILED_ROWS)
            for coding in term.codings:
                if self.coding_width(coding):
                    pieces += self.pieces(coding, values, chunk)
            if term.every_level and (new := _new_rows([values[place] for place in term.factors])) is not None:
                entries = self._entries(term.codings[0], values, chunk)
                squares = 1.0 if entries is None else np.square(entries, dtype=float).sum(axis=1)
                unseen[self.name_of(term.factors)] = new * squares
        for group in self.coded_groups:
            codes = level_codes(group, as_new if self.name_of(group.factors) in self.forgotten else given)
            effects = self._effects(group, given, chunk)
            pieces += (Coded(codes, self._n_levels(group), effect) for effect in effects)
            if not codes.all():
                by_effect = [(codes == 0) * (1.0 if effect is None else effect) for effect in effects]
                unseen[self.name_of(group.factors)] = np.column_stack(by_effect)
        return joined(pieces, alone=alone), unseen

    def _before(self, bar: CodedBar) -> "Layout":
        return Layout(self.factors, bar.terms)

    def _sizes(self, group: CodedGroup) -> list[int]:
        return [self.factors[place].width(False) for place in group.factors]

    def _n_levels(self, group: CodedGroup) -> int:
        return self._sizes(group)[0] if group.cells is None else int(group.cells.places.shape[1])

    def _effects(self, group: CodedGroup, values: list[Any], chunk: Chunk) -> list[Array | None]:
        """Each effect's value in the rows. An intercept has None."""
        effects: list[Array | None] = []
        for bar in group.bars:
            effects += [None] * bar.intercept
            for coding in (coding for term in bar.terms for coding in term.codings if self.coding_width(coding)):
                for piece in self.pieces(coding, values, chunk):
                    dense = piece if isinstance(piece, np.ndarray) else piece.to_dense()
                    effects += (np.ascontiguousarray(column, float) for column in dense.T)
        return effects

    def _curves(self, term: CodedTerm, start: int) -> tuple[SmoothCurve, ...]:
        assert term.smooth
        return term.smooth.curves(self.smooth_name(term), self.factors[term.factors[-1]].levels, start)

    def term_width(self, term: CodedTerm) -> int:
        return term.smooth.width if term.smooth else sum(map(self.coding_width, term.codings))

    def coding_width(self, coding: Coding) -> int:
        width = 1
        for place, reduced in coding:
            width *= self.factors[place].width(reduced)
        return width

    def _computed_width(self, coding: Coding) -> int:
        if len(coding) == 1 and not self.factors[coding[0][0]].variable.is_code:
            return 0
        return self.coding_width(tuple(item for item in coding if self.factors[item[0]].levels is None))

    def values(self, place: int, chunk: Chunk, states: States) -> Array | _Levelled:
        factor = self.factors[place]
        name, expression = factor.variable.name, factor.variable.expression
        if not chunk.n_rows:
            nothing = np.empty(0, np.intp)
            return _Levelled(nothing, nothing) if factor.levels else np.empty((0, factor.width(False)))
        if factor.levels is None:
            values = numbers(expression, chunk, states, f"The term {name!r}", widen=False)
            return values if values.ndim == 2 else values[:, None]
        column = labels(expression, chunk, states)
        found = _Levelled(column.codes, factor.known.places(column, takes_new=place not in self.closed))
        if place in self.closed and (new := _new_rows([found])) is not None:
            raise chunk.fault(
                f"{name!r} has the level {column.levels[column.codes[new.argmax()]]!r}",
                new.argmax(),
                f", which the fit never saw; it saw {listed(factor.levels)}. To predict new levels, "
                f"fit with (1 | {written(factor.variable)}) in its place, or with prior={{{name!r}: 'auto'}}.",
            )
        return found

    def _entries(self, coding: Coding, values: list[Any], chunk: Chunk) -> Array | None:
        """The products of the numeric factors' columns, if there are such factors."""
        numeric = [values[place][:, reduced:] for place, reduced in coding if self.factors[place].levels is None]
        if len(numeric) < 2:
            return numeric[0] if numeric else None
        entries: Array = numeric[0].T
        with np.errstate(all="ignore"):
            for other in numeric[1:]:
                shape = len(entries) * other.shape[1], chunk.n_rows
                entries = np.multiply(entries, other.T[:, None], dtype=float).reshape(shape)
        if not np.isfinite(entries).all():
            name = self.name_of(tuple(place for place, _ in coding))
            raise chunk.fault(f"{name} overflows", np.argwhere(~np.isfinite(entries))[0, 1], ". Rescale it.")
        return entries.T

    def pieces(self, coding: Coding, values: list[Any], chunk: Chunk) -> list[Any]:
        """Parts for one run of columns. Dense ones are left as arrays, to be joined with their neighbours."""
        entries = self._entries(coding, values, chunk)
        if not any(self.factors[place].levels is not None for place, _ in coding):
            return [entries]
        codes: Any = None
        shifts, stride, category_stride = np.zeros(1, np.intp), 1, 0
        for place, reduced in coding:
            factor = self.factors[place]
            if factor.levels is None:
                shifts = (shifts + stride * np.arange(factor.width(reduced))[:, None]).ravel()
            else:
                own_codes, places = values[place]
                if reduced:
                    places = np.where(places == factor.reference, -1, places - (places > factor.reference))
                # A row at a reference level or a new one gets a sum that no other factor can lift above 0.
                by_level = np.where(places < 0, -limits.COLUMNS, places * stride + (codes is None))
                own = (np.maximum(by_level, 0) if len(coding) == 1 else by_level).take(own_codes)
                codes = own if codes is None else codes + own
                category_stride = stride * factor.width(reduced)
            stride *= factor.width(reduced)
        if len(coding) > 1:
            np.maximum(codes, 0, out=codes)
        if entries is None:
            return [Coded(codes, stride)]
        entries = entries.astype(float, copy=False)
        if len(shifts) * category_stride == stride:
            return [Coded(codes, category_stride, np.ascontiguousarray(column)) for column in entries.T]
        return [_interleaved(codes, shifts, entries, stride)]


def level_codes(group: CodedGroup, values: list[Any]) -> IntArray:
    """Each row's level, counted from 1. A new one is 0."""
    categories: list[_Levelled] = [values[place] for place in group.factors]
    if group.cells is not None:
        return group.cells.find([places.take(codes) for codes, places in categories]) + 1
    [(codes, places)] = categories
    is_in_order = np.array_equal(places, np.arange(len(places)))
    return np.add(codes, 1, dtype=np.intp) if is_in_order else (places + 1).take(codes)


def smooth_parts(smooth: Smooth, values: list[Any], *, is_large: bool) -> Sequence[Piecewise]:
    margins = zip(smooth.margins, values, strict=False)
    positions = [each.grid.axis.positions(own[:, 0].astype(float, copy=False)) for each, own in margins]
    scales: list[Array | None] = [None]
    if isinstance(by := values[-1], _Levelled):
        scales = [(by.places == level).astype(float).take(by.codes) for level in range(len(smooth.omitted))]
    elif smooth.call.by is not None:
        scales = [np.ascontiguousarray(by[:, 0], float)]
    return smooth.parts(positions, scales, is_large)


def _new_rows(values: Sequence[Array | _Levelled]) -> BoolArray | None:
    new = None
    for item in values:
        if isinstance(item, _Levelled) and item.places.min(initial=0) < 0:
            own = (item.places < 0).take(item.codes)
            new = own if new is None else new | own
    return new if new is not None and new.any() else None


def _interleaved(codes: IntArray, shifts: IntArray, entries: Array, width: int) -> Sparse:
    """A basis for each level in turn: a row's entries are neighbours, so one code cannot mark them."""
    from scipy.sparse import csr_array

    marked = codes > 0
    starts = np.append(0, np.cumsum(marked)) * len(shifts)
    columns = (codes[marked, None] - 1 + shifts).ravel()
    return Sparse(csr_array((entries[marked].ravel(), columns, starts), shape=(len(codes), width)))
