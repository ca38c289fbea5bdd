"""The readings beside their fit, and the residuals."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaincinv, ndtr

from maxpost.arrays import Array
from maxpost.errors import Error
from maxpost.fusion.inference.retained import FittedReadings
from maxpost.report.records import Curve, Panel, Points

_MOST_POINTS, _KEPT_OUTLIERS, _GRID = 2000, 20, 300
# An axis is logarithmic if its places span this factor, and half of them lie in the first tenth of it.
_WIDE_SPAN, _CROWDED = 50, 0.1

Band = Callable[[Array], Array]


def reading_panels(rows: FittedReadings, band: Band, *, are_counts: bool) -> list[Panel]:
    """`band` gives the prediction and its limits at values of x, shape (3, places)."""
    z, scores = rows.z, rows.scores
    x = None if rows.curve is None else rows.curve.along(len(z))
    places = np.arange(len(z), dtype=float) if x is None else x
    order = np.argsort(places, kind="stable")
    # Thinning must not hide an outlier.
    kept = np.argsort(-np.abs(scores[order]))[:_KEPT_OUTLIERS]
    shown = order[np.union1d(np.r_[: len(z) : -(-len(z) // _MOST_POINTS), len(z) - 1], kept)]
    at, values = places[shown], z[shown]
    if are_counts:  # Garwood's limits, which an empty bin has too
        lower, upper = np.nan_to_num(gammaincinv(values, ndtr(-1))), gammaincinv(values + 1, ndtr(1))
        caption = "Bars are 68% intervals for each bin's expectation."
    else:
        reach = np.broadcast_to(rows.scale, z.shape)[shown]
        lower, upper, caption = values - reach, values + reach, "Bars reach one unit of noise to each side."
    is_logged = x is not None and x.dtype.kind == "f" and _is_crowded(at)
    fit = None if x is None else _smooth_fit(band, at, rows.fitted[shown], is_logged=is_logged)
    caption += " The band has the 95% limits of the curve." * (fit is not None)
    readings = Points(at, values, "counts" if are_counts else "readings", lower, upper, are_data=fit is not None)
    guides = [Curve(at[[0, -1]], np.full(2, level), guide=True) for level in (-2.0, 0.0, 2.0)]
    across = "reading" if x is None or rows.curve is None else rows.curve.label
    return [
        Panel(
            "Readings and fit",
            across,
            rows.label or ("count" if are_counts else "value read"),
            [readings, fit or Curve(at, rows.fitted[shown], "fit")],
            caption,
            log_x=is_logged,
        ),
        Panel(
            "Residuals",
            across,
            "deviance residual" if are_counts else "standardised residual",
            [*guides, Points(at, scores[shown])],
            "If the model and the noise are right, about 95% lie within ±2, with no pattern.",
            log_x=is_logged,
        ),
    ]


def _is_crowded(rising: Array) -> bool:
    return bool(0 < _WIDE_SPAN * rising[0] < rising[-1] and np.median(rising) < _CROWDED * rising[-1])


def _smooth_fit(band: Band, at: Array, fitted: Array, *, is_logged: bool) -> Curve | None:
    """None where the model holds only for the fitted x as a whole, as one that is normalised over it does."""
    between = at if at.dtype.kind == "M" else (np.geomspace if is_logged else np.linspace)(at[0], at[-1], _GRID)
    grid = np.union1d(at, between)
    try:
        values, lower, upper = band(grid)
        is_same = np.abs(values[grid.searchsorted(at)] - fitted).max() <= 1e-4 * np.abs(fitted).max()
    except (Error, ValueError, IndexError, TypeError):
        return None
    return Curve(grid, values, "fit", lower, upper) if is_same and len(values) == len(grid) else None
