"""How a fit turns data into rows. It holds what was learned from the data, and none of the data."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.design import Design
from maxpost.designs.parts import StoredPart
from maxpost.designs.rows import Rows
from maxpost.designs.sources import Source
from maxpost.errors import InputError, listed, unknown
from maxpost.formula.evaluation import States, labels
from maxpost.formula.expressions import Name, column_variable, columns_used
from maxpost.formula.further import Submodel, prefixed
from maxpost.formula.kept import kept_columns
from maxpost.formula.layout import CodedTerm, GroupedTerm, Layout, Term, TermFactor
from maxpost.formula.levels import Levels, ordered_levels
from maxpost.formula.requests import Roles, split_roles
from maxpost.formula.responses import Response, ResponseRule
from maxpost.formula.smooths.terms import Smooth, SmoothCurve
from maxpost.formula.survey import Survey, take_survey
from maxpost.tables.chunks import CLUSTERS, Chunk, ChunkRequest, RowError
from maxpost.tables.columns import Column, Labels, is_from
from maxpost.tables.containers import as_table, is_lazy, is_series, shared_index
from maxpost.tables.feeds import Feed, Held, open_feed
from maxpost.tables.times import TimeType

__all__ = ["Encoded", "Encoder", "GroupedTerm", "Learned", "Origin", "ResponseRule", "Term"]

OfUnseen: TypeAlias = Callable[[Mapping[str, Array], int], Array]
"""From `Encoded.unseen` and the number of rows to the transpose of `Rows.unseen`."""


class Origin(NamedTuple):
    """Which of the input's rows a source in memory has."""

    index: Any = None
    """The input's own labels; None if it has only positions."""
    kept: BoolArray | None = None
    """None for all."""
    columns: Mapping[str, Column] | None = None
    """What `kept_columns` gives, of a table."""


class Learned(NamedTuple):
    encoder: "Encoder"
    source: Source
    dropped: int
    close: Callable[[], None]
    """Frees temporary files and workers' memory. Rows in memory stay usable."""
    origin: Origin = Origin()


class Encoded(NamedTuple):
    rows: Rows
    """The complete rows."""
    kept: BoolArray | None
    """Which of the input's rows those are; None for all."""
    unseen: dict[str, Array]
    """By term, what each row would have had in the columns of levels never seen, as `Layout.build` gives it."""


