"""A regression's checks on the rows that it was fitted to: residuals, and the response over time."""

import math

import numpy as np
from scipy.special import ndtri

from maxpost.arrays import Array, IntArray
from maxpost.designs.sources import InMemory, spread_out
from maxpost.families.censored import CensoredFamily
from maxpost.regression.result.censored_pictures import censored_panels
from maxpost.regression.result.diagnostics.diagnosis import Diagnosis, diagnosis_of
from maxpost.regression.result.diagnostics.residuals import pearson_residuals
from maxpost.regression.result.diagnostics.rows import FittedRows, counted_places, first
from maxpost.regression.result.record import RegressionRecord
from maxpost.regression.result.set_pictures import set_panels
from maxpost.report.records import Curve, Panel, Points
from maxpost.tables.times import DATE, from_numbers

_SAMPLED_ROWS, _MOST_POINTS, _OUTLIERS = 100_000, 1500, 20
# The normal score of about the least chance that can be told from 0 beside 1.
_FARTHEST_SCORE = 8.0


@np.errstate(all="ignore")
def panels(fit: RegressionRecord) -> list[Panel]:
    """Shares and classes say little row by row, and are judged by their calibration."""
    family = fit._predictor.family
    if fit._refittable is None or family.predicts_classes:
        return []
    if family.couples_rows:
        return set_panels(fit, fit._refittable)
    solution = fit._refittable.solution
    if isinstance(solution.problem.family, CensoredFamily):
        with fit._refittable.watch.reading():
            return censored_panels(solution.problem, solution.beta)
    diagnosis = diagnosis_of(fit)
    places = spread_out(min(_SAMPLED_ROWS, len(diagnosis.rows)), len(diagnosis.rows))
    rows, encoder = diagnosis.rows.take(places), fit._predictor.encoder
    dates = [name for name in encoder.names if name in encoder.times and encoder.times[name].kind == "date"]
    over_time = [_over_time(diagnosis, places, name) for name in dates]
    return over_time if family.has_trials else [*over_time, *_residual_panels(diagnosis, rows, places)]


def _residual_panels(diagnosis: Diagnosis, rows: FittedRows, places: IntArray) -> list[Panel]:
    fit, family = diagnosis.fit, rows.law
    label, residuals = _residuals(diagnosis, rows, places)
    known = np.flatnonzero(np.isfinite(residuals))
    if not len(known):
        return []
    residuals, mean, copies = residuals[known], rows.mean[known], rows.copies[known]
    shown = spread_out(min(_MOST_POINTS, len(known)), len(known))
    shown = np.union1d(shown, np.argsort(-np.abs(residuals))[:_OUTLIERS])  # thinning must not hide an outlier
    caption = "A curve or a funnel means that the mean or the variance is modelled wrongly."
    if label == "quantile residual":
        caption = f"Each row's place in its own law, on the normal scale, with ties spread at random. {caption}"
    if len(shown) < fit.rows:
        caption += f" These are {len(shown):,} of the rows, with the largest residuals of {len(residuals):,}."
    layers = Curve(np.array([mean.min(), mean.max()]), np.zeros(2), guide=True), Points(mean[shown], residuals[shown])
    # A first parameter need not be the mean.
    predicted = family.predictors[0].name if family.has_full_curvature else "mean"
    predicted = fit._predictor.encoder.response if predicted == "mean" else predicted
    found = [Panel("Residuals", f"predicted {predicted}", label, layers, caption)]
    if label == "quantile residual" or family.is_quadratic:
        found.append(_normal_quantiles(residuals, copies, shown, label))
    return found


def _residuals(diagnosis: Diagnosis, rows: FittedRows, places: IntArray) -> tuple[str, Array]:
    """A score would hide the rows that a heavy tail or a zero part lets go of, so a law's own quantiles come first."""
    family, dispersion = rows.law, diagnosis.fit.dispersion
    if family.has_quantiles and family.has_likelihood and not family.is_quadratic and dispersion:
        scores = diagnosis.quantile_residuals(places=places)
        if not np.isnan(scores).any():  # a count that is not whole has none
            return "quantile residual", scores.clip(-_FARTHEST_SCORE, _FARTHEST_SCORE)
    if family.has_full_curvature:  # a row's observed curvature is no variance, so the scores' own stands in for it
        slopes = first(rows.terms.slope)
        return "standardised score", np.copysign(
            slopes * np.sqrt(rows.strength / np.mean(slopes**2)), rows.y - rows.mean
        )
    scaled = pearson_residuals(rows) / math.sqrt(dispersion) if dispersion else np.zeros(len(rows))
    return "standardised residual" if family.is_quadratic else "standardised Pearson residual", scaled


def _over_time(diagnosis: Diagnosis, places: IntArray, name: str) -> Panel:
    encoder, source = diagnosis.fit._predictor.encoder, diagnosis.refits.whole.source
    assert isinstance(source, InMemory)
    with diagnosis.refits.watch.reading():
        [column] = source.rows.design.select(np.array([encoder.names.index(name)])).parts
        years = column.to_dense()[counted_places(source.rows)[places], 0]
    shown = np.argsort(years, kind="stable")[spread_out(min(_MOST_POINTS, len(years)), len(years))]
    dates, rows = from_numbers(years[shown], DATE).values, diagnosis.rows.take(places[shown])
    # With several rows to a date, a line through the predictions would only zigzag between them.
    drawn = Curve if len(np.unique(dates)) == len(dates) else Points
    layers = [Points(dates, rows.y, "observed"), drawn(dates, rows.mean, "predicted")]
    caption = "A stretch in which the rows lie to one side of the predictions is a change that the model misses."
    return Panel("Over time", name, encoder.response, layers, caption)


def _normal_quantiles(residuals: Array, copies: Array, shown: IntArray, label: str) -> Panel:
    order, levels = np.argsort(residuals), np.empty(len(residuals))
    levels[order] = (np.cumsum(copies[order]) - copies[order] / 2) / copies.sum()
    points = Points(ndtri(levels[shown]), residuals[shown])
    caption = "If the noise follows the model's law, the points lie near the line."
    return Panel("Q-Q plot", "normal quantile", label, [points], caption, diagonal=True)
