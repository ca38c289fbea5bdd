"""Each smooth over a grid, with its band: as a table, and as pictures."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from maxpost.arrays import Array
from maxpost.designs.block import Block
from maxpost.designs.parts import Coded, Dense
from maxpost.errors import InputError, unknown
from maxpost.formula.encoder import Term
from maxpost.formula.smooths.splines import Grid
from maxpost.formula.smooths.terms import SmoothCurve
from maxpost.regression.result.curves import LIMITS
from maxpost.regression.result.prediction import Spread
from maxpost.regression.result.record import RegressionRecord
from maxpost.report.records import Curve, Panel, Section, Surface
from maxpost.tables.times import DATE, from_numbers

if TYPE_CHECKING:
    import pandas as pd

# Along a curve, evenly and then from knot to knot; and on each side of a surface.
_EVEN_POINTS, _POINTS_A_CELL, _SURFACE_POINTS = 101, 5, 41
# There are so many colours.
_CURVES_A_PANEL, _MOST_PANELS = 6, 12


class _Band(NamedTuple):
    """`labels` are the level and the class, if there are such. `values` has the estimate and its limits, in rows."""

    labels: tuple[Any, ...]
    values: Array

    @property
    def label(self) -> str:
        return ", ".join(map(str, self.labels))


def smooth_table(fit: RegressionRecord, name: str, spread: Spread | None) -> pd.DataFrame:
    import pandas as pd

    terms = {term.name: term for term in fit._predictor.encoder.terms if term.smooth}
    if not terms:
        raise InputError("This model has no smooth. Write one in the formula, as in 'y ~ s(x)'.")
    term = {own.replace(" ", ""): term for own, term in terms.items()}.get(str(name).replace(" ", ""))
    if term is None or term.smooth is None:
        raise unknown("term", name, tuple(terms))
    places, bands = _traced(fit, term, spread)
    call = term.smooth.call
    names = [call.variables[-1].name] * (len(term.curves) > 1) + ["class"] * fit._predictor.family.has_classes
    count, points = bands[0].values.shape[1], np.meshgrid(*places, indexing="ij")
    labels = [pd.Index(own).repeat(count) for own in zip(*(band.labels for band in bands), strict=True)]
    index = pd.MultiIndex.from_arrays(
        [*labels, *(np.tile(own.ravel(), len(bands)) for own in points)],
        names=[*names, *(each.name for each in call.operands)],
    )
    values = np.hstack([band.values for band in bands]).T
    return pd.DataFrame(values, index if index.nlevels > 1 else index.get_level_values(0), list(LIMITS))


def smooth_sections(fit: RegressionRecord, spread: Spread | None) -> list[Section]:
    """Of many smooths, those that differ most surely from 0."""
    terms, rows = [term for term in fit._predictor.encoder.terms if term.smooth], fit._smooths()
    caption = "What each smooth adds to the linear predictor, with its 95% band. Each sums to 0 over the rows."
    if len(terms) > _MOST_PANELS:
        terms.sort(key=lambda term: min(rows[curve.name].p for curve in term.curves))
    panels = list(islice((panel for term in terms for panel in _panels(fit, term, spread)), _MOST_PANELS + 1))
    if len(panels) > _MOST_PANELS:
        caption += f" Only {_MOST_PANELS} pictures are drawn. curve() has the numbers of each smooth."
    return [Section("Smooths", panels[:_MOST_PANELS], caption, is_technical=True)]


def _panels(fit: RegressionRecord, term: Term, spread: Spread | None) -> Iterator[Panel]:
    assert term.smooth
    call, (places, bands) = term.smooth.call, _traced(fit, term, spread)
    if len(places) == 1:
        effect = (
            f"effect of a unit of {call.by.name}"
            if call.by and len(term.curves) == 1
            else "added to the linear predictor"
        )
        for start in range(0, len(bands), _CURVES_A_PANEL):
            some = bands[start : start + _CURVES_A_PANEL]
            layers = [Curve(places[0], band.values[0], band.label, *band.values[1:]) for band in some]
            yield Panel(term.name, call.operands[0].name, effect, layers)
        return
    (x, y), (across, up) = places, (each.name for each in call.operands)
    for band in bands:
        estimate, lower, upper = band.values.reshape(-1, len(x), len(y))
        yield Panel(f"{term.name} {band.label}".strip(), across, up, [Surface(x, y, estimate, is_signed=True)])
        if np.isfinite(reach := (upper - lower) / 2).all():
            yield Panel("Its 95% band, to each side", across, up, [Surface(x, y, reach)])


@np.errstate(all="ignore")
def _traced(fit: RegressionRecord, term: Term, spread: Spread | None) -> tuple[list[Array], list[_Band]]:
    """The grid's values on each margin, and a band for each curve and class."""
    smooth, encoder, places = term.smooth, fit._predictor.encoder, []
    assert smooth
    grids = [_positions(each.grid, is_alone=len(smooth.margins) == 1) for each in smooth.margins]
    for operand, spline, positions in zip(smooth.call.operands, smooth.margins, grids, strict=True):
        values, held = spline.grid.axis.values(positions), encoder.times.get(operand.name)
        places.append(from_numbers(values, DATE).values if held and held.kind == "date" else values)
    mesh = [own.ravel() for own in np.meshgrid(*grids, indexing="ij")]
    parts = smooth.parts(mesh, [None] * len(term.curves), is_large=False)
    curves = (curve for curve in term.curves if curve.columns)
    pairs = zip(curves, parts, strict=True)
    return places, [band for curve, part in pairs for band in _bands(fit, curve, part.to_dense(), spread)]


def _positions(grid: Grid, *, is_alone: bool) -> Array:
    """A skewed column has its knots, and its bends, in a small part of its range."""
    if not is_alone:
        return np.linspace(0, 1, _SURFACE_POINTS)
    cells = np.arange(len(grid.knots))
    between = np.interp(np.arange(_POINTS_A_CELL * cells[-1]) / _POINTS_A_CELL, cells, grid.knots) % 1
    return np.union1d(np.linspace(0, 1, _EVEN_POINTS).round(12), between.round(12))


def _bands(fit: RegressionRecord, curve: SmoothCurve, columns: Array, spread: Spread | None) -> Iterator[_Band]:
    """They are those of predictions, for rows in which every other column is 0."""
    layout, family, n_rows = fit._predictor.layout, fit._predictor.family, len(columns)
    others = np.delete(np.arange(layout.width), curve.columns)
    pieces = (np.array(curve.columns), Dense(columns)), (others, Coded(np.zeros(n_rows, np.intp), len(others)))
    block = Block(n_rows, layout.width, pieces)
    centres = np.nan_to_num([fit._values, *(() if spread is None or spread.centres is None else spread.centres)])
    etas = layout.predictors(block, centres).reshape(len(centres), -1, n_rows)
    reach = np.full(etas[0].shape, np.nan)
    if spread is not None:
        critical = spread.critical if spread.allowance is None else spread.allowance.criticals(block, spread.level)
        reach = critical * np.sqrt(np.maximum(spread.variances(block).diagonal().T, 0))
    around = etas[len(etas) > 1 :]
    limits = np.minimum(around.min(axis=0) - reach, etas[0]), np.maximum(around.max(axis=0) + reach, etas[0])
    owners = [at for at, own in enumerate(layout.columns) if own is None or curve.columns.start in own]
    level = () if curve.level is None else (curve.level,)
    for at in owners:
        label = ((fit.classes or ())[at - len(owners)],) if family.has_classes else ()
        yield _Band((*level, *label), np.array([etas[0, at], limits[0][at], limits[1][at]]))