@dataclass(frozen=True, eq=False)
class Encoder:
    intercept: bool
    outcome: Response
    layout: Layout | int
    """For a plain matrix, the number of its columns."""
    formula: str | None = None
    extra_columns: dict[str, str] = field(default_factory=dict)
    states: States = field(default_factory=dict)
    times: Mapping[str, TimeType] = field(default_factory=dict)
    """The columns that held dates or durations."""
    constants: tuple[str, ...] = ()
    """The names, such as pi, that stand for a number, since the fit's table had no such column."""
    submodels: tuple[Submodel, ...] = ()
    """Empty, or the mean's formula and then the further ones. `intercept` then says whether any of them has one."""
    from_matrix: bool = False
    """The layout was made up to read a table for a fit to a matrix, which kept no record of its columns' types."""

    @property
    def n_columns(self) -> int:
        """The number of `names`, without making them."""
        return self.groups[-1].columns.stop if self.groups else self.n_fixed

    @cached_property
    def n_fixed(self) -> int:
        """The number of columns before those of the grouped terms."""
        return self._n_own + sum(len(each.repeats) for each in self.submodels)

    @property
    def _n_own(self) -> int:
        """Without those that further formulas repeat of a plain matrix."""
        return self.intercept + (self.layout if isinstance(self.layout, int) else self.layout.width)

    @cached_property
    def columns_by_submodel(self) -> tuple[tuple[int, ...], ...]:
        owned = {each.predictor: [0] * each.intercept for each in self.submodels}
        if isinstance(self.layout, int):
            owned[""] += range(self.intercept, start := self._n_own)
            for each in self.submodels:
                owned[each.predictor] += range(start, start := start + len(each.repeats))
        else:
            coded = self.layout.coded_terms + self.layout.coded_groups
            for term, own in zip(self.terms + self.groups, coded, strict=True):
                owned[self.layout.predictor_of(own.factors)] += term.columns
        return tuple(map(tuple, owned.values()))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A grouped term's are as in `days|subject[308]`. They are many, and slow to make."""
        names = self.fixed_names
        for group in self.groups:
            levels = self.levels_of(group)
            names += tuple(f"{effect}|{group.name}[{level}]" for effect in group.effects for level in levels)
        return names

    @cached_property
    def groups(self) -> tuple[GroupedTerm, ...]:
        return () if isinstance(self.layout, int) else self.layout.groups(self.intercept)

    def levels_of(self, group: GroupedTerm) -> Sequence[Any]:
        assert isinstance(self.layout, Layout)
        return self.layout.levels_of(group.name)

    @cached_property
    def pooled(self) -> tuple[GroupedTerm, ...]:
        """The categories and their products that have a column for every level, as the groupings they amount to."""
        if isinstance(layout := self.layout, int):
            return ()
        return tuple(
            GroupedTerm(term.name, ("Intercept",), (range(1),), len(term.columns), term.columns)
            for term, own in zip(self.terms, layout.coded_terms, strict=True)
            if term.every_level and all(layout.factors[place].levels for place in own.factors)
        )

    @cached_property
    def fixed_names(self) -> tuple[str, ...]:
        if isinstance(self.layout, int):
            repeated = (prefixed(each.predictor, f"x{place}") for each in self.submodels for place in each.repeats)
            return _numbered(self.layout, self.intercept) + tuple(repeated)
        return self.layout.names(self.intercept)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """Without the intercept and the grouped terms. A plain matrix has none."""
        return () if isinstance(self.layout, int) else self.layout.terms(self.intercept)

    @cached_property
    def curves(self) -> tuple[SmoothCurve, ...]:
        """Those of all the smooths."""
        return tuple(curve for term in self.terms for curve in term.curves)

    @property
    def columns(self) -> tuple[str, ...]:
        """The table columns that a prediction needs."""
        return columns_used([factor.variable for factor in self._factors])

    @property
    def response(self) -> str:
        return self.outcome.name

    @property
    def labels(self) -> tuple[Any, ...] | None:
        """What the codes in `Rows.y` stand for, where it has codes."""
        return self.outcome.labels

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The columns of `Rows.y`, where it is a matrix."""
        return self.outcome.classes

    def chunks(self, data: Any, extras: Mapping[str, object]) -> Iterator[Encoded]:
        """Rows to predict, in the input's order: one chunk for data in memory, many for a large file."""
        return (encoded for _, encoded in self.read(data, extras))

    def read(
        self, data: Any, extras: Mapping[str, object], further: Sequence[str] = ()
    ) -> Iterator[tuple[Chunk, Encoded]]:
        """The same with the columns that they came from, under the fit's names for them, and with `further` ones."""
        feed, matched = self._open(data)
        if further and feed.names is None:
            raise unknown("column", further[0], self.fixed_names[self.intercept :])
        roles = split_roles(extras, feed, self.constants)
        known = Levels(self.outcome.strata, "strata") if self.outcome.strata else None
        request = matched._request(roles)
        request = request._replace(in_order=True, columns=tuple(dict.fromkeys((*request.columns, *further))))
        try:
            for chunk in feed.chunks(request, roles.given):
                design, unseen = matched._design(chunk, alone=True)
                strata = _codes(chunk, "strata", known) if known and "strata" in chunk.roles else None
                if matched is not self and chunk.matrix is None:  # matched by position
                    names = self.columns or _numbered(len(matched.columns), False)
                    chunk.columns |= dict(zip(names, [chunk.columns[name] for name in matched.columns], strict=True))
                yield chunk, Encoded(Rows(design, strata=strata, **chunk.numeric_roles()), chunk.kept, unseen)
        except RowError as error:
            raise InputError(feed.describe(error)) from None

    def rows(
        self, data: Any, y: Any, extras: Mapping[str, object], rule: ResponseRule, of_unseen: OfUnseen | None = None
    ) -> Learned:
        """Rows with their response, to score or update on. With `y` None, the response is in the table."""
        feed, matched, request, given = self._open_with_response(data, y, extras)

        def surveyed(held: Held) -> tuple[Encoder, Survey]:
            return matched, take_survey(held.chunks, (), None, rule.kind, self.states)

        return encode_all(feed, request, given, rule, surveyed, of_unseen)._replace(encoder=self)

    def widened(self, data: Any, y: Any = None, extras: Mapping[str, object] | None = None) -> Self:
        """With columns for the new levels in those rows, of the groupings and the pooled categories."""
        layout = self.layout
        if isinstance(layout, int):
            return self
        found = {
            place: dict.fromkeys(factor.levels)
            for place, factor in enumerate(layout.factors)
            if factor.levels and place not in layout.closed
        }
        has_cells = any(group.cells for group in layout.coded_groups)
        if not (found or has_cells):
            return self
        feed, _, request, given = self._open_with_response(data, y, extras or {})
        try:
            for chunk in feed.chunks(request, given):
                for place, levels in found.items() if chunk.n_rows else ():
                    factor = layout.factors[place]
                    column = labels(factor.variable.expression, chunk, self.states)
                    levels |= factor.known.respelt(column, takes_new=True).used()
        except RowError as error:
            raise InputError(feed.describe(error)) from None
        factors = list(layout.factors)
        for place, levels in found.items():
            variable, old = factors[place].variable, factors[place].levels or ()
            # The old levels keep their places and, since coefficients are matched by name, their types.
            own = {level: level for level in old}
            merged = ordered_levels(levels, variable.name, variable, [old])
            factors[place] = TermFactor(variable, tuple(own.get(level, level) for level in merged))
        wider = replace(layout, factors=tuple(factors))
        if has_cells:
            cells = [wider.cells_in(self.states, chunk)[0][0] for chunk in feed.chunks(request, given)]
            wider = wider.with_cells([wider.cells_of(layout), *cells])
        return replace(self, layout=wider)

    def forgetting(self, names: Iterable[str]) -> Self:
        """For which every row is of a new level in these groupings and pooled terms."""
        layout = self.layout
        return self if isinstance(layout, int) else replace(self, layout=replace(layout, forgotten=frozenset(names)))

    def with_smooths(self, smooths: Mapping[str, Smooth]) -> Self:
        """With these in the place of the smooths of those names."""
        layout = self.layout
        assert isinstance(layout, Layout)
        terms = (
            term._replace(smooth=smooths.get(layout.smooth_name(term), term.smooth)) if term.smooth else term
            for term in layout.coded_terms
        )
        return replace(self, layout=replace(layout, coded_terms=tuple(terms)))

    def spelt_as(self, other: "Encoder") -> Self:
        """With the levels and labels written as the other writes them, so that their coefficients' names match."""

        def respelt(levels: tuple[Any, ...] | None, others: tuple[Any, ...] | None, name: str) -> Any:
            if not (levels and others):
                return levels
            known = Levels(others, name)
            places = known.places(Labels(np.arange(len(levels)), levels)).tolist()
            return tuple(level if place < 0 else others[place] for level, place in zip(levels, places, strict=True))

        outcome = self.outcome._replace(labels=respelt(self.labels, other.labels, repr(self.response)))
        if isinstance(self.layout, int):
            return replace(self, outcome=outcome)
        theirs = {factor.variable.name: factor.levels for factor in other._factors if factor.levels}
        factors = tuple(
            replace(factor, levels=respelt(factor.levels, theirs.get(factor.variable.name), repr(factor.variable.name)))
            for factor in self._factors
        )
        return replace(self, outcome=outcome, layout=replace(self.layout, factors=factors))

    @property
    def _factors(self) -> tuple[TermFactor, ...]:
        return () if isinstance(self.layout, int) else tuple(self.layout.factors[at] for at in self.layout.needed)

    def _request(self, roles: Roles, *, with_response: bool = False) -> ChunkRequest:
        named = roles.named
        responses = self.outcome.variables if with_response and "y" not in named else ()
        known = [(factor.variable.expression, factor.levels) for factor in self._factors]
        known += [(variable.expression, self.labels) for variable in responses]
        known += [(Name(named["y"]), self.labels)] if "y" in named else []
        text = [name.column for name, levels in known if levels and isinstance(name, Name) and type(levels[0]) is str]
        text = [name for name in text if name not in self.times]
        predictors = [factor.variable for factor in self._factors]
        request = roles.request(predictors, responses, text)
        is_foreign = not roles.computed.keys() <= self.extra_columns.keys()
        own = columns_used([*predictors, *responses]) if is_foreign else request.columns
        return request._replace(times={name: self.times.get(name) for name in own if not self.from_matrix})

    def _open(self, data: Any) -> tuple[Feed, "Encoder"]:
        """The data, and an encoder for their form: tables match by name, and matrices by position."""
        is_pandas_series = is_series(data) and is_from("pandas", data)
        if is_pandas_series and self.columns and all(name in data.index for name in self.columns):
            data = data.to_dict()  # one row of a table
        feed = open_feed(data, needs_names=self.formula is not None)
        if feed.names is not None and isinstance(self.layout, Layout):
            return feed, self
        if any(factor.levels or factor.variable.predictor for factor in self._factors):
            raise InputError(f"The new data must be a table with the columns {listed(self.columns)}.")
        width = self._n_own - self.intercept
        if feed.names is None and feed.width == 1 < width and np.shape(data) == (width,):
            feed = open_feed([data])
        if feed.names is not None:
            own = _numbered(width, False)
            stored = feed.index_columns
            names = own if set(own) <= set(feed.names) else [name for name in feed.names if name not in stored]
            if len(names) == width:
                return feed, replace(self, layout=plain_layout(names), from_matrix=isinstance(self.layout, int))
        if feed.width != width:
            raise InputError(f"The new X has {feed.width:,} columns, but the model was fitted to {width:,}.")
        return feed, self if isinstance(self.layout, int) else replace(self, layout=width)

    def _open_with_response(
        self, data: Any, y: Any, extras: Mapping[str, object]
    ) -> tuple[Feed, "Encoder", ChunkRequest, dict[str, Any]]:
        feed, matched = self._open(data)
        if y is None and not self.outcome.variables:
            if self.response not in (feed.names or ()):
                raise InputError("This model was fitted to X and y, so pass both.")
            y = self.response
        roles = split_roles({"y": self._in_class_order(y), **extras}, feed, self.constants)
        _check_response_roles(self.outcome.roles, roles.of_response)
        return feed, matched, matched._request(roles, with_response=y is None), roles.given

    def _in_class_order(self, y: Any) -> Any:
        table = None if y is None or is_series(y) or is_lazy(y) else as_table(y)
        names = [str(label) for label in self.classes or self.labels or ()]
        if table is None or len(table.names) < 2 or names == [str(place) for place in range(len(names))]:
            return y
        return {name: table.column(name) for name in names}

    def _design(self, chunk: Chunk, *, alone: bool) -> tuple[Design, dict[str, Array]]:
        if chunk.matrix is not None:
            parts: list[StoredPart] = [chunk.matrix] if self.layout else []
            unseen: dict[str, Array] = {}
        else:
            assert isinstance(self.layout, Layout)
            parts, unseen = self.layout.build(chunk, self.states, alone=alone)
        for repeats in (each.repeats for each in self.submodels if each.repeats):
            parts += Design(chunk.n_rows, tuple(parts), False).select(np.array(repeats)).parts
        return Design(chunk.n_rows, tuple(parts), self.intercept), unseen

    def _encode(
        self, rule: ResponseRule, groupings: Mapping[str, Levels], alone: bool, of_unseen: OfUnseen | None, chunk: Chunk
    ) -> Rows:
        codes = {role: _codes(chunk, role, levels) for role, levels in groupings.items()}
        strata = codes.pop("strata", None)
        cluster = np.array(list(codes.values())).T if codes else None
        y, other_end = self.outcome.encode(chunk, self.states, rule)
        design, unseen = self._design(chunk, alone=alone)
        rows = Rows(design, y, cluster=cluster, other_end=other_end, strata=strata, **chunk.numeric_roles())
        return rows if of_unseen is None else replace(rows, unseen=of_unseen(unseen, chunk.n_rows).T)


