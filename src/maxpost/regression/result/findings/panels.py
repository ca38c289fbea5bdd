"""The response against one column, with its band and the data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from maxpost.arrays import Array, BoolArray, IntArray
from maxpost.designs.sources import spread_out
from maxpost.errors import InputError
from maxpost.formula.inputs import Input
from maxpost.regression.result.findings.axes import Axis, LevelAxis, NumberAxis, axis_of
from maxpost.regression.result.findings.marks import CRITICAL, Grouped, censored_points, grouped, like_groups
from maxpost.regression.result.findings.model import Model
from maxpost.report.records import Curve, Layer, Panel, Points
from maxpost.report.wording import counted, name

# There are so many colours.
_MOST_SERIES = 6
_MOST_DOTS, _MOST_GROUPS, _ROWS_A_GROUP = 600, 12, 25
# A response that reaches so many times its usual span would flatten the curve, if the axis showed every row.
_LONG_TAIL = 6
# The share of a level's place that its series, or its dots, spread over.
_LEVEL_WIDTH = 0.6


class _Series(NamedTuple):
    """One line. `table` has the estimate and its limits at each place, and `among` the rows that go with it."""

    label: str
    table: Array
    output: int
    among: BoolArray | None


@dataclass(frozen=True, eq=False)
class Dependence:
    model: Model
    axis: Axis
    by: LevelAxis | None

    @classmethod
    def of(cls, model: Model, axis: Axis, by: Input | None = None) -> Self:
        """Unless another is named, the first column that shares a term with this one gives the series."""
        if by is not None and model.fit._predictor.family.predicts_classes:
            raise InputError("The lines of this picture are the classes, so it takes no by=. Use means(column, by).")
        if by is not None and by.name == axis.own.name:
            raise InputError(f"{by.name!r} is both the column and by=. Leave by= out.")
        if by is None and not model.fit._predictor.family.predicts_classes:
            by = next((each for each in model.partners(axis.own) if each.levels or model.cases), None)
        series = None if by is None else axis_of(model, by, _MOST_SERIES)
        if isinstance(series, NumberAxis):
            if len(series.distinct) <= _MOST_SERIES:
                return cls(model, axis, series.as_levels(series.distinct))
            low, high = series.low_and_high
            values = np.unique([low, *series.rounded(series.quantiles([0.5]), high - low), high])
            series = replace(series.as_levels(values), codes=None)
        return cls(model, axis, series)

    @np.errstate(all="ignore")
    def panel(self) -> Panel:
        axis, measure, title = self.axis, self.model.measure, name(self.axis.own.name)
        layers: list[Layer] = [*self._estimates(), *(self._data() if self.model.cases else ())]
        if measure.is_relative:
            ends = np.array([-0.6, len(axis.labels) - 0.4]) if isinstance(axis, LevelAxis) else axis.drawn(axis.ends)
            layers.insert(0, Curve(ends, np.ones(2), guide=True))
        time = axis.own.time
        return Panel(
            title if self.by is None else f"{title}, by {name(self.by.own.name)}",
            title + " (days)" * (isinstance(axis, NumberAxis) and time is not None and time.kind != "date"),
            measure.axis,
            layers,
            self._caption(),
            log_x=isinstance(axis, NumberAxis) and axis.is_logged,
            log_y=measure.is_relative or self._has_logged_dots,
            y_percent=measure.is_share,
            x_levels=axis.labels if isinstance(axis, LevelAxis) else (),
        )

    @cached_property
    def _places(self) -> Array:
        """Along the axis. A ratio is 1 at a number's median."""
        axis = self.axis
        if isinstance(axis, LevelAxis):
            return np.arange(len(axis.labels), dtype=float)
        return np.union1d(axis.grid, self._pivot) if self.model.measure.is_relative else axis.grid

    @cached_property
    def _pivot(self) -> float:
        axis = self.axis
        if isinstance(axis, LevelAxis):
            return axis.reference
        return float(axis.rounded(axis.quantiles([0.5]), np.ptp(axis.low_and_high))[0])

    @cached_property
    def _series(self) -> list[_Series]:
        model, axis, by = self.model, self.axis, self.by
        values = {} if by is None else {by.own.name: by.column}
        values[axis.own.name] = axis.column if isinstance(axis, LevelAxis) else axis.column(self._places)
        means = model.means(values, roughly=isinstance(axis, NumberAxis))
        if model.measure.is_relative:
            first = 0 if by is None else by.reference * len(self._places)
            means = means.against(first + int(self._places.searchsorted(self._pivot)))
        tables = means.table.reshape(-1, len(self._places), *means.table.shape[1:])
        if by is not None:
            rows = [None if by.codes is None else by.codes == place for place in range(len(by.labels))]
            return [
                _Series(label, own[:, 0], 0, among) for label, own, among in zip(by.labels, tables, rows, strict=True)
            ]
        if tables.shape[2] == 1:
            return [_Series("", tables[0, :, 0], 0, None)]
        commonest = np.sort(np.argsort(-tables[0, :, :, 0].mean(axis=0), kind="stable")[:_MOST_SERIES]).tolist()
        return [_Series(str((model.fit.classes or ())[at]), tables[0, :, at], at, None) for at in commonest]

    def _estimates(self) -> list[Layer]:
        axis, layers = self.axis, list[Layer]()
        for number, series in enumerate(self._series):
            x, table = self._places, np.where(np.isfinite(series.table), series.table, np.nan)
            if isinstance(axis, LevelAxis):
                layers.append(
                    Points(x + self._shift(number), table[:, 0], series.label, table[:, 1], table[:, 2], number)
                )
                continue
            if series.among is not None and series.among.any():  # a line ends where its rows do
                own = axis.numbers[series.among]
                kept = slice(max(x.searchsorted(own.min(), "right") - 1, 0), x.searchsorted(own.max()) + 1)
                x, table = x[kept], table[kept]
            layers.append(Curve(axis.drawn(x), table[:, 0], series.label, table[:, 1], table[:, 2], series=number))
        return layers

    def _shift(self, number: int) -> float:
        return _LEVEL_WIDTH * ((number + 0.5) / len(self._series) - 0.5)

    @cached_property
    def _responses(self) -> Array:
        """In the measure's units, shape (classes, rows)."""
        assert self.model.cases is not None
        rows, measure = self.model.cases.rows, self.model.measure
        if measure.is_logged and rows.law.scale == "mean":
            return np.exp(rows.y)[None]
        return np.atleast_2d(rows.y / self._sizes if measure.per_exposure else rows.y)

    @cached_property
    def _sizes(self) -> Array:
        """Each row's trials or exposure."""
        assert self.model.cases is not None
        assert self.model.chunk.weights is not None
        return np.asarray(self.model.chunk.weights / self.model.cases.rows.copies)

    @cached_property
    def _has_long_tail(self) -> bool:
        assert self.model.cases is not None
        least, low, high, most = np.quantile(self._responses[0, self.model.cases.sampled], [0, 0.1, 0.9, 1])
        return bool(most - least > _LONG_TAIL * (high - low))

    @cached_property
    def _has_dots(self) -> bool:
        """A share or a rate says little row by row."""
        cases, measure = self.model.cases, self.model.measure
        if cases is None or measure.is_relative or measure.per_exposure:
            return False
        if cases.rows.law.has_trials or cases.rows.law.predicts_classes:
            return False
        return bool(cases.rows.is_censored.any() or not self._has_long_tail or self._responses.min() > 0)

    @cached_property
    def _has_logged_dots(self) -> bool:
        if not self._has_dots or self._responses.min() <= 0 or not self._has_long_tail:
            return False
        return all(np.nanmin(series.table) > 0 for series in self._series)

    @cached_property
    def _has_groups(self) -> bool:
        cases = self.model.cases
        if cases is None or (self.model.measure.is_relative and isinstance(self.axis, LevelAxis)):
            return False  # each level has just the events that the model expects of it
        if not self._has_dots:
            return True
        return len(cases.rows) > _MOST_DOTS and len(self._series) == 1 and not cases.rows.is_censored.any()

    @cached_property
    def _x(self) -> Array:
        """Each row's place along the axis; NaN if it is not shown."""
        axis = self.axis
        if isinstance(axis, LevelAxis):
            assert axis.codes is not None
            return np.where(axis.codes < 0, np.nan, axis.codes)
        return np.where((axis.ends[0] <= axis.numbers) & (axis.numbers <= axis.ends[1]), axis.numbers, np.nan)

    def _data(self) -> list[Points]:
        is_whole = self.by is not None and self.by.codes is None
        if is_whole and self.model.measure.is_relative:
            return []
        layers, is_coloured = list[Points](), len(self._series) > 1 and not is_whole
        for number, series in enumerate(self._series[:1] if is_whole else self._series):
            among = ~np.isnan(self._x) if series.among is None else ~np.isnan(self._x) & series.among
            if not among.any():
                continue
            shift, colour = self._shift(number) * is_coloured, number if is_coloured else None
            if self._has_dots:
                dots = self._dots(np.flatnonzero(among), shift)
                layers += (replace(each, series=colour, are_data=True, label="") for each in dots)
            if self._has_groups:
                found = self._grouped(series, among)
                beside = shift + _LEVEL_WIDTH / len(self._series) * (0.7 if self._has_dots else 0.3)
                x = found.groups + beside if isinstance(self.axis, LevelAxis) else self.axis.drawn(found.x)
                layers.append(replace(found.points(x), series=colour, are_data=True))
        return layers

    def _dots(self, rows: IntArray, shift: float) -> list[Points]:
        assert self.model.cases is not None
        rows = rows[spread_out(max(len(rows) * min(_MOST_DOTS, len(self._x)) // len(self._x), 1), len(rows))]
        if isinstance(self.axis, LevelAxis):
            width = 0.7 * _LEVEL_WIDTH / len(self._series)
            x = self._x[rows] + shift + width * np.random.default_rng(0).uniform(-0.5, 0.5, len(rows))
        else:
            x = self.axis.drawn(self._x[rows])
        y, other_end = self._responses[0, rows], self.model.cases.rows.responses.ends.other_end
        return censored_points(x, *np.sort([y, y if other_end is None else other_end[rows]], axis=0))

    @cached_property
    def _groups(self) -> IntArray:
        axis, cases = self.axis, self.model.cases
        if isinstance(axis, LevelAxis):
            return np.nan_to_num(self._x).astype(np.intp)
        assert cases is not None
        informative = cases.rows.y if self.model.measure.is_relative else 1
        enough = np.sum(cases.rows.outcomes * informative) / _ROWS_A_GROUP / (len(self._series) if self.by else 1)
        count = int(np.clip(enough, 3, _MOST_GROUPS if len(self._series) < 3 else _MOST_GROUPS / 2))
        is_few = len(axis.distinct) <= min(enough, 2 * _MOST_GROUPS) or len(axis.distinct) <= count
        return like_groups(axis.numbers, axis.distinct if is_few else axis.quantiles(np.arange(1, count) / count))

    def _grouped(self, series: _Series, among: BoolArray) -> Grouped:
        assert self.model.cases is not None
        rows, groups, x = self.model.cases.rows, np.where(among, self._groups, -1), np.nan_to_num(self._x)
        y, measure = self._responses[series.output], self.model.measure
        if measure.is_relative:
            found = grouped(groups, x, rows.y, rows.copies, self._sizes, are_shares=False)
            expected = grouped(groups, x, rows.y + rows.terms.slope, rows.copies, self._sizes, are_shares=False).y
            ratios = np.interp(found.x, self._places, series.table[:, 0]) * found.y / expected
            ratios, factor = np.where(ratios > 0, ratios, np.nan), np.exp(CRITICAL / np.sqrt(found.y * found.weight))
            return found._replace(y=ratios, lower=ratios / factor, upper=ratios * factor)
        if measure.is_logged:
            found = grouped(groups, x, np.log(y), rows.copies, self._sizes, are_shares=False)
            return found._replace(y=np.exp(found.y), lower=np.exp(found.lower), upper=np.exp(found.upper))
        are_shares = rows.law.has_trials or rows.law.predicts_classes
        return grouped(groups, x, y, rows.copies, self._sizes, are_shares=are_shares)

    def _caption(self) -> str:
        axis, by, model = self.axis, self.by, self.model
        parts = [f"The model, with its 95% {'intervals' if isinstance(axis, LevelAxis) else 'band'}."]
        if model.measure.is_relative:
            pivot = name(axis.labels[axis.reference]) if isinstance(axis, LevelAxis) else axis.label(self._pivot)
            parts.append(f"It is 1 at {pivot}" + (f", for {name(by.labels[by.reference])}." if by else "."))
        if model.cases is not None and self._has_dots:
            rows = model.cases.rows
            parts.append(f"Dots are {'rows' if len(rows) <= _MOST_DOTS else f'{_MOST_DOTS} of the rows'}.")
            parts += ["A triangle points to where a censored value lies."] * bool(rows.is_censored.any())
        if self._has_groups and model.measure.is_relative:
            parts.append("A pale point lies above it where a group of rows had more events than expected.")
        elif self._has_groups:
            what = "shares" if model.measure.is_share else "rates" if model.measure.per_exposure else "means"
            where = "" if isinstance(axis, LevelAxis) else " in groups of rows"
            parts.append(f"Pale points with bars are the {what} observed{where}.")
        for each in (each for each in (axis, by) if isinstance(each, LevelAxis) and len(each.labels) < each.n_levels):
            parts.append(f"Of the {each.n_levels:,} levels of {name(each.own.name)}, {len(each.labels)} are shown.")
        if isinstance(axis, NumberAxis) and (far := int(np.isnan(self._x).sum())):
            parts.append(f"The axis leaves out {counted(far, 'far row')}.")
        if len(model.measure.nouns) > _MOST_SERIES:
            parts.append(f"These are the {_MOST_SERIES} commonest of {len(model.measure.nouns):,} classes.")
        return " ".join(parts)
