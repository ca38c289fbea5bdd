"""What one column does to the response, in a sentence, with its figures."""

from dataclasses import dataclass
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.estimate.record import SAVED_LEVEL
from maxpost.regression.result.findings.axes import Axis, LevelAxis, NumberAxis
from maxpost.regression.result.findings.means import Gap, Means
from maxpost.regression.result.findings.model import Model
from maxpost.report.records import KeyFigure, Table
from maxpost.report.wording import Interval, capitalised, joined, name, spelt_out

Verdict = Literal["clear", "borderline", "unclear", "unknown"]

ALPHA = 1 - SAVED_LEVEL
# Levels that get a key figure each.
_MOST_FIGURES = 4
# A curve's highest and lowest points are sought among these shares of the rows, away from its loose ends.
_SHARES = np.linspace(0.02, 0.98, 97)
# A smooth worth fewer coefficients is as good as straight.
_STRAIGHT = 1.5


class Statement(NamedTuple):
    sentence: str
    verdict: Verdict
    figures: tuple[KeyFigure, ...] = ()
    tables: tuple[Table, ...] = ()


def statement(model: Model, axis: Axis, rivals: int) -> Statement:
    """`rivals` is how many columns this one was picked from for being clear."""
    found = _of_levels(model, axis, rivals) if isinstance(axis, LevelAxis) else _of_number(model, axis, rivals)
    if partners := [name(each.name) for each in model.partners(axis.own)]:
        return found._replace(sentence=f"{found.sentence} This is an average over {joined(partners, most=3)}.")
    return found


def overall(model: Model) -> Statement:
    """Of a model without columns."""
    measure, [rows] = model.measure, model.means({}).table
    shown = np.sort(np.argsort(-rows[:, 0], kind="stable")[:_MOST_FIGURES]).tolist()
    found = {measure.nouns[at]: Interval(*rows[at].tolist()) for at in shown}
    clauses = [f"the {noun} is {each.text(**measure.style)}" for noun, each in found.items()]
    figures = tuple(each.figure(capitalised(noun), **measure.style) for noun, each in found.items())
    return Statement(capitalised(spelt_out(joined(clauses))) + ".", "unknown", figures)


def verdict_of(pvalues: tuple[float, ...], comparisons: float) -> Verdict:
    """Bonferroni's, for a gap that was picked from so many. It is clear only if its difference and its ratio agree."""
    if not (known := [p for p in pvalues if p >= 0]):
        return "unknown"
    if max(known) * comparisons < ALPHA:
        return "clear"
    return "borderline" if min(known) < ALPHA else "unclear"