def encode_all(
    feed: Feed,
    request: ChunkRequest,
    given: Mapping[str, Any],
    rule: ResponseRule,
    surveyed: Callable[[Held], tuple[Encoder, Survey]],
    of_unseen: OfUnseen | None = None,
) -> Learned:
    """Read the data once, let `surveyed` settle the encoder, and encode every chunk with it."""
    try:
        held = feed.hold(request, given)
        try:
            encoder, survey = surveyed(held)
            found = {role: survey.levels.get(role) for role in CLUSTERS}
            groupings = {role: Levels(ordered_levels(each, role), role) for role, each in found.items() if each}
            if strata := survey.levels.get("strata"):
                groupings["strata"] = _with_new(encoder.outcome.strata or tuple(strata), list(strata))
            encode = partial(encoder._encode, rule, groupings, held.alone, of_unseen)
            index = feed.index if feed.index is not None or not held.alone else shared_index(given.items())
            source, origin = held.source(encode), Origin(index, held.kept)
            if held.alone and isinstance(layout := encoder.layout, Layout) and not encoder.from_matrix:
                origin = origin._replace(columns=held.chunks.total(lambda chunk: (kept_columns(layout, chunk),))[0])
            return Learned(encoder, source, survey.dropped, held.close, origin)
        except BaseException:
            held.close()
            raise
    except RowError as error:
        raise InputError(feed.describe(error)) from None


