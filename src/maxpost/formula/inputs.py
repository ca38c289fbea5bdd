"""What a question can move in a model, and the columns of the terms that move with it.

An input is a table's column, or a step of columns that has no slope in them: `month(d)`, `C(x // 10)`, `I(x > 5)`.
A chunk gets a column for each step, and the factors are rewritten to read those.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.designs.parts import Dense, StoredPart
from maxpost.errors import InputError, unknown
from maxpost.formula.encoder import Encoder, plain_layout
from maxpost.formula.evaluation import evaluate
from maxpost.formula.expressions import Constant, Expression, Name, Operation, Transformed, tests_for_one_value
from maxpost.formula.layout import CodedGroup, CodedTerm, Layout, level_codes, smooth_parts
from maxpost.formula.levels import Levels
from maxpost.formula.slopes import columns_in, slope, sloped_parts, sloping_columns
from maxpost.tables.chunks import Chunk
from maxpost.tables.columns import Column, Labels, as_labels
from maxpost.tables.times import CALENDAR, Times, TimeType, from_objects, read_time


class Input(NamedTuple):
    """
    Attributes:
        expression: In the table's columns.
        levels: None for a number.
        reference: The place of the level that the others are set against.
        time: What a column of dates or durations held.
        follows: It is a comparison of numbers that are inputs too, and so has no value apart from theirs.
    """

    name: str
    expression: Expression
    levels: tuple[Any, ...] | None = None
    reference: int = 0
    time: TimeType | None = None
    follows: bool = False

    @property
    def is_step(self) -> bool:
        return not isinstance(self.expression, Name)

    @property
    def columns(self) -> frozenset[str]:
        return columns_in(self.expression)


class Placed(NamedTuple):
    """A part, and the design's columns that it holds."""

    columns: IntArray
    part: StoredPart


class NoSlopeError(ArithmeticError):
    """In some row a term has no finite derivative, as `sqrt(x)` has none at 0."""