@dataclass(frozen=True, eq=False)
class _Comparison:
    """The means at a few places, of the one class that is spoken of."""

    model: Model
    means: Means
    output: int
    rivals: float

    @classmethod
    def of(cls, model: Model, means: Means, rivals: float) -> "_Comparison":
        """The class that changes most. Of ordered ones, only the first and the last move one way."""
        values, count = means.table[..., 0], len(model.measure.nouns)
        spans = np.nan_to_num(np.fmax.reduce(values) - np.fmin.reduce(values))
        if model.fit._predictor.family.has_cuts:
            return cls(model, means, count - 1 if 2 * spans[-1] >= spans[0] else 0, rivals)
        return cls(model, means, count - 1 - int(spans[::-1].round(9).argmax()), rivals * (count if count > 2 else 1))

    @property
    def noun(self) -> str:
        return f"The {self.model.measure.nouns[self.output]}"

    @property
    def values(self) -> Array:
        return self.means.table[:, self.output, 0]

    def mean(self, place: int) -> Interval:
        return Interval(*self.means.table[place, self.output].tolist())

    def text(self, place: int) -> str:
        return self.model.measure.text(self.mean(place))

    def gaps(self, *pairs: tuple[int, int]) -> list[Gap]:
        """Each is a later place and an earlier one."""
        later, earlier = np.array(pairs).T
        return self.means.gaps(later, earlier, self.output)

    def pair(self, column: str, places: tuple[int, int], labels: tuple[str, str], comparisons: float = 1) -> Statement:
        """The second place against the first."""
        measure, [gap], (old, new) = self.model.measure, self.gaps(places[::-1]), labels
        before, after = self.values[list(places)]
        if not np.isfinite([before, after]).all():
            return Statement(f"The data cannot tell the effect of {column} from that of other columns.", "unknown")
        if before == after:
            return Statement(f"At the best estimate, {column} makes no difference.", "unclear")
        verdict = verdict_of(gap.pvalues, self.rivals * comparisons)
        way = "higher" if after > before else "lower"
        opening = {
            "clear": f"is clearly {way} where {column} is {new}",
            "borderline": f"may be {way} where {column} is {new}",
            "unclear": f"shows no clear difference by {column}",
            "unknown": f"is {way} where {column} is {new}",
        }[verdict]
        at = f" for {new}" * (verdict == "unclear")
        figures = self._gap_figures(gap, f"{new} against {old}")
        if measure.is_relative:
            assert gap.ratio is not None
            times = spelt_out(gap.ratio.text("times", null=1))
            return Statement(f"{self.noun} {opening}:{at}{at and ' it is'} {times} that for {old}.", verdict, figures)
        sentence = f"{self.noun} {opening}: {self.text(places[1])}{at}, against {self.text(places[0])} for {old}."
        own = (self.figure(f"{column} is {label}", place) for label, place in zip(labels, places, strict=True))
        return Statement(f"{sentence} {self._gap_sentence(gap)}", verdict, (*own, *figures))

    def figure(self, label: str, place: int) -> KeyFigure:
        return self.mean(place).figure(label, **self.model.measure.style)

    def difference_text(self, gap: Gap) -> str:
        if gap.difference is None:
            return ""
        if self.model.measure.is_share:
            return gap.difference.map(lambda share: 100 * share).text("points", signed=True)
        return gap.difference.text(signed=True)

    @property
    def lift_word(self) -> str:
        return "lift" if self.model.measure.is_share else "relative change"

    def _gap_sentence(self, gap: Gap) -> str:
        clauses = [f"a difference of {self.difference_text(gap)}"] * (gap.difference is not None)
        clauses += [f"a {self.lift_word} of {lift_text(gap)}"] * (gap.ratio is not None)
        return f"That is {spelt_out(', or '.join(clauses))}."

    def _gap_figures(self, gap: Gap, between: str) -> tuple[KeyFigure, ...]:
        measure, figures = self.model.measure, []
        if gap.difference is not None:
            difference = gap.difference.map(lambda value: value * (100 if measure.is_share else 1))
            figures.append(difference.figure("Difference" + ", in points" * measure.is_share, signed=True))
        if gap.ratio is not None and measure.is_relative:
            figures.append(gap.ratio.figure(f"{capitalised(measure.axis)}, {between}", null=1))
        if gap.ratio is not None:
            figures.append(_lift(gap.ratio).figure(capitalised(self.lift_word), percent=True, signed=True))
        return tuple(figures)


def _lift(ratio: Interval) -> Interval:
    return ratio.map(lambda each: each - 1)


def lift_text(gap: Gap) -> str:
    return "" if gap.ratio is None else _lift(gap.ratio).text(percent=True, signed=True, null=-1)