def _codes(chunk: Chunk, role: str, levels: Levels) -> IntArray:
    """−1 for a label that is none of the levels."""
    if not chunk.n_rows:
        return np.empty(0, np.intp)
    return levels.places(chunk.clusters(role)).take(chunk.clusters(role).codes)


def _with_new(known: tuple[Any, ...], found: list[Any]) -> Levels:
    """A fit's strata, and then those that only other rows have."""
    places = Levels(known, "strata").places(Labels(np.arange(len(found)), found))
    return Levels((*known, *(found[place] for place in np.flatnonzero(places < 0))), "strata")


def _check_response_roles(fitted: Sequence[str], given: Sequence[str]) -> None:
    """New rows that lacked them would pass for exact, or as seen from the start."""
    is_censored = "event" in given or "upper" in given
    for role in fitted:
        if role not in given and not (is_censored and role in ("event", "upper")):
            exact = ", or event=1 if none is censored" * (role in ("event", "upper"))
            raise InputError(f"This model was fitted with {role}=, so new rows need it too. Pass {role}={exact}.")


@lru_cache(maxsize=4)
def _numbered(width: int, intercept: bool) -> tuple[str, ...]:
    return ("Intercept",) * intercept + tuple(f"x{place}" for place in range(width))


def plain_layout(names: Sequence[str]) -> Layout:
    terms = (CodedTerm((place,), (((place, False),),), False) for place in range(len(names)))
    return Layout(tuple(TermFactor(column_variable(name)) for name in names), tuple(terms))