@dataclass(frozen=True, eq=False)
class Inputs:
    """Terms are known by their places in `layout.coded_terms`, which starts `starts` columns into the design."""

    encoder: Encoder
    layout: Layout
    starts: IntArray
    by_name: Mapping[str, Input]
    aliases: Mapping[str, str]
    """From a factor as the formula writes it, such as `C(g)`, to its input."""

    @classmethod
    def of(cls, encoder: Encoder) -> Self:
        layout = encoder.layout
        if isinstance(layout, int):
            names = encoder.fixed_names[encoder.intercept : encoder.intercept + layout]
            layout = plain_layout(names)
            repeats = tuple(layout.coded_terms[place] for each in encoder.submodels for place in each.repeats)
            layout = replace(layout, coded_terms=layout.coded_terms + repeats)
        rewriter = _Rewriter(layout, encoder.times)
        factors = tuple(
            replace(factor, variable=replace(factor.variable, expression=expression))
            if (expression := rewriter.rewritten(factor.variable.expression)) is not factor.variable.expression
            else factor
            for factor in layout.factors
        )
        starts = np.cumsum([int(encoder.intercept), *map(layout.term_width, layout.coded_terms)])
        return cls(encoder, replace(layout, factors=factors), starts, rewriter.inputs(), rewriter.aliases)

    def find(self, name: object) -> Input:
        if not isinstance(name, str):
            raise InputError(f"A column is named by text, such as {next(iter(self.by_name), 'x')!r}; got {name!r:.80}.")
        for each in (name, self.aliases.get(name, name), name.strip("`")):
            if each in self.by_name:
                return self.by_name[each]
        if not self.by_name:
            raise InputError(f"There is no column {name!r}: the model has only an intercept.")
        raise unknown("column in the model named", name, self.by_name)

    def steps_of(self, names: Collection[str]) -> list[Input]:
        """Those that use any of these columns."""
        return [each for each in self._steps if not each.columns.isdisjoint(names)]

    @cached_property
    def _steps(self) -> list[Input]:
        return [each for each in self.by_name.values() if each.is_step]

    @cached_property
    def _read(self) -> list[frozenset[str]]:
        return [columns_in(factor.variable.expression) for factor in self.layout.factors]

    def read_by(self, factors: Iterable[int]) -> frozenset[str]:
        """The inputs that these factors read."""
        return frozenset().union(*(self._read[place] for place in factors))

    @cached_property
    def terms_of(self) -> Mapping[str, list[int]]:
        """By input, the terms that read it."""
        found = defaultdict(list)
        for number, term in enumerate(self.layout.coded_terms):
            for name in self.read_by(term.factors):
                found[name].append(number)
        return found

    @cached_property
    def sloping(self) -> frozenset[str]:
        """The numbers in which some term, or some effect of a grouping, has a slope."""
        numbers = (factor.variable.expression for factor in self.layout.factors if not factor.levels)
        found = frozenset[str]().union(*map(sloping_columns, numbers))
        return frozenset(name for name in found if not self.by_name[name].levels)

    def is_plain(self, name: str) -> bool:
        """Whether each term that reads this number is the number itself."""
        terms = (self.layout.coded_terms[number] for number in self.terms_of[name])
        return all(
            len(term.factors) == 1 and term.codings and isinstance(self._expression(term.factors[0]), Name)
            for term in terms
        )

    def completed(self, chunk: Chunk) -> Chunk:
        """With a column for each step whose own columns it has."""
        steps = (each for each in self._steps if each.columns <= chunk.columns.keys())
        found = {each.name: evaluate(each.expression, chunk, self.encoder.states) for each in steps}
        return replace(chunk, columns=chunk.columns | found)

    def column(self, chunk: Chunk, name: str) -> Column:
        if name in chunk.columns or chunk.matrix is None:
            return chunk.columns[name]
        return chunk.matrix.select(np.array([list(self.by_name).index(name)])).to_dense()[:, 0]

    def ranked(self, chunk: Chunk, name: str) -> tuple[IntArray, list[tuple[int, Any]]]:
        """A column's codes, and for each a rank and a level. They sort in the fit's order, or the container's."""
        column = as_labels(self.column(chunk, name))
        order = (self.by_name[name].levels if name in self.by_name else None) or next(iter(column.orders), ())
        places = Levels(order, repr(name)).places(column).tolist() if order else [-1] * len(column.levels)
        pairs = zip(places, column.levels, strict=True)
        return column.codes.astype(np.intp), [(len(order), own) if at < 0 else (at, order[at]) for at, own in pairs]

    def with_values(self, chunk: Chunk, values: Mapping[str, Column]) -> Chunk:
        """A category's values are `Labels` in the fit's own spelling. The steps of these columns follow them."""
        columns, labelled = dict(chunk.columns), {}
        for name, column in values.items():
            if isinstance(column, Labels):
                labelled[Name(name)] = column
                column = _to_compute_with(column, self.by_name[name].time) if name in self._computed else column
            columns[name] = column
        moved = replace(chunk, columns=columns, labelled={})
        steps = [each for each in self.steps_of(values) if each.name not in values and each.columns <= columns.keys()]
        columns |= {each.name: evaluate(each.expression, moved, self.encoder.states) for each in steps}
        changed = {*values, *(each.name for each in steps)}
        known = {key: own for key, own in chunk.labelled.items() if isinstance(key, Name) and key.column not in changed}
        return replace(moved, labelled=known | labelled)

    @cached_property
    def _computed(self) -> frozenset[str]:
        """The inputs that are more than a category."""
        factors = enumerate(self.layout.factors)
        used = (place for place, each in factors if not (each.levels and isinstance(each.variable.expression, Name)))
        return self.read_by(used).union(*(each.columns for each in self._steps))

    def parts(self, chunk: Chunk, terms: Iterable[int], along: str | None = None) -> list[Placed]:
        """The columns of these terms, or their derivatives `along` a number. One column may come in several parts."""
        found, values, of_matrix = [], _Values(self, chunk), []
        for number in terms:
            term, start = self.layout.coded_terms[number], int(self.starts[number])
            if chunk.matrix is not None and not self._read[term.factors[0]] <= chunk.columns.keys():
                of_matrix.append((start, term.factors[0]))
            elif along is None:
                found += _placed(start, self._term_parts(term, values, chunk))
            else:
                for parts in self._term_slopes(term, values, chunk, along):
                    found += _placed(start, parts)
        if of_matrix and chunk.matrix is not None:
            columns, own = np.array(of_matrix).T
            is_whole = np.array_equal(own, np.arange(chunk.matrix.n_columns))
            found.append(Placed(columns, chunk.matrix if is_whole else chunk.matrix.select(own)))
        return found

    def effects(self, chunk: Chunk, group: CodedGroup, along: str | None = None) -> Array:
        """The values of a grouping's effects, or their derivatives, shape (effects, rows)."""
        values = _Values(self, chunk)
        found: list[Any] = []
        for bar in group.bars:
            found += [np.full((chunk.n_rows, 1), float(along is None))] * bar.intercept
            for term in bar.terms:
                total = np.zeros((chunk.n_rows, self.layout.term_width(term)))
                if along is None:
                    summands: Iterable[Sequence[StoredPart]] = [self._term_parts(term, values, chunk)]
                else:
                    summands = self._term_slopes(term, values, chunk, along)
                found.append(sum((np.hstack([part.to_dense() for part in each]) for each in summands if each), total))
        return np.ascontiguousarray(np.hstack(found).T)

    def level_codes(self, chunk: Chunk, group: CodedGroup) -> IntArray:
        """Counted from 1. A new level is 0."""
        values: Any = _Values(self, chunk)
        return level_codes(group, values)

    def _expression(self, place: int) -> Expression:
        return self.layout.factors[place].variable.expression

    def _term_parts(self, term: CodedTerm, values: Any, chunk: Chunk) -> list[StoredPart]:
        if term.smooth:
            return list(smooth_parts(term.smooth, [values[place] for place in term.factors], is_large=False))
        codings = (coding for coding in term.codings if self.layout.coding_width(coding))
        pieces = (piece for coding in codings for piece in self.layout.pieces(coding, values, chunk))
        return [Dense(piece) if isinstance(piece, np.ndarray) else piece for piece in pieces]

    def _term_slopes(self, term: CodedTerm, values: Any, chunk: Chunk, along: str) -> Iterator[Sequence[StoredPart]]:
        """The product rule: the term's parts once for each factor that slopes."""
        for position, place in enumerate(term.factors):
            if self.layout.factors[place].levels or along not in sloping_columns(self._expression(place)):
                continue
            slopes = slope(self._expression(place), along, chunk, self.encoder.states).reshape(chunk.n_rows, -1)
            if not np.isfinite(slopes).all():
                raise NoSlopeError
            own = [values[each] for each in term.factors]
            if term.smooth is None:
                yield self._term_parts(term, dict(zip(term.factors, own, strict=True)) | {place: slopes}, chunk)
            elif position == len(term.smooth.margins):  # the number in `by`
                yield smooth_parts(term.smooth, [*own[:-1], slopes], is_large=False)
            else:
                parts = smooth_parts(term.smooth, own, is_large=False)
                yield sloped_parts(parts, position, term.smooth.margins[position], own[position][:, 0], slopes[:, 0])


