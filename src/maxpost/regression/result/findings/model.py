"""A fit, as its findings question it: which columns it has, and what it predicts with them set to some values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import prod

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.sources import spread_out
from maxpost.formula.encoder import Term
from maxpost.formula.expressions import Name
from maxpost.formula.inputs import Input, Inputs
from maxpost.regression.result.effects.arguments import Arguments
from maxpost.regression.result.effects.averages import at_values, averaged
from maxpost.regression.result.effects.grid import Centre, grid_means, numbers_to_centre
from maxpost.regression.result.effects.sources import taken
from maxpost.regression.result.findings.cases import Cases
from maxpost.regression.result.findings.means import Means
from maxpost.regression.result.findings.measure import Measure
from maxpost.regression.result.record import RegressionRecord
from maxpost.tables.chunks import Chunk
from maxpost.tables.columns import Column
from maxpost.tables.times import CALENDAR

# A curve of a hundred points then takes under a second. Wider rows than this are mostly zeros.
_CELLS_A_POINT, _FEWEST_ROWS, _WIDEST = 10_000_000, 250, 256


@dataclass(frozen=True, eq=False)
class Model:
    """`cases` is None for a fit without its rows."""

    fit: RegressionRecord
    cases: Cases | None

    @cached_property
    def measure(self) -> Measure:
        return Measure.of(self.fit)

    @cached_property
    def _whole_inputs(self) -> Inputs:
        return Inputs.of(self.fit._predictor.encoder)

    @cached_property
    def inputs(self) -> Inputs:
        """A date with terms of its own moves without its month or its weekday, so that its curve is the trend."""
        whole = self._whole_inputs
        held = {
            name: each._replace(expression=Name(name))
            for name, each in whole.by_name.items()
            if getattr(each.expression, "operator", None) in CALENDAR and any(map(whole.terms_of.get, each.columns))
        }
        return replace(whole, by_name={**whole.by_name, **held}) if held else whole

    @cached_property
    def chunk(self) -> Chunk:
        assert self.cases is not None
        return self._whole_inputs.completed(self.cases.chunk)

    @cached_property
    def sample(self) -> Chunk:
        """Fewer rows where each costs much, as among many classes and columns."""
        assert self.cases is not None
        predictor, places = self.fit._predictor, self.cases.sampled
        cost = len(self.measure.nouns) * predictor.layout.n_predictors * min(predictor.encoder.n_fixed + 1, _WIDEST)
        if len(places) > (count := max(_CELLS_A_POINT // cost, _FEWEST_ROWS)):
            places = places[spread_out(count, len(places))]
        return self.chunk if len(places) == self.chunk.n_rows else taken(self.chunk, places)

    @cached_property
    def clarities(self) -> Array:
        """Of each column of the design: its coefficients' largest distance from 0, in their errors if they have any."""
        fit = self.fit
        sizes = np.abs(np.nan_to_num(fit._values))
        if fit._covariance is not None and ((se := fit._covariance().se) > 0).any():
            sizes = np.divide(sizes, se, out=np.zeros(len(se)), where=se > 0)
        return np.asarray(fit._predictor.layout.table(sizes).max(axis=0))

    @cached_property
    def subjects(self) -> list[Input]:
        """The inputs that bear on the mean, in the formula's order."""
        inputs, layout = self.inputs, self.inputs.layout
        spared = {place for place, factor in enumerate(layout.factors) if factor.variable.predictor == "scale"}
        return [
            each
            for name, each in inputs.by_name.items()
            if not each.follows
            and len(each.levels or "..") > 1
            and any(layout.coded_terms[number].factors[0] not in spared for number in self._terms_of(name))
        ]

    def clearest(self, count: int) -> list[Input]:
        """So many of the `subjects`, the clearest first."""
        starts, smooths = self.inputs.starts, self.fit._smooths()
        by_term = np.array([self.clarities[start:end].max(initial=0) for start, end in pairwise(starts)])
        for number, term in enumerate(self.fit._predictor.encoder.terms if smooths else ()):
            if term.curves and (p := min(smooths[curve.name].p for curve in term.curves)) > 0:
                by_term[number] = np.sqrt(-2 * np.log(p))
        return sorted(self.subjects, key=lambda each: -max(by_term[self._terms_of(each.name)]))[:count]

    def dimensions(self, own: Input) -> float:
        """In how many independent ways the mean can change with a number."""
        layout, widths = self.inputs.layout, dict[object, float]()
        for number in self._terms_of(own.name):
            if (term := layout.coded_terms[number]).smooth:
                curves = self.fit._predictor.encoder.terms[number].curves
                widths[term.smooth] = max(np.nan_to_num(self.fit._smooths()[each.name].edf, nan=2) for each in curves)
                continue
            for factor in (layout.factors[at] for at in term.factors if self._moves(at, own.name)):
                widths[factor.variable.expression] = factor.width(bool(factor.levels))
        return max(sum(widths.values()), 1)

    def partners(self, own: Input) -> list[Input]:
        """The inputs with which it shares a term."""
        inputs = self.inputs
        terms = (inputs.layout.coded_terms[number] for number in self._terms_of(own.name))
        names = inputs.read_by(place for term in terms for place in term.factors) - self._moved_with(own.name)
        return [each for name, each in inputs.by_name.items() if name in names] if names else []

    def surface_of(self, own: Input) -> tuple[Term, list[str]] | None:
        """The smooth of several numbers that it is in, and the others."""
        for number in self._terms_of(own.name):
            if (term := self.inputs.layout.coded_terms[number]).smooth and len(term.smooth.margins) > 1:
                names = self.inputs.read_by(term.factors[: len(term.smooth.margins)])
                if own.name in names:
                    return self.fit._predictor.encoder.terms[number], sorted(names - {own.name})
        return None

    def can_set(self, *names: str) -> bool:
        """Without rows, the others must be categories."""
        return self.cases is not None or self._is_on_a_grid(names)

    def means(self, values: Mapping[str, Column], *, roughly: bool = False) -> Means:
        """At each combination of the values, of which the last vary fastest. `roughly` is over a sample of the rows."""
        arguments, shape = self._arguments(tuple(values)), tuple(map(len, values.values()))
        if self.cases is None:
            return Means.of(self.measure, arguments, grid_means(arguments, values, Centre()))
        places = np.indices(shape).reshape(len(shape), prod(shape))
        settings = {name: column[own] for (name, column), own in zip(values.items(), places, strict=True)}
        # With nothing to set, a column that no term reads is.
        average = at_values(arguments, settings or {"": np.zeros(1)})
        chunk = self.sample if roughly else self.chunk
        return Means.of(self.measure, arguments, averaged(arguments, [average], iter([chunk]), ()).estimates)

    def _arguments(self, stated: tuple[str, ...]) -> Arguments:
        scale = "link" if self.measure.is_logged else "response"
        # The law of the levels reaches the inverse link's pole, so there the levels at hand are averaged over.
        return Arguments.of(self.fit, self.inputs, scale, self.fit.link == "inverse", stated)

    def _is_on_a_grid(self, stated: tuple[str, ...]) -> bool:
        arguments, measure = self._arguments(stated), self.measure
        needs_offset = self.fit._predictor.has_offset and not (measure.per_exposure or measure.is_relative)
        return not (needs_offset or arguments.response.needs_strength or numbers_to_centre(arguments, stated))

    def _moved_with(self, name: str) -> set[str]:
        return {name, *(each.name for each in self.inputs.steps_of([name]) if each.follows)}

    def _moves(self, factor: int, name: str) -> bool:
        return not self.inputs.read_by([factor]).isdisjoint(self._moved_with(name))

    def _terms_of(self, name: str) -> list[int]:
        return [number for each in self._moved_with(name) for number in self.inputs.terms_of.get(each, ())]