def _of_levels(model: Model, axis: LevelAxis, rivals: int) -> Statement:
    column, labels, reference = name(axis.own.name), list(map(name, axis.labels)), axis.reference
    if len(labels) == 1:
        return Statement(f"In these rows {column} is always {labels[0]}, so they cannot show its effect.", "unknown")
    means, is_relative = model.means({axis.own.name: axis.column}), model.measure.is_relative
    found = _Comparison.of(model, means.against(reference) if is_relative else means, rivals)
    if len(labels) == 2:
        return found.pair(column, (reference, 1 - reference), (labels[reference], labels[1 - reference]))
    if np.isfinite(found.values).sum() < 2:
        return Statement(f"The data cannot tell the effect of {column} from that of other columns.", "unknown")
    pairs = list(combinations(range(len(labels)), 2))
    verdicts = {verdict_of(gap.pvalues, found.rivals * len(pairs)) for gap in found.gaps(*pairs)}
    verdict: Verdict = "clear" if "clear" in verdicts else "unknown" if verdicts == {"unknown"} else "unclear"
    opening = {"clear": "differs clearly", "unclear": "shows no clear difference", "unknown": "differs"}[verdict]
    low, high = int(np.nanargmin(found.values)), int(np.nanargmax(found.values))
    span = f"from {found.text(low)} for {labels[low]} to {found.text(high)} for {labels[high]}"
    if is_relative:
        [gap] = found.gaps((high, low))
        span = (
            f"from {labels[low]} up to {labels[high]}, where it is {(gap.ratio or Interval(1)).texts()[0]} times that"
        )
    among = f"among {len(labels)} of its {axis.n_levels:,} levels, " * (len(labels) < axis.n_levels)
    sentence = f"{found.noun} {opening} by {column}: {among}{'the estimates run ' * (verdict == 'unclear')}{span}."
    figures = tuple(found.figure(f"{column} is {label}", place) for place, label in enumerate(labels))
    figures = figures if len(labels) <= _MOST_FIGURES and not is_relative else ()
    return Statement(sentence, verdict, figures, (_level_table(found, column, labels, reference),))


def _level_table(found: _Comparison, column: str, labels: list[str], reference: int) -> Table:
    measure, places = found.model.measure, range(len(labels))
    heading = measure.axis if measure.is_relative else measure.nouns[found.output]
    columns = {capitalised(heading): [found.mean(place).text(**measure.style) for place in places]}
    gaps = found.gaps(*((place, reference) for place in places))
    others = {
        f"Difference from {labels[reference]}": list(map(found.difference_text, gaps)),
        capitalised(found.lift_word): list(map(lift_text, gaps)),
    }
    for cells in others.values():
        cells[reference] = ""
    if measure.is_relative:
        columns[capitalised(heading)][reference] = "1"
    return Table(column, labels, columns | {heading: cells for heading, cells in others.items() if any(cells)})


def _of_number(model: Model, axis: NumberAxis, rivals: int) -> Statement:
    """A high value against a low one, or if the curve turns, its highest point against its lowest."""
    column, ends, dimensions = name(axis.own.name), axis.low_and_high, model.dimensions(axis.own)
    numbers, comparisons = ends, dimensions * (dimensions + 1) / 2
    if dimensions >= _STRAIGHT:
        grid = np.unique(axis.quantiles(_SHARES).clip(*axis.ends))
        curve = _Comparison.of(model, _means(model, axis, grid, roughly=True), rivals).values
        if np.isfinite(curve).any():
            numbers = np.r_[ends, axis.rounded(grid[[np.nanargmin(curve), np.nanargmax(curve)]], np.ptp(ends))]
    found, labels = _Comparison.of(model, _means(model, axis, numbers), rivals), list(map(axis.label, numbers))
    plain = found.pair(column, (0, 1), (labels[0], labels[1]), 1 if len(numbers) == 2 else 2)
    if len(numbers) == 2:
        return plain
    gaps = found.gaps((3, 2), (2, 0), (2, 1), (3, 0), (3, 1))
    whole, *parts = (verdict_of(gap.pvalues, 2 * found.rivals * comparisons) in ("clear", "unknown") for gap in gaps)
    is_inside = (ends[0] < numbers[2:]) & (numbers[2:] < ends[1])
    turns = (is_inside[0] and all(parts[:2])) or (is_inside[1] and all(parts[2:]))
    if not whole or not (turns or plain.verdict not in ("clear", "unknown")):
        return plain
    bent = found.pair(column, (2, 3), (labels[2], labels[3]))
    span = f"highest near {labels[3]}, at {found.text(3)}, and lowest near {labels[2]}, at {found.text(2)}"
    if model.measure.is_relative:
        times = (gaps[0].ratio or Interval(1)).texts()[0]
        span = f"lowest near {labels[2]}, and highest near {labels[3]}, at {times} times that"
    return bent._replace(sentence=f"{found.noun} follows a curve in {column}: it is {span}.")


def _means(model: Model, axis: NumberAxis, numbers: Array, *, roughly: bool = False) -> Means:
    means = model.means({axis.own.name: axis.column(numbers)}, roughly=roughly)
    return means.against(0) if model.measure.is_relative else means