class _Values(dict[int, Any]):
    """Each factor's values in a chunk, made when they are first asked for."""

    def __init__(self, inputs: Inputs, chunk: Chunk) -> None:
        self._inputs, self._chunk = inputs, chunk

    def __missing__(self, place: int) -> Any:
        return self.setdefault(place, self._inputs.layout.values(place, self._chunk, self._inputs.encoder.states))


class _Rewriter:
    """Finds the inputs, while it puts a name in the place of each step."""

    def __init__(self, layout: Layout, times: Mapping[str, TimeType]) -> None:
        self._times, self._found, self._read = times, dict[str, Input](), set[str]()
        self._categories, self._comparisons = dict[Expression, Input](), set[str]()
        self.aliases: dict[str, str] = {}
        categories = [factor for factor in layout.factors if factor.levels]
        for factor in sorted(categories, key=lambda each: not isinstance(each.variable.expression, Name)):
            variable, expression = factor.variable, factor.variable.expression
            if isinstance(expression, Name):
                name = expression.column
            elif self._is_of_categories(expression):
                continue
            elif variable.as_category:
                name = expression.text  # type: ignore[union-attr]
            else:
                self._comparisons.add(name := variable.name)
            own = Input(name, expression, factor.levels, factor.reference, times.get(name))
            self.aliases[variable.name] = self._categories.setdefault(expression, own).name

    def inputs(self) -> dict[str, Input]:
        return {
            name: each._replace(follows=True) if name in self._comparisons and each.columns <= self._read else each
            for name, each in self._found.items()
        }

    def rewritten(self, expression: Expression) -> Expression:
        if isinstance(expression, Constant):
            return expression
        if (own := self._input(expression)) is not None:
            for column in () if isinstance(expression, Name) else sorted(own.columns):
                self._found.setdefault(column, self._input(Name(column)))  # type: ignore[arg-type]
            self._read.add(self._found.setdefault(own.name, own).name)
            return Name(own.name) if own.is_step else expression
        if isinstance(expression, Transformed):
            return replace(expression, operand=self.rewritten(expression.operand))
        assert isinstance(expression, Operation)
        return replace(expression, operands=tuple(map(self.rewritten, expression.operands)))

    def _input(self, expression: Expression) -> Input | None:
        if expression in self._categories:
            return self._categories[expression]
        if isinstance(expression, Name):
            return Input(expression.column, expression, time=self._times.get(expression.column))
        if not isinstance(expression, Operation) or self._is_of_categories(expression):
            return None
        if expression.operator in (*CALENDAR, "//"):
            return Input(expression.text, expression)
        last = expression.operands[-1]
        is_of_text = tests_for_one_value(expression) and isinstance(last, Constant) and isinstance(last.value, str)
        return Input(expression.text, expression, (False, True)) if is_of_text else None

    def _is_of_categories(self, expression: Expression) -> bool:
        return all(Name(column) in self._categories for column in columns_in(expression))


def _placed(start: int, parts: Sequence[StoredPart]) -> list[Placed]:
    return [Placed(np.arange(start, start := start + part.n_columns), part) for part in parts]


def _to_compute_with(column: Labels, time: TimeType | None) -> Column:
    """Levels as the table had them."""
    if not isinstance(column.first, str):
        values = np.array(column.levels).take(column.codes)
        return values if time is None else Times(values.astype(float), time)
    if time is None:
        return column
    return Times(from_objects([read_time(level, time.period) for level in column.levels]).values, time)[column.codes]


def constant(column: Column, place: int, n_rows: int) -> Column:
    """One of the column's values in every row."""
    if isinstance(column, Labels):
        return Labels(np.zeros(n_rows, np.intp), [column.levels[column.codes[place]]])
    return column[np.full(n_rows, place)]
