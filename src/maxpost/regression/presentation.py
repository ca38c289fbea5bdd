"""What a regression says of itself in a summary, and its calibration and residual pictures."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from maxpost.arrays import Array, IntArray
from maxpost.designs.sources import spread_out
from maxpost.errors import listed
from maxpost.regression.cases import Cases
from maxpost.regression.refits import Refits
from maxpost.regression.result import RegressionEstimate
from maxpost.report.numbers import count, number
from maxpost.report.records import Curve, Description, Panel, Points

_ERRORS = {"robust": "robust (HC3 sandwich)", "HC0": "robust (HC0 sandwich)", "cluster": "clustered sandwich"}
_SAMPLED_ROWS, _SAMPLED_CELLS, _MOST_POINTS = 100_000, 2_000_000, 1500
_MOST_GROUPS, _ROWS_A_GROUP = 12, 15
_CRITICAL = float(ndtri(0.975))


def describe(fit: RegressionEstimate) -> Description:
    encoder, family = fit._predictor.encoder, fit._predictor.family
    columns = len(encoder.names) - encoder.intercept
    facts = {"Model": fit.formula or f"{encoder.response} on {columns:,} column{'s' * (columns != 1)}"}
    if family.shape:
        reference = "; the first is the reference"
        if family.is_blind:
            reference = "; the data measure only the differences between them"
        facts["Classes"] = listed(fit.classes or ()) + reference
    elif encoder.labels:
        facts["Event"] = f"{encoder.labels[-1]!r}, against {encoder.labels[0]!r}"
    facts["Rows"] = f"{fit.rows:,} used"
    if fit.n != fit.rows:
        facts["Rows"] += f" (their weights add up to {count(fit.n)})"
    if fit.dropped:
        facts["Rows"] += f", {fit.dropped:,} dropped for missing values"
    if fit._predictor.has_offset:
        facts["Offset"] = "an array"
    facts |= {role.capitalize(): column for role, column in encoder.extra_columns.items()}
    if units := _time_units(fit):
        facts["Times"] = units
    if fit.cov_kind in _ERRORS:
        facts["Errors"] = _ERRORS[fit.cov_kind] + _allowance(fit)
    return Description(_title(fit), facts, _noise(fit) | _bits(fit))


def _time_units(fit: RegressionEstimate) -> str:
    """The unit of each date or duration that has a slope of its own."""
    encoder = fit._predictor.encoder
    sloped = {name: time for name, time in encoder.times.items() if name in encoder.names}
    return "; ".join(f"{name} in {'years' if time.kind == 'date' else 'days'}" for name, time in sloped.items())


def _allowance(fit: RegressionEstimate) -> str:
    text, pivot = f", {fit.clusters:,} clusters" if fit.clusters else "", fit._pivot()
    if pivot is None or pivot.df is None or not len(df := pivot.df[np.isfinite(pivot.scale * pivot.df)]):
        return text
    ends = dict.fromkeys(f"{each:,.0f}" if each >= 10 else f"{each:.2g}" for each in (df.min(), df.max()))
    return f"{text}; intervals on {' to '.join(ends)} degrees of freedom"


def _title(fit: RegressionEstimate) -> str:
    if fit.family == "softmax":
        return "Softmax regression"
    if (fit.family, fit.link) == ("binomial", "logit"):
        return "Logistic regression (binomial, logit link)"
    power = "" if fit.power is None else f"power {fit.power:g}, "
    return f"{fit.family.replace('_', ' ').capitalize()} regression ({power}{fit.link} link)"


def _noise(fit: RegressionEstimate) -> dict[str, str]:
    if fit.theta is not None:
        return {"Theta": f"{number(fit.theta)} (variance = mean + mean^2 / theta)"}
    if not fit._predictor.family.has_dispersion:
        return {}
    freedom = (
        f" on {count(fit.residual_df)} degree{'s' * (fit.residual_df != 1)} of freedom"
        if math.isfinite(fit.residual_df)
        else ""
    )
    if fit.family == "gaussian":
        return {"Residual sd": number(math.sqrt(fit.dispersion)) + freedom}
    return {"Dispersion": number(fit.dispersion) + freedom}


def _bits(fit: RegressionEstimate) -> dict[str, str]:
    family = fit._predictor.family
    own, baseline = fit.cross_entropy / math.log(2), fit.baseline_cross_entropy / math.log(2)
    unit = "bits per trial" if family.has_trials and _has_trials(fit) else "bits per row"
    lines = {"Cross-entropy": f"{number(own)} {unit}"}
    if math.isfinite(baseline):
        alone = "intercept and offset" if fit._predictor.has_offset else "intercept"
        lines["Cross-entropy"] += f" ({number(baseline)} with the {alone} alone)"
        explained = 0.0 if math.isclose(baseline, own, rel_tol=1e-9) else baseline - own
        lines["Explained"] = f"{number(explained)} {unit}"
        # A density's cross-entropy has no natural zero, and so no shares.
        if not family.has_dispersion and baseline > 0:
            lines["Explained"] += f" ({explained / baseline:z.1%})"
    return lines


def _has_trials(fit: RegressionEstimate) -> bool:
    """Only a row of several trials has a binomial coefficient, which `loglik` counts."""
    return not math.isclose(-fit.loglik, fit.cross_entropy * fit.n, rel_tol=1e-9)


class _Sample(NamedTuple):
    """Rows as the fit sees them. `y` and `mean` have shape (rows,), or (classes, rows) for softmax."""

    y: Array
    mean: Array
    copies: Array
    strength: Array
    residual: Array
    """Pearson's, at dispersion 1."""


