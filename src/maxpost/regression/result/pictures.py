"""A regression's pictures: calibration, residuals, and the response over time."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from maxpost.arrays import Array, IntArray
from maxpost.designs.block import Block
from maxpost.designs.sources import spread_out
from maxpost.families import RowFamily
from maxpost.families.censored import CensoredFamily
from maxpost.regression.model.batch import Batch
from maxpost.regression.result.censored_pictures import censored_panels
from maxpost.regression.result.record import RegressionRecord
from maxpost.regression.result.set_pictures import set_panels
from maxpost.report.records import Curve, Panel, Points
from maxpost.tables.times import DATE, from_numbers

_SAMPLED_ROWS, _SAMPLED_CELLS, _MOST_POINTS = 100_000, 2_000_000, 1500
_MOST_GROUPS, _ROWS_A_GROUP = 12, 15
# About the least chance that can be told from 0 beside 1.
_FAR = 1e-15
_CRITICAL = float(ndtri(0.975))


class _Sample(NamedTuple):
    """Rows as the fit sees them. `y` and `mean` have shape (rows,), or (classes, rows) for softmax."""

    y: Array
    mean: Array
    copies: Array
    strength: Array
    residual: Array
    """Pearson's, at dispersion 1; or for a law with several parameters the quantile residual."""
    years: Array
    """The dates that have a slope of their own, shape (dates, rows)."""