@np.errstate(all="ignore")
def panels(fit: RegressionEstimate) -> list[Panel]:
    if not isinstance(fit._live, Refits):
        return []
    solution = fit._live.solution
    problem = solution.problem.sampled(min(_SAMPLED_ROWS, _SAMPLED_CELLS // solution.problem.family.sets))
    with fit._live.watch.reading():
        (blocks,) = problem.cases.total(partial(_sampled, solution.theta))
    sample = _Sample(*(np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True)))
    some = f" From {len(sample.copies):,} of the rows." if len(sample.copies) < fit.rows else ""
    if not len(sample.copies):
        return []
    if problem.family.has_trials:
        return [_calibration(sample, "probability", some), _separation(sample, fit)]
    shown = spread_out(min(_MOST_POINTS, len(sample.y)), len(sample.y))
    shown = np.union1d(shown, np.argsort(-np.abs(sample.residual))[:20])  # thinning must not hide an outlier
    residual = sample.residual / math.sqrt(fit.dispersion) if fit.dispersion else np.zeros(len(sample.y))
    caption = "A curve or a funnel means that the mean or the variance is modelled wrongly."
    if len(shown) < fit.rows:
        caption += f" These are {len(shown):,} of the rows, with the largest residuals of {len(residual):,}."
    zero = Curve(np.array([sample.mean.min(), sample.mean.max()]), np.zeros(2), guide=True)
    layers = (zero, Points(sample.mean[shown], residual[shown]))
    residuals = Panel("Residuals", "predicted mean", "standardised Pearson residual", layers, caption)
    if fit.family == "gaussian":
        return [residuals, _normal_quantiles(residual, sample.copies, shown)]
    return [_calibration(sample, "mean", some), residuals]


def _sampled(theta: Array, cases: Cases) -> tuple[list[_Sample]]:
    family, responses, eta = cases.family, cases.responses, cases.predictor(theta)
    y, mean, ones = responses.y, family.mean(eta), np.ones(eta.shape[-1])
    copies, strength = (ones if part is None else part for part in (responses.copies, responses.strength))
    residual = ones
    if not family.has_trials:
        terms = family.terms(y, eta)
        residual = np.copysign(terms.slope * np.sqrt(strength / terms.expected), y - mean)
    return ([_Sample(y, mean, copies, strength, residual)],)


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


def _separation(sample: _Sample, fit: RegressionEstimate) -> Panel:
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