@np.errstate(all="ignore")
def panels(fit: RegressionRecord) -> list[Panel]:
    if fit._refittable is None:
        return []
    if fit._predictor.family.couples_rows:
        return set_panels(fit, fit._refittable)
    solution = fit._refittable.solution
    if isinstance(solution.problem.family, CensoredFamily):
        with fit._refittable.watch.reading():
            return censored_panels(solution.problem, solution.beta)
    problem = solution.problem.sampled(min(_SAMPLED_ROWS, _SAMPLED_CELLS // len(solution.problem.family.predictors)))
    names = problem.encoder.names
    dates = [name for name in names if name in problem.encoder.times and problem.encoder.times[name].kind == "date"]
    with fit._refittable.watch.reading():
        (blocks,) = problem.batches.total(partial(_sampled, solution.beta, [names.index(name) for name in dates]))
    sample = _Sample(*(np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True)))
    if not len(sample.copies):
        return []
    over_time = (
        []
        if problem.family.predicts_classes
        else [_over_time(sample, fit, *pair) for pair in zip(dates, sample.years, strict=True)]
    )
    return [*over_time, *_checks(sample, fit)]


def _checks(sample: _Sample, fit: RegressionRecord) -> list[Panel]:
    some = f" From {len(sample.copies):,} of the rows." if len(sample.copies) < fit.rows else ""
    if fit._predictor.family.has_trials or fit._predictor.family.has_cuts:
        return [_calibration(sample, "probability", some), _separation(sample, fit)]
    shown = spread_out(min(_MOST_POINTS, len(sample.y)), len(sample.y))
    shown = np.union1d(shown, np.argsort(-np.abs(sample.residual))[:20])  # thinning must not hide an outlier
    dispersion = 1 if fit._predictor.family.has_full_curvature else fit.dispersion
    residual = sample.residual / math.sqrt(dispersion) if dispersion else np.zeros(len(sample.y))
    caption = "A curve or a funnel means that the mean or the variance is modelled wrongly."
    if len(shown) < fit.rows:
        caption += f" These are {len(shown):,} of the rows, with the largest residuals of {len(residual):,}."
    zero = Curve(np.array([sample.mean.min(), sample.mean.max()]), np.zeros(2), guide=True)
    layers = (zero, Points(sample.mean[shown], residual[shown]))
    residuals = Panel("Residuals", "predicted mean", "standardised Pearson residual", layers, caption)
    if fit._predictor.family.has_full_curvature:  # its first parameter need not be the mean
        residuals = replace(residuals, x_label=f"predicted {fit._predictor.family.predictors[0].name}")
        if not fit._predictor.family.has_quantiles:
            return [replace(residuals, y_label="standardised score")]
        caption = "Each row's place in its own law, on the normal scale. Equal responses are spread at random."
        residuals = replace(residuals, y_label="quantile residual", caption=f"{caption} {residuals.caption}")
        caption = "If the law is right, the points lie near the line."
        against_normal = _normal_quantiles(residual, sample.copies, shown)
        return [residuals, replace(against_normal, y_label=residuals.y_label, caption=caption)]
    if fit.family == "gaussian":
        return [residuals, _normal_quantiles(residual, sample.copies, shown)]
    return [_calibration(sample, "mean", some), residuals]


def _sampled(beta: Array, dates: list[int], batch: Batch) -> tuple[list[_Sample]]:
    family, responses, eta = batch.family, batch.responses, batch.predictor(beta)
    y, mean, ones = responses.y, family.mean(eta), np.ones(eta.shape[-1])
    copies, strength = (ones if part is None else part for part in (responses.copies, responses.strength))
    residual: Array = ones
    if family.has_cuts:
        y = 1.0 * (y == np.arange(len(mean))[:, None])
    elif family.has_full_curvature and family.has_quantiles and not family.has_trials:
        residual = _quantile_residuals(family, y, eta, 1 / strength)
    elif not family.has_trials:
        terms = family.terms(y, eta)
        slope = np.atleast_2d(terms.slope)[0]
        # A row's observed curvature is no variance, so the scores' own stands in for it.
        variance = np.mean(slope**2) if family.has_full_curvature else terms.expected
        residual = np.copysign(slope * np.sqrt(strength / variance), y - mean)
    years = Block.gather(responses.rows.design.select(np.array(dates, np.intp))).matvec(np.eye(len(dates)))
    return ([_Sample(y, mean, copies, strength, residual, years)],)


def _quantile_residuals(family: RowFamily, y: Array, eta: Array, dispersion: Array) -> Array:
    """Dunn and Smyth's (1996). A score would hide the rows that a heavy tail or a zero part lets go of."""
    just_under = y - family.is_discrete(y) * dispersion / 2  # a rate moves in steps of its dispersion
    below, up_to = (family.cdf(each, eta, dispersion) for each in (just_under, y))
    return np.asarray(ndtri((below + np.random.default_rng(0).random(len(y)) * (up_to - below)).clip(_FAR, 1 - _FAR)))


def _over_time(sample: _Sample, fit: RegressionRecord, name: str, years: Array) -> Panel:
    shown = np.argsort(years, kind="stable")[spread_out(min(_MOST_POINTS, len(years)), len(years))]
    dates = from_numbers(years[shown], DATE).values
    # With several rows to a date, a line through the predictions would only zigzag between them.
    drawn = Curve if len(np.unique(dates)) == len(dates) else Points
    layers = [Points(dates, sample.y[shown], "observed"), drawn(dates, sample.mean[shown], "predicted")]
    caption = "A stretch in which the rows lie to one side of the predictions is a change that the model misses."
    return Panel("Over time", name, fit._predictor.encoder.response, layers, caption)


def _calibration(sample: _Sample, quantity: str, some: str) -> Panel:
    """The mean outcome against the mean prediction, in groups of rows with like predictions."""
    y, mean, copies, strength = (np.broadcast_to(part, sample.y.shape).ravel() for part in sample[:4])
    weight = copies * strength
    groups = int(np.clip((weight if quantity == "probability" else copies).sum() / _ROWS_A_GROUP, 3, _MOST_GROUPS))
    if sample.y.ndim == 2:  # most of the probabilities are near 0, so groups of one size would say little
        edges = np.linspace(0, 1, groups + 1)[1:-1]
    else:
        edges = np.quantile(mean, np.arange(1, groups) / groups, weights=weight, method="inverted_cdf")
    group = np.unique(np.searchsorted(edges, mean), return_inverse=True)[1]
    total = np.bincount(group, weight)
    predicted, observed = (np.bincount(group, weight * values) / total for values in (mean, y))
    if quantity == "probability":  # Wilson's interval
        widening = 1 + _CRITICAL**2 / total
        centre = (observed + (widening - 1) / 2) / widening
        reach = _CRITICAL * np.sqrt((observed * (1 - observed) + (widening - 1) / 4) / total) / widening
    else:
        centre = observed
        reach = _CRITICAL * np.sqrt(np.bincount(group, copies * (strength * (y - mean)) ** 2)) / total
    caption = (
        "Rows with like predictions are grouped" + ", over all the classes" * (sample.y.ndim == 2) + ". "
        "If the predictions can be taken at their word, the 95% bars cross the line." + some
    )
    points = Points(predicted, observed, lower=centre - reach, upper=centre + reach)
    seen = "observed share" if quantity == "probability" else "observed mean"
    return Panel("Calibration", f"predicted {quantity}", seen, [points], caption, diagonal=True)


def _separation(sample: _Sample, fit: RegressionRecord) -> Panel:
    """How the predicted probabilities are spread where the event happened, and where it did not."""
    labels = ["the true class", "other classes"] if sample.y.ndim == 2 else ["events", "non-events"]
    if sample.y.ndim == 1 and (named := fit._predictor.encoder.labels):
        labels = [str(named[-1]), str(named[0])]
    edges = np.linspace(0, min(1.05 * sample.mean.max(), 1), 21)
    curves = []
    for label, share in zip(labels, (sample.y, 1 - sample.y), strict=True):
        heights = np.histogram(sample.mean, edges, weights=share * sample.copies * sample.strength)[0]
        if heights.any():
            curves.append(Curve(edges, np.r_[heights, heights[-1]] / heights.sum(), label, steps=True))
    caption = "The less the two overlap, the better the model tells the outcomes apart."
    return Panel("Predictions by outcome", "predicted probability", "share of the outcome", curves, caption)


def _normal_quantiles(residual: Array, copies: Array, shown: IntArray) -> Panel:
    order, levels = np.argsort(residual), np.empty(len(residual))
    levels[order] = (np.cumsum(copies[order]) - copies[order] / 2) / copies.sum()
    points = Points(ndtri(levels[shown]), residual[shown])
    caption = "If the noise is normal, the points lie near the line."
    return Panel("Q-Q plot", "normal quantile", "standardised residual", [points], caption, diagonal=True)
